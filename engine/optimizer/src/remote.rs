//! Moves filters, aggregates and limits into the queries of remote tables.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, Expr, FetchType, Filter, LogicalPlan, LogicalPlanBuilder, Operator, SkipType, SortExpr, TableScan,
};
use tarn_plan::build::project;
use tarn_sources::federation::{RemoteTable, Translator};
use tarn_types::compare::join_terms;

use super::estimate;

/// `plan` over `table`, which has the same columns as the one that it scans.
fn over(plan: &LogicalPlan, table: RemoteTable) -> Result<LogicalPlan> {
    let source = provider_as_source(Arc::new(table));
    let replaced = plan.clone().transform_up(|node| match node {
        LogicalPlan::TableScan(scan) => {
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source: source.clone(), ..scan })))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(replaced?.data)
}

fn filtered(filter: &Filter) -> Result<Option<LogicalPlan>> {
    let found = Translator::over(&filter.input).and_then(|own| own.filtered(split_conjunction(&filter.predicate)));
    let Some((mut table, taken, rest)) = found else { return Ok(None) };
    let input = estimate::of(&filter.input);
    table.rows = Some((input.rows * input.share(taken.iter())).max(1.0));
    let plan = over(&filter.input, table)?;
    if rest.is_empty() {
        return Ok(Some(plan));
    }
    Ok(Some(LogicalPlan::Filter(Filter::try_new(join_terms(rest, Operator::And), plan.into())?)))
}

fn grouped(node: &LogicalPlan, aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let Some(mut table) = Translator::over(&aggregate.input).and_then(|own| own.grouped(aggregate)) else {
        return Ok(None);
    };
    table.rows = Some(estimate::of(node).rows);
    let scan = LogicalPlanBuilder::scan("remote groups", provider_as_source(Arc::new(table)), None)?.build()?;
    let named = scan.schema().columns().into_iter().zip(aggregate.schema.columns());
    let named = named.map(|(own, wanted)| Expr::Column(own).alias_qualified(wanted.relation, wanted.name));
    Ok(Some(project(scan, named.collect())?))
}

/// The sort or limit stays, over fewer rows.
fn limited(node: &LogicalPlan, order: &[SortExpr], rows: Option<usize>) -> Result<Option<LogicalPlan>> {
    let table = rows.and_then(|rows| Translator::over(node.inputs()[0])?.limited(order, rows));
    table.map(|table| over(node, table)).transpose()
}

pub(crate) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up(|node| {
        let moved = match &node {
            LogicalPlan::Filter(filter) => filtered(filter)?,
            LogicalPlan::Aggregate(aggregate) => grouped(&node, aggregate)?,
            LogicalPlan::Sort(sort) => limited(&node, &sort.expr, sort.fetch)?,
            LogicalPlan::Limit(limit) => match (limit.get_skip_type(), limit.get_fetch_type()) {
                (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(Some(fetch)))) => {
                    limited(&node, &[], skip.checked_add(fetch))?
                }
                _ => None,
            },
            _ => None,
        };
        Ok(moved.map_or(Transformed::no(node), Transformed::yes))
    });
    Ok(rewritten?.data)
}
