//! The task that runs all of one statement's queries of one database: in turns, on one connection, in one snapshot.
//!
//! MySQL cannot share a snapshot between connections, and a connection sends one result at a time. So when a query's reader
//! has paused while another query waits, the rest of its rows go to a spool, and no two scans can wait for each other.

use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use futures::channel::mpsc::UnboundedReceiver;
use futures::stream::{BoxStream, Peekable};
use futures::{StreamExt, TryStreamExt};
use tarn_common::access::Address;
use tarn_common::memory::Spool;
use tarn_common::{Error, Result, SqlState};
use tarn_storage::Name;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::decoder::{Decoder, Row};

/// How long rows wait for a batch to fill.
const LONGEST_GATHERING: Duration = Duration::from_millis(100);
/// How long a paused reader keeps another query waiting.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// A query whose rows are no longer wanted may be about to end, and that is cheaper than a cancel.
const CANCEL_AFTER: Duration = Duration::from_millis(50);
pub(super) const CANCEL_AGAIN_AFTER: Duration = Duration::from_millis(500);
/// After this, the remote may have hung up.
const LONGEST_IDLE: Duration = Duration::from_millis(500);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_WAIT_AT_EXIT: Duration = Duration::from_secs(1);

/// The queries of this process that a remote may be running.
static IN_FLIGHT: AtomicUsize = AtomicUsize::new(0);

struct InFlightQuery;

impl InFlightQuery {
    fn begin() -> Self {
        IN_FLIGHT.fetch_add(1, Ordering::Relaxed);
        Self
    }
}

