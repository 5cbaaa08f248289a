//! Functions of dates and times.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Float64Type, Int32Type, Int64Type, IntervalMonthDayNanoType,
    TimestampMicrosecondType as Timestamps,
};
use chrono::NaiveDate;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;
use tarn_common::Result;
use tarn_common::error::fail;

use super::{Call, Resolved};
use crate::SqlType::{self, Date, Float8, Int4, Text, Time, Timestamp, Timestamptz};
use crate::Typed;
use crate::cast::cast;
use crate::datetime::{WrittenZone, Zone, checked_timestamp, fields, out_of_range};
use crate::function::{Identity, Properties};
use crate::kernel::Arguments;
use crate::numeric::{divide_rounding, pow10};

/// A time or a timestamp, with this many digits after its seconds.
pub fn rounded_time(value: Typed, digits: u8) -> Typed {
    /// PostgreSQL rounds away from 2000-01-01.
    const ORIGIN: i128 = 946_684_800_000_000;
    let unit = pow10(6 - digits);
    let origin = if value.ty == Time { 0 } else { ORIGIN };
    crate::kernel::call(Identity::RoundTime(digits).with(Properties::TOTAL), value.ty.clone(), [value], move |a| {
        let micros = arrow::compute::cast(&a.array(0)?, &DataType::Int64)?;
        let rounded = micros
            .as_primitive::<Int64Type>()
            .unary::<_, Int64Type>(|at| (divide_rounding(i128::from(at) - origin, unit) * unit + origin) as i64);
        Ok(arrow::compute::cast(&rounded, a.result)?)
    })
}

/// Converts the second argument by the zone that the first names.
pub(super) fn in_each_zone(
    a: &Arguments,
    parse: impl Fn(&str) -> Result<WrittenZone>,
    convert: impl Fn(WrittenZone, i64) -> Result<i64>,
) -> Result<ArrayRef> {
    let names = a.strings(0)?;
    let times = a.values::<Timestamps>(1)?;
    let mut last = None;
    a.build::<Timestamps>(|row| {
        let name = names.value(row);
        let zone =
            last.filter(|(last_name, _)| *last_name == name).map_or_else(|| parse(name), |(_, zone)| Ok(zone))?;
        last = Some((name, zone));
        convert(zone, times[row])
    })
}

fn date_part(call: &Call) -> Resolved {
    let context = call.context;
    let value = call.arguments[1].clone();
    let value = if value.ty == Date { cast(context, value, &Timestamp)? } else { value };
    cast(context, fields::extract(&call.constant_text(0, "epoch")?, value, context.zone)?, &Float8).map(Some)
}

fn date_trunc(call: &Call) -> Resolved {
    let context = call.context;
    let value = call.arguments[1].clone();
    let (ty, zone) = match call.arguments.len() {
        2 => (if value.ty == Timestamp { Timestamp } else { Timestamptz }, context.zone),
        _ => (Timestamptz, WrittenZone::parse(&call.constant_text(2, "UTC")?, context.zone)?.zone()),
    };
    fields::truncate(&call.constant_text(0, "day")?, cast(context, value, &ty)?, zone).map(Some)
}

