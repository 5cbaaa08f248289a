//! Runs a fragment on the workers, as stages with one task on each, and brings its rows to the coordinator.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, Partitioning};
use datafusion_distributed::{
    BroadcastExec, DistributedExec, DistributedExt, DistributedLeafExec, DistributedMetricsFormat, NetworkBoundary,
    NetworkBroadcastExec, NetworkCoalesceExec, NetworkShuffleExec, RouteTasksEvent, RouteTasksEventResponse, Stage,
    rewrite_distributed_plan_with_metrics,
};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use tarn_common::{Error, Result};
use tarn_plan::OpaqueExec;
use tarn_sources::scan::{Batches, FileSplit, Meter, Scanned};
use tarn_storage::DataFile;
use url::Url;
use uuid::Uuid;

use super::expressions::protocol_error;
use super::failure::Failure;
use super::fragment::{ExchangeKind, Fragment, FragmentKind, FragmentOutline};
use super::stage::{Report, StageCodec, StageExec, relabelled};
use super::task_spec::{Operation, TaskSpec};
use super::{Members, TaskSettings};

/// A larger file is shared by several workers, so that a table of a few files keeps them all busy.
const SPLIT_BYTES: u64 = 16 << 20;
/// For the workers' reports, after their last row.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Gather {
    pub fragment: Arc<Fragment>,
    pub schema: SchemaRef,
    pub is_ordered: bool,
    pub workers: Vec<Url>,
    pub members: Arc<Members>,
    pub terms: TaskSettings,
    pub meter: Arc<Meter>,
    pub has_lost_a_worker: Arc<AtomicBool>,
}

/// What `EXPLAIN` shows of a [`Gather`].
pub(crate) struct GatherSummary {
    pub workers: usize,
    pub rows: f64,
    pub steps: Vec<FragmentOutline>,
}

/// Cuts a fragment into stages at its exchanges.
struct StageBuilder<'a> {
    gather: &'a Gather,
    query: Uuid,
    stages: usize,
    /// By table.
    expected: BTreeMap<String, Scanned>,
}

/// For each worker, its file splits. A file goes to those whose names give the highest hashes with its own, so when a
/// worker comes or goes, the files of the others stay where they are.
fn assign_files(files: &[DataFile], workers: &[Url], may_split: bool) -> Vec<Vec<(DataFile, FileSplit)>> {
    let mut shares = vec![Vec::new(); workers.len()];
    for (place, file) in files.iter().enumerate() {
        let seed = twox_hash::XxHash64::oneshot(0, file.location.as_bytes());
        let mut ranked = Vec::from_iter(0..workers.len());
        ranked.sort_by_cached_key(|worker| twox_hash::XxHash64::oneshot(seed, workers[*worker].as_str().as_bytes()));
        let every = if may_split { (file.size.div_ceil(SPLIT_BYTES) as usize).clamp(1, workers.len()) } else { 1 };
        for (first_group, worker) in ranked.into_iter().rev().take(every).enumerate() {
            shares[worker].push((file.clone(), FileSplit { place, first_group, every }));
        }
    }
    shares
}

fn schema_of(types: impl IntoIterator<Item = DataType>) -> SchemaRef {
    let fields = types.into_iter().enumerate().map(|(position, ty)| Field::new(format!("c{position}"), ty, true));
    Arc::new(Schema::new(Vec::from_iter(fields)))
}

fn column(position: usize) -> Arc<dyn PhysicalExpr> {
    Arc::new(Column::new(&format!("c{position}"), position))
}

