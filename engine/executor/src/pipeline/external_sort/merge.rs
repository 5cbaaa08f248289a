//! Merges sorted streams in batches of a bounded size. DataFusion's go by rows alone, however wide those are.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, UnboundedMemoryPool};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::Result;
use tarn_common::cpu_time::Phase;
use tarn_common::memory::bytes_of;
use tarn_sources::scan::Batches;

const BATCH_BYTES: usize = 2 << 20;

/// The size of the rows seen so far.
#[derive(Default)]
pub(super) struct RowSize {
    bytes: usize,
    rows: usize,
}

impl RowSize {
    pub(super) fn note(&mut self, batch: &RecordBatch) {
        self.bytes += batch.columns().iter().map(bytes_of).sum::<usize>();
        self.rows += batch.num_rows();
    }

    pub(super) fn batch_rows(&self, task: &TaskContext) -> usize {
        (BATCH_BYTES / (self.bytes / self.rows.max(1)).max(1)).clamp(1, task.session_config().batch_size())
    }
}

#[derive(Clone)]
pub(super) struct Merge {
    pub order: LexOrdering,
    pub schema: SchemaRef,
}

impl Merge {
    /// It holds a batch or two of each input, which it does not count.
    pub(super) fn of(&self, inputs: impl Iterator<Item = Batches>, batch_rows: usize) -> Result<Batches> {
        let streams =
            inputs.map(|own| Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), own.err_into())) as _);
        let uncounted: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let merge = StreamingMergeBuilder::new()
            .with_streams(streams.collect())
            .with_schema(self.schema.clone())
            .with_expressions(&self.order)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(batch_rows)
            .with_round_robin_tie_breaker(false)
            .with_reservation(MemoryConsumer::new("a merge").register(&uncounted));
        Ok(merge.build()?.err_into().boxed())
    }

    fn on_its_own_task(&self, mut input: Batches, phase: &Arc<Phase>) -> Batches {
        let mut channel = RecordBatchReceiverStream::builder(self.schema.clone(), 1);
        let sender = channel.tx();
        let own = phase.clone();
        channel.spawn(phase.worker(async move {
            let _counted_at_the_end = own;
            while let Some(batch) = input.try_next().await?
                && sender.send(Ok(batch)).await.is_ok()
            {}
            Ok(())
        }));
        channel.build().err_into().boxed()
    }

    pub(super) async fn of_partitions(self, inputs: Vec<Batches>, task: Arc<TaskContext>) -> Result<Batches> {
        let phase = Arc::new(Phase::start());
        let started = inputs.into_iter().map(|input| async {
            let mut input = self.on_its_own_task(input, &phase).fuse();
            input.try_next().await.map(|first| (first, input))
        });
        let started = futures::future::try_join_all(started).await?;
        let mut size = RowSize::default();
        started.iter().flat_map(|(first, _)| first).for_each(|first| size.note(first));
        let inputs = started.into_iter().map(|(first, rest)| stream::iter(first.map(Ok)).chain(rest).boxed());
        self.of(inputs, size.batch_rows(&task))
    }
}
