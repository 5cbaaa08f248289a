//! Makes joins stoppable. DataFusion yields to the runtime only at its leaves, and a join can work
//! for hours on one batch: making rows without end, or testing pairs and making none.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use futures::StreamExt;
use parking_lot::Mutex;
use tarn_common::Result;
use tarn_common::interrupt::Interrupt;
use tarn_types::kernel::call;
use tarn_types::{SqlType, Typed};

use crate::operators::StreamMapExec;

/// How long a join's condition may run before other statements get its thread's turn.
const TURN: Duration = Duration::from_millis(100);

/// Each evaluation of a join's condition checks whether the statement has been stopped.
pub(super) fn check_in_join_conditions(plan: LogicalPlan, interrupt: &Interrupt) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up(|node| {
        let LogicalPlan::Join(mut join) = node else { return Ok(Transformed::no(node)) };
        join.filter = join.filter.map(|condition| {
            let interrupt = interrupt.clone();
            let turn_started = Mutex::new(Instant::now());
            let checked = call("checked", SqlType::Bool, [Typed::boolean(condition)], move |a| {
                if turn_started.try_lock().is_some_and(|mut started| {
                    started.elapsed() > TURN && {
                        *started = Instant::now();
                        true
                    }
                }) {
                    // This cannot yield, but it can pass the thread's other tasks to a new thread.
                    tokio::task::block_in_place(|| std::thread::sleep(Duration::from_micros(200)));
                }
                interrupt.check().and_then(|()| a.array(0))
            });
            checked.expr
        });
        Ok(Transformed::yes(LogicalPlan::Join(join)))
    });
    Ok(rewritten?.data)
}

pub(super) fn is_join(node: &dyn ExecutionPlan) -> bool {
    node.is::<HashJoinExec>()
        || node.is::<NestedLoopJoinExec>()
        || node.is::<CrossJoinExec>()
        || node.is::<SortMergeJoinExec>()
}

pub(super) fn yield_after_joins(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let wrapped = plan.transform_up(|node| match is_join(node.as_ref()) {
        // After a batch and not before it, or a deep plan would use up its turn on the way down, and never get one.
        true => Ok(Transformed::yes(StreamMapExec::transparent(node, |batches| {
            batches.then(|batch| async { (tokio::task::coop::consume_budget().await, batch).1 }).boxed()
        }))),
        false => Ok(Transformed::no(node)),
    });
    Ok(wrapped?.data)
}
