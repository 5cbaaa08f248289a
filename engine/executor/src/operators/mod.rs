//! Physical operators that stand in for DataFusion's, which cannot spill or be stopped: sorts, merges and windows.

mod merge;
mod paced;
mod probe;
mod row_order;
mod sort;
mod stream_map;
mod window;

pub use merge::bounded_merge;
pub use paced::paced;
pub use probe::Probe;
pub use sort::spilling_sort;
pub use stream_map::StreamMapExec;
pub use window::WindowCalls;
