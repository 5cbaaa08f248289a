//! Grouping sets as one plain aggregate for each set, which pipelines can run and spill.
//!
//! Where results can be merged, a set groups the result of the smallest set that has its keys. The others group the
//! input, which runs once and is kept for them.

use std::cmp::Reverse;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, cast, ident, lit, when};
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_optimizer::estimate;
use tarn_plan::build::{grouped, project};
use tarn_types::function::AggregateKind;
use tarn_types::repeated::is_random;

use super::aggregates::{as_function, is_count};
use super::pipelines::PipelinePlanner;
use super::reread::Reread;
use crate::pipeline::{Pipeline, Source};

pub(super) fn sets_of(aggregate: &Aggregate) -> Option<(Vec<&Expr>, &[Vec<Expr>])> {
    let [Expr::GroupingSet(all @ GroupingSet::GroupingSets(sets))] = aggregate.group_expr.as_slice() else {
        return None;
    };
    Some((all.distinct_expr(), sets))
}

struct Set {
    /// A bit for each key that it lacks, as `GROUPING` has them.
    left_out: u64,
    /// The earlier set whose result it groups.
    parent: Option<usize>,
    /// Unless it is only there to be a parent.
    is_wanted: bool,
}

pub(super) fn key(at: usize) -> Expr {
    ident(format!("key {at}"))
}

pub(super) fn part(at: usize) -> Expr {
    ident(format!("part {at}"))
}

pub(super) fn named(stem: &str, exprs: impl IntoIterator<Item = Expr>) -> Vec<Expr> {
    exprs.into_iter().enumerate().map(|(at, expr)| expr.alias(format!("{stem} {at}"))).collect()
}

/// What the calls read. They then read it as columns.
pub(super) fn take_values(calls: &mut [AggregateFunction]) -> Result<Vec<Expr>> {
    let mut values: Vec<Expr> = Vec::new();
    let mut column_for = |expr: Expr| {
        // Each call draws its own.
        let known = values.iter().position(|own| *own == expr && !is_random(&expr));
        values.extend(known.is_none().then_some(expr));
        ident(format!("value {}", known.unwrap_or(values.len() - 1)))
    };
    for AggregateFunction { params, .. } in calls {
        let filter = params.filter.take().map(|filter| *filter);
        let keys = params.order_by.iter_mut().map(|key| &mut key.expr);
        for value in params.args.iter_mut().chain(keys).filter(|value| value.as_literal().is_none()) {
            let guard = filter.clone().filter(|own| value.try_as_col().is_none() && !own.is_volatile());
            *value = column_for(guard.map_or(Ok(value.clone()), |guard| when(guard, value.clone()).end())?);
        }
        params.filter = filter.map(&mut column_for).map(Box::new);
    }
    Ok(named("value", values))
}

/// The calls that make the results from those of a set with more keys.
fn merging(calls: &[AggregateFunction]) -> Option<Vec<AggregateFunction>> {
    let merges = calls.iter().enumerate().map(|(at, call)| {
        let merge = AggregateKind::of(&call.func).filter(|_| !call.params.distinct)?.merging()?;
        Some(AggregateFunction::new_udf(merge.function(), vec![part(at)], false, None, Vec::new(), None))
    });
    merges.collect()
}

/// Each comes after its parent.
fn arranged(mut wanted: Vec<u64>, can_merge: bool, finest_pays: impl Fn() -> bool) -> Vec<Set> {
    wanted.sort_by_key(|left_out| left_out.count_ones());
    let mut sets = Vec::new();
    if can_merge && wanted.first().is_some_and(|left_out| *left_out != 0) && finest_pays() {
        sets.push(Set { left_out: 0, parent: None, is_wanted: false });
    }
    for left_out in wanted {
        let finer = (0..sets.len()).filter(|at| can_merge && sets[*at].left_out & !left_out == 0);
        let parent = finer.min_by_key(|at| Reverse(sets[*at].left_out.count_ones()));
        sets.push(Set { left_out, parent, is_wanted: true });
    }
    sets
}

/// It gives the columns of `aggregate`.
pub(super) async fn pipeline(planner: &PipelinePlanner<'_>, aggregate: &Aggregate) -> Result<Pipeline> {
    let calls = aggregate.aggr_expr.iter().map(|call| as_function(call).cloned()).collect::<Option<Vec<_>>>();
    let Some(((keys, wanted), mut calls)) = sets_of(aggregate).zip(calls) else {
        fail!(INTERNAL, "an aggregate has no grouping sets")
    };
    let bit = |at: usize| 1_u64 << (keys.len() - 1 - at);
    let left_out = |set: &Vec<Expr>| (0..keys.len()).filter(|at| !set.contains(keys[*at])).map(bit).sum();
    // A set without keys needs something to compute.
    calls.extend(as_function(&count(lit(1_i64))).filter(|_| aggregate.aggr_expr.is_empty()).cloned());
    let values = take_values(&mut calls)?;
    let input = project(aggregate.input.clone(), [named("key", keys.iter().copied().cloned()), values].concat())?;
    let merges = merging(&calls);
    let finest_pays = || {
        let rows = estimate::of(&aggregate.input);
        let groups = keys.iter().map(|key| rows.distinct(key)).product::<Option<f64>>();
        groups.is_none_or(|groups| groups < rows.rows)
    };
    let sets = arranged(wanted.iter().map(left_out).collect(), merges.is_some(), finest_pays);
    let readers = |parent| sets.iter().filter(|set| set.parent == parent).count();

    let input = Reread::new(planner, input, readers(None)).await?;
    let mut results = Vec::<Reread>::new();
    let mut parts = Vec::new();
    for (number, set) in sets.iter().enumerate() {
        let has = |at: &usize| set.left_out & bit(*at) == 0;
        let (rows, own_calls) = match set.parent.zip(merges.as_ref()) {
            Some((parent, merges)) => (&results[parent], merges),
            None => (&input, &calls),
        };
        let own_calls = named("part", own_calls.iter().cloned().map(Expr::AggregateFunction));
        let groups = grouped(rows.read(planner)?, (0..keys.len()).filter(has).map(key).collect(), own_calls)?;
        let groups = Reread::new(planner, groups, readers(Some(number)) + usize::from(set.is_wanted)).await?;
        if set.is_wanted {
            let keys = (0..keys.len()).map(|at| if has(&at) { key(at) } else { lit(ScalarValue::Null) });
            // A total has a row even when there is nothing to add up.
            let totals = calls.iter().enumerate().map(|(at, call)| match is_count(call) {
                true => when(part(at).is_null(), lit(0_i64)).otherwise(part(at)),
                false => Ok(part(at)),
            });
            let columns = keys.chain([lit(set.left_out)]).map(Ok).chain(totals).zip(aggregate.schema.fields());
            let typed = columns.map(|(column, field)| {
                Ok(match column? {
                    Expr::Literal(value, _) => lit(value.cast_to(field.data_type())?),
                    other => cast(other, field.data_type().clone()),
                })
            });
            let result = project(groups.read(planner)?, named("column", typed.collect::<Result<Vec<_>>>()?))?;
            parts.push(Arc::new(planner.pipeline(&result).await?));
        }
        results.push(groups);
    }
    Ok(Pipeline::new(Source::Append(parts)))
}
