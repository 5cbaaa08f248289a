//! Orders inner joins greedily, smallest result first, and builds each join's table on its smaller
//! side. DataFusion would keep the order of the text.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinConstraint, JoinType, NullEquality};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, Operator};

use super::estimate::{self, Estimate};
use crate::Result;

pub(super) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(order(plan.transform_down(push_semi_join)?.data)?.0)
}

fn covers(schema: &DFSchema, expr: &Expr) -> bool {
    expr.column_refs().iter().all(|column| schema.has_column(column))
}

fn is_plain_inner(join: &Join) -> bool {
    join.join_type == JoinType::Inner && join.null_equality == NullEquality::NullEqualsNothing
}

fn with_inputs(join: &Join, left: Arc<LogicalPlan>, right: Arc<LogicalPlan>) -> DataFusionResult<LogicalPlan> {
    Join::try_new(
        left,
        right,
        join.on.clone(),
        join.filter.clone(),
        join.join_type,
        join.join_constraint,
        join.null_equality,
        join.null_aware,
    )
    .map(LogicalPlan::Join)
}

/// A semi join with few keys is a filter, and goes down to the table that it filters.
fn push_semi_join(plan: LogicalPlan) -> DataFusionResult<Transformed<LogicalPlan>> {
    if let LogicalPlan::Join(semi) = &plan
        && let LogicalPlan::Join(inner) = semi.left.as_ref()
        && semi.join_type == JoinType::LeftSemi
        && semi.filter.is_none()
        && is_plain_inner(inner)
    {
        let owns_keys = |side: &LogicalPlan| semi.on.iter().all(|(key, _)| covers(side.schema(), key));
        let suits = |side: &LogicalPlan| owns_keys(side) && estimate::of(&semi.right).rows < estimate::of(side).rows;
        let pushed = |side: &Arc<LogicalPlan>| with_inputs(semi, side.clone(), semi.right.clone()).map(Arc::new);
        if suits(&inner.left) {
            return with_inputs(inner, pushed(&inner.left)?, inner.right.clone()).map(Transformed::yes);
        }
        if suits(&inner.right) {
            return with_inputs(inner, inner.left.clone(), pushed(&inner.right)?).map(Transformed::yes);
        }
    }
    Ok(Transformed::no(plan))
}

fn in_order_of(plan: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    if plan.schema().columns() == schema.columns() {
        return Ok(plan);
    }
    Ok(LogicalPlanBuilder::from(plan).project(schema.columns().into_iter().map(Expr::Column))?.build()?)
}

#[recursive::recursive]
fn order(plan: LogicalPlan) -> Result<(LogicalPlan, Estimate)> {
    let schema = plan.schema().clone();
    if matches!(&plan, LogicalPlan::Join(join) if is_plain_inner(join)) {
        let mut graph = Graph::default();
        graph.add(plan)?;
        let (joined, estimate) = graph.join_all()?;
        return Ok((in_order_of(joined, &schema)?, estimate));
    }
    let mut inputs = Vec::new();
    let plan = plan.map_children(|child| {
        let (child, estimate) = order(child)?;
        inputs.push(estimate);
        Ok(Transformed::yes(child))
    })?;
    let builds_on_larger = matches!(inputs.as_slice(), [left, right] if left.rows > right.rows);
    let estimate = estimate::of_node(&plan.data, inputs);
    match plan.data {
        LogicalPlan::Join(join) if builds_on_larger && !join.null_aware && join.join_type.supports_swap() => {
            let on = join.on.iter().map(|(left, right)| (right.clone(), left.clone())).collect();
            let swapped = Join { on, join_type: join.join_type.swap(), ..join.clone() };
            Ok((in_order_of(with_inputs(&swapped, join.right, join.left)?, &schema)?, estimate))
        }
        other => Ok((other, estimate)),
    }
}

/// The inputs of adjoining inner joins, and the conditions between them.
#[derive(Default)]
struct Graph {
    inputs: Vec<(LogicalPlan, Estimate)>,
    conditions: Vec<Expr>,
}

/// Some conditions, and the inputs that they all need.
struct Edge {
    inputs: Vec<usize>,
    keys: Vec<(Expr, Expr)>,
    filters: Vec<Expr>,
    share: f64,
}

impl Graph {
    #[recursive::recursive]
    fn add(&mut self, plan: LogicalPlan) -> Result<()> {
        match plan {
            LogicalPlan::Join(join) if is_plain_inner(&join) => {
                self.conditions.extend(join.on.into_iter().map(|(left, right)| left.eq(right)));
                self.conditions.extend(join.filter.iter().flat_map(split_conjunction).cloned());
                self.add(Arc::unwrap_or_clone(join.left))?;
                self.add(Arc::unwrap_or_clone(join.right))
            }
            input => order(input).map(|input| self.inputs.push(input)),
        }
    }

