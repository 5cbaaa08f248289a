//! What a join's conditions imply for its inputs.
//!
//! - An outer join is an inner one if a condition above it rejects the NULLs that it would add (Galindo-Legaria and
//!   Rosenthal, *Outerjoin Simplification and Reordering*, 1997).
//! - What is known of a column holds for the columns that equal it: `a.k = b.k AND a.k < 5` also filters `b`.
//!
//! Only comparisons with constants are copied, so a copy never fails on rows that the original would not have seen.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, HashMap, HashSet, JoinType};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan, Operator};
use datafusion::optimizer::OptimizerConfig;
use tarn_common::Result;
use tarn_common::columns::as_column;

use super::join_keys::{as_equality, conditions_of, retyped};
use super::rules::push_down_filter;

pub(crate) fn rewrite(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    if !plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_))))? {
        return Ok(plan);
    }
    // From the top, so that a filter which one join adds is there for the joins beneath it.
    let rewritten = simplify_outer_joins(plan, HashSet::new())?.transform_down(|node| {
        Ok(Transformed::yes(match push_down_filter(node, config)?.data {
            LogicalPlan::Join(join) if !join.null_aware => LogicalPlan::Join(with_implied_filters(join)?),
            other => other,
        }))
    });
    Ok(rewritten?.data)
}

pub(crate) fn is_comparison(operator: Operator) -> bool {
    use Operator::*;
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq)
}

/// Some of the columns that are not NULL in any row which passes `condition`.
pub(crate) fn never_null(condition: &Expr) -> Vec<Column> {
    let operands: Vec<&Expr> = match condition {
        Expr::BinaryExpr(both) if is_comparison(both.op) => vec![&both.left, &both.right],
        Expr::IsNotNull(operand) => vec![operand],
        Expr::Like(like) => vec![&like.expr],
        _ => Vec::new(),
    };
    let column = |operand: &Expr| match operand {
        Expr::Cast(cast) => cast.expr.try_as_col().cloned(),
        other => other.try_as_col().cloned(),
    };
    operands.into_iter().filter_map(column).collect()
}

/// The columns that a projection or an aggregate passes on unchanged: each as it comes out, and as it goes in.
pub(crate) fn passed_columns(plan: &LogicalPlan) -> Vec<(Column, Column)> {
    let outputs = plan.schema().columns().into_iter();
    let passed = |(output, expr): (Column, &Expr)| Some((output, as_column(expr)?.clone()));
    match plan {
        LogicalPlan::Projection(projection) => outputs.zip(&projection.expr).filter_map(passed).collect(),
        // Grouping sets are one expression, which is no column.
        LogicalPlan::Aggregate(aggregate) => outputs.zip(&aggregate.group_expr).filter_map(passed).collect(),
        _ => Vec::new(),
    }
}

/// A row of `plan` that has a NULL in a `required` column has no effect on the result.
#[recursive::recursive]
fn simplify_outer_joins(plan: LogicalPlan, mut required: HashSet<Column>) -> Result<LogicalPlan> {
    match &plan {
        LogicalPlan::Join(join) if !join.null_aware => return simplify_outer_join(join.clone(), &required),
        LogicalPlan::Filter(filter) => {
            required.extend(split_conjunction(&filter.predicate).into_iter().flat_map(never_null));
        }
        _ if required.is_empty() => {}
        LogicalPlan::Projection(_) => {
            let passed = passed_columns(&plan).into_iter().filter(|(output, _)| required.contains(output));
            required = passed.map(|(_, input)| input).collect();
        }
        _ => required.clear(),
    }
    Ok(plan.map_children(|input| Ok(Transformed::yes(simplify_outer_joins(input, required.clone())?)))?.data)
}

fn simplify_outer_join(mut join: Join, required: &HashSet<Column>) -> Result<LogicalPlan> {
    use JoinType::*;
    let among = |wanted: &HashSet<Column>, side: &LogicalPlan| -> HashSet<Column> {
        let columns = if wanted.is_empty() { Vec::new() } else { side.schema().columns() };
        columns.into_iter().filter(|column| wanted.contains(column)).collect()
    };
    let mut left = among(required, &join.left);
    let mut right = among(required, &join.right);
    // The side that is not in the result may have the names of the one that is.
    match join.join_type {
        LeftSemi | LeftAnti | LeftMark => right.clear(),
        RightSemi | RightAnti | RightMark => left.clear(),
        _ => {}
    }
    let kind = match (join.join_type, !left.is_empty(), !right.is_empty()) {
        (Left, _, true) | (Right, true, _) | (Full, true, true) => Inner,
        (Full, true, false) => Left,
        (Full, false, true) => Right,
        (kind, ..) => kind,
    };
    if kind != join.join_type {
        join = retyped(join, kind)?;
    }
    let own = HashSet::from_iter(join.filter.iter().flat_map(split_conjunction).flat_map(never_null));
    let (filters_left, filters_right) = filtered_sides(kind);
    if filters_left {
        left.extend(among(&own, &join.left));
    }
    if filters_right {
        right.extend(among(&own, &join.right));
    }
    join.left = simplify_outer_joins(Arc::unwrap_or_clone(join.left), left)?.into();
    join.right = simplify_outer_joins(Arc::unwrap_or_clone(join.right), right)?.into();
    Ok(LogicalPlan::Join(join))
}

/// For the left input and the right: whether a row without a partner has no effect on the result.
fn filtered_sides(kind: JoinType) -> (bool, bool) {
    use JoinType::*;
    match kind {
        Inner | LeftSemi | RightSemi => (true, true),
        Left | LeftAnti | LeftMark => (false, true),
        Right | RightAnti | RightMark => (true, false),
        Full => (false, false),
    }
}

