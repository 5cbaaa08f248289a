//! The aggregates that take `WITHIN GROUP`. Each collects its group's values, and then selects among them.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DynComparator, Float64Array, make_comparator};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::HashMap;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_vector::Integers;

use super::aggregates::{Modifiers, collect};
use super::cast::cast;
use super::coerce::{is_implicit, settle};
use super::compare::{float_rank, key, key_array};
use super::function::Identity;
use super::functions::no_function;
use super::kernel::{call, lists};
use super::{Context, SqlType, Typed, nested};

pub fn is_ordered_set(name: &str) -> bool {
    ["mode", "percentile_cont", "percentile_disc"].contains(&name)
}

/// With more percentiles of a group, sorting it costs less than selecting each.
const MOST_SELECTED: usize = 8;
const FEWEST_COUNTED: usize = 64;

/// An integer with a value's order, and the value's position.
type Item = (i64, u32);

/// The values of some groups, which have no NULL.
struct Groups {
    values: ArrayRef,
    keys: ArrayRef,
    offsets: OffsetBuffer<i32>,
    nulls: Option<NullBuffer>,
    /// Each group's are in any order.
    items: Vec<Item>,
    /// For a type whose values have no such integers.
    compare: Option<DynComparator>,
}

impl Groups {
    fn new(lists: &ArrayRef, ty: &SqlType, descending: bool) -> Result<Self> {
        let lists = lists.as_list::<i32>();
        let (offsets, values) = nested::trimmed(lists.offsets(), lists.values());
        let keys = key_array(&values, ty)?;
        let item = |(rank, at): Item| (if descending { !rank } else { rank }, at);
        let (items, compare) = match keys.data_type() {
            DataType::Float64 => {
                let ranks = keys.as_primitive::<Float64Type>().values().iter().map(|key| float_rank(*key));
                (ranks.zip(0..).map(item).collect(), None)
            }
            _ if let Some(ranks) = Integers::of_array(&keys) => {
                (ranks.values.iter().copied().zip(0..).map(item).collect(), None)
            }
            _ => {
                let compare = make_comparator(&keys, &keys, SortOptions { descending, nulls_first: descending })?;
                ((0..keys.len() as u32).map(|at| (0, at)).collect(), Some(compare))
            }
        };
        Ok(Self { values, keys, offsets, nulls: lists.nulls().cloned(), items, compare })
    }

    /// A group's items, and their order.
    fn of(&mut self, row: usize) -> (&mut [Item], impl Fn(&Item, &Item) -> Ordering) {
        let is_null = self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        let own = if is_null { 0..0 } else { self.offsets[row] as usize..self.offsets[row + 1] as usize };
        let compare = self.compare.as_ref();
        let order = move |a: &Item, b: &Item| match compare {
            Some(compare) => compare(a.1 as usize, b.1 as usize),
            None => a.0.cmp(&b.0),
        };
        (&mut self.items[own], order)
    }

    /// The first of the commonest values.
    fn mode(&mut self, row: usize) -> Option<Place> {
        let keys = self.keys.clone();
        let (items, order) = self.of(row);
        // Counting many texts is quicker than sorting them.
        if let Some(texts) = keys.as_string_view_opt().filter(|_| items.len() >= FEWEST_COUNTED) {
            let mut counts = HashMap::<&str, (usize, &Item)>::default();
            items.iter().for_each(|item| counts.entry(texts.value(item.1 as usize)).or_insert((0, item)).0 += 1);
            let (_, commonest) = counts.into_values().min_by(|a, b| b.0.cmp(&a.0).then_with(|| order(a.1, b.1)))?;
            return Some((commonest.1 as usize, 0, 0.0));
        }
        items.sort_unstable_by(&order);
        let run = items.chunk_by(|a, b| order(a, b).is_eq()).min_by_key(|run| Reverse(run.len()))?;
        Some((run[0].1 as usize, 0, 0.0))
    }

    /// `None` for a group with no values.
    fn percentiles(
        &mut self,
        row: usize,
        fractions: &Float64Array,
        interpolates: bool,
    ) -> Result<Option<Vec<Option<Place>>>> {
        let (items, order) = self.of(row);
        let is_sorted = fractions.len() > MOST_SELECTED;
        if is_sorted {
            items.sort_unstable_by(&order);
        }
        let count = items.len() as f64;
        let mut place = |fraction: f64| {
            if !(0.0..=1.0).contains(&fraction) {
                fail!(OUT_OF_RANGE, "percentile value {fraction} is not between 0 and 1");
            }
            let at = if interpolates { fraction * (count - 1.0) } else { (fraction * count).ceil() - 1.0 }.max(0.0);
            let (low, high) = (at as usize, at.ceil() as usize);
            if !is_sorted && high < items.len() {
                let (lower, ..) = items.select_nth_unstable_by(high, &order);
                if low < high {
                    lower.select_nth_unstable_by(low, &order);
                }
            }
            Ok(items.get(high).map(|next| (items[low].1 as usize, next.1 as usize, at.fract())))
        };
        let places = fractions.iter().map(|fraction| fraction.map_or(Ok(None), &mut place)).collect::<Result<_>>()?;
        Ok((count > 0.0).then_some(places))
    }
}

/// The values on either side of a percentile, and how far it is from the first.
type Place = (usize, usize, f64);

fn values_at(values: &ArrayRef, places: Vec<Option<Place>>, interpolates: bool) -> Result<ArrayRef> {
    if !interpolates {
        return Ok(take(
            values,
            &places.iter().map(|place| Some(place.as_ref()?.0 as u32)).collect::<arrow::array::UInt32Array>(),
            None,
        )?);
    }
    let values = values.as_primitive::<Float64Type>().values();
    let between = |(low, high, share): Place| {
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
                let mut groups = Groups::new(&a.array(0)?, &ty, descending)?;
                let commonest = (0..a.rows).map(|row| groups.mode(row)).collect();
                values_at(&groups.values, commonest, false)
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
        let (mut groups, fractions) = (Groups::new(&a.array(0)?, &ty, descending)?, a.array(1)?);
        if is_many {
            let fractions = fractions.as_list::<i32>();
            let each = a.each(|row| groups.percentiles(row, fractions.value(row).as_primitive(), interpolates))?;
            return lists(each, |all| values_at(&groups.values, all, interpolates));
        }
        let each = (0..a.rows).map(|row| {
            Ok(groups.percentiles(row, &fractions.as_primitive().slice(row, 1), interpolates)?.and_then(|own| own[0]))
        });
        let each = each.collect::<Result<_>>()?;
        values_at(&groups.values, each, interpolates)
    }))
}
