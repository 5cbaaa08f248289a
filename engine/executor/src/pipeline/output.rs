//! Turns the rows that a pipeline pushes into a stream that its reader pulls.
//!
//! Each thread makes its own rows into plain arrays. Where the source has an order, several morsels go through the steps
//! at once, each into a queue of its own, and the queues are emptied in order. An error waits its turn too.

use std::sync::Arc;
use std::task::Poll;

use datafusion::common::runtime::SpawnedTask;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use tarn_common::cpu_time::Phase;
use tarn_common::memory::{SLICE_BYTES, bytes_of};
use tarn_common::{Result, SqlState};
use tarn_sources::scan::Chunks;
use tarn_vector::{Chunk, Vector};
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::Pipeline;
use super::built::BuiltPipeline;
use super::run::{Context, Morsels, Sink, Sinks, feed};

/// How far a morsel may run ahead of those before it.
const CHUNKS_AHEAD: usize = 8;

#[derive(Clone)]
pub(super) struct Output {
    /// Each goes with its size in bytes.
    chunks: Sender<(Chunk, usize)>,
    /// Whether it stays only one chunk ahead of its reader.
    is_in_step: bool,
}

/// The pipeline runs as the stream is read, and stops when it is dropped.
pub(super) fn rows_of(pipeline: Arc<Pipeline>, context: Context) -> Chunks {
    let (output, mut chunks) = Output::new(2 * context.threads);
    let work = async move { feed(&pipeline, None, &context, Sinks::new(&|| Ok(output.clone()))?).await.map(drop) };
    let mut work = Some(work.boxed());
    let mut failure = None;
    let pulled = stream::poll_fn(move |task| {
        if chunks.is_empty()
            && let Some(Poll::Ready(outcome)) = work.as_mut().map(|work| work.poll_unpin(task))
        {
            failure = outcome.err();
            work = None;
            chunks.close();
        }
        chunks.poll_recv(task).map(|sent| sent.map(|(chunk, _)| Ok(chunk)).or_else(|| failure.take().map(Err)))
    });
    pulled.boxed()
}

impl Output {
    fn new(chunks: usize) -> (Self, Receiver<(Chunk, usize)>) {
        let (sender, receiver) = channel(chunks);
        (Self { chunks: sender, is_in_step: false }, receiver)
    }

    /// The larger a chunk is, the emptier the queue must be.
    async fn send(&self, chunk: Chunk, bytes: usize) -> Result<()> {
        let room = self.chunks.max_capacity();
        let wanted = if self.is_in_step { room } else { (room * bytes / (2 * SLICE_BYTES)).clamp(1, room) };
        let places = self.chunks.reserve_many(wanted).await;
        let place = places.ok().and_then(|mut places| places.next());
        place.ok_or_else(|| SqlState::CANCELLED.error("nobody wants the rest of the rows"))?.send((chunk, bytes));
        Ok(())
    }

    /// Volatile steps run so: a seed then repeats its values, and little happens for rows that nobody reads.
    async fn send_in_turn(self, ready: &Arc<BuiltPipeline>, chunks: Chunks) -> Result<()> {
        ready.clone().work(chunks, 0, Self { is_in_step: ready.is_volatile(), ..self }).await.map(drop)
    }

    /// Takes the chunks through the steps, and passes on their rows in order.
    pub(super) async fn send_chunks(
        self,
        ready: &Arc<BuiltPipeline>,
        mut chunks: Chunks,
        threads: usize,
    ) -> Result<()> {
        if threads == 1 || ready.is_volatile() || !ready.is_worth_tasks() {
            return self.send_in_turn(ready, chunks).await;
        }
        // Most results are one chunk, which needs no task.
        let Some(first) = chunks.next().await else { return Ok(()) };
        let output = ready.clone().work(stream::iter([first]).boxed(), 0, self).await?;
        output.send_morsels(ready, chunks.map_ok(|chunk| stream::iter([Ok(chunk)]).boxed()).boxed(), threads).await
    }

    /// The same for morsels.
    pub(super) async fn send_morsels(self, ready: &Arc<BuiltPipeline>, morsels: Morsels, threads: usize) -> Result<()> {
        if ready.is_volatile() || morsels.size_hint().1 == Some(1) {
            return self.send_in_turn(ready, morsels.try_flatten().boxed()).await;
        }
        let phase = Phase::start();
        let start = |morsel: Result<Chunks>| {
            let (queue, results) = Self::new(CHUNKS_AHEAD);
            let work = morsel.map(|morsel| ready.clone().work(morsel, 0, queue));
            future::ready((results, SpawnedTask::spawn(phase.worker(async { work?.await.map(drop) }))))
        };
        let mut started = morsels.map(start).buffered(threads + 1).boxed();
        while let Some((mut results, task)) = started.next().await {
            while let Some((chunk, bytes)) = results.recv().await {
                self.send(chunk, bytes).await?;
            }
            task.await??;
        }
        Ok(())
    }
}

impl Sink for Output {
    async fn accept(&mut self, chunk: Chunk) -> Result<()> {
        let arrays = chunk.vectors.iter().map(Vector::to_array).collect::<Result<Vec<_>>>()?;
        let bytes = arrays.iter().map(bytes_of).sum();
        self.send(Chunk { vectors: arrays.into_iter().map(Vector::of_array).collect(), len: chunk.len }, bytes).await
    }

    fn as_output(&self) -> Option<&Output> {
        Some(self)
    }
}