impl Drop for InFlightQuery {
    fn drop(&mut self) {
        IN_FLIGHT.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Gives the cancels of stopped statements a moment to get out, before the engine's threads stop. This blocks.
pub fn await_cancels() {
    tarn_storage::wait_for_none(&IN_FLIGHT, LONGEST_WAIT_AT_EXIT);
}

/// What a query of a table has, and one of the remote's catalog has not.
pub(super) struct Scan {
    /// All that the statement is known to read there.
    pub tables: Vec<Name>,
    /// Empty.
    pub spool: Spool,
}

pub(super) struct Query {
    pub sql: String,
    pub decoder: Decoder,
    pub scan: Option<Scan>,
    pub batches: mpsc::Sender<RecordBatch>,
    /// Gets the rows that come after those.
    pub ending: oneshot::Sender<Result<RemainingRows>>,
}

pub(super) struct RemainingRows {
    pub spooled: Option<Spool>,
    pub last: Option<RecordBatch>,
}

type Queue = Peekable<UnboundedReceiver<Query>>;

/// Who ended a query early.
enum Stop {
    Remote(Error),
    /// The remote is still at work.
    Here(Error),
}

fn unwanted() -> Stop {
    Stop::Here(SqlState::CANCELLED.error("the rows are no longer wanted"))
}

/// Whether more rows may follow those that it has put in `decoder`.
async fn gather(rows: &mut BoxStream<'_, Result<Row>>, decoder: &mut Decoder) -> Result<bool, Stop> {
    let mut patience = pin!(sleep(LONGEST_GATHERING));
    while !decoder.is_full() {
        tokio::select! {
            biased;
            row = rows.try_next() => match row.map_err(Stop::Remote)? {
                Some(row) => decoder.push(&row).map_err(Stop::Here)?,
                None => return Ok(false),
            },
            () = &mut patience, if !decoder.is_empty() => break,
        }
    }
    Ok(true)
}

/// Sends batches to the reader for as long as that holds up no other query.
async fn deliver(
    rows: &mut BoxStream<'_, Result<Row>>,
    mut decoder: Decoder,
    mut spool: Option<Spool>,
    batches: &mpsc::Sender<RecordBatch>,
    queue: &mut Queue,
) -> Result<RemainingRows, Stop> {
    let mut spooled: Option<Spool> = None;
    while gather(rows, &mut decoder).await? {
        let batch = decoder.take().map_err(Stop::Here)?;
        if spooled.is_none() {
            let is_in_the_way = async {
                sleep(LONGEST_PAUSE).await;
                Pin::new(&mut *queue).peek().await;
            };
            tokio::select! {
                biased;
                room = batches.reserve() => {
                    room.map_err(|_| unwanted())?.send(batch);
                    continue;
                }
                () = is_in_the_way, if spool.is_some() => spooled = spool.take(),
            }
        }
        if let Some(spooled) = &mut spooled {
            spooled.push(batch).map_err(Stop::Here)?;
        }
        tokio::task::yield_now().await;
    }
    let last = (!decoder.is_empty()).then(|| decoder.take()).transpose().map_err(Stop::Remote)?;
    Ok(RemainingRows { spooled, last })
}

pub(super) struct Session {
    address: Address,
    connection: Option<Connection>,
    idle_since: Instant,
    /// `Err` once the snapshot has been lost, after which no query may run.
    has_snapshot: Result<bool>,
    in_flight: Option<InFlightQuery>,
}

impl Session {
    /// Serves `queries` until the statement `is_over`.
    pub(super) async fn run(address: Address, queries: UnboundedReceiver<Query>, is_over: CancellationToken) {
        let mut session =
            Self { address, connection: None, idle_since: Instant::now(), has_snapshot: Ok(false), in_flight: None };
        let mut queue = queries.peekable();
        let serving = async {
            while let Some(query) = queue.next().await {
                session.serve(query, &mut queue).await;
                session.in_flight = None;
                session.idle_since = Instant::now();
            }
        };
        is_over.run_until_cancelled(serving).await;
        let _ = match session.connection.take() {
            Some(busy) if session.in_flight.is_some() => timeout(CLOSE_TIMEOUT, busy.abandon(&session.address)).await,
            Some(idle) if session.has_snapshot == Ok(true) => timeout(CLOSE_TIMEOUT, idle.close()).await,
            _ => Ok(()),
        };
    }

    /// Makes the connection ready for a query. The snapshot is taken for the first scan.
    async fn prepare(&mut self, scan: Option<&Scan>) -> Result<()> {
        let has_snapshot = self.has_snapshot.clone()?;
        if !has_snapshot && self.idle_since.elapsed() > LONGEST_IDLE {
            self.connection = None;
        }
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(Connection::open(&self.address).await?),
        };
        self.in_flight = Some(InFlightQuery::begin());
        if let Some(scan) = scan.filter(|_| !has_snapshot) {
            self.has_snapshot = connection.take_snapshot(&scan.tables).await.map(|()| true);
        }
        self.has_snapshot.clone().map(drop)
    }

    async fn serve(&mut self, Query { sql, decoder, scan, batches, ending }: Query, queue: &mut Queue) {
        if batches.is_closed() {
            return;
        }
        let prepared = self.prepare(scan.as_ref()).await;
        let (Ok(()), Some(connection)) = (&prepared, &mut self.connection) else {
            let _ = prepared.map_err(|error| drop(ending.send(Err(error))));
            return;
        };
        let canceller = connection.canceller();
        let mut rows = connection.query(&sql).fuse().boxed();
        let outcome = tokio::select! {
            outcome = deliver(&mut rows, decoder, scan.map(|scan| scan.spool), &batches, queue) => outcome,
            () = batches.closed() => Err(unwanted()),
        };
        drop(batches);
        let is_running = matches!(outcome, Err(Stop::Here(_)));
        let outcome = outcome.map_err(|(Stop::Here(error) | Stop::Remote(error))| error);
        let has_failed = outcome.is_err();
        let _ = ending.send(outcome);
        if !has_failed {
            return;
        }

        // The statement may go on without these rows, and needs the snapshot for its other scans.
        let mut has_cancelled = false;
        let mut drained = Box::pin(rows.try_for_each(|_| std::future::ready(Ok(()))));
        while is_running
            && timeout(if has_cancelled { CANCEL_AGAIN_AFTER } else { CANCEL_AFTER }, &mut drained).await.is_err()
        {
            canceller.cancel(&self.address).await;
            has_cancelled = true;
        }
        drop(drained);
        if has_cancelled {
            connection.absorb_cancel().await;
        }
        if self.has_snapshot == Ok(true) {
            self.has_snapshot = connection.resume_snapshot().await.map(|()| true).map_err(|error| {
                SqlState::UNAVAILABLE.error(format!("the statement's snapshot has been lost: {error}"))
            });
        }
    }
}
