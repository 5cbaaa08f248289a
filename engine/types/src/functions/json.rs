//! Functions and operators of `json` and `jsonb`.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::Int32Type;
use tarn_common::error::fail;
use tarn_common::{Result, SqlState};

use super::{Call, Resolved};
use crate::SqlType::{self, Bool, Int4, Json, Jsonb, Text, Unknown};
use crate::cast::{cast, print};
use crate::function::{Identity, Properties};
use crate::json_values::to_json;
use crate::kernel::{Arguments, call as kernel, text_lists};
use crate::{Context, Typed, json, nested};

/// The function's name without `json_` or `jsonb_`, and which of those it had.
fn family(name: &str) -> Option<(&str, SqlType)> {
    name.strip_prefix("jsonb_").map(|rest| (rest, Jsonb)).or_else(|| Some((name.strip_prefix("json_")?, Json)))
}

/// The function that `x IS JSON kind` is parsed as.
pub const IS_JSON: &str = "is json";

fn is_json(text: &str, wanted: &str) -> Result<bool> {
    let kind = json::kind(text);
    match json::validate(text) {
        Ok(()) => Ok(wanted == "value" || wanted == if kind.is_scalar() { "scalar" } else { kind.name() }),
        Err(error) if error.is_about_data() => Ok(false),
        Err(error) => Err(error),
    }
}

fn text_array() -> SqlType {
    SqlType::array_of(Text)
}

fn with_path<T>(paths: &ArrayRef, row: usize, work: impl FnOnce(&[Option<&str>]) -> Result<T>) -> Result<T> {
    work(&paths.as_list::<i32>().value(row).as_string_view().iter().collect::<Vec<_>>())
}

fn require(raw: &str, kind: &str, function: &str) -> Result<()> {
    match json::kind(raw).name() {
        own if own == kind => Ok(()),
        own => fail!(INVALID_PARAMETER, "cannot call {function} on a JSON {own}"),
    }
}

/// The step is a key, a position or a path.
fn extract(call: &Call, ty: SqlType, step: SqlType, as_text: bool) -> Resolved {
    let is_binary = ty == Jsonb;
    call.kernel(&[ty.clone(), step.clone()], if as_text { Text } else { ty }, move |a| {
        let (values, steps) = (a.strings(0)?, a.array(1)?);
        a.build_optional_text(|row| {
            let value = values.value(row);
            let found = match step {
                Text => json::field(value, steps.as_string_view().value(row))?,
                Int4 if is_binary => json::jsonb_element(value, steps.as_primitive::<Int32Type>().value(row))?,
                Int4 => json::element(value, steps.as_primitive::<Int32Type>().value(row))?,
                _ => with_path(&steps, row, |path| {
                    path.iter()
                        .copied()
                        .collect::<Option<Vec<_>>>()
                        .map_or(Ok(None), |path| json::at_path(value, &path))
                })?,
            };
            found.map_or(Ok(None), |found| if as_text { json::as_text(found) } else { Ok(Some(found.into())) })
        })
    })
}

/// A `jsonb` made from the first argument and the row's others.
fn edit(
    call: &Call,
    types: &[SqlType],
    change: impl Fn(&str, &[ArrayRef], usize) -> Result<String> + Send + Sync + 'static,
) -> Resolved {
    call.kernel(types, types[0].clone(), move |a| {
        let values = a.strings(0)?;
        let others = (1..a.len()).map(|at| a.array(at)).collect::<Result<Vec<_>>>()?;
        a.build_text(|row, out| change(values.value(row), &others, row).map(|changed| *out = changed))
    })
}

fn test(
    call: &Call,
    other: SqlType,
    holds: impl Fn(&str, &ArrayRef, usize) -> Result<bool> + Send + Sync + 'static,
) -> Resolved {
    call.kernel(&[Jsonb, other], Bool, move |a| {
        let (values, others) = (a.strings(0)?, a.array(1)?);
        a.build_bool(|row| holds(values.value(row), &others, row))
    })
}

fn text_in(texts: &ArrayRef, row: usize) -> &str {
    texts.as_string_view().value(row)
}

fn flag_in(flags: Option<&ArrayRef>, row: usize, otherwise: bool) -> bool {
    flags.map_or(otherwise, |flags| flags.as_boolean().value(row))
}

