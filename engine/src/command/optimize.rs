//! `OPTIMIZE`, and the compaction that runs in the background.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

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

use super::write::{RowOrigin, Sink, write_files};
use super::{Done, commit};

/// How many values of each column rank the rows of a Z-order.
const SAMPLE_ROWS: u64 = 16_384;
/// How often finished background work looks for a moment with no open transaction.
const YIELD_POLL: Duration = Duration::from_millis(20);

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
    let old = &*table;
    let removed = files.clone();
    let copy = |sink: Sink| async move { sink.copy(environment, old, files).await };
    let ((), added) = write_files(environment, old, RowOrigin::Rewritten(z_order), copy).await?;
    let written = added.len();
    table.change_rows(RowChange { added, removed, ..RowChange::default() })?;
    table.tidy_manifests().await?;
    Ok(written)
}

/// Rewrites `files`, and commits at a moment when no transaction that may write is open. The work
/// is thrown away if none comes within `patience`. Gives whether it was committed.
pub(crate) async fn compact_unasked(
    environment: &Environment,
    table: Table,
    files: Vec<DataFile>,
    patience: Duration,
) -> Result<bool> {
    let mut transaction = environment.read_view.transaction.clone();
    let mut table = environment.hold(table)?;
    rewrite(environment, &mut table, files, None).await?;
    transaction.put_table(table);
    let started = Instant::now();
    while started.elapsed() < patience {
        environment.context.interrupt.check()?;
        if !transaction.warehouse().has_open_writers().await {
            let mut turns = Turns::default();
            let prepared =
                environment.context.interrupt.guard(commit::prepare(environment, &transaction, &mut turns)).await?;
            if commit::settle(prepared.publish_unless_in_the_way().await?)? {
                return Ok(true);
            }
        }
        tokio::time::sleep(YIELD_POLL).await;
    }
    Ok(false)
}