impl StageBuilder<'_> {
    fn stage(&mut self, fragment: &Fragment) -> Result<Arc<dyn ExecutionPlan>> {
        let Gather { terms, is_ordered, ref workers, .. } = *self.gather;
        let empty = || TaskSpec { terms, is_ordered, operations: Vec::new(), scans: Vec::new() };
        let mut task_specs = Vec::from_iter(workers.iter().map(|_| empty()));
        let mut exchanges = Vec::new();
        self.add(fragment, &mut task_specs, &mut exchanges)?;
        let task_specs = task_specs
            .iter()
            .map(|task_spec| serde_json::to_vec(task_spec).map(StageExec::task_spec).map_err(protocol_error));
        let own =
            DistributedLeafExec::try_new(StageExec::task_spec(Vec::new()), task_specs.collect::<Result<Vec<_>>>()?)?;
        let schema = schema_of(fragment.types.iter().cloned().chain(is_ordered.then_some(DataType::Int64)));
        Ok(StageExec::new(schema, std::iter::once(Arc::new(own) as _).chain(exchanges).collect()))
    }

    #[recursive::recursive]
    fn add(
        &mut self,
        fragment: &Fragment,
        task_specs: &mut [TaskSpec],
        exchanges: &mut Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<()> {
        let operation = match &fragment.work {
            FragmentKind::Operation(operation) => {
                fragment.inputs.iter().try_for_each(|input| self.add(input, task_specs, exchanges))?;
                operation
            }
            FragmentKind::Scan(operation, source, files, bytes) => {
                // A limit counts on the rows of whole files.
                let may_split = matches!(operation, Operation::Scan { limit: None, .. });
                for (task_spec, share) in
                    task_specs.iter_mut().zip(assign_files(files, &self.gather.workers, may_split))
                {
                    task_spec.scans.push(source.portable(share).ok_or_else(|| protocol_error("a scan has no table"))?);
                }
                let expected = self.expected.entry(source.name.clone()).or_default();
                (expected.files, expected.bytes) =
                    (expected.files + files.len() as u64, expected.bytes.saturating_add(*bytes));
                operation
            }
            FragmentKind::Exchange(movement) => {
                let input = self.stage(&fragment.inputs[0])?;
                let tasks = task_specs.len();
                exchanges.push(match movement {
                    ExchangeKind::Broadcast => {
                        self.numbered(NetworkBroadcastExec::try_new(Arc::new(BroadcastExec::new(input, 1)), tasks)?)?
                    }
                    ExchangeKind::Shuffle(keys) => {
                        let by_keys = Partitioning::Hash(keys.iter().copied().map(column).collect(), 1);
                        self.numbered(NetworkShuffleExec::try_new(
                            Arc::new(RepartitionExec::try_new(input, by_keys)?),
                            tasks,
                        )?)?
                    }
                });
                &Operation::Exchange
            }
        };
        task_specs.iter_mut().for_each(|task_spec| task_spec.operations.push(operation.clone()));
        Ok(())
    }

    /// The library's own numbering would also run a stage of one task on the coordinator.
    fn numbered(&mut self, boundary: impl NetworkBoundary) -> Result<Arc<dyn ExecutionPlan>> {
        let mut stage = boundary.input_stage().clone();
        let number = self.stages + 1;
        if let Stage::Local(own) = &mut stage {
            (own.query_id, own.num, self.stages) = (self.query, number, number);
        }
        Ok(boundary.with_input_stage(stage)?)
    }
}

impl Gather {
    pub(super) fn into_plan(self) -> Result<Arc<dyn ExecutionPlan>> {
        let gathering =
            GatherSummary { workers: self.workers.len(), rows: self.fragment.rows, steps: self.fragment.outline() };
        let schema = self.schema.clone();
        let rows = StreamingTableExec::try_new(schema.clone(), vec![Arc::new(self)], None, [], false, None)?;
        Ok(Arc::new(OpaqueExec::sealed(Arc::new(rows), schema).with_contents(gathering)))
    }

    fn context(&self, task: &TaskContext) -> Result<Arc<TaskContext>> {
        let workers = self.workers.clone();
        let config = (task.session_config().clone())
            .with_distributed_user_codec(StageCodec)
            .with_distributed_channel_resolver(self.members.channels.clone())
            .with_distributed_route_tasks_handler(move |_: RouteTasksEvent| {
                Some(Ok(RouteTasksEventResponse::new(workers.clone())))
            })
            .with_distributed_compression(None)?;
        Ok(Arc::new(TaskContext::default().with_session_config(config).with_runtime(task.runtime_env())))
    }