/// Conditions that every row passes, each on one column and constants.
#[derive(Default)]
struct Facts(HashMap<Column, Vec<Expr>>);

/// The one column that `condition` compares with constants.
fn subject(condition: &Expr) -> Option<&Column> {
    let is_other = |part: &Expr| {
        Ok(match part {
            Expr::BinaryExpr(both) => !is_comparison(both.op) && !matches!(both.op, Operator::And | Operator::Or),
            Expr::Like(like) => like.pattern.as_literal().is_none(),
            Expr::Column(_) | Expr::Literal(..) | Expr::InList(_) | Expr::Not(_) | Expr::IsNull(_) => false,
            _ => true,
        })
    };
    let columns = condition.exists(is_other).is_ok_and(|found| !found).then(|| condition.column_refs())?;
    columns.iter().next().copied().filter(|_| columns.len() == 1)
}

fn equal_columns(condition: &Expr) -> Option<(&Column, &Column)> {
    let (first, second, _) = as_equality(condition)?;
    first.try_as_col().zip(second.try_as_col())
}

impl Facts {
    /// Whether it is new.
    fn add(&mut self, column: &Column, fact: Expr) -> bool {
        let known = self.0.entry(column.clone()).or_default();
        let is_new = !known.contains(&fact);
        known.extend(is_new.then_some(fact));
        is_new
    }

    /// What is known of `from`, said of `to`.
    fn restated(&self, from: &Column, to: &Column) -> Vec<Expr> {
        let rename = |part: Expr| match part {
            Expr::Column(_) => Ok(Transformed::yes(Expr::Column(to.clone()))),
            other => Ok(Transformed::no(other)),
        };
        let facts = self.0.get(from).into_iter().flatten();
        facts.filter_map(|fact| Some(fact.clone().transform_up(rename).ok()?.data)).collect()
    }

    /// Takes in conditions that every row passes.
    fn assume(&mut self, conditions: &[&Expr]) {
        for condition in conditions {
            if let Some(column) = subject(condition) {
                self.add(column, (*condition).clone());
            }
        }
        let mut has_grown = !self.0.is_empty();
        while std::mem::take(&mut has_grown) {
            for (first, second) in conditions.iter().copied().filter_map(equal_columns) {
                for (from, to) in [(first, second), (second, first)] {
                    for fact in self.restated(from, to) {
                        has_grown |= self.add(to, fact);
                    }
                }
            }
        }
    }

    #[recursive::recursive]
    fn of(plan: &LogicalPlan) -> Self {
        use JoinType::*;
        let mut facts = Self::default();
        match plan {
            LogicalPlan::TableScan(scan) => {
                facts.assume(&Vec::from_iter(scan.filters.iter().flat_map(split_conjunction)));
            }
            LogicalPlan::Filter(filter) => {
                facts = Self::of(&filter.input);
                facts.assume(&split_conjunction(&filter.predicate));
            }
            LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) => {
                let below = Self::of(plan.inputs()[0]);
                let passed = if below.0.is_empty() { Vec::new() } else { passed_columns(plan) };
                for (output, input) in passed.into_iter().filter(|(_, input)| below.0.contains_key(input)) {
                    facts.0.insert(output.clone(), below.restated(&input, &output));
                }
            }
            LogicalPlan::Sort(_) | LogicalPlan::Limit(_) | LogicalPlan::Window(_) => facts = Self::of(plan.inputs()[0]),
            LogicalPlan::Join(join) => match join.join_type {
                Left | LeftSemi | LeftAnti | LeftMark => facts = Self::of(&join.left),
                Right | RightSemi | RightAnti | RightMark => facts = Self::of(&join.right),
                Inner => {
                    facts = Self::of(&join.left);
                    facts.0.extend(Self::of(&join.right).0);
                    facts.assume(&Vec::from_iter(&conditions_of(join)));
                }
                Full => {}
            },
            _ => {}
        }
        facts
    }
}

fn with_implied_filters(mut join: Join) -> DataFusionResult<Join> {
    let conditions = conditions_of(&join);
    let pairs = Vec::from_iter(conditions.iter().filter_map(equal_columns));
    if pairs.is_empty() {
        return Ok(join);
    }
    let mut known = [Facts::of(&join.left), Facts::of(&join.right)];
    let mut own = Facts::default();
    own.assume(&Vec::from_iter(conditions.iter().filter(|condition| subject(condition).is_some())));
    if known.iter().chain([&own]).all(|facts| facts.0.is_empty()) {
        return Ok(join);
    }
    let columns = [&join.left, &join.right].map(|side| HashSet::<Column>::from_iter(side.schema().columns()));
    let is_only_in =
        |column: &Column, side: usize| columns[side].contains(column) && !columns[1 - side].contains(column);
    let (filters_left, filters_right) = filtered_sides(join.join_type);
    for (side, input, may_filter) in [(0, &mut join.left, filters_left), (1, &mut join.right, filters_right)] {
        let mut implied = Vec::new();
        for (from, to) in pairs.iter().flat_map(|&(first, second)| [(first, second), (second, first)]) {
            if may_filter && is_only_in(to, side) && is_only_in(from, 1 - side) {
                let facts = [known[1 - side].restated(from, to), own.restated(from, to)].concat();
                implied.extend(facts.into_iter().filter(|fact| known[side].add(to, fact.clone())));
            }
        }
        if let Some(predicate) = conjunction(implied) {
            *input = Arc::new(LogicalPlan::Filter(Filter::try_new(predicate, input.clone())?));
        }
    }
    Ok(join)
}
