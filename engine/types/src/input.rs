//! Reading a value of any type from its text.

use std::num::IntErrorKind;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, FixedSizeBinaryArray, PrimitiveArray, StringViewArray, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::*;
use tarn_common::error::{fail, unsupported};
use tarn_common::{Error, Result, SqlState};

use super::datetime::{self, Zone, interval};
use super::json_values::input_text;
use super::kernel::lists;
use super::numeric_text::{self, Written};
use super::{Numeric, SqlType, json, nested};

/// As in PostgreSQL.
const MOST_DIMENSIONS: usize = 6;

fn invalid(text: &str, ty: &SqlType) -> Error {
    SqlState::INVALID_TEXT.error(format!("invalid input syntax for type {}: \"{text}\"", ty.name()))
}

fn out_of_range(text: &str, ty: &SqlType) -> Error {
    SqlState::OUT_OF_RANGE.error(format!("value \"{text}\" is out of range for type {}", ty.name()))
}

/// Reads each of `texts` as `ty`.
pub fn parse(texts: &StringViewArray, ty: &SqlType, zone: Zone) -> Result<ArrayRef> {
    fn each<T: ArrowPrimitiveType>(
        texts: &StringViewArray,
        ty: &SqlType,
        read: impl Fn(&str) -> Result<T::Native>,
    ) -> Result<ArrayRef> {
        let values =
            texts.iter().map(|text| text.map_or(Ok(T::Native::default()), &read)).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(
            PrimitiveArray::<T>::new(values.into(), arrow::array::Array::nulls(texts).cloned())
                .with_data_type(ty.to_arrow()),
        ))
    }
    fn optional<'a, T>(texts: &'a StringViewArray, read: impl Fn(&'a str) -> Result<T>) -> Result<Vec<Option<T>>> {
        texts.iter().map(|text| text.map(&read).transpose()).collect()
    }
    match ty {
        SqlType::Unknown | SqlType::Text | SqlType::Name | SqlType::Flag | SqlType::Varchar(None) | SqlType::Void => {
            Ok(Arc::new(texts.clone()))
        }
        SqlType::Varchar(_) | SqlType::Char(_) => {
            Ok(Arc::new(StringViewArray::from(optional(texts, |text| fit_text(text, ty, false))?)))
        }
        SqlType::Json => {
            texts.iter().flatten().try_for_each(json::validate).map(|()| Arc::new(texts.clone()) as ArrayRef)
        }
        SqlType::Jsonb => Ok(Arc::new(StringViewArray::from(optional(texts, json::normalise)?))),
        SqlType::Vector(kind) => {
            let items = optional(texts, |text| Ok(text.split_whitespace().map(Some).collect::<Vec<_>>()))?;
            lists(items, |items| parse(&items.into(), kind.element(), zone))
        }
        SqlType::Bool => {
            Ok(Arc::new(BooleanArray::from(optional(texts, |text| boolean(text).ok_or_else(|| invalid(text, ty)))?)))
        }
        SqlType::Int2 => each::<Int16Type>(texts, ty, |text| integer(text, ty)),
        SqlType::Int4 => each::<Int32Type>(texts, ty, |text| integer(text, ty)),
        SqlType::Int8 => each::<Int64Type>(texts, ty, |text| integer(text, ty)),
        SqlType::Oid | SqlType::Object(_) => {
            each::<Int64Type>(texts, ty, |text| integer::<u32>(text, ty).map(Into::into))
        }
        SqlType::Numeric(n) if n.is_wide() => each::<Decimal256Type>(texts, ty, |text| written(text)?.to_unscaled(*n)),
        SqlType::Numeric(n) => each::<Decimal128Type>(texts, ty, |text| match numeric_text::plain_unscaled(text, *n) {
            Some(value) => Ok(value),
            None => written(text)?.to_unscaled(*n).map(i256::as_i128),
        }),
        SqlType::Float4 => each::<Float32Type>(texts, ty, |text| float(text, ty)),
        SqlType::Float8 => each::<Float64Type>(texts, ty, |text| float(text, ty)),
        SqlType::Date => each::<Date32Type>(texts, ty, datetime::parse::date),
        SqlType::Time => each::<Time64MicrosecondType>(texts, ty, datetime::parse::time),
        SqlType::Timestamp => each::<TimestampMicrosecondType>(texts, ty, datetime::parse::timestamp),
        SqlType::Timestamptz => {
            each::<TimestampMicrosecondType>(texts, ty, |text| datetime::parse::timestamptz(text, zone))
        }
        SqlType::Interval => each::<IntervalMonthDayNanoType>(texts, ty, |text| interval::parse(text, None)),
        SqlType::Bytea => {
            Ok(Arc::new(BinaryArray::from_iter(optional(texts, |text| bytea(text).ok_or_else(|| invalid(text, ty)))?)))
        }
        SqlType::FixedBytes(length) => fit_bytes(parse(texts, &SqlType::Bytea, zone)?, *length),
        SqlType::Uuid => {
            let values = optional(texts, |text| uuid::Uuid::try_parse(text).map_err(|_| invalid(text, ty)))?;
            Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values.into_iter(), 16)?))
        }
        SqlType::Array(element) => {
            let nested = matches!(**element, SqlType::Array(_));
            let rows = optional(texts, |text| array_elements(text, nested))?;
            lists(rows, |items| parse(&items.into(), element, zone))
        }
        SqlType::Struct(fields) => {
            let rows = optional(texts, |text| {
                record_fields(text).filter(|own| own.len() == fields.len()).ok_or_else(|| invalid(text, ty))
            })?;
            let columns = fields
                .iter()
                .enumerate()
                .map(|(at, (_, ty))| parse(&rows.iter().map(|row| row.as_ref()?[at].as_deref()).collect(), ty, zone));
            let fields = fields.iter().map(|(name, ty)| ty.to_field(name)).collect();
            Ok(Arc::new(StructArray::try_new(
                fields,
                columns.collect::<Result<_>>()?,
                arrow::array::Array::nulls(texts).cloned(),
            )?))
        }
        // From the JSON object that it prints as.
        SqlType::Map(key, value) => {
            let entries = |text| {
                json::validate(text)
                    .ok()
                    .filter(|()| text.trim_start().starts_with('{'))
                    .ok_or_else(|| invalid(text, ty))?;
                json::members(text)?
                    .into_iter()
                    .map(|(key, raw)| Ok([Some(key.into_owned()), input_text(raw, value)?]))
                    .collect::<Result<Vec<_>>>()
            };
            let rows = optional(texts, entries)?;
            let part = |at: usize, ty| {
                parse(&rows.iter().flatten().flatten().map(|entry| entry[at].as_deref()).collect(), ty, zone)
            };
            let offsets = OffsetBuffer::from_lengths(rows.iter().map(|row| row.as_ref().map_or(0, Vec::len)));
            nested::new_map(&ty.to_arrow(), offsets, [part(0, key)?, part(1, value)?], texts)
        }
    }
}

