//! An open warehouse, and the threads and caches that its sessions share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use tarn_storage::Warehouse;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::optimizer::Optimizer;
use crate::scan::FooterCache;
use crate::{Result, Session, SqlState};

/// The stack that a thread needs to parse, plan or drop the deepest statement that is accepted.
pub const STACK_BYTES: usize = 64 << 20;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The folder of the catalog and the tables. It is created if it is missing.
    pub warehouse: PathBuf,
    /// Threads for queries. The default is one for each core.
    pub threads: Option<NonZeroUsize>,
    /// Bytes for joins, aggregates and sorts, over all sessions. The default is no limit.
    pub memory_limit: Option<usize>,
}

impl Options {
    pub fn new(warehouse: impl Into<PathBuf>) -> Self {
        Self { warehouse: warehouse.into(), threads: None, memory_limit: None }
    }
}

/// Cheap to clone. Statements run on the engine's own threads, so they never hold up the caller's.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

pub(crate) struct Shared {
    pub warehouse: Arc<Warehouse>,
    pub optimizer: Arc<Optimizer>,
    pub footers: Arc<FooterCache>,
    pub threads: usize,
    pub handle: Handle,
    runtime: Option<Runtime>,
    last_session_id: AtomicI32,
}

impl Engine {
    pub fn open(options: Options) -> Result<Self> {
        let threads = options.threads.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
        let (warehouse, optimizer) =
            (Arc::new(Warehouse::open(&options.warehouse)?), Arc::new(Optimizer::new(threads, options.memory_limit)?));
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("tarn-query")
            .thread_stack_size(STACK_BYTES)
            .enable_time()
            .build();
        let runtime = runtime
            .map_err(|error| SqlState::IO_ERROR.error(format!("could not start the engine's threads: {error}")))?;
        let (handle, footers) = (runtime.handle().clone(), Arc::default());
        Ok(Self(Arc::new(Shared {
            warehouse,
            optimizer,
            footers,
            threads,
            handle,
            runtime: Some(runtime),
            last_session_id: AtomicI32::new(0),
        })))
    }

    pub fn session(&self) -> Session {
        Session::new(self.0.clone(), self.0.last_session_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // Dropping a runtime waits for it, which is not allowed inside another one.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
