//! A commit's steps as SQL, inside one transaction of the catalog's database.

use super::layout::{SCHEMAS, Sql, parse_view};
use super::{CatalogState, Change, DroppedTable, Name, Relation};
use crate::pointer::file_of;
use crate::{Error, Result};

const RELATIONS: &str = "
    SELECT table_namespace AS namespace, table_name AS name FROM iceberg_tables WHERE catalog_name = 'tarn'
    UNION ALL SELECT namespace, name FROM tarn_views";

const ONE_SCHEMA: &str = "catalog_name = 'tarn' AND namespace = ?1";
const ONE_TABLE: &str = "catalog_name = 'tarn' AND table_namespace = ?1 AND table_name = ?2";
const ONE_VIEW: &str = "namespace = ?1 AND name = ?2";

/// False if the catalog is not as the changes expect.
pub(super) fn apply(sql: &dyn Sql, changes: &[Change]) -> Result<bool> {
    for step in [make, holds_afterwards] {
        for change in changes {
            if !step(sql, change)? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Makes a new catalog hold `state`.
pub(super) fn fill(sql: &dyn Sql, state: &CatalogState) -> Result<()> {
    remove_schema(sql, "public")?;
    state.schemas.iter().try_for_each(|schema| add_schema(sql, schema))?;
    let comments = state.schema_comments.iter();
    let mut changes =
        Vec::from_iter(comments.map(|(schema, own)| Change::CommentOnSchema(schema.clone(), Some(own.clone()))));
    for (name, mut relation) in state.relations.clone() {
        if let Relation::Table { metadata_location, .. } = &mut relation {
            *metadata_location = file_of(metadata_location).to_owned();
        }
        changes.push(Change::Set { name, old: None, new: Some(relation) });
    }
    changes.extend(state.dropped.iter().map(|table| {
        Change::RememberDropped(DroppedTable {
            metadata_location: file_of(&table.metadata_location).into(),
            ..table.clone()
        })
    }));
    let records = state.records.iter();
    changes.extend(records.map(|(key, value)| Change::Record {
        key: key.clone(),
        old: None,
        new: Some(value.clone()),
    }));
    changes.iter().try_for_each(|change| make(sql, change).map(drop))
}

pub(super) fn has_schema(sql: &dyn Sql, schema: &str) -> Result<bool> {
    sql.exists(&format!("SELECT '' FROM ({SCHEMAS}) AS own WHERE namespace = ?1 LIMIT 1"), &[schema])
}

fn has_relation(sql: &dyn Sql, name: &Name) -> Result<bool> {
    sql.exists(&format!("SELECT '' FROM ({RELATIONS}) AS own WHERE {ONE_VIEW}"), &[&name.schema, &name.name])
}

fn put_property(sql: &dyn Sql, schema: &str, key: &str, value: &str) -> Result<()> {
    let put = "INSERT INTO iceberg_namespace_properties VALUES ('tarn', ?1, ?2, ?3)
               ON CONFLICT (catalog_name, namespace, property_key) DO UPDATE SET property_value = ?3";
    sql.execute(put, &[schema, key, value]).map(drop)
}

pub(super) fn add_schema(sql: &dyn Sql, schema: &str) -> Result<()> {
    put_property(sql, schema, "exists", "true")
}

pub(super) fn remove_schema(sql: &dyn Sql, schema: &str) -> Result<()> {
    sql.execute(&format!("DELETE FROM iceberg_namespace_properties WHERE {ONE_SCHEMA}"), &[schema]).map(drop)
}

pub(super) fn make(sql: &dyn Sql, change: &Change) -> Result<bool> {
    match change {
        Change::CreateSchema(schema) if has_schema(sql, schema)? => return Ok(false),
        Change::CreateSchema(schema) => add_schema(sql, schema)?,
        Change::DropSchema(schema) => remove_schema(sql, schema)?,
        Change::CommentOnSchema(schema, _) if !has_schema(sql, schema)? => return Ok(false),
        Change::CommentOnSchema(schema, Some(comment)) => put_property(sql, schema, "comment", comment)?,
        Change::CommentOnSchema(schema, None) => {
            // A schema with no property at all would cease to exist.
            add_schema(sql, schema)?;
            let remove =
                format!("DELETE FROM iceberg_namespace_properties WHERE {ONE_SCHEMA} AND property_key = 'comment'");
            sql.execute(&remove, &[schema])?;
        }
        Change::Set { name, old, new } => {
            let is_expected =
                stands(sql, name, old.as_ref())? && (old.is_some() || new.is_none() || has_schema(sql, &name.schema)?);
            return Ok(is_expected && (old == new || set(sql, name, old.as_ref(), new.as_ref())?));
        }
        Change::Record { key, old, new } => {
            let stored = sql.rows("SELECT value FROM tarn_records WHERE key = ?1", &[key])?.pop().map(|[value]| value);
            let put = "INSERT INTO tarn_records VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2";
            match new {
                _ if stored != *old => return Ok(false),
                Some(value) => sql.execute(put, &[key, value])?,
                None => sql.execute("DELETE FROM tarn_records WHERE key = ?1", &[key])?,
            };
        }
        Change::RememberDropped(DroppedTable { name, metadata_location, dropped_at_ms }) => {
            let insert = "INSERT INTO tarn_dropped_tables VALUES (?1, ?2, ?3, CAST(?4 AS BIGINT))";
            sql.execute(insert, &[&name.schema, &name.name, metadata_location, &dropped_at_ms.to_string()])?;
        }
        Change::ForgetDropped(table) => {
            let delete =
                "DELETE FROM tarn_dropped_tables WHERE metadata_location = ?1 AND dropped_at_ms = CAST(?2 AS BIGINT)";
            return Ok(sql.execute(delete, &[&table.metadata_location, &table.dropped_at_ms.to_string()])? > 0);
        }
    }
    Ok(true)
}

fn stands(sql: &dyn Sql, name: &Name, expected: Option<&Relation>) -> Result<bool> {
    let Some(expected) = expected else { return Ok(!has_relation(sql, name)?) };
    if let Some(location) = expected.metadata_location() {
        let query =
            format!("SELECT '' FROM iceberg_tables WHERE {ONE_TABLE} AND metadata_location = ?3 {}", sql.for_update());
        if !sql.exists(&query, &[&name.schema, &name.name, location])? {
            return Ok(false);
        }
    }
    let Some(view) = expected.definition() else { return Ok(true) };
    let stored =
        sql.rows(&format!("SELECT definition FROM tarn_views WHERE {ONE_VIEW}"), &[&name.schema, &name.name])?.pop();
    Ok(stored.is_some_and(|[text]| parse_view(&text).is_ok_and(|stored| *stored == *view)))
}

/// False if another engine has just taken the name.
pub(super) fn point(sql: &dyn Sql, name: &Name, old: Option<&String>, new: Option<&String>) -> Result<bool> {
    // Other engines pass over a type that they do not know.
    let kind = if new.is_some_and(|new| crate::External::parse(new).is_some()) { "OTHER" } else { "TABLE" };
    let update = "UPDATE iceberg_tables SET metadata_location = ?3, iceberg_type = ?4, previous_metadata_location = ?5";
    let insert =
        "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location, iceberg_type)
                  VALUES ('tarn', ?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
    let (schema, name) = (name.schema.as_str(), name.name.as_str());
    let changed = match (old, new) {
        (Some(old), Some(new)) => {
            sql.execute(&format!("{update} WHERE {ONE_TABLE}"), &[schema, name, new, kind, old])?
        }
        (None, Some(new)) => sql.execute(insert, &[schema, name, new, kind])?,
        (Some(_), None) => sql.execute(&format!("DELETE FROM iceberg_tables WHERE {ONE_TABLE}"), &[schema, name])?,
        (None, None) => 1,
    };
    Ok(changed > 0)
}

/// A materialized view has a row among the views, and one among the tables.
fn set(sql: &dyn Sql, name: &Name, old: Option<&Relation>, new: Option<&Relation>) -> Result<bool> {
    if old.and_then(Relation::definition).is_some() {
        sql.execute(&format!("DELETE FROM tarn_views WHERE {ONE_VIEW}"), &[&name.schema, &name.name])?;
    }
    if let Some(view) = new.and_then(Relation::definition) {
        let definition = serde_json::to_string(view).map_err(|error| Error::Invalid(error.to_string()))?;
        sql.execute("INSERT INTO tarn_views VALUES (?1, ?2, ?3)", &[&name.schema, &name.name, &definition])?;
    }
    point(sql, name, old.and_then(Relation::metadata_location), new.and_then(Relation::metadata_location))
}

fn holds_afterwards(sql: &dyn Sql, change: &Change) -> Result<bool> {
    match change {
        Change::DropSchema(schema) => Ok(!has_schema(sql, schema)?),
        Change::Set { name, old: Some(_), new: None } => {
            let mut views = sql.rows("SELECT definition FROM tarn_views", &[])?.into_iter();
            views.try_fold(true, |all, [text]| {
                Ok(all && parse_view(&text)?.depends_on.iter().all(|own| own.name != *name))
            })
        }
        Change::Set { new: Some(relation), .. } => relation
            .definition()
            .iter()
            .flat_map(|view| &view.depends_on)
            .try_fold(true, |all, needed| Ok(all && has_relation(sql, &needed.name)?)),
        _ => Ok(true),
    }
}
