//! `system.tables`: what each table promises, and how its files stand.

use std::collections::{BTreeMap, BTreeSet};

use tarn_binder::{Environment, freshness_seconds, missing_controls, sees_counts};
use tarn_common::Result;
use tarn_common::access::{Controls, Privilege};
use tarn_sources::history::cells::{Cell, Contents, column, map_of, to_batch};
use tarn_storage::{Table, Transform};
use tarn_types::SqlType::{self, Bool, Int4, Int8, Text};
use tarn_types::catalog::DATABASE;
use tarn_types::rules;

use super::tables::texts;

pub(super) struct Contract<'a> {
    pub table: Table,
    pub controls: &'a Controls,
    pub primary_key: Vec<String>,
    pub partition_fields: Vec<String>,
    pub sorted_by: Vec<String>,
    pub settings: tarn_storage::Properties,
    missing: Vec<&'static str>,
    shows_counts: bool,
}

/// As `PARTITIONED BY` takes it.
fn term(table: &Table, source_id: i32, transform: &Transform) -> String {
    match (table.field(source_id).map_or("", |field| &field.name), transform) {
        (name, Transform::Identity) => name.to_owned(),
        (name, Transform::Bucket(count)) => format!("bucket({count}, {name})"),
        (name, Transform::Truncate(width)) => format!("truncate({width}, {name})"),
        (name, other) => format!("{other}({name})"),
    }
}

impl<'a> Contract<'a> {
    pub(super) fn of(environment: &'a Environment, table: Table) -> Result<Self> {
        let key = rules::primary_key(&table)?.into_iter().flat_map(|key| key.fields);
        let sorted = table.sorted_by().into_iter();
        Ok(Self {
            controls: environment.context.caller().rules.relation(table.uuid()),
            primary_key: key.filter_map(|id| Some(table.field(id)?.name.clone())).collect(),
            partition_fields: table
                .partitioned_by()?
                .iter()
                .map(|own| term(&table, own.source_id, &own.transform))
                .collect(),
            sorted_by: sorted
                .map(|own| term(&table, own.source_id, &own.transform) + if own.descending { " DESC" } else { "" })
                .collect(),
            settings: table.settings()?,
            missing: missing_controls(&table)?,
            shows_counts: sees_counts(environment, &table),
            table,
        })
    }

    /// By the id that its controls know it by.
    pub(super) fn column_name(&self, id: i32) -> Option<&String> {
        let fields = self.table.schema().fields.iter();
        fields.into_iter().find(|field| rules::first_id(&self.table, field) == id).map(|field| &field.name)
    }

    pub(super) fn tags(&self) -> impl Iterator<Item = &String> {
        self.controls.tags.iter().filter(|(column, _)| column.is_none()).map(|(_, tag)| tag)
    }

    pub(super) fn column_tags(&self) -> BTreeMap<&String, BTreeSet<&String>> {
        let mut tags = BTreeMap::<_, BTreeSet<_>>::new();
        for (column, tag) in self.controls.tags.iter().filter_map(|(id, tag)| Some((self.column_name((*id)?)?, tag))) {
            tags.entry(column).or_default().insert(tag);
        }
        tags
    }

    fn total(&self, key: &str) -> Option<i64> {
        self.table.snapshot().map_or(Some(0), |own| own.summary.get(key)?.parse().ok()).filter(|_| self.shows_counts)
    }
}

pub(super) fn contents(environment: &Environment) -> Result<Contents> {
    let caller = environment.context.caller();
    let mut rows = Vec::new();
    let is_listed = |schema: &str| {
        schema != tarn_storage::TEMPORARY_SCHEMA
            && environment.check_schema(caller.role, Privilege::Usage, schema).is_ok()
    };
    for (name, _) in environment.context.objects.state.tables().filter(|(name, _)| is_listed(&name.schema)) {
        match environment.load_table(name).and_then(|table| Contract::of(environment, table)) {
            Ok(contract) => rows.extend(caller.has_any_privilege(contract.controls).then_some(contract)),
            // One table that cannot be read must not hide the rest.
            Err(error) => environment.note_left_out(&format!("{name} out of system.tables"), &error)?,
        }
    }
    let list = || SqlType::array_of(Text);
    to_batch(vec![
        column("table", Text, &rows, |row| Cell::from(row.table.name().to_string().as_str())),
        column("table_format", Text, &rows, |row| row.table.external().map_or("iceberg", |own| own.format.word())),
        column("catalog", Text, &rows, |_| DATABASE),
        column("snapshot_id", Int8, &rows, |row| row.table.snapshot_id()),
        column("primary_key", list(), &rows, |row| texts(&row.primary_key)),
        column("partition_fields", list(), &rows, |row| texts(&row.partition_fields)),
        column("schema_version", Int4, &rows, |row| row.table.schema().schema_id),
        column("data_freshness_seconds", Int8, &rows, |row| freshness_seconds(&row.table)),
        column("time_travel_enabled", Bool, &rows, |row| !row.missing.contains(&"time_travel")),
        column("freshness_slo_seconds", Int8, &rows, |row| i64::try_from(row.settings.freshness_slo_seconds).ok()),
        column("agent_ready", Bool, &rows, |row| row.missing.is_empty()),
        column("missing_controls", list(), &rows, |row| texts(&row.missing)),
        column("owner", Text, &rows, |row| caller.rules.name_of(row.controls.owner)),
        column("tags", list(), &rows, |row| texts(row.tags())),
        column("column_tags", map_of(Text, list()), &rows, |row| {
            Cell::many(row.column_tags().into_iter().map(|(column, tags)| Cell::pair(column.as_str(), texts(tags))))
        }),
        column("status", Text, &rows, |row| row.controls.status.as_ref().map_or("active", |own| own.standing.word())),
        column("status_reason", Text, &rows, |row| row.controls.status.as_ref().map(|own| own.reason.as_str())),
        column("sorted_by", list(), &rows, |row| texts(&row.sorted_by)),
        column("rows", Int8, &rows, |row| row.total("total-records")),
        column("data_files", Int8, &rows, |row| row.total("total-data-files")),
        column("delete_files", Int8, &rows, |row| row.total("total-delete-files")),
        column("bytes", Int8, &rows, |row| row.total("total-files-size")),
        column("average_file_bytes", Int8, &rows, |row| {
            row.total("total-files-size")?.checked_div(row.total("total-data-files")?)
        }),
    ])
}
