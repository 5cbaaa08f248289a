//! A stage as datafusion-distributed sees it: one operator, over its `TaskSpec` and its exchanges.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::not_impl_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf;
use prost::Message;
use tarn_common::Result;
use tarn_sources::scan::Scanned;

use super::expressions::protocol_error;
use super::worker::{Host, Task};

pub(super) struct StageExec {
    /// Set if it only carries a `TaskSpec`, as the first input of its stage.
    task_spec: Option<Vec<u8>>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
    task: OnceLock<Arc<Task>>,
}

/// What a stage's tasks have done. It comes back as metrics.
#[derive(Default)]
pub(super) struct Report {
    pub rows: usize,
    pub scanned: BTreeMap<String, Scanned>,
}

#[derive(Debug)]
pub(super) struct StageCodec;

/// Its first columns, under the names of `schema`.
pub(super) fn relabelled(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().take(schema.fields().len()).cloned().collect();
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

impl From<Report> for MetricsSet {
    fn from(report: Report) -> Self {
        let metrics = ExecutionPlanMetricsSet::new();
        let count = |name: String, count: usize| MetricBuilder::new(&metrics).global_counter(name).add(count);
        count("rows ".into(), report.rows);
        for (table, Scanned { files, bytes }) in report.scanned {
            count(format!("files {table}"), files as usize);
            count(format!("bytes {table}"), bytes as usize);
        }
        metrics.clone_inner()
    }
}

impl From<MetricsSet> for Report {
    fn from(metrics: MetricsSet) -> Self {
        let mut report = Self::default();
        for (name, count) in metrics.iter().map(|metric| (metric.value().name(), metric.value().as_usize())) {
            match name.split_once(' ') {
                Some(("rows", _)) => report.rows += count,
                Some(("files", table)) => report.scanned.entry(table.into()).or_default().files += count as u64,
                Some(("bytes", table)) => report.scanned.entry(table.into()).or_default().bytes += count as u64,
                _ => {}
            }
        }
        report
    }
}

impl StageExec {
    fn with(
        schema: SchemaRef,
        task_spec: Option<Vec<u8>>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Arc<dyn ExecutionPlan> {
        let equivalences = EquivalenceProperties::new(schema);
        let partitioning = Partitioning::UnknownPartitioning(1);
        let properties =
            PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        Arc::new(Self { task_spec, inputs, properties: properties.into(), task: OnceLock::new() })
    }

    #[expect(clippy::new_ret_no_self, reason = "it is only ever used as an operator")]
    pub(super) fn new(schema: SchemaRef, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Arc<dyn ExecutionPlan> {
        Self::with(schema, None, inputs)
    }

    pub(super) fn task_spec(json: Vec<u8>) -> Arc<dyn ExecutionPlan> {
        Self::with(Schema::empty().into(), Some(json), Vec::new())
    }

    fn start(&self, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let host =
            context.session_config().get_extension::<Host>().ok_or_else(|| protocol_error("this is not a worker"))?;
        let json = self.inputs.first().and_then(|first| first.downcast_ref::<Self>()?.task_spec.as_deref());
        let task_spec = serde_json::from_slice(json.unwrap_or_default()).map_err(protocol_error)?;
        let exchanges = self.inputs[1..].iter().map(|exchange| exchange.execute(0, context.clone()));
        let (task, rows) = host.start(task_spec, exchanges.collect::<Result<_, _>>()?, self.schema())?;
        self.task.set(task).map(|()| rows).map_err(|_| protocol_error("a stage can run only once"))
    }
}

impl fmt::Debug for StageExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for StageExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StageExec {
    fn name(&self) -> &str {
        "Stage"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Self::with(self.schema(), self.task_spec.clone(), inputs))
    }

    fn execute(&self, _partition: usize, context: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        self.start(context).map_err(|error| super::failure::Failure { error, is_lost_worker: false }.to_send())
    }

    /// A worker asks once the coordinator has ended the query, in whatever way. Nothing else tells a stage that, if
    /// its rows go to other workers.
    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.task.get()?.stop().into())
    }
}

impl PhysicalExtensionCodec for StageCodec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<()> {
        let Some(stage) = node.downcast_ref::<StageExec>() else { return not_impl_err!("{} is no stage", node.name()) };
        match &stage.task_spec {
            Some(json) => out.extend(json),
            None => out.extend(protobuf::Schema::try_from(stage.schema().as_ref())?.encode_to_vec()),
        }
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        if inputs.is_empty() {
            return Ok(StageExec::task_spec(bytes.into()));
        }
        let schema = Schema::try_from(&protobuf::Schema::decode(bytes).map_err(protocol_error)?)?;
        Ok(StageExec::new(schema.into(), inputs.to_vec()))
    }
}
