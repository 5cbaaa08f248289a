//! The backstop for memory that nobody reserved: a thread that wakes when the [heap](super::heap) passes the limit.
//!
//! It shrinks the caches, and if that is not enough, raises the interrupt of one statement. The memory of statements
//! that are already ending does not count against the others, and a small statement is never chosen.

use std::path::Path;
use std::sync::{Arc, Once, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use tarn_storage::Memory;

use super::account::{Account, AccountTracer, over_the_limit};
use super::heap::{self, Watermarks};

const PERIOD: Duration = Duration::from_millis(2);
const IDLE_PERIOD: Duration = Duration::from_secs(1);

/// A process has one heap, so the engine that was opened last sets its limit.
static WATCHED: Mutex<Weak<Memory>> = Mutex::new(Weak::new());

/// Holds the process to the limit of `memory`, if its allocator is [ours](super::Allocator).
pub fn watch(memory: &Arc<Memory>, spill_folder: &Path, spill_limit: Option<u64>) {
    static START: Once = Once::new();
    START.call_once(|| {
        // If the program has a tracer of its own, those tasks are on nobody's account.
        let _ = datafusion::common::runtime::set_join_set_tracer(&AccountTracer);
        if heap::is_installed()
            && let Ok(watchdog) = thread::Builder::new().name("tarn-warden".into()).spawn(keep_watch)
        {
            heap::start(watchdog.thread().clone(), tempfile::tempfile_in(spill_folder).ok(), spill_limit);
        }
    });
    if heap::is_installed() {
        *WATCHED.lock() = Arc::downgrade(memory);
        heap::set_limit(memory.limit());
    }
}

/// Whether what can spill should, whatever has been reserved.
pub(super) fn is_crowded() -> bool {
    Watermarks::current().is_some_and(|marks| heap::total() > marks.crowded())
}

fn keep_watch() {
    loop {
        thread::park_timeout(IDLE_PERIOD);
        while look() {
            thread::sleep(PERIOD);
        }
    }
}

/// Whether to look again soon.
fn look() -> bool {
    let memory = WATCHED.lock().upgrade();
    let Some((memory, marks)) = memory.zip(Watermarks::current()) else { return false };
    let is_resident_high = heap::measure(marks);
    if !is_crowded() {
        return match is_resident_high {
            true => memory.squeeze_caches(),
            false => heap::total() <= marks.limit && memory.loosen_caches(),
        };
    }
    while is_crowded() && memory.squeeze_caches() {}
    let accounts = Account::all();
    let usages = Vec::from_iter(accounts.iter().map(|account| StatementUsage {
        bytes: account.bytes(),
        is_ending: account.interrupt.check().is_err(),
        is_stalled: account.is_stalled(),
    }));
    if let Some(position) = choose_victim(&usages, heap::total(), marks) {
        accounts[position].interrupt.raise_with(|| match usages[position].is_stalled {
            true => over_the_limit(marks).with_hint("Its rows were not being read, and others needed the memory."),
            false => over_the_limit(marks),
        });
    }
    true
}

struct StatementUsage {
    bytes: usize,
    is_ending: bool,
    is_stalled: bool,
}

/// The statement that holds the most. Where none holds much of the limit, those whose clients do not read go first.
fn choose_victim(usages: &[StatementUsage], total: usize, marks: Watermarks) -> Option<usize> {
    let owned: usize = usages.iter().map(|own| own.bytes).sum();
    let running: usize = usages.iter().filter(|own| !own.is_ending).map(|own| own.bytes).sum();
    // Memory that no statement owns must not get them all cancelled. The excess overflows to disk.
    let unowned = total.saturating_sub(owned).min(marks.overdrawn() / 2);
    if running + unowned <= marks.overdrawn() {
        return None;
    }
    let suspects = usages.iter().enumerate().filter(|(_, own)| !own.is_ending && own.bytes >= marks.light());
    let priority = |own: &StatementUsage| (own.bytes > marks.overdrawn() / 2, own.is_stalled, own.bytes);
    suspects.max_by_key(|(_, own)| priority(own)).map(|(position, _)| position)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUNNING: (bool, bool) = (false, false);
    const ENDING: (bool, bool) = (true, false);
    const STALLED: (bool, bool) = (false, true);

    /// In megabytes, under a limit of 500.
    fn verdict(unowned: usize, statements: &[(usize, (bool, bool))]) -> Option<usize> {
        let holding =
            |&(size, (is_ending, is_stalled)): &(usize, _)| StatementUsage { bytes: size << 20, is_ending, is_stalled };
        let usages = Vec::from_iter(statements.iter().map(holding));
        let total = usages.iter().map(|own| own.bytes).sum::<usize>() + (unowned << 20);
        choose_victim(&usages, total, Watermarks { limit: 500 << 20 })
    }

    #[test]
    fn only_the_statement_at_fault_is_stopped() {
        assert_eq!(verdict(20, &[(100, RUNNING), (400, RUNNING)]), None);
        assert_eq!(verdict(20, &[(200, STALLED), (450, RUNNING), (1, RUNNING)]), Some(1));
        assert_eq!(verdict(20, &[(200, RUNNING), (900, ENDING)]), None);
        assert_eq!(verdict(2000, &[(200, RUNNING)]), None);
        assert_eq!(verdict(20, &[(250, RUNNING), (150, STALLED), (200, STALLED)]), Some(2));
        assert_eq!(verdict(20, &[(2, RUNNING); 400]), None);
    }
}
