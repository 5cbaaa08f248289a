//! Talking to MySQL and MariaDB.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, OptsBuilder, SslOpts};
use tarn_common::access::Address;
use tarn_common::{Error, Result, SqlState};
use tarn_storage::Name;

use super::Link;
use super::decoder::Row;
use super::dialect::Dialect;
use super::types::{DeclaredColumn, Description};

/// The server's own values of these could change an answer, cut it short, or hang up on a slow reader.
const SETTINGS: &str = "SET NAMES utf8mb4, sql_mode = '', time_zone = '+00:00', autocommit = 1, sql_auto_is_null = 0,
    sql_select_limit = 18446744073709551615, max_sort_length = 2048, net_write_timeout = 86400
    /*M!100318 , in_predicate_conversion_threshold = 0 */";
pub(super) const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT";
const KEEPALIVE_AFTER: Duration = Duration::from_secs(30);
/// The most that the protocol allows. The server's limit is on what it is sent, and a row can be longer.
const LARGEST_PACKET_BYTES: usize = 1 << 30;

fn failure(error: mysql_async::Error) -> Error {
    let mysql_async::Error::Server(refusal) = error else {
        return SqlState::UNAVAILABLE.error(tarn_storage::root_cause(&error));
    };
    let state = match (refusal.code, refusal.state.get(..2)) {
        (1044 | 1142 | 1143 | 1227, _) => SqlState::DENIED,
        (1049 | 1102 | 1103 | 1109 | 1146, _) => SqlState::UNKNOWN_TABLE,
        // A lock, a table rebuilt since the snapshot, a time limit, a lost connection, a deadlock or a `KILL`.
        (1205 | 1412 | 3024, _) | (_, Some("08" | "40" | "70")) => SqlState::UNAVAILABLE,
        (_, Some("22")) => return super::link::bad_value(&refusal.state),
        _ => SqlState::WRONG_STATE,
    };
    state.error(refusal.message)
}

fn tls(address: &Address) -> Option<SslOpts> {
    let roots = address.root_certificate.iter().map(|path| PathBuf::from(path).into());
    let tls = SslOpts::default().with_root_certs(roots.collect()).with_disable_built_in_roots(address.reads_a_file());
    match address.ssl_mode {
        Some("disable") => None,
        None | Some("prefer" | "require") => Some(tls.with_danger_accept_invalid_certs(true)),
        Some(_) => Some(tls),
    }
}

#[derive(Clone)]
pub(super) struct Identity {
    id: u32,
    /// Tells apart the servers behind one address, whose connections have the same ids.
    server: Option<String>,
}

impl Identity {
    /// `what` is `QUERY` or `CONNECTION`.
    pub(super) async fn kill(&self, what: &str, address: &Address) {
        if let Some(mut other) = connect(address).await.ok().filter(|other| other.identity.server == self.server) {
            let _ = other.open().query_drop(format!("KILL {what} {}", self.id)).await;
        }
    }
}

pub(super) struct Connection {
    /// `None` only while it is dropped.
    open: Option<Conn>,
    pub identity: Identity,
}

impl Connection {
    fn open(&mut self) -> &mut Conn {
        self.open.as_mut().expect("it has not been dropped")
    }
}

/// Closes the socket at once. On a runtime's thread, the client would first read all the rest of a result.
struct CloseOnDrop(Connection);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        let open = self.0.open.take();
        tarn_storage::drop_elsewhere(open);
    }
}

pub(super) async fn connect(address: &Address) -> Result<Connection> {
    let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    let options = OptsBuilder::default()
        .ip_or_hostname(address.host.trim_matches(['[', ']']))
        .tcp_port(address.port)
        .user(given(&address.user))
        .pass(given(&address.password))
        .db_name(given(&address.database))
        .prefer_socket(false)
        .tcp_keepalive(Some(KEEPALIVE_AFTER))
        .max_allowed_packet(Some(LARGEST_PACKET_BYTES))
        .init(vec![SETTINGS, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"]);
    let connected = match Conn::new(options.clone().ssl_opts(tls(address))).await {
        Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
            if matches!(address.ssl_mode, None | Some("prefer")) =>
        {
            Conn::new(options).await
        }
        other => other,
    };
    let mut open = connected
        .map_err(|error| SqlState::UNAVAILABLE.error(format!("could not connect to MySQL: {}", failure(error))))?;
    let server = open.query_first("SELECT CONCAT_WS(' ', @@hostname, @@port, @@server_id)").await.ok().flatten();
    Ok(Connection { identity: Identity { id: open.id(), server }, open: Some(open) })
}

pub(super) async fn query<'a>(connection: &'a mut Connection, sql: &'a str) -> Result<BoxStream<'a, Result<Row>>> {
    let rows = stream::try_unfold(connection.open().query_iter(sql).await.map_err(failure)?, |mut result| async move {
        Ok(result.next().await?.map(|row| (Row::Mysql(row), result)))
    });
    Ok(rows.map_err(failure).boxed())
}

/// Ends the whole connection, which also stops a query that has not yet begun.
pub(super) async fn cancel(connection: Connection, address: &Address) {
    let identity = connection.identity.clone();
    let _stopped = CloseOnDrop(connection);
    identity.kill("CONNECTION", address).await;
}

/// `None` if there is no such table.
pub(super) async fn describe(link: &Arc<Link>, table: &Name) -> Result<Option<Description>> {
    // This finds the table as a query does, whether or not the server minds the case of names.
    let found = match link.texts(format!("SHOW FULL COLUMNS FROM {}", Dialect::Mysql.table(table))).await {
        Err(error) if error.state == SqlState::UNKNOWN_TABLE => return Ok(None),
        found => found?,
    };
    let columns = found.into_iter().map(|[name, ty, collation]| DeclaredColumn {
        name,
        ty,
        encoding: collation.split('_').next().unwrap_or_default().into(),
    });
    let [schema, name] = [&table.schema, &table.name].map(|name| Dialect::Mysql.text(name));
    let sql = format!(
        "SELECT table_type, table_rows FROM information_schema.tables WHERE table_schema = {schema} AND table_name = {name}"
    );
    let [kind, rows] = link.texts(sql).await?.pop().unwrap_or_default();
    let rows = rows.parse::<u64>().ok().map(|rows| rows.max(1) as f64);
    Ok(Some(Description { columns: columns.collect(), is_view: kind != "BASE TABLE", rows }))
}
