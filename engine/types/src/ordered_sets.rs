//! The aggregates that take `WITHIN GROUP`. Each collects its group's values, and then sorts them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DynComparator, Float64Array, make_comparator};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::Float64Type;
use tarn_common::Result;
use tarn_common::error::fail;

use super::aggregates::{Modifiers, collect};
use super::cast::cast;
use super::coerce::{is_implicit, settle};
use super::compare::{key, key_array};
use super::function::Identity;
use super::functions::no_function;
use super::kernel::{call, lists};
use super::{Context, SqlType, Typed};

pub fn is_ordered_set(name: &str) -> bool {
    ["mode", "percentile_cont", "percentile_disc"].contains(&name)
}

/// Each row's sorted positions among the values of all `groups`, which have no NULL, and their order.
fn sorted(groups: &ArrayRef, ty: &SqlType, descending: bool) -> Result<(Vec<Vec<usize>>, DynComparator)> {
    let keys = key_array(groups.as_list::<i32>().values(), ty)?;
    let compare = make_comparator(&keys, &keys, SortOptions { descending, nulls_first: descending })?;
    let rows = groups.as_list::<i32>().value_offsets().windows(2).enumerate().map(|(row, bounds)| {
        let mut items: Vec<_> = (bounds[0] as usize..bounds[1] as usize).filter(|_| groups.is_valid(row)).collect();
        items.sort_unstable_by(|a, b| compare(*a, *b));
        items
    });
    Ok((rows.collect(), compare))
}

/// For each wanted percentile: the values on either side of it, and how far it is from the first.
fn values_at(values: &ArrayRef, places: Vec<Option<(usize, usize, f64)>>, interpolates: bool) -> Result<ArrayRef> {
    if !interpolates {
        return Ok(take(
            values,
            &places.iter().map(|place| Some(place.as_ref()?.0 as u32)).collect::<arrow::array::UInt32Array>(),
            None,
        )?);
    }
    let values = values.as_primitive::<Float64Type>().values();
    let between = |(low, high, share): (usize, usize, f64)| {
        if share == 0.0 { values[low] } else { values[low] + share * (values[high] - values[low]) }
    };
    Ok(Arc::new(places.into_iter().map(|place| place.map(between)).collect::<Float64Array>()))
}

pub fn ordered_set(
    context: &Context,
    name: &str,
    direct: Vec<Typed>,
    (value, descending): (Typed, bool),
    modifiers: &Modifiers,
) -> Result<Typed> {
    let value = settle(context, value)?;
    let interpolates = name == "percentile_cont";
    let label = Identity::variant_of(name, descending);
    let missing = no_function(name, &[direct.as_slice(), std::slice::from_ref(&value)].concat());
    let value = match interpolates {
        true if !is_implicit(&value.ty, &SqlType::Float8) => return Err(missing),
        true => cast(context, value, &SqlType::Float8)?,
        false => key(value.clone()).map(|_| value)?,
    };
    let groups = collect(&value, &modifiers.skipping_nulls_of(&value));
    let ty = value.ty;
    let fractions = match (name, direct.as_slice()) {
        ("mode", []) => {
            return Ok(call(label, ty.clone(), [groups], move |a| {
                let groups = a.array(0)?;
                let (rows, compare) = sorted(&groups, &ty, descending)?;
                let commonest = rows.iter().map(|items| {
                    items
                        .chunk_by(|a, b| compare(*a, *b).is_eq())
                        .min_by_key(|run| std::cmp::Reverse(run.len()))
                        .map(|run| (run[0], 0, 0.0))
                });
                values_at(groups.as_list::<i32>().values(), commonest.collect(), false)
            }));
        }
        ("percentile_cont" | "percentile_disc", [fractions]) => fractions.clone(),
        _ => return Err(missing),
    };
    let is_many = matches!(fractions.ty, SqlType::Array(_));
    let wrapped = |ty| if is_many { SqlType::array_of(ty) } else { ty };
    if !is_implicit(&fractions.ty, &wrapped(SqlType::Float8)) {
        return Err(missing);
    }
    Ok(call(label, wrapped(ty.clone()), [groups, cast(context, fractions, &wrapped(SqlType::Float8))?], move |a| {
        let (groups, fractions) = (a.array(0)?, a.array(1)?);
        let rows = sorted(&groups, &ty, descending)?.0;
        let values = groups.as_list::<i32>().values();
        let places = |row: usize, fractions: &ArrayRef| {
            let place = |fraction: f64| {
                if !(0.0..=1.0).contains(&fraction) {
                    fail!(OUT_OF_RANGE, "percentile value {fraction} is not between 0 and 1");
                }
                let items = &rows[row];
                let count = rows[row].len() as f64;
                let at = if interpolates { fraction * (count - 1.0) } else { (fraction * count).ceil() - 1.0 }.max(0.0);
                Result::<_>::Ok(items.get(at as usize).map(|low| (*low, items[at.ceil() as usize], at.fract())))
            };
            fractions
                .as_primitive::<Float64Type>()
                .iter()
                .map(|fraction| fraction.map_or(Ok(None), place))
                .collect::<Result<Vec<_>>>()
        };
        if is_many {
            let each = a.each(|row| {
                (!rows[row].is_empty()).then(|| places(row, &fractions.as_list::<i32>().value(row))).transpose()
            })?;
            return lists(each, |all| values_at(values, all, interpolates));
        }
        let each = (0..a.rows).map(|row| places(row, &fractions.slice(row, 1))).collect::<Result<Vec<_>>>()?;
        values_at(values, each.concat(), interpolates)
    }))
}
