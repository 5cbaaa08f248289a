//! An Iceberg table that no catalog of ours points to: finding its latest metadata file, wherever it has been moved.

use std::sync::Arc;

use super::history::{Opened, Reader};
use super::{External, not_a_table};
use crate::iceberg::MetadataCache;
use crate::metadata::TableMetadata;
use crate::store::Stored;
use crate::{Error, Result};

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

fn latest(root: &str, files: Vec<Stored>) -> Result<Stored> {
    let newest = files.iter().filter_map(|file| version_of(file.name())).max();
    let mut files = files.into_iter().filter(|file| newest.is_some() && version_of(file.name()) == newest);
    match (files.next(), files.next()) {
        (Some(one), Some(other)) => Err(Error::Invalid(format!(
            "only its catalog knows whether \"{}\" or \"{}\" was committed; give that file as the LOCATION",
            one.location, other.location
        ))),
        (file, _) => file.ok_or_else(|| not_a_table("Iceberg", root, "metadata/*.metadata.json")),
    }
}

pub(super) async fn open(cache: &mut MetadataCache, external: External<'_>) -> Result<Arc<TableMetadata>> {
    let location = external.location;
    let (file, root) = match cache.store.list(location, |_| false).await?.pop().filter(|own| own.location == location) {
        Some(file) => (file, location.rsplitn(3, '/').last().unwrap_or_default()),
        None => (latest(location, cache.store.list(&format!("{location}/metadata"), |_| false).await?)?, location),
    };
    let read = async {
        let mut metadata = TableMetadata::parse(&file.location, &cache.store.read(&file.location).await?)?;
        let origin = std::mem::replace(&mut metadata.table_uuid, external.uuid.into());
        metadata.external = Some(Arc::new(Opened { origin, reader: Reader::Iceberg, spec_ids: Default::default() }));
        Ok(metadata)
    };
    let metadata = cache.remembered(&format!("{file:?}"), TableMetadata::memory_bytes, read).await?;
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
