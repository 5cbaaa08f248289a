//! `sum(DISTINCT)` is bound as the sum of an array of the distinct values, and one group's array cannot spill. Where
//! nothing else reads that array, the aggregate gets a distinct sum in its place, which `distinct_counts` plans.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use tarn_common::Result;
use tarn_plan::build::{grouped, with_input};
use tarn_types::function::{AggregateKind, Identity};
use tarn_types::kernel::identify;

use super::aggregates::as_function;
use super::grouping_sets::sets_of;
use super::pipelines::PipelinePlanner;
use super::windows::may_fit;

/// With `total` in the place of each sum of `array`. `None` if the array is used in another way.
fn with_total(node: &LogicalPlan, array: &Column, total: &Column) -> Result<Option<LogicalPlan>> {
    let replace = |part: Expr| {
        Ok(match identify(&part) {
            // The array comes inside a conversion.
            Some((Identity::ArraySum, [own])) if own.column_refs().contains(array) => {
                Transformed::yes(total.clone().into())
            }
            _ => Transformed::no(part),
        })
    };
    let node = node.clone().map_expressions(|expr| expr.transform_up(replace))?.data;
    Ok(node.expressions().iter().all(|expr| !expr.column_refs().contains(array)).then_some(node))
}

/// For a projection over an aggregate, with only filters between. The result has the projection's columns.
pub(super) fn without_arrays(planner: &PipelinePlanner, projection: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let mut readers = vec![projection];
    let aggregate = loop {
        match readers[readers.len() - 1].inputs()[0] {
            filter @ LogicalPlan::Filter(_) => readers.push(filter),
            LogicalPlan::Aggregate(own) if sets_of(own).is_none() => break own,
            _ => return Ok(None),
        }
    };
    let mut restated = None::<Vec<LogicalPlan>>;
    let mut calls = aggregate.aggr_expr.iter().map(std::borrow::Cow::Borrowed).collect::<Vec<_>>();
    for (at, expr) in aggregate.aggr_expr.iter().enumerate() {
        let is_array = |call: &&AggregateFunction| AggregateKind::of(&call.func) == Some(AggregateKind::ArrayAgg);
        let Some(call) = as_function(expr).filter(is_array).filter(|call| call.params.distinct) else { continue };
        // The array adds floats in their order, as PostgreSQL does.
        if call.params.args[0].get_type(aggregate.input.schema())?.is_floating() && may_fit(planner, &aggregate.input) {
            continue;
        }
        let array = Column::from(aggregate.schema.qualified_field(aggregate.group_expr.len() + at));
        let total = Column::from_name(format!("total of {}", array.name));
        let nodes = restated.as_ref().map_or_else(|| readers.clone(), |nodes| nodes.iter().collect());
        let nodes = nodes.into_iter().map(|node| with_total(node, &array, &total));
        let Some(nodes) = nodes.collect::<Result<Option<Vec<_>>>>()? else { continue };
        let mut sum = AggregateFunction { func: AggregateKind::Sum.function(), params: call.params.clone() };
        sum.params.order_by.clear();
        *calls[at].to_mut() = Expr::AggregateFunction(sum).alias(total.name);
        restated = Some(nodes);
    }
    let Some(nodes) = restated else { return Ok(None) };
    let calls = calls.into_iter().map(|call| call.into_owned()).collect();
    let groups = grouped((*aggregate.input).clone(), aggregate.group_expr.clone(), calls)?;
    nodes.iter().try_rfold(groups, |input, node| with_input(node, input)).map(Some)
}
