//! The scan as an operator.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::Result;
use tarn_storage::{Predicate, Prefetch, ScanPlan};

use super::deletes::EqualityIndex;
use super::metrics::{self, Counters, Metrics};
use super::provider::Files;
use super::queue::{Batches, Chunks, Queue};
use super::row_filter::RowFilter;
use super::{KeyFilter, Source, TopFilter};

/// How long the operators above may work on the scan's batches before it yields, so that a cancel
/// or another statement gets its turn however slow each batch is.
const TURN: Duration = Duration::from_millis(20);

/// What to read. It is fixed when the query is planned.
pub(super) struct Scan {
    pub source: Source,
    pub plan: ScanPlan,
    pub equality: EqualityIndex,
    /// What statistics are asked; `filters` are what rows are asked.
    pub predicate: Predicate,
    pub filters: Vec<RowFilter>,
    pub projection: Vec<usize>,
    pub output_schema: SchemaRef,
    pub limit: Option<usize>,
    /// Whether what it skips would tell of hidden rows.
    pub is_concealed: bool,
    pub _footers: Vec<Prefetch>,
    pub read_columns: OnceLock<HashSet<usize>>,
}

impl Scan {
    pub(super) fn reads(&self, column: usize) -> bool {
        let tested = self.filters.iter().flat_map(|filter| &filter.columns);
        self.read_columns.get_or_init(|| self.projection.iter().chain(tested).copied().collect()).contains(&column)
    }
}

/// One run of a scan, shared by its threads.
pub(super) struct Run {
    pub scan: Arc<Scan>,
    /// Each with the table column that it tests.
    pub key_filters: Vec<(usize, Arc<KeyFilter>)>,
    pub top: Option<(usize, Arc<TopFilter>)>,
    /// Whether all of its rows reach the top N, so that it can tell the best itself.
    pub counts_top: bool,
    pub metrics: Metrics,
    predicate: OnceLock<Predicate>,
}

impl Run {
    pub(super) fn new(scan: Arc<Scan>) -> Self {
        let (key_filters, top, metrics, predicate) = Default::default();
        Self { scan, key_filters, top, counts_top: false, metrics, predicate }
    }

    /// The scan's own, with what the joins' keys add. Those are known before the scan starts.
    pub(super) fn predicate(&self) -> &Predicate {
        self.predicate.get_or_init(|| {
            let source = &self.scan.source;
            let pruning = self.key_filters.iter().filter(|_| source.options.pruning);
            let by_keys = pruning.map(|(column, filter)| filter.predicate(source.schema.fields[*column].id));
            Predicate::All(by_keys.chain([self.scan.predicate.clone()]).collect())
        })
    }

    /// Later rows tend to have larger values, so a search for the largest starts at the end.
    pub(super) fn is_backwards(&self) -> bool {
        self.top.as_ref().is_some_and(|(_, top)| top.options.descending)
    }

    /// The places in the plan of the files to read.
    pub(super) async fn files(&self) -> Result<Vec<usize>> {
        let planned = &self.scan.plan.files;
        let source = &self.scan.source;
        let mut files: Vec<_> = (0..planned.len()).collect();
        if let Files::Iceberg(table) = &source.files
            && source.options.pruning
            && !self.key_filters.is_empty()
            && files.len() > 1
        {
            let matching: HashSet<_> =
                table.plan(self.predicate()).await?.files.into_iter().map(|file| file.location).collect();
            files.retain(|file| matching.contains(&planned[*file].location));
        }
        source.options.meter.progress.expect(files.iter().map(|file| planned[*file].size).sum());
        if self.is_backwards() {
            files.reverse();
        }
        Ok(files)
    }
}

pub struct ScanExec {
    run: Arc<Run>,
    queue: OnceLock<Arc<Queue>>,
    properties: Arc<PlanProperties>,
}

