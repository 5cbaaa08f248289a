//! The hash join. The left side is built into one table that all threads share, and the right side's pipeline probes
//! it.
//!
//! ```text
//! key columns -> 64-bit word -> rank -> build row numbers
//!             `keys`         `index`
//! ```
//!
//! Each thread collects its build rows (`collector`), which are then concatenated, and indexed in `shards`. Integer keys are packed
//! exactly into the word if the build side's bounds leave room. Otherwise the word is a hash, and `probe` compares the
//! keys of each candidate pair. The finished table's keys go to the probe side's scans as runtime filters.
//!
//! Without keys every row has the same word, which makes a nested loop of it. With an inequality between the sides,
//! `ranges` narrows a word's rows to those that can pass. With an `OR` of equalities, `alternatives` does.
//!
//! A mark join gives each probe row once, with the verdict of `IN`. It is null-aware: a row without a partner is in doubt
//! if its own key is NULL, or one of the build side's is.
//!
//! - A row whose key is NULL gets the word `NO_KEY`, which is never indexed, unless NULLs match in that key.
//! - Probing changes nothing in the table but its `matched` flags. Those are complete only when every probe has ended.
//! - If any thread's rows, or the index, are refused memory, the whole build side goes to disk (`spilled`).

mod alternatives;
mod candidates;
mod collector;
mod index;
mod keys;
mod probe;
mod ranges;
mod shards;
mod spilled;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use arrow::datatypes::DataType;
use datafusion::common::JoinType;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use tarn_common::{Error, Result};
use tarn_expression::Expression;
use tarn_sources::scan::KeyFilter;
use tarn_vector::{CHUNK_ROWS, Chunk, Column, Vector};

pub use alternatives::Alternative;
pub(super) use collector::JoinSink;
pub(super) use probe::Probe;
pub use ranges::{Bound, Bounds};
pub(super) use spilled::SpilledJoin;

use super::run::{Context, LazySpillFile, Morsels, run};
use super::tasks::{Cancellation, map_in_parallel, offload};
use super::{Meter, Pipeline};
use alternatives::AlternativeIndex;
use collector::Side;
use index::JoinIndex;
use keys::{KeyPacker, are_unmixed, key_set};
use ranges::RangeIndex;

/// A table of more rows is built off the query threads, and its columns in parallel.
const LARGE_ROWS: usize = 100_000;
/// With fewer rows for each key, trying them all costs less than sorting them.
const FEWEST_SORTED_REPEATS: usize = 16;

pub struct Join {
    pub kind: JoinType,
    pub build: Arc<Pipeline>,
    /// Of the build side's columns, and of the probe side's.
    pub types: [Vec<DataType>; 2],
    pub build_keys: Vec<(Expression, DataType)>,
    pub probe_keys: Vec<Expression>,
    /// For each key, whether NULL equals NULL in it.
    pub nulls_match: Vec<bool>,
    /// Over the build side's columns, then the probe side's.
    pub conditions: Vec<Expression>,
    /// They follow from the conditions.
    pub bounds: Option<Bounds>,
    /// Without keys: every pair that passes the conditions passes one of these, if there are any.
    pub alternatives: Vec<Alternative>,
    /// For each key, the filter that some scan under the probe side applies.
    pub key_filters: Vec<Option<Arc<KeyFilter>>>,
    /// Whether a later join of its pipeline filters its build side.
    pub awaits_keys: bool,
    pub seen: SeenKeys,
    pub meter: Meter,
    pub file: LazySpillFile,
}

/// What a mark join knows of its whole build side, also when a table has only a part of that.
#[derive(Default)]
pub struct SeenKeys {
    any: AtomicBool,
    null: AtomicBool,
}

pub(super) struct JoinHashTable {
    join: Arc<Join>,
    /// The build side's columns, then its computed keys.
    columns: Vec<Arc<Column>>,
    rows: usize,
    keys: Vec<Arc<Column>>,
    packer: KeyPacker,
    index: JoinIndex,
    ranges: Option<RangeIndex>,
    /// For all of the join's, or for none.
    alternatives: Vec<AlternativeIndex>,
    /// Empty unless the result depends on which build rows found a partner.
    matched: Vec<AtomicBool>,
    _memory: Vec<MemoryReservation>,
}

/// A build side, ready for the probe side.
#[derive(Clone)]
pub(super) enum BuildSide {
    Whole(Arc<JoinHashTable>),
    Spilled(Arc<SpilledJoin>),
    /// Of a mark join, whose subquery may fail only if a row reaches it.
    Failed(Error),
}