/// A subscript is a path of one step, so its text may be a key or a position.
pub fn subscript(context: &Context, value: Typed, index: Typed) -> Result<Typed> {
    if !matches!(index.ty, SqlType::Unknown | SqlType::Int2 | Int4) && !index.ty.is_text() {
        fail!(TYPE_MISMATCH, "a subscript of jsonb must be an integer or text");
    }
    let call = &Call::opaque(context, "jsonb[subscript]", vec![value, cast(context, index, &Text)?]);
    let part = call.kernel(&[Jsonb, Text], Jsonb, |a| {
        let (values, steps) = (a.strings(0)?, a.strings(1)?);
        a.build_optional_text(|row| Ok(json::at_path(values.value(row), &[steps.value(row)])?.map(Into::into)))
    });
    part?.ok_or_else(|| SqlState::INTERNAL.error("a subscript of jsonb did not resolve"))
}

/// `None` if there is no such operator of JSON.
pub fn operator(context: &Context, left: &Typed, symbol: &str, right: &Typed) -> Resolved {
    let identity = Identity::JsonOperator { symbol: symbol.into(), left: left.ty.clone() };
    let call = &Call::new(context, symbol, identity, vec![left.clone(), right.clone()]);
    // Unlike `jsonb`, `json` can hold escapes that no text has.
    let lookup = || call.declared(if left.ty == Jsonb { Properties::INFALLIBLE } else { Properties::UNKNOWN });
    let by = &right.ty;
    let is_position = matches!(by, SqlType::Int2 | Int4);
    match symbol {
        "->" | "->>" if left.ty.is_json() => {
            extract(&lookup(), left.ty.clone(), if is_position { Int4 } else { Text }, symbol == "->>")
        }
        "#>" | "#>>" if left.ty.is_json() => extract(&lookup(), left.ty.clone(), text_array(), symbol == "#>>"),
        _ if left.ty != Jsonb && *by != Jsonb => Ok(None),
        "@>" => test(call, Jsonb, |value, others, row| json::contains(value, text_in(others, row))),
        "<@" => test(call, Jsonb, |value, others, row| json::contains(text_in(others, row), value)),
        "?" => test(call, Text, |value, keys, row| Ok(json::has_key(value, text_in(keys, row)))),
        "?|" | "?&" => {
            let needs_all = symbol == "?&";
            test(call, text_array(), move |value, keys, row| {
                with_path(keys, row, |keys| {
                    Ok(keys.iter().flatten().any(|key| json::has_key(value, key) != needs_all) != needs_all)
                })
            })
        }
        "||" => edit(call, &[Jsonb, Jsonb], |value, others, row| json::concat(value, text_in(&others[0], row))),
        "-" if is_position => edit(call, &[Jsonb, Int4], |value, others, row| {
            json::without_index(value, others[0].as_primitive::<Int32Type>().value(row))
        }),
        "-" if by.is_text() || *by == Unknown => {
            edit(call, &[Jsonb, Text], |value, others, row| json::without_keys(value, &[text_in(&others[0], row)]))
        }
        "-" => edit(call, &[Jsonb, text_array()], |value, others, row| {
            with_path(&others[0], row, |keys| {
                json::without_keys(value, &keys.iter().flatten().copied().collect::<Vec<_>>())
            })
        }),
        "#-" => edit(call, &[Jsonb, text_array()], |value, others, row| {
            with_path(&others[0], row, |path| json::without_path(value, path))
        }),
        _ => Ok(None),
    }
}

