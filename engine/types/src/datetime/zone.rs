//! Time zones, and the conversion between instants and local times.

use std::fmt;

use chrono::{Datelike, LocalResult, NaiveDate, NaiveDateTime, Offset, TimeZone};
use chrono_tz::{OffsetComponents, Tz, TzOffset};
use serde::{Deserialize, Serialize};
use tarn_common::{Error, Result, SqlState};
use tarn_vector::kernels::Kernels;

use super::{DAY, HOUR, SECOND, checked_timestamp, out_of_range, to_datetime};

const LARGEST_OFFSET_SECONDS: i32 = 16 * 3600 - 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Zone {
    /// Seconds east of Greenwich.
    Fixed(i32),
    Named(Tz),
}

/// Seconds, from `+hh`, `+hhmm`, `+hh:mm` or `+hh:mm:ss`.
pub fn parse_offset(text: &str) -> Option<i32> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    if !digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') {
        return None;
    }
    let is_packed = digits.len() > 2 && !digits.contains(':');
    let (parted, packed_minutes) = digits.split_at(digits.len() - if is_packed { 2 } else { 0 });
    let mut seconds = 0;
    for (part, unit) in parted.splitn(3, ':').chain(is_packed.then_some(packed_minutes)).zip([3600, 60, 1]) {
        seconds += i32::from(part.parse::<u8>().ok().filter(|count| *count < 60)?) * unit;
    }
    (seconds <= LARGEST_OFFSET_SECONDS).then_some(if text.starts_with('-') { -seconds } else { seconds })
}

/// The time at which to look a named zone up. Its table ends with 2099, and its last rules go on for ever.
fn within_table(micros: i64) -> Result<NaiveDateTime> {
    const END_OF_TABLE: i64 = 4_102_444_800 * SECOND;
    let time = to_datetime(micros)?;
    if micros < END_OF_TABLE {
        return Ok(time);
    }
    // Those rules name weekdays from March on, so any year serves whose March starts on the same one.
    let march = |year| NaiveDate::from_ymd_opt(year, 3, 1);
    let moved = march(time.year()).and_then(|own| {
        let alike = (2089..2100).filter_map(march).find(|other| other.weekday() == own.weekday())?;
        time.checked_sub_signed(own - alike)
    });
    moved.ok_or_else(|| out_of_range("timestamp"))
}

/// chrono-tz has release 2025b of the tz database. Up to 2026c, these zones have since taken another's rules. Each
/// moment is right whether `micros` is an instant or a local time.
fn amended(zone: Tz, micros: i64) -> Tz {
    let (since, successor) = match zone {
        Tz::Europe__Chisinau | Tz::Europe__Tiraspol => (1_640_995_200, Tz::Europe__Bucharest),
        Tz::Africa__Casablanca | Tz::Africa__El_Aaiun => (1_789_866_000, Tz::Etc__GMT),
        Tz::America__Vancouver | Tz::Canada__Pacific => (1_793_491_200, Tz::America__Phoenix),
        Tz::America__Edmonton | Tz::America__Yellowknife | Tz::Canada__Mountain => (1_793_491_200, Tz::America__Regina),
        _ => return zone,
    };
    if micros >= since * SECOND { successor } else { zone }
}

