//! Turning a changed table into files: a snapshot for each changed branch, then the metadata file.
//! The catalog swap that publishes them is the transaction's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::cache::Decoded;
use super::changeset::Changeset;
use super::entry::{Entry, Status};
use super::history::{FIRST_ROWS_KEY, reference_since_key, schema_since_key};
use super::manifest_list::{self, ManifestFile};
use super::table::Version;
use super::{Meaning, Table, manifest_plan, manifest_writer, statistics, summary};
use crate::Result;
use crate::metadata::{MAIN, MetadataLogEntry, Snapshot, SnapshotLogEntry};
use crate::store::NewFiles;

impl Table {
    /// Gives the uncommitted changes their snapshots now, for a statement that needs to name them.
    pub async fn seal(&mut self) -> Result<()> {
        let mut new_files = NewFiles::default();
        self.add_snapshots(&mut new_files).await?;
        self.draft.files.extend(self.store().write_all(new_files).await?);
        Ok(())
    }

    /// As [`Self::seal`], with one more entry in the summary of this branch's snapshot, which it then
    /// gets even if no row has changed.
    pub async fn seal_noting(&mut self, note: (String, String)) -> Result<()> {
        self.changes_mut()?.note = Some(note);
        self.seal().await
    }

    async fn add_snapshots(&mut self, new_files: &mut NewFiles) -> Result<()> {
        for (branch, changes) in std::mem::take(&mut self.draft.changes) {
            let (snapshot, next_row_id) =
                self.with_version(Version::Branch(branch.clone())).next_snapshot(&changes, new_files).await?;
            self.draft.files.extend(changes.added.iter().map(|added| added.file.clone()));
            let added_rows = changes.added.iter().map(|added| added.entry.rows).sum();
            let are_all = branch == MAIN && snapshot.count("total-records") == Some(added_rows);
            let (schema, metadata) = (self.metadata.schema().clone(), Arc::make_mut(&mut self.metadata));
            statistics::record(&mut metadata.properties, &schema, &changes.added, are_all);
            (metadata.last_sequence_number, metadata.next_row_id) = (snapshot.sequence_number, next_row_id);
            metadata.set_head(&branch, snapshot.snapshot_id);
            metadata.snapshots.push(Arc::new(snapshot));
        }
        Ok(())
    }

    /// This version with `changes` made, and the table's next row id after it.
    async fn next_snapshot(&self, changes: &Changeset, new_files: &mut NewFiles) -> Result<(Snapshot, Option<i64>)> {
        self.settings()?.check_allow_writing()?;
        let (snapshot_id, sequence_number) = (rand::random_range(1..i64::MAX), self.metadata.last_sequence_number + 1);
        let (mut deleted, mut obsolete) = (Vec::new(), changes.dangling.clone());
        for (file, rows) in changes.deleted.values() {
            deleted.push((file, self.rows_to_record(file, rows, &mut obsolete).await?));
        }
        let own_deletes =
            changes.removed.values().flat_map(|file| &file.deletes).filter(|d| d.referenced_file.is_some());
        obsolete.extend(own_deletes.map(|deletes| deletes.id()));
        let added = changes.added.iter().map(|added| (*added.entry).clone());
        let added = added.chain(self.encode_deletes(&deleted, new_files)?).map(|file| Entry::added(snapshot_id, file));
        obsolete.extend(changes.removed.keys().map(|location| (location.clone(), None)));

        let (rewritten, kept) =
            manifest_plan::arrange(self, snapshot_id, added.collect(), &obsolete, changes.merges_manifests).await?;
        let mut manifests = Vec::new();
        for entries in &rewritten {
            let file =
                self.new_file("metadata", &format!("{}-m{}.avro", self.file_names().new_id(), manifests.len()))?;
            let (bytes, listed) =
                manifest_writer::encode(self, file.location.clone(), snapshot_id, sequence_number, entries)?;
            new_files.add(file, bytes);
            manifests.push(listed);
        }
        manifests.extend(kept);
        let first_row_id = self.has_lineage().then(|| self.metadata.next_row_id.unwrap_or(0));
        let next_row_id = first_row_id.map(|first| assign_row_ids(&mut manifests, first));

        let changed = rewritten.iter().flatten().filter(|entry| entry.status != Status::Existing);
        let mut summary = summary::of(self.snapshot().map(Arc::as_ref), changed, &manifests);
        summary.extend(describe(changes));
        // Some stores take only Iceberg's own form of the name, which has an attempt's number.
        let list = self.new_file("metadata", &format!("snap-{snapshot_id}-1-{}.avro", self.file_names().new_id()))?;
        let snapshot = Snapshot {
            snapshot_id,
            parent_snapshot_id: self.snapshot_id(),
            sequence_number,
            timestamp_ms: chrono::Utc::now().timestamp_millis(),
            manifest_list: list.location.clone(),
            summary,
            schema_id: Some(self.metadata.current_schema_id),
            first_row_id,
            added_rows: next_row_id.zip(first_row_id).map(|(next, first)| next - first),
            ..Snapshot::default()
        };
        new_files.add(list, manifest_list::encode(&snapshot, self.format_version(), &manifests)?);
        self.cache.insert(&snapshot.manifest_list, Decoded::List(manifests.into()));
        self.snapshot().iter().for_each(|parent| self.cache.forget(&parent.manifest_list));
        Ok((snapshot, next_row_id))
    }

