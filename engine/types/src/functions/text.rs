//! Functions of text.

use std::sync::Arc;

use arrow::array::{Array, StringViewBuilder};
use arrow::datatypes::Int32Type;
use datafusion::functions::{crypto, string, unicode};
use tarn_common::error::fail;
use tarn_common::memory::{check_room_for, check_stopped};
use tarn_common::{Result, words};

use super::{Call, Resolved, integer_at, text_at, text_value};
use crate::SqlType::{self, Bool, Int4, Int8, Text};
use crate::arithmetic::{self, Operation};
use crate::cast::print;
use crate::function::{Failure, Identity, Properties};
use crate::kernel::{Arguments, Watch, call as kernel, text_lists};
use crate::{Typed, quote_name};

/// PostgreSQL's limit on one value.
const LONGEST_TEXT_BYTES: usize = 1 << 30;
const LARGE_TEXT_BYTES: usize = 1 << 20;
const SHORT_PADDING: i128 = 256;

const PLAIN: Properties = Properties::TOTAL.converting();
const SWELLING: Properties = Properties { may_swell: true, ..Properties::STRICT.converting() };

/// `left || right`
pub fn join_texts(left: Typed, right: Typed) -> Typed {
    kernel(Identity::JoinTexts.with(PLAIN), Text, [left, right], |a| {
        let (left, right) = (a.strings(0)?, a.strings(1)?);
        a.build_text(|row, out| {
            out.extend([left.value(row), right.value(row)]);
            Ok(())
        })
    })
}

