//! A pipeline whose joins' tables are built once, and whose steps then run over one set of rows after another.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, stream};
use tarn_common::Result;
use tarn_common::memory::trimmed;
use tarn_vector::{CHUNK_ROWS, Chunk};

use super::Pipeline;
use super::built::BuiltPipeline;
use super::join::BuildSide;
use super::run::{Context, Sink, build_tables};
use super::tasks::shared;

pub struct RepeatedPipeline {
    ready: Arc<BuiltPipeline>,
    threads: usize,
}

struct BatchSink {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    memory: Arc<MemoryReservation>,
}

impl Sink for BatchSink {
    async fn accept(&mut self, chunk: Chunk) -> Result<()> {
        let batch = trimmed(chunk.to_batch(&self.schema)?)?;
        self.memory.try_grow(batch.get_array_memory_size())?;
        self.batches.push(batch);
        Ok(())
    }
}

impl RepeatedPipeline {
    /// The pipeline's source is never read, and none of its joins may ask which build rows found a partner.
    /// `None` if a table does not fit in memory.
    pub async fn build(pipeline: Arc<Pipeline>, task: Arc<TaskContext>, threads: usize) -> Result<Option<Self>> {
        let tables = build_tables(&pipeline, &Context { task, threads }).await?;
        if tables.iter().any(|table| matches!(table, Some(BuildSide::Spilled(_)))) {
            return Ok(None);
        }
        Ok(Some(Self { ready: Arc::new(BuiltPipeline::new(pipeline, tables, None)), threads }))
    }

    /// What the steps make of `rows`, which is added to `memory`.
    pub async fn run(
        &self,
        rows: RecordBatch,
        schema: &SchemaRef,
        memory: &Arc<MemoryReservation>,
    ) -> Result<Vec<RecordBatch>> {
        let new_sink = || BatchSink { schema: schema.clone(), batches: Vec::new(), memory: memory.clone() };
        let Chunk { vectors, len } = Chunk::of_batch(rows);
        let chunks = Chunk::all_of(vectors.into_iter().map(|vector| vector.column).collect(), len);
        let chunks = stream::iter(chunks).map(Ok).boxed();
        // A task costs more than a short round, and without a join the rows keep their order.
        if len <= CHUNK_ROWS || !self.ready.has_join() {
            return Ok(self.ready.clone().work(chunks, 0, new_sink()).await?.batches);
        }
        let sinks = std::iter::repeat_with(new_sink).take(self.threads).collect();
        let sinks = self.ready.in_parallel(shared(chunks, self.threads), 0, sinks).await?;
        Ok(sinks.into_iter().flat_map(|sink| sink.batches).collect())
    }
}
