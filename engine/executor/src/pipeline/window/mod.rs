//! Sorts, and window functions over the sorted rows, after Leis et al., "Efficient Processing of Window Functions in
//! Analytical SQL Queries" (2015). A plain sort is a window without functions.
//!
//! ```text
//! input -> buckets, by the hash of PARTITION BY -> sorted rows -> morsels of results
//!          `sink`                                  `sorted`       `functions`
//! ```
//!
//! A bucket holds whole partitions, and is sorted alone: in memory as a permutation of its rows, or else on disk. Once
//! its calls are prepared, the results of any range of its rows need no other results. So all threads share even a
//! single partition, and a partition on disk needs memory only for an index of its pages.
//!
//! - `frames` finds each row's frame, with `ranges` for the offsets of a `RANGE`.
//! - `folds` aggregates all frames in linear time, with any of `monoids`.
//! - `marks` tells where partitions and peers start, and which rows count.

mod folds;
mod frames;
mod functions;
mod marks;
mod monoids;
mod pages;
mod ranges;
mod sink;
mod sorted;
mod spilled;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::runtime::SpawnedTask;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tarn_common::Result;
use tarn_common::cpu_time::Phase;
use tarn_sources::scan::{Batches, Chunks};
use tarn_vector::Chunk;

pub use frames::{Edge, Frame};
pub use functions::{WindowCall, WindowFunction};
pub use ranges::RangeOffset;

use super::output::rows_of;
use super::run::{Context, LazySpillFile, Morsels, run};
use super::tasks::offload;
use super::{GroupTop, Meter, Pipeline, Top};
use frames::Morsel;
use functions::PreparedCall;
use sink::{Buckets, WindowSink};
use sorted::SortedRows;

/// More rows are sorted off the query threads.
const LARGE_ROWS: usize = 100_000;
const MORSEL_CHUNKS: usize = 8;

/// Keys and arguments are columns of the input.
pub struct Window {
    pub input: Arc<Pipeline>,
    pub types: Vec<DataType>,
    /// How many of the input's first columns it gives, before a column for each call.
    pub passed: usize,
    pub partition_by: Vec<usize>,
    pub order_by: Vec<(usize, SortOptions)>,
    pub calls: Vec<WindowCall>,
    pub top: Option<Thinning>,
    /// Without `PARTITION BY`: how many of the first rows it gives.
    pub fetch: usize,
    /// Of a plain sort, which then goes straight to the external sort, and does not write its rows unsorted first.
    pub expects_to_spill: bool,
    pub meter: Meter,
    pub file: LazySpillFile,
}

/// Drops rows of the input that are not wanted.
pub enum Thinning {
    Top(Arc<Top>),
    OfEachGroup(Arc<GroupTop>),
}

struct PreparedBucket {
    window: Arc<Window>,
    sorted: SortedRows,
    calls: Vec<PreparedCall>,
}

impl Window {
    /// Reads all of the input. Without `PARTITION BY`, the morsels are in the order of the keys.
    pub(super) fn morsels<'a>(self: &'a Arc<Self>, context: &'a Context) -> BoxFuture<'a, Result<Morsels>> {
        async move {
            if self.expects_to_spill {
                let input = rows_of(self.input.clone(), context.clone());
                return Ok(self.clone().passing_on(spilled::sorted_batches(self, input, context)));
            }
            let new_sink = || Ok(WindowSink::new(self, context));
            let sinks = match &self.top {
                Some(Thinning::Top(top)) => top.run(&self.input, context, new_sink).await?,
                Some(Thinning::OfEachGroup(top)) => top.run(&self.input, context, new_sink).await?,
                None => run(&self.input, context, new_sink).await?,
            };
            let buckets = Arc::new(Buckets::of(sinks, self, context).await?);
            let ranges = buckets.ranges();
            if let [only] = ranges.as_slice() {
                return morsels_of(buckets, only.clone()).await;
            }
            let phase = Phase::start();
            let start = move |range| SpawnedTask::spawn(phase.worker(morsels_of(buckets.clone(), range)));
            let sorting = stream::iter(ranges).map(start);
            let sorted = sorting.buffered(context.threads + 1).map(|outcome| -> Result<Morsels> { outcome? });
            Ok(sorted.try_flatten().boxed())
        }
        .boxed()
    }
}

