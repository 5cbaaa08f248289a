//! Changing a table's columns, partitioning, order and properties. None of it touches a data file.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Map;

use super::{PartitionTerm, Properties, SortTerm, Table};
use crate::metadata::TableMetadata;
use crate::metadata::{Direction, NullOrder, PartitionField, PartitionSpec, SortField, SortOrder};
use crate::metadata::{Transform, TransformedColumn};
use crate::{Error, Field, Result, Schema};

impl TableMetadata {
    pub(super) fn set_partitioning(&mut self, terms: &[PartitionTerm]) -> Result<()> {
        let is_time =
            |t: &Transform| matches!(t, Transform::Year | Transform::Month | Transform::Day | Transform::Hour);
        let (schema, mut fields) = (self.schema().clone(), Vec::<PartitionField>::new());
        for PartitionTerm { source_id, transform } in terms {
            TransformedColumn::new(&schema, *source_id, transform)?;
            let column = schema.locate(*source_id).map_or("", |(_, field)| &field.name);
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
            let known = || self.partition_specs.iter().rev().flat_map(|spec| &spec.fields).chain(&fields);
            if let Some(same) = known().find(|f| f.source_id == *source_id && f.transform == *transform) {
                fields.push(same.clone());
                continue;
            }
            let field_id = self.last_partition_id + 1;
            let mut name = match transform {
                Transform::Identity => column.to_owned(),
                Transform::Bucket(_) => format!("{column}_bucket"),
                Transform::Truncate(_) => format!("{column}_trunc"),
                Transform::Void => format!("{column}_null"),
                other => format!("{column}_{other}"),
            };
            let is_column = |name: &str| schema.fields.iter().any(|field| field.name == name);
            while *transform != Transform::Identity && is_column(&name) || known().any(|field| field.name == name) {
                name = format!("{name}_{field_id}");
            }
            self.last_partition_id = field_id;
            let transform = transform.clone();
            fields.push(PartitionField { source_id: *source_id, field_id, name, transform, other: Map::new() });
        }
        let ids = |fields: &[PartitionField]| fields.iter().map(|field| field.field_id).collect::<Vec<_>>();
        let same = self.partition_specs.iter().find(|spec| ids(&spec.fields) == ids(&fields)).map(|spec| spec.spec_id);
        let spec_id = self.partition_specs.iter().map(|spec| spec.spec_id + 1).max().unwrap_or(0);
        self.partition_specs.extend(same.is_none().then_some(PartitionSpec { spec_id, fields, other: Map::new() }));
        self.default_spec_id = same.unwrap_or(spec_id);
        Ok(())
    }

    /// Other engines refuse a partition field that has the name of a column which it is not.
    fn rename_partition_fields(&mut self) {
        let columns = self.schema().fields.clone();
        for field in self.partition_specs.iter_mut().flat_map(|spec| &mut spec.fields) {
            match columns.iter().find(|column| column.id == field.source_id && field.transform == Transform::Identity) {
                Some(column) => field.name.clone_from(&column.name),
                None => {
                    while columns.iter().any(|column| column.name == field.name) {
                        field.name = format!("{}_{}", field.name, field.field_id);
                    }
                }
            }
        }
    }

    pub(super) fn set_sort_order(&mut self, terms: &[SortTerm]) -> Result<()> {
        let fields = terms.iter().map(|term| {
            TransformedColumn::new(self.schema(), term.source_id, &term.transform)?;
            Ok(SortField {
                source_id: term.source_id,
                transform: term.transform.clone(),
                direction: if term.descending { Direction::Desc } else { Direction::Asc },
                null_order: if term.nulls_first { NullOrder::NullsFirst } else { NullOrder::NullsLast },
                other: Map::new(),
            })
        });
        let fields: Vec<_> = fields.collect::<Result<_>>()?;
        let same = self.sort_orders.iter().find(|order| order.fields == fields).map(|order| order.order_id);
        // Order 0 is reserved for "unsorted".
        let highest = self.sort_orders.iter().map(|order| order.order_id).max().unwrap_or(0);
        let order_id = if fields.is_empty() { 0 } else { highest + 1 };
        self.sort_orders.extend(same.is_none().then_some(SortOrder { order_id, fields, other: Map::new() }));
        self.default_sort_order_id = same.unwrap_or(order_id);
        Ok(())
    }
}

impl Table {
    pub(crate) fn edit(&mut self) -> Result<&mut TableMetadata> {
        self.check_is_writable()?;
        Ok(Arc::make_mut(&mut self.metadata))
    }

    /// Gives `field`, and all that is nested in it, ids that the table has never used.
    pub fn with_new_ids(&mut self, mut field: Field) -> Result<Field> {
        crate::schema::number(std::slice::from_mut(&mut field), &mut self.edit()?.last_column_id);
        Ok(field)
    }

    /// The caller has checked that old files can be read under `schema`.
    pub fn set_schema(&mut self, mut schema: Schema) -> Result<()> {
        let (committed, is_served) = (self.draft.committed.clone(), self.cache.is_served);
        let metadata = self.edit()?;
        schema.schema_id = metadata.current_schema_id;
        if schema == *metadata.schema() {
            return Ok(());
        }
        // A step of this transaction that nothing refers to need not be kept, unless a REST catalog has staged it.
        let is_needed = is_served && schema.schema_id == 0
            || committed.is_some_and(|committed| committed.schema_by_id(schema.schema_id).is_some())
            || metadata.snapshots.iter().any(|snapshot| snapshot.schema_id == Some(schema.schema_id))
            || metadata
                .partition_specs
                .iter()
                .flat_map(|spec| &spec.fields)
                .any(|f| schema.locate(f.source_id).is_none());
        match is_needed {
            true => schema.schema_id = metadata.schemas.iter().map(|known| known.schema_id + 1).max().unwrap_or(0),
            false => metadata.schemas.retain(|known| known.schema_id != schema.schema_id),
        }
        // A REST catalog gives a schema that it already has no new id.
        let is_same =
            |known: &&Schema| known.fields == schema.fields && known.identifier_ids() == schema.identifier_ids();
        let same = metadata.schemas.iter().filter(|_| is_served).find(is_same).map(|known| known.schema_id);
        metadata.current_schema_id = same.unwrap_or(schema.schema_id);
        metadata.schemas.extend(same.is_none().then_some(schema));
        metadata.rename_partition_fields();
        Ok(())
    }

    pub fn set_partitioning(&mut self, terms: &[PartitionTerm]) -> Result<()> {
        self.edit()?.set_partitioning(terms)
    }

    pub fn set_sort_order(&mut self, terms: &[SortTerm]) -> Result<()> {
        self.edit()?.set_sort_order(terms)
    }

    pub fn properties_mut(&mut self) -> Result<&mut BTreeMap<String, String>> {
        Ok(&mut self.edit()?.properties)
    }

    /// Sets properties that a user gave, refusing any that would be ignored.
    pub fn set_properties(&mut self, given: BTreeMap<String, String>) -> Result<()> {
        let keys: Vec<_> = given.keys().cloned().collect();
        self.properties_mut()?.extend(given);
        Properties::validate(self.properties(), &keys, self.schema())
    }

    pub fn set_format_version(&mut self, version: u8) -> Result<()> {
        if version < self.format_version() {
            return Err(Error::Invalid(format!("the format version of \"{}\" cannot be lowered", self.name)));
        }
        self.check_is_own()?;
        let metadata = Arc::make_mut(&mut self.metadata);
        metadata.format_version = version;
        metadata.next_row_id = metadata.next_row_id.or((version >= 3).then_some(0));
        Ok(())
    }
}
