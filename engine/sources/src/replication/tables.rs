//! The published tables, as the publisher's catalog has them.

use serde::{Deserialize, Serialize};
use tarn_common::{Result, SqlState};
use tarn_storage::Name;
use tarn_types::SqlType;

use super::Publisher;
use crate::federation::{Dialect, of_postgres_name};

/// A subscription keeps this, so a field is only ever added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublishedTable {
    pub id: u32,
    pub name: Name,
    pub columns: Vec<PublishedColumn>,
    /// The names of the columns that tell its rows apart, if the stream has such.
    pub key: Vec<String>,
    /// It changes when the table is rewritten. A partitioned table has 0.
    pub file: u32,
    /// The highest number that any of its columns has had.
    pub last_column: i16,
    filter: Option<String>,
    /// The file of each of its partitions.
    partitions: Vec<u32>,
}

/// How a table has changed in ways that the stream does not tell.
pub enum Drift {
    /// Its rows are still what the stream has made of them.
    Harmless,
    /// They may not be.
    Rewritten,
    /// Its copy's columns no longer suit it.
    Altered(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublishedColumn {
    pub name: String,
    pub number: i16,
    /// With its modifier.
    pub type_id: (u32, i32),
    /// Of a domain's base type.
    declared: String,
    /// It changes whenever the column is altered.
    version: String,
    /// Those of an enum, each with its id.
    labels: Vec<String>,
    /// What the rows that are older than the column have in it.
    pub earlier_value: Option<String>,
}

impl PublishedColumn {
    /// A type that tarn lacks is kept as its text.
    pub fn ty(&self) -> SqlType {
        of_postgres_name(&self.declared).unwrap_or(SqlType::Text)
    }

    /// Whether it may have any number of digits after the point.
    pub fn has_free_scale(&self) -> bool {
        self.declared.trim_end_matches("[]") == "numeric"
    }
}

impl PublishedTable {
    pub fn drift_to(&self, now: &Self) -> Drift {
        let (mut is_altered, mut has_other_values) = (false, false);
        for column in &self.columns {
            let Some(own) = now.columns.iter().find(|own| own.name == column.name && own.number == column.number)
            else {
                return Drift::Altered(format!("column \"{}\" has been dropped or renamed", column.name));
            };
            if own.type_id != column.type_id {
                return Drift::Altered(format!("column \"{}\" has a new type", column.name));
            }
            is_altered |= own.version != column.version;
            has_other_values |= !column.labels.iter().all(|label| own.labels.contains(label));
        }
        // A new file by itself comes of TRUNCATE, which is streamed, or of VACUUM FULL.
        let is_rewritten = self.file != now.file && (is_altered || now.columns.len() > self.columns.len());
        match is_rewritten || has_other_values || self.filter != now.filter || self.partitions != now.partitions {
            true => Drift::Rewritten,
            false => Drift::Harmless,
        }
    }

    /// Of the published rows.
    pub(super) fn query(&self) -> String {
        let columns = Vec::from_iter(self.columns.iter().map(|column| Dialect::Postgres.name(&column.name))).join(", ");
        // The tables that inherit from it are published by themselves.
        let only = if self.file == 0 { "" } else { "ONLY " };
        let filter = self.filter.as_deref().unwrap_or("true");
        format!("SELECT {columns} FROM {only}{} WHERE {filter}", Dialect::Postgres.table(&self.name))
    }
}

impl Publisher {
    /// It fails unless a copy can follow these publications.
    pub async fn tables(&mut self, publications: &[String]) -> Result<Vec<PublishedTable>> {
        let refused = |reason: String| Err(SqlState::WRONG_STATE.error(reason));
        if self.value("SHOW wal_level").await?.as_deref() != Some("logical") {
            return refused("the publisher needs wal_level = logical".into());
        }
        let names = Vec::from_iter(publications.iter().map(|name| Dialect::Postgres.text(name)));
        for (name, text) in publications.iter().zip(&names) {
            let sql = format!(
                "SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate FROM pg_publication WHERE pubname = {text}"
            );
            match self.value(&sql).await?.as_deref() {
                Some("t") => {}
                Some(_) => return refused(format!("publication \"{name}\" leaves out some kinds of change")),
                None => {
                    return Err(SqlState::UNKNOWN_OBJECT.error(format!("the publisher has no publication \"{name}\"")));
                }
            }
        }
        // Row filters and column lists came with version 15, and `to_jsonb` asks for them without naming them.
        let sql = format!(
            "WITH published AS (
                 SELECT schemaname, tablename, min(to_jsonb(p) ->> 'attnames')::jsonb AS names,
                        CASE WHEN bool_and(to_jsonb(p) ->> 'rowfilter' IS NOT NULL)
                             THEN string_agg('(' || (to_jsonb(p) ->> 'rowfilter') || ')', ' OR ') END AS filter
                 FROM pg_publication_tables p WHERE pubname IN ({}) GROUP BY 1, 2
             )
             SELECT json_build_object(
                 'id', c.oid::int8, 'name', json_build_object('schema', schemaname, 'name', tablename),
                 'file', c.relfilenode::int8, 'last_column', c.relnatts, 'filter', filter,
                 'partitions', ARRAY(
                     SELECT pg_relation_filenode(relid)::int8 FROM pg_partition_tree(c.oid)
                     WHERE c.relkind = 'p' AND pg_relation_filenode(relid) IS NOT NULL ORDER BY 1),
                 'key', ARRAY(
                     SELECT attname FROM pg_index i JOIN pg_attribute ON attrelid = indrelid
                     WHERE indrelid = c.oid AND indimmediate AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
                       AND CASE WHEN relreplident = 'i' THEN indisreplident ELSE indisprimary END ORDER BY attnum),
                 'columns', ARRAY(
                     SELECT json_build_object(
                         'name', attname, 'number', attnum, 'type_id', json_build_array(atttypid::int8, atttypmod),
                         'declared', CASE WHEN typtype = 'd' THEN format_type(typbasetype, typtypmod)
                                          ELSE format_type(atttypid, atttypmod) END,
                         'version', a.xmin::text,
                         'labels', ARRAY(SELECT e.oid || ' ' || enumlabel FROM pg_enum e
                                         WHERE enumtypid IN (t.oid, typelem, typbasetype) ORDER BY e.oid),
                         'earlier_value', (attmissingval::text::text[])[1])
                     FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid
                     WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND (names IS NULL OR names ? attname)
                       AND (attgenerated = '' OR current_setting('server_version_num')::int >= 180000)
                     ORDER BY attnum))
             FROM published JOIN pg_namespace n ON nspname = schemaname
                            JOIN pg_class c ON relnamespace = n.oid AND relname = tablename
             ORDER BY schemaname, tablename",
            names.join(", ")
        );
        let rows = self.rows(&sql).await?;
        let tables = rows.iter().flatten().flatten().map(|json| serde_json::from_str(json));
        tables
            .collect::<Result<_, _>>()
            .map_err(|error| SqlState::WRONG_STATE.error(format!("the publisher's catalog: {error}")))
    }
}
