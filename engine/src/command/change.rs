//! Applying `INSERT`, `UPDATE`, `DELETE`, `MERGE` and `TRUNCATE` to a table's files.

use std::collections::HashSet;
use std::sync::Arc;

use futures::TryStreamExt;
use tarn_binder::{ApplyOptions, BoundChange, Environment, check_may_truncate};
use tarn_common::Result;
use tarn_common::memory::Spool;
use tarn_parser::WrittenName;
use tarn_storage::{DataFile, Meaning, Operation, Positions, Predicate, RowChange, RowPolicy, Table, Transaction};
use tarn_types::rules;

use super::changed_rows::{ChangeSplitter, Counts};
use super::write::{RowOrigin, Sink, write_files};
use super::{Done, constraints, optimize};

/// Each statement of a transaction plans all of its earlier files, so they are not left to pile up.
const FILES_PACKED_AT_ONCE: usize = 16;

/// Gives the rows of `RETURNING` too. Nobody may see them before the statement has succeeded.
pub(crate) async fn change(
    environment: &Environment,
    transaction: &mut Transaction,
    bound: BoundChange,
) -> Result<(Done, Spool)> {
    let BoundChange { table, targets, apply_options, .. } = &bound;
    let mut change = RowChange { depends_on_all_rows: apply_options.depends_on_all_rows, ..RowChange::default() };
    let mut dropped_rows = 0;
    if apply_options.overwrites {
        environment.note_read(table.name());
        change.removed = table.all_data_files().await?;
    } else if let Some((targets, predicates)) = targets.as_ref().zip(apply_options.divides_by.as_ref()) {
        (change.removed, dropped_rows) = wholly_deleted(table, predicates).await?;
        targets.skipped.get_or_init(|| change.removed.iter().map(|file| file.location.clone()).collect());
    }

    let rows = if targets.is_some() { RowOrigin::Rewritten(None) } else { RowOrigin::New };
    let ((counts, returned), added) =
        write_files(environment, table, rows, |sink| apply(environment, &bound, sink, &mut change)).await?;
    change.meaning = meaning(table, apply_options, &counts);
    change.added.clone_from(&added);
    change.depends_on_all_rows &=
        apply_options.overwrites || dropped_rows + counts.inserted + counts.updated + counts.deleted > 0;
    let mut table = table.clone();
    table.change_rows(change)?;
    for (name, key) in rules::keys(&table)?.iter().filter(|(_, key)| key.enforced) {
        let is_assigned = key.columns(name, &table)?.iter().any(|column| apply_options.assigned.contains(column));
        if counts.inserted > 0 || counts.updated > 0 && is_assigned {
            constraints::check_key(environment, &table, name, key, Some(&added)).await?;
        }
    }
    if !added.is_empty() && table.added_files().len() > added.len() {
        optimize::pack_uncommitted(environment, &mut table, FILES_PACKED_AT_ONCE).await?;
    }
    transaction.put_table(table);
    let rows = dropped_rows + counts.inserted + counts.updated + counts.deleted;
    Ok((Done::new(format!("{} {rows}", apply_options.verb)), returned))
}

/// The files in which statistics show that no row is kept, and how many live rows they have.
async fn wholly_deleted(table: &Table, [deleted, kept]: &[Predicate; 2]) -> Result<(Vec<DataFile>, u64)> {
    if kept.is_true() {
        return Ok((Vec::new(), 0));
    }
    let mixed = table.plan(&Predicate::All(vec![deleted.clone(), kept.clone()])).await?.files;
    let mixed: HashSet<_> = mixed.iter().map(|file| &file.location).collect();
    let mut files = table.plan(deleted).await?.files;
    let mut rows = 0;
    // Only reading tells how many rows an equality delete has left.
    files.retain(|file| !mixed.contains(&file.location) && file.equality_deletes().next().is_none());
    for file in &files {
        rows += file.rows.saturating_sub(table.deleted_positions(file).await?.len());
    }
    Ok((files, rows))
}

