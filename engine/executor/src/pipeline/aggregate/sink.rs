//! One thread's side of an aggregate, with adaptive pre-aggregation.
//!
//! A hash table that outgrows the processor's cache costs several misses a row. If it also combines few rows, the
//! thread stops grouping and only partitions its rows. They meet in the merge, where each partition fits the cache
//! again.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use tarn_common::Result;
use tarn_common::memory::{assured_bytes, reserve_to_spill};
use tarn_vector::Chunk;

use super::partitioner::{PartitionedGroups, RadixPartitioner};
use super::table::AggregateHashTable;
use super::{Aggregation, Function};
use crate::pipeline::run::{Cancellation, Context, Sink, offload};

/// The number of hashed groups at which the strategy is chosen.
const DECISION_GROUPS: usize = 1 << 16;
/// With this many rows per group by then, pre-aggregation is worth its cache misses.
const MIN_ROWS_PER_GROUP: usize = 3;
/// Enough rows to give each partition a fair piece.
const PARTITIONED_ROWS: usize = 120_000;

pub(super) struct AggregateSink {
    pub table: AggregateHashTable,
    pub partitioned: Vec<PartitionedGroups>,
    strategy: Strategy,
    context: Context,
}

enum Strategy {
    Undecided,
    /// With the distinct hashes sampled from the partitioned rows, and the size of a group in a table.
    Partitioning {
        sample: HashSet<u64>,
        group_bytes: usize,
    },
    Preaggregating,
}

impl AggregateSink {
    pub(super) fn new(aggregation: &Arc<Aggregation>, context: &Context) -> Result<Self> {
        let table = AggregateHashTable::new(aggregation, context, false)?;
        Ok(Self { table, partitioned: Vec::new(), strategy: Strategy::Undecided, context: context.clone() })
    }

    fn choose(&mut self) -> Strategy {
        self.table.keys.groups.retry_dense();
        let keys = &self.table.keys;
        let calls = &self.table.aggregation.calls;
        // Texts would be copied and compared twice, and other functions' states can be large.
        let is_light = 4 * keys.interned() < keys.count()
            && !calls.iter().any(|call| matches!(call.function, Function::Collect(_) | Function::Other(_)));
        match keys.groups.is_hashed() && is_light && keys.rows_seen() < MIN_ROWS_PER_GROUP * keys.count() {
            true => Strategy::Partitioning { sample: HashSet::new(), group_bytes: self.table.bytes() / keys.count() },
            false => Strategy::Preaggregating,
        }
    }

    fn may_hold_more(&self) -> bool {
        reserve_to_spill(&self.context.task, "an aggregate's groups")
            .try_grow(assured_bytes(&self.context.task) + 1)
            .is_ok()
    }

    /// Writes out all that it holds, and starts again.
    async fn spill(&mut self) -> Result<()> {
        let mut fresh = AggregateHashTable::new(&self.table.aggregation, &self.context, false)?;
        if let Strategy::Partitioning { .. } = self.strategy {
            fresh.keys.groups.stop_grouping();
        }
        let file = self.context.spill_file(&self.table.aggregation.file)?;
        let table = std::mem::replace(&mut self.table, fresh);
        let mut partitioned = std::mem::take(&mut self.partitioned);
        let write = move |cancellation: &Cancellation| {
            partitioned.push(RadixPartitioner::EARLY.repartition(table, cancellation)?);
            partitioned
                .iter_mut()
                .try_for_each(|partitioned| partitioned.spill(&file, cancellation))
                .map(|()| partitioned)
        };
        self.partitioned = offload(true, write).await?;
        Ok(())
    }

    /// Goes back to grouping once the partitioned rows take more memory than a table of their groups would.
    fn repartition(&mut self) -> Result<()> {
        let Strategy::Partitioning { sample, group_bytes } = &mut self.strategy else { return Ok(()) };
        let fresh = AggregateHashTable::new(&self.table.aggregation, &self.context, false)?;
        let partitioner = RadixPartitioner::EARLY;
        let partitioned = self
            .partitioned
            .push_mut(partitioner.repartition(std::mem::replace(&mut self.table, fresh), &Cancellation::default())?);
        sample.extend(std::mem::take(&mut partitioned.sample));
        let held: usize = self.partitioned.iter().map(|partitioned| partitioned.memory.size()).sum();
        match held > sample.len() * partitioner.partitions * *group_bytes {
            true => self.strategy = Strategy::Preaggregating,
            false => self.table.keys.groups.stop_grouping(),
        }
        Ok(())
    }
}

impl Sink for AggregateSink {
    async fn accept(&mut self, chunk: Chunk) -> Result<()> {
        let started = Instant::now();
        self.table.update(&chunk)?;
        self.table.aggregation.meter.add(0, started);
        match self.table.count_memory() {
            Err(_) if !self.table.aggregation.keys.is_empty() => return self.spill().await,
            counted => counted?,
        }
        match (&self.strategy, self.table.keys.count()) {
            (Strategy::Undecided, DECISION_GROUPS..) if self.table.keys.groups.is_hashed() => {
                self.strategy = self.choose();
                self.repartition()
            }
            // Partitioned groups are many small reservations, and each alone would always be granted.
            (Strategy::Partitioning { .. }, PARTITIONED_ROWS..) if !self.may_hold_more() => self.spill().await,
            (Strategy::Partitioning { .. }, PARTITIONED_ROWS..) => self.repartition(),
            _ => Ok(()),
        }
    }
}
