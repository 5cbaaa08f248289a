//! Tells a join's hash keys and range keys from its other conditions.
//!
//! Any `=` or `IS NOT DISTINCT FROM` with one input on each side is a key. DataFusion's join has one rule for NULL
//! for all its keys, so where both kinds meet, the null-safe ones stay in its filter. Pipelines hash on both.

use std::cell::LazyCell;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, HashSet, JoinConstraint, JoinType, NullEquality};
use datafusion::logical_expr::expr::{Case, InList};
use datafusion::logical_expr::utils::{can_hash, conjunction, split_binary, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Join, LogicalPlan, Operator, binary_expr};
use tarn_common::Result;
use tarn_types::compare::join_terms;
use tarn_types::kernel::can_fail;

pub struct HashKey {
    pub left: Expr,
    pub right: Expr,
    /// `IS NOT DISTINCT FROM`
    pub nulls_match: bool,
}

impl HashKey {
    fn into_condition(self) -> Expr {
        binary_expr(self.left, if self.nulls_match { Operator::IsNotDistinctFrom } else { Operator::Eq }, self.right)
    }
}

/// An inequality with one input on each side.
#[derive(Clone)]
pub struct RangeKey {
    pub left: Expr,
    pub right: Expr,
    pub is_strict: bool,
}

/// The operands of `=` or `IS NOT DISTINCT FROM`, and whether it is the latter.
pub(crate) fn as_equality(condition: &Expr) -> Option<(&Expr, &Expr, bool)> {
    let Expr::BinaryExpr(both) = condition else { return None };
    let nulls_match = both.op == Operator::IsNotDistinctFrom;
    (nulls_match || both.op == Operator::Eq).then_some((&both.left, &both.right, nulls_match))
}

/// Whether it matters which rows it is computed for.
pub(crate) fn is_sensitive(expr: &Expr) -> bool {
    can_fail(expr) || expr.is_volatile()
}

fn declared_keys(join: &Join) -> impl Iterator<Item = HashKey> {
    let nulls_match = join.null_equality == NullEquality::NullEqualsNull;
    join.on.iter().cloned().map(move |(left, right)| HashKey { left, right, nulls_match })
}

/// All that a pair of rows must pass.
pub(crate) fn conditions_of(join: &Join) -> Vec<Expr> {
    let keys = declared_keys(join).map(HashKey::into_condition);
    keys.chain(join.filter.iter().flat_map(split_conjunction).cloned()).collect()
}

fn is_over(expr: &Expr, columns: &HashSet<Column>) -> bool {
    expr.any_column_refs() && expr.column_refs().into_iter().all(|column| columns.contains(column))
}

/// A key is computed for every row of its input, so one that may fail waits for the `earlier` conditions on that input.
fn guarded(key: &Expr, earlier: &[Expr], columns: &HashSet<Column>) -> Expr {
    let guards = earlier.iter().filter(|condition| is_over(condition, columns) && !condition.is_volatile());
    match can_fail(key).then(|| conjunction(guards.cloned())).flatten() {
        Some(guard) => Expr::Case(Case::new(None, vec![(guard.into(), key.clone().into())], None)),
        None => key.clone(),
    }
}

fn as_key(join: &Join, equality: (&Expr, &Expr, bool), sides: &[HashSet<Column>; 2]) -> Option<HashKey> {
    let (first, second, nulls_match) = equality;
    let splits = |(left, right): &(&Expr, &Expr)| is_over(left, &sides[0]) && is_over(right, &sides[1]);
    let (left, right) = [(first, second), (second, first)].into_iter().find(splits)?;
    left.get_type(join.left.schema()).ok().filter(can_hash)?;
    Some(HashKey { left: left.clone(), right: right.clone(), nulls_match })
}

/// For the first of `conditions` that is an `OR` whose every term has keys: those of each term.
pub fn alternative_keys(join: &Join, conditions: &[Expr]) -> Vec<Vec<HashKey>> {
    /// Each has an index of its own.
    const MOST_TERMS: usize = 16;
    let sides = LazyCell::new(|| [&join.left, &join.right].map(|side| HashSet::from_iter(side.schema().columns())));
    let keys_of = |term: &Expr| match term {
        Expr::InList(InList { expr, list, negated: false }) => {
            list.iter().map(|item| Vec::from_iter(as_key(join, (expr, item, false), &sides))).collect()
        }
        _ => {
            let equalities = split_conjunction(term).into_iter().filter_map(as_equality);
            vec![Vec::from_iter(equalities.filter_map(|own| as_key(join, own, &sides)))]
        }
    };
    let steady = conditions.iter().filter(|condition| !condition.is_volatile());
    let mut all =
        steady.map(|condition| Vec::from_iter(split_binary(condition, Operator::Or).into_iter().flat_map(keys_of)));
    all.find(|terms| terms.len() <= MOST_TERMS && terms.iter().all(|keys| !keys.is_empty())).unwrap_or_default()
}

