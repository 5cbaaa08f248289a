//! The rows that a recursion under `UNION` has given so far.
//!
//! Their keys are in a hash set while there is room. That is then written out in partitions, by hash, and starts again.
//! Many new rows are checked against the disk at once, which reads only the partitions that they fall in.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, LargeBinaryArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::row::{RowConverter, SortField};
use datafusion::common::hash_utils::RandomState;
use datafusion::common::{HashMap, HashSet};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::UserDefinedLogicalNodeCore;
use tarn_common::Result;
use tarn_common::memory::{reserve_to_spill, spill_space};
use tarn_plan::Recursion;
use tarn_storage::SpillFile;
use tarn_types::compare::KeyEncoder;

const PARTITIONS: usize = 256;
/// Of a key in a hash table, beside its own bytes.
pub(super) const KEY_OVERHEAD_BYTES: usize = 48;

type Key = Box<[u8]>;

pub(super) struct SeenRows {
    own_columns: usize,
    own: KeyEncoder,
    /// For the columns that the optimiser has added.
    added: RowConverter,
    held: HashSet<Key>,
    /// With the places of each partition's keys.
    spilled: Option<(SpillFile, Vec<Vec<Range<u64>>>)>,
    memory: MemoryReservation,
    task: Arc<TaskContext>,
}

fn partition_of(key: &[u8]) -> usize {
    RandomState::default().hash_one(key) as usize % PARTITIONS
}

impl SeenRows {
    pub(super) fn new(recursion: &Recursion, task: Arc<TaskContext>) -> Result<Self> {
        let own_columns = recursion.types.len();
        let added = recursion.schema().fields().iter().skip(own_columns);
        Ok(Self {
            own_columns,
            own: KeyEncoder::new(recursion.types.clone())?,
            added: RowConverter::new(added.map(|field| SortField::new(field.data_type().clone())).collect())?,
            held: HashSet::new(),
            spilled: None,
            memory: reserve_to_spill(&task, "a recursive query's rows"),
            task,
        })
    }

    /// Whether each call of [`Self::only_new`] reads from disk, and so should get many rows.
    pub(super) fn has_spilled(&self) -> bool {
        self.spilled.is_some()
    }

    fn keys(&self, rows: &RecordBatch) -> Result<Vec<Key>> {
        let (own, added) = rows.columns().split_at(self.own_columns);
        let own = self.own.encode(own)?;
        let added = (!added.is_empty()).then(|| self.added.convert_columns(added)).transpose()?;
        let added = |row| added.as_ref().map_or(&[][..], |added| added.row(row).data());
        Ok(own.iter().enumerate().map(|(row, own)| [own.data(), added(row)].concat().into()).collect())
    }

    /// The first of each row that it has not seen, which it then has.
    pub(super) async fn only_new(&mut self, batches: &[RecordBatch]) -> Result<Vec<RecordBatch>> {
        let mut keys = Vec::new();
        for batch in batches {
            keys.extend(self.keys(batch)?);
            tokio::task::coop::consume_budget().await;
        }
        let is_on_disk = self.find_on_disk(&keys).await?;
        let mut keys = keys.into_iter().zip(is_on_disk);
        let mut bytes = 0;
        let mut new_rows = Vec::new();
        for batch in batches {
            let is_new = keys.by_ref().take(batch.num_rows()).map(|(key, is_on_disk)| {
                let size = key.len() + KEY_OVERHEAD_BYTES;
                let is_new = !is_on_disk && self.held.insert(key);
                bytes += if is_new { size } else { 0 };
                is_new
            });
            new_rows.push(filter_record_batch(batch, &BooleanArray::from(Vec::from_iter(is_new)))?);
            tokio::task::coop::consume_budget().await;
        }
        if self.memory.try_grow(bytes).is_err() {
            self.spill().await?;
        }
        Ok(new_rows)
    }

    async fn find_on_disk(&self, keys: &[Key]) -> Result<Vec<bool>> {
        let Some((file, places)) = &self.spilled else { return Ok(vec![false; keys.len()]) };
        let mut sought = vec![HashMap::<&[u8], bool>::new(); PARTITIONS];
        keys.iter().for_each(|key| _ = sought[partition_of(key)].insert(key, false));
        for (sought, places) in sought.iter_mut().zip(places).filter(|(sought, _)| !sought.is_empty()) {
            for place in places {
                for key in file.get(place.clone())?.column(0).as_binary::<i64>().iter().flatten() {
                    sought.get_mut(key).into_iter().for_each(|is_found| *is_found = true);
                }
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(keys.iter().map(|key| sought[partition_of(key)][&**key]).collect())
    }

    async fn spill(&mut self) -> Result<()> {
        let (file, places) = match &mut self.spilled {
            Some(spilled) => spilled,
            none => none.insert((spill_space(&self.task).create()?, vec![Vec::new(); PARTITIONS])),
        };
        let mut partitions = vec![Vec::new(); PARTITIONS];
        for (count, key) in std::mem::take(&mut self.held).into_iter().enumerate() {
            partitions[partition_of(&key)].push(key);
            if count % 1024 == 0 {
                tokio::task::coop::consume_budget().await;
            }
        }
        for (keys, places) in partitions.into_iter().zip(places).filter(|(keys, _)| !keys.is_empty()) {
            let keys: ArrayRef = Arc::new(LargeBinaryArray::from_iter_values(keys));
            places.push(file.put(&RecordBatch::try_from_iter([("key", keys)])?)?);
            tokio::task::yield_now().await;
        }
        self.memory.free();
        Ok(())
    }
}
