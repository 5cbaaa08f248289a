//! `VACUUM`: expiring snapshots, then removing the files that are the table's own and that nothing needs.
//!
//! The expiry is committed before any file goes, so a failure at any point leaves only orphans. Writers go on while the
//! files are chosen: a new snapshot needs only new files, and those of a parent that is kept.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::ownership::Ownership;
use super::reachable::Reachable;
use super::sweep::{Seen, Sweep};
use crate::catalog::{Change, NewVersions};
use crate::error::blocking;
use crate::locks::Held;
use crate::own_folder::OwnFolder;
use crate::store::{Access, Place};
use crate::{DroppedTable, Error, Name, Outcome, Relation, Result, Snapshot, Table, Transaction, Turns};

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
    /// Each with its kind of [`Removal`], and its size.
    doomed: BTreeMap<Place, (&'static str, u64)>,
    seen: Seen,
    _no_backup: Held,
}

fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

/// Beside its present one.
fn metadata_files(table: &Table) -> Result<impl Iterator<Item = String>> {
    Ok(table.metadata.metadata_log.iter().map(|entry| entry.metadata_file.clone()).chain(table.archive_files()?))
}

impl Sweep {
    /// The snapshots that are `wanted` stay, whatever their age.
    pub async fn prepare_vacuum(&self, name: &Name, options: VacuumOptions, wanted: &HashSet<i64>) -> Result<Vacuum> {
        let no_backup = self.warehouse.registry.allow_removal().await?;
        let transaction = self.begin_on(name).await?;
        let table = transaction.table(name).await?;
        table.check_is_own()?;
        let mut vacuum = Vacuum::new(self, transaction, table, options, no_backup).await?;
        let neighbours = vacuum.neighbours(self).await?;
        if let Some(twin) = neighbours.iter().find(|other| other.uuid() == vacuum.table.uuid()) {
            let twin = twin.name();
            return Err(Error::Unsupported(format!(
                "removing files of \"{name}\", which the catalog also has as \"{twin}\","
            )));
        }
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
        vacuum.choose_files(neighbours, Some(&next)).await?;
        vacuum.transaction.put_table(next);
        Ok(vacuum)
    }

    /// `None` while the table can still be brought back, or is still being read.
    pub async fn prepare_purge(&self, dropped: &DroppedTable, options: VacuumOptions) -> Result<Option<Vacuum>> {
        let no_backup = self.warehouse.registry.allow_removal().await?;
        let table = self.warehouse.load_table(&dropped.name, &dropped.metadata_location).await?;
        if now_ms() - dropped.dropped_at_ms < options.retention_ms.unwrap_or(table.settings()?.retention_ms) {
            return Ok(None);
        }
        let transaction = self.warehouse.statement_at(self.state.clone());
        let mut vacuum = Vacuum::new(self, transaction, table, options, no_backup).await?;
        vacuum.dropped = Some(dropped.clone());
        let neighbours = vacuum.neighbours(self).await?;
        if neighbours.iter().any(|other| other.uuid() == vacuum.table.uuid()) {
            // Another engine has registered it again. It is only forgotten, and its files are that table's.
            return Ok(Some(vacuum));
        }
        if vacuum.oldest_in_use().await?.is_some() {
            return Ok(None);
        }
        vacuum.expired = vacuum.table.snapshots().iter().map(|snapshot| snapshot.snapshot_id).collect();
        vacuum.choose_files(neighbours, None).await?;
        Ok(Some(vacuum))
    }
}

impl Vacuum {
    async fn new(
        sweep: &Sweep,
        transaction: Transaction,
        table: Table,
        options: VacuumOptions,
        no_backup: Held,
    ) -> Result<Self> {
        if !table.settings()?.may_remove_files {
            return Err(Error::Unsupported(format!(
                "removing files of \"{}\", which has gc.enabled off,",
                table.name()
            )));
        }
        let folder = OwnFolder::of(&table)?;
        // Read after the table, so that a transaction that is not listed sees this version or a later one.
        let seen = sweep.seen_in(&folder).await?;
        Ok(Self {
            options,
            transaction,
            table,
            folder,
            dropped: None,
            references: Vec::new(),
            expired: HashSet::new(),
            doomed: BTreeMap::new(),
            seen,
            _no_backup: no_backup,
        })
    }

    fn is_idle(&self) -> bool {
        self.references.is_empty() && self.expired.is_empty() && self.doomed.is_empty()
    }

