//! Physical operators that stand in for DataFusion's where those cannot spill or be stopped: sorts and merges.
//!
//! Each is a [`StreamMapExec`] that is put into a finished physical plan, and keeps the name and the plan properties of
//! the operator that it replaces.

mod merge;
mod paced;
mod probe;
mod sort;
mod stream_map;

pub use merge::bounded_merge;
pub use paced::paced;
pub use probe::Probe;
pub use sort::{external_sort, spilling_sort};
pub use stream_map::StreamMapExec;
