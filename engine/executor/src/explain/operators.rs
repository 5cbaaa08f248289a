//! For the reference plan: matches DataFusion's operators with the nodes that they were planned from.
//!
//! Its physical rules keep a plan's shape: they never reorder joins here. But they add exchanges and sorts, split
//! aggregates and sorts in two, and move or merge projections, filters and limits. So both trees are walked from the
//! top, and each node takes the operators down to the one that does its work. A node that has none takes none.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use tarn_plan::{OpaqueExec, PlannedLeaf};

use super::nodes::Work;
use super::tree::{Kind, Step};
use super::{Explainer, names};
use crate::operators::{Probe, StreamMapExec};
use crate::pipeline::PipelineExec;

type Operator = Arc<dyn ExecutionPlan>;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Moves or counts rows, for whichever node is above it.
    Plumbing,
    Project,
    Sort,
    /// The last part of a sort.
    Merge,
    Limit,
    Filter,
    Aggregate,
    /// The last part of an aggregate.
    FinalAggregate,
    Window,
    Unnest,
    Join,
    Union,
    Leaf,
    Unknown,
}

fn role_of_node(node: &LogicalPlan) -> Role {
    match node {
        LogicalPlan::Projection(_) => Role::Project,
        LogicalPlan::Sort(_) => Role::Sort,
        LogicalPlan::Filter(_) => Role::Filter,
        LogicalPlan::Aggregate(_) => Role::Aggregate,
        LogicalPlan::Window(_) => Role::Window,
        LogicalPlan::Unnest(_) => Role::Unnest,
        LogicalPlan::Join(_) => Role::Join,
        LogicalPlan::Union(_) => Role::Union,
        LogicalPlan::Limit(_) => Role::Limit,
        _ if node.inputs().is_empty() => Role::Leaf,
        _ => Role::Unknown,
    }
}

/// By name, because an operator of ours that stands in for one of DataFusion's takes its name.
fn role_of(operator: &Operator) -> Role {
    let mode = operator.downcast_ref::<AggregateExec>().map(AggregateExec::mode);
    match operator.name() {
        _ if operator.children().is_empty() => Role::Leaf,
        _ if matches!(mode, Some(AggregateMode::Final | AggregateMode::FinalPartitioned)) => Role::FinalAggregate,
        _ if operator.is::<OpaqueExec>() || StreamMapExec::is_transparent(operator.as_ref()) => Role::Plumbing,
        "RepartitionExec" | "CoalescePartitionsExec" | "CooperativeExec" | "LocalLimitExec" => Role::Plumbing,
        "GlobalLimitExec" => Role::Limit,
        "ProjectionExec" => Role::Project,
        "SortExec" | "SortExec(TopK)" | "PartialSortExec" => Role::Sort,
        "SortPreservingMergeExec" => Role::Merge,
        "FilterExec" => Role::Filter,
        "AggregateExec" => Role::Aggregate,
        "WindowAggExec" | "BoundedWindowAggExec" | "PartitionedTopKExec" => Role::Window,
        "UnnestExec" => Role::Unnest,
        "UnionExec" | "InterleaveExec" => Role::Union,
        "HashJoinExec" | "NestedLoopJoinExec" | "CrossJoinExec" | "SortMergeJoinExec" => Role::Join,
        _ => Role::Unknown,
    }
}

/// Whether a node that looks for its operator may take one of another role on the way.
fn may_take(wanted: Role, met: Role) -> bool {
    match (wanted, met) {
        (Role::Plumbing, _) => false,
        (Role::Leaf, _) | (_, Role::Plumbing) | (Role::Aggregate, Role::FinalAggregate) => true,
        (Role::Project | Role::Limit, _) => false,
        (_, met) => matches!(met, Role::Project | Role::Sort | Role::Merge | Role::Limit | Role::Unknown),
    }
}

fn plain_name(operator: &Operator) -> String {
    operator.name().trim_end_matches("Exec").into()
}

