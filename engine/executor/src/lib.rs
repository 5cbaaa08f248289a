//! From an optimised logical plan to rows.
//!
//! [`planner::StatementPlanner`] has a plan optimised, checks it against the statement's budget, and gives parts of it to
//! workers ([`cluster`]). It turns joins and aggregates into morsel-driven pipelines (`pipeline`; Leis et al., SIGMOD
//! 2014), and leaves the rest to DataFusion, with our sorts and windows swapped in (`operators`).
//!
//! With `tarn.tuned_operators = off`, DataFusion's operators run everything. The rows must be the same.

pub mod cluster;
pub mod explain;
mod operators;
mod pipeline;
pub mod planner;
pub mod resources;
mod row_order;
