//! The column cache: decoded columns of row groups, in their narrow form.
//!
//! Nothing is ever invalidated. A table's files never change, a plain file's key has its size and time, and deletes and
//! filters are applied after the cache. An entry must hold every row of its row group, so `load` decodes a whole column
//! to fill it. It does so if the scan needs two thirds of the column's bytes anyway, or a part of them for the second
//! time. `sample` keeps its samples here too, under a row group number that no file has.
//!
//! The cache's capacity shrinks when operators need the memory.

use std::sync::Arc;

use arrow::datatypes::DataType;
use quick_cache::{Weighter, sync::Cache};
use tarn_storage::Memory;
use tarn_vector::Column;

use super::footer::FileKey;

/// A file, a row group, a Parquet column, and the type that it is read as.
pub(super) type Key = (Arc<FileKey>, usize, usize, DataType);

const ENTRY_OVERHEAD_BYTES: u64 = 256;
const USUAL_ENTRY_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub(super) struct ByBytes;

impl Weighter<Key, Arc<Column>> for ByBytes {
    fn weight(&self, _: &Key, column: &Arc<Column>) -> u64 {
        column.bytes() as u64 + ENTRY_OVERHEAD_BYTES
    }
}

/// Once it is full, a column must be used a second time to displace one that has been, so one large
/// scan does not flush it.
pub struct ColumnCache {
    pub(super) columns: Cache<Key, Arc<Column>, ByBytes>,
    /// The columns of which only some pages have been read.
    read_in_part: Cache<Key, ()>,
}

impl ColumnCache {
    pub fn new(bytes: usize, memory: &Memory) -> Arc<Self> {
        let entries = (bytes as u64 / USUAL_ENTRY_BYTES).clamp(1, 1 << 20) as usize;
        let columns = Cache::with_weighter(entries, bytes as u64, ByBytes);
        let cache = Arc::new(Self { columns, read_in_part: Cache::new(entries) });
        memory.add_cache(&cache, bytes, |cache, bytes| cache.columns.set_capacity(bytes));
        cache
    }

    /// Notes that a scan needs only a part of the column, and says whether it is the second to.
    pub(super) fn is_read_again(&self, key: &Key) -> bool {
        let is_again = self.read_in_part.remove(key).is_some();
        if !is_again {
            self.read_in_part.insert(key.clone(), ());
        }
        is_again
    }
}
