//! A table's options and layout, as `CREATE TABLE` and `ALTER TABLE` give them.

use std::collections::{BTreeMap, HashSet};

use tarn_common::Result;
use tarn_common::error::{fail, unsupported};
use tarn_parser::{LayoutTerm, parse_sort_terms};
use tarn_storage::{Field, PartitionTerm, Schema, SortTerm, Table, Type};

/// The properties of ours that a user may set. The others hold definitions.
const OWN_OPTIONS: [&str; 5] = [
    "tarn.auto-optimize",
    "tarn.auto-vacuum",
    "tarn.freshness-slo-seconds",
    "tarn.orphan-min-age-ms",
    "tarn.replay-window-ms",
];

fn source_id(schema: &Schema, path: &[String]) -> Result<i32> {
    let mut fields = schema.fields.as_slice();
    let mut id = 0;
    for name in path {
        let Some(field) = fields.iter().find(|field| field.name == *name) else {
            fail!(
                UNKNOWN_COLUMN,
                "column \"{}\" named in the table's partitioning or order does not exist",
                path.join(".")
            );
        };
        (fields, id) = (if let Type::Struct(nested) = &field.ty { nested.as_slice() } else { &[] }, field.id);
    }
    Ok(id)
}

pub(super) fn partition_term(schema: &Schema, term: &LayoutTerm) -> Result<PartitionTerm> {
    Ok(PartitionTerm { source_id: source_id(schema, &term.path)?, transform: term.transform.clone() })
}

fn sort_terms(schema: &Schema, text: &str) -> Result<Vec<SortTerm>> {
    let terms = if text.trim().is_empty() { Vec::new() } else { parse_sort_terms(text)? };
    let terms = terms.into_iter().map(|(term, descending, nulls_first)| {
        Ok(SortTerm { source_id: source_id(schema, &term.path)?, transform: term.transform, descending, nulls_first })
    });
    terms.collect()
}

/// Version 3 has columns of its own by these names.
pub(super) fn check_column_names(table: &Table) -> Result<()> {
    let is_reserved = |field: &&Field| table.has_lineage() && Field::lineage().iter().any(|own| own.name == field.name);
    match table.schema().fields.iter().find(is_reserved) {
        Some(field) => fail!(DUPLICATE_COLUMN, "column name \"{}\" conflicts with a system column name", field.name),
        None => Ok(()),
    }
}

/// A name with no dot is some engine's option, and keeping it as a note would ignore it.
fn check_is_property(key: &str) -> Result<()> {
    if key.starts_with("tarn.") && !OWN_OPTIONS.contains(&key)
        || !key.contains('.') && !["comment", "owner"].contains(&key)
    {
        let hint = "Use sorted_by or one of Iceberg's properties. A note of your own needs a dotted name, such as 'team.owner'.";
        return Err(unsupported(format!("the table option \"{key}\"")).with_hint(hint));
    }
    Ok(())
}

pub(super) fn set(table: &mut Table, options: &[(String, String)]) -> Result<()> {
    let (mut seen, mut properties) = (HashSet::new(), BTreeMap::new());
    for (key, value) in options {
        match (key.as_str(), value.to_ascii_lowercase().as_str()) {
            _ if !seen.insert(key) => fail!(INVALID_PARAMETER, "parameter \"{key}\" specified more than once"),
            ("sorted_by", _) => table.set_sort_order(&sort_terms(table.schema(), value)?)?,
            ("format-version" | "format_version", "2") => table.set_format_version(2)?,
            ("format-version" | "format_version", "3") => table.set_format_version(3)?,
            ("format", "parquet") => {}
            ("format-version" | "format_version" | "format", _) => {
                return Err(unsupported(format!("a table with {key} {value}")));
            }
            _ => _ = check_is_property(key).map(|()| properties.insert(key.clone(), value.clone()))?,
        }
    }
    table.set_properties(properties)?;
    check_column_names(table)
}

pub(super) fn reset(table: &mut Table, keys: &[String]) -> Result<()> {
    for key in keys {
        match key.as_str() {
            "sorted_by" => table.set_sort_order(&[])?,
            _ => _ = check_is_property(key).and(Ok(table.properties_mut()?.remove(key)))?,
        }
    }
    Ok(table.set_properties(BTreeMap::new())?)
}
