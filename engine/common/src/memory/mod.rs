//! Memory accounting, in two layers.
//!
//! **Reservations.** Operators reserve from a `Pool`, which is DataFusion's `MemoryPool` over the count that they share
//! with buffers and caches (`tarn_storage::Memory`). A statement's pool is nested in the engine's. A refused operator
//! spills if it can (`spool`, `disk`), and fails otherwise. The caches shrink as reservations grow.
//!
//! - A spillable reservation is refused once two thirds of the limit are in use, which leaves room for the others.
//! - That does not apply to its first 1/32 of the limit, or less with many threads, so that its spilled runs are not tiny.
//! - A statement that holds under 1/8 of the engine's limit is not failed because other statements hold the rest.
//!
//! **The heap.** Not every allocation is reserved, so `heap` also samples real allocations and charges them to the
//! running statement's `Account`. When the heap passes the limit, `watchdog` shrinks the caches and then cancels a
//! statement. This layer is active only if the program installs our `Allocator`.

mod account;
mod batches;
mod disk;
mod heap;
mod mapped;
mod pace;
mod pool;
mod spool;
mod watchdog;

pub use account::{Account, check_room_for, check_stopped, on_this_account};
pub use batches::{SLICE_BYTES, bytes_of, slices_to_copy, trimmed};
pub use disk::{NamelessFiles, spill_space};
pub use heap::Allocator;
pub use mapped::mapped;
pub use pace::{Pace, WidthGauge};
pub use pool::{Pool, assured_bytes, reserve, reserve_to_spill};
pub use spool::Spool;
pub use tarn_storage::SpillFile;
pub use watchdog::watch;
