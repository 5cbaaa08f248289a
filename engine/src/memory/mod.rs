//! How operators count their memory, and where their rows go when it runs out.

mod batches;
mod disk;
mod pool;
mod spool;

pub(crate) use batches::{bytes_of, trimmed};
pub(crate) use disk::{NamelessFiles, spill_space};
pub(crate) use pool::{Pool, assured_bytes, reserve, reserve_to_spill};
pub(crate) use spool::Spool;
