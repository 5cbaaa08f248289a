//! Collects a window's input. Each thread cuts its rows into runs, and groups each run by bucket. Once any thread is
//! refused memory, all runs go to disk.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Instant;

use datafusion::execution::memory_pool::MemoryReservation;
use tarn_common::Result;
use tarn_common::memory::{assured_bytes, reserve_to_spill};
use tarn_vector::{Chunk, Column, Vector};

use super::Window;
use super::sorted::SortedRows;
use crate::pipeline::partitions::{PartitionedRows, owners_by_hash};
use crate::pipeline::run::{Context, Sink};
use crate::pipeline::tasks::{Cancellation, TimeSlice, each_in_parallel};

const BUCKETS: usize = 256;
/// Small buckets are sorted together, up to about what fits the processor's cache.
const SORTED_AT_ONCE: usize = 32 << 10;
const RUN_ROWS: usize = 256 << 10;
const RUN_BYTES: RangeInclusive<usize> = (256 << 10)..=(16 << 20);
pub(super) const PURPOSE: &str = "a sort";

pub(super) struct WindowSink {
    window: Arc<Window>,
    /// By column, the rows that are in no run yet.
    pieces: Vec<Vec<Column>>,
    piece_rows: usize,
    piece_bytes: usize,
    runs: Vec<PartitionedRows>,
    /// Of all its rows, spilled or not.
    bytes: usize,
    is_spilling: bool,
    memory: MemoryReservation,
    context: Context,
}

/// All of a window's input.
pub(super) struct Buckets {
    pub window: Arc<Window>,
    pub context: Context,
    count: usize,
    sinks: Vec<WindowSink>,
}

impl Window {
    fn buckets(&self) -> usize {
        if self.partition_by.is_empty() { 1 } else { BUCKETS }
    }
}

impl WindowSink {
    pub(super) fn new(window: &Arc<Window>, context: &Context) -> Self {
        Self {
            window: window.clone(),
            pieces: window.types.iter().map(|_| Vec::new()).collect(),
            piece_rows: 0,
            piece_bytes: 0,
            runs: Vec::new(),
            bytes: 0,
            is_spilling: false,
            memory: reserve_to_spill(&context.task, PURPOSE),
            context: context.clone(),
        }
    }

    fn end_run(&mut self, buckets: usize) -> Result<()> {
        let rows = std::mem::take(&mut self.piece_rows);
        if rows == 0 {
            return Ok(());
        }
        let pieces = self.window.types.iter().zip(&mut self.pieces);
        let columns = pieces.map(|(ty, own)| Column::concat(ty, std::mem::take(own), || Ok(())).map(Arc::new));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let keys = Vec::from_iter(self.window.partition_by.iter().map(|key| Vector::whole(columns[*key].clone())));
        let owners = if buckets == 1 { vec![0; rows] } else { owners_by_hash(&keys, rows, buckets)? };
        self.runs.push(PartitionedRows::new(columns, owners, buckets, &Cancellation::default())?);
        self.piece_bytes = 0;
        Ok(())
    }

    async fn spill(&mut self) -> Result<()> {
        self.is_spilling = true;
        let mut time_slice = TimeSlice::start();
        for run in &mut self.runs {
            run.spill(self.context.spill_file(&self.window.file)?, &Cancellation::default())?;
            time_slice.yield_if_due().await;
        }
        self.memory.free();
        Ok(())
    }
}

impl Sink for WindowSink {
    async fn accept(&mut self, chunk: Chunk) -> Result<()> {
        let started = Instant::now();
        let mut bytes = 0;
        for (pieces, vector) in self.pieces.iter_mut().zip(&chunk.vectors) {
            bytes += pieces.push_mut(vector.compact()?).own_bytes();
        }
        self.piece_rows += chunk.len;
        self.piece_bytes += bytes;
        self.bytes += bytes;
        let has_room = self.memory.try_grow(bytes).is_ok();
        let run_bytes = assured_bytes(&self.context.task).clamp(*RUN_BYTES.start(), *RUN_BYTES.end());
        if !has_room || self.piece_rows >= RUN_ROWS || self.piece_bytes >= run_bytes {
            self.end_run(self.window.buckets())?;
            if self.is_spilling || !has_room {
                self.spill().await?;
            }
        }
        self.window.meter.add(0, started);
        Ok(())
    }
}

impl Buckets {
    pub(super) async fn of(sinks: Vec<WindowSink>, window: &Arc<Window>, context: &Context) -> Result<Self> {
        let is_small = sinks.iter().all(|sink| sink.runs.is_empty())
            && sinks.iter().map(|sink| sink.piece_rows).sum::<usize>() <= SORTED_AT_ONCE;
        let count = if is_small { 1 } else { window.buckets() };
        let sinks =
            each_in_parallel(sinks, !is_small, |mut sink| async move { sink.end_run(count).map(|()| sink) }).await?;
        let mut buckets = Self { window: window.clone(), context: context.clone(), count, sinks };
        if buckets.sinks.iter().any(|sink| sink.is_spilling) || !buckets.has_room_to_sort() {
            buckets.sinks =
                each_in_parallel(buckets.sinks, true, |mut sink| async { sink.spill().await.map(|()| sink) }).await?;
        }
        Ok(buckets)
    }

    fn runs(&self) -> impl Iterator<Item = &PartitionedRows> {
        self.sinks.iter().flat_map(|sink| &sink.runs)
    }

    pub(super) fn rows_in(&self, buckets: Range<usize>) -> usize {
        self.runs().map(|run| run.rows_in(buckets.clone())).sum()
    }

    pub(super) fn is_one(&self) -> bool {
        self.count == 1
    }

    fn has_room_to_sort(&self) -> bool {
        let largest = self.ranges().into_iter().map(|range| self.rows_in(range)).max().unwrap_or(0);
        let row_bytes = self.sinks.iter().map(|sink| sink.bytes).sum::<usize>() / self.rows_in(0..self.count).max(1);
        reserve_to_spill(&self.context.task, PURPOSE)
            .try_grow(SortedRows::most_bytes(largest, largest * row_bytes))
            .is_ok()
    }

    /// The buckets to sort together. Each range has rows.
    pub(super) fn ranges(&self) -> Vec<Range<usize>> {
        let mut ranges = Vec::<(Range<usize>, usize)>::new();
        for bucket in 0..self.count {
            let rows = self.rows_in(bucket..bucket + 1);
            match ranges.last_mut() {
                Some((range, held)) if *held + rows <= SORTED_AT_ONCE => {
                    (range.end, *held) = (bucket + 1, *held + rows)
                }
                _ if rows > 0 => ranges.push((bucket..bucket + 1, rows)),
                _ => {}
            }
        }
        ranges.into_iter().map(|(range, _)| range).collect()
    }

    /// The rows of one thread are in the order of their arrival.
    pub(super) fn chunks(&self, buckets: Range<usize>) -> impl Iterator<Item = Result<Chunk>> + Send + use<> {
        Vec::from_iter(self.runs().map(|run| run.chunks(buckets.clone()))).into_iter().flatten()
    }
}
