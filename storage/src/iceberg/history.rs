//! Finding a past version of a table: by snapshot id, by tag or branch, or by time.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use super::Table;
use super::table::Version;
use crate::metadata::{ARCHIVE_KEY, MAIN, Reference, Snapshot, SnapshotLogEntry};
use crate::store::{NewFiles, Uncommitted};
use crate::{Error, Result};

/// The property that says when `main` got its first snapshot. Until then the table was empty.
pub(super) const FIRST_ROWS_KEY: &str = "tarn.first-snapshot-ms";
const REFERENCE_SINCE_PREFIX: &str = "tarn.reference-since-ms.";
const SCHEMA_SINCE_PREFIX: &str = "tarn.schema-since-ms.";

/// The property that lists the times when a schema became current, which Iceberg does not record.
pub(super) fn schema_since_key(schema_id: i32) -> String {
    format!("{SCHEMA_SINCE_PREFIX}{schema_id}")
}

/// The property that says when a tag or branch was made, or last moved other than by a commit to it.
pub(super) fn reference_since_key(name: &str) -> String {
    format!("{REFERENCE_SINCE_PREFIX}{name}")
}

pub(super) fn is_stamp(key: &str) -> bool {
    [FIRST_ROWS_KEY, ARCHIVE_KEY].contains(&key)
        || key.starts_with(REFERENCE_SINCE_PREFIX)
        || key.starts_with(SCHEMA_SINCE_PREFIX)
}

fn time_text(timestamp_ms: i64) -> String {
    let time = chrono::DateTime::from_timestamp_millis(timestamp_ms);
    time.map_or(timestamp_ms.to_string(), |time| time.format("%F %T%.3f+00").to_string())
}

impl Table {
    pub fn snapshots(&self) -> &[Arc<Snapshot>] {
        &self.metadata.snapshots
    }

    /// What `main` pointed to, and since when.
    pub fn history(&self) -> &[SnapshotLogEntry] {
        &self.metadata.snapshot_log
    }

    pub fn references(&self) -> &BTreeMap<String, Reference> {
        &self.metadata.refs
    }

    pub fn has_branch(&self, name: &str) -> bool {
        name == MAIN || self.references().get(name).is_some_and(Reference::is_branch)
    }

    /// This version's snapshot, then its parent and so on, as far as they are kept.
    pub fn ancestors(&self) -> impl Iterator<Item = &Arc<Snapshot>> {
        let mut earlier = self.snapshots().iter().rev();
        let by_id =
            LazyLock::new(|| HashMap::<_, _>::from_iter(self.snapshots().iter().map(|own| (own.snapshot_id, own))));
        // Writers list a parent before its children, so a short walk needs no index of a long history.
        let parent = move |child: &&Arc<Snapshot>| {
            let id = child.parent_snapshot_id?;
            earlier.find(|own| own.snapshot_id == id).or_else(|| by_id.get(&id).copied())
        };
        // The bound is for a damaged file whose parents form a loop.
        std::iter::successors(self.snapshot(), parent).take(self.snapshots().len())
    }

    pub(crate) fn reference_since_ms(&self, name: &str) -> Option<i64> {
        self.properties().get(&reference_since_key(name))?.parse().ok()
    }

    /// Whether this version has every commit of `earlier`.
    pub fn descends_from(&self, earlier: &Self) -> bool {
        let id = earlier.snapshot_id();
        id.is_none() || self.ancestors().any(|own| Some(own.snapshot_id) == id || own.parent_snapshot_id == id)
    }

    fn not_kept(&self, what: &str, oldest: Option<(i64, i64)>) -> Error {
        let oldest = oldest.map_or("it has no versions".into(), |(id, timestamp_ms)| {
            let id =
                self.metadata.snapshot(id).filter(|_| self.counts_versions()).map_or(id, |own| own.sequence_number);
            format!("the oldest version kept is {id}, from {}", time_text(timestamp_ms))
        });
        Error::NoSuchVersion(format!("table \"{}\" {what}; {oldest}", self.name))
    }

    pub(crate) fn at(&self, snapshot: Option<&Arc<Snapshot>>) -> Self {
        let schema_id = snapshot.and_then(|snapshot| snapshot.schema_id).unwrap_or(self.metadata.current_schema_id);
        self.with_version(Version::Past { snapshot: snapshot.cloned(), schema_id })
    }

    /// The table with no rows.
    pub fn before_first_version(&self) -> Self {
        self.at(None)
    }

    pub fn at_snapshot(&self, id: i64) -> Result<Self> {
        self.metadata.snapshot(id).map(|snapshot| self.at(Some(snapshot))).ok_or_else(|| {
            let oldest =
                self.snapshots().iter().min_by_key(|snapshot| (snapshot.sequence_number, snapshot.timestamp_ms));
            let what = format!("has no version {id}: it has expired, or never existed");
            self.not_kept(&what, oldest.map(|snapshot| (snapshot.snapshot_id, snapshot.timestamp_ms)))
        })
    }

    /// The version that had this [snapshot](Self::snapshot_id) and [schema](Self::schema).
    pub fn as_it_was(&self, snapshot_id: Option<i64>, schema_id: i32) -> Result<Self> {
        let snapshot = snapshot_id.map(|id| self.at_snapshot(id)).transpose()?.and_then(|own| own.snapshot().cloned());
        match self.metadata.schema_by_id(schema_id) {
            Some(_) => Ok(self.with_version(Version::Past { snapshot, schema_id })),
            None => Err(Error::NoSuchVersion(format!("table \"{}\" no longer has schema {schema_id}", self.name))),
        }
    }

