//! Functions that ask about the catalog's objects.

use std::sync::Arc;

use arrow::array::{AsArray, StringViewArray};
use arrow::datatypes::{Int32Type, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;
use tarn_storage::TEMPORARY_SCHEMA;

use super::{Call, Resolved, integer_at, text_at, text_value};
use crate::SqlType::{self, Bool, Int4, Int8, Name, Oid, Text};
use crate::cast::cast;
use crate::catalog::FUNCTIONS;
use crate::{ObjectKind, Typed};

const CLASS: SqlType = SqlType::Object(ObjectKind::Class);

/// Whether the function looks into tables, which the binder must then describe first.
pub fn needs_descriptions(name: &str) -> bool {
    name.ends_with("_description")
        || name.ends_with("_size")
        || name.ends_with("table_privilege")
        || name.ends_with("column_privilege")
        || ["pg_get_constraintdef", "pg_get_indexdef", "pg_get_serial_sequence"].contains(&name)
}

fn size_pretty(bytes: i64) -> String {
    let mut halves = 2 * i128::from(bytes);
    let mut units = ["bytes", "kB", "MB", "GB", "TB", "PB"].as_slice();
    while units.len() > 1 && halves.abs() >= 2 * 10 * 1024 - i128::from(units[0] != "bytes") {
        (halves, units) = (halves / 1024, &units[1..]);
    }
    format!("{} {}", (halves + halves.signum()) / 2, units[0])
}

pub(super) fn resolve(call: &Call) -> Resolved {
    let objects = call.context.objects.clone();
    // For a kind of object that tarn has none of.
    let nothing = |required, types: &[SqlType]| call.by_row(call.leading(required, types), Text, |_| text_value(None));
    let finder = |kind| {
        let objects = objects.clone();
        call.by_row(&[Text], SqlType::Object(kind), move |v| {
            Ok(ScalarValue::Int64(objects.find(kind, text_at(v, 0)).ok()))
        })
    };
    match (call.name, call.arguments.as_slice()) {
        ("pg_typeof", [value])
            if value.ty.is_nested() && SqlType::from_oid(value.ty.oid()) != Some(value.ty.unconstrained()) =>
        {
            Ok(Some(Typed::text(value.ty.name())))
        }
        ("pg_typeof", [value]) => {
            Ok(Some(Typed::new(lit(i64::from(value.ty.oid())), SqlType::Object(ObjectKind::Type))))
        }
        ("format_type", _) => call.kernel(&[Oid, Int4], Text, move |a| {
            let (oids, modifiers) = (a.array(0)?, a.array(1)?);
            let names = oids.as_primitive::<Int64Type>().iter().zip(modifiers.as_primitive::<Int32Type>()).map(
                |(oid, modifier)| {
                    let unknown = if oid? == 0 { "-" } else { "???" };
                    Some(
                        objects
                            .type_of(oid?)
                            .map_or(unknown.into(), |ty| ty.with_modifier(modifier.unwrap_or(-1)).to_string()),
                    )
                },
            );
            Ok(Arc::new(names.collect::<StringViewArray>()))
        }),
        ("pg_get_userbyid", _) => call.by_row(&[Oid], Name, move |v| {
            let role = objects.caller.rules.roles.get(&integer_at(v, 0));
            text_value(Some(
                role.map_or_else(|| format!("unknown (OID={})", integer_at(v, 0)), |role| role.name.clone()),
            ))
        }),
        ("pg_table_is_visible", _) => {
            call.by_row(&[Oid], Bool, move |v| Ok(objects.is_visible_oid(integer_at(v, 0)).into()))
        }
        // All of these are in `pg_catalog`.
        ("pg_type_is_visible" | "pg_function_is_visible" | "pg_collation_is_visible" | "pg_opclass_is_visible", _) => {
            call.by_row(&[Oid], Bool, |_| Ok(true.into()))
        }
        ("pg_relation_is_publishable" | "pg_is_other_temp_schema", _) => {
            call.by_row(&[Oid], Bool, |_| Ok(false.into()))
        }
        ("pg_my_temp_schema", []) => Ok(Some(Typed::new(lit(objects.schema_oid(TEMPORARY_SCHEMA).unwrap_or(0)), Oid))),
        ("pg_get_viewdef", [view, rest @ ..]) if rest.len() <= 1 => {
            let arguments = vec![cast(call.context, view.clone(), &CLASS)?];
            call.on(arguments).by_row(&[CLASS], Text, move |v| {
                text_value(
                    objects
                        .relation_of(integer_at(v, 0))
                        .and_then(|name| objects.view(name))
                        .map(|view| view.sql.clone()),
                )
            })
        }
        ("pg_encoding_to_char", _) => {
            call.by_row(&[Int4], Name, |v| text_value(Some(if integer_at(v, 0) == 6 { "UTF8" } else { "" }.into())))
        }
        ("to_regclass", _) => finder(ObjectKind::Class),
        ("to_regtype", _) => finder(ObjectKind::Type),
        ("to_regnamespace", _) => finder(ObjectKind::Namespace),
        ("to_regproc", _) => finder(ObjectKind::Function),
        ("to_regrole", _) => finder(ObjectKind::Role),
        ("pg_get_expr", _) => call.by_row(call.leading(2, &[Text, Oid, Bool]), Text, |v| Ok(v[0].clone())),
        ("pg_get_constraintdef", _) => call.by_row(call.leading(1, &[Oid, Bool]), Text, move |v| {
            text_value(objects.constraint_definition(integer_at(v, 0)))
        }),
        ("pg_get_indexdef", _) => call.by_row(call.leading(1, &[Oid, Int4, Bool]), Text, move |v| {
            text_value(objects.index_definition(
                integer_at(v, 0),
                if v.len() > 1 { integer_at(v, 1) } else { 0 },
                v.get(2) == Some(&true.into()),
            ))
        }),
        ("pg_get_function_result" | "pg_get_function_arguments" | "pg_get_function_identity_arguments", _) => {
            let is_result = call.name.ends_with("result");
            call.by_row(&[Oid], Text, move |v| {
                text_value(FUNCTIONS.get(&integer_at(v, 0)).map(|function| match is_result {
                    true => format!("{}{}", if function.returns_set { "SETOF " } else { "" }, function.result),
                    false => function.arguments.iter().map(SqlType::to_string).collect::<Vec<_>>().join(", "),
                }))
            })
        }
        // A counter is no object that could be named.
        ("pg_get_serial_sequence", _) => nothing(2, &[Text, Text]),
        ("pg_get_statisticsobjdef_columns" | "pg_get_partkeydef" | "pg_get_functiondef", _) => nothing(1, &[Oid]),
        ("pg_get_ruledef" | "pg_get_triggerdef", _) => nothing(1, &[Oid, Bool]),
        ("shobj_description", _) => nothing(2, &[Oid, Text]),
        ("pg_tablespace_location", _) => call.by_row(&[Oid], Text, |_| text_value(Some(String::new()))),
        ("obj_description", _) => {
            call.by_row(call.leading(1, &[Oid, Text]), Text, move |v| text_value(objects.comment(integer_at(v, 0), 0)))
        }
        ("col_description", _) => call.by_row(&[Oid, Int4], Text, move |v| {
            text_value(objects.comment(integer_at(v, 0), integer_at(v, 1) as usize))
        }),
        ("pg_relation_size" | "pg_table_size" | "pg_total_relation_size" | "pg_indexes_size", [table]) => {
            let arguments = vec![cast(call.context, table.clone(), &CLASS)?];
            let counts_rows = call.name != "pg_indexes_size";
            call.on(arguments).by_row(&[CLASS], Int8, move |v| {
                Ok((if counts_rows { objects.bytes(Some(integer_at(v, 0))) } else { 0 }).into())
            })
        }
        ("pg_database_size", [_]) => Ok(Some(Typed::new(lit(objects.bytes(None)), Int8))),
        ("pg_size_pretty", [size]) if size.ty.is_number() => call
            .on(vec![cast(call.context, size.clone(), &Int8)?])
            .by_row(&[Int8], Text, |v| text_value(Some(size_pretty(integer_at(v, 0))))),
        _ => Ok(None),
    }
}