/// Writes the new rows, and notes in `change` what becomes of the old ones.
async fn apply(
    environment: &Environment,
    bound: &BoundChange,
    sink: Sink,
    change: &mut RowChange,
) -> Result<(Counts, Spool)> {
    let mut batches = environment.run(bound.plan.clone()).await?;
    let mut splitter = ChangeSplitter::new(bound, &environment.planner.task_context())?;
    while let Some(batch) = batches.try_next().await? {
        if let Some(new_rows) = splitter.sift(batch)? {
            sink.write(new_rows).await?;
        }
    }
    drop(batches);

    let policy = bound.table.settings()?.policy(bound.apply_options.operation);
    let files = bound.targets.iter().flat_map(|targets| targets.files());
    let old_rows = Vec::from_iter(files.cloned().zip(splitter.old_rows));
    let rewritten = remove_rows(&bound.table, old_rows, policy, change).await?;
    if !rewritten.is_empty() {
        sink.copy(environment, &bound.table, rewritten).await?;
    }
    Ok((splitter.counts, splitter.returned))
}

/// Notes in `change` how each file loses its rows. Gives those whose other rows must be written again.
pub(super) async fn remove_rows(
    table: &Table,
    old_rows: Vec<(DataFile, Positions)>,
    policy: RowPolicy,
    change: &mut RowChange,
) -> Result<Vec<DataFile>> {
    let mut rewritten = Vec::new();
    for (file, rows) in old_rows {
        if rows.is_empty() {
            continue;
        }
        let deleted = table.deleted_positions(&file).await?;
        let live = file.rows.saturating_sub(deleted.len());
        let has_survivors = rows.len() < live;
        if has_survivors && policy.records_deletes(rows.len(), live) {
            change.deleted.push((file, rows));
            continue;
        }
        rewritten.extend(has_survivors.then(|| DataFile { masked: Some(Arc::new(&*deleted | rows)), ..file.clone() }));
        change.removed.push(file);
    }
    Ok(rewritten)
}

fn meaning(table: &Table, apply_options: &ApplyOptions, counts: &Counts) -> Meaning {
    let keeps_identity = !apply_options.found_by.is_empty()
        && apply_options.found_by.iter().all(|column| !apply_options.assigned.contains(column));
    match counts {
        Counts { inserted: 0, deleted: 0, .. }
            if apply_options.operation != Operation::Delete && !apply_options.overwrites =>
        {
            Meaning::UpdatesBy(Vec::new())
        }
        Counts { updated: 1.., .. } if keeps_identity => {
            Meaning::UpdatesBy(apply_options.found_by.iter().map(|column| table.schema().fields[*column].id).collect())
        }
        _ => Meaning::Other,
    }
}

pub(super) async fn remove_all_rows(table: &mut Table) -> Result<()> {
    let removed = table.all_data_files().await?;
    Ok(table.change_rows(RowChange {
        removed,
        depends_on_all_rows: true,
        meaning: Meaning::Other,
        ..RowChange::default()
    })?)
}

pub(crate) async fn truncate(
    environment: &Environment,
    transaction: &mut Transaction,
    names: &[WrittenName],
    restarts: bool,
) -> Result<Done> {
    for name in names {
        let mut table = environment.table_to_write(name)?;
        check_may_truncate(environment, &table)?;
        if restarts {
            super::access::check_owns(environment, table.name())?;
        }
        environment.note_read(table.name());
        remove_all_rows(&mut table).await?;
        if table.branch() == Some(tarn_storage::MAIN) {
            super::loaded_files::forget(transaction, &table);
        }
        for column in (0..table.schema().fields.len()).filter(|_| restarts) {
            if rules::default_of(&table, &table.schema().fields[column])?.is_some_and(|own| own.counter.is_some()) {
                constraints::start_counting(&mut table, column)?;
            }
        }
        transaction.put_table(table);
    }
    Ok(Done::new("TRUNCATE TABLE"))
}
