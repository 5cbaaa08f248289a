//! `to_char` of timestamps and intervals.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate};
use tarn_common::error::unsupported;
use tarn_common::{Result, SqlState};

use super::date_pattern::{DateTemplate, Field, Item, Pattern};
use super::date_resolve::JULIAN_1970;
use super::words::{MONTHS, ROMAN_MONTHS, WEEKDAYS, ordinal_suffix};
use crate::datetime::{DAY, HOUR, MINUTE, SECOND, to_datetime};

/// A timestamp or an interval. Only an interval lacks a date, and has fields below zero.
struct Moment<'a> {
    date: Option<NaiveDate>,
    year: i64,
    month: i64,
    day: i64,
    day_of_year: i64,
    time: i64,
    zone: (i32, &'a str),
}

/// There is no year 0: the one before 1 AD is 1 BC.
fn year_of_era(year: i32) -> i64 {
    i64::from(if year > 0 { year } else { 1 - year })
}

/// A number, and the width that zeros fill it to.
type Padded = (i64, usize);

/// Most fields leave room for a minus sign, so that it does not take the place of a zero.
fn signed(number: i64, digits: usize) -> Padded {
    (number, digits + usize::from(number < 0))
}

fn last_digits(year: i64, digits: usize) -> Padded {
    let width = if digits == 1 { 1 } else { signed(year, digits).1 };
    (if digits == 4 { year } else { year % 10_i64.pow(digits as u32) }, width)
}

fn write_number((number, width): Padded, out: &mut String) {
    // Writing to a string cannot fail.
    let _ = write!(out, "{number:0width$}");
}

