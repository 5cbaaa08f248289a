//! Gives operands the Arrow types that DataFusion's operators expect. The binder has settled the SQL types.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{ExprSchemable, LogicalPlan};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use tarn_common::columns::as_column;
use tarn_plan::build::with_new_schema;

use super::rules::bottom_up;
use super::scope::{Scope, schema_of_inputs};

pub(crate) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(bottom_up(plan, &coerce)?.data)
}

fn coerce(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let inputs = schema_of_inputs(&node)?;
    let scope = Scope::new(&inputs);
    let names = NamePreserver::new(&node);
    let is_filter = matches!(node, LogicalPlan::Filter(_));
    let node = node.map_expressions(|expr| {
        if as_column(&expr).is_some() {
            return Ok(Transformed::no(expr));
        }
        let schema = scope.schema_for(&expr)?;
        let name = names.save(&expr);
        let expr = if is_filter { expr.cast_to(&arrow::datatypes::DataType::Boolean, schema.as_ref())? } else { expr };
        Ok(Transformed::yes(name.restore(expr.rewrite(&mut TypeCoercionRewriter::new(&schema))?.data)))
    })?;
    let may_change_types = node.transformed && !matches!(node.data, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
    let node = TypeCoercionRewriter::new(&inputs).coerce_plan(node.data)?;
    Ok(Transformed::yes(if may_change_types { with_new_schema(node)? } else { node }))
}
