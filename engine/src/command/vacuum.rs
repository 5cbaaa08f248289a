//! `VACUUM`. It commits by itself, table by table, because removing a file cannot be rolled back.

use std::collections::{HashMap, HashSet};

use tarn_binder::Environment;
use tarn_common::{Result, SqlState};
use tarn_parser::Vacuum;
use tarn_storage::{DroppedTable, Name, Removal, Sweep, VacuumOptions};

use super::Done;
use super::access::check_owns_identity;
use super::drop::dropped_named;

enum VacuumTarget<'a> {
    Table(Name),
    Dropped(&'a DroppedTable),
}

/// By a table's UUID, each logged query that could be replayed: when it began in milliseconds, and the snapshots that it read.
pub(crate) type ReplaySnapshots = HashMap<String, Vec<(i64, Vec<Option<i64>>)>>;

/// Gives what was removed from each table, or on a dry run what would be.
pub(crate) async fn vacuum(
    environment: &Environment,
    statement: &Vacuum,
    needed: &ReplaySnapshots,
) -> Result<(Done, Vec<(Name, Removal)>)> {
    let state = &environment.context.objects.state;
    let mut subjects = Vec::new();
    for written in &statement.tables {
        let dropped: Vec<_> = dropped_named(environment, written).map(VacuumTarget::Dropped).collect();
        match environment.resolve(written) {
            Err(_) if !dropped.is_empty() => subjects.extend(dropped),
            name => subjects.push(VacuumTarget::Table(environment.load_table(&name?)?.name().clone())),
        }
    }
    if statement.tables.is_empty() {
        subjects.extend(state.own_tables().map(|(name, _)| VacuumTarget::Table(name.clone())));
        subjects.extend(state.dropped.iter().map(VacuumTarget::Dropped));
    }
    let options = VacuumOptions { retention_ms: statement.retention_ms, is_dry_run: statement.is_dry_run };
    let mut done = Done::new("VACUUM");
    let mut removals = Vec::new();
    let warehouse = environment.read_view.transaction.warehouse();
    let sweep = environment.context.interrupt.guard(async { Ok(warehouse.begin_sweep().await?) }).await?;
    let mut damage = None;
    for subject in &subjects {
        let (VacuumTarget::Table(name) | VacuumTarget::Dropped(DroppedTable { name, .. })) = subject;
        let error = match vacuum_one(environment, &sweep, subject, options, needed, &mut done).await {
            Ok(removed) => {
                removals.extend(removed.into_iter().map(|removal| (name.clone(), removal)));
                continue;
            }
            Err(error) if statement.tables.is_empty() => error,
            Err(error) => return Err(error),
        };
        let is_damaged = [SqlState::DAMAGED_DATA, SqlState::MISSING_FILE].contains(&error.state);
        let is_skipped = match subject {
            _ if [SqlState::UNSUPPORTED, SqlState::DENIED].contains(&error.state) => true,
            VacuumTarget::Table(name) => error.state == SqlState::UNAVAILABLE && sweep.is_unavailable(name),
            VacuumTarget::Dropped(_) => is_damaged,
        };
        if is_skipped {
            done.notices.push(format!("{error}, skipping"));
        } else if is_damaged {
            // The other tables still get their turn.
            damage.get_or_insert(error);
        } else {
            return Err(error);
        }
    }
    if let Some(error) = damage {
        return Err(error);
    }
    if !statement.is_dry_run {
        let snapshots = removals.iter().filter(|(_, removal)| removal.kind == "snapshot").count();
        let sizes: Vec<_> = removals.iter().filter_map(|(_, removal)| removal.bytes).collect();
        let files = sizes.len();
        let bytes = sizes.iter().sum::<u64>();
        done.notices.push(format!("snapshots expired: {snapshots}; files removed: {files}; bytes freed: {bytes}"));
    }
    Ok((done, removals))
}

async fn vacuum_one(
    environment: &Environment,
    sweep: &Sweep,
    subject: &VacuumTarget<'_>,
    options: VacuumOptions,
    needed: &ReplaySnapshots,
    done: &mut Done,
) -> Result<Vec<Removal>> {
    let warehouse = environment.read_view.transaction.warehouse();
    let table = match subject {
        VacuumTarget::Table(name) => environment.load_table(name)?,
        VacuumTarget::Dropped(dropped) if warehouse.forget_if_gone((*dropped).clone()).await => return Ok(Vec::new()),
        VacuumTarget::Dropped(dropped) => warehouse.load_table(&dropped.name, &dropped.metadata_location).await?,
    };
    check_owns_identity(environment, table.name(), table.uuid())?;
    let window_ms = table.settings()?.replay_window_ms;
    let now_ms = chrono::Utc::now().timestamp_millis();
    let within = |age_ms: i64| {
        let queries = needed.get(table.uuid()).into_iter().flatten();
        queries.filter(move |(began_ms, _)| now_ms - began_ms < age_ms).map(|(_, snapshots)| snapshots)
    };
    let wanted: HashSet<_> = within(window_ms.min(options.retention_ms.unwrap_or(i64::MAX))).flatten().collect();
    let prepare = async {
        Ok(match subject {
            VacuumTarget::Table(name) => {
                Some(sweep.prepare_vacuum(name, options, &wanted.iter().filter_map(|id| **id).collect()).await?)
            }
            VacuumTarget::Dropped(_) if !wanted.is_empty() => None,
            VacuumTarget::Dropped(dropped) => sweep.prepare_purge(dropped, options).await?,
        })
    };
    let Some(vacuum) = environment.context.interrupt.guard(prepare).await? else { return Ok(Vec::new()) };
    let removals = vacuum.run().await?;
    let expired = removals.iter().filter(|removal| removal.kind == "snapshot");
    let expired: HashSet<_> = expired.map(|removal| removal.name.parse().ok()).collect();
    let lost = within(window_ms).filter(|snapshots| snapshots.iter().any(|id| expired.contains(id))).count();
    let verb = if options.is_dry_run { "would give" } else { "gave" };
    done.notices.extend(
        (lost > 0).then(|| format!("RETAIN {verb} up {lost} of the logged queries of {} for replay", table.name())),
    );
    Ok(removals)
}
