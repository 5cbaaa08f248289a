//! Holds DataFusion's operators to the memory limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::DataFusionError;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, stream};
use tarn_common::Result;
use tarn_common::memory::trimmed;

use super::cancellation::is_join;
use crate::operators::{StreamMapExec, paced};

/// Each sort sets memory aside for its merge, and a merge holds a batch or two of each run.
pub(in crate::planner) fn fit_sorts_to(limit: usize, config: &mut SessionConfig) {
    let share = limit / config.target_partitions();
    let aside = &mut config.options_mut().execution.sort_spill_reservation_bytes;
    *aside = (share / 32).min(*aside);
    *config = config.clone().with_batch_size(config.batch_size().min((share >> 14).max(256)));
}

pub(super) fn rewrite(physical: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let rewritten = physical.transform_up(|node| {
        if let Some(ours) = paced(&node)? {
            return Ok(Transformed::yes(ours));
        }
        let node = if node.is::<NestedLoopJoinExec>() { with_first_input(node, only_once)? } else { node };
        // These keep the batches of their first input, and count each one's buffers in full.
        if !(node.is::<SortExec>() && node.fetch().is_none() || is_join(node.as_ref())) {
            return Ok(Transformed::no(node));
        }
        let trimming = |input| StreamMapExec::transparent(input, |all| all.map(|batch| trimmed(batch?)).boxed());
        Ok(Transformed::yes(with_first_input(node, trimming)?))
    });
    Ok(rewritten?.data)
}

fn with_first_input(
    node: Arc<dyn ExecutionPlan>,
    change: impl FnOnce(Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let mut change = Some(change);
    let changed = node.map_children(|input| match change.take() {
        Some(change) => Ok(Transformed::yes(change(input))),
        None => Ok(Transformed::no(input)),
    });
    Ok(changed?.data)
}

/// A nested loop join that is refused memory runs its first input again, to spill it. Our scans would then give only the
/// rows that the first run had not reached.
fn only_once(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    let has_run = AtomicBool::new(false);
    StreamMapExec::transparent(input, move |batches| {
        if !has_run.swap(true, Ordering::Relaxed) {
            return batches;
        }
        let message = "the smaller side of a join without an equality does not fit";
        stream::iter([Err(DataFusionError::ResourcesExhausted(message.into()).into())]).boxed()
    })
}
