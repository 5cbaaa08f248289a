//! Functions of regular expressions.

use arrow::datatypes::Int32Type;
use tarn_common::Result;
use tarn_common::error::fail;

use super::text::append;
use super::{Call, Resolved};
use crate::SqlType::{self, Bool, Int4, Text};
use crate::function::Properties;
use crate::kernel::{self, lists, text_lists};
use crate::pattern::{Flags, Groups, Regexes, similar_as_regex};

/// How many matches to take, and the other flags. They are the argument at `position`.
fn flags(call: &Call, position: usize, may_be_global: bool) -> Result<(usize, Flags)> {
    let letters = if call.arguments.len() > position { call.constant_text(position, "")? } else { String::new() };
    let mut flags = Flags::default();
    for letter in letters.chars() {
        match letter {
            'g' if may_be_global => {}
            'g' => fail!(INVALID_PARAMETER, "{}() does not support the \"global\" option", call.name),
            _ if flags.set(letter)? => {}
            _ => fail!(INVALID_PARAMETER, "invalid regular expression option: \"{letter}\""),
        }
    }
    Ok((if letters.contains('g') { usize::MAX } else { 1 }, flags))
}

/// The groups, or the whole match if there are none.
fn shown(text: &str, groups: &Groups) -> Vec<Option<String>> {
    groups.iter().skip((groups.len() > 1).into()).map(|group| Some(text[group.clone()?].to_owned())).collect()
}

pub(super) fn resolve(call: &Call) -> Resolved {
    if !call.arguments.iter().all(|argument| argument.ty.is_text() || argument.ty == SqlType::Unknown) {
        return Ok(None);
    }
    match call.name {
        "regexp_replace" => call.choosing(&[(3, "")], with_constant_flags),
        "substring" => with_constant_flags(&call.declared(Properties::UNKNOWN.converting())),
        name if name.starts_with("regexp_") => call.choosing(&[(2, "")], with_constant_flags),
        _ => Ok(None),
    }
}

