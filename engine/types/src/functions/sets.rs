//! Functions that return a set of rows. Each is computed as an array, which the binder unnests.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, PrimitiveArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, Decimal128Type, Int32Type, Int64Type, IntervalMonthDayNanoType, TimestampMicrosecondType,
};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::ScalarFunction;
use tarn_common::error::fail;
use tarn_common::memory::check_stopped;
use tarn_common::{Result, SqlState};

use super::{Call, no_function};
use crate::SqlType::{self, Int4, Int8, Timestamp, Timestamptz};
use crate::cast::cast;
use crate::coerce::{settle, unify};
use crate::datetime::arithmetic::shift;
use crate::datetime::{Zone, interval};
use crate::dimensions::flattened;
use crate::function::Identity;
use crate::kernel::{Arguments, Watch, identify};
use crate::{Context, Numeric, ObjectKind, Typed, nested};

/// Of a series as one array, or of its pieces. One of constant integers in `FROM` has no such limit.
const MOST_SERIES_VALUES: usize = 50_000_000;
/// A longer series of constants stays a call, so that the optimiser can have it stream.
const MOST_FOLDED_VALUES: usize = 65_536;
const PIECE_VALUES: usize = 4096;

/// A fourth argument, which only the optimiser gives, asks a series for part of its values.
#[derive(Clone, Copy)]
pub enum SeriesPart {
    /// The first of each piece.
    Starts,
    /// The first piece.
    Piece,
}

pub fn returns_set(name: &str) -> bool {
    let own = [
        "unnest",
        "generate_series",
        "generate_subscripts",
        "string_to_table",
        "regexp_matches",
        "regexp_split_to_table",
    ];
    own.contains(&name)
        || ["pg_partition_ancestors", "pg_get_keywords", "_pg_expandarray"].contains(&name)
        || super::json::returns_set(name)
}

pub fn zero_step() -> tarn_common::Error {
    SqlState::INVALID_PARAMETER.error("step size cannot equal zero")
}

/// The type of a series of integers.
pub fn integer_series_type(arguments: &[Typed]) -> SqlType {
    if arguments.iter().any(|argument| argument.ty == Int8) { Int8 } else { Int4 }
}

pub fn set_as_array(context: &Context, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
    let identity = if name == "generate_series" { Identity::Series } else { Identity::opaque(name) };
    let call = Call::new(context, name, identity, arguments);
    let as_array = |value: &Typed| {
        Some(value.clone().unvectored())
            .filter(|array| matches!(array.ty, SqlType::Array(_)))
            .map(|array| settle(context, array).map(flattened))
            .transpose()
    };
    let result = match (name, call.arguments.as_slice()) {
        ("unnest", [array]) => as_array(array)?,
        ("unnest", arrays @ [_, _, ..]) => {
            let named = arrays.iter().map(|array| Ok(as_array(array)?.map(|array| (name.to_owned(), array))));
            named.collect::<Result<Option<_>>>()?.map(|arrays| nested::zipped(arrays, None))
        }
        ("_pg_expandarray", [array]) => {
            as_array(array)?.map(|array| nested::zipped(vec![("x".into(), array)], Some(("n", Int4))))
        }
        ("generate_subscripts", [_, _]) => {
            let bounds =
                ["array_lower", "array_upper"].map(|bound| super::call(context, bound, call.arguments.clone()));
            Some(set_as_array(context, "generate_series", bounds.into_iter().collect::<Result<_>>()?)?)
        }
        ("string_to_table", _) => Some(super::call(context, "string_to_array", call.arguments.clone())?),
        ("regexp_matches" | "regexp_split_to_table", _) => super::regexes::resolve(&call)?,
        ("pg_get_keywords", []) => {
            let column = |text: fn(&str) -> &str| {
                nested::array(context, tarn_common::words::keywords().map(|word| Typed::text(text(word))).collect())
            };
            let code: fn(&str) -> &str = |word| if tarn_common::words::is_reserved(word) { "R" } else { "T" };
            Some(nested::zipped(vec![("word".into(), column(|word| word)?), ("catcode".into(), column(code)?)], None))
        }
        // No table is a partition of another.
        ("pg_partition_ancestors", [_]) => Some(cast(
            context,
            nested::array(context, Vec::new())?,
            &SqlType::array_of(SqlType::Object(ObjectKind::Class)),
        )?),
        ("generate_series", [first, second, _]) if first.ty.is_instant() || second.ty.is_instant() => {
            let is_local = [first, second].iter().all(|end| end.ty != Timestamptz)
                && [first, second].iter().any(|end| end.ty == Timestamp);
            let (ty, zone) = if is_local { (Timestamp, Zone::UTC) } else { (Timestamptz, context.zone) };
            call.kernel(&[ty.clone(), ty.clone(), SqlType::Interval], SqlType::array_of(ty.clone()), move |a| {
                let steps = a.values::<IntervalMonthDayNanoType>(2)?;
                series::<TimestampMicrosecondType>(
                    a,
                    &ty,
                    |row| interval::span(steps[row]).signum(),
                    |row, at, times| match steps[row] {
                        step if step.months == 0 && step.days == 0 && times > 1 => {
                            at.checked_add(interval::micros(step).checked_mul(times as i64)?)
                        }
                        step => (0..times).try_fold(at, |at, _| shift(at, step, zone).ok()),
                    },
                )
            })?
        }
        ("generate_series", given @ ([_, _] | [_, _, _]))
            if given.iter().any(|own| matches!(own.ty, SqlType::Numeric(_))) =>
        {
            let (arguments, ty) =
                unify(context, name, given.iter().cloned().chain([Typed::int4(1)]).take(3).collect())?;
            let ty = ty.map_numerics(Numeric::narrowed);
            call.on(arguments).kernel(
                &[ty.clone(), ty.clone(), ty.clone()],
                SqlType::array_of(ty.clone()),
                move |a| {
                    let steps = a.values::<Decimal128Type>(2)?;
                    series::<Decimal128Type>(
                        a,
                        &ty,
                        |row| steps[row].signum(),
                        |row, value, times| (0..times).try_fold(value, |value, _| value.checked_add(steps[row])),
                    )
                },
            )?
        }
        ("generate_series", _) => {
            let ty = integer_series_type(&call.arguments);
            call.kernel(call.leading(2, &[Int8, Int8, Int8]), SqlType::array_of(ty.clone()), move |a| {
                let steps = (a.len() > 2).then(|| a.values::<Int64Type>(2)).transpose()?;
                let step = |row: usize| steps.as_ref().map_or(1, |steps| steps[row]);
                series::<Int64Type>(
                    a,
                    &ty,
                    |row| step(row).signum().into(),
                    #[inline(always)]
                    |row, value, times| match step(row).checked_mul(times as i64) {
                        Some(distance) => value.checked_add(distance),
                        None => (i128::from(value) + i128::from(step(row)) * times as i128).try_into().ok(),
                    },
                )
            })?
        }
        _ => super::json::set_as_array(&call)?,
    };
    result.ok_or_else(|| no_function(name, &call.arguments))
}

