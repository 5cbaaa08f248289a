//! What `CREATE TABLE` asks for, and the first metadata that it becomes.

use std::collections::BTreeMap;

use serde_json::Map;

use super::metadata::TableMetadata;
use super::partition::{Direction, NullOrder, PartitionField, PartitionSpec, SortField, SortOrder};
use super::{Transform, TransformedColumn, WriteOptions};
use crate::{Error, Result, Schema};

const FIRST_PARTITION_FIELD_ID: i32 = 1000;

#[derive(Clone, Debug)]
pub struct TableDefinition {
    pub schema: Schema,
    pub partitioned_by: Vec<PartitionTerm>,
    pub sorted_by: Vec<SortTerm>,
    pub properties: BTreeMap<String, String>,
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
        Self { schema, partitioned_by: Vec::new(), sorted_by: Vec::new(), properties: BTreeMap::new() }
    }

    pub(crate) fn into_metadata(self, table_uuid: String, location: String) -> Result<TableMetadata> {
        WriteOptions::validate(&self.properties, &self.schema)?;
        let (spec, order) = (self.partition_spec()?, self.sort_order()?);
        Ok(TableMetadata {
            format_version: 2,
            table_uuid,
            location,
            last_sequence_number: 0,
            last_updated_ms: chrono::Utc::now().timestamp_millis(),
            last_column_id: self.schema.highest_id(),
            current_schema_id: self.schema.schema_id,
            schemas: vec![self.schema],
            default_spec_id: spec.spec_id,
            last_partition_id: FIRST_PARTITION_FIELD_ID - 1 + spec.fields.len() as i32,
            partition_specs: vec![spec],
            default_sort_order_id: order.order_id,
            sort_orders: vec![order],
            properties: self.properties,
            current_snapshot_id: None,
            snapshots: Vec::new(),
            refs: BTreeMap::new(),
            snapshot_log: Vec::new(),
            metadata_log: Vec::new(),
            other: Map::new(),
        })
    }

    fn partition_spec(&self) -> Result<PartitionSpec> {
        let is_time =
            |t: &Transform| matches!(t, Transform::Year | Transform::Month | Transform::Day | Transform::Hour);
        let mut fields: Vec<PartitionField> = Vec::new();
        for (PartitionTerm { source_id, transform }, field_id) in
            self.partitioned_by.iter().zip(FIRST_PARTITION_FIELD_ID..)
        {
            TransformedColumn::new(&self.schema, *source_id, transform)?;
            let column = self.schema.locate(*source_id).map_or("", |(_, field)| &field.name);
            // Other engines refuse to load a spec with such a pair.
            let mut same_column = fields.iter().filter(|field| field.source_id == *source_id);
            if let Some(earlier) =
                same_column.find(|f| f.transform == *transform || is_time(&f.transform) && is_time(transform))
            {
                return Err(Error::Invalid(format!(
                    "partitioning column \"{column}\" by both {} and {transform} is redundant",
                    earlier.transform
                )));
            }
            let mut name = match transform {
                Transform::Identity => column.to_owned(),
                Transform::Bucket(_) => format!("{column}_bucket"),
                Transform::Truncate(_) => format!("{column}_trunc"),
                Transform::Void => format!("{column}_null"),
                other => format!("{column}_{other}"),
            };
            let is_column = |name: &str| self.schema.fields.iter().any(|field| field.name == name);
            while *transform != Transform::Identity && (is_column(&name) || fields.iter().any(|f| f.name == name)) {
                name = format!("{name}_{field_id}");
            }
            fields.push(PartitionField {
                source_id: *source_id,
                field_id,
                name,
                transform: transform.clone(),
                other: Map::new(),
            });
        }
        Ok(PartitionSpec { spec_id: 0, fields, other: Map::new() })
    }

    fn sort_order(&self) -> Result<SortOrder> {
        let fields = self.sorted_by.iter().map(|term| {
            TransformedColumn::new(&self.schema, term.source_id, &term.transform)?;
            Ok(SortField {
                source_id: term.source_id,
                transform: term.transform.clone(),
                direction: if term.descending { Direction::Desc } else { Direction::Asc },
                null_order: if term.nulls_first { NullOrder::NullsFirst } else { NullOrder::NullsLast },
                other: Map::new(),
            })
        });
        let fields: Vec<_> = fields.collect::<Result<_>>()?;
        // Order 0 is reserved for "unsorted".
        Ok(SortOrder { order_id: i32::from(!fields.is_empty()), fields, other: Map::new() })
    }
}
