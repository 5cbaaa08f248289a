//! The rows inserted and deleted between the versions that a rollup reflects and those that are wanted.
//!
//! The delta of a join is a sum of terms. Each joins one table's inserted or deleted rows with the new versions of the
//! tables before it, and the old versions of those after it.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use tarn_common::Result;
use tarn_sources::scan::Source;
use tarn_storage::{DataFile, FileDifference, Predicate, Step, Table};
use tarn_types::rules::unreadable_column;

use super::record::Record;
use crate::Environment;

struct Change {
    /// Held, which also keeps every later version.
    then: Table,
    now: Table,
    files: FileDifference,
}

/// One change for each table of a shape.
pub(super) struct Delta(Vec<Change>);

/// A scan for each table of a shape. Their join has rows that came, or rows that went.
pub(super) struct DeltaTerm {
    pub scans: Vec<LogicalPlan>,
    pub is_gone: bool,
}

fn rows_to_read(files: &[DataFile]) -> u64 {
    files.iter().map(DataFile::unmasked_rows).sum()
}

/// The commits between two compactions are compared as one.
async fn difference(then: &Table, now: &Table) -> Result<FileDifference> {
    let mut spans: Vec<Step> = Vec::new();
    for step in now.steps_since(then) {
        match spans.last_mut() {
            Some(last) if last.after.snapshot_id() == step.before.snapshot_id() => last.after = step.after,
            _ => spans.push(step),
        }
    }
    let mut all = FileDifference::default();
    for span in spans {
        let FileDifference { gone, come } = span.difference().await?;
        all.gone.extend(gone);
        all.come.extend(come);
    }
    Ok(all)
}

/// As [`difference`], for an external table, whose past nothing here holds. Fails if that has gone.
async fn unheld_difference(then: &Table, now: &Table, reads_all_of_then: bool) -> Result<FileDifference> {
    let files = difference(then, now).await?;
    now.check_still_has(&files.gone).await?;
    now.check_still_has(&files.come).await?;
    if reads_all_of_then {
        then.check_still_has(&then.plan(&Predicate::TRUE).await?.files).await?;
    }
    Ok(files)
}

impl Delta {
    /// `None` if a version in the record has expired.
    pub(super) fn new(environment: &Environment, record: &Record, tables: &[Table]) -> Result<Option<Self>> {
        let mut changes = Vec::new();
        for now in tables {
            let Some((base, then)) = record.base(now).and_then(|base| Some((base, base.version_of(now)?))) else {
                return Ok(None);
            };
            changes.push(match base.is(now) {
                true => Change { then, now: now.clone(), files: FileDifference::default() },
                false if now.external().is_some() => {
                    let is_retyped = |step: &Step| unreadable_column(now, &step.before, false).is_some();
                    let files = async { Result::<_>::Ok(unheld_difference(&then, now, tables.len() > 1).await.ok()) };
                    match environment.context.interrupt.wait_for(files)? {
                        Some(files) if !now.steps_since(&then).iter().any(is_retyped) => {
                            Change { then, now: now.clone(), files }
                        }
                        _ => return Ok(None),
                    }
                }
                false => {
                    let then = environment.hold(then)?;
                    let files = environment.context.interrupt.wait_for(difference(&then, now))?;
                    Change { then, now: now.clone(), files }
                }
            });
        }
        Ok(Some(Self(changes)))
    }

    pub(super) fn rows(&self) -> u64 {
        self.0.iter().map(|change| rows_to_read(&change.files.come) + rows_to_read(&change.files.gone)).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().all(Change::is_empty)
    }

    pub(super) fn loses_rows(&self) -> bool {
        self.0.iter().any(|change| !change.files.gone.is_empty())
    }

    /// Whether it reads rows that have gone from a table whose past the caller may not see. So do the stored groups.
    pub(super) fn reads_hidden_past(&self, environment: &Environment) -> bool {
        self.0.iter().any(|change| !change.files.gone.is_empty() && !environment.sees_history(&change.now))
    }

    /// Changing the tables one after another, each one's changed rows meet the new rows of the tables
    /// before it, and the old rows of those after it.
    pub(super) fn terms(&self, environment: &Environment) -> Result<Vec<DeltaTerm>> {
        let mut terms = Vec::new();
        let is_hidden = self.reads_hidden_past(environment);
        for (changing, Change { files, .. }) in self.0.iter().enumerate() {
            for (files, is_gone) in
                [(&files.come, false), (&files.gone, true)].into_iter().filter(|(files, _)| !files.is_empty())
            {
                let scans = self.0.iter().enumerate().map(|(position, Change { then, now, .. })| {
                    let source = match position {
                        _ if position == changing => {
                            Source::of_files(now, files.clone(), Predicate::TRUE, environment.scan.clone())
                                .keeping(then)
                        }
                        _ if position < changing || self.0[position].is_empty() => environment.source(now.clone())?,
                        _ => environment.source(then.clone())?,
                    };
                    let is_of_past = position >= changing && !self.0[position].is_empty();
                    let source = if is_hidden && is_of_past { source.unpruned() } else { source };
                    environment.scan_of(&now.name().name, Arc::new(source))
                });
                terms.push(DeltaTerm { scans: scans.collect::<Result<_>>()?, is_gone });
            }
        }
        Ok(terms)
    }
}

impl Change {
    fn is_empty(&self) -> bool {
        self.files.come.is_empty() && self.files.gone.is_empty()
    }
}
