//! Functions that ask about the connection and the catalog.

use std::sync::Arc;

use arrow::array::{FixedSizeBinaryArray, StringViewArray};
use arrow::datatypes::{Float64Type, Int32Type, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;

use super::{Call, Resolved, integer_at, text_at, text_value};
use crate::error::fail;
use crate::postgres::SqlType::{self, Bool, Int4, Name, Oid, Text};
use crate::postgres::catalog::{ADMINISTRATOR, ADMINISTRATOR_OID, DATABASE, SERVER_VERSION};
use crate::postgres::kernel::call_volatile;
use crate::postgres::{ObjectKind, Typed};

pub(super) fn resolve(call: &Call) -> Resolved {
    let (context, objects) = (call.context, call.context.objects.clone());
    let name = |text: Option<&str>| Ok(Some(Typed::untyped(text.map(str::to_owned)).retyped(Name)));
    // The catalog has no comments or statistics objects to describe.
    let nothing = |required, types: &[SqlType]| call.by_row(call.leading(required, types), Text, |_| text_value(None));
    match (call.name, call.arguments.as_slice()) {
        ("version", []) => {
            Ok(Some(Typed::text(format!("PostgreSQL {SERVER_VERSION} (tarn {})", env!("CARGO_PKG_VERSION")))))
        }
        ("current_database" | "current_catalog", []) => name(Some(DATABASE)),
        ("current_user" | "session_user" | "current_role" | "user", []) => name(Some(ADMINISTRATOR)),
        ("current_schema", []) => name(objects.current_schema()),
        ("pg_backend_pid", []) => Ok(Some(Typed::int4(context.connection_id))),
        ("current_setting", _) => {
            let settings = context.settings.clone();
            call.by_row(call.leading(1, &[Text, Bool]), Text, move |v| {
                match settings.get(&text_at(v, 0).to_lowercase()) {
                    None if v.get(1) != Some(&true.into()) => {
                        fail!(UNKNOWN_OBJECT, "unrecognized configuration parameter \"{}\"", text_at(v, 0))
                    }
                    value => text_value(value.cloned()),
                }
            })
        }
        ("pg_typeof", [value]) if value.ty.is_nested() => Ok(Some(Typed::text(value.ty.name()))),
        ("pg_typeof", [value]) => {
            Ok(Some(Typed::new(lit(i64::from(value.ty.oid())), SqlType::Object(ObjectKind::Type))))
        }
        ("format_type", _) => call.kernel(&[Oid, Int4], Text, move |a| {
            let (oids, modifiers) = (a.array(0)?, a.array(1)?);
            let pairs = arrow::array::AsArray::as_primitive::<Int64Type>(&oids)
                .iter()
                .zip(arrow::array::AsArray::as_primitive::<Int32Type>(&modifiers));
            let names = pairs.map(|(oid, modifier)| {
                Some(
                    objects
                        .type_of(oid?)
                        .map_or("???".into(), |ty| ty.with_modifier(modifier.unwrap_or(-1)).to_string()),
                )
            });
            Ok(Arc::new(names.collect::<StringViewArray>()))
        }),
        ("pg_get_userbyid", _) => call.by_row(&[Oid], Name, |v| {
            text_value(Some(if integer_at(v, 0) == ADMINISTRATOR_OID {
                ADMINISTRATOR.into()
            } else {
                format!("unknown (OID={})", integer_at(v, 0))
            }))
        }),
        ("pg_table_is_visible", _) => call.by_row(&[Oid], Bool, move |v| {
            Ok(objects.relation_of(integer_at(v, 0)).map(|name| objects.is_visible(name)).into())
        }),
        ("pg_relation_is_publishable", _) => call.by_row(&[Oid], Bool, |_| Ok(false.into())),
        ("pg_get_viewdef", _) => {
            call.by_row(call.leading(1, &[Oid, Bool]), Text, move |v| text_value(objects.view_sql(integer_at(v, 0))))
        }
        ("pg_encoding_to_char", _) => {
            call.by_row(&[Int4], Name, |v| text_value(Some(if integer_at(v, 0) == 6 { "UTF8" } else { "" }.into())))
        }
        ("to_regclass", _) => call.by_row(&[Text], SqlType::Object(ObjectKind::Class), move |v| {
            Ok(ScalarValue::Int64(objects.find(ObjectKind::Class, text_at(v, 0)).ok()))
        }),
        ("pg_get_expr", _) => call.by_row(call.leading(2, &[Text, Oid, Bool]), Text, |v| Ok(v[0].clone())),
        ("pg_get_constraintdef", _) => call.by_row(call.leading(1, &[Oid, Bool]), Text, move |v| {
            text_value(objects.constraint_definition(integer_at(v, 0)))
        }),
        ("pg_get_indexdef", _) => call.by_row(call.leading(1, &[Oid, Int4, Bool]), Text, move |v| {
            if v.len() > 1 && integer_at(v, 1) != 0 {
                return Err(crate::error::unsupported("pg_get_indexdef of one column"));
            }
            text_value(objects.index_definition(integer_at(v, 0)))
        }),
        ("pg_get_statisticsobjdef_columns", _) => nothing(1, &[Oid]),
        ("obj_description" | "shobj_description", _) => nothing(1, &[Oid, Text]),
        ("col_description", _) => nothing(2, &[Oid, Int4]),
        ("gen_random_uuid", []) => Ok(Some(call_volatile(call.name, SqlType::Uuid, [], |a| {
            Ok(Arc::new(FixedSizeBinaryArray::try_from_iter((0..a.rows).map(|_| uuid::Uuid::new_v4()))?))
        }))),
        ("pg_sleep", _) => Ok(call.matching(&[SqlType::Float8])?.map(|seconds| {
            let interrupt = context.interrupt.clone();
            call_volatile(call.name, Text, seconds, move |a| {
                let seconds = a.values::<Float64Type>(0)?;
                a.build_text(|row, _| {
                    let duration = std::time::Duration::try_from_secs_f64(seconds[row].min(1e9)).unwrap_or_default();
                    interrupt.wait_for(async {
                        tokio::time::sleep(duration).await;
                        Ok(())
                    })
                })
            })
        })),
        _ => Ok(None),
    }
}
