//! What an engine or a worker is opened with.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tarn_storage::Faults;

/// The number changes with the form of the cluster's `TaskSpec`, or with what a serialised function means.
const CLUSTER_VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+2");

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
    /// For a short run beside a server: the log then keeps at least what that server's options say.
    pub is_side_command: bool,
    /// Public only for the tests.
    #[doc(hidden)]
    pub faults: Faults,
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
            is_side_command: false,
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

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Workload {
    /// How many statements run at once.
    pub concurrency: usize,
    /// How many more may wait.
    pub queue: usize,
    /// A deadline, from submission to the last row.
    pub latency: Option<Duration>,
    pub max_scan_bytes: Option<u64>,
    /// Whether it gets only the processor time that other work leaves.
    pub is_low_priority: bool,
}

impl Default for Workload {
    fn default() -> Self {
        Self { concurrency: 4, queue: 64, latency: None, max_scan_bytes: None, is_low_priority: false }
    }
}

impl Workload {
    pub fn shipped() -> BTreeMap<String, Self> {
        let all = [
            ("realtime_bi", 16, 64, 3, Some(200), false),
            ("event_analytics", 8, 64, 10, Some(500), false),
            ("federated_query", 4, 32, 30, Some(1024), false),
            ("local_analytics", 4, 32, 60, Some(100), false),
            ("platform", 2, 256, 3600, None, true),
            ("cloud_warehouse", 4, 128, 300, Some(4096), true),
        ];
        let each = all.map(|(name, concurrency, queue, seconds, gigabytes, is_low_priority)| {
            let latency = Some(Duration::from_secs(seconds));
            let max_scan_bytes = gigabytes.map(|count: u64| count << 30);
            (name.to_owned(), Self { concurrency, queue, latency, max_scan_bytes, is_low_priority })
        });
        each.into()
    }
}

/// What a coordinator and its workers share.
#[derive(Clone)]
#[non_exhaustive]
pub struct ClusterAccess {
    pub secret: String,
    /// As PEM, the certificates that those of `https://` workers must be signed by.
    pub authority: Option<Vec<u8>>,
    /// Public only for the tests.
    #[doc(hidden)]
    pub version: String,
}

impl Default for ClusterAccess {
    fn default() -> Self {
        Self { secret: String::new(), authority: None, version: CLUSTER_VERSION.into() }
    }
}

impl std::fmt::Debug for ClusterAccess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ClusterAccess")
    }
}
