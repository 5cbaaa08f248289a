//! A table's past: `AS OF`, `table_changes` and the `$` tables.

use std::sync::Arc;

use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::ScalarValue;
use datafusion::physical_plan::streaming::PartitionStream;
use sqlparser::ast;
use tarn_common::access::Privilege;
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, words};
use tarn_parser::{AsOf, WrittenName};
use tarn_sources::history::{Changes, METADATA_TABLES, metadata_table};
use tarn_storage::{MAIN, Name, Table};
use tarn_types::cast::cast;
use tarn_types::coerce::is_implicit;
use tarn_types::{SqlType, Typed, integer_of};

use super::environment::no_such_table;
use super::expr::ExprScope;
use super::{Binder, Environment, ReadView, Relation};

/// The version of `table` that the clause of a command names.
pub fn bind_version(environment: &Environment, table: &Table, kind: AsOf, value: &ast::Expr) -> Result<Table> {
    environment.hold(Binder::new(environment).as_of(table, kind, value)?)
}

/// The name or number that an argument of a command stands for. It is empty while the command is
/// only being described.
pub fn bind_constant(environment: &Environment, value: &ast::Expr) -> Result<String> {
    let Some(value) = Binder::new(environment).constant(value, AsOf::Version)? else { return Ok(String::new()) };
    text_of(&value).ok_or_else(|| tarn_common::SqlState::NULL_NOT_ALLOWED.error("a branch's name cannot be NULL"))
}

fn text_of(value: &ScalarValue) -> Option<String> {
    value.try_as_str().flatten().map(str::to_owned)
}

impl<'q> Binder<'q> {
    /// A version as text, or a time. `None` if it is not known while the statement is only described.
    fn constant(&mut self, expr: &'q ast::Expr, kind: AsOf) -> Result<Option<ScalarValue>> {
        let outer = std::mem::take(&mut self.outer);
        let value = self.expr(expr, &ExprScope::plain(&[], "AS OF"));
        self.outer = outer;
        let value = value?;
        let (fits, ty, expected) = match kind {
            AsOf::Version => (value.ty.is_number() && !value.ty.is_float(), SqlType::Text, "a snapshot id or a name"),
            AsOf::Timestamp => (value.ty.is_instant(), SqlType::Timestamptz, "a timestamp"),
        };
        if !fits && !is_implicit(&value.ty, &SqlType::Text) {
            fail!(TYPE_MISMATCH, "a version must be {expected}, not a value of type {}", value.ty.name());
        }
        self.evaluate(cast(self.context, value, &ty)?)
    }

    pub(crate) fn evaluate(&self, value: Typed) -> Result<Option<ScalarValue>> {
        if value.literal().is_some()
            || self.environment.uses_parameters() && self.environment.parameters.values.is_none()
        {
            return Ok(value.literal().cloned());
        }
        let plan = self.project(Relation::unit()?.plan, vec![("value".into(), value)])?.plan;
        let row = self.context.interrupt.wait_for(self.environment.first_row(plan))?;
        Ok(row.map(|row| ScalarValue::try_from_array(row.column(0), 0)).transpose()?)
    }

    fn as_of(&mut self, table: &Table, kind: AsOf, expr: &'q ast::Expr) -> Result<Table> {
        let Some(value) = self.constant(expr, kind)? else { return Ok(table.clone()) };
        Ok(match (text_of(&value), integer_of(&value)) {
            (Some(version), _) => table.at_version(&version)?,
            (_, Some(micros)) => table.at_time(micros.div_euclid(1000) as i64)?,
            _ => fail!(NULL_NOT_ALLOWED, "the version of \"{}\" cannot be NULL", table.name().name),
        })
    }