    fn inputs_of(&self, expr: &Expr) -> Vec<usize> {
        let columns = expr.column_refs();
        (0..self.inputs.len())
            .filter(|input| columns.iter().any(|column| self.inputs[*input].0.schema().has_column(column)))
            .collect()
    }

    fn edges(&self) -> Vec<Edge> {
        let mut edges: BTreeMap<Vec<usize>, Edge> = BTreeMap::new();
        for condition in &self.conditions {
            let inputs = self.inputs_of(condition);
            let edge = edges.entry(inputs.clone()).or_insert(Edge {
                inputs,
                keys: Vec::new(),
                filters: Vec::new(),
                share: 1.0,
            });
            match (condition, edge.inputs.as_slice()) {
                (Expr::BinaryExpr(equal), [first, _])
                    if equal.op == Operator::Eq
                        && [&equal.left, &equal.right].iter().all(|side| self.inputs_of(side).len() == 1) =>
                {
                    let (left, right) = ((*equal.left).clone(), (*equal.right).clone());
                    edge.keys.push(if self.inputs_of(&left) == [*first] { (left, right) } else { (right, left) });
                }
                _ => edge.filters.push(condition.clone()),
            }
        }
        let with_share = |edge: Edge| {
            let keys: Vec<_> = edge.keys.iter().map(|(left, right)| (left, right)).collect();
            let estimate = |position: usize| &self.inputs[edge.inputs.get(position).copied().unwrap_or(0)].1;
            Edge { share: estimate(0).join_share(estimate(1), &keys) * estimate(0).share(edge.filters.iter()), ..edge }
        };
        edges.into_values().map(with_share).collect()
    }

    fn join_all(self) -> Result<(LogicalPlan, Estimate)> {
        let mut edges = self.edges();
        // Each input's tree is filed under one of its members.
        let mut owners: Vec<usize> = (0..self.inputs.len()).collect();
        let mut trees: BTreeMap<usize, _> = self.inputs.into_iter().enumerate().collect();
        loop {
            let lies_within =
                |edge: &Edge, pair: [usize; 2]| edge.inputs.iter().all(|input| pair.contains(&owners[*input]));
            let rows = |pair: [usize; 2]| {
                edges
                    .iter()
                    .filter(|edge| lies_within(edge, pair))
                    .fold(trees[&pair[0]].1.rows * trees[&pair[1]].1.rows, |rows, edge| rows * edge.share)
            };
            let keyed = edges
                .iter()
                .filter(|edge| !edge.keys.is_empty())
                .map(|edge| [owners[edge.inputs[0]], owners[edge.inputs[1]]]);
            let mut pairs: Vec<_> = keyed.collect();
            if pairs.is_empty() {
                pairs = trees
                    .keys()
                    .flat_map(|first| trees.range(first + 1..).map(|(second, _)| [*first, *second]))
                    .collect();
            }
            let best = pairs.into_iter().map(|pair| (pair, rows(pair))).min_by(|a, b| a.1.total_cmp(&b.1));
            let Some((mut pair, rows)) = best else { break };
            pair.sort_by(|a, b| trees[a].1.rows.total_cmp(&trees[b].1.rows));
            let used: Vec<_> = edges.extract_if(.., |edge| lies_within(edge, pair)).collect();
            let (Some(build), Some(probe)) = (trees.remove(&pair[0]), trees.remove(&pair[1])) else { break };
            trees.insert(pair[0], (join(build.0, probe.0, used)?, build.1.joined(probe.1, rows)));
            owners.iter_mut().filter(|owner| **owner == pair[1]).for_each(|owner| *owner = pair[0]);
        }
        trees.into_values().next().ok_or_else(|| crate::SqlState::INTERNAL.error("a join has no inputs"))
    }
}

fn join(build: LogicalPlan, probe: LogicalPlan, edges: Vec<Edge>) -> Result<LogicalPlan> {
    let (mut on, mut filters) = (Vec::new(), Vec::new());
    let conditions = edges
        .into_iter()
        .flat_map(|edge| edge.keys.into_iter().map(|(left, right)| left.eq(right)).chain(edge.filters));
    for condition in conditions {
        let splits = |first: &Expr, second: &Expr| {
            first.any_column_refs()
                && second.any_column_refs()
                && covers(build.schema(), first)
                && covers(probe.schema(), second)
        };
        match condition {
            Expr::BinaryExpr(equal) if equal.op == Operator::Eq && splits(&equal.left, &equal.right) => {
                on.push((*equal.left, *equal.right))
            }
            Expr::BinaryExpr(equal) if equal.op == Operator::Eq && splits(&equal.right, &equal.left) => {
                on.push((*equal.right, *equal.left))
            }
            other => filters.push(other),
        }
    }
    let join = Join::try_new(
        Arc::new(build),
        Arc::new(probe),
        on,
        conjunction(filters),
        JoinType::Inner,
        JoinConstraint::On,
        NullEquality::NullEqualsNothing,
        false,
    )?;
    Ok(LogicalPlan::Join(join))
}
