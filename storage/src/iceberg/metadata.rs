//! The table metadata file. Keys that we do not know survive a rewrite, in `other`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::partition::{PartitionSpec, SortOrder};
use crate::{Error, Result, Schema};

#[derive(Clone, Debug, Serialize, Deserialize)]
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
    #[serde(default)]
    pub snapshots: Vec<Snapshot>,
    #[serde(default)]
    pub refs: BTreeMap<String, Map<String, Json>>,
    #[serde(default)]
    pub snapshot_log: Vec<Json>,
    #[serde(default)]
    pub metadata_log: Vec<Json>,
    #[serde(flatten)]
    pub other: Map<String, Json>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Snapshot {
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
    pub schema_id: Option<i32>,
    #[serde(flatten)]
    pub other: Map<String, Json>,
}

impl TableMetadata {
    /// Parses a metadata file, and checks that its current ids refer to something.
    pub(crate) fn parse(location: &str, bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            #[serde(rename = "format-version")]
            number: u32,
        }
        if bytes.starts_with(&[0x1f, 0x8b]) {
            return Err(Error::Unsupported(format!("the compressed metadata file \"{location}\"")));
        }
        let damaged = |error| Error::corrupt(location, error);
        let version = serde_json::from_slice::<Version>(bytes).map_err(damaged)?.number;
        if !(1..=2).contains(&version) {
            return Err(Error::Unsupported(format!("Iceberg format version {version}, in \"{location}\",")));
        }
        let mut metadata: Self = serde_json::from_slice(bytes).map_err(damaged)?;
        metadata.current_snapshot_id = metadata.current_snapshot_id.filter(|id| *id != -1);
        if !metadata.schemas.iter().any(|schema| schema.schema_id == metadata.current_schema_id) {
            return Err(Error::corrupt(location, "its current schema is missing"));
        }
        if metadata.current_snapshot_id.is_some() && metadata.current_snapshot().is_none() {
            return Err(Error::corrupt(location, "its current snapshot is missing"));
        }
        Ok(metadata)
    }

    pub(crate) fn schema(&self) -> &Schema {
        let current = self.schemas.iter().find(|schema| schema.schema_id == self.current_schema_id);
        current.expect("checked when the metadata was parsed or built")
    }

    pub(crate) fn spec(&self, id: i32) -> Result<&PartitionSpec> {
        let spec = self.partition_specs.iter().find(|spec| spec.spec_id == id);
        spec.ok_or_else(|| Error::corrupt(&self.location, format!("partition spec {id} is missing")))
    }

    pub(crate) fn sort_order(&self) -> Option<&SortOrder> {
        self.sort_orders.iter().find(|order| order.order_id == self.default_sort_order_id)
    }

    pub(crate) fn current_snapshot(&self) -> Option<&Snapshot> {
        self.snapshots.iter().rev().find(|snapshot| Some(snapshot.snapshot_id) == self.current_snapshot_id)
    }
}
