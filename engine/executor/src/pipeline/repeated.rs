//! A pipeline whose joins' tables are built once, and whose steps then run over one set of rows after another.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tarn_common::memory::Spool;
use tarn_common::{Result, SqlState};
use tarn_sources::scan::Batches;
use tarn_vector::{CHUNK_ROWS, Chunk};

use super::Pipeline;
use super::built::BuiltPipeline;
use super::join::BuildSide;
use super::run::{Context, Sink, Sinks, build_tables};
use super::tasks::shared;

pub struct RepeatedPipeline {
    ready: Arc<BuiltPipeline>,
    threads: usize,
}

#[derive(Clone)]
struct SpoolSink {
    schema: SchemaRef,
    rows: Arc<Mutex<Spool>>,
}

impl Sink for SpoolSink {
    async fn accept(&mut self, chunk: Chunk) -> Result<()> {
        let batch = chunk.to_batch(&self.schema)?;
        self.rows.lock().push(batch)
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

    /// Adds to `results` what the steps make of `batches`, which have `count` rows.
    pub async fn run(&self, batches: Batches, count: usize, schema: &SchemaRef, results: Spool) -> Result<Spool> {
        let sink = SpoolSink { schema: schema.clone(), rows: Arc::new(Mutex::new(results)) };
        let chunks = batches.map_ok(Chunk::of_batch).boxed();
        // A task costs more than a short round, and without a join the rows keep their order.
        if count <= CHUNK_ROWS || !self.ready.has_join() {
            self.ready.clone().work(chunks, 0, sink.clone()).await?;
        } else {
            self.ready.in_parallel(shared(chunks, self.threads), 0, Sinks::new(&|| Ok(sink.clone()))?).await?;
        }
        let results = Arc::into_inner(sink.rows).ok_or_else(|| SqlState::INTERNAL.error("a round is still running"))?;
        Ok(results.into_inner())
    }
}
