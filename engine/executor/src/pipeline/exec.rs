//! A pipeline as a leaf of DataFusion's plan.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::{StreamExt, TryStreamExt, future};
use tarn_common::{Result, SqlState};
use tarn_vector::Chunk;
use tokio::sync::mpsc::{Sender, channel};

use super::run::{BuiltPipeline, Context, Morsels, Sink, run};
use super::{Pipeline, Source, Step};

/// How far a morsel may run ahead of those before it.
const BATCHES_AHEAD: usize = 8;

#[derive(Clone)]
pub struct PipelineExec {
    pub pipeline: Arc<Pipeline>,
    threads: usize,
    properties: Arc<PlanProperties>,
}

struct Output {
    schema: SchemaRef,
    batches: Sender<DataFusionResult<RecordBatch>>,
}

impl Output {
    async fn send(&self, batch: DataFusionResult<RecordBatch>) -> Result<()> {
        self.batches.send(batch).await.map_err(|_| SqlState::CANCELLED.error("nobody wants the rest of the rows"))
    }

    /// Takes several morsels through the pipeline's steps at once, and passes on their rows in order.
    async fn send_in_order(&self, pipeline: &Arc<Pipeline>, morsels: Morsels, threads: usize) -> Result<()> {
        let ready = Arc::new(BuiltPipeline::new(pipeline.clone(), Vec::new(), None));
        let start = |morsel| {
            let (batches, results) = channel(BATCHES_AHEAD);
            let work = ready.clone().work(morsel, 0, Self { schema: self.schema.clone(), batches });
            future::ready(Ok((results, SpawnedTask::spawn(async { work.await.map(drop) }))))
        };
        let mut started = morsels.map_ok(start).try_buffered(threads + 1).boxed();
        while let Some((mut results, task)) = started.try_next().await? {
            while let Some(batch) = results.recv().await {
                self.send(batch).await?;
            }
            task.await??;
        }
        Ok(())
    }
}

impl Sink for Output {
    async fn accept(&mut self, chunk: Chunk) -> Result<()> {
        self.send(Ok(chunk.to_batch(&self.schema)?)).await
    }
}

impl PipelineExec {
    pub fn new(pipeline: Pipeline, schema: SchemaRef, threads: usize) -> Self {
        let equivalences = EquivalenceProperties::new(schema);
        let partitioning = Partitioning::UnknownPartitioning(1);
        let properties =
            PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        Self { pipeline: Arc::new(pipeline), threads, properties: Arc::new(properties) }
    }
}

impl DisplayAs for PipelineExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for PipelineExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for PipelineExec {
    fn name(&self) -> &str {
        "Pipeline"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    /// Its scans' queues and its runtime filters are used up, so a second run would lose rows.
    fn reset_state(self: Arc<Self>) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Err(SqlState::INTERNAL.error("a pipeline can run only once").into())
    }

    fn execute(&self, _partition: usize, task: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        let pipeline = self.pipeline.clone();
        let schema = self.schema();
        let mut stream = RecordBatchReceiverStream::builder(schema.clone(), 2 * self.threads);
        let batches = stream.tx();
        let context = Context { task, threads: self.threads };
        stream.spawn(async move {
            let output = || Ok(Output { schema: schema.clone(), batches: batches.clone() });
            let has_join = pipeline.steps.iter().any(|(step, _)| matches!(step, Step::Join(_)));
            match &pipeline.source {
                Source::Window(window) if !has_join => {
                    output()?.send_in_order(&pipeline, window.morsels(&context).await?, context.threads).await?
                }
                _ => drop(run(&pipeline, &context, output).await?),
            }
            Ok(())
        });
        Ok(stream.build())
    }
}
