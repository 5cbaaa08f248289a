//! The queue of morsels that all of a scan's threads pull from, as in Leis et al., "Morsel-Driven Parallelism" (2014).
//!
//! A morsel is one row group. Files are opened only as the queue nears them, and further ahead in a bucket.
//!
//! - An unordered reader decodes on its own thread. Once the queue is empty, it takes chunks from the large morsels
//!   that other threads are still reading. Each chunk goes to exactly one reader.
//! - An ordered reader gets the morsels in the queue's order, while one task for each thread decodes ahead. Those tasks
//!   buffer a bounded number of batches, and only one when memory is short.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt, future};
use tarn_common::{Error, Result};
use tarn_vector::Chunk;
use tokio::sync::{Mutex, MutexGuard, mpsc};

use super::exec::Run;
use super::morsel::Morsel;
use super::postponed::Postponed;
use super::row_groups;

/// How many batches a thread may decode ahead of an ordered reader.
const BATCHES_AHEAD: usize = 32;
/// The most that a value takes in a batch, apart from text that its row group holds.
const VALUE_BYTES: usize = 16;
/// Other writers make row groups so large that one thread would be left to finish alone.
const SHARED_ROWS: usize = 144 << 10;
/// How far a scan of a bucket opens files and asks for row groups before it needs them.
pub(super) const FILES_AHEAD: usize = 16;
const MORSELS_AHEAD: usize = 64;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;
pub type Chunks = BoxStream<'static, Result<Chunk>>;

pub(super) struct Queue {
    morsels: Mutex<BoxStream<'static, Result<Morsel>>>,
    /// The large morsels that are being read.
    large: parking_lot::Mutex<Vec<Weak<Mutex<Chunks>>>>,
    threads: usize,
}

impl Queue {
    /// A file is opened only when the queue nears it.
    pub(super) fn new(run: Arc<Run>) -> Self {
        let scan = run.scan.clone();
        let threads = run.scan.source.options.threads;
        // With no filter and no deletes, a limit says exactly which rows are needed.
        let is_exact = |_: &usize| scan.filters.is_empty() && !scan.plan.files.iter().any(|file| file.has_deletes());
        let mut wanted = scan.limit.filter(is_exact).map_or(u64::MAX, |limit| limit as u64);
        let is_remote = scan.plan.files.first().is_some_and(|file| scan.source.store.is_remote(file.bytes()));
        let (files_ahead, morsels_ahead) =
            if is_remote { (threads.max(FILES_AHEAD), MORSELS_AHEAD) } else { (threads, 1) };
        let planned = run.clone();
        let files = async move {
            let files = planned.files().await?.into_iter().map_while(move |file| {
                let rows = (wanted > 0).then_some(wanted)?;
                wanted = wanted.saturating_sub(scan.plan.files[file].rows);
                Some(Ok::<_, Error>((file, rows)))
            });
            Ok(stream::iter(files))
        };
        let is_backwards = run.is_backwards();
        let opened = files.try_flatten_stream().map_ok(move |(file, rows)| {
            let run = run.clone();
            async move { SpawnedTask::spawn(row_groups::morsels(run, file, rows)).await? }
        });
        let morsels = opened.try_buffered(files_ahead).map_ok(move |mut morsels| {
            if is_backwards {
                morsels.reverse();
            }
            stream::iter(morsels).map(Ok)
        });
        let asked_for = |morsel: Morsel| future::ok(Morsel { _ahead: morsel.prefetch(false), ..morsel });
        let morsels = morsels.try_flatten().map_ok(asked_for).try_buffered(morsels_ahead);
        Self { morsels: Mutex::new(morsels.fuse().boxed()), large: Default::default(), threads }
    }

    async fn lock(&self) -> MutexGuard<'_, BoxStream<'static, Result<Morsel>>> {
        // Morsels in which no row matches must not keep a cancel waiting.
        tokio::task::yield_now().await;
        self.morsels.lock().await
    }

    /// Once no morsel is left, a share in the large ones that other threads are still on. Also gives whether more may follow.
    async fn next_chunks(&self, postponed: &Postponed) -> Result<(Chunks, bool)> {
        let mut morsels = self.lock().await;
        Ok(match morsels.try_next().await? {
            Some(morsel) if morsel.rows() < SHARED_ROWS => (morsel.read(Some(postponed.clone())), true),
            Some(morsel) => {
                let shared = Arc::new(Mutex::new(morsel.read(Some(postponed.clone())).fuse().boxed()));
                let mut large = self.large.lock();
                large.retain(|own| own.strong_count() > 0);
                large.push(Arc::downgrade(&shared));
                (share_of(shared), true)
            }
            None => {
                let unfinished = Vec::from_iter(self.large.lock().iter().filter_map(Weak::upgrade));
                (stream::iter(unfinished).flat_map(share_of).chain(postponed.read()).boxed(), false)
            }
        })
    }

    /// Decodes, on the caller's thread, whichever morsels it gets to first.
    pub(super) fn read_any(self: Arc<Self>) -> Chunks {
        let parts = stream::try_unfold(Some((self, Postponed::default())), |reader| async move {
            let Some((queue, postponed)) = reader else { return Ok::<_, Error>(None) };
            let (chunks, has_more) = queue.next_chunks(&postponed).await?;
            Ok(Some((chunks, has_more.then_some((queue, postponed)))))
        });
        parts.try_flatten().boxed()
    }

    /// Gives every row in the table's order, while a task for each thread decodes a morsel ahead.
    pub(super) fn read_in_order(self: Arc<Self>) -> Batches {
        let morsels = stream::try_unfold((self, VecDeque::new()), |(queue, mut running)| async move {
            while running.len() < queue.threads
                && let Some(morsel) = queue.lock().await.try_next().await?
            {
                running.push_back(read_ahead(morsel));
            }
            Ok::<_, Error>(running.pop_front().map(|batches| (batches, (queue, running))))
        });
        morsels.try_flatten().boxed()
    }
}

fn share_of(chunks: Arc<Mutex<Chunks>>) -> Chunks {
    stream::unfold(chunks, |chunks| async move {
        let next = chunks.lock().await.next().await;
        next.map(|chunk| (chunk, chunks))
    })
    .boxed()
}

fn read_ahead(morsel: Morsel) -> Batches {
    let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
    let task = SpawnedTask::spawn(async move {
        let scan = morsel.file.run.scan.clone();
        let mut chunks = morsel.read(None);
        let memory = &scan.source.options.memory;
        while let Some(chunk) = chunks.try_next().await? {
            // When memory is short, it stays only one batch ahead.
            let room = sender.reserve_many(if memory.is_short() { BATCHES_AHEAD } else { 1 }).await;
            let Some(place) = room.ok().and_then(|mut places| places.next()) else { break };
            let mut buffer = memory.buffer();
            buffer.resize(VALUE_BYTES * chunk.len * chunk.vectors.len(), "rows that wait for their reader")?;
            place.send((chunk.to_batch(&scan.output_schema)?, buffer));
        }
        Ok::<_, Error>(())
    });
    let batches = stream::try_unfold((receiver, task), |(mut receiver, task)| async move {
        match receiver.recv().await {
            Some((batch, _)) => Ok(Some((batch, (receiver, task)))),
            // Only the task's own result tells its end from its failure.
            None => task.await?.map(|()| None),
        }
    });
    batches.boxed()
}
