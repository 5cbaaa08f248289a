//! Keeping a warehouse in good order: compaction, expiry, checking and backup.

mod backup;
mod check;
mod compaction;
mod expiry;
mod own_folder;
mod reachable;
mod vacuum;

pub use check::Checked;
pub(crate) use own_folder::OwnFolder;
pub use vacuum::{Removal, Vacuum, VacuumOptions};
