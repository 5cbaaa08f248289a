//! One thread's side of an aggregate, with adaptive pre-aggregation.
//!
//! A hash table that outgrows the processor's cache costs several misses a row. If it also combines few rows, the
//! thread stops grouping and only partitions its rows. They meet in the merge, where each partition fits the cache
//! again.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use tarn_common::Result;
use tarn_common::memory::{assured_bytes, reserve_to_spill};
use tarn_vector::{CHUNK_ROWS, Chunk};

use super::Aggregation;
use super::partitioner::{PartitionedGroups, RadixPartitioner};
use super::table::AggregateHashTable;
use crate::pipeline::run::{Context, Sink};
use crate::pipeline::tasks::{Cancellation, offload};

/// The number of hashed groups at which the strategy is chosen.
const DECISION_GROUPS: usize = 1 << 16;
/// With this many rows per group by then, pre-aggregation is worth its cache misses.
const MIN_ROWS_PER_GROUP: f64 = 3.0;
/// The same where partitioning would copy each row's text, and hash it twice.
const MIN_ROWS_PER_TEXT: f64 = 1.12;
/// A table of ascending keys is set aside at this size, because growing it would copy it.
const ASCENDING_GROUPS: usize = (1 << 18) - 2 * CHUNK_ROWS;
/// Enough rows to give each partition a fair piece.
const PARTITIONED_ROWS: usize = 120_000;
/// How many times the size of their groups the partitioned rows may take.
const MOST_EXCESS: usize = 4;

pub(super) struct AggregateSink {
    pub table: AggregateHashTable,
    /// Of ascending keys, which later rows are unlikely to have.
    pub passed: Vec<AggregateHashTable>,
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
        /// By key, whether it has too many values to look them up.
        varied: Vec<bool>,
    },
    Preaggregating,
}

impl AggregateSink {
    pub(super) fn new(aggregation: &Arc<Aggregation>, context: &Context) -> Result<Self> {
        let table = AggregateHashTable::new(aggregation, context, false)?;
        Ok(Self {
            table,
            passed: Vec::new(),
            partitioned: Vec::new(),
            strategy: Strategy::Undecided,
            context: context.clone(),
        })
    }

    fn choose(&mut self) -> Strategy {
        if self.table.keys.groups.is_hashed() {
            self.table.keys.groups.retry_dense();
        }
        let keys = &self.table.keys;
        let is_light = self.table.aggregation.calls.iter().all(|call| call.function.has_small_state());
        let least = if keys.varied().any(|own| own) { MIN_ROWS_PER_TEXT } else { MIN_ROWS_PER_GROUP };
        match keys.is_searched() && is_light && (keys.rows_seen() as f64) < least * keys.count() as f64 {
            true => Strategy::Partitioning {
                sample: HashSet::new(),
                group_bytes: self.table.bytes() / keys.count(),
                varied: keys.varied().collect(),
            },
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
        if let Strategy::Partitioning { varied, .. } = &self.strategy {
            fresh.keys.stop_grouping(varied, PARTITIONED_ROWS + 2 * CHUNK_ROWS);
        }
        let file = self.context.spill_file(&self.table.aggregation.file)?;
        let mut tables = std::mem::take(&mut self.passed);
        tables.push(std::mem::replace(&mut self.table, fresh));
        let mut partitioned = std::mem::take(&mut self.partitioned);
        let write = move |cancellation: &Cancellation| {
            for table in tables {
                partitioned.push(RadixPartitioner::EARLY.repartition(table, cancellation)?);
            }
            partitioned
                .iter_mut()
                .try_for_each(|partitioned| partitioned.spill(&file, cancellation))
                .map(|()| partitioned)
        };
        self.partitioned = offload(true, write).await?;
        Ok(())
    }

    /// Goes back to grouping once the partitioned rows take far more memory than a table of their groups would, or
    /// any more when memory is short.
    fn repartition(&mut self) -> Result<()> {
        let Strategy::Partitioning { sample, group_bytes, varied } = &mut self.strategy else { return Ok(()) };
        let fresh = AggregateHashTable::new(&self.table.aggregation, &self.context, false)?;
        let partitioner = RadixPartitioner::EARLY;
        let partitioned = self
            .partitioned
            .push_mut(partitioner.repartition(std::mem::replace(&mut self.table, fresh), &Cancellation::default())?);
        sample.extend(std::mem::take(&mut partitioned.sample));
        let held: usize = self.partitioned.iter().map(|partitioned| partitioned.memory.size()).sum();
        let grouped = sample.len() * partitioner.partitions * *group_bytes;
        let has_room = || reserve_to_spill(&self.context.task, "an aggregate's groups").try_grow(2 * held).is_ok();
        match held > MOST_EXCESS * grouped || held > grouped && !has_room() {
            true => self.strategy = Strategy::Preaggregating,
            false => self.table.keys.stop_grouping(varied, PARTITIONED_ROWS + 2 * CHUNK_ROWS),
        }
        Ok(())
    }
}

impl Sink for AggregateSink {
    fn is_full(&self) -> bool {
        self.table.aggregation.has_enough.load(Ordering::Relaxed)
    }

    async fn accept(&mut self, chunk: Chunk) -> Result<()> {
        let started = Instant::now();
        self.table.update(chunk)?;
        self.table.aggregation.meter.add(0, started);
        let is_grouping = !matches!(self.strategy, Strategy::Partitioning { .. });
        if is_grouping && self.table.aggregation.enough.is_some_and(|enough| self.table.keys.count() >= enough) {
            self.table.aggregation.has_enough.store(true, Ordering::Relaxed);
        }
        match self.table.count_memory() {
            Err(_) if !self.table.aggregation.keys.is_empty() => return self.spill().await,
            counted => counted?,
        }
        match (&self.strategy, self.table.keys.count()) {
            (Strategy::Undecided, DECISION_GROUPS..) if self.table.keys.is_searched() => {
                self.strategy = self.choose();
                self.repartition()
            }
            (Strategy::Undecided, ASCENDING_GROUPS..)
                if self.table.keys.groups.is_ascending() && self.may_hold_more() =>
            {
                let fresh = AggregateHashTable::new(&self.table.aggregation, &self.context, false)?;
                self.passed.push(std::mem::replace(&mut self.table, fresh));
                Ok(())
            }
            // Partitioned groups are many small reservations, and each alone would always be granted.
            (Strategy::Partitioning { .. }, PARTITIONED_ROWS..) if !self.may_hold_more() => self.spill().await,
            (Strategy::Partitioning { .. }, PARTITIONED_ROWS..) => self.repartition(),
            _ => Ok(()),
        }
    }
}
