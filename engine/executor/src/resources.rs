//! What a process runs queries with, as a server or as a worker: threads, memory, caches and room to spill.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use tarn_common::{Options, Result, SqlState};
use tarn_sources::scan::{ColumnCache, FooterCache, Meter, ScanOptions};
use tarn_storage::{Memory, SpillSpace, StoreOptions};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::planner::PlannerState;

/// The stack that a thread needs to parse, plan or drop the deepest statement that is accepted.
pub const STACK_BYTES: usize = 64 << 20;

pub struct Resources {
    pub planner_state: Arc<PlannerState>,
    pub memory: Arc<Memory>,
    pub spill: Arc<SpillSpace>,
    footers: Arc<FooterCache>,
    columns: Arc<ColumnCache>,
    threads: usize,
    pub handle: Handle,
    runtime: Option<Runtime>,
    /// Started by the first statement of a workload of low priority.
    spare_runtime: OnceLock<Option<Runtime>>,
}

/// The off switches that a scan heeds.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Switches {
    pub pruning: bool,
    pub tuned: bool,
    pub column_cache: bool,
}

fn runtime(threads: usize, name: &str, on_start: fn()) -> std::io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(threads)
        .thread_name(name)
        .thread_stack_size(STACK_BYTES)
        .on_thread_start(on_start)
        .enable_all()
        .build()
}

/// Has the system run this thread only when no other wants the processor.
#[allow(unsafe_code, reason = "a bridge to a system call that the standard library lacks")]
fn take_only_spare_time() {
    #[cfg(target_os = "linux")]
    // SAFETY: all zeros is a valid `sched_param`, and the call only reads it.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed());
    }
}

/// Where the system does not say, a modest guess.
fn available_memory() -> usize {
    let number = |path, before: &str| {
        let text = std::fs::read_to_string(path).ok()?;
        text.strip_prefix(before)?.split_whitespace().next()?.parse::<usize>().ok()
    };
    let container =
        ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"].map(|path| number(path, ""));
    let machine = number("/proc/meminfo", "MemTotal:").map_or(4 << 30, |kilobytes| kilobytes << 10);
    container.into_iter().flatten().fold(machine, usize::min)
}

fn column_cache_bytes(options: &Options) -> usize {
    options.column_cache.or(options.memory_limit.map(|limit| limit / 4)).unwrap_or_else(|| available_memory() / 5)
}

/// With the count of memory that the rest of the resources then share.
pub fn store_options(options: &Options) -> StoreOptions {
    StoreOptions {
        by_store: options.stores.clone(),
        memory_bytes: column_cache_bytes(options) / 4,
        memory: Memory::new(options.memory_limit.unwrap_or_else(|| available_memory() / 4 * 3)).into(),
        disk_cache: options.disk_cache.clone(),
    }
}

/// The system's temporary folder comes last, because it is often memory.
fn spill_folder(given: Option<&Path>, usual: Option<&Path>) -> Result<PathBuf> {
    let Some(folder) = given else {
        return Ok(usual
            .filter(|own| tempfile::tempfile_in(own).is_ok())
            .map_or_else(std::env::temp_dir, Path::to_owned));
    };
    let usable = tarn_storage::private::create_folder(folder).and_then(|()| tempfile::tempfile_in(folder));
    usable.and_then(|_| std::path::absolute(folder)).map_err(|error| {
        SqlState::IO_ERROR.error(format!("could not use \"{}\" to spill to: {error}", folder.display()))
    })
}

impl Resources {
    pub fn new(options: &Options, memory: Arc<Memory>, local_folder: Option<&Path>) -> Result<Self> {
        let threads = options.threads.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
        let spill_folder = spill_folder(options.spill_folder.as_deref(), local_folder)?;
        tarn_common::memory::watch(&memory, &spill_folder, options.spill_limit);
        let spill = Arc::new(SpillSpace::new(spill_folder, options.spill_limit));
        let planner_state = Arc::new(PlannerState::new(threads, memory.clone(), spill.clone())?);
        let runtime = runtime(threads, "tarn-query", || ())
            .map_err(|error| SqlState::IO_ERROR.error(format!("could not start the engine's threads: {error}")))?;
        Ok(Self {
            planner_state,
            footers: FooterCache::new(&memory),
            columns: ColumnCache::new(column_cache_bytes(options), &memory),
            memory,
            spill,
            threads,
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
            spare_runtime: OnceLock::new(),
        })
    }

    pub fn threads_for(&self, is_low_priority: bool) -> Handle {
        let start = || {
            // A thread inherits its priority, so the pool that all statements share must not start from these.
            rayon::current_num_threads();
            runtime(self.threads, "tarn-spare", take_only_spare_time).ok()
        };
        let spare = is_low_priority.then(|| self.spare_runtime.get_or_init(start).as_ref()).flatten();
        spare.map_or(&self.handle, Runtime::handle).clone()
    }

    pub fn scan_options(&self, switches: Switches, meter: Arc<Meter>) -> ScanOptions {
        ScanOptions {
            pruning: switches.pruning,
            kernels: switches.tuned,
            threads: self.threads,
            footers: self.footers.clone(),
            columns: switches.column_cache.then(|| self.columns.clone()),
            caches_plain_files: false,
            guesses: None,
            meter,
            memory: self.memory.clone(),
        }
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        // Dropping a runtime waits for it, which is not allowed inside another one. `shutdown_background` would
        // detach its threads as they end.
        let runtimes = self.runtime.take().into_iter().chain(self.spare_runtime.take().flatten());
        runtimes.for_each(tarn_storage::drop_elsewhere);
    }
}
