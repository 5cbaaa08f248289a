//! `EXPLAIN`: one tree of [`Step`]s, which `text` and `json` each render.
//!
//! A step is a node of the optimised logical plan, because that has the expressions and the estimates. `nodes` describes
//! one, in the user's names (`names`). What really ran it supplies the rows and the time:
//!
//! - DataFusion's operators, which `operators` matches with the nodes that they were planned from;
//! - a pipeline, whose steps remember their nodes (`pipelines`);
//! - the workers (`workers`);
//! - a plan that is run apart: a subquery, a `WITH` query or a recursion (`parts`).
//!
//! What the [`Disclosure`] withholds never enters the tree, so no rendering can show it. Nothing looks inside a fence.

mod json;
mod names;
mod nodes;
mod operators;
mod parts;
mod pipelines;
mod text;
mod tree;
mod workers;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use datafusion::logical_expr::{LogicalPlan, Sort, TableScan};
use datafusion::physical_plan::ExecutionPlan;
use tarn_optimizer::estimate::{self, Estimate};
use tarn_plan::{PlannedLeaf, Recursion};

use crate::planner::StatementPlanner;
use names::{Column, Names};

pub use tree::{Report, Step};

/// What the tree may tell.
#[derive(Clone, Copy)]
pub struct Disclosure {
    pub expressions: bool,
    pub estimates: bool,
    /// The insides of subqueries and `WITH` queries.
    pub parts: bool,
    /// Each step's columns, and whether a pipeline runs it.
    pub is_verbose: bool,
    pub has_run: bool,
    pub times: bool,
}

/// What is known of a node's rows.
struct Facts {
    estimate: Estimate,
    columns: Vec<Column>,
}

struct Explainer<'a> {
    planner: &'a StatementPlanner,
    disclosure: Disclosure,
    names: Names,
    /// By the address of the node, which the planner or `kept` keeps alive.
    facts: HashMap<usize, Rc<Facts>>,
    kept: Vec<Rc<dyn std::any::Any>>,
    /// The parts that are in the tree already. Each is there once, however often it is used.
    shown_parts: HashSet<String>,
    /// The addresses and rows of the repeated aggregates, in the order of their numbers.
    shared_results: Vec<(usize, Option<u64>)>,
}

/// The tree of `plan`, which a `planner` that [records](StatementPlanner::start_recording) has made. `written_names` are
/// the columns that the user named.
pub fn describe(
    planner: &StatementPlanner,
    plan: &Arc<dyn ExecutionPlan>,
    written_names: HashSet<String>,
    disclosure: Disclosure,
) -> Step {
    let mut explainer = Explainer {
        planner,
        disclosure,
        names: Names::new(written_names, operators::logical_plan(plan).is_none_or(names::has_several_tables)),
        facts: HashMap::new(),
        kept: Vec::new(),
        shown_parts: HashSet::new(),
        shared_results: Vec::new(),
    };
    let mut root = explainer.physical(plan);
    root.inputs.extend(explainer.parts_run_in_advance());
    root
}

impl Explainer<'_> {
    fn facts_of_inputs(&mut self, node: &LogicalPlan) -> Vec<Rc<Facts>> {
        node.inputs().into_iter().map(|input| self.facts(input)).collect()
    }

    #[recursive::recursive]
    fn facts(&mut self, node: &LogicalPlan) -> Rc<Facts> {
        let address = std::ptr::from_ref(node).addr();
        if let Some(known) = self.facts.get(&address) {
            return known.clone();
        }
        let facts = match PlannedLeaf::of(node) {
            Some(leaf) => self.facts(&leaf.replaced),
            None => {
                Recursion::of(node).into_iter().for_each(|recursion| self.names.enter(recursion));
                let inputs = self.facts_of_inputs(node);
                let mut estimate = estimate::of_node(node, inputs.iter().map(|input| input.estimate.clone()).collect());
                if let LogicalPlan::Sort(Sort { fetch, .. }) | LogicalPlan::TableScan(TableScan { fetch, .. }) = node {
                    estimate.rows = fetch.map_or(estimate.rows, |most| estimate.rows.min(most as f64));
                }
                let scope = names::scope(node, &inputs);
                let columns = self.columns_passed_on(node).unwrap_or_else(|| self.names.columns(node, &scope));
                Rc::new(Facts { estimate, columns })
            }
        };
        self.facts.insert(address, facts.clone());
        facts
    }
}
