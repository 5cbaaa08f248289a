//! From an optimised logical plan to rows.
//!
//! [`planner::StatementPlanner`] has a plan optimised, checks it against the statement's budget, and gives parts of it to
//! workers ([`cluster`]). It turns the rest into morsel-driven pipelines (`pipeline`; Leis et al., SIGMOD 2014).
//!
//! With `tarn.tuned_operators = off`, DataFusion's operators run in their place. The rows must be the same.

pub mod cluster;
pub mod explain;
mod operators;
mod pipeline;
pub mod planner;
pub mod resources;
mod row_order;
