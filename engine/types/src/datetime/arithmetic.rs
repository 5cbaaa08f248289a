//! The operators on dates, times and intervals.

use arrow::datatypes::{
    Date32Type, Float64Type, Int32Type, IntervalMonthDayNano as Interval, IntervalMonthDayNanoType as Intervals,
    Time64MicrosecondType as Times, TimestampMicrosecondType as Timestamps,
};
use chrono::Months;
use datafusion::common::ScalarValue;
use tarn_common::Result;
use tarn_common::error::fail;

use super::day_memo::DayMemo;
use super::{DAY, Zone, checked_date, checked_timestamp, interval, out_of_range, to_date};
use crate::arithmetic::Operation::{self, Add, Divide, Multiply, Subtract};
use crate::cast::cast;
use crate::function::{Failure, Identity, Properties};
use crate::kernel::{call, constant_value};
use crate::{Context, SqlType, Typed};

const OVERFLOWS: Properties = Properties::STRICT.failing(Failure::Overflow);

/// Months and days move the local calendar; the time part is elapsed time.
pub fn shift(timestamp: i64, by: Interval, zone: Zone) -> Result<i64> {
    shift_with(timestamp, by, zone, |day| add_months(day, by.months))
}

fn add_months(day: i32, months: i32) -> Result<i32> {
    let date = to_date(day)?;
    let count = Months::new(months.unsigned_abs());
    let moved = if months > 0 { date.checked_add_months(count) } else { date.checked_sub_months(count) };
    Ok(moved.ok_or_else(|| out_of_range("timestamp"))?.to_epoch_days())
}

#[inline]
fn shift_with(
    mut timestamp: i64,
    by: Interval,
    zone: Zone,
    add_months: impl FnOnce(i32) -> Result<i32>,
) -> Result<i64> {
    if by.months != 0 {
        let local = zone.to_local(timestamp)?;
        timestamp =
            zone.to_instant(i64::from(add_months(local.div_euclid(DAY) as i32)?) * DAY + local.rem_euclid(DAY))?;
    }
    if by.days != 0 {
        let local = zone.to_local(timestamp)?;
        timestamp = zone.to_instant(checked_timestamp(
            i64::from(by.days).checked_mul(DAY).and_then(|days| local.checked_add(days)),
        )?)?;
    }
    checked_timestamp(timestamp.checked_add(interval::micros(by)))
}

pub fn negate(value: Typed) -> Typed {
    call(Identity::Negate.with(OVERFLOWS), SqlType::Interval, [value], |a| {
        a.map::<Intervals, Intervals>(interval::negate)
    })
}

pub(crate) fn add_time(midnight: Typed, time: Typed) -> Typed {
    call(Identity::AddTime.with(OVERFLOWS), SqlType::Timestamp, [midnight, time], |a| {
        a.zip::<Timestamps, Times, Timestamps>(|day, time| checked_timestamp(day.checked_add(time)))
    })
}

/// `None` if there is no such operator.
pub fn apply(context: &Context, operation: Operation, left: Typed, right: Typed) -> Result<Option<Typed>> {
    use SqlType::{Date, Int2, Int4, Time, Timestamp, Timestamptz, Unknown};
    const INTERVAL: SqlType = SqlType::Interval;
    let to = |value: Typed, ty: SqlType| cast(context, value, &ty);
    let again = |left, right| apply(context, operation, left, right);
    let function = operation.failing(if operation == Divide { Failure::Any } else { Failure::Overflow });
    Ok(Some(match (left.ty.clone(), operation, right.ty.clone()) {
        (Date, Add, Unknown) => return Ok(None),
        (INTERVAL, Multiply | Divide, Unknown) => return again(left, to(right, SqlType::Float8)?),
        (_, Add, Unknown) => return again(left, to(right, INTERVAL)?),
        (ty, Subtract, Unknown) => return again(left, to(right, ty)?),
        (Unknown, Subtract, ty) => return again(to(left, ty)?, right),
        (Unknown, Add | Multiply, _) | (Int2 | Int4 | Time, Add, Date) => return again(right, left),
        (INTERVAL, Add, Date | Time | Timestamp | Timestamptz) => return again(right, left),
        (ty, Multiply, INTERVAL) if ty.is_number() => return again(right, left),
        (Date, Add | Subtract, Int2 | Int4) => call(function, Date, [left, to(right, Int4)?], move |a| {
            a.zip::<Date32Type, Int32Type, Date32Type>(|date, days| {
                let moved = if operation == Add { date.saturating_add(days) } else { date.saturating_sub(days) };
                checked_date(moved)
            })
        }),
        (Date, Subtract, Date) => call(operation.failing(Failure::Never), Int4, [left, right], |a| {
            a.zip::<Date32Type, Date32Type, Int32Type>(|l, r| l.checked_sub(r).ok_or_else(|| out_of_range("date")))
        }),
        (Date, Add, Time) => add_time(to(left, Timestamp)?, right),
        (Date, Add | Subtract, INTERVAL) => return again(to(left, Timestamp)?, right),
        (Time | Timestamp | Timestamptz | INTERVAL, Subtract, INTERVAL) => {
            return apply(context, Add, left, negate(right));
        }
        (ty @ (Timestamp | Timestamptz), Add, INTERVAL) => {
            let zone = if ty == Timestamptz { context.zone } else { Zone::UTC };
            let constant =
                if let Some(ScalarValue::IntervalMonthDayNano(own)) = constant_value(&right.expr) { own } else { None };
            let memo = DayMemo::default();
            call(function.in_zone(zone), ty, [left, right], move |a| {
                a.zip::<Timestamps, Intervals, Timestamps>(|at, by| {
                    shift_with(at, by, zone, |day| match constant.is_some_and(|own| own.months == by.months) {
                        true => memo.get(day, |day| add_months(day, by.months)),
                        false => add_months(day, by.months),
                    })
                })
            })
        }
        (Time, Add, INTERVAL) => call(function, Time, [left, right], |a| {
            a.zip::<Times, Intervals, Times>(|at, by| Ok((at + interval::micros(by)).rem_euclid(DAY)))
        }),
        (Time, Subtract, Time) => call(function, INTERVAL, [left, right], |a| {
            a.zip::<Times, Times, Intervals>(|l, r| interval::new(0, 0, l - r))
        }),
        (INTERVAL, Add, INTERVAL) => {
            call(function, INTERVAL, [left, right], |a| a.zip::<Intervals, Intervals, Intervals>(interval::add))
        }
        (INTERVAL, Multiply | Divide, ty) if ty.is_number() => {
            call(function, INTERVAL, [left, to(right, SqlType::Float8)?], move |a| {
                a.zip::<Intervals, Float64Type, Intervals>(|value, by| match operation {
                    Multiply => interval::scaled(value, |part| part * by),
                    _ if by == 0.0 => fail!(DIVISION_BY_ZERO, "division by zero"),
                    _ => interval::scaled(value, |part| part / by),
                })
            })
        }
        (l, Subtract, r) if l.is_instant() && r.is_instant() => {
            let ty = if l == Timestamptz || r == Timestamptz { Timestamptz } else { Timestamp };
            call(function, INTERVAL, [to(left, ty.clone())?, to(right, ty)?], |a| {
                a.zip::<Timestamps, Timestamps, Intervals>(|l, r| {
                    let elapsed = l.checked_sub(r).ok_or_else(|| out_of_range("interval"))?;
                    interval::new(0, elapsed / DAY, elapsed % DAY)
                })
            })
        }
        _ => return Ok(None),
    }))
}
