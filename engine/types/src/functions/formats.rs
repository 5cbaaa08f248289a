//! `to_char`, `format` and their kin: text by a template.

use arrow::array::{Array, AsArray};
use arrow::datatypes::*;
use tarn_common::Result;
use tarn_common::error::fail;

use super::{Call, Resolved};
use crate::SqlType::{self, Date, Float4, Float8, Int2, Int4, Int8, Interval, Text, Time, Timestamp, Timestamptz};
use crate::cast::{cast, print, printed};
use crate::datetime::{SECOND, WrittenZone, Zone, checked_timestamp, interval};
use crate::function::Properties;
use crate::kernel::call as kernel;
use crate::quote_name;
use crate::template::{DateTemplate, Number, NumberTemplate};

/// The parsed template of each row, parsed again only when its text changes.
fn cached<'a, T>(
    last: &'a mut Option<(String, T)>,
    text: &str,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<&'a T> {
    let kept = last.take().filter(|(own, _)| own == text);
    Ok(&last.insert(kept.map_or_else(|| parse(text).map(|parsed| (text.to_owned(), parsed)), Ok)?).1)
}

fn date_template(text: &str) -> Result<DateTemplate> {
    Ok(DateTemplate::parse(text))
}

fn offset_of(abbreviation: &str, session: Zone) -> Option<i32> {
    if let Zone::Fixed(seconds) = WrittenZone::abbreviated(abbreviation, session)?.zone() {
        Some(seconds)
    } else {
        None
    }
}

fn quote_literal(text: &str) -> String {
    format!("{}'{}'", if text.contains('\\') { "E" } else { "" }, text.replace('\'', "''").replace('\\', "\\\\"))
}

pub(super) fn resolve(call: &Call) -> Resolved {
    let context = call.context;
    let zone = call.context.zone;
    let offset_of = move |abbreviation: &str| offset_of(abbreviation, zone);
    match (call.name, call.arguments.as_slice()) {
        ("to_char", [value, _]) if value.ty.is_number() => {
            number_to_char(call, if value.ty == Int2 { Int4 } else { value.ty.clone() })
        }
        ("to_char", [value, _]) if value.ty.is_instant() || matches!(value.ty, Time | Interval) => {
            time_to_char(call, if value.ty == Date { Timestamptz } else { value.ty.clone() })
        }
        ("to_date", _) => call.kernel(&[Text, Text], Date, move |a| {
            let texts = a.strings(0)?;
            let templates = a.strings(1)?;
            let mut last = None;
            a.build::<Date32Type>(|row| {
                cached(&mut last, templates.value(row), date_template)?.read_date(texts.value(row), &offset_of)
            })
        }),
        ("to_timestamp", [_, _]) => call.kernel(&[Text, Text], Timestamptz, move |a| {
            let texts = a.strings(0)?;
            let templates = a.strings(1)?;
            let mut last = None;
            a.build::<TimestampMicrosecondType>(|row| {
                match cached(&mut last, templates.value(row), date_template)?
                    .read_timestamp(texts.value(row), &offset_of)?
                {
                    (local, Some(offset)) => checked_timestamp(local.checked_sub(i64::from(offset) * SECOND)),
                    (local, None) => zone.to_instant(local),
                }
            })
        }),
        ("to_number", _) => {
            let digits = call.kernel(&[Text, Text], Text, |a| {
                let texts = a.strings(0)?;
                let templates = a.strings(1)?;
                let mut last = None;
                a.build_optional_text(|row| match templates.value(row) {
                    "" => Ok(None),
                    template => {
                        Ok(Some(cached(&mut last, template, NumberTemplate::parse)?.read(texts.value(row))?.into()))
                    }
                })
            })?;
            digits.map(|digits| crate::cast::cast_as_written(context, digits, &SqlType::NUMERIC)).transpose()
        }
        ("quote_literal" | "quote_nullable", [value]) => {
            let null = (call.name == "quote_nullable").then_some("NULL");
            Ok(Some(kernel(
                call.function(Properties::INFALLIBLE.converting()),
                Text,
                [cast(context, value.clone(), &Text)?],
                move |a| {
                    let quoted =
                        a.strings(0)?.iter().map(|text| text.map(quote_literal).or(null.map(str::to_owned))).collect();
                    Ok(std::sync::Arc::<arrow::array::StringViewArray>::new(quoted))
                },
            )))
        }
        ("format", [_, ..]) => {
            let texts =
                call.arguments.iter().map(|argument| print(context, argument.clone())).collect::<Result<Vec<_>>>()?;
            Ok(Some(kernel(call.function(Properties::UNKNOWN.converting()), Text, texts, |a| {
                let columns = (0..a.len()).map(|at| a.strings(at)).collect::<Result<Vec<_>>>()?;
                let rows = (0..a.rows).map(|row| {
                    let values: Vec<_> =
                        columns.iter().map(|column| column.is_valid(row).then(|| column.value(row))).collect();
                    values[0].map(|template| format(template, &values)).transpose()
                });
                Ok(std::sync::Arc::new(rows.collect::<Result<arrow::array::StringViewArray>>()?))
            })))
        }
        _ => Ok(None),
    }
}

