//! Calls such as `set_config`, which must be made for the rows that PostgreSQL makes them for, whether or not anything
//! uses their values.

use std::sync::Arc;

use arrow::array::BooleanArray;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Expr, LogicalPlan};
use tarn_common::Result;
use tarn_plan::Subplan;
use tarn_plan::build::filtered;
use tarn_types::kernel::{as_kernel, call_volatile};
use tarn_types::{SqlType, Typed};

use super::Relation;
use super::grouping::contains;

pub(crate) fn has_effect(expr: &Expr) -> bool {
    contains(expr, |part| {
        as_kernel(part).is_some_and(|(function, _)| function.properties.has_effect)
            || Subplan::of(part).is_some_and(|(subquery, _)| computes_effect(&subquery.plan))
    })
}

/// Whether its last steps make such a call. A filter or a join needs no help to.
fn computes_effect(mut plan: &LogicalPlan) -> bool {
    loop {
        let stop_at_one =
            |expr: &Expr| Ok(if has_effect(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
        if matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) {
            return false;
        }
        if plan.apply_expressions(stop_at_one).is_ok_and(|flow| flow == TreeNodeRecursion::Stop) {
            return true;
        }
        let [input] = plan.inputs()[..] else { return false };
        plan = input;
    }
}

/// Keeps the optimiser from dropping the columns of a query that makes such a call.
pub(crate) fn with_effects_kept(relation: Relation) -> Result<Relation> {
    if !computes_effect(&relation.plan) {
        return Ok(relation);
    }
    let values = relation.columns.iter().map(|own| Typed::new(Expr::Column(own.column.clone()), own.ty.clone()));
    let always =
        call_volatile("evaluate", SqlType::Bool, values, |a| Ok(Arc::new(BooleanArray::from(vec![true; a.rows]))));
    Ok(Relation { plan: filtered(relation.plan, [always.expr])?, ..relation })
}
