//! Iceberg's table metadata file. Keys that we do not know survive a rewrite, in `other`.

mod archive;
mod early_forms;
mod partition;
mod stamp;
mod transform;

use std::any::Any;
use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

pub use archive::ARCHIVE_KEY;
pub(crate) use archive::Segment;
pub(crate) use partition::*;
pub(crate) use stamp::{Stamp, resembles};
pub use transform::Transform;

use crate::schema::UNKNOWN_TYPE;
use crate::{Error, Result, Schema};

pub const MAIN: &str = "main";
/// The keys under which the metadata lists statistics files, each of which is for one snapshot.
pub(crate) const STATISTICS_KEYS: [&str; 2] = ["statistics", "partition-statistics"];
/// About what one takes in memory.
pub(crate) const SNAPSHOT_BYTES: usize = 2048;
/// Of a metadata file, a manifest list or a manifest.
pub(crate) const MOST_EXPANDED_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct TableMetadata {
    pub format_version: u8,
    pub table_uuid: String,
    pub location: String,
    #[serde(default)]
    pub last_sequence_number: i64,
    pub last_updated_ms: i64,
    pub last_column_id: i32,
    pub schemas: Vec<Schema>,
    pub current_schema_id: i32,
    pub partition_specs: Vec<PartitionSpec>,
    pub default_spec_id: i32,
    pub last_partition_id: i32,
    pub sort_orders: Vec<SortOrder>,
    pub default_sort_order_id: i32,
    #[serde(default)]
    pub properties: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub current_snapshot_id: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_row_id: Option<i64>,
    #[serde(default, skip_serializing)]
    pub snapshots: Vec<Arc<Snapshot>>,
    #[serde(default)]
    pub refs: BTreeMap<String, Reference>,
    #[serde(default, skip_serializing)]
    pub snapshot_log: Vec<SnapshotLogEntry>,
    #[serde(default)]
    pub metadata_log: Vec<MetadataLogEntry>,
    #[serde(flatten)]
    pub other: Map<String, Json>,
    /// The first of its snapshots and of its log.
    #[serde(skip)]
    pub archive: Vec<Arc<Segment>>,
    #[serde(skip)]
    pub external: Option<Arc<dyn Foreign>>,
}

/// What the reader of another engine's table keeps with its metadata.
pub(crate) trait Foreign: Any + std::fmt::Debug + Send + Sync {
    /// A guess, beside what the snapshots take.
    fn memory_bytes(&self) -> usize;

    /// Whether its metadata is Iceberg's own.
    fn is_iceberg(&self) -> bool;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    pub snapshot_id: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    #[serde(default)]
    pub sequence_number: i64,
    pub timestamp_ms: i64,
    pub manifest_list: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub summary: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) schema_id: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_row_id: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) added_rows: Option<i64>,
    #[serde(flatten)]
    pub(crate) other: Map<String, Json>,
    /// Every commit writes the latest snapshots again, so each is encoded only once.
    #[serde(skip)]
    pub(crate) json: OnceLock<Vec<u8>>,
}

