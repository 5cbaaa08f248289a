//! `EXPLAIN`: what the caller may be told of a plan, and the run that `ANALYZE` measures.

use std::time::Instant;

use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use tarn_binder::rollup::Rewriter;
use tarn_binder::{Environment, bind_change, bind_query, sees_counts};
use tarn_common::Result;
use tarn_common::access::denied;
use tarn_common::cpu_time::CpuTime;
use tarn_common::error::unsupported;
use tarn_executor::explain::{Disclosure, Report, describe};
use tarn_executor::planner::StatementPlanner;
use tarn_parser::{Ast, ExplainOptions};
use tarn_plan::Planner;
use tarn_storage::Table;
use tarn_types::SqlType;

use super::Column;
use crate::command;

pub(super) fn plan_column(options: ExplainOptions) -> Column {
    Column::new("QUERY PLAN".to_owned(), if options.is_json { SqlType::Json } else { SqlType::Text })
}

/// With the table that it writes.
fn bind(environment: &Environment, ast: &Ast) -> Result<(LogicalPlan, Option<Table>)> {
    let (written, plan) = match ast {
        Ast::Query(query) => (None, Some(bind_query(environment, query)?.plan)),
        Ast::Change(change) => bind_change(environment, change).map(|bound| (Some(bound.table), Some(bound.plan)))?,
        Ast::CreateTable(create) => {
            command::prepare_create_table(environment, create, None).map(|(table, plan)| (Some(table), plan))?
        }
        _ => (None, None),
    };
    Ok((plan.ok_or_else(|| unsupported("EXPLAIN of a statement that has no query to run"))?, written))
}

/// Whether the statistics of all that the statement reads cover only values that the caller may see. Estimates pass
/// through joins and filters, so one hidden table would show in those of every step above it.
fn sees_statistics(environment: &Environment, written: Option<&Table>) -> bool {
    let sources = environment.sources.lock().clone();
    sources.policies.is_empty()
        && !sources.is_fenced
        && !environment.scan.meter.conceals_any()
        && sources.tables.iter().chain(written).all(|table| sees_counts(environment, table))
}

/// The rows of the result.
pub(super) async fn explain(
    environment: &Environment,
    planner: &StatementPlanner,
    rewriter: &Rewriter,
    ast: &Ast,
    options: ExplainOptions,
) -> Result<Vec<String>> {
    let report = report(environment, planner, ast, options);
    let report = if options.analyze && options.summary { CpuTime::measuring(report).await } else { report.await };
    planner.stop_recording();
    let mut report = report?;
    // These name the expressions that a rollup lacks.
    if !environment.sources.lock().is_masked {
        report.rollups = rewriter.findings().notes;
    }
    Ok(if options.is_json { vec![report.json()] } else { report.lines() })
}

async fn report(
    environment: &Environment,
    planner: &StatementPlanner,
    ast: &Ast,
    options: ExplainOptions,
) -> Result<Report> {
    let started = Instant::now();
    let interrupt = &environment.context.interrupt;
    let (logical, written) = bind(environment, ast)?;
    let sources = environment.sources.lock().clone();
    if options.analyze && written.is_some() {
        return Err(unsupported("EXPLAIN ANALYZE of a write")
            .with_hint("EXPLAIN never runs a write. Explain its query instead."));
    }
    if options.analyze && sources.is_fenced {
        return Err(
            denied("for EXPLAIN ANALYZE, whose counts would tell of hidden rows").with_hint("Use EXPLAIN (COST).")
        );
    }
    let mut report = Report { written: written.as_ref().map(|table| table.name().clone()), ..Report::default() };
    if options.scan_cost {
        report.cost = Some(interrupt.guard(planner.forecast_of(logical.clone())).await?);
    }
    let sees_statistics = sees_statistics(environment, written.as_ref());
    // A dry run must not depend on hidden values, and the order of a plan's joins can.
    let is_cost_alone = options.scan_cost && !options.analyze && !(options.is_json && sees_statistics);
    if is_cost_alone {
        report.planning_time = options.summary.then(|| started.elapsed());
        return Ok(report);
    }
    planner.start_recording(options.analyze);
    let plan = interrupt.guard(planner.plan(logical, options.analyze)).await?;
    let planning_time = started.elapsed();
    report.planning_time = options.summary.then_some(planning_time);
    if options.analyze {
        let rows = tarn_plan::run(plan.clone(), planner.task_context());
        interrupt.guard(rows.try_for_each(|_| async { Ok(()) })).await?;
        report.execution_time = options.summary.then(|| started.elapsed() - planning_time);
        report.cpu_time = CpuTime::so_far();
    }
    let disclosure = Disclosure {
        expressions: !sources.is_masked,
        estimates: options.estimates && sees_statistics,
        // A policy's or a mask's subquery reads with its owner's rights. None can be in a plan that has run.
        parts: options.analyze || sources.policies.is_empty() && !sources.is_fenced,
        is_verbose: options.verbose,
        has_run: options.analyze,
        times: options.timing,
    };
    report.plan = Some(describe(planner, &plan, environment.written_names(), disclosure));
    if !disclosure.expressions {
        report.notes.push("Expressions are left out, because a mask applies");
    }
    if options.estimates && !sees_statistics {
        report.notes.push("Estimates are left out, because they would tell of hidden values");
    }
    Ok(report)
}
