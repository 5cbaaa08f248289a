//! Plans, built exactly as asked. DataFusion's builder would resolve and rename columns.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinConstraint, JoinType, NullEquality};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, Filter, Join, LogicalPlan, Projection};
use tarn_common::Result;
use tarn_common::columns::{ColumnIndex, as_column};

/// Stands for a computed column among the input's positions, as in DataFusion's functional dependencies.
const COMPUTED: usize = usize::MAX;

pub fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().iter().map(|field| Expr::Column(field.into())).collect()
}

/// In time linear in the columns.
pub fn project(input: impl Into<Arc<LogicalPlan>>, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    let input = input.into();
    let below = input.schema().clone();
    let index = ColumnIndex::new(&below);
    let mut fields = Vec::with_capacity(exprs.len());
    let mut sources = Vec::with_capacity(exprs.len());
    for expr in &exprs {
        let source = as_column(expr).and_then(|column| index.find(column));
        sources.push(source.unwrap_or(COMPUTED));
        fields.push(match (expr, source) {
            (Expr::Column(column), Some(at)) => (column.relation.clone(), below.field(at).clone()),
            (Expr::Alias(alias), Some(at)) if alias.metadata.is_none() => {
                (alias.relation.clone(), Arc::new(below.field(at).as_ref().clone().with_name(&alias.name)))
            }
            // A column that is missing gets DataFusion's error either way.
            _ if index.is_wide() => expr.to_field(index.schema_for(expr)?.as_ref())?,
            _ => expr.to_field(below.as_ref())?,
        });
    }
    let dependencies = below.functional_dependencies().project_functional_dependencies(&sources, sources.len());
    let schema = DFSchema::new_with_metadata(fields, below.metadata().clone())?;
    let schema = schema.with_functional_dependencies(dependencies)?.into();
    Ok(LogicalPlan::Projection(Projection::try_new_with_schema(exprs, input, schema)?))
}

/// Its columns, and then `exprs`.
pub fn extended(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    if exprs.is_empty() {
        return Ok(plan);
    }
    let all = columns(&plan).into_iter().chain(exprs).collect();
    project(plan, all)
}

/// With just the columns of `schema`, in their order.
pub fn narrowed(plan: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    if plan.schema().columns() == schema.columns() {
        return Ok(plan);
    }
    project(plan, schema.columns().into_iter().map(Expr::Column).collect())
}

pub fn filtered(plan: LogicalPlan, conjuncts: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    let Some(predicate) = conjunction(conjuncts) else { return Ok(plan) };
    Ok(LogicalPlan::Filter(Filter::try_new(predicate, plan.into())?))
}

/// The optimiser finds its keys.
pub fn joined(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    conjuncts: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    let (on, nulls) = (JoinConstraint::On, NullEquality::NullEqualsNothing);
    let join = Join::try_new(left.into(), right.into(), Vec::new(), conjunction(conjuncts), kind, on, nulls, false)?;
    Ok(LogicalPlan::Join(join))
}

pub fn grouped(plan: LogicalPlan, keys: Vec<Expr>, calls: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Aggregate(Aggregate::try_new(plan.into(), keys, calls)?))
}

/// A node of one input, over another that has the same columns.
pub fn with_input(node: &LogicalPlan, input: LogicalPlan) -> Result<LogicalPlan> {
    Ok(node.clone().map_children(|_| Ok(Transformed::yes(input.clone())))?.data)
}

/// For a node whose expressions or inputs have changed.
pub fn with_new_schema(node: LogicalPlan) -> Result<LogicalPlan> {
    match node {
        LogicalPlan::Projection(own) => project(own.input, own.expr),
        other => Ok(other.recompute_schema()?),
    }
}
