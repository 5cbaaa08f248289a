//! The tables of the schema `system` that show the log, the audit trail, tokens and attachments.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::PartitionStream;
use tarn_binder::{Environment, SystemTable, rollup};
use tarn_common::Result;
use tarn_common::SqlState;
use tarn_common::access::Caller;
use tarn_sources::history::cells::{Cell, Contents, column, map_of, to_batch};
use tarn_sources::scan::BATCH_ROWS;
use tarn_storage::Value;
use tarn_types::SqlType::{self, Bool, Float8, Int4, Int8, Text, Timestamptz};

use super::{Event, Evidence, Record, contracts, dependencies};

type Emit<'a> = &'a mut dyn FnMut(Contents) -> Result<()>;

/// A table that is read when the query runs, a batch at a time.
struct Streamed {
    schema: SchemaRef,
    read: Arc<dyn Fn(Emit) -> Result<()> + Send + Sync>,
}

impl std::fmt::Debug for Streamed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a system table")
    }
}

impl PartitionStream for Streamed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut builder = RecordBatchReceiverStreamBuilder::new(self.schema.clone(), 2);
        let (sender, read, schema) = (builder.tx(), self.read.clone(), self.schema.clone());
        builder.spawn_blocking(move || {
            let abandoned = |_| SqlState::CANCELLED.error("the rows are no longer wanted");
            Ok(read(&mut |(_, batch)| {
                sender.blocking_send(Ok(RecordBatch::try_new(schema.clone(), batch.into_parts().1)?)).map_err(abandoned)
            })?)
        });
        builder.build()
    }
}

/// `each` hands over the rows, which `shown` turns into columns.
fn streamed<T: 'static>(
    shown: fn(&[T]) -> Result<Contents>,
    each: impl Fn(&mut dyn FnMut(T) -> Result<()>) -> Result<()> + Send + Sync + 'static,
) -> Result<SystemTable> {
    let read = move |emit: Emit| {
        let mut rows = Vec::new();
        each(&mut |row| {
            rows.push(row);
            if rows.len() < BATCH_ROWS { Ok(()) } else { emit(shown(&std::mem::take(&mut rows))?) }
        })?;
        emit(shown(&rows)?)
    };
    let columns = shown(&[])?.0;
    let schema = Arc::new(Schema::new(Vec::from_iter(columns.iter().map(|(name, ty)| ty.to_field(name)))));
    let table = StreamingTable::try_new(schema.clone(), vec![Arc::new(Streamed { schema, read: Arc::new(read) })])?;
    Ok((Arc::new(table), columns.into_iter().map(|(_, ty)| ty).collect()))
}

pub(crate) fn whole((columns, batch): Contents) -> Result<SystemTable> {
    let table = datafusion::datasource::MemTable::try_new(batch.schema(), vec![vec![batch]])?;
    Ok((Arc::new(table), columns.into_iter().map(|(_, ty)| ty).collect()))
}

pub(super) fn texts(items: impl IntoIterator<Item = impl ToString>) -> Cell {
    Cell::many(items.into_iter().map(|item| Cell::from(item.to_string().as_str())))
}

fn milliseconds(micros: u64) -> Value {
    Value::Float(micros as f64 / 1e3)
}

