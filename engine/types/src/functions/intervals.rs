//! Functions that make, adjust and compare spans of time.

use arrow::datatypes::{
    Float64Type, Int32Type, IntervalMonthDayNano, IntervalMonthDayNanoType as Intervals, Time64MicrosecondType,
    TimestampMicrosecondType as Timestamps,
};
use chrono::Datelike;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Operator, lit, when};
use tarn_common::Result;
use tarn_common::error::{fail, unsupported};

use super::time::in_each_zone;
use super::{Call, Resolved};
use crate::SqlType::{self, Float8, Int4, Interval, Time, Timestamp, Timestamptz, Unknown};
use crate::arithmetic::{self, Operation};
use crate::cast::{cast, cast_as_written};
use crate::coerce::unify;
use crate::compare::compare;
use crate::datetime::{
    DAY, HOUR, MINUTE, SECOND, WrittenZone, Zone, checked_timestamp, interval, out_of_range, parse_offset, to_date,
};
use crate::{Context, Typed};

/// The names of the parameters of `make_interval`.
pub const INTERVAL_PARTS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];
/// The cast to `interval(p)`.
const ROUND: &str = "round interval";

/// In whole months and days of the calendar, between two local times.
fn age(later: i64, earlier: i64) -> Result<IntervalMonthDayNano> {
    if later < earlier {
        return interval::negate(age(earlier, later)?);
    }
    let [to, from] = [to_date(later.div_euclid(DAY) as i32)?, to_date(earlier.div_euclid(DAY) as i32)?];
    let time = later.rem_euclid(DAY) - earlier.rem_euclid(DAY);
    let mut days = i64::from(to.day()) - i64::from(from.day()) - i64::from(time < 0);
    let mut months = i64::from(to.year() - from.year()) * 12 + i64::from(to.month()) - i64::from(from.month());
    if days < 0 {
        (days, months) = (days + i64::from(from.num_days_in_month()), months - 1);
    }
    interval::new(months, days, time.rem_euclid(DAY))
}

/// Carries whole units of `small` into `large`, and gives both one sign.
fn carried(large: i64, small: i64, unit: i64) -> (i64, i64) {
    let total = i128::from(large) * i128::from(unit) + i128::from(small);
    ((total / i128::from(unit)) as i64, (total % i128::from(unit)) as i64)
}

fn justified(name: &str, value: IntervalMonthDayNano) -> Result<IntervalMonthDayNano> {
    let mut months = i64::from(value.months);
    let mut days = i64::from(value.days);
    let mut time = interval::micros(value);
    match name {
        "justify_hours" => (days, time) = carried(days, time, DAY),
        "justify_days" => (months, days) = carried(months, days, 30),
        _ => {
            (days, time) = carried(months * 30 + days, time, DAY);
            (months, days) = carried(0, days, 30);
        }
    }
    interval::new(months, days, time)
}

fn truncated(field: &str, value: IntervalMonthDayNano) -> Result<IntervalMonthDayNano> {
    match interval::unit(field) {
        Some(interval::Unit::Week) => Err(unsupported(format!("the unit \"{field}\" for an interval"))),
        Some(unit) => Ok(interval::truncated(value, unit)),
        None => fail!(INVALID_PARAMETER, "unit \"{field}\" not recognized for type interval"),
    }
}

/// `value` as a type such as `interval day to second(3)`. A literal's bare numbers are read by those fields.
pub fn qualified(context: &Context, value: Typed, qualifier: interval::Qualifier) -> Result<Typed> {
    if let Some(text) = value.literal_text().filter(|_| value.ty == Unknown) {
        return Ok(Typed::new(lit(ScalarValue::IntervalMonthDayNano(Some(qualifier.parse(text)?))), Interval));
    }
    let value = cast_as_written(context, value, &Interval)?;
    match qualifier.last {
        interval::Unit::Second => super::call(context, ROUND, vec![value, Typed::int4(qualifier.digits as i32)]),
        unit => super::call(context, "date_trunc", vec![Typed::text(unit.to_string()), value]),
    }
}