    /// The meter is charged what is expected, because a query that stops early gets no reports.
    async fn run(self, task: Arc<TaskContext>) -> Result<Batches> {
        let mut builder = StageBuilder { gather: &self, query: Uuid::new_v4(), stages: 0, expected: BTreeMap::new() };
        let stage = builder.stage(&self.fragment)?;
        let all = builder.numbered(NetworkCoalesceExec::try_new(stage, self.workers.len(), 1)?)?;
        let by_address = [PhysicalSortExpr::new_default(column(self.fragment.types.len()))];
        let plan = DistributedExec::new(match self.is_ordered {
            true => Arc::new(SortPreservingMergeExec::new(by_address.into(), all)),
            false => Arc::new(CoalescePartitionsExec::new(all)),
        });
        let plan = Arc::new(plan.with_metrics_collection(true)) as Arc<dyn ExecutionPlan>;
        let mut expected = builder.expected;
        expected.retain(|table, _| !self.meter.conceals(table));
        expected.iter().try_for_each(|(table, scanned)| self.meter.charge(table, *scanned))?;
        let batches = plan.execute(0, self.context(&task)?)?;
        let each = stream::try_unfold(
            (self, plan, expected, batches, 0),
            |(this, plan, expected, mut batches, rows)| async move {
                let ending = match batches.try_next().await {
                    Ok(Some(batch)) => {
                        let (batch, rows) = (relabelled(&batch, &this.schema)?, rows + batch.num_rows());
                        return Ok::<Option<(RecordBatch, _)>, Error>(Some((
                            batch,
                            (this, plan, expected, batches, rows),
                        )));
                    }
                    Ok(None) => this.settle(plan, &expected, rows).await,
                    Err(error) => Err(Failure::received(error)),
                };
                let Err(Failure { error, is_lost_worker }) = ending else { return Ok(None) };
                if is_lost_worker {
                    drop(batches);
                    expected.iter().for_each(|(table, scanned)| this.meter.refund(table, *scanned));
                    this.members.ask_all().await;
                    this.has_lost_a_worker.store(true, Relaxed);
                }
                Err(error)
            },
        );
        Ok(each.boxed())
    }

    /// Checks that as many rows arrived as were sent, and charges what was really read.
    async fn settle(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        expected: &BTreeMap<String, Scanned>,
        rows: usize,
    ) -> Result<(), Failure> {
        let reported = rewrite_distributed_plan_with_metrics(plan, DistributedMetricsFormat::Aggregated);
        let Ok(Ok(plan)) = tokio::time::timeout(REPORT_TIMEOUT, reported).await else {
            tracing::warn!("a stage has not reported what it read and sent, so its rows were not counted again");
            return Ok(());
        };
        let mut reports = Vec::new();
        let _ = plan.apply(|node| {
            reports.extend(node.is::<StageExec>().then(|| node.metrics().map(Report::from)).flatten());
            Ok(TreeNodeRecursion::Continue)
        });
        if reports.first().is_some_and(|last_stage| last_stage.rows != rows) {
            return Err(Failure::lost("some of its rows did not arrive"));
        }
        expected.iter().for_each(|(table, scanned)| self.meter.refund(table, *scanned));
        let mut read =
            reports.into_iter().flat_map(|report| report.scanned).filter(|(table, _)| !self.meter.conceals(table));
        read.try_for_each(|(table, scanned)| self.meter.charge(&table, scanned))
            .map_err(|error| Failure { error, is_lost_worker: false })
    }
}

impl std::fmt::Debug for Gather {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Gather")
    }
}

impl PartitionStream for Gather {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, task: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(
            self.schema.clone(),
            self.clone().run(task).try_flatten_stream().err_into(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_keeps_its_worker_when_another_goes() {
        let files =
            Vec::from_iter((0..300).map(|n| DataFile { location: format!("/t/{n}"), size: 9, ..DataFile::default() }));
        let workers = ["http://a:1", "http://b:1", "http://c:1"].map(|url| Url::parse(url).unwrap());
        let [three, two] = [3, 2].map(|count| assign_files(&files, &workers[..count], true));
        assert_eq!([&three, &two].map(|shares| shares.iter().map(Vec::len).sum::<usize>()), [300, 300]);
        for (before, after) in three.iter().zip(&two) {
            assert!(before.len() > 70 && before.iter().all(|(file, _)| after.iter().any(|(own, _)| own == file)));
        }
    }
}
