//! What unnesting asks of plans and expressions.

use std::collections::BTreeSet;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Case, Expr, LogicalPlan, LogicalPlanBuilder, Unnest, lit};
use tarn_common::{Error, Result, SqlState};
use tarn_plan::build::columns;
use tarn_plan::{Subplan, SubplanKind};
use tarn_types::function::AggregateKind;
use tarn_types::kernel::can_fail;

use crate::expressions::{any_expression, replace_columns};

pub(super) fn unknown(node: &LogicalPlan) -> Error {
    SqlState::INTERNAL.error(format!("a subquery cannot be unnested from {}", node.display()))
}

/// Each once, in a fixed order.
pub(super) fn columns_in<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> BTreeSet<Column> {
    exprs.into_iter().flat_map(Expr::column_refs).cloned().collect()
}

pub(super) fn is_unit(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::EmptyRelation(own) if own.produce_one_row && own.schema.fields().is_empty())
}

pub(super) fn first_row(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(LogicalPlanBuilder::from(plan).limit(0, Some(1))?.build()?)
}

pub(super) fn unnested_from(plan: LogicalPlan, unnest: &Unnest) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Unnest(Unnest::try_new(plan.into(), unnest.exec_columns.clone(), unnest.options.clone())?))
}

/// NULL where the condition does not hold, and not evaluated there.
pub(super) fn only_if(condition: Expr, value: Expr) -> Expr {
    Expr::Case(Case::new(None, vec![(condition.into(), value.into())], None))
}

pub(super) fn if_else(condition: Expr, value: Expr, otherwise: Expr) -> Expr {
    Expr::Case(Case::new(None, vec![(condition.into(), value.into())], Some(otherwise.into())))
}

pub(super) fn is_correlated(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::Placeholder(_)))).unwrap_or(true)
}

/// Leaving out the error for a second row.
pub(super) fn fails_within(subplan: &Subplan) -> bool {
    *subplan.may_fail.get_or_init(|| subplan.plan.exists(|node| Ok(any_expression(node, may_fail))).unwrap_or(true))
}

/// Whether evaluating it for a row that the query would not evaluate it for could raise an error.
#[recursive::recursive]
pub fn may_fail(expr: &Expr) -> bool {
    // A sum has digits to spare beyond its terms'.
    if let Expr::Alias(alias) = expr
        && let Expr::AggregateFunction(call) = &*alias.expr
        && AggregateKind::of(&call.func) == Some(AggregateKind::Sum)
    {
        return call.params.args.iter().chain(call.params.filter.as_deref()).any(may_fail);
    }
    let mut subquery_fails = false;
    let without_subqueries = expr.clone().transform_down(|part| {
        let Some((subplan, arguments)) = Subplan::of(&part) else { return Ok(Transformed::no(part)) };
        subquery_fails |= arguments.iter().any(may_fail)
            || subplan.kind == SubplanKind::Scalar && subplan.plan.max_rows().is_none_or(|rows| rows > 1)
            || fails_within(subplan);
        let value = ScalarValue::try_new_null(&subplan.result)?;
        Ok(Transformed::new(lit(value), true, TreeNodeRecursion::Jump))
    });
    subquery_fails || without_subqueries.map_or(true, |rest| can_fail(&rest.data))
}

/// Looks through projections, and gives what is under them with `outputs` in its terms. It stops once an output is
/// computed, so that no expression is repeated.
pub(super) fn peel(mut plan: &LogicalPlan) -> Result<(&LogicalPlan, Vec<Expr>)> {
    let mut outputs = columns(plan);
    while let LogicalPlan::Projection(projection) = plan
        && outputs.iter().all(|output| matches!(output, Expr::Column(_) | Expr::Literal(..)))
    {
        let definitions = projection.expr.iter().map(|expr| expr.clone().unalias());
        let definitions = projection.schema.columns().into_iter().zip(definitions).collect();
        outputs = outputs.into_iter().map(|output| replace_columns(output, &definitions)).collect::<Result<_>>()?;
        plan = &projection.input;
    }
    Ok((plan, outputs))
}
