//! What a planner keeps for `EXPLAIN`. For any other statement it keeps nothing, and adds nothing to the plan.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use tarn_common::Result;

use super::StatementPlanner;
use crate::operators::Probe;
use crate::pipeline::PipelineExec;

pub(super) struct Recording {
    /// Whether operators count their rows and time.
    is_measured: bool,
    parts: Vec<Part>,
}

/// A plan that has been run apart, as it was the first time.
struct Part {
    id: String,
    physical: Arc<dyn ExecutionPlan>,
    runs: u64,
}

/// What tells a part from the others, whatever values it is run with: its first column, whose name no other has.
pub(crate) fn part_id(plan: &LogicalPlan) -> String {
    let name = plan.schema().fields().first().map_or("", |field| field.name());
    match plan.inputs()[..] {
        [input] if !name.contains('#') => part_id(input),
        _ => name.into(),
    }
}

impl StatementPlanner {
    /// Has the plans that follow remember what they were made from.
    pub fn start_recording(&self, is_measured: bool) {
        *self.recording.lock() = Some(Recording { is_measured, parts: Vec::new() });
    }

    /// A part can refer back to this planner, so the parts must be dropped by hand.
    pub fn stop_recording(&self) {
        *self.recording.lock() = None;
    }

    /// A copy of `plan`, if it is recording.
    pub(super) fn to_record(&self, plan: &LogicalPlan) -> Option<LogicalPlan> {
        self.recording.lock().is_some().then(|| plan.clone())
    }

    /// For DataFusion's operators. Pipelines always count their rows and time.
    pub(super) fn recorded(
        &self,
        mut physical: Arc<dyn ExecutionPlan>,
        logical: Option<LogicalPlan>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(logical) = logical else { return Ok(physical) };
        if self.recording.lock().as_ref().is_some_and(|own| own.is_measured) {
            physical = physical.transform_up(|operator| Ok(Transformed::yes(Probe::measuring(operator))))?.data;
        }
        Ok(Probe::labelling(physical, logical))
    }

    /// Plans a part that is about to run. `id` is that of the plan as its owner holds it.
    pub(super) async fn plan_to_run(&self, id: String, optimized: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let physical = self.plan_optimized(optimized, true).await?;
        if let Some(Recording { parts, .. }) = self.recording.lock().as_mut() {
            match parts.iter_mut().find(|part| part.id == id) {
                Some(known) => known.runs += 1,
                None => parts.push(Part { id, physical: physical.clone(), runs: 1 }),
            }
        }
        Ok(physical)
    }

    /// For the pipeline that runs all the remaining rounds of a recursion's `step`.
    pub(super) fn record_kept_pipeline(&self, step: &LogicalPlan, pipeline: PipelineExec) {
        if let Some(Recording { parts, .. }) = self.recording.lock().as_mut() {
            let id = part_id(step);
            parts.retain(|part| part.id != id);
            parts.push(Part { id, physical: Arc::new(pipeline.planned_from(Some(step.clone()))), runs: 1 });
        }
    }

    /// Their ids, in the order in which they were first planned.
    pub(crate) fn recorded_parts(&self) -> Vec<String> {
        self.recording.lock().iter().flat_map(|own| &own.parts).map(|part| part.id.clone()).collect()
    }

    /// Its first plan, and how often it has run.
    pub(crate) fn recorded_part(&self, id: &str) -> Option<(Arc<dyn ExecutionPlan>, u64)> {
        let recording = self.recording.lock();
        recording.as_ref()?.parts.iter().find(|part| part.id == id).map(|part| (part.physical.clone(), part.runs))
    }

    /// For a part that will not run.
    pub(crate) fn plan_for_show(&self, optimized: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        self.interrupt.wait_for(self.plan_optimized(optimized, false))
    }
}