fn offset_in(zone: Tz, instant: i64) -> Result<TzOffset> {
    Ok(amended(zone, instant).offset_from_utc_datetime(&within_table(instant)?))
}

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    /// A name from the tz database, or a POSIX offset such as `UTC+3`, which counts westwards.
    pub fn parse(name: &str) -> Result<Self> {
        if ["utc", "gmt", "z", "etc/utc"].iter().any(|utc| name.eq_ignore_ascii_case(utc)) {
            return Ok(Self::UTC);
        }
        let posix = || {
            let offset = match name.strip_prefix('<') {
                Some(rest) => rest.split_once('>')?.1,
                None => name.trim_start_matches(|c: char| c.is_ascii_alphabetic()),
            };
            // POSIX has no `hhmm`.
            let hours = offset.trim_start_matches(['+', '-']).split(':').next()?;
            parse_offset(offset).filter(|_| hours.len() <= 2).map(|west| Self::Fixed(-west))
        };
        let zone = Tz::from_str_insensitive(name).ok().map(Self::Named).or_else(posix);
        zone.ok_or_else(|| {
            SqlState::INVALID_PARAMETER
                .error(format!("time zone \"{name}\" not recognized"))
                .with_hint("Use a name from pg_timezone_names, such as Europe/Paris.")
        })
    }

    /// As [`Self::parse`], but a bare number is hours eastwards, as it is in `SET TIME ZONE`.
    pub fn parse_setting(text: &str) -> Result<Self> {
        match text.parse::<f64>().map(|hours| hours * 3600.0) {
            Ok(seconds) if seconds.abs() <= LARGEST_OFFSET_SECONDS.into() => Ok(Self::Fixed(seconds as i32)),
            _ => Self::parse(text),
        }
    }

    /// Seconds east of Greenwich at an instant.
    #[inline]
    pub fn offset_at(self, instant: i64) -> Result<i32> {
        Ok(match self {
            Self::Fixed(seconds) => seconds,
            Self::Named(zone) => offset_in(zone, instant)?.fix().local_minus_utc(),
        })
    }

    pub fn abbreviation_at(self, instant: i64) -> Result<String> {
        Ok(match self {
            Self::UTC => "UTC".into(),
            Self::Fixed(seconds) => offset_text(seconds),
            Self::Named(zone) => offset_in(zone, instant)?.to_string(),
        })
    }

    pub fn is_saving_at(self, instant: i64) -> bool {
        matches!(self, Self::Named(zone) if offset_in(zone, instant).is_ok_and(|offset| !offset.dst_offset().is_zero()))
    }

    #[inline]
    pub fn to_local(self, instant: i64) -> Result<i64> {
        checked_timestamp(instant.checked_add(i64::from(self.offset_at(instant)?) * SECOND))
    }

    /// The one result of `step`, which never goes down, if all of `instants` have the same. Rows that
    /// come in time order mostly do.
    pub fn common_step<T: PartialEq>(self, instants: &[i64], step: impl Fn(i64) -> Result<T>) -> Option<T> {
        let (first, last) = Kernels::best().bounds(instants)?;
        // No zone changes its offset and back within an hour.
        let is_steady = matches!(self, Self::Fixed(_))
            || last.abs_diff(first) < HOUR as u64 && self.offset_at(first).ok()? == self.offset_at(last).ok()?;
        step(first).ok().filter(|own| is_steady && step(last).is_ok_and(|other| other == *own))
    }

    /// Where its local multiples of `unit` fall, if that stays the same throughout `range`, and the offset
    /// changes only on such a multiple.
    pub fn steady_phase(self, unit: i64, (first, last): (i64, i64)) -> Option<i64> {
        const LONGEST_RANGE: i64 = 200 * 365 * DAY;
        let offset = |at| self.offset_at(at).ok().map(|seconds| i64::from(seconds) * SECOND);
        let mut at = first.checked_sub(DAY)?;
        let phase = offset(first)?.rem_euclid(unit);
        last.checked_sub(first).filter(|span| *span <= LONGEST_RANGE)?;
        while at <= last {
            let before = offset(at)?;
            let mut next = at + DAY;
            if offset(next)? != before {
                while next - at > 1 {
                    let middle = at.midpoint(next);
                    (at, next) = if offset(middle)? == before { (middle, next) } else { (at, middle) };
                }
                let is_even = (next + phase) % unit == 0 && (offset(next)? - before) % unit == 0;
                is_even.then_some(())?;
            }
            at = next;
        }
        Some(phase)
    }

    /// A skipped local time takes the offset before the change, and a repeated one the offset after.
    #[inline]
    pub fn to_instant(self, local: i64) -> Result<i64> {
        let offset = match self {
            Self::Fixed(seconds) => seconds,
            Self::Named(zone) => match amended(zone, local).offset_from_local_datetime(&within_table(local)?) {
                LocalResult::Single(offset) | LocalResult::Ambiguous(_, offset) => offset.fix().local_minus_utc(),
                LocalResult::None => self.offset_at(local - DAY)?,
            },
        };
        checked_timestamp(local.checked_sub(i64::from(offset) * SECOND))
    }
}

/// `+hh`, with minutes and seconds only where needed.
pub(super) fn offset_text(seconds: i32) -> String {
    let sign = if seconds < 0 { '-' } else { '+' };
    let magnitude = seconds.abs();
    let parts = [magnitude / 3600, magnitude / 60 % 60, magnitude % 60];
    let shown = parts.iter().rposition(|part| *part != 0).unwrap_or(0);
    format!("{sign}{}", parts[..=shown].iter().map(|part| format!("{part:02}")).collect::<Vec<_>>().join(":"))
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(0) => f.write_str("UTC"),
            Self::Fixed(seconds) => write!(f, "<{}>{}", offset_text(*seconds), offset_text(-seconds)),
            Self::Named(zone) => f.write_str(zone.name()),
        }
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.to_string()
    }
}

impl TryFrom<String> for Zone {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        Self::parse(&name)
    }
}
