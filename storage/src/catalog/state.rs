//! What a catalog holds at one instant, and the steps that change it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::External;
use crate::pointer::{Unavailable, uuid_in};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Name {
    pub schema: String,
    pub name: String,
}

impl Name {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub sql: String,
    pub columns: Vec<String>,
    /// What each unqualified name in `sql` meant when the view was created.
    pub resolved_names: BTreeMap<String, String>,
    pub depends_on: Vec<Dependency>,
    /// What stays the same when it is renamed or replaced. An old view may have none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// By a column's position from 1, or 0 for the view itself.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub comments: BTreeMap<usize, String>,
    /// The time zone that its literals are read in. An old view has none, and takes that of whoever queries it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub materialized: Option<Box<Materialized>>,
}

impl View {
    /// What grants are kept under: its id, or if it is materialized its table's UUID.
    pub fn identity(&self) -> &str {
        self.materialized.as_ref().map_or(&self.id, |own| &own.table_uuid)
    }

    /// Whether the two have one query, read in the same zone and schemas.
    pub fn has_text_of(&self, other: &Self) -> bool {
        self.sql == other.sql && self.zone == other.zone && self.resolved_names == other.resolved_names
    }
}

/// What a view has whose rows are kept, in the table of the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Materialized {
    /// Whether it is refreshed in the background.
    pub is_auto: bool,
    /// The time zone that fixes its query's meaning.
    pub zone: String,
    pub table_uuid: String,
}

/// A table or view as a view's text knows it, whatever has been renamed or added since.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dependency {
    /// Its name now.
    #[serde(flatten)]
    pub name: Name,
    /// Its name when the view was created, if that was another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Name>,
    /// Its columns then, each with its field id, or its position in a view.
    #[serde(default)]
    pub columns: Vec<(String, i32)>,
    /// The ids of those that the text uses.
    #[serde(default)]
    pub used: BTreeSet<i32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Relation {
    /// With a `rollup`, it holds the rows of that materialized view.
    Table {
        metadata_location: String,
        rollup: Option<Arc<View>>,
    },
    View(Box<View>),
}

impl Relation {
    pub(crate) fn metadata_location(&self) -> Option<&String> {
        if let Self::Table { metadata_location, .. } = self { Some(metadata_location) } else { None }
    }

    /// By where it was written, so it is only a hint.
    pub fn is_in_a_bucket(&self) -> bool {
        self.metadata_location().is_some_and(|location| location.contains("://") && !location.starts_with("file:"))
    }

    pub fn external(&self) -> Option<External<'_>> {
        External::parse(self.metadata_location()?)
    }

    /// What stays the same through a rename, a commit and a move of the warehouse, if anything does.
    pub fn identity(&self) -> Option<&str> {
        match self {
            Self::Table { metadata_location, .. } => {
                let uuid = self.external().map(|external| external.uuid).or(uuid_in(metadata_location));
                uuid.or(metadata_location.rsplit('/').nth(2))
            }
            Self::View(view) => Some(view.id.as_str()).filter(|id| !id.is_empty()),
        }
    }

    /// Of a view, materialized or not.
    pub fn definition(&self) -> Option<&View> {
        match self {
            Self::Table { rollup, .. } => rollup.as_deref(),
            Self::View(view) => Some(view),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DroppedTable {
    pub dropped_at_ms: i64,
    pub name: Name,
    pub metadata_location: String,
}

/// The whole catalog at one instant.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CatalogState {
    pub schemas: BTreeSet<String>,
    pub schema_comments: BTreeMap<String, String>,
    /// Shares its nodes with its clones, so that a commit does not copy every table's entry.
    pub relations: imbl::OrdMap<Name, Relation>,
    /// Oldest first.
    pub dropped: imbl::OrdSet<DroppedTable>,
    pub records: Records,
    /// Set if a REST catalog has failed to give a list, and so may have more tables or schemas.
    pub unlisted: Option<Unavailable>,
}

/// What the engine keeps in the catalog, such as roles and grants. Two transactions conflict over one key.
pub type Records = Arc<BTreeMap<String, String>>;

impl CatalogState {
    /// The name here of what `other` calls `name`. `None` if either lacks it.
    pub fn name_of(&self, other: &Self, name: &Name) -> Option<&Name> {
        let identity = other.relations.get(name)?.identity();
        // An old view has no id, and so is known only by its name.
        let others = self.relations.iter().filter(|_| identity.is_some());
        let mut candidates = self.relations.get_key_value(name).into_iter().chain(others);
        candidates.find(|(_, relation)| relation.identity() == identity).map(|(name, _)| name)
    }

    /// The views that name `name` directly, materialized or not.
    pub fn dependents<'a>(&'a self, name: &'a Name) -> impl Iterator<Item = (&'a Name, &'a View)> {
        let views = self.relations.iter().filter_map(|(candidate, relation)| Some((candidate, relation.definition()?)));
        views.filter(move |(_, view)| view.depends_on.iter().any(|needed| needed.name == *name))
    }

    /// Each materialized view's name, metadata location and definition.
    pub fn rollups(&self) -> impl Iterator<Item = (&Name, &String, &View)> {
        self.relations
            .iter()
            .filter_map(|(name, relation)| Some((name, relation.metadata_location()?, relation.definition()?)))
    }

    pub fn rollup(&self, name: &Name) -> Option<&View> {
        self.relations.get(name).filter(|relation| relation.metadata_location().is_some())?.definition()
    }

    /// Each table's name and metadata location.
    pub fn tables(&self) -> impl Iterator<Item = (&Name, &String)> {
        self.relations.iter().filter_map(|(name, relation)| Some((name, relation.metadata_location()?)))
    }

    /// As [`Self::tables`], without the external ones.
    pub fn own_tables(&self) -> impl Iterator<Item = (&Name, &String)> {
        self.tables().filter(|(_, location)| External::parse(location).is_none())
    }

    /// As [`Self::own_tables`], and then the dropped ones.
    pub(crate) fn stored_tables(&self) -> impl Iterator<Item = (&Name, &String)> {
        self.own_tables().chain(self.dropped.iter().map(|table| (&table.name, &table.metadata_location)))
    }
}

/// One step of a commit. It conflicts unless the catalog is as the step expects, and unless, after
/// all the steps, every relation has its schema and every view has what it depends on.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    CreateSchema(String),
    DropSchema(String),
    CommentOnSchema(String, Option<String>),
    /// `None` is no relation. With `new` equal to `old`, it only requires that nothing changed.
    Set {
        name: Name,
        old: Option<Relation>,
        new: Option<Relation>,
    },
    RememberDropped(DroppedTable),
    ForgetDropped(DroppedTable),
    Record {
        key: String,
        old: Option<String>,
        new: Option<String>,
    },
}

impl Change {
    /// Whether it drops or replaces a password's verifier, or another database's URL.
    pub(super) fn removes_a_secret(&self) -> bool {
        let Self::Record { key, old: old @ Some(_), new } = self else { return false };
        old != new && ["password/", "url/", "publisher/"].iter().any(|kind| key.starts_with(kind))
    }
}

#[must_use]
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Committed,
    /// Nothing changed. Read the catalog again before retrying.
    Conflicted,
    /// The changes may have been made. Delete nothing, and do not retry blindly.
    Unknown(String),
}
