//! One statement's way to one attached database. Its connection closes when the statement ends.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use arrow::array::{AsArray, RecordBatch};
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tarn_common::access::{Address, Scheme};
use tarn_common::memory::Spool;
use tarn_common::{Error, Result, SqlState};
use tarn_storage::Name;
use tarn_types::SqlType;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::decoder::Decoder;
use super::dialect::Dialect;
use super::session::{Query, RemainingRows, Scan, Session};
use super::{Description, mysql, postgres};

/// How far a remote query may run ahead of its reader.
const BATCHES_AHEAD: usize = 2;

/// The remote's own message can quote a row that a view hides.
pub(super) fn bad_value(state: &str) -> Error {
    SqlState::DATA_EXCEPTION.error(format!("it could not compute a value (SQLSTATE {state})"))
}

pub struct Link {
    /// The attachment's.
    pub(super) name: String,
    address: Address,
    /// It starts with the first query, and ends when this is dropped.
    session: OnceLock<(UnboundedSender<Query>, DropGuard)>,
    described: Mutex<HashMap<Name, Description>>,
    /// Those that the statement has been bound to.
    pub(super) tables: Mutex<BTreeSet<Name>>,
}

impl Link {
    pub fn new(name: &str, address: Address) -> Arc<Self> {
        let (session, described, tables) = Default::default();
        Arc::new(Self { name: name.into(), address, session, described, tables })
    }

    pub(super) fn dialect(&self) -> Dialect {
        match self.address.scheme {
            Scheme::Postgres => Dialect::Postgres,
            Scheme::Mysql => Dialect::Mysql,
        }
    }

    fn submit(&self, query: Query) {
        let (queue, _) = self.session.get_or_init(|| {
            let (queue, queries) = unbounded();
            let is_over = CancellationToken::new();
            tokio::spawn(Session::run(self.address.clone(), queries, is_over.clone()));
            (queue, is_over.drop_guard())
        });
        // If the session is gone, the query's reader finds its channels closed.
        let _ = queue.unbounded_send(query);
    }

    /// The query starts when its rows are first asked for, and is cancelled if they are dropped. One that reads a table
    /// comes with a `spool`, and sees the statement's snapshot.
    pub(super) fn rows(
        self: &Arc<Self>,
        sql: String,
        decoder: Decoder,
        spool: Option<Spool>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let link = self.clone();
        let started = async move {
            let (batches, mut received) = mpsc::channel(BATCHES_AHEAD);
            let (ending, ended) = oneshot::channel();
            let scan = spool.map(|spool| Scan { tables: link.tables.lock().iter().cloned().collect(), spool });
            link.submit(Query { sql, decoder, scan, batches, ending });
            let rest = async move {
                let ending = ended.await.unwrap_or_else(|_| Err(SqlState::UNAVAILABLE.error("its query broke off")));
                let RemainingRows { spooled, last } = ending.map_err(|error| link.named(error))?;
                let spooled = stream::iter(spooled).flat_map(|spool| Arc::new(spool).read());
                Result::<_>::Ok(spooled.chain(stream::iter(last.map(Ok))))
            };
            stream::poll_fn(move |context| received.poll_recv(context)).map(Ok).chain(stream::once(rest).try_flatten())
        };
        stream::once(started).flatten().boxed()
    }

    fn named(&self, mut error: Error) -> Error {
        error.message = format!("attached database \"{}\": {error}", self.name);
        error
    }

    /// The first columns of a short result. A NULL is empty.
    pub(super) async fn texts<const N: usize>(self: &Arc<Self>, sql: String) -> Result<Vec<[String; N]>> {
        let decoder = Decoder::new(self.dialect(), vec![("its catalog".into(), SqlType::Text); N], |_| Ok(()));
        let batches: Vec<_> = self.rows(sql, decoder, None).try_collect().await?;
        let cells = |batch: &RecordBatch, row| {
            std::array::from_fn(|column| batch.column(column).as_string_view().value(row).to_owned())
        };
        Ok(batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| cells(batch, row))).collect())
    }

    /// Fails unless it can log in.
    pub async fn check(self: &Arc<Self>) -> Result<()> {
        self.texts::<1>("SELECT 1".into()).await.map(drop)
    }

    pub async fn describe(self: &Arc<Self>, table: &Name) -> Result<Description> {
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