    pub fn on_branch(&self, name: &str) -> Result<Self> {
        match self.has_branch(name) {
            true => Ok(self.with_version(Version::Branch(name.into()))),
            false => Err(Error::NoSuchVersion(format!("table \"{}\" has no branch \"{name}\"", self.name))),
        }
    }

    /// Whether it is in another format, whose users know a version by its sequence number.
    fn counts_versions(&self) -> bool {
        self.metadata.external.as_ref().is_some_and(|opened| !opened.is_iceberg())
    }

    fn id_of_number(&self, number: i64) -> Option<i64> {
        let mut snapshots = self.snapshots().iter().filter(|_| self.counts_versions());
        Some(snapshots.find(|snapshot| snapshot.sequence_number == number)?.snapshot_id)
    }

    /// A branch, a tag, or failing those a snapshot id.
    pub fn at_version(&self, name: &str) -> Result<Self> {
        match (self.references().get(name), name.parse()) {
            _ if self.has_branch(name) => self.on_branch(name),
            (Some(tag), _) => self.at_snapshot(tag.snapshot_id),
            (None, Ok(id)) => self.at_snapshot(self.id_of_number(id).unwrap_or(id)),
            _ => Err(Error::NoSuchVersion(format!("table \"{}\" has no tag or branch \"{name}\"", self.name))),
        }
    }

    /// What was committed to this version's branch at that time.
    pub fn at_time(&self, timestamp_ms: i64) -> Result<Self> {
        let stamp = |key: &str| self.properties().get(key)?.parse::<i64>().ok();
        let turns = self.metadata.schemas.iter().flat_map(|schema| {
            let times =
                self.properties().get(&schema_since_key(schema.schema_id)).into_iter().flat_map(|own| own.split(' '));
            times.filter_map(|since| Some((since.parse::<i64>().ok()?, schema.schema_id)))
        });
        let schema_then = turns.filter(|(since, _)| *since <= timestamp_ms).max();
        // Newest first.
        let heads: Vec<_> = match self.branch() {
            Some(MAIN) => self.history().iter().rev().map(|entry| (entry.snapshot_id, entry.timestamp_ms)).collect(),
            // Iceberg logs only `main`. Another branch's ancestors tell its past back to its last jump.
            branch => {
                let since = branch.and_then(|name| self.reference_since_ms(name)).unwrap_or(i64::MIN);
                self.ancestors().map(|snapshot| (snapshot.snapshot_id, snapshot.timestamp_ms.max(since))).collect()
            }
        };
        let is_before_rows =
            self.branch() == Some(MAIN) && stamp(FIRST_ROWS_KEY).is_some_and(|first| timestamp_ms < first);
        let was_empty = heads.is_empty() || is_before_rows;
        let snapshot = match heads.iter().find(|(_, since)| *since <= timestamp_ms) {
            Some((id, _)) => self.at_snapshot(*id)?.snapshot().cloned(),
            None if was_empty && schema_then.is_some() => None,
            None => {
                let what =
                    format!("has no version at {}: it has expired, or the table is newer", time_text(timestamp_ms));
                return Err(self.not_kept(&what, heads.last().copied()));
            }
        };
        // Another engine's change of columns shows only in its snapshots. On a tie, the last one counts.
        let by_snapshot = snapshot.as_ref().and_then(|snapshot| Some((snapshot.timestamp_ms, snapshot.schema_id?)));
        let schema_id = by_snapshot.into_iter().chain(schema_then).max_by_key(|(since, _)| *since).map(|(_, id)| id);
        Ok(self
            .with_version(Version::Past { snapshot, schema_id: schema_id.unwrap_or(self.metadata.current_schema_id) }))
    }
}

impl Table {
    pub(super) fn archive_old_snapshots(&mut self, new_files: &mut NewFiles) -> Result<()> {
        let folder = self.folder("metadata")?;
        let names = self.file_names();
        let store = self.store().clone();
        Arc::make_mut(&mut self.metadata).update_archive(|bytes| {
            let name = format!("{}.snapshots.json", names.new_id());
            new_files.add(Uncommitted::new(store.clone(), folder.join(&name).location(), None), bytes);
            Ok(name)
        })
    }

    /// The locations of the segments of its archive.
    pub(crate) fn archive_files(&self) -> Result<Vec<String>> {
        let folder = self.folder("metadata")?;
        Ok(self.metadata.archive.iter().filter_map(|own| Some(folder.join(own.name.as_ref()?).location())).collect())
    }

    /// The table as it was so many commits ago, with its properties then. `None` if that metadata file is no longer kept.
    pub async fn before_commits(&self, commits: usize) -> Result<Option<Self>> {
        let log = &self.metadata.metadata_log;
        let Some(entry) = log.len().checked_sub(commits).and_then(|position| log.get(position)) else {
            return Ok(None);
        };
        match Self::load(self.name.clone(), &entry.metadata_file, self.cache.clone()).await {
            Err(error) if error.is_missing() => Ok(None),
            earlier => Ok(Some(earlier?).filter(|earlier| earlier.uuid() == self.uuid())),
        }
    }
}
