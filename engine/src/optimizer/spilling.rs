//! Holds DataFusion's operators to the memory limit.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::prelude::SessionConfig;
use futures::StreamExt;

use crate::Result;
use crate::memory::trimmed;
use crate::operators::{PassageExec, spilling_sort, spilling_window};

/// Each sort sets memory aside for its merge, and a merge holds a batch or two of each run.
pub(super) fn fit_sorts_to(limit: usize, config: &mut SessionConfig) {
    let share = limit / config.target_partitions();
    let aside = &mut config.options_mut().execution.sort_spill_reservation_bytes;
    *aside = (share / 32).min(*aside);
    *config = config.clone().with_batch_size(config.batch_size().min((share >> 14).max(256)));
}

fn has_filtered_window(plan: &LogicalPlan) -> Result<bool> {
    let is_filtered = |expr: &Expr| Ok(matches!(expr, Expr::WindowFunction(call) if call.params.filter.is_some()));
    Ok(plan.exists(|node| match node {
        LogicalPlan::Window(window) => {
            Ok(window.window_expr.iter().any(|expr| expr.exists(is_filtered).unwrap_or(true)))
        }
        _ => Ok(false),
    })?)
}

/// `physical` was planned from `logical`.
pub(super) fn rewrite(
    physical: Arc<dyn ExecutionPlan>,
    logical: &LogicalPlan,
    tuned: bool,
) -> Result<Arc<dyn ExecutionPlan>> {
    let rewritten = physical.transform_up(|node| {
        if let Some(window) = node.downcast_ref::<WindowAggExec>() {
            return Ok(Transformed::yes(spilling_window(window, has_filtered_window(logical)?)));
        }
        if let Some(sort) = node.downcast_ref::<SortExec>().filter(|_| tuned)
            && let Some(ours) = spilling_sort(sort)?
        {
            return Ok(Transformed::yes(ours));
        }
        // These keep the batches of their first input, and count each one's buffers in full.
        if !(node.is::<SortExec>() && node.fetch().is_none() || node.name().contains("Join")) {
            return Ok(Transformed::no(node));
        }
        let mut is_first = true;
        node.map_children(|input| match std::mem::take(&mut is_first) {
            true => Ok(Transformed::yes(PassageExec::unseen(input, |all| all.map(|batch| trimmed(batch?)).boxed()))),
            false => Ok(Transformed::no(input)),
        })
    });
    Ok(rewritten?.data)
}
