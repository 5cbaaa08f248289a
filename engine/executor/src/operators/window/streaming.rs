//! Functions that need only the rows near their own. A batch is evaluated together with the end of the one before.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::Result;
use tarn_common::memory::{reserve, trimmed};

use super::columnar::{End, Function, RunningState, SortedRows};
use super::extended;
use crate::operators::StreamMapExec;

struct Window {
    functions: Arc<[Function]>,
    progress: Vec<RunningState>,
    output: SchemaRef,
    held: Vec<RecordBatch>,
    held_rows: usize,
    /// How many of those have had their results.
    done: usize,
    /// The rows to gather before the next try, so that many peers are not copied again for each batch.
    due: usize,
    memory: MemoryReservation,
}

/// `None` if a function needs whole partitions.
pub(super) fn operator(window: &BoundedWindowAggExec, functions: Arc<[Function]>) -> Option<Arc<dyn ExecutionPlan>> {
    functions.iter().all(|function| function.reach().1 != End::Partition).then_some(())?;
    let output = window.schema();
    Some(StreamMapExec::in_place_of(window, move |batches, task| {
        let window = Window {
            progress: functions.iter().map(|_| RunningState::default()).collect(),
            functions: functions.clone(),
            output: output.clone(),
            held: Vec::new(),
            held_rows: 0,
            done: 0,
            due: 0,
            memory: reserve(&task, "a window's frame"),
        };
        let steps = stream::try_unfold(Some((batches, window)), |state| async move {
            let Some((mut batches, mut window)) = state else { return Result::<_>::Ok(None) };
            Ok(Some(match batches.try_next().await? {
                Some(batch) => (window.take(batch)?, Some((batches, window))),
                None => (window.settle(true)?, None),
            }))
        });
        steps.try_filter_map(|batch| async { Ok(batch) }).boxed()
    }))
}

impl Window {
    fn take(&mut self, batch: RecordBatch) -> Result<Option<RecordBatch>> {
        self.held_rows += batch.num_rows();
        if self.held_rows >= self.due {
            self.held.push(batch);
            return self.settle(false);
        }
        Ok(self.memory.try_grow(self.held.push_mut(trimmed(batch)?).get_array_memory_size()).map(|()| None)?)
    }

    /// Gives the rows whose results are known.
    fn settle(&mut self, is_last: bool) -> Result<Option<RecordBatch>> {
        let Some(first) = self.held.first().filter(|_| self.held_rows > self.done) else { return Ok(None) };
        let all = concat_batches(first.schema_ref(), &self.held)?;
        let mut sorted_rows = SortedRows::new(&all, self.functions[0].expr.as_ref(), self.functions.iter())?;
        let reaches = || self.functions.iter().map(Function::reach);
        let unsettled = reaches().map(|(_, end)| sorted_rows.first_unsettled(end)).min().filter(|_| !is_last);
        let end = unsettled.unwrap_or(self.held_rows).max(self.done);
        sorted_rows.wanted = self.done..end;
        let results =
            self.functions.iter().zip(&mut self.progress).map(|(own, state)| own.evaluate(&sorted_rows, state));
        let settled = extended(all.slice(self.done, end - self.done), &self.output, results)?;

        // One row at least, to tell whether the next starts a partition.
        let first_kept = end.saturating_sub(reaches().fold(1, |most, (behind, _)| most.max(behind)));
        let kept = trimmed(all.slice(first_kept, self.held_rows - first_kept))?;
        self.memory.try_resize(kept.get_array_memory_size())?;
        (self.done, self.held_rows, self.due) = (end - first_kept, kept.num_rows(), 2 * kept.num_rows());
        self.held = vec![kept];
        Ok(Some(settled).filter(|batch| batch.num_rows() > 0))
    }
}
