//! Physical operators that stand in for DataFusion's where those cannot spill or be stopped: sorts, merges and windows.
//!
//! Each is a [`StreamMapExec`] that is put into a finished physical plan, and keeps the name and the plan properties of
//! the operator that it replaces.

mod merge;
mod paced;
mod probe;
pub mod row_order;
mod sort;
mod stream_map;
mod window;

pub use merge::bounded_merge;
pub use paced::paced;
pub use probe::Probe;
pub use sort::spilling_sort;
pub use stream_map::StreamMapExec;
pub use window::WindowCalls;
