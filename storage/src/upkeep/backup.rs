//! A consistent copy of a warehouse that may be in use.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::reachable::Reachable;
use crate::catalog::FILE_NAME;
use crate::error::blocking;
use crate::store::{NewFile, Place, create_directory, sync_directory};
use crate::{Error, Faults, LOG_FOLDER, Result, Warehouse, journal};

const DOWNLOADED_AT_ONCE_BYTES: usize = 16 << 20;

impl Warehouse {
    /// Copies one instant of the catalog, and every file that it needs, into a new or empty folder.
    /// The catalog gets its name last, so an unfinished copy cannot pass for a whole one. Gives the
    /// number of files.
    pub async fn back_up(&self, target: &Path) -> Result<usize> {
        let target = self.claim(target)?;
        let _no_removals = self.registry.forbid_removal().await?;
        let (catalog, partial) = (self.catalog.clone(), target.join(format!("{FILE_NAME}.partial")));
        let (copied, roots) = (partial.clone(), self.store().known_roots().to_vec());
        let state = blocking(move || catalog.copy_to(&copied, &roots)).await?;
        let mut paths = BTreeSet::new();
        for (name, location) in state.stored_tables() {
            let table = self.load_table(name, location).await?;
            for location in Reachable::from(&table, table.snapshots()).await.complete()?.chain([location.clone()]) {
                let place = self.store().place(&location)?;
                let inside = place.under(self.store().root()).filter(|rest| !rest.split('/').any(|part| part == ".."));
                let outside = || {
                    Error::Unsupported(format!(
                        "a backup of \"{name}\", which needs \"{location}\" outside the warehouse,"
                    ))
                };
                paths.insert(PathBuf::from(inside.ok_or_else(outside)?));
            }
        }
        for path in &paths {
            match (self.store().root().join(&path.to_string_lossy()), target.join(path)) {
                (Place::Local(from), to) => _ = blocking(move || copy(&from, &to)).await?,
                (from, to) => self.download(&from.location(), to).await?,
            }
        }
        let root = self.local_folder();
        for from in journal::segments_in(&root.join(LOG_FOLDER), "") {
            let path = from.strip_prefix(root).unwrap_or(&from).to_owned();
            let to = target.join(&path);
            // One may pass its retention meanwhile.
            if blocking(move || {
                copy(&from, &to).map(|_| true).or_else(|error| if from.exists() { Err(error) } else { Ok(false) })
            })
            .await?
            {
                paths.insert(path);
            }
        }
        let folders: BTreeSet<_> = paths.iter().filter_map(|path| path.parent()).collect();
        folders.into_iter().try_for_each(|folder| sync_directory(&target.join(folder)))?;
        let named = File::open(&partial)
            .and_then(|file| file.sync_all())
            .and_then(|()| fs::rename(&partial, target.join(FILE_NAME)));
        named.map_err(|error| Error::io("write", partial.display(), error))?;
        sync_directory(&target)?;
        Ok(paths.len() + 1)
    }

    async fn download(&self, location: &str, to: PathBuf) -> Result<()> {
        let (size, mut file) = (self.store().size(location).await?, NewFile::create(&to, &Faults::default())?);
        for start in (0..size).step_by(DOWNLOADED_AT_ONCE_BYTES) {
            let range = start..size.min(start + DOWNLOADED_AT_ONCE_BYTES as u64);
            let (bytes, to) =
                (self.store().read_ranges(location, std::slice::from_ref(&range)).await?.remove(0), to.clone());
            let write = move || {
                file.write_all(&bytes).map(|()| file).map_err(|error| Error::io("copy to", to.display(), error))
            };
            file = blocking(write).await?;
        }
        blocking(move || file.sync().map(drop)).await
    }

    fn claim(&self, target: &Path) -> Result<PathBuf> {
        let fail = |error| Error::io("back up to", target.display(), error);
        let absolute = std::path::absolute(target).map_err(fail)?;
        let existing = absolute.ancestors().find_map(|folder| folder.canonicalize().ok());
        if existing.is_some_and(|folder| folder.starts_with(self.local_folder())) {
            return Err(Error::Invalid(format!(
                "\"{}\" is inside the warehouse; back up to a folder outside it",
                target.display()
            )));
        }
        create_directory(&absolute)?;
        match fs::read_dir(&absolute).map_err(fail)?.next() {
            Some(_) => Err(Error::Invalid(format!("\"{}\" is not empty; back up to a new folder", target.display()))),
            None => Ok(absolute),
        }
    }
}

fn copy(from: &Path, to: &Path) -> Result<u64> {
    let source = File::open(from).map_err(|error| Error::io("read", from.display(), error))?;
    let mut target = NewFile::create(to, &Faults::default())?;
    io::copy(&mut io::BufReader::with_capacity(1 << 20, source), &mut target)
        .map_err(|error| Error::io("copy to", to.display(), error))?;
    target.sync()
}
