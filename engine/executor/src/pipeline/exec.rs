//! A pipeline as one of DataFusion's executable plans, which is how the rest of the engine runs a query.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::StreamExt;
use tarn_common::{Result, SqlState};

use super::Pipeline;
use super::output::rows_of;
use super::run::Context;

pub struct PipelineExec {
    pub pipeline: Arc<Pipeline>,
    /// For `EXPLAIN`, if it is a whole plan.
    pub planned_from: Option<LogicalPlan>,
    threads: usize,
    properties: Arc<PlanProperties>,
}

impl PipelineExec {
    pub fn new(pipeline: Pipeline, schema: SchemaRef, threads: usize) -> Self {
        let equivalences = EquivalenceProperties::new(schema);
        let partitioning = Partitioning::UnknownPartitioning(1);
        let properties =
            PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        Self { pipeline: Arc::new(pipeline), planned_from: None, threads, properties: Arc::new(properties) }
    }

    pub fn planned_from(self, planned_from: Option<LogicalPlan>) -> Self {
        Self { planned_from, ..self }
    }

    pub(super) fn pipeline_of(plan: &Arc<dyn ExecutionPlan>) -> Result<Arc<Pipeline>> {
        let own = plan.downcast_ref::<Self>().ok_or_else(|| SqlState::INTERNAL.error("a part is not a pipeline"))?;
        Ok(own.pipeline.clone())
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
        let chunks = rows_of(self.pipeline.clone(), Context { task, threads: self.threads });
        let schema = self.schema();
        let batches = chunks.map(move |chunk| Ok(chunk?.to_batch(&schema)?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
