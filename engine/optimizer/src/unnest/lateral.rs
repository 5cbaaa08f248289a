//! `LATERAL`

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan, Union};
use tarn_common::Result;
use tarn_plan::DependentJoin;
use tarn_plan::build::{columns, extended, filtered, project};

use super::Unnester;
use super::domain::{Domain, Guard, Outer};
use super::plans::{is_unit, peel, unknown, unnested_from};

/// Whether it reads no table and treats each row by itself, as `VALUES` and set-returning functions do.
fn is_row_by_row(plan: &LogicalPlan) -> Result<bool> {
    use LogicalPlan::{Filter, Projection, Union, Unnest};
    Ok(!plan.exists(|node| Ok(!matches!(node, Filter(_) | Projection(_) | Union(_) | Unnest(_)) && !is_unit(node)))?)
}

impl Unnester {
    pub(super) fn lateral(&self, join: &DependentJoin) -> Result<LogicalPlan> {
        let (subplan, arguments) = join.subplan()?;
        let mut outer = Outer::new((*join.input).clone());
        let always = Guard::default();
        let mut domain = Domain::new(self, &mut outer, &always, subplan, arguments);
        if join.kind == JoinType::Inner && is_row_by_row(&subplan.plan)? {
            if subplan.plan.exists(|node| Ok(matches!(node, LogicalPlan::Union(_))))? {
                domain.outer_copy()?;
            }
            return self.rewrite(domain.over_outer_rows(&subplan.plan)?);
        }
        let (body, outputs) = peel(&subplan.plan)?;
        let outputs = domain.join_rows(body, outputs, join.kind)?;
        let mut exprs = Vec::new();
        for (output, column) in outputs.into_iter().zip(subplan.plan.schema().columns()) {
            exprs.push(self.unnested(&mut outer, output, &always)?.alias_qualified(column.relation, column.name));
        }
        extended(outer.plan, exprs)
    }
}

impl Domain<'_> {
    /// A plan that [`is_row_by_row`], with the outer rows in the place of its one empty row. That needs no join.
    #[recursive::recursive]
    fn over_outer_rows(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let outer = &self.outer.plan;
        match plan {
            _ if is_unit(plan) => Ok(outer.clone()),
            LogicalPlan::Filter(own) => {
                filtered(self.over_outer_rows(&own.input)?, vec![self.for_outer_row(own.predicate.clone())?])
            }
            LogicalPlan::Unnest(own) => unnested_from(self.over_outer_rows(&own.input)?, own),
            LogicalPlan::Projection(own) => {
                let exprs = own.expr.iter().map(|expr| self.for_outer_row(expr.clone()));
                project(
                    self.over_outer_rows(&own.input)?,
                    columns(outer).into_iter().map(Ok).chain(exprs).collect::<Result<_>>()?,
                )
            }
            LogicalPlan::Union(own) => {
                // A union's columns belong to no table, so the outer ones pass through it under new names.
                let renames =
                    Vec::from_iter(columns(outer).into_iter().map(|column| self.unnester.named("outer value", column)));
                let branches = own.inputs.iter().map(|input| {
                    let exprs = renames.iter().map(|(definition, _)| definition.clone()).chain(columns(input));
                    project(self.over_outer_rows(input)?, exprs.collect()).map(Arc::new)
                });
                let all = LogicalPlan::Union(Union::try_new_with_loose_types(branches.collect::<Result<_>>()?)?);
                let restored = renames.into_iter().zip(outer.schema().columns());
                let restored =
                    restored.map(|((_, renamed), own)| Expr::alias_qualified(renamed, own.relation, own.name));
                project(all, restored.chain(columns(plan)).collect())
            }
            other => Err(unknown(other)),
        }
    }
}
