//! Functions of arrays, structs and maps.

use std::sync::Arc;

use arrow::array::{Array, ArrayBuilder, AsArray, Int32Array, ListArray, StringViewBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Int32Type;
use datafusion::functions_nested::concat::array_concat_udf;
use datafusion::logical_expr::{lit, when};
use tarn_common::Result;
use tarn_common::error::fail;

use super::{Call, Resolved};
use crate::SqlType::{self, Int4, Text};
use crate::arithmetic::{self, Operation};
use crate::cast::{cast, printed};
use crate::coerce::unify;
use crate::dimensions::{self, flattened};
use crate::function::Properties;
use crate::kernel::call as kernel;
use crate::{Typed, nested};

pub(super) fn resolve(call: &Call) -> Resolved {
    let context = call.context;
    let first_type = call.arguments.first().map_or(SqlType::Unknown, |first| first.ty.clone());
    let result = match (call.name, call.arguments.as_slice(), &first_type) {
        (name, [vector, rest @ ..], SqlType::Vector(_)) if name.starts_with("array_") || name == "cardinality" => {
            let counted = super::call(context, name, [&[vector.clone().unvectored()], rest].concat())?;
            if matches!(name, "array_lower" | "array_upper" | "array_position") {
                arithmetic::apply(context, Operation::Subtract, counted, Typed::int4(1))?
            } else {
                counted
            }
        }
        ("row", fields, _) => nested::row(fields.to_vec())?,
        ("named_struct", pairs, _) if pairs.len() % 2 == 0 => {
            let fields =
                (0..pairs.len()).step_by(2).map(|at| Ok((call.constant_text(at, "?")?, pairs[at + 1].clone())));
            nested::record(fields.collect::<Result<_>>()?)?
        }
        ("map", [], _) => nested::map(nested::array(context, Vec::new())?, nested::array(context, Vec::new())?)?,
        ("map", [keys, values], _) => nested::map(keys.clone(), values.clone())?,
        ("map_keys", [map], SqlType::Map(key, _)) => nested::map_part(map.clone(), 0, (**key).clone()),
        ("map_values", [map], SqlType::Map(_, value)) => nested::map_part(map.clone(), 1, (**value).clone()),
        ("cardinality", [map], SqlType::Map(key, _)) => {
            return resolve(&call.on(vec![nested::map_part(map.clone(), 0, (**key).clone())]));
        }
        ("cardinality" | "array_to_string", [array, rest @ ..], _) if first_type.dimensions() > 1 => {
            return resolve(&call.on([&[flattened(array.clone())], rest].concat()));
        }
        ("array_element", [array, position], SqlType::Array(_)) => {
            nested::subscript(context, array.clone(), position.clone())?
        }
        ("cardinality", [array], SqlType::Array(_)) => {
            kernel(call.function(Properties::TOTAL.converting()), Int4, [array.clone()], |a| {
                let lists = a.array(0)?;
                a.build::<Int32Type>(|row| Ok(lists.as_list::<i32>().value_length(row)))
            })
        }
        ("array_length" | "array_upper" | "array_lower", _, SqlType::Array(_)) => {
            let most = if call.name == "array_lower" { 1 } else { i32::MAX };
            return call.declared(Properties::UNKNOWN.converting()).kernel(
                &[first_type.clone(), Int4],
                Int4,
                move |a| {
                    let lists = a.array(0)?;
                    let wanted = a.values::<Int32Type>(1)?;
                    let lengths = a.each(|row| dimensions::length(lists.as_list::<i32>(), row, wanted[row]))?;
                    Ok(Arc::new(lengths.into_iter().map(|length| Some(length?.min(most))).collect::<Int32Array>()))
                },
            );
        }
        ("array_cat", [left, right], _) => {
            concatenate(call, vec![as_part_of(call, left, &right.ty)?, as_part_of(call, right, &left.ty)?])?
        }
        ("array_append", [array, element], _) => {
            concatenate(call, vec![array.clone(), nested::array(context, vec![element.clone()])?])?
        }
        ("array_prepend", [element, array], _) => {
            concatenate(call, vec![nested::array(context, vec![element.clone()])?, array.clone()])?
        }
        ("array_ndims", [array], SqlType::Array(_)) => {
            let one = super::call(context, "array_lower", vec![array.clone(), Typed::int4(1)])?;
            match first_type.dimensions() {
                1 => one,
                more => arithmetic::apply(context, Operation::Multiply, one, Typed::int4(more as i32))?,
            }
        }
        ("array_to_string", [array, separator, null], SqlType::Array(element)) if !element.is_nested() => {
            let element = (**element).clone();
            let zone = context.zone;
            let function = call.variant(format!("each {element}")).function(Properties::TOTAL.converting());
            let texts = kernel(function, SqlType::array_of(Text), [array.clone()], move |a| {
                nested::convert(
                    &a.array(0)?,
                    &SqlType::array_of(element.clone()),
                    &SqlType::array_of(Text),
                    &|part, ty, _| Ok(Arc::new(printed(part, ty, zone)?)),
                )
            });
            let filled = super::call(context, "array_replace", vec![texts, Typed::null(Text)?, null.clone()])?;
            super::call(context, call.name, vec![filled, separator.clone()])?
        }
        ("string_to_array", [text, separator, null], _) => {
            let pieces = super::call(context, call.name, vec![text.clone(), separator.clone()])?;
            super::call(context, "array_replace", vec![pieces, null.clone(), Typed::null(Text)?])?
        }
        ("array_to_string", [array, separator], SqlType::Array(element)) if !element.is_nested() => {
            let element = (**element).clone();
            let zone = context.zone;
            kernel(
                call.variant(&element).function(Properties::TOTAL.converting()),
                Text,
                [array.clone(), cast(context, separator.clone(), &Text)?],
                move |a| {
                    let (lists, separators) = (a.array(0)?, a.strings(1)?);
                    let (offsets, values) =
                        nested::trimmed(lists.as_list::<i32>().offsets(), lists.as_list::<i32>().values());
                    let texts = match values.as_string_view_opt().filter(|_| element == Text) {
                        Some(texts) => texts.clone(),
                        None => printed(&values, &element, zone)?,
                    };
                    a.build_text(|row, out| {
                        let items = (offsets[row] as usize..offsets[row + 1] as usize).filter(|at| texts.is_valid(*at));
                        for (number, at) in items.enumerate() {
                            out.push_str(if number > 0 { separators.value(row) } else { "" });
                            out.push_str(texts.value(at));
                        }
                        Ok(())
                    })
                },
            )
        }
        ("string_to_array", ..) => return call.kernel(&[Text, Text], SqlType::array_of(Text), split),
        _ => return Ok(None),
    };
    Ok(Some(result))
}

/// An array that is joined to one with a dimension more becomes one part of that, unless it is empty or NULL.
fn as_part_of(call: &Call, array: &Typed, other: &SqlType) -> Result<Typed> {
    if array.ty.dimensions() == 0 || array.ty.dimensions() + 1 != other.dimensions() {
        return Ok(array.clone());
    }
    let size = super::call(call.context, "cardinality", vec![array.clone()])?;
    let part = nested::array(call.context, vec![array.clone()])?;
    Ok(Typed::new(when(size.expr.gt(lit(0)), part.expr).end()?, part.ty))
}

fn concatenate(call: &Call, arrays: Vec<Typed>) -> Result<Typed> {
    let (arrays, ty) = unify(call.context, call.name, arrays)?;
    if !matches!(ty, SqlType::Array(_)) {
        fail!(UNKNOWN_FUNCTION, "{} takes arrays, not {}", call.name, ty.name());
    }
    Ok(Typed::converted(array_concat_udf().call(arrays.into_iter().map(|array| array.expr).collect()), ty))
}

/// A NULL separator splits into characters, and an empty one not at all.
fn split(a: &crate::kernel::Arguments) -> Result<arrow::array::ArrayRef> {
    let (texts, separators) = (a.strings(0)?, a.strings(1)?);
    let mut values = StringViewBuilder::new();
    let lengths = texts.iter().zip(&separators).map(|row| {
        let before = values.len();
        let mut add = |piece| values.append_value(piece);
        match row {
            (None | Some(""), _) => {}
            (Some(text), None) => text.split_inclusive(|_| true).for_each(add),
            (Some(text), Some("")) => add(text),
            (Some(text), Some(separator)) if let [byte] = separator.as_bytes() => {
                let ends = memchr::memchr_iter(*byte, text.as_bytes()).chain([text.len()]);
                let mut start = 0;
                ends.for_each(|end| add(&text[std::mem::replace(&mut start, end + 1)..end]));
            }
            (Some(text), Some(separator)) => text.split(separator).for_each(add),
        }
        values.len() - before
    });
    let offsets = OffsetBuffer::from_lengths(lengths);
    let values = values.finish();
    Ok(Arc::new(ListArray::try_new(Text.to_field("item"), offsets, Arc::new(values), texts.nulls().cloned())?))
}
