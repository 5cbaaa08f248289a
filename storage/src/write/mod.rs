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
mod z_order;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{Array, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};

use crate::{AddedFile, Error, Field, Memory, Properties, Result, SpillSpace, Table};
use cluster::Clusterer;
use encoder::Encoder;
use rolling::RollingWriter;
pub use z_order::ZOrder;

#[derive(Clone, Default)]
pub struct WriteOptions {
    /// Bounds the rows held for partitioning and sorting.
    pub buffer_bytes: usize,
    pub memory: Arc<Memory>,
    pub spill: Arc<SpillSpace>,
    /// Setting it makes the call in progress fail soon.
    pub cancelled: Arc<AtomicBool>,
    /// Whether the batches end with the two columns of [`Field::lineage`].
    pub has_lineage: bool,
    /// Replaces the table's sort order.
    pub z_order: Option<ZOrder>,
}

/// What all the files of one write share.
struct Destination {
    table: Table,
    properties: Properties,
    options: WriteOptions,
    encoder: Encoder,
}

impl Destination {
    fn check_cancelled(&self) -> Result<()> {
        if self.options.cancelled.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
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
    pub fn new(table: Table, options: WriteOptions) -> Result<Self> {
        let (properties, mut schema) = (table.settings()?, table.schema().clone());
        table.check_is_writable().and(properties.check_allow_writing())?;
        schema.fields.extend(Field::lineage().into_iter().filter(|_| options.has_lineage));
        let encoder = Encoder::new(&schema, &properties)?;
        let destination = Arc::new(Destination { table, properties, options, encoder });
        let route = match Clusterer::new(&destination)? {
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
    pub fn finish(self) -> Result<Vec<AddedFile>> {
        let data = match self.route {
            Route::Direct(writer) => writer.finish()?,
            Route::Clustered(clusterer) => clusterer.finish()?,
        };
        let table = &self.destination.table;
        if !data.is_empty() {
            table.store().sync_folder(&table.folder("data")?)?;
        }
        Ok(data)
    }
}

/// The memory that the batch's rows take, without the rest of any buffer that it is a slice of.
fn batch_bytes(batch: &RecordBatch) -> usize {
    let bytes = |column: &arrow::array::ArrayRef| {
        column.to_data().get_slice_memory_size().unwrap_or(column.get_array_memory_size())
    };
    batch.columns().iter().map(bytes).sum()
}
