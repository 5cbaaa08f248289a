//! Workloads: how many statements of a kind run at once, and how long the others may wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tarn_common::error::fail;
use tarn_common::{Error, Result, SqlState, Workload};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MOST_CONCURRENCY: usize = 100_000;
/// How much the latest statement counts in the usual run time.
const LATEST_WEIGHT: f64 = 0.25;

pub(crate) struct Queue {
    pub name: String,
    pub workload: Workload,
    slots: Arc<Semaphore>,
    waiting: AtomicUsize,
    usual_run: Mutex<Option<Duration>>,
}

/// A statement's right to run.
pub(crate) struct Slot {
    queue: Arc<Queue>,
    since: Instant,
    _permit: OwnedSemaphorePermit,
}

struct QueuePosition<'a>(&'a AtomicUsize);

impl Drop for QueuePosition<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut usual = self.queue.usual_run.lock();
        let run = self.since.elapsed();
        *usual = Some(usual.map_or(run, |usual| usual.mul_f64(1.0 - LATEST_WEIGHT) + run.mul_f64(LATEST_WEIGHT)));
    }
}

impl Queue {
    pub(crate) fn new(name: String, workload: Workload) -> Result<Self> {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
            fail!(INVALID_PARAMETER, "the name of workload \"{name}\" must be letters, digits, _ and -");
        }
        if !(1..=MOST_CONCURRENCY).contains(&workload.concurrency) {
            fail!(INVALID_PARAMETER, "the concurrency of workload \"{name}\" must be from 1 to {MOST_CONCURRENCY}");
        }
        let slots = Arc::new(Semaphore::new(workload.concurrency));
        Ok(Self { name, workload, slots, waiting: AtomicUsize::new(0), usual_run: Mutex::default() })
    }

    pub(super) fn running(&self) -> usize {
        self.workload.concurrency - self.slots.available_permits()
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.load(Ordering::Relaxed)
    }

    fn refusal(&self, reason: String) -> Error {
        SqlState::UNAVAILABLE.error(format!("workload {} is busy: {reason}", self.name)).with_hint("Try again later.")
    }

    /// Waits for its turn, in order of arrival, unless that would take all of `budget`.
    pub(crate) async fn admit(self: &Arc<Self>, budget: Option<Duration>) -> Result<Slot> {
        let slot = |permit| Slot { queue: self.clone(), since: Instant::now(), _permit: permit };
        if let Ok(permit) = self.slots.clone().try_acquire_owned() {
            return Ok(slot(permit));
        }
        let ahead = self.waiting.fetch_add(1, Ordering::Relaxed);
        let _place = QueuePosition(&self.waiting);
        if ahead >= self.workload.queue {
            return Err(self.refusal(format!("its queue of {} is full", self.workload.queue)));
        }
        let wait =
            self.usual_run.lock().unwrap_or_default().mul_f64((ahead + 1) as f64 / self.workload.concurrency as f64);
        if let Some(budget) = budget.filter(|budget| wait >= *budget) {
            let (wait, budget) = (wait.as_millis(), budget.as_millis());
            return Err(
                self.refusal(format!("the wait would be about {wait} ms, and the latency budget is {budget} ms"))
            );
        }
        self.slots.clone().acquire_owned().await.map(slot).map_err(|_| self.refusal("it is closed".into()))
    }
}
