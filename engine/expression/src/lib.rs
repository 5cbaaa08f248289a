//! Evaluates DataFusion's expressions over narrow columns, for scans and pipelines.
//!
//! `compile` turns comparisons, exact arithmetic and `CASE` into a tree of 64-bit integer kernels. Any other part runs
//! on DataFusion's evaluator (`general`): once for each distinct value of a column that has few, once for each row of a
//! join's build side whose rows repeat (`memo`), and otherwise once a row.
//!
//! The fast paths give the same values and errors as DataFusion's evaluator, because they never report an error of
//! their own. They may run on values that no row has, or that a `CASE` excludes. So when one fails, or a chunk's bounds
//! do not rule out an overflow, the chunk is evaluated again by the fallback. A volatile expression takes no fast path.

mod compile;
mod expression;
mod general;
mod memo;
mod words;

pub use expression::{Expression, FilterMethod};
pub use words::{bytes_of_rank, coarse_ranks, hash_words};