pub(super) fn resolve(call: &Call) -> Resolved {
    let texts = |required| call.leading(required, &[Text, Text]);
    match call.name {
        "length" | "char_length" | "character_length" => call.borrowed(unicode::character_length(), &[Text], Int4),
        "octet_length" if let [padded @ Typed { ty: SqlType::Char(_), .. }] = call.arguments.as_slice() => {
            super::call(call.context, call.name, vec![print(call.context, padded.clone())?]).map(Some)
        }
        "octet_length" => call.borrowed(string::octet_length(), &[Text], Int4),
        "lower" => call
            .declared(PLAIN)
            .kernel(&[Text], Text, |a| recased(a, str::make_ascii_lowercase, |c| c.to_lowercase().next())),
        "upper" => call.declared(PLAIN).kernel(&[Text], Text, |a| {
            recased(a, str::make_ascii_uppercase, |c| c.to_uppercase().next().filter(|_| c.to_uppercase().len() == 1))
        }),
        "initcap" => call.borrowed(unicode::initcap(), &[Text], Text),
        "reverse" => call.borrowed(unicode::reverse(), &[Text], Text),
        "ascii" => call.borrowed(string::ascii(), &[Text], Int4),
        "chr" => call.by_row(&[Int4], Text, |v| {
            match u32::try_from(integer_at(v, 0)).ok().filter(|code| *code != 0).and_then(char::from_u32) {
                Some(c) => text_value(Some(c.into())),
                None => fail!(INVALID_PARAMETER, "requested character is not valid"),
            }
        }),
        "btrim" => call.borrowed(string::btrim(), texts(1), Text),
        "ltrim" => call.borrowed(string::ltrim(), texts(1), Text),
        "rtrim" => call.borrowed(string::rtrim(), texts(1), Text),
        "strpos" => call.borrowed(unicode::strpos(), texts(2), Int4),
        "starts_with" => call.borrowed(string::starts_with(), texts(2), Bool),
        "left" => call.borrowed(unicode::left(), &[Text, Int8], Text),
        "right" => call.borrowed(unicode::right(), &[Text, Int8], Text),
        "translate" => call.borrowed(unicode::translate(), &[Text, Text, Text], Text),
        "split_part" => call.borrowed(string::split_part(), &[Text, Text, Int8], Text),
        "overlay" => {
            call.borrowed(datafusion::functions::core::overlay(), call.leading(3, &[Text, Text, Int8, Int8]), Text)
        }
        "md5" => call.borrowed(crypto::md5(), &[Text], Text),
        "bit_length" if call.arguments.len() == 1 => {
            let bytes = super::call(call.context, "octet_length", call.arguments.clone())?;
            arithmetic::apply(call.context, Operation::Multiply, bytes, Typed::int4(8)).map(Some)
        }
        "to_hex" if call.matching(&[Int4])?.is_some() => {
            call.by_row(&[Int4], Text, |v| text_value(Some(format!("{:x}", integer_at(v, 0) as i32))))
        }
        "to_hex" => call.by_row(&[Int8], Text, |v| text_value(Some(format!("{:x}", integer_at(v, 0))))),
        "parse_ident" => call.kernel(&[Text], SqlType::array_of(Text), |a| {
            let texts = a.strings(0)?;
            text_lists(a, |row| {
                match words::split_names(texts.value(row), '.')
                    .filter(|names| names.iter().all(|name| !name.is_empty()))
                {
                    Some(names) => Ok(Some(names.into_iter().map(Some).collect())),
                    None => fail!(INVALID_PARAMETER, "string is not a valid identifier: \"{}\"", texts.value(row)),
                }
            })
        }),
        "replace" => call.declared(Properties::TOTAL).kernel(&[Text, Text, Text], Text, |a| {
            let (texts, old, new) = (a.strings(0)?, a.strings(1)?, a.strings(2)?);
            a.build_text(|row, out| match old.value(row) {
                "" => append(out, texts.value(row), 1),
                old => texts.value(row).split(old).enumerate().try_for_each(|(position, piece)| {
                    append(out, new.value(row), position.min(1)).and_then(|()| append(out, piece, 1))
                }),
            })
        }),
        "repeat" => call.declared(SWELLING).kernel(&[Text, Int4], Text, |a| {
            let texts = a.strings(0)?;
            let counts = a.values::<Int32Type>(1)?;
            a.build_text(|row, out| append(out, texts.value(row), counts[row].max(0) as usize))
        }),
        "lpad" | "rpad" => {
            let on_left = call.name == "lpad";
            let is_short =
                call.arguments.get(1).and_then(Typed::literal_integer).is_some_and(|own| own <= SHORT_PADDING);
            call.declared(Properties { may_swell: !is_short, ..SWELLING }).kernel(
                call.leading(2, &[Text, Int4, Text]),
                Text,
                move |a| pad(a, on_left),
            )
        }
        "substr" | "substring" => {
            let has_valid_length = call.arguments.get(2).is_none_or(|length| length.literal_integer() >= Some(0));
            let call = call.declared(if has_valid_length { PLAIN } else { PLAIN.failing(Failure::Any) });
            call.kernel(call.leading(2, &[Text, Int4, Int4]), Text, substring)
        }
        "concat" | "concat_ws" if !call.arguments.is_empty() => {
            let texts = call
                .arguments
                .iter()
                .map(|argument| print(call.context, argument.clone()))
                .collect::<Result<Vec<_>>>()?;
            let has_separator = call.name == "concat_ws";
            Ok(Some(kernel(call.function(Properties::INFALLIBLE.converting()), Text, texts, move |a| {
                concat(a, has_separator)
            })))
        }
        "quote_ident" => call.declared(PLAIN).by_row(&[Text], Text, |v| text_value(Some(quote_name(text_at(v, 0))))),
        _ => Ok(None),
    }
}

