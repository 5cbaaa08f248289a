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
use crate::metadata::{MAIN, Reference, Snapshot, TableMetadata};
use crate::{Error, Result};

impl Table {
    pub(super) fn conflict(&self, what: &str) -> Error {
        Error::Conflict(format!("could not serialize access to \"{}\": {what}", self.name))
    }

    pub(super) fn rows_changed(&self) -> Error {
        self.conflict("rows that this transaction changes were changed or moved meanwhile")
    }

    /// The snapshots that it has gained since `earlier`, newest first.
    fn gained_since(&self, earlier: &Self) -> impl Iterator<Item = &Arc<Snapshot>> {
        let last = earlier.metadata.last_sequence_number;
        self.snapshots().iter().rev().take_while(move |snapshot| snapshot.sequence_number > last)
    }

    /// Whether the only difference from `earlier` is commits on its branches, or an expiry. It may err only by saying no.
    pub(crate) fn has_only_grown_since(&self, earlier: &Self) -> bool {
        let definition = |table: &Self| {
            let own = &table.metadata;
            let rules = own.properties.iter().filter(|(key, _)| !is_stamp(key) && !key.starts_with(DISTINCT_PREFIX));
            let ids = [own.current_schema_id, own.last_column_id, own.default_spec_id, own.default_sort_order_id];
            let rules = Vec::from_iter(rules.map(|(key, value)| (key.clone(), value.clone())));
            (own.table_uuid.clone(), own.location.clone(), own.format_version, ids, rules)
        };
        let parents: HashMap<_, _> =
            self.gained_since(earlier).map(|snapshot| (snapshot.snapshot_id, snapshot.parent_snapshot_id)).collect();
        let has_grown = |(name, now): (&String, &Reference)| {
            let line = std::iter::successors(Some(now.snapshot_id), |id| *parents.get(id)?).take(parents.len() + 1);
            earlier.references().get(name).is_some_and(|then| {
                line.last() == Some(then.snapshot_id)
                    && *now == Reference { snapshot_id: now.snapshot_id, ..then.clone() }
            })
        };
        definition(self) == definition(earlier)
            && self.metadata.schema() == earlier.metadata.schema()
            && self.references().len() == earlier.references().len()
            && self.references().iter().all(has_grown)
    }

    /// Whether it has the same rows and definition as `earlier`, for which it can therefore stand.
    pub(crate) fn was_only_compacted_since(&self, earlier: &Self) -> bool {
        self.gained_since(earlier).all(|snapshot| snapshot.operation() == "replace")
            && self.has_only_grown_since(earlier)
    }

    /// Its edits on top of `latest`, if that has only been compacted.
    fn edited_on(&self, latest: &Table) -> Option<Table> {
        let base = Table { metadata: self.draft.committed.clone()?, ..self.clone() };
        // Snapshots of its own would have the same sequence numbers as those.
        (latest.was_only_compacted_since(&base) && self.gained_since(&base).next().is_none()).then_some(())?;
        let (own, newer) = (&self.metadata, &latest.metadata);
        let mut metadata = TableMetadata {
            last_sequence_number: newer.last_sequence_number,
            last_updated_ms: newer.last_updated_ms,
            next_row_id: newer.next_row_id.or(own.next_row_id),
            snapshots: newer.snapshots.clone(),
            snapshot_log: newer.snapshot_log.clone(),
            metadata_log: newer.metadata_log.clone(),
            archive: newer.archive.clone(),
            other: newer.other.clone(),
            ..TableMetadata::clone(own)
        };
        for (name, now) in &newer.refs {
            if own.refs.get(name).is_some_and(|reference| Some(reference) == base.references().get(name)) {
                metadata.set_head(name, now.snapshot_id);
            }
        }
        metadata.refs.keys().all(|name| metadata.head(name).is_some()).then_some(())?;
        Some(Table { metadata: metadata.into(), ..latest.clone() })
    }

    /// `latest` may have the uncommitted changes of others, which it keeps. Also gives the branches to which both sides
    /// added rows, whose keys may now clash.
    pub(crate) async fn rebased(&self, mut latest: Table) -> Result<(Table, Vec<String>)> {
        if latest.metadata.table_uuid != self.metadata.table_uuid {
            return Err(self.conflict("it was replaced meanwhile"));
        }
        if self.is_edited() {
            latest = self.edited_on(&latest).ok_or_else(|| self.conflict("it was changed meanwhile"))?;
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
            let version = Version::Branch(branch.clone());
            let base = Table { draft: Draft::default(), ..self.with_version(version.clone()) };
            let head = latest.with_version(version);
            let mut changes = changes.clone();
            let has_moved = base.snapshot_id() != head.snapshot_id();
            if has_moved || head.has_uncommitted_rows() {
                let may_have_new_rows =
                    !head.added_files().is_empty() || has_moved && head.may_have_gained_rows_since(base.snapshot_id());
                base.check(&head, Arc::make_mut(&mut changes), may_have_new_rows).await?;
                let adds_rows = !changes.added.is_empty() && changes.meaning != Meaning::Compaction;
                contested.extend((may_have_new_rows && adds_rows).then(|| branch.clone()));
            }
            let merged = head.changes().map_or(changes.clone(), |others| others.with(&changes).into());
            rebased.draft.changes.insert(branch.clone(), merged);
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
        let changed = || self.rows_changed();
        for file in changes.removed.values() {
            files
                .get(file.location.as_str())
                .filter(|now| now.deletes == file.deletes && now.masked.is_none())
                .ok_or_else(changed)?;
        }
        for (file, rows) in changes.deleted.values_mut().filter(|(file, _)| file.is_committed()) {
            let now = *files.get(file.location.as_str()).ok_or_else(changed)?;
            self.check_are_live(file, rows, now).await?;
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
