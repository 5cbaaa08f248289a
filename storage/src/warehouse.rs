//! A folder or a bucket of tables with its catalog: the entry point for reads and transactions.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::catalog::temporary::{self, TEMPORARY_SCHEMA, Temporary};
use crate::catalog::{Catalog, Change, FILE_NAME, NewVersions, Witness};
use crate::error::blocking;
use crate::iceberg::{Draft, FileNames, MetadataCache};
use crate::locks::Locks;
use crate::own_folder::SUFFIX_DIGITS;
use crate::registry::Registry;
use crate::store::{Buckets, Homes, NewFolder, Place, Reserve, create_directory, private};
use crate::turn_queues::Queues;
use crate::{
    CatalogState, Error, External, ExternalFormat, Faults, LOG_FOLDER, Name, Outcome, Result, Store, StoreOptions,
    Table, TableDefinition, external,
};

const FOLDER_NAME_CHARS: usize = 64;

/// What a warehouse is opened with, beside its place.
#[derive(Default)]
pub struct Setup {
    /// A URL. Without one, the catalog is a file in the warehouse.
    pub catalog: Option<String>,
    /// For what a warehouse in a bucket keeps on this machine.
    pub state_folder: Option<PathBuf>,
    pub stores: StoreOptions,
    pub faults: Faults,
}

/// Holds the group commit that is being gathered, which only the transactions above know the type of.
pub(crate) type GroupSlot = Option<Box<dyn std::any::Any + Send + Sync>>;

/// Cheap to clone.
#[derive(Clone)]
pub struct Warehouse {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) cache: Arc<MetadataCache>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) queues: Arc<Queues<()>>,
    pub(crate) groups: Arc<Queues<GroupSlot>>,
    pub(crate) reserve: Arc<Reserve>,
    temporary: Arc<Temporary>,
    pub(crate) witness: Option<Arc<Witness>>,
}

/// Makes it if need be, and private if it is empty.
pub(crate) fn open_folder(folder: &Path) -> Result<PathBuf> {
    let fail = |error| Error::io("open the warehouse", folder.display(), error);
    create_directory(&std::path::absolute(folder).map_err(fail)?)?;
    private::claim_folder(folder).map_err(fail)?;
    let real = folder.canonicalize().map_err(fail)?;
    match real.to_str().is_none_or(|text| text.contains(char::is_control)) {
        true => Err(Error::Invalid(format!("the warehouse's path {real:?} must be UTF-8 without control characters"))),
        false => Ok(real),
    }
}

/// The same for every process of one user, so that they see each other's locks and logs.
fn usual_state_folder(root: &Place) -> Result<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let all = given.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let all =
        all.ok_or_else(|| Error::Invalid("there is no home folder for tarn's state; give --state-folder".into()))?;
    let url = root.canonical().unwrap_or(root.clone()).to_string();
    Ok(all.join("tarn").join(format!("{}-{:016x}", folder_name(&url), twox_hash::XxHash64::oneshot(0, url.as_bytes()))))
}

/// The root, and the folder on this machine.
fn homes(place: &Path, setup: &Setup) -> Result<(Place, PathBuf)> {
    let root = Place::of_argument(place)?;
    let folder = match (&root, &setup.state_folder) {
        (Place::Local(folder), None) => return open_folder(folder).map(|real| (Place::Local(real.clone()), real)),
        (Place::Local(_), Some(_)) => {
            return Err(Error::Invalid("a state folder is for a warehouse in a bucket; a local one is its own".into()));
        }
        _ if setup.catalog.is_none() => {
            let advice = "give --catalog postgres://..., https://... or sqlite:PATH";
            return Err(Error::Invalid(format!("a warehouse in a bucket cannot hold its own catalog; {advice}")));
        }
        (_, given) => given.clone().map_or_else(|| usual_state_folder(&root), Ok)?,
    };
    Ok((root, open_folder(&folder)?))
}

/// A backup in a bucket has its catalog and its log beside its tables. A new SQLite catalog for it starts as that one.
async fn adopt_backup(store: Store, catalog: PathBuf) -> Result<()> {
    let saved = store.root().join(FILE_NAME);
    if store.describe(&saved.location()).await.is_err_and(|error| error.is_missing()) {
        return Ok(());
    }
    for segment in store.list(&store.root().join(LOG_FOLDER).location(), |_| true).await? {
        let from = Place::parse(&segment.location)?;
        let to = store.local_folder().join(from.under(store.root()).unwrap_or_default());
        if !to.exists() {
            store.download(&from, &to).await?;
        }
    }
    store.download(&saved, &catalog).await
}

