//! How a snapshot of a view's table is known to hold what the view means today.
//!
//! Three things can part them: a view beneath it is replaced, a column that it reads gets another type, or a later
//! tarn keeps other states, or keeps them elsewhere. So each snapshot's record has a hash of a [`Meaning`], which has
//! the views' SQL, the tables and types that it reads, and the layout of the parts. That form is ours alone. It has no
//! bound expression in it, so neither DataFusion nor the shape that the binder gives an expression can change it.
//! Nor does it notice if a function comes to give other values: such a change must raise [`FORMAT`].
//!
//! A record without a format has a hash that cannot be made again. It counts where the catalog and the tables'
//! metadata prove that none of the three has happened. For any other, `verification` compares the rows.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Expr;
use serde::Serialize;
use tarn_storage::{Name, Table, View};
use tarn_types::arithmetic::Operation;
use tarn_types::datetime::Zone;
use tarn_types::function::{AggregateKind, Identity};
use tarn_types::kernel::identify;
use tarn_types::stored::{columns_of, from_arrow};
use tarn_types::{Numeric, SqlType};

use super::definition::{Definition, RollupPart, held_as};
use super::record::Record;
use super::states::as_call;
use crate::environment::Sources;

pub(super) const FORMAT: u32 = 1;

/// The hash is XXH64, with seed 0, of this as JSON without blanks.
#[derive(Serialize)]
struct Meaning<'a> {
    zone: Zone,
    /// The view itself, and then those beneath it in the order of their first use.
    views: Vec<Text<'a>>,
    /// Their UUIDs, in the order of their first use.
    tables: Vec<&'a str>,
    /// The type of each column that the parts and conditions read. Its name is its table's position among the sorted
    /// UUIDs, a colon and its field id.
    inputs: Vec<(&'a str, String)>,
    /// Empty unless the view is one aggregate.
    parts: Vec<Layout<'a>>,
}

#[derive(Serialize)]
struct Text<'a> {
    sql: &'a str,
    zone: Option<&'a str>,
    /// For each relation that it names, the columns that it uses, as it knows them and with their ids.
    uses: Vec<Vec<&'a (String, i32)>>,
}

#[derive(Serialize)]
struct Layout<'a> {
    /// `None` for a key.
    aggregate: Option<&'static str>,
    distinct: bool,
    filtered: bool,
    inputs: Vec<&'a str>,
    #[serde(rename = "type")]
    ty: Option<String>,
    column: usize,
}

pub(super) struct Fingerprint {
    pub hash: String,
    /// Whether its query is for ever the one that it was created with. Only a view beneath it can be replaced.
    is_fixed: bool,
    /// Whether its parts are also sure to mean what they did before records had a format.
    is_settled: bool,
    /// The place and type of each part among the table's columns.
    columns: Vec<(usize, DataType)>,
}

/// With a numeric's precision and scale, even if they were not declared.
fn spelled(ty: &SqlType) -> String {
    ty.map_numerics(|own| Numeric::exact(own.precision, own.scale)).to_string()
}

impl<'a> Text<'a> {
    fn of(view: &'a View) -> Self {
        let uses = (view.depends_on.iter())
            .map(|needed| needed.columns.iter().filter(|(_, id)| needed.used.contains(id)).collect());
        Self { sql: &view.sql, zone: view.zone.as_deref(), uses: uses.collect() }
    }
}

impl<'a> Layout<'a> {
    fn of(part: &'a RollupPart) -> Self {
        let call = as_call(&part.expr);
        let mut inputs = Vec::from_iter(part.expr.column_refs().into_iter().map(|column| column.name.as_str()));
        inputs.sort_unstable();
        Self {
            aggregate: call.map(|call| AggregateKind::of(&call.func).map_or("other", AggregateKind::sql_name)),
            distinct: call.is_some_and(|call| call.params.distinct),
            filtered: call.is_some_and(|call| call.params.filter.is_some()),
            inputs,
            ty: from_arrow(&held_as(&part.ty)).ok().as_ref().map(spelled),
            column: part.column,
        }
    }
}

