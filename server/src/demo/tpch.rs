//! Generating the TPC-H tables, and loading them.

use std::time::Instant;

use arrow::array::{AsArray, RecordBatch, RecordBatchReader};
use arrow::datatypes::Int64Type;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tarn_engine::{Error, Response, Result, Session, SqlState, Statement};
use tpchgen::generators::*;
use tpchgen_arrow::*;

/// The generator makes a table in parts of about this many rows, several at a time.
const PART_ROWS: f64 = 50_000.0;
/// Below this there would be too few suppliers for the generator.
const SMALLEST_SCALE: f64 = 0.001;
const LARGEST_SCALE: f64 = 100_000.0;

struct Table {
    name: &'static str,
    /// Rows at scale 1, and whether they grow with the scale.
    rows: f64,
    grows: bool,
    /// Takes the scale, the part from 1, and the number of parts.
    generate: fn(f64, i32, i32) -> Box<dyn RecordBatchReader + Send>,
}

macro_rules! table {
    ($name:literal, $rows:literal, $grows:literal, $arrow:ident, $generator:ident) => {
        Table {
            name: $name,
            rows: $rows,
            grows: $grows,
            generate: |scale, part, parts| Box::new($arrow::new($generator::new(scale, part, parts))),
        }
    };
}

const TABLES: [Table; 8] = [
    table!("region", 5.0, false, RegionArrow, RegionGenerator),
    table!("nation", 25.0, false, NationArrow, NationGenerator),
    table!("supplier", 1e4, true, SupplierArrow, SupplierGenerator),
    table!("customer", 1.5e5, true, CustomerArrow, CustomerGenerator),
    table!("part", 2e5, true, PartArrow, PartGenerator),
    table!("partsupp", 8e5, true, PartSuppArrow, PartSuppGenerator),
    table!("orders", 1.5e6, true, OrderArrow, OrderGenerator),
    table!("lineitem", 6e6, true, LineItemArrow, LineItemGenerator),
];

/// `None` if there is no such table.
async fn row_count(session: &mut Session, table: &str) -> Result<Option<f64>> {
    match session.execute(&Statement::parse(&format!("SELECT count(*) FROM {table}"))?[0], &[]).await {
        Ok(Response::Rows(mut rows)) => {
            Ok(rows.next().await?.map(|batch| batch.column(0).as_primitive::<Int64Type>().value(0) as f64))
        }
        Err(error) if error.state != SqlState::UNKNOWN_TABLE => Err(error),
        _ => Ok(None),
    }
}

/// Creates those of the eight tables that the session's schema lacks. Progress goes to standard error.
pub async fn load_tpch(session: &mut Session, scale: f64) -> Result<()> {
    if !(SMALLEST_SCALE..=LARGEST_SCALE).contains(&scale) {
        return Err(SqlState::INVALID_PARAMETER
            .error(format!("--scale must be between {SMALLEST_SCALE} and {LARGEST_SCALE}, not {scale}")));
    }
    let mut missing = Vec::new();
    for table in &TABLES {
        let expected = if table.grows { table.rows * scale } else { table.rows };
        match row_count(session, table.name).await? {
            None => missing.push((table, expected)),
            // The number of line items is random, within a few in a thousand.
            Some(rows) if (rows - expected).abs() <= 4.0 + expected * 0.02 => {}
            Some(rows) => {
                let message = format!(
                    "the warehouse has a table \"{}\" of {rows} rows, which is not TPC-H at scale {scale}",
                    table.name
                );
                return Err(SqlState::DUPLICATE_TABLE
                    .error(message)
                    .with_hint("Give the demo a folder of its own with --warehouse."));
            }
        }
    }
    if missing.is_empty() {
        eprintln!("TPC-H at scale {scale} is already loaded.");
        return Ok(());
    }
    eprintln!("Generating TPC-H at scale {scale} into Iceberg tables.");
    let style = ProgressStyle::with_template("{msg:>10} {wide_bar} {percent:>3}% {elapsed}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let progress = ProgressBar::new(missing.iter().map(|(_, rows)| *rows as u64).sum())
        .with_style(style)
        .with_finish(indicatif::ProgressFinish::AndClear);
    for (table, expected) in missing {
        progress.set_message(table.name);
        let started = Instant::now();
        let rows = load(session, table, scale, (expected / PART_ROWS).ceil() as i32, progress.clone()).await?;
        progress.suspend(|| {
            eprintln!(
                "{:>10} {:>11} rows in {:.2} s",
                table.name,
                HumanCount(rows).to_string(),
                started.elapsed().as_secs_f64()
            )
        });
    }
    Ok(())
}

async fn load(session: &mut Session, table: &Table, scale: f64, parts: i32, progress: ProgressBar) -> Result<u64> {
    let generate = table.generate;
    let schema = tokio::task::spawn_blocking(move || generate(scale, 1, parts).schema()).await?;
    let generated = stream::iter(1..=parts).map(move |part| async move {
        let batches = tokio::task::spawn_blocking(move || {
            generate(scale, part, parts).collect::<std::result::Result<Vec<RecordBatch>, _>>()
        })
        .await??;
        Ok::<_, Error>(stream::iter(batches).map(Ok))
    });
    let batches = generated
        .buffered(rayon::current_num_threads())
        .try_flatten()
        .inspect_ok(move |batch| progress.inc(batch.num_rows() as u64));
    session.create_table(table.name, schema, batches).await
}
