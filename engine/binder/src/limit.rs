//! `LIMIT`, `OFFSET` and `FETCH`.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, WindowFrame, lit};
use sqlparser::ast;
use tarn_common::error::{fail, refuse_any, unsupported};
use tarn_common::{Result, SqlState};
use tarn_plan::build::{filtered, project};
use tarn_plan::{Ordered, outer_references, with_order_columns};
use tarn_types::cast::cast;
use tarn_types::coerce::is_assignable;
use tarn_types::kernel::call;
use tarn_types::window::{Over, window_only};
use tarn_types::{SqlType, Typed};

use super::expr::ExprScope;
use super::query::sorted;
use super::{Binder, Relation};

/// More than any table has, and small enough for the planner to add to an offset.
const ENDLESS: i64 = 1 << 61;

fn constant(count: &Typed) -> Option<usize> {
    count.literal_integer().map(|count| count as usize)
}

impl<'q> Binder<'q> {
    pub(crate) fn limit(
        &mut self,
        relation: Relation,
        clause: Option<&'q ast::LimitClause>,
        fetch: Option<&'q ast::Fetch>,
    ) -> Result<Relation> {
        let (limit, offset) = match clause {
            None => (None, None),
            Some(ast::LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref())
            }
            Some(other) => return Err(unsupported(other.to_string().trim())),
        };
        let skipped =
            offset.map_or(Ok(None), |offset| self.row_count(&offset.value, "OFFSET", SqlState::INVALID_OFFSET))?;
        let kept = match (limit, fetch) {
            (Some(_), Some(_)) => fail!(SYNTAX_ERROR, "multiple LIMIT clauses not allowed"),
            (_, Some(fetch)) if fetch.percent => return Err(unsupported("FETCH with PERCENT")),
            (Some(count), _) | (_, Some(ast::Fetch { quantity: Some(count), .. })) => {
                self.row_count(count, "LIMIT", SqlState::INVALID_LIMIT)?
            }
            (None, fetch) => fetch.map(|_| Typed::new(lit(1_i64), SqlType::Int8)),
        };
        let has_ties = fetch.is_some_and(|fetch| fetch.with_ties);
        if skipped.iter().chain(&kept).any(|count| count.literal().is_none()) {
            refuse_any(&[(has_ties, "WITH TIES with a count that depends on an enclosing query")])?;
            return Ok(Relation { plan: self.limit_by_row_numbers(relation.plan, skipped, kept)?, ..relation });
        }
        let skipped = skipped.as_ref().and_then(constant);
        let kept = kept.as_ref().and_then(constant);
        let (relation, kept) = match kept.filter(|count| *count > 0 && has_ties) {
            Some(count) => {
                (Relation { plan: self.with_ties(relation.plan, count + skipped.unwrap_or(0))?, ..relation }, None)
            }
            None => (relation, kept),
        };
        if skipped.is_none() && kept.is_none() {
            return Ok(relation);
        }
        Ok(Relation {
            plan: LogicalPlanBuilder::from(relation.plan).limit(skipped.unwrap_or(0), kept)?.build()?,
            ..relation
        })
    }

    /// For counts that depend on an enclosing query.
    fn limit_by_row_numbers(
        &self,
        plan: LogicalPlan,
        skipped: Option<Typed>,
        kept: Option<Typed>,
    ) -> Result<LogicalPlan> {
        let columns = plan.schema().columns().into_iter().map(Expr::Column).collect();
        let ordered = with_order_columns(&plan, &|hint| self.environment.unique_name(hint))?;
        let Ordered { plan, keys } = ordered.unwrap_or(Ordered { plan, keys: Vec::new() });
        let (numbered, number) = self.number_rows(plan, Vec::new(), keys)?;
        let skipped = skipped.map_or(lit(0_i64), |count| count.expr);
        let end = skipped.clone() + kept.map_or(lit(ENDLESS), |count| count.expr);
        let is_kept = number.expr.clone().gt(skipped).and(number.expr.clone().lt_eq(end));
        project(sorted(filtered(numbered, [is_kept])?, vec![number.expr.sort(true, false)]), columns)
    }

    /// The first `count` rows of a sorted plan, and those that tie with the last of them.
    fn with_ties(&self, plan: LogicalPlan, count: usize) -> Result<LogicalPlan> {
        match plan {
            LogicalPlan::Projection(own) => project(self.with_ties(Arc::unwrap_or_clone(own.input), count)?, own.expr),
            LogicalPlan::Sort(sort) => {
                let over = Over::new(Vec::new(), sort.expr.clone(), WindowFrame::new(Some(false)));
                let mut rank = window_only(self.context, "rank", Vec::new(), over)?.expr;
                let columns = sort.input.schema().columns();
                let ranked = self.compute_windows(Arc::unwrap_or_clone(sort.input), &mut [&mut rank])?;
                project(
                    sorted(filtered(ranked, [rank.lt_eq(lit(count as i64))])?, sort.expr),
                    columns.into_iter().map(Expr::Column).collect(),
                )
            }
            _ => fail!(SYNTAX_ERROR, "WITH TIES cannot be specified without ORDER BY clause"),
        }
    }

    /// As [`Self::row_count`], where it must be a constant.
    pub(crate) fn constant_count(
        &mut self,
        count: &'q ast::Expr,
        clause: &'static str,
        if_negative: SqlState,
    ) -> Result<Option<usize>> {
        let refusal = || unsupported(format!("{clause} with a count that depends on an enclosing query"));
        self.row_count(count, clause, if_negative)?.map(|count| constant(&count).ok_or_else(refusal)).transpose()
    }

    /// `None` for a constant NULL, which means no limit.
    fn row_count(
        &mut self,
        count: &'q ast::Expr,
        clause: &'static str,
        if_negative: SqlState,
    ) -> Result<Option<Typed>> {
        let count = self.expr(count, &ExprScope::plain(&[], clause))?;
        if !is_assignable(&count.ty, &SqlType::Int8) {
            fail!(TYPE_MISMATCH, "argument of {clause} must be type bigint, not type {}", count.ty.name());
        }
        let mut count = cast(self.context, count, &SqlType::Int8)?;
        if count.literal().is_none() && self.environment.parameters.values.is_some() {
            let plan = project(Relation::unit()?.plan, vec![count.expr.clone().alias("count")])?;
            if outer_references(&plan)?.is_empty()
                && let Some(row) = self.context.interrupt.wait_for(self.environment.first_row(plan))?
            {
                count.expr = lit(ScalarValue::try_from_array(row.column(0), 0)?);
            }
        }
        if count.literal().map_or(self.environment.parameters.values.is_none(), ScalarValue::is_null) {
            return Ok(None);
        }
        let if_null = if if_negative == SqlState::INVALID_OFFSET { 0 } else { ENDLESS };
        let checked = move |count: Option<i64>| match count.unwrap_or(if_null) {
            ..0 => Err(if_negative.error(format!("{clause} must not be negative"))),
            count => Ok(count.min(ENDLESS)),
        };
        if let Some(count) = count.literal_integer() {
            return Ok(Some(Typed::new(lit(checked(Some(count as i64))?), SqlType::Int8)));
        }
        Ok(Some(call(clause, SqlType::Int8, [count], move |a| {
            let counts = a.array(0)?;
            Ok(Arc::new(counts.as_primitive::<Int64Type>().iter().map(checked).collect::<Result<Int64Array>>()?))
        })))
    }
}