impl BuildSide {
    pub(super) fn rejects_everything(&self) -> bool {
        matches!(self, Self::Whole(table) if table.rows == 0 && Join::needs_partner(table.join.kind))
    }
}

/// A table's columns, before it has an index.
struct BuildColumns {
    join: Arc<Join>,
    columns: Vec<Arc<Column>>,
    rows: usize,
    keys: Vec<Arc<Column>>,
    packer: KeyPacker,
    /// Not empty.
    memory: Vec<MemoryReservation>,
}

impl Join {
    /// Without conditions or runtime filters. A NULL in its keys matches nothing.
    pub fn new(
        kind: JoinType,
        build: Pipeline,
        types: [Vec<DataType>; 2],
        keys: Vec<(Expression, Expression, DataType)>,
    ) -> Self {
        let nulls_match = vec![false; keys.len()];
        let (build_keys, probe_keys) = keys.into_iter().map(|(build, probe, ty)| ((build, ty), probe)).unzip();
        Self {
            kind,
            build: build.into(),
            types,
            build_keys,
            probe_keys,
            nulls_match,
            conditions: Vec::new(),
            bounds: None,
            alternatives: Vec::new(),
            key_filters: Vec::new(),
            awaits_keys: false,
            seen: SeenKeys::default(),
            meter: Meter::default(),
            file: LazySpillFile::default(),
        }
    }

    /// Whether a probe row without a partner is dropped.
    pub fn needs_partner(kind: JoinType) -> bool {
        !matches!(kind, JoinType::Right | JoinType::Full | JoinType::RightAnti | JoinType::RightMark)
    }

    /// For the indexes beside that of the keys.
    fn other_index_bytes(&self, rows: usize) -> usize {
        let of_ranges = self.bounds.as_ref().map_or(0, |_| RangeIndex::MOST_BYTES_A_ROW);
        rows * (of_ranges + self.alternatives.len() * AlternativeIndex::MOST_BYTES_A_ROW)
    }

    pub(super) fn build<'a>(self: &'a Arc<Self>, context: &'a Context) -> BoxFuture<'a, Result<BuildSide>> {
        async move {
            let mut collectors = run(&self.build, context, || Ok(JoinSink::new(self, Side::Build, context))).await?;
            let rows = collectors.iter().map(|own| own.rows).sum::<usize>();
            let join = self.clone();
            if rows <= JoinHashTable::MOST_ROWS && collectors.iter().all(|own| own.runs.is_none()) {
                let gathered =
                    offload(rows > LARGE_ROWS, move |cancellation| join.gather(collectors, cancellation)).await?;
                let bytes = JoinIndex::most_bytes(rows, gathered.packer.span()) + self.other_index_bytes(rows);
                if gathered.memory[0].try_grow(bytes).is_ok() {
                    let finish = move |cancellation: &Cancellation| {
                        gathered.index(cancellation)?.publish_key_filters(cancellation)
                    };
                    return Ok(BuildSide::Whole(Arc::new(offload(rows > LARGE_ROWS, finish).await?)));
                }
                let mut again = JoinSink::spilling(self, Side::Build, context);
                for chunk in Chunk::all_of(gathered.columns, rows) {
                    again.keep_or_spill(&chunk).await?;
                }
                collectors = vec![again];
            }
            let runs = try_join_all(collectors.into_iter().map(JoinSink::into_runs)).await?.concat();
            Ok(BuildSide::Spilled(Arc::new(SpilledJoin::new(self.clone(), runs, context.clone()))))
        }
        .or_else(|error| async {
            if self.kind == JoinType::RightMark { Ok(BuildSide::Failed(error)) } else { Err(error) }
        })
        .boxed()
    }

    fn gather(self: Arc<Self>, collectors: Vec<JoinSink>, cancellation: &Cancellation) -> Result<BuildColumns> {
        let started = Instant::now();
        let rows = collectors.iter().map(|own| own.rows).sum();
        let (pieces, memory): (Vec<_>, _) = collectors.into_iter().map(|own| (own.pieces, own.memory)).unzip();
        let pieces = self.by_column(Side::Build, pieces.into_iter().flatten());
        let concat = |(ty, pieces)| Column::concat(ty, pieces, || cancellation.check()).map(Arc::new);
        let columns = map_in_parallel(pieces, rows > LARGE_ROWS, concat)?;
        let keys = self.key_columns(Side::Build, &columns);
        self.meter.add(0, started);
        Ok(BuildColumns { packer: KeyPacker::new(&keys, &self.nulls_match), join: self, columns, rows, keys, memory })
    }
}

