//! Functions that ask about the connection, or act on it.

use std::sync::Arc;

use arrow::array::{AsArray, FixedSizeBinaryArray, StringViewArray};
use arrow::datatypes::{Float64Type, Int32Type};
use datafusion::logical_expr::lit;
use tarn_common::Result;
use tarn_common::error::fail;

use super::{Call, Resolved, text_at, text_value};
use crate::SqlType::{self, Bool, Name, Text};
use crate::catalog::{DATABASE, SERVER_VERSION};
use crate::function::Properties;
use crate::kernel::{call_volatile, text_lists};
use crate::{Assignments, Typed};

pub(super) fn resolve(call: &Call) -> Resolved {
    let context = call.context;
    let objects = call.context.objects.clone();
    let name = |text: Option<&str>| Ok(Some(Typed::untyped(text.map(str::to_owned)).retyped(Name)));
    if ["pg_backend_pid", "pg_cancel_backend", "pg_terminate_backend", "last_query_id", "gen_random_uuid"]
        .contains(&call.name)
    {
        context.note_may_differ("it calls a volatile function");
    }
    match call.name {
        "current_user" | "current_role" | "user" | "session_user" => context.assignments.note_use("role"),
        "current_schema" | "current_schemas" => context.assignments.note_use("search_path"),
        "current_setting" => {
            let setting = call.arguments.first().and_then(Typed::literal_text);
            context.assignments.note_use(setting.unwrap_or(Assignments::ANY));
        }
        _ => {}
    }
    match (call.name, call.arguments.as_slice()) {
        ("version", []) => {
            Ok(Some(Typed::text(format!("PostgreSQL {SERVER_VERSION} (tarn {})", env!("CARGO_PKG_VERSION")))))
        }
        ("current_database" | "current_catalog", []) => name(Some(DATABASE)),
        ("current_user" | "current_role" | "user", []) => name(Some(context.caller().name())),
        ("session_user", []) => name(Some(context.caller().rules.name_of(context.caller().login))),
        ("last_query_id", []) => {
            context.notes.lock().asks_for_last_query = true;
            Ok(Some(Typed::untyped(context.last_query_id.as_deref().map(str::to_owned)).retyped(Text)))
        }
        ("pg_cancel_backend" | "pg_terminate_backend", _) => Ok(call.matching(&[SqlType::Int4])?.map(|id| {
            let terminates = call.name == "pg_terminate_backend";
            let connections = context.connections.clone();
            call_volatile(call.function(Properties::EFFECT), Bool, id, move |a| {
                let ids = a.values::<Int32Type>(0)?;
                a.build_bool(|row| connections.cancel(&objects.caller, ids[row], terminates))
            })
        })),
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
        ("set_config", _) => {
            let (context, number) = (context.clone(), context.assignments.note_call());
            Ok(call.matching(&[Text, Text, Bool])?.map(|arguments| {
                call_volatile(call.function(Properties::EFFECT), Text, arguments, move |a| {
                    let (names, values, are_local) = (a.strings(0)?, a.strings(1)?, a.array(2)?);
                    let shown =
                        names.iter().zip(&values).zip(are_local.as_boolean()).map(|((name, value), is_local)| {
                            let Some(name) = name.map(str::to_lowercase) else {
                                fail!(NULL_NOT_ALLOWED, "SET requires a parameter's name")
                            };
                            let shown = (context.try_setting)(&name, value)?;
                            let is_change = context.settings.get(&name) != Some(&shown);
                            let assignment = (name, value.map(str::to_owned), is_local == Some(true));
                            context.assignments.make(number, assignment, is_change).map(|()| Some(shown))
                        });
                    Ok(Arc::new(shown.collect::<Result<StringViewArray>>()?))
                })
            }))
        }
        ("current_schemas", _) => call.kernel(&[Bool], SqlType::array_of(Name), move |a| {
            let flags = a.array(0)?;
            text_lists(a, |row| {
                Ok(Some(
                    objects
                        .searched(flags.as_boolean().value(row))
                        .into_iter()
                        .map(|schema| Some(schema.into()))
                        .collect(),
                ))
            })
        }),
        ("pg_is_in_recovery", []) => Ok(Some(Typed::boolean(lit(false)))),
        ("pg_client_encoding" | "getdatabaseencoding", []) => name(Some("UTF8")),
        // None can be taken.
        ("pg_advisory_unlock_all", []) => Ok(Some(Typed::text("").retyped(SqlType::Void))),
        ("gen_random_uuid", []) => {
            Ok(Some(call_volatile(call.function(Properties::INFALLIBLE), SqlType::Uuid, [], |a| {
                Ok(Arc::new(FixedSizeBinaryArray::try_from_iter((0..a.rows).map(|_| uuid::Uuid::new_v4()))?))
            })))
        }
        ("pg_sleep", _) => Ok(call.matching(&[SqlType::Float8])?.map(|seconds| {
            let interrupt = context.interrupt.clone();
            call_volatile(call.function(Properties::EFFECT), SqlType::Void, seconds, move |a| {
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
