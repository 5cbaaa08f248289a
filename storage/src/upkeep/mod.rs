//! Keeping a warehouse in good order: compaction, expiry, checking and backup.

mod backup;
mod backup_catalog;
mod check;
mod compaction;
mod expiry;
mod ownership;
mod reachable;
mod sweep;
mod vacuum;
mod verify;

pub use check::Checked;
pub use compaction::{Compaction, FileSizes};
pub use sweep::Sweep;
pub use vacuum::{Removal, Vacuum, VacuumOptions};
