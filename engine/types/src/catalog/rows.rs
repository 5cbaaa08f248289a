//! The contents of the system tables.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringViewArray};
use arrow::datatypes::Schema;
use tarn_common::Result;
use tarn_common::access::ADMINISTRATOR_ID;
use tarn_storage::Name;

use super::definitions::SystemTable;
use super::description::Description;
use super::{DATABASE, access, builtins, relations, standard};
use crate::datetime::{SECOND, Zone};
use crate::{Context, SqlType, input};

pub(super) const TABLE_METHOD_OID: i64 = 2;
pub(super) const INDEX_METHOD_OID: i64 = 403;
pub(super) const DEFAULT_COLLATION_OID: i64 = 100;

/// Describes a user's table or view.
pub type Describe<'a> = &'a mut dyn FnMut(&Name) -> Result<Arc<Description>>;

/// Values as text, by column. In `pg_catalog`, one left out is false, zero or an empty flag, or else NULL.
pub type Row = Vec<(&'static str, String)>;

#[macro_export]
macro_rules! row {
    ($($column:ident: $value:expr),* $(,)?) => {
        vec![$((stringify!($column), $value.to_string())),*]
    };
}

impl SystemTable {
    pub fn contents(&self, context: &Context, describe: Describe) -> Result<RecordBatch> {
        let table = self.name.name.as_str();
        let is_standard = self.name.schema == "information_schema";
        let rows = match of_the_server(table, context)
            .or_else(|| builtins::rows(table, &context.objects, describe))
            .or_else(|| access::of_roles(table, context.caller()))
        {
            Some(rows) => rows,
            None if is_standard => standard::rows(table, &context.objects, describe)?,
            None => relations::rows(table, &context.objects, describe)?,
        };
        let columns = self.columns.iter().map(|(name, ty)| {
            let default = match ty {
                _ if is_standard => None,
                SqlType::Bool | SqlType::Oid | SqlType::Object(_) | SqlType::Int2 | SqlType::Int4 => Some("0"),
                SqlType::Flag | SqlType::Vector(_) => Some(""),
                _ => None,
            };
            let texts = rows
                .iter()
                .map(|row| row.iter().find(|(column, _)| column == name).map(|(_, text)| text.as_str()).or(default));
            input::parse(&texts.collect::<StringViewArray>(), ty, context.zone)
        });
        let schema = Schema::new(self.columns.iter().map(|(name, ty)| ty.to_field(name)).collect::<Vec<_>>());
        Ok(RecordBatch::try_new(Arc::new(schema), columns.collect::<Result<_>>()?)?)
    }
}

fn of_the_server(table: &str, context: &Context) -> Option<Vec<Row>> {
    let rules = &context.caller().rules;
    let owner = ADMINISTRATOR_ID;
    let schemas = || context.objects.oids().schemas.iter().map(|(oid, name)| (oid, name, rules.schema(name)));
    Some(match table {
        "pg_namespace" => schemas().map(|(oid, name, own)| [row![oid: oid, nspname: name, nspowner: own.owner], access::list("nspacl", rules, own, None)].concat()).collect(),
        "schemata" => schemas().map(|(_, name, own)| row![catalog_name: DATABASE, schema_name: name, schema_owner: rules.name_of(own.owner)]).collect(),
        "pg_stat_activity" => context.connections.rows(context.caller()),
        "pg_am" => vec![row![oid: TABLE_METHOD_OID, amname: "iceberg", amtype: 't'], row![oid: INDEX_METHOD_OID, amname: "btree", amtype: 'i']],
        "pg_database" => vec![row![
            oid: 5, datname: DATABASE, datdba: owner, encoding: 6, datlocprovider: 'c', datallowconn: true, datconnlimit: -1,
            dattablespace: 1663, datcollate: "C", datctype: "C.UTF-8",
        ]],
        "pg_tablespace" => vec![row![oid: 1663, spcname: "pg_default", spcowner: owner]],
        "pg_language" => vec![row![oid: 12, lanname: "internal", lanowner: owner]],
        "pg_collation" => [(DEFAULT_COLLATION_OID, "default"), (950, "C"), (951, "POSIX")]
            .map(|(oid, name)| row![oid: oid, collname: name, collnamespace: 11, collowner: owner, collprovider: 'c', collisdeterministic: true, collencoding: -1])
            .into(),
        "character_sets" => vec![row![character_set_name: "UTF8", character_repertoire: "UCS", form_of_use: "UTF8", default_collate_catalog: DATABASE]],
        "pg_settings" => {
            let spelled = |name: &String| ["DateStyle", "IntervalStyle", "TimeZone"].into_iter().find(|own| own.eq_ignore_ascii_case(name)).map_or(name.clone(), str::to_owned);
            context.settings.iter().map(|(name, value)| row![name: spelled(name), setting: value, context: "user", vartype: if ["on", "off"].contains(&value.as_str()) { "bool" } else { "string" }]).collect()
        }
        "pg_cursors" => context.cursors.iter().map(|own| row![name: own.name, statement: own.sql, is_holdable: own.holds]).collect(),
        "pg_timezone_names" => {
            let zones = chrono_tz::TZ_VARIANTS.iter().filter_map(|named| {
                let zone = Zone::Named(*named);
                let now = context.now;
                let offset = format!("{} microseconds", i64::from(zone.offset_at(now).ok()?) * SECOND);
                Some(row![name: named.name(), abbrev: zone.abbreviation_at(now).ok()?, utc_offset: offset, is_dst: zone.is_saving_at(now)])
            });
            zones.collect()
        }
        _ => return None,
    })
}
