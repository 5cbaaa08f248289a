//! Apache Paimon: numbered snapshots and schemas in JSON, manifests in Avro, and for a primary key sorted runs to merge.

mod casts;
mod files;
mod merge;
mod partitions;
mod schema;
mod vector;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use merge::{Bucket, Run};
use serde::Deserialize;
use vector::Vector;

use super::history::{History, Reader, Version, version_id};
use super::{External, hash_of, json, not_a_table};
use crate::iceberg::MetadataCache;
use crate::metadata::TableMetadata;
use crate::store::Stored;
use crate::{Error, Result};
use schema::{Definition, StoredSchema};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Snapshot {
    schema_id: i64,
    base_manifest_list: String,
    delta_manifest_list: String,
    index_manifest: Option<String>,
    commit_kind: String,
    time_millis: i64,
}

pub(super) struct Snapshots {
    pub origin: String,
    root: String,
    /// Each with the schema that its files are read and merged by.
    by_number: BTreeMap<i64, (Arc<Snapshot>, Arc<Definition>)>,
    /// By schema id.
    definitions: BTreeMap<i64, Arc<Definition>>,
    /// Whether a name has stood for two columns.
    reuses_names: bool,
}

/// The files `KIND/KIND-NUMBER`.
async fn numbered(cache: &MetadataCache, root: &str, kind: &str) -> Result<BTreeMap<i64, Stored>> {
    let listed = cache.store.list(&format!("{root}/{kind}"), |_| false).await?.into_iter();
    Ok(listed
        .filter_map(|file| Some((file.name().strip_prefix(kind)?.strip_prefix('-')?.parse().ok()?, file)))
        .collect())
}

async fn read_each<T>(cache: &MetadataCache, files: &BTreeMap<i64, Stored>) -> Result<BTreeMap<i64, Arc<T>>>
where
    T: serde::de::DeserializeOwned + Send + Sync + 'static,
{
    let mut all = BTreeMap::new();
    for (number, file) in files {
        let read = async { json::parse(&file.location, &cache.store.read(&file.location).await?) };
        all.insert(*number, cache.remembered(&file.cache_key(), |_: &T| file.size as usize, read).await?);
    }
    Ok(all)
}

pub(super) async fn open(cache: &MetadataCache, external: External<'_>) -> Result<Arc<TableMetadata>> {
    let root = external.location;
    // In this order, so that every snapshot's schema is seen.
    let (snapshots, schemas) = (numbered(cache, root, "snapshot").await?, numbered(cache, root, "schema").await?);
    let describe = async {
        let schemas = read_each::<StoredSchema>(cache, &schemas).await?;
        Ok(history(root, read_each(cache, &snapshots).await?, &schemas)?.into_metadata(external))
    };
    let key = format!("snapshots {}", hash_of(&(&snapshots, &schemas)));
    cache.remembered(&key, TableMetadata::memory_bytes, describe).await
}

fn history(
    root: &str,
    snapshots: BTreeMap<i64, Arc<Snapshot>>,
    schemas: &BTreeMap<i64, Arc<StoredSchema>>,
) -> Result<History> {
    let names = schema::Names::of(schemas.values().map(Arc::as_ref));
    let each = schemas.iter().map(|(id, schema)| Ok((*id, Arc::new(Definition::new(root, schema.clone(), &names)?))));
    let definitions = each.collect::<Result<BTreeMap<_, _>>>()?;
    let (present_id, present) =
        definitions.last_key_value().ok_or_else(|| not_a_table("Paimon", root, "schema/schema-0"))?;
    let last_number = snapshots.keys().next_back().copied();
    let (mut versions, mut by_number) = (Vec::new(), BTreeMap::new());
    for (number, snapshot) in snapshots {
        let missing = || Error::corrupt(root, format!("the schema of snapshot {number} is missing"));
        let definition = definitions.get(&snapshot.schema_id).ok_or_else(missing)?;
        // Paimon reads the latest snapshot by the latest schema, so a change to that alone can give other rows.
        let is_reread = Some(number) == last_number && !present.reads_as(definition);
        let reread_by = if is_reread { format!(" {present_id}") } else { String::new() };
        versions.push(Version {
            // After a rollback, the numbers are used again.
            id: version_id(&format!("{}{reread_by}", snapshot.delta_manifest_list), number),
            number,
            timestamp_ms: snapshot.time_millis,
            // Even a compaction can change which rows are seen.
            operation: if snapshot.commit_kind == "APPEND" { "append" } else { "overwrite" },
            updates_by: Some(definition.key_ids()).filter(|ids| !ids.is_empty()),
            shape: definition.shape.clone(),
        });
        by_number.insert(number, (snapshot, if is_reread { present } else { definition }.clone()));
    }
    let origin = schemas.values().next().map(|first| first.origin()).unwrap_or_default();
    let present = present.shape.clone();
    let snapshots = Snapshots { origin, root: root.into(), by_number, definitions, reuses_names: names.are_reused };
    Ok(History { versions, present, reader: Reader::Paimon(snapshots) })
}
