//! Orders joins by their estimated cost, and builds each join's table on its smaller side.
//!
//! Adjoining joins, with the filters and renamings between them, are flattened into a [`Region`]. That becomes a
//! hypergraph (`join_graph`), in which `join_search` finds a tree. A full join ends a region; `outer_joins` moves those.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchemaRef, HashMap, HashSet, JoinType};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use tarn_common::Result;
use tarn_common::columns::as_column;

use super::estimate::{self, Estimate};
use super::inference::passed_columns;
use super::join_graph::{Attachment, Condition, Input, join_all};
use super::join_keys::{conditions_of, is_sensitive, swapped, with_keys};

pub(crate) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let has_joins = plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_))))?;
    Ok(if has_joins { order(plan)?.0 } else { plan })
}

/// `plan` with the columns of `schema`, which it has as `sources`.
pub(crate) fn restored(plan: LogicalPlan, sources: Vec<Column>, schema: DFSchemaRef) -> Result<LogicalPlan> {
    let wanted = schema.columns();
    if sources == wanted && plan.schema().columns() == wanted {
        return Ok(plan);
    }
    let exprs = sources.into_iter().zip(wanted).map(|(source, wanted)| match source == wanted {
        true => Expr::Column(source),
        false => Expr::Column(source).alias_qualified(wanted.relation, wanted.name),
    });
    Ok(LogicalPlan::Projection(Projection::try_new_with_schema(exprs.collect(), plan.into(), schema)?))
}

#[recursive::recursive]
fn order(plan: LogicalPlan) -> Result<(LogicalPlan, Estimate)> {
    let schema = plan.schema().clone();
    if matches!(plan, LogicalPlan::Join(_) | LogicalPlan::Filter(_)) && leads_to_join(&plan) {
        let mut region = Region { names: HashSet::from_iter(schema.columns()), ..Region::default() };
        if region.admit(&plan) {
            region.flatten(plan)?;
            let sources = Vec::from_iter(schema.columns().iter().map(|column| region.source_of(column)));
            let (joined, estimate) = join_all(region.inputs, region.conditions)?;
            let estimate = estimate.renamed(sources.clone(), schema.columns());
            return Ok((restored(joined, sources, schema)?, estimate));
        }
    }
    let mut inputs = Vec::new();
    let plan = plan.map_children(|child| {
        let (child, estimate) = order(child)?;
        inputs.push(estimate);
        Ok(Transformed::yes(child))
    })?;
    let builds_on_larger = matches!(inputs.as_slice(), [left, right] if left.rows > right.rows);
    let estimate = estimate::of_node(&plan.data, inputs);
    let LogicalPlan::Join(join) = plan.data else { return Ok((plan.data, estimate)) };
    let mut join = with_keys(join);
    if builds_on_larger && !join.null_aware && join.join_type.supports_swap() {
        join = swapped(join)?;
    }
    Ok((restored(LogicalPlan::Join(join), schema.columns(), schema)?, estimate))
}

/// Whether it is a join that can move, perhaps under filters and renamings.
fn leads_to_join(mut plan: &LogicalPlan) -> bool {
    let is_column = |expr: &Expr| as_column(expr).is_some();
    loop {
        plan = match plan {
            LogicalPlan::Join(join) => {
                let is_fixed = matches!(join.join_type, JoinType::Full | JoinType::LeftMark | JoinType::RightMark);
                return !is_fixed && !join.null_aware;
            }
            LogicalPlan::Filter(filter) if !filter.predicate.is_volatile() => &filter.input,
            LogicalPlan::Projection(projection) if projection.expr.iter().all(is_column) => &projection.input,
            _ => return false,
        };
    }
}

/// Inputs are numbered from left to right, so those under one node of the plan are a range.
#[derive(Default)]
struct Region {
    inputs: Vec<Input>,
    conditions: Vec<Condition>,
    /// Every column in the region. No two have the same name.
    names: HashSet<Column>,
    /// The inputs' columns, by the names that projections gave them.
    sources: HashMap<Column, Column>,
    /// The inputs under each node so far that is not an inner join.
    units: Vec<Range<usize>>,
}

