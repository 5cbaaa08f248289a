//! A folder of tables with its catalog: the entry point for reads and commits.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::catalog::SqliteCatalog;
use crate::error::blocking;
use crate::iceberg::{Append, MetadataCache};
use crate::store::create_directory;
use crate::{
    CatalogState, Change, Error, Name, Outcome, Relation, Result, Store, Table, TableDefinition, WrittenFiles,
};

/// How long an append keeps retrying while other processes win the swap.
const RETRY_FOR: Duration = Duration::from_secs(60);
const LONGEST_BACKOFF_MS: u64 = 100;
const FOLDER_NAME_CHARS: usize = 64;

pub struct Warehouse {
    catalog: Arc<SqliteCatalog>,
    cache: Arc<MetadataCache>,
    /// Writers in this process take turns for a table, rather than racing and retrying.
    turns: [Mutex<()>; 32],
    turn_hasher: RandomState,
}

impl Warehouse {
    /// Opens the warehouse in `folder`, creating it if need be.
    pub fn open(folder: &Path) -> Result<Self> {
        let fail = |error| Error::io("open the warehouse", folder.display(), error);
        create_directory(&std::path::absolute(folder).map_err(fail)?)?;
        let root = folder.canonicalize().map_err(fail)?;
        if root.to_str().is_none_or(|text| text.contains(char::is_control)) {
            return Err(Error::Invalid(format!(
                "the warehouse's path {root:?} must be UTF-8 without control characters"
            )));
        }
        let (catalog, former_roots) = SqliteCatalog::open(&root)?;
        Ok(Self {
            catalog: Arc::new(catalog),
            cache: Arc::new(MetadataCache::new(Store::new(root, former_roots))),
            turns: Default::default(),
            turn_hasher: RandomState::new(),
        })
    }

    /// One consistent read of the catalog.
    pub async fn catalog(&self) -> Result<Arc<CatalogState>> {
        let catalog = self.catalog.clone();
        blocking(move || catalog.state()).await
    }

    pub async fn load_table(&self, name: &Name, metadata_location: &str) -> Result<Table> {
        Table::load(name.clone(), metadata_location, self.cache.clone()).await
    }

    /// Makes all of `changes` or none.
    pub async fn commit(&self, changes: Vec<Change>) -> Result<Outcome> {
        let catalog = self.catalog.clone();
        blocking(move || catalog.commit(&changes)).await
    }

    /// A table that can be written to, and that exists once [`Self::append`] commits it.
    pub fn stage_table(&self, name: Name, definition: TableDefinition) -> Result<Table> {
        let uuid = uuid::Uuid::new_v4();
        // The suffix keeps a new table apart from a dropped one of the same name.
        let table_folder = format!("{}-{}", folder_name(&name.name), &uuid.simple().to_string()[..12]);
        let path = self.cache.store.root().join(folder_name(&name.schema)).join(table_folder);
        let metadata = definition.into_metadata(uuid.to_string(), Store::location_of(&path))?;
        Ok(Table { name, metadata_location: None, metadata: Arc::new(metadata), cache: self.cache.clone() })
    }

    /// Adds `files` to the table that they were written for, and creates it if it is staged.
    /// Appends do not conflict with each other: a lost race is retried on top of the winner.
    pub async fn append(&self, mut files: WrittenFiles) -> Result<()> {
        let mut base = files.table.clone();
        if files.data.is_empty() && base.metadata_location.is_some() {
            return Ok(());
        }
        let append = Append::write_manifests(&base, &files.data, &mut files.uncommitted).await?;
        let turn = self.turn_hasher.hash_one(&base.name) as usize % self.turns.len();
        let _turn = self.turns[turn].lock().await;
        let (started, reusable) = (Instant::now(), files.uncommitted.len());
        for attempt in 0.. {
            if base.metadata_location.is_some() {
                base = self.latest_version(&base).await?;
            }
            let new = Relation::Table { metadata_location: append.write_version(&base, &mut files.uncommitted).await? };
            let change = match base.metadata_location.clone() {
                Some(metadata_location) => {
                    Change::Replace { name: base.name.clone(), old: Relation::Table { metadata_location }, new }
                }
                None => Change::Create(base.name.clone(), new),
            };
            // From here the files may be live, even if this future is dropped.
            let at_stake = std::mem::take(&mut files.uncommitted);
            match self.commit(vec![change]).await {
                Ok(Outcome::Committed) => return Ok(()),
                Ok(Outcome::Unknown(reason)) => return Err(Error::CommitUnknown(reason)),
                Err(Error::Cancelled) => return Err(Error::CommitUnknown("the process is stopping".into())),
                Ok(Outcome::Conflicted) => files.uncommitted = at_stake,
                Err(error) => {
                    files.uncommitted = at_stake;
                    return Err(error);
                }
            }
            if base.metadata_location.is_none() || started.elapsed() > RETRY_FOR {
                break;
            }
            files.uncommitted.drain(reusable..).for_each(|location| base.store().discard(&location));
            let backoff = rand::random_range(0..=LONGEST_BACKOFF_MS.min(2 << attempt.min(8)));
            tokio::time::sleep(Duration::from_millis(backoff)).await;
        }
        Err(Error::Conflict(format!("another writer changed \"{}\" first", base.name)))
    }

    /// The table's present version, if rows written for `table` still belong in it.
    async fn latest_version(&self, table: &Table) -> Result<Table> {
        let conflict = |what| Error::Conflict(format!("table \"{}\" {what} during the write", table.name));
        let catalog = self.catalog().await?;
        let Some(Relation::Table { metadata_location }) = catalog.relations.get(&table.name) else {
            return Err(conflict("was dropped"));
        };
        let latest = self.load_table(&table.name, metadata_location).await?;
        if latest.metadata.table_uuid != table.metadata.table_uuid {
            return Err(conflict("was replaced"));
        }
        if latest.metadata.current_schema_id != table.metadata.current_schema_id {
            return Err(conflict("changed its columns"));
        }
        Ok(latest)
    }
}

/// A readable folder name that cannot leave the warehouse, whatever the user called the object.
fn folder_name(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    name.chars().take(FOLDER_NAME_CHARS).map(safe).collect()
}
