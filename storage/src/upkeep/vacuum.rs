//! `VACUUM`: expiring snapshots, then removing the files that nothing needs.
//!
//! The expiry is committed before any file goes, so a failure at any point leaves only orphans.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::reachable::Reachable;
use crate::catalog::{Change, NewVersions};
use crate::locks::Held;
use crate::own_folder::OwnFolder;
use crate::registry::Pinned;
use crate::store::{Access, Place};
use crate::{DroppedTable, Error, Name, Outcome, Result, Snapshot, Table, Transaction, Turns, Warehouse};

#[derive(Clone, Copy, Debug)]
pub struct VacuumOptions {
    /// In place of the table's own.
    pub retention_ms: Option<i64>,
    pub is_dry_run: bool,
}

#[derive(Clone, Debug)]
pub struct Removal {
    /// `reference`, `snapshot`, `file` or `orphan`.
    pub kind: &'static str,
    pub name: String,
    pub bytes: Option<u64>,
}

/// One table's vacuum, with all its waiting done and nothing yet changed.
pub struct Vacuum {
    options: VacuumOptions,
    transaction: Transaction,
    /// As it was, with the snapshots that expire.
    table: Table,
    folder: OwnFolder,
    /// Set if the whole table goes.
    dropped: Option<DroppedTable>,
    references: Vec<String>,
    expired: HashSet<i64>,
    pinned: Pinned,
    turns: Turns,
    _no_backup: Held,
}

fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

impl Warehouse {
    /// The snapshots that are `wanted` stay, whatever their age.
    pub async fn prepare_vacuum(&self, name: &Name, options: VacuumOptions, wanted: &HashSet<i64>) -> Result<Vacuum> {
        let (no_backup, mut turns) = (self.registry.allow_removal().await?, Turns::default());
        let location = self.catalog().await?.relations.get(name).and_then(|found| found.metadata_location()).cloned();
        turns.take(self, location.iter().collect()).await;
        let transaction = self.begin_statement().await?;
        let table = transaction.table(name).await?;
        table.check_is_own()?;
        let mut vacuum = Vacuum::new(transaction, table, options, turns, no_backup).await?;
        let mut next = vacuum.table.clone();
        vacuum.references = next.drop_expired_references(now_ms())?;
        let kept = &next.retained_snapshots(now_ms(), options.retention_ms)? | wanted;
        let horizon = vacuum.oldest_in_use().await?.unwrap_or(i64::MAX);
        let unneeded =
            next.snapshots().iter().filter(|s| !kept.contains(&s.snapshot_id) && s.sequence_number < horizon);
        vacuum.expired = unneeded.map(|snapshot| snapshot.snapshot_id).collect();
        if !vacuum.expired.is_empty() {
            next.remove_snapshots(&vacuum.expired)?;
        }
        vacuum.transaction.put_table(next);
        Ok(vacuum)
    }

    /// `None` while the table can still be brought back, or is still being read.
    pub async fn prepare_purge(&self, dropped: &DroppedTable, options: VacuumOptions) -> Result<Option<Vacuum>> {
        let no_backup = self.registry.allow_removal().await?;
        let table = self.load_table(&dropped.name, &dropped.metadata_location).await?;
        if now_ms() - dropped.dropped_at_ms < options.retention_ms.unwrap_or(table.settings()?.retention_ms) {
            return Ok(None);
        }
        let transaction = self.begin_statement().await?;
        if OwnFolder::of(&table)?.check_is_not_shared(&table, transaction.state()).is_err() && !options.is_dry_run {
            // Another engine has put a new table in its folder. Its files become that one's orphans.
            return self.swap(vec![Change::ForgetDropped(dropped.clone())], NewVersions::new()).await.map(|_| None);
        }
        let mut vacuum = Vacuum::new(transaction, table, options, Turns::default(), no_backup).await?;
        vacuum.dropped = Some(dropped.clone());
        vacuum.expired = vacuum.table.snapshots().iter().map(|snapshot| snapshot.snapshot_id).collect();
        Ok(vacuum.oldest_in_use().await?.is_none().then_some(vacuum))
    }
}

