//! Building, taking apart and converting arrays, structs and maps.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, make_comparator};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, and, interleave, is_not_null, is_null, nullif, or, take};
use arrow::datatypes::{DataType, Int64Type};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState};

use super::arithmetic::{self, Operation};
use super::cast::cast;
use super::coerce::{is_implicit, meeting_type, settle};
use super::function::{Function, Identity, Properties};
use super::kernel::{call, identify, lists};
use super::{Context, SqlType, Typed, functions, struct_fields};

/// Of the functions that put values together, or take them apart.
const STRUCTURAL: Properties = Properties::INFALLIBLE.passing_on();

type ConvertPart<'a> = &'a dyn Fn(&ArrayRef, &SqlType, &SqlType) -> Result<ArrayRef>;

/// Offsets from zero, and the part of `values` that they cover.
pub(crate) fn trimmed(offsets: &OffsetBuffer<i32>, values: &ArrayRef) -> (OffsetBuffer<i32>, ArrayRef) {
    let first = offsets[0] as usize;
    let last = offsets[offsets.len() - 1] as usize;
    (OffsetBuffer::from_lengths(offsets.lengths()), values.slice(first, last - first))
}

pub fn new_map(
    ty: &DataType,
    offsets: OffsetBuffer<i32>,
    entries: [ArrayRef; 2],
    like: &dyn Array,
) -> Result<ArrayRef> {
    if let DataType::Map(field, _) = ty
        && let DataType::Struct(fields) = field.data_type()
    {
        if entries[0].null_count() > 0 {
            fail!(NULL_NOT_ALLOWED, "a map's key cannot be NULL");
        }
        let entries = StructArray::try_new(fields.clone(), entries.into(), None)?;
        return Ok(Arc::new(MapArray::try_new(field.clone(), offsets, entries, like.nulls().cloned(), false)?));
    }
    fail!(INTERNAL, "{ty} is not a map")
}

/// Converts between nested types of the same shape, part by part. A field that the source lacks is NULL.
pub fn convert(array: &ArrayRef, from: &SqlType, to: &SqlType, part: ConvertPart) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    match (from, to, to.to_arrow()) {
        (SqlType::Array(from), SqlType::Array(to), DataType::List(field)) => {
            let lists = array.as_list::<i32>();
            let (offsets, values) = trimmed(lists.offsets(), lists.values());
            Ok(Arc::new(ListArray::try_new(field, offsets, part(&values, from, to)?, nulls)?))
        }
        (SqlType::Struct(from), SqlType::Struct(to), DataType::Struct(fields)) => {
            let sources = struct_fields::sources(from, to).map_err(|hint| {
                SqlState::CANNOT_CAST.error("the fields of two structs do not match").with_hint(hint)
            })?;
            let columns = sources.into_iter().zip(to).map(|(source, (_, to))| match source {
                Some(at) => part(&struct_field(array, at)?, &from[at].1, to),
                None => Ok(arrow::array::new_null_array(&to.to_arrow(), array.len())),
            });
            Ok(Arc::new(StructArray::try_new(fields, columns.collect::<Result<_>>()?, nulls)?))
        }
        (SqlType::Map(from_key, from_value), SqlType::Map(to_key, to_value), ty) => {
            let maps = array.as_map();
            let ((offsets, keys), (_, values)) =
                (trimmed(maps.offsets(), maps.keys()), trimmed(maps.offsets(), maps.values()));
            new_map(&ty, offsets, [part(&keys, from_key, to_key)?, part(&values, from_value, to_value)?], array)
        }
        _ => fail!(CANNOT_CAST, "cannot cast type {from} to {to}"),
    }
}

pub fn struct_field(array: &ArrayRef, position: usize) -> Result<ArrayRef> {
    let column = array.as_struct().column(position);
    Ok(if array.null_count() == 0 { column.clone() } else { nullif(column, &is_null(array)?)? })
}

/// `ARRAY[...]`. Untyped elements stay so until the array is used.
pub fn array(context: &Context, elements: Vec<Typed>) -> Result<Typed> {
    let element_type = meeting_type("ARRAY", &elements)?;
    let elements =
        elements.into_iter().map(|element| cast(context, element, &element_type)).collect::<Result<Vec<_>>>()?;
    let field = element_type.to_field("item");
    Ok(call(Identity::Array.with(STRUCTURAL), SqlType::array_of(element_type), elements, move |a| {
        let columns = (0..a.len()).map(|position| a.array(position)).collect::<Result<Vec<_>>>()?;
        let order: Vec<_> = (0..a.rows).flat_map(|row| (0..a.len()).map(move |column| (column, row))).collect();
        let values = match columns.is_empty() {
            true => arrow::array::new_empty_array(field.data_type()),
            false => interleave(&columns.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &order)?,
        };
        Ok(Arc::new(ListArray::try_new(
            field.clone(),
            OffsetBuffer::from_repeated_length(a.len(), a.rows),
            values,
            None,
        )?))
    }))
}