impl Region {
    /// Takes in the names that flattening a node uncovers, unless one is taken.
    fn admit(&mut self, plan: &LogicalPlan) -> bool {
        use JoinType::*;
        let uncovered = match plan {
            LogicalPlan::Join(join) if matches!(join.join_type, LeftSemi | LeftAnti) => join.right.schema().columns(),
            LogicalPlan::Join(join) if matches!(join.join_type, RightSemi | RightAnti) => join.left.schema().columns(),
            LogicalPlan::Join(_) | LogicalPlan::Filter(_) => Vec::new(),
            _ => {
                let kept = passed_columns(plan).into_iter().filter(|(output, input)| output == input);
                let kept: HashSet<Column> = kept.map(|(column, _)| column).collect();
                plan.inputs()[0].schema().columns().into_iter().filter(|column| !kept.contains(column)).collect()
            }
        };
        let are_free = !uncovered.iter().any(|column| self.names.contains(column));
        if are_free {
            self.names.extend(uncovered);
        }
        are_free
    }

    fn source_of(&self, column: &Column) -> Column {
        self.sources.get(column).unwrap_or(column).clone()
    }

    fn over_sources(&self, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        let rename = |part: Expr| match part.try_as_col().and_then(|column| self.sources.get(column)) {
            Some(source) => Ok(Transformed::yes(Expr::Column(source.clone()))),
            None => Ok(Transformed::no(part)),
        };
        exprs.into_iter().map(|expr| Ok(expr.transform_up(rename)?.data)).collect()
    }

    #[recursive::recursive]
    fn add(&mut self, plan: Arc<LogicalPlan>) -> Result<()> {
        let plan = Arc::unwrap_or_clone(plan);
        if leads_to_join(&plan) && self.admit(&plan) { self.flatten(plan) } else { self.add_input(plan, None) }
    }

    fn add_input(&mut self, plan: LogicalPlan, attachment: Option<Attachment>) -> Result<()> {
        let (plan, estimate) = order(plan)?;
        self.inputs.push(Input { plan, estimate, attachment });
        Ok(())
    }

    /// For the conditions of a node whose inputs start at `first`.
    fn add_conditions(&mut self, exprs: Vec<Expr>, first: usize) -> Result<()> {
        for expr in self.over_sources(exprs)? {
            let units = if is_sensitive(&expr) { self.units.clone() } else { Vec::new() };
            self.conditions.push(Condition { expr, written_over: first..self.inputs.len(), units });
        }
        Ok(())
    }

    /// For a node that has been admitted.
    fn flatten(&mut self, plan: LogicalPlan) -> Result<()> {
        use JoinType::*;
        let first = self.inputs.len();
        match plan {
            LogicalPlan::Join(join) if join.join_type == Inner => {
                let conditions = conditions_of(&join);
                self.add(join.left)?;
                self.add(join.right)?;
                return self.add_conditions(conditions, first);
            }
            LogicalPlan::Join(join) => {
                let conditions = conditions_of(&join);
                let (kept, attached, kind) = match join.join_type {
                    Left | LeftSemi | LeftAnti => (join.left, join.right, join.join_type),
                    _ => (join.right, join.left, join.join_type.swap()),
                };
                self.add(kept)?;
                let written_over = first..self.inputs.len();
                let attachment = Attachment { kind, conditions: self.over_sources(conditions)?, written_over };
                self.add_input(Arc::unwrap_or_clone(attached), Some(attachment))?;
            }
            LogicalPlan::Filter(filter) => {
                self.add(filter.input)?;
                self.units.push(first..self.inputs.len());
                return self.add_conditions(split_conjunction(&filter.predicate).into_iter().cloned().collect(), first);
            }
            renaming => {
                self.add(renaming.inputs()[0].clone().into())?;
                for (output, input) in passed_columns(&renaming).into_iter().filter(|(output, input)| output != input) {
                    self.sources.insert(output, self.source_of(&input));
                }
            }
        }
        self.units.push(first..self.inputs.len());
        Ok(())
    }
}
