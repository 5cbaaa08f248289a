//! How much of a statement's processor time is spent in phases that one thread runs. That share bounds what more cores
//! can gain (Amdahl's law), and it can be measured on few.
//!
//! Each thread charges its time to one counter at a time. That is the statement's serial counter, except within a worker
//! of a [`Phase`]. So work that nobody has marked as parallel counts as serial. Only `EXPLAIN ANALYZE` measures.

use std::cell::RefCell;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::memory::Account;

/// A phase is serial if one worker has done this share of its work.
const ALONE: f64 = 0.9;

/// In nanoseconds.
type Counter = Arc<AtomicU64>;

thread_local! {
    /// What this thread's time goes to, and since when.
    static CHARGED: RefCell<Option<(Counter, u64)>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy)]
pub struct CpuTime {
    pub total: Duration,
    pub serial: Duration,
}

/// A statement's.
#[derive(Default)]
pub(crate) struct Counters {
    serial: Counter,
    parallel: AtomicU64,
}

/// Work that is offered to several threads. It is counted when it is dropped.
pub struct Phase {
    /// `None` unless the statement is measured.
    statement: Option<Arc<Counters>>,
    workers: Mutex<Vec<Counter>>,
}

/// Gives the thread back to the counter that had it.
struct Charge(Option<Counter>);

#[allow(unsafe_code, reason = "a bridge to a system call that the standard library lacks")]
fn thread_nanos() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn switch_to(counter: Option<Counter>) -> Option<Counter> {
    let now = thread_nanos();
    let (earlier, since) = CHARGED.replace(counter.map(|counter| (counter, now)))?;
    earlier.fetch_add(now.saturating_sub(since), Relaxed);
    Some(earlier)
}

impl Drop for Charge {
    fn drop(&mut self) {
        switch_to(self.0.take());
    }
}

fn charged<T>(counter: Option<&Counter>, work: impl FnOnce() -> T) -> T {
    let _charge = counter.map(|counter| Charge(switch_to(Some(counter.clone()))));
    work()
}

/// For what a phase's workers can do only in turns.
pub fn serially<T>(work: impl FnOnce() -> T) -> T {
    charged(Account::cpu_time().as_ref().map(|statement| &statement.serial), work)
}

/// For `work` that another thread will do while this one waits.
pub fn in_this_phase<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let counter = CHARGED.with_borrow(|own| own.as_ref().map(|(counter, _)| counter.clone()));
    move || charged(counter.as_ref(), work)
}

impl CpuTime {
    /// Runs `work` for this thread's statement, which is measured from now on.
    pub async fn measuring<T>(work: impl Future<Output = T>) -> T {
        Account::start_timing();
        let mut work = pin!(work);
        std::future::poll_fn(|context| serially(|| work.as_mut().poll(context))).await
    }

    /// Of this thread's statement, if it is measured.
    pub fn so_far() -> Option<Self> {
        let counters = Account::cpu_time()?;
        // Switching counters brings this thread's up to date.
        let serial = serially(|| Duration::from_nanos(counters.serial.load(Relaxed)));
        Some(Self { serial, total: serial + Duration::from_nanos(counters.parallel.load(Relaxed)) })
    }
}

impl Phase {
    pub fn start() -> Self {
        Self { statement: Account::cpu_time(), workers: Mutex::default() }
    }

    fn new_worker(&self) -> Option<Counter> {
        self.statement.as_ref().map(|_| self.workers.lock().push_mut(Counter::default()).clone())
    }

    /// Runs `work` as one of its workers.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        charged(self.new_worker().as_ref(), work)
    }

    /// The same for a future that is the whole of a task. Each turn of that task is the worker's from start to end.
    pub fn worker<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let counter = self.new_worker();
        let mut work = Box::pin(work);
        std::future::poll_fn(move |context| {
            if let Some(own) = &counter {
                // Reading the clock again would count that system call as serial work.
                CHARGED.with_borrow_mut(|charged| charged.iter_mut().for_each(|(counter, _)| *counter = own.clone()));
            }
            work.as_mut().poll(context)
        })
    }
}

impl Drop for Phase {
    fn drop(&mut self) {
        let Some(statement) = &self.statement else { return };
        let each = Vec::from_iter(self.workers.get_mut().iter().map(|own| own.load(Relaxed)));
        let all: u64 = each.iter().sum();
        let is_serial = each.iter().any(|own| *own as f64 >= ALONE * all as f64);
        let counter: &AtomicU64 = if is_serial { &statement.serial } else { &statement.parallel };
        counter.fetch_add(all, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::interrupt::Interrupt;

    const UNIT: Duration = Duration::from_millis(2);

    fn spin(units: u32) {
        let end = thread_nanos() + (UNIT * units).as_nanos() as u64;
        while thread_nanos() < end {}
    }

    #[test]
    fn only_work_that_several_workers_share_is_parallel() {
        let account = Account::open(Interrupt::default());
        let work = async {
            spin(1);
            let shared = Phase::start();
            shared.run(|| spin(10));
            account.clone().charge(shared.worker(async { (spin(10), serially(|| spin(2))) })).await;
            let lopsided = Phase::start();
            lopsided.run(|| spin(4));
            lopsided.run(|| ());
            drop((shared, lopsided));
            CpuTime::so_far()
        };
        let measured = account.clone().charge(CpuTime::measuring(work));
        let time = futures::executor::block_on(measured).unwrap();
        assert!(time.serial >= 7 * UNIT && time.total - time.serial >= 20 * UNIT);
    }
}
