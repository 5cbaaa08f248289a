//! An open warehouse, and the threads and caches that its sessions share.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tarn_storage::{CatalogState, Faults, Retention, Setup, Warehouse};

use crate::access::{ADMINISTRATOR_ID, Rules};
use crate::cluster::Members;
use crate::govern::{Activities, Evidence, Queue};
use crate::postgres::catalog::ADMINISTRATOR;
use crate::resources::{Resources, store_options};
use crate::rollup::{ResultCache, Rollups};
use crate::session::Login;
use crate::{ClusterAccess, Replayed, Result, Session, SqlState, Workload};

/// How long a closing engine waits for buckets to remove its uncommitted files.
const LONGEST_TIDYING: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The folder of the catalog and the tables, which is created if it is missing. Or a URL on S3, GCS or Azure.
    pub warehouse: PathBuf,
    /// The URL of a PostgreSQL, Iceberg REST or SQLite catalog. The default is a file in the warehouse.
    pub catalog: Option<String>,
    /// For the logs and locks of a warehouse in a bucket. The default is under `~/.local/state/tarn`.
    pub state_folder: Option<PathBuf>,
    /// Options for `s3`, `gcs`, `azure` or one bucket's URL, on top of the cloud's usual variables.
    pub stores: BTreeMap<String, BTreeMap<String, String>>,
    /// A folder that keeps what is read from buckets, and the most bytes that it holds.
    pub disk_cache: Option<(PathBuf, u64)>,
    /// Threads for queries. The default is one for each core.
    pub threads: Option<NonZeroUsize>,
    /// Bytes for operators, caches, writers and result buffers, over all sessions. The default is three quarters of the
    /// machine's or the container's memory.
    pub memory_limit: Option<usize>,
    /// For rows that do not fit that. The default is the warehouse's folder, or the state folder.
    pub spill_folder: Option<PathBuf>,
    /// The most bytes there. By default, spilling stops just short of a full disk.
    pub spill_limit: Option<u64>,
    /// The URLs of `tarn worker` processes.
    pub workers: Vec<String>,
    pub cluster: ClusterAccess,
    /// Bytes for the column cache. The default is a quarter of `memory_limit`, or else a fifth of the
    /// machine's or the container's memory.
    pub column_cache: Option<usize>,
    /// By name. It starts with those that tarn ships.
    pub workloads: BTreeMap<String, Workload>,
    /// How long the query log keeps a line, and how many bytes it keeps.
    pub log_retention: Duration,
    pub log_limit: u64,
    /// Public only for the tests.
    #[doc(hidden)]
    pub faults: Faults,
}

/// What [`Engine::check`] or [`Engine::back_up`] went through.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    pub files: usize,
    /// Each names a table, and a file that it needs and lacks.
    pub problems: Vec<String>,
}

impl Options {
    pub fn new(warehouse: impl Into<PathBuf>) -> Self {
        Self {
            warehouse: warehouse.into(),
            catalog: None,
            state_folder: None,
            stores: BTreeMap::new(),
            disk_cache: None,
            threads: None,
            memory_limit: None,
            spill_folder: None,
            spill_limit: None,
            workers: Vec::new(),
            cluster: ClusterAccess::default(),
            column_cache: None,
            workloads: Workload::shipped(),
            log_retention: Duration::from_secs(30 * 86_400),
            log_limit: 1 << 30,
            faults: Faults::default(),
        }
    }

    /// For the tests: a warehouse in `folder`, unless `TARN_TEST_CATALOG` and `TARN_TEST_WAREHOUSE` send it elsewhere.
    /// In those, `{}` stands for a name that only this folder has, and `{folder}` for the folder.
    #[doc(hidden)]
    pub fn for_tests(folder: &Path) -> Self {
        let name = format!("t{:x}", twox_hash::XxHash64::oneshot(0, folder.as_os_str().as_encoded_bytes()));
        let [catalog, bucket] = ["TARN_TEST_CATALOG", "TARN_TEST_WAREHOUSE"]
            .map(|key| Some(std::env::var(key).ok()?.replace("{}", &name).replace("{folder}", folder.to_str()?)));
        let state_folder = bucket.is_some().then(|| folder.into());
        Self { catalog, state_folder, ..Self::new(bucket.map_or(folder.into(), PathBuf::from)) }
    }
}

/// Cheap to clone. Statements run on the engine's own threads, so they never hold up the caller's.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub warehouse: Arc<Warehouse>,
    /// `None` without workers.
    pub members: Option<Arc<Members>>,
    pub rollups: Arc<Rollups>,
    pub results: Arc<ResultCache>,
    pub evidence: Arc<Evidence>,
    pub activities: Arc<Activities>,
    queues: BTreeMap<String, Arc<Queue>>,
    /// The last that were parsed.
    rules: Mutex<Arc<Rules>>,
    last_session_id: AtomicI32,
    pub resources: Resources,
}

impl Shared {
    /// `None` for no name.
    pub(crate) fn queue(&self, workload: &str) -> Result<Option<Arc<Queue>>> {
        match self.queues.get(workload) {
            None if !workload.is_empty() => Err(SqlState::INVALID_PARAMETER
                .error(format!("there is no workload \"{workload}\""))
                .with_hint(format!("There are {}.", Vec::from_iter(self.queues.keys().cloned()).join(", ")))),
            found => Ok(found.cloned()),
        }
    }

