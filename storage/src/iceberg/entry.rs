//! What a manifest records of one data file or delete file.

use serde::{Deserialize, Serialize};

use crate::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Content {
    #[default]
    Data = 0,
    PositionDeletes = 1,
    EqualityDeletes = 2,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition {
    pub spec_id: i32,
    /// One for each field of the spec.
    pub values: Vec<Option<Value>>,
}

#[derive(Clone, Debug, Default)]
pub struct FileEntry {
    pub content: Content,
    pub location: String,
    pub format: String,
    pub partition: Partition,
    pub rows: i64,
    pub size: i64,
    pub columns: Vec<ColumnMetrics>,
    pub key_metadata: Option<Vec<u8>>,
    pub split_offsets: Option<Vec<i64>>,
    pub equality_ids: Option<Vec<i32>>,
    pub sort_order_id: Option<i32>,
    pub first_row_id: Option<i64>,
    /// The one data file that these position deletes are for.
    pub referenced_file: Option<String>,
    /// The offset and length of a deletion vector in its file.
    pub blob: Option<(i64, i64)>,
}

#[derive(Clone, Debug, Default)]
pub struct ColumnMetrics {
    pub field_id: i32,
    pub size: Option<i64>,
    pub values: Option<i64>,
    pub nulls: Option<i64>,
    pub nans: Option<i64>,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub status: Status,
    pub snapshot_id: i64,
    /// `None` in a new entry, which inherits both from its manifest.
    pub sequence_number: Option<i64>,
    pub file_sequence_number: Option<i64>,
    pub file: FileEntry,
}

impl Entry {
    pub(crate) fn added(snapshot_id: i64, file: FileEntry) -> Self {
        Self { status: Status::Added, snapshot_id, sequence_number: None, file_sequence_number: None, file }
    }
}

impl FileEntry {
    pub fn metrics(&self, field_id: i32) -> Option<&ColumnMetrics> {
        self.columns.iter().find(|column| column.field_id == field_id)
    }
}

/// The name, field id and key id of each map of statistics. A value's id follows its key's.
pub(super) const COUNT_MAPS: [(&str, i32, i32); 4] = [
    ("column_sizes", 108, 117),
    ("value_counts", 109, 119),
    ("null_value_counts", 110, 121),
    ("nan_value_counts", 137, 138),
];
pub(super) const BOUND_MAPS: [(&str, i32, i32); 2] = [("lower_bounds", 125, 126), ("upper_bounds", 128, 129)];
