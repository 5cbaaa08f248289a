//! Distinct sums, and the distinct counts that one grouping cannot give, as plain aggregates, which can spill.
//!
//! The input runs once and is kept. Each counted expression groups it by the keys and that value, and then by the keys
//! alone. The other calls are an aggregate of their own. All have the same groups, and are joined on the keys.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Aggregate, AggregateUDF, Expr, LogicalPlan, Operator, binary_expr, ident, lit, when};
use tarn_common::Result;
use tarn_plan::build::{grouped, joined, project};
use tarn_types::function::{AggregateKind, Identity};
use tarn_types::kernel::identify;

use super::aggregates::{as_function, is_count, is_one_grouping};
use super::grouping_sets::{key, named, part, take_values};
use super::pipelines::PipelinePlanner;
use super::reread::Reread;
use crate::pipeline::Pipeline;

/// The fields of a `ROW`, which is never NULL, and groups faster without being made.
fn fields_of(call: &AggregateFunction) -> Option<&[Expr]> {
    let (identity, fields) = identify(call.params.args.first()?)?;
    (matches!(identity, Identity::Row) && fields.len() > 1).then_some(fields)
}

fn is_distinct_sum(call: &AggregateFunction) -> bool {
    call.params.distinct && AggregateKind::of(&call.func) == Some(AggregateKind::Sum)
}

fn groups_its_values(call: &AggregateFunction) -> bool {
    is_distinct_sum(call) || call.params.distinct && is_count(call) && call.params.args.len() == 1
}

/// For an aggregate without grouping sets.
pub(super) fn are_apart(aggregate: &Aggregate) -> bool {
    let needs_it = |call| is_distinct_sum(call) || groups_its_values(call) && fields_of(call).is_some();
    aggregate.aggr_expr.iter().filter_map(as_function).any(needs_it) || !is_one_grouping(aggregate)
}

fn call_where(function: Arc<AggregateUDF>, value: Expr, filter: Option<Expr>) -> Expr {
    let call = AggregateFunction::new_udf(function, vec![value], false, filter.map(Box::new), Vec::new(), None);
    Expr::AggregateFunction(call)
}

/// The keys, and a part for each of these calls, which have the same argument.
fn counted(rows: LogicalPlan, keys: usize, calls: &[(usize, &AggregateFunction)]) -> Result<LogicalPlan> {
    let filter_of = |call: &AggregateFunction| call.params.filter.as_deref().cloned();
    let is_wanted = calls.iter().map(|(_, call)| filter_of(call)).collect::<Option<Vec<_>>>().and_then(disjunction);
    let values = &calls[0].1.params.args;
    let masked = |value: &Expr| is_wanted.clone().map_or(Ok(value.clone()), |own| when(own, value.clone()).end());
    let members = named("member", values.iter().map(masked).collect::<Result<Vec<_>, _>>()?);
    let passes = |at: usize| format!("passes {at}");
    let tallies = calls
        .iter()
        .filter_map(|(at, call)| Some(call_where(count_udaf(), lit(1_i64), Some(filter_of(call)?)).alias(passes(*at))));
    let distinct = grouped(rows, (0..keys).map(key).chain(members).collect(), tallies.collect())?;
    let counts = calls.iter().map(|(at, call)| {
        let member = if values.len() == 1 { ident("member 0") } else { lit(1_i64) };
        call_where(call.func.clone(), member, filter_of(call).map(|_| ident(passes(*at)).gt(lit(0_i64))))
            .alias(format!("part {at}"))
    });
    grouped(distinct, (0..keys).map(key).collect(), counts.collect())
}

/// It gives the columns of `aggregate`, whose counts [`are_apart`].
pub(super) async fn pipeline(planner: &PipelinePlanner<'_>, aggregate: &Aggregate) -> Result<Pipeline> {
    let mut calls = Vec::from_iter(aggregate.aggr_expr.iter().filter_map(as_function).cloned());
    let is_counted = Vec::from_iter(calls.iter().map(groups_its_values));
    for call in calls.iter_mut().filter(|call| groups_its_values(call)) {
        call.params.args = fields_of(call).unwrap_or(&call.params.args).to_vec();
    }
    let values = take_values(&mut calls)?;
    let keys = aggregate.group_expr.len();
    let input = project(aggregate.input.clone(), [named("key", aggregate.group_expr.clone()), values].concat())?;

    let mut by_value = Vec::<Vec<(usize, &AggregateFunction)>>::new();
    let mut others = Vec::new();
    for (at, call) in calls.iter().enumerate() {
        match by_value.iter_mut().find(|own| own[0].1.params.args == call.params.args) {
            _ if !is_counted[at] => others.push(Expr::AggregateFunction(call.clone()).alias(format!("part {at}"))),
            Some(same) => same.push((at, call)),
            None => by_value.push(vec![(at, call)]),
        }
    }
    let input = Reread::new(planner, input, by_value.len() + usize::from(!others.is_empty())).await?;
    let mut all = match others.is_empty() {
        true => counted(input.read(planner)?, keys, &by_value.remove(0))?,
        false => grouped(input.read(planner)?, (0..keys).map(key).collect(), others)?,
    };
    for (number, own) in by_value.iter().enumerate() {
        let name = |at: usize| format!("key {at} of {number}");
        let columns = (0..keys).map(|at| key(at).alias(name(at))).chain(own.iter().map(|(at, _)| part(*at)));
        let counts = project(counted(input.read(planner)?, keys, own)?, columns.collect())?;
        let same_keys = (0..keys).map(|at| binary_expr(ident(name(at)), Operator::IsNotDistinctFrom, key(at)));
        all = joined(counts, all, JoinType::Inner, same_keys)?;
    }
    planner.pipeline(&project(all, (0..keys).map(key).chain((0..calls.len()).map(part)).collect())?).await
}
