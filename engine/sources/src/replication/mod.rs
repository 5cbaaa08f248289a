//! PostgreSQL's logical replication, as a subscriber sees it.
//!
//! A [`Publisher`] describes and copies the published tables, and streams [`Message`]s. [`NetChanges`] folds those of
//! one table into the rows to remove and the rows to add.

mod message;
mod net_changes;
mod publisher;
mod tables;

pub use message::{Cell, Lsn, Message, Relation, Tuple};
pub use net_changes::{Key, NetChanges};
pub use publisher::Publisher;
pub use tables::{Drift, PublishedColumn, PublishedTable};
