//! A sort that never needs more memory than it is given: it sorts runs, spools them, and merges them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, UnboundedMemoryPool};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use super::passage::Batches;
use super::{PassageExec, row_order};
use crate::Result;
use crate::memory::{Spool, reserve_to_spill, trimmed};

/// A run is sorted without a look at the cancel flag, so it is kept short.
const RUN_ROWS: usize = 512 << 10;
const RUN_BYTES: usize = 96 << 20;
/// For each row being sorted, beside its copies.
const ENTRY_BYTES: usize = 32;
/// A merge holds a batch or two of each run, in the memory that sorting a run took.
const MERGED_AT_ONCE: usize = 64;
/// Up to this `LIMIT`, DataFusion keeps the best rows in a heap, which cannot spill.
const HEAP_ROWS: usize = 64 << 10;
const PURPOSE: &str = "a sort";

struct Sort {
    order: LexOrdering,
    fields: Vec<SortField>,
    schema: SchemaRef,
    fetch: Option<usize>,
}

/// Sorted runs, each a range of the spool's batches.
struct Runs {
    spool: Spool,
    ranges: Vec<Range<usize>>,
    /// The fewest rows in any run's batches, bar the last of each.
    batch_rows: usize,
}

/// `None` if `operator` is better left as it is.
pub(crate) fn spilling_sort(operator: &SortExec) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let (order, schema, fetch) = (operator.expr().clone(), operator.schema(), operator.fetch());
    let fields = order.iter().map(|key| Ok(SortField::new_with_options(key.expr.data_type(&schema)?, key.options)));
    let fields = fields.collect::<Result<Vec<_>>>()?;
    if fetch.is_some_and(|rows| rows <= HEAP_ROWS) || !RowConverter::supports_fields(&fields) {
        return Ok(None);
    }
    let sort = Arc::new(Sort { order, fields, schema, fetch });
    Ok(Some(PassageExec::in_place_of(operator, move |batches, task| {
        sort.clone().sorted(batches, task).try_flatten_stream().boxed()
    })))
}

impl Sort {
    async fn sorted(self: Arc<Self>, mut input: Batches, task: Arc<TaskContext>) -> Result<Batches> {
        let (memory, batch_rows) = (reserve_to_spill(&task, PURPOSE), task.session_config().batch_size());
        let mut runs = Runs { spool: Spool::new(&task, PURPOSE), ranges: Vec::new(), batch_rows };
        let (mut unsorted, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while let Some(batch) = input.try_next().await? {
            let batch = trimmed(batch)?;
            rows += batch.num_rows();
            // The rows, and their keys in a form that compares as bytes.
            bytes += 2 * batch.get_array_memory_size() + batch.num_rows() * ENTRY_BYTES;
            unsorted.push(batch);
            // What it was given it keeps, or the spool would take it and leave the later runs short.
            if rows >= RUN_ROWS || bytes >= RUN_BYTES || memory.try_resize(bytes.max(memory.size())).is_err() {
                self.add_run(std::mem::take(&mut unsorted), (rows / MERGED_AT_ONCE).max(64), &mut runs).await?;
                (rows, bytes) = (0, 0);
            }
        }
        drop(input);
        self.add_run(unsorted, runs.batch_rows, &mut runs).await?;
        while runs.ranges.len() > MERGED_AT_ONCE {
            let shorter = Arc::new(std::mem::replace(&mut runs.spool, Spool::new(&task, PURPOSE)));
            for ranges in std::mem::take(&mut runs.ranges).chunks(MERGED_AT_ONCE) {
                let (first, mut merged) = (runs.spool.batches(), self.merged(&shorter, ranges, runs.batch_rows)?);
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
        let all = concat_batches(&self.schema, &batches)?;
        drop(batches);
        let mut order = {
            let keys = self.order.iter().map(|key| key.expr.evaluate(&all)?.into_array(all.num_rows()));
            let keys = keys.collect::<Result<Vec<_>, _>>()?;
            let keys = RowConverter::new(self.fields.clone())?.convert_columns(&keys)?;
            tokio::task::yield_now().await;
            row_order::of(&keys)
        };
        order.truncate(self.fetch.unwrap_or(usize::MAX));
        let (order, first) = (UInt32Array::from(order), runs.spool.batches());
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
        if let [only] = runs {
            return Ok(read(only));
        }
        let streams = runs
            .iter()
            .map(|run| Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), read(run).err_into())) as _);
        let counted_already: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let merge = StreamingMergeBuilder::new()
            .with_streams(streams.collect())
            .with_schema(self.schema.clone())
            .with_expressions(&self.order)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(batch_rows)
            .with_fetch(self.fetch)
            .with_round_robin_tie_breaker(false)
            .with_reservation(MemoryConsumer::new(PURPOSE).register(&counted_already));
        Ok(merge.build()?.err_into().boxed())
    }
}
