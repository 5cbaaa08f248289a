//! A query that runs once, however many times it is read.
//!
//! Its readers are scans of one [`SharedResult`], which as bound has all the query's rows and columns. That is right
//! for any reader, wherever and whenever it is planned. When the optimiser sees all the readers in one plan, it gives
//! them a [narrower one](SharedResult::narrowed) instead.

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::TableReference;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::{DefaultTableSource, provider_as_source};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tarn_common::Result;
use tarn_common::memory::Spool;
use tarn_types::repeated::is_random;

use super::build::project;
use super::leaf::streamed_in_place_of;
use super::{Planner, Planning, run, visit_with_parts};

static LAST_NUMBER: AtomicU64 = AtomicU64::new(0);

#[derive(Clone)]
pub struct SharedResult {
    /// The user's name for it.
    pub name: String,
    pub plan: LogicalPlan,
    pub is_optimized: bool,
    /// Unique, and greater than that of any shared query which it reads.
    pub number: u64,
    /// `MATERIALIZED`: no reader may get a copy of its own.
    pub is_materialized: bool,
    /// The optimiser's, which is made only once.
    pub estimate: Arc<OnceLock<Box<dyn Any + Send + Sync>>>,
    /// The rows as pipelines keep them, once one has been planned to read them.
    pub kept: Arc<OnceLock<Box<dyn Any + Send + Sync>>>,
    /// It can run only once: for `kept`, or for the readers that DataFusion plans.
    pub planning: Planning,
    schema: SchemaRef,
    planner: Arc<dyn Planner>,
    uses: Arc<Uses>,
    rows: Shared<BoxFuture<'static, Result<Arc<Spool>>>>,
}

#[derive(Default)]
struct Uses {
    readers: AtomicUsize,
    /// Whether a plan that reads it is planned many times, each of which would run a narrower one anew.
    is_pinned: AtomicBool,
    has_started: AtomicBool,
}

impl SharedResult {
    /// The plan's rows as a table, whose columns have the plan's names. Nothing runs until a reader asks.
    pub fn new(name: &str, plan: LogicalPlan, planner: Arc<dyn Planner>) -> Self {
        Self::of(name, plan, false, planner)
    }

    fn of(name: &str, plan: LogicalPlan, is_optimized: bool, planner: Arc<dyn Planner>) -> Self {
        let fields = plan.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let uses = Arc::<Uses>::default();
        let planning = planned(plan.clone(), is_optimized, planner.clone(), uses.clone()).boxed().shared();
        Self {
            name: name.to_owned(),
            is_optimized,
            number: LAST_NUMBER.fetch_add(1, Relaxed),
            is_materialized: false,
            estimate: Arc::default(),
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            rows: spooled(planning.clone(), planner.clone()).boxed().shared(),
            kept: Arc::default(),
            planning,
            plan,
            planner,
            uses,
        }
    }

    /// One that runs `optimized`, which has some of this one's rows and columns.
    pub fn narrowed(&self, optimized: LogicalPlan) -> Self {
        Self { estimate: self.estimate.clone(), ..Self::of(&self.name, optimized, true, self.planner.clone()) }
    }

    /// A leaf with the rows of `optimized`, which runs once however often the leaf does.
    pub fn leaf(name: &str, optimized: &LogicalPlan, planner: Arc<dyn Planner>) -> Result<LogicalPlan> {
        streamed_in_place_of(optimized, Arc::new(Self::of(name, optimized.clone(), true, planner)))
    }

    pub fn scanned_by(scan: &TableScan) -> Option<&Self> {
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    /// The table for one more reader, whose scan must have a name that no other has.
    pub fn for_reader(&self) -> Arc<dyn TableProvider> {
        self.uses.readers.fetch_add(1, Relaxed);
        Arc::new(self.clone())
    }

    /// Whether a plan that has this many of its readers may decide what it computes.
    pub fn may_be_narrowed_by(&self, readers: usize) -> bool {
        let is_volatile = || self.plan.exists(|node| Ok(node.expressions().iter().any(is_random))).unwrap_or(true);
        readers == self.uses.readers.load(Relaxed)
            && !self.uses.is_pinned.load(Relaxed)
            && !self.has_started()
            && !is_volatile()
    }

    pub fn has_started(&self) -> bool {
        self.uses.has_started.load(Relaxed)
    }
}

async fn planned(
    plan: LogicalPlan,
    is_optimized: bool,
    planner: Arc<dyn Planner>,
    uses: Arc<Uses>,
) -> Result<Arc<dyn ExecutionPlan>> {
    uses.has_started.store(true, Relaxed);
    if is_optimized { planner.plan_optimized_part(plan) } else { planner.plan_part(plan) }.await
}

async fn spooled(planning: Planning, planner: Arc<dyn Planner>) -> Result<Arc<Spool>> {
    let context = planner.task_context();
    let mut spool = Spool::new(&context, "the rows of a WITH query");
    let mut batches = run(planning.await?, context);
    while let Some(batch) = batches.try_next().await? {
        spool.push(batch)?;
    }
    Ok(Arc::new(spool))
}

/// For a plan that is planned again and again: the shared queries that it reads still run once in all.
pub(crate) fn pin_shared_queries(plan: &LogicalPlan) -> Result<()> {
    visit_with_parts(plan, &mut |node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(shared) = SharedResult::scanned_by(scan)
        {
            shared.uses.is_pinned.store(true, Relaxed);
        }
    })
}

/// A plan with the columns of `plan`, all copies of which have the same rows. `label` is unique within the statement.
pub fn run_once(plan: LogicalPlan, planner: Arc<dyn Planner>, label: &str) -> Result<LogicalPlan> {
    let columns = plan.schema().columns();
    let renamed = columns.iter().enumerate().map(|(at, own)| Expr::Column(own.clone()).alias(format!("{label}#{at}")));
    let inner = project(plan, renamed.collect())?;
    let table = SharedResult::new("outer rows", inner, planner).for_reader();
    let scan = LogicalPlanBuilder::scan(TableReference::bare(label), provider_as_source(table), None)?.build()?;
    let restored = scan.schema().columns().into_iter().zip(columns);
    let restored = restored.map(|(own, wanted)| Expr::Column(own).alias_qualified(wanted.relation, wanted.name));
    project(scan, restored.collect())
}

#[async_trait]
impl TableProvider for SharedResult {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let table = StreamingTable::try_new(self.schema.clone(), vec![Arc::new(self.clone())])?;
        table.scan(state, projection, filters, limit).await
    }
}

impl std::fmt::Debug for SharedResult {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SharedResult")
    }
}

impl PartitionStream for SharedResult {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = self.schema.clone();
        let batches = stream::once(self.rows.clone()).map_ok(Spool::read).try_flatten();
        let renamed = batches.map(move |batch| {
            let (_, columns, rows) = batch?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), renamed))
    }
}
