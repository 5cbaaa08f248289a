//! Subqueries within expressions: each is joined onto the rows, and its place is taken by the joined columns.

use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{HashMap, JoinType, ScalarValue};
use datafusion::functions::core::coalesce::CoalesceFunc;
use datafusion::functions_aggregate::expr_fn::{count, first_value, min};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Case, Expr, ExprSchemable, FetchType, LogicalPlan, LogicalPlanBuilder, Operator, SkipType, binary_expr, lit,
};
use tarn_common::Result;
use tarn_common::error::too_many_rows;
use tarn_plan::build::{columns, extended, grouped, joined, project};
use tarn_plan::{Subplan, SubplanKind};
use tarn_types::kernel::call;
use tarn_types::repeated::is_random;
use tarn_types::{SqlType, Typed};

use super::domain::{Domain, Guard, JoinedSubquery, Outer, Parameters};
use super::plans::{columns_in, first_row, is_correlated, is_unit, may_fail, only_if, peel};
use super::pull_up::Correlated;
use super::totals::as_total;
use super::{Unnester, as_correlated, calls_correlated, calls_subplan};
use crate::expressions::replace_columns;

fn as_uncorrelated_in(expr: &Expr) -> Option<(&Subplan, &Expr)> {
    let (subplan, [sought]) = Subplan::of(expr)? else { return None };
    (subplan.kind == SubplanKind::In && !is_random(sought)).then_some((subplan, sought))
}

pub(super) fn has_uncorrelated_in(predicate: &Expr) -> bool {
    split_conjunction(predicate).into_iter().any(|conjunct| as_uncorrelated_in(conjunct).is_some())
}

/// The tests of `CASE WHEN found THEN true WHEN in_doubt THEN NULL ELSE false END`, which is how `IN` is bound.
fn as_membership(expr: &Expr) -> Option<(&Expr, &Expr)> {
    let Expr::Case(Case { expr: None, when_then_expr, else_expr: Some(otherwise) }) = expr else { return None };
    let [(found, if_found), (in_doubt, if_in_doubt)] = when_then_expr.as_slice() else { return None };
    let results = [if_found, if_in_doubt, otherwise].map(|result| result.as_literal().cloned());
    (results == [Some(true), None, Some(false)].map(|value| Some(ScalarValue::Boolean(value))))
        .then_some((found, in_doubt))
}

/// Conditions that are all true just where `condition` is. A filter need not tell false from NULL.
pub(super) fn as_conjuncts(condition: Expr) -> Vec<Expr> {
    match &condition {
        Expr::Not(inner) if let Some((found, in_doubt)) = as_membership(inner) => {
            let is_never_null = Subplan::of(found).is_some_and(|(own, _)| own.kind == SubplanKind::Exists);
            let is_absent = if is_never_null { !found.clone() } else { found.clone().is_not_true() };
            vec![is_absent, in_doubt.clone().is_not_true()]
        }
        _ if let Some((found, _)) = as_membership(&condition) => vec![found.clone()],
        _ => vec![condition],
    }
}

/// Without the last steps, which cannot make a plan empty.
fn for_existence(mut plan: &LogicalPlan) -> &LogicalPlan {
    loop {
        plan = match plan {
            LogicalPlan::Projection(_) | LogicalPlan::Sort(_) | LogicalPlan::Window(_) => plan.inputs()[0],
            LogicalPlan::Aggregate(own) if !matches!(own.group_expr[..], [] | [Expr::GroupingSet(_)]) => &own.input,
            LogicalPlan::Limit(own)
                if matches!(
                    (own.get_skip_type(), own.get_fetch_type()),
                    (Ok(SkipType::Literal(0)), Ok(FetchType::Literal(Some(1..))))
                ) =>
            {
                &own.input
            }
            _ => return plan,
        }
    }
}

