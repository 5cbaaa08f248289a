//! Aggregates over a few whole partitions, such as `sum(x) OVER (PARTITION BY k)`, need no sort. The rows are kept,
//! grouped, and then joined with their groups.

use datafusion::common::JoinType;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, Window, binary_expr, ident};
use tarn_common::Result;
use tarn_optimizer::estimate;
use tarn_plan::build::{columns, grouped, joined, project};
use tarn_types::function::{AggregateKind, WindowKind};
use tarn_types::window::FrameOptions;

use super::order::has_order;
use super::pipelines::PipelinePlanner;
use super::reread::Reread;
use super::windows::as_window_call;

/// Fewer rows are quick to sort, and then come out by partition.
const FEWEST_ROWS: f64 = 50_000.0;
const FEWEST_ROWS_A_PARTITION: f64 = 16.0;

/// The call as a plain aggregate, with the keys of its partitions.
fn as_total(expr: &Expr) -> Option<(Expr, &[Expr])> {
    use AggregateKind::{Count, Max, Min, Sum};
    let call = as_window_call(expr)?;
    let WindowKind::Aggregate(kind @ (Count | Sum | Min | Max)) = WindowKind::of(&call.fun)? else { return None };
    let own = &call.params;
    let is_whole = own.window_frame.start_bound.is_unbounded() && own.window_frame.end_bound.is_unbounded();
    (is_whole && own.order_by.is_empty() && FrameOptions::of(&call.fun).exclusion.is_none()).then_some(())?;
    let total =
        AggregateFunction::new_udf(kind.function(), own.args.clone(), false, own.filter.clone(), Vec::new(), None);
    Some((Expr::AggregateFunction(total), &own.partition_by))
}

/// The same columns as `window`, by position.
pub(super) async fn as_join(planner: &PipelinePlanner<'_>, window: &Window) -> Result<Option<LogicalPlan>> {
    let Some(totals) = window.window_expr.iter().map(as_total).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let keys = totals.first().map_or(&[][..], |(_, keys)| keys);
    let input = estimate::of(&window.input);
    let partitions =
        keys.iter().map(|key| input.distinct(key).filter(|_| key.try_as_col().is_some())).product::<Option<f64>>();
    let are_few = partitions.is_some_and(|count| input.rows >= FEWEST_ROWS.max(count * FEWEST_ROWS_A_PARTITION));
    if !are_few || has_order(&window.input) {
        return Ok(None);
    }
    let rows = Reread::new(planner, (*window.input).clone(), 2).await?;
    let key_names = Vec::from_iter((0..keys.len()).map(|at| format!("partition key {at}")));
    let total_names = Vec::from_iter((0..totals.len()).map(|at| format!("partition total {at}")));
    let named_keys = keys.iter().zip(&key_names).map(|(key, name)| key.clone().alias(name));
    let named_totals = totals.iter().zip(&total_names).map(|((total, _), name)| total.clone().alias(name));
    let groups = grouped(rows.read(planner)?, named_keys.collect(), named_totals.collect())?;
    let on = keys
        .iter()
        .zip(key_names)
        .map(|(key, name)| binary_expr(ident(name), Operator::IsNotDistinctFrom, key.clone()));
    let pairs = joined(groups, rows.read(planner)?, JoinType::Inner, on)?;
    project(pairs, columns(&window.input).into_iter().chain(total_names.into_iter().map(ident)).collect()).map(Some)
}