fn with_constant_flags(call: &Call) -> Resolved {
    let texts = |required, most: usize| call.leading(required, &[const { Text }; 4][..most]).to_vec();
    match call.name {
        "regexp_like" => {
            let (_, flags) = flags(call, 2, false)?;
            call.kernel(&texts(2, 3), Bool, move |a| {
                let texts = a.strings(0)?;
                let mut regexes = Regexes::new(a, flags)?;
                a.build_bool(|row| Ok(regexes.get(row)?.is_match(texts.value(row))))
            })
        }
        "regexp_count" => call.kernel(&texts(2, 2), Int4, |a| {
            let texts = a.strings(0)?;
            let mut regexes = Regexes::new(a, Flags::default())?;
            a.build::<Int32Type>(|row| {
                regexes.get(row)?.matches(texts.value(row), false).map(|found| found.map(|_| 1)).sum()
            })
        }),
        "substring" if call.arguments.len() == 3 => similar_substring(call),
        "substring" | "regexp_substr" => {
            let takes_group = call.name == "substring";
            call.kernel(&texts(2, 2), Text, move |a| {
                let texts = a.strings(0)?;
                let mut regexes = Regexes::new(a, Flags::default())?;
                a.build_optional_text(|row| {
                    let found = regexes.get(row)?.matches(texts.value(row), takes_group).next().transpose()?;
                    let part = found.and_then(|groups| groups[usize::from(groups.len() > 1)].clone());
                    Ok(part.map(|part| texts.value(row)[part].into()))
                })
            })
        }
        "regexp_match" => {
            let (_, flags) = flags(call, 2, false)?;
            call.kernel(&texts(2, 3), SqlType::array_of(Text), move |a| {
                let texts = a.strings(0)?;
                let mut regexes = Regexes::new(a, flags)?;
                text_lists(a, |row| {
                    let found = regexes.get(row)?.matches(texts.value(row), true).next().transpose()?;
                    Ok(found.map(|groups| shown(texts.value(row), &groups)))
                })
            })
        }
        "regexp_matches" => {
            let (most, flags) = flags(call, 2, true)?;
            call.kernel(&texts(2, 3), SqlType::array_of(SqlType::array_of(Text)), move |a| {
                let texts = a.strings(0)?;
                let mut regexes = Regexes::new(a, flags)?;
                let rows = a.each(|row| {
                    let found = regexes.get(row)?.matches(texts.value(row), true).take(most);
                    found
                        .map(|groups| Ok(Some(shown(texts.value(row), &groups?))))
                        .collect::<Result<Vec<_>>>()
                        .map(Some)
                });
                lists(rows?, |found| {
                    lists(found, |texts| Ok(std::sync::Arc::new(arrow::array::StringViewArray::from(texts))))
                })
            })
        }
        "regexp_split_to_array" | "regexp_split_to_table" => {
            let (_, flags) = flags(call, 2, false)?;
            call.kernel(&texts(2, 3), SqlType::array_of(Text), move |a| {
                let texts = a.strings(0)?;
                let mut regexes = Regexes::new(a, flags)?;
                text_lists(a, |row| {
                    let text = texts.value(row);
                    let mut pieces = Vec::new();
                    let mut start = 0;
                    for groups in regexes.get(row)?.matches(text, false) {
                        let found = groups?[0].clone().unwrap_or_default();
                        // An empty match splits nothing off at either end, or straight after another.
                        if found.start < text.len() && found.end > start {
                            pieces.push(Some(text[std::mem::replace(&mut start, found.end)..found.start].to_owned()));
                        }
                    }
                    Ok(Some(pieces.into_iter().chain([Some(text[start..].to_owned())]).collect()))
                })
            })
        }
        "regexp_replace" => {
            let (most, flags) = flags(call, 3, true)?;
            call.kernel(&texts(3, 4), Text, move |a| {
                let texts = a.strings(0)?;
                let replacements = a.strings(2)?;
                let mut regexes = Regexes::new(a, flags)?;
                a.build_text(|row, out| {
                    let text = texts.value(row);
                    let replacement = replacements.value(row);
                    let mut start = 0;
                    for groups in regexes.get(row)?.matches(text, replacement.contains('\\')).take(most) {
                        let groups = groups?;
                        let found = groups[0].clone().unwrap_or_default();
                        append(out, &text[std::mem::replace(&mut start, found.end)..found.start], 1)?;
                        replace(replacement, text, &groups, out)?;
                    }
                    append(out, &text[start..], 1)
                })
            })
        }
        _ => Ok(None),
    }
}

/// `substring(text SIMILAR pattern ESCAPE escape)`.
fn similar_substring(call: &Call) -> Resolved {
    let Some(arguments) = call.matching(&[Text, Text, Text])? else { return Ok(None) };
    let regex =
        kernel::call(call.variant("pattern").function(Properties::STRICT), Text, arguments[1..].to_vec(), |a| {
            let (patterns, escapes) = (a.strings(0)?, a.strings(1)?);
            a.build_text(|row, out| match escapes.value(row) {
                escape if escape.chars().count() <= 1 => {
                    similar_as_regex(patterns.value(row), escape.chars().next(), out)
                }
                _ => fail!(INVALID_ESCAPE, "invalid escape string: it must be empty or one character"),
            })
        });
    with_constant_flags(&call.on(vec![arguments[0].clone(), regex]))
}

fn replace(mut replacement: &str, text: &str, groups: &Groups, out: &mut String) -> Result<()> {
    let group = |number: u8| groups.get(usize::from(number)).cloned().flatten().map_or("", |part| &text[part]);
    while let Some((plain, after)) = replacement.split_once('\\') {
        let (piece, used) = match after.as_bytes().first() {
            Some(digit @ b'1'..=b'9') => (group(digit - b'0'), 1),
            Some(b'&') => (group(0), 1),
            next => ("\\", usize::from(next == Some(&b'\\'))),
        };
        append(out, plain, 1).and_then(|()| append(out, piece, 1))?;
        replacement = &after[used..];
    }
    append(out, replacement, 1)
}
