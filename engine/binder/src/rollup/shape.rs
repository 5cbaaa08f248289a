//! A block over tables alone, with columns known by their field ids. It holds no version of a table,
//! so it can be kept, and be put over the scans of any later statement.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, LogicalPlan};
use tarn_common::Result;
use tarn_sources::scan::Source;
use tarn_storage::Field;
use tarn_types::SqlType;

use super::block::{Block, table_of};

#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    /// Each one's UUID.
    pub(super) tables: Vec<String>,
    pub(super) conditions: Vec<Expr>,
    pub(super) keys: Vec<Expr>,
    pub(super) calls: Vec<Expr>,
    /// By the name that the expressions use.
    pub(super) origins: BTreeMap<String, Origin>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Origin {
    pub table: usize,
    pub id: i32,
    pub ty: SqlType,
    /// Whether a key or a condition uses it, and not only a call.
    pub is_grouped: bool,
}

/// Other names for some columns.
#[derive(Default)]
pub(super) struct Renaming(pub HashMap<Column, Column>);

impl Renaming {
    pub(super) fn apply(&self, expr: &Expr) -> Expr {
        let renamed = expr.clone().transform_up(|part| match part.try_as_col().and_then(|column| self.0.get(column)) {
            Some(column) => Ok(Transformed::yes(Expr::Column(column.clone()))),
            None => Ok(Transformed::no(part)),
        });
        renamed.expect("renaming cannot fail").data
    }

    pub(super) fn each<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<Expr> {
        exprs.into_iter().map(|expr| self.apply(expr)).collect()
    }
}

/// The input that a column is from, its field id and its type. `None` if that input is not a table.
pub(super) fn origin_of(inputs: &[LogicalPlan], column: &Column) -> Option<(usize, i32, SqlType)> {
    inputs.iter().enumerate().find_map(|(position, input)| {
        let ((source, _), at) = (table_of(input)?, input.schema().maybe_index_of_column(column)?);
        Some((position, source.schema.fields[at].id, source.types[at].clone()))
    })
}

impl Shape {
    /// `None` unless the block has only inner joins of tables, and uses only their stored columns.
    pub(super) fn of(block: &Block) -> Option<Self> {
        let mut inputs = block.inputs.clone();
        inputs.sort_by_key(|input| table_of(input).map(|(_, table)| table.uuid().to_owned()));
        let tables = inputs.iter().map(|input| Some(table_of(input)?.1.uuid().to_owned())).collect::<Option<_>>()?;
        let keys = block.keys.iter().map(|(_, key)| key);
        let mut origins = BTreeMap::new();
        let mut renaming = Renaming::default();
        let grouped = keys.clone().chain(&block.conditions).map(|expr| (expr, true));
        for (expr, is_grouped) in grouped.chain(block.calls.iter().map(|call| (call, false))) {
            for column in expr.column_refs() {
                let (table, id, ty) = origin_of(&inputs, column)
                    .filter(|(_, id, _)| ![Field::ROW_ID, Field::LAST_UPDATED_ID].contains(id))?;
                let name = format!("{table}:{id}");
                renaming.0.insert(column.clone(), Column::new_unqualified(&name));
                origins.entry(name).or_insert(Origin { table, id, ty, is_grouped });
            }
        }
        let (conditions, calls) = (renaming.each(&block.conditions), renaming.each(&block.calls));
        block.optional.is_empty().then(|| Self { tables, conditions, keys: renaming.each(keys), calls, origins })
    }

    pub(super) fn schema(&self) -> Result<DFSchema> {
        let fields: Vec<_> = self.origins.iter().map(|(name, origin)| origin.ty.to_field(name)).collect();
        Ok(DFSchema::try_from(Arc::new(Schema::new(fields)))?)
    }

    /// Its columns in `scans`, which has one for each table. `None` if any is missing, or has another type.
    pub(super) fn over(&self, scans: &[LogicalPlan]) -> Option<Renaming> {
        let columns = self.origins.iter().map(|(name, Origin { table, id, ty, .. })| {
            let source = Source::scanned_by(&scans[*table])?;
            let at =
                source.schema.fields.iter().position(|field| field.id == *id).filter(|at| source.types[*at] == *ty)?;
            Some((Column::new_unqualified(name), Column::from(scans[*table].schema().qualified_field(at))))
        });
        columns.collect::<Option<_>>().map(Renaming)
    }
}
