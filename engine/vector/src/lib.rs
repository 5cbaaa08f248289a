//! Compressed in-memory columns, and the SIMD kernels that work on them without decompressing.
//!
//! A [`Column`] holds values: integers in frame-of-reference form (a base and 8- to 64-bit offsets), dictionary codes,
//! or a plain Arrow array. A [`Vector`] is a column with a selection of its rows, and a [`Chunk`] has one vector for
//! each column of a plan. Filters and joins only change the selections, so values are materialised late.
//!
//! Every slot of an integer column lies within the column's bounds, even the slot of a NULL. So kernels run over all
//! slots without testing for NULL, and the bounds alone prove that arithmetic cannot overflow.

mod chunk;
mod column;
mod integers;
pub mod kernels;
mod revisits;
mod rows;

pub use chunk::{CHUNK_ROWS, Chunk};
pub use column::{Column, Data, Offset, Offsets};
pub use integers::{Integers, is_integer_like};
pub use revisits::ReuseDetector;
pub use rows::{SelectedRows, SelectionVector, Vector, bits_at, positions, widen};