/// The join's keys, and its other conditions in their order.
pub fn hash_keys(join: &Join) -> (Vec<HashKey>, Vec<Expr>) {
    let mut keys = Vec::from_iter(declared_keys(join));
    let mut others = Vec::new();
    let sides = LazyCell::new(|| [&join.left, &join.right].map(|side| HashSet::from_iter(side.schema().columns())));
    for condition in join.filter.iter().flat_map(split_conjunction) {
        let key = as_equality(condition).filter(|_| !join.null_aware).and_then(|own| as_key(join, own, &sides));
        let key = key.map(|key| HashKey {
            left: guarded(&key.left, &others, &sides[0]),
            right: guarded(&key.right, &others, &sides[1]),
            ..key
        });
        match key {
            Some(key) => keys.push(key),
            None => others.push(condition.clone()),
        }
    }
    (keys, others)
}

/// Of these `conditions`, one that bounds a value of the left input from above, and one that does from below.
pub fn range_keys(join: &Join, conditions: &[Expr], is_supported: fn(&DataType) -> bool) -> [Option<RangeKey>; 2] {
    let sides = LazyCell::new(|| [&join.left, &join.right].map(|side| HashSet::from_iter(side.schema().columns())));
    let as_bound = |condition: &Expr| {
        let Expr::BinaryExpr(BinaryExpr { left: first, op, right: second }) = condition else { return None };
        let (lesser, greater) = match op {
            Operator::Lt | Operator::LtEq => (first, second),
            Operator::Gt | Operator::GtEq => (second, first),
            _ => return None,
        };
        let is_upper = is_over(lesser, &sides[0]);
        let (left, right) = if is_upper { (lesser, greater) } else { (greater, lesser) };
        (is_over(left, &sides[0]) && is_over(right, &sides[1]) && !condition.is_volatile()).then_some(())?;
        let ty = left.get_type(join.left.schema()).ok().filter(is_supported)?;
        right.get_type(join.right.schema()).ok().filter(|own| *own == ty)?;
        let is_strict = matches!(op, Operator::Lt | Operator::Gt);
        Some((is_upper, RangeKey { left: (**left).clone(), right: (**right).clone(), is_strict }))
    };
    let (uppers, lowers): (Vec<_>, Vec<_>) =
        conditions.iter().filter_map(as_bound).partition(|(is_upper, _)| *is_upper);
    // Two bounds on one value are likely to be the narrowest.
    let mut pairs = uppers.iter().flat_map(|upper| lowers.iter().map(move |lower| [upper, lower]));
    let around = pairs.find(|[(_, upper), (_, lower)]| upper.left == lower.left || upper.right == lower.right);
    around.map_or([uppers.first(), lowers.first()], |both| both.map(Some)).map(|own| own.map(|(_, key)| key.clone()))
}

/// The same join, with its keys where DataFusion looks for them.
pub(crate) fn with_keys(join: Join) -> Join {
    // Its inputs may have the same names, which only its keys tell apart.
    if join.null_aware || (join.null_equality == NullEquality::NullEqualsNull && !join.on.is_empty()) {
        return join;
    }
    let (keys, others) = hash_keys(&join);
    let all_match_nulls = !keys.is_empty() && keys.iter().all(|key| key.nulls_match);
    let (on, null_safe): (Vec<_>, Vec<_>) = keys.into_iter().partition(|key| key.nulls_match == all_match_nulls);
    let null_safe = conjunction(null_safe.into_iter().map(HashKey::into_condition));
    Join {
        on: on.into_iter().map(|key| (key.left, key.right)).collect(),
        filter: conjunction(null_safe.into_iter().chain(conjunction(others))),
        null_equality: if all_match_nulls { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing },
        ..join
    }
}

/// A join that builds its table on `left`.
pub(crate) fn join_on(left: LogicalPlan, right: LogicalPlan, kind: JoinType, conditions: Vec<Expr>) -> Result<Join> {
    let filter = (!conditions.is_empty()).then(|| join_terms(conditions, Operator::And));
    let nulls = NullEquality::NullEqualsNothing;
    let join = Join::try_new(Arc::new(left), Arc::new(right), vec![], filter, kind, JoinConstraint::On, nulls, false)?;
    Ok(with_keys(join))
}

/// The join with another type and the same conditions.
pub(crate) fn retyped(join: Join, kind: JoinType) -> Result<Join> {
    let Join { left, right, on, filter, join_constraint, null_equality, null_aware, .. } = join;
    Ok(Join::try_new(left, right, on, filter, kind, join_constraint, null_equality, null_aware)?)
}

/// The join with its inputs exchanged.
pub(crate) fn swapped(join: Join) -> Result<Join> {
    let on = join.on.into_iter().map(|(left, right)| (right, left)).collect();
    let kind = join.join_type.swap();
    retyped(Join { left: join.right, right: join.left, on, ..join }, kind)
}
