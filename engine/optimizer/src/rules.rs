//! Runs DataFusion's logical rules. Its own driver applies every rule to the whole plan, and hashes the plan to see
//! whether to go round again, which takes longer than a short query runs. Here each rule runs when it can have work.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::eliminate_duplicated_expr::EliminateDuplicatedExpr;
use datafusion::optimizer::eliminate_filter::EliminateFilter;
use datafusion::optimizer::eliminate_group_by_constant::EliminateGroupByConstant;
use datafusion::optimizer::eliminate_limit::EliminateLimit;
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::optimize_unions::OptimizeUnions;
use datafusion::optimizer::propagate_empty_relation::PropagateEmptyRelation;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::prelude::Expr;
use tarn_plan::build::with_new_schema;

use super::simplify::Simplifier;

/// A filter that has moved may simplify, and so let a branch go or an outer join become inner, and others move.
const MOST_ROUNDS: usize = 3;

type Rewritten = Result<Transformed<LogicalPlan>>;

/// Rewrites the node's inputs, and gives it a new schema if theirs have changed.
fn with_inputs(node: LogicalPlan, mut rewrite: impl FnMut(LogicalPlan) -> Rewritten) -> Rewritten {
    let mut is_stale = false;
    let node = node.map_children(|input| {
        let before = input.schema().clone();
        let input = rewrite(input)?;
        is_stale |= !Arc::ptr_eq(&before, input.data.schema()) && before != *input.data.schema();
        Ok(input)
    })?;
    if is_stale { node.map_data(|node| Ok(with_new_schema(node)?)) } else { Ok(node) }
}

#[recursive::recursive]
pub(crate) fn bottom_up(plan: LogicalPlan, rule: &dyn Fn(LogicalPlan) -> Rewritten) -> Rewritten {
    with_inputs(plan, |input| bottom_up(input, rule))?.transform_data(rule)
}

#[recursive::recursive]
fn top_down(plan: LogicalPlan, rule: &dyn Fn(LogicalPlan) -> Rewritten) -> Rewritten {
    rule(plan)?.transform_data(|node| with_inputs(node, |input| top_down(input, rule)))
}

/// Moves a filter one step down.
pub(crate) fn push_down_filter(node: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let mut below = &node;
    while let LogicalPlan::Filter(filter) = below {
        below = &filter.input;
    }
    match below {
        // DataFusion pushes a filter that names no column below any aggregate. One that gives a total even of no rows
        // would then give a row that the filter should have removed.
        LogicalPlan::Aggregate(groups) if matches!(groups.group_expr[..], [] | [Expr::GroupingSet(_)]) => {
            Ok(Transformed::no(node))
        }
        // It would go into both terms of a recursion, too.
        LogicalPlan::Extension(_) => Ok(Transformed::no(node)),
        _ => PushDownFilter::new().rewrite(node, config),
    }
}

/// Removes what constants have made pointless in one node.
fn eliminate(node: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let eliminated = match node {
        LogicalPlan::Filter(_) => {
            let node = EliminateFilter::new().rewrite(node, config)?;
            node.transform_data(|node| EliminateOuterJoin::new().rewrite(node, config))?
        }
        LogicalPlan::Limit(_) => EliminateLimit::new().rewrite(node, config)?,
        other => Transformed::no(other),
    };
    eliminated.transform_data(|node| PropagateEmptyRelation::new().rewrite(node, config))
}

/// For one node as it was bound.
fn normalize(node: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    match node {
        LogicalPlan::Union(_) => OptimizeUnions::new().rewrite(node, config),
        LogicalPlan::Sort(_) | LogicalPlan::Aggregate(_) => EliminateDuplicatedExpr::new().rewrite(node, config),
        other => Ok(Transformed::no(other)),
    }
}

/// Simplifies, and moves filters and limits towards the scans.
pub(crate) fn before_join_order(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    let simplifier = Simplifier::new(config);
    let first = |node| {
        let node = simplifier.node(node)?.transform_data(|node| normalize(node, config))?;
        node.transform_data(|node| eliminate(node, config))
    };
    let mut plan = bottom_up(plan, &first)?.data;
    for _ in 0..MOST_ROUNDS {
        plan = top_down(plan, &|node| push_down_filter(node, config))?.data;
        let again = |node| simplifier.conditions(node)?.transform_data(|node| eliminate(node, config));
        let Transformed { data, transformed, .. } = bottom_up(plan, &again)?;
        plan = data;
        if !transformed {
            break;
        }
    }
    let last = |node| match node {
        // The first time gives a sort the limit, and the second drops the limit itself.
        LogicalPlan::Limit(_) => {
            let push = |node| PushDownLimit::new().rewrite(node, config);
            push(node)?.transform_data(push)
        }
        LogicalPlan::Aggregate(_) => SingleDistinctToGroupBy::new().rewrite(node, config),
        other => Ok(Transformed::no(other)),
    };
    let plan = top_down(plan, &last)?.data;
    Ok(bottom_up(plan, &|node| EliminateGroupByConstant::new().rewrite(node, config))?.data)
}

/// Computes a repeated expression once, in a projection of its own.
pub(crate) fn share_subexpressions(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    CommonSubexprEliminate::new().rewrite(plan, config)
}
