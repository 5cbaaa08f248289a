//! The rows of `information_schema`. The standard has no materialized views, so they are left out, as in PostgreSQL.

use tarn_common::Result;
use tarn_storage::{Name, TEMPORARY_SCHEMA};

use super::description::Attribute;
use super::rows::{Describe, Row};
use super::{DATABASE, Objects, access};
use crate::SqlType;
use crate::row;

fn yes_or_no(is_so: bool) -> &'static str {
    if is_so { "YES" } else { "NO" }
}

pub(super) fn rows(table: &str, objects: &Objects, describe: Describe) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for name in objects.oids().relations.values().filter(|name| objects.kind_of(name) != 'm') {
        let description = objects.description(name, table == "columns", describe)?;
        let view = objects.view(name);
        let controls = objects.controls_of(name).map(|(controls, _)| controls);
        if controls.is_some_and(|controls| !objects.caller.has_any_privilege(controls)) {
            continue;
        }
        let constraints = description.constraints.iter().filter(|constraint| !constraint.is_index);
        let own: Vec<Row> = match table {
            "tables" => vec![row![table_type: table_type(objects, name), is_insertable_into: yes_or_no(view.is_none()), is_typed: "NO"]],
            "views" => view.iter().map(|view| row![view_definition: view.sql, check_option: "NONE", is_updatable: "NO", is_insertable_into: "NO"]).collect(),
            "columns" => description.attributes.iter().zip(1..).map(|(attribute, position)| column(attribute, position, view.is_none())).collect(),
            "table_privileges" => controls.map(|own| access::table_privileges(&objects.caller.rules, own)).unwrap_or_default(),
            "table_constraints" => constraints
                .map(|own| {
                    let kind = own.definition.split(" (").next().unwrap_or_default();
                    row![constraint_name: own.name, constraint_type: kind, is_deferrable: "NO", initially_deferred: "NO", enforced: yes_or_no(!own.definition.ends_with("NOT ENFORCED"))]
                })
                .collect(),
            "check_constraints" => constraints.filter_map(|own| Some(row![constraint_name: own.name, check_clause: own.definition.strip_prefix("CHECK ")?])).collect(),
            "key_column_usage" | "constraint_column_usage" => constraints
                .filter(|own| own.kind != 'c' || table == "constraint_column_usage")
                .flat_map(|own| own.columns.iter().zip(1..).map(|(column, position)| row![constraint_name: own.name, column_name: description.attributes[column - 1].name, ordinal_position: position]))
                .collect(),
            _ => break,
        };
        let shared = row![table_catalog: DATABASE, table_schema: name.schema, table_name: name.name, constraint_catalog: DATABASE, constraint_schema: name.schema];
        rows.extend(own.into_iter().map(|row| [row, shared.clone()].concat()));
    }
    Ok(rows)
}

fn table_type(objects: &Objects, name: &Name) -> &'static str {
    match objects.kind_of(name) {
        'v' => "VIEW",
        _ if name.schema == TEMPORARY_SCHEMA => "LOCAL TEMPORARY",
        _ => "BASE TABLE",
    }
}

fn column(attribute: &Attribute, position: i32, is_updatable: bool) -> Row {
    let ty = &attribute.ty;
    let (data_type, udt_name) = match ty.wire_element() {
        Some(element) => ("ARRAY".to_owned(), format!("_{}", element.builtin().internal_name)),
        None => (ty.name(), ty.builtin().internal_name.to_owned()),
    };
    let mut row = row![
        column_name: attribute.name, ordinal_position: position, is_nullable: yes_or_no(!attribute.not_null), data_type: data_type,
        udt_catalog: DATABASE, udt_schema: "pg_catalog", udt_name: udt_name, dtd_identifier: position, is_self_referencing: "NO",
        is_identity: "NO", identity_cycle: "NO", is_generated: "NEVER", is_updatable: yes_or_no(is_updatable),
    ];
    row.extend(attribute.default.iter().flat_map(|sql| row![column_default: sql]));
    row.extend(match ty {
        SqlType::Varchar(Some(length)) | SqlType::Char(Some(length)) => {
            row![character_maximum_length: length, character_octet_length: 4 * length]
        }
        SqlType::Numeric(n) if n.padded => {
            row![numeric_precision: n.precision, numeric_scale: n.scale, numeric_precision_radix: 10]
        }
        SqlType::Numeric(_) => row![numeric_precision_radix: 10],
        SqlType::Int2 | SqlType::Int4 | SqlType::Int8 => {
            row![numeric_precision: 8 * ty.size(), numeric_scale: 0, numeric_precision_radix: 2]
        }
        SqlType::Float4 => row![numeric_precision: f32::MANTISSA_DIGITS, numeric_precision_radix: 2],
        SqlType::Float8 => row![numeric_precision: f64::MANTISSA_DIGITS, numeric_precision_radix: 2],
        SqlType::Date => row![datetime_precision: 0],
        SqlType::Time | SqlType::Timestamp | SqlType::Timestamptz | SqlType::Interval => row![datetime_precision: 6],
        _ => Vec::new(),
    });
    row
}
