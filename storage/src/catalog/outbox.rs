//! Gives every commit its lines in the audit trail, by the transactional outbox pattern.
//!
//! The lines are a row of `tarn_audit`, written in the commit's own transaction, and are then appended to the trail. A
//! later commit removes the row, once the trail has been synced. So after any crash, the lines of a commit are in the
//! trail or in the outbox, or both.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::layout::Sql;
use super::{Catalog, CatalogState, Change, Database, NewVersions, Outcome};
use crate::{Journal, Result};

pub(super) const CREATE_TABLE: &str =
    "CREATE TABLE IF NOT EXISTS tarn_audit (id TEXT PRIMARY KEY, due_ms BIGINT NOT NULL, lines TEXT NOT NULL);";
const PUT: &str = "INSERT INTO tarn_audit VALUES (?1, CAST(?2 AS BIGINT), ?3)
                   ON CONFLICT (id) DO UPDATE SET due_ms = excluded.due_ms, lines = excluded.lines";
const REMOVE: &str = "DELETE FROM tarn_audit WHERE id = ?1";
/// After this long, a row that says that its commit is under way has lost its process.
const LONGEST_COMMIT_MS: i64 = 600_000;

/// Words a session's commit from what that changes. The commit's own line comes first.
type Lines = Arc<dyn Fn(String) -> Vec<String> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Witness {
    pub trail: Arc<Journal>,
    /// Those whose transactions commit together.
    pub sessions: Vec<Lines>,
}

/// The rows that this process has copied to the trail, and when.
#[derive(Default)]
pub(super) struct Filed(Mutex<Vec<(String, Instant)>>);

pub(super) struct Row {
    id: String,
    /// From when any process may copy it to the trail.
    due_ms: i64,
    lines: String,
}

impl Row {
    pub(super) fn put(&self, sql: &dyn Sql) -> Result<()> {
        sql.execute(PUT, &[&self.id, &self.due_ms.to_string(), &self.lines]).map(drop)
    }
}

pub(super) fn rows(sql: &dyn Sql) -> Result<Vec<Row>> {
    if !sql.has_table("tarn_audit")? {
        return Ok(Vec::new());
    }
    let rows = sql.rows("SELECT id, CAST(due_ms AS TEXT), lines FROM tarn_audit ORDER BY due_ms", &[])?;
    Ok(rows.into_iter().map(|[id, due_ms, lines]| Row { id, due_ms: due_ms.parse().unwrap_or(0), lines }).collect())
}

fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

/// A database whose writes also add one row to the outbox, and remove others.
struct WithRow<'a> {
    database: &'a dyn Database,
    row: &'a Row,
    synced: &'a [(String, Instant)],
}

impl Database for WithRow<'_> {
    fn state(&self) -> Result<Arc<CatalogState>> {
        self.database.state()
    }

    fn outbox(&self) -> Result<Vec<Row>> {
        self.database.outbox()
    }

    fn erase_old_values(&self) -> Result<()> {
        self.database.erase_old_values()
    }

    fn write(&self, changes: Option<&[Change]>, work: &mut dyn FnMut(&dyn Sql) -> Result<bool>) -> Result<Outcome> {
        self.database.write(changes, &mut |sql| {
            self.synced.iter().try_for_each(|(id, _)| sql.execute(REMOVE, &[id]).map(drop))?;
            self.row.put(sql)?;
            work(sql)
        })
    }
}

impl Catalog {
    /// As [`Self::commit`], with the lines that `witness` makes of `summary`.
    pub(crate) fn commit_witnessed(
        &self,
        changes: &[Change],
        versions: &NewVersions,
        witness: &Witness,
        summary: String,
    ) -> Result<Outcome> {
        let trail = &witness.trail;
        let lines = |summary: String| witness.sessions.iter().map(move |session| session(summary.clone()));
        let doubt = || {
            Vec::from_iter(lines(format!("outcome unknown: {summary}")).map(|mut own| own.swap_remove(0))).join("\n")
        };
        let id = uuid::Uuid::new_v4().to_string();
        if self.rest.is_some() {
            // A REST catalog commits before its mirror does, so a crash between the two must leave a line too.
            let intent = Row { id: id.clone(), due_ms: now_ms() + LONGEST_COMMIT_MS, lines: doubt() };
            self.database.write_surely(Some(&[]), |sql| intent.put(sql))?;
        }
        let row = Row { id, due_ms: now_ms(), lines: Vec::from_iter(lines(summary.clone()).flatten()).join("\n") };
        let synced = Vec::from_iter(self.filed.0.lock().extract_if(.., |(_, at)| trail.has_synced_since(*at)));
        let database = WithRow { database: &*self.database, row: &row, synced: &synced };
        let outcome = self.commit_to(&database, changes, versions);
        match &outcome {
            // A row whose lines cannot be appended stays, and is read from there.
            Ok(Outcome::Committed) if trail.append_text(&row.lines).is_err() => {}
            Ok(Outcome::Committed) => self.filed.0.lock().push((row.id, Instant::now())),
            Ok(Outcome::Unknown(_)) if self.rest.is_some() => {}
            Ok(Outcome::Unknown(_)) => _ = trail.append_text(&doubt()),
            Ok(Outcome::Conflicted) | Err(_) => {
                self.filed.0.lock().extend(synced);
                if self.rest.is_some() {
                    let _ = self.database.write_surely(Some(&[]), |sql| sql.execute(REMOVE, &[&row.id]));
                }
            }
        }
        outcome
    }

    pub(crate) fn outbox_lines(&self) -> Result<String> {
        Ok(Vec::from_iter(self.database.outbox()?.into_iter().map(|row| row.lines)).join("\n"))
    }

    /// Appends what `trail` lacks, and lets the next commit remove the rows.
    pub(crate) fn file_outbox(&self, trail: &Journal) -> Result<()> {
        let mut missing = self.database.outbox()?;
        missing.retain(|row| row.due_ms <= now_ms());
        let Some(oldest) = missing.first() else { return Ok(()) };
        let since = SystemTime::UNIX_EPOCH + Duration::from_millis((oldest.due_ms - LONGEST_COMMIT_MS).max(0) as u64);
        let ids = Vec::from_iter(missing.iter().map(|row| row.id.clone()));
        trail.read(since, |segment| {
            let segment = String::from_utf8_lossy(segment);
            missing.retain(|row| segment.rfind(&row.lines).is_none());
            Result::<_>::Ok(!missing.is_empty())
        })?;
        missing.iter().try_for_each(|row| trail.append_text(&row.lines))?;
        let appended = Instant::now();
        trail.sync()?;
        self.filed.0.lock().extend(ids.into_iter().map(|id| (id, appended)));
        Ok(())
    }
}
