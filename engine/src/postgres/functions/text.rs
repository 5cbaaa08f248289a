//! Functions of text and bytes.

use std::sync::Arc;

use arrow::array::{Array, AsArray, StringViewArray};
use arrow::datatypes::Int32Type;
use datafusion::functions::{crypto, encoding, string, unicode};

use super::{Call, Resolved, text_at, text_value};
use crate::Result;
use crate::error::{fail, unsupported};
use crate::postgres::SqlType::{self, Bool, Bytea, Int4, Int8, Text};
use crate::postgres::cast::print;
use crate::postgres::kernel::{Arguments, call as kernel};
use crate::postgres::pattern::{Regexes, regex_match};
use crate::postgres::quote_name;

/// PostgreSQL's limit on one value.
const LONGEST_TEXT_BYTES: usize = 1 << 30;

pub(super) fn resolve(call: &Call) -> Resolved {
    let is_bytes = call.arguments.first().is_some_and(|first| first.ty.unconstrained() == Bytea);
    let texts = |required| call.leading(required, &[Text, Text]);
    match call.name {
        "length" | "octet_length" if is_bytes => call.kernel(&[Bytea], Int4, |a| {
            let values = a.array(0)?;
            a.build::<Int32Type>(|row| Ok(values.as_binary::<i32>().value_length(row)))
        }),
        "length" | "char_length" | "character_length" => call.borrowed(unicode::character_length(), &[Text], Int4),
        "octet_length" => call.borrowed(string::octet_length(), &[Text], Int4),
        "lower" => call.borrowed(string::lower(), &[Text], Text),
        "upper" => call.borrowed(string::upper(), &[Text], Text),
        "initcap" => call.borrowed(unicode::initcap(), &[Text], Text),
        "reverse" => call.borrowed(unicode::reverse(), &[Text], Text),
        "ascii" => call.borrowed(string::ascii(), &[Text], Int4),
        "chr" => call.by_row(&[Int4], Text, |v| {
            match u32::try_from(super::integer_at(v, 0)).ok().filter(|code| *code != 0).and_then(char::from_u32) {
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
        "md5" => call.borrowed(crypto::md5(), &[if is_bytes { Bytea } else { Text }], Text),
        "sha256" => call.borrowed(crypto::sha256(), &[Bytea], Bytea),
        "encode" | "decode" if call.arguments.len() == 2 => match (call.name, call.constant_text(1, "hex")?.as_str()) {
            ("encode", "hex") => call.borrowed(encoding::encode(), &[Bytea, Text], Text),
            ("decode", "hex") => call.borrowed(encoding::decode(), &[Text, Text], Bytea),
            (name, format) => Err(unsupported(format!("{name} with the format '{format}'"))),
        },
        "replace" => call.kernel(&[Text, Text, Text], Text, |a| {
            let (texts, old, new) = (a.strings(0)?, a.strings(1)?, a.strings(2)?);
            a.build_text(|row, out| match old.value(row) {
                "" => append(out, texts.value(row), 1),
                old => texts.value(row).split(old).enumerate().try_for_each(|(position, piece)| {
                    append(out, new.value(row), position.min(1)).and_then(|()| append(out, piece, 1))
                }),
            })
        }),
        "repeat" => call.kernel(&[Text, Int4], Text, |a| {
            let (texts, counts) = (a.strings(0)?, a.values::<Int32Type>(1)?);
            a.build_text(|row, out| append(out, texts.value(row), counts[row].max(0) as usize))
        }),
        "lpad" | "rpad" => {
            let on_left = call.name == "lpad";
            call.kernel(call.leading(2, &[Text, Int4, Text]), Text, move |a| pad(a, on_left))
        }
        "substring" if call.arguments.len() == 2 && call.matching(texts(2))?.is_some() => {
            call.kernel(texts(2), Text, first_match)
        }
        "substr" | "substring" => call.kernel(call.leading(2, &[Text, Int4, Int4]), Text, substring),
        "concat" | "concat_ws" if !call.arguments.is_empty() => {
            let texts = call
                .arguments
                .iter()
                .map(|argument| print(call.context, argument.clone()))
                .collect::<Result<Vec<_>>>()?;
            let has_separator = call.name == "concat_ws";
            Ok(Some(kernel(call.name, Text, texts, move |a| concat(a, has_separator))))
        }
        "quote_ident" => call.by_row(&[Text], Text, |v| text_value(Some(quote_name(text_at(v, 0))))),
        "regexp_like" => Ok(call.matching(texts(2))?.map(|a| regex_match(a[0].clone(), a[1].clone(), false))),
        "regexp_replace" if call.arguments.len() >= 3 => regexp_replace(call),
        _ => Ok(None),
    }
}

fn append(out: &mut String, text: &str, times: usize) -> Result<()> {
    if out.len().saturating_add(text.len().saturating_mul(times)) >= LONGEST_TEXT_BYTES {
        fail!(LIMIT_EXCEEDED, "requested length too large");
    }
    out.extend(std::iter::repeat_n(text, if text.is_empty() { 0 } else { times }));
    Ok(())
}

/// Splits after `count` characters, or at the end.
fn split_chars(text: &str, count: usize) -> (&str, &str) {
    text.split_at(text.char_indices().nth(count).map_or(text.len(), |(at, _)| at))
}

fn substring(a: &Arguments) -> Result<arrow::array::ArrayRef> {
    let (texts, starts) = (a.strings(0)?, a.values::<Int32Type>(1)?);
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
    let (texts, widths, fills) =
        (a.strings(0)?, a.values::<Int32Type>(1)?, (a.len() > 2).then(|| a.strings(2)).transpose()?);
    a.build_text(|row, out| {
        let (width, fill) = (widths[row].max(0) as usize, fills.as_ref().map_or(" ", |fills| fills.value(row)));
        let text = split_chars(texts.value(row), width).0;
        let (missing, fill_width) = (width - text.chars().count(), fill.chars().count().max(1));
        append(out, text, (!on_left).into())?;
        append(out, fill, missing / fill_width)?;
        append(out, split_chars(fill, missing % fill_width).0, 1)?;
        append(out, text, on_left.into())
    })
}

fn concat(a: &Arguments, has_separator: bool) -> Result<arrow::array::ArrayRef> {
    let columns = (0..a.len()).map(|position| a.strings(position)).collect::<Result<Vec<_>>>()?;
    let rows = (0..a.rows).map(|row| {
        let mut values = columns.iter().map(|column| column.is_valid(row).then(|| column.value(row)));
        let separator = if has_separator { values.next()?? } else { "" };
        Some(values.flatten().collect::<Vec<_>>().join(separator))
    });
    Ok(Arc::new(rows.collect::<StringViewArray>()))
}

/// What the first group matched, or the whole match if there are no groups.
fn first_match(a: &Arguments) -> Result<arrow::array::ArrayRef> {
    let (texts, nulls, mut regexes) = (a.strings(0)?, a.nulls(), Regexes::new(a, false)?);
    let rows = (0..a.rows).map(|row| {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(None);
        }
        let found = regexes.get(row)?.captures(texts.value(row));
        Ok(found.and_then(|groups| groups.get((groups.len() > 1).into())).map(|part| part.as_str()))
    });
    Ok(Arc::new(rows.collect::<Result<StringViewArray>>()?))
}

fn regexp_replace(call: &Call) -> Resolved {
    let flags = if call.arguments.len() == 4 { call.constant_text(3, "")? } else { String::new() };
    if let Some(flag) = flags.chars().find(|flag| !"gi".contains(*flag)) {
        return Err(unsupported(format!("the regular expression flag '{flag}'")));
    }
    let (most, ignore_case) = (if flags.contains('g') { 0 } else { 1 }, flags.contains('i'));
    call.kernel(call.leading(3, &[const { SqlType::Text }; 4]), Text, move |a| {
        let (texts, replacements, mut regexes) = (a.strings(0)?, a.strings(2)?, Regexes::new(a, ignore_case)?);
        a.build_text(|row, out| {
            append(out, &regexes.get(row)?.replacen(texts.value(row), most, template(replacements.value(row))), 1)
        })
    })
}

/// A replacement in the regex crate's spelling, where `$` is special instead of the backslash.
fn template(replacement: &str) -> String {
    let (mut chars, mut template) = (replacement.chars().peekable(), String::new());
    while let Some(c) = chars.next() {
        match (c, chars.next_if(|next| c == '\\' && matches!(next, '1'..='9' | '&' | '\\'))) {
            (_, Some('&')) => template.push_str("${0}"),
            (_, Some(group @ '1'..='9')) => template.extend(['$', '{', group, '}']),
            ('$', _) => template.push_str("$$"),
            _ => template.push(c),
        }
    }
    template
}