pub(super) fn resolve(call: &Call) -> Resolved {
    let context = call.context;
    let Some((name, ty)) = family(call.name) else {
        return match (call.name, call.arguments.as_slice()) {
            ("to_json", [value])
            | ("row_to_json", [value @ Typed { ty: SqlType::Struct(_), .. }])
            | ("array_to_json", [value @ Typed { ty: SqlType::Array(_), .. }]) => {
                Ok(Some(to_json(context, value.clone())))
            }
            (IS_JSON, [value, _]) if matches!(value.ty, Json | Jsonb) => {
                resolve(&call.on(vec![cast(context, value.clone(), &Text)?, call.arguments[1].clone()]))
            }
            (IS_JSON, _) => call.kernel(&[Text, Text], Bool, |a| {
                let (texts, kinds) = (a.strings(0)?, a.strings(1)?);
                a.build_bool(|row| is_json(texts.value(row), kinds.value(row)))
            }),
            ("to_jsonb", [value]) => cast(context, to_json(context, value.clone()), &Jsonb).map(Some),
            _ => Ok(None),
        };
    };
    match (name, call.arguments.as_slice()) {
        ("typeof", _) => call.kernel(&[ty], Text, |a| {
            let values = a.strings(0)?;
            a.build_optional_text(|row| Ok(Some(json::kind(values.value(row)).name().into())))
        }),
        ("array_length", _) => call.kernel(&[ty], Int4, |a| {
            let values = a.strings(0)?;
            a.build::<Int32Type>(|row| {
                require(values.value(row), "array", "array_length")
                    .map(|()| json::elements(values.value(row)).count() as i32)
            })
        }),
        ("extract_path" | "extract_path_text", [value, path @ ..]) if !path.is_empty() => {
            let arguments = vec![value.clone(), nested::array(context, path.to_vec())?];
            extract(&call.on(arguments), ty, text_array(), name.ends_with("text"))
        }
        ("build_array", items) => {
            let items = items.iter().map(|item| to_json(context, item.clone()));
            cast(context, kernel(call.function(Properties::UNKNOWN), Json, items, |a| built(a, false)), &ty).map(Some)
        }
        ("build_object", items) if items.len() % 2 == 1 => {
            fail!(INVALID_PARAMETER, "{} needs a value for each key", call.name)
        }
        ("build_object", items) => {
            let items = items.iter().enumerate().map(|(at, item)| {
                if at % 2 == 0 { key(context, item.clone()) } else { Ok(to_json(context, item.clone())) }
            });
            cast(
                context,
                kernel(call.function(Properties::UNKNOWN), Json, items.collect::<Result<Vec<_>>>()?, |a| {
                    built(a, true)
                }),
                &ty,
            )
            .map(Some)
        }
        ("strip_nulls", _) => {
            let strip = if ty == Json { json::strip_json_nulls } else { json::strip_jsonb_nulls };
            edit(call, call.leading(1, &[ty, Bool]), move |value, others, row| {
                strip(value, flag_in(others.first(), row, false))
            })
        }
        ("pretty", _) if ty == Jsonb => {
            Ok(edit(call, &[Jsonb], |value, _, _| json::pretty(value))?.map(|text| text.retyped(Text)))
        }
        ("set" | "insert", _) if ty == Jsonb => {
            let put = if name == "set" { json::set } else { json::insert };
            let by_default = name == "set";
            edit(call, call.leading(3, &[Jsonb, text_array(), Jsonb, Bool]), move |value, others, row| {
                with_path(&others[0], row, |path| {
                    put(value, path, text_in(&others[1], row), flag_in(others.get(2), row, by_default))
                })
            })
        }
        _ => Ok(None),
    }
}

/// The text that stands for a value as an object's key.
fn key(context: &Context, value: Typed) -> Result<Typed> {
    match &value.ty {
        ty if ty.is_nested() || ty.is_json() => {
            fail!(INVALID_PARAMETER, "key value must be scalar, not array, composite, or json")
        }
        SqlType::Timestamp | SqlType::Timestamptz => {
            let unquoted =
                operator(context, &to_json(context, value.clone()), "#>>", &Typed::untyped(Some("{}".into())))?;
            Ok(unquoted.unwrap_or(value))
        }
        Bool => cast(context, value, &Text),
        _ => print(context, value),
    }
}

/// Writes a member's key and its colon.
fn write_key(key: Option<&str>, out: &mut String) -> Result<()> {
    let Some(key) = key else { fail!(NULL_NOT_ALLOWED, "null value not allowed for object key") };
    json::quote(key, out);
    out.push_str(" : ");
    Ok(())
}

fn built(a: &Arguments, is_object: bool) -> Result<ArrayRef> {
    let items = (0..a.len()).map(|at| a.strings(at)).collect::<Result<Vec<_>>>()?;
    let rows = (0..a.rows).map(|row| {
        let mut out = String::from(if is_object { '{' } else { '[' });
        let item = |at: usize| items[at].is_valid(row).then(|| items[at].value(row));
        for at in (0..items.len()).step_by(1 + usize::from(is_object)) {
            out.push_str(if at > 0 { ", " } else { "" });
            if is_object {
                write_key(item(at), &mut out)?;
            }
            out.push_str(item(at + usize::from(is_object)).unwrap_or("null"));
        }
        out.push(if is_object { '}' } else { ']' });
        Ok(Some(out))
    });
    Ok(Arc::new(rows.collect::<Result<StringViewArray>>()?))
}

