//! A Grace hash join, for a build side that does not fit in memory.
//!
//! Both sides go to disk, partitioned by the same hash of their keys, so a row's matches are all in its own partition.
//! Each thread then joins a few partitions at a time. There is no recursive partitioning: a partition that still does
//! not fit, as when one key has most of the rows, is built a block at a time, and its probe rows are read for each
//! block.
//!
//! The probe rows that have matched are remembered across blocks, and those that an outer, semi or anti join owes are
//! given only with the last block. This relies on the probe chunks being read in the same order each time.

use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tarn_common::memory::assured_bytes;
use tarn_common::{Error, Result};
use tarn_sources::scan::Chunks;
use tarn_vector::Chunk;

use super::collector::{JoinSink, PARTITIONS, Side};
use super::index::JoinIndex;
use super::{Join, JoinHashTable, LARGE_ROWS, Probe};
use crate::pipeline::run::Context;
use crate::pipeline::spill::Run;
use crate::pipeline::tasks::{TimeSlice, offload, shared};

type SpilledChunks = Peekable<Box<dyn Iterator<Item = Result<Chunk>> + Send>>;
/// For each chunk of probe rows, those that found a partner in an earlier block.
type ProbeMatches = Arc<Mutex<Vec<BooleanBuffer>>>;

pub(in crate::pipeline) struct SpilledJoin {
    join: Arc<Join>,
    /// By side.
    runs: Mutex<[Vec<Arc<Run>>; 2]>,
    context: Context,
}

impl SpilledJoin {
    pub(super) fn new(join: Arc<Join>, build: Vec<Arc<Run>>, context: Context) -> Self {
        Self { join, runs: Mutex::new([build, Vec::new()]), context }
    }

    /// Where one thread puts the rows that would probe the table.
    pub(in crate::pipeline) fn collector(&self) -> JoinSink {
        JoinSink::spilling(&self.join, Side::Probe, &self.context)
    }

    pub(in crate::pipeline) async fn take(&self, probe_rows: JoinSink) -> Result<()> {
        let runs = probe_rows.into_runs().await?;
        self.runs.lock()[Side::Probe as usize].extend(runs);
        Ok(())
    }

    fn chunks(&self, side: Side, partitions: &Range<usize>) -> SpilledChunks {
        let runs = self.runs.lock()[side as usize].clone();
        let partitions = partitions.clone();
        let chunks: Box<dyn Iterator<Item = _> + Send> =
            Box::new(runs.into_iter().flat_map(move |run| run.chunks(partitions.clone())));
        chunks.peekable()
    }

    fn index_bytes(&self, rows: usize) -> usize {
        JoinIndex::MOST_BYTES_A_ROW * rows + self.join.other_index_bytes(rows)
    }

    /// Ranges of partitions to join together, each as many as fit in the assured memory.
    fn rounds(&self) -> Vec<Range<usize>> {
        let build = &self.runs.lock()[Side::Build as usize];
        let rows_in =
            |partitions: Range<usize>| build.iter().map(|run| run.rows_of(partitions.clone()).len()).sum::<usize>();
        let row_bytes = build.iter().map(|run| run.bytes()).sum::<usize>() / rows_in(0..PARTITIONS).max(1);
        let most_rows = assured_bytes(&self.context.task) / (row_bytes + self.index_bytes(1));
        let mut rounds = Vec::<Range<usize>>::new();
        let mut rows = 0;
        for partition in 0..PARTITIONS {
            let own = rows_in(partition..partition + 1);
            match rounds.last_mut() {
                Some(round) if rows + own <= most_rows => (round.end, rows) = (partition + 1, rows + own),
                _ => (_, rows) = (rounds.push(partition..partition + 1), own),
            }
        }
        rounds
    }

    /// The whole result, once every probe row is on disk. A stream for each thread.
    pub(in crate::pipeline) fn joined(self: &Arc<Self>) -> Vec<Chunks> {
        let of_thread = |rounds: stream::BoxStream<'static, Range<usize>>| {
            let this = self.clone();
            rounds.flat_map(move |partitions| this.clone().round(partitions)).boxed()
        };
        shared(stream::iter(self.rounds()).boxed(), self.context.threads).into_iter().map(of_thread).collect()
    }

    fn round(self: Arc<Self>, partitions: Range<usize>) -> Chunks {
        let start = Some((self.chunks(Side::Build, &partitions), ProbeMatches::default()));
        let blocks = stream::try_unfold(start, move |rest| {
            let (this, partitions) = (self.clone(), partitions.clone());
            async move {
                let Some((mut unread, probe_matches)) = rest else { return Ok::<_, Error>(None) };
                let table = this.next_block(&mut unread).await?;
                let is_last = unread.peek().is_none();
                let joined = probed(table, this.chunks(Side::Probe, &partitions), probe_matches.clone(), is_last);
                Ok(Some((joined, (!is_last).then_some((unread, probe_matches)))))
            }
        });
        blocks.try_flatten().boxed()
    }

    async fn next_block(&self, unread: &mut SpilledChunks) -> Result<Arc<JoinHashTable>> {
        let mut block = JoinSink::new(&self.join, Side::Build, &self.context);
        let mut time_slice = TimeSlice::start();
        while let Some(chunk) = unread.next().transpose()? {
            if !block.keep(&chunk, self.index_bytes(chunk.len))? || block.rows > JoinHashTable::MOST_ROWS / 2 {
                break;
            }
            time_slice.yield_if_due().await;
        }
        let join = self.join.clone();
        offload(block.rows > LARGE_ROWS, move |cancellation| {
            Ok(Arc::new(join.gather(vec![block], cancellation)?.index(cancellation)?))
        })
        .await
    }
}

/// One block's part of the result.
fn probed(table: Arc<JoinHashTable>, rows: SpilledChunks, probe_matches: ProbeMatches, is_last: bool) -> Chunks {
    let own = table.clone();
    let width = table.join.types[Side::Probe as usize].len();
    let probes = rows.enumerate().map(move |(number, chunk)| {
        let mut chunk = chunk?;
        let probe_matches = probe_matches.clone();
        chunk.vectors.truncate(width);
        let mut probe = Some(Probe::new(own.clone(), chunk)?);
        probe_matches
            .lock()
            .get(number)
            .into_iter()
            .zip(&mut probe)
            .for_each(|(earlier, probe)| probe.add_matched(earlier));
        Ok::<_, Error>(stream::iter(std::iter::from_fn(move || match probe.as_mut()? {
            probe if is_last || probe.has_pairs_left() => probe.next().transpose(),
            _ => {
                let matched = probe.take()?.into_matched();
                let mut probe_matches = probe_matches.lock();
                if number < probe_matches.len() {
                    probe_matches[number] = matched
                } else {
                    probe_matches.push(matched)
                }
                None
            }
        })))
    });
    let rest = table.remaining_rows().try_flatten();
    // An empty chunk lets a cancel in, even if nothing matches.
    let pause = || stream::iter([Ok(Chunk::default())]);
    stream::iter(probes).map_ok(move |joined| joined.chain(pause())).try_flatten().chain(rest).boxed()
}
