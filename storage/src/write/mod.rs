//! Rows in, synced Parquet files out, in bounded memory.
//!
//! Rows for a plain table stream straight into files. Rows for a partitioned or sorted one are
//! first grouped by `cluster`, which spills to disk, so that however many partitions the input
//! touches, each is written once, in full-sized files.

mod cluster;
mod encoder;
mod merge;
mod metrics;
mod parquet_schema;
mod rolling;
mod sort_key;
mod spill;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{Array, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use parking_lot::Mutex;

use crate::iceberg::{NewDataFile, WriteOptions};
use crate::store::sync_directory;
use crate::{Error, Result, Table};
use cluster::Clusterer;
use encoder::Encoder;
use rolling::RollingWriter;

/// Files that no snapshot refers to yet. Dropping them uncommitted removes them.
pub struct WrittenFiles {
    pub(crate) table: Table,
    pub(crate) data: Vec<NewDataFile>,
    pub(crate) uncommitted: Vec<String>,
}

impl WrittenFiles {
    pub fn none(table: Table) -> Self {
        Self { table, data: Vec::new(), uncommitted: Vec::new() }
    }

    pub fn rows(&self) -> u64 {
        self.data.iter().map(|file| file.rows as u64).sum()
    }
}

impl Drop for WrittenFiles {
    fn drop(&mut self) {
        self.uncommitted.iter().for_each(|location| self.table.store().discard(location));
        if self.table.metadata_location.is_none()
            && let Ok(folder) = self.table.store().path(&self.table.metadata.location)
        {
            // These fail unless empty, so a table that was committed keeps what it has.
            let _ = std::fs::remove_dir(folder.join("metadata"));
            if !folder.join("metadata").exists() {
                let _ = std::fs::remove_dir(folder.join("data"));
                let _ = std::fs::remove_dir(folder);
            }
        }
    }
}

/// What all the files of one write share.
struct Destination {
    table: Table,
    options: WriteOptions,
    encoder: Encoder,
    written: Mutex<WrittenFiles>,
    cancelled: Arc<AtomicBool>,
}

impl Destination {
    fn check_cancelled(&self) -> Result<()> {
        if self.cancelled.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}

enum Route {
    Direct(Box<RollingWriter>),
    Clustered(Box<Clusterer>),
}

/// Writes rows for one table. Its calls block, and fan out on rayon's threads.
pub struct TableWriter {
    route: Route,
    destination: Arc<Destination>,
}

impl TableWriter {
    /// `buffer_bytes` bounds the rows held for partitioning and sorting. Setting `cancelled` makes
    /// the call in progress fail soon.
    pub fn new(table: Table, buffer_bytes: usize, cancelled: Arc<AtomicBool>) -> Result<Self> {
        if table.metadata.format_version != 2 {
            return Err(Error::Unsupported(format!("writing to \"{}\", an Iceberg version 1 table,", table.name)));
        }
        let options = WriteOptions::from_properties(table.properties())?;
        let destination = Arc::new(Destination {
            encoder: Encoder::new(table.schema(), &options)?,
            written: Mutex::new(WrittenFiles::none(table.clone())),
            table,
            options,
            cancelled,
        });
        let route = match Clusterer::new(&destination, buffer_bytes)? {
            Some(clusterer) => Route::Clustered(Box::new(clusterer)),
            None => Route::Direct(Box::new(RollingWriter::new(
                destination.clone(),
                Vec::new(),
                rayon::current_num_threads(),
            ))),
        };
        Ok(Self { route, destination })
    }

    /// Takes the table's columns in order, in any Arrow layout of their types.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.destination.check_cancelled()?;
        let schema = self.destination.encoder.arrow_schema();
        if batch.num_columns() != schema.fields().len() {
            return Err(Error::Invalid(format!(
                "got {} columns for a table of {}",
                batch.num_columns(),
                schema.fields().len()
            )));
        }
        let exact = CastOptions { safe: false, ..CastOptions::default() };
        let columns = batch.columns().iter().zip(schema.fields());
        let columns = columns.map(|(column, field)| cast_with_options(column, field.data_type(), &exact));
        let batch = RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?;
        match &mut self.route {
            _ if batch.num_rows() == 0 => Ok(()),
            Route::Direct(writer) => writer.write(batch),
            Route::Clustered(clusterer) => clusterer.write(batch),
        }
    }

    /// Closes and syncs every file.
    pub fn finish(self) -> Result<WrittenFiles> {
        let data = match self.route {
            Route::Direct(writer) => writer.finish()?,
            Route::Clustered(clusterer) => clusterer.finish()?,
        };
        let table = &self.destination.table;
        if !data.is_empty() {
            sync_directory(&table.store().path(&table.metadata.location)?.join("data"))?;
        }
        let uncommitted = std::mem::take(&mut self.destination.written.lock().uncommitted);
        Ok(WrittenFiles { table: table.clone(), data, uncommitted })
    }
}

/// The memory that the batch's rows take, without the rest of any buffer that it is a slice of.
fn batch_bytes(batch: &RecordBatch) -> usize {
    let bytes = |column: &arrow::array::ArrayRef| {
        column.to_data().get_slice_memory_size().unwrap_or(column.get_array_memory_size())
    };
    batch.columns().iter().map(bytes).sum()
}