pub fn record(fields: Vec<(String, Typed)>) -> Result<Typed> {
    if fields.is_empty() {
        return Err(unsupported("a row without fields"));
    }
    let types: Vec<_> = fields.iter().map(|(name, value)| (name.clone(), value.ty.clone())).collect();
    let arrow_fields: arrow::datatypes::Fields = types.iter().map(|(name, ty)| ty.to_field(name)).collect();
    Ok(call(
        Identity::Row.with(STRUCTURAL),
        SqlType::Struct(types),
        fields.into_iter().map(|(_, value)| value),
        move |a| {
            let columns = (0..a.len()).map(|position| a.array(position)).collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new(arrow_fields.clone(), columns, None)?))
        },
    ))
}

/// `ROW(...)`
pub fn row(fields: Vec<Typed>) -> Result<Typed> {
    record((0..).map(struct_fields::row_field_name).zip(fields).collect())
}

/// The fields of a struct. Any other value is its own one field.
pub fn fields(value: Typed) -> Vec<Typed> {
    let SqlType::Struct(fields) = &value.ty else { return vec![value] };
    let each = fields.iter().enumerate().map(|(at, (_, ty))| match identify(&value.expr) {
        Some((Identity::Row, given)) => Typed::new(given[at].clone(), ty.clone()),
        _ => field_at(value.clone(), at, ty.clone()),
    });
    each.collect()
}

/// `IS NULL` asks whether a struct or all its fields are NULL, and `IS NOT NULL` whether neither it nor any of them is.
pub fn null_test(record: Typed, is_negated: bool) -> Typed {
    let label = if is_negated { "has_no_null_field" } else { "has_only_null_fields" };
    call(Function::from(label).with(Properties::INFALLIBLE), SqlType::Bool, [record], move |a| {
        let records = a.array(0)?;
        let test = if is_negated { is_not_null } else { is_null };
        let mut of_fields = arrow::array::BooleanArray::from(vec![true; a.rows]);
        for field in records.as_struct().columns() {
            of_fields = and(&of_fields, &test(field)?)?;
        }
        Ok(Arc::new((if is_negated { and } else { or })(&test(&records)?, &of_fields)?))
    })
}

/// Arrays side by side, as one array of structs that is as long as the longest. With `numbering`, a last field
/// of that name and type counts from 1.
pub fn zipped(arrays: Vec<(String, Typed)>, numbering: Option<(&str, SqlType)>) -> Typed {
    let element =
        |array: &Typed| if let SqlType::Array(element) = &array.ty { (**element).clone() } else { SqlType::Unknown };
    let mut types: Vec<_> = arrays.iter().map(|(name, array)| (name.clone(), element(array))).collect();
    types.extend(numbering.map(|(name, ty)| (name.to_owned(), ty)));
    let fields: arrow::datatypes::Fields = types.iter().map(|(name, ty)| ty.to_field(name)).collect();
    let function = Function::from("zip").with(STRUCTURAL);
    call(function, SqlType::array_of(SqlType::Struct(types)), arrays.into_iter().map(|(_, array)| array), move |a| {
        let arrays = (0..a.len()).map(|at| Ok(a.array(at)?.as_list::<i32>().clone())).collect::<Result<Vec<_>>>()?;
        let length = |array: &ListArray, row| if array.is_valid(row) { array.value_length(row) } else { 0 };
        let rows = (0..a.rows).map(|row| {
            Some((0..arrays.iter().map(|array| length(array, row)).max()?).map(|at| (row, at)).collect::<Vec<_>>())
        });
        lists(rows.collect(), |items: Vec<(usize, i32)>| {
            let columns = arrays.iter().map(|array| {
                let places = items
                    .iter()
                    .map(|(row, at)| (*at < length(array, *row)).then(|| (array.value_offsets()[*row] + at) as u32));
                take(array.values(), &places.collect::<UInt32Array>(), None)
            });
            let numbers = UInt32Array::from_iter_values(items.iter().map(|(_, at)| *at as u32 + 1));
            let numbers = fields.get(arrays.len()).map(|field| arrow::compute::cast(&numbers, field.data_type()));
            Ok(Arc::new(StructArray::try_new(fields.clone(), columns.chain(numbers).collect::<Result<_, _>>()?, None)?))
        })
    })
}

