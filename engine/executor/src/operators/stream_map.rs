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
type StreamFn<Input> = Arc<dyn Fn(Input, Arc<TaskContext>) -> Batches + Send + Sync>;

#[derive(Clone)]
enum StreamMap {
    EachPartition(StreamFn<Batches>),
    AllPartitions(StreamFn<Vec<Batches>>),
}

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
        let transform = StreamMap::EachPartition(Arc::new(move |batches, _| transform(batches)));
        Arc::new(Self { properties: input.properties().clone(), input, replaced: None, transform, probe })
    }

    /// Does the work of `operator`, which has one input.
    pub(super) fn in_place_of(
        operator: &dyn ExecutionPlan,
        transform: impl Fn(Batches, Arc<TaskContext>) -> Batches + Send + Sync + 'static,
    ) -> Arc<dyn ExecutionPlan> {
        Self::replacing(operator, StreamMap::EachPartition(Arc::new(transform)))
    }

    /// The same, for one that makes a single partition of its input's.
    pub(super) fn coalescing(
        operator: &dyn ExecutionPlan,
        transform: impl Fn(Vec<Batches>, Arc<TaskContext>) -> Batches + Send + Sync + 'static,
    ) -> Arc<dyn ExecutionPlan> {
        Self::replacing(operator, StreamMap::AllPartitions(Arc::new(transform)))
    }

    fn replacing(operator: &dyn ExecutionPlan, transform: StreamMap) -> Arc<dyn ExecutionPlan> {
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
        let open = |partition| self.input.execute(partition, task.clone()).map(|own| own.err_into().boxed());
        let output = match &self.transform {
            StreamMap::EachPartition(transform) => transform(open(partition)?, task),
            StreamMap::AllPartitions(transform) => {
                let all = (0..self.input.properties().partitioning.partition_count()).map(open);
                transform(all.collect::<DataFusionResult<_>>()?, task)
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), output.err_into())))
    }
}
