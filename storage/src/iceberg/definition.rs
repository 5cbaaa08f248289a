//! What `CREATE TABLE` asks for, and the first metadata that it becomes.

use crate::metadata::TableMetadata;
use crate::metadata::Transform;
use crate::{Result, Schema};

const FIRST_PARTITION_FIELD_ID: i32 = 1000;

#[derive(Clone, Debug)]
pub struct TableDefinition {
    pub schema: Schema,
    pub partitioned_by: Vec<PartitionTerm>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PartitionTerm {
    pub source_id: i32,
    pub transform: Transform,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SortTerm {
    pub source_id: i32,
    pub transform: Transform,
    pub descending: bool,
    pub nulls_first: bool,
}

impl TableDefinition {
    pub fn new(schema: Schema) -> Self {
        Self { schema, partitioned_by: Vec::new() }
    }

    pub(crate) fn into_metadata(self, table_uuid: String, location: String) -> Result<TableMetadata> {
        let mut metadata = TableMetadata {
            format_version: 2,
            table_uuid,
            location,
            last_column_id: self.schema.highest_id(),
            current_schema_id: self.schema.schema_id,
            schemas: vec![self.schema],
            last_partition_id: FIRST_PARTITION_FIELD_ID - 1,
            ..TableMetadata::default()
        };
        metadata.set_partitioning(&self.partitioned_by)?;
        metadata.set_sort_order(&[])?;
        Ok(metadata)
    }
}
