//! `VACUUM`. It commits by itself, table by table, because removing a file cannot be rolled back.

use tarn_storage::{DroppedTable, Name, Removal, VacuumOptions};

use super::Done;
use super::drop::dropped_named;
use crate::bind::Environment;
use crate::sql::Vacuum;
use crate::{Result, SqlState};

enum Subject<'a> {
    Table(Name),
    Dropped(&'a DroppedTable),
}

/// Gives what was removed from each table, or on a dry run what would be.
pub(crate) async fn vacuum(environment: &Environment, statement: &Vacuum) -> Result<(Done, Vec<(Name, Removal)>)> {
    let (state, mut subjects) = (&environment.context.objects.state, Vec::new());
    for written in &statement.tables {
        let dropped: Vec<_> = dropped_named(environment, written).map(Subject::Dropped).collect();
        match environment.resolve(written) {
            Err(_) if !dropped.is_empty() => subjects.extend(dropped),
            name => subjects.push(Subject::Table(environment.load_table(&name?)?.name().clone())),
        }
    }
    if statement.tables.is_empty() {
        subjects.extend(state.tables().map(|(name, _)| Subject::Table(name.clone())));
        subjects.extend(state.dropped.iter().map(Subject::Dropped));
    }
    let options = VacuumOptions { retention_ms: statement.retention_ms, is_dry_run: statement.is_dry_run };
    let (mut done, mut removals) = (Done::new("VACUUM"), Vec::new());
    for subject in &subjects {
        let (Subject::Table(name) | Subject::Dropped(DroppedTable { name, .. })) = subject;
        match vacuum_one(environment, subject, options).await {
            Err(error) if error.state == SqlState::UNSUPPORTED && statement.tables.is_empty() => {
                done.notices.push(format!("{error}, skipping"))
            }
            removed => removals.extend(removed?.into_iter().map(|removal| (name.clone(), removal))),
        }
    }
    if !statement.is_dry_run {
        let snapshots = removals.iter().filter(|(_, removal)| removal.kind == "snapshot").count();
        let sizes: Vec<_> = removals.iter().filter_map(|(_, removal)| removal.bytes).collect();
        let (files, bytes) = (sizes.len(), sizes.iter().sum::<u64>());
        done.notices.push(format!("snapshots expired: {snapshots}; files removed: {files}; bytes freed: {bytes}"));
    }
    Ok((done, removals))
}

async fn vacuum_one(environment: &Environment, subject: &Subject<'_>, options: VacuumOptions) -> Result<Vec<Removal>> {
    let warehouse = environment.viewpoint.transaction.warehouse();
    let prepare = async {
        Ok(match subject {
            Subject::Table(name) => Some(warehouse.prepare_vacuum(name, options).await?),
            Subject::Dropped(dropped) => warehouse.prepare_purge(dropped, options).await?,
        })
    };
    match environment.context.interrupt.guard(prepare).await? {
        Some(vacuum) => Ok(vacuum.run().await?),
        None => Ok(Vec::new()),
    }
}
