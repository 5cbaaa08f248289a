//! One consistent view of the catalog, with changes that nobody else sees until they all commit.
//!
//! To commit, a [`Transaction`] takes its [`Turns`], is [rebased](Transaction::rebase) on what others
//! have committed meanwhile, and the resulting [`Commit`] is published by one swap in the catalog.

mod audit;
mod commit;
mod group;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use commit::Commit;
pub use group::Joining;
use parking_lot::Mutex;
pub use turns::Turns;

use crate::error::blocking;
use crate::registry::Registration;
use crate::{CatalogState, DroppedTable, Error, External, MAIN, Name, Relation, Result, Table, View, Warehouse};

/// A clone is a savepoint. Uncommitted files go with the last clone that has them.
#[derive(Clone)]
pub struct Transaction {
    warehouse: Warehouse,
    base: Arc<CatalogState>,
    /// A changed table keeps its old metadata location here, which is its key in `drafts`.
    state: Arc<CatalogState>,
    drafts: BTreeMap<String, Table>,
    /// The names whose relation may differ from `base`'s.
    touched: BTreeSet<Name>,
    /// Those that nobody else may have changed by the commit.
    required: BTreeSet<Name>,
    /// Each external table as it was when it was first used, by its pointer.
    externals: Arc<Mutex<BTreeMap<String, Table>>>,
    registration: Option<Arc<Registration>>,
}

impl Warehouse {
    /// For one statement, which [holds](Warehouse::hold) the tables that it reads.
    pub async fn begin_statement(&self) -> Result<Transaction> {
        Ok(self.statement_at(self.catalog().await?))
    }

    /// As [`Self::begin_statement`], on a catalog that has been read already.
    pub fn statement_at(&self, state: Arc<CatalogState>) -> Transaction {
        Transaction::new(self.clone(), state, None)
    }

    /// For several statements. While it lives, `VACUUM` keeps every table as it sees it.
    pub async fn begin(&self) -> Result<Transaction> {
        let mut registration = self.registry.register().await?;
        let state = self.catalog().await?;
        registration.record(&state).await?;
        Ok(Transaction::new(self.clone(), state, Some(Arc::new(registration))))
    }

    /// Keeps `VACUUM` from this version and all later ones, for as long as the table or a clone lives.
    pub async fn hold(&self, mut table: Table) -> Result<Table> {
        let Some(snapshot) = table.snapshot().filter(|_| table.external().is_none()) else { return Ok(table) };
        let list = self.store().place(&snapshot.manifest_list)?;
        // It may have been removed before it was locked. Not if it is still current, which is quicker to ask than a bucket.
        let is_there = async {
            let warehouse = self.clone();
            match list.local() {
                Some(path) => path.metadata().map(drop).map_err(|error| Error::io("read", path.display(), error)),
                None => match blocking(move || warehouse.read_records()).await?.relations.get(table.name()) {
                    Some(now) if now.metadata_location() == Some(&table.metadata_location) => Ok(()),
                    _ => self.store().describe(&snapshot.manifest_list).await.map(drop),
                },
            }
        };
        table.hold = Some(self.registry.hold(&list, is_there).await?);
        Ok(table)
    }
}

impl Transaction {
    fn new(warehouse: Warehouse, base: Arc<CatalogState>, registration: Option<Arc<Registration>>) -> Self {
        let (drafts, touched, required, externals) = Default::default();
        Self { warehouse, state: base.clone(), base, drafts, touched, required, externals, registration }
    }

    pub fn warehouse(&self) -> &Warehouse {
        &self.warehouse
    }

    pub fn state(&self) -> &Arc<CatalogState> {
        &self.state
    }

    pub fn has_changes(&self) -> bool {
        !self.touched.is_empty() || !Arc::ptr_eq(&self.base, &self.state)
    }

    /// Whether anyone has committed since it began.
    pub async fn is_behind(&self) -> Result<bool> {
        Ok(self.warehouse.catalog().await? != self.base)
    }

    /// The table's `main` branch, with this transaction's changes.
    pub async fn table(&self, name: &Name) -> Result<Table> {
        let location = self.state.relations.get(name).and_then(Relation::metadata_location);
        let location = location.ok_or_else(|| Error::Invalid(format!("\"{name}\" is not a table")))?;
        match self.drafts.get(location) {
            Some(draft) => Ok(Table { name: name.clone(), ..draft.on_branch(MAIN)? }),
            None if External::parse(location).is_none() => self.warehouse.load_table(name, location).await,
            None => {
                if !self.externals.lock().contains_key(location) {
                    let table = self.warehouse.load_table(name, location).await?;
                    self.externals.lock().entry(location.clone()).or_insert(table);
                }
                Ok(Table { name: name.clone(), ..self.externals.lock()[location].clone() })
            }
        }
    }

    /// Each branch whose rows it has changed, of a table that it still has.
    pub fn changed_branches(&self) -> Vec<Table> {
        let drafts = self.touched.iter().filter_map(|name| {
            let draft = self.drafts.get(self.state.relations.get(name)?.metadata_location()?)?;
            Some(Table { name: name.clone(), ..draft.clone() })
        });
        drafts.flat_map(|draft| draft.branches()).filter(Table::has_uncommitted_rows).collect()
    }

    /// The same branch of `table`, with any later changes to its other branches.
    pub async fn again(&self, table: &Table) -> Result<Table> {
        self.table(table.name()).await?.on_branch(table.branch().unwrap_or(MAIN))
    }

