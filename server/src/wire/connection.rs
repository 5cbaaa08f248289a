//! One connection's loop, and the simple query protocol.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use pgwire::messages::PgWireFrontendMessage as Incoming;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus as Status};
use pgwire::messages::startup::{Authentication, BackendKeyData, ParameterStatus, SecretKey};
use tarn_engine::{Canceller, Format, Parameter, Response, Session, SqlState, Statement, TransactionStatus};
use tokio::net::TcpStream;

use super::extended::{Portal, Prepared, unknown_statement};
use super::results::{Cursor, describe_rows};
use super::socket::{Failure, Result, Socket, violation};
use super::{Shared, copy, startup};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);
/// Replies wait for a Sync or Flush, but not beyond this size.
const UNFLUSHED_BYTES: usize = 64 << 10;

pub(super) struct Connection {
    pub socket: Socket,
    pub session: Session,
    pub canceller: Canceller,
    /// By name; the unnamed one has the empty name.
    pub statements: HashMap<String, Arc<Prepared>>,
    pub portals: HashMap<String, Portal>,
    /// The text that an error's position is in.
    pub sql: Option<Arc<str>>,
    announced: Vec<(&'static str, String)>,
    /// After an error in the extended protocol, messages are dropped until the next Sync.
    is_skipping: bool,
    key: (i32, i32),
    shared: Arc<Shared>,
}

pub(super) async fn serve(stream: TcpStream, shared: Arc<Shared>) {
    let mut socket = Socket::new(stream, shared.stopping.clone());
    match tokio::time::timeout(STARTUP_TIMEOUT, startup::greet(&mut socket, &shared)).await {
        Ok(Ok(Some(session))) => {
            // After the greeting, so that a cancel still gets through to a full server.
            let Ok(_place) = shared.places.clone().try_acquire_owned() else {
                let message = format!("too many connections: --max-connections is {}", shared.most_connections);
                return say_goodbye(&mut socket, SqlState::TOO_MANY_CONNECTIONS.error(message).into()).await;
            };
            let mut connection = Connection::new(socket, session, shared);
            let ended = connection.session.ended();
            let outcome = tokio::select! {
                biased;
                reason = ended => Err(Failure::Fatal(Some(reason))),
                outcome = connection.converse() => outcome,
            };
            if let Err(failure) = outcome {
                say_goodbye(&mut connection.socket, failure).await;
            }
        }
        Ok(Err(failure)) => say_goodbye(&mut socket, failure).await,
        Ok(Ok(None)) | Err(_) => socket.close().await,
    }
}

async fn say_goodbye(socket: &mut Socket, failure: Failure) {
    if let Failure::Statement(error) | Failure::Fatal(Some(error)) = failure
        && socket.send_error("FATAL", &error, None).is_ok()
    {
        tracing::debug!("closing a connection: {error}");
        // A client that has stopped reading must not keep its transaction.
        let _ = tokio::time::timeout(GOODBYE_TIMEOUT, socket.flush()).await;
    }
    socket.close().await;
}

impl Connection {
    fn new(socket: Socket, session: Session, shared: Arc<Shared>) -> Self {
        let (key, canceller) = ((session.id(), rand::random()), session.canceller());
        shared.cancellers.lock().insert(key, canceller.clone());
        let (statements, portals, announced) = Default::default();
        Self { socket, session, canceller, statements, portals, sql: None, announced, is_skipping: false, key, shared }
    }

    async fn converse(&mut self) -> Result<()> {
        self.socket.send(Authentication::Ok)?;
        self.socket.send(BackendKeyData::new(self.key.0, SecretKey::I32(self.key.1)))?;
        self.ready().await?;
        loop {
            self.close_ended_portals();
            let received = self.session.wait_for_client(self.socket.receive()).await;
            let (message, garbled) = received.map_err(|reason| Failure::Fatal(Some(reason)))??;
            self.sql = None;
            let ends_exchange =
                matches!(message, Incoming::Sync(_)) || matches!(message, Incoming::Query(_)) && !self.is_skipping;
            let result = match (message, garbled) {
                (Incoming::Terminate(_), _) => return Ok(()),
                (Incoming::Flush(_), _) => self.socket.flush().await,
                _ if self.is_skipping => Ok(()),
                (_, Some(error)) => Err(error.into()),
                (message, None) => self.handle(message).await,
            };
            let result = match result {
                Ok(()) if ends_exchange => self.socket.attend(&self.canceller, self.session.end_implicit()).await,
                other => other,
            };
            if let Err(failure) = result {
                let Failure::Statement(error) = failure else { return Err(failure) };
                if let Some(reason) = self.session.ended().now_or_never() {
                    return Err(Failure::Fatal(Some(reason)));
                }
                if error.state == SqlState::INTERNAL {
                    tracing::error!("{error}");
                }
                self.session.fail_transaction();
                self.socket.send_error("ERROR", &error, self.sql.as_deref())?;
                self.is_skipping = true;
            }
            if ends_exchange {
                self.ready().await?;
            } else if self.is_skipping || self.socket.output.len() > UNFLUSHED_BYTES {
                self.socket.flush().await?;
            }
        }
    }

