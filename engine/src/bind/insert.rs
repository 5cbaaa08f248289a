//! `INSERT`: the rows to add, in the table's column order and types.

use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast;
use tarn_storage::Table;

use super::values::is_default;
use super::{Binder, Environment, Relation};
use crate::error::{fail, refuse_any, unsupported};
use crate::postgres::Typed;
use crate::postgres::coerce::assign;
use crate::postgres::stored::from_storage;
use crate::sql::{WrittenName, name_parts};
use crate::{Result, SqlType};

fn refuse_clauses(insert: &ast::Insert) -> Result<()> {
    let has_foreign_clause = insert.or.is_some()
        || insert.ignore
        || insert.replace_into
        || insert.priority.is_some()
        || insert.insert_alias.is_some()
        || insert.output.is_some()
        || insert.settings.is_some()
        || insert.format_clause.is_some()
        || insert.multi_table_insert_type.is_some()
        || !(insert.assignments.is_empty() && insert.after_columns.is_empty());
    refuse_any(&[
        (insert.overwrite, "INSERT OVERWRITE"),
        (insert.on.is_some(), "ON CONFLICT"),
        (insert.returning.is_some(), "RETURNING"),
        (insert.partitioned.is_some(), "INSERT with PARTITION"),
        (has_foreign_clause, "this form of INSERT"),
    ])
}

/// The `VALUES` that is the whole of `query`.
fn bare_values(query: &ast::Query) -> Option<&ast::Values> {
    let is_bare = query.with.is_none()
        && query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none()
        && query.locks.is_empty();
    if let ast::SetExpr::Values(values) = query.body.as_ref() { is_bare.then_some(values) } else { None }
}

pub(crate) fn bind_insert(environment: &Environment, insert: &ast::Insert) -> Result<(Table, LogicalPlan)> {
    refuse_clauses(insert)?;
    let ast::TableObject::TableName(name) = &insert.table else {
        return Err(unsupported("INSERT into anything but a table"));
    };
    let table = environment.load_table(&environment.resolve(&WrittenName::new(name)?)?)?;
    let all: Vec<(String, SqlType)> = table
        .schema()
        .fields
        .iter()
        .map(|field| (field.name.clone(), from_storage(field, table.properties())))
        .collect();
    let mut targets = if insert.columns.is_empty() { all.clone() } else { Vec::new() };
    for written in &insert.columns {
        let name = name_parts(written)?.join(".");
        match all.iter().find(|(column, _)| *column == name) {
            Some(column) if targets.contains(column) => {
                fail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once")
            }
            Some(column) => targets.push(column.clone()),
            None => fail!(UNKNOWN_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", table.name().name),
        }
    }

    let mut binder = Binder::new(environment);
    let source = match insert.source.as_deref() {
        None => Relation::unit()?,
        Some(query) => match bare_values(query) {
            Some(values) => binder.values(values, Some(&targets))?,
            None => binder.query(query)?,
        },
    };
    if source.columns.len() > targets.len() {
        fail!(SYNTAX_ERROR, "INSERT has more expressions than target columns");
    }
    if source.columns.len() < insert.columns.len() {
        fail!(SYNTAX_ERROR, "INSERT has more target columns than expressions");
    }
    let spells_default = insert
        .source
        .as_deref()
        .and_then(bare_values)
        .is_some_and(|values| values.rows.iter().flat_map(|row| &row.content).any(is_default));
    for field in table.schema().fields.iter().filter(|field| field.has_write_default()) {
        if spells_default || !targets[..source.columns.len()].iter().any(|(name, _)| *name == field.name) {
            return Err(unsupported(format!("filling column \"{}\" with its default", field.name))
                .with_hint("Give every column a value."));
        }
    }
    let values = all.iter().map(|(name, ty)| {
        let given =
            targets.iter().position(|(target, _)| target == name).and_then(|position| source.columns.get(position));
        Ok((
            name.clone(),
            given.map_or_else(
                || Typed::null(ty.clone()),
                |column| assign(binder.context, column.unsettled_value(), name, ty),
            )?,
        ))
    });
    let plan = binder.project(source.plan.clone(), values.collect::<Result<_>>()?)?.plan;
    Ok((table, plan))
}
