//! Groups that are being filled: their keys, and a value for each call.

use std::sync::Arc;
use std::time::Instant;

use datafusion::execution::memory_pool::MemoryReservation;
use tarn_common::Result;
use tarn_common::memory::{reserve, reserve_to_spill};
use tarn_vector::{Chunk, Column};

use super::Aggregation;
use super::accumulator::Accumulators;
use super::keys::GroupKeys;
use crate::pipeline::run::Context;
use crate::pipeline::tasks::Cancellation;

pub(super) struct AggregateHashTable {
    pub aggregation: Arc<Aggregation>,
    pub keys: GroupKeys,
    accumulators: Accumulators,
    memory: MemoryReservation,
}

impl AggregateHashTable {
    pub(super) fn new(aggregation: &Arc<Aggregation>, context: &Context, merges: bool) -> Result<Self> {
        let keys = GroupKeys::new(aggregation.keys.iter().map(|(_, ty)| ty))?;
        let reserve = if merges || aggregation.keys.is_empty() { reserve } else { reserve_to_spill };
        let accumulators = Accumulators::new(&aggregation.calls, merges)?;
        let memory = reserve(&context.task, "an aggregate's groups");
        Ok(Self { aggregation: aggregation.clone(), keys, accumulators, memory })
    }

    pub(super) fn bytes(&self) -> usize {
        self.keys.bytes() + self.accumulators.bytes()
    }

    pub(super) fn update(&mut self, mut chunk: Chunk) -> Result<()> {
        let keys = self.aggregation.keys.iter().map(|(key, _)| key.evaluate(&chunk)).collect::<Result<Vec<_>>>()?;
        let groups = self.keys.assign(&keys, chunk.len)?;
        for column in &self.aggregation.shared_columns {
            chunk.vectors[*column] = chunk.vectors[*column].gathered();
        }
        self.accumulators.update(&self.aggregation.calls, &chunk, &groups, self.keys.count())
    }

    /// Fails if there is no room for what it holds.
    pub(super) fn count_memory(&self) -> Result<()> {
        Ok(self.memory.try_resize(self.bytes())?)
    }

    /// Takes rows of what [`Self::into_states`] gave.
    pub(super) fn merge(&mut self, chunk: &Chunk) -> Result<()> {
        let (keys, states) = chunk.vectors.split_at(self.aggregation.keys.len());
        let groups = self.keys.assign(keys, chunk.len)?;
        self.accumulators.merge(states, &groups, self.keys.count())?;
        self.count_memory()
    }

    /// The keys, then the accumulators' states.
    pub(super) fn into_states(self, cancellation: &Cancellation) -> Result<(Vec<Column>, MemoryReservation)> {
        let count = self.keys.count();
        let mut columns = self.keys.into_columns()?;
        cancellation.check()?;
        columns.extend(self.accumulators.into_states(&self.aggregation.calls, count)?);
        Ok((columns, self.memory))
    }

    pub(super) fn into_result(self, cancellation: &Cancellation) -> Result<impl Iterator<Item = Chunk> + Send + use<>> {
        let started = Instant::now();
        let count = self.keys.count();
        let memory = self.memory;
        let mut columns = self.keys.into_columns()?;
        cancellation.check()?;
        columns.extend(self.accumulators.into_results(&self.aggregation.calls, count)?);
        self.aggregation.meter.add(count, started);
        Ok(Chunk::all_of(columns.into_iter().map(Arc::new).collect(), count).inspect(move |_| _ = &memory))
    }
}
