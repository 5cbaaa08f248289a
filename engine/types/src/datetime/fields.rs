//! `extract` and `date_trunc`: the calendar's fields.

use std::fmt;

use arrow::datatypes::{
    Date32Type, Decimal128Type, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
};
use chrono::{Datelike, NaiveDate};
use serde::{Deserialize, Serialize};
use tarn_common::error::fail;
use tarn_common::{Error, Result, SqlState};

use super::day_memo::DayMemo;
use super::interval::Unit;
use super::{DAY, HOUR, MINUTE, SECOND, Zone, interval, out_of_range, to_date};
use crate::function::{Identity, Properties};
use crate::kernel::call;
use crate::{Numeric, SqlType, Typed};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Field {
    Unit(Unit),
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Epoch,
    Offset,
    OffsetHour,
    OffsetMinute,
}

const NAMES: [(Field, &str); 8] = [
    (Field::DayOfWeek, "dow"),
    (Field::IsoDayOfWeek, "isodow"),
    (Field::DayOfYear, "doy"),
    (Field::IsoYear, "isoyear"),
    (Field::Epoch, "epoch"),
    (Field::Offset, "timezone"),
    (Field::OffsetHour, "timezone_hour"),
    (Field::OffsetMinute, "timezone_minute"),
];

impl Field {
    fn named(name: &str) -> Option<Self> {
        let other = || NAMES.iter().find(|(_, own)| own.eq_ignore_ascii_case(name)).map(|(field, _)| *field);
        interval::unit(name).map(Self::Unit).or_else(other)
    }
}

/// As SQL writes it.
impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unit(unit) => unit.fmt(f),
            other => NAMES.iter().filter(|(field, _)| field == other).try_for_each(|(_, name)| f.write_str(name)),
        }
    }
}

fn no_such_field(field: impl fmt::Display, ty: &SqlType) -> Error {
    SqlState::UNSUPPORTED.error(format!("unit \"{field}\" not supported for type {}", ty.name()))
}

/// There is no year 0: 1 BC is year -1.
fn signed_year(year: i32) -> i32 {
    if year > 0 { year } else { year - 1 }
}

fn era(date: NaiveDate, length: i32) -> i32 {
    let year = signed_year(date.year());
    (year + (length - 1) * year.signum()) / length
}

fn calendar_field(field: Field) -> Option<fn(NaiveDate) -> i32> {
    Some(match field {
        Field::Unit(Unit::Year) => |date| signed_year(date.year()),
        Field::Unit(Unit::Quarter) => |date| date.month0() as i32 / 3 + 1,
        Field::Unit(Unit::Month) => |date| date.month() as i32,
        Field::Unit(Unit::Week) => |date| date.iso_week().week() as i32,
        Field::Unit(Unit::Day) => |date| date.day() as i32,
        Field::DayOfWeek => |date| date.weekday().num_days_from_sunday() as i32,
        Field::IsoDayOfWeek => |date| date.weekday().number_from_monday() as i32,
        Field::DayOfYear => |date| date.ordinal() as i32,
        Field::IsoYear => |date| signed_year(date.iso_week().year()),
        Field::Unit(Unit::Decade) => |date| date.year().div_euclid(10),
        Field::Unit(Unit::Century) => |date| era(date, 100),
        Field::Unit(Unit::Millennium) => |date| era(date, 1000),
        _ => return None,
    })
}

/// The scale of a field of a time, and how to take its unscaled value from microseconds.
type ClockField = (u8, fn(i64) -> i64);

fn clock_field(field: Field) -> Option<ClockField> {
    Some(match field {
        Field::Unit(Unit::Hour) => (0, |time| time / HOUR),
        Field::Unit(Unit::Minute) => (0, |time| time / MINUTE % 60),
        Field::Unit(Unit::Second) => (6, |time| time % MINUTE),
        Field::Unit(Unit::Millisecond) => (3, |time| time % MINUTE),
        Field::Unit(Unit::Microsecond) => (0, |time| time % MINUTE),
        _ => return None,
    })
}

