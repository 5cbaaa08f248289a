//! Single values in Iceberg's metadata: bounds, partition values, and the JSON of defaults.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, concat, take};
use arrow::datatypes::DataType;
use serde_json::Value as Json;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_storage::{DefaultKind, Field, Value};

use super::cast::printed;
use super::datetime::Zone;
use super::nested::new_map;
use super::{SqlType, input};

pub fn values_to_array<'a>(ty: &SqlType, values: impl IntoIterator<Item = Option<&'a Value>>) -> Result<ArrayRef> {
    let target = if *ty == SqlType::Interval { DataType::Utf8View } else { ty.to_arrow() };
    let values = values.into_iter();
    let integer = |value| if let Some(&Value::Int(integer)) = value { Some(integer) } else { None };
    let plain: ArrayRef = match &target {
        DataType::Decimal128(..) => {
            Arc::new(values.map(integer).collect::<Decimal128Array>().with_data_type(target.clone()))
        }
        DataType::Float32 | DataType::Float64 => Arc::new(
            values
                .map(|value| if let Some(Value::Float(number)) = value { Some(*number) } else { None })
                .collect::<Float64Array>(),
        ),
        DataType::Utf8View | DataType::Binary | DataType::FixedSizeBinary(_) => Arc::new(
            values
                .map(|value| if let Some(Value::Bytes(bytes)) = value { Some(bytes) } else { None })
                .collect::<BinaryArray>(),
        ),
        _ => Arc::new(values.map(|value| Some(integer(value)? as i64)).collect::<Int64Array>()),
    };
    let values = cast(&plain, &target)?;
    if *ty == SqlType::Interval { input::parse(values.as_string_view(), ty, Zone::UTC) } else { Ok(values) }
}

/// The first of `value`, `rows` times.
pub fn repeated(value: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    Ok(take(value, &UInt8Array::from(vec![0; rows]), None)?)
}

/// What a field holds in rows that were written before it was added.
pub fn initial_values(field: &Field, ty: &SqlType, rows: usize) -> Result<ArrayRef> {
    repeated(&default_value(field, ty, DefaultKind::Initial)?, rows)
}

/// One row, which is NULL if the field has no such default.
pub fn default_value(field: &Field, ty: &SqlType, kind: DefaultKind) -> Result<ArrayRef> {
    from_json(field.default_value(kind).unwrap_or(&Json::Null), field, ty, kind)
        .map_err(|error| error.state.error(format!("could not read the default of column \"{}\": {error}", field.name)))
}

fn from_json(json: &Json, field: &Field, ty: &SqlType, kind: DefaultKind) -> Result<ArrayRef> {
    let target = ty.to_arrow();
    let children = field.ty.children();
    let all = |items: &Json, child: usize, ty: &SqlType| {
        let items = items.as_array().into_iter().flatten().map(|item| from_json(item, &children[child], ty, kind));
        let arrays = std::iter::once(Ok(new_empty_array(&ty.to_arrow()))).chain(items).collect::<Result<Vec<_>>>()?;
        Result::<_>::Ok(concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    };
    let text = match (json, ty, &target) {
        (Json::Null, ..) => return Ok(new_null_array(&target, 1)),
        (Json::Array(items), SqlType::Array(element), DataType::List(item)) => {
            let offsets = OffsetBuffer::from_lengths([items.len()]);
            return Ok(Arc::new(ListArray::try_new(item.clone(), offsets, all(json, 0, element)?, None)?));
        }
        (Json::Object(_), SqlType::Map(key, value), _) => {
            let entries = [all(&json["keys"], 0, key)?, all(&json["values"], 1, value)?];
            return new_map(
                &target,
                OffsetBuffer::from_lengths([entries[0].len()]),
                entries,
                &BooleanArray::from(vec![true]),
            );
        }
        (Json::Object(by_id), SqlType::Struct(types), DataType::Struct(fields)) => {
            let columns = children.iter().zip(types).map(|(child, (_, ty))| match by_id.get(&child.id.to_string()) {
                Some(json) => from_json(json, child, ty, kind),
                None => default_value(child, ty, kind),
            });
            return Ok(Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Result<_>>()?, None)?));
        }
        _ if ty.is_nested() => fail!(DAMAGED_DATA, "{json} is not a value of type {ty}"),
        (Json::String(hex), SqlType::Bytea | SqlType::FixedBytes(_), _) => format!("\\x{hex}"),
        (Json::String(text), ..) => text.clone(),
        (other, ..) => other.to_string(),
    };
    input::parse(&StringViewArray::from(vec![text]), ty, Zone::UTC)
}

/// `None` for a value that has no JSON form that every engine reads.
pub fn to_json(value: &ArrayRef, ty: &SqlType) -> Option<Json> {
    let texts = printed(value, ty, Zone::UTC).ok().filter(|_| !ty.is_nested())?;
    let text = texts.iter().next()??;
    Some(match ty {
        SqlType::Bool => value.as_boolean().value(0).into(),
        SqlType::Numeric(_) => value.as_primitive::<arrow::datatypes::Decimal128Type>().value_as_string(0).into(),
        _ if ty.is_number() || ty.is_oid() => serde_json::from_str(text).ok()?,
        _ if ty.is_instant() && (text.find('-') != Some(4) || text.ends_with("BC")) => return None,
        SqlType::Timestamp => text.replace(' ', "T").into(),
        SqlType::Timestamptz => format!("{}:00", text.replace(' ', "T")).into(),
        SqlType::Bytea | SqlType::FixedBytes(_) => text.strip_prefix("\\x")?.into(),
        SqlType::Char(Some(_)) => text.trim_end_matches(' ').into(),
        _ => text.into(),
    })
}