impl Warehouse {
    /// Opens the warehouse in `folder`, creating it if need be.
    pub fn open(folder: &Path) -> Result<Self> {
        Self::open_with(folder, Setup::default())
    }

    /// `place` is a folder or a URL.
    pub fn open_with(place: &Path, setup: Setup) -> Result<Self> {
        let ((root, folder), buckets) = (homes(place, &setup)?, Arc::new(Buckets::new(&setup.stores)?));
        let store_with = |known_roots| {
            Store::new(
                Homes { root: root.clone(), known_roots, folder: folder.clone() },
                buckets.clone(),
                setup.faults.clone(),
            )
        };
        // Before the catalog is tied to it. A REST catalog may have the only keys.
        if let Place::Object(object) = &root
            && setup.catalog.as_ref().is_some_and(|url| !crate::is_rest_url(url))
        {
            store_with(Vec::new()).check_reach(object)?;
            let file = setup.catalog.as_ref().and_then(|url| url.strip_prefix("sqlite:"));
            let file = file.map(|path| Path::new(path.strip_prefix("//").unwrap_or(path)));
            if let Some(new) = file.filter(|file| file.file_name().is_some() && !file.exists()) {
                crate::network::wait(adopt_backup(store_with(Vec::new()), new.into()))?;
            }
        }
        let reserve = Arc::new(Reserve::new(&folder));
        let _room = reserve.release_if_full();
        let (catalog, roots) =
            Catalog::open(setup.catalog.as_deref(), (&root, &folder), &buckets, setup.faults.clone())?;
        let locks = Arc::new(Locks::new(&folder, catalog.coordinator.clone()));
        temporary::sweep(&folder);
        Ok(Self {
            registry: Arc::new(Registry::new(locks)),
            cache: Arc::new(MetadataCache::new(store_with(roots), catalog.rest.is_some(), &setup.stores.memory)),
            catalog: Arc::new(catalog),
            queues: Arc::default(),
            groups: Arc::default(),
            reserve,
            temporary: Arc::default(),
            witness: None,
        })
    }

    /// The same warehouse, with temporary tables of its own and none yet. They go with its last clone.
    pub fn for_session(&self) -> Self {
        Self { temporary: Arc::default(), ..self.clone() }
    }

    /// The warehouse itself, or if that is in a bucket, where this machine keeps its logs and locks.
    pub fn local_folder(&self) -> &Path {
        self.store().local_folder()
    }

    /// Whether a path or a URL leads to the warehouse's own files. It may err only by saying yes.
    pub fn holds(&self, location: &str) -> bool {
        self.store().is_in_warehouse(&Place::parse(location).unwrap_or_else(|_| Place::Local(location.into())))
    }

    pub fn store(&self) -> &Store {
        &self.cache.store
    }

    /// One consistent read of the catalog.
    pub async fn catalog(&self) -> Result<Arc<CatalogState>> {
        if let Some(state) = self.unchanged_catalog() {
            return Ok(state);
        }
        let warehouse = self.clone();
        blocking(move || warehouse.read_catalog()).await
    }

    /// As [`Self::catalog`], if nothing has been committed since that was last read.
    pub fn unchanged_catalog(&self) -> Option<Arc<CatalogState>> {
        self.catalog.unchanged_state().map(|state| self.temporary.added_to(state))
    }

    /// As [`Self::catalog`]. This and the next three block.
    pub fn read_catalog(&self) -> Result<Arc<CatalogState>> {
        Ok(self.temporary.added_to(self.catalog.state()?))
    }

    /// For the latest records. The tables of a REST catalog are as they were last seen.
    pub fn read_records(&self) -> Result<Arc<CatalogState>> {
        self.unchanged_catalog().map_or_else(|| Ok(self.temporary.added_to(self.catalog.last_state()?)), Ok)
    }

    /// Outside any transaction.
    pub fn swap_record(&self, key: String, old: Option<String>, new: String, summary: String) -> Result<Outcome> {
        self.commit(&[Change::Record { key, old, new: Some(new) }], &NewVersions::new(), summary)
    }

    fn commit(&self, changes: &[Change], versions: &NewVersions, summary: String) -> Result<Outcome> {
        match self.witness.as_ref().filter(|_| !summary.is_empty()) {
            Some(witness) => self.catalog.commit_witnessed(changes, versions, witness, summary),
            None => self.catalog.commit(changes, versions),
        }
    }

