//! What is put around DataFusion's operators when they run as the reference: a pace, and probes for `EXPLAIN`.
//!
//! Each is a [`StreamMapExec`] that is put into a finished physical plan, and keeps the name and the plan properties of
//! the operator that it replaces.

mod paced;
mod probe;
mod stream_map;

pub use paced::paced;
pub use probe::Probe;
pub use stream_map::StreamMapExec;
