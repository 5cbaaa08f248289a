//! The query log: this process's running statements, and every process's lines in the warehouse.
//!
//! A statement that lasts, or that writes, first gets a line that says it is under way. Its last line counts.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tarn_binder::rollup::RollupUsage;
use tarn_common::{Result, SqlState};
use tarn_storage::{Journal, Name, Presence, Retention};

use super::evidence::{append, lines, warn};
use super::trace::TraceState;
use super::{Record, State, Trace};

/// How many queries the advice on rollups draws on.
const MOST_FINDINGS: usize = 10_000;
/// How many ended statements can be looked up without reading the log.
const MOST_RECENT: usize = 64;

/// What a query that ran to its end found, its milliseconds, and the tables and rollups that it read.
type Demand = (Arc<RollupUsage>, f64, Vec<Name>);

pub(crate) struct QueryLog {
    pub(super) journal: Journal,
    pub(super) folder: PathBuf,
    process: u64,
    presence: OnceLock<Option<Presence>>,
    running: Mutex<HashMap<String, Arc<Trace>>>,
    recent: Mutex<VecDeque<Arc<Trace>>>,
    demands: Mutex<VecDeque<Demand>>,
}

fn push_within<T>(queue: &Mutex<VecDeque<T>>, most: usize, item: T) {
    let mut queue = queue.lock();
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(item);
}

impl QueryLog {
    pub(super) fn new(folder: &Path, retention: Retention, is_side_command: bool) -> Self {
        let (presence, running, recent, demands) = Default::default();
        let mut journal = Journal::new(folder, "queries", retention);
        warn(if is_side_command { journal.defer_to_recorded_retention() } else { journal.record_retention() });
        Self { journal, folder: folder.to_owned(), process: rand::random(), presence, running, recent, demands }
    }

    /// It starts with the time, which says where in the log to look for it.
    pub(crate) fn new_id() -> String {
        let now_ms = chrono::Utc::now().timestamp_millis() as u64;
        uuid::Builder::from_unix_timestamp_millis(now_ms, &rand::random()).into_uuid().to_string()
    }

    pub(super) fn begin(&self, trace: Arc<Trace>) {
        let id = trace.facts.lock().record.id.clone();
        self.running.lock().insert(id, trace);
    }

    pub(super) fn end(&self, facts: &TraceState) {
        let record = &facts.record;
        append(&self.journal, record);
        let ended = self.running.lock().remove(&record.id);
        ended.into_iter().for_each(|trace| push_within(&self.recent, MOST_RECENT, trace));
        if record.state == State::Succeeded && !record.pins.is_empty() {
            let names = record.pins.iter().map(|pin| &pin.table).chain(&record.rollups).cloned().collect();
            push_within(&self.demands, MOST_FINDINGS, (facts.findings.clone(), record.elapsed as f64 / 1e3, names));
        }
    }

    /// So that it is known even if the process dies.
    pub(crate) fn note_under_way(&self, trace: &Trace) {
        let mut facts = trace.facts.lock();
        if !facts.record.state.has_ended() && !std::mem::replace(&mut facts.has_line, true) {
            self.presence.get_or_init(|| Presence::new(&self.folder, self.process));
            let mut record = Record { process: Some(self.process), moment: None, ..facts.record.clone() };
            trace.complete(&mut record);
            append(&self.journal, &record);
        }
    }

    pub(super) fn running(&self) -> Vec<Arc<Trace>> {
        self.running.lock().values().cloned().collect()
    }

    /// What became of a statement that has no last line.
    fn unfinished(&self, mut record: Record) -> Record {
        if record.process.is_some_and(|process| !Presence::is_running(&self.folder, process)) {
            let error = (SqlState::UNAVAILABLE.error_code().into(), "its process ended while it ran".into());
            (record.state, record.error) = (State::Failed, Some(error));
        }
        record
    }

    /// Gives `visit` each statement of the last `age`, within the retention. With a `needle`, it may
    /// leave out those whose lines lack it. This blocks.
    pub(crate) fn read(&self, age: Duration, needle: &str, mut visit: impl FnMut(Record) -> Result<()>) -> Result<()> {
        let age = age.min(self.journal.retention().age);
        let oldest =
            chrono::Utc::now().timestamp_micros().saturating_sub(age.as_micros().try_into().unwrap_or(i64::MAX));
        let running = self.running().into_iter().map(|trace| trace.record());
        let mut pending: HashMap<_, _> = running.map(|record| (record.id.clone(), record)).collect();
        self.journal.read(SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH), |segment| {
            for record in lines::<Record>(segment, needle).filter(|record| record.started >= oldest) {
                if record.state.has_ended() {
                    pending.remove(&record.id);
                    visit(record)?;
                } else {
                    pending.entry(record.id.clone()).or_insert(record);
                }
            }
            Result::<_>::Ok(true)
        })?;
        pending.into_values().try_for_each(|record| visit(self.unfinished(record)))
    }

    /// This blocks, unless the statement is running or has only just ended.
    pub(crate) fn find(&self, id: &str) -> Result<Option<Record>> {
        let running = self.running.lock().get(id).cloned();
        let recent = || {
            Vec::from_iter(self.recent.lock().iter().cloned())
                .into_iter()
                .rfind(|trace| trace.facts.lock().record.id == id)
        };
        let oldest = SystemTime::now().checked_sub(self.journal.retention().age).unwrap_or(SystemTime::UNIX_EPOCH);
        let time = uuid::Uuid::try_parse(id).ok().and_then(|id| id.get_timestamp());
        let Some(time) = time
            .map(|time| SystemTime::UNIX_EPOCH + Duration::new(time.to_unix().0, time.to_unix().1))
            .filter(|time| *time >= oldest)
        else {
            return Ok(None);
        };
        if let Some(trace) = running.or_else(recent) {
            return Ok(Some(trace.record()));
        }
        let mut found: Option<Record> = None;
        self.journal.read(time, |segment| {
            found = lines::<Record>(segment, id).filter(|record| record.id == id).last().or(found.take());
            Result::<_>::Ok(found.as_ref().is_none_or(|record| !record.state.has_ended()))
        })?;
        Ok(found.map(|record| self.unfinished(record)))
    }

    /// What this process's latest queries found, with their milliseconds, and all that they read.
    pub(crate) fn demands(&self) -> (Vec<(Arc<RollupUsage>, f64)>, BTreeSet<Name>) {
        let demands = self.demands.lock();
        let findings = demands.iter().map(|(findings, elapsed_ms, _)| (findings.clone(), *elapsed_ms)).collect();
        (findings, demands.iter().flat_map(|(.., names)| names).cloned().collect())
    }
}
