//! Logical rewrites: from a bound plan to one that gives the same rows for less work.
//!
//! `rules` runs some of DataFusion's among ours. No rewrite may change a result, or raise an error that the query's own `CASE`
//! or `AND` guards against. An estimate may choose between plans, and never makes one right.

mod as_of;
mod citext;
mod coercion;
mod constant_subqueries;
mod corrections;
pub mod estimate;
mod expressions;
mod guard;
mod inference;
mod join_graph;
mod join_keys;
mod join_order;
pub mod join_search;
mod outer_joins;
mod prune;
mod remote;
mod rules;
mod sampling;
mod scope;
mod selectivity;
mod series;
mod shared;
mod simplify;
mod unnest;

use datafusion::execution::context::SessionState;
use datafusion::logical_expr::LogicalPlan;
use tarn_common::Result;

pub use as_of::Nearest;
pub use join_keys::{HashKey, RangeKey, alternative_keys, hash_keys, range_keys};
use prune::Projections;
pub use unnest::may_fail;

pub struct Optimizer {
    state: SessionState,
}

impl Optimizer {
    pub fn new(state: SessionState) -> Self {
        Self { state }
    }

    /// If the plan `will_run`, some of its subqueries run now.
    pub fn optimize(&self, plan: LogicalPlan, will_run: bool) -> Result<LogicalPlan> {
        citext::check(&plan)?;
        shared::rewrite(plan, &|plan| self.rewrite_one(plan, will_run))
    }

    /// Leaves the shared queries that it reads as they are.
    fn rewrite_one(&self, plan: LogicalPlan, will_run: bool) -> Result<LogicalPlan> {
        let state = &self.state;
        let plan = series::rewrite(unnest::rewrite(plan, will_run)?)?;
        // Early too, because every later step's work grows with the columns.
        let plan = prune::rewrite(plan, Projections::NotAdded)?;
        let plan = if will_run { constant_subqueries::rewrite(plan)? } else { plan };
        shared::measure(&plan, &|query| self.rewrite_one(query, false))?;
        let plan = rules::before_join_order(coercion::rewrite(plan)?, state)?;
        let plan = remote::rewrite(inference::rewrite(plan, state)?)?;
        let plan = outer_joins::rewrite(join_order::rewrite(sampling::rewrite(plan, state)?)?)?;
        let shared = rules::share_subexpressions(prune::rewrite(plan, Projections::Added)?, state)?;
        guard::rewrite(if shared.transformed { prune::rewrite(shared.data, Projections::Added)? } else { shared.data })
    }
}
