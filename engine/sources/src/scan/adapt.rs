//! Fitting a file's columns to the table's: matched by field id or by name, and converted.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::*;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_storage::Type;
use tarn_types::datetime::Zone;
use tarn_types::nested::new_map;
use tarn_types::stored_values::initial_values;
use tarn_types::{SqlType, input};

/// Whether the stored values, and so the statistics, mean what the table's type says they do.
pub(super) fn is_comparable(stored: &DataType, ty: &Type) -> bool {
    use DataType::*;
    match (stored, ty) {
        (Decimal64(_, stored) | Decimal128(_, stored), Type::Decimal { scale, .. }) => stored == scale,
        (Int8 | Int16 | Int32, Type::Int | Type::Long)
        | (Int64, Type::Long)
        | (Float32, Type::Float | Type::Double)
        | (Float64, Type::Double) => true,
        (Boolean, Type::Boolean) | (Date32, Type::Date) | (Time64(TimeUnit::Microsecond), Type::Time) => true,
        (Timestamp(TimeUnit::Microsecond, _), Type::Timestamp | Type::Timestamptz) => true,
        (Utf8View, Type::String) | (Binary | FixedSizeBinary(_), Type::Binary | Type::Fixed(_) | Type::Uuid) => true,
        _ => false,
    }
}

/// Converts to the Arrow form of `ty`. With `ids`, a struct's fields are matched by id.
pub(super) fn adapt(array: &ArrayRef, ty: &SqlType, ids: Option<&Type>) -> Result<ArrayRef> {
    let target = ty.to_arrow();
    let exact = CastOptions { safe: false, ..CastOptions::default() };
    let child = |position: usize| ids.and_then(|ids| ids.children().get(position));
    let child_ids = |position| child(position).map(|field| &field.ty);
    Ok(match (array.data_type(), ty, &target) {
        // A table's nested fields may have swapped names since.
        (stored, ..) if *stored == target && (ids.is_none() || !stored.is_nested()) => array.clone(),
        (DataType::Utf8View, SqlType::Interval, _) => input::parse(array.as_string_view(), ty, Zone::UTC)?,
        (DataType::Utf8 | DataType::Dictionary(..), SqlType::Interval, _) => {
            adapt(&cast_with_options(array, &DataType::Utf8View, &exact)?, ty, ids)?
        }
        (DataType::Null, ..) => new_null_array(&target, array.len()),
        (DataType::Decimal64(_, stored), _, DataType::Decimal128(_, scale)) if stored == scale => Arc::new(
            array.as_primitive::<Decimal64Type>().unary::<_, Decimal128Type>(i128::from).with_data_type(target),
        ),
        // The zone only labels the values, and Arrow's cast would shift them.
        (DataType::Timestamp(unit, _), _, DataType::Timestamp(..)) => {
            let counts = cast_with_options(array, &DataType::Int64, &exact)?;
            let counts = counts.as_primitive::<Int64Type>();
            let micros = match unit {
                TimeUnit::Microsecond => counts.reinterpret_cast(),
                TimeUnit::Nanosecond => counts.unary(|nanos| nanos.div_euclid(1000)),
                TimeUnit::Millisecond => {
                    counts.try_unary::<_, TimestampMicrosecondType, _>(|millis| millis.mul_checked(1000))?
                }
                TimeUnit::Second => counts.try_unary(|seconds| seconds.mul_checked(1_000_000))?,
            };
            Arc::new(micros.with_data_type(target))
        }
        (DataType::LargeList(item) | DataType::FixedSizeList(item, _), SqlType::Array(_), _) => {
            adapt(&cast_with_options(array, &DataType::List(item.clone()), &exact)?, ty, ids)?
        }
        (DataType::List(_), SqlType::Array(element), DataType::List(field)) => {
            let lists = array.as_list::<i32>();
            Arc::new(ListArray::try_new(
                field.clone(),
                lists.offsets().clone(),
                adapt(lists.values(), element, child_ids(0))?,
                lists.nulls().cloned(),
            )?)
        }
        (DataType::Map(..), SqlType::Map(key, value), _) => {
            let maps = array.as_map();
            new_map(
                &target,
                maps.offsets().clone(),
                [adapt(maps.keys(), key, child_ids(0))?, adapt(maps.values(), value, child_ids(1))?],
                maps,
            )?
        }
        (DataType::Struct(stored), SqlType::Struct(fields), DataType::Struct(arrow_fields)) => {
            let columns = fields.iter().enumerate().map(|(position, (name, ty))| {
                match child(position).map_or_else(|| Some(stored.find(name)?.0), |own| own.position_among(stored)) {
                    Some(found) => adapt(array.as_struct().column(found), ty, child_ids(position)),
                    None => child(position).map_or_else(
                        || Ok(new_null_array(&ty.to_arrow(), array.len())),
                        |field| initial_values(field, ty, array.len()),
                    ),
                }
            });
            Arc::new(StructArray::try_new(
                arrow_fields.clone(),
                columns.collect::<Result<_>>()?,
                array.nulls().cloned(),
            )?)
        }
        (stored, ..) if ty.is_nested() || stored.is_nested() => {
            fail!(TYPE_MISMATCH, "a column stored as {stored} cannot be read as {ty}")
        }
        _ => cast_with_options(array, &target, &exact)?,
    })
}
