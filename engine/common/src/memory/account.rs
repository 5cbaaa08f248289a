//! Charges allocations to the statement that the current thread is working for.

use std::any::Any;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use datafusion::common::runtime::JoinSetTracer;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::heap::{self, Tally, Watermarks};
use crate::cpu_time::{Counters, serially};
use crate::interrupt::Interrupt;
use crate::units::readable_size;
use crate::{Error, Result, SqlState};

/// A client that has taken no rows for this long has stopped reading.
const STALL: Duration = Duration::from_millis(500);

static OPEN: Mutex<Vec<Weak<Account>>> = Mutex::new(Vec::new());

tokio::task_local! {
    static CURRENT: Arc<Account>;
}

/// One statement's share of the heap.
pub struct Account {
    tally: Tally,
    pub(super) interrupt: Interrupt,
    /// While it has rows that its client does not take.
    waiting_since: Mutex<Option<Instant>>,
    /// Set if it is measured.
    cpu_time: OnceLock<Arc<Counters>>,
}

impl Account {
    /// `interrupt` is raised if the statement has to give its memory up.
    pub fn open(interrupt: Interrupt) -> Arc<Self> {
        let account = Arc::new(Self {
            tally: Tally::default(),
            interrupt,
            waiting_since: Mutex::new(None),
            cpu_time: OnceLock::new(),
        });
        let mut open = OPEN.lock();
        if open.len() == open.capacity() {
            open.retain(|other| other.strong_count() > 0);
        }
        open.push(Arc::downgrade(&account));
        account
    }

    /// Of this thread's statement.
    pub(crate) fn cpu_time() -> Option<Arc<Counters>> {
        CURRENT.try_with(|account| account.cpu_time.get().cloned()).ok().flatten()
    }

    pub(crate) fn start_timing() {
        let _ = CURRENT.try_with(|account| account.cpu_time.set(Arc::default()));
    }

    pub(super) fn all() -> Vec<Arc<Self>> {
        OPEN.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn bytes(&self) -> usize {
        self.tally.load(Relaxed)
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.waiting_since.lock().is_some_and(|since| since.elapsed() > STALL)
    }

    pub async fn wait_for_client<T>(&self, delivery: impl Future<Output = T>) -> T {
        *self.waiting_since.lock() = Some(Instant::now());
        let delivered = delivery.await;
        *self.waiting_since.lock() = None;
        delivered
    }

    /// Runs `work` on this account.
    pub fn enter<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self.clone(), || heap::with_owner(&self.tally, || serially(work)))
    }

    /// The same for a future, and for the tasks that it starts with DataFusion's `SpawnedTask` or `JoinSet`.
    pub async fn charge<T>(self: Arc<Self>, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        std::future::poll_fn(|context| self.enter(|| work.as_mut().poll(context))).await
    }
}

/// For `work` that another thread will do for this thread's statement.
pub fn on_this_account<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let account = CURRENT.try_get().ok();
    move || match account {
        Some(account) => account.enter(work),
        None => work(),
    }
}

/// Fails if this thread's statement has been stopped, for any reason. For long work that cannot await.
pub fn check_stopped() -> Result<()> {
    CURRENT.try_with(|account| account.interrupt.check()).unwrap_or(Ok(()))
}

/// The same, and also if the process could never hold `bytes` at once.
pub fn check_room_for(bytes: usize) -> Result<()> {
    match Watermarks::current() {
        Some(marks) if bytes > marks.overdrawn() => Err(over_the_limit(marks)),
        _ => check_stopped(),
    }
}

pub(super) fn over_the_limit(marks: Watermarks) -> Error {
    let limit = readable_size(marks.limit as u64);
    SqlState::OUT_OF_MEMORY
        .error(format!("out of memory: the statement needs more than there is under --memory-limit, {limit}"))
        .with_hint("Narrow or split the statement, or raise --memory-limit.")
}

/// Charges each of DataFusion's tasks to the account of the task that spawned it.
pub(super) struct AccountTracer;

type Outcome = Box<dyn Any + Send>;

impl JoinSetTracer for AccountTracer {
    fn trace_future(&self, work: BoxFuture<'static, Outcome>) -> BoxFuture<'static, Outcome> {
        match CURRENT.try_get() {
            Ok(account) => account.charge(work).boxed(),
            Err(_) => work,
        }
    }

    fn trace_block(&self, work: Box<dyn FnOnce() -> Outcome + Send>) -> Box<dyn FnOnce() -> Outcome + Send> {
        Box::new(on_this_account(work))
    }
}
