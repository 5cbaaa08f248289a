//! Files that no commit names yet. They go when their last owner does, so a failed statement, a
//! rollback and a lost connection all clean up the same way.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Store;

#[derive(Debug)]
pub(crate) struct Uncommitted {
    store: Store,
    pub location: String,
    is_kept: AtomicBool,
    /// Outlives the file, so that it is empty when its turn comes.
    _folder: Option<Arc<NewFolder>>,
}

impl Uncommitted {
    /// Made before the file is, so that a half-written one goes too.
    pub(crate) fn new(store: Store, location: String, folder: Option<Arc<NewFolder>>) -> Arc<Self> {
        Arc::new(Self { store, location, is_kept: AtomicBool::new(false), _folder: folder })
    }

    pub(crate) fn set_kept(&self, is_kept: bool) {
        self.is_kept.store(is_kept, Ordering::SeqCst);
    }
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        if !*self.is_kept.get_mut() {
            self.store.discard(&self.location);
        }
    }
}

/// Small files that are written and synced together.
#[derive(Default)]
pub(crate) struct NewFiles(pub Vec<(Arc<Uncommitted>, Vec<u8>)>);

impl NewFiles {
    pub(crate) fn add(&mut self, file: Arc<Uncommitted>, bytes: Vec<u8>) {
        self.0.push((file, bytes));
    }
}

/// The folder of a table whose creation is not committed.
#[derive(Debug)]
pub(crate) struct NewFolder(pub PathBuf);

impl Drop for NewFolder {
    fn drop(&mut self) {
        // These fail unless empty, so a table that was committed keeps what it has.
        let _ = std::fs::remove_dir(self.0.join("metadata"));
        if !self.0.join("metadata").exists() {
            let _ = std::fs::remove_dir(self.0.join("data"));
            let _ = std::fs::remove_dir(&self.0);
        }
    }
}
