//! `CREATE [OR REPLACE] VIEW`

use tarn_binder::{Environment, bind_query, view_columns};
use tarn_common::Result;
use tarn_common::error::{fail, unsupported};
use tarn_parser::CreateView;
use tarn_storage::{Relation, TEMPORARY_SCHEMA, Transaction, View};
use tarn_types::SqlType;

use super::access::{check_owns, claim};
use super::drop::with_dependents;
use super::{Done, already_exists, new_name, rename_columns};

/// The view as it is stored, and its columns.
pub(super) fn view_of(environment: &Environment, statement: &CreateView) -> Result<(View, Vec<(String, SqlType)>)> {
    let mut query = bind_query(environment, &statement.query)?;
    if environment.uses_parameters() {
        return Err(unsupported("a parameter in a view"));
    }
    rename_columns(&mut query.columns, &statement.columns)?;
    let columns = query.columns.iter().map(|(name, _)| name.clone()).collect();
    let view = View {
        sql: statement.sql.clone(),
        columns,
        resolved_names: query.resolved_names,
        depends_on: query.depends_on,
        id: uuid::Uuid::new_v4().to_string(),
        comments: Default::default(),
        zone: Some(environment.context.zone.to_string()),
        materialized: None,
    };
    Ok((view, query.columns))
}

pub(super) fn is_of_temporary(view: &View) -> bool {
    view.depends_on.iter().any(|needed| needed.name.schema == TEMPORARY_SCHEMA)
}

pub(crate) fn create_view(
    environment: &Environment,
    transaction: &mut Transaction,
    statement: &CreateView,
) -> Result<Done> {
    let ((mut view, columns), mut written) = (view_of(environment, statement)?, statement.name.clone());
    if is_of_temporary(&view) && written.schema.get_or_insert_with(|| TEMPORARY_SCHEMA.into()) != TEMPORARY_SCHEMA {
        fail!(INVALID_DEFINITION, "a view of a temporary table must be temporary");
    }
    let name = new_name(environment, &written)?;
    let state = &environment.context.objects.state;
    let is_needed = |user: &_| view.depends_on.iter().any(|needed| needed.name == *user);
    match state.relations.get(&name) {
        None => claim(environment, transaction, &name, &view.id)?,
        Some(_) if !statement.or_replace => return Err(already_exists(&name)),
        Some(Relation::Table { .. }) => fail!(WRONG_OBJECT_TYPE, "\"{}\" is not a view", name.name),
        Some(Relation::View(_)) if with_dependents(state, [&name]).iter().any(is_needed) => {
            fail!(INVALID_DEFINITION, "view \"{}\" would refer to itself", name.name)
        }
        Some(Relation::View(old)) => {
            check_owns(environment, &name)?;
            // Other views rely on the old columns. If they cannot be read, the names are all we have.
            let old_types = view_columns(environment, &name, old).ok();
            let keeps_types = old_types
                .iter()
                .flatten()
                .zip(&columns)
                .all(|(old, new)| old.1.unconstrained() == new.1.unconstrained());
            if !view.columns.starts_with(&old.columns) || !keeps_types {
                fail!(
                    INVALID_DEFINITION,
                    "cannot drop, rename or retype the columns of view \"{}\"; drop the view first",
                    name.name
                );
            }
            (view.id, view.comments) = (old.id.clone(), old.comments.clone());
        }
    }
    transaction.put_view(name, view);
    Ok(Done::new("CREATE VIEW"))
}
