//! The nodes that tarn adds to DataFusion's logical plan. The binder makes them, and the optimiser and the executor
//! know them by their types.
//!
//! A node that runs a plan of its own does so through [`Planner`], which the executor implements. So this crate knows
//! nothing of how plans are optimised or run.

pub mod build;
mod dependent_join;
mod fence;
mod leaf;
mod numbered;
mod opaque;
mod parts;
mod planner;
mod recursion;
mod row_order;
mod shared;
mod single_use;
mod subplan;
mod value_set;

pub use dependent_join::DependentJoin;
pub use fence::{Fence, tells_nothing};
pub use leaf::{PlannedLeaf, leaf_in_place_of};
pub use numbered::NumberedRows;
pub use opaque::OpaqueExec;
pub use parts::visit_with_parts;
use planner::collect;
pub use planner::{Planner, Planning, run};
pub use recursion::{Recursion, WorkTable};
pub use row_order::{Ordered, with_order_columns};
pub use shared::{SharedResult, run_once};
pub use single_use::SingleUse;
pub use subplan::{
    Subplan, SubplanKind, correlated_calls, draws_randomly, outer_references, references_in, substitute,
};
