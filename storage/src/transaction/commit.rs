//! Checking a transaction against the latest catalog, writing its metadata and swapping its pointers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Transaction;
use crate::catalog::{Change, NewVersion, NewVersions};
use crate::iceberg::Decoded;
use crate::own_folder::OwnFolder;
use crate::store::NewFiles;
use crate::{CatalogState, DroppedTable, Error, External, Name, Outcome, Relation, Result, Table, Warehouse};

/// A transaction that fits the catalog as it was a moment ago.
pub struct Commit {
    warehouse: Warehouse,
    /// Changed tables appear here under their keys in `tables`.
    changes: Vec<Change>,
    tables: BTreeMap<String, Table>,
    contested: Vec<Table>,
}

impl Transaction {
    /// Fails with [`Error::Conflict`] if what others have committed rules this transaction out.
    pub async fn rebase(&self) -> Result<Commit> {
        self.rebase_on(self.warehouse.catalog().await?).await
    }

    /// Without a look at what others have committed. If they have changed the same tables, publishing it conflicts.
    pub(crate) async fn as_it_stands(&self) -> Result<Commit> {
        self.rebase_on(self.base.clone()).await
    }

    async fn rebase_on(&self, latest: Arc<CatalogState>) -> Result<Commit> {
        if self.registration.as_ref().is_some_and(|own| own.is_lost()) {
            let reason =
                "the connection to the catalog was lost during the transaction, so its files were not protected";
            return Err(Error::Conflict(reason.into()));
        }
        let (base, state) = (&self.base, &self.state);
        let mut commit = Commit {
            warehouse: self.warehouse.clone(),
            changes: state.schemas.difference(&base.schemas).cloned().map(Change::CreateSchema).collect(),
            tables: self.drafts.clone(),
            contested: Vec::new(),
        };
        for schema in &state.schemas {
            let [old, new] = [base, state].map(|state| state.schema_comments.get(schema));
            commit.changes.extend((old != new).then(|| Change::CommentOnSchema(schema.clone(), new.cloned())));
        }
        if !Arc::ptr_eq(&latest, base) {
            self.check_views(&latest).await?;
        }
        // By the old locations of tables that it has not changed, and that others have only compacted.
        let mut compacted = BTreeMap::new();
        for name in self.touched.union(&self.required) {
            let [old, new, now] = [base, state, &latest].map(|state| state.relations.get(name));
            if now != old {
                let locations =
                    old.and_then(Relation::metadata_location).zip(now.and_then(Relation::metadata_location));
                let is_own = |(key, _): &(&String, _)| External::parse(key).is_none();
                let is_same_view = old.and_then(Relation::definition) == now.and_then(Relation::definition);
                let Some((key, location)) = locations.filter(is_own).filter(|_| is_same_view) else {
                    return Err(changed_meanwhile(name, now.is_some()));
                };
                let head = self.warehouse.load_table(name, location).await?;
                let draft = commit.tables.get_mut(key);
                if (draft.is_none() || old != new || self.required.contains(name))
                    && !self.is_same_table(name, key, &head).await?
                {
                    return Err(changed_meanwhile(name, true));
                }
                match draft {
                    Some(draft) => {
                        let (rebased, branches) = draft.rebased(head).await?;
                        commit.contested.extend(branches.iter().filter_map(|branch| rebased.on_branch(branch).ok()));
                        *draft = rebased;
                    }
                    None => _ = compacted.insert(key.clone(), location.clone()),
                }
            }
            commit.changes.push(Change::Set { name: name.clone(), old: now.cloned(), new: new.cloned() });
        }
        for key in self.changed_records() {
            let [old, new, now] = [base, state, &latest].map(|state| state.records.get(key).cloned());
            if now != old {
                let what = match key.split('/').next() {
                    Some("loaded") => "files of the same folder were loaded",
                    Some("subscription" | "position") => "the same subscription was changed",
                    _ => "the same role, grants or policies were changed",
                };
                return Err(Error::Conflict(format!("could not serialize access: {what} meanwhile")));
            }
            commit.changes.push(Change::Record { key: key.clone(), old, new });
        }
        if !Arc::ptr_eq(state, base) {
            let only_in = |one: &CatalogState, other: &CatalogState| {
                Vec::from_iter(one.dropped.iter().filter(|table| !other.dropped.contains(*table)).cloned())
            };
            commit.changes.extend(only_in(state, base).into_iter().map(Change::RememberDropped));
            commit.changes.extend(only_in(base, state).into_iter().map(Change::ForgetDropped));
        }
        commit.changes.extend(base.schemas.difference(&state.schemas).cloned().map(Change::DropSchema));
        repoint(&mut commit.changes, |old| compacted.get(old));
        Ok(commit)
    }

