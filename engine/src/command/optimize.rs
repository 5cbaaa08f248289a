//! Compaction: by `OPTIMIZE`, in the background, and of a transaction's own small files.

use std::collections::BTreeSet;

use arrow::array::{Array, AsArray, UInt32Array, new_empty_array};
use arrow::compute::{cast, concat, take};
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use sqlparser::ast;
use tarn_binder::{Environment, bind_addresses};
use tarn_common::Result;
use tarn_common::error::{fail, unsupported};
use tarn_parser::Optimize;
use tarn_sources::scan::{Source, Targets};
use tarn_storage::{DataFile, Predicate, RowChange, Table, Transaction, Turns, ZOrder};

use super::write::copy_files;
use super::{Done, commit};

/// How many values of each column rank the rows of a Z-order.
const SAMPLE_ROWS: u64 = 16_384;

pub(crate) async fn optimize(
    environment: &Environment,
    transaction: &mut Transaction,
    statement: &Optimize,
) -> Result<Done> {
    let mut table = super::access::own_table(environment, &statement.table)?;
    let interrupt = &environment.context.interrupt;
    let mut z_order = None;
    let mut files = match &statement.condition {
        Some(condition) => interrupt.guard(files_matching(environment, &table, condition)).await?,
        None => table.all_data_files().await?,
    };
    match statement.z_order.as_slice() {
        [] => files = table.files_to_optimize(files)?,
        columns => z_order = Some(interrupt.guard(sample(environment, &table, &files, columns)).await?),
    }
    let before = files.len();
    let mut done = Done::new("OPTIMIZE");
    let after = rewrite(environment, &mut table, files, z_order).await?;
    done.notices.push(format!("files rewritten: {before}; files written: {after}"));
    transaction.put_table(table);
    Ok(done)
}

/// The files that have a row for which `condition` holds.
async fn files_matching(environment: &Environment, table: &Table, condition: &ast::Expr) -> Result<Vec<DataFile>> {
    let (plan, targets) = bind_addresses(environment, table, condition)?;
    let mut batches = environment.run(plan).await?;
    let mut found = BTreeSet::new();
    while let Some(batch) = batches.try_next().await? {
        let addresses = batch.column(0).as_primitive::<Int64Type>().values();
        found.extend(
            addresses.chunk_by(|a, b| Targets::split(*a).0 == Targets::split(*b).0).map(|run| Targets::split(run[0]).0),
        );
    }
    Ok(found.into_iter().map(|file| targets.files()[file].clone()).collect())
}

async fn sample(environment: &Environment, table: &Table, files: &[DataFile], names: &[String]) -> Result<ZOrder> {
    let source = Source::of_files(table, files.to_vec(), Predicate::TRUE, environment.scan.clone());
    let mut samples = Vec::new();
    let share = (SAMPLE_ROWS as f64 / source.rows.max(1) as f64).min(1.0);
    for name in names {
        let Some((column, field)) = table.schema().fields.iter().enumerate().find(|(_, field)| field.name == *name)
        else {
            fail!(UNKNOWN_COLUMN, "column \"{name}\" named in ZORDER BY does not exist");
        };
        if !field.ty.is_primitive() {
            return Err(unsupported(format!("ZORDER BY the nested column \"{name}\"")));
        }
        let mut batches = source.read(vec![column]).await?;
        let mut parts = vec![new_empty_array(&field.ty.to_arrow())];
        while let Some(batch) = batches.try_next().await? {
            let picked =
                UInt32Array::from_iter_values((0..batch.num_rows() as u32).filter(|_| rand::random_bool(share)));
            parts.push(cast(&take(batch.column(0), &picked, None)?, &field.ty.to_arrow())?);
        }
        samples.push((column, concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?));
    }
    Ok(ZOrder::new(samples)?)
}

/// Gives the number of files written.
async fn rewrite(
    environment: &Environment,
    table: &mut Table,
    files: Vec<DataFile>,
    z_order: Option<ZOrder>,
) -> Result<usize> {
    let removed = files.clone();
    let added = copy_files(environment, table, files, z_order).await?;
    let written = added.len();
    table.change_rows(RowChange { added, removed, ..RowChange::default() })?;
    table.tidy_manifests().await?;
    Ok(written)
}

pub(crate) async fn compact_unasked(environment: &Environment, table: Table, files: Vec<DataFile>) -> Result<()> {
    let mut transaction = environment.read_view.transaction.clone();
    let mut table = environment.hold(table)?;
    rewrite(environment, &mut table, files, None).await?;
    transaction.put_table(table);
    commit::commit(environment, &transaction, &mut Turns::default(), commit::Retry::Impossible).await
}

/// Packs the small files that the transaction has written, where a partition has `fewest` of them.
pub(super) async fn pack_uncommitted(environment: &Environment, table: &mut Table, fewest: usize) -> Result<()> {
    let removed = table.uncommitted_files_to_pack(fewest).await?;
    if !removed.is_empty() {
        let added = copy_files(&environment.unmetered(), table, removed.clone(), None).await?;
        table.change_rows(RowChange { added, removed, ..RowChange::default() })?;
    }
    Ok(())
}

/// So that however many statements a transaction has had, they share files.
pub(crate) async fn pack_for_commit(environment: &Environment, transaction: &mut Transaction) -> Result<()> {
    for changed in transaction.changed_branches() {
        let mut table = transaction.again(&changed).await?;
        pack_uncommitted(environment, &mut table, 2).await?;
        transaction.put_table(table);
    }
    Ok(())
}
