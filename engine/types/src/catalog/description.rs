//! A table or view as the system tables show it.

use std::collections::BTreeMap;

use tarn_common::Result;
use tarn_storage::Table;

use crate::SqlType;
use crate::quote_name;
use crate::rules::{self, Constraint};
use crate::stored::{columns_of, from_storage};

#[derive(Default)]
pub struct Description {
    pub(super) attributes: Vec<Attribute>,
    pub(super) constraints: Vec<ShownConstraint>,
    pub(super) is_unpopulated: bool,
    /// By a column's position from 1, or 0 for the whole.
    pub(super) comments: BTreeMap<usize, String>,
    /// As its snapshot counts them, so with any that delete files hide.
    pub(super) rows: Option<u64>,
    pub(super) bytes: u64,
    pub(super) uuid: String,
    pub(super) column_ids: Vec<(String, i32)>,
}

pub(super) struct Attribute {
    pub name: String,
    pub ty: SqlType,
    pub not_null: bool,
    pub default: Option<String>,
}

#[derive(Clone, PartialEq)]
pub(super) struct ShownConstraint {
    pub name: String,
    /// `c`, `p` or `u`, as `pg_constraint` has it, or `i` for an index that is not unique.
    pub kind: char,
    /// Made by `CREATE INDEX`, and so no constraint to clients.
    pub is_index: bool,
    pub column_names: Vec<String>,
    /// A key's columns, counted from 1.
    pub columns: Vec<usize>,
    pub definition: String,
}

/// PostgreSQL shows the type of a default that is a string.
fn with_type(sql: String, ty: &SqlType) -> String {
    let inside = sql.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    let is_string = inside.is_some_and(|inside| !inside.replace("''", "").contains('\''));
    if is_string { format!("{sql}::{}", ty.name()) } else { sql }
}

/// Counted from 1.
fn places_of(columns: &[String], table: &Table) -> Vec<usize> {
    (1..).zip(&table.schema().fields).filter(|(_, field)| columns.contains(&field.name)).map(|(at, _)| at).collect()
}

impl Description {
    pub fn of_columns(columns: impl Iterator<Item = (String, SqlType)>) -> Self {
        let attributes = columns.map(|(name, ty)| Attribute { name, ty, not_null: false, default: None });
        Self { attributes: attributes.collect(), ..Self::default() }
    }

    /// Without the columns after the `shown` ones.
    pub fn of_rollup(table: &Table, shown: usize) -> Self {
        let attributes = Self::of_columns(columns_of(table).into_iter().take(shown)).attributes;
        Self { attributes, is_unpopulated: table.snapshot().is_none(), ..Self::of_stored(table) }
    }

    fn of_stored(table: &Table) -> Self {
        let total = |key| table.snapshot().map_or(Some(0), |snapshot| snapshot.summary.get(key)?.parse().ok());
        let comments = std::iter::once(table.properties().get("comment").map(String::as_str))
            .chain(table.schema().fields.iter().map(|field| field.doc()));
        let comments = comments.enumerate().filter_map(|(position, text)| Some((position, text?.to_owned()))).collect();
        Self {
            comments,
            rows: total("total-records"),
            bytes: total("total-files-size").unwrap_or(0),
            uuid: table.uuid().to_owned(),
            column_ids: table
                .schema()
                .fields
                .iter()
                .map(|field| field.name.clone())
                .zip(rules::first_ids(table))
                .collect(),
            ..Self::default()
        }
    }

    pub fn without_counts(self) -> Self {
        Self { rows: None, bytes: 0, ..self }
    }

    /// `columns_in` gives the columns that an expression names.
    pub fn of_table(table: &Table, columns_in: fn(&str) -> Vec<String>) -> Result<Self> {
        let fields = &table.schema().fields;
        let attributes = fields.iter().map(|field| {
            let ty = from_storage(field, table.properties());
            let default = rules::default_of(table, field)?;
            let default = default.map(|own| with_type(own.sql, &ty));
            Ok(Attribute { name: field.name.clone(), ty, not_null: field.required, default })
        });
        let constraints = rules::constraints(table)?.into_iter().map(|(name, constraint)| match constraint {
            Constraint::Check(check) => ShownConstraint {
                name,
                kind: 'c',
                is_index: false,
                column_names: Vec::new(),
                columns: places_of(&columns_in(&check.sql), table),
                definition: format!("CHECK ({})", check.sql),
            },
            Constraint::Key(key) => {
                let columns = rules::positions(table, &key.fields).unwrap_or_default();
                let names: Vec<_> = columns.iter().map(|column| quote_name(&fields[*column].name)).collect();
                let (kind, words) = if key.primary { ('p', "PRIMARY KEY") } else { ('u', "UNIQUE") };
                let definition =
                    format!("{words} ({}){}", names.join(", "), if key.enforced { "" } else { " NOT ENFORCED" });
                let kind = if key.is_index && !key.enforced { 'i' } else { kind };
                ShownConstraint {
                    name,
                    kind,
                    is_index: key.is_index,
                    column_names: names,
                    columns: columns.iter().map(|column| column + 1).collect(),
                    definition,
                }
            }
        });
        Ok(Self {
            attributes: attributes.collect::<Result<_>>()?,
            constraints: constraints.collect(),
            ..Self::of_stored(table)
        })
    }
}
