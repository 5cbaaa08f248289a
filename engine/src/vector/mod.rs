//! Columns in their narrowest form, and expressions that work on that form.
//!
//! A [`Column`] holds values. A [`Vector`] is some of its rows, named but not copied, and a [`Chunk`]
//! is one vector for each column of a plan. Filters and joins only change which rows are named, so a
//! value is touched once something needs it.

mod chunk;
mod column;
mod compile;
mod expression;
mod general;
mod integers;
mod memo;
mod revisits;
mod rows;

pub(crate) use chunk::{CHUNK_ROWS, Chunk};
pub(crate) use column::{Column, Data, Offset, Offsets, with_offsets, with_width};
pub(crate) use expression::{Expression, Method};
pub(crate) use integers::{Integers, is_integer_like};
pub(crate) use revisits::Revisits;
pub(crate) use rows::{Picks, Vector, positions};
