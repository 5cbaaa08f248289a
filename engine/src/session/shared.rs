//! What the sessions of one engine share: the warehouse, and its threads, caches and logs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tarn_binder::rollup::{ResultCache, Rollups};
use tarn_common::access::Rules;
use tarn_common::{Options, Result, SqlState};
use tarn_executor::cluster::Members;
use tarn_executor::resources::{Resources, store_options};
use tarn_storage::{CatalogState, Retention, Setup, Warehouse};

use crate::govern::{Activities, Evidence, Queue};

/// How long a closing engine waits for buckets to remove its uncommitted files.
const LONGEST_TIDYING: Duration = Duration::from_secs(3);

pub(crate) struct Shared {
    pub warehouse: Arc<Warehouse>,
    /// `None` without workers.
    pub members: Option<Arc<Members>>,
    pub rollups: Arc<Rollups>,
    pub results: Arc<ResultCache>,
    pub evidence: Arc<Evidence>,
    pub activities: Arc<Activities>,
    pub subscriptions: Arc<super::Statuses>,
    pub queues: BTreeMap<String, Arc<Queue>>,
    /// The last that were parsed.
    rules: Mutex<Arc<Rules>>,
    last_session_id: AtomicI32,
    pub resources: Resources,
}

impl Shared {
    pub(crate) fn open(options: Options) -> Result<Self> {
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
        let queues = queues.collect::<Result<_>>()?;
        let retention = Retention { age: options.log_retention, bytes: options.log_limit };
        let evidence = Evidence::open(&warehouse, retention, options.is_side_command)?;
        Ok(Self {
            warehouse,
            members: members.transpose()?,
            rollups: Arc::default(),
            results: ResultCache::new(&resources.memory),
            evidence,
            activities: Arc::default(),
            subscriptions: Arc::default(),
            queues,
            rules: Mutex::new(Arc::new(Rules::parse(Default::default())?)),
            last_session_id: AtomicI32::new(0),
            resources,
        })
    }

    pub(crate) fn next_session_id(&self) -> i32 {
        self.last_session_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1)
    }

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

impl Drop for Shared {
    fn drop(&mut self) {
        tarn_storage::finish_tidying(LONGEST_TIDYING);
        tarn_sources::federation::await_cancels();
    }
}
