//! One statement's connections to one attached database. They close when it ends.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use arrow::array::AsArray;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tarn_storage::{Name, PostgresConnection};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::decoder::{Decoded, Decoder};
use super::dialect::Dialect;
use super::{Address, Description, mysql, postgres};
use crate::{Error, Result, SqlState, SqlType};

/// How far a remote query may run ahead of its reader.
const BATCHES_AHEAD: usize = 2;
/// How long rows wait for a batch to fill.
const LONGEST_GATHERING: Duration = Duration::from_millis(100);
/// After this, the remote may have hung up.
const LONGEST_IDLE: Duration = Duration::from_millis(500);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_WAIT_AT_EXIT: Duration = Duration::from_secs(1);

/// The queries of this process that a remote may be running.
static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

struct UnderWay;

impl UnderWay {
    fn begin() -> Self {
        UNDER_WAY.fetch_add(1, Ordering::Relaxed);
        Self
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        UNDER_WAY.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Gives the cancels of stopped statements a moment to get out, before the engine's threads stop. This blocks.
pub(crate) fn await_cancels() {
    tarn_storage::wait_for_none(&UNDER_WAY, LONGEST_WAIT_AT_EXIT);
}

enum Connection {
    Postgres(Box<PostgresConnection>),
    Mysql(mysql::Connection),
}

/// Who ended a query early.
enum Stop {
    Remote(Error),
    /// The remote is still at work.
    Here(Error),
}

impl Connection {
    /// Sends on all but the last rows, which stay in `decoder`.
    async fn read(&mut self, sql: &str, decoder: &mut Decoder, reader: &mpsc::Sender<Decoded>) -> Result<(), Stop> {
        let mut rows = match self {
            Self::Postgres(connection) => postgres::query(connection, sql).await.map_err(Stop::Remote)?,
            Self::Mysql(connection) => mysql::query(connection, sql).await.map_err(Stop::Remote)?,
        };
        loop {
            let mut patience = pin!(sleep(LONGEST_GATHERING));
            while !decoder.is_full() {
                tokio::select! {
                    biased;
                    row = rows.try_next() => match row.map_err(Stop::Remote)? {
                        Some(row) => decoder.push(&row).map_err(Stop::Here)?,
                        None => return Ok(()),
                    },
                    () = &mut patience, if !decoder.is_empty() => break,
                }
            }
            send(decoder, reader).await.map_err(Stop::Here)?;
        }
    }
}

/// The remote's own message can quote a row that a view hides.
pub(super) fn bad_value(state: &str) -> Error {
    SqlState::DATA_EXCEPTION.error(format!("it could not compute a value (SQLSTATE {state})"))
}

fn unwanted() -> Error {
    SqlState::CANCELLED.error("the rows are no longer wanted")
}

async fn send(decoder: &mut Decoder, reader: &mpsc::Sender<Decoded>) -> Result<()> {
    reader.send(decoder.take()?).await.map_err(|_| unwanted())
}

pub(crate) struct Link {
    /// The attachment's.
    pub(super) name: String,
    address: Address,
    idle: Mutex<Vec<(Connection, Instant)>>,
    described: Mutex<HashMap<Name, Description>>,
}

impl Link {
    pub(crate) fn new(name: &str, address: Address) -> Arc<Self> {
        Arc::new(Self { name: name.into(), address, idle: Mutex::default(), described: Mutex::default() })
    }

    pub(super) fn dialect(&self) -> Dialect {
        self.address.dialect
    }

    async fn connect(&self) -> Result<Connection> {
        if let Some((idle, _)) = self.idle.lock().pop().filter(|(_, since)| since.elapsed() < LONGEST_IDLE) {
            return Ok(idle);
        }
        let connecting = async {
            match self.dialect() {
                Dialect::Postgres => postgres::connect(&self.address).await.map(|own| Connection::Postgres(own.into())),
                Dialect::Mysql => mysql::connect(&self.address).await.map(Connection::Mysql),
            }
        };
        match timeout(self.address.connect_timeout(), connecting).await {
            Ok(connected) => connected.map_err(|error| SqlState::UNAVAILABLE.error(error.message)),
            Err(_) => Err(SqlState::UNAVAILABLE.error("it does not answer")),
        }
    }

    async fn cancel(&self, connection: Connection) {
        match connection {
            Connection::Postgres(connection) => postgres::cancel(*connection).await,
            Connection::Mysql(connection) => mysql::cancel(connection, &self.address).await,
        }
    }

    async fn run(self: Arc<Self>, sql: String, mut decoder: Decoder, reader: mpsc::Sender<Decoded>) -> Result<()> {
        let mut connection = tokio::select! {
            biased;
            () = reader.closed() => return Err(unwanted()),
            connection = self.connect() => connection?,
        };
        let under_way = UnderWay::begin();
        let ending = tokio::select! {
            ending = connection.read(&sql, &mut decoder, &reader) => ending,
            () = reader.closed() => Err(Stop::Here(unwanted())),
        };
        match ending {
            Ok(()) => drop(under_way),
            Err(Stop::Remote(error)) => return Err(error),
            Err(Stop::Here(error)) => {
                tokio::spawn(async move {
                    let _ = timeout(CANCEL_TIMEOUT, self.cancel(connection)).await;
                    drop(under_way);
                });
                return Err(error);
            }
        }
        self.idle.lock().push((connection, Instant::now()));
        if decoder.is_empty() { Ok(()) } else { send(&mut decoder, &reader).await }
    }

    /// The query starts when its rows are first asked for, and is cancelled if they are dropped.
    pub(super) fn rows(
        self: &Arc<Self>,
        sql: String,
        columns: Vec<(String, SqlType)>,
    ) -> BoxStream<'static, Result<Decoded>> {
        let (link, name) = (self.clone(), self.name.clone());
        let started = async move {
            let ((sender, receiver), decoder) = (mpsc::channel(BATCHES_AHEAD), Decoder::new(link.dialect(), columns));
            let task = tokio::spawn(link.run(sql, decoder, sender));
            stream::try_unfold((receiver, task), |(mut receiver, task)| async move {
                match receiver.recv().await {
                    Some(batch) => Ok(Some((batch, (receiver, task)))),
                    // Only the task's result tells the end of the rows from a failure.
                    None => task.await?.map(|()| None),
                }
            })
        };
        let named = move |mut error: Error| {
            error.message = format!("attached database \"{name}\": {error}");
            error
        };
        stream::once(started).flatten().map_err(named).boxed()
    }

    /// The first columns of a short result. A NULL is empty.
    pub(super) async fn texts<const N: usize>(self: &Arc<Self>, sql: String) -> Result<Vec<[String; N]>> {
        let batches: Vec<_> = self.rows(sql, vec![("its catalog".into(), SqlType::Text); N]).try_collect().await?;
        let cells = |batch: &Decoded, row| {
            std::array::from_fn(|column| batch.columns[column].as_string_view().value(row).to_owned())
        };
        Ok(batches.iter().flat_map(|batch| (0..batch.rows).map(move |row| cells(batch, row))).collect())
    }

    /// Fails unless it can log in.
    pub(crate) async fn check(self: &Arc<Self>) -> Result<()> {
        self.texts::<1>("SELECT 1".into()).await.map(drop)
    }

    pub(crate) async fn describe(self: &Arc<Self>, table: &Name) -> Result<Description> {
        if let Some(known) = self.described.lock().get(table) {
            return Ok(known.clone());
        }
        let found = match self.dialect() {
            _ if table.to_string().contains('\0') => None,
            Dialect::Postgres => postgres::describe(self, table).await?,
            Dialect::Mysql => mysql::describe(self, table).await?,
        };
        let Some(found) = found else {
            let missing = SqlState::UNKNOWN_TABLE.error(format!("relation \"{}.{table}\" does not exist", self.name));
            return Err(missing.with_hint(format!("{}.information_schema.tables lists those that do.", self.name)));
        };
        self.described.lock().insert(table.clone(), found.clone());
        Ok(found)
    }
}