/// `json_agg` and its kin. `collect` aggregates a value into an array.
pub fn aggregate(context: &Context, name: &str, arguments: &[Typed], collect: impl Fn(&Typed) -> Typed) -> Resolved {
    let joined = match (family(name), arguments) {
        (Some(("agg", _)), [value]) => {
            let comma = if value.ty.is_nested() { ", \n " } else { ", " };
            kernel(
                Identity::variant_of("json_agg", comma.len()),
                Json,
                [collect(&to_json(context, value.clone()))],
                move |a| {
                    let lists = a.array(0)?;
                    a.build_text(|row, out| {
                        with_path(&lists, row, |items| {
                            *out = format!(
                                "[{}]",
                                items.iter().map(|item| item.unwrap_or("null")).collect::<Vec<_>>().join(comma)
                            );
                            Ok(())
                        })
                    })
                },
            )
        }
        (Some(("object_agg", _)), [name, value]) => {
            let member = nested::record(vec![
                ("key".into(), key(context, name.clone())?),
                ("value".into(), to_json(context, value.clone())),
            ])?;
            kernel("json_object_agg", Json, [collect(&member)], |a| {
                let lists = a.array(0)?;
                a.build_text(|row, out| {
                    let members = lists.as_list::<i32>().value(row);
                    let [keys, values] = [0, 1].map(|part| members.as_struct().column(part).as_string_view());
                    for (key, value) in keys.iter().zip(values) {
                        out.push_str(if out.is_empty() { "{ " } else { ", " });
                        write_key(key, out).map(|()| out.push_str(value.unwrap_or("null")))?;
                    }
                    out.push_str(" }");
                    Ok(())
                })
            })
        }
        _ => return Ok(None),
    };
    family(name).map(|(_, ty)| cast(context, joined, &ty)).transpose()
}

/// `json_agg` of the values that are in `array` already.
pub fn aggregate_of_array(context: &Context, name: &str, array: Typed) -> Result<Typed> {
    let spaced = kernel("json_spaced", Json, [to_json(context, array)], |a| {
        let arrays = a.strings(0)?;
        a.build_optional_text(|row| {
            Ok(Some(format!("[{}]", json::elements(arrays.value(row)).collect::<Vec<_>>().join(", ")).into()))
        })
    });
    cast(context, spaced, &family(name).map_or(Json, |(_, ty)| ty))
}

pub(super) fn returns_set(name: &str) -> bool {
    family(name).is_some_and(|(name, _)| {
        ["object_keys", "each", "each_text", "array_elements", "array_elements_text"].contains(&name)
    })
}

pub(super) fn set_as_array(call: &Call) -> Resolved {
    let Some((name, ty)) = family(call.name) else { return Ok(None) };
    let as_text = name.ends_with("_text");
    let function = call.name.to_owned();
    let part = |label: &str,
                element: SqlType,
                pick: for<'a> fn(&'a str) -> Result<Vec<Cow<'a, str>>>,
                kind: &'static str,
                unquotes: bool| {
        let function = function.clone();
        let call = call.variant(label);
        call.kernel(std::slice::from_ref(&ty), SqlType::array_of(element), move |a| {
            let values = a.strings(0)?;
            text_lists(a, |row| {
                require(values.value(row), kind, &function)?;
                let items = pick(values.value(row))?.into_iter();
                items
                    .map(|item| {
                        Ok(if unquotes { json::as_text(&item)?.map(Cow::into_owned) } else { Some(item.into_owned()) })
                    })
                    .collect::<Result<_>>()
                    .map(Some)
            })
        })
    };
    let keys =
        || part("keys", Text, |raw| Ok(json::members(raw)?.into_iter().map(|(key, _)| key).collect()), "object", false);
    let element = if as_text { Text } else { ty.clone() };
    match name.trim_end_matches("_text") {
        "object_keys" => keys(),
        "array_elements" if as_text => part(
            "values",
            element,
            |raw| json::check_escapes(raw).map(|()| json::elements(raw).map(Into::into).collect()),
            "array",
            true,
        ),
        "array_elements" => {
            part("values", element, |raw| Ok(json::elements(raw).map(Into::into).collect()), "array", false)
        }
        _ => {
            let values = part(
                "values",
                element,
                |raw| Ok(json::members(raw)?.into_iter().map(|(_, value)| value.into()).collect()),
                "object",
                as_text,
            )?;
            Ok(keys()?
                .zip(values)
                .map(|(keys, values)| nested::zipped(vec![("key".into(), keys), ("value".into(), values)], None)))
        }
    }
}
