//! Hides from DataFusion's simplifier the expressions that it gets wrong.

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{Case, Expr, Operator, binary_expr, lit};
use tarn_types::Typed;
use tarn_types::kernel::{can_fail, unchanged};

/// For each part of an expression. [`show_case`] undoes what needs undoing.
pub(crate) fn hide_from_simplifier(expr: Expr) -> Result<Transformed<Expr>> {
    keep_lists_apart(expr)?.transform_data(hide_case)
}

/// The subject of a test that is, or will become, a list; and whether it is `NOT IN`.
#[recursive::recursive]
fn as_list(expr: &Expr) -> Option<(&Expr, bool)> {
    match expr {
        Expr::InList(list) => Some((&list.expr, list.negated)),
        Expr::Not(inner) => as_list(inner).map(|(subject, negated)| (subject, !negated)),
        Expr::BinaryExpr(binary) => match binary.op {
            Operator::Eq | Operator::NotEq if binary.left.any_column_refs() && binary.right.any_column_refs() => None,
            Operator::Eq | Operator::NotEq if binary.right.any_column_refs() => {
                Some((&binary.right, binary.op == Operator::NotEq))
            }
            Operator::Eq | Operator::NotEq => Some((&binary.left, binary.op == Operator::NotEq)),
            Operator::And | Operator::Or if binary.left.as_literal().is_some() => as_list(&binary.right),
            Operator::And | Operator::Or if binary.right.as_literal().is_some() => as_list(&binary.left),
            Operator::And | Operator::Or => as_list(&binary.left).filter(|left| as_list(&binary.right) == Some(*left)),
            _ => None,
        },
        _ => None,
    }
}

/// DataFusion intersects two lists of values for one subject, and makes an empty result true or false, although it is
/// NULL for a NULL subject. So the second list is hidden in a kernel.
fn keep_lists_apart(expr: Expr) -> Result<Transformed<Expr>> {
    if let Expr::BinaryExpr(both) = &expr
        && matches!(both.op, Operator::And | Operator::Or)
        && let (Some(left), Some(right)) = (as_list(&both.left), as_list(&both.right))
        && left.0 == right.0
        // Two INs under OR, or two NOT INs under AND, only make a longer list.
        && [left.1, right.1] != [both.op == Operator::And; 2]
    {
        let hidden = unchanged(Typed::boolean((*both.right).clone()));
        return Ok(Transformed::yes(binary_expr((*both.left).clone(), both.op, hidden.expr)));
    }
    Ok(Transformed::no(expr))
}

/// DataFusion turns a boolean `CASE` into `AND` and `OR`, and then moves a branch away from the test that guards it.
/// It leaves `CASE true WHEN`, which means the same.
fn hide_case(mut expr: Expr) -> Result<Transformed<Expr>> {
    let Expr::Case(case @ Case { expr: None, .. }) = &mut expr else { return Ok(Transformed::no(expr)) };
    if !has_guarded_part(case) {
        return Ok(Transformed::no(expr));
    }
    case.expr = Some(lit(true).into());
    Ok(Transformed::yes(expr))
}

fn has_guarded_part(case: &Case) -> bool {
    let parts = case.when_then_expr.iter().flat_map(|(test, result)| [test, result]);
    parts.skip(1).chain(&case.else_expr).any(|part| can_fail(part))
}

pub(crate) fn show_case(mut expr: Expr) -> Result<Transformed<Expr>> {
    let Expr::Case(case) = &mut expr else { return Ok(Transformed::no(expr)) };
    let was_hidden = case.expr.take_if(|subject| **subject == lit(true)).is_some();
    Ok(Transformed::new_transformed(expr, was_hidden))
}
