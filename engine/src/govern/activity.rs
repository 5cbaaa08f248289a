//! What each connection of this process is doing.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tarn_common::access::{Caller, RoleId, denied};
use tarn_common::interrupt::Interrupt;
use tarn_common::{Result, SqlState};
use tarn_types::Connections;
use tarn_types::catalog::{DATABASE, Row, row};

use super::{Event, EventKind, Record, State, Trace};

pub(crate) struct Activity {
    id: i32,
    /// In microseconds.
    connected: i64,
    pub statement: Arc<Mutex<Interrupt>>,
    /// Raised when the session must end.
    pub ending: Interrupt,
    pub connection_state: Mutex<ConnectionState>,
    all: Arc<Activities>,
}

#[derive(Default)]
pub(crate) struct ConnectionState {
    pub role: (RoleId, String),
    pub login: (RoleId, String),
    pub application: String,
    /// Its running statement, or else its last.
    pub trace: Option<Arc<Trace>>,
    /// When its transaction began, and whether that has failed.
    pub block: Option<(i64, bool)>,
    /// The events of the statements that are about to commit.
    uncommitted: Vec<Event>,
    /// Whether a commit has taken those.
    is_carried: bool,
}

#[derive(Default)]
pub(crate) struct Activities(Mutex<BTreeMap<i32, Weak<Activity>>>);

fn time_text(micros: i64) -> String {
    chrono::DateTime::from_timestamp_micros(micros).unwrap_or_default().to_rfc3339()
}

impl Activity {
    /// Of its running statement, if it has one.
    pub(crate) fn event(&self, kind: EventKind, detail: String) -> Event {
        let connection_state = self.connection_state.lock();
        let running = |trace: &Arc<Trace>| {
            let record = &trace.facts.lock().record;
            (!record.state.has_ended()).then(|| record.id.clone())
        };
        Event {
            query_id: connection_state.trace.as_ref().and_then(running),
            ..Event::new(kind, connection_state.role.clone(), connection_state.login.0, detail)
        }
    }

    /// Has the next commit carry `events`, so that no crash can part them from it.
    pub(crate) fn before_commit(&self, events: Vec<Event>) {
        let mut connection_state = self.connection_state.lock();
        connection_state.uncommitted = events;
        connection_state.is_carried = false;
    }

    /// A commit's own event, then those that it carries.
    pub(crate) fn commit_events(&self, changes: String) -> Vec<Event> {
        let commit = self.event(EventKind::Commit, changes);
        let mut connection_state = self.connection_state.lock();
        connection_state.is_carried = true;
        let carried =
            Vec::from_iter(connection_state.uncommitted.iter().map(|own| Event { time: commit.time, ..own.clone() }));
        [vec![commit], carried].concat()
    }

    /// The events that no commit has carried, because their statements changed nothing in the catalog.
    pub(crate) fn after_commit(&self) -> Vec<Event> {
        let mut connection_state = self.connection_state.lock();
        let events = std::mem::take(&mut connection_state.uncommitted);
        if connection_state.is_carried { Vec::new() } else { events }
    }

    /// Since its last statement gave its last row.
    pub(crate) fn idle_for(&self) -> Duration {
        let Some(trace) = self.connection_state.lock().trace.clone() else { return Duration::MAX };
        let record = &trace.facts.lock().record;
        let ran = if record.state.has_ended() { Duration::from_micros(record.elapsed) } else { Duration::MAX };
        trace.started.elapsed().saturating_sub(ran)
    }

    fn is_seen_by(&self, caller: &Caller) -> bool {
        let connection_state = self.connection_state.lock();
        caller.sees_work_of(connection_state.role.0, connection_state.login.0)
    }

    fn row(&self, caller: &Caller) -> Row {
        let connection_state = self.connection_state.lock();
        let record = connection_state.trace.as_ref().map(|trace| trace.record());
        let state = match (record.as_ref().is_some_and(|own| !own.state.has_ended()), connection_state.block) {
            (true, _) => "active",
            (_, None) => "idle",
            (_, Some((_, false))) => "idle in transaction",
            (_, Some((_, true))) => "idle in transaction (aborted)",
        };
        let mut row = row![
            datid: 5, datname: DATABASE, pid: self.id, usesysid: connection_state.login.0,
            usename: connection_state.login.1, state: state, application_name: connection_state.application,
            backend_start: time_text(self.connected), backend_type: "client backend",
        ];
        row.extend(connection_state.block.into_iter().flat_map(|(began, _)| row![xact_start: time_text(began)]));
        // Its last statement may have been another role's.
        if let Some(Record { id, sql, started, elapsed, state, workload, .. }) =
            record.filter(|own| caller.sees_work_of(own.role.0, own.login.0))
        {
            let changed = started + if state.has_ended() { elapsed as i64 } else { 0 };
            row.extend(
                row![query: sql, query_id: id, query_start: time_text(started), state_change: time_text(changed)],
            );
            if state == State::Submitted && !workload.is_empty() {
                row.extend(row![wait_event_type: "Workload", wait_event: workload]);
            }
        }
        row
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.id);
    }
}

impl Activities {
    /// A session of the engine's own is not `listed`.
    pub(crate) fn open(self: &Arc<Self>, id: i32, is_listed: bool) -> Arc<Activity> {
        let (connected, (statement, connection_state)) = (chrono::Utc::now().timestamp_micros(), Default::default());
        let activity = Arc::new(Activity {
            id,
            connected,
            statement,
            ending: Interrupt::default(),
            connection_state,
            all: self.clone(),
        });
        self.0.lock().extend(is_listed.then(|| (id, Arc::downgrade(&activity))));
        activity
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().len()
    }
}

impl Connections for Activities {
    fn rows(&self, caller: &Caller) -> Vec<Row> {
        // Copied first, because dropping the last hold on one takes the lock.
        let all: Vec<_> = self.0.lock().values().cloned().collect();
        all.iter().filter_map(Weak::upgrade).filter(|own| own.is_seen_by(caller)).map(|own| own.row(caller)).collect()
    }

    fn cancel(&self, caller: &Caller, id: i32, terminates: bool) -> Result<bool> {
        let found = self.0.lock().get(&id).cloned();
        match found.as_ref().and_then(Weak::upgrade) {
            Some(activity) if !activity.is_seen_by(caller) => {
                return Err(denied(if terminates {
                    "to end another role's session"
                } else {
                    "to cancel another role's query"
                }));
            }
            Some(activity) if terminates => {
                let error = SqlState::SHUTDOWN.error("terminating connection due to administrator command");
                activity.ending.raise_with(|| error.clone());
                activity.statement.lock().raise_with(|| error);
            }
            Some(activity) => activity.statement.lock().raise("user request"),
            None => return Ok(false),
        }
        Ok(true)
    }
}
