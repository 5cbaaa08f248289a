//! What the CSV and JSON readers share. Each reads its files twice: all of them to settle the
//! types, so that a late value cannot contradict them, and again to stream the rows.

mod compression;
mod limits;
mod name;
mod numbers;
mod open;

use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::PartitionStream;
use tarn_common::{Error, Result, SqlState};
use tarn_types::SqlType;

pub use compression::{Compression, Compressor};
pub use limits::{Limits, OPEN_QUOTE};
pub use name::{FileKind, FileName};
pub(super) use numbers::Numbers;
pub use open::{encoding_named, open_bytes, open_text};

pub const BATCH_ROWS: usize = 8192;
/// A batch of long or wide rows ends sooner.
pub(super) const BATCH_BYTES: usize = 4 << 20;
/// What a value takes in a column of texts, beside its own bytes.
pub(super) const CELL_BYTES: usize = 16;

pub trait TextFiles: std::fmt::Debug + Send + Sync + 'static {
    fn columns(&self) -> &[(String, SqlType)];

    /// Hands over every row in order, a batch's columns at a time. This blocks.
    fn read(&self, emit: &mut dyn FnMut(Vec<ArrayRef>) -> Result<()>) -> Result<()>;
}

pub(super) fn malformed(path: &Path, problem: impl std::fmt::Display) -> Error {
    in_file(path, SqlState::BAD_FILE_FORMAT.error(problem.to_string()))
}

pub(super) fn in_file(path: &Path, mut error: Error) -> Error {
    error.message = format!("could not read \"{}\": {error}", path.display());
    error
}

#[derive(Debug)]
struct TextFileStream<F> {
    files: Arc<F>,
    schema: SchemaRef,
}

impl<F: TextFiles> PartitionStream for TextFileStream<F> {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut builder = RecordBatchReceiverStreamBuilder::new(self.schema.clone(), 2);
        let sender = builder.tx();
        let files = self.files.clone();
        let schema = self.schema.clone();
        builder.spawn_blocking(move || {
            let abandoned = |_| SqlState::CANCELLED.error("the rows are no longer wanted");
            Ok(files.read(&mut |columns| {
                sender.blocking_send(Ok(RecordBatch::try_new(schema.clone(), columns)?)).map_err(abandoned)
            })?)
        });
        builder.build()
    }
}

pub fn table(files: impl TextFiles) -> Result<(Arc<dyn TableProvider>, Vec<SqlType>)> {
    let schema = Arc::new(Schema::new(files.columns().iter().map(|(name, ty)| ty.to_field(name)).collect::<Vec<_>>()));
    let types = files.columns().iter().map(|(_, ty)| ty.clone()).collect();
    Ok((
        Arc::new(StreamingTable::try_new(
            schema.clone(),
            vec![Arc::new(TextFileStream { files: Arc::new(files), schema })],
        )?),
        types,
    ))
}
