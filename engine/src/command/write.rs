//! Streaming rows into new files of a table.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{Array, RecordBatch};
use datafusion::execution::memory_pool::MemoryLimit;
use futures::TryStreamExt;
use tarn_binder::Environment;
use tarn_common::error::fail;
use tarn_common::memory::{on_this_account, slices_to_copy};
use tarn_common::{Result, SqlState};
use tarn_sources::scan::{Batches, Source};
use tarn_storage::{AddedFile, DataFile, Predicate, Table, TableWriter, WriteOptions, ZOrder};
use tarn_types::rules::null_violation;
use tarn_types::stored::{columns_of, storable};
use tokio::sync::mpsc;

/// Lets the query run on while a row group is being encoded.
const BATCHES_AHEAD: usize = 8;
/// Rows held for partitioning and sorting before they spill, unless the memory limit is smaller.
const BUFFER_BYTES: usize = 128 << 20;

enum Message {
    Rows(RecordBatch),
    /// Without this, the end of the channel means that the query failed.
    Finish,
}

/// Where rows for the writer go.
pub(super) struct Sink(mpsc::Sender<Message>);

impl Sink {
    async fn send(&self, message: Message) -> Result<()> {
        self.0.send(message).await.map_err(|_| SqlState::INTERNAL.error("the writer stopped early"))
    }

    pub(super) async fn write(&self, batch: RecordBatch) -> Result<()> {
        for slice in slices_to_copy(batch) {
            self.send(Message::Rows(slice)).await?;
        }
        Ok(())
    }

    pub(super) async fn write_all(&self, mut batches: Batches) -> Result<()> {
        while let Some(batch) = batches.try_next().await? {
            self.write(batch).await?;
        }
        Ok(())
    }

    /// Writes the live rows of `files` again, with their lineage.
    pub(super) async fn copy(&self, environment: &Environment, table: &Table, files: Vec<DataFile>) -> Result<()> {
        let source = Source::of_files(table, files, Predicate::TRUE, environment.scan.clone());
        self.write_all(source.read((0..source.types.len()).collect()).await?).await
    }
}

fn run_writer(mut writer: TableWriter, table: &Table, mut messages: mpsc::Receiver<Message>) -> Result<Vec<AddedFile>> {
    let types = columns_of(table);
    while let Some(message) = messages.blocking_recv() {
        let Message::Rows(batch) = message else { return Ok(writer.finish()?) };
        let mut columns = table.schema().fields.iter().zip(batch.columns());
        if let Some((field, _)) = columns.find(|(field, column)| field.required && column.null_count() > 0) {
            return Err(null_violation(table, &field.name));
        }
        let columns =
            batch.columns().iter().enumerate().map(|(at, values)| {
                Ok(("", types.get(at).map_or(Ok(values.clone()), |(_, ty)| storable(values, ty))?))
            });
        writer.write(&RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?)?;
    }
    fail!(CANCELLED, "the write was abandoned")
}

/// Whether the rows of a write are new to the table.
pub(super) enum RowOrigin {
    New,
    /// Some were in the table before, so all end with their lineage if the table keeps one.
    Rewritten(Option<ZOrder>),
}

/// Writes whatever `feed` gives its sink. After an error, the files are gone.
pub(super) async fn write_files<T, Fed: Future<Output = Result<T>>>(
    environment: &Environment,
    table: &Table,
    rows: RowOrigin,
    feed: impl FnOnce(Sink) -> Fed,
) -> Result<(T, Vec<AddedFile>)> {
    let interrupt = &environment.context.interrupt;
    let cancelled = Arc::new(AtomicBool::new(false));
    let task = environment.planner.task_context();
    let buffer_bytes = match task.memory_pool().memory_limit() {
        MemoryLimit::Finite(limit) => BUFFER_BYTES.min(limit / 4),
        _ => BUFFER_BYTES,
    };
    let (has_lineage, z_order) =
        if let RowOrigin::Rewritten(order) = rows { (table.has_lineage(), order) } else { (false, None) };
    let (memory, spill) = (environment.scan.memory.clone(), tarn_common::memory::spill_space(&task));
    let options = WriteOptions { buffer_bytes, memory, spill, cancelled: cancelled.clone(), has_lineage, z_order };
    let writer = TableWriter::new(table.clone(), options)?;
    let table = table.clone();
    let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
    let mut task = tokio::task::spawn_blocking(on_this_account(move || run_writer(writer, &table, receiver)));
    let mut ended = None;
    let fed = interrupt
        .guard(async {
            let result = feed(Sink(sender.clone())).await?;
            Sink(sender).send(Message::Finish).await?;
            ended = Some((&mut task).await);
            Ok(result)
        })
        .await;
    cancelled.store(true, Ordering::Relaxed);
    let written = match ended {
        Some(written) => written?,
        None => task.await?,
    };
    match (fed, written) {
        (Ok(result), written) => Ok((result, written?)),
        // A sink fails only because the writer has.
        (_, Err(error)) if error.state != SqlState::CANCELLED => Err(error),
        (Err(error), _) => Err(error),
    }
}

/// Writes the live rows of `files` again.
pub(super) async fn copy_files(
    environment: &Environment,
    table: &Table,
    files: Vec<DataFile>,
    order: Option<ZOrder>,
) -> Result<Vec<AddedFile>> {
    let copy = |sink: Sink| async move { sink.copy(environment, table, files).await };
    Ok(write_files(environment, table, RowOrigin::Rewritten(order), copy).await?.1)
}

pub(super) async fn write_batches(
    environment: &Environment,
    table: &Table,
    rows: RowOrigin,
    batches: Batches,
) -> Result<Vec<AddedFile>> {
    Ok(write_files(environment, table, rows, |sink| async move { sink.write_all(batches).await }).await?.1)
}

pub(super) fn rows_in(files: &[AddedFile]) -> u64 {
    files.iter().map(|file| file.entry.rows as u64).sum()
}
