//! A pipeline as a leaf of DataFusion's plan.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use tarn_common::{Result, SqlState};
use tarn_vector::Chunk;
use tokio::sync::mpsc::Sender;

use super::run::{Context, Sink, run};
use super::{GroupTop, Pipeline};

#[derive(Clone)]
pub struct PipelineExec {
    pub pipeline: Arc<Pipeline>,
    /// Thins its rows on their way out.
    pub top: Option<Arc<GroupTop>>,
    threads: usize,
    properties: Arc<PlanProperties>,
}

struct Output {
    schema: SchemaRef,
    batches: Sender<DataFusionResult<RecordBatch>>,
}

impl Sink for Output {
    async fn accept(&mut self, chunk: Chunk) -> Result<()> {
        let sent = self.batches.send(Ok(chunk.to_batch(&self.schema)?)).await;
        sent.map_err(|_| SqlState::CANCELLED.error("nobody wants the rest of the rows"))
    }
}

impl PipelineExec {
    pub fn new(pipeline: Pipeline, schema: SchemaRef, threads: usize) -> Self {
        let equivalences = EquivalenceProperties::new(schema);
        let partitioning = Partitioning::UnknownPartitioning(1);
        let properties =
            PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        Self { pipeline: Arc::new(pipeline), top: None, threads, properties: Arc::new(properties) }
    }

    pub fn keeping(self, top: GroupTop) -> Self {
        Self { top: Some(Arc::new(top)), ..self }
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
        let top = self.top.clone();
        stream.spawn(async move {
            let output = || Ok(Output { schema: schema.clone(), batches: batches.clone() });
            match top {
                Some(top) => top.run(&pipeline, &context, output).await?,
                None => drop(run(&pipeline, &context, output).await?),
            }
            Ok(())
        });
        Ok(stream.build())
    }
}
