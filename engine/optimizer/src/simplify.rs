//! Folds constants and simplifies expressions, with DataFusion's simplifier.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, lit};
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use tarn_common::columns::as_column;
use tarn_types::compare::join_terms;

use super::corrections::{hide_from_simplifier, show_case};
use super::expressions::any_expression;
use super::inference::is_comparison;
use super::scope::{Scope, schema_of_inputs};

pub(crate) struct Simplifier<'a> {
    config: &'a dyn OptimizerConfig,
}

/// Whether it is too plain to be worth trying. Most of a plan's expressions are.
fn is_simplest(expr: &Expr) -> bool {
    match expr {
        Expr::Column(_) | Expr::Literal(..) => true,
        Expr::Alias(alias) => is_simplest(&alias.expr),
        Expr::AggregateFunction(call) => {
            call.params.filter.is_none() && call.params.order_by.is_empty() && call.params.args.iter().all(is_simplest)
        }
        Expr::BinaryExpr(both) if is_comparison(both.op) => match (&*both.left, &*both.right) {
            (Expr::Column(left), Expr::Column(right)) => left != right,
            (Expr::Column(_), Expr::Literal(value, _)) => !value.is_null() && !matches!(value, ScalarValue::Boolean(_)),
            _ => false,
        },
        Expr::BinaryExpr(both) if both.op == Operator::And => {
            [&both.left, &both.right].iter().all(|term| term.as_literal().is_none() && is_simplest(term))
        }
        _ => false,
    }
}

fn has_conditions(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_) | LogicalPlan::TableScan(_))
}

impl<'a> Simplifier<'a> {
    pub(crate) fn new(config: &'a dyn OptimizerConfig) -> Self {
        Self { config }
    }

    /// As [`Self::node`], for the only expressions that change when filters move.
    pub(crate) fn conditions(&self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        if has_conditions(&node) { self.node(node) } else { Ok(Transformed::no(node)) }
    }

    /// Leaves its inputs as they are.
    pub(crate) fn node(&self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        if !any_expression(&node, |expr| !is_simplest(expr)) {
            return Ok(Transformed::no(node));
        }
        let inputs = schema_of_inputs(&node)?;
        let scope = Scope::new(&inputs);
        let names = NamePreserver::new(&node);
        // The sides of a join's key must keep their places.
        let may_reorder = !matches!(&node, LogicalPlan::Join(join) if !join.on.is_empty());
        let is_condition = may_reorder && has_conditions(&node);
        let named = |expr: Expr| {
            if as_column(&expr).is_some() {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            Ok(self.expr(expr, &scope, may_reorder)?.update_data(|expr| name.restore(expr)))
        };
        let mut node = node.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(named),
            _ if is_condition => self.condition(expr, &scope),
            _ => named(expr),
        })?;
        if let LogicalPlan::TableScan(scan) = &mut node.data {
            scan.filters.retain(|filter| *filter != lit(true));
        }
        Ok(node)
    }

    /// Term by term, since few terms need it. NULL is as good as false here.
    fn condition(&self, condition: Expr, scope: &Scope) -> Result<Transformed<Expr>> {
        let mut terms = Vec::new();
        let mut has_changed = false;
        for term in split_conjunction_owned(condition) {
            let term = self.expr(term, scope, true)?;
            has_changed |= term.transformed;
            match term.data.as_literal() {
                Some(ScalarValue::Boolean(Some(true))) => {}
                Some(_) => return Ok(Transformed::yes(lit(false))),
                None => terms.push(term.data),
            }
        }
        let condition = if terms.is_empty() { lit(true) } else { join_terms(terms, Operator::And) };
        Ok(Transformed::new_transformed(condition, has_changed))
    }

    fn expr(&self, expr: Expr, scope: &Scope, may_reorder: bool) -> Result<Transformed<Expr>> {
        if is_simplest(&expr) {
            return Ok(Transformed::no(expr));
        }
        let context = SimplifyContext::builder()
            .with_schema(scope.schema_for(&expr)?)
            .with_config_options(self.config.options())
            .with_query_execution_start_time(self.config.query_execution_start_time());
        let simplifier = ExprSimplifier::new(context.build()).with_canonicalize(may_reorder);
        let hidden = expr.transform_up(hide_from_simplifier)?;
        let (simplified, _) = simplifier.simplify_with_cycle_count_transformed(hidden.data)?;
        simplified.map_data(|expr| Ok(expr.transform_up(show_case)?.data))
    }
}