    /// Takes the next numbers of a counter for good, and gives the first. A new counter starts at 1.
    pub fn take_numbers(&self, counter: &str, count: i64) -> Result<i64> {
        Ok(self.catalog.take_numbers(counter, count)? - count + 1)
    }

    pub async fn load_table(&self, name: &Name, metadata_location: &str) -> Result<Table> {
        crate::pointer::check_available(metadata_location)?;
        match External::parse(metadata_location) {
            Some(external) => Box::pin(external::open(&self.cache, name, external)).await,
            None => Table::load(name.clone(), metadata_location, self.cache.clone()).await,
        }
    }

    /// The pointer for a new external table, which has been found to open and to plan.
    pub async fn declare_external(&self, name: &Name, format: ExternalFormat, given: &str) -> Result<String> {
        external::declare(&self.cache, name, format, given).await
    }

    /// Makes all of `changes` or none.
    pub(crate) async fn swap(&self, changes: Vec<Change>, versions: NewVersions) -> Result<Outcome> {
        self.swap_audited(changes, versions, String::new()).await
    }

    /// `summary` is for the audit trail, and is empty if nothing changes that a user could see.
    pub(crate) async fn swap_audited(
        &self,
        changes: Vec<Change>,
        versions: NewVersions,
        summary: String,
    ) -> Result<Outcome> {
        let warehouse = self.clone();
        let (own, shared): (Vec<_>, Vec<_>) = changes.into_iter().partition(Change::is_temporary);
        let dropped =
            shared.iter().filter_map(|change| if let Change::RememberDropped(own) = change { Some(own) } else { None });
        let dropped = Vec::from_iter(dropped.filter(|_| self.catalog.rest.is_some()).cloned());
        let drops = |change: &Change| matches!(change, Change::Set { new: None, .. } | Change::DropSchema(_));
        let _room = shared.iter().any(drops).then(|| self.reserve.release());
        let outcome = match shared.is_empty() {
            true => Outcome::Committed,
            false => match blocking(move || warehouse.commit(&shared, &versions, summary)).await {
                Err(Error::Cancelled) => Outcome::Unknown("the process is stopping".into()),
                outcome => outcome?,
            },
        };
        if outcome == Outcome::Committed {
            (!own.is_empty()).then(|| self.temporary.apply(own));
            for table in dropped {
                self.forget_if_gone(table).await;
            }
        }
        Ok(outcome)
    }

    /// Some REST catalogs remove the files of a table that is dropped. Gives whether that has happened.
    pub async fn forget_if_gone(&self, table: crate::DroppedTable) -> bool {
        let is_gone = self.catalog.rest.is_some()
            && self.store().describe(&table.metadata_location).await.is_err_and(|error| error.is_missing());
        let catalog = self.catalog.clone();
        is_gone && blocking(move || catalog.commit(&[Change::ForgetDropped(table)], &NewVersions::new())).await.is_ok()
    }

    /// A table that can be written to, and that exists once a transaction commits it. A REST catalog may have given its
    /// fields other ids.
    pub async fn new_table(&self, name: Name, definition: TableDefinition) -> Result<Table> {
        let uuid = uuid::Uuid::new_v4();
        // The suffix keeps a new table apart from a dropped one of the same name.
        let table_folder = format!("{}-{}", folder_name(&name.name), &uuid.simple().to_string()[..SUFFIX_DIGITS]);
        let mut place = match name.schema.as_str() {
            TEMPORARY_SCHEMA => Place::Local(self.temporary.folder(self.local_folder())?.join(table_folder)),
            schema => self.store().root().join(&folder_name(schema)).join(&table_folder),
        };
        let mut metadata = definition.into_metadata(uuid.to_string(), place.location())?;
        if let Some(rest) = self.catalog.rest.as_ref().filter(|_| name.schema != TEMPORARY_SCHEMA) {
            metadata = rest.stage(&name, metadata, place.local().is_none().then(|| place.location())).await?;
            place = Place::parse(&metadata.location)?;
        }
        let location =
            place.join("metadata").join(&FileNames::of(&metadata.table_uuid).new_metadata_file(0)).location();
        let draft = Draft { folder: place.local().map(|path| Arc::new(NewFolder(path.into()))), ..Draft::default() };
        Ok(Table::new(name, location, Arc::new(metadata), self.cache.clone(), draft))
    }
}

/// A readable folder name that cannot leave the warehouse, whatever the user called the object.
fn folder_name(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    name.chars().take(FOLDER_NAME_CHARS).map(safe).collect()
}
