//! From the fields that were read to the moment that they name.

use chrono::{Datelike, NaiveDate, Weekday};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Error, Result, SqlState};

use crate::datetime::{HOUR, MINUTE, SECOND, checked_timestamp, midnight};

pub(super) const JULIAN_1970: i64 = 2_440_588;
const MIDNIGHT_2000: i64 = 946_684_800 * SECOND;

/// As in PostgreSQL, a zero is the same as a field that was not given.
#[derive(Default)]
pub(super) struct Fields {
    pub(super) is_iso: Option<bool>,
    pub(super) before_christ: i64,
    pub(super) century: i64,
    pub(super) year: i64,
    pub(super) year_digits: usize,
    pub(super) month: i64,
    pub(super) week: i64,
    pub(super) week_of_month: i64,
    pub(super) day_of_year: i64,
    pub(super) day: i64,
    /// Sunday is 1.
    pub(super) weekday: i64,
    pub(super) julian_day: i64,
    pub(super) has_half_days: bool,
    pub(super) afternoon: i64,
    pub(super) hour: i64,
    pub(super) minute: i64,
    pub(super) second: i64,
    pub(super) second_of_day: i64,
    pub(super) millisecond: i64,
    pub(super) microsecond: i64,
    pub(super) precision: Option<usize>,
    pub(super) is_west: Option<bool>,
    pub(super) offset_hours: i64,
    pub(super) offset_minutes: i64,
    pub(super) named_offset: Option<i32>,
}

fn given(field: i64) -> Option<i64> {
    (field != 0).then_some(field)
}

fn overflow(text: &str) -> Error {
    SqlState::DATETIME_OVERFLOW.error(format!("date/time field value out of range: \"{text}\""))
}

fn too_distant() -> Error {
    unsupported("a date more than 262,000 years away")
}

fn new_year(year: i64) -> Result<NaiveDate> {
    i32::try_from(year).ok().and_then(|year| NaiveDate::from_yo_opt(year, 1)).ok_or_else(too_distant)
}

fn days_after(date: NaiveDate, days: i64) -> Result<NaiveDate> {
    let days = i32::try_from(i64::from(date.to_epoch_days()) + days).ok();
    days.and_then(NaiveDate::from_epoch_days).ok_or_else(too_distant)
}

/// The day that is `days` after the Monday that starts an ISO year.
fn in_iso_year(year: i64, days: i64) -> Result<NaiveDate> {
    days_after(NaiveDate::from_isoywd_opt(new_year(year)?.year(), 1, Weekday::Mon).ok_or_else(too_distant)?, days)
}

fn parts(date: NaiveDate) -> [Option<i64>; 3] {
    [date.year().into(), date.month().into(), date.day().into()].map(Some)
}

impl Fields {
    /// With 0 for 1 BC.
    fn year(&self) -> Option<i64> {
        let sign = if self.before_christ == 0 { 1 } else { -1 };
        let year = match (given(self.century * sign), given(self.year)) {
            (Some(century), year) if year.is_none() || self.year_digits <= 2 => {
                // A century ends with the year 00, and its earliest is 01, or 00 before Christ.
                let within = year.map_or(if century > 0 { 1 } else { 100 }, |year| given(year % 100).unwrap_or(100));
                let year = (century.abs() - 1) * 100 + within;
                return Some(if century > 0 { year } else { 1 - year });
            }
            (_, year) => year? * sign,
        };
        Some(year + i64::from(year < 0))
    }

    /// The year, month and day, as far as they are known. Where fields disagree, the plainer one wins.
    fn calendar(&self) -> Result<[Option<i64>; 3]> {
        let mut known = [self.year(), None, None];
        let mut day_of_year = self.day_of_year;
        let is_iso = self.is_iso == Some(true);
        if let Some(day) = given(self.julian_day) {
            known = parts(days_after(NaiveDate::default(), day - JULIAN_1970)?);
        }
        match given(self.week) {
            Some(week) if is_iso => {
                let since_monday = given(self.weekday).map_or(0, |weekday| if weekday > 1 { weekday - 2 } else { 6 });
                known = parts(in_iso_year(known[0].unwrap_or(0), (week - 1) * 7 + since_monday)?);
            }
            Some(week) => day_of_year = week * 7 - 6,
            None => {}
        }
        let day = given(self.week_of_month).map(|week| week * 7 - 6).or(given(self.day)).or(known[2]);
        let year = known[0];
        let month = given(self.month).or(known[1]);
        let [settled_month, settled_day] = [month, day].map(|field| field.filter(|field| *field > 1));
        if day_of_year == 0 || settled_month.and(settled_day).is_some() {
            return Ok([year, month, day]);
        }
        let full_year = year.unwrap_or(0);
        if full_year == 0 && self.before_christ == 0 {
            fail!(INVALID_DATETIME, "cannot calculate day of year without year information");
        }
        if is_iso {
            return in_iso_year(full_year, day_of_year - 1).map(parts);
        }
        let (mut own_month, mut own_day) = (1, day_of_year);
        for length in [31, 28 + i64::from(new_year(full_year)?.leap_year()), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] {
            if own_day <= length {
                break;
            }
            (own_month, own_day) = (own_month + 1, own_day - length);
        }
        Ok([year, settled_month.or(Some(own_month)), settled_day.or(Some(own_day))])
    }

