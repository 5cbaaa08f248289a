//! General unnesting: every correlated subquery and `LATERAL` becomes joins (Neumann and Kemper, *Unnesting Arbitrary
//! Queries*, 2015; Neumann, *Improving Unnesting of Complex Queries*, 2025).
//!
//! A subquery is bound as a [`Subplan`], in which placeholders stand for the outer values. Unnesting takes the outermost
//! first, so the outer rows are always those of an ordinary plan.
//!
//! ```text
//!   outer rows ── join on the conditions ── the subquery, with those conditions pulled up (`pull_up`)
//!        │                                        │ only where an operator needs the outer values themselves
//!        └────── distinct values (`domain`) ──────┘
//! ```
//!
//! The invariant is that nothing which can fail is evaluated for outer values that the query would not have run the
//! subquery for. So the domain leaves out the rows that a `CASE`, `AND` or `OR` keeps from it, and the select list and
//! the check for a second row stay where the subquery stood (`expressions`). A part that uses no outer value runs
//! only if some row gets that far (`unreached`).
//!
//! The binder gives every column a name of its own, so both sides' columns can share a schema.

mod domain;
mod expressions;
mod filters;
mod join_conditions;
mod lateral;
mod plans;
mod pull_up;
mod recursion;
mod totals;
mod unreached;

use std::cell::Cell;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Sort, Window};
use tarn_common::Result;
use tarn_plan::build::{extended, filtered, narrowed, project};
use tarn_plan::{DependentJoin, Ordered, Subplan, with_order_columns};

use crate::expressions::any_expression;
use domain::{Guard, Outer};
pub use plans::may_fail;

/// Bounds the planning of subqueries that are nested very deeply.
const MOST_NEW_COLUMNS: usize = 20_000;

/// If the plan `will_run`, some guards are tried now.
pub(crate) fn rewrite(plan: LogicalPlan, will_run: bool) -> Result<LogicalPlan> {
    Unnester { will_run, last_number: Cell::new(0) }.rewrite(plan)
}

struct Unnester {
    will_run: bool,
    last_number: Cell<usize>,
}

/// The subquery that `expr` calls and its arguments, if it would otherwise run again for each outer value.
fn as_correlated(expr: &Expr) -> Option<(&Subplan, &[Expr])> {
    Subplan::of(expr).filter(|(subplan, _)| subplan.is_unnestable())
}

fn calls_correlated(expr: &Expr) -> bool {
    expr.exists(|part| Ok(as_correlated(part).is_some())).unwrap_or(true)
}

fn calls_subplan(expr: &Expr) -> bool {
    expr.exists(|part| Ok(Subplan::of(part).is_some())).unwrap_or(true)
}

fn has_correlated(node: &LogicalPlan) -> bool {
    any_expression(node, calls_correlated)
}

impl Unnester {
    /// The binder's numbers never start with a zero.
    fn new_name(&self, hint: &str) -> String {
        self.last_number.set(self.last_number.get() + 1);
        format!("{hint}#0{}", self.last_number.get())
    }

    fn rewrite(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if self.last_number.get() > MOST_NEW_COLUMNS {
            return Err(tarn_common::too_deep());
        }
        let plan = filters::push_below_subqueries(plan)?;
        Ok(plan.transform_up(|node| Ok(self.rewrite_node(node)?))?.data)
    }

