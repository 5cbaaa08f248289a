//! Upkeep that nobody asked for just now: compaction, and `VACUUM` of the tables that have `tarn.auto-vacuum`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tarn_binder::Parameters;
use tarn_common::{Error, Result, SqlState};
use tarn_parser::{Vacuum, WrittenName};
use tarn_storage::{CatalogState, FileSizes, Name};

use super::Session;
use crate::command;
use crate::govern::EventKind;

/// How often it looks for a pile of small files. A writer that never pauses makes a few dozen in that time.
const URGENT_INTERVAL: Duration = Duration::from_millis(100);
/// A table rests this many times as long as its `VACUUM` took, which reads all of its history.
const VACUUM_REST_FACTOR: u32 = 20;

/// The compaction of files of one size.
struct Compactor {
    sizes: FileSizes,
    interval: Duration,
    /// The bytes that it may still rewrite in this interval.
    room: u64,
    /// Each table's metadata location at the last look.
    seen: HashMap<Name, String>,
    needy_since: HashMap<Name, Instant>,
}

fn report(what: &str, name: &Name, error: &Error) {
    match error.state {
        SqlState::COMMIT_CONFLICT | SqlState::UNSUPPORTED => tracing::debug!("left {name} as it is: {error}"),
        _ => tracing::warn!("could not {what} {name} in the background: {error}"),
    }
}

impl Session {
    pub(super) async fn pause(&self, length: Duration) {
        let _ = self.engine.resources.handle.spawn(async move { tokio::time::sleep(length).await }).await;
    }

    /// Unless it `is_full`, the tables of a REST catalog are as they were last seen.
    pub(super) async fn read_catalog(&self, is_full: bool) -> Result<Arc<CatalogState>> {
        let warehouse = self.engine.warehouse.clone();
        let read = move || if is_full { warehouse.read_catalog() } else { warehouse.read_records() };
        Ok(self.engine.resources.handle.spawn_blocking(read).await??)
    }

    pub(crate) async fn optimize_forever(self, sizes: FileSizes, interval: Duration, most_bytes: u64) {
        let mut compactor =
            Compactor { sizes, interval, room: most_bytes, seen: HashMap::new(), needy_since: HashMap::new() };
        let mut round_start = Instant::now();
        loop {
            self.pause(if sizes == FileSizes::Small { interval.min(URGENT_INTERVAL) } else { interval }).await;
            let is_new_round = round_start.elapsed() >= interval;
            if is_new_round {
                round_start = Instant::now();
                compactor.room = most_bytes;
                compactor.seen.clear();
            }
            match self.read_catalog(is_new_round).await {
                Ok(state) => self.optimize_tables(&state, &mut compactor).await,
                Err(error) if is_new_round => tracing::warn!("could not optimize in the background: {error}"),
                Err(_) => {}
            }
        }
    }

    async fn optimize_tables(&self, state: &CatalogState, compactor: &mut Compactor) {
        let is_new = |(name, location): &(&Name, &String)| compactor.seen.get(*name) != Some(*location);
        let mut tables =
            Vec::from_iter(state.own_tables().filter(is_new).filter(|(name, _)| state.rollup(name).is_none()));
        // So that the same tables do not use up the limit every round.
        rand::seq::SliceRandom::shuffle(tables.as_mut_slice(), &mut rand::rng());
        compactor.needy_since.retain(|name, _| state.relations.contains_key(name));
        for (name, location) in tables {
            compactor.seen.insert(name.clone(), location.clone());
            let since = compactor.needy_since.remove(name);
            match self.optimize_table(name, compactor, since).await {
                Ok(true) => _ = compactor.needy_since.insert(name.clone(), since.unwrap_or_else(Instant::now)),
                Ok(false) => {}
                Err(error) => report("optimize", name, &error),
            }
        }
    }

    /// Work that is not urgent waits for an interval, in which a load may end. Gives whether it is still waiting.
    async fn optimize_table(
        &self,
        name: &Name,
        compactor: &mut Compactor,
        needy_since: Option<Instant>,
    ) -> Result<bool> {
        let (job, running) = self.unlogged(Parameters::default()).await?;
        let is_due = needy_since.is_some_and(|since| since.elapsed() >= compactor.interval);
        let &mut Compactor { sizes, room, .. } = compactor;
        let activity = self.activity.clone();
        let name = name.clone();
        let work = running.run(async move {
            let environment = job.environment(job.pin()).await?;
            let table = environment.load_table(&name)?;
            let compaction = table.compaction(sizes, room).await?;
            let bytes: u64 = compaction.files.iter().map(|file| file.size).sum();
            if bytes == 0 || !is_due && !compaction.is_urgent {
                return Ok((bytes > 0, 0));
            }
            let detail = format!("background compaction of {name}: files rewritten: {}", compaction.files.len());
            command::compact_unasked(&environment, table, compaction.files).await?;
            job.engine.evidence.audit(&activity.event(EventKind::Cleanup, detail));
            Ok((false, bytes))
        });
        let (is_waiting, spent) = work.await?;
        compactor.room -= spent;
        Ok(is_waiting)
    }

    pub(crate) async fn vacuum_forever(self, interval: Duration) {
        let mut rests_until = HashMap::<Name, Instant>::new();
        loop {
            self.pause(interval).await;
            rests_until.retain(|_, until| *until > Instant::now());
            let Ok(state) = self.read_catalog(false).await else { continue };
            for (name, _) in state.own_tables() {
                if rests_until.contains_key(name) {
                    continue;
                }
                let started = Instant::now();
                self.vacuum_if_due(&state, name).await.unwrap_or_else(|error| report("vacuum", name, &error));
                rests_until.insert(name.clone(), Instant::now() + VACUUM_REST_FACTOR * started.elapsed());
            }
        }
    }

    async fn vacuum_if_due(&self, state: &Arc<CatalogState>, name: &Name) -> Result<()> {
        let transaction = self.warehouse.statement_at(state.clone());
        let own_name = name.clone();
        let is_due = async move { transaction.table(&own_name).await?.is_due_for_vacuum() };
        match self.engine.resources.handle.spawn(is_due).await? {
            Ok(true) => {}
            // Commits have overtaken this view of the catalog, or the table fails its readers too.
            Ok(false) | Err(_) => return Ok(()),
        }
        let (job, running) = self.unlogged(Parameters::default()).await?;
        let activity = self.activity.clone();
        let name = name.clone();
        running
            .run(async move {
                let table = WrittenName { schema: Some(name.schema.clone()), name: name.name.clone() };
                let statement = Vacuum { tables: vec![table], retention_ms: None, is_dry_run: false };
                let environment = job.environment(job.pin()).await?;
                let needed = tokio::task::block_in_place(|| job.engine.evidence.queries.needed_for_replay())?;
                let (done, removals) = command::vacuum(&environment, &statement, &needed).await?;
                if !removals.is_empty() {
                    let detail = format!("background VACUUM of {name}: {}", done.notices.join("; "));
                    job.engine.evidence.audit(&activity.event(EventKind::Cleanup, detail));
                }
                Ok(())
            })
            .await
    }
}
