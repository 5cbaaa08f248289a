//! The versions that a statement was bound to, so that it can be bound to them again.

use serde::{Deserialize, Serialize};
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_storage::{Name, Relation, Table};

use super::Environment;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    /// As it was called then.
    pub table: Name,
    pub uuid: String,
    pub snapshot: Option<i64>,
    pub schema: i32,
    /// The text of its `AS OF`. With the next, it tells two uses of one table apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_of: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_policy: bool,
    /// Whether `tarn.as_of` or `tarn.branch` chose it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_by_setting: bool,
}

impl Environment {
    pub(crate) fn note_version(&self, table: &Table, as_of: Option<String>, is_by_setting: bool) {
        if table.has_uncommitted_rows() || table.is_edited() {
            self.context.notes.lock().unpinned.get_or_insert("its transaction's own changes");
        } else if table.name().schema == tarn_storage::TEMPORARY_SCHEMA {
            self.context.notes.lock().unpinned.get_or_insert("a temporary table");
        }
        let pin = Pin {
            table: table.name().clone(),
            uuid: table.uuid().to_owned(),
            snapshot: table.snapshot_id(),
            schema: table.schema().schema_id,
            as_of,
            is_for_policy: self.is_for_policy,
            is_by_setting,
        };
        let mut sources = self.sources.lock();
        sources.tables.push(table.clone());
        if !sources.pins.contains(&pin) {
            sources.pins.push(pin);
        }
    }

    /// `None` unless the statement is replayed.
    pub(crate) fn pin_of(&self, name: &Name, as_of: Option<&String>) -> Result<Option<&Pin>> {
        let Some(pins) = &self.read_view.pins else { return Ok(None) };
        let is_it =
            |pin: &&Pin| pin.table == *name && pin.as_of.as_ref() == as_of && pin.is_for_policy == self.is_for_policy;
        match pins.iter().find(is_it) {
            Some(pin) => Ok(Some(pin)),
            None => fail!(WRONG_STATE, "the log does not say which version of {name} the query read"),
        }
    }

    /// What stays the same through a rename: a table's UUID, or a view's id.
    pub fn identity_of(&self, name: &Name) -> Result<String> {
        match self.context.objects.state.relations.get(name) {
            Some(Relation::View(view)) => Ok(view.id.clone()),
            // Its owner must be able to drop it when it no longer opens.
            Some(relation) if let Some(external) = relation.external() => Ok(external.uuid.to_owned()),
            _ => Ok(self.load_table(name)?.uuid().to_owned()),
        }
    }

    /// The name of the table or view of this identity, which was once called `then`.
    pub fn name_of(&self, identity: &str, then: &Name) -> Result<Name> {
        // An old view has no id, and so is known only by its name.
        let others = self.context.objects.state.relations.keys().filter(|_| !identity.is_empty());
        match [then].into_iter().chain(others).find(|name| self.identity_of(name).is_ok_and(|own| own == identity)) {
            Some(name) => Ok(name.clone()),
            None => self
                .context
                .interrupt
                .check()
                .and_then(|()| fail!(UNKNOWN_TABLE, "relation \"{then}\" has been dropped")),
        }
    }
}