/// The operators from `top` down to one of the `wanted` role, if there is one, and what they have done.
fn take(wanted: Role, top: &Operator) -> (Option<&Operator>, Work<'_>) {
    let mut work = Work::default();
    let mut operator = top;
    loop {
        let role = role_of(operator);
        if let Some(probe) = Probe::of(operator.as_ref()) {
            work.rows = work.rows.or(probe.rows());
            work.time += probe.time();
        }
        if role == wanted && role != Role::Plumbing {
            work.scan = operator.downcast_ref();
            work.spilled_bytes = operator.metrics().and_then(|own| own.spilled_bytes()).unwrap_or(0) as u64;
            return (Some(operator), work);
        }
        match operator.children()[..] {
            [input] if may_take(wanted, role) || role == Role::Plumbing && work.rows.is_none() => {
                work.other_operators.extend((role == Role::Unknown).then(|| plain_name(operator)));
                operator = input;
            }
            _ => return (None, Work { rows: work.rows, ..Work::default() }),
        }
    }
}

/// What a physical plan was made from, if its planner was recording.
pub(super) fn logical_plan(mut plan: &Operator) -> Option<&LogicalPlan> {
    if let Some(pipeline) = plan.downcast_ref::<PipelineExec>() {
        return pipeline.planned_from.as_ref();
    }
    loop {
        if let Some(logical) = Probe::of(plan.as_ref()).and_then(|probe| probe.planned_from.as_ref()) {
            return Some(logical);
        }
        plan = plan.children().first()?;
    }
}

fn is_sorted(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Projection(_) | LogicalPlan::Limit(_) => is_sorted(node.inputs()[0]),
        other => matches!(other, LogicalPlan::Sort(_)),
    }
}

impl Explainer<'_> {
    pub(super) fn physical(&mut self, plan: &Operator) -> Step {
        match logical_plan(plan) {
            Some(logical) if let Some(own) = plan.downcast_ref::<PipelineExec>() => {
                self.pipeline_operator(own, logical)
            }
            Some(logical) => self.node(logical, Some(plan)),
            None => Step::new(Kind::Other(plain_name(plan)), Vec::new()),
        }
    }

    /// `top` is the first operator that the nodes above have left.
    #[recursive::recursive]
    pub(super) fn node(&mut self, node: &LogicalPlan, top: Option<&Operator>) -> Step {
        let (operator, mut work) = top.map(|top| take(role_of_node(node), top)).unwrap_or_default();
        if let Some(leaf) = PlannedLeaf::of(node) {
            return self.planned_leaf(leaf, work);
        }
        let inputs = node.inputs();
        let mut rest = operator.map_or(Vec::from_iter(top), |operator| operator.children());
        rest.retain(|_| operator.is_some() || inputs.len() == 1);
        for (position, input) in inputs.into_iter().enumerate() {
            let top = rest.get(position).copied();
            let sort = top.and_then(|top| self.sort_for_window(node, top));
            work.inputs.push(sort.unwrap_or_else(|| self.node(input, top)));
        }
        self.step(node, work)
    }

    pub(super) fn planned_leaf(&mut self, leaf: &PlannedLeaf, work: Work) -> Step {
        let gathering = leaf.plan.downcast_ref::<OpaqueExec>().and_then(OpaqueExec::contents);
        match (leaf.plan.downcast_ref::<PipelineExec>(), gathering) {
            (Some(pipeline), _) => self.pipeline_operator(pipeline, &leaf.replaced),
            (_, Some(gathering)) => self.gather(gathering, work),
            _ => self.leaf_of_part(&leaf.replaced, work),
        }
    }

    /// The sort that was put under a window, with the window's input.
    fn sort_for_window(&mut self, node: &LogicalPlan, top: &Operator) -> Option<Step> {
        let LogicalPlan::Window(window) = node else { return None };
        let Expr::WindowFunction(call) = window.window_expr.first()?.clone().unalias() else { return None };
        let (operator, mut work) = take(Role::Sort, top);
        let operator = operator.filter(|_| !is_sorted(&window.input))?;
        work.inputs.push(self.node(&window.input, operator.children().first().copied()));
        let partitions = call.params.partition_by.iter().map(|key| key.clone().sort(true, false));
        let mut keys = Vec::from_iter(partitions.chain(call.params.order_by.iter().cloned()));
        keys.dedup();
        let inputs = self.facts_of_inputs(node);
        let mut step = self.sort(&keys, &names::scope(node, &inputs));
        self.finish(&mut step, inputs[0].estimate.rows, work);
        Some(step)
    }
}