    /// Whether `head` can stand for the table that was at `location`.
    async fn is_same_table(&self, name: &Name, location: &str, head: &Table) -> Result<bool> {
        match self.warehouse.load_table(name, location).await {
            Err(error) if error.is_missing() => Ok(false),
            earlier => Ok(head.was_only_compacted_since(&earlier?)),
        }
    }

    /// A new view and a change to its table's columns must not both commit unaware of each other.
    async fn check_views(&self, latest: &CatalogState) -> Result<()> {
        for name in &self.touched {
            let is_altered = self
                .state
                .relations
                .get(name)
                .and_then(Relation::metadata_location)
                .and_then(|key| self.drafts.get(key));
            if is_altered.is_some_and(Table::is_edited) && !latest.dependents(name).eq(self.base.dependents(name)) {
                return Err(Error::Conflict(format!(
                    "could not serialize access to \"{name}\": its views changed meanwhile"
                )));
            }
            let Some(view) = self.state.relations.get(name).and_then(Relation::definition) else { continue };
            for needed in view.depends_on.iter().map(|needed| &needed.name) {
                let [then, now] = [&*self.base, latest].map(|state| state.relations.get(needed)?.metadata_location());
                if let Some((then, now)) = then.zip(now).filter(|(then, now)| then != now)
                    && self.warehouse.load_table(needed, then).await?.schema()
                        != self.warehouse.load_table(needed, now).await?.schema()
                {
                    return Err(changed_meanwhile(needed, true));
                }
            }
        }
        Ok(())
    }
}

/// Gives tables the metadata locations that `new_location` knows for their old ones.
fn repoint<'a>(changes: &mut [Change], new_location: impl Fn(&String) -> Option<&'a String>) {
    for change in changes {
        if let Change::Set { new: Some(Relation::Table { metadata_location, .. }), .. }
        | Change::RememberDropped(DroppedTable { metadata_location, .. }) = change
            && let Some(new) = new_location(metadata_location)
        {
            metadata_location.clone_from(new);
        }
    }
}

fn changed_meanwhile(name: &Name, exists: bool) -> Error {
    let what = if exists { "changed" } else { "dropped or renamed" };
    Error::Conflict(format!("could not serialize access to \"{name}\": it was {what} meanwhile"))
}

impl Commit {
    /// The tables, as they would be, to which both this transaction and another have added rows.
    pub fn contested(&self) -> &[Table] {
        &self.contested
    }

