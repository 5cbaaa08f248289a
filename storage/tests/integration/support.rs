use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tarn_storage::*;

pub const KEY: i32 = 1;

pub fn name() -> Name {
    Name::new("public", "t")
}

/// A `key` column, and a `position` column that records the order of the input.
fn definition() -> TableDefinition {
    TableDefinition::new(Schema::new(vec![
        Field::new("key", Type::Long, true),
        Field::new("position", Type::Long, true),
    ]))
}

/// The table with the rows added, and not committed.
pub fn write(mut table: Table, buffer_bytes: usize, keys: impl IntoIterator<Item = i64>) -> Table {
    let mut writer = TableWriter::new(table.clone(), WriteOptions { buffer_bytes, ..WriteOptions::default() }).unwrap();
    for rows in keys.into_iter().zip(0..).collect::<Vec<(i64, i64)>>().chunks(500) {
        let column =
            |pick: fn(&(i64, i64)) -> i64| Arc::new(Int64Array::from_iter_values(rows.iter().map(pick))) as ArrayRef;
        writer
            .write(
                &RecordBatch::try_from_iter([("key", column(|row| row.0)), ("position", column(|row| row.1))]).unwrap(),
            )
            .unwrap();
    }
    table.append(writer.finish().unwrap()).unwrap();
    table
}

pub async fn commit(transaction: &Transaction) -> Result<()> {
    let mut turns = Turns::default();
    turns.take_for(transaction).await;
    assert_eq!(transaction.rebase().await?.publish().await?, Outcome::Committed);
    Ok(())
}

/// A transaction that has added the rows.
pub async fn appending(warehouse: &Warehouse, keys: impl IntoIterator<Item = i64>) -> Transaction {
    let mut transaction = warehouse.begin_statement().await.unwrap();
    transaction.put_table(write(transaction.table(&name()).await.unwrap(), 1 << 20, keys));
    transaction
}

pub async fn new_table(warehouse: &Warehouse) -> Table {
    warehouse.new_table(name(), definition()).await.unwrap()
}

pub async fn create(
    warehouse: &Warehouse,
    table: Table,
    buffer_bytes: usize,
    keys: impl IntoIterator<Item = i64>,
) -> Table {
    let mut transaction = warehouse.begin_statement().await.unwrap();
    transaction.put_table(write(table, buffer_bytes, keys));
    commit(&transaction).await.unwrap();
    current(warehouse).await
}

pub async fn create_plain(warehouse: &Warehouse, keys: impl IntoIterator<Item = i64>) -> Table {
    create(warehouse, new_table(warehouse).await, 1 << 20, keys).await
}

pub async fn metadata_location(warehouse: &Warehouse) -> String {
    match &warehouse.catalog().await.unwrap().relations[&name()] {
        Relation::Table { metadata_location, .. } => metadata_location.clone(),
        Relation::View(_) => panic!("not a table"),
    }
}

pub async fn current(warehouse: &Warehouse) -> Table {
    warehouse.load_table(&name(), &metadata_location(warehouse).await).await.unwrap()
}

/// The (key, position) rows of each of the table's files.
pub async fn contents(table: &Table) -> Vec<Vec<(i64, i64)>> {
    let read = |file: &DataFile| {
        let file = futures::executor::block_on(table.store().read(&file.location)).unwrap();
        let batches = ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap().map(Result::unwrap);
        let column =
            |batch: &RecordBatch, position| batch.column(position).as_primitive::<Int64Type>().values().to_vec();
        batches.flat_map(|batch| column(&batch, 0).into_iter().zip(column(&batch, 1))).collect()
    };
    table.plan(&Predicate::TRUE).await.unwrap().files.iter().map(read).collect()
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.retain(|file| !file.to_string_lossy().ends_with("-shm") && !file.to_string_lossy().ends_with("-wal"));
    files.sort();
    files
}
