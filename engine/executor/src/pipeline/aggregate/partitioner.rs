//! Partitions groups by key, in the same way on every thread: by hash, or by range for one dense or ascending integer.

use std::sync::Arc;
use std::time::Instant;

use datafusion::execution::memory_pool::MemoryReservation;
use tarn_common::Result;
use tarn_storage::SpillFile;

use super::table::AggregateHashTable;
use crate::pipeline::partitions::PartitionedRows;
use crate::pipeline::tasks::Cancellation;

#[derive(Clone, Copy)]
pub(super) struct RadixPartitioner {
    pub partitions: usize,
    /// The lowest key and a shift. Ranges keep dense or ascending keys so, where a hash would not.
    by_range: Option<(i64, u32)>,
}

/// A table's groups, ready to be merged.
pub(super) struct PartitionedGroups {
    /// The keys, then the accumulators' states.
    pub rows: PartitionedRows,
    /// The hashes of the first partition's groups, which are a fair sample of the keys.
    pub sample: Vec<u64>,
    pub memory: MemoryReservation,
}

impl RadixPartitioner {
    /// For groups that are partitioned before it is known how many there will be.
    pub(super) const EARLY: Self = Self { partitions: 512, by_range: None };

    pub(super) fn new(tables: &[AggregateHashTable], partitions: usize) -> Self {
        let bounds = tables.iter().try_fold((i64::MAX, i64::MIN), |all, table| {
            let (own, _) = table.keys.unhashed_integer_key()?;
            Some((all.0.min(own.0), all.1.max(own.1)))
        });
        match bounds.filter(|_| partitions > 1) {
            Some((low, high)) => {
                let shift = 64 - (high.abs_diff(low) / partitions as u64).leading_zeros();
                Self { partitions: (high.abs_diff(low) >> shift) as usize + 1, by_range: Some((low, shift)) }
            }
            None => Self { partitions, by_range: None },
        }
    }

    /// Each group's partition, and the sample.
    fn owners(self, table: &AggregateHashTable) -> (Vec<u32>, Vec<u64>) {
        if let Some(((low, shift), (_, keys))) = self.by_range.zip(table.keys.unhashed_integer_key()) {
            return (keys.map(|key| (key.abs_diff(low) >> shift) as u32).collect(), Vec::new());
        }
        let owner = |hash: &u64| (((hash & 0xffff_ffff) * self.partitions as u64) >> 32) as u32;
        let hashes = table.keys.hashes();
        (hashes.iter().map(owner).collect(), hashes.iter().copied().filter(|hash| owner(hash) == 0).collect())
    }

    pub(super) fn repartition(
        self,
        table: AggregateHashTable,
        cancellation: &Cancellation,
    ) -> Result<PartitionedGroups> {
        let started = Instant::now();
        let aggregation = table.aggregation.clone();
        let (owners, sample) = self.owners(&table);
        cancellation.check()?;
        let (columns, memory) = table.into_states(cancellation)?;
        let rows =
            PartitionedRows::new(columns.into_iter().map(Arc::new).collect(), owners, self.partitions, cancellation)?;
        let rows = rows.with_texts_in_order(cancellation)?;
        memory.resize(rows.bytes());
        aggregation.meter.add(0, started);
        Ok(PartitionedGroups { rows, sample, memory })
    }
}

impl PartitionedGroups {
    pub(super) fn spill(&mut self, file: &Arc<SpillFile>, cancellation: &Cancellation) -> Result<()> {
        self.rows.spill(file.clone(), cancellation)?;
        self.memory.free();
        Ok(())
    }
}
