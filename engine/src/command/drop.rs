//! `DROP` and `UNDROP`. A dropped table's files stay until `VACUUM` finds its retention over.

use tarn_binder::Environment;
use tarn_common::access::Key;
use tarn_common::error::fail;
use tarn_common::{Result, SqlState};
use tarn_parser::{Drop, ObjectType, WrittenName};
use tarn_storage::{CatalogState, DroppedTable, Name, Relation, Transaction};
use tarn_types::catalog::SYSTEM_SCHEMAS;

use super::access::{check_not_read_by_policies, check_owns, check_owns_identity};
use super::{Done, already_exists, new_name};

pub(crate) fn drop_objects(environment: &Environment, transaction: &mut Transaction, statement: &Drop) -> Result<Done> {
    let objects = &environment.context.objects;
    let kind = statement.kind.words();
    let state = &objects.state;
    let mut done = Done::new(format!("DROP {}", kind.to_uppercase()));
    let mut relations = Vec::new();
    let mut schemas = Vec::new();
    for written in &statement.names {
        let is_schema = statement.kind == ObjectType::Schema;
        let found = if is_schema { None } else { objects.resolve(written.schema.as_deref(), &written.name) };
        match (statement.kind, found.as_ref().map(|name| state.relations.get(name))) {
            (ObjectType::Schema, _) if SYSTEM_SCHEMAS.contains(&written.name.as_str()) => {
                fail!(DENIED, "permission denied: \"{written}\" is a system schema")
            }
            (ObjectType::Schema, _) if state.schemas.contains(&written.name) => schemas.push(written.name.clone()),
            (wanted, Some(Some(relation))) if ObjectType::of(relation) == wanted => relations.extend(found),
            (_, Some(Some(_))) => fail!(WRONG_OBJECT_TYPE, "\"{}\" is not a {kind}", written.name),
            (_, Some(None)) => fail!(DENIED, "permission denied: \"{}\" is a system table", written.name),
            (_, None) if statement.if_exists => {
                done.notices.push(format!("{kind} \"{written}\" does not exist, skipping"))
            }
            (ObjectType::Schema, None) => fail!(UNKNOWN_SCHEMA, "schema \"{written}\" does not exist"),
            (_, None) => fail!(UNKNOWN_TABLE, "{kind} \"{written}\" does not exist"),
        }
    }
    let caller = environment.context.caller();
    relations.iter().try_for_each(|name| check_owns(environment, name))?;
    schemas.iter().try_for_each(|schema| caller.check_owns(caller.rules.schema(schema), format!("schema {schema}")))?;
    let doomed = with_dependents(
        state,
        relations.iter().chain(state.relations.keys().filter(|name| schemas.contains(&name.schema))),
    );
    for unnamed in doomed.iter().filter(|name| !relations.contains(name)) {
        if !statement.cascade {
            let names: Vec<_> = statement.names.iter().map(ToString::to_string).collect();
            let message = format!("cannot drop {kind} {} because {unnamed} depends on it", names.join(", "));
            return Err(SqlState::DEPENDENT_OBJECTS
                .error(message)
                .with_hint("Use DROP ... CASCADE to drop the dependent objects too."));
        }
        done.notices.push(format!("drop cascades to {unnamed}"));
    }
    check_not_read_by_policies(environment, &doomed, None)?;
    remove_relations(state, transaction, &doomed);
    for schema in &schemas {
        Key::Schema(schema).remove(transaction);
        transaction.drop_schema(schema);
    }
    Ok(done)
}

pub(super) fn remove_relations(state: &CatalogState, transaction: &mut Transaction, doomed: &[Name]) {
    for name in doomed {
        // A table keeps its grants and policies, because it can be brought back.
        let is_gone = |relation: &&Relation| matches!(relation, Relation::View(_)) || relation.external().is_some();
        if let Some(relation) = state.relations.get(name).filter(is_gone) {
            Key::Relation(relation.identity().unwrap_or_default()).remove(transaction);
        }
        transaction.drop_relation(name);
    }
}

/// The dropped tables that `written` can mean, the last dropped first.
pub(super) fn dropped_named<'a>(
    environment: &'a Environment,
    written: &'a WrittenName,
) -> impl Iterator<Item = &'a DroppedTable> {
    let objects = &environment.context.objects;
    let is_meant =
        |name: &Name| written.schema.as_ref().map_or(objects.searches(&name.schema), |own| *own == name.schema);
    objects.state.dropped.iter().rev().filter(move |table| table.name.name == written.name && is_meant(&table.name))
}

pub(crate) async fn undrop(
    environment: &Environment,
    transaction: &mut Transaction,
    written: &WrittenName,
) -> Result<Done> {
    let Some(dropped) = dropped_named(environment, written).next() else {
        fail!(UNKNOWN_TABLE, "no dropped table \"{written}\" is kept");
    };
    let name = new_name(environment, &WrittenName { schema: Some(dropped.name.schema.clone()), ..written.clone() })?;
    if transaction.state().relations.contains_key(&name) {
        return Err(already_exists(&name).with_hint("Rename it first."));
    }
    transaction.undrop(dropped);
    let table = transaction.table(&name).await?;
    check_owns_identity(environment, &name, table.uuid())?;
    let retention_ms = table.settings()?.retention_ms;
    if chrono::Utc::now().timestamp_millis() - dropped.dropped_at_ms > retention_ms {
        fail!(UNKNOWN_TABLE, "table \"{written}\" was dropped longer ago than its retention of {retention_ms} ms");
    }
    Ok(Done::new("UNDROP TABLE"))
}

/// `names` and the views that depend on them, directly or not, each before what it depends on.
pub(super) fn with_dependents<'a>(state: &'a CatalogState, names: impl IntoIterator<Item = &'a Name>) -> Vec<Name> {
    let (mut ordered, mut visited) = (Vec::new(), Vec::new());
    let present = names.into_iter().filter(|name| state.relations.contains_key(*name));
    present.for_each(|name| add_after_dependents(state, name, &mut visited, &mut ordered));
    ordered.into_iter().cloned().collect()
}

fn add_after_dependents<'a>(
    state: &'a CatalogState,
    name: &'a Name,
    visited: &mut Vec<&'a Name>,
    doomed: &mut Vec<&'a Name>,
) {
    if !visited.contains(&name) {
        visited.push(name);
        state.dependents(name).for_each(|(view, _)| add_after_dependents(state, view, visited, doomed));
        doomed.push(name);
    }
}
