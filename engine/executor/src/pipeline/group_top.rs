//! A top N for each group, beneath a window whose rank is filtered.
//!
//! It drops a row only when N others of its group are known to come first, and the window still sorts and ranks what
//! is left. So passing on too many rows is always right, and that is what it does when memory runs short.
//!
//! Rows are compared by a *prefix*: the first 16 bytes of their sort key in Arrow's row format. A smaller prefix
//! proves an earlier row. Each thread holds its candidates, and whenever they have tripled it selects each group's
//! Nth prefix and prunes by it. That prefix then turns new rows away at once. The work is linear for any N and any
//! order of arrival.

use std::sync::Arc;
use std::time::Instant;

use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::execution::memory_pool::MemoryReservation;
use tarn_common::Result;
use tarn_common::memory::reserve_to_spill;
use tarn_expression::Expression;
use tarn_vector::{Chunk, Column, Vector, is_integer_like, positions};

use super::aggregate::GroupKeys;
use super::run::{Context, Sink, run};
use super::tasks::{TimeSlice, each_in_parallel};
use super::{Meter, Pipeline};

type Prefix = u128;

const PREFIX_BYTES: usize = size_of::<Prefix>();
/// Fewer new rows are not worth a pruning.
const FEWEST_ROWS: usize = 32 << 10;
/// A pruning of more would keep a cancel waiting.
const MOST_ROWS: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
}

pub struct GroupTop {
    pub ranking: Ranking,
    /// At least 1.
    pub count: usize,
    pub keys: Vec<(Expression, DataType)>,
    pub order: Vec<(Expression, DataType, SortOptions)>,
    pub meter: Meter,
}

/// The bytes of a key in the row format, if they are the same for every value.
fn width(ty: &DataType) -> Option<usize> {
    compared_as(ty).primitive_width().map(|bytes| bytes + 1)
}

fn compared_as(ty: &DataType) -> DataType {
    if matches!(ty, DataType::Decimal128(..)) && is_integer_like(ty) { DataType::Int64 } else { ty.clone() }
}

impl GroupTop {
    /// The sort keys that begin within the prefix.
    fn leading(&self) -> &[(Expression, DataType, SortOptions)] {
        let mut bytes = 0;
        let begins_within = |(_, ty, _): &&(_, DataType, _)| {
            let start = bytes;
            bytes += width(ty).unwrap_or(PREFIX_BYTES / 2);
            start < PREFIX_BYTES
        };
        &self.order[..self.order.iter().take_while(begins_within).count()]
    }

    /// Whether rows with equal prefixes are peers, any of which will do.
    fn drops_ties(&self) -> bool {
        let bytes: Option<usize> = self.order.iter().map(|(_, ty, _)| width(ty)).sum();
        self.ranking == Ranking::RowNumber && bytes.is_some_and(|bytes| bytes <= PREFIX_BYTES)
    }

    /// The last of a group's prefixes that can be among its best, and how many rows that have it are wanted.
    fn cutoff(&self, prefixes: &mut [Prefix]) -> Option<(Prefix, usize)> {
        if prefixes.len() < self.count {
            return None;
        }
        if self.ranking == Ranking::DenseRank {
            prefixes.sort_unstable();
            return Some((prefixes.chunk_by(Prefix::eq).nth(self.count - 1)?[0], usize::MAX));
        }
        let (before, last, _) = prefixes.select_nth_unstable(self.count - 1);
        Some((*last, 1 + before.iter().filter(|prefix| **prefix == *last).count()))
    }

    /// Sends at least each group's best rows to the sinks.
    pub(super) async fn run<S: Sink>(
        self: &Arc<Self>,
        input: &Arc<Pipeline>,
        context: &Context,
        new_sink: impl Fn() -> Result<S> + Send + Sync,
    ) -> Result<Vec<S>> {
        let all = run(input, context, || Pruner::new(self.clone(), context, new_sink()?)).await?;
        each_in_parallel(all, true, |mut own| async { own.finish().await.map(|()| own.output) }).await
    }
}

/// One thread's rows that may yet be among the best, in their order of arrival.
struct Candidates {
    keys: GroupKeys,
    /// For each group, the greatest prefix that is still of use.
    worst: Vec<Prefix>,
    /// The rows' columns, a piece for each chunk.
    pieces: Vec<(Vec<Arc<Column>>, usize)>,
    piece_bytes: usize,
    groups: Vec<u32>,
    prefixes: Vec<Prefix>,
    prune_at: usize,
}

