//! Functions of `bytea`.

use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray};
use arrow::datatypes::Int32Type;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::common::ScalarValue;
use datafusion::functions::{crypto, encoding};
use tarn_common::SqlState;
use tarn_common::error::{fail, unsupported};

use super::{Call, Resolved, integer_at, text_at, text_value};
use crate::SqlType::{Bytea, Int4, Text};
use crate::binary::utf8;

const BASE64_LINE_BYTES: usize = 57;

fn bytes_at(values: &[ScalarValue], position: usize) -> &[u8] {
    if let ScalarValue::Binary(Some(bytes)) = &values[position] { bytes } else { &[] }
}

pub(super) fn resolve(call: &Call) -> Resolved {
    match call.name {
        "encode" | "decode" => call.choosing(&[(1, "hex")], with_constant_format),
        "convert_from" | "convert_to" => call.choosing(&[(1, "utf8")], with_constant_format),
        _ => with_constant_format(call),
    }
}

fn with_constant_format(call: &Call) -> Resolved {
    let is_bytes = call.arguments.first().is_some_and(|first| first.ty.unconstrained() == Bytea);
    match call.name {
        "length" | "octet_length" if is_bytes => call.kernel(&[Bytea], Int4, |a| {
            let values = a.array(0)?;
            a.build::<Int32Type>(|row| Ok(values.as_binary::<i32>().value_length(row)))
        }),
        "md5" if is_bytes => call.borrowed(crypto::md5(), &[Bytea], Text),
        "sha224" => call.borrowed(crypto::sha224(), &[Bytea], Bytea),
        "sha256" => call.borrowed(crypto::sha256(), &[Bytea], Bytea),
        "sha384" => call.borrowed(crypto::sha384(), &[Bytea], Bytea),
        "sha512" => call.borrowed(crypto::sha512(), &[Bytea], Bytea),
        "byteacat" => call.kernel(&[Bytea, Bytea], Bytea, |a| {
            let (left, right) = (a.array(0)?, a.array(1)?);
            let joined = left
                .as_binary::<i32>()
                .iter()
                .zip(right.as_binary::<i32>())
                .map(|(left, right)| Some([left?, right?].concat()));
            Ok(Arc::new(joined.collect::<BinaryArray>()))
        }),
        "substr" | "substring" if is_bytes => call.by_row(call.leading(2, &[Bytea, Int4, Int4]), Bytea, |v| {
            let skipped = integer_at(v, 1) - 1;
            let length = if v.len() > 2 { integer_at(v, 2) } else { u32::MAX.into() };
            if length < 0 {
                fail!(SUBSTRING_ERROR, "negative substring length not allowed");
            }
            let kept = bytes_at(v, 0).iter().take((skipped + length).max(0) as usize).skip(skipped.max(0) as usize);
            Ok(ScalarValue::Binary(Some(kept.copied().collect())))
        }),
        "get_byte" => call.by_row(&[Bytea, Int4], Int4, |v| match bytes_at(v, 0).get(integer_at(v, 1) as usize) {
            Some(byte) => Ok(i32::from(*byte).into()),
            None => fail!(INVALID_SUBSCRIPT, "index {} out of valid range", integer_at(v, 1)),
        }),
        "encode" | "decode" | "convert_from" | "convert_to" if call.arguments.len() == 2 => {
            let while_describing = if call.name.starts_with("convert") { "utf8" } else { "hex" };
            match (call.name, call.constant_text(1, while_describing)?.to_ascii_lowercase().as_str()) {
                ("encode", "hex") => call.borrowed(encoding::encode(), &[Bytea, Text], Text),
                ("decode", "hex") => call.borrowed(encoding::decode(), &[Text, Text], Bytea),
                ("encode", "base64") => call.by_row(&[Bytea, Text], Text, |v| {
                    let lines = bytes_at(v, 0).chunks(BASE64_LINE_BYTES);
                    text_value(Some(
                        lines
                            .map(|line| {
                                BASE64_STANDARD.encode(line) + if line.len() == BASE64_LINE_BYTES { "\n" } else { "" }
                            })
                            .collect(),
                    ))
                }),
                ("decode", "base64") => call.by_row(&[Text, Text], Bytea, |v| {
                    let bytes = BASE64_STANDARD.decode(text_at(v, 0).split_ascii_whitespace().collect::<String>());
                    Ok(ScalarValue::Binary(Some(
                        bytes.map_err(|error| SqlState::INVALID_PARAMETER.error(format!("invalid base64: {error}")))?,
                    )))
                }),
                ("convert_from", "utf8" | "utf-8") => {
                    call.by_row(&[Bytea, Text], Text, |v| text_value(Some(utf8(bytes_at(v, 0))?.into())))
                }
                ("convert_to", "utf8" | "utf-8") => {
                    call.by_row(&[Text, Text], Bytea, |v| Ok(ScalarValue::Binary(Some(text_at(v, 0).into()))))
                }
                (name, format) => Err(unsupported(format!("{name} with the format '{format}'"))),
            }
        }
        _ => Ok(None),
    }
}