    /// An error means that nothing was committed.
    pub async fn publish(mut self) -> Result<Outcome> {
        // After every instant before the commit began, and forwards even if the clock is not.
        let newest = self.tables.values().map(|table| table.metadata.last_updated_ms).max().unwrap_or(0);
        let timestamp_ms = chrono::Utc::now().timestamp_millis().max(newest) + 1;
        let (mut new_files, mut superseded, mut forgotten) = (NewFiles::default(), Vec::new(), Vec::new());
        let mut versions = NewVersions::new();
        for (key, table) in &mut self.tables {
            let points_to_it = |change: &Change| matches!(change, Change::Set { new: Some(new), .. } if new.metadata_location() == Some(key) && !change.is_temporary());
            let is_served = self.warehouse.cache.is_served && self.changes.iter().any(points_to_it);
            let old = table.draft.committed.clone().map(|metadata| (table.metadata_location.clone(), metadata));
            superseded.push(table.metadata_location.clone());
            forgotten.push(table.finish(timestamp_ms, !is_served, &mut new_files).await?);
            versions.extend(
                is_served.then(|| (table.metadata_location.clone(), NewVersion { old, new: table.metadata.clone() })),
            );
        }
        let mut files = self.warehouse.store().write_all(new_files).await?;
        files.extend(self.tables.values().flat_map(|table| table.draft.files.iter().cloned()));
        repoint(&mut self.changes, |key| Some(&self.tables.get(key)?.metadata_location));
        // From here the files may be live, even if this future is dropped.
        files.iter().for_each(|file| file.set_kept(true));
        let summary = self.summary();
        let outcome = self.warehouse.swap_audited(std::mem::take(&mut self.changes), versions, summary).await;
        match outcome {
            Ok(Outcome::Committed) => {
                superseded.iter().for_each(|location| self.warehouse.cache.forget(location));
                for (table, forgotten) in
                    self.tables.values().zip(forgotten).filter(|_| !self.warehouse.cache.is_served)
                {
                    self.warehouse
                        .cache
                        .insert(&table.metadata_location, Decoded::Metadata(Arc::clone(&table.metadata)));
                    self.remove_old_metadata(table, &forgotten).await;
                }
                wait_until(timestamp_ms).await;
            }
            Ok(Outcome::Unknown(_)) => {}
            Ok(Outcome::Conflicted) | Err(_) => files.iter().for_each(|file| file.set_kept(false)),
        }
        outcome
    }

    /// Records are named only by their kind, because a key can be a secret's hash.
    fn summary(&self) -> String {
        let shared = self.changes.iter().filter(|change| !change.is_temporary());
        let parts = shared.filter_map(|change| match change {
            Change::CreateSchema(schema) | Change::DropSchema(schema) | Change::CommentOnSchema(schema, _) => {
                Some(format!("schema {schema}"))
            }
            Change::Set { old, new, .. } if old == new => None,
            Change::Set { name, new: None, .. } => Some(format!("{name} is gone")),
            Change::Set { name, new: Some(relation), .. } => {
                let is_it = |table: &&Table| relation.metadata_location() == Some(&table.metadata_location);
                let head = self.tables.values().find(is_it).and_then(|table| table.snapshot_id());
                Some(head.map_or(name.to_string(), |id| format!("{name} at snapshot {id}")))
            }
            Change::Record { key, .. } => key.split('/').next().map(|kind| format!("{kind} record")),
            Change::RememberDropped(_) | Change::ForgetDropped(_) => None,
        });
        let mut parts: Vec<_> = parts.collect();
        parts.dedup();
        parts.join(", ")
    }

    /// Whatever stays here, `VACUUM` later finds as an orphan.
    async fn remove_old_metadata(&self, table: &Table, locations: &[String]) {
        let registry = &self.warehouse.registry;
        if !locations.is_empty()
            && table.settings().is_ok_and(|settings| settings.removes_old_metadata)
            && let Ok(folder) = OwnFolder::of(table)
            && let Some(_allowed) = registry.try_allow_removal().await
            && let Ok(Some(pinned)) = registry.pinned().await
        {
            let unpinned = locations.iter().filter(|location| !pinned.metadata_locations.contains(*location));
            unpinned.filter(|location| folder.place_of(location).is_some()).for_each(|old| table.store().discard(old));
        }
    }
}

/// So that a time taken after the commit is acknowledged always sees it.
async fn wait_until(timestamp_ms: i64) {
    /// Further ahead than this, it is another writer's clock that is wrong.
    const LONGEST_WAIT_MICROS: i64 = 20_000;
    let ahead = timestamp_ms.saturating_mul(1000) - chrono::Utc::now().timestamp_micros();
    if (1..LONGEST_WAIT_MICROS).contains(&ahead) {
        // The runtime's timers are coarser than the wait.
        let _ = tokio::task::spawn_blocking(move || std::thread::sleep(Duration::from_micros(ahead as u64))).await;
    }
}