pub fn extract(name: &str, value: Typed, zone: Zone) -> Result<Typed> {
    let field = Field::named(name).ok_or_else(|| no_such_field(name.to_ascii_lowercase(), &value.ty))?;
    extract_field(field, value, zone)
}

pub(crate) fn extract_field(field: Field, value: Typed, zone: Zone) -> Result<Typed> {
    let ty = value.ty.clone();
    let numeric = |digits: u8, scale: u8| SqlType::Numeric(Numeric::exact(digits + scale, scale));
    let zone = if ty == SqlType::Timestamptz { zone } else { Zone::UTC };
    let never_repeats =
        matches!(field, Field::Epoch | Field::IsoYear) || matches!(field, Field::Unit(unit) if unit >= Unit::Year);
    let properties = Properties { is_monotonic: never_repeats && ty.is_instant(), ..Properties::TOTAL };
    let function = Identity::Extract(field).with(properties).in_zone(zone);
    let is_timestamp = matches!(ty, SqlType::Timestamp | SqlType::Timestamptz);
    let of_timestamp = |ty, part: Box<dyn Fn(i64) -> Result<i64> + Send + Sync>| {
        call(function.clone(), ty, [value.clone()], move |a| {
            a.map::<TimestampMicrosecondType, Decimal128Type>(|at| part(at).map(Into::into))
        })
    };
    let of_date = |ty, part: Box<dyn Fn(i32) -> Result<i64> + Send + Sync>| {
        call(function.clone(), ty, [value.clone()], move |a| {
            a.map::<Date32Type, Decimal128Type>(|days| part(days).map(Into::into))
        })
    };
    let (calendar, clock) = (calendar_field(field), clock_field(field));
    Ok(match (&ty, field, calendar, clock) {
        (SqlType::Date, Field::Epoch, ..) => of_date(numeric(15, 0), Box::new(|days| Ok(i64::from(days) * 86_400))),
        (SqlType::Date, _, Some(part), _) => {
            of_date(numeric(7, 0), Box::new(move |days| Ok(part(to_date(days)?).into())))
        }
        (SqlType::Timestamptz, Field::Offset | Field::OffsetHour | Field::OffsetMinute, ..) => {
            let part = match field {
                Field::OffsetHour => clock_field(Field::Unit(Unit::Hour)),
                Field::OffsetMinute => clock_field(Field::Unit(Unit::Minute)),
                _ => None,
            };
            let of_offset = move |seconds: i64| part.map_or(seconds, |(_, part)| part(seconds * SECOND));
            of_timestamp(numeric(7, 0), Box::new(move |at| Ok(of_offset(zone.offset_at(at)?.into()))))
        }
        (_, Field::Epoch, ..) if is_timestamp => of_timestamp(numeric(13, 6), Box::new(Ok)),
        (_, _, Some(part), _) if is_timestamp => {
            let memo = DayMemo::default();
            let of_day = move |day| memo.get(day, |day| to_date(day).map(part));
            of_timestamp(
                numeric(7, 0),
                Box::new(move |at| Ok(of_day(zone.to_local(at)?.div_euclid(DAY) as i32)?.into())),
            )
        }
        (_, _, _, Some((scale, part))) if is_timestamp => {
            of_timestamp(numeric(8, scale), Box::new(move |at| Ok(part(zone.to_local(at)?.rem_euclid(DAY)))))
        }
        (SqlType::Time, ..) if clock.is_some() || field == Field::Epoch => {
            let (scale, part) = clock.unwrap_or((6, |time| time));
            call(function, numeric(8, scale), [value], move |a| {
                a.map::<Time64MicrosecondType, Decimal128Type>(|time| Ok(part(time).into()))
            })
        }
        (SqlType::Interval, Field::Epoch | Field::Unit(Unit::Year | Unit::Month | Unit::Day), ..)
        | (SqlType::Interval, _, _, Some(_)) => {
            let scale = clock.map_or(if field == Field::Epoch { 6 } else { 0 }, |(scale, _)| scale);
            call(function, numeric(17, scale), [value], move |a| {
                a.map::<IntervalMonthDayNanoType, Decimal128Type>(|value| {
                    Ok(match (field, clock) {
                        (_, Some((_, part))) => part(interval::micros(value)).into(),
                        (Field::Unit(Unit::Year), _) => (value.months / 12).into(),
                        (Field::Unit(Unit::Month), _) => (value.months % 12).into(),
                        (Field::Unit(Unit::Day), _) => value.days.into(),
                        // A year has 365.25 days here, 5.25 more than its twelve months.
                        _ => interval::span(value) + i128::from(value.months / 12) * i128::from(21 * DAY / 4),
                    })
                })
            })
        }
        _ => return Err(no_such_field(field, &ty)),
    })
}

