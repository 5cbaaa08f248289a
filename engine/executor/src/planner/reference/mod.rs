//! With `tarn.tuned_operators = off`, DataFusion plans and runs a statement. Tests compare the pipelines with that.
//!
//! It cannot run every window, or a top N of arrays, so those are ours here too.

mod cancellation;
mod corrections;
mod memory;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{self as logical, ExprSchemable, LogicalPlan};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::FutureExt;
use futures::future::BoxFuture;
use tarn_common::Result;
use tarn_plan::build::with_input;
use tarn_types::function::{AggregateKind, WindowKind};
use tarn_types::window::FrameOptions;

pub(super) use memory::fit_sorts_to;

use super::StatementPlanner;
use super::common_subplans::Common;
use super::order::only_streams;
use super::pipelines::PipelinePlanner;
use super::windows::{self, as_window_call, ignores_nulls};
use crate::pipeline::Pipeline;

pub(super) fn rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    // The optimiser has placed the filters, and this rule's time grows with the square of the columns.
    rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
    for rule in rules.iter_mut().filter(|rule| rule.name() == "EnsureRequirements") {
        *rule = Arc::new(corrections::KeepSortsUnderOffsets(rule.clone()));
    }
    for rule in rules.iter_mut().filter(|rule| rule.name() == "ProjectionPushdown") {
        *rule = Arc::new(corrections::KeepBranchesInLoops(rule.clone()));
    }
    rules.insert(0, Arc::new(corrections::ForgetConstantsBeforeNulls));
    rules
}

/// Whether DataFusion's operator gives the right answer, in fair time. It turns arrays round to save a sort, and takes
/// rows back out of a moving total.
fn has_general_form(window: &logical::Window) -> bool {
    use AggregateKind::{ArrayAgg, Count, Max, Min, Sum};
    let results = window.schema.fields().iter().skip(window.input.schema().fields().len());
    window.window_expr.iter().filter_map(as_window_call).zip(results).all(|(call, result)| {
        let is_right = match WindowKind::of(&call.fun) {
            Some(WindowKind::Aggregate(ArrayAgg)) => false,
            Some(WindowKind::Aggregate(Count | Min | Max)) => true,
            Some(WindowKind::Aggregate(Sum)) if !result.data_type().is_floating() => true,
            Some(WindowKind::Aggregate(_)) => call.params.window_frame.start_bound.is_unbounded(),
            _ => true,
        };
        is_right && !ignores_nulls(call) && FrameOptions::of(&call.fun) == FrameOptions::default()
    })
}

fn is_ours(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Window(window) => !has_general_form(window),
        // DataFusion's top N turns away arrays and rows that have a NULL inside.
        LogicalPlan::Sort(logical::Sort { input, fetch: Some(_), expr }) => {
            expr.iter().any(|key| key.expr.get_type(input.schema()).is_ok_and(|ty| ty.is_nested()))
        }
        _ => false,
    }
}

/// Whether the plan's rows keep an order that DataFusion cannot see, or would lose by computing on many threads.
/// What it runs above must then stay on one.
fn gives_order(mut plan: &LogicalPlan) -> bool {
    let mut computes = false;
    loop {
        computes |= match plan {
            LogicalPlan::Projection(own) => own.expr.iter().any(|expr| expr.clone().unalias().try_as_col().is_none()),
            LogicalPlan::Filter(_) | LogicalPlan::Unnest(_) => true,
            LogicalPlan::Limit(_) => false,
            LogicalPlan::Sort(_) if computes => return true,
            other => return is_ours(other),
        };
        plan = plan.inputs()[0];
    }
}

/// In one partition, unless it `is_ordered`. Its partitions are then read one after another.
pub(super) fn plan(
    planner: &StatementPlanner,
    plan: LogicalPlan,
    is_ordered: bool,
) -> BoxFuture<'_, Result<Arc<dyn ExecutionPlan>>> {
    async move {
        let keeps_order = gives_order(&plan);
        let state = if is_ordered || keeps_order { &planner.state.ordered } else { &planner.state.parallel };
        let plan = with_leaves(planner, plan, keeps_order).await?;
        let logical = planner.to_record(&plan);
        let plan = cancellation::check_in_join_conditions(plan, &planner.interrupt)?;
        let physical = DefaultPhysicalPlanner::default().create_physical_plan(&plan, state).await?;
        let physical = planner.recorded(cancellation::yield_after_joins(memory::rewrite(physical)?)?, logical)?;
        let is_one = is_ordered || physical.output_partitioning().partition_count() == 1;
        Ok(if is_one { physical } else { Arc::new(CoalescePartitionsExec::new(physical)) })
    }
    .boxed()
}

/// Puts a leaf in the place of each node that is ours. If what is above `keeps_order`, a sort becomes a leaf too, so
/// that it can still use all threads.
fn with_leaves(planner: &StatementPlanner, node: LogicalPlan, keeps_order: bool) -> BoxFuture<'_, Result<LogicalPlan>> {
    async move {
        let common = Common::default();
        let ours = PipelinePlanner { statement: planner, state: &planner.state.parallel, common: &common };
        let apart = async |rows: &LogicalPlan| {
            Result::<_>::Ok(Pipeline::foreign(plan(planner, rows.clone(), only_streams(rows)?).await?))
        };
        let pipeline = match &node {
            LogicalPlan::Window(window) if is_ours(&node) => {
                windows::window(&ours, window, apart(&window.input).await?)?
            }
            LogicalPlan::Sort(sort) if is_ours(&node) => windows::sort(&ours, sort, apart(&sort.input).await?)?,
            LogicalPlan::Sort(_) if keeps_order => apart(&node).await?,
            _ if keeps_order => return with_input(&node, with_leaves(planner, node.inputs()[0].clone(), true).await?),
            _ => {
                let mut inputs = Vec::new();
                for input in node.inputs() {
                    inputs.push(with_leaves(planner, input.clone(), false).await?);
                }
                let mut inputs = inputs.into_iter();
                return Ok(node.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data);
            }
        };
        ours.leaf(pipeline.giving(planner.to_record(&node)), &node)
    }
    .boxed()
}
