//! Parquet footers with their page indexes, parsed once and cached.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type as Physical;
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use quick_cache::{Weighter, sync::Cache};
use tarn_common::error::fail;
use tarn_common::{Error, Result};
use tarn_storage::{Checksums, DataFile, Memory, Prefetch, Store, Tail};

use super::metrics::Counter;
use super::queue::FILES_AHEAD;

const CACHE_BYTES: usize = 128 << 20;
const MOST_GROUP_ROWS: i64 = i32::MAX as i64;
const MOST_FOOTER_BYTES: usize = 1 << 30;
/// Enough for most footers in one read.
const FIRST_READ_BYTES: u64 = 16 << 10;
/// A footer with its page index is seldom a larger part of its file than this.
const FILE_TO_FOOTER: u64 = 256;

pub(super) struct Footer {
    pub key: Arc<FileKey>,
    pub location: String,
    pub size: u64,
    /// Decodes each column to its cheapest plain form: strings as views, decimals in 64 bits.
    pub values: ArrowReaderMetadata,
    /// The Parquet columns under each top-level field.
    pub leaves: Vec<Vec<usize>>,
    pub checksums: Option<Checksums>,
}

#[derive(Clone)]
struct ByBytes;

/// A file's location, size and stamp.
pub(super) type FileKey = (String, u64, u128);

impl Weighter<FileKey, Arc<Footer>> for ByBytes {
    fn weight(&self, _: &FileKey, footer: &Arc<Footer>) -> u64 {
        let checksums = footer.checksums.as_ref().map_or(0, Checksums::memory_bytes);
        (footer.metadata().memory_size() + checksums) as u64 + 512 * footer.leaves.len() as u64 + 1
    }
}

pub struct FooterCache(Cache<FileKey, Arc<Footer>, ByBytes>);

pub(super) fn damaged(location: &str, reason: impl std::fmt::Display) -> Error {
    tarn_storage::Error::corrupt(location, reason).into()
}

impl FooterCache {
    pub fn new(memory: &Memory) -> Arc<Self> {
        let bytes = memory.modest(CACHE_BYTES);
        let cache = Arc::new(Self(Cache::with_weighter(256, bytes as u64, ByBytes)));
        memory.add_cache(&cache, bytes, |cache, bytes| cache.0.set_capacity(bytes));
        cache
    }

    /// For a scan of a bucket that is planned, so that its first footers come while the scans before it run.
    pub(super) fn prefetch(&self, store: &Store, files: &[DataFile]) -> Vec<Prefetch> {
        let remote = files.iter().take(FILES_AHEAD).take_while(|file| store.is_remote(file.bytes()));
        let unknown = remote.filter(|file| !self.0.contains_key(&(file.location.clone(), file.size, file.stamp)));
        let tail = |size: u64| size.saturating_sub(FIRST_READ_BYTES.max(size / FILE_TO_FOOTER))..size;
        unknown.map(|file| store.prefetch(file.bytes(), &[tail(file.size)], false)).collect()
    }

    pub(super) async fn get(&self, store: &Store, file: &DataFile, bytes_read: &Counter) -> Result<Arc<Footer>> {
        let location = file.location.as_str();
        let size = file.size;
        let key = (location.to_owned(), size, file.stamp);
        if let Some(footer) = self.0.get(&key) {
            return Ok(footer);
        }
        let not_parquet =
            |reason: &dyn std::fmt::Display| damaged(location, format!("it is cut off or is not Parquet ({reason})"));
        let Tail { bytes: mut tail, checksums, bytes_read: read } =
            store.read_tail(file.bytes(), FIRST_READ_BYTES).await?;
        bytes_read.add(read);
        let mut indexes = PageIndexPolicy::Optional;
        let metadata = loop {
            let mut reader = ParquetMetaDataReader::new().with_page_index_policy(indexes);
            let parsed = catch_unwind(AssertUnwindSafe(|| reader.try_parse_sized(&tail, size)));
            match parsed.map_err(|panic| not_parquet(&Error::from_panic(panic)))? {
                Err(ParquetError::NeedMoreData(needed)) if needed > MOST_FOOTER_BYTES && needed as u64 <= size => {
                    fail!(LIMIT_EXCEEDED, "the footer of \"{location}\" has more than 1 GB, the limit")
                }
                Err(ParquetError::NeedMoreData(needed)) if needed > tail.len() && needed as u64 <= size => {
                    let range = size - needed as u64..size;
                    tail = store.read_data(file.bytes(), std::slice::from_ref(&range)).await?.remove(0);
                    bytes_read.add(tail.len());
                }
                // The rows can be read without the page index.
                Err(_) if indexes != PageIndexPolicy::Skip => indexes = PageIndexPolicy::Skip,
                parsed => break parsed.and_then(|()| reader.finish()).map_err(|error| not_parquet(&error))?,
            }
        };
        let metadata = super::page_index::checked(metadata, size);
        check_rows(location, &metadata)?;
        let footer = Footer::new(key.clone(), Arc::new(metadata)).map_err(|error| damaged(location, error))?;
        let footer = Arc::new(Footer { checksums, ..footer });
        self.0.insert(key, footer.clone());
        Ok(footer)
    }
}

