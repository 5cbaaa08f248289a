//! Keeps three of DataFusion's physical rules away from the plans that they get wrong.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::CaseExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::remove_unnecessary_projections;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlan, ReplaceChildrenOptions};
use tarn_plan::OpaqueExec;

/// DataFusion still takes a column for constant after an outer join or grouping sets have put NULLs
/// in it, and drops sorts by it. So those operators learn nothing of their inputs' values.
#[derive(Debug)]
pub(super) struct ForgetConstantsBeforeNulls;

fn adds_nulls(node: &dyn ExecutionPlan) -> bool {
    let hash_join = node.downcast_ref::<HashJoinExec>().map(|join| *join.join_type());
    let join_type = hash_join.or(node.downcast_ref::<NestedLoopJoinExec>().map(|join| *join.join_type()));
    let aggregate = node.downcast_ref::<AggregateExec>();
    join_type.is_some_and(JoinType::is_outer)
        || aggregate.is_some_and(|groups| *groups.mode() == AggregateMode::Partial && !groups.group_expr().is_single())
}

impl PhysicalOptimizerRule for ForgetConstantsBeforeNulls {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let rewritten = plan.transform_up(|node| {
            if !adds_nulls(node.as_ref()) {
                return Ok(Transformed::no(node));
            }
            let inputs =
                node.children().into_iter().map(|input| Arc::new(OpaqueExec::new(input.clone())) as _).collect();
            node.replace_children(inputs, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
                .map(Transformed::yes)
        });
        Ok(rewritten?.data)
    }

    fn name(&self) -> &str {
        "forget_constants_before_nulls"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// DataFusion removes a sort that has no limit if nothing above needs its order, and overlooks that an `OFFSET`
/// does. So such a sort has a limit that is never reached while that rule runs.
#[derive(Debug)]
pub(super) struct KeepSortsUnderOffsets(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>);

/// Above any limit that the binder gives, with its offset.
const UNREACHED: usize = 3 << 61;

#[recursive::recursive]
fn limit_sorts(plan: Arc<dyn ExecutionPlan>, is_under_offset: bool) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let is_sort = plan.is::<SortExec>();
    let is_offset = plan.downcast_ref::<GlobalLimitExec>().is_some_and(|limit| limit.skip() > 0);
    let passes_order = plan.maintains_input_order().contains(&true);
    let is_needed = is_under_offset && is_sort && plan.fetch().is_none();
    let plan =
        plan.map_children(|input| limit_sorts(input, is_offset || is_under_offset && passes_order && !is_sort))?;
    Ok(is_needed.then(|| plan.data.with_fetch(Some(UNREACHED))).flatten().map_or(plan, Transformed::yes))
}

impl PhysicalOptimizerRule for KeepSortsUnderOffsets {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let limited = limit_sorts(plan, false)?;
        let plan = self.0.optimize(limited.data, config)?;
        if !limited.transformed {
            return Ok(plan);
        }
        // A sort with a limit cannot spill.
        let unlimited = plan.transform_up(|node| {
            let without = (node.fetch() == Some(UNREACHED)).then(|| node.with_fetch(None)).flatten();
            Ok(without.map_or(Transformed::no(node), Transformed::yes))
        });
        Ok(unlimited?.data)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// DataFusion computes each part of a nested loop's condition that uses one side for all of that side's rows, even
/// under a `CASE` that guards it. So in a plan with such a condition, it only removes projections.
#[derive(Debug)]
pub(super) struct KeepBranchesInLoops(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>);

impl PhysicalOptimizerRule for KeepBranchesInLoops {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let has_branches = plan.exists(|node| {
            let filter = node.downcast_ref::<NestedLoopJoinExec>().and_then(NestedLoopJoinExec::filter);
            filter.map_or(Ok(false), |own| own.expression().exists(|part| Ok(part.is::<CaseExpr>())))
        })?;
        match has_branches {
            true => Ok(plan.transform_down(remove_unnecessary_projections)?.data),
            false => self.0.optimize(plan, config),
        }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}