/// Whether the count is 1. It fails if that is more.
fn is_only_row(count: Expr) -> Expr {
    let checked = call("only_row", SqlType::Bool, [Typed::new(count, SqlType::Int8)], |a| {
        let counts = a.values::<Int64Type>(0)?;
        a.build_bool(|row| if counts[row] > 1 { Err(too_many_rows()) } else { Ok(counts[row] == 1) })
    });
    checked.expr
}

impl Unnester {
    /// Applies a condition that is `[NOT] EXISTS` or `IN` as a join. False for any other.
    pub(super) fn semi_join(&self, outer: &mut Outer, conjunct: &Expr) -> Result<bool> {
        let always = Guard::default();
        if let Some((subplan, sought)) = as_uncorrelated_in(conjunct) {
            let sought = self.unnested(outer, sought.clone(), &always)?;
            let (definition, member) = self.named("member", columns(&subplan.plan).remove(0));
            let members = project(self.rewrite(subplan.plan.clone())?, vec![definition])?;
            outer.plan = joined(outer.plan.clone(), members, JoinType::LeftSemi, vec![sought.eq(member)])?;
            return Ok(true);
        }
        let (test, kind) = match conjunct {
            Expr::Not(test) => (test.as_ref(), JoinType::LeftAnti),
            test => (test, JoinType::LeftSemi),
        };
        let Some((subplan, arguments)) = as_correlated(test).filter(|(own, _)| own.kind == SubplanKind::Exists) else {
            return Ok(false);
        };
        let arguments = self.all_unnested(outer, arguments.to_vec(), &always)?;
        let mut domain = Domain::new(self, outer, &always, subplan, &arguments);
        let rows = domain.pull_up(for_existence(&subplan.plan))?;
        let mut rows = domain.renamed(rows, &mut [])?;
        if rows.plan.schema().fields().is_empty() {
            rows.plan = self.marked(first_row(rows.plan)?)?.0;
        }
        domain.join(rows, kind)?;
        Ok(true)
    }

