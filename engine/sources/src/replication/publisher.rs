//! One connection to a publisher: its slot, the first copy, and the stream.

use bytes::Bytes;
use tarn_common::{Error, Result, SqlState};
use tarn_storage::{Refusal, ReplicationConnection};

use super::message::status_update;
use super::{Lsn, Message, PublishedTable};
use crate::federation::Dialect;

/// Values come as text that loses nothing. A policy must fail the copy and not shorten it, and a long apply must not
/// end the connection.
const SETTINGS: &[(&str, &str)] = &[
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("search_path", "pg_catalog"),
    ("row_security", "off"),
    ("statement_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("jit", "off"),
    ("wal_sender_timeout", "10min"),
];

pub struct Publisher(ReplicationConnection);

/// What may pass by itself is `UNAVAILABLE`.
fn failure(refusal: Refusal) -> Error {
    let may_pass = ["08", "40", "53", "57", "55006", "55P03"].iter().any(|start| refusal.code.starts_with(start));
    let state = if may_pass { SqlState::UNAVAILABLE } else { SqlState::WRONG_STATE };
    state.error(format!("the publisher: {}", refusal.message))
}

fn unexpected() -> Error {
    SqlState::WRONG_STATE.error("the publisher sent a message that tarn cannot read")
}

impl Publisher {
    pub async fn connect(url: &str) -> Result<Self> {
        ReplicationConnection::open(url, SETTINGS).await.map(Self).map_err(failure)
    }

    pub(super) async fn rows(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        self.0.query(sql).await.map_err(failure)
    }

    pub(super) async fn value(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.rows(sql).await?.into_iter().flatten().next().flatten())
    }

    /// So that of the servers on one warehouse, only one works with the slot.
    pub async fn claim(&mut self, slot: &str) -> Result<()> {
        let sql = format!("SELECT pg_try_advisory_lock(hashtextextended({}, 0))", Dialect::Postgres.text(slot));
        match self.value(&sql).await?.as_deref() {
            Some("t") => Ok(()),
            _ => Err(SqlState::UNAVAILABLE.error("another connection is applying the subscription")),
        }
    }

    /// Whoever is reading it is disconnected.
    pub async fn drop_slot(&mut self, slot: &str) -> Result<()> {
        let found = format!("FROM pg_replication_slots WHERE slot_name = {}", Dialect::Postgres.text(slot));
        if self.value(&format!("SELECT slot_name, pg_terminate_backend(active_pid) {found}")).await?.is_some() {
            self.rows(&format!("DROP_REPLICATION_SLOT {} WAIT", Dialect::Postgres.name(slot))).await?;
        }
        Ok(())
    }

    /// Begins a transaction that sees just what the new slot's stream starts after.
    pub async fn begin_copy(&mut self, slot: &str) -> Result<Lsn> {
        self.drop_slot(slot).await?;
        self.rows("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ").await?;
        let create = format!("CREATE_REPLICATION_SLOT {} LOGICAL pgoutput USE_SNAPSHOT", Dialect::Postgres.name(slot));
        let created = self.rows(&create).await?;
        created.first().and_then(|row| Lsn::parse(row.get(1)?.as_ref()?)).ok_or_else(unexpected)
    }

    /// Keeps the tables from being rewritten, after which they would look empty to the copy. It fails if one has been.
    pub async fn hold(&mut self, tables: &[PublishedTable]) -> Result<()> {
        for table in tables {
            self.rows(&format!("{} LIMIT 0", table.query())).await?;
            let changed = format!(
                "SELECT relname FROM pg_class WHERE oid IN (SELECT relid FROM pg_partition_tree({0}) UNION SELECT {0})
                 AND relfilenode <> pg_relation_filenode(oid)",
                table.id
            );
            if let Some(name) = self.value(&changed).await? {
                return Err(SqlState::UNAVAILABLE.error(format!("{name} was rewritten as its copy began")));
            }
        }
        Ok(())
    }

    /// [`Self::next_row`] then gives each row, in `COPY`'s text format.
    pub async fn start_copy(&mut self, table: &PublishedTable) -> Result<()> {
        self.0.start_copy(&format!("COPY ({}) TO STDOUT", table.query())).await.map_err(failure)
    }

    pub async fn next_row(&mut self) -> Result<Option<Bytes>> {
        self.0.copied().await.map_err(failure)
    }

    pub async fn end_copy(&mut self) -> Result<()> {
        self.rows("COMMIT").await.map(drop)
    }

    /// It fails if the slot no longer has everything after `position`.
    pub async fn start_stream(&mut self, slot: &str, publications: &[String], position: Lsn) -> Result<()> {
        let text = Dialect::Postgres.text(slot);
        let confirmed = format!("SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = {text}");
        match self.value(&confirmed).await?.as_deref().and_then(Lsn::parse) {
            Some(confirmed) if confirmed <= position => {}
            Some(confirmed) => {
                let problem = format!("its slot has moved on to {confirmed}, and its tables are at {position}");
                return Err(SqlState::WRONG_STATE.error(problem));
            }
            None => return Err(SqlState::WRONG_STATE.error(format!("the publisher no longer has its slot, {slot}"))),
        }
        // This command's grammar has no escapes but the doubled quote.
        let names =
            Vec::from_iter(publications.iter().map(|name| Dialect::Postgres.name(name))).join(",").replace('\'', "''");
        let slot = Dialect::Postgres.name(slot);
        let start = format!(
            "START_REPLICATION SLOT {slot} LOGICAL {position} (proto_version '1', publication_names '{names}')"
        );
        self.0.start_copy(&start).await.map_err(failure)
    }

    /// With its length. Dropping this loses nothing.
    pub async fn next_message(&mut self) -> Result<(Message, usize)> {
        let data =
            self.next_row().await?.ok_or_else(|| SqlState::UNAVAILABLE.error("the publisher ended the stream"))?;
        let length = data.len();
        Ok((Message::parse(data).ok_or_else(unexpected)?, length))
    }

    /// The publisher may forget everything up to `stored`.
    pub async fn confirm(&mut self, received: Lsn, stored: Lsn, wants_reply: bool) -> Result<()> {
        self.0.send_copied(&status_update(received, stored, wants_reply)).await.map_err(failure)
    }
}
