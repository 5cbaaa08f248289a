//! Streaming rows into a table, and committing them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{Array, RecordBatch};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use tarn_storage::{Table, TableWriter, WrittenFiles};
use tokio::sync::mpsc;

use crate::Result;
use crate::bind::Environment;
use crate::error::fail;

/// Lets the query run on while a row group is being encoded.
const BATCHES_AHEAD: usize = 8;
/// Rows held for partitioning and sorting before they spill, unless the memory limit is smaller.
const BUFFER_BYTES: usize = 128 << 20;

enum Message {
    Rows(RecordBatch),
    /// Without this, the end of the channel means that the query failed.
    Finish,
}

fn check_not_null(table: &Table, batch: &RecordBatch) -> Result<()> {
    match table
        .schema()
        .fields
        .iter()
        .zip(batch.columns())
        .find(|(field, column)| field.required && column.null_count() > 0)
    {
        Some((field, _)) => fail!(
            NOT_NULL_VIOLATION,
            "null value in column \"{}\" of relation \"{}\" violates not-null constraint",
            field.name,
            table.name().name
        ),
        None => Ok(()),
    }
}

fn run_writer(
    mut writer: TableWriter,
    table: &Table,
    mut messages: mpsc::Receiver<Message>,
) -> Result<Option<WrittenFiles>> {
    while let Some(message) = messages.blocking_recv() {
        let Message::Rows(batch) = message else { return Ok(Some(writer.finish()?)) };
        check_not_null(table, &batch)?;
        writer.write(&batch)?;
    }
    Ok(None)
}

/// Gives the number of rows committed. After an error the table is as it was, and the files are gone.
pub(crate) async fn write_rows(
    environment: &Environment,
    table: Table,
    mut batches: BoxStream<'static, Result<RecordBatch>>,
) -> Result<u64> {
    let (interrupt, cancelled) = (&environment.context.interrupt, Arc::new(AtomicBool::new(false)));
    let buffer_bytes = match environment.planner.task_context().memory_pool().memory_limit() {
        datafusion::execution::memory_pool::MemoryLimit::Finite(limit) => BUFFER_BYTES.min(limit / 4),
        _ => BUFFER_BYTES,
    };
    let writer = TableWriter::new(table.clone(), buffer_bytes, cancelled.clone())?;
    let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
    let mut task = tokio::task::spawn_blocking(move || run_writer(writer, &table, receiver));
    let mut ended = None;
    let feed = async {
        // A send fails only if the writer has, and then the writer's error is the one to report.
        while let Some(batch) = batches.try_next().await?
            && sender.send(Message::Rows(batch)).await.is_ok()
        {}
        let _ = sender.send(Message::Finish).await;
        ended = Some((&mut task).await);
        Ok(())
    };
    let fed = interrupt.guard(feed).await;
    drop((batches, sender));
    cancelled.store(true, Ordering::Relaxed);
    let written = match ended {
        Some(written) => written,
        None => task.await,
    };
    fed.and_then(|()| interrupt.check())?;
    let Some(files) = written?? else { fail!(INTERNAL, "the writer stopped early") };
    let rows = files.rows();
    environment.warehouse.append(files).await?;
    Ok(rows)
}
