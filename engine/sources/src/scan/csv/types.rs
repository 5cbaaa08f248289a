//! A CSV column gets the narrowest type that loses nothing of any of its values.

use std::collections::HashSet;

use tarn_types::SqlType;
use tarn_types::datetime::{Zone, parse};

use super::CsvOptions;
use super::spelling::{Spelling, has_short_year};
use crate::scan::text_files::Numbers;

const POINT: Spelling = Spelling::Number('.');
const COMMA: Spelling = Spelling::Number(',');

const WHICH_ORDER: &str = "is ambiguous; set dateformat to 'DMY', 'MDY' or 'YMD'";
const WHICH_CENTURY: &str = "has a short year; set dateformat to 'DMY', 'MDY' or 'YMD' to read it as 1970 to 2069";
const WHICH_SEPARATOR: &str = "is ambiguous; set decimal_separator to ',' or '.'";

#[derive(Clone)]
pub(super) struct Example {
    pub text: String,
    pub line: usize,
}

/// The ways of reading a column that fit all its values so far.
#[derive(Clone, Default)]
pub(super) struct TypeCandidates {
    plain: InferredType,
    /// Tried from the first value that is not plain.
    spelled: Vec<(Spelling, InferredType)>,
    first_spelled: Option<Example>,
    /// The first value that two of those read differently.
    doubt: Option<Example>,
    short_year: Option<Example>,
    has_point: bool,
    /// The first plain value with a point, for as long as each point could stand between thousands.
    grouped: Option<Example>,
}

/// What the options and the rest of the files say of a column that can be read in two ways.
pub(super) struct LocaleHints {
    has_date_format: bool,
    has_decimal_separator: bool,
    has_decimal_points: bool,
    /// Something is written as it is where fractions have commas.
    may_have_decimal_commas: bool,
    is_comma_separated: bool,
}

impl LocaleHints {
    pub(super) fn of(columns: &[TypeCandidates], delimiters: &HashSet<u8>, options: &CsvOptions) -> Self {
        let has_decimal_points = columns.iter().any(TypeCandidates::has_decimal_points);
        let is_hinted = delimiters.contains(&b';') || columns.iter().any(TypeCandidates::has_dotted_dates);
        Self {
            has_date_format: options.dates.is_some(),
            has_decimal_separator: options.numbers.is_some(),
            has_decimal_points,
            may_have_decimal_commas: columns.iter().any(|column| column.fits_only(COMMA))
                || is_hinted && !has_decimal_points,
            is_comma_separated: delimiters.contains(&b','),
        }
    }
}

impl TypeCandidates {
    pub(super) fn is_empty(&self) -> bool {
        self.plain.ty.is_none()
    }

    /// Whether its values are as SQL writes them, or are text, whatever the other columns hold.
    pub(super) fn is_plain(&self, delimiter: u8) -> bool {
        self.spelled.is_empty() && (self.grouped.is_none() || delimiter == b',')
    }

    /// That of a column which is plain.
    pub(super) fn plain_type(&self) -> SqlType {
        self.plain.settle()
    }

    pub(super) fn observe(&mut self, text: &str, line: usize, spellings: &[Spelling]) {
        let is_plain = self.plain.ty != Some(SqlType::Text);
        if !is_plain && self.spelled.is_empty() || text.trim().is_empty() {
            return;
        }
        let example = || Example { text: text.to_owned(), line };
        if is_plain {
            let before = self.plain.clone();
            self.plain.observe(text);
            let has_point = self.plain.is_number() && text.contains('.');
            let is_misread = has_point && spellings.contains(&COMMA) && !spellings.contains(&POINT);
            if self.plain.ty != Some(SqlType::Text) && !is_misread {
                if has_point && (!self.has_point || self.grouped.is_some()) {
                    let first = self.grouped.take().unwrap_or_else(example);
                    self.grouped = COMMA.plain(text).map(|_| first);
                    self.has_point = true;
                }
                return;
            }
            self.first_spelled = Some(example());
            self.start_spellings(&before, spellings);
        }
        let mut first = None;
        self.spelled.retain_mut(|(spelling, evidence)| {
            let Some(plain) = spelling.plain(text) else { return false };
            evidence.observe(&plain);
            if *first.get_or_insert_with(|| plain.clone()) != plain {
                self.doubt.get_or_insert_with(example);
            }
            evidence.ty != Some(SqlType::Text)
        });
        if self.short_year.is_none() && self.has_dates() && has_short_year(text) {
            self.short_year = Some(example());
        }
    }

    /// `before` is what the plain values have shown.
    fn start_spellings(&mut self, before: &InferredType, spellings: &[Spelling]) {
        self.plain.ty = Some(SqlType::Text);
        self.doubt = self.grouped.take();
        for spelling in spellings {
            if *spelling != COMMA || !self.has_point {
                self.spelled.push((*spelling, before.clone()));
            } else if self.doubt.is_some() {
                self.spelled.push((COMMA, InferredType { numbers: before.numbers.without_points(), ..before.clone() }));
            }
        }
    }