    async fn handle(&mut self, message: Incoming) -> Result<()> {
        match message {
            Incoming::Query(query) => self.simple_query(&query.query).await,
            Incoming::Parse(parse) => self.parse(parse).await,
            Incoming::Bind(bind) => self.bind(bind),
            Incoming::Describe(describe) => self.describe(describe),
            Incoming::Execute(execute) => self.execute_portal(execute).await,
            Incoming::Close(close) => self.close(close),
            // The protocol lets a client go on sending these after its COPY has been refused.
            Incoming::Sync(_) | Incoming::CopyData(_) | Incoming::CopyDone(_) | Incoming::CopyFail(_) => Ok(()),
            _ => Err(violation("unexpected at this point")),
        }
    }

    /// Ends an exchange. With no transaction open, that also ends its portals.
    async fn ready(&mut self) -> Result<()> {
        self.is_skipping = false;
        self.send_notices()?;
        let status = match self.session.transaction_status() {
            TransactionStatus::Open => Status::Transaction,
            TransactionStatus::Failed => Status::Error,
            _ => Status::Idle,
        };
        self.portals.retain(|_, _| status != Status::Idle);
        let settings = self.session.announced_settings();
        for (name, value) in settings.iter().filter(|setting| !self.announced.contains(setting)) {
            self.socket.send(ParameterStatus::new(name.to_string(), value.clone()))?;
        }
        self.announced = settings;
        self.socket.send(ReadyForQuery::new(status))?;
        self.socket.flush().await
    }

    async fn simple_query(&mut self, sql: &str) -> Result<()> {
        self.statements.remove("");
        self.portals.remove("");
        self.sql = Some(sql.into());
        let statements = self.session.parse(sql)?;
        if statements.is_empty() {
            return self.socket.send(EmptyQueryResponse::new());
        }
        for statement in &statements {
            if statements.len() > 1 {
                self.session.begin_implicit();
            }
            match self.execute(statement, &[]).await? {
                Response::Done(tag) => self.socket.send(CommandComplete::new(tag))?,
                Response::Rows(rows) if let Some(layout) = rows.copy_out() => {
                    copy::send(&mut self.socket, &self.canceller, rows, layout).await?
                }
                Response::Rows(rows) => {
                    let formats = vec![Format::Text; rows.columns().len()];
                    self.socket.send(describe_rows(rows.columns(), &formats))?;
                    Cursor::new(rows, formats).send(&mut self.socket, &self.canceller, usize::MAX).await?;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn execute(&mut self, statement: &Statement, parameters: &[Parameter]) -> Result<Response> {
        match statement.deallocates() {
            Some(Some(name)) if self.session.has_prepared(name) => {}
            Some(Some(name)) => _ = self.statements.remove(name).ok_or_else(|| unknown_statement(name))?,
            Some(None) => self.statements.clear(),
            None => {}
        }
        let response = match statement.moves() {
            Some((name, count)) if self.portals.contains_key(name) => self.move_portal(name, count).await,
            _ if statement.copies_from_client() => self.copy_in(statement).await,
            _ => self.socket.attend(&self.canceller, self.session.execute(statement, parameters)).await,
        };
        self.close_ended_portals();
        self.send_notices().and(response)
    }

    fn close_ended_portals(&mut self) {
        self.portals.retain(|_, portal| portal.scope.is_open());
    }

    fn send_notices(&mut self) -> Result<()> {
        self.session.take_notices().iter().try_for_each(|notice| self.socket.send_notice(notice))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.shared.cancellers.lock().remove(&self.key);
    }
}