impl Moment<'_> {
    fn date(&self, pattern: &Pattern) -> Result<NaiveDate> {
        self.date.ok_or_else(|| match pattern.field {
            Field::IsoYear(_) | Field::IsoWeek | Field::IsoDayOfYear | Field::JulianDay => {
                unsupported(format!("the pattern {} for an interval or a time", pattern.keyword))
            }
            _ => SqlState::INVALID_DATETIME
                .error("invalid format specification for an interval value")
                .with_hint("An interval has no place in the calendar."),
        })
    }

    /// The value of a field that is a plain number.
    fn number(&self, pattern: &Pattern) -> Result<Option<Padded>> {
        let date = || self.date(pattern);
        let hours = self.time / HOUR;
        let micros = self.time % SECOND;
        let iso_weekday = || date().map(|date| i64::from(date.weekday().number_from_monday()));
        let iso_week = || date().map(|date| i64::from(date.iso_week().week()));
        Ok(Some(match pattern.field {
            Field::Century => match self.date {
                Some(date) => signed((self.year + 99) / 100 * if date.year() > 0 { 1 } else { -1 }, 2),
                None => signed(self.year / 100, 2),
            },
            Field::Year(digits) => last_digits(self.year, digits),
            Field::IsoYear(digits) => last_digits(year_of_era(date()?.iso_week().year()), digits),
            Field::Quarter if self.month != 0 => ((self.month - 1) / 3 + 1, 0),
            Field::Month => signed(self.month, 2),
            Field::WeekOfYear => ((self.day_of_year - 1) / 7 + 1, 2),
            Field::WeekOfMonth => ((self.day - 1) / 7 + 1, 0),
            Field::IsoWeek => (iso_week()?, 2),
            Field::DayOfYear => (self.day_of_year, 3),
            Field::IsoDayOfYear => ((iso_week()? - 1) * 7 + iso_weekday()?, 3),
            Field::Day => (self.day, 2),
            Field::Weekday => (iso_weekday()? % 7 + 1, 0),
            Field::IsoWeekday => (iso_weekday()?, 0),
            Field::JulianDay => (i64::from(date()?.to_epoch_days()) + JULIAN_1970, 0),
            Field::Hour12 => (if hours % 12 == 0 { 12 } else { hours % 12 }, signed(hours, 2).1),
            Field::Hour24 => signed(hours, 2),
            Field::Minute => signed(self.time % HOUR / MINUTE, 2),
            Field::Second => signed(self.time % MINUTE / SECOND, 2),
            Field::SecondOfDay(_) => (self.time / SECOND, 0),
            Field::Millisecond => (micros / 1000, 3),
            Field::Microsecond => (micros, 6),
            Field::Fraction(digits) => (micros / 10_i64.pow(6 - digits as u32), digits),
            _ => return Ok(None),
        }))
    }

    /// The text of a field that is a word, and the width that spaces fill it to.
    fn word(&self, pattern: &Pattern) -> Result<Option<(&str, usize)>> {
        let date = || self.date(pattern);
        let name = |name: &'static str, short| {
            if short { (&name[..3], 0) } else { (name, if pattern.translated { 0 } else { 9 }) }
        };
        Ok(Some(match pattern.field {
            Field::Meridiem(words) => (words[usize::from(self.time % DAY >= 12 * HOUR)], 0),
            Field::Era(words) => (words[usize::from(date()?.year() <= 0)], 0),
            Field::MonthName { short } => name(MONTHS[date()?.month0() as usize], short),
            Field::WeekdayName { short } => name(WEEKDAYS[date()?.weekday().num_days_from_sunday() as usize], short),
            Field::RomanMonth if (self.year, self.month) != (0, 0) => {
                // A negative interval counts back from December.
                let index = if self.year < 0 || self.month < 0 { self.month } else { self.month - 1 };
                (ROMAN_MONTHS[index.rem_euclid(12) as usize], 4)
            }
            Field::ZoneName => (date().map(|_| self.zone.1)?, 0),
            _ => return Ok(None),
        }))
    }

    fn write_offset(&self, pattern: &Pattern, out: &mut String) {
        let field = pattern.field;
        let seconds = i64::from(self.zone.0).abs();
        if field != Field::OffsetMinutes {
            out.push(if self.zone.0 < 0 { '-' } else { '+' });
            write_number((seconds / 3600, if field == Field::Offset && pattern.unpadded { 0 } else { 2 }), out);
        }
        if field == Field::OffsetMinutes || field == Field::Offset && seconds % 3600 != 0 {
            out.extend((field == Field::Offset).then_some(':'));
            write_number((seconds / 60 % 60, 2), out);
        }
    }

    fn write(&self, pattern: &Pattern, out: &mut String) -> Result<()> {
        let start = out.len();
        if let Some((number, width)) = self.number(pattern)? {
            let is_fraction = matches!(pattern.field, Field::Millisecond | Field::Microsecond | Field::Fraction(_));
            write_number((number, if pattern.unpadded && !is_fraction { 0 } else { width }), out);
        } else if pattern.field == Field::YearWithComma {
            write_number((self.year / 1000, 0), out);
            out.push(',');
            write_number((self.year % 1000, 3), out);
        } else {
            if let Some((word, width)) = self.word(pattern)? {
                pattern.case.write(word, out);
                out.extend((word.len()..width).filter(|_| !pattern.unpadded).map(|_| ' '));
            } else if matches!(pattern.field, Field::Offset | Field::OffsetHours | Field::OffsetMinutes) {
                self.date(pattern)?;
                self.write_offset(pattern, out);
            }
            return Ok(());
        }
        if let Some(case) = pattern.ordinal {
            case.write(ordinal_suffix(&out[start..]), out);
        }
        Ok(())
    }
}

impl DateTemplate {
    fn write(&self, moment: &Moment, out: &mut String) -> Result<()> {
        for item in &self.items {
            match item {
                Item::Pattern(pattern) => moment.write(pattern, out)?,
                Item::Separator(character) | Item::Text(character) => out.push(*character),
            }
        }
        Ok(())
    }

    /// `zone` is seconds east of Greenwich, and an abbreviation.
    pub fn write_timestamp(&self, local: i64, zone: Option<(i32, &str)>, out: &mut String) -> Result<()> {
        let date = to_datetime(local)?.date();
        let [month, day, day_of_year] = [date.month(), date.day(), date.ordinal()].map(i64::from);
        let year = year_of_era(date.year());
        let time = local.rem_euclid(DAY);
        let zone = zone.unwrap_or_default();
        self.write(&Moment { date: Some(date), year, month, day, day_of_year, time, zone }, out)
    }

    /// A time of day is written as the interval since midnight.
    pub fn write_interval(&self, months: i32, days: i32, time: i64, out: &mut String) -> Result<()> {
        let (months, day) = (i64::from(months), i64::from(days));
        let year = months / 12;
        let month = months % 12;
        let day_of_year = months * 30 + day;
        self.write(&Moment { date: None, year, month, day, day_of_year, time, zone: (0, "") }, out)
    }
}