impl Vacuum {
    async fn new(
        transaction: Transaction,
        table: Table,
        options: VacuumOptions,
        turns: Turns,
        no_backup: Held,
    ) -> Result<Self> {
        if !table.settings()?.may_remove_files {
            return Err(Error::Unsupported(format!(
                "removing files of \"{}\", which has gc.enabled off,",
                table.name()
            )));
        }
        let folder = OwnFolder::of(&table)?;
        folder.check_is_not_shared(&table, transaction.state())?;
        // Read after the table, so that a transaction that is not listed sees this version or a later one.
        let pinned = loop {
            match transaction.warehouse().registry.pinned().await? {
                Some(pinned) => break pinned,
                None => tokio::time::sleep(Duration::from_millis(2)).await,
            }
        };
        let (dropped, references, expired) = Default::default();
        Ok(Self {
            options,
            transaction,
            table,
            folder,
            dropped,
            references,
            expired,
            pinned,
            turns,
            _no_backup: no_backup,
        })
    }

    fn pinned_locations(&self) -> impl Iterator<Item = &String> {
        self.pinned.metadata_locations.iter().filter(|location| self.folder.place_of(location).is_some())
    }

    /// Oldest first.
    fn snapshots(&self) -> Vec<Arc<Snapshot>> {
        let mut snapshots = self.table.snapshots().to_vec();
        snapshots.sort_by_key(|snapshot| snapshot.sequence_number);
        snapshots
    }

    /// `None` if a query is reading the snapshot. No other can start to while this is held.
    async fn exclude_readers(&self, snapshot: &Snapshot) -> Result<Option<Option<Held>>> {
        let list = self.table.store().place(&snapshot.manifest_list)?;
        match self.transaction.warehouse().registry.locks.try_take(&list, Access::Exclusive).await {
            Err(error) if error.is_missing() && list.local().is_some() => Ok(Some(None)),
            lock => Ok(lock?.map(Some)),
        }
    }

    /// The sequence number from which a running query or an open transaction needs every snapshot.
    async fn oldest_in_use(&self) -> Result<Option<i64>> {
        let mut numbers = Vec::new();
        for location in self.pinned_locations() {
            let seen = self.table.cache.metadata(location).await?;
            let heads = seen.refs.keys().filter_map(|name| seen.head(name)).map(|head| head.sequence_number);
            numbers.extend(heads.chain([seen.last_sequence_number + 1]));
        }
        for snapshot in self.snapshots() {
            if self.exclude_readers(&snapshot).await?.is_none() {
                numbers.push(snapshot.sequence_number);
                break;
            }
        }
        Ok(numbers.into_iter().min())
    }

