//! DataFusion's view of the engine's memory, or of one statement's share of it.

use std::fmt;
use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use tarn_storage::Memory;

use super::watchdog::is_crowded;
use crate::units::readable_size;

/// A spillable reservation of up to this fraction of the limit is not asked to spill, so that no run is tiny.
const ASSURED_PART: usize = 32;
/// Each thread has its own, so with many threads it is less: an operator's together are at most this fraction.
const ASSURED_PART_IN_ALL: usize = 8;
/// A statement is given this fraction of the limit even if others hold all of it. The watchdog then stops those.
const SMALL_STATEMENT_PART: usize = 8;

#[derive(Debug)]
pub struct Pool {
    memory: Arc<Memory>,
    threads: usize,
    /// The engine's, if this is a statement's.
    within: Option<Arc<dyn MemoryPool>>,
}

pub fn reserve(task: &TaskContext, purpose: &str) -> MemoryReservation {
    MemoryConsumer::new(purpose).register(task.memory_pool())
}

/// For what goes to disk when it is refused more. It is refused sooner, which leaves room for what cannot.
pub fn reserve_to_spill(task: &TaskContext, purpose: &str) -> MemoryReservation {
    MemoryConsumer::new(purpose).with_can_spill(true).register(task.memory_pool())
}

pub fn assured_bytes(task: &TaskContext) -> usize {
    if let MemoryLimit::Finite(limit) = task.memory_pool().memory_limit() {
        assured(limit, task.session_config().target_partitions())
    } else {
        usize::MAX
    }
}

fn assured(limit: usize, threads: usize) -> usize {
    limit / ASSURED_PART.max(ASSURED_PART_IN_ALL * threads)
}

impl Pool {
    pub fn of_engine(memory: Arc<Memory>, threads: usize) -> Self {
        Self { memory, threads, within: None }
    }

    pub fn of_statement(limit: Option<usize>, engine: Arc<dyn MemoryPool>, threads: usize) -> Self {
        Self { memory: limit.map_or_else(Memory::default, Memory::new).into(), threads, within: Some(engine) }
    }

    /// Whether it would have more than it is assured of, and could do with less.
    fn should_spill(&self, reservation: &MemoryReservation, bytes: usize, limit: usize) -> bool {
        reservation.consumer().can_spill() && reservation.size().saturating_add(bytes) > assured(limit, self.threads)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        if self.within.is_some() { "tarn.max_memory" } else { "--memory-limit" }
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.memory.take(bytes);
        self.within.iter().for_each(|engine| engine.grow(reservation, bytes));
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.memory.give_back(bytes);
        self.within.iter().for_each(|engine| engine.shrink(reservation, bytes));
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let limit = self.memory.limit();
        let consumer = reservation.consumer();
        let ceiling = match self.should_spill(reservation, bytes, limit) {
            true if self.within.is_none() && is_crowded() => 0,
            true => limit / 3 * 2,
            false => limit,
        };
        if !self.memory.take_below(ceiling, bytes) {
            let purpose = consumer.name();
            let limit = readable_size(limit as u64);
            let message = format!("with {purpose}, the statement needs more than {self}, {limit}");
            return Err(DataFusionError::ResourcesExhausted(message));
        }
        let Some(engine) = &self.within else { return Ok(()) };
        let Err(refusal) = engine.try_grow(reservation, bytes) else { return Ok(()) };
        if let MemoryLimit::Finite(limit) = engine.memory_limit()
            && self.memory.used() <= limit / SMALL_STATEMENT_PART
            && !self.should_spill(reservation, bytes, limit)
        {
            engine.grow(reservation, bytes);
            return Ok(());
        }
        self.memory.give_back(bytes);
        Err(refusal)
    }

    fn reserved(&self) -> usize {
        self.memory.used()
    }

    fn memory_limit(&self) -> MemoryLimit {
        match self.within.as_ref().map(|engine| engine.memory_limit()) {
            Some(MemoryLimit::Finite(limit)) => MemoryLimit::Finite(limit.min(self.memory.limit())),
            _ => MemoryLimit::Finite(self.memory.limit()),
        }
    }
}
