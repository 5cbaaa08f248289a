//! A table's older snapshots, in segments beside its metadata file, so that a commit need not write them all again.
//!
//! In memory, the metadata has all of its snapshots and its whole log, and those of the archive come first. Its file has
//! only the later ones, and any that a tag or a branch names. So other engines see a valid table with a shorter history.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Snapshot, SnapshotLogEntry, Stamp, TableMetadata};
use crate::{Error, Result};

/// The property that holds a [`Listing`] as JSON. Other engines keep properties, and drop unknown members.
pub const ARCHIVE_KEY: &str = "tarn.archived-snapshots";
const SEGMENT_SNAPSHOTS: usize = 500;
/// So many of the latest are never archived.
const LISTED_SNAPSHOTS: usize = 1000;

#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    /// The oldest snapshot that is not archived. Whoever has expired it, has expired the archive too.
    before: i64,
    /// File names in the table's metadata folder, oldest first.
    pub segments: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Segment {
    /// `None` until it has a file.
    #[serde(skip)]
    pub name: Option<String>,
    pub snapshots: Vec<Arc<Snapshot>>,
    snapshot_log: Vec<SnapshotLogEntry>,
}

impl Segment {
    pub(crate) fn parse(name: &str, location: &str, bytes: &[u8]) -> Result<Self> {
        Stamp::Json.verify(location, bytes)?;
        let segment = serde_json::from_slice(bytes).map_err(|error| Error::corrupt(location, error))?;
        Ok(Self { name: Some(name.into()), ..segment })
    }
}

impl TableMetadata {
    /// How many snapshots and log entries are in the archive.
    pub(crate) fn archived(&self) -> (usize, usize) {
        let each = self.archive.iter().map(|segment| (segment.snapshots.len(), segment.snapshot_log.len()));
        each.fold((0, 0), |all, own| (all.0 + own.0, all.1 + own.1))
    }

    /// Of metadata as its file has it. `None` if there is no archive, or another engine has expired it.
    pub(crate) fn listing(&self) -> Option<Listing> {
        let listing: Listing = serde_json::from_str(self.properties.get(ARCHIVE_KEY)?).ok()?;
        let is_name = |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
        (self.snapshot(listing.before).is_some() && listing.segments.iter().all(is_name)).then_some(listing)
    }

    /// Puts the segments of its listing before what its file has.
    pub(crate) fn prepend(&mut self, archive: Vec<Arc<Segment>>) {
        let older = archive.iter().flat_map(|segment| &segment.snapshots);
        let ids: HashSet<_> = older.clone().map(|snapshot| snapshot.snapshot_id).collect();
        self.snapshots.retain(|snapshot| !ids.contains(&snapshot.snapshot_id));
        self.snapshots.splice(..0, older.cloned());
        self.snapshot_log.splice(..0, archive.iter().flat_map(|segment| &segment.snapshot_log).copied());
        self.archive = archive;
    }

    /// Also drops the log up to the last of them: a hole in it would make a time there read the version before.
    pub(crate) fn remove_snapshots(&mut self, expired: &HashSet<i64>) {
        let is_kept = |snapshot: &Arc<Snapshot>| !expired.contains(&snapshot.snapshot_id);
        self.snapshots.retain(is_kept);
        let last_gone = self.snapshot_log.iter().rposition(|entry| expired.contains(&entry.snapshot_id));
        let mut dropped = self.snapshot_log.drain(..last_gone.map_or(0, |position| position + 1)).len();
        for segment in &mut self.archive {
            let own = dropped.min(segment.snapshot_log.len());
            dropped -= own;
            if own > 0 || !segment.snapshots.iter().all(is_kept) {
                let snapshots = segment.snapshots.iter().filter(|snapshot| is_kept(snapshot)).cloned().collect();
                *segment = Segment { name: None, snapshots, snapshot_log: segment.snapshot_log[own..].into() }.into();
            }
        }
        self.archive.retain(|segment| !segment.snapshots.is_empty() || !segment.snapshot_log.is_empty());
        if self.snapshots.len() <= LISTED_SNAPSHOTS || self.archived().0 == self.snapshots.len() {
            self.archive.clear();
        }
    }

    /// Archives what is due, and lists the archive. `store` is given each new segment, and names its file.
    pub(crate) fn update_archive(&mut self, mut store: impl FnMut(Vec<u8>) -> Result<String>) -> Result<()> {
        let (mut archived, mut logged) = self.archived();
        while self.snapshots.len() - archived >= LISTED_SNAPSHOTS + SEGMENT_SNAPSHOTS {
            let snapshots = self.snapshots[archived..][..SEGMENT_SNAPSHOTS].to_vec();
            let newest = snapshots.iter().map(|snapshot| snapshot.timestamp_ms).max();
            let log = self.snapshot_log[logged..].iter().take_while(|entry| Some(entry.timestamp_ms) <= newest);
            let segment = Segment { name: None, snapshots, snapshot_log: log.copied().collect() };
            archived += SEGMENT_SNAPSHOTS;
            logged += segment.snapshot_log.len();
            self.archive.push(segment.into());
        }
        let failed = |error: serde_json::Error| Error::Invalid(format!("could not encode old snapshots: {error}"));
        for segment in self.archive.iter_mut().filter(|segment| segment.name.is_none()) {
            let members = serde_json::to_vec(segment).map_err(failed)?;
            let json = [format!("{{{},", Stamp::json_member()).as_bytes(), &members[1..]].concat();
            let name = Some(store(Stamp::Json.seal(json))?);
            *segment =
                Segment { name, snapshots: segment.snapshots.clone(), snapshot_log: segment.snapshot_log.clone() }
                    .into();
        }
        self.properties.remove(ARCHIVE_KEY);
        if !self.archive.is_empty() {
            let segments = self.archive.iter().filter_map(|segment| segment.name.clone()).collect();
            let listing = Listing { before: self.snapshots[archived].snapshot_id, segments };
            self.properties.insert(ARCHIVE_KEY.into(), serde_json::to_string(&listing).map_err(failed)?);
        }
        Ok(())
    }

    /// The snapshots that its file has.
    pub(super) fn listed_snapshots(&self) -> impl Iterator<Item = &Arc<Snapshot>> {
        let (older, later) = self.snapshots.split_at(self.archived().0);
        let mut named: HashSet<_> = self.refs.values().map(|reference| reference.snapshot_id).collect();
        let is_later = |id: &i64| later.iter().rev().any(|snapshot| snapshot.snapshot_id == *id);
        named.retain(|id| !older.is_empty() && !is_later(id));
        let older = if named.is_empty() { &[] } else { older };
        older.iter().filter(move |snapshot| named.contains(&snapshot.snapshot_id)).chain(later)
    }
}
