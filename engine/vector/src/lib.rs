//! Columns in their narrowest form, and the SIMD kernels that work on that form.
//!
//! A [`Column`] holds values. A [`Vector`] is some of its rows, named but not copied, and a [`Chunk`]
//! is one vector for each column of a plan. Filters and joins only change which rows are named, so a
//! value is touched once something needs it.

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
