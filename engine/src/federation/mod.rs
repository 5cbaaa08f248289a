//! Tables of attached PostgreSQL and MySQL databases.
//!
//! A statement reaches a database by a [`Link`], which tells a table's columns. `types` gives each of those a type of
//! ours, and the remote SQL that has our rules for it. A [`RemoteTable`] is a query of one table, into which the optimiser
//! moves whatever a [`Translator`] can restate. It may only err by leaving work here.

mod address;
mod decoder;
mod dialect;
mod exec;
mod link;
mod mysql;
mod postgres;
mod table;
mod translate;
mod types;

pub(crate) use address::Address;
pub(crate) use link::{Link, await_cancels};
pub(crate) use table::RemoteTable;
pub(crate) use translate::Translator;
pub(crate) use types::Description;
