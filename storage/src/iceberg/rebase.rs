//! Moving a transaction's row changes on top of what others have committed since it began.
//!
//! This may err only by reporting a conflict. Missing one would lose an update, or bring a deleted
//! row back.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::changeset::Changeset;
use super::history::is_stamp;
use super::table::{Draft, Version};
use super::{DISTINCT_PREFIX, DataFile, Meaning, Table};
use crate::metadata::MAIN;
use crate::{Error, Result};

impl Table {
    fn conflict(&self, what: &str) -> Error {
        Error::Conflict(format!("could not serialize access to \"{}\": {what}", self.name))
    }

    /// Also gives the branches to which both sides added rows, whose keys may now clash.
    pub(crate) async fn rebased(&self, latest: Table) -> Result<(Table, Vec<String>)> {
        if latest.metadata.table_uuid != self.metadata.table_uuid {
            return Err(self.conflict("it was replaced meanwhile"));
        }
        if self.is_edited() {
            return Err(self.conflict("it was changed meanwhile"));
        }
        let rules = |table: &Table| {
            let is_rule = |key: &str| key.starts_with("tarn.") && !is_stamp(key) && !key.starts_with(DISTINCT_PREFIX);
            let ours = table.properties().iter().filter(|(key, _)| is_rule(key));
            (
                table.metadata.current_schema_id,
                table.format_version(),
                ours.map(|(k, v)| (k.clone(), v.clone())).collect(),
            )
        };
        let (before, now): ((_, _, Vec<_>), _) = (rules(self), rules(&latest));
        if before != now {
            return Err(self.conflict("its columns or constraints were changed meanwhile"));
        }
        let (mut rebased, mut contested) = (latest.clone(), Vec::new());
        for (branch, changes) in &self.draft.changes {
            if branch != MAIN && !latest.has_branch(branch) {
                return Err(self.conflict(&format!("its branch \"{branch}\" was dropped meanwhile")));
            }
            let on_branch = |table: &Table| Table {
                draft: Draft::default(),
                ..table.with_version(Version::Branch(branch.clone()))
            };
            let (base, head, mut changes) = (on_branch(self), on_branch(&latest), changes.clone());
            if base.snapshot_id() != head.snapshot_id() {
                let may_have_new_rows = head.may_have_gained_rows_since(base.snapshot_id());
                base.check(&head, Arc::make_mut(&mut changes), may_have_new_rows).await?;
                let adds_rows = !changes.added.is_empty() && changes.meaning != Meaning::Compaction;
                contested.extend((may_have_new_rows && adds_rows).then(|| branch.clone()));
            }
            rebased.draft.changes.insert(branch.clone(), changes);
        }
        Ok((rebased, contested))
    }

    fn may_have_gained_rows_since(&self, base: Option<i64>) -> bool {
        for snapshot in self.ancestors() {
            if !matches!(snapshot.operation(), "replace" | "delete") {
                return true;
            }
            if snapshot.parent_snapshot_id == base {
                return false;
            }
        }
        true
    }

    /// Checks `changes`, made on this version, against `head`, and notes the deletes that their
    /// files have there.
    async fn check(&self, head: &Table, changes: &mut Changeset, may_have_new_rows: bool) -> Result<()> {
        // What applied to nothing may apply again after a restore, and can wait for another day.
        changes.dangling.clear();
        let needs_same_rows = changes.depends_on_all_rows && may_have_new_rows;
        if !needs_same_rows && changes.touched().next().is_none() {
            return Ok(());
        }
        let files = head.all_data_files().await?;
        let files: HashMap<&str, &DataFile> = files.iter().map(|file| (file.location.as_str(), file)).collect();
        let changed = || self.conflict("rows that this transaction changes were changed or moved meanwhile");
        for file in changes.removed.values() {
            files.get(file.location.as_str()).filter(|now| now.deletes == file.deletes).ok_or_else(changed)?;
        }
        for (file, rows) in changes.deleted.values_mut().filter(|(file, _)| file.is_committed()) {
            let now = *files.get(file.location.as_str()).ok_or_else(changed)?;
            if !now.equality_deletes().eq(file.equality_deletes())
                || !head.deleted_positions(now).await?.is_disjoint(rows)
            {
                return Err(changed());
            }
            *file = now.clone();
        }
        if needs_same_rows {
            let known: HashSet<_> = self.all_data_files().await?.into_iter().map(|file| file.location).collect();
            if files.keys().any(|location| !known.contains(*location)) {
                return Err(self.conflict("rows that this transaction depends on were added meanwhile"));
            }
        }
        Ok(())
    }
}
