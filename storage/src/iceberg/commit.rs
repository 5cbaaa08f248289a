//! Writing the metadata files of a commit. The catalog swap that publishes them is the warehouse's.

use std::collections::BTreeMap;

use serde_json::{Map, json};
use uuid::Uuid;

use super::manifest_list::{self, ManifestFile};
use super::metadata::{Snapshot, TableMetadata};
use super::{NewDataFile, Table, WriteOptions, manifest_writer};
use crate::{Error, Result};

/// Smaller manifests let the partition summaries skip more, and decode in parallel.
const FILES_PER_MANIFEST: usize = 2000;

/// New data files on their way into a table. Its manifests are written once, for all attempts.
pub(crate) struct Append {
    snapshot_id: i64,
    manifests: Vec<ManifestFile>,
    added_bytes: i64,
}

impl Append {
    /// Each file is noted in `written` before it is created, so that a failure can remove it.
    pub(crate) async fn write_manifests(
        table: &Table,
        files: &[NewDataFile],
        written: &mut Vec<String>,
    ) -> Result<Self> {
        let snapshot_id = rand::random_range(1..i64::MAX);
        let spec = table.metadata.spec(table.metadata.default_spec_id)?;
        let mut manifests = Vec::new();
        for files in files.chunks(FILES_PER_MANIFEST) {
            let location = table.new_location("metadata", &format!("{}-m{}.avro", Uuid::new_v4(), manifests.len()))?;
            let (bytes, listed) = manifest_writer::encode(location.clone(), table.schema(), spec, snapshot_id, files)?;
            written.push(location.clone());
            table.store().write_all(vec![(location, bytes)]).await?;
            manifests.push(listed);
        }
        Ok(Self { snapshot_id, manifests, added_bytes: files.iter().map(|file| file.size).sum() })
    }

    /// Writes the table's next version on top of `base`, and gives its metadata file's location.
    pub(crate) async fn write_version(&self, base: &Table, written: &mut Vec<String>) -> Result<String> {
        let mut metadata = TableMetadata::clone(&base.metadata);
        // History must run forwards even if the clock does not.
        metadata.last_updated_ms = chrono::Utc::now().timestamp_millis().max(base.metadata.last_updated_ms + 1);
        let mut files = Vec::new();
        if !self.manifests.is_empty() {
            files.push(self.add_snapshot(base, &mut metadata).await?);
        }
        if let Some(previous) = &base.metadata_location {
            metadata
                .metadata_log
                .push(json!({"metadata-file": previous, "timestamp-ms": base.metadata.last_updated_ms}));
            let kept = WriteOptions::from_properties(&metadata.properties)?.metadata_log_entries;
            metadata.metadata_log.drain(..metadata.metadata_log.len().saturating_sub(kept));
        }
        let version = base.metadata_location.as_deref().and_then(version_of).map_or(0, |version| version + 1);
        let location = base.new_location("metadata", &format!("{version:05}-{}.metadata.json", Uuid::new_v4()))?;
        let bytes = serde_json::to_vec(&metadata).map_err(|error| Error::Invalid(error.to_string()))?;
        files.push((location.clone(), bytes));
        written.extend(files.iter().map(|(location, _)| location.clone()));
        base.store().write_all(files).await?;
        Ok(location)
    }

    /// Makes the new snapshot current, and gives its manifest list to write.
    async fn add_snapshot(&self, base: &Table, metadata: &mut TableMetadata) -> Result<(String, Vec<u8>)> {
        let sequence_number = metadata.last_sequence_number + 1;
        let numbered = |manifest: &ManifestFile| ManifestFile {
            sequence_number,
            min_sequence_number: sequence_number,
            ..manifest.clone()
        };
        let mut manifests: Vec<_> = self.manifests.iter().map(numbered).collect();
        manifests.extend(base.manifest_list().await?.iter().cloned());
        let snapshot = Snapshot {
            snapshot_id: self.snapshot_id,
            parent_snapshot_id: metadata.current_snapshot_id,
            sequence_number,
            timestamp_ms: metadata.last_updated_ms,
            manifest_list: base
                .new_location("metadata", &format!("snap-{}-{}.avro", self.snapshot_id, Uuid::new_v4()))?,
            summary: self.summary(metadata.current_snapshot(), &manifests),
            schema_id: Some(metadata.current_schema_id),
            other: Map::new(),
        };
        let list = (snapshot.manifest_list.clone(), manifest_list::encode(&snapshot, &manifests)?);
        metadata.last_sequence_number = sequence_number;
        metadata.current_snapshot_id = Some(self.snapshot_id);
        metadata.snapshot_log.push(json!({"snapshot-id": self.snapshot_id, "timestamp-ms": snapshot.timestamp_ms}));
        metadata.snapshots.push(snapshot);
        let main = metadata.refs.entry("main".into()).or_default();
        main.extend([("snapshot-id".into(), json!(self.snapshot_id)), ("type".into(), json!("branch"))]);
        Ok(list)
    }

    fn summary(&self, parent: Option<&Snapshot>, all: &[ManifestFile]) -> BTreeMap<String, String> {
        let count = |manifests: &[ManifestFile], measure: fn(&ManifestFile) -> Option<i64>| {
            manifests.iter().filter(|manifest| !manifest.holds_deletes).map(measure).sum::<Option<i64>>()
        };
        let carried = |key: &str| parent.map_or(Some(0), |parent| parent.summary.get(key)?.parse::<i64>().ok());
        let counts = [
            ("added-data-files", count(&self.manifests, ManifestFile::live_files)),
            ("added-records", count(&self.manifests, ManifestFile::live_rows)),
            ("added-files-size", Some(self.added_bytes)),
            ("total-data-files", count(all, ManifestFile::live_files)),
            ("total-records", count(all, ManifestFile::live_rows)),
            ("total-files-size", carried("total-files-size").and_then(|size| size.checked_add(self.added_bytes))),
            ("total-delete-files", carried("total-delete-files")),
            ("total-position-deletes", carried("total-position-deletes")),
            ("total-equality-deletes", carried("total-equality-deletes")),
        ];
        let counts = counts.into_iter().filter_map(|(key, count)| Some((key.to_owned(), count?.to_string())));
        counts.chain([("operation".into(), "append".into()), ("engine-name".into(), "tarn".into())]).collect()
    }
}

/// The number at the start of a metadata file's name.
fn version_of(location: &str) -> Option<u64> {
    location.rsplit('/').next()?.split('-').next()?.parse::<u32>().ok().map(u64::from)
}
