//! Subqueries in `ON`.

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Join, LogicalPlan, Operator, binary_expr};
use tarn_common::Result;
use tarn_plan::Subplan;
use tarn_plan::build::{columns, filtered, grouped, joined, project};
use tarn_types::repeated::is_random;

use super::domain::{Guard, Outer, exact_key};
use super::plans::{columns_in, fails_within, may_fail};
use super::{Unnester, as_correlated, calls_correlated};
use crate::expressions::covers;

/// Whether a subquery could fail for a row that finds no partner. Its check for a second row stays in the condition.
fn is_risky(subplan: &Subplan, arguments: &[Expr]) -> bool {
    arguments.iter().any(may_fail) || fails_within(subplan)
}

impl Unnester {
    pub(super) fn join_conditions(&self, join: Join) -> Result<LogicalPlan> {
        let on = join.on.into_iter().map(|(left, right)| left.eq(right));
        let conjuncts = Vec::from_iter(on.chain(join.filter.into_iter().flat_map(split_conjunction_owned)));
        let mut sides = [join.left, join.right].map(|side| Outer::new(std::sync::Arc::unwrap_or_clone(side)));
        if join.join_type == JoinType::Inner {
            let [left, right] = sides.map(|side| side.plan);
            return match self.keyed_by_subquery([&left, &right], &conjuncts)? {
                Some(plan) => Ok(plan),
                None => self.pairs_that_pass(left, right, conjuncts),
            };
        }
        let mut rest = Vec::new();
        for conjunct in conjuncts {
            rest.push(self.unnested_on_sides(&mut sides, conjunct)?);
        }
        if rest.iter().any(calls_correlated) {
            return self.through_passing_values(sides, rest, join.join_type);
        }
        let [left, right] = sides.map(|side| side.plan);
        joined(left, right, join.join_type, rest)
    }

    /// As [`Self::keyed_by_subquery`], for `FROM a, b WHERE`.
    pub(super) fn filtered_pairs(&self, mut plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        let mut conjuncts = Vec::new();
        while let LogicalPlan::Filter(filter) = plan {
            conjuncts.splice(..0, split_conjunction_owned(filter.predicate.clone()));
            plan = &filter.input;
        }
        match plan {
            LogicalPlan::Join(join)
                if join.join_type == JoinType::Inner && join.on.is_empty() && join.filter.is_none() =>
            {
                self.keyed_by_subquery([&join.left, &join.right], &conjuncts)
            }
            _ => Ok(None),
        }
    }

    /// An inner join whose only key has subqueries of one side. They are joined onto that side, as otherwise they would be
    /// onto all pairs.
    fn keyed_by_subquery(&self, sides: [&LogicalPlan; 2], conjuncts: &[Expr]) -> Result<Option<LogicalPlan>> {
        let side_of = |expr: &Expr| sides.iter().position(|side| covers(side.schema(), expr));
        let is_unsafe =
            |part: &Expr| Ok(as_correlated(part).is_some_and(|(subplan, arguments)| is_risky(subplan, arguments)));
        let as_key = |conjunct: &Expr| {
            let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = conjunct else { return None };
            let is_key = side_of(conjunct).is_none() && !is_random(conjunct) && !conjunct.exists(is_unsafe).ok()?;
            Some([(side_of(left)?, *left.clone()), (side_of(right)?, *right.clone())]).filter(|_| is_key)
        };
        let has_plain_key = conjuncts.iter().any(|own| !calls_correlated(own) && as_key(own).is_some());
        let key = conjuncts.iter().enumerate().find_map(|(at, own)| Some((at, as_key(own)?)));
        let Some((position, operands)) = key.filter(|_| !has_plain_key) else { return Ok(None) };
        let mut rest = conjuncts.to_vec();
        rest.remove(position);
        let mut outers = Vec::new();
        for (number, side) in sides.into_iter().enumerate() {
            let own = rest.extract_if(.., |own| !own.is_volatile() && side_of(own) == Some(number));
            outers.push(Outer::new(filtered(side.clone(), own)?));
        }
        let [first, second] =
            operands.map(|(side, operand)| self.unnested(&mut outers[side], operand, &Guard::default()));
        rest.insert(0, first?.eq(second?));
        self.pairs_that_pass(outers[0].plan.clone(), outers[1].plan.clone(), rest).map(Some)
    }

    fn pairs_that_pass(&self, left: LogicalPlan, right: LogicalPlan, conjuncts: Vec<Expr>) -> Result<LogicalPlan> {
        let (correlated, plain): (Vec<_>, Vec<_>) = conjuncts.into_iter().partition(calls_correlated);
        let mut pairs = Outer::new(joined(left, right, JoinType::Inner, plain)?);
        correlated.into_iter().try_for_each(|conjunct| self.filter(&mut pairs, conjunct))?;
        Ok(pairs.plan)
    }

    /// Joins each subquery that depends on one side alone onto that side.
    fn unnested_on_sides(&self, sides: &mut [Outer; 2], conjunct: Expr) -> Result<Expr> {
        let unnested = conjunct.transform_down(|part| {
            let is_safe = as_correlated(&part).is_some_and(|(subplan, arguments)| !is_risky(subplan, arguments));
            match sides.iter_mut().find(|side| is_safe && covers(side.plan.schema(), &part)) {
                Some(side) => Ok(Transformed::yes(self.unnested(side, part, &Guard::default())?)),
                None => Ok(Transformed::no(part)),
            }
        });
        Ok(unnested?.data)
    }

    /// Finds the distinct values of both sides' columns for which the condition holds, as an inner join would. The join
    /// itself then looks those up.
    fn through_passing_values(&self, sides: [Outer; 2], conjuncts: Vec<Expr>, kind: JoinType) -> Result<LogicalPlan> {
        let [mut kept, mut other] = sides;
        let is_swapped = matches!(kind, JoinType::Right | JoinType::RightSemi | JoinType::RightAnti);
        let kind = if is_swapped { kind.swap() } else { kind };
        if is_swapped {
            std::mem::swap(&mut kept, &mut other);
        }
        let mut planner = None;
        for conjunct in &conjuncts {
            conjunct.exists(|part| {
                planner = planner.take().or_else(|| Subplan::of(part).map(|(own, _)| own.planner.clone()));
                Ok(planner.is_some())
            })?;
        }
        let Some(planner) = planner else { return joined(kept.plan, other.plan, kind, conjuncts) };
        let kept = kept.copy(&columns(&kept.plan), self, &planner)?;
        let other = other.copy(&columns(&other.plan), self, &planner)?;
        let used = columns_in(&conjuncts);
        let pairs = self.pairs_that_pass(kept.clone(), other.clone(), conjuncts)?;

        let mut definitions = Vec::new();
        let mut keys = Vec::new();
        let mut on_kept = Vec::new();
        let mut on_other = Vec::new();
        for column in used {
            let on = if kept.schema().has_column(&column) { &mut on_kept } else { &mut on_other };
            let column = Expr::Column(column);
            let value = exact_key(column.clone(), &column.get_type(pairs.schema())?)?;
            let (definition, key) = self.named("passing value", value.clone());
            on.push(binary_expr(value, Operator::IsNotDistinctFrom, key.clone()));
            definitions.push(definition);
            keys.push(key);
        }
        let (passing, is_found) = self.marked(grouped(project(pairs, definitions)?, keys, Vec::new())?)?;
        let partners =
            joined(other, passing, if kind == JoinType::Full { JoinType::Left } else { JoinType::Inner }, on_other)?;
        on_kept.push(is_found);
        joined(kept, partners, kind, on_kept)
    }
}
