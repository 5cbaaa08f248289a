//! One version of a table, and the cache of the immutable files that describe it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;
use quick_cache::{Weighter, sync::Cache};
use rayon::prelude::*;

use super::manifest::Manifest;
use super::manifest_list::{self, ManifestFile};
use super::metadata::TableMetadata;
use super::partition::{Direction, NullOrder};
use super::{PartitionTerm, SortTerm};
use crate::error::blocking;
use crate::{Error, Name, Result, Schema, Store};

const CACHE_BYTES: u64 = 256 << 20;
const MANIFESTS_READ_AT_ONCE: usize = 32;

#[derive(Clone)]
enum Decoded {
    Metadata(Arc<TableMetadata>),
    List(Arc<[ManifestFile]>),
    Manifest(Arc<Manifest>),
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<String, (Decoded, usize)> for ByBytes {
    fn weight(&self, _: &String, (_, bytes): &(Decoded, usize)) -> u64 {
        *bytes as u64 + 1
    }
}

/// Metadata files by location. They never change, so nothing is invalidated.
pub(crate) struct MetadataCache {
    pub store: Store,
    files: Cache<String, (Decoded, usize), ByBytes>,
}

impl std::fmt::Debug for MetadataCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("MetadataCache")
    }
}

impl MetadataCache {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, files: Cache::with_weighter(256, CACHE_BYTES, ByBytes) }
    }

    async fn metadata(&self, location: &str) -> Result<Arc<TableMetadata>> {
        if let Some((Decoded::Metadata(metadata), _)) = self.files.get(location) {
            return Ok(metadata);
        }
        let bytes = self.store.read(location).await?;
        let metadata = Arc::new(TableMetadata::parse(location, &bytes)?);
        self.files.insert(location.to_owned(), (Decoded::Metadata(metadata.clone()), 4 * bytes.len()));
        Ok(metadata)
    }

    async fn manifest_list(&self, location: &str) -> Result<Arc<[ManifestFile]>> {
        if let Some((Decoded::List(list), _)) = self.files.get(location) {
            return Ok(list);
        }
        let list: Arc<[_]> = manifest_list::decode(location, &self.store.read(location).await?)?.into();
        self.files.insert(location.to_owned(), (Decoded::List(list.clone()), 512 * list.len()));
        Ok(list)
    }

    pub(super) async fn manifests(&self, listed: &[&ManifestFile]) -> Result<Vec<Arc<Manifest>>> {
        let lookup = |file: &&ManifestFile| match self.files.get(&file.location) {
            Some((Decoded::Manifest(manifest), _)) => Some(manifest),
            _ => None,
        };
        let mut found: Vec<_> = listed.iter().map(lookup).collect();
        let missing: Vec<_> = (0..listed.len()).filter(|at| found[*at].is_none()).collect();
        for group in missing.chunks(MANIFESTS_READ_AT_ONCE) {
            let files: Vec<ManifestFile> = group.iter().map(|at| listed[*at].clone()).collect();
            let contents = try_join_all(files.iter().map(|file| self.store.read(&file.location))).await?;
            let decode = |(file, bytes): (ManifestFile, bytes::Bytes)| {
                let manifest = Manifest::decode(&file.location, &bytes)?;
                // A file cut between two blocks still decodes.
                if file.live_files().is_some_and(|expected| (manifest.live.count_set_bits() as i64) < expected) {
                    return Err(Error::corrupt(&file.location, "it has fewer entries than its manifest list says"));
                }
                Ok(Arc::new(manifest))
            };
            let decoded: Vec<_> = blocking(move || files.into_par_iter().zip(contents).map(decode).collect()).await?;
            for (at, manifest) in group.iter().zip(decoded) {
                let entry = (Decoded::Manifest(manifest.clone()), manifest.memory_bytes());
                self.files.insert(listed[*at].location.clone(), entry);
                found[*at] = Some(manifest);
            }
        }
        Ok(found.into_iter().flatten().collect())
    }
}

/// A table as one metadata file describes it. Later commits do not change it.
#[derive(Clone, Debug)]
pub struct Table {
    pub(crate) name: Name,
    /// `None` until the table's creation is committed.
    pub(crate) metadata_location: Option<String>,
    pub(crate) metadata: Arc<TableMetadata>,
    pub(crate) cache: Arc<MetadataCache>,
}

impl Table {
    pub(crate) async fn load(name: Name, location: &str, cache: Arc<MetadataCache>) -> Result<Self> {
        let metadata = cache.metadata(location).await?;
        Ok(Self { name, metadata_location: Some(location.to_owned()), metadata, cache })
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn schema(&self) -> &Schema {
        self.metadata.schema()
    }

    pub fn properties(&self) -> &BTreeMap<String, String> {
        &self.metadata.properties
    }

    pub fn snapshot_id(&self) -> Option<i64> {
        self.metadata.current_snapshot_id
    }

    pub fn store(&self) -> &Store {
        &self.cache.store
    }

    pub fn partitioned_by(&self) -> Result<Vec<PartitionTerm>> {
        let fields = self.metadata.spec(self.metadata.default_spec_id)?.fields.iter();
        Ok(fields.map(|f| PartitionTerm { source_id: f.source_id, transform: f.transform.clone() }).collect())
    }

    pub fn sorted_by(&self) -> Vec<SortTerm> {
        let fields = self.metadata.sort_order().into_iter().flat_map(|order| &order.fields);
        let terms = fields.map(|field| SortTerm {
            source_id: field.source_id,
            transform: field.transform.clone(),
            descending: field.direction == Direction::Desc,
            nulls_first: field.null_order == NullOrder::NullsFirst,
        });
        terms.collect()
    }

    /// Where a new file of this table goes: under the table's folder as it is on this machine now.
    pub(crate) fn new_location(&self, folder: &str, file: &str) -> Result<String> {
        Ok(Store::location_of(&self.store().path(&self.metadata.location)?.join(folder).join(file)))
    }

    pub(super) async fn manifest_list(&self) -> Result<Arc<[ManifestFile]>> {
        let Some(snapshot) = self.metadata.current_snapshot() else { return Ok(Arc::new([])) };
        let list = self.cache.manifest_list(&snapshot.manifest_list).await?;
        // A list cut between two blocks still decodes, and would silently lose rows.
        let listed: Option<i64> = list.iter().filter(|m| !m.holds_deletes).map(ManifestFile::live_files).sum();
        let expected = snapshot.summary.get("total-data-files").and_then(|count| count.parse::<i64>().ok());
        if snapshot.summary.get("engine-name").is_some_and(|engine| engine == "tarn")
            && listed.zip(expected).is_some_and(|(a, b)| a < b)
        {
            return Err(Error::corrupt(&snapshot.manifest_list, "it lists fewer files than its snapshot has"));
        }
        Ok(list)
    }
}
