//! `b <> 0 AND a / b > 1` must not divide by zero. DataFusion evaluates both sides of `AND` and `OR`
//! for whole batches, so a right side that can fail is put under a `CASE`, which does not.
//!
//! Arithmetic that can only overflow is left alone. Most filters with arithmetic could, and under a `CASE` they
//! would lose their integer kernels.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, binary_expr, lit, when};
use tarn_common::Result;
use tarn_types::function::{Failure, failure};

fn needs_guard(expr: &Expr) -> bool {
    failure(expr) == Failure::Any
}

fn has_unguarded_side(expr: &Expr) -> bool {
    matches!(expr, Expr::BinaryExpr(both) if matches!(both.op, Operator::And | Operator::Or) && needs_guard(&both.right))
}

fn guard(expr: Expr) -> DataFusionResult<Transformed<Expr>> {
    let is_unguarded = has_unguarded_side(&expr);
    match expr {
        Expr::BinaryExpr(both) if is_unguarded => {
            // The right side is NULL wherever the left one settles the result, which leaves it settled.
            let is_open = if both.op == Operator::And {
                both.left.clone().is_not_false()
            } else {
                both.left.clone().is_not_true()
            };
            if both.left.is_volatile() || needs_guard(&both.left) {
                // Repeating such a left side would run it twice, so the CASE tests it once.
                let (settled, neutral) = (both.op == Operator::Or, both.op == Operator::And);
                let unknown =
                    binary_expr(lit(datafusion::common::ScalarValue::Boolean(None)), both.op, (*both.right).clone());
                let case = datafusion::logical_expr::case(*both.left)
                    .when(lit(settled), lit(settled))
                    .when(lit(neutral), *both.right)
                    .otherwise(unknown)?;
                return Ok(Transformed::yes(case));
            }
            Ok(Transformed::yes(binary_expr(*both.left, both.op, when(is_open, *both.right).end()?)))
        }
        other => Ok(Transformed::no(other)),
    }
}

pub(crate) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let guarded = plan.transform_up(|node| {
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            if !expr.exists(|part| Ok(has_unguarded_side(part)))? {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            Ok(expr.transform_up(guard)?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(guarded?.data)
}
