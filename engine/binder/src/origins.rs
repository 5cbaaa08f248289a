//! Which column of which table each of a result's columns is, if it is one. Drivers ask the catalog about those.

use datafusion::common::{Column, HashMap};
use datafusion::logical_expr::{Expr, LogicalPlan};
use tarn_sources::scan::Source;
use tarn_types::catalog::Objects;

/// A table's OID, and a column's position from 1.
pub type Origin = (u32, i16);

#[recursive::recursive]
fn by_column(plan: &LogicalPlan, objects: &Objects) -> HashMap<Column, Origin> {
    let of_inputs = || plan.inputs().into_iter().flat_map(|input| by_column(input, objects)).collect::<HashMap<_, _>>();
    match plan {
        LogicalPlan::Projection(projection) => {
            let known = of_inputs();
            let origin = |expr: &Expr| {
                known.get(if let Expr::Alias(alias) = expr { &alias.expr } else { expr }.try_as_col()?).copied()
            };
            projection
                .schema
                .columns()
                .into_iter()
                .zip(&projection.expr)
                .filter_map(|(column, expr)| Some((column, origin(expr)?)))
                .collect()
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Window(_) => of_inputs(),
        _ => {
            let Some(table) =
                Source::scanned_by(plan).and_then(Source::whole_table).filter(|table| table.branch().is_some())
            else {
                return HashMap::new();
            };
            let oid = objects.usual_oid(table.name()) as u32;
            plan.schema()
                .columns()
                .into_iter()
                .take(table.schema().fields.len())
                .zip((1..=i16::MAX).map(|at| (oid, at)))
                .collect()
        }
    }
}

pub fn origins(plan: &LogicalPlan, objects: &Objects) -> Vec<Option<Origin>> {
    let known = by_column(plan, objects);
    plan.schema().columns().iter().map(|column| known.get(column).copied()).collect()
}
