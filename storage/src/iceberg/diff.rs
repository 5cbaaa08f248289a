//! The way from one version to another, a commit at a time, as the files whose rows differ.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::summary::UPDATE_KEY;
use super::{DataFile, Meaning, Positions, Table};
use crate::Result;

/// Two versions of a table, usually a snapshot and its parent.
#[derive(Clone)]
pub struct Step {
    pub before: Table,
    pub after: Table,
    /// The fields that tell which deleted and inserted rows are one updated row, if they are known.
    pub updates_by: Option<Vec<i32>>,
}

/// A row that is only copied from one file to another is on both sides.
#[derive(Default)]
pub struct FileDifference {
    pub gone: Vec<DataFile>,
    pub come: Vec<DataFile>,
}

impl Table {
    /// Leaves out compactions. Where history has been expired or rolled back, one step spans the gap.
    pub fn steps_since(&self, from: &Table) -> Vec<Step> {
        let shared: HashSet<_> = from.ancestors().map(|snapshot| snapshot.snapshot_id).collect();
        let mut path = Vec::new();
        for snapshot in self.ancestors() {
            path.push(snapshot);
            if shared.contains(&snapshot.snapshot_id) {
                break;
            }
        }
        let (mut before, mut steps) = (from.clone(), Vec::new());
        if from.changes().is_some() {
            let after = from.at(from.snapshot());
            steps.push(Step { before: std::mem::replace(&mut before, after.clone()), after, updates_by: None });
        }
        for snapshot in path.into_iter().rev().filter(|snapshot| Some(snapshot.snapshot_id) != from.snapshot_id()) {
            let (after, is_child) = (self.at(Some(snapshot)), snapshot.parent_snapshot_id == before.snapshot_id());
            let before = std::mem::replace(&mut before, after.clone());
            let key = snapshot.summary.get(UPDATE_KEY).filter(|_| is_child);
            if !is_child || snapshot.operation() != "replace" {
                steps.push(Step { before, after, updates_by: key.and_then(|ids| serde_json::from_str(ids).ok()) });
            }
        }
        if self.changes().is_some() || self.snapshot().is_none() {
            let meaning = self.changes().map(|changes| &changes.meaning);
            let updates_by = if let Some(Meaning::UpdatesBy(ids)) = meaning { Some(ids.clone()) } else { None };
            steps.push(Step { before, after: self.clone(), updates_by });
        }
        steps
    }
}

impl Step {
    pub async fn difference(&self) -> Result<FileDifference> {
        let (old, new) = (self.before.all_data_files().await?, self.after.all_data_files().await?);
        let mut unmatched: HashMap<_, _> = old.iter().map(|file| (file.location.as_str(), file)).collect();
        let mut difference = FileDifference::default();
        for file in new {
            match unmatched.remove(file.location.as_str()) {
                None => difference.come.push(file),
                Some(was) if was.deletes == file.deletes && was.masked == file.masked => {}
                Some(was) if was.equality_deletes().eq(file.equality_deletes()) => {
                    let (then, now) =
                        (self.before.deleted_positions(was).await?, self.after.deleted_positions(&file).await?);
                    difference.gone.extend(only(was, &*now - &*then));
                    difference.come.extend(only(&file, &*then - &*now));
                }
                Some(was) => {
                    difference.gone.push(was.clone());
                    difference.come.push(file);
                }
            }
        }
        difference.gone.extend(old.iter().filter(|file| unmatched.contains_key(file.location.as_str())).cloned());
        Ok(difference)
    }
}

/// `file` with all but `rows` masked.
pub(super) fn only(file: &DataFile, rows: Positions) -> Option<DataFile> {
    let mut masked = Positions::new();
    masked.insert_range(0..file.rows);
    (!rows.is_empty()).then(|| DataFile { masked: Some(Arc::new(masked - rows)), ..file.clone() })
}
