//! `system.rollups`: how each materialized view is refreshed, and how far behind it is.

use tarn_common::Result;
use tarn_sources::history::cells::{Contents, column, to_batch};
use tarn_storage::{Name, Snapshot, Table, View};
use tarn_types::SqlType::{Bool, Int8, Text, Timestamptz};

use super::Refresh;
use super::record::Record;
use crate::{Environment, sees_counts};

#[derive(Default)]
struct Status {
    name: String,
    is_auto: bool,
    /// Why every refresh is in full, or fails.
    reason: Option<String>,
    answers_queries: bool,
    last: Option<(Snapshot, Option<Record>)>,
    /// The commits that it lacks, and the time of the first. `None` if that cannot be told.
    lag: Option<(i64, Option<i64>)>,
}

/// Compactions change no row, and do not count.
fn lag(refresh: &Refresh, table: &Table) -> Option<(i64, Option<i64>)> {
    // Nothing tells how far an attached database has moved on.
    if !refresh.environment.sources.lock().remotes.is_empty() {
        return None;
    }
    let record = refresh.record_of(table)?;
    let mut steps = Vec::new();
    for (base, now) in record.bases.iter().zip(&refresh.bases).filter(|(base, now)| !base.is(now)) {
        steps.extend(now.steps_since(&base.version_of(now)?));
    }
    let committed =
        steps.iter().filter(|step| !step.after.has_uncommitted_rows()).filter_map(|step| step.after.snapshot());
    let first = committed.map(|snapshot| snapshot.timestamp_ms).min();
    let count = steps.len() as i64;
    Some((count, first))
}

fn status_of(environment: &Environment, name: &Name, view: &View) -> Result<Status> {
    let table = environment.load_table(name)?;
    let refresh = Refresh::bind(environment, name, view)?;
    Ok(Status {
        reason: refresh.incremental().err().map(str::to_owned),
        answers_queries: refresh.definition.is_ok(),
        last: table.snapshot().map(|snapshot| (Snapshot::clone(snapshot), Record::of(snapshot))),
        lag: lag(&refresh, &table),
        ..Status::default()
    })
}

pub fn status(environment: &Environment) -> Result<Contents> {
    let mut rows = Vec::new();
    for (name, _, view) in environment.context.objects.state.rollups() {
        if !environment
            .load_table(name)
            .map_or(environment.context.caller().is_superuser(), |table| sees_counts(environment, &table))
        {
            continue;
        }
        let broken = |error| Status { reason: Some(format!("it cannot be refreshed: {error}")), ..Status::default() };
        let status = status_of(environment, name, view)
            .or_else(|error| environment.context.interrupt.check().map(|()| broken(error)))?;
        rows.push(Status {
            name: name.to_string(),
            is_auto: view.materialized.as_ref().is_some_and(|own| own.is_auto),
            ..status
        });
    }
    let seconds_since =
        |first: Option<i64>| first.map_or(0, |ms| (environment.context.statement_start / 1000 - ms).max(0) / 1000);
    to_batch(vec![
        column("rollup", Text, &rows, |row| row.name.as_str()),
        column("refresh", Text, &rows, |row| if row.is_auto { "auto" } else { "manual" }),
        column("method", Text, &rows, |row| if row.reason.is_some() { "full" } else { "incremental" }),
        column("reason", Text, &rows, |row| row.reason.as_deref()),
        column("answers_queries", Bool, &rows, |row| row.answers_queries),
        column("rows", Int8, &rows, |row| row.last.as_ref()?.0.summary.get("total-records")?.parse::<i64>().ok()),
        column("refreshed_at", Timestamptz, &rows, |row| row.last.as_ref()?.0.timestamp_ms.checked_mul(1000)),
        column("last_work", Text, &rows, |row| Some(row.last.as_ref()?.1.as_ref()?.work.as_str())),
        column("commits_behind", Int8, &rows, |row| row.lag.map(|(commits, _)| commits)),
        column("seconds_behind", Int8, &rows, |row| row.lag.map(|(_, first)| seconds_since(first))),
    ])
}
