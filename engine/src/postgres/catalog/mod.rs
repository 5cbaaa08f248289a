//! `pg_catalog` and `information_schema`: ordinary tables, built from the statement's pinned catalog.

mod access;
mod builtins;
mod definitions;
mod description;
mod objects;
mod relations;
mod rows;
mod standard;

pub(crate) use builtins::FUNCTIONS;
pub(crate) use definitions::find_table;
pub(crate) use description::Description;
pub(crate) use objects::{Objects, name_of, oid_of};
pub(crate) use rows::{Row, row};

pub(crate) const DATABASE: &str = "tarn";
/// Clients choose their catalog queries by this, so it is the version whose catalog we mirror.
pub(crate) const SERVER_VERSION: &str = "15.0";
pub(crate) const SYSTEM_SCHEMAS: [&str; 2] = ["pg_catalog", "information_schema"];
