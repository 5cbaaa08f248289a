//! What the workers run. They count no rows step by step, so those steps have only estimates.

use super::Explainer;
use super::nodes::Work;
use super::tree::{Kind, Step, Value};
use crate::cluster::{FragmentOutline, FragmentRole, GatherSummary};

impl Explainer<'_> {
    pub(super) fn gather(&mut self, gathering: &GatherSummary, mut work: Work) -> Step {
        let mut step = Step::new(Kind::Gather, Vec::new());
        step.add("workers", "Workers Planned", Value::Count(gathering.workers as u64));
        work.inputs = self.on_workers(&gathering.steps);
        self.finish(&mut step, gathering.rows, work);
        step
    }

    #[recursive::recursive]
    fn on_workers(&mut self, outlines: &[FragmentOutline]) -> Vec<Step> {
        let mut steps = Vec::new();
        for outline in outlines {
            let work = Work { inputs: self.on_workers(&outline.inputs), ..Work::default() };
            let mut step = match &outline.purpose {
                FragmentRole::Node(node) => self.step(node, work),
                FragmentRole::Scan(node, files) => {
                    let mut step = self.step(node, work);
                    step.add("files", "Files Sent", Value::Count(*files));
                    step
                }
                FragmentRole::Partial(node) => {
                    let whole = self.step(node, work);
                    Step { kind: Kind::Partial(whole.kind.into()), ..whole }
                }
                FragmentRole::Broadcast => Step::new(Kind::Broadcast, work.inputs),
                FragmentRole::Shuffle => Step::new(Kind::Shuffle, work.inputs),
            };
            self.finish(&mut step, outline.rows, Work::default());
            steps.push(step);
        }
        steps
    }
}