    pub(crate) fn rules(&self, state: &CatalogState) -> Result<Arc<Rules>> {
        let mut last = self.rules.lock();
        if !Arc::ptr_eq(&last.records, &state.records) {
            *last = Arc::new(Rules::parse(state.records.clone())?);
        }
        Ok(last.clone())
    }

    pub(crate) fn last_rules(&self) -> Arc<Rules> {
        self.rules.lock().clone()
    }
}

impl Engine {
    pub fn open(options: Options) -> Result<Self> {
        let stores = store_options(&options);
        let (memory, faults) = (stores.memory.clone(), options.faults.clone());
        let setup =
            Setup { catalog: options.catalog.clone(), state_folder: options.state_folder.clone(), stores, faults };
        let warehouse = Arc::new(Warehouse::open_with(&options.warehouse, setup)?);
        let resources = Resources::new(&options, memory, Some(warehouse.local_folder()))?;
        let members = (!options.workers.is_empty())
            .then(|| Members::new(&options.workers, &options.cluster, resources.handle.clone()).map(Arc::new));
        let queues =
            options.workloads.into_iter().map(|(name, own)| Ok((name.clone(), Arc::new(Queue::new(name, own)?))));
        let (queues, retention) =
            (queues.collect::<Result<_>>()?, Retention { age: options.log_retention, bytes: options.log_limit });
        let evidence = Evidence::open(warehouse.local_folder(), retention)?;
        Ok(Self(Arc::new(Shared {
            warehouse,
            members: members.transpose()?,
            rollups: Arc::default(),
            results: ResultCache::new(&resources.memory),
            evidence,
            activities: Arc::default(),
            queues,
            rules: Mutex::new(Arc::new(Rules::parse(Default::default())?)),
            last_session_id: AtomicI32::new(0),
            resources,
        })))
    }

    /// The administrator's.
    pub fn session(&self) -> Session {
        self.administrator(true)
    }

    fn administrator(&self, is_listed: bool) -> Session {
        self.open_session(Login { id: ADMINISTRATOR_ID, name: ADMINISTRATOR.into(), token: None }, is_listed)
    }

    pub(crate) fn open_session(&self, login: Login, is_listed: bool) -> Session {
        Session::new(
            self.0.clone(),
            self.0.last_session_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1),
            login,
            is_listed,
        )
    }

    /// Counts since the engine was opened, in Prometheus's text format.
    pub fn metrics(&self) -> String {
        let Resources { memory, spill, .. } = &self.0.resources;
        let gauges = [
            ("connections", "Open sessions.", self.0.activities.count() as u64),
            ("memory_bytes", "What operators and buffers hold.", memory.used() as u64),
            ("spilled_bytes", "What spill files hold.", spill.used()),
        ];
        self.0.evidence.metrics_text(gauges, self.0.queues.values().map(Arc::as_ref))
    }

    /// Every table's contract, with the views, roles and rules, as JSON.
    pub async fn export_contracts(&self) -> Result<String> {
        self.administrator(false).export_contracts().await
    }

    /// Runs the most frequent logged queries again on their own snapshots, each as its role under
    /// today's rules, and compares the answers.
    pub async fn replay_frequent(&self, count: usize) -> Result<Vec<Replayed>> {
        let (evidence, mut all) = (self.0.evidence.clone(), Vec::new());
        for (then, runs) in
            self.0.resources.handle.spawn_blocking(move || evidence.queries.most_frequent(count)).await??
        {
            let session = self.open_session(Login { id: then.login.0, name: then.login.1.clone(), token: None }, false);
            let (has_changed, difference) = match session.compare_with(&then).await {
                Ok(difference) => (difference.is_some() && then.may_differ.is_none(), difference),
                // What it read has expired.
                Err(error) if [SqlState::UNKNOWN_OBJECT, SqlState::UNKNOWN_TABLE].contains(&error.state) => {
                    (false, Some(error.message))
                }
                Err(error) => (true, Some(format!("it now fails: {error}"))),
            };
            all.push(Replayed { query_id: then.id, role: then.role.1, sql: then.sql, runs, has_changed, difference });
        }
        Ok(all)
    }

    /// Looks for every file that a kept snapshot of any table needs.
    pub async fn check(&self) -> Result<Report> {
        let warehouse = self.0.warehouse.clone();
        let checked = self.0.resources.handle.spawn(async move { warehouse.check().await }).await??;
        Ok(Report { files: checked.files, problems: checked.problems })
    }

    /// Copies one instant of the warehouse, history included, into a new or empty folder. Writers
    /// go on meanwhile.
    pub async fn back_up(&self, folder: &Path) -> Result<Report> {
        let (warehouse, folder) = (self.0.warehouse.clone(), folder.to_owned());
        let files = self.0.resources.handle.spawn(async move { warehouse.back_up(&folder).await }).await??;
        Ok(Report { files, ..Report::default() })
    }

    /// Until it is dropped, compacts the tables that need it, up to `most_bytes` of files each `interval`.
    pub async fn optimize_in_background(&self, interval: Duration, most_bytes: u64) {
        self.administrator(false).optimize_forever(interval, most_bytes).await;
    }

    /// Until it is dropped, looks each `interval` for `auto` materialized views that are behind, and refreshes them.
    pub async fn refresh_in_background(&self, interval: Duration) {
        self.administrator(false).refresh_forever(interval).await;
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        tarn_storage::finish_tidying(LONGEST_TIDYING);
        crate::federation::await_cancels();
    }
}