fn first_uses<T: PartialEq>(all: impl Iterator<Item = T>) -> Vec<T> {
    all.fold(Vec::new(), |mut firsts, own| {
        firsts.extend((!firsts.contains(&own)).then_some(own));
        firsts
    })
}

/// Whether this node gives the values that it gave before records had a format. Numerics' quotients, roundings and
/// powers do not, nor does `character`. Other functions are left to `verification` too.
fn is_unchanged(node: &Expr) -> bool {
    let is_plain = |ty: &SqlType| !matches!(ty, SqlType::Char(_)) && !ty.is_nested();
    match identify(node) {
        Some((Identity::Arithmetic(operation), _)) => *operation != Operation::Divide,
        Some((Identity::Cast { from, to: SqlType::Numeric(_), .. }, _)) => from.is_integer(),
        Some((Identity::Cast { from, to, .. }, _)) => is_plain(from) && is_plain(to),
        Some((Identity::Negate | Identity::Extract(_) | Identity::Truncate(..), _)) => true,
        Some((Identity::FloatKey | Identity::Like | Identity::JoinTexts, _)) => true,
        Some(_) => false,
        None => true,
    }
}

/// Whether each column that it reads has only ever had one type. tarn retypes no column that a view uses, and another
/// engine leaves the old schema in the metadata.
fn has_steady_inputs(definition: &Definition, tables: &[Table]) -> bool {
    definition.shape.origins.values().all(|origin| {
        let table = tables.iter().find(|table| table.uuid() == definition.shape.tables[origin.table]);
        table.is_some_and(|table| {
            let fields = table.schemas().flat_map(|schema| &schema.fields).filter(|field| field.id == origin.id);
            table.external().is_none() && first_uses(fields.map(|field| &field.ty)).len() == 1
        })
    })
}

impl Fingerprint {
    pub(super) fn new(
        (name, view): (&Name, &View),
        zone: Zone,
        sources: &Sources,
        definition: Option<&Definition>,
    ) -> Self {
        let beneath = first_uses(sources.views.iter().filter(|(own, _)| own != name));
        let parts = || definition.into_iter().flat_map(|definition| &definition.parts);
        let origins = definition.into_iter().flat_map(|definition| &definition.shape.origins);
        let meaning = Meaning {
            zone,
            views: [view].into_iter().chain(beneath.iter().map(|(_, view)| view)).map(Text::of).collect(),
            tables: first_uses(sources.tables.iter().map(Table::uuid)),
            inputs: origins.map(|(name, origin)| (name.as_str(), spelled(&origin.ty))).collect(),
            parts: parts().map(Layout::of).collect(),
        };
        let json = serde_json::to_vec(&meaning).expect("it has only texts, numbers and lists");
        let is_settled = definition.is_none_or(|definition| {
            let mut exprs = parts().map(|part| &part.expr).chain(&definition.shape.conditions);
            has_steady_inputs(definition, &sources.tables)
                && !exprs.any(|expr| expr.exists(|node| Ok(!is_unchanged(node))).unwrap_or(true))
        });
        Self {
            hash: format!("{:016x}", twox_hash::XxHash64::oneshot(0, &json)),
            is_fixed: beneath.is_empty(),
            is_settled,
            columns: parts().map(|part| (part.column, held_as(&part.ty))).collect(),
        }
    }

    /// Whether the snapshot with this record was made from today's query.
    pub(super) fn has_query_of(&self, record: &Record) -> bool {
        record.format.map_or(self.is_fixed, |format| format == FORMAT && record.definition == self.hash)
    }

    /// Whether it also holds the parts as they are today.
    pub(super) fn describes(&self, record: &Record, rollup: &Table) -> bool {
        self.has_query_of(record) && (record.format.is_some() || self.is_settled && self.has_columns_of(rollup))
    }

    pub(super) fn has_columns_of(&self, rollup: &Table) -> bool {
        let stored = columns_of(rollup);
        self.columns.iter().all(|(at, ty)| stored.get(*at).is_some_and(|(_, own)| own.to_arrow() == *ty))
    }
}
