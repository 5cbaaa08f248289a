//! `DROP SCHEMA`, `DROP TABLE` and `DROP VIEW`. A dropped table's files stay where they are.

use tarn_storage::{CatalogState, Change, Name, Relation};

use super::{Done, commit};
use crate::bind::Environment;
use crate::error::fail;
use crate::postgres::catalog::SYSTEM_SCHEMAS;
use crate::sql::{Drop, DropKind};
use crate::{Result, SqlState};

pub(crate) async fn drop_objects(environment: &Environment, statement: &Drop) -> Result<Done> {
    let (objects, kind) = (&environment.context.objects, format!("{:?}", statement.kind).to_lowercase());
    let state = &objects.state;
    let (mut done, mut relations, mut schemas) =
        (Done::new(format!("DROP {}", kind.to_uppercase())), Vec::new(), Vec::new());
    for written in &statement.names {
        let is_schema = statement.kind == DropKind::Schema;
        let found = if is_schema { None } else { objects.resolve(written.schema.as_deref(), &written.name) };
        match (statement.kind, found.as_ref().map(|name| state.relations.get(name))) {
            (DropKind::Schema, _) if SYSTEM_SCHEMAS.contains(&written.name.as_str()) => {
                fail!(DENIED, "permission denied: \"{written}\" is a system schema")
            }
            (DropKind::Schema, _) if state.schemas.contains(&written.name) => schemas.push(written.name.clone()),
            (DropKind::Table, Some(Some(Relation::Table { .. }))) | (DropKind::View, Some(Some(Relation::View(_)))) => {
                relations.extend(found)
            }
            (_, Some(Some(_))) => fail!(WRONG_OBJECT_TYPE, "\"{}\" is not a {kind}", written.name),
            (_, Some(None)) => fail!(DENIED, "permission denied: \"{}\" is a system table", written.name),
            (_, None) if statement.if_exists => {
                done.notices.push(format!("{kind} \"{written}\" does not exist, skipping"))
            }
            (DropKind::Schema, None) => fail!(UNKNOWN_SCHEMA, "schema \"{written}\" does not exist"),
            (_, None) => fail!(UNKNOWN_TABLE, "{kind} \"{written}\" does not exist"),
        }
    }
    let (mut doomed, mut visited) = (Vec::new(), Vec::new());
    for name in relations.iter().chain(state.relations.keys().filter(|name| schemas.contains(&name.schema))) {
        add_after_dependents(state, name, &mut visited, &mut doomed);
    }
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
    let changes: Vec<_> = doomed
        .into_iter()
        .map(|name| Change::Drop(name.clone()))
        .chain(schemas.into_iter().map(Change::DropSchema))
        .collect();
    if !changes.is_empty() {
        commit(environment, changes).await?;
    }
    Ok(done)
}

fn add_after_dependents<'a>(
    state: &'a CatalogState,
    name: &'a Name,
    visited: &mut Vec<&'a Name>,
    doomed: &mut Vec<&'a Name>,
) {
    if !visited.contains(&name) {
        visited.push(name);
        state.dependents(name).for_each(|view| add_after_dependents(state, view, visited, doomed));
        doomed.push(name);
    }
}
