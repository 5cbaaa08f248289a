//! Column pruning: drops what nothing above a node uses.
//!
//! The positions of the columns that are needed go down the plan, and narrower nodes come back up. On the way,
//! adjoining projections are merged, and a join that adds no column and no row becomes a semi join, or goes.
//!
//! The invariant: a pruned node has the needed columns, perhaps among others, in their old order and with their old
//! names. If all were needed, it has just those.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Dependency, JoinType, NullEquality, get_required_group_by_exprs_indices};
use datafusion::logical_expr::{
    Aggregate, EmptyRelation, Expr, Join, LogicalPlan, Projection, TableScan, Union, Window,
};
use tarn_common::Result;
use tarn_common::columns::{ColumnIndex, as_column, select_columns};
use tarn_plan::build::{grouped, with_new_schema};

use super::join_keys::retyped;

/// Whether a projection takes the columns that only a filter, a sort or a join itself needed off its rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Projections {
    /// While the joins are not yet ordered.
    NotAdded,
    Added,
}

pub(crate) fn rewrite(plan: LogicalPlan, projections: Projections) -> Result<LogicalPlan> {
    let all = all_of(&plan);
    Pruner { projections }.prune(plan, all, Duplicates::Count)
}

/// Whether the number of times that a row occurs has an effect on the result.
#[derive(Clone, Copy, PartialEq)]
enum Duplicates {
    Count,
    AreIgnored,
}

impl Duplicates {
    fn unless(self, they_count: bool) -> Self {
        if they_count { Self::Count } else { self }
    }
}

/// Of columns, ascending.
type Positions = Vec<usize>;

fn width(plan: &LogicalPlan) -> usize {
    plan.schema().fields().len()
}

fn all_of(plan: &LogicalPlan) -> Positions {
    (0..width(plan)).collect()
}

/// `needed`, and the columns of `input` that `exprs` use.
fn with_used<'a>(mut needed: Positions, input: &LogicalPlan, exprs: impl IntoIterator<Item = &'a Expr>) -> Positions {
    needed.extend(ColumnIndex::new(input.schema()).used_by(exprs));
    needed.sort_unstable();
    needed.dedup();
    needed
}

/// Those before `first`, and the others counted from it.
fn split(mut needed: Positions, first: usize) -> (Positions, Positions) {
    let later = needed.split_off(needed.partition_point(|at| *at < first));
    (needed, later.into_iter().map(|at| at - first).collect())
}

fn kept(exprs: Vec<Expr>, needed: &[usize]) -> Vec<Expr> {
    exprs.into_iter().enumerate().filter(|(at, _)| needed.binary_search(at).is_ok()).map(|(_, expr)| expr).collect()
}

/// Whether no two rows of a join's input have the same keys.
fn is_unique<'a>(input: &LogicalPlan, keys: impl Iterator<Item = &'a Expr>, nulls: NullEquality) -> bool {
    let keys = ColumnIndex::new(input.schema()).used_by(keys.filter(|key| as_column(key).is_some()));
    input.schema().functional_dependencies().iter().any(|dependency| {
        dependency.mode == Dependency::Single
            && (!dependency.nullable || nulls == NullEquality::NullEqualsNothing)
            && dependency.source_indices.iter().all(|source| keys.contains(source))
    })
}

/// As one projection, unless something would then be computed twice. As none, if it changes nothing.
fn merged(mut outer: Projection) -> Result<LogicalPlan> {
    if let LogicalPlan::Projection(inner) = Arc::clone(&outer.input).as_ref() {
        let index = ColumnIndex::new(&inner.schema);
        let mut is_used = vec![false; inner.expr.len()];
        let mut repeats_work = |part: &Expr| {
            let at = part.try_as_col().and_then(|column| index.find(column));
            Ok(at.is_some_and(|at| std::mem::replace(&mut is_used[at], true) && as_column(&inner.expr[at]).is_none()))
        };
        if !outer.expr.iter().any(|expr| expr.exists(&mut repeats_work).unwrap_or(true)) {
            let inline = |part: Expr| {
                let at = part.try_as_col().and_then(|column| index.find(column));
                Ok(at.map_or(Transformed::no(part), |at| Transformed::yes(inner.expr[at].clone().unalias())))
            };
            for (expr, (table, field)) in outer.expr.iter_mut().zip(outer.schema.iter()) {
                *expr = match std::mem::take(expr).unalias().transform_up(inline)?.data {
                    Expr::Column(own) if own.relation.as_ref() == table && own.name == *field.name() => own.into(),
                    other => other.alias_qualified(table.cloned(), field.name()),
                };
            }
            outer.input = inner.input.clone();
        }
    }
    let passes_all = outer.expr.len() == width(&outer.input)
        && outer.expr.iter().zip(outer.input.schema().iter()).all(|(expr, (table, field))| {
            expr.try_as_col().is_some_and(|own| own.relation.as_ref() == table && own.name == *field.name())
        });
    Ok(if passes_all { Arc::unwrap_or_clone(outer.input) } else { LogicalPlan::Projection(outer) })
}

