//! Under `ORDER BY ... LIMIT`, drops the rows that enough others are known to come before. The sort then orders the few
//! that are left.
//!
//! Two tests turn a row away. One of its first key's rank is shared by all threads and by the scans below. Each thread
//! also sorts its candidates whenever they have doubled, keeps N, and compares new rows with the last of those by all
//! keys. Passing on too many rows is always right, and that is what it does when memory runs short.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, make_comparator};
use arrow::compute::SortOptions;
use datafusion::execution::memory_pool::MemoryReservation;
use tarn_common::Result;
use tarn_common::memory::reserve_to_spill;
use tarn_sources::scan::TopFilter;
use tarn_vector::{Chunk, Column, SelectionVector, Vector};

use super::run::{Context, Sink, run};
use super::tasks::each_in_parallel;
use super::{Meter, Pipeline};
use crate::row_order::RowOrder;

/// Fewer new rows are not worth a sort.
const FEWEST_ROWS: usize = 256;

pub struct Top {
    /// At least 1.
    pub count: usize,
    /// Not empty.
    pub order: Vec<(usize, SortOptions)>,
    pub filter: Arc<TopFilter>,
    /// Whether the scan has already counted its rows in `filter`.
    pub is_counted_by_scan: bool,
    pub meter: Meter,
}

struct Pruner<S> {
    top: Arc<Top>,
    /// By column.
    pieces: Vec<Vec<Column>>,
    rows: usize,
    /// The keys of a row that N are at least as good as. Empty until there is one.
    worst: Vec<ArrayRef>,
    memory: MemoryReservation,
    output: S,
}

impl Top {
    /// Sends at least the first rows to the sinks.
    pub(super) async fn run<S: Sink>(
        self: &Arc<Self>,
        input: &Arc<Pipeline>,
        context: &Context,
        new_sink: impl Fn() -> Result<S> + Send + Sync,
    ) -> Result<Vec<S>> {
        let new_pruner = || {
            let memory = reserve_to_spill(&context.task, "the first rows of a sort");
            Ok(Pruner {
                top: self.clone(),
                pieces: Vec::new(),
                rows: 0,
                worst: Vec::new(),
                memory,
                output: new_sink()?,
            })
        };
        let pruners = run(input, context, new_pruner).await?;
        let is_long = pruners.iter().any(|own| own.rows > 16 * FEWEST_ROWS);
        each_in_parallel(pruners, is_long, |mut own| async { own.pass_on().await.map(|()| own.output) }).await
    }

    fn within_threshold(&self, chunk: Chunk) -> Chunk {
        match self.filter.test(&chunk.vectors[self.order[0].0]) {
            Some(good) => chunk.filter(&good),
            None => chunk,
        }
    }
}

impl<S: Sink> Pruner<S> {
    /// A later key is read only for the rows that tie so far.
    fn before_worst(&self, chunk: Chunk) -> Result<Chunk> {
        let mut before = Vec::new();
        let mut tied = Vec::from_iter(0..chunk.len as u32);
        for ((key, options), worst) in self.top.order.iter().zip(&self.worst) {
            let key = Chunk { vectors: vec![chunk.vectors[*key].clone()], len: chunk.len }.select(tied.clone());
            let compare = make_comparator(&key.vectors[0].to_array()?, worst, *options)?;
            for (place, row) in std::mem::take(&mut tied).into_iter().enumerate() {
                match compare(place, 0) {
                    Ordering::Less => before.push(row),
                    Ordering::Equal => tied.push(row),
                    Ordering::Greater => {}
                }
            }
        }
        before.sort_unstable();
        Ok(chunk.select(before))
    }

    /// Gives whether there was room.
    fn hold(&mut self, chunk: &Chunk) -> Result<bool> {
        self.pieces.resize_with(chunk.vectors.len(), Vec::new);
        let mut bytes = RowOrder::BYTES_A_ROW * chunk.len;
        for (pieces, vector) in self.pieces.iter_mut().zip(&chunk.vectors) {
            bytes += 2 * pieces.push_mut(vector.compact()?).own_bytes();
        }
        self.rows += chunk.len;
        Ok(self.memory.try_grow(bytes).is_ok())
    }

    /// Gives up its candidates, and gives the best of them. Those that tie stay in their order of arrival.
    fn take_best(&mut self) -> Result<Chunk> {
        let rows = std::mem::take(&mut self.rows);
        let joined = std::mem::take(&mut self.pieces)
            .into_iter()
            .map(|pieces| Column::concat(&pieces[0].ty.clone(), pieces, || Ok(())).map(Arc::new));
        let columns = joined.collect::<Result<Vec<_>>>()?;
        let mut best = Vec::from_iter(0..rows as u32);
        if rows > self.top.count {
            let keys = self.top.order.iter().map(|(key, options)| (Vector::whole(columns[*key].clone()), *options));
            best = RowOrder::of(&Vec::from_iter(keys), rows)?;
            best.truncate(self.top.count);
            let last = Chunk::picked(&columns, &SelectionVector::of(best[best.len() - 1..].into()));
            let keys = self.top.order.iter().map(|(key, _)| last.vectors[*key].to_array());
            self.worst = keys.collect::<Result<_>>()?;
            best.sort_unstable();
        }
        self.memory.free();
        Ok(Chunk::picked(&columns, &SelectionVector::of(best)))
    }

    async fn pass_on(&mut self) -> Result<()> {
        let started = Instant::now();
        let best = self.take_best()?;
        self.top.meter.add(best.len, started);
        if best.len > 0 { self.output.accept(best).await } else { Ok(()) }
    }
}

impl<S: Sink> Sink for Pruner<S> {
    async fn accept(&mut self, chunk: Chunk) -> Result<()> {
        let started = Instant::now();
        let mut chunk = self.top.within_threshold(chunk);
        if chunk.len > 0 && !self.top.is_counted_by_scan {
            self.top.filter.count_rows(&chunk.vectors[self.top.order[0].0]);
            chunk = self.top.within_threshold(chunk);
        }
        if chunk.len > 0 && !self.worst.is_empty() {
            chunk = self.before_worst(chunk)?;
        }
        let mut has_room = chunk.len == 0 || self.hold(&chunk)?;
        if has_room && self.rows >= 2 * self.top.count + FEWEST_ROWS {
            let best = self.take_best()?;
            has_room = self.hold(&best)?;
        }
        self.top.meter.add(0, started);
        if has_room { Ok(()) } else { self.pass_on().await }
    }
}
