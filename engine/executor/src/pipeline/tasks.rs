//! How work is handed to threads, and how it gives way to a cancel.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use rayon::prelude::*;
use tarn_common::cpu_time::{Phase, in_this_phase, serially};
use tarn_common::memory::on_this_account;
use tarn_common::{Result, SqlState};
use tokio_util::sync::CancellationToken;

/// Cooperative scheduling: a task yields after each slice, so that a cancel or another statement can run.
pub(super) struct TimeSlice(Instant);

impl TimeSlice {
    const LENGTH: Duration = Duration::from_millis(10);

    pub(super) fn start() -> Self {
        Self(Instant::now())
    }

    pub(super) async fn yield_if_due(&mut self) {
        if self.0.elapsed() > Self::LENGTH {
            tokio::task::yield_now().await;
            *self = Self::start();
        }
    }
}

/// Tells work that runs [`offload`] whether anyone still waits for it.
#[derive(Clone, Default)]
pub(super) struct Cancellation(CancellationToken);

impl Cancellation {
    pub(super) fn check(&self) -> Result<()> {
        if self.0.is_cancelled() { Err(SqlState::CANCELLED.error("nobody waits for the result")) } else { Ok(()) }
    }
}

/// Runs one long piece of work where it holds up neither a cancel nor other statements.
pub(super) async fn offload<T: Send + 'static>(
    is_long: bool,
    work: impl FnOnce(&Cancellation) -> Result<T> + Send + 'static,
) -> Result<T> {
    let cancellation = Cancellation::default();
    let _until_dropped = cancellation.0.clone().drop_guard();
    if is_long {
        tokio::task::spawn_blocking(on_this_account(in_this_phase(move || work(&cancellation)))).await?
    } else {
        work(&cancellation)
    }
}

/// A task for each item, if the work `is_long` enough to be worth that.
pub(super) async fn each_in_parallel<T, U: Send + 'static, F: Future<Output = Result<U>> + Send + 'static>(
    items: Vec<T>,
    is_long: bool,
    work: impl Fn(T) -> F,
) -> Result<Vec<U>> {
    let works = Vec::from_iter(items.into_iter().map(work));
    if !is_long || works.len() <= 1 {
        return try_join_all(works).await;
    }
    let phase = Phase::start();
    let tasks = Vec::from_iter(works.into_iter().map(|work| SpawnedTask::spawn(phase.worker(work))));
    try_join_all(tasks.into_iter().map(|task| async { task.await? })).await
}

/// The same within work that runs [`offload`], and so may block.
pub(super) fn map_in_parallel<T: Send, U: Send>(
    items: Vec<T>,
    is_long: bool,
    work: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    if !is_long {
        return items.into_iter().map(work).collect();
    }
    let phase = Phase::start();
    items.into_par_iter().map(|item| phase.run(|| work(item))).collect()
}

/// Lets up to `threads` readers take turns at one stream. There are no more of them than it is known to have items.
pub(super) fn shared<T: Send + 'static>(
    mut items: BoxStream<'static, T>,
    threads: usize,
) -> Vec<BoxStream<'static, T>> {
    let readers = items.size_hint().1.map_or(threads, |most| most.clamp(1, threads));
    if readers == 1 {
        return vec![items];
    }
    let items = stream::poll_fn(move |context| serially(|| items.poll_next_unpin(context)));
    let items = Arc::new(tokio::sync::Mutex::new(items.fuse()));
    let reader = |_| {
        stream::unfold(items.clone(), |items| async move {
            items.clone().lock().await.next().await.map(|item| (item, items))
        })
    };
    (0..readers).map(reader).map(StreamExt::boxed).collect()
}

/// As [`shared`], with one reader for a stream that turns out to have only one item.
pub(super) async fn shared_if_long<T: Send + 'static>(
    items: BoxStream<'static, Result<T>>,
    threads: usize,
) -> Result<Vec<BoxStream<'static, Result<T>>>> {
    let most = items.size_hint().1.unwrap_or(threads);
    let mut items = items.fuse();
    let Some(first) = items.next().await.transpose()? else { return Ok(Vec::new()) };
    let second = items.next().await;
    let readers = if second.is_some() { threads.min(most) } else { 1 };
    Ok(shared(stream::iter([Ok(first)].into_iter().chain(second)).chain(items).boxed(), readers))
}
