//! A part of a subquery that uses no outer value is computed whole, beside the outer rows, so the domain cannot keep
//! it from failing. If a guard stands before such a subquery, the guard is tried first.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::utils::split_conjunction;
use tarn_common::Result;
use tarn_plan::build::{columns, filtered};
use tarn_plan::{Subplan, draws_randomly, outer_references};

use super::Unnester;
use super::domain::{Guard, Outer};
use super::plans::{fails_within, is_correlated, may_fail, peel};
use super::recursion::reads_work_table;
use crate::expressions::any_expression;
use crate::shared::is_repeatable;

/// Whether the node can fail on rows that no outer value has chosen.
fn fails_by_itself(node: &LogicalPlan) -> Result<bool> {
    let follows_outer_values = |input| Result::<_>::Ok(!outer_references(input)?.is_empty());
    Ok(any_expression(node, may_fail)
        && match node {
            LogicalPlan::Filter(own)
                if split_conjunction(&own.predicate).into_iter().any(|term| is_correlated(term) && !may_fail(term)) =>
            {
                false
            }
            _ if let [input] = node.inputs()[..] => !follows_outer_values(input)?,
            _ => true,
        })
}

impl Unnester {
    /// Whether joining the subquery could raise an error, although the guard lets no row reach it.
    pub(super) fn must_not_run(&self, subplan: &Subplan, outer: &mut Outer, guard: &Guard) -> Result<bool> {
        let Some(condition) = guard.condition().filter(|_| self.will_run && fails_within(subplan)) else {
            return Ok(false);
        };
        // The select list stays where the subquery stood.
        let (body, _) = peel(&subplan.plan)?;
        if !body.exists(|node| Ok(fails_by_itself(node)?))? || reads_work_table(&outer.plan) {
            return Ok(false);
        }
        let rows = match is_repeatable(&outer.plan) && !draws_randomly(&outer.plan) {
            true => outer.plan.clone(),
            false => outer.copy(&columns(&outer.plan), self, &subplan.planner)?,
        };
        subplan.has_no_callers(filtered(rows, [condition])?)
    }
}
