//! One thread's side of an aggregate. A hash table that outgrows the processor's cache costs several
//! misses a row. If it also puts few rows together, the rows are dealt into partitions as they come,
//! and meet only in the merge, where each partition fits the cache again.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use tarn_common::Result;
use tarn_common::memory::{assured_bytes, reserve_to_spill};
use tarn_vector::Chunk;

use super::partitioner::{Dealt, RadixPartitioner};
use super::table::AggregateHashTable;
use super::{Aggregation, Function};
use crate::pipeline::run::{Cancellation, Context, Sink, offload};

/// The hashed groups at which the choice is made.
const TRIAL_GROUPS: usize = 1 << 16;
/// With this many rows to a group by then, the table is worth its misses.
const WORTHY_ROWS_A_GROUP: usize = 3;
/// Enough rows to give each partition a fair piece.
const DEALT_ROWS: usize = 120_000;

pub(super) struct Gatherer {
    pub table: AggregateHashTable,
    pub dealt: Vec<Dealt>,
    way: Way,
    context: Context,
}

enum Way {
    Trial,
    /// With the distinct hashes of the dealt samples, and the size of a group in a table.
    RadixPartitioner {
        sample: HashSet<u64>,
        group_bytes: usize,
    },
    Grouping,
}

impl Gatherer {
    pub(super) fn new(aggregation: &Arc<Aggregation>, context: &Context) -> Result<Self> {
        let table = AggregateHashTable::new(aggregation, context, false)?;
        Ok(Self { table, dealt: Vec::new(), way: Way::Trial, context: context.clone() })
    }

    fn choose(&mut self) -> Way {
        self.table.keys.groups.retry_dense();
        let keys = &self.table.keys;
        let calls = &self.table.aggregation.calls;
        // Texts would be copied and compared twice, and other functions' states can be large.
        let is_light =
            4 * keys.interned() < keys.count() && !calls.iter().any(|call| matches!(call.function, Function::Other(_)));
        match keys.groups.is_hashed() && is_light && keys.rows_seen() < WORTHY_ROWS_A_GROUP * keys.count() {
            true => Way::RadixPartitioner { sample: HashSet::new(), group_bytes: self.table.bytes() / keys.count() },
            false => Way::Grouping,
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
        if let Way::RadixPartitioner { .. } = self.way {
            fresh.keys.groups.keep_apart();
        }
        let file = self.context.spill_file(&self.table.aggregation.file)?;
        let table = std::mem::replace(&mut self.table, fresh);
        let mut dealt = std::mem::take(&mut self.dealt);
        let write = move |cancellation: &Cancellation| {
            dealt.push(RadixPartitioner::EARLY.deal(table, cancellation)?);
            dealt.iter_mut().try_for_each(|dealt| dealt.spill(&file, cancellation)).map(|()| dealt)
        };
        self.dealt = offload(true, write).await?;
        Ok(())
    }

    /// Goes back to grouping once the dealt rows take more memory than a table of their groups would.
    fn deal(&mut self) -> Result<()> {
        let Way::RadixPartitioner { sample, group_bytes } = &mut self.way else { return Ok(()) };
        let fresh = AggregateHashTable::new(&self.table.aggregation, &self.context, false)?;
        let partitioner = RadixPartitioner::EARLY;
        let dealt =
            self.dealt.push_mut(partitioner.deal(std::mem::replace(&mut self.table, fresh), &Cancellation::default())?);
        sample.extend(std::mem::take(&mut dealt.sample));
        let held: usize = self.dealt.iter().map(|dealt| dealt.memory.size()).sum();
        match held > sample.len() * partitioner.partitions * *group_bytes {
            true => self.way = Way::Grouping,
            false => self.table.keys.groups.keep_apart(),
        }
        Ok(())
    }
}

impl Sink for Gatherer {
    async fn accept(&mut self, chunk: Chunk) -> Result<()> {
        let started = Instant::now();
        self.table.update(&chunk)?;
        self.table.aggregation.meter.add(0, started);
        match self.table.count_memory() {
            Err(_) if !self.table.aggregation.keys.is_empty() => return self.spill().await,
            counted => counted?,
        }
        match (&self.way, self.table.keys.count()) {
            (Way::Trial, TRIAL_GROUPS..) if self.table.keys.groups.is_hashed() => {
                self.way = self.choose();
                self.deal()
            }
            // Dealt groups are many small reservations, and each alone would always be granted.
            (Way::RadixPartitioner { .. }, DEALT_ROWS..) if !self.may_hold_more() => self.spill().await,
            (Way::RadixPartitioner { .. }, DEALT_ROWS..) => self.deal(),
            _ => Ok(()),
        }
    }
}
