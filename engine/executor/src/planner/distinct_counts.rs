//! Distinct counts of several expressions as two plain aggregates, which pipelines can run and spill. DataFusion would
//! keep a hash set for each count of each group.
//!
//! Each row is paired with a number for each counted expression, and keeps only that one's value. Grouping by the keys
//! and the values then leaves each distinct value once, to be counted. The aggregate's other calls get a number of their
//! own, with no value, so each of their groups is whole already, and its results are only passed on.

use arrow::datatypes::DataType;
use datafusion::common::{Column, JoinType};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::functions_aggregate::min_max::max_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, ident, lit, when,
};
use tarn_common::Result;
use tarn_optimizer::estimate;
use tarn_plan::build::project;
use tarn_vector::is_integer_like;

use super::tuned_aggregates::{as_function, is_count};

/// A set takes kilobytes even when it is empty.
const MOST_GROUPS: f64 = 1000.0;
/// Statistics do not say how long texts are.
const MOST_TEXTS: f64 = 10_000.0;
/// The share of the memory limit that a set's entry is given: 32 bytes of a sixteenth.
const LIMIT_PER_ENTRY: f64 = 512.0;

/// Whether the tables' statistics show that DataFusion's sets would be few and small. They are several times quicker.
pub(super) fn fit_in_sets(aggregate: &Aggregate, memory_limit: usize) -> bool {
    let calls = aggregate.aggr_expr.iter().filter_map(as_function).filter(|call| call.params.distinct);
    let counted = Vec::from_iter(calls.flat_map(|call| &call.params.args));
    if counted.is_empty() {
        return false;
    }
    let input = estimate::of(&aggregate.input);
    let groups = aggregate.group_expr.iter().map(|key| input.distinct(key)).product::<Option<f64>>();
    let entries = counted.into_iter().map(|value| {
        let is_short = value.get_type(aggregate.input.schema()).ok()?.is_primitive();
        Some(groups? * input.distinct(value)?).filter(|entries| is_short || *entries <= MOST_TEXTS)
    });
    groups.is_some_and(|groups| groups <= MOST_GROUPS)
        && entries.sum::<Option<f64>>().is_some_and(|entries| entries * LIMIT_PER_ENTRY <= memory_limit as f64)
}

/// The same columns as `aggregate`, by position. `None` unless it has distinct calls, and all of those are counts.
pub(super) fn expanded(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let Some(calls) = aggregate.aggr_expr.iter().map(as_function).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let (counts, others): (Vec<&AggregateFunction>, Vec<_>) = calls.iter().partition(|call| call.params.distinct);
    let is_count = |call: &AggregateFunction| is_count(call) && call.params.args.len() == 1;
    let has_sets = aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_)));
    if counts.is_empty() || !counts.iter().all(|call| is_count(call)) || has_sets {
        return Ok(None);
    }
    let key = |at: usize| format!("distinct key {at}");
    let keys = || (0..aggregate.group_expr.len()).map(|at| ident(key(at)));
    let is_number = |number: usize| ident("distinct number").eq(lit(number as i64));
    let only_for = |number: usize, call: &AggregateFunction| match &call.params.filter {
        Some(filter) => is_number(number).and(filter.as_ref().clone()),
        None => is_number(number),
    };

    // Keys and the other calls' arguments are computed before the pairing: once a row, as one may be random or slow.
    let argument = |call: usize, at: usize| format!("distinct argument {at} of {call}");
    let arguments = calls.iter().enumerate().filter(|(_, call)| !call.params.distinct).flat_map(|(number, call)| {
        let computed = call.params.args.iter().enumerate().filter(|(_, expr)| expr.as_literal().is_none());
        computed.map(move |(at, expr)| expr.clone().unalias().alias(argument(number, at)))
    });
    let columns = aggregate.input.schema().columns().into_iter().map(Expr::Column);
    let computed = aggregate.group_expr.iter().enumerate().map(|(at, expr)| expr.clone().unalias().alias(key(at)));
    let columns = columns.chain(computed).chain(arguments).chain([lit(1_i64).alias("distinct row")]);
    let rows = project(aggregate.input.clone(), columns.collect())?;
    let numbers =
        (0..counts.len() + usize::from(!others.is_empty())).map(|number| vec![lit(number as i64), lit(1_i64)]);
    let on = (vec![Column::from_name("distinct one")], vec![Column::from_name("distinct row")]);
    let pairs = LogicalPlanBuilder::values(numbers.collect())?
        .project([ident("column1").alias("distinct number"), ident("column2").alias("distinct one")])?
        .join(rows, JoinType::Inner, on, None)?
        .build()?;

    let mut groups = Vec::from_iter(keys().chain([ident("distinct number")]));
    let (mut partial, mut merged) = (Vec::new(), Vec::new());
    let mut counted = 0;
    for (at, call) in calls.iter().enumerate() {
        let part = format!("part {at}");
        let (function, filter) = if call.params.distinct {
            groups.push(when(only_for(counted, call), call.params.args[0].clone()).end()?.alias(&part));
            counted += 1;
            (count_udaf(), None)
        } else {
            let mut call = (*call).clone();
            for (position, expr) in call.params.args.iter_mut().enumerate() {
                if expr.as_literal().is_none() {
                    *expr = ident(argument(at, position));
                }
            }
            call.params.filter = Some(only_for(counts.len(), &call).into());
            let call = Expr::AggregateFunction(call);
            let ty = call.get_type(pairs.schema())?;
            partial.push(call.alias(&part));
            let is_exact = is_integer_like(&ty) || matches!(ty, DataType::Decimal128(..));
            (if is_exact { max_udaf() } else { first_value_udaf() }, Some(is_number(counts.len()).into()))
        };
        let call = AggregateFunction::new_udf(function, vec![ident(part)], false, filter, Vec::new(), None);
        merged.push(Expr::AggregateFunction(call).alias(format!("result {at}")));
    }
    let values = LogicalPlan::Aggregate(Aggregate::try_new(pairs.into(), groups, partial)?);
    let groups = LogicalPlan::Aggregate(Aggregate::try_new(values.into(), keys().collect(), merged)?);

    let results = calls.iter().enumerate().map(|(at, call)| match ident(format!("result {at}")) {
        // With no keys, there is a row even for no rows.
        count if is_count(call) => when(count.clone().is_null(), lit(0_i64)).otherwise(count),
        result => Ok(result),
    });
    let columns = keys().map(Ok).chain(results).zip(aggregate.schema.fields()).enumerate();
    let typed =
        columns.map(|(at, (expr, field))| Ok(cast(expr?, field.data_type().clone()).alias(format!("column {at}"))));
    Ok(Some(project(groups, typed.collect::<Result<_>>()?)?))
}
