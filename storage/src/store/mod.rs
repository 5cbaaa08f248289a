//! The one place that turns locations into files, on this machine or in a bucket: reads, and durable writes.

mod blocks;
mod buckets;
mod checksums;
mod copying;
mod disk_cache;
mod durable;
mod faults;
mod listing;
mod locks;
mod outside;
mod place;
mod plain;
mod portable;
pub mod private;
mod reading;
mod reserve;
mod settings;
mod sink;
mod uncommitted;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;

pub use blocks::Prefetch;
pub use buckets::StoreOptions;
pub(crate) use buckets::{Buckets, Vendor};
pub(crate) use checksums::ChecksumWriter;
pub use checksums::{Checksums, Tail};
pub(crate) use durable::{NewFile, create_directory, sync_directory};
pub use faults::{Call, Fault, Faults};
pub use listing::Stored;
pub(crate) use locks::{Access, Lock};
pub(crate) use place::{Cloud, Object, Place};
pub use plain::PlainFile;
pub(crate) use portable::PortableStore;
pub(crate) use reserve::Reserve;
pub(crate) use settings::Settings;
pub(crate) use sink::Sink;
pub(crate) use uncommitted::{NewFiles, NewFolder, Uncommitted};

pub use reading::FileBytes;

use crate::error::blocking;
use crate::pointer::file_of;
use crate::{Error, Result, network};

/// How many requests about small files are made of a bucket at once.
const REQUESTS_AT_ONCE: usize = 16;

#[derive(Clone, Debug)]
pub struct Store {
    buckets: Arc<Buckets>,
    homes: Arc<Homes>,
    outside: Arc<outside::Outside>,
    pub(crate) faults: Faults,
}

/// Where a warehouse is.
#[derive(Debug)]
pub(crate) struct Homes {
    pub root: Place,
    /// Every root that it has had.
    pub known_roots: Vec<Place>,
    /// For locks, logs and temporary tables. It is the root, if that is on this machine.
    pub folder: PathBuf,
}

impl Store {
    /// Iceberg's paths are absolute, so a location under a former root is looked up under the present one:
    /// a copied warehouse must never read or write the original's files.
    pub(crate) fn new(mut homes: Homes, buckets: Arc<Buckets>, faults: Faults) -> Self {
        homes.known_roots.push(homes.root.clone());
        homes.known_roots.sort_by_key(|known| std::cmp::Reverse(known.to_string().len()));
        Self { buckets, homes: homes.into(), outside: Arc::default(), faults }
    }

    pub(crate) fn root(&self) -> &Place {
        &self.homes.root
    }

    pub(crate) fn known_roots(&self) -> &[Place] {
        &self.homes.known_roots
    }

    pub(crate) fn local_folder(&self) -> &Path {
        &self.homes.folder
    }

    /// Where `location` is now.
    pub(crate) fn place(&self, location: &str) -> Result<Place> {
        if self.outside.is_outside() {
            return self.outside_place(location);
        }
        let place = Place::parse(file_of(location))?;
        let former = self.homes.known_roots.iter().find_map(|root| Some((root, place.under(root)?)));
        Ok(former.filter(|(root, _)| *root != self.root()).map(|(_, rest)| self.root().join(rest)).unwrap_or(place))
    }

    /// The files and their names are durable when this returns.
    pub(crate) async fn write_all(&self, NewFiles(files): NewFiles) -> Result<Vec<Arc<Uncommitted>>> {
        let store = self.clone();
        blocking(move || {
            let mut folders = BTreeSet::new();
            // Files that are written before any is synced share one journal commit, or one wait for a bucket.
            for group in files.chunks(REQUESTS_AT_ONCE) {
                let written = group.iter().map(|(file, bytes)| {
                    let (place, mut sink) = (store.place(&file.location)?, store.create(&file.location)?);
                    sink.write_all(bytes).map_err(|error| Error::io("write", &place, error))?;
                    folders.extend(place.parent());
                    sink.end().map(|()| sink)
                });
                written.collect::<Result<Vec<_>>>()?.iter_mut().try_for_each(|sink| sink.sync().map(drop))?;
            }
            folders.iter().try_for_each(|folder| store.sync_folder(folder))?;
            Ok(files.into_iter().map(|(file, _)| file).collect())
        })
        .await
    }

    pub(crate) fn sync_folder(&self, folder: &Place) -> Result<()> {
        let Place::Local(folder) = folder else { return Ok(()) };
        self.faults.check(Call::Write).map_err(|error| Error::io("sync", folder.display(), error))?;
        sync_directory(folder)
    }

    fn remove_local(&self, path: &Path) -> Result<()> {
        match self.faults.run(Call::Remove, || std::fs::remove_file(path)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::io("remove", path.display(), error)),
            _ => Ok(()),
        }
    }

    async fn remove_object(self, object: Object) -> Result<()> {
        self.faults.check(Call::Remove).map_err(|error| Error::io("remove", &object, error))?;
        match self.buckets.request("remove", &object, async |store, path| store.delete(&path).await).await {
            Err(error) if error.is_missing() => Ok(()),
            removed => removed,
        }
    }

    /// A file that is already gone is no failure.
    pub(crate) async fn remove(&self, places: Vec<Place>) -> Result<()> {
        let (store, mut paths, mut objects) = (self.clone(), Vec::new(), Vec::new());
        for place in places {
            match place {
                Place::Local(path) => paths.push(path),
                Place::Object(object) => objects.push(self.clone().remove_object(object)),
            }
        }
        blocking(move || paths.iter().try_for_each(|path| store.remove_local(path))).await?;
        stream::iter(objects).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
    }

    /// Removes a file that no commit refers to, without waiting for a bucket. A failure leaves only an orphan.
    pub fn discard(&self, location: &str) {
        let warn = |result: Result<()>| result.unwrap_or_else(|error| tracing::warn!("an unused file stays: {error}"));
        match self.place(location) {
            Ok(Place::Local(path)) => warn(self.remove_local(&path)),
            Ok(Place::Object(object)) => {
                let removal = self.clone().remove_object(object);
                network::tidy(async move { warn(removal.await) });
            }
            Err(error) => warn(Err(error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn former_roots_resolve_under_the_present_one() {
        let known_roots = ["/lake", "s3://bucket/lake"].map(|root| Place::parse(root).unwrap()).into();
        let homes = Homes { root: Place::Local("/lake/copy".into()), known_roots, folder: "/lake/copy".into() };
        let store = Store::new(homes, Buckets::new(&StoreOptions::default()).unwrap().into(), Faults::default());
        let resolve = |location| store.place(location).unwrap().to_string();
        assert_eq!(resolve("file:///lake/t/a"), "/lake/copy/t/a");
        assert_eq!(resolve("file:/lake/copy/t/b"), "/lake/copy/t/b");
        assert_eq!(resolve("/lakeside/c"), "/lakeside/c");
        assert_eq!(resolve("s3a://bucket/lake/t/d"), "/lake/copy/t/d");
        assert!(matches!(store.place("hdfs://host/d"), Err(Error::Unsupported(_))));
    }
}
