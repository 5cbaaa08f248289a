//! What the meaning of an expression depends on, beyond its own text.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::SqlType;
use super::catalog::{Objects, Row};
use super::datetime::Zone;
use crate::access::{ADMINISTRATOR_ID, Caller, Rules};

#[derive(Clone)]
pub(crate) struct Context {
    pub zone: Zone,
    /// The start of the transaction and of the statement, in microseconds.
    pub now: i64,
    pub statement_start: i64,
    pub objects: Arc<Objects>,
    /// Every setting, by its name in lower case.
    pub settings: Arc<BTreeMap<String, String>>,
    pub connection_id: i32,
    pub interrupt: crate::interrupt::Interrupt,
    /// The type that each untyped parameter was first used as, by its name.
    pub inferred_parameters: Arc<Mutex<BTreeMap<String, SqlType>>>,
    /// Set once something is bound whose value the versions of tables do not decide.
    pub is_unrepeatable: Arc<AtomicBool>,
    pub cursors: Arc<[OpenCursor]>,
    pub assignments: Assignments,
    pub notes: Arc<Mutex<Notes>>,
    pub notices: Notices,
    pub connections: Arc<dyn Connections>,
    pub last_query_id: Option<Arc<str>>,
}

/// What binding finds out about a statement, for the log.
#[derive(Clone, Copy, Default)]
pub(crate) struct Notes {
    /// Why another run on the same versions may give other rows.
    pub may_differ: Option<&'static str>,
    /// What it reads that has no version to come back to.
    pub unpinned: Option<&'static str>,
    pub asks_for_last_query: bool,
}

pub(crate) type Notices = Arc<Mutex<Vec<String>>>;

/// The connections of this process, as far as a caller may know of them.
pub(crate) trait Connections: Send + Sync {
    /// As `pg_stat_activity` has them.
    fn rows(&self, caller: &Caller) -> Vec<Row>;

    /// False if there is no such connection.
    fn cancel(&self, caller: &Caller, id: i32) -> crate::Result<bool>;
}

pub(crate) struct OpenCursor {
    pub name: String,
    pub sql: Arc<str>,
    pub holds: bool,
}

/// What `set_config` has been called with: a name, a value, and whether it is local. `None` unless the
/// statement has such a call.
pub(crate) type Assignments = Arc<Mutex<Option<Vec<(String, Option<String>, bool)>>>>;

struct Nobody;

impl Connections for Nobody {
    fn rows(&self, _: &Caller) -> Vec<Row> {
        Vec::new()
    }

    fn cancel(&self, _: &Caller, _: i32) -> crate::Result<bool> {
        Ok(false)
    }
}

impl Context {
    /// With an empty catalog and no session, for what depends on neither.
    pub(super) fn bare(zone: Zone) -> crate::Result<Self> {
        let caller = Caller::new(Rules::parse(Default::default())?.into(), ADMINISTRATOR_ID);
        Ok(Self {
            zone,
            now: 0,
            statement_start: 0,
            objects: Objects::new(Arc::default(), caller, &[], |_| {
                Err(crate::error::unsupported("a type's name on a worker"))
            })
            .into(),
            settings: Arc::default(),
            connection_id: 0,
            interrupt: Default::default(),
            inferred_parameters: Arc::default(),
            is_unrepeatable: Arc::default(),
            cursors: Arc::default(),
            assignments: Arc::default(),
            notes: Arc::default(),
            notices: Arc::default(),
            connections: Arc::new(Nobody),
            last_query_id: None,
        })
    }

    pub(crate) fn caller(&self) -> &Caller {
        &self.objects.caller
    }

    pub(crate) fn note_may_differ(&self, reason: &'static str) {
        self.notes.lock().may_differ.get_or_insert(reason);
    }

    pub(crate) fn note_unpinned(&self, source: &'static str) {
        self.note_unrepeatable();
        self.notes.lock().unpinned.get_or_insert(source);
    }

    pub(crate) fn notice(&self, text: String) {
        let mut notices = self.notices.lock();
        if !notices.contains(&text) {
            notices.push(text);
        }
    }

    pub(crate) fn note_unrepeatable(&self) {
        self.is_unrepeatable.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_repeatable(&self) -> bool {
        !self.is_unrepeatable.load(Ordering::Relaxed)
    }
}
