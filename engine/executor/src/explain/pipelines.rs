//! A pipeline's steps. A node can take several of them, and the last of those remembers it.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::logical_expr::LogicalPlan;
use tarn_plan::PlannedLeaf;
use tarn_sources::scan::Source as TableSource;

use super::Explainer;
use super::nodes::Work;
use super::operators::logical_plan;
use super::tree::{Kind, Step, Table, Value};
use crate::pipeline::{self, Join, Meter, Pipeline, PipelineExec, SharedRows, Source, Thinning};

/// The work of a pipeline, as far as it has been followed.
enum Progress<'p> {
    /// Of a node that has yet to come.
    Open(Work<'p>),
    Done(Step),
}

impl<'p> Progress<'p> {
    fn open(self) -> Work<'p> {
        match self {
            Self::Open(work) => work,
            Self::Done(step) => Work { rows: step.rows, inputs: vec![step], is_pipelined: true, ..Work::default() },
        }
    }

    fn with(self, meter: &Meter) -> Work<'p> {
        let work = self.open();
        Work { rows: Some(meter.rows()), time: work.time + meter.time(), ..work }
    }
}

/// The table of a mark join is shown as the subquery that it is.
fn as_written_join(step: &pipeline::Step) -> Option<&Join> {
    let pipeline::Step::Join(join) = step else { return None };
    (join.kind != JoinType::RightMark).then_some(join)
}

impl Explainer<'_> {
    pub(super) fn pipeline_operator(&mut self, operator: &PipelineExec, node: &LogicalPlan) -> Step {
        self.pipeline(&operator.pipeline, node)
    }

    /// It drops the rows of `node` that a sort above would.
    fn top(&mut self, kind: Kind, count: usize, node: &LogicalPlan, work: Work) -> Step {
        let mut step = Step::new(kind, Vec::new());
        step.add("", "Limit", Value::Count(count as u64));
        let estimate = self.facts(node).estimate.rows;
        self.finish(&mut step, estimate, work);
        step
    }

    /// It gives the rows of `node`.
    fn pipeline(&mut self, pipeline: &Pipeline, node: &LogicalPlan) -> Step {
        match self.follow(pipeline, node) {
            Progress::Open(work) => self.step(node, work),
            Progress::Done(step) => step,
        }
    }

    #[recursive::recursive]
    fn follow<'p>(&mut self, pipeline: &'p Pipeline, whole: &LogicalPlan) -> Progress<'p> {
        // In the order in which they are printed, so that a part's plan is under the first use that the reader meets.
        let mut builds = Vec::new();
        for (position, (step, _)) in pipeline.steps.iter().enumerate().rev() {
            if let Some(join) = as_written_join(step) {
                let node = pipeline.node_after(position + 1).unwrap_or(whole);
                builds.push(self.pipeline(&join.build, node.inputs().first().copied().unwrap_or(node)));
            }
        }
        let mut node = pipeline.node_after(0).unwrap_or(whole);
        let source = self.source(&pipeline.source, node);
        let mut progress = self.closed(source, pipeline.node_after(0));
        for (done, (step, meter)) in (1..).zip(&pipeline.steps) {
            let mut work = progress.with(meter);
            node = pipeline.node_after(done).unwrap_or(node);
            if let pipeline::Step::Join(join) = step {
                work.inputs.splice(..0, as_written_join(step).and_then(|_| builds.pop()));
                work.time += join.meter.time();
                work.has_bounds = join.bounds.is_some();
                work.has_alternatives = !join.alternatives.is_empty();
                work.spilled_bytes += join.file.bytes();
            }
            progress = self.closed(Progress::Open(work), pipeline.node_after(done));
        }
        progress
    }

    fn closed<'p>(&mut self, progress: Progress<'p>, node: Option<&LogicalPlan>) -> Progress<'p> {
        match (progress, node) {
            (Progress::Open(work), Some(node)) => Progress::Done(self.step(node, work)),
            (other, _) => other,
        }
    }

    fn source<'p>(&mut self, source: &'p Source, node: &LogicalPlan) -> Progress<'p> {
        let own = Work { is_pipelined: true, ..Work::default() };
        match source {
            Source::Scan(scan, meter) => Progress::Open(Progress::Open(Work { scan: Some(scan), ..own }).with(meter)),
            Source::Foreign(plan, _) if logical_plan(plan).is_some() => Progress::Done(self.physical(plan)),
            Source::Foreign(plan, meter) => {
                let work = Progress::Open(Work { scan: plan.downcast_ref(), ..own }).with(meter);
                match PlannedLeaf::of(node) {
                    Some(leaf) => Progress::Done(self.planned_leaf(leaf, work)),
                    None => Progress::Open(work),
                }
            }
            Source::Sequence(sequence) => {
                let below = node.inputs().first().copied().unwrap_or(node);
                Progress::Open(self.follow(&sequence.input, below).with(&sequence.meter))
            }
            // The scan of a WITH query shows its plan.
            Source::Shared(rows) if matches!(rows.input.source, Source::Part(_)) => Progress::Open(own),
            Source::Part(_) => Progress::Open(own),
            Source::Shared(rows) => Progress::Done(self.shared(rows, node)),
            Source::Groups(groups) => {
                let mut work = self.follow(&groups.input, node).with(&groups.meter);
                work.spilled_bytes += groups.file.bytes();
                Progress::Open(work)
            }
            Source::Window(window) => {
                let below = node.inputs().first().copied().unwrap_or(node);
                let mut input = self.follow(&window.input, below);
                let top = window.top.as_ref().map(|top| match top {
                    Thinning::Top(own) => (Kind::Top, own.count, &own.meter),
                    Thinning::OfEachGroup(own) => (Kind::TopOfEachGroup, own.count, &own.meter),
                });
                if let Some((kind, count, meter)) = top {
                    input = Progress::Done(self.top(kind, count, below, input.with(meter)));
                }
                Progress::Open(Work { spilled_bytes: window.file.bytes(), ..input.with(&window.meter) })
            }
            Source::Union(parts) | Source::Append(parts) => {
                let nodes = node.inputs().into_iter().chain(std::iter::repeat(node));
                let inputs = parts.iter().zip(nodes).map(|(part, input)| self.pipeline(part, input));
                let inputs = Vec::from_iter(inputs);
                Progress::Open(Work { rows: inputs.iter().map(|input| input.rows).sum(), inputs, ..own })
            }
            Source::Metadata(_) => {
                let scanned = node.inputs().first().copied().and_then(TableSource::scanned_by);
                let table = scanned.and_then(TableSource::table_name).map(Table::from);
                let step = self.step(node, Work { rows: Some(1), ..own });
                Progress::Done(Step { kind: Kind::AggregateFromMetadata, table, ..step })
            }
        }
    }

    /// Only its first use has its input.
    fn shared(&mut self, rows: &Arc<SharedRows>, node: &LogicalPlan) -> Step {
        let address = Arc::as_ptr(rows).addr();
        let known = self.shared_results.iter().position(|(own, _)| *own == address);
        let mut inputs = Vec::new();
        let position = known.unwrap_or_else(|| {
            let input = self.pipeline(&rows.input, node);
            self.shared_results.push((address, input.rows));
            inputs.push(input);
            self.shared_results.len() - 1
        });
        let mut step = Step::new(Kind::Shared, Vec::new());
        step.add("", "Subplan Name", Value::Text(format!("result_{}", position + 1)));
        let estimate = self.facts(node).estimate.rows;
        let rows = self.shared_results[position].1;
        self.finish(&mut step, estimate, Work { inputs, rows, is_pipelined: true, ..Work::default() });
        step
    }
}
