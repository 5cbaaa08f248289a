//! The cache of the immutable files that describe tables.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use futures::future::try_join_all;
use quick_cache::{Weighter, sync::Cache};
use rayon::prelude::*;

use super::avro_container::Container;
use super::block_index;
use super::deletes::PositionsByFile;
use super::manifest::{Detail, Manifest};
use super::manifest_list::{self, FieldSummary, ManifestFile};
use crate::error::blocking;
use crate::metadata::{SNAPSHOT_BYTES, Segment, TableMetadata};
use crate::{Error, Memory, Positions, Result, Store};

const CACHE_BYTES: usize = 256 << 20;
const MANIFESTS_READ_AT_ONCE: usize = 32;
/// Decoding this much takes a few milliseconds, to which other threads would only add.
const DECODED_IN_PLACE_BYTES: usize = 128 << 10;
/// A part of a manifest is decoded on the caller's thread.
const LARGEST_PARTLY_READ_BYTES: usize = 1 << 20;
const FEWEST_PARTLY_READ_FILES: i64 = 256;

#[derive(Clone)]
pub(crate) enum Decoded {
    Metadata(Arc<TableMetadata>),
    List(Arc<[ManifestFile]>),
    Manifest(Arc<Manifest>),
    Positions(Arc<PositionsByFile>),
    /// Of an external table, with its size in bytes.
    Other(Arc<dyn Any + Send + Sync>, usize),
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<String, Decoded> for ByBytes {
    fn weight(&self, _: &String, decoded: &Decoded) -> u64 {
        1024 + match decoded {
            Decoded::Metadata(metadata) => metadata.memory_bytes(),
            Decoded::List(list) => 512 * list.len(),
            Decoded::Manifest(manifest) => manifest.memory_bytes(),
            Decoded::Positions(files) => files.iter().map(|(file, rows)| file.len() + rows.serialized_size()).sum(),
            Decoded::Other(_, bytes) => *bytes,
        } as u64
    }
}

/// Decoded files by location. They never change, so nothing is invalidated.
pub(crate) struct MetadataCache {
    pub store: Store,
    files: Arc<Cache<String, Decoded, ByBytes>>,
    /// Starts each key of an external table, whose locations need not be its alone.
    pub scope: String,
    /// Whether a REST catalog writes the tables' metadata files, and decides where the tables lie.
    pub is_served: bool,
}

impl std::fmt::Debug for MetadataCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("MetadataCache")
    }
}

impl MetadataCache {
    pub(crate) fn new(store: Store, is_served: bool, memory: &Memory) -> Self {
        let bytes = CACHE_BYTES.min(memory.limit() / 8);
        let files = Arc::new(Cache::with_weighter(64, bytes as u64, ByBytes));
        memory.add_cache(&files, bytes, Cache::set_capacity);
        Self { store, files, scope: String::new(), is_served }
    }

    /// For an external table. It shares this one's room.
    pub(crate) fn within(&self, scope: &str, store: Store) -> Self {
        Self { store, files: self.files.clone(), scope: scope.into(), is_served: false }
    }

    /// `make` runs only if nothing is kept under `key`.
    pub(crate) async fn remembered<T: Any + Send + Sync>(
        &self,
        key: &str,
        bytes_of: impl FnOnce(&T) -> usize,
        make: impl Future<Output = Result<T>>,
    ) -> Result<Arc<T>> {
        if let Some(Decoded::Other(kept, _)) = self.get(key)
            && let Ok(kept) = kept.downcast()
        {
            return Ok(kept);
        }
        let made = Arc::new(make.await?);
        self.insert(key, Decoded::Other(made.clone(), bytes_of(&made)));
        Ok(made)
    }

    /// Another format's deletion vector.
    pub(crate) async fn vector(
        &self,
        location: &str,
        range: Range<u64>,
        decode: impl FnOnce(&[u8]) -> Option<Positions>,
    ) -> Result<Arc<Positions>> {
        let read = async {
            let bytes = self.store.read_ranges(location, std::slice::from_ref(&range)).await?.remove(0);
            decode(&bytes).ok_or_else(|| Error::corrupt(location, "a deletion vector fails its checks"))
        };
        self.remembered(&format!("{location} {}..{}", range.start, range.end), Positions::serialized_size, read).await
    }

    pub(super) fn get(&self, key: &str) -> Option<Decoded> {
        if self.scope.is_empty() { self.files.get(key) } else { self.files.get(&[&self.scope, key].concat()) }
    }

    pub(crate) fn insert(&self, key: &str, decoded: Decoded) {
        self.files.insert([&self.scope, key].concat(), decoded);
    }

    /// For a file that a commit has superseded, which would otherwise crowd out useful ones.
    pub(crate) fn forget(&self, key: &str) {
        self.files.remove(key);
    }

    pub(crate) async fn metadata(&self, location: &str) -> Result<Arc<TableMetadata>> {
        if let Some(Decoded::Metadata(metadata)) = self.get(location) {
            return Ok(metadata);
        }
        let mut metadata = TableMetadata::parse(location, &self.store.read(location).await?)?;
        if crate::pointer::uuid_in(location).is_some_and(|uuid| !uuid.eq_ignore_ascii_case(&metadata.table_uuid)) {
            let replaced = std::io::Error::new(std::io::ErrorKind::NotFound, "another table has taken its place");
            return Err(Error::io("read", location, replaced));
        }
        if let Some(listing) = metadata.listing() {
            metadata.prepend(Box::pin(self.archive(&metadata, listing.segments)).await?);
        }
        let metadata = Arc::new(metadata);
        self.insert(location, Decoded::Metadata(metadata.clone()));
        Ok(metadata)
    }

