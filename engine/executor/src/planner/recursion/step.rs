//! The step of a recursion, which is optimised once with the rest of its statement.
//!
//! Whatever in it does not read the work table is the same in every round, and runs once. If the way from the work
//! table to the top is only filters, projections and joins, that way becomes one pipeline, whose joins keep their tables
//! from round to round. Any other step gets new operators for each round.
//!
//! A large table is an exception at first. A round's keys prune a scan of it, so a few rounds cost less than building
//! a join's table of all its rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, TableScan};
use datafusion::physical_plan::empty::EmptyExec;
use futures::{StreamExt, stream};
use tarn_common::Result;
use tarn_common::memory::Spool;
use tarn_optimizer::estimate;
use tarn_plan::build::{project, with_input};
use tarn_plan::{Recursion, SharedResult, SingleUse, leaf_in_place_of};
use tarn_sources::scan;
use tarn_types::repeated::is_random;

use super::super::StatementPlanner;
use super::super::common_subplans::Common;
use super::super::pipelines::PipelinePlanner;
use super::{PURPOSE, collect, if_short, joined};
use crate::pipeline::{PipelineExec, RepeatedPipeline};

/// A join's table of this many rows takes about as long to build as a round takes to plan and scan.
const ROWS_A_ROUND: f64 = 50_000.0;
/// Building a table costs about this many scans that nothing prunes.
const MOST_RESCANS: usize = 16;
/// A guess at a value's share of a join's table.
const VALUE_BYTES: f64 = 16.0;

pub(super) struct RecursiveStep {
    recursion: Recursion,
    /// With leaves that run once.
    plan: LogicalPlan,
    /// The rounds that are left before the joins' tables are built for good. `None` if they never will be.
    rescans_left: Option<usize>,
    /// With the places of the work table's columns that it reads.
    pipeline: Option<(RepeatedPipeline, Option<Vec<usize>>)>,
}

fn has(plan: &LogicalPlan, is_sought: impl Fn(&LogicalPlan) -> bool) -> bool {
    plan.exists(|node| Ok(is_sought(node))).unwrap_or(true)
}

/// Whether a round may give it other rows than the last one did.
fn varies(plan: &LogicalPlan, recursion: &Recursion) -> bool {
    has(plan, |node| recursion.is_work_table(node) || node.expressions().iter().any(is_random))
}

fn only_scans(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Filter, Projection, TableScan};
    !has(plan, |node| match node {
        TableScan(own) => own.fetch.is_some() || scan::Source::scanned_by(node).is_none(),
        other => !matches!(other, Filter(_) | Projection(_)),
    })
}

