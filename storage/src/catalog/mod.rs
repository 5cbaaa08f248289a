//! Names, and the metadata pointer that each stands for.

mod sqlite;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use sqlite::SqliteCatalog;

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub sql: String,
    pub columns: Vec<String>,
    /// What each unqualified name in `sql` meant when the view was created.
    pub resolved_names: BTreeMap<String, String>,
    /// The tables and views that `sql` names.
    pub depends_on: BTreeSet<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Relation {
    Table { metadata_location: String },
    View(View),
}

/// The whole catalog at one instant.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CatalogState {
    pub schemas: BTreeSet<String>,
    pub relations: BTreeMap<Name, Relation>,
}

impl CatalogState {
    /// The views that name `name` directly.
    pub fn dependents<'a>(&'a self, name: &'a Name) -> impl Iterator<Item = &'a Name> {
        self.relations.iter().filter_map(move |(candidate, relation)| {
            matches!(relation, Relation::View(view) if view.depends_on.contains(name)).then_some(candidate)
        })
    }
}

/// One step of a commit. It conflicts unless the catalog is as the step expects.
#[derive(Clone, Debug)]
pub enum Change {
    CreateSchema(String),
    /// The schema must be empty by this step.
    DropSchema(String),
    Create(Name, Relation),
    Replace {
        name: Name,
        old: Relation,
        new: Relation,
    },
    /// No view may depend on the relation by this step.
    Drop(Name),
}

#[must_use]
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Committed,
    /// Nothing changed. Read the catalog again before retrying.
    Conflicted,
    /// The changes may have been made. Delete nothing, and do not retry blindly.
    Unknown(String),
}