struct Pruner {
    projections: Projections,
}

impl Pruner {
    /// With no other columns than those that are needed.
    fn exactly(&self, plan: Arc<LogicalPlan>, needed: Positions, duplicates: Duplicates) -> Result<Arc<LogicalPlan>> {
        let before = plan.schema().clone();
        let plan = self.prune(Arc::unwrap_or_clone(plan), needed.clone(), duplicates)?;
        if width(&plan) == needed.len() {
            return Ok(plan.into());
        }
        Ok(merged(Projection::new_from_schema(plan.into(), select_columns(&before, &needed)?))?.into())
    }

    /// For the input of a node that holds or copies its rows.
    fn input(&self, plan: Arc<LogicalPlan>, needed: Positions, duplicates: Duplicates) -> Result<Arc<LogicalPlan>> {
        match self.projections {
            Projections::Added => self.exactly(plan, needed, duplicates),
            Projections::NotAdded => self.prune(Arc::unwrap_or_clone(plan), needed, duplicates).map(Arc::new),
        }
    }

    #[recursive::recursive]
    fn prune(&self, plan: LogicalPlan, needed: Positions, duplicates: Duplicates) -> Result<LogicalPlan> {
        let selected = |schema: &Arc<DFSchema>| match needed.len() == schema.fields().len() {
            true => Ok(schema.clone()),
            false => select_columns(schema, &needed),
        };
        Ok(match plan {
            LogicalPlan::TableScan(scan) => {
                let in_table = needed.iter().map(|at| scan.projection.as_ref().map_or(*at, |own| own[*at])).collect();
                let projected_schema = selected(&scan.projected_schema)?;
                LogicalPlan::TableScan(TableScan { projection: Some(in_table), projected_schema, ..scan })
            }
            LogicalPlan::Projection(own) => {
                let schema = selected(&own.schema)?;
                let exprs = kept(own.expr, &needed);
                let used = with_used(Vec::new(), &own.input, &exprs);
                let duplicates = duplicates.unless(exprs.iter().any(Expr::is_volatile));
                let input = self.prune(Arc::unwrap_or_clone(own.input), used, duplicates)?;
                merged(Projection::try_new_with_schema(exprs, input.into(), schema)?)?
            }
            LogicalPlan::Filter(mut own) => {
                let needed = with_used(needed, &own.input, [&own.predicate]);
                own.input = self.input(own.input, needed, duplicates.unless(own.predicate.is_volatile()))?;
                LogicalPlan::Filter(own)
            }
            LogicalPlan::Sort(mut own) => {
                let needed = with_used(needed, &own.input, own.expr.iter().map(|key| &key.expr));
                own.input = self.input(own.input, needed, duplicates.unless(own.fetch.is_some()))?;
                LogicalPlan::Sort(own)
            }
            LogicalPlan::Limit(mut own) => {
                own.input = self.prune(Arc::unwrap_or_clone(own.input), needed, Duplicates::Count)?.into();
                LogicalPlan::Limit(own)
            }
            LogicalPlan::Union(own) => {
                let inputs = own.inputs.into_iter().map(|input| self.exactly(input, needed.clone(), duplicates));
                LogicalPlan::Union(Union { inputs: inputs.collect::<Result<_>>()?, schema: selected(&own.schema)? })
            }
            LogicalPlan::Unnest(mut own) => {
                let arrays = Vec::from_iter(own.exec_columns.iter().cloned().map(Expr::Column));
                let passed = needed.iter().map(|at| own.dependency_indices[*at]).collect();
                let needed = with_used(passed, &own.input, &arrays);
                own.input = self.prune(Arc::unwrap_or_clone(own.input), needed, Duplicates::Count)?.into();
                with_new_schema(LogicalPlan::Unnest(own))?
            }
            LogicalPlan::Window(own) => self.window(own, needed)?,
            LogicalPlan::Aggregate(own) => self.aggregate(own, needed)?,
            LogicalPlan::Join(own) => self.join(own, needed, duplicates)?,
            other => other.map_children(|input| Ok(Transformed::yes(rewrite(input, self.projections)?)))?.data,
        })
    }

