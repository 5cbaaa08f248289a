//! What the machines on a PostgreSQL catalog know of each other: advisory locks, and the open transactions.
//!
//! Both belong to one connection, so they end with the process. They also end if only the connection does.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::FutureExt;

use super::postgres::{Line, run};
use crate::store::Access;
use crate::{PostgresConnection, Result, network};

/// Whether the lock that has a transaction's id for a key is held.
const IS_ALIVE: &str = "EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
                                AND (classid::bigint << 32 | objid::bigint) = id)";

pub(crate) struct Coordinator {
    pub(super) line: Arc<Line>,
    /// Keeps its locks apart from those of other catalogs in the database.
    pub(super) schema: String,
}

/// Held until dropped.
pub(crate) struct AdvisoryLock {
    connection: Arc<PostgresConnection>,
    release: String,
}

/// An open transaction's row.
pub(crate) struct TransactionRow {
    id: i64,
    lock: AdvisoryLock,
}

impl std::fmt::Debug for AdvisoryLock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("AdvisoryLock")
    }
}

impl AdvisoryLock {
    pub(crate) fn is_lost(&self) -> bool {
        self.connection.client.is_closed()
    }
}

impl Drop for AdvisoryLock {
    fn drop(&mut self) {
        // One poll queues the request, ahead of whatever this process asks next.
        self.connection.client.batch_execute(&self.release).now_or_never();
    }
}

impl Coordinator {
    pub(super) const CREATE_TABLE: &str = "CREATE UNLOGGED TABLE tarn_transactions (id BIGINT PRIMARY KEY, started_ms BIGINT NOT NULL, seen TEXT NOT NULL);";

    async fn try_key(&self, key: i64, access: Access) -> Result<Option<AdvisoryLock>> {
        let (line, kind) = (self.line.clone(), if access == Access::Shared { "_shared" } else { "" });
        let take = async move {
            let connection = line.connection().await?;
            let taken = run(&connection, &format!("SELECT '' WHERE pg_try_advisory_lock{kind}({key})"), &[]).await?.0;
            let release = format!("SELECT pg_advisory_unlock{kind}({key})");
            Ok((!taken.is_empty()).then(|| AdvisoryLock { connection, release }))
        };
        // It runs to its end, so that a lock which is no longer wanted is given back.
        let (sender, receiver) = tokio::sync::oneshot::channel();
        network::detach(async move { _ = sender.send(take.await) });
        receiver.await.unwrap_or(Err(crate::Error::Cancelled))
    }

    /// A process is never in its own way here.
    pub(crate) async fn try_lock(&self, name: &str, access: Access) -> Result<Option<AdvisoryLock>> {
        let name = [self.schema.as_str(), name].join("/");
        self.try_key((twox_hash::XxHash64::oneshot(0, name.as_bytes()) >> 1) as i64, access).await
    }

    async fn ask(&self, sql: String, parameters: Vec<String>) -> Result<Vec<Vec<String>>> {
        let line = self.line.clone();
        network::spawn(async move { Ok(run(&*line.connection().await?, &sql, &parameters).await?.0) }).await
    }

    /// Its list is empty until [`Self::record`].
    pub(crate) async fn register(&self) -> Result<TransactionRow> {
        let id = rand::random_range(1..i64::MAX);
        let mut lock = self.try_key(id, Access::Shared).await?.ok_or(crate::Error::Cancelled)?;
        lock.release.insert_str(0, &format!("DELETE FROM tarn_transactions WHERE id = {id};"));
        let now_ms = chrono::Utc::now().timestamp_millis();
        self.ask(format!("INSERT INTO tarn_transactions VALUES ({id}, {now_ms}, '')"), Vec::new()).await?;
        Ok(TransactionRow { id, lock })
    }

    pub(crate) async fn record(&self, presence: &TransactionRow, list: String) -> Result<()> {
        self.ask(format!("UPDATE tarn_transactions SET seen = ?1 WHERE id = {}", presence.id), vec![list])
            .await
            .map(drop)
    }

    /// Each open transaction's list, and its start.
    pub(crate) async fn lists(&self) -> Result<Vec<(String, SystemTime)>> {
        self.ask(format!("DELETE FROM tarn_transactions WHERE NOT {IS_ALIVE}"), Vec::new()).await?;
        let rows = self.ask("SELECT seen, started_ms::text FROM tarn_transactions".into(), Vec::new()).await?;
        Ok(rows
            .into_iter()
            .map(|mut row| (row.remove(0), SystemTime::UNIX_EPOCH + Duration::from_millis(row[0].parse().unwrap_or(0))))
            .collect())
    }
}

impl TransactionRow {
    /// From then on, other machines no longer know of the transaction.
    pub(crate) fn is_lost(&self) -> bool {
        self.lock.is_lost()
    }
}
