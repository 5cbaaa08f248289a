//! Writing an export as Parquet, with its row groups encoded side by side.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::common::runtime::SpawnedTask;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use tarn_common::memory::bytes_of;
use tarn_common::{Error, Result, SqlState};
use tarn_types::SqlType;
use tarn_types::stored::{storable, storable_type};
use tokio::task::block_in_place;

use crate::scan::Batches;

const ROW_GROUP_ROWS: usize = 128 << 10;
/// Past this, a column of mostly distinct values is faster to write and to read plain.
const DICTIONARY_BYTES: usize = 64 << 10;

struct Encoder {
    columns: Vec<(String, SqlType)>,
    schema: Arc<Schema>,
    writers: ArrowRowGroupWriterFactory,
}

fn failed(error: ParquetError) -> Error {
    SqlState::IO_ERROR.error(format!("could not write the Parquet file: {error}"))
}

impl Encoder {
    fn encode(&self, batches: &[RecordBatch]) -> Result<Vec<ArrowColumnChunk>> {
        let mut writers = self.writers.create_column_writers(0).map_err(failed)?;
        let mut first_leaf = 0;
        for (column, (field, (_, ty))) in self.schema.fields().iter().zip(&self.columns).enumerate() {
            let mut count = 0;
            for batch in batches {
                let leaves = compute_leaves(field, &storable(batch.column(column), ty)?).map_err(failed)?;
                writers[first_leaf..]
                    .iter_mut()
                    .zip(&leaves)
                    .try_for_each(|(own, leaf)| own.write(leaf))
                    .map_err(failed)?;
                count = leaves.len();
            }
            first_leaf += count;
        }
        writers.into_iter().map(|writer| writer.close().map_err(failed)).collect()
    }
}

fn row_groups(
    encoder: Arc<Encoder>,
    batches: Batches,
    (threads, group_bytes): (usize, usize),
    count: Arc<AtomicU64>,
) -> BoxStream<'static, Result<Vec<ArrowColumnChunk>>> {
    let counted = batches.inspect_ok(move |batch| _ = count.fetch_add(batch.num_rows() as u64, Ordering::Relaxed));
    let groups = stream::try_unfold(counted.boxed().fuse(), move |mut batches| async move {
        let (mut group, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows < ROW_GROUP_ROWS && bytes < group_bytes {
            let Some(batch) = batches.try_next().await? else { break };
            rows += batch.num_rows();
            bytes += batch.columns().iter().map(bytes_of).sum::<usize>();
            group.push(batch);
        }
        Result::<_>::Ok((rows > 0).then_some((group, batches)))
    });
    let encoded = groups.map_ok(move |group| {
        let encoder = encoder.clone();
        let task = SpawnedTask::spawn_blocking(move || encoder.encode(&group));
        async { task.await? }
    });
    encoded.try_buffered(threads + 1).boxed()
}

/// A row group ends at `group_bytes`, if not sooner.
pub(super) async fn write(
    file: &mut (impl Write + Send),
    (batches, columns): (Batches, Vec<(String, SqlType)>),
    (codec, threads, group_bytes): (Compression, usize, usize),
    count: Arc<AtomicU64>,
) -> Result<()> {
    let schema =
        Arc::new(Schema::new(Vec::from_iter(columns.iter().map(|(name, ty)| storable_type(ty).to_field(name)))));
    let properties =
        WriterProperties::builder().set_compression(codec).set_dictionary_page_size_limit(DICTIONARY_BYTES);
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let writer = ArrowWriter::try_new_with_options(file, schema.clone(), options).map_err(failed)?;
    let (mut writer, writers) = writer.into_serialized_writer().map_err(failed)?;
    let encoder = Arc::new(Encoder { columns, schema, writers });
    let mut encoded = row_groups(encoder, batches, (threads, group_bytes), count);
    while let Some(chunks) = encoded.try_next().await? {
        let append = || {
            let mut group = writer.next_row_group()?;
            chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()
        };
        block_in_place(append).map_err(failed)?;
    }
    block_in_place(|| writer.close()).map(drop).map_err(failed)
}
