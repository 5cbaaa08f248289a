//! Values as text, in PostgreSQL's forms and as JSON. The type is looked at once for a column.

use std::io::Write;

use arrow::array::{Array, AsArray};
use arrow::datatypes::*;
use tarn_common::Result;

use super::SqlType;
use super::datetime::{Zone, format, interval};
use super::numeric_text;

/// Appends the value of one row, which is not NULL.
pub type Writer<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()> + 'a>;

pub fn writer<'a>(write: impl Fn(usize, &mut Vec<u8>) + 'a) -> Writer<'a> {
    Box::new(move |row, out| {
        write(row, out);
        Ok(())
    })
}

pub fn values<T: ArrowPrimitiveType>(array: &dyn Array) -> &[T::Native] {
    array.as_primitive::<T>().values()
}

fn integers<T: ArrowPrimitiveType<Native: itoa::Integer>>(array: &dyn Array) -> Writer<'_> {
    let values = values::<T>(array);
    writer(|row, out| out.extend_from_slice(itoa::Buffer::new().format(values[row]).as_bytes()))
}

/// The shortest digits that read back the same, in an exponent form from `plain_digits` upwards.
fn float<T: std::fmt::Display + std::fmt::LowerExp + Into<f64> + Copy>(value: T, plain_digits: i32, out: &mut Vec<u8>) {
    let scientific = format!("{value:e}");
    let Some((mantissa, Ok(exponent))) = scientific.split_once('e').map(|(m, e)| (m, e.parse::<i32>())) else {
        let value = value.into();
        return out.extend_from_slice(if value.is_nan() {
            b"NaN"
        } else if value > 0.0 {
            b"Infinity"
        } else {
            b"-Infinity"
        });
    };
    // Writing to a vector cannot fail.
    let _ = if (-4..plain_digits).contains(&exponent) {
        write!(out, "{value}")
    } else {
        write!(out, "{mantissa}e{exponent:+03}")
    };
}

pub fn text_writer<'a>(array: &'a dyn Array, ty: &'a SqlType, zone: Zone) -> Writer<'a> {
    match ty {
        SqlType::Char(Some(length)) => {
            let texts = array.as_string_view();
            writer(move |row, out| {
                out.extend_from_slice(texts.value(row).as_bytes());
                out.extend(std::iter::repeat_n(
                    b' ',
                    (*length as usize).saturating_sub(texts.value(row).chars().count()),
                ));
            })
        }
        SqlType::Unknown
        | SqlType::Text
        | SqlType::Varchar(_)
        | SqlType::Char(None)
        | SqlType::Name
        | SqlType::Json
        | SqlType::Jsonb
        | SqlType::Void
        | SqlType::Flag => {
            let texts = array.as_string_view();
            writer(|row, out| out.extend_from_slice(texts.value(row).as_bytes()))
        }
        SqlType::Bool => writer(|row, out| out.push(if array.as_boolean().value(row) { b't' } else { b'f' })),
        SqlType::Int2 => integers::<Int16Type>(array),
        SqlType::Int4 => integers::<Int32Type>(array),
        SqlType::Int8 | SqlType::Oid | SqlType::Object(_) => integers::<Int64Type>(array),
        SqlType::Numeric(n) if n.is_wide() => {
            let values = values::<Decimal256Type>(array);
            writer(move |row, out| numeric_text::write_wide(values[row], *n, out))
        }
        SqlType::Numeric(n) => {
            let values = values::<Decimal128Type>(array);
            writer(move |row, out| numeric_text::write(values[row], *n, out))
        }
        SqlType::Float4 => writer(|row, out| float(values::<Float32Type>(array)[row], 6, out)),
        SqlType::Float8 => writer(|row, out| float(values::<Float64Type>(array)[row], 15, out)),
        SqlType::Date => {
            let values = values::<Date32Type>(array);
            Box::new(|row, out| format::date(values[row], out))
        }
        SqlType::Time => writer(|row, out| format::time(values::<Time64MicrosecondType>(array)[row], out)),
        SqlType::Timestamp | SqlType::Timestamptz => {
            let values = values::<TimestampMicrosecondType>(array);
            let zone = (*ty == SqlType::Timestamptz).then_some(zone);
            Box::new(move |row, out| format::timestamp(values[row], zone, out))
        }
        SqlType::Interval => writer(|row, out| interval::write(values::<IntervalMonthDayNanoType>(array)[row], out)),
        SqlType::Bytea | SqlType::FixedBytes(_) => writer(|row, out| {
            let nibbles = array.as_binary::<i32>().value(row).iter().flat_map(|byte| [byte >> 4, byte & 15]);
            out.extend(b"\\x".iter().copied().chain(nibbles.map(|nibble| b"0123456789abcdef"[usize::from(nibble)])));
        }),
        SqlType::Uuid => writer(|row, out| {
            let uuid = uuid::Uuid::from_slice(array.as_fixed_size_binary().value(row)).unwrap_or_default();
            out.extend_from_slice(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes());
        }),
        SqlType::Array(element) => array_writer(array, element, zone),
        SqlType::Vector(kind) => {
            let lists = array.as_list::<i32>();
            let write = text_writer(lists.values(), kind.element(), zone);
            Box::new(move |row, out| {
                span(lists.value_offsets(), row).enumerate().try_for_each(|(count, item)| {
                    out.extend((count > 0).then_some(b' '));
                    write(item, out)
                })
            })
        }
        SqlType::Struct(fields) => record_writer(array, fields, zone),
        SqlType::Map(..) => json_writer(array, ty, zone),
    }
}

/// Writes `open`, the items with commas between them, and `close`.
fn enclosed<T>(
    [open, close]: &[u8; 2],
    items: impl Iterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(*open);
    for (position, item) in items.enumerate() {
        out.extend((position > 0).then_some(b','));
        write(item, out)?;
    }
    out.push(*close);
    Ok(())
}