/// The texts of the fields of `(a,"b c",)`, where nothing at all is NULL.
fn record_fields(text: &str) -> Option<Vec<Option<String>>> {
    let mut chars = text.trim().strip_prefix('(')?.strip_suffix(')')?.chars().peekable();
    let mut fields = vec![None::<String>];
    let mut is_quoted = false;
    while let Some(c) = chars.next() {
        if c == ',' && !is_quoted {
            fields.push(None);
            continue;
        }
        let field = fields.last_mut()?.get_or_insert_default();
        match c {
            '\\' => field.push(chars.next()?),
            '"' if is_quoted && chars.next_if_eq(&'"').is_some() => field.push('"'),
            '"' => is_quoted = !is_quoted,
            c => field.push(c),
        }
    }
    (!is_quoted).then_some(fields)
}

/// Applies the length of `varchar(n)` or `char(n)`. Only an explicit cast may cut more than blanks.
pub fn fit_text<'a>(text: &'a str, ty: &SqlType, may_cut: bool) -> Result<&'a str> {
    let mut fitted = text;
    if let SqlType::Varchar(Some(length)) | SqlType::Char(Some(length)) = ty
        && let Some((end, _)) = text.char_indices().nth(*length as usize)
    {
        if !may_cut && text[end..].bytes().any(|byte| byte != b' ') {
            fail!(STRING_TOO_LONG, "value too long for type {ty}");
        }
        fitted = &text[..end];
    }
    Ok(if matches!(ty, SqlType::Char(Some(_))) { fitted.trim_end_matches(' ') } else { fitted })
}