impl Candidates {
    fn new(top: &GroupTop) -> Result<Self> {
        Ok(Self {
            keys: GroupKeys::new(top.keys.iter().map(|(_, ty)| ty))?,
            worst: Vec::new(),
            pieces: Vec::new(),
            piece_bytes: 0,
            groups: Vec::new(),
            prefixes: Vec::new(),
            prune_at: FEWEST_ROWS,
        })
    }

    /// With room for a pruning.
    fn bytes(&self) -> usize {
        self.keys.bytes() + 2 * (self.piece_bytes + PREFIX_BYTES * (self.worst.len() + 2 * self.groups.len()))
    }

    fn hold(&mut self, columns: Vec<Column>, rows: usize) {
        self.piece_bytes += columns.iter().map(Column::own_bytes).sum::<usize>();
        self.pieces.push((columns.into_iter().map(Arc::new).collect(), rows));
    }

    fn add(&mut self, chunk: Chunk, groups: &[u32], prefixes: &[Prefix]) -> Result<()> {
        self.worst.resize(self.keys.count(), Prefix::MAX);
        let passing = BooleanBuffer::collect_bool(chunk.len, |row| prefixes[row] <= self.worst[groups[row] as usize]);
        let rows = positions(&passing);
        if !rows.is_empty() {
            self.groups.extend(rows.iter().map(|row| groups[*row as usize]));
            self.prefixes.extend(rows.iter().map(|row| prefixes[*row as usize]));
            self.hold(compacted(&chunk.filter(&passing))?, rows.len());
        }
        Ok(())
    }

    /// Tightens each group's bound, and tells which rows are within it.
    fn survivors(&mut self, top: &GroupTop) -> BooleanBuffer {
        // A counting sort by group, after which each place is where its group ends.
        let mut places = vec![0_u32; self.worst.len() + 1];
        self.groups.iter().for_each(|group| places[*group as usize + 1] += 1);
        for group in 1..places.len() {
            places[group] += places[group - 1];
        }
        let mut by_group = vec![0; self.groups.len()];
        for (group, prefix) in self.groups.iter().zip(&self.prefixes) {
            by_group[places[*group as usize] as usize] = *prefix;
            places[*group as usize] += 1;
        }
        let drops_ties = top.drops_ties();
        let mut ties_wanted = vec![0_u32; self.worst.len()];
        let mut start = 0;
        for (group, worst) in self.worst.iter_mut().enumerate() {
            let end = places[group] as usize;
            if let Some((last, ties)) = top.cutoff(&mut by_group[start..end]) {
                *worst = if drops_ties { last.saturating_sub(1) } else { last };
                ties_wanted[group] = if drops_ties { ties as u32 } else { 0 };
            }
            start = end;
        }
        BooleanBuffer::collect_bool(self.groups.len(), |row| {
            let group = self.groups[row] as usize;
            let excess = self.prefixes[row].saturating_sub(self.worst[group]);
            let is_wanted_tie = excess == 1 && ties_wanted[group] > 0;
            ties_wanted[group] -= u32::from(is_wanted_tie);
            excess == 0 || is_wanted_tie
        })
    }

    /// Gives up its pieces, as chunks of the rows that are `kept`.
    fn take_pieces(&mut self, kept: BooleanBuffer) -> impl Iterator<Item = Chunk> + Send + use<> {
        self.piece_bytes = 0;
        let mut start = 0;
        let chunks = std::mem::take(&mut self.pieces).into_iter().flat_map(|(all, rows)| Chunk::all_of(all, rows));
        let thinned = chunks.map(move |chunk| {
            let own = kept.slice(start, chunk.len);
            start += chunk.len;
            chunk.filter(&own)
        });
        thinned.filter(|chunk| chunk.len > 0)
    }