pub fn truncate(name: &str, value: Typed, zone: Zone) -> Result<Typed> {
    match interval::unit(name) {
        Some(unit) => Ok(truncate_to(unit, value, zone)),
        None => fail!(
            INVALID_PARAMETER,
            "unit \"{}\" not recognized for type {}",
            name.to_ascii_lowercase(),
            value.ty.name()
        ),
    }
}

pub(crate) fn truncate_to(grain: Unit, value: Typed, zone: Zone) -> Typed {
    fn first_of(date: NaiveDate, months: u32) -> Option<NaiveDate> {
        NaiveDate::from_ymd_opt(date.year(), date.month0() / months * months + 1, 1)
    }
    fn new_year(date: NaiveDate, years: i32, first: i32) -> Option<NaiveDate> {
        NaiveDate::from_ymd_opt((date.year() - first).div_euclid(years) * years + first, 1, 1)
    }
    let ty = value.ty.clone();
    let zone = if ty == SqlType::Timestamptz { zone } else { Zone::UTC };
    let (unit, start): (i64, fn(NaiveDate) -> Option<NaiveDate>) = match grain {
        Unit::Microsecond => (1, Some),
        Unit::Millisecond => (1000, Some),
        Unit::Second => (SECOND, Some),
        Unit::Minute => (MINUTE, Some),
        Unit::Hour => (HOUR, Some),
        Unit::Day => (DAY, Some),
        Unit::Week => (DAY, |date| date.week(chrono::Weekday::Mon).checked_first_day()),
        Unit::Month => (DAY, |date| first_of(date, 1)),
        Unit::Quarter => (DAY, |date| first_of(date, 3)),
        Unit::Year => (DAY, |date| first_of(date, 12)),
        Unit::Decade => (DAY, |date| new_year(date, 10, 0)),
        Unit::Century => (DAY, |date| new_year(date, 100, 1)),
        Unit::Millennium => (DAY, |date| new_year(date, 1000, 1)),
    };
    let is_even_day = grain == Unit::Day && matches!(zone, Zone::Fixed(_));
    let properties = Properties { is_monotonic: true, ignores_zone: true, ..Properties::TOTAL };
    let memo = DayMemo::default();
    let first_day = move |day| Ok(start(to_date(day)?).ok_or_else(|| out_of_range("timestamp"))?.to_epoch_days());
    call(Identity::Truncate(grain, zone).with(properties), ty, [value], move |a| {
        let truncated = |at| {
            let local = zone.to_local(at)?;
            if unit < DAY || is_even_day {
                // Within a day the offset stays, also in a repeated hour.
                return Ok(at - local.rem_euclid(unit));
            }
            zone.to_instant(i64::from(memo.get(local.div_euclid(DAY) as i32, first_day)?) * DAY)
        };
        match zone.common_step(&a.values::<TimestampMicrosecondType>(0)?, truncated) {
            Some(common) => a.build::<TimestampMicrosecondType>(|_| Ok(common)),
            None => a.map::<TimestampMicrosecondType, TimestampMicrosecondType>(truncated),
        }
    })
}