    /// Another engine takes a segment for an orphan. The history then ends after the last one that is gone.
    async fn archive(&self, metadata: &TableMetadata, names: Vec<String>) -> Result<Vec<Arc<Segment>>> {
        let folder = self.store.place(&metadata.location)?.join("metadata");
        let load = |name: &String| {
            let name = name.clone();
            let location = folder.join(&name).location();
            async move {
                let read = async { Segment::parse(&name, &location, &self.store.read(&location).await?) };
                match self.remembered(&location, |own: &Segment| SNAPSHOT_BYTES * own.snapshots.len(), read).await {
                    Err(error) if error.is_missing() => Ok(None),
                    segment => segment.map(Some),
                }
            }
        };
        let mut segments = Vec::new();
        for names in names.chunks(MANIFESTS_READ_AT_ONCE) {
            segments.extend(try_join_all(names.iter().map(load)).await?);
        }
        let first = segments.iter().rposition(Option::is_none).unwrap_or(0);
        Ok(segments.drain(first..).flatten().collect())
    }

    pub(super) async fn manifest_list(&self, location: &str) -> Result<Arc<[ManifestFile]>> {
        if let Some(Decoded::List(list)) = self.get(location) {
            return Ok(list);
        }
        let list: Arc<[_]> = manifest_list::decode(location, &self.store.read(location).await?)?.into();
        self.insert(location, Decoded::List(list.clone()));
        Ok(list)
    }

    pub(crate) async fn manifests(&self, listed: &[&ManifestFile]) -> Result<Vec<Arc<Manifest>>> {
        self.manifests_in(Detail::Whole, listed).await
    }

    /// The entries of the blocks that `may_match`, for a manifest's first use. The next one decodes it whole, and keeps it.
    pub(super) async fn part_of_manifest(
        &self,
        detail: Detail,
        listed: &ManifestFile,
        may_match: impl FnOnce(&[&[FieldSummary]]) -> BooleanBuffer,
    ) -> Result<Option<Manifest>> {
        let (location, mark) = (&listed.location, format!("{} used", listed.location));
        // Row ids are counted from the first entry.
        let must_be_whole = listed.in_memory.is_some() || listed.first_row_id.is_some();
        let is_worth_it = listed.live_files().is_some_and(|files| files >= FEWEST_PARTLY_READ_FILES)
            && listed.length as usize <= LARGEST_PARTLY_READ_BYTES;
        if must_be_whole || !is_worth_it || self.get(location).or_else(|| self.get(&mark)).is_some() {
            return Ok(None);
        }
        self.insert(&mark, Decoded::Other(Arc::new(()), 0));
        let bytes = self.store.read(location).await?;
        let part = block_index::narrowed(Container::parse(location, &bytes)?, may_match);
        part.map(|part| Manifest::of_container(&part, detail)).transpose()
    }

    pub(crate) async fn manifests_in(&self, detail: Detail, listed: &[&ManifestFile]) -> Result<Vec<Arc<Manifest>>> {
        let key = |file: &ManifestFile| {
            [file.location.as_str(), if detail == Detail::Outline { " outline" } else { "" }].concat()
        };
        let lookup = |file: &&ManifestFile| match self.get(&file.location).or_else(|| self.get(&key(file))) {
            Some(Decoded::Manifest(manifest)) => Some(manifest),
            _ => file.in_memory.clone(),
        };
        let mut found: Vec<_> = listed.iter().map(lookup).collect();
        let missing: Vec<_> = (0..listed.len()).filter(|at| found[*at].is_none()).collect();
        for group in missing.chunks(MANIFESTS_READ_AT_ONCE) {
            let files: Vec<ManifestFile> = group.iter().map(|at| listed[*at].clone()).collect();
            let contents = try_join_all(files.iter().map(|file| self.store.read(&file.location))).await?;
            let decode = move |(file, bytes): (ManifestFile, bytes::Bytes)| {
                let manifest = Manifest::decode(&file.location, &bytes, detail)?;
                // A file cut between two blocks still decodes.
                if file.live_files().is_some_and(|expected| (manifest.live.count_set_bits() as i64) < expected) {
                    return Err(Error::corrupt(&file.location, "it has fewer entries than its manifest list says"));
                }
                Ok(Arc::new(manifest))
            };
            let decoded: Vec<_> = match contents.iter().map(bytes::Bytes::len).sum() {
                ..=DECODED_IN_PLACE_BYTES => files.into_iter().zip(contents).map(decode).collect::<Result<_>>()?,
                _ => blocking(move || files.into_par_iter().zip(contents).map(decode).collect()).await?,
            };
            for (at, manifest) in group.iter().zip(decoded) {
                self.insert(&key(listed[*at]), Decoded::Manifest(manifest.clone()));
                found[*at] = Some(manifest);
            }
        }
        Ok(found.into_iter().flatten().collect())
    }
}
