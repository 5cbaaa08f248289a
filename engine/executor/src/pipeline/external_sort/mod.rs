//! An external merge sort, which spills when it is refused memory.
//!
//! A run ends at a fixed size, or when its reservation cannot grow. It is then sorted into a `Spool`, which goes to
//! disk if there is no room. Runs are merged 64 at a time, in as many passes as it takes. A merge reserves nothing more
//! than sorting a run did, so it cannot be refused halfway.

mod merge;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::LexOrdering;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tarn_common::Result;
use tarn_common::memory::{Spool, reserve_to_spill, trimmed};
use tarn_sources::scan::Batches;
use tarn_vector::Vector;

use crate::row_order::RowOrder;
use merge::{Merge, RowSize};

/// A run is sorted without a look at the cancel flag, so it is kept short.
const RUN_ROWS: usize = 512 << 10;
const RUN_BYTES: usize = 96 << 20;
/// A merge holds a batch or two of each run, in the memory that sorting a run took.
const MERGED_AT_ONCE: usize = 64;
const PURPOSE: &str = "a sort";

struct Sort {
    merge: Merge,
}

/// Sorted runs, each a range of the spool's batches.
struct Runs {
    spool: Spool,
    ranges: Vec<Range<usize>>,
    /// The fewest rows in any run's batches, bar the last of each.
    batch_rows: usize,
}

/// Sorts each input on a thread of its own, and merges them.
pub(super) fn external_sort(
    inputs: Vec<Batches>,
    order: LexOrdering,
    schema: SchemaRef,
    task: Arc<TaskContext>,
) -> Batches {
    let sort = Arc::new(Sort { merge: Merge { order, schema } });
    let sorted = inputs.into_iter().map(|input| sort.clone().sorted(input, task.clone()).try_flatten_stream().boxed());
    sort.merge.clone().of_partitions(sorted.collect(), task).try_flatten_stream().boxed()
}

impl Sort {
    async fn sorted(self: Arc<Self>, mut input: Batches, task: Arc<TaskContext>) -> Result<Batches> {
        let memory = reserve_to_spill(&task, PURPOSE);
        let mut batch_rows = task.session_config().batch_size();
        let mut runs = Runs { spool: Spool::new(&task, PURPOSE), ranges: Vec::new(), batch_rows };
        let mut unsorted = Vec::new();
        let mut rows = 0;
        let mut bytes = 0;
        let mut size = RowSize::default();
        while let Some(batch) = input.try_next().await? {
            let batch = trimmed(batch)?;
            rows += batch.num_rows();
            // The rows, and their keys in a form that compares as bytes.
            bytes += 2 * batch.get_array_memory_size() + batch.num_rows() * RowOrder::BYTES_A_ROW;
            size.note(&batch);
            batch_rows = size.batch_rows(&task);
            unsorted.push(batch);
            // What it was given it keeps, or the spool would take it and leave the later runs short.
            if rows >= RUN_ROWS || bytes >= RUN_BYTES || memory.try_resize(bytes.max(memory.size())).is_err() {
                self.add_run(std::mem::take(&mut unsorted), (rows / MERGED_AT_ONCE).max(64).min(batch_rows), &mut runs)
                    .await?;
                (rows, bytes) = (0, 0);
            }
        }
        drop(input);
        self.add_run(unsorted, batch_rows, &mut runs).await?;
        while runs.ranges.len() > MERGED_AT_ONCE {
            let shorter = Arc::new(std::mem::replace(&mut runs.spool, Spool::new(&task, PURPOSE)));
            for ranges in std::mem::take(&mut runs.ranges).chunks(MERGED_AT_ONCE) {
                let first = runs.spool.batches();
                let mut merged = self.merged(&shorter, ranges, runs.batch_rows)?;
                while let Some(batch) = merged.try_next().await? {
                    runs.spool.push(batch)?;
                }
                runs.ranges.push(first..runs.spool.batches());
            }
        }
        let merged = self.merged(&runs.spool.into(), &runs.ranges, batch_rows)?;
        Ok(merged.inspect(move |_| _ = &memory).boxed())
    }

    async fn add_run(&self, batches: Vec<RecordBatch>, batch_rows: usize, runs: &mut Runs) -> Result<()> {
        let all = concat_batches(&self.merge.schema, &batches)?;
        drop(batches);
        let keys = self
            .merge
            .order
            .iter()
            .map(|key| Ok((Vector::of_array(key.expr.evaluate(&all)?.into_array(all.num_rows())?), key.options)));
        let order = RowOrder::of(&keys.collect::<Result<Vec<_>>>()?, all.num_rows())?;
        let order = UInt32Array::from(order);
        let first = runs.spool.batches();
        runs.batch_rows = runs.batch_rows.min(batch_rows);
        for start in (0..order.len()).step_by(runs.batch_rows) {
            runs.spool.push(take_record_batch(&all, &order.slice(start, runs.batch_rows.min(order.len() - start)))?)?;
            tokio::task::yield_now().await;
        }
        runs.ranges.push(first..runs.spool.batches());
        Ok(())
    }

    fn merged(&self, spool: &Arc<Spool>, runs: &[Range<usize>], batch_rows: usize) -> Result<Batches> {
        let read = |run: &Range<usize>| spool.clone().read_part(run.clone());
        if let [only] = runs { Ok(read(only)) } else { self.merge.of(runs.iter().map(read), batch_rows) }
    }
}
