//! The statements that change something. Each reads through its [`Environment`] and makes its
//! changes in a transaction, which the session commits.

mod access;
mod alter;
mod attach;
mod change;
mod changed_rows;
mod comment;
mod commit;
mod constraints;
mod copy;
mod create_schema;
mod create_table;
mod create_view;
mod drop;
mod external;
mod index;
mod loaded_files;
mod moved_rows;
mod narrowing;
mod optimize;
mod options;
mod rollup;
mod temporary;
mod vacuum;
mod write;

use tarn_binder::Environment;
use tarn_common::access::Privilege;
use tarn_common::error::fail;
use tarn_common::{Result, SqlState};
use tarn_parser::WrittenName;
use tarn_storage::Name;
use tarn_types::catalog::SYSTEM_SCHEMAS;

pub(crate) use access::govern;
pub(crate) use alter::{alter, restore};
pub(crate) use attach::{attach, detach};
pub(crate) use change::{change, truncate};
pub(crate) use comment::comment;
pub(crate) use commit::{Retry, commit, wait_out};
pub(crate) use copy::{copy_from_client, copy_from_files, copy_to_file};
pub(crate) use create_schema::create_schema;
pub(crate) use create_table::{create_table, load_table, prepare_create_table};
pub(crate) use create_view::create_view;
pub(crate) use drop::{drop_objects, undrop};
pub(crate) use external::create_external;
pub(crate) use index::{create_index, drop_indexes};
pub(crate) use optimize::{compact_unasked, optimize, pack_for_commit};
pub(crate) use rollup::{create_rollup, refresh_rollup};
pub(crate) use temporary::{apply_on_commit, discard_temporary};
pub(crate) use vacuum::{ReplaySnapshots, vacuum};

/// The width of a name in the catalog's tables, which other engines share.
pub(crate) const LONGEST_NAME_BYTES: usize = 255;

/// What a command tells the client.
pub(crate) struct Done {
    pub tag: String,
    pub notices: Vec<String>,
}

impl Done {
    pub(crate) fn new(tag: impl Into<String>) -> Self {
        Self { tag: tag.into(), notices: Vec::new() }
    }

    pub(crate) fn skipping(tag: &str, reason: impl std::fmt::Display) -> Self {
        Self { tag: tag.into(), notices: vec![format!("{reason}, skipping")] }
    }
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    if name.len() > LONGEST_NAME_BYTES {
        fail!(NAME_TOO_LONG, "a name can have at most {LONGEST_NAME_BYTES} bytes, and \"{name}\" has more");
    }
    Ok(())
}

/// Where a new table or view goes.
fn new_name(environment: &Environment, written: &WrittenName) -> Result<Name> {
    check_name(&written.name)?;
    let objects = &environment.context.objects;
    match written.schema.as_deref().or(objects.current_schema()) {
        None => fail!(UNKNOWN_SCHEMA, "no schema has been selected to create in"),
        Some(schema) if SYSTEM_SCHEMAS.contains(&schema) => {
            fail!(DENIED, "permission denied to create \"{schema}.{}\"", written.name)
        }
        Some(schema) if !objects.has_schema(schema) && schema != tarn_storage::TEMPORARY_SCHEMA => {
            fail!(UNKNOWN_SCHEMA, "schema \"{schema}\" does not exist")
        }
        Some(schema) => {
            environment.check_schema(objects.caller.role, Privilege::Create, schema)?;
            Ok(Name::new(schema, &written.name))
        }
    }
}

fn already_exists(name: &Name) -> tarn_common::Error {
    SqlState::DUPLICATE_TABLE.error(format!("relation \"{}\" already exists", name.name))
}

/// Gives `columns` the first of their names from `names`, and checks that no two are the same.
fn rename_columns(columns: &mut [(String, tarn_types::SqlType)], names: &[String]) -> Result<()> {
    if names.len() > columns.len() {
        fail!(SYNTAX_ERROR, "too many column names were specified");
    }
    columns.iter_mut().zip(names).for_each(|(column, name)| column.0.clone_from(name));
    let mut seen = std::collections::HashSet::new();
    for (name, ty) in columns.iter() {
        if !seen.insert(name) {
            fail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
        }
        check_field_names(ty)?;
    }
    Ok(())
}

fn check_field_names(ty: &tarn_types::SqlType) -> Result<()> {
    match ty {
        tarn_types::SqlType::Struct(fields) => rename_columns(&mut fields.clone(), &[]),
        tarn_types::SqlType::Array(element) => check_field_names(element),
        tarn_types::SqlType::Map(key, value) => check_field_names(key).and_then(|()| check_field_names(value)),
        _ => Ok(()),
    }
}
