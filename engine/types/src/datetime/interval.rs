//! Intervals: months, days and a time, each kept apart. Arrow holds the time in nanoseconds.

use arrow::datatypes::IntervalMonthDayNano as Interval;
use tarn_common::Result;

use super::{DAY, HOUR, MINUTE, SECOND, format, interval_input, out_of_range};

pub fn new(months: i64, days: i64, micros: i64) -> Result<Interval> {
    let build = || Some(Interval::new(months.try_into().ok()?, days.try_into().ok()?, micros.checked_mul(1000)?));
    build().ok_or_else(|| out_of_range("interval"))
}

pub fn micros(interval: Interval) -> i64 {
    interval.nanoseconds / 1000
}

/// The length that intervals compare by, with 30 days to a month.
pub fn span(interval: Interval) -> i128 {
    (i128::from(interval.months) * 30 + i128::from(interval.days)) * i128::from(DAY) + i128::from(micros(interval))
}

pub fn add(left: Interval, right: Interval) -> Result<Interval> {
    left.checked_add(right).ok_or_else(|| out_of_range("interval"))
}

pub fn negate(interval: Interval) -> Result<Interval> {
    interval.checked_neg().ok_or_else(|| out_of_range("interval"))
}

/// Applies `scale` to each part. What is left of a month becomes days, and of a day becomes time.
pub fn scaled(interval: Interval, scale: impl Fn(f64) -> f64) -> Result<Interval> {
    let to_micro = |value: f64| (value * 1e6).round() / 1e6;
    let (months, days) = (scale(interval.months.into()), scale(interval.days.into()));
    let spilled_days = to_micro(months.fract() * 30.0);
    let spilled_seconds = to_micro((days.fract() + spilled_days.fract()) * 86_400.0);
    let time = (scale(micros(interval) as f64) + spilled_seconds % 86_400.0 * 1e6).round_ties_even();
    if !(months + days + time).is_finite() {
        return Err(out_of_range("interval"));
    }
    new(months as i64, (days.trunc() + spilled_days.trunc() + (spilled_seconds / 86_400.0).trunc()) as i64, time as i64)
}

/// Finest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
}

impl Unit {
    pub fn length(self) -> Interval {
        let (months, days, micros) = match self {
            Self::Microsecond => (0, 0, 1),
            Self::Millisecond => (0, 0, 1000),
            Self::Second => (0, 0, SECOND),
            Self::Minute => (0, 0, MINUTE),
            Self::Hour => (0, 0, HOUR),
            Self::Day => (0, 1, 0),
            Self::Week => (0, 7, 0),
            Self::Month => (1, 0, 0),
            Self::Quarter => (3, 0, 0),
            Self::Year => (12, 0, 0),
            Self::Decade => (120, 0, 0),
            Self::Century => (1200, 0, 0),
            Self::Millennium => (12_000, 0, 0),
        };
        Interval::new(months, days, micros * 1000)
    }
}

impl std::fmt::Display for Unit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        serde::Serialize::serialize(self, f)
    }
}

/// By any of its names, in any case.
pub fn unit(name: &str) -> Option<Unit> {
    // PostgreSQL looks at no more than this.
    let mut start = [0; 10];
    start.iter_mut().zip(name.bytes()).for_each(|(own, byte)| *own = byte.to_ascii_lowercase());
    Some(match &start[..name.len().min(start.len())] {
        b"us" | b"usec" | b"usecs" | b"usecond" | b"useconds" | b"microsecon" => Unit::Microsecond,
        b"ms" | b"msec" | b"msecs" | b"msecond" | b"mseconds" | b"millisecon" => Unit::Millisecond,
        b"s" | b"sec" | b"secs" | b"second" | b"seconds" => Unit::Second,
        b"m" | b"min" | b"mins" | b"minute" | b"minutes" => Unit::Minute,
        b"h" | b"hr" | b"hrs" | b"hour" | b"hours" => Unit::Hour,
        b"d" | b"day" | b"days" => Unit::Day,
        b"w" | b"week" | b"weeks" => Unit::Week,
        b"mon" | b"mons" | b"month" | b"months" => Unit::Month,
        b"qtr" | b"quarter" | b"quarters" => Unit::Quarter,
        b"y" | b"yr" | b"yrs" | b"year" | b"years" => Unit::Year,
        b"dec" | b"decs" | b"decade" | b"decades" => Unit::Decade,
        b"c" | b"cent" | b"century" | b"centuries" => Unit::Century,
        b"mil" | b"mils" | b"millennium" | b"millennia" => Unit::Millennium,
        _ => return None,
    })
}

/// Drops what is finer than `unit`, which is not the week.
pub fn truncated(value: Interval, unit: Unit) -> Interval {
    match unit.length() {
        Interval { months: step @ 1.., .. } => Interval::new(value.months / step * step, 0, 0),
        Interval { days: 1.., .. } => Interval { nanoseconds: 0, ..value },
        Interval { nanoseconds: step, .. } => Interval { nanoseconds: value.nanoseconds / step * step, ..value },
    }
}

/// The fields and the precision of a type such as `interval day to second(3)`.
#[derive(Clone, Copy, Debug)]
pub struct Qualifier {
    pub last: Unit,
    /// For `MINUTE TO SECOND`, under which `1:30` is a minute and a half.
    pub lacks_hours: bool,
    /// After the seconds, up to 6.
    pub digits: u32,
}

impl Qualifier {
    pub fn parse(self, text: &str) -> Result<Interval> {
        let value = interval_input::read(text, self.last, self.lacks_hours)?;
        if self.last == Unit::Second { rounded(value, self.digits) } else { Ok(truncated(value, self.last)) }
    }
}

/// To so many `digits` after the seconds, up to 6.
pub fn rounded(value: Interval, digits: u32) -> Result<Interval> {
    let step = 10_i64.pow(6 - digits);
    let time = micros(value);
    new(value.months.into(), value.days.into(), (time + step / 2 * time.signum()) / step * step)
}

/// A number without a unit counts in `default_unit`, or in seconds.
pub fn parse(text: &str, default_unit: Option<Unit>) -> Result<Interval> {
    interval_input::read(text, default_unit.unwrap_or(Unit::Second), false)
}

pub fn write(interval: Interval, out: &mut Vec<u8>) {
    let start = out.len();
    let mut after_negative = false;
    for (count, unit) in [(interval.months / 12, "year"), (interval.months % 12, "mon"), (interval.days, "day")] {
        if count != 0 {
            let space = if out.len() > start { " " } else { "" };
            let plus = if after_negative && count > 0 { "+" } else { "" };
            out.extend_from_slice(
                format!("{space}{plus}{count} {unit}{}", if count == 1 { "" } else { "s" }).as_bytes(),
            );
            after_negative = count < 0;
        }
    }
    let time = micros(interval);
    if time != 0 || out.len() == start {
        out.extend((out.len() > start).then_some(b' '));
        out.extend(if time < 0 { Some(b'-') } else { after_negative.then_some(b'+') });
        format::time(time, out);
    }
}