    /// The version of a table that a query reads.
    pub(crate) fn version(&mut self, name: &Name, as_of: Option<(AsOf, &'q ast::Expr)>) -> Result<Table> {
        self.check_may_read_table(name)?;
        if let Some(view) = self.context.objects.state.rollup(name) {
            self.check_may_read_rollup(name, view)?;
            self.environment.sources.lock().rollups.push((name.clone(), view.clone()));
        }
        // The log keeps this text, and a replay finds the version by it.
        let word = |kind| if kind == AsOf::Version { "Version" } else { "Timestamp" };
        let asked = as_of.map(|(kind, expr)| format!("{} {expr}", word(kind)));
        let present = self.environment.load_table(name)?;
        let pin = self.environment.pin_of(name, asked.as_ref())?;
        let ReadView { as_of_ms, branch, .. } = &self.environment.read_view;
        let is_on_branch = branch.as_ref().is_some_and(|branch| branch != MAIN && present.has_branch(branch));
        // A replay goes back only to what was the present then, unless the query itself went further.
        let is_by_setting = pin.map_or(as_of_ms.is_some() || is_on_branch, |pin| pin.is_by_setting);
        if is_by_setting {
            self.check_may_travel_in(&present)?;
        }
        if as_of.is_some() {
            self.check_may_read_history(&present)?;
        }
        let table = match pin {
            Some(pin) => present.as_it_was(pin.snapshot, pin.schema)?,
            None => {
                let table = self.environment.table_to_read(name)?;
                self.environment
                    .in_its_time(as_of.map_or(Ok(table.clone()), |(kind, expr)| self.as_of(&table, kind, expr))?)?
            }
        };
        self.check_may_read_stored_rows(&table, table.snapshot().cloned().as_slice())?;
        let table = self.environment.hold(table)?;
        self.environment.note_version(&table, asked, is_by_setting);
        Ok(table)
    }

    /// For a name that is no table's or view's.
    pub(crate) fn metadata_table(
        &mut self,
        written: &WrittenName,
        as_of: Option<(AsOf, &'q ast::Expr)>,
    ) -> Result<Relation> {
        let (table, kind) = written.name.rsplit_once('$').ok_or_else(|| no_such_table(written))?;
        let table = WrittenName { name: table.into(), schema: written.schema.clone() };
        let name = self.resolve(&table).ok_or_else(|| no_such_table(written))?;
        let describes_version = METADATA_TABLES.iter().find(|(known, _)| *known == kind).map(|(_, is)| *is);
        match (describes_version, as_of) {
            (None, _) => {
                let known = METADATA_TABLES.map(|(name, _)| format!("${name}")).join(", ");
                return Err(unsupported(format!("the table \"{written}\"")).with_hint(format!("A table has {known}.")));
            }
            (Some(false), Some(_)) => {
                return Err(unsupported(format!("AS OF on \"{written}\", which covers all versions,")));
            }
            _ => {}
        }
        let whole = self.environment.load_table(&name)?;
        self.check_sees_everything(&whole, written)?;
        // Even the present files' bounds and partitions tell of deleted rows and dropped columns.
        if kind != "properties" {
            self.check_may_read_history(&whole)?;
        }
        self.check_may_read_stored_rows(&whole, whole.snapshots())?;
        // Its owner needs its history to mend it.
        if !self.rules().owns(self.rights.holder, self.rules().relation(whole.uuid()))
            && describes_version != Some(true)
        {
            self.check_may_read_table(&name)?;
        }
        if let Some(view) = self.context.objects.state.rollup(&name).filter(|_| !self.rights.bound.is_empty()) {
            self.check_may_read_rollup(&name, view)?;
        }
        let table = match describes_version {
            Some(true) => self.version(&name, as_of)?,
            _ => self.environment.table_to_read(&name)?,
        };
        let rows = metadata_table(&table, kind, self.environment.read_view.as_of_ms);
        self.scan_state(kind, self.context.interrupt.wait_for(rows)?)?.named(Some(&written.name), &[])
    }

    pub(crate) fn table_changes(&mut self, arguments: &[&'q ast::Expr]) -> Result<Relation> {
        let (&[table, from] | &[table, from, _], to) = (arguments, arguments.get(2)) else {
            fail!(UNKNOWN_FUNCTION, "table_changes takes a table's name, a version, and perhaps a later version");
        };
        let text = self.constant(table, AsOf::Version)?.as_ref().and_then(text_of);
        let text = text.ok_or_else(|| unsupported("a table's name that is NULL or a parameter"))?;
        let written = match words::split_names(&text, '.').as_deref() {
            Some([name]) => WrittenName { schema: None, name: name.clone() },
            Some([schema, name]) => WrittenName { schema: Some(schema.clone()), name: name.clone() },
            _ => fail!(SYNTAX_ERROR, "\"{text}\" is not the name of a table"),
        };
        let name = self.resolve(&written).ok_or_else(|| no_such_table(&written))?;
        // The same two versions have other changes between them once the snapshots in between expire.
        self.context.note_unpinned("table_changes");
        self.check_may_read_table(&name)?;
        self.check_may_read_history(&self.environment.load_table(&name)?)?;
        let is_present = to.is_none();
        let to = self.version(&name, to.map(|to| (AsOf::Version, *to)))?;
        let (from, oldest) = match self.constant(from, AsOf::Version)?.map(|version| text_of(&version)) {
            Some(Some(version)) => {
                let from = self.environment.in_its_time(to.at_version(&version)?)?;
                (from.clone(), Some(from))
            }
            Some(None) => {
                let oldest = to.ancestors().last().map(|oldest| to.at_snapshot(oldest.snapshot_id));
                (to.before_first_version(), oldest.transpose()?)
            }
            None => (to.clone(), None),
        };
        if to.branch().is_none()
            && !is_present
            && from.snapshot_id() != to.snapshot_id()
            && to.snapshot().is_some()
            && from.descends_from(&to)
        {
            fail!(INVALID_PARAMETER, "table_changes takes the earlier version first");
        }
        self.check_may_read_stored_rows(&to, to.snapshots())?;
        let ids = to.schema().fields.iter().map(|field| field.id).collect();
        let guarded = self.guarded_table(&to)?;
        let held = oldest.map(|oldest| self.environment.hold(oldest)).transpose()?;
        let changes = Changes::new(&from, to, held, self.environment.scan.clone())?;
        let columns = changes.columns.clone();
        let schema = changes.schema().clone();
        let mut relation =
            self.scan("changes", Arc::new(StreamingTable::try_new(schema, vec![Arc::new(changes)])?), columns)?;
        relation.columns.iter_mut().rev().take(Changes::SYSTEM_COLUMNS).for_each(|column| column.is_system = true);
        if let Some(guarded) = guarded {
            relation = self.visible_columns(&guarded, self.visible_rows(&guarded, relation, &[Privilege::Select])?)?;
        }
        let relation = if is_present { self.as_dependency(&name, relation, ids)? } else { relation };
        relation.named(Some("table_changes"), &[])
    }
}
