//! The table that a statement changes: its present rows, and the values given to its columns.

use std::sync::Arc;

use datafusion::logical_expr::{Case, Expr};
use sqlparser::ast;
use tarn_common::Result;
use tarn_common::access::Privilege;
use tarn_common::error::fail;
use tarn_parser::Assignment;
use tarn_sources::scan::Targets;
use tarn_storage::Table;
use tarn_types::coerce::assign;
use tarn_types::{SqlType, Typed, nested};

use super::rights::RequiredPrivileges;
use crate::expr::ExprScope;
use crate::{Binder, Environment, Output, Relation, bind_default};

pub(super) struct Target {
    pub table: Table,
    pub columns: Vec<TargetColumn>,
    pub needs: RequiredPrivileges,
    alias: Option<String>,
}

pub(crate) struct TargetColumn {
    pub name: String,
    pub ty: SqlType,
    default: Typed,
}

/// What a scan of the target gives besides its columns.
pub(super) struct OldRows {
    pub targets: Arc<Targets>,
    pub address: Typed,
    pub row_id: Typed,
    /// The table's columns as they are stored, whatever the statement may see of them.
    pub stored: Vec<Output>,
    /// Those whose row policies the rows have passed.
    pub commands: Vec<Privilege>,
    /// Whether the statement sees other rows or values than are stored.
    pub is_restricted: bool,
}

fn is_default(expr: &ast::Expr) -> bool {
    matches!(expr, ast::Expr::Identifier(ident) if ident.quote_style.is_none() && ident.value.eq_ignore_ascii_case("default"))
}

impl Target {
    pub(super) fn new(environment: &Environment, table: Table, alias: Option<&String>) -> Result<Self> {
        let columns = table.schema().fields.iter().map(|field| {
            let default = bind_default(environment, &table, field)?;
            Ok(TargetColumn { name: field.name.clone(), ty: default.ty.clone(), default })
        });
        Ok(Self {
            columns: columns.collect::<Result<_>>()?,
            table,
            needs: RequiredPrivileges::new(),
            alias: alias.cloned(),
        })
    }

    /// Puts `columns` under the name that the statement knows the table by.
    pub(super) fn labelled(&self, mut columns: Vec<Output>) -> Vec<Output> {
        let name = self.table.name();
        for column in &mut columns {
            column.schema = self.alias.is_none().then(|| name.schema.clone());
            column.table = Some(self.alias.as_ref().unwrap_or(&name.name).clone());
        }
        columns
    }

    pub(super) fn position(&self, name: &str) -> Result<usize> {
        match self.columns.iter().position(|column| column.name == name) {
            Some(position) => Ok(position),
            None => {
                fail!(UNKNOWN_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", self.table.name().name)
            }
        }
    }

    /// The columns that an insert lists, or all if it lists none.
    pub(super) fn listed(&self, names: &[String]) -> Result<Vec<&TargetColumn>> {
        if let Some((_, name)) = names.iter().enumerate().find(|(at, name)| names[..*at].contains(name)) {
            fail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
        }
        match names {
            [] => Ok(self.columns.iter().collect()),
            _ => names.iter().map(|name| Ok(&self.columns[self.position(name)?])).collect(),
        }
    }

    /// A whole row, from values for the columns that an insert lists.
    pub(super) fn filled(&self, binder: &Binder, names: &[String], values: Vec<Typed>) -> Result<Vec<Typed>> {
        let listed = self.listed(names)?;
        if values.len() > listed.len() {
            fail!(SYNTAX_ERROR, "INSERT has more expressions than target columns");
        }
        if values.len() < names.len() {
            fail!(SYNTAX_ERROR, "INSERT has more target columns than expressions");
        }
        let mut row: Vec<_> = self.columns.iter().map(|column| column.default.clone()).collect();
        for (column, value) in listed.into_iter().zip(values) {
            row[self.position(&column.name)?] = assign(binder.context, value, &column.name, &column.ty)?;
        }
        Ok(row)
    }

    /// That of the column which `source` stands for. Its case counts only where two differ in nothing else.
    pub(super) fn name_like(&self, source: &Output) -> String {
        let names = || self.columns.iter().map(|column| &column.name);
        let folded = || names().find(|name| name.eq_ignore_ascii_case(&source.name));
        names().find(|name| **name == source.name).or_else(folded).unwrap_or(&source.name).clone()
    }

    /// The table's own columns in a scan of it.
    pub(super) fn values_in(&self, scanned: &[Output]) -> Vec<Typed> {
        scanned[..self.columns.len()].iter().map(Output::value).collect()
    }

    pub(super) fn positions_assigned(&self, assignments: &[Assignment]) -> Result<Vec<usize>> {
        assignments.iter().map(|assignment| self.position(&assignment.path[0])).collect()
    }

    /// The position of the table's column that `expr` is.
    pub(super) fn column_in(&self, scanned: &[Output], expr: &Expr) -> Option<usize> {
        match expr {
            Expr::Cast(cast) => self.column_in(scanned, &cast.expr),
            _ => scanned[..self.columns.len()].iter().position(|own| Some(&own.column) == expr.try_as_col()),
        }
    }
}

impl<'q> Binder<'q> {
    /// The rows that the caller may select and, if there is one, do `command` to.
    pub(super) fn scan_target(&self, target: &Target, command: Option<Privilege>) -> Result<(Relation, OldRows)> {
        let targets = Arc::<Targets>::default();
        let name = target.table.name();
        self.environment.note_read(name);
        let source = self.environment.source(target.table.clone())?.with_addresses(targets.clone());
        let mut rows = self.scan_source(&name.name, source)?;
        let guarded = self.guarded_table(&target.table)?;
        let commands: Vec<_> = [Privilege::Select].into_iter().chain(command).collect();
        if let Some(guarded) = &guarded {
            rows = self.visible_rows(guarded, rows, &commands)?;
        }
        let address = rows.columns.remove(rows.columns.len() - 1).value();
        let row_id = rows.columns.get(target.columns.len()).map_or(Typed::null(SqlType::Int8)?, Output::value);
        let stored = rows.columns.clone();
        if let Some(guarded) = &guarded {
            rows = self.visible_columns(guarded, rows)?;
        }
        let is_restricted =
            guarded.is_some_and(|own| self.hides_rows(&own)) || rows.columns.iter().any(|own| own.on_use.is_some());
        let old = OldRows { targets, address, row_id, stored, commands, is_restricted };
        Ok((Relation { plan: rows.plan, columns: target.labelled(rows.columns) }, old))
    }