/// An offset counts eastwards here, where `AT TIME ZONE` takes it for POSIX's.
fn zone_or_offset(name: &str, session: Zone) -> Result<WrittenZone> {
    match name.as_bytes() {
        [b'0'..=b'9', ..] => fail!(INVALID_PARAMETER, "numeric time zone \"{name}\" must start with + or -"),
        [b'+' | b'-', ..] => match parse_offset(name) {
            Some(seconds) => Ok(WrittenZone::Plain(Zone::Fixed(seconds))),
            None => fail!(INVALID_PARAMETER, "numeric time zone \"{name}\" out of range"),
        },
        _ => WrittenZone::parse(name, session),
    }
}

pub(super) fn resolve(call: &Call) -> Resolved {
    let context = call.context;
    let name = call.name.to_owned();
    let instant_type = |values: &[Typed]| {
        let is_local =
            values.iter().any(|value| value.ty == Timestamp) && values.iter().all(|value| value.ty != Timestamptz);
        if is_local { Timestamp } else { Timestamptz }
    };
    match (call.name, call.arguments.as_slice()) {
        ("age", [value]) => {
            super::call(context, "age", vec![super::call(context, "current_date", Vec::new())?, value.clone()])
                .map(Some)
        }
        ("age", both) => {
            let ty = instant_type(both);
            let zone = if ty == Timestamptz { context.zone } else { Zone::UTC };
            call.kernel(&[ty.clone(), ty], Interval, move |a| {
                a.zip::<Timestamps, Timestamps, Intervals>(|l, r| age(zone.to_local(l)?, zone.to_local(r)?))
            })
        }
        ("justify_hours" | "justify_days" | "justify_interval", _) => {
            call.kernel(&[Interval], Interval, move |a| a.map::<Intervals, Intervals>(|value| justified(&name, value)))
        }
        ("date_trunc", [_, Typed { ty: Interval, .. }]) => call.kernel(&[SqlType::Text, Interval], Interval, |a| {
            let fields = a.strings(0)?;
            let values = a.values::<Intervals>(1)?;
            a.build::<Intervals>(|row| truncated(fields.value(row), values[row]))
        }),
        (ROUND, [_, digits]) if let Some(digits @ 0..=6) = digits.literal_integer() => {
            call.kernel(&[Interval, Int4], Interval, move |a| {
                a.map::<Intervals, Intervals>(|value| interval::rounded(value, digits as u32))
            })
        }
        ("make_interval", given) if given.len() <= INTERVAL_PARTS.len() => {
            let arguments =
                given.iter().cloned().chain(std::iter::repeat(Typed::int4(0))).take(INTERVAL_PARTS.len()).collect();
            call.on(arguments).kernel(&[Int4, Int4, Int4, Int4, Int4, Int4, Float8], Interval, |a| {
                let whole = (0..6).map(|at| a.values::<Int32Type>(at)).collect::<Result<Vec<_>>>()?;
                let seconds = a.values::<Float64Type>(6)?;
                a.build::<Intervals>(|row| {
                    let [years, months, weeks, days, hours, minutes] =
                        std::array::from_fn(|at| i64::from(whole[at][row]));
                    let micros = Some((seconds[row] * 1e6).round_ties_even())
                        .filter(|micros| micros.abs() < 1e18)
                        .ok_or_else(|| out_of_range("interval"))?;
                    interval::new(
                        years * 12 + months,
                        weeks * 7 + days,
                        (hours * HOUR + minutes * MINUTE).saturating_add(micros as i64),
                    )
                })
            })
        }
        ("make_time", _) => call.kernel(&[Int4, Int4, Float8], Time, |a| {
            let hours = a.values::<Int32Type>(0)?;
            let minutes = a.values::<Int32Type>(1)?;
            let seconds = a.values::<Float64Type>(2)?;
            a.build::<Time64MicrosecondType>(|row| {
                let are_valid = (0..=24).contains(&hours[row])
                    && (0..60).contains(&minutes[row])
                    && (0.0..=60.0).contains(&seconds[row]);
                let time = are_valid.then(|| {
                    i64::from(hours[row]) * HOUR
                        + i64::from(minutes[row]) * MINUTE
                        + (seconds[row] * SECOND as f64).round_ties_even() as i64
                });
                time.filter(|time| *time <= DAY).ok_or_else(|| out_of_range("time field value"))
            })
        }),
        ("make_timestamp", parts @ [_, _, _, _, _, _])
        | ("make_timestamptz", parts @ ([_, _, _, _, _, _] | [_, _, _, _, _, _, _])) => {
            let day = super::call(context, "make_date", parts[..3].to_vec())?;
            let time = super::call(context, "make_time", parts[3..6].to_vec())?;
            match (arithmetic::apply(context, Operation::Add, day, time)?, parts.get(6)) {
                (local, Some(zone)) => {
                    let session = context.zone;
                    call.on(vec![zone.clone(), local]).kernel(&[SqlType::Text, Timestamp], Timestamptz, move |a| {
                        in_each_zone(a, |name| zone_or_offset(name, session), WrittenZone::to_instant)
                    })
                }
                (local, None) => {
                    cast(context, local, if name.ends_with("tz") { &Timestamptz } else { &Timestamp }).map(Some)
                }
            }
        }
        ("date_bin", [_, times @ ..]) => {
            let ty = instant_type(times);
            call.kernel(&[Interval, ty.clone(), ty.clone()], ty, |a| {
                let strides = a.values::<Intervals>(0)?;
                let times = a.values::<Timestamps>(1)?;
                let origins = a.values::<Timestamps>(2)?;
                a.build::<Timestamps>(|row| match (strides[row].months, interval::span(strides[row])) {
                    (0, stride @ 1..) => {
                        let time = i128::from(times[row]);
                        checked_timestamp((time - (time - i128::from(origins[row])).rem_euclid(stride)).try_into().ok())
                    }
                    (0, _) => fail!(DATETIME_OVERFLOW, "stride must be greater than zero"),
                    _ => Err(unsupported("binning by months or years")),
                })
            })
        }
        // No value is infinite.
        ("isfinite", [value]) if value.ty.is_instant() || value.ty == Interval => {
            call.kernel(std::slice::from_ref(&value.ty), SqlType::Bool, |a| a.build_bool(|_| Ok(true)))
        }
        ("overlaps", ends @ [_, _, _, _]) => overlaps(context, ends).map(Some),
        _ => Ok(None),
    }
}

