//! Building the plans that read and merge rollups.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType};
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Union, lit};
use tarn_common::{Result, SqlState};
use tarn_plan::build::{joined, project};

use super::states::count_rows;
use crate::Environment;

pub(super) fn column(name: impl Into<String>) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

/// Every combination of the inputs' rows.
pub(super) fn product(inputs: impl IntoIterator<Item = LogicalPlan>) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter();
    let first = inputs.next().ok_or_else(|| SqlState::INTERNAL.error("a rollup has no tables"))?;
    inputs.try_fold(first, |left, right| joined(left, right, JoinType::Inner, None))
}

pub(super) fn union(mut inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    Ok(match inputs.len() {
        1 => inputs.remove(0),
        _ => LogicalPlan::Union(Union::try_new_with_loose_types(inputs.into_iter().map(Arc::new).collect())?),
    })
}

/// Groups `input`, and gives the grouping columns and then `values`, which are named expressions of
/// aggregate calls. `keys` computes the columns that `group_by` uses, unless the input has them.
pub(super) fn grouped(
    environment: &Environment,
    mut input: LogicalPlan,
    keys: Vec<Expr>,
    group_by: Vec<Expr>,
    values: Vec<Expr>,
) -> Result<LogicalPlan> {
    if !keys.is_empty() {
        let kept = input.schema().columns().into_iter().map(Expr::Column);
        input = project(input.clone(), kept.chain(keys).collect())?;
    }
    let mut calls = find_aggregate_exprs(&values);
    // DataFusion needs something to compute.
    calls.extend((calls.is_empty() && group_by.is_empty()).then(count_rows));
    let names: Vec<_> = calls.iter().map(|_| environment.unique_name("aggregate")).collect();
    let named = calls.iter().zip(&names).map(|(call, name)| call.clone().alias(name)).collect();
    let aggregate = Aggregate::try_new(input.into(), group_by, named)?;
    let mut outputs: Vec<_> = aggregate.schema.columns().into_iter().map(Expr::Column).collect();
    outputs.truncate(outputs.len() - calls.len());
    for value in values {
        let restated = value.transform_down(|part| match calls.iter().position(|call| *call == part) {
            Some(position) => Ok(Transformed::new(column(&names[position]), true, TreeNodeRecursion::Jump)),
            None => Ok(Transformed::no(part)),
        });
        outputs.push(restated?.data);
    }
    outputs.extend(outputs.is_empty().then(|| lit(true).alias(environment.unique_name("row"))));
    project(LogicalPlan::Aggregate(aggregate), outputs)
}