pub(super) fn resolve(call: &Call) -> Resolved {
    let context = call.context;
    let zone = call.context.zone;
    let instant = |micros| {
        context.note_unrepeatable();
        Typed::new(lit(ScalarValue::TimestampMicrosecond(Some(micros), Some("+00:00".into()))), Timestamptz)
    };
    let now = |ty: SqlType| cast(context, instant(context.now), &ty);
    let is_temporal = |ty: &SqlType| ty.is_instant() || matches!(ty, Time | SqlType::Interval);
    let result = match (call.name, call.arguments.as_slice()) {
        ("now" | "current_timestamp" | "transaction_timestamp", []) => now(Timestamptz)?,
        ("current_timestamp" | "localtimestamp" | "localtime", [digits])
            if let Some(digits @ 0..) = digits.literal_integer() =>
        {
            rounded_time(super::call(context, call.name, Vec::new())?, digits.min(6) as u8)
        }
        ("statement_timestamp", []) => instant(context.statement_start),
        ("clock_timestamp", []) => {
            crate::kernel::call_volatile(call.function(Properties::INFALLIBLE), Timestamptz, [], |a| {
                a.build::<arrow::datatypes::TimestampMicrosecondType>(|_| Ok(chrono::Utc::now().timestamp_micros()))
            })
        }
        ("localtimestamp", []) => now(Timestamp)?,
        ("current_date", []) => now(Date)?,
        ("localtime", []) => now(Time)?,
        ("date", [value]) if value.ty.is_instant() || value.ty.is_text() || value.ty == SqlType::Unknown => {
            cast(context, value.clone(), &Date)?
        }
        ("extract", [_, value]) if is_temporal(&value.ty) => {
            fields::extract(&call.constant_text(0, "epoch")?, value.clone(), zone)?
        }
        ("date_part", [_, value]) if is_temporal(&value.ty) => return call.choosing(&[(0, "epoch")], date_part),
        ("date_trunc", [_, value] | [_, value, _]) if value.ty.is_instant() => {
            return call.choosing(&[(0, "day"), (2, "UTC")], date_trunc);
        }
        ("date_trunc", [_, value]) if value.ty == Time => {
            let span = cast(context, value.clone(), &SqlType::Interval)?;
            return super::intervals::resolve(&call.on(vec![call.arguments[0].clone(), span]));
        }
        ("timezone", [offset, value]) if offset.ty == SqlType::Interval => {
            let is_local = value.ty == Timestamp;
            let (from, to) = if is_local { (Timestamp, Timestamptz) } else { (Timestamptz, Timestamp) };
            let call = call.declared(Properties { ignores_zone: true, ..Properties::STRICT });
            return call.kernel(&[SqlType::Interval, from], to, move |a| {
                a.zip::<IntervalMonthDayNanoType, Timestamps, Timestamps>(|offset, at| {
                    match (offset.months, offset.days, offset.nanoseconds / 1000) {
                        (0, 0, micros) => checked_timestamp(at.checked_add(if is_local { -micros } else { micros })),
                        _ => fail!(INVALID_PARAMETER, "an interval time zone must not include months or days"),
                    }
                })
            });
        }
        ("timezone", [name, value]) => {
            // The session's zone can give an abbreviation its meaning.
            let means = |session| name.literal_text().and_then(|name| WrittenZone::abbreviated(name, session));
            let call =
                call.declared(Properties { ignores_zone: means(zone) == means(Zone::UTC), ..Properties::STRICT });
            let parse = move |name: &str| WrittenZone::parse(name, zone);
            return match value.ty {
                Timestamp => call
                    .kernel(&[Text, Timestamp], Timestamptz, move |a| in_each_zone(a, parse, WrittenZone::to_instant)),
                _ => {
                    call.kernel(&[Text, Timestamptz], Timestamp, move |a| in_each_zone(a, parse, WrittenZone::to_local))
                }
            };
        }
        ("to_timestamp", [_]) => {
            return call.kernel(&[Float8], Timestamptz, |a| {
                a.map::<Float64Type, Timestamps>(|seconds| {
                    checked_timestamp(seconds.is_finite().then(|| (seconds * 1e6).round_ties_even() as i64))
                })
            });
        }
        ("make_date", _) => {
            return call.kernel(&[Int4, Int4, Int4], Date, |a| {
                let parts = [a.values::<Int32Type>(0)?, a.values::<Int32Type>(1)?, a.values::<Int32Type>(2)?];
                a.build::<Date32Type>(|row| {
                    let [year, month, day] = [parts[0][row], parts[1][row], parts[2][row]];
                    let date =
                        NaiveDate::from_ymd_opt(if year < 0 { year + 1 } else { year }, month as u32, day as u32)
                            .filter(|_| year != 0);
                    Ok(date.ok_or_else(|| out_of_range("date field value"))?.to_epoch_days())
                })
            });
        }
        _ => return Ok(None),
    };
    Ok(Some(result))
}
