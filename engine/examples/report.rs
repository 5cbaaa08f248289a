//! tarn as a library: `cargo run --example report -- WAREHOUSE` adds a row to a table, and prints its totals.

use arrow::util::pretty::pretty_format_batches;
use tarn_engine::{Engine, Options, Response, Statement};

const SCRIPT: &str = "
    CREATE TABLE IF NOT EXISTS runs (started timestamptz);
    INSERT INTO runs VALUES (now());
    SELECT count(*) AS runs, min(started)::date AS since FROM runs";

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let warehouse = std::env::args().nth(1).ok_or("name a folder for the warehouse")?;
    let mut session = Engine::open(Options::new(warehouse))?.session();
    for statement in Statement::parse(SCRIPT)? {
        if let Response::Rows(mut rows) = session.execute(&statement, &[]).await? {
            while let Some(batch) = rows.next().await? {
                println!("{}", pretty_format_batches(&[batch])?);
            }
        }
    }
    Ok(())
}
