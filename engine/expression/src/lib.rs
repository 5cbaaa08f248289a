//! Evaluates DataFusion's expressions over narrow columns, for scans and pipelines.
//!
//! `compile` turns an expression into a tree of integer kernels wherever the columns' bounds prove that 64 bits are
//! enough. Any other part runs on DataFusion's own evaluator (`general`), once for each distinct value where there are
//! few (`memo`). Both ways give the same values and the same errors.

mod compile;
mod expression;
mod general;
mod memo;

pub use expression::{Expression, FilterMethod};
