//! Passes each hash join's integer keys to the scan that its probe keys come from, so that rows
//! with no partner are dropped before their other columns are decoded.
//!
//! A filter may go below an operator only if dropping those rows there drops just the same rows
//! above it. Operators not named here stop it.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result as DataFusionResult;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, ExecutionPlan, ExecutionPlanProperties, ReplaceChildrenOptions,
};

use crate::Result;
use crate::operators::{CollectKeysExec, OpaqueExec};
use crate::scan::{KeyFilter, ScanExec};

type Plan = Arc<dyn ExecutionPlan>;

pub(super) fn rewrite(plan: Plan) -> Result<Plan> {
    Ok(plan.transform_up(add_filters)?.data)
}

fn position(expr: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}

fn with_children(plan: Plan, children: Vec<Plan>) -> DataFusionResult<Plan> {
    plan.replace_children(children, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep))
}

fn add_filters(plan: Plan) -> DataFusionResult<Transformed<Plan>> {
    use JoinType::*;
    let Some(join) = plan.downcast_ref::<HashJoinExec>() else { return Ok(Transformed::no(plan)) };
    let drops_unmatched_probes =
        matches!(join.join_type(), Inner | Left | LeftSemi | RightSemi | LeftAnti) && !join.null_aware;
    let sees_every_key = *join.partition_mode() == PartitionMode::CollectLeft
        && join.left().output_partitioning().partition_count() == 1;
    if !drops_unmatched_probes || !sees_every_key || join.null_equality() != NullEquality::NullEqualsNothing {
        return Ok(Transformed::no(plan));
    }
    let (mut build, mut probe) = (join.left().clone(), join.right().clone());
    for (column, probe_column) in join.on().iter().filter_map(|(left, right)| position(left).zip(position(right))) {
        let filter = Arc::new(KeyFilter::default());
        if matches!(build.schema().field(column).data_type(), DataType::Int32 | DataType::Int64 | DataType::Date32)
            && let Some(filtered) = attach(&probe, probe_column, &filter)?
        {
            (build, probe) = (Arc::new(CollectKeysExec { input: build, column, filter }), filtered);
        }
    }
    with_children(plan, vec![build, probe]).map(Transformed::yes)
}

/// The child, and its column, that an output column is a copy of.
fn origin(plan: &Plan, column: usize) -> Option<(usize, usize)> {
    use JoinType::*;
    if plan.fetch().is_some() {
        return None;
    }
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        return Some((0, position(&projection.expr()[column].expr)?));
    }
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        return Some((0, filter.projection().as_ref().map_or(column, |projection| projection[column])));
    }
    if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let keeps_all_groups = aggregate.group_expr().is_single() && aggregate.limit_options().is_none();
        return Some((0, position(&aggregate.group_expr().expr().get(column).filter(|_| keeps_all_groups)?.0)?));
    }
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let (column, left_width) = (
            join.projection.as_ref().map_or(column, |projection| projection[column]),
            join.left().schema().fields().len(),
        );
        return match join.join_type() {
            _ if join.null_aware => None,
            LeftSemi | LeftAnti => Some((0, column)),
            RightSemi | RightAnti => Some((1, column)),
            Inner | Left if column < left_width => Some((0, column)),
            Inner | Right if column >= left_width => Some((1, column - left_width)),
            _ => None,
        };
    }
    let passes_rows_on = plan.is::<CooperativeExec>()
        || plan.is::<RepartitionExec>()
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<CollectKeysExec>()
        || plan.is::<OpaqueExec>();
    passes_rows_on.then_some((0, column))
}

#[recursive::recursive]
fn attach(plan: &Plan, column: usize, filter: &Arc<KeyFilter>) -> DataFusionResult<Option<Plan>> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        return Ok(scan.with_key_filter(column, filter.clone()).map(|scan| Arc::new(scan) as Plan));
    }
    let Some((child, column)) = origin(plan, column) else { return Ok(None) };
    let mut children: Vec<_> = plan.children().into_iter().cloned().collect();
    let Some(filtered) = attach(&children[child], column, filter)? else { return Ok(None) };
    children[child] = filtered;
    with_children(plan.clone(), children).map(Some)
}
