//! Partition specs and sort orders, and their use on rows and on predicates.

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::Transform;
use crate::{Error, Predicate, Result, Schema, Type, Value};

/// A file's value for each field of its spec.
pub(crate) type PartitionKey = Vec<Option<Value>>;

#[derive(Clone, Default, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct PartitionSpec {
    pub spec_id: i32,
    pub fields: Vec<PartitionField>,
    #[serde(flatten)]
    pub other: Map<String, Json>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct PartitionField {
    pub source_id: i32,
    pub field_id: i32,
    pub name: String,
    pub transform: Transform,
    #[serde(flatten)]
    pub other: Map<String, Json>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct SortOrder {
    pub order_id: i32,
    pub fields: Vec<SortField>,
    #[serde(flatten)]
    pub other: Map<String, Json>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct SortField {
    pub source_id: i32,
    pub transform: Transform,
    pub direction: Direction,
    pub null_order: NullOrder,
    #[serde(flatten)]
    pub other: Map<String, Json>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Direction {
    Asc,
    Desc,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum NullOrder {
    NullsFirst,
    NullsLast,
}

impl PartitionSpec {
    /// Turns a predicate on columns into one on this spec's fields.
    pub(crate) fn project(&self, predicate: &Predicate, schema: &Schema) -> Predicate {
        predicate.map_tests(&mut |id, test| {
            let Some((_, source)) = schema.locate(id) else { return Predicate::TRUE };
            let fields = self.fields.iter().filter(|field| field.source_id == id);
            Predicate::All(fields.map(|field| field.transform.project(field.field_id, test, &source.ty)).collect())
        })
    }

    /// Whether it partitions by the very columns that the predicate tests, whose statistics then add nothing.
    pub(crate) fn decides(&self, predicate: &Predicate) -> bool {
        match predicate {
            Predicate::All(parts) | Predicate::Any(parts) => parts.iter().all(|part| self.decides(part)),
            Predicate::Field(id, _) => {
                self.fields.iter().any(|own| own.source_id == *id && own.transform == Transform::Identity)
            }
        }
    }

    /// The position and type of a partition field.
    pub(crate) fn find(&self, field_id: i32, schema: &Schema) -> Option<(usize, Type)> {
        let (position, field) = self.fields.iter().enumerate().find(|(_, field)| field.field_id == field_id)?;
        Some((position, field.transform.result_type(&schema.locate(field.source_id)?.1.ty)?))
    }
}

/// A transform of a column, checked against the schema and ready to run on batches.
#[derive(Clone, Debug)]
pub(crate) struct TransformedColumn {
    name: String,
    path: Vec<usize>,
    source_type: Type,
    pub transform: Transform,
    pub result_type: Type,
}

impl TransformedColumn {
    pub(crate) fn new(schema: &Schema, source_id: i32, transform: &Transform) -> Result<Self> {
        if let Transform::Unknown(name) = transform {
            return Err(Error::Unsupported(format!("writing with the transform {name}")));
        }
        let missing =
            || Error::Invalid(format!("field {source_id} partitions or sorts the table, but is not in its schema"));
        let (path, source) = schema.locate(source_id).ok_or_else(missing)?;
        let result_type = transform.result_type(&source.ty).ok_or_else(|| {
            Error::Invalid(format!(
                "cannot partition or sort by {transform} of column \"{}\", which has type {}",
                source.name, source.ty
            ))
        })?;
        Ok(Self {
            name: source.name.clone(),
            path,
            source_type: source.ty.clone(),
            transform: transform.clone(),
            result_type,
        })
    }

    /// The source column, NULL wherever a struct around it is.
    pub(crate) fn source(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let mut column = batch.column(self.path[0]).clone();
        for position in &self.path[1..] {
            let absent: BooleanArray = arrow::compute::is_null(&column)?;
            column = arrow::compute::nullif(column.as_struct().column(*position), &absent)?;
        }
        Ok(column)
    }

    pub(crate) fn value(&self, source: &ArrayRef, row: usize) -> Result<Option<Value>> {
        let Some(value) = Value::from_array(source, row).filter(|_| self.transform != Transform::Void) else {
            return Ok(None);
        };
        self.transform.apply(value, &self.source_type).map(Some).ok_or_else(|| {
            Error::Invalid(format!("a value of column \"{}\" is out of range for {}", self.name, self.transform))
        })
    }
}
