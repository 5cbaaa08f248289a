//! The Parquet schema that Iceberg's spec prescribes for a table schema.

use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{Type as Node, TypePtr};

use crate::schema::decimal_width;
use crate::{Field, Schema, Type};

pub(super) fn parquet_schema(schema: &Schema) -> Result<TypePtr> {
    Ok(Arc::new(Node::group_type_builder("table").with_fields(nodes(&schema.fields)?).build()?))
}

fn nodes(fields: &[Field]) -> Result<Vec<TypePtr>> {
    fields.iter().map(|field| node(field).map(Arc::new)).collect()
}

fn node(field: &Field) -> Result<Node> {
    let repetition = if field.required { Repetition::REQUIRED } else { Repetition::OPTIONAL };
    let group = || Node::group_type_builder(&field.name).with_repetition(repetition).with_id(Some(field.id));
    let collection = |logical, inner: &str| {
        let entries = Node::group_type_builder(inner).with_repetition(Repetition::REPEATED);
        let entries = entries.with_fields(nodes(field.ty.children())?).build()?;
        group().with_logical_type(Some(logical)).with_fields(vec![Arc::new(entries)]).build()
    };
    let leaf = |physical, logical| {
        let builder = Node::primitive_type_builder(&field.name, physical);
        builder.with_repetition(repetition).with_id(Some(field.id)).with_logical_type(logical)
    };
    let timestamp = |utc| leaf(Physical::INT64, Some(LogicalType::timestamp(utc, TimeUnit::MICROS)));
    let builder = match &field.ty {
        Type::Struct(fields) => return group().with_fields(nodes(fields)?).build(),
        Type::List(_) => return collection(LogicalType::List, "list"),
        Type::Map(_) => return collection(LogicalType::Map, "key_value"),
        Type::Boolean => leaf(Physical::BOOLEAN, None),
        Type::Int => leaf(Physical::INT32, None),
        Type::Long => leaf(Physical::INT64, None),
        Type::Float => leaf(Physical::FLOAT, None),
        Type::Double => leaf(Physical::DOUBLE, None),
        Type::Date => leaf(Physical::INT32, Some(LogicalType::Date)),
        Type::Time => leaf(Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS))),
        Type::Timestamp => timestamp(false),
        Type::Timestamptz => timestamp(true),
        Type::String => leaf(Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Type::Binary => leaf(Physical::BYTE_ARRAY, None),
        Type::Uuid => leaf(Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)).with_length(16),
        Type::Fixed(length) => leaf(Physical::FIXED_LEN_BYTE_ARRAY, None).with_length(*length),
        Type::Decimal { precision, scale } => {
            let logical = Some(LogicalType::decimal((*scale).into(), (*precision).into()));
            let builder = match precision {
                ..=9 => leaf(Physical::INT32, logical),
                10..=18 => leaf(Physical::INT64, logical),
                _ => leaf(Physical::FIXED_LEN_BYTE_ARRAY, logical).with_length(decimal_width(*precision) as i32),
            };
            builder.with_precision((*precision).into()).with_scale((*scale).into())
        }
    };
    builder.build()
}
