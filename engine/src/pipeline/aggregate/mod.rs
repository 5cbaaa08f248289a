//! Aggregation. Each thread groups its own rows. The threads' groups are then dealt into partitions
//! by key, and each partition is merged, by the same code, just before it goes on.

mod accumulator;
mod groups;
mod interner;
mod keys;

use std::sync::Arc;
use std::time::Instant;

use arrow::datatypes::DataType;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

pub(crate) use accumulator::{Call, Function};

use super::explain::listed;
use super::run::{Context, Sink, aside, run, shared};
use super::{Meter, Pipeline};
use crate::Result;
use crate::scan::Chunks;
use crate::vector::{Chunk, Column, Expression, Vector};
use accumulator::Accumulators;
use keys::{Dealing, Keys};

/// A partition of this many groups is merged within the processor's cache.
const PARTITION_GROUPS: usize = 16_384;
const MOST_PARTITIONS: usize = 4096;

pub(crate) struct Aggregation {
    pub input: Arc<Pipeline>,
    pub keys: Vec<(Expression, DataType)>,
    pub calls: Vec<Call>,
    pub meter: Meter,
}

/// Groups that are being filled.
struct Table {
    aggregation: Arc<Aggregation>,
    keys: Keys,
    accumulators: Accumulators,
    memory: MemoryReservation,
}

/// One thread's groups, ready to be merged.
struct Dealt {
    /// The keys, then the accumulators' states.
    columns: Vec<Arc<Column>>,
    /// The groups, by partition, and where each partition's start.
    groups: Vec<u32>,
    starts: Vec<usize>,
    _memory: MemoryReservation,
}

impl Sink for Table {
    async fn accept(&mut self, chunk: Chunk) -> Result<()> {
        let (started, aggregation) = (Instant::now(), self.aggregation.clone());
        let keys = aggregation.keys.iter().map(|(key, _)| key.evaluate(&chunk)).collect::<Result<Vec<_>>>()?;
        let groups = self.keys.assign(&keys, chunk.len)?;
        self.accumulators.update(&aggregation.calls, &chunk, &groups, self.keys.count())?;
        self.memory.try_resize(self.keys.bytes() + self.accumulators.bytes())?;
        aggregation.meter.add(0, started);
        Ok(())
    }
}

impl Table {
    fn new(aggregation: &Arc<Aggregation>, context: &Context, merges: bool) -> Result<Self> {
        let keys = Keys::new(aggregation.keys.iter().map(|(_, ty)| ty))?;
        let accumulators = Accumulators::new(&aggregation.calls, merges)?;
        Ok(Self {
            aggregation: aggregation.clone(),
            keys,
            accumulators,
            memory: context.reserve("an aggregate's groups"),
        })
    }

    fn merge(&mut self, vectors: &[Vector], rows: usize) -> Result<()> {
        let (keys, states) = vectors.split_at(self.aggregation.keys.len());
        let groups = self.keys.assign(keys, rows)?;
        self.accumulators.merge(states, &groups, self.keys.count())?;
        Ok(self.memory.try_resize(self.keys.bytes() + self.accumulators.bytes())?)
    }

    fn deal(self, dealing: Dealing) -> Result<Dealt> {
        let (started, count) = (Instant::now(), self.keys.count());
        let (groups, starts) = self.keys.deal(dealing);
        let columns =
            self.keys.into_columns()?.into_iter().chain(self.accumulators.into_states(&self.aggregation.calls, count)?);
        self.aggregation.meter.add(0, started);
        Ok(Dealt { columns: columns.map(Arc::new).collect(), groups, starts, _memory: self.memory })
    }

    fn into_result(self) -> Result<impl Iterator<Item = Chunk> + Send> {
        let (started, count) = (Instant::now(), self.keys.count());
        let columns = self
            .keys
            .into_columns()?
            .into_iter()
            .chain(self.accumulators.into_results(&self.aggregation.calls, count)?);
        self.aggregation.meter.add(count, started);
        let memory = self.memory;
        Ok(Chunk::all_of(columns.map(Arc::new).collect(), count).inspect(move |_| _ = &memory))
    }
}

impl Aggregation {
    /// One word has a bit for each key that is NULL.
    pub(crate) const MOST_KEYS: usize = 63;

    /// Reads all of the input, and gives a stream of finished groups for each thread.
    pub(super) fn groups<'a>(self: &'a Arc<Self>, context: &'a Context) -> BoxFuture<'a, Result<Vec<Chunks>>> {
        async move {
            let mut tables = run(&self.input, context, || Table::new(self, context, false)).await?;
            tables.sort_by_key(|table| std::cmp::Reverse(table.keys.rows_seen()));
            tables.truncate(tables.iter().filter(|table| table.keys.rows_seen() > 0).count().max(1));
            let total: usize = tables.iter().map(|table| table.keys.count()).sum();
            let is_large = total > 8 * PARTITION_GROUPS;
            if let Some(only) = tables.pop_if(|_| total == 0).or_else(|| (tables.len() == 1).then(|| tables.remove(0)))
            {
                let chunks = aside(is_large, || only.into_result()).await?;
                return Ok(shared(stream::iter(chunks).map(Ok).boxed(), context.threads));
            }
            let dealing = Dealing::new(
                tables.iter().map(|table| &table.keys),
                total.div_ceil(PARTITION_GROUPS).min(MOST_PARTITIONS),
            );
            let dealt: Arc<[Dealt]> =
                try_join_all(tables.into_iter().map(|table| aside(is_large, move || table.deal(dealing))))
                    .await?
                    .into();
            let partitions = shared(stream::iter(0..dealing.partitions).boxed(), context.threads);
            let merged = partitions.into_iter().map(|partitions| {
                let (aggregation, dealt, context) = (self.clone(), dealt.clone(), context.clone());
                let chunks = partitions.map(move |partition| aggregation.merge(&dealt, partition, &context));
                chunks.map_ok(|chunks| stream::iter(chunks).map(Ok)).try_flatten().boxed()
            });
            Ok(merged.collect())
        }
        .boxed()
    }

    fn merge(
        self: &Arc<Self>,
        dealt: &[Dealt],
        partition: usize,
        context: &Context,
    ) -> Result<impl Iterator<Item = Chunk> + Send + use<>> {
        let (started, mut table) = (Instant::now(), Table::new(self, context, true)?);
        for Dealt { columns, groups, starts, .. } in dealt {
            for chunk in Chunk::some_of(columns.clone(), groups[starts[partition]..starts[partition + 1]].to_vec()) {
                table.merge(&chunk.vectors, chunk.len)?;
            }
        }
        self.meter.add(0, started);
        table.into_result()
    }
}

impl std::fmt::Display for Aggregation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let keys: Vec<_> = self.keys.iter().map(|(key, _)| key).collect();
        write!(f, "Aggregate: keys=[{}], values=[{}]", listed(&keys, ", "), listed(&self.calls, ", "))
    }
}
