//! Finds, by their values, the changed rows that a compaction has moved to other files.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use arrow::row::{RowConverter, SortField};
use datafusion::catalog::TableProvider;
use datafusion::common::hash_utils::RandomState;
use futures::TryStreamExt;
use tarn_binder::Environment;
use tarn_common::memory::reserve;
use tarn_common::{Result, SqlState};
use tarn_sources::scan::{Source, Targets};
use tarn_storage::{DataFile, MovedRows, Positions, Predicate, RowChange, Table, Transaction};

use super::change::remove_rows;
use super::commit::Retry;
use super::write::copy_files;

/// What a row takes in the table of those that are sought, beside its bytes.
const ENTRY_BYTES: usize = 64;

async fn find(environment: &Environment, table: &Table, moved: MovedRows) -> Result<Vec<(DataFile, Positions)>> {
    let source = |files| Source::of_files(table, files, Predicate::TRUE, environment.scan.clone());
    let old = source(moved.rows);
    let width = old.types.len();
    let fields = TableProvider::schema(&old).fields().clone();
    let converter = RowConverter::new(fields.iter().map(|field| SortField::new(field.data_type().clone())).collect())?;
    let memory = reserve(&environment.planner.task_context(), "changed rows that a compaction has moved");
    let mut sought = HashMap::<Box<[u8]>, u64, RandomState>::default();
    let mut missing = 0;
    let mut batches = old.read((0..width).collect()).await?;
    while let Some(batch) = batches.try_next().await? {
        let rows = converter.convert_columns(batch.columns())?;
        memory.try_grow(rows.size() + ENTRY_BYTES * rows.num_rows())?;
        rows.iter().for_each(|row| *sought.entry(row.data().into()).or_default() += 1);
        missing += rows.num_rows();
    }

    let targets = Arc::<Targets>::default();
    let mut batches = source(moved.now_in).with_addresses(targets.clone()).read((0..=width).collect()).await?;
    let mut found = Vec::from_iter(targets.files().iter().map(|file| (file.clone(), Positions::new())));
    while missing > 0 {
        let Some(batch) = batches.try_next().await? else {
            let name = table.name();
            let reason = format!("could not serialize access to \"{name}\": a rewrite of its files has changed rows");
            return Err(SqlState::COMMIT_CONFLICT.error(reason));
        };
        let addresses = batch.column(width).as_primitive::<Int64Type>().values();
        for (row, address) in converter.convert_columns(&batch.columns()[..width])?.iter().zip(addresses) {
            if let Some(count @ 1..) = sought.get_mut(row.data()) {
                let (file, position) = Targets::split(*address);
                found[file].1.insert(position);
                *count -= 1;
                missing -= 1;
            }
        }
    }
    Ok(found)
}

async fn delete(environment: &Environment, table: &mut Table, moved: Option<MovedRows>) -> Result<()> {
    let Some(moved) = moved else { return Ok(()) };
    let found = find(environment, table, moved).await?;
    let mut change = RowChange::default();
    let rewritten = remove_rows(table, found, table.settings()?.strictest_policy(), &mut change).await?;
    if !rewritten.is_empty() {
        change.added = copy_files(environment, table, rewritten, None).await?;
    }
    Ok(table.change_rows(change)?)
}

/// The transaction as if it had begun after the compactions that others have committed. Its own compactions take in the
/// others' deletes.
pub(super) async fn follow(environment: &Environment, transaction: &Transaction, retry: Retry) -> Result<Transaction> {
    let environment = &environment.unmetered();
    let latest = transaction.warehouse().catalog().await?;
    let mut followed = transaction.clone();
    for changed in transaction.changed_branches() {
        let Some(head) = transaction.head_of(&changed, &latest).await? else { continue };
        let mut table = followed.again(&changed).await?;
        if table.is_only_compacted() {
            let moved = table.catch_up_with(&head).await?;
            delete(environment, &mut table, moved).await?;
        } else if retry == Retry::Impossible {
            for compaction in table.compactions_until(&head).unwrap_or_default() {
                let moved = table.follow(&compaction).await?;
                delete(environment, &mut table, moved).await?;
            }
        }
        followed.put_table(table);
    }
    Ok(followed)
}
