//! Passes rows through, and hides from the planner what is known of their values and order.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::StreamExt;

#[derive(Debug)]
pub struct OpaqueExec {
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    /// Whether it hides its input altogether.
    is_sealed: bool,
    /// What `EXPLAIN` may tell of what it hides.
    contents: Option<Arc<dyn Any + Send + Sync>>,
}

impl OpaqueExec {
    pub fn new(input: Arc<dyn ExecutionPlan>) -> Self {
        Self::over(input.schema(), input, false)
    }

    /// A leaf to the planner, which so cannot move anything into `input`.
    pub fn sealed(input: Arc<dyn ExecutionPlan>, schema: SchemaRef) -> Self {
        Self::over(schema, input, true)
    }

    pub fn with_contents(self, contents: impl Any + Send + Sync) -> Self {
        Self { contents: Some(Arc::new(contents)), ..self }
    }

    pub fn contents<T: Any>(&self) -> Option<&T> {
        self.contents.as_deref()?.downcast_ref()
    }

    fn over(schema: SchemaRef, input: Arc<dyn ExecutionPlan>, is_sealed: bool) -> Self {
        let partitioning = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitioning,
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Self { input, properties: Arc::new(properties), is_sealed, contents: None }
    }
}

impl DisplayAs for OpaqueExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for OpaqueExec {
    fn name(&self) -> &str {
        "Opaque"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::from_iter((!self.is_sealed).then_some(&self.input))
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.children().len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(children.pop().map_or(self, |input| Arc::new(Self::new(input))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = self.input.execute(partition, context)?;
        let schema = self.schema();
        if batches.schema() == schema {
            return Ok(batches);
        }
        let renamed = batches.map(move |batch| {
            let (_, columns, rows) = batch?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), renamed)))
    }
}
