//! Rewriting a table's files for another place.
//!
//! Iceberg's paths are absolute, and other engines follow them as they are written. So a copy is a table of its own only
//! once every path in its metadata, manifest lists, manifests and delete files is its own.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use apache_avro::types::Value as Avro;
use bytes::Bytes;
use serde_json::Value as Json;

use super::avro_rewrite::{field, rewrite};
use super::deletes::position_file::{self, PATH_FIELD_ID};
use super::deletes::puffin;
use super::entry::BOUND_MAPS;
use crate::metadata::{ARCHIVE_KEY, STATISTICS_KEYS, Snapshot, Stamp, TableMetadata};
use crate::store::Place;
use crate::{Result, Store};

/// With these, other engines would write outside the table's folder.
const PATH_PROPERTIES: [&str; 4] =
    ["write.data.path", "write.metadata.path", "write.object-storage.path", "write.folder-storage.path"];

/// What changes about a file as it is rewritten, and others record.
#[derive(Clone, Copy)]
pub(crate) struct Rewritten {
    pub size: u64,
    /// Of a position delete file, in which repeats become one.
    pub rows: Option<u64>,
}

#[derive(Clone)]
pub(crate) struct Relocation {
    store: Store,
    target: Place,
    /// By their new locations. A file must be here before one that names it is rewritten.
    pub rewritten: HashMap<String, Rewritten>,
}

impl Relocation {
    pub(crate) fn new(store: Store, target: Place) -> Self {
        Self { store, target, rewritten: HashMap::new() }
    }

    /// `None` for what is outside the warehouse.
    pub(crate) fn new_place(&self, location: &str) -> Option<Place> {
        let place = self.store.place(location).ok()?;
        let inside = place.under(self.store.root()).filter(|rest| !rest.split('/').any(|part| part == ".."))?;
        Some(self.target.join(inside))
    }

    /// A file that is outside is one that no snapshot needs, and gets a name that nothing has. An engine that purges a
    /// table removes even those.
    fn new_location(&self, location: &str) -> String {
        let nowhere =
            || self.target.join(&format!("gone/{:016x}", twox_hash::XxHash64::oneshot(0, location.as_bytes())));
        self.new_place(location).unwrap_or_else(nowhere).location()
    }

    /// Gives what has changed about the file that it names.
    fn move_field(&self, record: &mut Avro, id: i32) -> Option<Rewritten> {
        let Avro::String(location) = field(record, id)? else { return None };
        *location = self.new_location(location);
        self.rewritten.get(location).copied()
    }

    fn move_json(&self, location: Option<&mut Json>) {
        if let Some(Json::String(location)) = location {
            *location = self.new_location(location);
        }
    }

    /// Also gives its number of rows.
    pub(crate) fn position_file(&self, location: &str, bytes: Bytes) -> Result<(Vec<u8>, u64)> {
        let deleted = position_file::decode(location, bytes, None)?;
        let mut moved = Vec::from_iter(deleted.iter().map(|(file, rows)| (self.new_location(file), rows)));
        moved.sort_by(|a, b| a.0.cmp(&b.0));
        let moved = Vec::from_iter(moved.iter().map(|(file, rows)| (file.as_str(), &***rows)));
        Ok((position_file::encode(&moved)?, deleted.values().map(|rows| rows.len()).sum()))
    }

    /// Its blobs stay where they are.
    pub(crate) fn puffin(&self, location: &str, bytes: &[u8]) -> Result<Vec<u8>> {
        Stamp::Puffin.verify(location, bytes)?;
        let (body, mut blobs) = puffin::split(location, bytes)?;
        blobs.iter_mut().for_each(|blob| self.move_json(blob.pointer_mut("/properties/referenced-data-file")));
        Ok(puffin::with_footer(body, &blobs))
    }

    pub(crate) fn manifest(&self, location: &str, bytes: &[u8]) -> Result<Vec<u8>> {
        rewrite(location, bytes, |entry| {
            let Some(file) = field(entry, 2) else { return };
            self.move_field(file, 143);
            self.move_path_bounds(file);
            let Some(Rewritten { size, rows }) = self.move_field(file, 100) else { return };
            set(file, 104, size);
            if let Some(rows) = rows {
                set(file, 103, rows);
                // Only the first row group starts where it did.
                if let Some(Avro::Array(offsets)) = field(file, 132) {
                    offsets.truncate(1);
                }
            }
        })
    }

    /// Readers match a position delete file to data files by its bounds on their paths. Only a single path is kept.
    fn move_path_bounds(&self, file: &mut Avro) {
        let [lower, upper] = BOUND_MAPS.map(|(_, map_id, key_id)| {
            let Avro::Array(items) = field(file, map_id)? else { return None };
            let position =
                items.iter_mut().position(|item| matches!(field(item, key_id), Some(Avro::Int(PATH_FIELD_ID))))?;
            let mut item = items.remove(position);
            let Avro::Bytes(bound) = field(&mut item, key_id + 1)? else { return None };
            let path = String::from_utf8(bound.clone()).ok()?;
            *bound = self.new_location(&path).into_bytes();
            Some((path, item))
        });
        let Some((lower, upper)) = lower.zip(upper).filter(|(lower, upper)| lower.0 == upper.0) else { return };
        for ((_, map_id, _), (_, item)) in BOUND_MAPS.into_iter().zip([lower, upper]) {
            if let Some(Avro::Array(items)) = field(file, map_id) {
                items.push(item);
            }
        }
    }

    pub(crate) fn manifest_list(&self, location: &str, bytes: &[u8]) -> Result<Vec<u8>> {
        rewrite(location, bytes, |manifest| {
            if let Some(Rewritten { size, .. }) = self.move_field(manifest, 500) {
                set(manifest, 501, size);
            }
        })
    }

    /// The earlier metadata files are left behind, and it lists the archived snapshots itself.
    pub(crate) fn metadata(&self, original: &TableMetadata) -> Result<Vec<u8>> {
        let mut metadata = original.clone();
        metadata.location = self.new_location(&original.location).trim_end_matches('/').into();
        metadata.metadata_log.clear();
        metadata.archive.clear();
        metadata.properties.retain(|key, _| !PATH_PROPERTIES.contains(&key.as_str()) && key != ARCHIVE_KEY);
        for snapshot in &mut metadata.snapshots {
            let manifest_list = self.new_location(&snapshot.manifest_list);
            *snapshot = Arc::new(Snapshot { manifest_list, json: OnceLock::new(), ..Snapshot::clone(snapshot) });
        }
        for key in STATISTICS_KEYS {
            let files = metadata.other.get_mut(key).and_then(Json::as_array_mut).into_iter().flatten();
            files.for_each(|file| self.move_json(file.get_mut("statistics-path")));
        }
        metadata.to_json()
    }
}

fn set(record: &mut Avro, id: i32, number: u64) {
    if let Some(Avro::Long(value)) = field(record, id) {
        *value = number as i64;
    }
}