    fn date(&self, text: &str) -> Result<NaiveDate> {
        let derived = [self.year().unwrap_or(0), self.week * 7 - 6, self.week_of_month * 7 - 6];
        if derived.into_iter().any(|field| i32::try_from(field).is_err()) {
            return Err(overflow(text));
        }
        let known = self.calendar()?;
        let (year, month, day) = (known[0].unwrap_or(0), known[1].unwrap_or(1), known[2].unwrap_or(1));
        if !(1..=12).contains(&month) || !(1..=31).contains(&day) {
            return Err(overflow(text));
        }
        // Without a year, a day past the end of its month runs into the next.
        let date = days_after(new_year(year)?.with_month(month as u32).ok_or_else(too_distant)?, day - 1)?;
        if known[0].is_some() && i64::from(date.day()) != day { Err(overflow(text)) } else { Ok(date) }
    }

    /// Microseconds since midnight, unless a field is out of range.
    fn time(&self) -> Result<Option<i64>> {
        let mut hour = given(self.hour).unwrap_or(self.second_of_day / 3600);
        if self.has_half_days {
            if !(1..=12).contains(&hour) {
                let error =
                    SqlState::INVALID_DATETIME.error(format!("hour \"{hour}\" is invalid for the 12-hour clock"));
                return Err(error.with_hint("Use HH24 for the 24-hour clock."));
            }
            hour = hour % 12 + self.afternoon * 12;
        }
        let parts = [
            (hour, 24, HOUR),
            (given(self.minute).unwrap_or(self.second_of_day / 60 % 60), 60, MINUTE),
            (given(self.second).unwrap_or(self.second_of_day % 60), 60, SECOND),
            (self.millisecond * 1000 + self.microsecond, SECOND, 1),
        ];
        Ok(parts.into_iter().map(|(count, limit, unit)| (0..limit).contains(&count).then(|| count * unit)).sum())
    }

    fn offset(&self, text: &str) -> Result<Option<i32>> {
        let Some(is_west) = self.is_west else { return Ok(self.named_offset) };
        if !(0..16).contains(&self.offset_hours) || !(0..60).contains(&self.offset_minutes) {
            fail!(INVALID_ZONE_OFFSET, "time zone displacement out of range: \"{text}\"");
        }
        let seconds = (self.offset_hours * 3600 + self.offset_minutes * 60) as i32;
        Ok(Some(if is_west { -seconds } else { seconds }))
    }

    pub(super) fn resolve(&self, text: &str) -> Result<(NaiveDate, i64, Option<i32>)> {
        let time = self.time()?;
        let date = self.date(text)?;
        let time = time.ok_or_else(|| overflow(text))?;
        let offset = self.offset(text)?;
        if i64::from(date.to_epoch_days()) < -JULIAN_1970 { Err(overflow(text)) } else { Ok((date, time, offset)) }
    }

    pub(super) fn timestamp(&self, text: &str) -> Result<(i64, Option<i32>)> {
        let (date, time, offset) = self.resolve(text)?;
        let local = midnight(date) + time;
        let unit = 10_i64.pow(6 - self.precision.unwrap_or(6) as u32);
        // PostgreSQL rounds a half away from its own epoch.
        let is_early = local - i64::from(offset.unwrap_or(0)) * SECOND < MIDNIGHT_2000;
        let rounded = (local + (unit - i64::from(is_early)) / 2).div_euclid(unit) * unit;
        Ok((checked_timestamp(Some(rounded))?, offset))
    }
}
