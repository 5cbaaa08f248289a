//! Between JSON and the other types.

use std::sync::Arc;

use tarn_common::Result;
use tarn_common::error::fail;

use super::cast::printed_by;
use super::coerce::settled_type;
use super::function::{Identity, Properties};
use super::kernel::call;
use super::output::to_json_writer;
use super::{Context, SqlType, Typed, json};

/// What `to_json` gives: NULL stays NULL.
pub fn to_json(context: &Context, value: Typed) -> Typed {
    let ty = settled_type(&value.ty);
    let zone = context.zone;
    if ty.is_json() {
        return value.retyped(SqlType::Json);
    }
    let value = super::cast::cast(context, value.clone(), &ty).unwrap_or(value);
    let function = Identity::ToJson(ty.clone()).with(Properties::UNKNOWN.converting()).in_zone(zone);
    call(function, SqlType::Json, [value], move |a| {
        let values = a.array(0)?;
        Ok(Arc::new(printed_by(&values, &to_json_writer(&values, &ty, zone))?))
    })
}

fn quoted(text: Option<String>, null: &str) -> String {
    text.map_or(null.into(), |text| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
}

/// The text that `ty` reads as this JSON value. `None` for null.
pub fn input_text(raw: &str, ty: &SqlType) -> Result<Option<String>> {
    Ok(Some(match (raw.as_bytes().first(), ty) {
        (Some(b'n'), _) => return Ok(None),
        (_, SqlType::Json | SqlType::Jsonb) => raw.to_owned(),
        (Some(b'['), SqlType::Array(element)) => {
            let items = json::elements(raw).map(|item| match (input_text(item, element)?, &**element) {
                (Some(inner), SqlType::Array(_)) => Ok(inner),
                (text, _) => Ok(quoted(text, "NULL")),
            });
            format!("{{{}}}", items.collect::<Result<Vec<_>>>()?.join(","))
        }
        (Some(b'{'), SqlType::Struct(fields)) => {
            if let Some((key, _)) =
                json::members(raw)?.iter().find(|(key, _)| fields.iter().all(|(name, _)| name != key))
            {
                fail!(INVALID_TEXT, "type {ty} has no field \"{key}\"");
            }
            let items = fields
                .iter()
                .map(|(name, ty)| Ok(quoted(input_text(json::field(raw, name)?.unwrap_or("null"), ty)?, "")));
            format!("({})", items.collect::<Result<Vec<_>>>()?.join(","))
        }
        _ => return Ok(json::as_text(raw)?.map(Into::into)),
    }))
}