fn queries(rows: &[Record]) -> Result<Contents> {
    fn by_table<T: Into<Cell>>(row: &Record, value: fn(&tarn_binder::Pin) -> T) -> Cell {
        Cell::many(row.versions().into_iter().map(|(table, pin)| Cell::pair(table.as_str(), value(pin))))
    }
    to_batch(vec![
        column("query_id", Text, rows, |row| row.id.as_str()),
        column("role", Text, rows, |row| row.role.1.as_str()),
        column("sql", Text, rows, |row| row.sql.as_str()),
        column("state", Text, rows, |row| row.state.word()),
        column("route", Text, rows, |row| row.route.word()),
        column("snapshots", map_of(Text, Int8), rows, |row| by_table(row, |pin| pin.snapshot)),
        column("bytes_scanned", Int8, rows, |row| row.bytes_scanned() as i64),
        column("rows_returned", Int8, rows, |row| row.rows as i64),
        column("elapsed_ms", Float8, rows, |row| milliseconds(row.elapsed)),
        column("error_code", Text, rows, |row| row.error.as_ref().map(|(code, _)| code.as_str())),
        column("started_at", Timestamptz, rows, |row| row.started),
        column("rollups", SqlType::array_of(Text), rows, |row| texts(&row.rollups)),
        column("login", Text, rows, |row| row.login.1.as_str()),
        column("workload", Text, rows, |row| Some(row.workload.as_str()).filter(|name| !name.is_empty())),
        column("queued_ms", Float8, rows, |row| milliseconds(row.queued)),
        column("route_reason", Text, rows, |row| row.route.reason()),
        column("schema_versions", map_of(Text, Int4), rows, |row| by_table(row, |pin| pin.schema)),
        column("files_scanned", Int8, rows, |row| row.scanned.values().map(|own| own.files as i64).sum::<i64>()),
        column("bytes_by_table", map_of(Text, Int8), rows, |row| {
            Cell::many(row.scanned.iter().map(|(table, own)| Cell::pair(table.as_str(), own.bytes as i64)))
        }),
        column("policies", SqlType::array_of(Text), rows, |row| texts(&row.policies)),
        column("digest", Text, rows, |row| row.digest.as_deref()),
        column("may_differ", Text, rows, |row| row.may_differ.as_deref()),
        column("replayable", Bool, rows, Record::is_replayable),
        column("error", Text, rows, |row| row.error.as_ref().map(|(_, message)| message.as_str())),
    ])
}

/// Of the statements that are running in this process.
fn progress(evidence: &Evidence, caller: &Caller, own_id: &str) -> Result<Contents> {
    let rows = evidence.queries.running().into_iter().map(|trace| {
        // Under a policy, the bytes would tell what pruning has found.
        (trace.record(), Some(trace.meter.progress.bytes()).filter(|_| !trace.meter.conceals_any()))
    });
    let mut rows =
        Vec::from_iter(rows.filter(|(own, _)| own.id != own_id && caller.sees_work_of(own.role.0, own.login.0)));
    rows.sort_by_key(|(record, _)| record.started);
    to_batch(vec![
        column("query_id", Text, &rows, |(row, _)| row.id.as_str()),
        column("role", Text, &rows, |(row, _)| row.role.1.as_str()),
        column("sql", Text, &rows, |(row, _)| row.sql.as_str()),
        column("elapsed_ms", Float8, &rows, |(row, _)| milliseconds(row.elapsed)),
        column("bytes_done", Int8, &rows, |(_, bytes)| bytes.map(|(done, _)| done as i64)),
        column("bytes_total", Int8, &rows, |(_, bytes)| bytes.and_then(|(_, total)| total).map(|total| total as i64)),
        column("fraction", Float8, &rows, |(_, bytes)| {
            bytes.and_then(|(done, total)| Some(done as f64 / total? as f64))
        }),
    ])
}

/// A role and a table, with their queries, bytes and microseconds.
type Cost = ((String, String), [u64; 3]);

fn costs(rows: &[Cost]) -> Result<Contents> {
    to_batch(vec![
        column("role", Text, rows, |((role, _), _)| role.as_str()),
        column("table", Text, rows, |((_, table), _)| table.as_str()),
        column("queries", Int8, rows, |(_, sums)| sums[0] as i64),
        column("bytes_scanned", Int8, rows, |(_, sums)| sums[1] as i64),
        column("elapsed_ms", Float8, rows, |(_, sums)| milliseconds(sums[2])),
    ])
}

fn audit(rows: &[Event]) -> Result<Contents> {
    to_batch(vec![
        column("time", Timestamptz, rows, |row| row.time),
        column("event", Text, rows, |row| row.kind.word()),
        column("role", Text, rows, |row| row.role.1.as_str()),
        column("query_id", Text, rows, |row| row.query_id.as_deref()),
        column("detail", Text, rows, |row| row.detail.as_str()),
    ])
}

