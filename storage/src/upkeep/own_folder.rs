//! The only place where a table's committed files may be removed from.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::{CatalogState, Error, Result, Store, Table};

pub(crate) struct OwnFolder {
    store: Store,
    /// With every link resolved.
    path: PathBuf,
}

impl OwnFolder {
    /// Fails for a table outside the warehouse, whose files a copy of the warehouse would share.
    pub(crate) fn of(table: &Table) -> Result<Self> {
        let (store, path) = (table.store().clone(), table.store().path(&table.metadata.location)?);
        let path = path.canonicalize().map_err(|error| Error::io("read", path.display(), error))?;
        if !path.starts_with(store.root()) || path == store.root() {
            let name = table.name();
            return Err(Error::Unsupported(format!("removing files of \"{name}\", which lies outside the warehouse,")));
        }
        Ok(Self { store, path })
    }

    /// Another engine can put two tables in one folder, and they may then share files.
    pub(super) fn check_is_not_shared(&self, table: &Table, catalog: &CatalogState) -> Result<()> {
        let mut here = catalog.stored_tables().filter(|(_, location)| self.path_of(location).is_some());
        match (here.next(), here.next()) {
            (Some((first, _)), Some((second, _))) => Err(Error::Unsupported(format!(
                "removing files of \"{}\", whose folder holds both \"{first}\" and \"{second}\",",
                table.name()
            ))),
            _ => Ok(()),
        }
    }

    /// The file's one true path, if that is in this folder.
    pub(crate) fn path_of(&self, location: &str) -> Option<PathBuf> {
        let path = self.store.path(location).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)).filter(|path| path.starts_with(&self.path))
    }

    /// The plain files under `data` and `metadata`, with when each was written. Links are not followed.
    pub(super) fn list(&self) -> Result<Vec<(PathBuf, SystemTime)>> {
        let (mut pending, mut files) = (vec![self.path.join("data"), self.path.join("metadata")], Vec::new());
        while let Some(path) = pending.pop() {
            let mut visit = || {
                let facts = path.symlink_metadata()?;
                if facts.is_dir() {
                    pending
                        .extend(fs::read_dir(&path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?);
                } else if facts.is_file() && !path.ends_with("version-hint.text") {
                    files.push((path.clone(), facts.modified()?));
                }
                io::Result::Ok(())
            };
            match visit() {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(Error::io("list", path.display(), error));
                }
                _ => {}
            }
        }
        Ok(files)
    }

    pub(super) fn remove_if_empty(&self) {
        for folder in [self.path.join("data"), self.path.join("metadata"), self.path.clone()] {
            let _ = fs::remove_dir(folder);
        }
    }
}
