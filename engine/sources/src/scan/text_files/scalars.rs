//! A column's values from their texts, with a quick way for the commonest spelling of each type.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Date32Builder, Float64Builder, Int64Builder, StringViewBuilder, TimestampMicrosecondBuilder,
};
use tarn_common::Result;
use tarn_types::datetime::{Zone, parse};
use tarn_types::{SqlType, input};

use super::numbers::SAFE_DIGITS;

/// Any number of this many digits is a `bigint`.
const INTEGER_DIGITS: usize = 18;
const POWERS_OF_TEN: [f64; SAFE_DIGITS + 1] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

pub(in crate::scan) enum Scalars {
    Integers(Int64Builder),
    Floats(Float64Builder),
    Dates(Date32Builder),
    Timestamps(TimestampMicrosecondBuilder),
    /// Of any other type. They are parsed together.
    Texts(SqlType, StringViewBuilder),
}

/// The sign, the digits, and how many of them follow a point. A leading zero makes a code, and no number.
#[inline]
fn short_number(text: &str, most_digits: usize) -> Option<(bool, i64, usize)> {
    let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let (mut digits, mut point) = (0_i64, None);
    for (at, byte) in unsigned.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ ..10 => digits = digits.wrapping_mul(10).wrapping_add(digit.into()),
            _ if *byte == b'.' && point.is_none() => point = Some(at),
            _ => return None,
        }
    }
    let whole = point.unwrap_or(unsigned.len());
    let scale = point.map_or(0, |at| unsigned.len() - at - 1);
    let is_plain = whole > 0 && (whole == 1 || unsigned[0] != b'0') && (point.is_none() || scale > 0);
    (is_plain && whole + scale <= most_digits).then_some((unsigned.len() < text.len(), digits, scale))
}

impl Scalars {
    pub fn new(ty: &SqlType) -> Self {
        match ty {
            SqlType::Int8 => Self::Integers(Int64Builder::with_capacity(0)),
            SqlType::Float8 => Self::Floats(Float64Builder::with_capacity(0)),
            SqlType::Date => Self::Dates(Date32Builder::with_capacity(0)),
            SqlType::Timestamp => Self::Timestamps(TimestampMicrosecondBuilder::with_capacity(0)),
            _ => Self::Texts(ty.clone(), StringViewBuilder::with_capacity(0)),
        }
    }

    #[inline]
    pub fn push_null(&mut self) {
        match self {
            Self::Integers(values) => values.append_null(),
            Self::Floats(values) => values.append_null(),
            Self::Dates(values) => values.append_null(),
            Self::Timestamps(values) => values.append_null(),
            Self::Texts(_, texts) => texts.append_null(),
        }
    }

    /// Adds `text` if it is spelled so plainly that it cannot speak for another type, and says whether it did.
    #[inline]
    pub fn push_plain(&mut self, text: &str) -> bool {
        match (self, text.as_bytes()) {
            (Self::Integers(values), _) => short_number(text, INTEGER_DIGITS)
                .filter(|(_, _, scale)| *scale == 0)
                .map(|(is_negative, digits, _)| values.append_value(if is_negative { -digits } else { digits })),
            // Both numbers are exact, so their quotient is rounded as a parser would round it.
            (Self::Floats(values), _) => short_number(text, SAFE_DIGITS).map(|(is_negative, digits, scale)| {
                let size = digits as f64 / POWERS_OF_TEN[scale];
                values.append_value(if is_negative { -size } else { size })
            }),
            (Self::Dates(values), [_, _, _, _, b'-', _, _, b'-', _, b'0'..=b'9']) => {
                parse::date(text).ok().map(|date| values.append_value(date))
            }
            (Self::Timestamps(values), [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', _, _, b':', rest @ ..])
                if rest.iter().all(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.')) =>
            {
                parse::timestamp(text).ok().map(|time| values.append_value(time))
            }
            (Self::Texts(SqlType::Bool, texts), b"true" | b"false" | b"True" | b"False" | b"TRUE" | b"FALSE") => {
                texts.append_value(text);
                Some(())
            }
            _ => None,
        }
        .is_some()
    }

    #[inline]
    pub fn push(&mut self, text: &str) -> Result<()> {
        match self {
            Self::Integers(values) => values.append_value(input::integer(text, &SqlType::Int8)?),
            Self::Floats(values) => values.append_value(input::float(text, &SqlType::Float8)?),
            Self::Dates(values) => values.append_value(parse::date(text)?),
            Self::Timestamps(values) => values.append_value(parse::timestamp(text)?),
            Self::Texts(_, texts) => texts.append_value(text),
        }
        Ok(())
    }

    pub fn finish(&mut self, zone: Zone) -> Result<ArrayRef> {
        Ok(match self {
            Self::Integers(values) => Arc::new(values.finish()),
            Self::Floats(values) => Arc::new(values.finish()),
            Self::Dates(values) => Arc::new(values.finish()),
            Self::Timestamps(values) => Arc::new(values.finish()),
            Self::Texts(ty, texts) => input::parse(&texts.finish(), ty, zone)?,
        })
    }
}
