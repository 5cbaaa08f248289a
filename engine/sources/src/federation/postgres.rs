//! Talking to PostgreSQL.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tarn_common::access::Address;
use tarn_common::{Error, Result, SqlState};
use tarn_storage::{Name, PostgresConnection, connect_postgres};
use tokio_postgres::SimpleQueryMessage;

use super::Link;
use super::decoder::Row;
use super::dialect::Dialect;
use super::session::CANCEL_AGAIN_AFTER;
use super::types::{DeclaredColumn, Description};

/// The settings last only for the transaction, so a pooler between us may pass the connection on. None of this takes the
/// snapshot yet.
pub(super) const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL DateStyle = ISO;
    SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex";

/// The lock that a query of the table would take.
pub(super) fn lock(table: &Name) -> String {
    format!("LOCK TABLE {} IN ACCESS SHARE MODE", Dialect::Postgres.table(table))
}

fn failure(error: tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else { return SqlState::UNAVAILABLE.error(error.to_string()) };
    let state = match refusal.code().code() {
        "42501" => SqlState::DENIED,
        "42P01" => SqlState::UNKNOWN_TABLE,
        code => match code.get(..2) {
            Some("08" | "40" | "53" | "57" | "58") => SqlState::UNAVAILABLE,
            Some("22") => return super::link::bad_value(code),
            _ => SqlState::WRONG_STATE,
        },
    };
    state.error(refusal.message())
}

pub(super) async fn connect(address: &Address) -> Result<PostgresConnection> {
    Ok(connect_postgres(&address.url_with_password()).await?)
}

pub(super) async fn query(connection: &PostgresConnection, sql: &str) -> Result<BoxStream<'static, Result<Row>>> {
    let messages = connection.client.simple_query_raw(sql).await.map_err(failure)?;
    let rows = messages.map_err(failure).try_filter_map(|message| {
        std::future::ready(Ok(if let SimpleQueryMessage::Row(row) = message { Some(Row::Postgres(row)) } else { None }))
    });
    Ok(rows.boxed())
}

/// A cancel that overtakes its query does nothing, so it is repeated until the server is free.
pub(super) async fn cancel(connection: &PostgresConnection) {
    connection.cancel();
    while tokio::time::timeout(CANCEL_AGAIN_AFTER, connection.client.batch_execute("ROLLBACK")).await.is_err() {
        connection.cancel();
    }
}

/// `None` if there is no such table.
pub(super) async fn describe(link: &Arc<Link>, table: &Name) -> Result<Option<Description>> {
    let [schema, name] = [&table.schema, &table.name].map(|name| Dialect::Postgres.text(name));
    // The recursion goes from a domain to its base type.
    let sql = format!(
        "SET LOCAL search_path = pg_catalog;
         WITH RECURSIVE found AS (
             SELECT c.oid, c.reltuples FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE n.nspname = {schema} AND c.relname = {name} AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
         ), typed AS (
             SELECT attnum, attname, atttypid AS id, atttypmod AS modifier FROM pg_attribute
             WHERE attrelid = (SELECT oid FROM found) AND attnum > 0 AND NOT attisdropped
             UNION ALL
             SELECT attnum, attname, typbasetype, typtypmod FROM typed JOIN pg_type t ON t.oid = id WHERE typtype = 'd'
         )
         SELECT attname,
                CASE WHEN t.typtype = 'e' THEN 'enum' WHEN item.typtype = 'e' THEN 'enum[]'
                     ELSE format_type(id, modifier) END,
                current_setting('server_encoding'), reltuples
         FROM found LEFT JOIN (typed JOIN pg_type t ON t.oid = id AND t.typtype <> 'd') ON true
                    LEFT JOIN pg_type item ON item.oid = t.typelem
         ORDER BY attnum;
         SET LOCAL search_path TO DEFAULT"
    );
    let found = link.texts::<4>(sql).await?;
    let Some([.., rows]) = found.first() else { return Ok(None) };
    let rows = rows.parse().ok().filter(|rows: &f64| rows.is_normal() && *rows > 0.0);
    let columns = found.into_iter().map(|[name, ty, encoding, _]| DeclaredColumn { name, ty, encoding });
    Ok(Some(Description { columns: columns.filter(|own| !own.name.is_empty()).collect(), is_view: false, rows }))
}