pub fn fit_bytes(values: ArrayRef, length: i32) -> Result<ArrayRef> {
    match arrow::array::AsArray::as_binary::<i32>(&values).iter().flatten().find(|value| value.len() != length as usize)
    {
        Some(value) => fail!(DATA_EXCEPTION, "a value of {} bytes does not fit type fixed({length})", value.len()),
        None => Ok(values),
    }
}

pub fn boolean(text: &str) -> Option<bool> {
    let word = text.trim().to_ascii_lowercase();
    let starts = |words: [&str; 3]| !word.is_empty() && words.iter().any(|full| full.starts_with(&word));
    match word.as_str() {
        "on" => Some(true),
        "of" | "off" => Some(false),
        _ => starts(["true", "yes", "1"]).then_some(true).or(starts(["false", "no", "0"]).then_some(false)),
    }
}

pub fn integer<T: TryFrom<i64>>(text: &str, ty: &SqlType) -> Result<T> {
    match text.trim().parse::<i64>() {
        Ok(value) => value.try_into().map_err(|_| out_of_range(text, ty)),
        Err(error) if matches!(error.kind(), IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) => {
            Err(out_of_range(text, ty))
        }
        Err(_) => respelled(text).ok_or_else(|| invalid(text, ty)).and_then(|plain| integer(&plain, ty)),
    }
}

/// A number with underscores between its digits, or in another base, as plain digits.
fn respelled(text: &str) -> Option<String> {
    let (sign, rest) = text.trim().split_at(text.trim().starts_with(['-', '+']).into());
    let radix = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find(|(prefix, _)| rest.get(..2).is_some_and(|own| own.eq_ignore_ascii_case(prefix)));
    let (digits, radix) =
        radix.map_or((rest, 10), |(_, radix)| (rest[2..].strip_prefix('_').unwrap_or(&rest[2..]), radix));
    let is_digit = |c: Option<char>| c.is_some_and(|c| c.is_digit(radix));
    let is_spaced_well = digits
        .match_indices('_')
        .all(|(at, _)| is_digit(digits[..at].chars().next_back()) && is_digit(digits[at + 1..].chars().next()));
    let plain = digits.replace('_', "");
    let plain = if radix == 10 {
        plain
    } else {
        u128::from_str_radix(&plain, radix).ok().filter(|_| !plain.starts_with('+'))?.to_string()
    };
    (is_spaced_well && plain != rest).then(|| format!("{sign}{plain}"))
}

pub fn float<T: std::str::FromStr + Into<f64> + Copy>(text: &str, ty: &SqlType) -> Result<T> {
    let value: T = text.trim().parse().map_err(|_| invalid(text, ty))?;
    let has_magnitude =
        || text.split(['e', 'E']).next().is_some_and(|mantissa| mantissa.contains(|c| ('1'..='9').contains(&c)));
    if (value.into().is_infinite() || value.into() == 0.0) && has_magnitude() {
        return Err(out_of_range(text, ty));
    }
    Ok(value)
}

fn written(text: &str) -> Result<Written> {
    Written::parse(text.trim()).or_else(|| Written::parse(&respelled(text)?)).ok_or_else(|| {
        match text.trim().parse::<f64>() {
            Ok(_) if text.contains(|c: char| c.is_ascii_digit()) => out_of_range(text, &SqlType::NUMERIC),
            Ok(special) if !special.is_finite() => numeric_text::not_finite(),
            _ => invalid(text, &SqlType::NUMERIC),
        }
    })
}

/// The narrowest numeric type that holds the number in `text` exactly.
pub fn own_numeric_type(text: &str) -> Result<Numeric> {
    let hint = "A numeric holds 76 digits. Cast the number to double precision for more range.";
    written(text)?.own_type_of_any_width().ok_or_else(|| out_of_range(text, &SqlType::NUMERIC).with_hint(hint))
}

fn bytea(text: &str) -> Option<Vec<u8>> {
    let digits = |bytes: &[u8], radix| {
        let value = bytes.iter().try_fold(0, |value, byte| Some(value * radix + char::from(*byte).to_digit(radix)?));
        u8::try_from(value?).ok()
    };
    if let Some(hex) = text.strip_prefix("\\x") {
        let hex: Vec<u8> = hex.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
        return hex.chunks(2).map(|pair| digits(pair, 16).filter(|_| pair.len() == 2)).collect();
    }
    let mut bytes = Vec::new();
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        let (byte, used) = match rest {
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', ..] => (digits(rest.get(1..4)?, 8)?, 4),
            _ => (rest[0], 1),
        };
        bytes.push(byte);
        rest = &rest[used..];
    }
    Some(bytes)
}