    fn all_unnested(&self, outer: &mut Outer, exprs: Vec<Expr>, guard: &Guard) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.unnested(outer, expr, guard)).collect()
    }

    /// As [`Self::unnested`], for a value that guards others and so is evaluated twice.
    fn unnested_test(&self, outer: &mut Outer, test: Expr, guard: &Guard) -> Result<Expr> {
        let test = self.unnested(outer, test, guard)?;
        if !is_random(&test) {
            return Ok(test);
        }
        let (definition, column) =
            self.named("drawn", guard.condition().map_or(test.clone(), |own| only_if(own, test)));
        outer.plan = extended(outer.plan.clone(), vec![definition])?;
        Ok(column)
    }

    /// `expr` without correlated subqueries. It is right for the rows that pass `guard`.
    #[recursive::recursive]
    pub(super) fn unnested(&self, outer: &mut Outer, expr: Expr, guard: &Guard) -> Result<Expr> {
        if !calls_correlated(&expr) {
            return Ok(expr);
        }
        match expr {
            _ if let Some((subplan, arguments)) = as_correlated(&expr) => {
                if let Some(known) = outer.joined.iter().find(|own| own.call == expr && guard.implies(&own.guard)) {
                    return Ok(known.value.clone());
                }
                if self.must_not_run(subplan, outer, guard)? {
                    return Ok(lit(ScalarValue::try_new_null(&subplan.result)?));
                }
                let arguments = self.all_unnested(outer, arguments.to_vec(), guard)?;
                let mut domain = Domain::new(self, outer, guard, subplan, &arguments);
                let value = match subplan.kind {
                    SubplanKind::Exists => domain.exists(&subplan.plan)?,
                    _ => domain.scalar(&subplan.plan)?,
                };
                let value = self.unnested(outer, value, guard)?;
                outer.joined.push(JoinedSubquery { call: expr, guard: guard.clone(), value: value.clone() });
                Ok(value)
            }
            Expr::Case(case) => self.case(outer, case, guard),
            Expr::BinaryExpr(both)
                if matches!(both.op, Operator::And | Operator::Or) && calls_correlated(&both.right) =>
            {
                let left = self.unnested_test(outer, *both.left, guard)?;
                let is_open =
                    if both.op == Operator::And { left.clone().is_not_false() } else { left.clone().is_not_true() };
                Ok(binary_expr(left, both.op, self.unnested(outer, *both.right, &guard.and(is_open))?))
            }
            Expr::ScalarFunction(mut call) if call.func.inner().is::<CoalesceFunc>() => {
                let mut guard = guard.clone();
                for argument in &mut call.args {
                    *argument = self.unnested_test(outer, std::mem::take(argument), &guard)?;
                    guard = guard.and(argument.clone().is_null());
                }
                Ok(Expr::ScalarFunction(call))
            }
            Expr::AggregateFunction(mut call) if let Some(filter) = call.params.filter.clone() => {
                let filter = self.unnested_test(outer, *filter, guard)?;
                call.params.filter = None;
                let Expr::AggregateFunction(mut call) =
                    self.unnested(outer, Expr::AggregateFunction(call), &guard.and(filter.clone()))?
                else {
                    tarn_common::fail!(INTERNAL, "an aggregate was unnested into something else");
                };
                for argument in call.params.args.iter_mut().filter(|argument| may_fail(argument)) {
                    *argument = only_if(filter.clone(), std::mem::take(argument));
                }
                call.params.filter = Some(filter.into());
                Ok(Expr::AggregateFunction(call))
            }
            other => Ok(other.map_children(|part| Ok(Transformed::yes(self.unnested(outer, part, guard)?)))?.data),
        }
    }

    fn case(&self, outer: &mut Outer, case: Case, guard: &Guard) -> Result<Expr> {
        let subject = case.expr.map(|subject| self.unnested_test(outer, *subject, guard)).transpose()?;
        let mut guard = guard.clone();
        let mut branches = Vec::new();
        for (test, result) in case.when_then_expr {
            let test = self.unnested_test(outer, *test, &guard)?;
            let is_taken = subject.clone().map_or(test.clone(), |subject| subject.eq(test.clone()));
            let result = self.unnested(outer, *result, &guard.and(is_taken.clone()))?;
            branches.push((test.into(), result.into()));
            guard = guard.and(is_taken.is_not_true());
        }
        let otherwise = case.else_expr.map(|result| self.unnested(outer, *result, &guard)).transpose()?;
        Ok(Expr::Case(Case::new(subject.map(Box::new), branches, otherwise.map(Box::new))))
    }
}