/// A tag or a branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Reference {
    pub snapshot_id: i64,
    #[serde(rename = "type")]
    pub kind: ReferenceKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_ref_age_ms: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_snapshots_to_keep: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_snapshot_age_ms: Option<i64>,
    #[serde(flatten)]
    pub(crate) other: Map<String, Json>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReferenceKind {
    Branch,
    Tag,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SnapshotLogEntry {
    pub snapshot_id: i64,
    pub timestamp_ms: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct MetadataLogEntry {
    pub metadata_file: String,
    pub timestamp_ms: i64,
}

impl Snapshot {
    pub fn operation(&self) -> &str {
        self.summary.get("operation").map_or("", String::as_str)
    }

    pub(crate) fn count(&self, key: &str) -> Option<i64> {
        self.summary.get(key)?.parse().ok()
    }

    pub(crate) fn stamped(&self, timestamp_ms: i64) -> Self {
        Self { timestamp_ms, json: OnceLock::new(), ..self.clone() }
    }
}

impl Reference {
    pub(crate) fn new(kind: ReferenceKind, snapshot_id: i64) -> Self {
        let (max_ref_age_ms, min_snapshots_to_keep, max_snapshot_age_ms, other) = Default::default();
        Self { snapshot_id, kind, max_ref_age_ms, min_snapshots_to_keep, max_snapshot_age_ms, other }
    }

    pub fn is_branch(&self) -> bool {
        self.kind == ReferenceKind::Branch
    }
}

impl TableMetadata {
    /// Parses a metadata file, and checks that its current ids refer to something.
    pub(crate) fn parse(location: &str, bytes: &[u8]) -> Result<Self> {
        if bytes.starts_with(&[0x1f, 0x8b]) {
            let mut plain = Vec::new();
            let unzipped =
                flate2::read::MultiGzDecoder::new(bytes).take(MOST_EXPANDED_BYTES + 1).read_to_end(&mut plain);
            return match unzipped.map_err(|error| Error::corrupt(location, error))? as u64 {
                ..=MOST_EXPANDED_BYTES => Self::parse_json(location, &plain),
                _ => Err(Error::expands_too_far(location)),
            };
        }
        Self::parse_json(location, bytes)
    }

    fn parse_json(location: &str, bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            #[serde(rename = "format-version")]
            number: u32,
        }
        Stamp::Json.verify(location, bytes)?;
        let (damaged, parsed) = (|error| Error::corrupt(location, error), serde_json::from_slice::<Self>(bytes));
        let version = match &parsed {
            Ok(metadata) => metadata.format_version.into(),
            Err(_) => serde_json::from_slice::<Version>(bytes).map_err(damaged)?.number,
        };
        if !(1..=3).contains(&version) {
            return Err(Error::Unsupported(format!("Iceberg format version {version}, in \"{location}\",")));
        }
        let parsed = parsed.or_else(|error| match serde_json::from_slice(bytes) {
            Ok(mut early) if version == 1 => {
                early_forms::complete_version_1(&mut early);
                serde_json::from_value(early.into())
            }
            _ => Err(error),
        });
        let mut metadata = parsed.map_err(|error| match version {
            _ if error.to_string().starts_with(UNKNOWN_TYPE) => {
                Error::Unsupported(format!("a column's type in \"{location}\" ({error})"))
            }
            1 => Error::Unsupported(format!("the early form of Iceberg version 1 in \"{location}\" ({error})")),
            _ => damaged(error),
        })?;
        metadata.other.shift_remove(Stamp::KEY);
        metadata.apply_name_mapping();
        metadata.current_snapshot_id = metadata.current_snapshot_id.filter(|id| *id != -1);
        if !metadata.schemas.iter().any(|schema| schema.schema_id == metadata.current_schema_id) {
            return Err(Error::corrupt(location, "its current schema is missing"));
        }
        metadata.current_snapshot_id.into_iter().for_each(|head| metadata.set_head(MAIN, head));
        if let Some(name) = metadata.refs.keys().find(|name| metadata.head(name).is_none()) {
            return Err(Error::corrupt(location, format!("the snapshot of \"{name}\" is missing")));
        }
        Ok(metadata)
    }

    pub(crate) fn to_json(&self) -> Result<Vec<u8>> {
        let failed = |error: serde_json::Error| Error::Invalid(format!("could not encode table metadata: {error}"));
        let members = serde_json::to_vec(self).map_err(failed)?;
        let mut json = format!("{{{},", Stamp::json_member()).into_bytes();
        json.extend_from_slice(&members[1..members.len() - 1]);
        json.extend(br#","snapshot-log":"#);
        serde_json::to_writer(&mut json, &self.snapshot_log[self.archived().1..]).map_err(failed)?;
        json.extend(br#","snapshots":["#);
        for (position, snapshot) in self.listed_snapshots().enumerate() {
            if snapshot.json.get().is_none() {
                let _ = snapshot.json.set(serde_json::to_vec(snapshot).map_err(failed)?);
            }
            json.extend((position > 0).then_some(b','));
            json.extend_from_slice(snapshot.json.wait());
        }
        json.extend(b"]}");
        Ok(Stamp::Json.seal(json))
    }

    /// A guess, for the cache.
    pub(crate) fn memory_bytes(&self) -> usize {
        let fields: usize = self.schemas.iter().map(|schema| schema.fields.len()).sum();
        self.external.as_ref().map_or(0, |opened| opened.memory_bytes())
            + SNAPSHOT_BYTES * (self.snapshots.len() - self.archived().0)
            + 24 * self.snapshots.len()
            + 256 * (fields + self.metadata_log.len() + self.properties.len())
    }

    pub(crate) fn schema_by_id(&self, id: i32) -> Option<&Schema> {
        self.schemas.iter().find(|schema| schema.schema_id == id)
    }

    pub(crate) fn schema(&self) -> &Schema {
        self.schema_by_id(self.current_schema_id).expect("checked when the metadata was parsed or built")
    }

    pub(crate) fn spec(&self, id: i32) -> Result<&PartitionSpec> {
        let spec = self.partition_specs.iter().find(|spec| spec.spec_id == id);
        spec.ok_or_else(|| Error::corrupt(&self.location, format!("partition spec {id} is missing")))
    }

    pub(crate) fn sort_order(&self) -> Option<&SortOrder> {
        self.sort_orders.iter().find(|order| order.order_id == self.default_sort_order_id)
    }

    pub(crate) fn snapshot(&self, id: i64) -> Option<&Arc<Snapshot>> {
        self.snapshots.iter().rev().find(|snapshot| snapshot.snapshot_id == id)
    }

    /// The snapshot of a tag or a branch.
    pub(crate) fn head(&self, name: &str) -> Option<&Arc<Snapshot>> {
        self.snapshot(self.refs.get(name)?.snapshot_id)
    }

    pub(crate) fn set_head(&mut self, branch: &str, snapshot_id: i64) {
        let new = Reference::new(ReferenceKind::Branch, snapshot_id);
        self.refs.entry(branch.to_owned()).or_insert(new).snapshot_id = snapshot_id;
        if branch == MAIN {
            self.current_snapshot_id = Some(snapshot_id);
        }
    }
}
