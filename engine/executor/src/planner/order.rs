//! Which rows come in an order that people rely on, although SQL promises none.

use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use tarn_common::Result;
use tarn_plan::{Fence, SharedResult};
use tarn_sources::scan::Source;
use tarn_types::function::WindowKind;

use super::reread::{rows_of_query, shared_rows};
use super::windows::as_window_call;

/// Whether it only passes rows on, which then keep even a table's order.
pub(super) fn only_streams(plan: &LogicalPlan) -> Result<bool> {
    use LogicalPlan::*;
    let gathers = plan.exists(|node| {
        Ok(!matches!(
            node,
            Projection(_) | Filter(_) | Limit(_) | Unnest(_) | Union(_) | TableScan(_) | Values(_) | EmptyRelation(_)
        ))
    })?;
    Ok(!gathers)
}

/// Whether its rows are sorted, listed, a series or a text file's, or are such rows one after another.
#[recursive::recursive]
pub(super) fn has_order(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Sort(_) | LogicalPlan::EmptyRelation(_) => true,
        LogicalPlan::Aggregate(totals) => totals.group_expr.is_empty(),
        LogicalPlan::Window(window) => window.window_expr.iter().filter_map(as_window_call).all(|call| {
            let is_counted = WindowKind::of(&call.fun) == Some(WindowKind::RowNumber);
            call.params.partition_by.is_empty()
                && (is_counted || !call.params.order_by.is_empty() || has_order(&window.input))
        }),
        LogicalPlan::TableScan(scan) if let Some(query) = SharedResult::scanned_by(scan) => {
            rows_of_query(query).has_order
        }
        LogicalPlan::TableScan(scan) => {
            let is_fenced = source_as_provider(&scan.source).is_ok_and(|own| own.is::<Fence>());
            !is_fenced && Source::scanned_by(plan).is_none() && shared_rows(plan).is_none_or(|rows| rows.has_order)
        }
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Unnest(_)
        | LogicalPlan::Union(_) => plan.inputs().into_iter().all(has_order),
        _ => false,
    }
}