impl RecursiveStep {
    pub(super) fn new(planner: &Arc<StatementPlanner>, recursion: Recursion) -> Result<Self> {
        let mut scanned_rows = 0.0;
        let mut scanned_bytes = 0.0;
        let plan = recursion.step.clone().transform_down(|node| {
            // Another recursion's own work table lies within it.
            let is_nested = Recursion::of(&node).is_some();
            if varies(&node, &recursion) {
                let next = if is_nested { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue };
                return Ok(Transformed::new(node, false, next));
            }
            if only_scans(&node) {
                let rows = estimate::of(&node).rows;
                scanned_rows += rows;
                scanned_bytes += rows * VALUE_BYTES * (1 + node.schema().fields().len()) as f64;
                return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
            }
            let leaf = SharedResult::leaf(&recursion.name, &node, planner.clone())?;
            Ok(Transformed::new(leaf, true, TreeNodeRecursion::Jump))
        })?;
        let may_fit = match planner.task_context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => scanned_bytes < limit as f64 / 4.0,
            _ => true,
        };
        let rescans = ((scanned_rows / ROWS_A_ROUND) as usize).min(MOST_RESCANS);
        let rescans_left = (planner.tuned && may_fit).then_some(rescans);
        Ok(Self { recursion, plan: plan.data, rescans_left, pipeline: None })
    }

    /// The rows that follow from `last`. Both have `schema`.
    pub(super) async fn run(
        &mut self,
        planner: &StatementPlanner,
        last: Arc<Spool>,
        schema: &SchemaRef,
    ) -> Result<Spool> {
        if self.rescans_left == Some(0) {
            self.pipeline = self.built(planner).await?;
        }
        self.rescans_left = self.rescans_left.and_then(|left| left.checked_sub(1));
        let Some((pipeline, columns)) = &self.pipeline else { return collect(planner, self.over(last)?, schema).await };
        let count = last.rows();
        let batches = match if_short(&last) {
            Some(batches) => stream::iter([joined(schema, batches)]).boxed(),
            None => last.read(),
        };
        let batches = match columns.clone() {
            Some(columns) => batches.map(move |batch| Ok(batch?.project(&columns)?)).boxed(),
            None => batches,
        };
        pipeline.run(batches, count, schema, Spool::new(&planner.task_context, PURPOSE)).await
    }

    /// The step, with `rows` in its work table.
    fn over(&self, rows: Arc<Spool>) -> Result<LogicalPlan> {
        let filled = self.plan.clone().transform_up(|node| match &node {
            LogicalPlan::TableScan(scan) if self.recursion.is_work_table(&node) => {
                let schema = scan.source.schema();
                let own = schema.clone();
                let batches =
                    rows.clone().read().map(move |batch| Ok(RecordBatch::try_new(own.clone(), batch?.into_parts().1)?));
                let source = provider_as_source(SingleUse::table(schema, batches.boxed())?);
                Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan.clone() })))
            }
            _ => Ok(Transformed::no(node)),
        });
        Ok(filled?.data)
    }

    async fn built(&self, planner: &StatementPlanner) -> Result<Option<(RepeatedPipeline, Option<Vec<usize>>)>> {
        let mut work_table = None;
        let Some(plan) = self.probing(&self.plan, &mut work_table)? else { return Ok(None) };
        let Some(Inlet { mut columns }) = work_table else { return Ok(None) };
        let state = &planner.state.parallel;
        let pipeline =
            PipelinePlanner { statement: planner, state, common: &Common::default() }.pipeline(&plan).await?;
        planner.admit(&plan).await?;
        let threads = state.config().target_partitions();
        let exec = PipelineExec::new(pipeline, plan.schema().inner().clone(), threads);
        let built = RepeatedPipeline::build(exec.pipeline.clone(), planner.task_context.clone(), threads).await?;
        planner.record_kept_pipeline(&plan, exec);
        columns.take_if(|columns| columns.iter().copied().eq(0..self.recursion.first.schema().fields().len()));
        Ok(built.map(|built| (built, columns)))
    }

    /// `plan` with the work table on the probe side of every join above it, if each of them can keep its table.
    #[recursive::recursive]
    fn probing(&self, plan: &LogicalPlan, found: &mut Option<Inlet>) -> Result<Option<LogicalPlan>> {
        match plan {
            LogicalPlan::TableScan(scan) if self.recursion.is_work_table(plan) => {
                *found = Some(Inlet { columns: scan.projection.clone() });
                // It has no rows, and marks the place where they go in.
                leaf_in_place_of(plan, |schema| Ok(Arc::new(EmptyExec::new(schema)))).map(Some)
            }
            LogicalPlan::Filter(_) | LogicalPlan::Projection(_) => {
                let Some(input) = self.probing(plan.inputs()[0], found)? else { return Ok(None) };
                with_input(plan, input).map(Some)
            }
            LogicalPlan::Join(join) if !join.null_aware => self.probing_join(join, found),
            _ => Ok(None),
        }
    }

    fn probing_join(&self, join: &Join, found: &mut Option<Inlet>) -> Result<Option<LogicalPlan>> {
        use JoinType::{Inner, Right, RightAnti, RightSemi};
        let (build, probe, kind, on) = match [&join.left, &join.right].map(|side| varies(side, &self.recursion)) {
            [false, true] => (&join.left, &join.right, join.join_type, join.on.clone()),
            [true, false] => {
                let on = join.on.iter().map(|(left, right)| (right.clone(), left.clone()));
                (&join.right, &join.left, join.join_type.swap(), on.collect())
            }
            _ => return Ok(None),
        };
        if !matches!(kind, Inner | Right | RightSemi | RightAnti) {
            return Ok(None);
        }
        let Some(probe) = self.probing(probe, found)? else { return Ok(None) };
        let Join { filter, join_constraint, null_equality, .. } = join.clone();
        let new = Join::try_new(build.clone(), probe.into(), on, filter, kind, join_constraint, null_equality, false)?;
        let outputs = join.schema.columns().into_iter().map(Expr::Column).collect();
        Ok(Some(project(LogicalPlan::Join(new), outputs)?))
    }
}

/// The scan of the work table.
struct Inlet {
    columns: Option<Vec<usize>>,
}
