//! What several rewrites ask of expressions.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, HashMap};
use datafusion::logical_expr::{Expr, LogicalPlan};
use tarn_common::Result;

pub(crate) fn covers(schema: &DFSchema, expr: &Expr) -> bool {
    expr.column_refs().iter().all(|column| schema.has_column(column))
}

pub(crate) fn any_expression(node: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> bool {
    let next = |expr: &Expr| Ok(if test(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    node.apply_expressions(next).is_ok_and(|flow| flow == TreeNodeRecursion::Stop)
}

pub(crate) fn replace_columns(expr: Expr, values: &HashMap<Column, Expr>) -> Result<Expr> {
    let replace = |part: Expr| {
        let value = part.try_as_col().and_then(|column| values.get(column)).cloned();
        Ok(value.map_or(Transformed::no(part), Transformed::yes))
    };
    Ok(expr.transform_up(replace)?.data)
}
