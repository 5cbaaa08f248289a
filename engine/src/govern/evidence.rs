//! The log, the audit trail and the counters, and the thread that syncs the first two.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tarn_common::{Result, SqlState};
use tarn_storage::{Journal, LOG_FOLDER, Retention, Warehouse};
use tempfile::TempDir;

use super::metrics::Metrics;
use super::trace::TraceState;
use super::{Event, EventKind, QueryLog, State};

const SYNC_INTERVAL: Duration = Duration::from_millis(200);
/// A statement that has run this long gets a line at the next sync.
const LASTING: Duration = Duration::from_millis(50);
const AUDIT_RETENTION: Retention = Retention { age: Duration::from_secs(400 * 86_400), bytes: u64::MAX };
const WARNING_INTERVAL_SECONDS: i64 = 60;

pub(crate) struct Evidence {
    pub queries: QueryLog,
    pub metrics: Metrics,
    audit: Arc<Journal>,
    /// Where the lines go if the warehouse is read-only.
    _elsewhere: Option<TempDir>,
}

pub(super) fn warn(result: tarn_storage::Result<()>) {
    static LAST_WARNING: AtomicI64 = AtomicI64::new(0);
    if let Err(error) = result
        && let period = chrono::Utc::now().timestamp() / WARNING_INTERVAL_SECONDS
        && LAST_WARNING.swap(period, Ordering::Relaxed) != period
    {
        tracing::error!("statements are going unlogged: {error}");
    }
}

/// A log that cannot be written must not stop the statements that would make room.
pub(super) fn append(journal: &Journal, line: &impl Serialize) {
    warn(journal.append(line));
}

fn split(segment: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', segment).chain([segment.len()]);
    ends.map(move |end| &segment[std::mem::replace(&mut start, end + 1)..end])
}

/// Those of a segment that have `needle`, and that no crash has torn.
pub(super) fn lines<'a, T: DeserializeOwned>(segment: &'a [u8], needle: &'a str) -> impl Iterator<Item = T> {
    let finder = memchr::memmem::Finder::new(needle);
    split(segment).filter(move |line| finder.find(line).is_some()).filter_map(|line| serde_json::from_slice(line).ok())
}

impl Evidence {
    pub(crate) fn open(warehouse: &Warehouse, retention: Retention, is_side_command: bool) -> Result<Arc<Self>> {
        let own = warehouse.local_folder().join(LOG_FOLDER);
        let elsewhere = (!Journal::may_write_in(&own)).then(tempfile::tempdir).and_then(|folder| folder.ok());
        let folder = elsewhere.as_ref().map_or(own.as_path(), TempDir::path);
        let queries = QueryLog::new(folder, retention, is_side_command);
        let audit = Arc::new(Journal::new(folder, "audit", AUDIT_RETENTION));
        if elsewhere.is_none() {
            warn(warehouse.complete_audit_trail(&audit));
        }
        let evidence = Arc::new(Self { queries, metrics: Metrics::default(), audit, _elsewhere: elsewhere });
        let weak = Arc::downgrade(&evidence);
        let syncer = std::thread::Builder::new().name("tarn-log".into()).spawn(move || {
            std::thread::sleep(SYNC_INTERVAL);
            while weak.upgrade().map(|evidence| evidence.sync()).is_some() {
                std::thread::sleep(SYNC_INTERVAL);
            }
        });
        syncer.map_err(|error| SqlState::IO_ERROR.error(format!("could not start the log's thread: {error}")))?;
        Ok(evidence)
    }

    fn sync(&self) {
        let lasting = self.queries.running().into_iter().filter(|trace| trace.started.elapsed() > LASTING);
        lasting.for_each(|trace| self.queries.note_under_way(&trace));
        [&self.audit, &self.queries.journal].into_iter().for_each(|journal| warn(journal.sync()));
    }

    pub(crate) fn audit(&self, event: &Event) {
        append(&self.audit, event);
    }

    /// The same warehouse, each of whose commits carries the `events` for what it changes, its own first.
    pub(crate) fn witness(
        &self,
        warehouse: Warehouse,
        events: impl Fn(String) -> Vec<Event> + Send + Sync + 'static,
    ) -> Warehouse {
        let line = |event: &Event| serde_json::json!(event).to_string();
        warehouse.witnessed_by(self.audit.clone(), move |changes| events(changes).iter().map(line).collect())
    }

    /// Gives `visit` each event once, though a commit's may be both in the trail and in the catalog. This blocks.
    pub(super) fn read_audit(&self, warehouse: &Warehouse, visit: &mut dyn FnMut(Event) -> Result<()>) -> Result<()> {
        // First, because a line leaves the catalog only after it has reached the trail.
        let latest = warehouse.latest_audit_lines()?;
        let mut seen = HashSet::new();
        let mut visit_all = |segment: &[u8]| {
            let new = split(segment).filter(|line| seen.insert(twox_hash::XxHash64::oneshot(0, line)));
            new.filter_map(|line| serde_json::from_slice(line).ok()).try_for_each(&mut *visit)
        };
        self.audit.read(SystemTime::UNIX_EPOCH, |segment| visit_all(segment).map(|()| true))?;
        visit_all(latest.as_bytes())
    }

    pub(super) fn end(&self, facts: &TraceState) {
        let record = &facts.record;
        if let Some((_, message)) = record.error.as_ref().filter(|_| record.state == State::Rejected) {
            self.audit(&Event::of_query(EventKind::Denial, record, message.clone()));
        }
        self.queries.end(facts);
        self.metrics.count(record);
    }
}

impl Drop for Evidence {
    fn drop(&mut self) {
        if self.queries.folder.exists() {
            self.sync();
        }
    }
}