/// A scan allocates by a row group's number of rows, before it reads any.
fn check_rows(location: &str, metadata: &ParquetMetaData) -> Result<()> {
    for group in metadata.row_groups() {
        let rows = group.num_rows();
        if rows < 0 || group.columns().iter().map(|column| column.num_values()).max().is_some_and(|most| most < rows) {
            return Err(damaged(location, "a row group claims more rows than its columns have"));
        }
        if rows > MOST_GROUP_ROWS {
            fail!(LIMIT_EXCEEDED, "a row group of \"{location}\" has more than {MOST_GROUP_ROWS} rows, the limit");
        }
    }
    Ok(())
}

/// INT96 is read as nanoseconds unless asked otherwise, and those wrap outside 1677 to 2262.
/// `leaves` gives the physical type of each column under `ty`.
fn widen_int96(ty: &DataType, leaves: &mut dyn Iterator<Item = Physical>) -> DataType {
    let mut widen =
        |field: &FieldRef| Arc::new(field.as_ref().clone().with_data_type(widen_int96(field.data_type(), leaves)));
    match ty {
        DataType::List(element) => DataType::List(widen(element)),
        DataType::Map(entries, is_sorted) => DataType::Map(widen(entries), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(widen).collect()),
        _ if leaves.next() == Some(Physical::INT96) => DataType::Timestamp(TimeUnit::Microsecond, None),
        other => other.clone(),
    }
}

impl Footer {
    fn new(key: FileKey, metadata: Arc<ParquetMetaData>) -> Result<Self, ParquetError> {
        // Parquet's own types are the truth; a stored Arrow schema only records one writer's layout.
        let natural =
            ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
        let descriptor = metadata.file_metadata().schema_descr();
        let mut leaves = vec![Vec::new(); descriptor.root_schema().get_fields().len()];
        (0..descriptor.num_columns()).for_each(|leaf| leaves[descriptor.get_column_root_idx(leaf)].push(leaf));
        leaves.retain(|under_field| !under_field.is_empty());
        let fields = natural.schema().fields().iter().zip(&leaves).map(|(field, leaves)| {
            let ty = match (field.data_type(), descriptor.column(leaves[0]).physical_type()) {
                (DataType::Utf8, _) => DataType::Utf8View,
                (DataType::Decimal128(precision @ ..=18, scale), Physical::INT32 | Physical::INT64) => {
                    DataType::Decimal64(*precision, *scale)
                }
                (other, _) => {
                    widen_int96(other, &mut leaves.iter().map(|leaf| descriptor.column(*leaf).physical_type()))
                }
            };
            field.as_ref().clone().with_data_type(ty)
        });
        let schema = Schema::new_with_metadata(fields.collect::<Vec<_>>(), natural.schema().metadata().clone());
        let values =
            ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new().with_schema(Arc::new(schema)))?;
        Ok(Self { location: key.0.clone(), size: key.1, key: Arc::new(key), values, leaves, checksums: None })
    }

    pub(super) fn metadata(&self) -> &ParquetMetaData {
        self.values.metadata()
    }
}
