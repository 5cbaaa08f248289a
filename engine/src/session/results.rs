//! What a statement gives back, and its encoding for clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tarn_binder::Origin;
use tarn_common::interrupt::Interrupt;
use tarn_common::memory::slices_to_copy;
use tarn_common::{Error, Result};
use tarn_sources::copy::CopyLayout;
use tarn_sources::scan::Batches;
use tarn_types::SqlType;
use tarn_types::binary::{binary_writer, write_framed};
use tarn_types::datetime::Zone;
use tarn_types::output::{json_writer, text_writer};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use super::lifecycle::RunningStatement;
use crate::govern::{Entry, Slot};

/// How far the query may run ahead of a slow reader.
const BATCHES_AHEAD: usize = 2;

pub enum Response {
    Rows(Rows),
    /// PostgreSQL's command tag, such as `INSERT 0 3`.
    Done(String),
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Column {
    pub name: String,
    pub ty: SqlType,
    /// If it is a table's column as it stands: the table's OID, and the column's position from 1.
    pub origin: Option<Origin>,
}

impl Column {
    pub(super) fn new(name: impl Into<String>, ty: SqlType) -> Self {
        Self { name: name.into(), ty, origin: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Format {
    /// PostgreSQL's text format.
    Text,
    /// PostgreSQL's binary format.
    Binary,
    Json,
}

/// Where a result's command tag comes from.
pub(super) enum TagSource {
    Done(String),
    Counted(&'static str),
    Copied(CopyLayout, Arc<AtomicU64>),
}

/// A result, streamed.
pub struct Rows {
    columns: Vec<Column>,
    schema: SchemaRef,
    ending: Box<TagSource>,
    zone: Zone,
    batches: mpsc::Receiver<RecordBatch>,
    /// Only its result tells the end of the rows from a failure.
    producer: Option<JoinHandle<Result<()>>>,
    /// Before `running`, so that it ends with the reason that it had and not with that one's drop.
    pub(super) entry: Entry,
    pub(super) running: RunningStatement,
    _lease: Option<Lease>,
}

/// Frees the slot as soon as either the rows are all made or their reader lets go of them.
#[derive(Clone)]
struct Lease(Arc<Mutex<Option<Slot>>>);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.lock().take();
    }
}

/// A cursor's query works ahead while the statement's clock is stopped, and must not escape the timeout so.
async fn next_within(
    source: &mut Batches,
    timeout: Option<Duration>,
    interrupt: &Interrupt,
) -> Result<Option<RecordBatch>> {
    let Some(timeout) = timeout else { return source.try_next().await };
    let interrupt = interrupt.clone();
    // A task, because this one may be busy until the batch is there.
    let _timer = AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::time::sleep(timeout).await;
        interrupt.time_out("statement timeout");
    }));
    source.try_next().await
}

impl Rows {
    pub(super) fn new(
        columns: Vec<Column>,
        mut source: Batches,
        ending: TagSource,
        zone: Zone,
        mut running: RunningStatement,
        mut entry: Entry,
        slot: Option<Slot>,
    ) -> Self {
        if matches!(ending, TagSource::Done(_)) {
            // The statement is done and may have committed, so a cancel can no longer be its outcome.
            running.interrupt = Interrupt::default();
            running.timeout = None;
            entry.is_complete = true;
        }
        let ((sender, batches), interrupt) = (mpsc::channel(BATCHES_AHEAD), running.interrupt.clone());
        let timeout = running.timeout;
        let clock = running.interrupt.clone();
        let lease = slot.map(|slot| Lease(Arc::new(Mutex::new(Some(slot)))));
        let producers_lease = lease.clone();
        let account = running.account.clone();
        let produce = async move {
            let _lease = producers_lease;
            while let Some(batch) = next_within(&mut source, timeout, &clock).await? {
                for slice in slices_to_copy(batch) {
                    if account.wait_for_client(sender.send(slice)).await.is_err() {
                        return Ok(());
                    }
                }
            }
            Ok(())
        };
        let produce = running.account.clone().charge(async move { interrupt.guard(produce).await });
        let producer = Some(running.handle.spawn(produce));
        let schema =
            Arc::new(Schema::new(columns.iter().map(|column| column.ty.to_field(&column.name)).collect::<Vec<_>>()));
        Self { columns, schema, ending: ending.into(), zone, batches, producer, running, entry, _lease: lease }
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The next rows, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let batch = self.receive().await;
        match &batch {
            Ok(Some(batch)) => self.entry.rows += batch.num_rows() as u64,
            ending => self.entry.end(ending.as_ref().err()),
        }
        batch
    }

