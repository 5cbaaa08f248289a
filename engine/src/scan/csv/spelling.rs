//! The ways that people write dates and numbers, and the same values as SQL reads them.

use chrono::NaiveDate;

use crate::postgres::datetime::parse::month_named;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Spelling {
    /// The places of the year, the month and the day.
    Date([usize; 3]),
    /// With this decimal separator, and the other of `.` and `,` between thousands.
    Number(char),
}

pub(super) const SPELLINGS: [Spelling; 5] = [
    Spelling::Date([0, 1, 2]),
    Spelling::Date([2, 1, 0]),
    Spelling::Date([2, 0, 1]),
    Spelling::Number('.'),
    Spelling::Number(','),
];

impl Spelling {
    /// From `DMY`, `DD/MM/YYYY`, `%d/%m/%Y` and the like.
    pub(crate) fn of_date_format(format: &str) -> Option<Self> {
        let format = format.to_ascii_lowercase().replace("%b", "m");
        let starts = [format.find('y')?, format.find('m')?, format.find('d')?];
        Some(Self::Date(starts.map(|start| starts.iter().filter(|other| **other < start).count())))
            .filter(|own| SPELLINGS.contains(own))
    }

    /// `None` if the text is not written this way.
    pub(super) fn plain(self, text: &str) -> Option<String> {
        match self {
            Self::Date(order) => date(text.trim(), order),
            Self::Number(point) => number(text.trim(), point),
        }
    }
}

fn is_digits(text: &str, lengths: std::ops::RangeInclusive<usize>) -> bool {
    lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn date(text: &str, order: [usize; 3]) -> Option<String> {
    let (mut parts, mut rest) = ([""; 3], text);
    for (at, part) in parts.iter_mut().enumerate() {
        rest = if at == 0 { rest } else { rest.strip_prefix(['/', '.', '-', ',', ' '])?.trim_start() };
        (*part, rest) = rest.split_at(
            rest.find(|c: char| !(c.is_ascii_digit() || at < 2 && c.is_ascii_alphabetic())).unwrap_or(rest.len()),
        );
    }
    let separator = text[parts[0].len()..].chars().next()?;
    // Whatever the column's order, a year that comes first is followed by its month.
    let order = if parts[0].len() == 4 && is_digits(parts[0], 4..=4) { [0, 1, 2] } else { order };
    let [year, month, day] = order.map(|place| parts[place]);
    let has_name = month_named(month).is_some();
    // Otherwise a version number or a code would pass for a date.
    let has_short_year = is_digits(year, 2..=2) && order[0] == 2 && (has_name || separator == '/');
    let is_usual =
        has_name || is_digits(month, 1..=2) && !" ,".contains(separator) && (separator != '.' || order[1] == 1);
    if !(is_usual && is_digits(day, 1..=2) && (has_short_year || is_digits(year, 4..=4))) {
        return None;
    }
    let year = year.parse::<i32>().ok().map(|year| {
        year + if !has_short_year {
            0
        } else if year < 70 {
            2000
        } else {
            1900
        }
    })?;
    let date = NaiveDate::from_ymd_opt(year, month_named(month).or(month.parse().ok())?, day.parse().ok()?)?;
    Some(format!("{date}{}", rest.trim_start_matches(',')))
}

fn number(text: &str, point: char) -> Option<String> {
    let (sign, unsigned) = text.split_at(text.starts_with('-').into());
    let (whole, fraction) =
        unsigned.split_once(point).map_or((unsigned, None), |(whole, fraction)| (whole, Some(fraction)));
    let groups: Vec<_> = whole.split([if point == '.' { ',' } else { '.' }, '\u{a0}', '\u{202f}']).collect();
    let is_whole = match groups.as_slice() {
        [only] => is_digits(only, 1..=usize::MAX),
        [first, rest @ ..] => {
            is_digits(first, 1..=3) && !first.starts_with('0') && rest.iter().all(|group| is_digits(group, 3..=3))
        }
        [] => false,
    };
    (is_whole && fraction.is_none_or(|fraction| is_digits(fraction, 1..=usize::MAX))).then(|| {
        format!("{sign}{}{}", groups.concat(), fraction.map_or(String::new(), |fraction| format!(".{fraction}")))
    })
}
