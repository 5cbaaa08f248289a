//! A statement's line in the log. Lines outlive the version that wrote them, so a field is only ever added.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tarn_binder::Pin;
use tarn_common::access::RoleId;
use tarn_sources::scan::Scanned;
use tarn_storage::{Name, View};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    #[default]
    Submitted,
    Planned,
    Running,
    Succeeded,
    Failed,
    Rejected,
    TimedOut,
    Cancelled,
}

impl State {
    pub(crate) fn word(self) -> &'static str {
        ["submitted", "planned", "running", "succeeded", "failed", "rejected", "timed_out", "cancelled"][self as usize]
    }

    pub(crate) fn has_ended(self) -> bool {
        self > Self::Running
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    pub id: String,
    pub state: State,
    /// Each with the name that it had.
    pub role: (RoleId, String),
    pub login: (RoleId, String),
    pub sql: String,
    /// In microseconds, as are the next two.
    pub started: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub queued: u64,
    pub elapsed: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub workload: String,
    #[serde(skip_serializing_if = "is_default")]
    pub route: Route,
    #[serde(skip_serializing_if = "is_default")]
    pub rollups: Vec<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub pins: Vec<Pin>,
    /// The ids of those that its own text uses, by a table's or view's name.
    #[serde(skip_serializing_if = "is_default")]
    pub columns: Vec<(Name, BTreeSet<i32>)>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub scanned: BTreeMap<String, Scanned>,
    pub rows: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub policies: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub digest: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub may_differ: Option<String>,
    /// Its code and its message.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<(String, String)>,
    /// For a query that can be replayed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moment: Option<ReplayContext>,
    /// For one that cannot, what it read.
    #[serde(skip_serializing_if = "is_default")]
    pub unpinned: Option<String>,
    /// Until it has ended, the process that runs it.
    #[serde(skip_serializing_if = "is_default")]
    pub process: Option<u64>,
}

/// How a statement was answered. Where no rollup was used, it says why.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Route {
    #[default]
    Scan,
    RollupsOff,
    NoRollupFits,
    Restricted,
    Rollup,
    StaleRollup,
    Cache,
    Federated,
    Cluster,
}

impl Route {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Scan | Self::RollupsOff | Self::NoRollupFits | Self::Restricted => "scan",
            Self::Rollup | Self::StaleRollup => "rollup",
            Self::Cache => "cache",
            Self::Federated => "federated",
            Self::Cluster => "cluster",
        }
    }

    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::Scan => "it has no aggregate that a rollup could answer, and no cached result",
            Self::RollupsOff => "tarn.rollups is off",
            Self::NoRollupFits => "no rollup fits its aggregate; EXPLAIN says why",
            Self::Restricted => "rows are hidden from its role, so no rollup can answer it",
            Self::Rollup => "a rollup has the same rows for less",
            Self::StaleRollup => "a rollup and the changes since have the same rows for less",
            Self::Cache => "the result cache had it for these very versions",
            Self::Federated => "it reads an attached database",
            Self::Cluster => "workers ran a part of it",
        }
    }
}

/// Its declared OID and modifier, and its text.
type LoggedParameter = (Option<(u32, i32)>, Option<String>);

/// What decides a query's answer, besides its text and its pins.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ReplayContext {
    #[serde(skip_serializing_if = "is_default")]
    pub parameters: Vec<LoggedParameter>,
    /// Those that were not at their defaults.
    #[serde(skip_serializing_if = "is_default")]
    pub settings: BTreeMap<String, String>,
    /// The start of its transaction and its own, in microseconds.
    pub started: (i64, i64),
    #[serde(skip_serializing_if = "is_default")]
    pub views: Vec<(Name, View)>,
    /// If policies were applied, the catalog's records that decided so.
    #[serde(skip_serializing_if = "is_default")]
    pub rules: BTreeMap<String, String>,
}

impl Record {
    pub(crate) fn bytes_scanned(&self) -> u64 {
        self.scanned.values().map(|own| own.bytes).fold(0, u64::saturating_add)
    }

    pub(crate) fn is_replayable(&self) -> bool {
        self.moment.is_some() && self.state == State::Succeeded
    }

    /// The last version of each table that it read.
    pub(crate) fn versions(&self) -> BTreeMap<String, &Pin> {
        self.pins.iter().map(|pin| (pin.table.to_string(), pin)).collect()
    }
}
