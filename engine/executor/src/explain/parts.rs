//! The plans that run apart from the main one: subqueries, `WITH` queries and recursions. Each is shown under its first use.

use std::rc::Rc;
use std::time::Duration;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::DefaultTableSource;
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDFImpl, TableScan};
use tarn_plan::{NumberedRows, Recursion, SharedResult, Subplan, outer_references};

use super::Explainer;
use super::names::{Column, Scope};
use super::nodes::Work;
use super::tree::{Kind, Step, Value};
use crate::planner::part_id;

pub(super) fn provider<T: TableProvider>(scan: &TableScan) -> Option<&T> {
    scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
}

/// Each with its arguments.
pub(super) fn subplans_in(exprs: &[Expr]) -> Vec<(&Subplan, &[Expr])> {
    let mut found = Vec::new();
    for expr in exprs {
        let _ = expr.apply(|part| {
            found.extend(Subplan::of(part));
            Ok(TreeNodeRecursion::Continue)
        });
    }
    found
}

impl Explainer<'_> {
    /// Those in `exprs` that are not in the tree yet.
    pub(super) fn subqueries(&mut self, exprs: &[Expr], scope: &Scope) -> Vec<Step> {
        let mut steps = Vec::new();
        for (subplan, arguments) in subplans_in(exprs) {
            if !self.shown_parts.insert(subplan.name().into()) {
                continue;
            }
            for (parameter, argument) in subplan.parameters.iter().zip(arguments) {
                let value = self.names.resolved(argument, scope);
                self.names.outer.insert(parameter.clone(), value);
            }
            let kind = if subplan.parameters.is_empty() { Kind::Subquery } else { Kind::SubqueryForEachRow };
            self.names.subquery(subplan.name());
            let plan = self.part(&subplan.plan, false);
            steps.push(self.subquery(kind, subplan.name(), plan));
        }
        steps
    }

    fn subquery(&mut self, kind: Kind, id: &str, plan: Option<Step>) -> Step {
        let mut step = Step::new(kind, Vec::from_iter(plan));
        step.add("", "Subplan Name", Value::Text(self.names.subquery(id)));
        if let Some(input) = step.inputs.first() {
            step.estimated_rows = input.estimated_rows;
            step.rows = input.rows;
            step.time = input.time.map(|_| Duration::ZERO);
        }
        step
    }

    /// The subqueries that ran while the statement was planned, and left only their values in it.
    pub(super) fn parts_run_in_advance(&mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        for id in self.planner.recorded_parts() {
            if self.disclosure.has_run && self.shown_parts.insert(id.clone()) {
                let plan = self.part_as_run(&id);
                steps.push(self.subquery(Kind::Subquery, &id, plan));
            }
        }
        steps
    }

    /// For a reader of rows that the optimiser has shared, and the user has not named: they keep the names that they had.
    pub(super) fn columns_passed_on(&mut self, node: &LogicalPlan) -> Option<Vec<Column>> {
        let LogicalPlan::TableScan(scan) = node else { return None };
        let shared = SharedResult::scanned_by(scan)?;
        let fields = scan.projected_schema.fields();
        if fields.iter().all(|field| self.names.is_written(field.name())) {
            return None;
        }
        let inside = self.facts(&shared.plan);
        let schema = shared.schema();
        fields.iter().map(|field| inside.columns.get(schema.index_of(field.name()).ok()?).cloned()).collect()
    }

    /// `None` unless it reads a `WITH` query, or a recursion's last round.
    pub(super) fn scan_of_part(&mut self, scan: &TableScan, work: &mut Work) -> Option<Step> {
        work.inputs.extend(provider::<NumberedRows>(scan).and_then(|rows| self.part(&rows.plan, false)));
        let (kind, name) = match (SharedResult::scanned_by(scan), self.names.recursion_of(scan)) {
            (Some(shared), _) => {
                work.inputs.extend(self.part(&shared.plan, shared.is_optimized));
                (Kind::With, shared.name.clone())
            }
            (_, name) => (Kind::LastRound, name?.to_owned()),
        };
        let mut step = Step::new(kind, Vec::new());
        step.add("", "CTE Name", Value::Text(name));
        Some(step)
    }

    /// A leaf that stands for `node`, which is a recursion or a piece of one.
    pub(super) fn leaf_of_part(&mut self, node: &LogicalPlan, mut work: Work) -> Step {
        if Recursion::of(node).is_some() {
            self.facts(node);
            work.inputs = node.inputs().into_iter().filter_map(|term| self.part(term, true)).collect();
            return self.step(node, work);
        }
        // It only marks where a round's rows enter a pipeline.
        if matches!(node, LogicalPlan::TableScan(scan) if self.names.recursion_of(scan).is_some()) {
            return self.step(node, Work::default());
        }
        work.inputs.extend(self.part(node, true));
        let mut step = Step::new(Kind::Shared, Vec::new());
        let estimate = self.facts(node).estimate.rows;
        self.finish(&mut step, estimate, work);
        step
    }

    /// `None` if it is hidden, or in the tree already.
    fn part(&mut self, plan: &LogicalPlan, is_optimized: bool) -> Option<Step> {
        let id = part_id(plan);
        (self.disclosure.parts && self.shown_parts.insert(id.clone())).then_some(())?;
        if let Some(step) = self.part_as_run(&id) {
            return Some(step);
        }
        // A plan as it is bound can hold a mask that the statement never uses.
        let optimized = if is_optimized { plan.clone() } else { self.planner.optimize(plan.clone(), false).ok()? };
        // Planning a part that a run has not needed would charge it to the budget.
        let may_plan = !self.disclosure.has_run && outer_references(&optimized).is_ok_and(|outer| outer.is_empty());
        if may_plan && let Ok(physical) = self.planner.plan_for_show(optimized.clone()) {
            self.kept.push(Rc::new(physical.clone()));
            return Some(self.physical(&physical));
        }
        let optimized = Rc::new(optimized);
        self.kept.push(optimized.clone());
        Some(self.node(&optimized, None))
    }

    fn part_as_run(&mut self, id: &str) -> Option<Step> {
        let (physical, runs) = self.planner.recorded_part(id).filter(|_| self.disclosure.has_run)?;
        let mut step = self.physical(&physical);
        if runs > 1 {
            step.add("first_of_runs", "Actual Loops", Value::Count(runs));
        }
        Some(step)
    }
}
