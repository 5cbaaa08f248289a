//! Finds an as-of join: one on an inequality, of whose partners each row needs only the nearest.
//!
//! SQL has it as the first rows of each group, or as their `max` or `min`, over a join with a *history*.

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection};
use tarn_common::Result;
use tarn_plan::build::with_input;

use super::estimate;
use super::join_keys::{hash_keys, range_keys, swapped};
use super::join_order::restored;

/// With fewer pairs for each row of the inputs, a table of the larger one costs more than it saves.
const FEWEST_PAIRS_A_ROW: f64 = 4.0;

/// What is wanted of a plan's rows: in each of the `groups`, those with the greatest or the least `key`.
pub struct Nearest {
    pub groups: Vec<Expr>,
    pub key: Expr,
    pub is_greatest: bool,
}

/// An expression of the projection's columns, as one of its input's.
fn beneath(projection: &Projection, expr: Expr) -> Result<Expr> {
    let defined = |part: Expr| {
        let place = part.try_as_col().and_then(|own| projection.schema.maybe_index_of_column(own));
        Ok(place
            .map_or(Transformed::no(part), |at| Transformed::yes(projection.expr[at].clone().unalias_nested().data)))
    };
    Ok(expr.transform_up(defined)?.data)
}

/// Whether two expressions of a plan's columns are one, or copies of one.
fn are_same(mut plan: &LogicalPlan, mut both: [Expr; 2]) -> bool {
    while both[0] != both[1] {
        match plan {
            LogicalPlan::Projection(own) if let [Ok(a), Ok(b)] = both.clone().map(|expr| beneath(own, expr)) => {
                both = [a, b]
            }
            LogicalPlan::Filter(_) => {}
            _ => return false,
        }
        plan = plan.inputs()[0];
    }
    !both[0].is_volatile()
}

impl Nearest {
    /// If `plan` is an as-of join under projections: the same plan, with the history as the join's left input.
    #[recursive::recursive]
    pub fn oriented(self, plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        match plan {
            LogicalPlan::Projection(projection) if !projection.expr.iter().any(Expr::is_volatile) => {
                let groups = self.groups.into_iter().map(|key| beneath(projection, key)).collect::<Result<_>>()?;
                let input = Self { groups, key: beneath(projection, self.key)?, ..self }.oriented(&projection.input)?;
                input.map(|input| with_input(plan, input)).transpose()
            }
            LogicalPlan::Join(join) if self.is_met_by(join) => Ok(Some(plan.clone())),
            LogicalPlan::Join(join) if matches!(join.join_type, JoinType::Inner | JoinType::Left) => {
                let turned = swapped(join.clone())?;
                let rows = |plan| estimate::of(plan).rows;
                if !self.is_met_by(&turned) || rows(plan) < FEWEST_PAIRS_A_ROW * (rows(&join.left) + rows(&join.right))
                {
                    return Ok(None);
                }
                restored(LogicalPlan::Join(turned), join.schema.columns(), join.schema.clone()).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Whether all pairs of one right row are in one group, and its only inequality leads to the best of them.
    fn is_met_by(&self, join: &Join) -> bool {
        let is_of_right = |key: &Expr| {
            !key.is_volatile() && key.column_refs().into_iter().all(|column| join.right.schema().has_column(column))
        };
        if !matches!(join.join_type, JoinType::Inner | JoinType::Right) || !self.groups.iter().all(is_of_right) {
            return false;
        }
        let others = hash_keys(join).1;
        let [upper, lower] = range_keys(join, &others, |_| true);
        let bound = if self.is_greatest { upper } else { lower };
        others.len() == 1 && bound.is_some_and(|bound| are_same(&join.left, [bound.left, self.key.clone()]))
    }
}
