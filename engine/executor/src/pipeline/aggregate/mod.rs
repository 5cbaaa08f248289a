//! Parallel hash aggregation, in two phases.
//!
//! 1. Each thread pre-aggregates its rows in a table of its own (`sink`). `keys` turns a row's keys into 64-bit words,
//!    `groups` maps those to a group number, and `accumulator` has the states by that number.
//! 2. The tables' groups are partitioned by key (`partitioner`). One thread merges each partition, with the same kind
//!    of table, just before its groups go on. If there is only one table, this phase is skipped.
//!
//! A thread that is refused memory partitions its groups early, spills them, and starts an empty table. So a key may
//! have many partial groups, but all are in one partition: every table is partitioned by the same function of the keys'
//! values. The merge cannot spill, so each partition's groups must fit in memory.

mod accumulator;
mod collect;
mod encoding;
mod first;
mod groups;
mod interner;
mod keys;
mod lists;
mod moments;
mod offered;
mod partitioner;
mod runs;
mod sink;
mod slots;
mod table;
mod text_extremes;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use arrow::datatypes::DataType;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tarn_common::Result;
use tarn_common::memory::assured_bytes;
use tarn_expression::Expression;
use tarn_sources::scan::Chunks;
use tarn_vector::Chunk;

pub use accumulator::{Call, Function, Reduction};
pub use collect::Collection;
pub use keys::GroupKeys;
pub(super) use moments::Moments;
pub(super) use slots::mix;

use super::run::{Context, LazySpillFile, run};
use super::tasks::{TimeSlice, each_in_parallel, offload, shared};
use super::{Meter, Pipeline};
use partitioner::{PartitionedGroups, RadixPartitioner};
use sink::AggregateSink;
use table::AggregateHashTable;

/// A partition of this many groups is merged within the processor's cache.
const PARTITION_GROUPS: usize = 16_384;
/// For groups with large states, such as arrays.
const PARTITION_BYTES: usize = 4 << 20;
/// Fewer are not worth another thread.
const FEWEST_SHARED_GROUPS: usize = 2048;
const MOST_PARTITIONS: usize = 1024;

pub struct Aggregation {
    pub input: Arc<Pipeline>,
    pub keys: Vec<(Expression, DataType)>,
    pub calls: Vec<Call>,
    /// The input's columns that many calls read.
    pub shared_columns: Vec<usize>,
    /// Without calls: the number of groups after which no more rows need be read.
    pub enough: Option<usize>,
    pub has_enough: AtomicBool,
    pub meter: Meter,
    pub file: LazySpillFile,
}

impl Aggregation {
    /// Reads all of the input, and gives a stream of finished groups for each thread.
    pub(super) fn groups<'a>(self: &'a Arc<Self>, context: &'a Context) -> BoxFuture<'a, Result<Vec<Chunks>>> {
        async move {
            let (mut tables, mut partitioned) = (Vec::new(), Vec::new());
            for sink in run(&self.input, context, || AggregateSink::new(self, context)).await? {
                tables.push(sink.table);
                tables.extend(sink.passed);
                partitioned.extend(sink.partitioned);
            }
            tables.sort_by_key(|table| std::cmp::Reverse(table.keys.rows_seen()));
            let used = tables.iter().filter(|table| table.keys.rows_seen() > 0).count();
            tables.truncate(used.max(partitioned.is_empty().into()));
            let total: usize = tables.iter().map(|table| table.keys.count()).sum();
            let bytes: usize = tables.iter().map(AggregateHashTable::bytes).sum();
            // Every thread merges a partition at once, and none of those can spill.
            let partition_bytes = assured_bytes(&context.task).clamp(1, PARTITION_BYTES);
            let wanted = total.div_ceil(PARTITION_GROUPS).max(bytes / partition_bytes);
            let is_large = wanted > 8;
            if partitioned.is_empty() && tables.len() == 1 {
                let only = tables.remove(0);
                let chunks = offload(is_large, |cancellation| only.into_result(cancellation)).await?;
                return Ok(shared(stream::iter(chunks).map(Ok).boxed(), context.threads));
            }
            let partitioner = match partitioned.is_empty() {
                // Without keys, even an empty partition would give a group.
                true if self.keys.is_empty() => RadixPartitioner::new(&tables, 1),
                true => RadixPartitioner::new(
                    &tables,
                    wanted.max(context.threads.min(total / FEWEST_SHARED_GROUPS)).min(MOST_PARTITIONS),
                ),
                false => RadixPartitioner::EARLY,
            };
            let repartition =
                |table| offload(is_large, move |cancellation| partitioner.repartition(table, cancellation));
            partitioned.extend(each_in_parallel(tables, total > FEWEST_SHARED_GROUPS, repartition).await?);
            let partitioned: Arc<[PartitionedGroups]> = partitioned.into();
            let partitions = shared(stream::iter(0..partitioner.partitions).boxed(), context.threads);
            let merged = partitions.into_iter().map(|partitions| {
                let (aggregation, partitioned, context) = (self.clone(), partitioned.clone(), context.clone());
                let chunks = partitions
                    .then(move |partition| aggregation.clone().merge(partitioned.clone(), partition, context.clone()));
                chunks.map_ok(|chunks| stream::iter(chunks).map(Ok)).try_flatten().boxed()
            });
            Ok(merged.collect())
        }
        .boxed()
    }

    async fn merge(
        self: Arc<Self>,
        partitioned: Arc<[PartitionedGroups]>,
        partition: usize,
        context: Context,
    ) -> Result<impl Iterator<Item = Chunk> + Send> {
        let started = Instant::now();
        let mut time_slice = TimeSlice::start();
        let mut table = AggregateHashTable::new(&self, &context, true)?;
        for partitioned in partitioned.iter() {
            for chunk in partitioned.rows.chunks(partition..partition + 1) {
                table.merge(&chunk?)?;
                time_slice.yield_if_due().await;
            }
        }
        self.meter.add(0, started);
        offload(table.bytes() > 8 * PARTITION_BYTES, |cancellation| table.into_result(cancellation)).await
    }
}