fn tokens(caller: &Caller) -> Result<Contents> {
    let rows: Vec<_> =
        caller.rules.tokens.values().filter(|token| caller.sees_work_of(token.role, token.role)).collect();
    to_batch(vec![
        column("role", Text, &rows, |row| caller.rules.name_of(row.role)),
        column("name", Text, &rows, |row| row.name.as_str()),
        column("created_at", Timestamptz, &rows, |row| row.created),
        column("valid_until", Timestamptz, &rows, |row| row.valid_until),
    ])
}

/// A role sees those that it may read from, and the URL and others' grants only of its own.
fn attachments(caller: &Caller) -> Result<Contents> {
    let rules = &caller.rules;
    let rows = rules.attachments.iter().filter_map(|(name, attachment)| {
        let owns = rules.has_rights_of(caller.role, attachment.owner);
        let readers = attachment.readers.iter().filter(|(role, _)| owns || rules.is_in(caller.role, *role));
        let grants = readers.map(|(role, table)| match table {
            Some(table) => format!("{} on {table}", rules.name_of(*role)),
            None => rules.name_of(*role).to_owned(),
        });
        let grants: Vec<_> = grants.collect();
        (owns || !grants.is_empty()).then_some((name, attachment, owns, grants))
    });
    let rows: Vec<_> = rows.collect();
    to_batch(vec![
        column("name", Text, &rows, |(name, ..)| name.as_str()),
        column("kind", Text, &rows, |(_, own, ..)| own.url.split(':').next()),
        column("url", Text, &rows, |(_, own, owns, _)| owns.then_some(own.url.as_str())),
        column("owner", Text, &rows, |(_, own, ..)| rules.name_of(own.owner)),
        column("readers", SqlType::array_of(Text), &rows, |(.., grants)| texts(grants)),
    ])
}

/// `None` if there is no such table. The query that reads it has the id `own_id`.
pub(crate) fn system_table(
    environment: &Environment,
    evidence: &Arc<Evidence>,
    own_id: String,
    name: &str,
) -> Option<Result<SystemTable>> {
    let caller = environment.context.caller().clone();
    if name == "progress" {
        return Some(progress(evidence, &caller, &own_id).and_then(whole));
    }
    let evidence = evidence.clone();
    let (reader, log) = (caller.clone(), evidence.clone());
    let visible = move |age, visit: &mut dyn FnMut(Record) -> Result<()>| {
        let is_visible = |record: &Record| record.id != own_id && reader.sees_work_of(record.role.0, record.login.0);
        log.queries.read(age, "", |record| if is_visible(&record) { visit(record) } else { Ok(()) })
    };
    Some(match name {
        "queries" => streamed(queries, move |visit| visible(Duration::MAX, visit)),
        "costs" => streamed(costs, move |visit| {
            let mut sums = BTreeMap::<_, [u64; 3]>::new();
            visible(Duration::MAX, &mut |record| {
                let mut tables: BTreeMap<_, _> = record.versions().into_keys().map(|table| (table, 0)).collect();
                tables.extend(record.scanned.iter().map(|(table, own)| (table.clone(), own.bytes)));
                for (table, bytes) in tables {
                    let sums = sums.entry((record.role.1.clone(), table)).or_default();
                    *sums = [sums[0] + 1, sums[1] + bytes, sums[2] + record.elapsed];
                }
                Ok(())
            })?;
            sums.into_iter().try_for_each(visit)
        }),
        "audit" => {
            let warehouse = environment.read_view.transaction.warehouse().clone();
            streamed(audit, move |visit| {
                evidence.read_audit(&warehouse, &mut |event| {
                    if caller.sees_work_of(event.role.0, event.login) { visit(event) } else { Ok(()) }
                })
            })
        }
        "tokens" => tokens(&caller).and_then(whole),
        "attachments" => attachments(&caller).and_then(whole),
        "tables" => contracts::contents(environment).and_then(whole),
        "dependencies" => tokio::task::block_in_place(|| dependencies::contents(environment, &visible)).and_then(whole),
        "rollups" => rollup::status(environment).and_then(whole),
        "rollup_advice" => caller.check_is_superuser("read advice that draws on every role's queries").and_then(|()| {
            let (findings, used) = evidence.queries.demands();
            whole(rollup::advice(environment, &findings, &used)?)
        }),
        _ => return None,
    })
}