impl ScanExec {
    /// With one partition, rows come in the table's order and the threads work ahead of the reader.
    pub(super) fn new(scan: Scan, partitions: usize) -> Self {
        let equivalences = EquivalenceProperties::new(scan.output_schema.clone());
        let properties = PlanProperties::new(
            equivalences,
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self::fresh(Arc::new(scan), Arc::new(properties))
    }

    fn fresh(scan: Arc<Scan>, properties: Arc<PlanProperties>) -> Self {
        Self { run: Arc::new(Run::new(scan)), queue: OnceLock::new(), properties }
    }

    /// Before it runs: lets it drop rows whose output `column` is not among a join's keys.
    pub fn add_key_filter(&mut self, column: usize, filter: Arc<KeyFilter>) {
        Arc::get_mut(&mut self.run)
            .into_iter()
            .for_each(|run| run.key_filters.push((run.scan.projection[column], filter.clone())));
    }

    /// Before it runs: lets it skip what cannot reach a top N. If it `counts_rows`, all that it gives must get there.
    pub fn add_top_filter(&mut self, column: usize, filter: Arc<TopFilter>, counts_rows: bool) {
        if let Some(run) = Arc::get_mut(&mut self.run) {
            run.top = Some((run.scan.projection[column], filter));
            run.counts_top = counts_rows;
        }
    }

    fn queue(&self) -> Arc<Queue> {
        self.queue.get_or_init(|| Arc::new(Queue::new(self.run.clone()))).clone()
    }

    /// One thread's share of the rows, whatever the limit.
    pub fn chunks(&self) -> Chunks {
        self.queue().read_any()
    }

    /// All the rows, in the table's order, whatever the limit.
    pub fn batches_in_order(&self) -> Batches {
        self.queue().read_in_order()
    }

    /// Those of the files that its plan has kept.
    pub fn most_rows(&self) -> u64 {
        self.run.scan.plan.files.iter().map(|file| file.rows).fold(0, u64::saturating_add)
    }

    /// One thread's share of the rows.
    pub(super) fn batches(&self) -> Batches {
        let schema = self.schema();
        let batches = match self.properties.partitioning.partition_count() {
            1 => self.batches_in_order(),
            _ => self.chunks().map(move |chunk| chunk?.to_batch(&schema)).boxed(),
        };
        let start = (batches, self.run.scan.limit.unwrap_or(usize::MAX), Instant::now());
        let limited = stream::try_unfold(start, |(mut batches, wanted, mut turn_started)| async move {
            if turn_started.elapsed() > TURN {
                tokio::task::yield_now().await;
                turn_started = Instant::now();
            }
            let batch: Option<RecordBatch> = if wanted == 0 { None } else { batches.try_next().await? };
            Result::<_>::Ok(batch.map(|batch| {
                let taken = batch.num_rows().min(wanted);
                (
                    if taken < batch.num_rows() { batch.slice(0, taken) } else { batch },
                    (batches, wanted - taken, turn_started),
                )
            }))
        });
        limited.fuse().boxed()
    }

    /// `None` if they would tell of deleted or hidden rows.
    pub fn counters(&self, has_run: bool) -> Option<Vec<Counters>> {
        let mut all = metrics::planned(&self.run.scan.plan);
        all.extend(has_run.then(|| self.run.metrics.counters()).into_iter().flatten());
        (!self.run.scan.is_concealed).then_some(all)
    }

    /// The columns that it tests against joins' keys.
    pub fn joined_columns(&self) -> impl Iterator<Item = &str> {
        self.run.key_filters.iter().map(|(column, _)| self.run.scan.source.schema.fields[*column].name.as_str())
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Scan: {}", self.run.scan.source.name)
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "Scan"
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

    fn reset_state(self: Arc<Self>) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::fresh(self.run.scan.clone(), self.properties.clone())))
    }

    fn execute(&self, _partition: usize, _: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), self.batches().err_into())))
    }
}
