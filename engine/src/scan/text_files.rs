//! What the CSV and JSON readers share. Each reads its files twice: all of them to settle the
//! types, so that a late value cannot contradict them, and again to stream the rows.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::PartitionStream;

use super::plain::read_error;
use crate::error::unsupported;
use crate::{Error, Result, SqlState, SqlType};

pub(super) const BATCH_ROWS: usize = 8192;

pub(super) trait TextFiles: std::fmt::Debug + Send + Sync + 'static {
    fn columns(&self) -> &[(String, SqlType)];

    /// Hands over every row in order, a batch's columns at a time. This blocks.
    fn read(&self, emit: &mut dyn FnMut(Vec<ArrayRef>) -> Result<()>) -> Result<()>;
}

pub(super) fn malformed(path: &Path, problem: impl std::fmt::Display) -> Error {
    SqlState::BAD_FILE_FORMAT.error(format!("could not read \"{}\": {problem}", path.display()))
}

/// Opens a UTF-8 file, past its byte order mark if it has one.
pub(super) fn open(path: &Path) -> Result<BufReader<File>> {
    if !path.is_file() {
        return Err(malformed(path, "it is not a regular file"));
    }
    let mut reader = BufReader::with_capacity(256 << 10, File::open(path).map_err(|error| read_error(path, error))?);
    let refuse = |kind: &str, remedy: &str| {
        Err(unsupported(format!("reading \"{}\", which is {kind},", path.display())).with_hint(remedy))
    };
    match reader.fill_buf().map_err(|error| read_error(path, error))? {
        [0xef, 0xbb, 0xbf, ..] => reader.consume(3),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [_, 0, ..] | [0, ..] => return refuse("in UTF-16", "Save it as UTF-8."),
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'P', b'K', 3, 4, ..] => {
            return refuse("compressed", "Decompress it first.");
        }
        _ => {}
    }
    Ok(reader)
}

#[derive(Debug)]
struct Rows<F> {
    files: Arc<F>,
    schema: SchemaRef,
}

impl<F: TextFiles> PartitionStream for Rows<F> {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut builder = RecordBatchReceiverStreamBuilder::new(self.schema.clone(), 2);
        let (sender, files, schema) = (builder.tx(), self.files.clone(), self.schema.clone());
        builder.spawn_blocking(move || {
            let abandoned = |_| SqlState::CANCELLED.error("the rows are no longer wanted");
            Ok(files.read(&mut |columns| {
                sender.blocking_send(Ok(RecordBatch::try_new(schema.clone(), columns)?)).map_err(abandoned)
            })?)
        });
        builder.build()
    }
}

pub(super) fn table(files: impl TextFiles) -> Result<(Arc<dyn TableProvider>, Vec<SqlType>)> {
    let schema = Arc::new(Schema::new(files.columns().iter().map(|(name, ty)| ty.to_field(name)).collect::<Vec<_>>()));
    let types = files.columns().iter().map(|(_, ty)| ty.clone()).collect();
    Ok((
        Arc::new(StreamingTable::try_new(schema.clone(), vec![Arc::new(Rows { files: Arc::new(files), schema })])?),
        types,
    ))
}
