//! Physical planning: from an optimised plan to `pipelines`, or to DataFusion's operators as the `reference`.

mod aggregates;
mod common_subplans;
mod cost;
mod distinct_counts;
mod distinct_sums;
mod from_metadata;
mod grouping_sets;
mod joins;
mod marks;
mod order;
mod pipelines;
mod ranks;
mod recording;
mod recursion;
mod reference;
mod reread;
mod runtime_filters;
mod window_totals;
mod windows;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use async_trait::async_trait;
use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::execution::context::SessionState;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{Aggregate, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tarn_common::Result;
use tarn_common::interrupt::Interrupt;
use tarn_common::memory::{NamelessFiles, Pool};
use tarn_optimizer::Optimizer;
use tarn_plan::{Planner, Recursion};
use tarn_sources::scan::Meter;
use tarn_storage::{Memory, SpillSpace};

use common_subplans::Common;
use order::only_streams;
use pipelines::PipelinePlanner;
use recording::Recording;

pub use aggregates::as_function;
pub use common_subplans::by_position;
pub use cost::Forecast;
pub(crate) use recording::part_id;
pub use windows::as_window_call;

/// What all statements share.
pub struct PlannerState {
    parallel: SessionState,
    /// For plans that only stream a table's rows, whose order they keep.
    ordered: SessionState,
    optimizer: Optimizer,
    task_context: Arc<TaskContext>,
}

impl PlannerState {
    pub fn new(threads: usize, memory: Arc<Memory>, spill: Arc<SpillSpace>) -> Result<Self> {
        let disk = DiskManagerBuilder::default().with_temp_file_factory(Arc::new(NamelessFiles(spill.clone())));
        let limit = memory.limit();
        let pool = Arc::new(Pool::of_engine(memory, threads));
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool).with_disk_manager_builder(disk).build_arc()?;
        let state = |partitions| {
            let mut config = SessionConfig::new().with_target_partitions(partitions).with_repartition_joins(false);
            config.set_extension(spill.clone());
            reference::fit_sorts_to(limit, &mut config);
            let options = config.options_mut();
            // We order the joins and choose their build sides, and pass keys to scans ourselves.
            options.optimizer.join_reordering = false;
            options.optimizer.enable_dynamic_filter_pushdown = false;
            options.optimizer.enable_join_dynamic_filter_pushdown = false;
            options.optimizer.enable_topk_dynamic_filter_pushdown = false;
            options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
            // Our kernels do not track nullability, which that check compares.
            options.execution.skip_physical_aggregate_schema_check = true;
            // A file for each batch: a repartition can wait for ever on one that a writer has left open.
            options.execution.max_spill_file_size_bytes = ConfigNonZeroUsize::try_new(1).expect("not 0");
            SessionStateBuilder::new()
                .with_config(config)
                .with_physical_optimizer_rules(reference::rules())
                .with_runtime_env(runtime.clone())
                .build()
        };
        let parallel = state(threads);
        Ok(Self {
            task_context: parallel.task_ctx(),
            optimizer: Optimizer::new(parallel.clone()),
            parallel,
            ordered: state(1),
        })
    }

    pub fn runtime(&self) -> Arc<RuntimeEnv> {
        self.task_context.runtime_env()
    }
}

/// What one statement may use.
pub struct PlanLimits {
    pub meter: Arc<Meter>,
    /// False under an `EXPLAIN`, which no budget refuses.
    pub is_going_to_run: bool,
    /// `tarn.max_memory`
    pub memory: Option<u64>,
}

/// Has other machines run parts of a plan.
#[async_trait]
pub trait Distributor: Send + Sync {
    /// Takes an optimised plan, and puts a leaf in the place of each such part. If it `is_ordered`, those keep the
    /// order of their tables.
    async fn distribute(
        &self,
        planner: &StatementPlanner,
        plan: LogicalPlan,
        is_ordered: bool,
        will_run: bool,
    ) -> Result<LogicalPlan>;
}

/// Plans one statement, and whatever parts of it run separately.
pub struct StatementPlanner {
    state: Arc<PlannerState>,
    /// `tarn.tuned_operators`
    tuned: bool,
    interrupt: Interrupt,
    limits: PlanLimits,
    task_context: Arc<TaskContext>,
    pub distributor: Option<Box<dyn Distributor>>,
    /// Only under `EXPLAIN`.
    recording: Mutex<Option<Recording>>,
}

impl StatementPlanner {
    pub fn new(state: Arc<PlannerState>, tuned: bool, interrupt: Interrupt, limits: PlanLimits) -> Self {
        let shared = state.task_context.runtime_env();
        let threads = state.parallel.config().target_partitions();
        let share = Pool::of_statement(limits.memory.map(|limit| limit as usize), shared.memory_pool.clone(), threads);
        let runtime = RuntimeEnv { memory_pool: Arc::new(share), ..RuntimeEnv::clone(&shared) };
        let mut config = state.task_context.session_config().clone();
        if let Some(limit) = limits.memory {
            reference::fit_sorts_to(limit as usize, &mut config);
        }
        let task_context =
            Arc::new(TaskContext::from(&state.parallel).with_runtime(Arc::new(runtime)).with_session_config(config));
        Self { state, tuned, interrupt, limits, task_context, distributor: None, recording: Mutex::new(None) }
    }

    /// If the plan `will_run`, some of its subqueries run now.
    pub async fn plan(&self, plan: LogicalPlan, will_run: bool) -> Result<Arc<dyn ExecutionPlan>> {
        self.plan_optimized(self.optimize(plan, will_run)?, will_run).await
    }

    async fn plan_optimized(&self, plan: LogicalPlan, will_run: bool) -> Result<Arc<dyn ExecutionPlan>> {
        self.admit(&plan).await?;
        let mut plan = Recursion::as_leaves(plan)?;
        let is_ordered = only_streams(&plan)?;
        if let Some(distributor) = &self.distributor {
            plan = distributor.distribute(self, plan, is_ordered, will_run).await?;
        }
        self.plan_as_it_is(plan, is_ordered).await
    }

    pub fn optimize(&self, plan: LogicalPlan, will_run: bool) -> Result<LogicalPlan> {
        self.state.optimizer.optimize(plan, will_run)
    }

    pub async fn knows_from_metadata(&self, totals: &Aggregate) -> Result<bool> {
        Ok(self.tuned && from_metadata::totals(totals).await?.is_some())
    }

    /// For a plan that has been optimised.
    pub async fn plan_as_it_is(&self, plan: LogicalPlan, is_ordered: bool) -> Result<Arc<dyn ExecutionPlan>> {
        if !self.tuned {
            return reference::plan(self, plan, is_ordered).await;
        }
        let planner = PipelinePlanner { statement: self, state: &self.state.parallel, common: &Common::find(&plan)? };
        let fields = plan.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let exec = planner.exec(planner.pipeline(&plan).await?, Schema::new(Vec::from_iter(fields)).into());
        Ok(Arc::new(exec.planned_from(self.to_record(&plan))))
    }
}

#[async_trait]
impl Planner for StatementPlanner {
    async fn plan_part(&self, plan: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        self.plan_to_run(part_id(&plan), self.optimize(plan, true)?).await
    }

    async fn plan_optimized_part(&self, plan: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        self.plan_to_run(part_id(&plan), plan).await
    }

    fn run_recursion(self: Arc<Self>, recursion: Recursion) -> BoxStream<'static, Result<RecordBatch>> {
        recursion::run(self, recursion)
    }

    fn task_context(&self) -> Arc<TaskContext> {
        self.task_context.clone()
    }
}