    /// The catalog's other tables in the folder.
    async fn neighbours(&self, sweep: &Sweep) -> Result<Vec<Table>> {
        let mut tables = Vec::new();
        for tenant in sweep.neighbours(&self.folder, self.table.name(), self.dropped.as_ref()).await? {
            match sweep.warehouse.load_table(&tenant.name, &tenant.metadata_location).await {
                // Some REST catalogs remove the files of a table that is dropped.
                Err(error) if error.is_missing() && tenant.dropped.is_some() => {}
                table => tables.push(table?),
            }
        }
        Ok(tables)
    }

    /// Oldest first.
    fn snapshots(&self) -> Vec<Arc<Snapshot>> {
        let mut snapshots = self.table.snapshots().to_vec();
        snapshots.sort_by_key(|snapshot| snapshot.sequence_number);
        snapshots
    }

    /// Those that expire, and those that stay.
    fn divided_snapshots(&self) -> (Vec<Arc<Snapshot>>, Vec<Arc<Snapshot>>) {
        self.snapshots().into_iter().partition(|snapshot| self.expired.contains(&snapshot.snapshot_id))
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
        for location in &self.seen.metadata_locations {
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

    /// The files that the table goes on needing.
    async fn needed(&self, kept: &[Arc<Snapshot>], next: Option<&Table>) -> Result<HashSet<Place>> {
        let mut needed = Vec::from_iter(Reachable::from(&self.table, kept).await.complete()?);
        if let Some(odd) = needed.iter().find(|location| self.folder.may_hide(location)) {
            let name = self.table.name();
            return Err(Error::Unsupported(format!("removing files of \"{name}\", which names one as \"{odd}\",")));
        }
        if let Some(next) = next {
            needed.extend(metadata_files(next)?);
            needed.push(self.table.metadata_location.clone());
            for location in &self.seen.metadata_locations {
                needed.push(location.clone());
                needed.extend(Table::load(next.name.clone(), location, next.cache.clone()).await?.archive_files()?);
            }
        }
        Ok(self.places(needed.into_iter()).collect())
    }

    /// A file that no snapshot names, and that was written after this, may be part of a write in progress.
    fn orphan_cutoff(&self) -> Result<SystemTime> {
        let min_age = Duration::from_millis(self.table.settings()?.orphan_age_ms as u64);
        let cutoff = SystemTime::now().checked_sub(min_age).unwrap_or(SystemTime::UNIX_EPOCH);
        Ok(self.seen.oldest_start.map_or(cutoff, |start| cutoff.min(start)))
    }

    /// `next` is what the table becomes, unless it goes.
    async fn choose_files(&mut self, neighbours: Vec<Table>, next: Option<&Table>) -> Result<()> {
        let (gone, kept) = self.divided_snapshots();
        // Listed first, so that a file that is committed while this runs is too young to be an orphan.
        let mut listed = self.folder.list().await?;
        let needed = self.needed(&kept, next).await?;
        listed.retain(|(file, ..)| !needed.contains(file));
        let updated_ms = self.table.metadata.last_updated_ms;
        let settled_ms = self.dropped.as_ref().map_or(updated_ms, |dropped| updated_ms.max(dropped.dropped_at_ms));
        // What tarn wrote for the table needs no reading, unless that was after the table was dropped here.
        let names = self.table.file_names();
        let settled = SystemTime::UNIX_EPOCH + Duration::from_millis(settled_ms.max(0) as u64);
        let unexplained = listed
            .iter()
            .filter(|(file, _, written)| !names.is_own(file.name()) || self.dropped.is_some() && *written > settled);
        let unexplained = unexplained.map(|(file, ..)| file.clone()).collect();
        let ownership = Ownership::prove(&self.table, &self.folder, unexplained, neighbours, settled_ms).await?;

        // A damaged old snapshot must be able to expire. What it hides is later found as orphans.
        let released = Reachable::from(&self.table, &gone).await.files.into_keys();
        let released = released.chain(next.map(|_| metadata_files(&self.table)).transpose()?.into_iter().flatten());
        let mut doomed: BTreeMap<_, _> = self.places(released).map(|file| (file, "file")).collect();
        let cutoff = self.orphan_cutoff()?;
        for (file, _, written) in listed.iter().filter(|(file, ..)| ownership.is_own(file)) {
            if self.dropped.is_some() {
                doomed.insert(file.clone(), "file");
            } else if *written < cutoff {
                doomed.entry(file.clone()).or_insert("orphan");
            }
        }
        doomed.retain(|file, _| !needed.contains(file) && !ownership.used_by_others.contains(file));
        let sizes = HashMap::<_, _>::from_iter(listed.into_iter().map(|(file, size, _)| (file, size)));
        for (file, kind) in doomed {
            let size = if sizes.contains_key(&file) { Some(sizes[&file]) } else { self.folder.size_of(&file).await };
            self.doomed.extend(size.map(|size| (file, (kind, size))));
        }
        Ok(())
    }

    /// Gives what was removed, or on a dry run what would be.
    pub async fn run(mut self) -> Result<Vec<Removal>> {
        let (gone, _) = self.divided_snapshots();
        let named = |kind, name| Removal { kind, name, bytes: None };
        let mut removals: Vec<_> = self.references.iter().cloned().map(|name| named("reference", name)).collect();
        removals.extend(gone.iter().map(|snapshot| named("snapshot", snapshot.snapshot_id.to_string())));
        if !self.options.is_dry_run && (self.dropped.is_some() || !self.is_idle()) {
            let _room = self.transaction.warehouse().reserve.release();
            self.commit().await?;
            let still_read = &gone[self.remove_lists(&gone).await?..];
            let still_read: HashSet<_> =
                self.places(Reachable::from(&self.table, still_read).await.complete()?).collect();
            self.doomed.retain(|file, _| !still_read.contains(file));
            self.table.store().remove(self.doomed.keys().cloned().collect()).await?;
            self.dropped.iter().for_each(|_| self.folder.remove_if_empty());
        }
        let files = self.doomed.into_iter();
        removals.extend(files.map(|(file, (kind, bytes))| Removal {
            kind,
            name: file.to_string(),
            bytes: Some(bytes),
        }));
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
            None if self.transaction.has_changes() => self.publish_expiry().await?,
            None => Outcome::Committed,
        };
        match outcome {
            Outcome::Committed => Ok(()),
            Outcome::Conflicted => Err(Error::Conflict(format!("\"{}\" was changed meanwhile", self.table.name()))),
            Outcome::Unknown(reason) => Err(Error::CommitUnknown(reason)),
        }
    }

    /// On top of any snapshots that have been added meanwhile.
    async fn publish_expiry(&mut self) -> Result<Outcome> {
        let mut turns = Turns::default();
        turns.take_for(&self.transaction).await;
        let warehouse = self.transaction.warehouse().clone();
        let reader = warehouse.clone();
        let name = self.table.name();
        let mut transaction = warehouse.statement_at(blocking(move || reader.read_records()).await?);
        let pointer = transaction.state().relations.get(name).and_then(Relation::metadata_location);
        if pointer.is_none_or(|pointer| *pointer == self.table.metadata_location) {
            return self.transaction.as_it_stands().await?.publish().await;
        }
        let mut table = transaction.table(name).await?;
        let has_moved = |name: &String| table.references().get(name) != self.table.references().get(name);
        if !table.has_only_grown_since(&self.table) || self.references.iter().any(has_moved) {
            return Ok(Outcome::Conflicted);
        }
        self.references.iter().try_for_each(|name| table.drop_reference(name))?;
        table.remove_snapshots(&self.expired)?;
        // With its later snapshots, it may keep more of its archive.
        for segment in Vec::from_iter(self.places(table.archive_files()?.into_iter())) {
            self.doomed.remove(&segment);
        }
        transaction.put_table(table);
        transaction.as_it_stands().await?.publish().await
    }

    /// Removes the manifest lists of expired snapshots, up to the first that a query has begun to
    /// read since. Gives how many went.
    async fn remove_lists(&self, gone: &[Arc<Snapshot>]) -> Result<usize> {
        let mut removed = 0;
        for snapshot in self.snapshots() {
            let Some(_excluded) = self.exclude_readers(&snapshot).await? else { break };
            if gone.get(removed).is_some_and(|next| next.snapshot_id == snapshot.snapshot_id) {
                let list = self.folder.place_of(&snapshot.manifest_list).filter(|list| self.doomed.contains_key(list));
                self.table.store().remove(Vec::from_iter(list)).await?;
                removed += 1;
            }
        }
        Ok(removed)
    }
}
