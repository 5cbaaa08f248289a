//! An uncorrelated `IN` as a mark join, which all threads build. The join adds a column with the verdict, which takes the
//! place of the subquery's call.
//!
//! The join computes the sought value for every row. So under a `CASE`, `AND` or `OR`, a call that can fail stays a call.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, JoinType};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, ident};
use tarn_common::Result;
use tarn_expression::Expression;
use tarn_optimizer::may_fail;
use tarn_plan::Subplan;

use super::order::has_order;
use super::pipelines::{PipelinePlanner, types};
use crate::pipeline::{Join, Pipeline, Source, Step};

/// A plan's rows, with the marks so far after their own columns.
pub(super) struct Marked<'a> {
    plan: &'a LogicalPlan,
    pub pipeline: Pipeline,
    pub schema: DFSchemaRef,
    /// Each call, with its mark.
    marks: Vec<(Expr, Expr)>,
}

/// Without the steps that every row goes through.
fn unguarded(expr: &Expr) -> &Expr {
    match expr {
        Expr::Alias(alias) => unguarded(&alias.expr),
        Expr::Not(inner) | Expr::IsTrue(inner) | Expr::IsNotTrue(inner) | Expr::IsFalse(inner) => unguarded(inner),
        other => other,
    }
}

impl<'a> Marked<'a> {
    pub(super) fn new(pipeline: Pipeline, plan: &'a LogicalPlan) -> Self {
        Self { plan, pipeline, schema: plan.schema().clone(), marks: Vec::new() }
    }

    /// `exprs` with marks for the calls that can have one.
    pub(super) fn answer<'e>(&mut self, planner: &PipelinePlanner, exprs: &'e [Expr]) -> Result<Cow<'e, [Expr]>> {
        // A join that spills loses the order of its rows.
        if !exprs.iter().any(Expr::is_volatile) || has_order(self.plan) {
            return Ok(exprs.into());
        }
        let answered = exprs.iter().map(|expr| {
            let marked = expr.clone().transform_up(|part| {
                let may_run = Subplan::of(&part).is_some() && (part == *unguarded(expr) || !may_fail(&part));
                let mark = if may_run { self.mark(planner, &part)? } else { None };
                Ok(mark.map_or(Transformed::no(part), Transformed::yes))
            });
            Ok(marked?.data)
        });
        answered.collect()
    }

    fn mark(&mut self, planner: &PipelinePlanner, call: &Expr) -> Result<Option<Expr>> {
        let Some((subplan, [sought])) = Subplan::of(call) else { return Ok(None) };
        if let Some((_, mark)) = self.marks.iter().find(|(known, _)| known == call) {
            return Ok(Some(mark.clone()));
        }
        let ty = sought.get_type(&self.schema)?;
        let members = types(subplan.plan.schema());
        let is_key = !sought.is_volatile() && members == [ty.clone()];
        let Some(planning) = is_key.then(|| subplan.members_to_join()).flatten() else { return Ok(None) };

        let key = (Expression::column(0), Expression::new(sought, &self.schema, planner.state)?, ty);
        let build = Pipeline::new(Source::Part(planning));
        let join = Join::new(JoinType::RightMark, build, [members, types(&self.schema)], vec![key]);
        self.pipeline.steps.push((Step::Join(join.into()), Default::default()));
        let name = format!("mark {}", self.schema.fields().len());
        let mark = DFSchema::from_unqualified_fields(
            [Arc::new(Field::new(&name, DataType::Boolean, true))].into(),
            Default::default(),
        )?;
        self.schema = self.schema.join(&mark)?.into();
        Ok(Some(self.marks.push_mut((call.clone(), ident(name))).1.clone()))
    }

    pub(super) fn without_marks(self) -> Pipeline {
        let own = self.plan.schema().fields().len();
        match self.schema.fields().len() > own {
            true => self.pipeline.then(Step::Project((0..own).map(Expression::column).collect())),
            false => self.pipeline,
        }
    }
}
