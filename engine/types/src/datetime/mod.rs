//! Dates, times and intervals. A timestamp is microseconds since 1970; with a time zone, in UTC.

mod abbreviations;
pub mod arithmetic;
mod day_memo;
pub mod fields;
pub mod format;
pub mod interval;
mod interval_input;
mod lexer;
pub mod parse;
mod zone;

use chrono::{DateTime, NaiveDate, NaiveDateTime};
use tarn_common::{Error, Result, SqlState};

pub use abbreviations::WrittenZone;
pub use zone::{Zone, parse_offset};

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

#[cold]
pub fn out_of_range(what: &str) -> Error {
    SqlState::DATETIME_OVERFLOW.error(format!("{what} out of range"))
}

pub fn to_date(days: i32) -> Result<NaiveDate> {
    NaiveDate::from_epoch_days(days).ok_or_else(|| out_of_range("date"))
}

/// As [`to_date`], where only the check is wanted.
#[inline]
fn checked_date(days: i32) -> Result<i32> {
    let range = const { NaiveDate::MIN.to_epoch_days()..=NaiveDate::MAX.to_epoch_days() };
    if range.contains(&days) { Ok(days) } else { Err(out_of_range("date")) }
}

pub fn to_datetime(micros: i64) -> Result<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc()).ok_or_else(|| out_of_range("timestamp"))
}

pub const fn midnight(date: NaiveDate) -> i64 {
    date.to_epoch_days() as i64 * DAY
}

/// A timestamp that can be printed, or an error.
#[inline]
pub fn checked_timestamp(micros: Option<i64>) -> Result<i64> {
    let range = const { midnight(NaiveDate::MIN) + 2 * DAY..midnight(NaiveDate::MAX) - 2 * DAY };
    micros.filter(|micros| range.contains(micros)).ok_or_else(|| out_of_range("timestamp"))
}