#[cold]
pub(crate) fn other_lower_bound() -> Error {
    unsupported("an array whose lower bound is not 1")
}

/// How deep the braces of an array's text start.
pub(crate) fn array_dimensions(text: &str) -> usize {
    let start = text.chars().skip_while(|c| *c != '{').filter(|c| !c.is_whitespace());
    start.take_while(|c| *c == '{').take(MOST_DIMENSIONS).count()
}

/// The texts of the elements of an array of any dimensions.
pub(crate) fn innermost_elements(text: &str) -> Result<Vec<Option<String>>> {
    let mut items = vec![Some(text.to_owned())];
    for left in (0..array_dimensions(text).max(1)).rev() {
        let each = items.iter().flatten().map(|item| array_elements(item, left > 0));
        items = each.collect::<Result<Vec<_>>>()?.concat();
    }
    Ok(items)
}

/// The lower and upper bounds of `[1:2][3]`.
fn array_bounds(text: &str) -> Option<Vec<(i64, i64)>> {
    let each = text.trim().split_inclusive(']').map(|dimension| {
        let inside = dimension.trim().strip_prefix('[')?.strip_suffix(']')?;
        let (lower, upper) = inside.split_once(':').unwrap_or(("1", inside));
        lower.parse().ok().zip(upper.parse().ok())
    });
    each.collect()
}

fn has_bounds(text: &str, bounds: &[(i64, i64)]) -> Result<bool> {
    let [(_, upper), inner @ ..] = bounds else { return Ok(true) };
    let items = array_elements(text, !inner.is_empty())?;
    let each = items.iter().flatten().map(|item| has_bounds(item, inner)).collect::<Result<Vec<_>>>()?;
    Ok(items.len() as i64 == *upper && !each.contains(&false))
}

/// The texts of an array's elements. If `nested`, each is itself an array and is left as written.
pub fn array_elements(text: &str, nested: bool) -> Result<Vec<Option<String>>> {
    let malformed = || SqlState::INVALID_TEXT.error(format!("malformed array literal: \"{text}\""));
    if text.trim_start().starts_with('[') {
        let (bounds, elements) = text.split_at(text.find('{').ok_or_else(malformed)?);
        let bounds = bounds.trim_end().strip_suffix('=').and_then(array_bounds);
        let bounds = bounds.filter(|all| all.len() == array_dimensions(elements)).ok_or_else(malformed)?;
        if bounds.iter().any(|(lower, _)| *lower != 1) {
            return Err(other_lower_bound());
        }
        return if has_bounds(elements, &bounds)? { array_elements(elements, nested) } else { Err(malformed()) };
    }
    let inner = text.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).ok_or_else(malformed)?;
    if inner.trim().is_empty() {
        return Ok(Vec::new());
    }
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut depth = 0_i32;
    let mut quoted = false;
    let mut escaped = false;
    for (at, c) in inner.char_indices() {
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => quoted = !quoted,
            '{' if !quoted && !nested => {
                return Err(unsupported("an array literal with more dimensions than its type"));
            }
            '{' | '}' if !quoted => depth += if c == '{' { 1 } else { -1 },
            ',' if !quoted && depth == 0 => pieces.push(&inner[std::mem::replace(&mut start, at + 1)..at]),
            _ => {}
        }
    }
    pieces.push(&inner[start..]);
    if quoted || escaped || depth != 0 || pieces.iter().any(|piece| piece.trim().is_empty()) {
        return Err(malformed());
    }
    let unescape = |piece: &str| {
        let mut chars = piece.chars();
        std::iter::from_fn(|| chars.find(|c| *c != '"').and_then(|c| if c == '\\' { chars.next() } else { Some(c) }))
            .collect()
    };
    let element = |piece: &str| {
        (!piece.eq_ignore_ascii_case("null")).then(|| if nested { piece.to_owned() } else { unescape(piece) })
    };
    Ok(pieces.into_iter().map(|piece| element(piece.trim())).collect())
}
