//! Physical planning: from an optimised plan to pipelines and DataFusion's operators.

mod cancellation;
mod common_subplans;
mod corrections;
mod cost;
mod distinct_counts;
mod from_metadata;
mod grouping_sets;
mod ranks;
mod recording;
mod recursion;
mod reread;
mod runtime_filters;
mod spilling;
mod tuned;
mod tuned_aggregates;
mod window_totals;
mod windows;

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::context::SessionState;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{Aggregate, LogicalPlan};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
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
use recording::Recording;
use tuned::Tuner;

pub use common_subplans::by_position;
pub use cost::Forecast;
pub(crate) use recording::part_id;
pub use tuned_aggregates::as_function;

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
        let pool = Arc::new(Pool::of_engine(memory));
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool).with_disk_manager_builder(disk).build_arc()?;
        let state = |partitions| {
            let mut config = SessionConfig::new().with_target_partitions(partitions).with_repartition_joins(false);
            config.set_extension(spill.clone());
            spilling::fit_sorts_to(limit, &mut config);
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
            let mut rules = PhysicalOptimizer::new().rules;
            // The optimiser has placed the filters, and this rule's time grows with the square of the columns.
            rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
            for rule in rules.iter_mut().filter(|rule| rule.name() == "EnsureRequirements") {
                *rule = Arc::new(corrections::KeepSortsUnderOffsets(rule.clone()));
            }
            for rule in rules.iter_mut().filter(|rule| rule.name() == "ProjectionPushdown") {
                *rule = Arc::new(corrections::KeepBranchesInLoops(rule.clone()));
            }
            rules.insert(0, Arc::new(corrections::ForgetConstantsBeforeNulls));
            SessionStateBuilder::new()
                .with_config(config)
                .with_physical_optimizer_rules(rules)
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

fn only_streams(plan: &LogicalPlan) -> Result<bool> {
    use LogicalPlan::*;
    let gathers = plan.exists(|node| {
        Ok(!matches!(
            node,
            Projection(_) | Filter(_) | Limit(_) | Unnest(_) | Union(_) | TableScan(_) | Values(_) | EmptyRelation(_)
        ))
    })?;
    Ok(!gathers)
}

impl StatementPlanner {
    pub fn new(state: Arc<PlannerState>, tuned: bool, interrupt: Interrupt, limits: PlanLimits) -> Self {
        let shared = state.task_context.runtime_env();
        let share = Pool::of_statement(limits.memory.map(|limit| limit as usize), shared.memory_pool.clone());
        let runtime = RuntimeEnv { memory_pool: Arc::new(share), ..RuntimeEnv::clone(&shared) };
        let mut config = state.task_context.session_config().clone();
        if let Some(limit) = limits.memory {
            spilling::fit_sorts_to(limit as usize, &mut config);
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
        self.plan_in_one(plan, is_ordered).await
    }

    pub fn optimize(&self, plan: LogicalPlan, will_run: bool) -> Result<LogicalPlan> {
        self.state.optimizer.optimize(plan, will_run)
    }

    pub async fn knows_from_metadata(&self, totals: &Aggregate) -> Result<bool> {
        Ok(self.tuned && from_metadata::totals(totals).await?.is_some())
    }

    /// For a plan that has been optimised.
    pub async fn plan_as_it_is(&self, plan: LogicalPlan, is_ordered: bool) -> Result<Arc<dyn ExecutionPlan>> {
        let common = Common::find(&plan)?;
        self.physical(plan, is_ordered, &common).await
    }

    /// The same, in one partition unless it `is_ordered`.
    pub async fn plan_in_one(&self, plan: LogicalPlan, is_ordered: bool) -> Result<Arc<dyn ExecutionPlan>> {
        let common = Common::find(&plan)?;
        self.physical_in_one(plan, is_ordered, &common).await
    }

    async fn physical_in_one(
        &self,
        plan: LogicalPlan,
        is_ordered: bool,
        common: &Common,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.physical(plan, is_ordered, common).await?;
        Ok(if is_ordered || plan.output_partitioning().partition_count() == 1 {
            plan
        } else {
            Arc::new(CoalescePartitionsExec::new(plan))
        })
    }

    async fn physical(&self, plan: LogicalPlan, is_ordered: bool, common: &Common) -> Result<Arc<dyn ExecutionPlan>> {
        let state = if is_ordered { &self.state.ordered } else { &self.state.parallel };
        let tuner = Tuner { planner: self, state, common };
        let (plan, state) = match tuner.gives_order(&plan) {
            true => (tuner.rewrite_ordered(plan).await?, &self.state.ordered),
            false => (tuner.rewrite(plan).await?, state),
        };
        let logical = self.to_record(&plan);
        let plan = cancellation::check_in_join_conditions(plan, &self.interrupt)?;
        let physical = DefaultPhysicalPlanner::default().create_physical_plan(&plan, state).await?;
        let physical = spilling::rewrite(physical, self.tuned, &self.task_context)?;
        self.recorded(cancellation::yield_after_joins(physical)?, logical)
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
