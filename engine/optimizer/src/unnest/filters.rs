//! Moves conditions beneath correlated subqueries, before those are unnested. The domains are then smaller, and a row
//! that the query filters out cannot make a subquery fail.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, HashMap, JoinType};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan};
use tarn_common::Result;
use tarn_plan::DependentJoin;
use tarn_plan::build::filtered;

use super::{calls_subplan, has_correlated};
use crate::expressions::{covers, replace_columns};
use crate::inference::passed_columns;

pub(super) fn push_below_subqueries(plan: LogicalPlan) -> Result<LogicalPlan> {
    let pushed = plan.transform_down(|node| match node {
        LogicalPlan::Filter(_) => Ok(Transformed::new(push(node, Vec::new())?, true, TreeNodeRecursion::Jump)),
        other => Ok(Transformed::no(other)),
    });
    Ok(pushed?.data)
}

/// `conjunct` over one input of `node`, if it may be applied there. `renames` are a projection's.
fn beneath(node: &LogicalPlan, renames: &HashMap<Column, Expr>, input: usize, conjunct: &Expr) -> Option<Expr> {
    let passes = match node {
        LogicalPlan::Projection(_) => {
            let is_plain = conjunct.column_refs().into_iter().all(|column| renames.contains_key(column));
            return is_plain.then(|| replace_columns(conjunct.clone(), renames).ok()).flatten();
        }
        LogicalPlan::Sort(own) => own.fetch.is_none(),
        LogicalPlan::Unnest(own) => !conjunct.column_refs().iter().any(|column| own.exec_columns.contains(column)),
        LogicalPlan::Join(own) => match own.join_type {
            JoinType::Inner => true,
            JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti => input == 0,
            JoinType::Right => input == 1,
            _ => false,
        },
        other => DependentJoin::of(other).is_some(),
    };
    (passes && covers(node.inputs()[input].schema(), conjunct)).then(|| conjunct.clone())
}

#[recursive::recursive]
fn push(plan: LogicalPlan, mut conjuncts: Vec<Expr>) -> Result<LogicalPlan> {
    if !plan.exists(|node| Ok(has_correlated(node)))? {
        return filtered(plan, conjuncts);
    }
    if let LogicalPlan::Filter(filter) = plan {
        let stays = |conjunct: &Expr| calls_subplan(conjunct) || conjunct.is_volatile();
        let (staying, mut moving): (Vec<_>, Vec<_>) =
            split_conjunction_owned(filter.predicate).into_iter().partition(stays);
        // One that can fail may rely on a subquery's condition before it.
        let above: Vec<_> =
            conjuncts.extract_if(.., |own| !staying.is_empty() && super::plans::may_fail(own)).collect();
        moving.append(&mut conjuncts);
        return filtered(filtered(push(std::sync::Arc::unwrap_or_clone(filter.input), moving)?, staying)?, above);
    }
    let renames = passed_columns(&plan).into_iter().map(|(output, input)| (output, input.into())).collect();
    let mut moved = vec![Vec::new(); plan.inputs().len()];
    conjuncts.retain(|conjunct| {
        let place = (0..moved.len()).find_map(|input| Some((input, beneath(&plan, &renames, input, conjunct)?)));
        place.map(|(input, conjunct)| moved[input].push(conjunct)).is_none()
    });
    let mut moved = moved.into_iter();
    let plan = plan.map_children(|input| Ok(Transformed::yes(push(input, moved.next().unwrap_or_default())?)))?;
    filtered(plan.data, conjuncts)
}