    async fn receive(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(batch) = self.running.interrupt.guard(async { Ok(self.batches.recv().await) }).await? {
            return Ok(Some(RecordBatch::try_new(self.schema.clone(), batch.into_parts().1)?));
        }
        let Some(producer) = &mut self.producer else { return Ok(None) };
        let ending = producer.await;
        self.producer = None;
        ending?.map(|()| None)
    }

    /// Waits until the statement is stopped, and lets go of its rows. For a reader that cannot take any just now.
    pub async fn stopped(&mut self) -> Error {
        let error = self.running.interrupt.raised().await;
        self.batches.close();
        while self.batches.try_recv().is_ok() {}
        self.entry.end(Some(&error));
        error
    }

    /// PostgreSQL's command tag, once `rows` rows have been sent.
    pub fn tag(&self, rows: usize) -> String {
        match &*self.ending {
            TagSource::Done(tag) => tag.clone(),
            TagSource::Counted(verb) => format!("{verb} {rows}"),
            TagSource::Copied(_, rows) => format!("COPY {}", rows.load(Ordering::Relaxed)),
        }
    }

    /// For `COPY TO STDOUT`. The rows then have one `bytea` column, whose values together are the data.
    pub fn copy_out(&self) -> Option<CopyLayout> {
        if let TagSource::Copied(layout, _) = *self.ending { Some(layout) } else { None }
    }

    /// Stops the statement's clock while its client does other things. [`super::Session::resume`] starts it again.
    pub fn suspend(&mut self) {
        self.running.stop_clock();
    }

    /// Encodes one column of a batch that [`Self::next`] gave.
    pub fn encode(&self, batch: &RecordBatch, column: usize, format: Format) -> Result<EncodedColumn> {
        self.running.account.enter(|| self.encode_array(batch.column(column), &self.columns[column].ty, format))
    }

    fn encode_array(&self, array: &dyn Array, ty: &SqlType, format: Format) -> Result<EncodedColumn> {
        let write = match format {
            Format::Text => text_writer(array, ty, self.zone),
            Format::Binary => binary_writer(array, ty, self.zone),
            Format::Json => json_writer(array, ty, self.zone),
        };
        let mut encoded =
            EncodedColumn { bytes: Vec::with_capacity(16 * array.len()), offsets: Vec::with_capacity(array.len() + 1) };
        encoded.offsets.push(0);
        for row in 0..array.len() {
            write_framed(array, &write, row, &mut encoded.bytes)?;
            encoded.offsets.push(encoded.bytes.len());
        }
        Ok(encoded)
    }
}

/// A column's values, encoded back to back.
pub struct EncodedColumn {
    bytes: Vec<u8>,
    offsets: Vec<usize>,
}

impl EncodedColumn {
    /// The value after its 32-bit length, which is -1 for NULL, as a `DataRow` message holds it.
    pub fn framed(&self, row: usize) -> &[u8] {
        &self.bytes[self.offsets[row]..self.offsets[row + 1]]
    }

    /// `None` for NULL.
    pub fn value(&self, row: usize) -> Option<&[u8]> {
        self.framed(row)
            .split_first_chunk()
            .filter(|(length, _)| i32::from_be_bytes(**length) >= 0)
            .map(|(_, value)| value)
    }
}
