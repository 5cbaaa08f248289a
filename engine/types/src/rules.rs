//! A table's defaults and constraints. Iceberg has no place for them, so they are table properties.

use serde::{Deserialize, Serialize};
use tarn_common::{Error, Result, SqlState};
use tarn_storage::{Field, Table};

const CONSTRAINT_PREFIX: &str = "tarn.constraint.";

/// An expression as it was written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredExpr {
    pub sql: String,
    /// The time zone that fixes its meaning. Without one, that is the writer's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// For a default that counts up, the catalog's counter. The SQL is then only for show.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counter: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Constraint {
    Check(StoredExpr),
    Key(Key),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub fields: Vec<i32>,
    pub primary: bool,
    pub enforced: bool,
    /// Made by `CREATE INDEX`. Unless it is enforced, it says nothing of the values.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_index: bool,
}

pub fn constraint_key(name: &str) -> String {
    format!("{CONSTRAINT_PREFIX}{name}")
}

pub fn default_key(field_id: i32) -> String {
    format!("tarn.default.{field_id}")
}

/// Holds the id that a column first had, for each id that a rewrite of its type has given it.
pub fn rewritten_key(field_id: i32) -> String {
    format!("tarn.rewritten.{field_id}")
}

/// Marks a column whose default was written into the rows that were there before it.
pub fn filled_key(first_id: i32) -> String {
    format!("tarn.filled.{first_id}")
}

/// What stays the same through the rewrites of a column.
pub fn first_id(table: &Table, field: &Field) -> i32 {
    table.properties().get(&rewritten_key(field.id)).and_then(|id| id.parse().ok()).unwrap_or(field.id)
}

pub fn first_ids(table: &Table) -> Vec<i32> {
    table.schema().fields.iter().map(|field| first_id(table, field)).collect()
}

/// Whether `now` holds every value of `then`. Another engine can give a field any type at all.
fn only_widens(then: &Field, now: &Field) -> bool {
    use tarn_storage::Type::*;
    match (&then.ty, &now.ty) {
        (Struct(_), Struct(_)) | (List(_), List(_)) | (Map(_), Map(_)) => now.ty.children().iter().all(|now| {
            then.ty.children().iter().find(|then| then.id == now.id).is_none_or(|then| only_widens(then, now))
        }),
        (Int, Long | Double) | (Float, Double) | (Date, Timestamp) | (Int | Long, Decimal { .. }) => true,
        (Decimal { scale: old, .. }, Decimal { scale: new, .. }) => old <= new,
        (then, now) => then == now,
    }
}

/// A column of `table` that rows of `version` would read wrongly: they hold it under another id or an unrelated type or,
/// if that matters, lack its default.
pub fn unreadable_column<'a>(table: &'a Table, version: &Table, needs_defaults: bool) -> Option<&'a Field> {
    let has_rows =
        version.snapshot().is_some_and(|own| own.summary.get("total-records").is_none_or(|rows| rows != "0"));
    table.schema().fields.iter().filter(|_| has_rows).find(|field| {
        match version.schema().fields.iter().find(|then| first_id(table, then) == first_id(table, field)) {
            Some(then) => then.id != field.id || table.external().is_some() && !only_widens(then, field),
            None => needs_defaults && table.properties().contains_key(&filled_key(first_id(table, field))),
        }
    })
}

pub fn null_violation(table: &Table, column: &str) -> Error {
    let table = &table.name().name;
    SqlState::NOT_NULL_VIOLATION
        .error(format!("null value in column \"{column}\" of relation \"{table}\" violates not-null constraint"))
}

pub fn check_violation(table: &Table, name: &str) -> Error {
    SqlState::CHECK_VIOLATION
        .error(format!("a row of relation \"{}\" violates check constraint \"{name}\"", table.name().name))
}

pub fn read<T: for<'a> Deserialize<'a>>(table: &Table, key: &str, text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        SqlState::DAMAGED_DATA.error(format!("the property \"{key}\" of \"{}\" is damaged: {error}", table.name()))
    })
}

pub fn store(table: &mut Table, key: String, value: &impl Serialize) -> Result<()> {
    table.properties_mut()?.insert(key, serde_json::json!(value).to_string());
    Ok(())
}

pub fn default_of(table: &Table, field: &Field) -> Result<Option<StoredExpr>> {
    let key = default_key(field.id);
    table.properties().get(&key).map(|text| read(table, &key, text)).transpose()
}

/// By name. The identifier fields that another engine declared are a primary key that is not enforced.
pub fn constraints(table: &Table) -> Result<Vec<(String, Constraint)>> {
    let ours = table.properties().iter().filter_map(|(key, text)| {
        let name = key.strip_prefix(CONSTRAINT_PREFIX)?.to_owned();
        Some(read(table, key, text).map(|constraint| (name, constraint)))
    });
    let mut all = ours.collect::<Result<Vec<_>>>()?;
    let fields = table.schema().identifier_ids();
    let are_columns = fields.iter().all(|id| table.schema().fields.iter().any(|field| field.id == *id));
    if !fields.is_empty() && are_columns && !all.iter().any(|(_, c)| matches!(c, Constraint::Key(key) if key.primary)) {
        all.push((
            format!("{}_pkey", table.name().name),
            Constraint::Key(Key { fields, primary: true, enforced: false, is_index: false }),
        ));
    }
    Ok(all)
}

/// The primary key comes first.
pub fn keys(table: &Table) -> Result<Vec<(String, Key)>> {
    let all = constraints(table)?.into_iter();
    let mut keys: Vec<_> =
        all.filter_map(|(name, c)| if let Constraint::Key(key) = c { Some((name, key)) } else { None }).collect();
    keys.retain(|(_, key)| key.enforced || !key.is_index);
    keys.sort_by_key(|(_, key)| !key.primary);
    Ok(keys)
}

pub fn primary_key(table: &Table) -> Result<Option<Key>> {
    Ok(keys(table)?.into_iter().map(|(_, key)| key).find(|key| key.primary))
}

pub fn checks(table: &Table) -> Result<Vec<(String, StoredExpr)>> {
    let all = constraints(table)?.into_iter();
    Ok(all.filter_map(|(name, c)| if let Constraint::Check(expr) = c { Some((name, expr)) } else { None }).collect())
}

/// The position among the table's columns of each of `ids`.
pub fn positions(table: &Table, ids: &[i32]) -> Option<Vec<usize>> {
    ids.iter().map(|id| table.schema().fields.iter().position(|field| field.id == *id)).collect()
}

impl Key {
    pub fn columns(&self, name: &str, table: &Table) -> Result<Vec<usize>> {
        positions(table, &self.fields).ok_or_else(|| {
            let message = format!("constraint \"{name}\" of \"{}\" needs a column that is gone", table.name().name);
            SqlState::UNKNOWN_COLUMN.error(message).with_hint("Drop the constraint.")
        })
    }
}
