//! What the meaning of an expression depends on, beyond its own text.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::{Mutex, MutexGuard};
use tarn_common::access::{ADMINISTRATOR_ID, Caller, Rules};
use tarn_common::error::unsupported;

use super::SqlType;
use super::catalog::{Objects, Row};
use super::datetime::Zone;

#[derive(Clone)]
pub struct Context {
    pub zone: Zone,
    /// Within a view, the zone of whoever created it, which its literals are read in.
    pub literal_zone: Option<Zone>,
    /// The start of the transaction and of the statement, in microseconds.
    pub now: i64,
    pub statement_start: i64,
    pub objects: Arc<Objects>,
    /// Every setting, by its name in lower case.
    pub settings: Arc<BTreeMap<String, String>>,
    pub connection_id: i32,
    pub interrupt: tarn_common::interrupt::Interrupt,
    /// The type that each untyped parameter was first used as, by its name.
    pub inferred_parameters: Arc<Mutex<BTreeMap<String, SqlType>>>,
    /// Set once something is bound whose value the versions of tables do not decide.
    pub is_unrepeatable: Arc<AtomicBool>,
    pub cursors: Arc<[OpenCursor]>,
    pub assignments: Assignments,
    pub try_setting: TrySetting,
    pub notes: Arc<Mutex<Notes>>,
    pub notices: Notices,
    pub connections: Arc<dyn Connections>,
    pub last_query_id: Option<Arc<str>>,
}

/// What binding finds out about a statement, for the log.
#[derive(Clone, Copy, Default)]
pub struct Notes {
    /// Why another run on the same versions may give other rows.
    pub may_differ: Option<&'static str>,
    /// What it reads that has no version to come back to.
    pub unpinned: Option<&'static str>,
    pub asks_for_last_query: bool,
}

pub type Notices = Arc<Mutex<Vec<String>>>;

/// The connections of this process, as far as a caller may know of them.
pub trait Connections: Send + Sync {
    /// As `pg_stat_activity` has them.
    fn rows(&self, caller: &Caller) -> Vec<Row>;

    /// Stops its statement, and if it `terminates`, ends it too. False if there is no such connection.
    fn cancel(&self, caller: &Caller, id: i32, terminates: bool) -> tarn_common::Result<bool>;
}

pub struct OpenCursor {
    pub name: String,
    pub sql: Arc<str>,
    pub holds: bool,
}

/// What `SHOW` would give for a setting once it had that value, or were reset.
type TrySetting = Arc<dyn Fn(&str, Option<&str>) -> tarn_common::Result<String> + Send + Sync>;

/// A setting's name in lower case, its value, and whether that is local.
type Assignment = (String, Option<String>, bool);

/// What `set_config` does in one statement. It takes effect when the statement ends, so it is refused wherever the
/// statement itself could tell.
#[derive(Clone, Default)]
pub struct Assignments {
    made: Arc<Mutex<Option<Vec<Assignment>>>>,
    /// The settings that what was bound depends on, each with the number of `set_config` calls bound before its last use.
    uses: Arc<Mutex<BTreeMap<String, usize>>>,
    calls: Arc<AtomicUsize>,
}

impl Assignments {
    /// Stands for a setting whose name is not a constant.
    pub(crate) const ANY: &str = "";

    /// `None` unless the statement has a call of `set_config`.
    pub fn lock(&self) -> MutexGuard<'_, Option<Vec<Assignment>>> {
        self.made.lock()
    }

    pub fn note_use(&self, setting: &str) {
        self.uses.lock().insert(setting.to_lowercase(), self.calls.load(Ordering::Relaxed));
    }

    /// Gives the number of a call that is being bound.
    pub(crate) fn note_call(&self) -> usize {
        self.lock().get_or_insert_default();
        self.calls.fetch_add(1, Ordering::Relaxed)
    }

    /// A use that is written before the call comes first, unless the call is made again for another row.
    pub(crate) fn make(&self, call: usize, assignment: Assignment, is_change: bool) -> tarn_common::Result<()> {
        let name = assignment.0.as_str();
        let mut made = self.lock();
        let made = made.get_or_insert_default();
        let setting = if name == "session_authorization" { "role" } else { name };
        let last_use = [setting, Self::ANY].into_iter().filter_map(|own| self.uses.lock().get(own).copied()).max();
        let is_repeated = || made.iter().any(|(own, ..)| own == name);
        if is_change && last_use.is_some_and(|calls_before| calls_before > call || is_repeated()) {
            return Err(unsupported(format!("set_config of \"{name}\" in a statement that depends on it"))
                .with_hint("Set it in a statement of its own."));
        }
        made.push(assignment);
        Ok(())
    }
}

struct NoConnections;

impl Connections for NoConnections {
    fn rows(&self, _: &Caller) -> Vec<Row> {
        Vec::new()
    }

    fn cancel(&self, _: &Caller, _: i32, _: bool) -> tarn_common::Result<bool> {
        Ok(false)
    }
}

impl Context {
    /// With an empty catalog and no session, for what depends on neither.
    pub(crate) fn bare(zone: Zone) -> tarn_common::Result<Self> {
        let caller = Caller::new(Rules::parse(Default::default())?.into(), ADMINISTRATOR_ID);
        Ok(Self {
            zone,
            literal_zone: None,
            now: 0,
            statement_start: 0,
            objects: Objects::new(Arc::default(), caller, &[], |_| Err(unsupported("a type's name on a worker")))
                .into(),
            settings: Arc::default(),
            connection_id: 0,
            interrupt: Default::default(),
            inferred_parameters: Arc::default(),
            is_unrepeatable: Arc::default(),
            cursors: Arc::default(),
            assignments: Assignments::default(),
            try_setting: Arc::new(|_, _| Err(unsupported("set_config on a worker"))),
            notes: Arc::default(),
            notices: Arc::default(),
            connections: Arc::new(NoConnections),
            last_query_id: None,
        })
    }

    /// For binding the view's text.
    pub fn within(&self, view: &tarn_storage::View) -> tarn_common::Result<Self> {
        Ok(Self { literal_zone: view.zone.as_deref().map(Zone::parse).transpose()?, ..self.clone() })
    }

    pub fn caller(&self) -> &Caller {
        &self.objects.caller
    }

    pub fn note_may_differ(&self, reason: &'static str) {
        self.notes.lock().may_differ.get_or_insert(reason);
    }

    pub fn note_unpinned(&self, source: &'static str) {
        self.note_unrepeatable();
        self.notes.lock().unpinned.get_or_insert(source);
    }

    pub fn notice(&self, text: String) {
        let mut notices = self.notices.lock();
        if !notices.contains(&text) {
            notices.push(text);
        }
    }

    pub fn note_unrepeatable(&self) {
        self.is_unrepeatable.store(true, Ordering::Relaxed);
    }

    pub fn is_repeatable(&self) -> bool {
        !self.is_unrepeatable.load(Ordering::Relaxed)
    }
}