    /// Becomes the table's next version, as of `timestamp_ms`. Gives the metadata files that fall
    /// off the end of its log. Unless it `needs_file`, its new location is only a name.
    pub(crate) async fn finish(
        &mut self,
        timestamp_ms: i64,
        needs_file: bool,
        new_files: &mut NewFiles,
    ) -> Result<Vec<String>> {
        self.add_snapshots(new_files).await?;
        let (committed, kept_versions) = (self.draft.committed.clone(), self.settings()?.metadata_log_entries);
        let (old, metadata) = (committed.as_deref(), Arc::make_mut(&mut self.metadata));
        metadata.last_updated_ms = timestamp_ms;
        // All that a transaction did becomes visible at one instant, in every table.
        let is_new = |snapshot: &Snapshot| snapshot.sequence_number > old.map_or(0, |old| old.last_sequence_number);
        for snapshot in metadata.snapshots.iter_mut().rev().take_while(|snapshot| is_new(snapshot)) {
            *snapshot = Arc::new(snapshot.stamped(timestamp_ms));
        }
        for name in metadata.refs.keys().filter(|name| *name != MAIN) {
            let mut last_old = metadata.head(name).map(|head| head.snapshot_id);
            while let Some(new) = last_old.and_then(|id| metadata.snapshot(id)).filter(|snapshot| is_new(snapshot)) {
                last_old = new.parent_snapshot_id;
            }
            if old.and_then(|old| old.refs.get(name)).is_none_or(|was| Some(was.snapshot_id) != last_old) {
                metadata.properties.insert(reference_since_key(name), timestamp_ms.to_string());
            }
        }
        let old_head = old.and_then(|old| old.current_snapshot_id);
        if let Some(snapshot_id) = metadata.current_snapshot_id.filter(|head| Some(*head) != old_head) {
            metadata.snapshot_log.push(SnapshotLogEntry { snapshot_id, timestamp_ms });
            metadata.properties.extend(old_head.is_none().then(|| (FIRST_ROWS_KEY.into(), timestamp_ms.to_string())));
        }
        if old.is_none_or(|old| old.current_schema_id != metadata.current_schema_id) {
            let times = metadata.properties.entry(schema_since_key(metadata.current_schema_id)).or_default();
            *times = format!("{times} {timestamp_ms}").trim_start().into();
        }
        metadata.metadata_log.extend(old.map(|old| MetadataLogEntry {
            metadata_file: crate::pointer::file_of(&self.metadata_location).into(),
            timestamp_ms: old.last_updated_ms,
        }));
        let forgotten = metadata.metadata_log.drain(..metadata.metadata_log.len().saturating_sub(kept_versions));
        let forgotten = forgotten.map(|entry| entry.metadata_file).collect();

        let version = old.and_then(|_| version_of(&self.metadata_location)).map_or(0, |version| version + 1);
        let name = self.file_names().new_metadata_file(version);
        if !needs_file {
            self.metadata_location = self.folder("metadata")?.join(&name).location();
            return Ok(Vec::new());
        }
        self.archive_old_snapshots(new_files)?;
        let file = self.new_file("metadata", &name)?;
        self.metadata_location.clone_from(&file.location);
        new_files.add(file, self.metadata.to_json()?);
        Ok(forgotten)
    }
}

/// Gives each data manifest that has none a range of row ids, and returns the next free id.
fn assign_row_ids(manifests: &mut [ManifestFile], mut next: i64) -> i64 {
    for manifest in manifests.iter_mut().filter(|listed| !listed.holds_deletes && listed.first_row_id.is_none()) {
        manifest.first_row_id = Some(next);
        next = next.saturating_add(manifest.live_rows().unwrap_or(0));
    }
    next
}

fn describe(changes: &Changeset) -> BTreeMap<String, String> {
    let loses_rows = !changes.removed.is_empty() || !changes.deleted.is_empty();
    let operation = match (changes.added.is_empty(), loses_rows) {
        (true, false) if changes.dangling.is_empty() && !changes.merges_manifests => "append",
        _ if changes.meaning == Meaning::Compaction => "replace",
        (_, false) => "append",
        (true, true) => "delete",
        (false, true) => "overwrite",
    };
    let mut entries = BTreeMap::from([("operation".into(), operation.into()), ("engine-name".into(), "tarn".into())]);
    if let Meaning::UpdatesBy(ids) = &changes.meaning {
        let ids: BTreeSet<_> = ids.iter().collect();
        entries.insert(summary::UPDATE_KEY.into(), serde_json::json!(ids).to_string());
    }
    entries.extend(changes.note.clone());
    entries
}

/// The number at the start of a metadata file's name.
fn version_of(location: &str) -> Option<u64> {
    location.rsplit('/').next()?.split('-').next()?.parse::<u32>().ok().map(u64::from)
}