pub(super) fn append(out: &mut String, text: &str, times: usize) -> Result<()> {
    let start = out.len();
    let end = start.saturating_add(text.len().saturating_mul(times));
    if end >= LONGEST_TEXT_BYTES {
        fail!(LIMIT_EXCEEDED, "requested length too large");
    }
    if end == start {
        return Ok(());
    }
    if end > out.capacity() && end > LARGE_TEXT_BYTES {
        // It will be copied into its column.
        check_room_for(2 * end)?;
    }
    out.reserve(end - start);
    out.push_str(text);
    let longest_copy = LARGE_TEXT_BYTES.next_multiple_of(text.len());
    while out.len() < end {
        let copied = (out.len() - start).min(end - out.len()).min(longest_copy);
        if copied == longest_copy {
            check_stopped()?;
        }
        out.extend_from_within(start..start + copied);
    }
    Ok(())
}

/// Each character stays one character, so `ß` has no upper case.
fn recased(a: &Arguments, ascii: fn(&mut str), other: fn(char) -> Option<char>) -> Result<arrow::array::ArrayRef> {
    let texts = a.strings(0)?;
    a.build_text(|row, out| {
        let mut rest = texts.value(row);
        while !rest.is_ascii() {
            let (plain, others) = rest.split_at(rest.bytes().take_while(u8::is_ascii).count());
            let mut others = others.chars();
            out.push_str(plain);
            out.extend(others.next().map(|c| other(c).unwrap_or(c)));
            rest = others.as_str();
        }
        out.push_str(rest);
        ascii(out);
        Ok(())
    })
}

/// Splits after `count` characters, or at the end.
fn split_chars(text: &str, count: usize) -> (&str, &str) {
    text.split_at(text.char_indices().nth(count).map_or(text.len(), |(at, _)| at))
}

fn substring(a: &Arguments) -> Result<arrow::array::ArrayRef> {
    let texts = a.strings(0)?;
    let starts = a.values::<Int32Type>(1)?;
    let lengths = (a.len() > 2).then(|| a.values::<Int32Type>(2)).transpose()?;
    a.build_text(|row, out| {
        let skipped = i64::from(starts[row]) - 1;
        let rest = split_chars(texts.value(row), skipped.max(0) as usize).1;
        out.push_str(match lengths.as_ref().map(|lengths| lengths[row]) {
            None => rest,
            Some(..0) => fail!(SUBSTRING_ERROR, "negative substring length not allowed"),
            Some(length) => split_chars(rest, (i64::from(length) + skipped.min(0)).max(0) as usize).0,
        });
        Ok(())
    })
}

fn pad(a: &Arguments, on_left: bool) -> Result<arrow::array::ArrayRef> {
    let texts = a.strings(0)?;
    let widths = a.values::<Int32Type>(1)?;
    let fills = (a.len() > 2).then(|| a.strings(2)).transpose()?;
    a.build_text(|row, out| {
        let width = widths[row].max(0) as usize;
        let fill = fills.as_ref().map_or(" ", |fills| fills.value(row));
        let text = split_chars(texts.value(row), width).0;
        let missing = width - text.chars().count();
        let fill_width = fill.chars().count().max(1);
        append(out, text, (!on_left).into())?;
        append(out, fill, missing / fill_width)?;
        append(out, split_chars(fill, missing % fill_width).0, 1)?;
        append(out, text, on_left.into())
    })
}

fn concat(a: &Arguments, has_separator: bool) -> Result<arrow::array::ArrayRef> {
    let columns = (0..a.len()).map(|position| a.strings(position)).collect::<Result<Vec<_>>>()?;
    let mut watch = Watch::default();
    let mut joined = StringViewBuilder::with_capacity(a.rows);
    let mut text = String::new();
    for row in 0..a.rows {
        let mut values = columns.iter().map(|column| column.is_valid(row).then(|| column.value(row)));
        let Some(separator) = (if has_separator { values.next().flatten() } else { Some("") }) else {
            joined.append_null();
            continue;
        };
        text.clear();
        for (number, value) in values.flatten().enumerate() {
            watch.note(value.len() + separator.len())?;
            text.push_str(if number > 0 { separator } else { "" });
            text.push_str(value);
        }
        joined.try_append_value(&text)?;
    }
    Ok(Arc::new(joined.finish()))
}
