//! How operators count their memory, and where their rows go when it runs out.

mod account;
mod batches;
mod disk;
mod heap;
mod pace;
mod pool;
mod spool;
mod watchdog;

pub use account::{Account, check_room_for, check_stopped, on_this_account};
pub use batches::{SLICE_BYTES, bytes_of, slices_to_copy, trimmed};
pub use disk::{NamelessFiles, spill_space};
pub use heap::Allocator;
pub use pace::{Pace, WidthGauge};
pub use pool::{Pool, assured_bytes, reserve, reserve_to_spill};
pub use spool::Spool;
pub use watchdog::watch;
