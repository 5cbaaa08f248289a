//! A statement while it runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tarn_binder::rollup::RollupUsage;
use tarn_common::access::Clearance;
use tarn_common::access::secrets::without_keys_in_urls;
use tarn_common::interrupt::Interrupt;
use tarn_common::{Error, SqlState};
use tarn_parser::may_read_a_secret;
use tarn_sources::scan::Meter;

use super::{Evidence, Record, Route, State};

/// Of a statement that cannot be replayed, and of an error.
const LONGEST_TEXT_BYTES: usize = 8 << 10;

/// What a statement has learnt of itself so far.
pub(crate) struct Trace {
    pub meter: Arc<Meter>,
    pub facts: Mutex<TraceState>,
    pub(super) sql: Arc<str>,
    pub(super) started: Instant,
}

#[derive(Default)]
pub(crate) struct TraceState {
    /// Without its text and what the meter has, until it ends.
    pub record: Record,
    pub findings: Arc<RollupUsage>,
    pub asks_for_last_query: bool,
    /// Once it has been bound.
    pub clearance: Option<Clearance>,
    /// Whether its parameters, its rows or its error could show a secret.
    pub has_secret: bool,
    pub(super) has_line: bool,
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_TEXT_BYTES)]
}

impl Trace {
    pub(crate) fn new(record: Record, sql: Arc<str>, most_bytes: Option<u64>) -> Self {
        let facts = Mutex::new(TraceState { record, ..TraceState::default() });
        Self { meter: Arc::new(Meter::new(most_bytes)), facts, sql, started: Instant::now() }
    }

    pub(crate) fn reach(&self, state: State) {
        let record = &mut self.facts.lock().record;
        record.state = record.state.max(state);
    }

    /// Gives how long it waited.
    pub(crate) fn leave_queue(&self) -> Duration {
        let waited = self.started.elapsed();
        self.facts.lock().record.queued = waited.as_micros() as u64;
        waited
    }

    /// Fills in what changes all the time.
    pub(super) fn complete(&self, record: &mut Record) {
        let sql = without_keys_in_urls(&self.sql);
        if *sql != *self.sql && record.moment.take().is_some() {
            record.unpinned = Some("a URL with a password, which is not logged".into());
        }
        record.sql = if record.moment.is_some() { sql.into_owned() } else { cut(&sql).to_owned() };
        (record.elapsed, record.scanned) = (self.started.elapsed().as_micros() as u64, self.meter.by_table());
    }

    pub(crate) fn record(&self) -> Record {
        let mut record = self.facts.lock().record.clone();
        if !record.state.has_ended() {
            self.complete(&mut record);
        }
        record
    }
}

/// A statement's place in the log. If it is dropped before its end, it was cancelled.
pub(crate) struct Entry {
    /// `None` once it has been written.
    evidence: Option<Arc<Evidence>>,
    pub trace: Arc<Trace>,
    interrupt: Interrupt,
    pub rows: u64,
    /// Whether it has succeeded, whatever becomes of its rows.
    pub is_complete: bool,
}

impl Entry {
    pub(crate) fn begin(evidence: Arc<Evidence>, trace: Arc<Trace>, interrupt: Interrupt) -> Self {
        evidence.queries.begin(trace.clone());
        Self { evidence: Some(evidence), trace, interrupt, rows: 0, is_complete: false }
    }

    pub(crate) fn end(&mut self, failure: Option<&Error>) {
        let Some(evidence) = self.evidence.take() else { return };
        let mut facts = self.trace.facts.lock();
        let TraceState { record, has_secret, .. } = &mut *facts;
        let state = match failure.map(|error| error.state) {
            None => State::Succeeded,
            Some(SqlState::CANCELLED) if self.interrupt.has_timed_out() => State::TimedOut,
            Some(SqlState::CANCELLED) => State::Cancelled,
            Some(SqlState::UNAVAILABLE) if record.route == Route::Federated => State::Failed,
            Some(SqlState::DENIED | SqlState::OVER_BUDGET | SqlState::UNAVAILABLE | SqlState::READ_ONLY) => {
                State::Rejected
            }
            Some(_) => State::Failed,
        };
        (record.state, record.rows) = (state, self.rows);
        if let Some(error) = failure {
            let code = if state == State::Cancelled { error.state.code() } else { error.state.error_code() };
            // A denial names only objects, and the audit trail needs it.
            let may_quote = (*has_secret || may_read_a_secret(&self.trace.sql)) && state != State::Rejected;
            let message =
                if may_quote { "the message is not logged, as it may quote a secret" } else { &error.message };
            record.error = Some((code.into(), cut(&without_keys_in_urls(message)).into()));
            record.moment = None;
        }
        if *has_secret && record.moment.take().is_some() {
            record.unpinned = Some("a secret setting, which is not logged".into());
        }
        record.digest.take_if(|_| *has_secret);
        self.trace.complete(record);
        evidence.end(&facts);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // A client may stop at the last row, and never ask whether there are more.
        if self.evidence.is_some() && (self.is_complete || self.trace.facts.lock().record.digest.is_some()) {
            self.end(None);
        } else if self.evidence.is_some() {
            let unwanted = || SqlState::CANCELLED.error("the rest of its rows were not wanted");
            self.end(Some(&self.interrupt.check().err().unwrap_or_else(unwanted)));
        }
    }
}
