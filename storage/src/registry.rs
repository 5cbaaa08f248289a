//! How queries, open transactions, backups and upkeep know of each other, across processes.
//!
//! A query shares a lock on its snapshot's manifest list. Each open transaction lists the metadata locations that it sees,
//! in a locked file or in a PostgreSQL catalog. A backup locks the folder of the locks,
//! which whoever removes committed files must share.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::catalog::{Coordinator, TransactionRow};
use crate::locks::{Held, Locks};
use crate::store::{Access, Lock, Place, private};
use crate::{CatalogState, Error, Result};

/// Ends a list, so that one that is still being written can be told.
const END: &str = "end\n";
/// A file is made before it is locked, so only an old unlocked one has lost its owner.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

pub(crate) struct Registry {
    pub locks: Arc<Locks>,
    transactions: PathBuf,
    /// By manifest list, so that all of a snapshot's readers share one lock.
    holds: Mutex<HashMap<Place, Weak<Held>>>,
}

pub(crate) struct Registration {
    list: List,
}

enum List {
    /// The warehouse cannot be written to.
    Nowhere,
    File(File, PathBuf),
    Row(Arc<Coordinator>, TransactionRow),
}

/// What the open transactions see.
#[derive(Default)]
pub(crate) struct Pinned {
    pub metadata_locations: HashSet<String>,
    pub oldest_start: Option<SystemTime>,
}

/// Each open transaction's list, and when it began.
#[derive(PartialEq)]
pub(crate) struct Lists(Vec<(String, SystemTime)>);

impl Lists {
    /// `None` while some transaction has yet to say what it sees.
    pub(crate) fn pinned(&self) -> Option<Pinned> {
        let mut pinned = Pinned { oldest_start: self.0.iter().map(|(_, started)| *started).min(), ..Pinned::default() };
        for (list, _) in &self.0 {
            pinned.metadata_locations.extend(list.strip_suffix(END)?.lines().map(str::to_owned));
        }
        Some(pinned)
    }
}

impl Registry {
    pub(crate) fn new(locks: Arc<Locks>) -> Self {
        let transactions = locks.folder.join("transactions");
        // In a read-only warehouse this fails, and nothing can be removed either.
        let _ = private::create_folder(&transactions);
        Self { locks, transactions, holds: Mutex::default() }
    }

    fn new_file(&self) -> Result<List> {
        let path = self.transactions.join(uuid::Uuid::new_v4().to_string());
        let created = private::create_new(&path)
            .or_else(|_| private::create_folder(&self.transactions).and_then(|()| private::create_new(&path)));
        let Ok(file) = created else { return Ok(List::Nowhere) };
        let locked = file.lock_shared().map_err(|error| Error::io("lock", path.display(), error));
        let list = List::File(file, path);
        locked.map(|()| list)
    }

    /// Comes before the catalog is read, so that whoever misses it cannot know a later state than it.
    pub(crate) async fn register(&self) -> Result<Registration> {
        let list = match &self.locks.coordinator {
            Some(coordinator) => List::Row(coordinator.clone(), coordinator.register().await?),
            None => self.new_file()?,
        };
        Ok(Registration { list })
    }

    fn lists_in_files(&self) -> io::Result<Vec<(String, SystemTime)>> {
        let each =
            fs::read_dir(&self.transactions)?.filter_map(|entry| match entry.and_then(|own| open_list(&own.path())) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                list => list.transpose(),
            });
        each.collect()
    }

    pub(crate) async fn lists(&self) -> Result<Lists> {
        let lists = match &self.locks.coordinator {
            Some(coordinator) => coordinator.lists().await?,
            None => self.lists_in_files().map_err(|error| Error::io("read", self.transactions.display(), error))?,
        };
        Ok(Lists(lists))
    }

    pub(crate) async fn pinned(&self) -> Result<Option<Pinned>> {
        Ok(self.lists().await?.pinned())
    }

    /// `check` runs once a new lock is taken.
    pub(crate) async fn hold(
        &self,
        manifest_list: &Place,
        check: impl Future<Output = Result<()>>,
    ) -> Result<Arc<Held>> {
        if let Some(lock) = self.holds.lock().get(manifest_list).and_then(Weak::upgrade).filter(|lock| !lock.is_lost())
        {
            return Ok(lock);
        }
        let lock = Arc::new(self.locks.take(manifest_list, Access::Shared).await?);
        check.await?;
        let mut holds = self.holds.lock();
        holds.retain(|_, lock| lock.strong_count() > 0);
        holds.insert(manifest_list.clone(), Arc::downgrade(&lock));
        Ok(lock)
    }

    fn removals(&self) -> Place {
        Place::Local(self.locks.folder.clone())
    }

    /// `None` during a backup.
    pub(crate) async fn try_allow_removal(&self) -> Option<Held> {
        self.locks.try_take(&self.removals(), Access::Shared).await.ok()?
    }

    pub(crate) async fn allow_removal(&self) -> Result<Held> {
        self.locks.take(&self.removals(), Access::Shared).await
    }

    pub(crate) async fn forbid_removal(&self) -> Result<Option<Held>> {
        if self.locks.folder.exists() {
            self.locks.take(&self.removals(), Access::Exclusive).await.map(Some)
        } else {
            Ok(None)
        }
    }
}

/// A transaction's list and its start, or `None` if its process is gone.
fn open_list(path: &Path) -> io::Result<Option<(String, SystemTime)>> {
    let started = path.metadata()?.modified()?;
    if Lock::try_take(path, Access::Exclusive)?.is_some() {
        if started.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
            fs::remove_file(path)?;
        }
        return Ok(None);
    }
    let mut list = Vec::new();
    File::open(path)?.read_to_end(&mut list)?;
    Ok(Some((String::from_utf8_lossy(&list).into_owned(), started)))
}

impl Registration {
    pub(crate) async fn record(&mut self, state: &CatalogState) -> Result<()> {
        let list: String = state.own_tables().flat_map(|(_, location)| [location, "\n"]).chain([END]).collect();
        match &mut self.list {
            List::Nowhere => Ok(()),
            List::Row(coordinator, row) => coordinator.record(row, list).await,
            List::File(file, path) => match file.write_all(list.as_bytes()) {
                // Reading must go on, and the unfinished list keeps `VACUUM` away from everything.
                Err(error) if error.kind() == io::ErrorKind::StorageFull => Ok(()),
                written => written.map_err(|error| Error::io("write", path.display(), error)),
            },
        }
    }

    pub(crate) fn is_lost(&self) -> bool {
        matches!(&self.list, List::Row(_, row) if row.is_lost())
    }
}

impl Drop for List {
    fn drop(&mut self) {
        if let Self::File(_, path) = self {
            let _ = fs::remove_file(path);
        }
    }
}
