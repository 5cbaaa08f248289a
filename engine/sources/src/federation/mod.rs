//! Tables of attached PostgreSQL and MySQL databases.
//!
//! A statement reaches a database by a [`Link`], which tells a table's columns, and whose `session` runs
//! every scan in one snapshot. `types` gives each of those a type of
//! ours, and the remote SQL that has our rules for it. A [`RemoteTable`] is a query of one table, into which the optimiser
//! moves whatever a [`Translator`] can restate. It may only err by leaving work here.

mod connection;
mod decoder;
mod dialect;
mod exec;
mod link;
mod mysql;
mod postgres;
mod session;
mod table;
mod translate;
mod types;

pub(crate) use dialect::Dialect;
pub use link::Link;
pub use session::await_cancels;
pub use table::RemoteTable;
pub use translate::Translator;
pub use types::Description;
pub(crate) use types::of_postgres_name;
