//! Grouping sets as plain aggregates and a join, which pipelines can run and spill. Each row is paired with each set,
//! and loses the keys that the set leaves out. Where results can be merged, the rows are first grouped by all the keys.

use datafusion::common::{Column, JoinType};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, LogicalPlanBuilder, cast, ident, lit, when};
use tarn_common::Result;
use tarn_plan::build::project;
use tarn_types::function::AggregateKind;

use super::tuned_aggregates::{as_function, is_count};

/// The same columns as `aggregate`, by position. `None` if it has no sets, or a call whose rows have an order.
pub(super) fn expanded(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let [Expr::GroupingSet(all @ GroupingSet::GroupingSets(sets))] = aggregate.group_expr.as_slice() else {
        return Ok(None);
    };
    let calls = aggregate.aggr_expr.iter().map(|call| as_function(call).filter(|call| call.params.order_by.is_empty()));
    let Some(calls) = calls.map(Option::<&_>::cloned).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let keys = all.distinct_expr();
    let bit = |at: usize| 1_i64 << (keys.len() - 1 - at);
    let is_count = Vec::from_iter(calls.iter().map(is_count));
    let (rows, calls) = rows_to_pair(aggregate, &keys, calls)?;

    // The number tells equal sets apart.
    let numbered = sets.iter().zip(0_i64..).map(|(set, number)| {
        let left_out: i64 = (0..keys.len()).filter(|&at| !set.contains(keys[at])).map(bit).sum();
        vec![lit(number), lit(left_out), lit(i64::from(set.is_empty())), lit(1_i64)]
    });
    let names = ["number", "left out", "is total", "set"].into_iter().enumerate();
    let pairs = LogicalPlanBuilder::values(numbered.collect())?
        .project(names.map(|(at, name)| ident(format!("column{}", at + 1)).alias(name)))?
        .join(rows, JoinType::Left, (vec![Column::from_name("set")], vec![Column::from_name("row")]), None)?
        // A total has a row even when there is nothing to add up.
        .filter(ident("row").is_not_null().or(ident("is total").eq(lit(1_i64))))?;

    let kept = (0..keys.len()).map(|at| when((ident("left out") & lit(bit(at))).eq(lit(0_i64)), key(at)).end());
    let mut groups = kept.collect::<Result<Vec<_>, _>>()?;
    groups.extend([ident("left out"), ident("number")]);
    let groups = Aggregate::try_new(pairs.build()?.into(), named("group", groups), named("result", results(calls)))?;

    let results = is_count.into_iter().enumerate().map(|(at, is_count)| match ident(format!("result {at}")) {
        merged if is_count => when(merged.clone().is_null(), lit(0_i64)).otherwise(merged),
        result => Ok(result),
    });
    let columns = (0..=keys.len()).map(|at| Ok(ident(format!("group {at}")))).chain(results);
    let typed = columns.zip(aggregate.schema.fields()).map(|(expr, field)| Ok(cast(expr?, field.data_type().clone())));
    let typed = named("column", typed.collect::<Result<Vec<_>>>()?);
    Ok(Some(project(LogicalPlan::Aggregate(groups), typed)?))
}

fn key(at: usize) -> Expr {
    ident(format!("key {at}"))
}

fn named(stem: &str, exprs: impl IntoIterator<Item = Expr>) -> Vec<Expr> {
    exprs.into_iter().enumerate().map(|(at, expr)| expr.alias(format!("{stem} {at}"))).collect()
}

fn results(calls: Vec<AggregateFunction>) -> impl Iterator<Item = Expr> {
    calls.into_iter().map(Expr::AggregateFunction)
}

/// The keys, what the calls read, and a column `row` that is never NULL; and the calls over those.
fn rows_to_pair(
    aggregate: &Aggregate,
    keys: &[&Expr],
    mut calls: Vec<AggregateFunction>,
) -> Result<(LogicalPlan, Vec<AggregateFunction>)> {
    let mut columns = named("key", keys.iter().copied().cloned());
    let mut input = aggregate.input.clone();
    let merging = |call: &AggregateFunction| AggregateKind::of(&call.func).filter(|_| !call.params.distinct)?.merging();
    if let Some(merges) = calls.iter().map(merging).collect::<Option<Vec<_>>>().filter(|_| !keys.is_empty()) {
        let finest = Aggregate::try_new(input, columns, named("part", results(calls.clone())))?;
        columns = finest.schema.columns().into_iter().map(Expr::Column).collect();
        input = LogicalPlan::Aggregate(finest).into();
        for ((call, part), merge) in calls.iter_mut().zip(&columns[keys.len()..]).zip(merges) {
            *call = AggregateFunction::new_udf(merge.function(), vec![part.clone()], false, None, Vec::new(), None);
        }
    } else {
        let mut computed: Vec<Expr> = Vec::new();
        let mut column_for = |expr: Expr| {
            computed.extend((!computed.contains(&expr)).then(|| expr.clone()));
            ident(format!("value {}", computed.iter().take_while(|own| **own != expr).count()))
        };
        for AggregateFunction { func, params } in &mut calls {
            let filter = params.filter.take().map(|filter| *filter);
            for argument in params.args.iter_mut().filter(|argument| argument.as_literal().is_none()) {
                let guarded = filter.clone().map(|filter| when(filter, argument.clone()).end()).transpose()?;
                *argument = column_for(guarded.unwrap_or(argument.clone()));
            }
            // A distinct count with a filter is not ours to run.
            let skips_nulls = AggregateKind::of(func) == Some(AggregateKind::Count)
                && params.args.iter().any(|own| own.as_literal().is_none());
            params.filter = filter.map(&mut column_for).map(Box::new);
            if params.filter.is_none() && !skips_nulls {
                params.filter = Some(ident("row").is_not_null().into());
            }
        }
        columns.extend(named("value", computed));
    }
    columns.push(lit(1_i64).alias("row"));
    Ok((project(input, columns)?, calls))
}