    /// Gives what was removed, or on a dry run what would be.
    pub async fn run(mut self) -> Result<Vec<Removal>> {
        let (mut gone, mut kept): (Vec<_>, Vec<_>) =
            self.snapshots().into_iter().partition(|snapshot| self.expired.contains(&snapshot.snapshot_id));
        // Listed first, so that a file that is committed while this runs is too young to be an orphan.
        let listed = self.folder.list().await?;
        let needed = Vec::from_iter(Reachable::from(&self.table, &kept).await.complete()?);
        if let Some(odd) = needed.iter().find(|location| self.folder.may_hide(location)) {
            let name = self.table.name();
            return Err(Error::Unsupported(format!("removing files of \"{name}\", which names one as \"{odd}\",")));
        }
        let mut needed: HashSet<_> = self.places(needed.into_iter()).collect();
        // A damaged old snapshot must be able to expire. What it hides is later found as orphans.
        let released = Reachable::from(&self.table, &gone).await.files.into_keys();
        let mut doomed: BTreeMap<_, _> = self.places(released).map(|path| (path, "file")).collect();
        let metadata_files = self.table.metadata.metadata_log.iter().map(|entry| &entry.metadata_file);
        let metadata_files = metadata_files.chain([&self.table.metadata_location]).chain(self.pinned_locations());
        let metadata_files = self.places(metadata_files.cloned());
        match self.dropped {
            // A REST catalog can give its folder to a table that is still being written.
            Some(_) if self.table.cache.is_served => doomed.extend(metadata_files.map(|path| (path, "file"))),
            Some(_) => doomed
                .extend(metadata_files.chain(listed.iter().map(|(path, ..)| path.clone())).map(|path| (path, "file"))),
            None => needed.extend(metadata_files),
        }
        let min_age = Duration::from_millis(self.table.settings()?.orphan_age_ms as u64);
        let cutoff = SystemTime::now().checked_sub(min_age).unwrap_or(SystemTime::UNIX_EPOCH);
        let cutoff = self.pinned.oldest_start.map_or(cutoff, |start| cutoff.min(start));
        listed
            .iter()
            .filter(|(.., at)| *at < cutoff)
            .for_each(|(path, ..)| _ = doomed.entry(path.clone()).or_insert("orphan"));
        doomed.retain(|path, _| !needed.contains(path));
        let (sizes, mut sized) =
            (HashMap::<_, _>::from_iter(listed.into_iter().map(|(path, size, _)| (path, size))), Vec::new());
        for (path, kind) in doomed {
            let size = if sizes.contains_key(&path) { Some(sizes[&path]) } else { self.folder.size_of(&path).await };
            sized.extend(size.map(|size| (size, path, kind)));
        }
        let mut doomed = sized;

        let named = |kind, name| Removal { kind, name, bytes: None };
        let mut removals: Vec<_> = self.references.drain(..).map(|name| named("reference", name)).collect();
        removals.extend(gone.iter().map(|snapshot| named("snapshot", snapshot.snapshot_id.to_string())));
        if !self.options.is_dry_run {
            self.commit().await?;
            kept = gone.split_off(self.remove_lists(&gone).await?);
            let still_read: BTreeSet<_> = self.places(Reachable::from(&self.table, &kept).await.complete()?).collect();
            doomed.retain(|(_, path, _)| !still_read.contains(path));
            self.table.store().remove(doomed.iter().map(|(_, path, _)| path.clone()).collect()).await?;
            self.dropped.iter().for_each(|_| self.folder.remove_if_empty());
        }
        let files = doomed.into_iter();
        removals.extend(files.map(|(bytes, path, kind)| Removal { kind, name: path.to_string(), bytes: Some(bytes) }));
        Ok(removals)
    }

    fn places(&self, locations: impl Iterator<Item = String>) -> impl Iterator<Item = Place> {
        locations.filter_map(|location| self.folder.place_of(&location))
    }

    async fn commit(&mut self) -> Result<()> {
        let outcome = match &self.dropped {
            Some(dropped) => {
                self.transaction
                    .warehouse()
                    .swap(vec![Change::ForgetDropped(dropped.clone())], NewVersions::new())
                    .await?
            }
            None if self.transaction.has_changes() => self.transaction.rebase().await?.publish().await?,
            None => Outcome::Committed,
        };
        self.turns = Turns::default();
        match outcome {
            Outcome::Committed => Ok(()),
            Outcome::Conflicted => Err(Error::Conflict(format!("\"{}\" was changed meanwhile", self.table.name()))),
            Outcome::Unknown(reason) => Err(Error::CommitUnknown(reason)),
        }
    }

    /// Removes the manifest lists of expired snapshots, up to the first that a query has begun to
    /// read since. Gives how many went.
    async fn remove_lists(&self, gone: &[Arc<Snapshot>]) -> Result<usize> {
        let mut removed = 0;
        for snapshot in self.snapshots() {
            let Some(_excluded) = self.exclude_readers(&snapshot).await? else { break };
            if gone.get(removed).is_some_and(|next| next.snapshot_id == snapshot.snapshot_id) {
                self.table.store().remove(Vec::from_iter(self.folder.place_of(&snapshot.manifest_list))).await?;
                removed += 1;
            }
        }
        Ok(removed)
    }
}