    /// The same branch as it is in `latest`, under the name that it had when this transaction began.
    pub async fn head_of(&self, table: &Table, latest: &CatalogState) -> Result<Option<Table>> {
        let location_in = |state: &CatalogState, name: &Name| state.relations.get(name)?.metadata_location().cloned();
        let name =
            self.touched.iter().find(|name| location_in(&self.base, name).as_ref() == Some(&table.metadata_location));
        let Some(location) = name.and_then(|name| location_in(latest, name)) else { return Ok(None) };
        let head = self.warehouse.load_table(table.name(), &location).await?;
        Ok(table.branch().and_then(|branch| head.on_branch(branch).ok()).filter(|head| head.uuid() == table.uuid()))
    }

    /// `pointer` is from [`Warehouse::declare_external`].
    pub fn put_external(&mut self, name: Name, pointer: String) {
        self.set(name, Some(Relation::Table { metadata_location: pointer, rollup: None }));
    }

    /// Takes a new table, or a changed one that came from [`Self::table`].
    pub fn put_table(&mut self, table: Table) {
        if !table.is_edited() && table.draft.changes.is_empty() {
            return;
        }
        let metadata_location = table.metadata_location.clone();
        if !self.state.relations.contains_key(&table.name) {
            self.set(
                table.name.clone(),
                Some(Relation::Table { metadata_location: metadata_location.clone(), rollup: None }),
            );
        }
        self.touched.insert(table.name.clone());
        self.drafts.insert(metadata_location, table);
    }

    pub fn put_view(&mut self, name: Name, view: View) {
        self.set(name, Some(Relation::View(view.into())));
    }

    /// Makes the table of this name hold the rows of `view`.
    pub fn put_rollup(&mut self, name: &Name, view: View) {
        if let Some(metadata_location) = self.state.relations.get(name).and_then(Relation::metadata_location).cloned() {
            self.set(name.clone(), Some(Relation::Table { metadata_location, rollup: Some(view.into()) }));
        }
    }

    fn set(&mut self, name: Name, relation: Option<Relation>) -> Option<Relation> {
        self.touched.insert(name.clone());
        let relations = &mut Arc::make_mut(&mut self.state).relations;
        match relation {
            Some(relation) => relations.insert(name, relation),
            None => relations.remove(&name),
        }
    }

    /// Makes the commit conflict if someone else has changed any of these.
    pub fn require_unchanged(&mut self, names: impl IntoIterator<Item = Name>) {
        self.required.extend(names);
    }

    pub fn create_schema(&mut self, schema: &str) {
        Arc::make_mut(&mut self.state).schemas.insert(schema.to_owned());
    }

    pub fn drop_schema(&mut self, schema: &str) {
        Arc::make_mut(&mut self.state).schemas.remove(schema);
        self.comment_on_schema(schema, None);
    }

    pub fn comment_on_schema(&mut self, schema: &str, comment: Option<String>) {
        let comments = &mut Arc::make_mut(&mut self.state).schema_comments;
        match comment {
            Some(comment) => comments.insert(schema.to_owned(), comment),
            None => comments.remove(schema),
        };
    }

    pub fn put_record(&mut self, key: String, value: Option<String>) {
        if self.state.records.get(&key) != value.as_ref() {
            let records = Arc::make_mut(&mut Arc::make_mut(&mut self.state).records);
            match value {
                Some(value) => records.insert(key, value),
                None => records.remove(&key),
            };
        }
    }

    /// The keys of the records that this transaction has changed.
    pub fn changed_records(&self) -> BTreeSet<&String> {
        let (old, new) = (&self.base.records, &self.state.records);
        if Arc::ptr_eq(old, new) {
            return BTreeSet::new();
        }
        old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)).collect()
    }

    /// A table's files stay. Unless it is external, it can be brought back.
    pub fn drop_relation(&mut self, name: &Name) {
        let Some(Relation::Table { metadata_location, .. }) = self.set(name.clone(), None) else { return };
        let is_new = self.drafts.get(&metadata_location).is_some_and(|draft| draft.draft.committed.is_none());
        if is_new || External::parse(&metadata_location).is_some() {
            self.drafts.remove(&metadata_location);
            return;
        }
        let dropped = &mut Arc::make_mut(&mut self.state).dropped;
        let after_the_last = dropped.get_max().map_or(0, |last| last.dropped_at_ms + i64::from(last.name == *name));
        let dropped_at_ms = chrono::Utc::now().timestamp_millis().max(after_the_last);
        dropped.insert(DroppedTable { dropped_at_ms, name: name.clone(), metadata_location });
    }

    pub fn undrop(&mut self, table: &DroppedTable) {
        Arc::make_mut(&mut self.state).dropped.remove(table);
        self.set(
            table.name.clone(),
            Some(Relation::Table { metadata_location: table.metadata_location.clone(), rollup: None }),
        );
    }

    /// The views that depend on it follow.
    pub fn rename(&mut self, from: &Name, to: Name) {
        let dependents: Vec<_> = self.state.dependents(from).map(|(name, view)| (name.clone(), view.clone())).collect();
        for (name, mut view) in dependents {
            for needed in view.depends_on.iter_mut().filter(|needed| needed.name == *from) {
                let old = std::mem::replace(&mut needed.name, to.clone());
                needed.written.get_or_insert(old);
            }
            match self.state.rollup(&name) {
                Some(_) => self.put_rollup(&name, view),
                None => self.put_view(name, view),
            }
        }
        let relation = self.set(from.clone(), None);
        self.set(to, relation);
    }
}