    fn rewrite_node(&self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let may_be_semi_join =
            matches!(&node, LogicalPlan::Filter(filter) if expressions::has_uncorrelated_in(&filter.predicate));
        if !may_be_semi_join && !has_correlated(&node) {
            return Ok(Transformed::no(node));
        }
        let wanted = node.schema().clone();
        let plan = match node {
            LogicalPlan::Join(join) => self.join_conditions(join)?,
            _ if let Some(join) = DependentJoin::of(&node) => self.lateral(join)?,
            LogicalPlan::Filter(_) if let Some(plan) = self.filtered_pairs(&node)? => plan,
            LogicalPlan::Filter(filter) => {
                self.in_order(&filter.input, |outer| self.filter(outer, filter.predicate.clone()))?
            }
            LogicalPlan::Projection(projection) => {
                let mut exprs = Vec::new();
                let names = NamePreserver::new_for_projection();
                let input = self.in_order(&projection.input, |outer| {
                    for expr in &projection.expr {
                        exprs.push(names.save(expr).restore(self.unnested(outer, expr.clone(), &Guard::default())?));
                    }
                    Ok(())
                })?;
                project(input, exprs)?
            }
            other => self.over_joined_input(other)?,
        };
        Ok(Transformed::yes(narrowed(plan, &wanted)?))
    }

    /// Joins subqueries onto `input`. A join loses the order of the rows, so that is restored.
    fn in_order(&self, input: &LogicalPlan, join: impl FnOnce(&mut Outer) -> Result<()>) -> Result<LogicalPlan> {
        let ordered = with_order_columns(input, &|hint| self.new_name(hint))?;
        let Ordered { plan, keys } = ordered.unwrap_or_else(|| Ordered { plan: input.clone(), keys: Vec::new() });
        let mut outer = Outer::new(plan);
        join(&mut outer)?;
        Ok(match keys.is_empty() {
            true => outer.plan,
            false => LogicalPlan::Sort(Sort { expr: keys, input: outer.plan.into(), fetch: None }),
        })
    }

    /// As in PostgreSQL, the conditions without a subquery come first.
    fn filter(&self, outer: &mut Outer, predicate: Expr) -> Result<()> {
        let (with_subplans, plain): (Vec<_>, Vec<_>) =
            split_conjunction_owned(predicate).into_iter().partition(calls_subplan);
        *outer = Outer::new(filtered(outer.plan.clone(), plain)?);
        let mut conjuncts = Vec::from_iter(with_subplans.into_iter().flat_map(expressions::as_conjuncts));
        // Those that stay as they are come first too, because they make the domains smaller.
        conjuncts.sort_by_key(|conjunct| calls_correlated(conjunct) || expressions::has_uncorrelated_in(conjunct));
        for conjunct in conjuncts {
            if !self.semi_join(outer, &conjunct)? {
                let conjunct = self.unnested(outer, conjunct, &Guard::default())?;
                outer.plan = filtered(outer.plan.clone(), vec![conjunct])?;
            }
            *outer = Outer::new(outer.plan.clone());
        }
        Ok(())
    }

    /// For a sort, an aggregate or a window.
    fn over_joined_input(&self, node: LogicalPlan) -> Result<LogicalPlan> {
        let mut outer = Outer::new(node.inputs()[0].clone());
        let names = NamePreserver::new(&node);
        let node = node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(Transformed::yes(name.restore(self.unnested(&mut outer, expr, &Guard::default())?)))
        })?;
        let input = outer.plan.into();
        Ok(match node.data {
            LogicalPlan::Aggregate(own) => {
                LogicalPlan::Aggregate(Aggregate::try_new(input, own.group_expr, own.aggr_expr)?)
            }
            LogicalPlan::Window(own) => LogicalPlan::Window(Window::try_new(own.window_expr, input)?),
            LogicalPlan::Sort(own) => LogicalPlan::Sort(Sort { input, ..own }),
            other => return Err(plans::unknown(&other)),
        })
    }

    /// `plan` with a column that is true, so that an outer join's padding can be told from a row.
    fn marked(&self, plan: LogicalPlan) -> Result<(LogicalPlan, Expr)> {
        let (definition, column) = self.named("found", datafusion::logical_expr::lit(true));
        Ok((extended(plan, vec![definition])?, column.is_not_null()))
    }

    /// `expr` under a new name, and the column of that name.
    fn named(&self, hint: &str, expr: Expr) -> (Expr, Expr) {
        let name = self.new_name(hint);
        (expr.alias(&name), datafusion::logical_expr::ident(name))
    }
}