/// A map from an array of keys and one of values.
pub fn map(keys: Typed, values: Typed) -> Result<Typed> {
    let (SqlType::Array(key), SqlType::Array(value)) = (&keys.ty, &values.ty) else {
        fail!(UNKNOWN_FUNCTION, "map() takes an array of keys and an array of values");
    };
    Ok(call(Identity::Map, SqlType::Map(key.clone(), value.clone()), [keys, values], |a| {
        let (key_lists, value_lists) = (a.array(0)?, a.array(1)?);
        let (offsets, keys) = trimmed(key_lists.as_list::<i32>().offsets(), key_lists.as_list::<i32>().values());
        let (value_offsets, values) =
            trimmed(value_lists.as_list::<i32>().offsets(), value_lists.as_list::<i32>().values());
        if offsets != value_offsets {
            fail!(INVALID_PARAMETER, "a map needs as many values as keys");
        }
        let compare = make_comparator(&keys, &keys, SortOptions::default())?;
        for bounds in offsets.windows(2) {
            let mut order: Vec<_> = (bounds[0] as usize..bounds[1] as usize).collect();
            order.sort_by(|a, b| compare(*a, *b));
            if order.windows(2).any(|pair| compare(pair[0], pair[1]).is_eq()) {
                fail!(INVALID_PARAMETER, "a map's keys must be distinct");
            }
        }
        new_map(a.result, offsets, [keys, values], &key_lists)
    }))
}

/// A map's keys (0) or values (1), as an array.
pub fn map_part(map: Typed, part: usize, element: SqlType) -> Typed {
    let field = element.to_field("item");
    call(Identity::MapPart(part).with(Properties::TOTAL), SqlType::array_of(element), [map], move |a| {
        let maps = a.array(0)?.as_map().clone();
        Ok(Arc::new(ListArray::try_new(
            field.clone(),
            maps.offsets().clone(),
            maps.entries().column(part).clone(),
            a.nulls(),
        )?))
    })
}

pub fn field(value: Typed, name: &str) -> Result<Typed> {
    let SqlType::Struct(fields) = &value.ty else {
        fail!(
            WRONG_OBJECT_TYPE,
            "column notation .{name} applied to type {}, which is not a composite type",
            value.ty.name()
        );
    };
    let Some(position) = fields.iter().position(|(field, _)| field == name) else {
        fail!(UNKNOWN_COLUMN, "field \"{name}\" not found in {}", value.ty);
    };
    let ty = fields[position].1.clone();
    Ok(field_at(value, position, ty))
}

pub fn field_at(record: Typed, position: usize, ty: SqlType) -> Typed {
    call(Identity::Field(position).with(STRUCTURAL), ty, [record], move |a| struct_field(&a.array(0)?, position))
}

/// `array[position]`, counting from 1, or `map[key]`. What is not there is NULL.
pub fn subscript(context: &Context, value: Typed, index: Typed) -> Result<Typed> {
    let value = settle(context, value)?;
    let (index_type, element) = match &value.ty {
        SqlType::Vector(_) => {
            return subscript(
                context,
                value.unvectored(),
                arithmetic::apply(context, Operation::Add, index, Typed::int4(1))?,
            );
        }
        SqlType::Jsonb => return functions::json::subscript(context, value, index),
        SqlType::Array(element) => (SqlType::Int8, (**element).clone()),
        // Keys with a length are held without their padding.
        SqlType::Map(key, element) if matches!(**key, SqlType::Char(Some(_))) => ((**key).clone(), (**element).clone()),
        SqlType::Map(key, element) => {
            (super::coerce::common_type(key, &SqlType::Unknown).unwrap_or(SqlType::Text), (**element).clone())
        }
        other => {
            fail!(TYPE_MISMATCH, "cannot subscript type {} because it does not support subscripting", other.name())
        }
    };
    if !is_implicit(&index.ty, &index_type) {
        fail!(TYPE_MISMATCH, "a subscript of {} must have type {}", value.ty, index_type.name());
    }
    let index = match index_type {
        SqlType::Char(Some(_)) => cast(context, cast(context, index, &SqlType::Char(None))?, &SqlType::Text)?,
        _ => cast(context, index, &index_type)?,
    };
    Ok(call(Identity::Subscript.with(STRUCTURAL), element, [value, index], |a| {
        let collections = a.array(0)?;
        let indexes = a.array(1)?;
        let nulls = a.nulls();
        let pick =
            |values: &ArrayRef, offsets: &[i32], find: &dyn Fn(usize, std::ops::Range<usize>) -> Option<usize>| {
                let found = (0..a.rows).map(|row| match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    true => None,
                    false => find(row, offsets[row] as usize..offsets[row + 1] as usize).map(|item| item as u32),
                });
                Ok(take(values, &found.collect::<UInt32Array>(), None)?)
            };
        if let Some(maps) = collections.as_map_opt() {
            let compare = make_comparator(maps.keys(), &indexes, SortOptions::default())?;
            return pick(maps.values(), maps.value_offsets(), &|row, mut entries| {
                entries.find(|entry| compare(*entry, row).is_eq())
            });
        }
        let (lists, positions) = (collections.as_list::<i32>(), indexes.as_primitive::<Int64Type>());
        pick(lists.values(), lists.value_offsets(), &|row, mut items| {
            items.nth(usize::try_from(positions.value(row).checked_sub(1)?).ok()?)
        })
    }))
}
