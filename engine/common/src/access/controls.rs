//! What is set on one schema, table or view. A column is known by the field id that it first had, or
//! in a view by its position, so that a rename changes nothing here.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tarn_storage::Dependency;

use super::{ADMINISTRATOR_ID, RoleId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Privilege {
    Insert,
    Select,
    Update,
    Delete,
    Truncate,
    /// Past versions, tags and branches, which hold what has been deleted or is not yet published.
    History,
    Usage,
    Create,
}

impl Privilege {
    pub const OF_TABLES: [Self; 6] =
        [Self::Insert, Self::Select, Self::Update, Self::Delete, Self::Truncate, Self::History];
    pub const OF_COLUMNS: [Self; 3] = [Self::Insert, Self::Select, Self::Update];
    pub const OF_SCHEMAS: [Self; 2] = [Self::Usage, Self::Create];

    pub fn word(self) -> &'static str {
        ["INSERT", "SELECT", "UPDATE", "DELETE", "TRUNCATE", "HISTORY", "USAGE", "CREATE"][self as usize]
    }

    /// As PostgreSQL's access lists have it.
    pub fn letter(self) -> char {
        ['a', 'r', 'w', 'd', 'D', 'h', 'U', 'C'][self as usize]
    }

    pub fn named(word: &str) -> Option<Self> {
        Self::OF_TABLES.into_iter().chain(Self::OF_SCHEMAS).find(|own| own.word().eq_ignore_ascii_case(word))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub role: RoleId,
    pub privilege: Privilege,
    /// `None` is all of them.
    pub column: Option<i32>,
}

/// An expression over a table's row, with what its names meant when it was written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Clause {
    pub sql: String,
    pub zone: String,
    pub table: String,
    /// Those of the table's columns that it uses.
    pub columns: Vec<(String, i32)>,
    /// For its subqueries, as a view has them. Each dependency comes with its identity.
    pub resolved_names: BTreeMap<String, String>,
    pub depends_on: Vec<(String, Dependency)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub roles: BTreeSet<RoleId>,
    /// `None` is all of them.
    pub command: Option<Privilege>,
    pub is_restrictive: bool,
    pub using: Option<Clause>,
    pub check: Option<Clause>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mask {
    pub roles: BTreeSet<RoleId>,
    /// For a mask on a tag, the id that stands in `value` for whichever column it covers.
    pub column: i32,
    pub value: Clause,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StatusKind {
    Stale,
    Blocked,
    Retired,
}

impl StatusKind {
    pub const ALL: [Self; 3] = [Self::Stale, Self::Blocked, Self::Retired];

    pub fn word(self) -> &'static str {
        ["stale", "blocked", "retired"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub standing: StatusKind,
    pub reason: String,
}

impl Status {
    pub fn of(&self, table: impl std::fmt::Display) -> String {
        format!("table {table} is {}: {}", self.standing.word(), self.reason)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Controls {
    pub owner: RoleId,
    pub grants: BTreeSet<Grant>,
    pub policies: BTreeMap<String, Policy>,
    /// `ENABLE ROW LEVEL SECURITY`
    pub stays_closed: bool,
    pub masks: BTreeMap<String, Mask>,
    /// Each with its column, or none for the table's own.
    pub tags: BTreeSet<(Option<i32>, String)>,
    pub status: Option<Status>,
}

impl Default for Controls {
    fn default() -> Self {
        Self::owned_by(ADMINISTRATOR_ID)
    }
}

impl Controls {
    pub fn owned_by(owner: RoleId) -> Self {
        let (grants, policies, stays_closed, masks, tags, status) = Default::default();
        Self { owner, grants, policies, stays_closed, masks, tags, status }
    }

    pub fn has_row_security(&self) -> bool {
        self.stays_closed || !self.policies.is_empty()
    }

    /// Each with its kind and name.
    pub fn clauses(&self) -> impl Iterator<Item = (&'static str, &String, &Clause)> {
        let policies = self.policies.iter().flat_map(|(name, policy)| {
            policy.using.iter().chain(&policy.check).map(move |clause| ("policy", name, clause))
        });
        policies.chain(self.masks.iter().map(|(name, mask)| ("mask", name, &mask.value)))
    }
}
