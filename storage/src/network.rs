//! The threads that talk to stores and catalogs, so that sockets are served while queries keep theirs busy.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, mpsc};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::{Error, Result};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().thread_name("tarn-network").enable_all().build().expect("the system can start threads")
});

/// Work that is under way. Dropping it stops the work.
pub(crate) struct Task<T>(JoinHandle<Result<T>>);

pub(crate) fn spawn<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Task<T> {
    Task(RUNTIME.spawn(work))
}

/// For work whose end nobody waits for.
pub(crate) fn detach(work: impl Future<Output = ()> + Send + 'static) {
    RUNTIME.spawn(work);
}

static TIDYING: AtomicUsize = AtomicUsize::new(0);

/// As [`detach`], for removing what is no longer wanted.
pub(crate) fn tidy(work: impl Future<Output = ()> + Send + 'static) {
    /// A rollback can leave thousands of files.
    static AT_ONCE: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(16);
    TIDYING.fetch_add(1, Ordering::SeqCst);
    detach(async move {
        let _turn = AT_ONCE.acquire().await;
        work.await;
        TIDYING.fetch_sub(1, Ordering::SeqCst);
    });
}

/// For a process that is about to end. What is left after `patience` stays as orphans.
pub fn finish_tidying(patience: Duration) {
    wait_for_none(&TIDYING, patience);
}

/// Blocks until nothing is `under_way`, or `patience` has passed.
pub fn wait_for_none(under_way: &AtomicUsize, patience: Duration) {
    let started = Instant::now();
    while under_way.load(Ordering::SeqCst) > 0 && started.elapsed() < patience {
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Blocks, on any thread but these.
pub(crate) fn wait<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    detach(async move { _ = sender.send(work.await) });
    receiver.recv().unwrap_or_else(|_| Err(Error::Unavailable("a request over the network broke off".into())))
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.0).poll(context).map(crate::error::joined)
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The message at the bottom of an error's chain, which names the cause and no request.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(deeper) = error.source() {
        error = deeper;
    }
    error.to_string()
}