async fn morsels_of(buckets: Arc<Buckets>, range: Range<usize>) -> Result<Morsels> {
    let started = Instant::now();
    let window = buckets.window.clone();
    let is_large = buckets.rows_in(range.clone()) > LARGE_ROWS;
    let (own, own_range) = (buckets.clone(), range.clone());
    let sorted =
        match offload(is_large, move |cancellation| SortedRows::in_memory(&own, own_range, cancellation)).await? {
            Some(sorted) => sorted,
            None => {
                let batches =
                    spilled::sorted_batches(&window, stream::iter(buckets.chunks(range)).boxed(), &buckets.context);
                if window.calls.is_empty() {
                    return Ok(window.passing_on(batches));
                }
                SortedRows::on_disk(&buckets, batches).await?
            }
        };
    let bucket = offload(is_large, move |cancellation| {
        let calls = window.calls.iter().map(|call| PreparedCall::new(call, &sorted, cancellation));
        let calls = calls.collect::<Result<_>>()?;
        window.meter.add(0, started);
        Ok(Arc::new(PreparedBucket { window, sorted, calls }))
    });
    let bucket = bucket.await?;
    let wanted = bucket.sorted.chunk_ranges().into_iter().map(|rows| rows.start..rows.end.min(bucket.window.fetch));
    let wanted = Vec::from_iter(wanted.take_while(|rows| !rows.is_empty()));
    let morsels = Vec::from_iter(wanted.chunks(MORSEL_CHUNKS).map(<[_]>::to_vec));
    Ok(stream::iter(morsels).map(move |ranges| Ok(bucket.clone().chunks(ranges))).boxed())
}

impl Window {
    fn passing_on(self: Arc<Self>, sorted: Batches) -> Morsels {
        let chunks = sorted.map_ok(Chunk::of_batch);
        let passed = stream::try_unfold((chunks, self.fetch, self), |(mut chunks, wanted, window)| async move {
            let Some(mut chunk) = (if wanted > 0 { chunks.try_next().await? } else { None }) else {
                return Result::<_>::Ok(None);
            };
            chunk.vectors.truncate(window.passed);
            if chunk.len > wanted {
                chunk = chunk.select((0..wanted as u32).collect());
            }
            window.meter.add(chunk.len, Instant::now());
            let left = wanted - chunk.len;
            Ok(Some((chunk, (chunks, left, window))))
        });
        stream::iter([Ok(passed.boxed())]).boxed()
    }
}

impl PreparedBucket {
    fn chunks(self: Arc<Self>, mut ranges: Vec<Range<usize>>) -> Chunks {
        ranges.reverse();
        let chunks = std::iter::from_fn(move || {
            let rows = ranges.pop()?;
            let chunk = self.first_results(rows.clone());
            let end = chunk.as_ref().map_or(rows.end, |chunk| rows.start + chunk.len);
            ranges.extend((end < rows.end).then_some(end..rows.end));
            Some(chunk)
        });
        stream::iter(chunks).boxed()
    }

    /// As many of `rows` as have results that fit one chunk.
    fn first_results(&self, mut rows: Range<usize>) -> Result<Chunk> {
        let started = Instant::now();
        for prepared in &self.calls {
            rows.end = rows.start + prepared.fitting_rows(&Morsel::new(&self.sorted, rows.clone()))?;
        }
        let mut chunk = self.sorted.chunk(self.window.passed, rows.clone())?;
        let morsel = Morsel::new(&self.sorted, rows);
        for (call, prepared) in self.window.calls.iter().zip(&self.calls) {
            chunk.vectors.push(prepared.evaluate(call, &morsel)?);
        }
        self.window.meter.add(chunk.len, started);
        Ok(chunk)
    }
}
