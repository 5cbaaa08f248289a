//! Intervals: months, days and a time, each kept apart. Arrow holds the time in nanoseconds.

use arrow::datatypes::IntervalMonthDayNano as Interval;

use super::{DAY, HOUR, MINUTE, SECOND, format, out_of_range};
use crate::{Result, SqlState};

pub(crate) fn new(months: i64, days: i64, micros: i64) -> Result<Interval> {
    let build = || Some(Interval::new(months.try_into().ok()?, days.try_into().ok()?, micros.checked_mul(1000)?));
    build().ok_or_else(|| out_of_range("interval"))
}

pub(crate) fn micros(interval: Interval) -> i64 {
    interval.nanoseconds / 1000
}

/// The length that intervals compare by, with 30 days to a month.
pub(crate) fn span(interval: Interval) -> i128 {
    (i128::from(interval.months) * 30 + i128::from(interval.days)) * i128::from(DAY) + i128::from(micros(interval))
}

pub(crate) fn add(left: Interval, right: Interval) -> Result<Interval> {
    left.checked_add(right).ok_or_else(|| out_of_range("interval"))
}

pub(crate) fn negate(interval: Interval) -> Result<Interval> {
    interval.checked_neg().ok_or_else(|| out_of_range("interval"))
}

/// Applies `scale` to each part. What is left of a month becomes days, and of a day becomes time.
pub(crate) fn scaled(interval: Interval, scale: impl Fn(f64) -> f64) -> Result<Interval> {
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

/// One of the unit, by any of its names.
pub(crate) fn unit(name: &str) -> Option<Interval> {
    let (months, days, micros) = match name {
        "us" | "usec" | "usecs" | "microsecond" | "microseconds" => (0, 0, 1),
        "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => (0, 0, 1000),
        "s" | "sec" | "secs" | "second" | "seconds" => (0, 0, SECOND),
        "m" | "min" | "mins" | "minute" | "minutes" => (0, 0, MINUTE),
        "h" | "hr" | "hrs" | "hour" | "hours" => (0, 0, HOUR),
        "d" | "day" | "days" => (0, 1, 0),
        "w" | "week" | "weeks" => (0, 7, 0),
        "mon" | "mons" | "month" | "months" => (1, 0, 0),
        "y" | "yr" | "yrs" | "year" | "years" => (12, 0, 0),
        "decade" | "decades" => (120, 0, 0),
        "century" | "centuries" => (1200, 0, 0),
        "millennium" | "millennia" => (12_000, 0, 0),
        _ => return None,
    };
    Some(Interval::new(months, days, micros * 1000))
}

fn quantity(count: &str, unit: Interval) -> Option<Result<Interval>> {
    let count: f64 = count.parse().ok()?;
    // A fraction of a year rounds to whole months.
    Some(scaled(unit, |part| if unit.months > 1 { (part * count).round_ties_even() } else { part * count }))
}

/// `h:m[:s]`, or `years-months`.
fn compound(word: &str) -> Option<Result<Interval>> {
    let sign = if word.starts_with('-') { -1 } else { 1 };
    let word = word.strip_prefix(['+', '-']).unwrap_or(word);
    if let Some((years, months)) = word.split_once('-') {
        let months =
            i64::from(years.parse::<u32>().ok()?) * 12 + i64::from(months.parse::<u8>().ok().filter(|m| *m < 12)?);
        return Some(new(sign * months, 0, 0));
    }
    let (hours, rest) = word.split_once(':')?;
    let (minutes, seconds) = rest.split_once(':').unwrap_or((rest, "0"));
    let seconds = seconds.parse::<f64>().ok().filter(|seconds| (0.0..=60.0).contains(seconds))?;
    let minutes =
        i64::from(hours.parse::<u32>().ok()?) * 60 + i64::from(minutes.parse::<u8>().ok().filter(|m| *m < 60)?);
    Some(new(0, 0, sign * minutes.saturating_mul(MINUTE).saturating_add((seconds * 1e6).round() as i64)))
}

/// Splits into runs of letters and runs of anything else.
fn words(text: &str) -> Vec<&str> {
    let chunks = text.split_whitespace().flat_map(|word| {
        word.as_bytes()
            .chunk_by(|a, b| a.is_ascii_alphabetic() == b.is_ascii_alphabetic())
            .map(|chunk| str::from_utf8(chunk).unwrap_or("?"))
    });
    chunks.collect()
}

fn terms(text: &str, default_unit: Interval) -> Option<Vec<Result<Interval>>> {
    let iso = text.strip_prefix('p');
    let (mut terms, mut in_time) = (Vec::new(), iso.is_none());
    let mut words = words(iso.unwrap_or(text.trim_start_matches('@'))).into_iter().peekable();
    while let Some(word) = words.next() {
        if word == "t" && !in_time {
            in_time = true;
        } else if let Some(term) = compound(word) {
            terms.push(term);
        } else if let Some(name) = words.next_if(|next| next.starts_with(|c: char| c.is_ascii_alphabetic())) {
            // In ISO 8601, `M` is months before the `T` and minutes after it.
            let (name, ends_date) =
                name.strip_suffix('t').filter(|_| !in_time).map_or((name, false), |name| (name, true));
            terms.push(quantity(word, unit(if name == "m" && !in_time { "mon" } else { name })?)?);
            in_time |= ends_date;
        } else {
            let before_time = words.peek().map(|next| next.contains(':'));
            terms.push(quantity(
                word,
                before_time.map_or(Some(default_unit), |is_time| unit("day").filter(|_| is_time))?,
            )?);
        }
    }
    (!terms.is_empty()).then_some(terms)
}

/// A number without a unit counts in `default_unit`, or in seconds.
pub(crate) fn parse(text: &str, default_unit: Option<Interval>) -> Result<Interval> {
    let lower = text.trim().to_ascii_lowercase();
    let (body, ago) = lower.strip_suffix("ago").map_or((lower.as_str(), false), |body| (body, true));
    let invalid = || SqlState::INVALID_DATETIME.error(format!("invalid input syntax for type interval: \"{text}\""));
    let terms = terms(body, default_unit.unwrap_or(Interval::new(0, 0, SECOND * 1000))).ok_or_else(invalid)?;
    let total = terms.into_iter().try_fold(Interval::ZERO, |total, term| add(total, term?))?;
    if ago { negate(total) } else { Ok(total) }
}

pub(crate) fn write(interval: Interval, out: &mut Vec<u8>) {
    let (start, mut after_negative) = (out.len(), false);
    for (count, unit) in [(interval.months / 12, "year"), (interval.months % 12, "mon"), (interval.days, "day")] {
        if count != 0 {
            let (space, plus) =
                (if out.len() > start { " " } else { "" }, if after_negative && count > 0 { "+" } else { "" });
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