impl Domain<'_> {
    /// For an `EXISTS` within a subquery that also refers to the query around both, and only by equalities: its distinct
    /// keys, and the conditions that join those. Otherwise each row would have to be paired with each outer value first.
    pub(super) fn as_distinct_keys(&self, condition: &Expr) -> Option<(LogicalPlan, Vec<Expr>)> {
        let (subplan, arguments) = as_correlated(condition).filter(|(own, _)| own.kind == SubplanKind::Exists)?;
        if !is_correlated(condition) || arguments.iter().any(calls_subplan) || may_fail(condition) {
            return None;
        }
        let mut no_rows = Outer::new(LogicalPlanBuilder::empty(true).build().ok()?);
        let always = Guard::default();
        let mut nested = Domain::new(self.unnester, &mut no_rows, &always, subplan, arguments);
        // It fails if it needs a domain, whose columns those rows lack.
        let rows = nested.pull_up(for_existence(&subplan.plan)).ok()?;
        if !rows.residual.is_empty() || rows.keys.is_empty() || nested.outer.is_copied() {
            return None;
        }
        let rows = nested.with_key_columns(rows).ok()?;
        let conditions =
            rows.conditions().into_iter().map(|own| nested.for_outer_row(own).ok()).collect::<Option<_>>()?;
        let keys = rows.key_columns();
        Some((grouped(rows.plan, keys, Vec::new()).ok()?, conditions))
    }

    fn exists(&mut self, plan: &LogicalPlan) -> Result<Expr> {
        let rows = self.pull_up(for_existence(plan))?;
        let rows = match rows.is_single {
            true => rows,
            false if rows.has_inequality() => self.bind_as(rows, &Parameters::new(), JoinType::LeftSemi)?,
            false if rows.keys.is_empty() => Correlated { plan: first_row(rows.plan)?, ..rows },
            false => {
                let rows = self.partitioned(rows)?;
                let keys = rows.key_columns();
                Correlated { plan: grouped(rows.plan, keys, Vec::new())?, ..rows }
            }
        };
        let rows = self.renamed(rows, &mut [])?;
        let (plan, is_found) = self.unnester.marked(rows.plan)?;
        self.join(Correlated { plan, ..rows }, JoinType::Left)?;
        Ok(is_found)
    }

    fn scalar(&mut self, plan: &LogicalPlan) -> Result<Expr> {
        let (body, outputs) = peel(plan)?;
        if is_unit(body) || as_total(body).is_some() {
            return Ok(self.join_rows(body, outputs, JoinType::Left)?.remove(0));
        }
        let rows = self.pull_up(body)?;
        if rows.is_single {
            return Ok(self.join_pulled_up(rows, outputs, JoinType::Left)?.remove(0));
        }
        let rows = self.partitioned(rows)?;
        let (counting, matches) = self.unnester.named("rows", count(lit(1_i64)));
        let mut calls = vec![counting];
        let mut picked = HashMap::new();
        for column in columns_in(&outputs) {
            let value = Expr::Column(column.clone());
            // Any of the rows will do, and the least is found without a state for each group.
            let ty = value.get_type(rows.plan.schema())?;
            let has_least = ty.is_integer()
                || ty.is_decimal()
                || matches!(ty, DataType::Date32 | DataType::Timestamp(..) | DataType::Utf8View);
            let (picking, value) =
                self.unnester.named("value", if has_least { min(value) } else { first_value(value, Vec::new()) });
            calls.push(picking);
            picked.insert(column, value);
        }
        let keys = rows.key_columns();
        self.join(Correlated { plan: grouped(rows.plan, keys, calls)?, ..rows }, JoinType::Left)?;
        let value = self.for_outer_row(replace_columns(outputs[0].clone(), &picked)?)?;
        Ok(only_if(is_only_row(matches), value))
    }

    /// Joins the rows of `body`, and gives `outputs` over the result.
    pub(super) fn join_rows(
        &mut self,
        body: &LogicalPlan,
        mut outputs: Vec<Expr>,
        kind: JoinType,
    ) -> Result<Vec<Expr>> {
        if is_unit(body) {
            return outputs.into_iter().map(|output| self.for_outer_row(output)).collect();
        }
        let Some(total) = as_total(body) else {
            let rows = self.pull_up(body)?;
            return self.join_pulled_up(rows, outputs, kind);
        };
        let (totals, values) = self.totals(total)?;
        let totals = self.finished(totals, &mut outputs)?;
        let mut outputs =
            outputs.into_iter().map(|output| replace_columns(output, &values)).collect::<Result<Vec<_>>>()?;
        let totals = self.renamed(totals, &mut outputs)?;
        self.join(totals, JoinType::Left)?;
        outputs.into_iter().map(|output| self.for_outer_row(output)).collect()
    }

    fn join_pulled_up(&mut self, rows: Correlated, mut outputs: Vec<Expr>, kind: JoinType) -> Result<Vec<Expr>> {
        let rows = self.renamed(rows, &mut outputs)?;
        let (plan, is_found) = self.unnester.marked(rows.plan)?;
        self.join(Correlated { plan, ..rows }, kind)?;
        let padded = |output: Expr| match kind == JoinType::Inner || output.try_as_col().is_some() {
            true => output,
            false => only_if(is_found.clone(), output),
        };
        outputs.into_iter().map(|output| self.for_outer_row(padded(output))).collect()
    }
}