    fn fits_only(&self, spelling: Spelling) -> bool {
        matches!(self.spelled.as_slice(), [(only, _)] if *only == spelling)
    }

    fn has_decimal_points(&self) -> bool {
        self.fits_only(POINT) || self.plain.is_number() && self.has_point && self.grouped.is_none()
    }

    fn has_dates(&self) -> bool {
        matches!(self.spelled.first(), Some((Spelling::Date(_), _)))
    }

    fn has_dotted_dates(&self) -> bool {
        self.has_dates() && self.first_spelled.as_ref().is_some_and(|first| first.text.matches('.').count() > 1)
    }

    /// Fails with a value that is in doubt, and what to say of it.
    pub(super) fn settle(&self, hints: &LocaleHints) -> Result<(SqlType, Option<Spelling>), (&Example, &'static str)> {
        let Some((spelling, evidence)) = self.spelled.first() else {
            let is_open = hints.may_have_decimal_commas && !hints.has_decimal_separator;
            return match self.grouped.as_ref().filter(|_| is_open) {
                Some(grouped) => Err((grouped, WHICH_SEPARATOR)),
                None => Ok((self.plain.settle(), None)),
            };
        };
        let rivalry = self.doubt.as_ref().filter(|_| self.spelled.len() > 1);
        let doubt = match *spelling {
            Spelling::Date(_) => {
                let short_year = self.short_year.as_ref().filter(|_| !hints.has_date_format);
                rivalry.map(|own| (own, WHICH_ORDER)).or(short_year.map(|own| (own, WHICH_CENTURY)))
            }
            // Between commas, "1,5" is as likely a list.
            COMMA if hints.is_comma_separated && !hints.has_decimal_separator => {
                self.first_spelled.as_ref().map(|own| (own, WHICH_SEPARATOR))
            }
            _ if hints.has_decimal_points && !hints.may_have_decimal_commas => None,
            _ => rivalry.map(|own| (own, WHICH_SEPARATOR)),
        };
        match (doubt, evidence.settle()) {
            (_, SqlType::Text) => Ok((SqlType::Text, None)),
            (Some(doubt), _) => Err(doubt),
            (None, ty) => Ok((ty, Some(*spelling))),
        }
    }
}

/// From what follows a date. SQL takes more than this, but would guess at `1234`, or at which `IST` is meant.
fn timestamp_type(time: &str) -> Option<SqlType> {
    let clock_length = time.bytes().take_while(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.' | b' ')).count();
    let (clock, rest) = time.split_at(clock_length);
    let zone =
        ["AM", "PM", "am", "pm"].into_iter().find_map(|half| rest.strip_prefix(half)).unwrap_or(rest).trim_start();
    let is_zone = zone.starts_with(['+', '-'])
        || zone.contains('/')
        || ["Z", "UTC", "GMT"].iter().any(|own| own.eq_ignore_ascii_case(zone));
    match zone {
        _ if !clock.contains(':') => None,
        "" => Some(SqlType::Timestamp),
        _ => is_zone.then_some(SqlType::Timestamptz),
    }
}

/// What a column's values have shown of its type.
#[derive(Clone, Default)]
struct InferredType {
    /// `Int8` stands for any kind of number.
    ty: Option<SqlType>,
    numbers: Numbers,
}

impl InferredType {
    fn is_number(&self) -> bool {
        matches!(self.ty, Some(SqlType::Int8))
    }

    fn observe(&mut self, text: &str) {
        use SqlType::*;
        let seen = self.classify(text.trim());
        self.ty = Some(match (self.ty.take(), seen) {
            (None, seen) => seen,
            (Some(earlier), seen) if earlier == seen => seen,
            (Some(Date), Timestamp) | (Some(Timestamp), Date) => Timestamp,
            _ => Text,
        });
    }

    fn classify(&mut self, text: &str) -> SqlType {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        // A leading zero or plus makes a code or a phone number, which a number would not keep.
        let is_code = matches!(unsigned.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
        if !is_code && self.numbers.observe(text) {
            return SqlType::Int8;
        }
        match text.as_bytes() {
            _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => SqlType::Bool,
            [_, _, _, _, b'-', _, _, b'-', _, _] if parse::date(text).is_ok() => SqlType::Date,
            [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', ..] => timestamp_type(&text[11..])
                .filter(|_| parse::timestamptz(text, Zone::UTC).is_ok())
                .unwrap_or(SqlType::Text),
            _ => SqlType::Text,
        }
    }

    fn settle(&self) -> SqlType {
        if self.is_number() { self.numbers.settle() } else { self.ty.clone().unwrap_or(SqlType::Text) }
    }
}
