//! An open warehouse, which hands out sessions.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tarn_common::access::{ADMINISTRATOR, ADMINISTRATOR_ID};
use tarn_common::{Options, Result, SqlState};
use tarn_executor::resources::Resources;
use tarn_storage::FileSizes;

use crate::session::{Login, Shared};
use crate::{Replayed, Session};

/// What [`Engine::check`] or [`Engine::back_up`] went through.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    pub files: usize,
    /// Of the data and delete files that a check read, those that an earlier version or another engine wrote. Damage
    /// to them can go unseen.
    pub without_checksums: usize,
    /// Each names a table, and a file of it that is missing or damaged.
    pub problems: Vec<String>,
}

/// Cheap to clone. Statements run on the engine's own threads, so they never hold up the caller's.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

impl Engine {
    pub fn open(options: Options) -> Result<Self> {
        Ok(Self(Arc::new(Shared::open(options)?)))
    }

    /// The administrator's.
    pub fn session(&self) -> Session {
        self.administrator(true)
    }

    fn administrator(&self, is_listed: bool) -> Session {
        self.open_session(Login { id: ADMINISTRATOR_ID, name: ADMINISTRATOR.into(), token: None }, is_listed)
    }

    pub(crate) fn open_session(&self, login: Login, is_listed: bool) -> Session {
        Session::new(self.0.clone(), self.0.next_session_id(), login, is_listed)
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
        let evidence = self.0.evidence.clone();
        let mut all = Vec::new();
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

    /// Reads every file that a kept snapshot of any table needs, and verifies its checksums.
    pub async fn check(&self) -> Result<Report> {
        let warehouse = self.0.warehouse.clone();
        let checked = self.0.resources.handle.spawn(async move { warehouse.check().await }).await??;
        Ok(Report { files: checked.files, without_checksums: checked.without_checksums, problems: checked.problems })
    }

    /// Copies one instant of the warehouse, history included, into a new or empty folder, which can be a URL such as
    /// `s3://bucket/path`. Writers go on meanwhile. Every path in the copy is its own.
    pub async fn back_up(&self, folder: &Path) -> Result<Report> {
        let warehouse = self.0.warehouse.clone();
        let folder = folder.to_owned();
        let files = self.0.resources.handle.spawn(async move { warehouse.back_up(&folder).await }).await??;
        Ok(Report { files, ..Report::default() })
    }

    /// Until it is dropped, compacts the tables that need it, up to `most_bytes` of small files and as many of large
    /// ones each `interval`.
    pub async fn optimize_in_background(&self, interval: Duration, most_bytes: u64) {
        let compactor = |sizes| self.administrator(false).optimize_forever(sizes, interval, most_bytes);
        tokio::join!(compactor(FileSizes::Small), compactor(FileSizes::Large));
    }

    /// Until it is dropped, looks each `interval` for tables with `tarn.auto-vacuum` that have something to expire.
    pub async fn vacuum_in_background(&self, interval: Duration) {
        self.administrator(false).vacuum_forever(interval).await;
    }

    /// Until it is dropped, copies and follows the tables of each enabled subscription.
    pub async fn subscribe_in_background(&self) {
        self.administrator(false).subscribe_forever().await;
    }

    /// Until it is dropped, looks each `interval` for `auto` materialized views that are behind, and refreshes them.
    pub async fn refresh_in_background(&self, interval: Duration) {
        self.administrator(false).refresh_forever(interval).await;
    }
}