fn number_to_char(call: &Call, ty: SqlType) -> Resolved {
    let own = ty.clone();
    call.variant(&own).kernel(&[ty, Text], Text, move |a| {
        let values = a.array(0)?;
        let templates = a.strings(1)?;
        let mut last = None;
        let digits = printed(&values, &own, Zone::UTC)?;
        a.build_text(|row, out| {
            let number = match own {
                Int4 => Number::Int4(values.as_primitive::<Int32Type>().value(row)),
                Int8 => Number::Int8(values.as_primitive::<Int64Type>().value(row)),
                Float4 => Number::Float4(values.as_primitive::<Float32Type>().value(row)),
                Float8 => Number::Float8(values.as_primitive::<Float64Type>().value(row)),
                _ => Number::Numeric(digits.value(row)),
            };
            cached(&mut last, templates.value(row), NumberTemplate::parse)?.write(number, out)
        })
    })
}

fn time_to_char(call: &Call, ty: SqlType) -> Resolved {
    let own = ty.clone();
    let zone = call.context.zone;
    call.kernel(&[ty, Text], Text, move |a| {
        let values = a.array(0)?;
        let templates = a.strings(1)?;
        let mut last = None;
        a.build_optional_text(|row| {
            let template = cached(&mut last, templates.value(row), date_template)?;
            let mut out = String::new();
            let at = || values.as_primitive::<TimestampMicrosecondType>().value(row);
            match own {
                Timestamp => template.write_timestamp(at(), None, &mut out),
                Timestamptz => template.write_timestamp(
                    zone.to_local(at())?,
                    Some((zone.offset_at(at())?, &zone.abbreviation_at(at())?)),
                    &mut out,
                ),
                Time => {
                    template.write_interval(0, 0, values.as_primitive::<Time64MicrosecondType>().value(row), &mut out)
                }
                _ => {
                    let value = values.as_primitive::<IntervalMonthDayNanoType>().value(row);
                    template.write_interval(value.months, value.days, interval::micros(value), &mut out)
                }
            }?;
            Ok((!templates.value(row).is_empty()).then(|| out.into()))
        })
    })
}

/// `values` starts with the template itself, so that positions count from 1.
fn format(mut rest: &str, values: &[Option<&str>]) -> Result<String> {
    let mut out = String::new();
    let mut position = 0;
    while let Some((plain, after)) = rest.split_once('%') {
        out.push_str(plain);
        let letter_at = after.find(|c: char| !c.is_ascii_digit() && !"$-".contains(c)).unwrap_or(after.len());
        let (chosen, width) = after[..letter_at].split_once('$').unwrap_or(("", &after[..letter_at]));
        let letter = after[letter_at..].chars().next();
        rest = &after[letter_at + letter.map_or(0, char::len_utf8)..];
        if letter == Some('%') && letter_at == 0 {
            out.push('%');
            continue;
        }
        position = if chosen.is_empty() { position + 1 } else { chosen.parse().unwrap_or(0) };
        let text = match (letter, values.get(position).filter(|_| position > 0)) {
            (Some('*'), _) => return Err(tarn_common::error::unsupported("a width from an argument of format()")),
            (Some('s' | 'I' | 'L'), None) => fail!(INVALID_PARAMETER, "too few arguments for format()"),
            (Some('s'), Some(value)) => value.unwrap_or_default().to_owned(),
            (Some('L'), Some(value)) => value.map_or("NULL".into(), quote_literal),
            (Some('I'), Some(Some(name))) => quote_name(name),
            (Some('I'), _) => fail!(NULL_NOT_ALLOWED, "null values cannot be formatted as an SQL identifier"),
            _ => fail!(INVALID_PARAMETER, "unrecognized format() type specifier"),
        };
        let Ok(columns) = format!("0{}", width.trim_start_matches('-')).parse::<u16>() else {
            fail!(INVALID_PARAMETER, "invalid width in format(): {width}")
        };
        let padding = " ".repeat(usize::from(columns).saturating_sub(text.chars().count()));
        out.extend(if width.starts_with('-') { [text, padding] } else { [padding, text] });
    }
    Ok(out + rest)
}
