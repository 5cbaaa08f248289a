//! Lets a compaction and a change of the same rows both commit, in either order.
//!
//! Whichever is later finds the changed rows in the compacted files by their values, and deletes them there. That needs
//! no record of where each row went, so it also serves a sort, and another engine's compaction. Rows that are equal in
//! every column cannot be told apart, and need not be.

use std::collections::HashMap;
use std::sync::Arc;

use super::diff::only;
use super::{DataFile, Meaning, Positions, Step, Table};
use crate::Result;

/// Writers wait while a compaction finds its deleted rows, so with more it is thrown away.
const MOST_CAUGHT_UP_ROWS: u64 = 1 << 20;

/// Rows that must be deleted from the files that they have moved to.
pub struct MovedRows {
    /// Every other row of these is masked.
    pub rows: Vec<DataFile>,
    pub now_in: Vec<DataFile>,
}

fn by_location(files: Vec<DataFile>) -> HashMap<String, DataFile> {
    files.into_iter().map(|file| (file.location.clone(), file)).collect()
}

impl Table {
    pub fn is_only_compacted(&self) -> bool {
        self.changes().is_some_and(|changes| changes.meaning == Meaning::Compaction)
    }

    /// Between its snapshot and that of `head`, oldest first. `None` unless it is an ancestor.
    pub fn compactions_until(&self, head: &Table) -> Option<Vec<Step>> {
        let mut steps = Vec::new();
        let mut line = head.ancestors().peekable();
        while let Some(snapshot) = line.next_if(|own| Some(own.snapshot_id) != self.snapshot_id()) {
            if snapshot.operation() == "replace" {
                steps.push(Step {
                    before: head.at(Some(line.peek()?)),
                    after: head.at(Some(snapshot)),
                    updates_by: None,
                });
            }
        }
        steps.reverse();
        line.next().map(|_| steps)
    }

    /// Gives up its changes to the files that a `compaction` has replaced. The caller must delete the rows that it gives.
    pub async fn follow(&mut self, compaction: &Step) -> Result<Option<MovedRows>> {
        let mut gone = by_location(compaction.before.all_data_files().await?);
        let mut now_in = compaction.after.all_data_files().await?;
        now_in.retain(|file| gone.remove(&file.location).is_none());
        let Some(changes) = self.changes().filter(|own| own.touched().any(|file| gone.contains_key(&file.location)))
        else {
            return Ok(None);
        };
        let mut rows = Vec::new();
        let mut wholly_removed = 0;
        for was in gone.values() {
            if let Some(file) = changes.removed.get(&was.location) {
                (file.deletes == was.deletes).then_some(()).ok_or_else(|| self.rows_changed())?;
                wholly_removed += 1;
                rows.push(was.clone());
            } else if let Some((file, positions)) = changes.deleted.get(&was.location) {
                self.check_are_live(file, positions, was).await?;
                rows.extend(only(was, Positions::clone(positions)));
            }
        }
        let changes = self.changes_mut()?;
        changes.removed.retain(|location, _| !gone.contains_key(location));
        changes.deleted.retain(|location, _| !gone.contains_key(location));
        if wholly_removed == gone.len() {
            changes.removed.extend(by_location(now_in));
            return Ok(None);
        }
        Ok(Some(MovedRows { rows, now_in }))
    }

    /// For a compaction: the rows that `head` has lost from the files that it replaces. It then replaces those files as
    /// they are there, and the caller must delete the rows.
    pub async fn catch_up_with(&mut self, head: &Table) -> Result<Option<MovedRows>> {
        let Some((changes, compactions)) = self.changes().cloned().zip(self.compactions_until(head)) else {
            return Ok(None);
        };
        let mut files = by_location(head.all_data_files().await?);
        if changes.removed.keys().any(|location| !files.contains_key(location)) {
            // The work has been done twice if another compaction took the file.
            for compaction in compactions {
                let before = by_location(compaction.before.all_data_files().await?);
                let after = by_location(compaction.after.all_data_files().await?);
                if changes.removed.keys().any(|own| before.contains_key(own) && !after.contains_key(own)) {
                    return Err(self.rows_changed());
                }
            }
        }
        let mut rows = Vec::new();
        let mut removed = Vec::new();
        for was in changes.removed.values() {
            let Some(now) = files.remove(&was.location) else {
                rows.push(was.clone());
                continue;
            };
            let before = self.deleted_positions(was).await?;
            let after = self.deleted_positions(&now).await?;
            if !now.equality_deletes().eq(was.equality_deletes()) || !before.is_subset(&after) {
                return Err(self.rows_changed());
            }
            rows.extend(only(was, &*after - &*before));
            removed.push((now.location.clone(), now));
        }
        if rows.iter().map(DataFile::unmasked_rows).sum::<u64>() > MOST_CAUGHT_UP_ROWS {
            return Err(self.rows_changed());
        }
        self.changes_mut()?.removed = removed.into_iter().collect();
        let now_in = self.uncommitted_files().await?;
        Ok((!rows.is_empty()).then_some(MovedRows { rows, now_in }))
    }

    /// Fails unless `now`, a later state of `file`, still has all of `rows`.
    pub(super) async fn check_are_live(&self, file: &DataFile, rows: &Arc<Positions>, now: &DataFile) -> Result<()> {
        let are_live =
            now.equality_deletes().eq(file.equality_deletes()) && self.deleted_positions(now).await?.is_disjoint(rows);
        if are_live { Ok(()) } else { Err(self.rows_changed()) }
    }
}