    pub(crate) fn assigned_value(
        &mut self,
        expr: &'q ast::Expr,
        column: &TargetColumn,
        place: &ExprScope<'_, 'q>,
    ) -> Result<Typed> {
        if is_default(expr) {
            return Ok(column.default.clone());
        }
        assign(self.context, self.expr(expr, place)?, &column.name, &column.ty)
    }

    /// `row` after a `SET` list.
    pub(super) fn assigned_row(
        &mut self,
        target: &Target,
        mut row: Vec<Typed>,
        assignments: &'q [Assignment],
        visible: &[Output],
    ) -> Result<Vec<Typed>> {
        for (count, Assignment { path, value }) in assignments.iter().enumerate() {
            if assignments[..count]
                .iter()
                .any(|earlier| earlier.path.starts_with(path) || path.starts_with(&earlier.path))
            {
                fail!(SYNTAX_ERROR, "multiple assignments to same column \"{}\"", path[0]);
            }
            let position = target.position(&path[0])?;
            let place = ExprScope::plain(visible, "UPDATE");
            row[position] =
                self.assigned_part(row[position].clone(), &target.columns[position], &path[1..], value, &place)?;
        }
        Ok(row)
    }

    fn assigned_part(
        &mut self,
        whole: Typed,
        column: &TargetColumn,
        path: &[String],
        value: &'q ast::Expr,
        place: &ExprScope<'_, 'q>,
    ) -> Result<Typed> {
        let Some((name, rest)) = path.split_first() else { return self.assigned_value(value, column, place) };
        let old = nested::field(whole.clone(), name)?;
        let SqlType::Struct(fields) = &whole.ty else {
            fail!(TYPE_MISMATCH, "cannot assign to field \"{name}\" of column \"{}\", which is no struct", column.name);
        };
        let part = TargetColumn { name: name.clone(), ty: old.ty.clone(), default: Typed::null(old.ty.clone())? };
        let new = self.assigned_part(old, &part, rest, value, place)?;
        let fields = fields.iter().map(|(field, _)| {
            Ok((field.clone(), if field == name { new.clone() } else { nested::field(whole.clone(), field)? }))
        });
        nested::record(fields.collect::<Result<_>>()?)
    }
}

/// The row of whichever of `branches` applies. Exactly one of their conditions holds.
pub(super) fn choose_row(mut branches: Vec<(Expr, Vec<Typed>)>) -> Vec<Typed> {
    let Some((_, last)) = branches.pop() else { return Vec::new() };
    let columns = last.into_iter().enumerate().map(|(position, otherwise)| {
        let differing = branches.iter().filter(|(_, row)| row[position].expr != otherwise.expr);
        let cases: Vec<_> =
            differing.map(|(when, row)| (when.clone().into(), row[position].expr.clone().into())).collect();
        if cases.is_empty() {
            return otherwise;
        }
        Typed::new(Expr::Case(Case::new(None, cases, Some(otherwise.expr.into()))), otherwise.ty)
    });
    columns.collect()
}
