//! Small results, by all that decides them. Versions of tables never change, so nothing expires.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use quick_cache::{Weighter, sync::Cache};
use tarn_common::Result;
use tarn_common::memory::trimmed;
use tarn_sources::scan::Batches;
use tarn_storage::Memory;
use tarn_types::stored::columns_of;

use crate::Environment;

const CACHE_BYTES: usize = 64 << 20;
/// A result is kept only if the cache has room for this many like it.
const FEWEST_RESULTS: usize = 16;
const ENTRY_OVERHEAD_BYTES: usize = 256;
const USUAL_ENTRY_BYTES: usize = 8 << 10;
/// They cannot change an answer, or do so only through the versions that are read.
const IRRELEVANT_SETTINGS: [&str; 8] = [
    "application_name",
    "client_min_messages",
    "statement_timeout",
    "tarn.as_of",
    "default_transaction_isolation",
    "default_transaction_read_only",
    "transaction_isolation",
    "transaction_read_only",
];

/// `None` for a result that is too large, so that nobody waits for it again.
type Kept = Option<Arc<[RecordBatch]>>;

#[derive(Clone)]
struct ByBytes;

impl Weighter<String, Kept> for ByBytes {
    fn weight(&self, key: &String, kept: &Kept) -> u64 {
        let batches = kept.iter().flat_map(|batches| batches.iter());
        (ENTRY_OVERHEAD_BYTES + key.len() + batches.map(RecordBatch::get_array_memory_size).sum::<usize>()) as u64
    }
}

pub struct ResultCache {
    results: Cache<String, Kept, ByBytes>,
    largest_bytes: usize,
}

fn replay(batches: Vec<RecordBatch>) -> Batches {
    stream::iter(batches).map(Ok).boxed()
}

impl ResultCache {
    pub fn new(memory: &Memory) -> Arc<Self> {
        let bytes = memory.modest(CACHE_BYTES);
        let results = Cache::with_weighter((bytes / USUAL_ENTRY_BYTES).clamp(1, 1 << 20), bytes as u64, ByBytes);
        let cache = Arc::new(Self { results, largest_bytes: bytes / FEWEST_RESULTS });
        memory.add_cache(&cache, bytes, |cache, bytes| cache.results.set_capacity(bytes));
        cache
    }

    /// For a query that has just been bound from `sql`, and so has found its views and versions. These, the
    /// settings, the role and its rules decide its plan. `None` if they do not decide its rows.
    pub fn key(environment: &Environment, sql: &str) -> Option<String> {
        let sources = environment.sources.lock();
        let parameters = &environment.parameters;
        if !environment.context.is_repeatable() || sources.tables.is_empty() {
            return None;
        }
        let versions = sources.tables.iter().map(|table| {
            let ids: Vec<_> = table.schema().ids();
            (!table.has_uncommitted_rows() && !table.is_edited())
                .then(|| (table.uuid(), table.snapshot_id(), table.format_version(), ids, columns_of(table)))
        });
        let versions: Vec<_> = versions.collect::<Option<_>>()?;
        let settings =
            environment.context.settings.iter().filter(|(name, _)| !IRRELEVANT_SETTINGS.contains(&name.as_str()));
        let caller = environment.context.caller();
        let rights = (caller.role, caller.login, (!sources.roles.is_empty()).then_some(caller.rules.fingerprint));
        let views = &sources.views;
        let settings = Vec::from_iter(settings);
        serde_json::to_string(&(sql, &parameters.types, &parameters.values, versions, views, rights, settings)).ok()
    }

    /// The rows, and whether they were kept. Of those who ask for one key at once, only the first starts
    /// `run`. It reads its rows ahead of its client, so that a slow one holds up nobody else.
    pub async fn rows(&self, key: &String, run: impl Future<Output = Result<Batches>>) -> Result<(Batches, bool)> {
        let turn = match self.results.get_value_or_guard_async(key).await {
            Ok(Some(batches)) => return Ok((replay(batches.to_vec()), true)),
            Ok(None) => return Ok((run.await?, false)),
            Err(turn) => turn,
        };
        let mut rest = run.await?;
        let mut read = Vec::new();
        let mut bytes = 0;
        while let Some(batch) = rest.next().await {
            let batch = match batch.and_then(trimmed) {
                Ok(batch) => batch,
                Err(error) => return Ok((replay(read).chain(stream::iter([Err(error)])).boxed(), false)),
            };
            bytes += batch.get_array_memory_size();
            read.push(batch);
            if bytes > self.largest_bytes {
                let _ = turn.insert(None);
                return Ok((replay(read).chain(rest).boxed(), false));
            }
        }
        let _ = turn.insert(Some(read.as_slice().into()));
        Ok((replay(read), false))
    }
}