/// A period may be written either way round, and one whose end is NULL lasts for an unknown time.
fn overlaps(context: &Context, ends: &[Typed]) -> Result<Typed> {
    let end = |start: &Typed, end: &Typed| match end.ty {
        Interval if start.ty != Unknown => arithmetic::apply(context, Operation::Add, start.clone(), end.clone()),
        _ => Ok(end.clone()),
    };
    let (ends, _) = unify(
        context,
        "OVERLAPS",
        vec![ends[0].clone(), end(&ends[0], &ends[1])?, ends[2].clone(), end(&ends[2], &ends[3])?],
    )?;
    let holds = |left: &Typed, operator, right: &Typed| {
        Result::<_>::Ok(compare(context, left.clone(), operator, right.clone())?.expr)
    };
    let period = |pair: &[Typed]| {
        let is_known = pair[0].expr.clone().is_not_null().and(pair[1].expr.clone().is_not_null());
        let last = Typed::new(
            when(is_known, super::call(context, "greatest", pair.to_vec())?.expr).end()?,
            pair[0].ty.clone(),
        );
        Result::<_>::Ok((super::call(context, "least", pair.to_vec())?, last))
    };
    let ((start, end), (other_start, other_end)) = (period(&ends[..2])?, period(&ends[2..])?);
    let are_known = end.expr.clone().is_not_null().and(other_end.expr.clone().is_not_null());
    let unknown = Typed::null(SqlType::Bool)?.expr;
    let doubt = when(are_known.clone(), lit(false)).otherwise(unknown.clone())?;
    let verdict =
        when(holds(&start, Operator::Gt, &other_start)?, holds(&start, Operator::Lt, &other_end)?.or(doubt.clone()))
            .when(holds(&start, Operator::Lt, &other_start)?, holds(&other_start, Operator::Lt, &end)?.or(doubt))
            .when(are_known, lit(true))
            .otherwise(unknown)?;
    Ok(Typed::boolean(verdict))
}