impl BuildColumns {
    fn index(self, cancellation: &Cancellation) -> Result<JoinHashTable> {
        let (started, Self { join, columns, rows, keys, packer, mut memory }) = (Instant::now(), self);
        let only_asks = matches!(join.kind, JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark)
            && join.conditions.is_empty()
            && packer.span().is_some();
        let mut index = JoinIndex::new(&packer, (&keys, rows), !only_asks, cancellation)?;
        let fewest = if keys.is_empty() { 2 } else { FEWEST_SORTED_REPEATS };
        let mut ranges = match join.bounds.as_ref().filter(|_| index.repeats() >= fewest) {
            Some(bounds) => RangeIndex::new(bounds, &mut index, (&columns, rows), cancellation)?,
            None => None,
        };
        if let Some(ranges) = ranges.as_mut().filter(|own| own.nearest.is_some() && packer.span().is_none())
            && !are_unmixed(&index, &keys, cancellation)?
        {
            ranges.nearest = None;
        }
        let alternatives =
            join.alternatives.iter().map(|term| AlternativeIndex::new(term, (&columns, rows), cancellation));
        let alternatives = alternatives.collect::<Result<Option<Vec<_>>>>()?.unwrap_or_default();
        let tracks = matches!(join.kind, JoinType::Left | JoinType::Full | JoinType::LeftSemi | JoinType::LeftAnti);
        let matched: Vec<_> = std::iter::repeat_with(AtomicBool::default).take(if tracks { rows } else { 0 }).collect();
        memory.truncate(1);
        let indexes = index.bytes()
            + ranges.as_ref().map_or(0, RangeIndex::bytes)
            + alternatives.iter().map(AlternativeIndex::bytes).sum::<usize>();
        memory[0].resize(columns.iter().map(|column| column.own_bytes()).sum::<usize>() + indexes + matched.len());
        join.meter.add(0, started);
        Ok(JoinHashTable { join, columns, rows, keys, packer, index, ranges, alternatives, matched, _memory: memory })
    }
}

impl JoinHashTable {
    const MOST_ROWS: usize = u32::MAX as usize - 1;

    /// Gives its keys to the scans under the probe side.
    fn publish_key_filters(self, cancellation: &Cancellation) -> Result<Self> {
        let keys = self.keys.iter().zip(&self.join.key_filters).zip(&self.join.nulls_match);
        let wanted = keys.filter_map(|((key, filter), nulls_match)| {
            let key = Vector::range(key.clone(), 0, self.rows);
            // A scan's filter drops NULLs.
            (!*nulls_match || key.nulls().is_none()).then_some((key, filter.as_ref()?))
        });
        let members = self.index.members().filter(|_| self.keys.len() == 1);
        map_in_parallel(wanted.collect(), self.rows > LARGE_ROWS && self.keys.len() > 1, |(key, filter)| {
            cancellation.check()?;
            filter.keys.get_or_init(|| key_set(&key, members.clone()));
            Ok(())
        })?;
        Ok(self)
    }

    fn own_columns(&self) -> &[Arc<Column>] {
        &self.columns[..self.join.types[0].len()]
    }

    /// The build rows that belong in the result, which only the end of all probes can tell.
    pub(super) fn remaining_rows(self: Arc<Self>) -> Morsels {
        const MORSEL_ROWS: usize = 16 * CHUNK_ROWS;
        let firsts = (0..self.matched.len()).step_by(MORSEL_ROWS);
        let morsel = move |first: usize| {
            let table = self.clone();
            let rows = first..table.matched.len().min(first + MORSEL_ROWS);
            Ok(stream::once(async move { stream::iter(table.remaining_among(rows)) }).flatten().map(Ok).boxed())
        };
        stream::iter(firsts).map(morsel).boxed()
    }

    fn remaining_among(self: Arc<Self>, rows: Range<usize>) -> impl Iterator<Item = Chunk> + Send {
        let wants_matched = self.join.kind == JoinType::LeftSemi;
        let wanted = rows.filter(|row| self.matched[*row].load(Ordering::Relaxed) == wants_matched);
        Chunk::some_of(self.own_columns().to_vec(), wanted.map(|row| row as u32).collect()).map(move |mut chunk| {
            let absent = self.join.types[1].iter().filter(|_| self.join.kind.is_outer());
            chunk.vectors.extend(absent.map(|ty| Vector::null(ty, chunk.len)));
            chunk
        })
    }
}
