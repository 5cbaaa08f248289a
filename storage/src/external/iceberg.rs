//! An Iceberg table that no catalog of ours points to: finding its current metadata file, wherever it has been moved.
//!
//! The spec has two ways to commit. A file system table renames its new file to `vN.metadata.json`, so the highest number
//! is current. A metastore table writes `N-UUID.metadata.json` first and then asks its catalog, so the folder looks the
//! same whether or not the catalog took the last commit.

use std::sync::Arc;

use super::history::{Opened, Reader};
use super::{External, not_a_table};
use crate::iceberg::MetadataCache;
use crate::metadata::TableMetadata;
use crate::store::Stored;
use crate::{Error, Name, Result};

const HIGHEST: &str = External::HIGHEST_METADATA;
const VERSION_HINT: &str = "version-hint.text";

/// From `v12.metadata.json` or `00012-UUID.metadata.json`, either perhaps compressed.
fn version_of(name: &str) -> Option<u64> {
    let stem = name.strip_suffix(".gz").unwrap_or(name).strip_suffix(".metadata.json")?;
    let digits = match stem.strip_prefix('v') {
        Some(rest) => rest.strip_suffix(".gz").unwrap_or(rest),
        // A file that is still being written is named by a UUID alone, whose first part may be all digits.
        None => stem.split_once('-').filter(|(_, rest)| rest.matches('-').count() != 3)?.0,
    };
    digits.parse().ok()
}

fn is_committed_by_rename(file: &Stored) -> bool {
    file.name().starts_with('v')
}

fn quoted(text: &str, quote: &str) -> String {
    format!("{quote}{}{quote}", text.replace(quote, &quote.repeat(2)))
}

/// The metadata files of a table.
struct Folder<'a> {
    root: &'a str,
    /// Oldest first, and never empty.
    files: Vec<Stored>,
    hint_file: Option<Stored>,
}

impl<'a> Folder<'a> {
    async fn list(cache: &MetadataCache, root: &'a str) -> Result<Self> {
        let mut files = cache.store.list(&format!("{root}/metadata"), |_| false).await?;
        let hint_file = files.extract_if(.., |file| file.name() == VERSION_HINT).next();
        files.retain(|file| version_of(file.name()).is_some());
        files.sort_by_key(|file| (version_of(file.name()), file.modified_ms()));
        if files.is_empty() {
            return Err(not_a_table("Iceberg", root, &HIGHEST[1..]));
        }
        Ok(Self { root, files, hint_file })
    }

    /// The files that share the highest number.
    fn newest(&self) -> &[Stored] {
        self.files.chunk_by(|a, b| version_of(a.name()) == version_of(b.name())).next_back().unwrap_or_default()
    }

    /// The newest file, if the version hint, which is written after a commit, names it.
    async fn hinted(&self, cache: &MetadataCache) -> Result<Option<&Stored>> {
        let Some(file) = self.hint_file.as_ref().filter(|file| file.size > 0) else { return Ok(None) };
        let bytes = cache.store.read(&file.location).await?;
        let hint = String::from_utf8_lossy(&bytes);
        let hint = hint.trim().rsplit('/').next().unwrap_or_default();
        Ok(match (hint.parse::<u64>(), self.newest()) {
            // A catalog that takes over a file system table starts to count again, and leaves the hint behind.
            (Ok(number), [only]) if !self.files.iter().any(is_committed_by_rename) => {
                Some(only).filter(|only| version_of(only.name()) == Some(number))
            }
            (Ok(_), _) => None,
            (Err(_), newest) => newest.iter().find(|file| {
                file.name().strip_prefix(hint).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            }),
        })
    }

    /// `None` if only the table's catalog can tell.
    async fn current(&self, cache: &MetadataCache, external: External<'_>) -> Result<Option<&Stored>> {
        if let [only] = self.newest()
            && self.files.iter().all(is_committed_by_rename)
        {
            return Ok(Some(only));
        }
        // Older files are removed only after a commit. A first file can be of a table that was never created.
        if let [only] = self.files.as_slice()
            && (version_of(only.name()) > Some(0) || read(cache, only, external).await?.snapshots.is_empty())
        {
            return Ok(Some(only));
        }
        self.hinted(cache).await
    }

    fn doubt(&self, name: &Name, external: External<'_>) -> Error {
        let newest = self.newest();
        let names = Vec::from_iter(newest.iter().map(|file| format!("\"{}\"", file.name()))).join(" or ");
        let table = format!("{}.{}", quoted(&name.schema, "\""), quoted(&name.name, "\""));
        // A table that is being declared has no origin yet.
        let drop = if external.origin.is_empty() { String::new() } else { format!("DROP TABLE {table}; ") };
        let file = newest.last().map_or("", |file| &file.location);
        let mut hint = format!(
            "Ask its catalog for the table's metadata location, and give that file as the LOCATION. If it is the newest, \
             run: {drop}CREATE EXTERNAL TABLE {table} STORED AS iceberg LOCATION {};",
            quoted(file, "'")
        );
        if newest.len() == 1 {
            let highest = quoted(&format!("{}{HIGHEST}", self.root), "'");
            hint += &format!("\nTo follow the highest-numbered file, committed or not, give LOCATION {highest}.");
        }
        let reason = format!(
            "the current version of the Iceberg table at \"{}\" cannot be known from its folder: only its catalog knows \
             whether {names} was committed",
            self.root
        );
        Error::Ambiguous { reason, hint }
    }
}

async fn read(cache: &MetadataCache, file: &Stored, external: External<'_>) -> Result<Arc<TableMetadata>> {
    let parse = async {
        let mut metadata = TableMetadata::parse(&file.location, &cache.store.read(&file.location).await?)?;
        let origin = std::mem::replace(&mut metadata.table_uuid, external.uuid.into());
        metadata.external = Some(Arc::new(Opened { origin, reader: Reader::Iceberg, spec_ids: Default::default() }));
        Ok(metadata)
    };
    cache.remembered(&file.cache_key(), TableMetadata::memory_bytes, parse).await
}

/// The metadata file that the location stands for, and the table's folder.
async fn locate<'a>(cache: &MetadataCache, name: &Name, external: External<'a>) -> Result<(Stored, &'a str)> {
    let location = external.location;
    let of_highest = location.strip_suffix(HIGHEST);
    if of_highest.is_none()
        && let Some(file) = cache.store.list(location, |_| false).await?.pop().filter(|own| own.location == location)
    {
        return Ok((file, location.rsplitn(3, '/').last().unwrap_or_default()));
    }
    let folder = Folder::list(cache, of_highest.unwrap_or(location)).await?;
    let file = match folder.newest() {
        [only] if of_highest.is_some() => Some(only),
        _ => folder.current(cache, external).await?,
    };
    Ok((file.cloned().ok_or_else(|| folder.doubt(name, external))?, folder.root))
}

pub(super) async fn open(cache: &mut MetadataCache, name: &Name, external: External<'_>) -> Result<Arc<TableMetadata>> {
    let (file, root) = locate(cache, name, external).await?;
    let metadata = read(cache, &file, external).await?;
    cache.store = cache.store.moved(&metadata.location, root)?;
    Ok(metadata)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_committed_names_have_a_version() {
        const UUID: &str = "12345678-463b-4b80-b0d5-c1d7fc957770";
        let versions = ["v2", "v3.gz", &format!("00009-{UUID}"), &format!("00010-{UUID}.gz"), UUID, "v"]
            .map(|stem| super::version_of(&format!("{stem}.metadata.json")));
        assert_eq!(versions, [Some(2), Some(3), Some(9), Some(10), None, None]);
    }
}
