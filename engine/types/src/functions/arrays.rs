//! Looking for elements in arrays, and taking parts of them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DynComparator, Int32Array, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, interleave, take};
use arrow::datatypes::Int32Type;
use tarn_common::Result;

use super::{Call, Resolved};
use crate::SqlType::{self, Bool, Int4};
use crate::cast::cast;
use crate::coerce::{common_type, settled_type, unify};
use crate::compare::key_array;
use crate::dimensions::flattened;
use crate::kernel::{call as kernel, lists};
use crate::{Context, Typed};

/// Where a row's elements are among the values of all rows.
fn span(arrays: &ArrayRef, row: usize) -> Range<usize> {
    let offsets = arrays.as_list::<i32>().value_offsets();
    offsets[row] as usize..offsets[row + 1] as usize
}

fn elements(arrays: &ArrayRef) -> &ArrayRef {
    arrays.as_list::<i32>().values()
}

/// Under it, NULL equals NULL.
fn comparator(left: &ArrayRef, right: &ArrayRef, ty: &SqlType) -> Result<DynComparator> {
    Ok(make_comparator(&key_array(left, ty)?, &key_array(right, ty)?, SortOptions::default())?)
}

fn picked(arrays: &ArrayRef, rows: Vec<Option<impl IntoIterator<Item = usize>>>) -> Result<ArrayRef> {
    lists(rows, |items| {
        Ok(take(elements(arrays), &UInt32Array::from_iter_values(items.into_iter().map(|item| item as u32)), None)?)
    })
}

/// `@>`, `<@` and `&&`.
pub fn containment(context: &Context, left: Typed, symbol: &str, right: Typed) -> Resolved {
    let sides = if symbol == "<@" { [right, left] } else { [left, right] };
    let (sides, ty) = unify(context, symbol, sides.map(flattened).into())?;
    let (SqlType::Array(element), needs_all) = (ty, symbol != "&&") else { return Ok(None) };
    Ok(Some(kernel(if needs_all { "contains" } else { "overlaps" }, Bool, sides, move |a| {
        let (outer, inner) = (a.array(0)?, a.array(1)?);
        let compare = comparator(elements(&outer), elements(&inner), &element)?;
        a.build_bool(|row| {
            let is_found =
                |item| elements(&inner).is_valid(item) && span(&outer, row).any(|own| compare(own, item).is_eq());
            Ok(span(&inner, row).any(|item| is_found(item) != needs_all) != needs_all)
        })
    })))
}

/// `array[first:last]`
pub fn slice(context: &Context, array: Typed, first: Option<Typed>, last: Option<Typed>) -> Resolved {
    let SqlType::Array(_) = &array.ty else { return Ok(None) };
    let ty = array.ty.clone();
    let arguments = vec![array, first.unwrap_or(Typed::int4(1)), last.unwrap_or(Typed::int4(i32::MAX))];
    Call::opaque(context, "slice", arguments).kernel(&[ty.clone(), SqlType::Int8, SqlType::Int8], ty, |a| {
        let (arrays, [firsts, lasts]) =
            (a.array(0)?, [a.values::<arrow::datatypes::Int64Type>(1)?, a.values::<arrow::datatypes::Int64Type>(2)?]);
        let offsets = arrays.as_list::<i32>().value_offsets();
        let rows = a.each(|row| {
            let all = offsets[row] as usize..offsets[row + 1] as usize;
            let within = |count: i64| all.start + all.len().min(count.max(0) as usize);
            Ok(Some(within(firsts[row].saturating_sub(1))..within(lasts[row])))
        });
        picked(&arrays, rows?)
    })
}

pub(super) fn resolve(call: &Call) -> Resolved {
    let ([Typed { ty: SqlType::Array(own), .. }, others @ ..], name) = (call.arguments.as_slice(), call.name) else {
        return Ok(None);
    };
    if !matches!(
        (name, others.len()),
        ("array_position" | "array_positions" | "array_remove", 1) | ("array_replace", 2)
    ) {
        return Ok(None);
    }
    let Some(element) =
        others.iter().try_fold((**own).clone(), |ty, other| common_type(&ty, &other.ty)).map(|ty| settled_type(&ty))
    else {
        return Ok(None);
    };
    let array_type = SqlType::array_of(element.clone());
    let name = name.to_owned();
    let types = std::iter::once(&array_type).chain(std::iter::repeat(&element));
    let arguments = call
        .arguments
        .iter()
        .zip(types)
        .map(|(value, ty)| cast(call.context, value.clone(), ty))
        .collect::<Result<Vec<_>>>()?;
    let result = match call.name {
        "array_position" => Int4,
        "array_positions" => SqlType::array_of(Int4),
        _ => array_type,
    };
    Ok(Some(kernel(call.function.clone(), result, arguments, move |a| {
        let arrays = a.array(0)?;
        let compare = comparator(elements(&arrays), &a.array(1)?, &element)?;
        let each = |row| {
            arrays
                .is_valid(row)
                .then(|| span(&arrays, row).map(|item| (item, compare(item, row).is_eq())).collect::<Vec<_>>())
        };
        let rows = (0..a.rows).map(each);
        let positions =
            |items: Vec<(usize, bool)>| items.into_iter().zip(1..).filter(|((_, is_it), _)| *is_it).map(|(_, at)| at);
        match name.as_str() {
            "array_position" => Ok(Arc::new(rows.map(|items| positions(items?).next()).collect::<Int32Array>())),
            "array_positions" => lists(rows.map(|items| Some(positions(items?))).collect(), |all| {
                Ok(Arc::new(arrow::array::PrimitiveArray::<Int32Type>::from_iter_values(all)))
            }),
            "array_remove" => picked(
                &arrays,
                rows.map(|items| Some(items?.into_iter().filter(|(_, is_it)| !is_it).map(|(item, _)| item))).collect(),
            ),
            _ => {
                let chosen = rows.enumerate().map(|(row, items)| {
                    Some(
                        items?
                            .into_iter()
                            .map(|(item, is_it)| if is_it { (1, row) } else { (0, item) })
                            .collect::<Vec<_>>(),
                    )
                });
                lists(chosen.collect(), |all| Ok(interleave(&[elements(&arrays), &a.array(2)?], &all)?))
            }
        }
    })))
}