    fn window(&self, window: Window, needed: Positions) -> Result<LogicalPlan> {
        let (passed, calls) = split(needed, width(&window.input));
        let calls = kept(window.window_expr, &calls);
        let needed = with_used(passed, &window.input, &calls);
        if calls.is_empty() {
            return self.prune(Arc::unwrap_or_clone(window.input), needed, Duplicates::Count);
        }
        Ok(LogicalPlan::Window(Window::try_new(calls, self.input(window.input, needed, Duplicates::Count)?)?))
    }

    fn aggregate(&self, mut aggregate: Aggregate, needed: Positions) -> Result<LogicalPlan> {
        let sizes = |own: &Aggregate| (own.group_expr.len(), own.aggr_expr.len());
        let before = sizes(&aggregate);
        let (mut keys, calls) = split(needed, aggregate.group_expr_len()?);
        aggregate.aggr_expr = kept(aggregate.aggr_expr, &calls);
        // A key that the others determine is needed only as a result.
        let input = aggregate.input.schema();
        if !input.functional_dependencies().is_empty() && !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) {
            let names = Vec::from_iter(aggregate.group_expr.iter().map(|key| key.schema_name().to_string()));
            if let Some(determining) = get_required_group_by_exprs_indices(input, &names) {
                keys.extend(determining);
                keys.sort_unstable();
                aggregate.group_expr = kept(aggregate.group_expr, &keys);
            }
        }
        if sizes(&aggregate) == (0, 0) {
            let one_row = EmptyRelation { produce_one_row: true, schema: DFSchema::empty().into() };
            return Ok(LogicalPlan::EmptyRelation(one_row));
        }
        let used = with_used(Vec::new(), &aggregate.input, aggregate.group_expr.iter().chain(&aggregate.aggr_expr));
        let counts_rows = !aggregate.aggr_expr.is_empty() || aggregate.group_expr.iter().any(Expr::is_volatile);
        aggregate.input = self.input(aggregate.input, used, Duplicates::AreIgnored.unless(counts_rows))?;
        if sizes(&aggregate) == before {
            return Ok(LogicalPlan::Aggregate(aggregate));
        }
        grouped(Arc::unwrap_or_clone(aggregate.input), aggregate.group_expr, aggregate.aggr_expr)
    }

    fn join(&self, mut join: Join, needed: Positions, duplicates: Duplicates) -> Result<LogicalPlan> {
        use JoinType::*;
        let (left, right) = match join.join_type {
            Inner | Left | Right | Full => split(needed, width(&join.left)),
            LeftSemi | LeftAnti => (needed, Vec::new()),
            RightSemi | RightAnti => (Vec::new(), needed),
            LeftMark | RightMark => (all_of(&join.left), all_of(&join.right)),
        };
        let is_random = join.filter.as_ref().is_some_and(Expr::is_volatile);
        let duplicates = duplicates.unless(is_random);
        let adds_nothing = |needed: &Positions, input: &LogicalPlan, key: fn(&(Expr, Expr)) -> &Expr| {
            needed.is_empty()
                && (duplicates == Duplicates::AreIgnored
                    || is_unique(input, join.on.iter().map(key), join.null_equality))
        };
        let left_adds_nothing = adds_nothing(&left, &join.left, |(key, _)| key);
        let right_adds_nothing = adds_nothing(&right, &join.right, |(_, key)| key);
        let kind = match join.join_type {
            Left if right_adds_nothing => return self.prune(Arc::unwrap_or_clone(join.left), left, duplicates),
            Right if left_adds_nothing => return self.prune(Arc::unwrap_or_clone(join.right), right, duplicates),
            Inner if right_adds_nothing && !join.on.is_empty() => LeftSemi,
            Inner if left_adds_nothing && !join.on.is_empty() => RightSemi,
            kind => kind,
        };
        let is_only_asked = Duplicates::AreIgnored.unless(is_random);
        let (in_left, in_right) = match kind {
            LeftSemi | LeftAnti | LeftMark => (duplicates, is_only_asked),
            RightSemi | RightAnti | RightMark => (is_only_asked, duplicates),
            Inner | Left | Right | Full => (duplicates, duplicates),
        };
        let left = with_used(left, &join.left, join.on.iter().map(|(key, _)| key).chain(&join.filter));
        let right = with_used(right, &join.right, join.on.iter().map(|(_, key)| key).chain(&join.filter));
        let before = (kind, width(&join.left), width(&join.right));
        join.left = self.input(join.left, left, in_left)?;
        join.right = self.input(join.right, right, in_right)?;
        let is_same = before == (join.join_type, width(&join.left), width(&join.right));
        Ok(LogicalPlan::Join(if is_same { join } else { retyped(join, kind)? }))
    }
}
