//! Runs the uncorrelated scalar subqueries of filters first, so that a scan can prune by their
//! values. One that fails stays in place, and fails the query only if a row reaches it.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use tarn_common::Result;
use tarn_plan::Subplan;

/// A branch of a `CASE` may never be taken, and then its subquery need not run. But the first condition always does, and
/// that is where `coalesce` has its first argument.
fn fold(part: Expr) -> datafusion::error::Result<Transformed<Expr>> {
    let value_of = |part: &Expr| Subplan::of(part).and_then(|(subplan, _)| subplan.constant_value());
    let Expr::Case(case) = &part else {
        return Ok(value_of(&part).map_or(Transformed::no(part), |value| Transformed::yes(lit(value))));
    };
    let mut known = Vec::new();
    for (first, _) in case.when_then_expr.iter().take(1) {
        first.apply(|own| {
            known.extend(value_of(own).map(|value| (own.clone(), value)));
            Ok(if matches!(own, Expr::Case(_)) { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
        })?;
    }
    let replaced = part.transform_down(|own| {
        let value = known.iter().find(|(subquery, _)| *subquery == own).map(|(_, value)| value.clone());
        Ok(value.map_or(Transformed::no(own), |value| Transformed::yes(lit(value))))
    })?;
    Ok(Transformed { tnr: TreeNodeRecursion::Jump, ..replaced })
}

pub(crate) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let folded = plan.transform_up(|node| match node {
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => node.map_expressions(|expr| expr.transform_down(fold)),
        other => Ok(Transformed::no(other)),
    });
    Ok(folded?.data)
}