    fn prune(&mut self, top: &GroupTop) -> Result<()> {
        let kept = self.survivors(top);
        let rows = positions(&kept);
        self.prune_at = (3 * rows.len() + FEWEST_ROWS).min(MOST_ROWS);
        if rows.len() == kept.len() {
            return Ok(());
        }
        self.groups = rows.iter().map(|row| self.groups[*row as usize]).collect();
        self.prefixes = rows.iter().map(|row| self.prefixes[*row as usize]).collect();
        let mut by_column = Vec::<Vec<Column>>::new();
        for chunk in self.take_pieces(kept) {
            by_column.resize_with(chunk.vectors.len(), Vec::new);
            by_column.iter_mut().zip(compacted(&chunk)?).for_each(|(all, own)| all.push(own));
        }
        let joined = by_column.into_iter().map(|pieces| Column::concat(&pieces[0].ty.clone(), pieces, || Ok(())));
        self.hold(joined.collect::<Result<_>>()?, rows.len());
        Ok(())
    }
}

fn compacted(chunk: &Chunk) -> Result<Vec<Column>> {
    chunk.vectors.iter().map(Vector::compact).collect()
}

struct Pruner<S> {
    top: Arc<GroupTop>,
    converter: RowConverter,
    candidates: Candidates,
    /// Set once it has had to pass on most of its rows.
    has_given_up: bool,
    memory: MemoryReservation,
    output: S,
}

impl<S: Sink> Pruner<S> {
    fn new(top: Arc<GroupTop>, context: &Context, output: S) -> Result<Self> {
        let fields =
            top.leading().iter().map(|(_, ty, options)| SortField::new_with_options(compared_as(ty), *options));
        Ok(Self {
            converter: RowConverter::new(fields.collect())?,
            candidates: Candidates::new(&top)?,
            has_given_up: false,
            memory: reserve_to_spill(&context.task, "the best rows of each group"),
            top,
            output,
        })
    }

    fn prefixes(&self, chunk: &Chunk) -> Result<Vec<Prefix>> {
        let mut arrays = Vec::new();
        for (key, ty, _) in self.top.leading() {
            let values = key.evaluate(chunk)?;
            let narrow = (compared_as(ty) != *ty).then(|| values.integers()).flatten();
            arrays.push(narrow.map_or_else(|| values.to_array(), |own| Ok(own.into_array(&DataType::Int64)))?);
        }
        if arrays.is_empty() {
            return Ok(vec![1; chunk.len]);
        }
        let prefix = |key: &[u8]| match key.first_chunk() {
            Some(bytes) => Prefix::from_be_bytes(*bytes),
            // No key is the start of another, so a short one can be padded.
            None => {
                let mut bytes = [0; PREFIX_BYTES];
                bytes[..key.len()].copy_from_slice(key);
                Prefix::from_be_bytes(bytes)
            }
        };
        Ok(self.converter.convert_columns(&arrays)?.iter().map(|key| prefix(key.data())).collect())
    }

    fn has_room(&self) -> bool {
        self.memory.try_resize(self.candidates.bytes()).is_ok()
    }

    /// Passes on the candidates that survive, and starts afresh.
    async fn finish(&mut self) -> Result<()> {
        let started = Instant::now();
        let mut candidates = std::mem::replace(&mut self.candidates, Candidates::new(&self.top)?);
        let kept = candidates.survivors(&self.top);
        self.has_given_up = 2 * kept.count_set_bits() > candidates.keys.rows_seen();
        self.top.meter.add(kept.count_set_bits(), started);
        let mut time_slice = TimeSlice::start();
        for chunk in candidates.take_pieces(kept) {
            self.output.accept(chunk).await?;
            time_slice.yield_if_due().await;
        }
        self.memory.free();
        Ok(())
    }
}

impl<S: Sink> Sink for Pruner<S> {
    async fn accept(&mut self, chunk: Chunk) -> Result<()> {
        let started = Instant::now();
        if self.has_given_up {
            self.top.meter.add(chunk.len, started);
            return self.output.accept(chunk).await;
        }
        let keys = self.top.keys.iter().map(|(key, _)| key.evaluate(&chunk)).collect::<Result<Vec<_>>>()?;
        let groups = self.candidates.keys.assign(&keys, chunk.len)?;
        let prefixes = self.prefixes(&chunk)?;
        self.candidates.add(chunk, &groups, &prefixes)?;
        let mut is_full = !self.has_room();
        if !is_full && self.candidates.groups.len() >= self.candidates.prune_at {
            self.candidates.prune(&self.top)?;
            is_full = self.candidates.groups.len() > MOST_ROWS / 2;
        }
        self.top.meter.add(0, started);
        if is_full { self.finish().await } else { Ok(()) }
    }
}
