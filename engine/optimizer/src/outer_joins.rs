//! Regroups adjoining outer joins where that costs less.
//!
//! ```text
//!   (middle ⋈ first) ⋈ second   =>   (middle ⋈ second) ⋈ first
//! ```
//!
//! Each join's condition names only its own input and the middle one. Seen from the middle, associativity and l-asscom
//! (Moerkotte, Fender and Eich, 2013) are this one exchange. It is right if one join is a left join, or both are full
//! joins, and those joins' conditions reject the NULLs that the other would pad the middle with.
//!
//! The search for a join order has placed the left joins that leave the middle as it is.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, HashMap, JoinType};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use tarn_common::Result;

use super::estimate::{self, Estimate};
use super::expressions::{covers, replace_columns};
use super::inference::{never_null, passed_columns};
use super::join_keys::{conditions_of, is_sensitive, join_on};
use super::join_order::restored;
use super::join_search::cost;

/// Estimates are rough, so the order as written stays unless the other costs at most this share of it.
const WORTHWHILE: f64 = 0.8;

pub(crate) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut outer_joins = 0;
    plan.apply(|node| {
        outer_joins += usize::from(as_outer_join(node).is_some());
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(if outer_joins > 1 { regroup(plan)?.plan } else { plan })
}

#[derive(Clone)]
struct Estimated {
    plan: LogicalPlan,
    estimate: Estimate,
    /// Those of the inputs of the outer join that it is, perhaps under projections.
    sides: Option<Arc<[Estimate; 2]>>,
}

/// A join, as seen from the middle input.
struct Arm {
    /// With the middle on the left.
    kind: JoinType,
    conditions: Vec<Expr>,
    input: Estimated,
}

fn as_outer_join(plan: &LogicalPlan) -> Option<&Join> {
    if let LogicalPlan::Join(join) = plan { Some(join).filter(|own| own.join_type.is_outer()) } else { None }
}

#[recursive::recursive]
fn regroup(plan: LogicalPlan) -> Result<Estimated> {
    let mut inputs = Vec::new();
    let plan = plan.map_children(|input| Ok(Transformed::yes(inputs.push_mut(regroup(input)?).plan.clone())))?.data;
    if let Some(join) = as_outer_join(&plan)
        && let Some(cheaper) = [0, 1].into_iter().find_map(|side| exchanged(join, &inputs, side))
    {
        return Ok(cheaper);
    }
    Ok(Estimated::new(plan, inputs))
}

impl Estimated {
    fn new(plan: LogicalPlan, inputs: Vec<Self>) -> Self {
        let sides = match (&plan, inputs.as_slice()) {
            (LogicalPlan::Projection(_), [input]) => input.sides.clone(),
            (_, [left, right]) if as_outer_join(&plan).is_some() => {
                Some(Arc::new([left.estimate.clone(), right.estimate.clone()]))
            }
            _ => None,
        };
        let estimate = estimate::of_node(&plan, inputs.into_iter().map(|input| input.estimate).collect());
        Self { plan, estimate, sides }
    }

    /// With the smaller side as the build side, and what that join costs.
    fn join(self, arm: &Arm) -> Option<(Self, f64)> {
        let mut inputs = vec![self, arm.input.clone()];
        let rows = [inputs[0].estimate.rows, inputs[1].estimate.rows];
        let mut kind = arm.kind;
        if rows[0] > rows[1] {
            inputs.reverse();
            kind = kind.swap();
        }
        // It fails if a column that a projection had hidden has a name that the other side has too.
        let join = join_on(inputs[0].plan.clone(), inputs[1].plan.clone(), kind, arm.conditions.clone()).ok()?;
        let is_keyed = !join.on.is_empty();
        let joined = Self::new(LogicalPlan::Join(join), inputs);
        let (_, work) = cost(rows[0], rows[1], joined.estimate.rows, is_keyed);
        Some((joined, work))
    }
}

/// The join under projections that only rename, with its own name for each of their columns.
fn beneath_renames(mut plan: &LogicalPlan) -> Option<(&Join, HashMap<Column, Column>)> {
    let mut sources = HashMap::from_iter(plan.schema().columns().into_iter().map(|own| (own.clone(), own)));
    while let LogicalPlan::Projection(projection) = plan {
        let passed = HashMap::<_, _>::from_iter(passed_columns(plan));
        for source in sources.values_mut() {
            *source = passed.get(source)?.clone();
        }
        plan = &projection.input;
    }
    Some((as_outer_join(plan)?, sources))
}

fn may_exchange(middle: &LogicalPlan, arms: [&Arm; 2]) -> bool {
    use JoinType::{Full, Left};
    let rejects_nulls =
        |arm: &Arm| arm.conditions.iter().flat_map(never_null).any(|column| middle.schema().has_column(&column));
    let is_local = |arm: &Arm| {
        let both = middle.schema().join(arm.input.plan.schema());
        both.is_ok_and(|both| arm.conditions.iter().all(|own| covers(&both, own) && !is_sensitive(own)))
    };
    let is_right = match arms.map(|arm| arm.kind) {
        [Left, Left] => false,
        [Left, _] => rejects_nulls(arms[0]),
        [_, Left] => rejects_nulls(arms[1]),
        [Full, Full] => arms.into_iter().all(rejects_nulls),
        _ => false,
    };
    is_right && arms.into_iter().all(is_local)
}

/// `upper` before the outer join that is its input on this `side`, if that is right and costs less.
fn exchanged(upper: &Join, inputs: &[Estimated], side: usize) -> Option<Estimated> {
    let estimates = inputs[side].sides.as_ref()?;
    let (lower, sources) = beneath_renames(&inputs[side].plan)?;
    let seen_from = |join: &Join, side| if side == 0 { join.join_type } else { join.join_type.swap() };
    let renames = sources.iter().map(|(output, input)| (output.clone(), Expr::Column(input.clone()))).collect();
    let conditions = conditions_of(upper).into_iter().map(|own| replace_columns(own, &renames).ok());
    let second = Arm {
        kind: seen_from(upper, side),
        conditions: conditions.collect::<Option<_>>()?,
        input: inputs[1 - side].clone(),
    };
    let lower_input = |side: usize| Estimated {
        plan: LogicalPlan::clone([&lower.left, &lower.right][side]),
        estimate: estimates[side].clone(),
        sides: None,
    };
    [0, 1].into_iter().find_map(|side| {
        let middle = lower_input(side);
        let first =
            Arm { kind: seen_from(lower, side), conditions: conditions_of(lower), input: lower_input(1 - side) };
        may_exchange(&middle.plan, [&first, &second]).then_some(())?;
        let in_order = |earlier: &Arm, later: &Arm| {
            let (pair, pair_cost) = middle.clone().join(earlier)?;
            pair.join(later).map(|(all, cost)| (all, pair_cost + cost))
        };
        let (_, written_cost) = in_order(&first, &second)?;
        let (all, _) = in_order(&second, &first).filter(|(_, cost)| *cost <= WORTHWHILE * written_cost)?;
        let own = Vec::from_iter(upper.schema.columns().iter().map(|own| sources.get(own).unwrap_or(own).clone()));
        let estimate = all.estimate.renamed(own.clone(), upper.schema.columns());
        Some(Estimated { plan: restored(all.plan, own, upper.schema.clone()).ok()?, estimate, sides: all.sides })
    })
}