/// The call, if `expr` is a whole series.
pub fn as_series(expr: &Expr) -> Option<&ScalarFunction> {
    let Expr::ScalarFunction(call) = expr else { return None };
    matches!(identify(expr), Some((Identity::Series, arguments)) if arguments.len() <= 3).then_some(call)
}

/// `next` moves a row's value on by so many steps, unless that overflows.
fn series<T: ArrowPrimitiveType<Native: Into<i128>>>(
    a: &Arguments,
    element: &SqlType,
    direction: impl Fn(usize) -> i128,
    next: impl Fn(usize, T::Native, usize) -> Option<T::Native>,
) -> Result<ArrayRef> {
    let part = (a.len() > 3).then(|| a.values::<Int32Type>(3)).transpose()?.map(|parts| parts[0]);
    let stride = if part == Some(SeriesPart::Starts as i32) { PIECE_VALUES } else { 1 };
    let most_a_row = if part == Some(SeriesPart::Piece as i32) { PIECE_VALUES } else { usize::MAX };
    let most = if a.is_binding { MOST_FOLDED_VALUES } else { MOST_SERIES_VALUES };
    let starts = a.values::<T>(0)?;
    let ends = a.values::<T>(1)?;
    let nulls = a.nulls();
    let mut values = Vec::with_capacity(a.rows);
    let mut lengths = vec![0; a.rows];
    let mut watch = Watch::default();
    // A stride may take a step for each value that it passes.
    let checked_values = if stride > 1 { 16 } else { PIECE_VALUES };
    let mut next_check = 0;
    for row in (0..a.rows).filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row))) {
        let direction = direction(row);
        let before = values.len();
        if direction == 0 {
            return Err(zero_step());
        }
        let end: i128 = ends[row].into();
        let is_within = |value: &T::Native| if direction > 0 { (*value).into() <= end } else { (*value).into() >= end };
        let mut value = Some(starts[row]);
        while let Some(own) = value.filter(is_within).filter(|_| values.len() - before < most_a_row) {
            if values.len() == next_check {
                if values.len() == most {
                    fail!(LIMIT_EXCEEDED, "this series is too long; put it in FROM by itself, with constant integers");
                }
                check_stopped()?;
                watch.note(checked_values * size_of::<T::Native>())?;
                next_check = most.min(next_check + checked_values);
            }
            values.push(own);
            value = next(row, own, stride);
        }
        lengths[row] = values.len() - before;
    }
    let values = PrimitiveArray::<T>::new(values.into(), None);
    let values: ArrayRef = match element {
        Int4 => arrow::compute::cast(&values, &element.to_arrow())?,
        _ => Arc::new(values.with_data_type(element.to_arrow())),
    };
    Ok(Arc::new(ListArray::try_new(element.to_field("item"), OffsetBuffer::from_lengths(lengths), values, nulls)?))
}