/// Quotes what was written from `start` on, if it is empty or has a blank or one of `special`.
fn quote_from(start: usize, out: &mut Vec<u8>, special: &[u8], force: bool, escape: fn(u8) -> u8) {
    let text = &out[start..];
    if force || text.is_empty() || text.iter().any(|byte| byte.is_ascii_whitespace() || special.contains(byte)) {
        let text = out.split_off(start);
        out.push(b'"');
        for byte in text {
            out.extend(matches!(byte, b'"' | b'\\').then(|| escape(byte)).into_iter().chain([byte]));
        }
        out.push(b'"');
    }
}

fn span(offsets: &[i32], row: usize) -> std::ops::Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn array_writer<'a>(array: &'a dyn Array, element: &'a SqlType, zone: Zone) -> Writer<'a> {
    let lists = array.as_list::<i32>();
    let write = text_writer(lists.values(), element, zone);
    Box::new(move |row, out| {
        enclosed(b"{}", span(lists.value_offsets(), row), out, |item, out| {
            let start = out.len();
            if lists.values().is_null(item) {
                out.extend_from_slice(b"NULL");
                return Ok(());
            }
            write(item, out)?;
            if !matches!(element, SqlType::Array(_)) {
                quote_from(start, out, b"{},\"\\", out[start..].eq_ignore_ascii_case(b"null"), |_| b'\\');
            }
            Ok(())
        })
    })
}

fn record_writer<'a>(array: &'a dyn Array, fields: &'a [(String, SqlType)], zone: Zone) -> Writer<'a> {
    let columns = array.as_struct().columns().iter().zip(fields);
    let columns: Vec<_> = columns.map(|(column, (_, ty))| (column, text_writer(column, ty, zone))).collect();
    Box::new(move |row, out| {
        enclosed(b"()", columns.iter(), out, |(column, write), out| {
            let start = out.len();
            if column.is_valid(row) {
                write(row, out)?;
                quote_from(start, out, b"(),\"\\", false, |byte| byte);
            }
            Ok(())
        })
    })
}

fn json_string(text: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(serde_json::Value::from(String::from_utf8_lossy(text)).to_string().as_bytes());
}

/// Unlike the other writers, this one also writes NULLs.
pub fn json_writer<'a>(array: &'a dyn Array, ty: &'a SqlType, zone: Zone) -> Writer<'a> {
    json_in_style(array, ty, zone, false)
}

/// As [`json_writer`], but with times as ISO 8601 has them, as `to_json` does.
pub fn to_json_writer<'a>(array: &'a dyn Array, ty: &'a SqlType, zone: Zone) -> Writer<'a> {
    json_in_style(array, ty, zone, true)
}

fn json_in_style<'a>(array: &'a dyn Array, ty: &'a SqlType, zone: Zone, has_iso_times: bool) -> Writer<'a> {
    let json_writer = move |array, ty, zone| json_in_style(array, ty, zone, has_iso_times);
    let write: Writer = match ty {
        SqlType::Json | SqlType::Jsonb => text_writer(array, ty, zone),
        SqlType::Timestamp | SqlType::Timestamptz if has_iso_times => {
            let write = text_writer(array, ty, zone);
            Box::new(move |row, out| {
                let text = text_of(&write, row)?.replacen(' ', "T", 1);
                let (time, era) = text.split_at(text.find(' ').unwrap_or(text.len()));
                let minutes = if time[..time.len() - 2].ends_with(['+', '-']) { ":00" } else { "" };
                out.extend_from_slice(format!("\"{time}{minutes}{era}\"").as_bytes());
                Ok(())
            })
        }
        SqlType::Bool => {
            writer(|row, out| out.extend_from_slice(if array.as_boolean().value(row) { b"true" } else { b"false" }))
        }
        SqlType::Array(element) => {
            let lists = array.as_list::<i32>();
            let write = json_writer(lists.values(), element, zone);
            Box::new(move |row, out| enclosed(b"[]", span(lists.value_offsets(), row), out, &write))
        }
        SqlType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().zip(fields);
            let columns: Vec<_> = columns.map(|(column, (name, ty))| (name, json_writer(column, ty, zone))).collect();
            Box::new(move |row, out| {
                enclosed(b"{}", columns.iter(), out, |(name, write), out| {
                    json_string(name.as_bytes(), out);
                    out.push(b':');
                    write(row, out)
                })
            })
        }
        SqlType::Map(key, value) => {
            let maps = array.as_map();
            let write_key = text_writer(maps.keys(), key, zone);
            let write_value = json_writer(maps.values(), value, zone);
            Box::new(move |row, out| {
                enclosed(b"{}", span(maps.value_offsets(), row), out, |entry, out| {
                    let mut key = Vec::new();
                    write_key(entry, &mut key)?;
                    json_string(&key, out);
                    out.push(b':');
                    write_value(entry, out)
                })
            })
        }
        _ => {
            let write = text_writer(array, ty, zone);
            Box::new(move |row, out| {
                let start = out.len();
                write(row, out)?;
                // NaN and the infinities are not JSON numbers.
                if !(ty.is_number() && out.last().is_some_and(u8::is_ascii_digit)) {
                    json_string(&out.split_off(start), out);
                }
                Ok(())
            })
        }
    };
    Box::new(move |row, out| {
        if array.is_valid(row) {
            return write(row, out);
        }
        out.extend_from_slice(b"null");
        Ok(())
    })
}

/// The text of one value.
pub fn text_of(write: &Writer, row: usize) -> Result<String> {
    let mut bytes = Vec::new();
    write(row, &mut bytes)?;
    Ok(String::from_utf8(bytes).unwrap_or_default())
}
