//! An operator that applies a function to its input's stream of batches. It tells DataFusion of no required order or
//! distribution, so it may be added only to a plan that is otherwise finished.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tarn_common::Result;

use super::Probe;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;
type StreamMap = Arc<dyn Fn(Batches) -> Batches + Send + Sync>;

#[derive(Clone)]
pub struct StreamMapExec {
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    /// The name of the operator whose work it does.
    replaced: Option<String>,
    transform: StreamMap,
    pub(super) probe: Option<Arc<Probe>>,
}

impl StreamMapExec {
    /// `transform` keeps the rows as they are.
    pub fn transparent(
        input: Arc<dyn ExecutionPlan>,
        transform: impl Fn(Batches) -> Batches + Send + Sync + 'static,
    ) -> Arc<dyn ExecutionPlan> {
        Self::probed(input, None, transform)
    }

    pub(super) fn probed(
        input: Arc<dyn ExecutionPlan>,
        probe: Option<Arc<Probe>>,
        transform: impl Fn(Batches) -> Batches + Send + Sync + 'static,
    ) -> Arc<dyn ExecutionPlan> {
        let transform = Arc::new(transform);
        Arc::new(Self { properties: input.properties().clone(), input, replaced: None, transform, probe })
    }

    /// Does the work of `operator`, which has one input.
    pub(super) fn in_place_of(
        operator: &dyn ExecutionPlan,
        transform: impl Fn(Batches) -> Batches + Send + Sync + 'static,
    ) -> Arc<dyn ExecutionPlan> {
        let transform = Arc::new(transform);
        let input = operator.children()[0].clone();
        let properties = operator.properties().clone();
        Arc::new(Self { input, properties, replaced: Some(operator.name().into()), transform, probe: None })
    }

    pub fn is_transparent(plan: &dyn ExecutionPlan) -> bool {
        plan.downcast_ref::<Self>().is_some_and(|own| own.replaced.is_none())
    }
}

impl fmt::Debug for StreamMapExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for StreamMapExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ExecutionPlan for StreamMapExec {
    fn name(&self) -> &str {
        self.replaced.as_deref().unwrap_or("Passage")
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.pop().unwrap_or(self.input.clone()), ..Self::clone(&self) }))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        let output = (self.transform)(self.input.execute(partition, task)?.err_into().boxed());
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), output.err_into())))
    }
}
