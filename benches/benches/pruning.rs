//! Planning a scan of a table of many files, with its manifests cached and not.

use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Int64Array, RecordBatch};
use criterion::{Criterion, criterion_group, criterion_main};
use tarn_storage::*;

/// One for each day.
const FILES: i32 = 10_000;
const DAY: i32 = 1;
const ID: i32 = 2;

async fn create(warehouse: &Warehouse, name: &Name) -> Result<()> {
    let schema = Schema::new(vec![Field::new("day", Type::Date, true), Field::new("id", Type::Long, true)]);
    let partitioned_by = vec![PartitionTerm { source_id: DAY, transform: Transform::Day }];
    let mut table = warehouse.new_table(name.clone(), TableDefinition { schema, partitioned_by }).await?;
    let (days, ids) = (Date32Array::from_iter_values(0..FILES), Int64Array::from_iter_values(0..FILES.into()));
    let mut writer =
        TableWriter::new(table.clone(), WriteOptions { buffer_bytes: usize::MAX, ..WriteOptions::default() })?;
    writer.write(&RecordBatch::try_from_iter([("day", Arc::new(days) as ArrayRef), ("id", Arc::new(ids))])?)?;
    table.append(writer.finish()?)?;
    let mut transaction = warehouse.begin_statement().await?;
    transaction.put_table(table);
    assert_eq!(transaction.rebase().await?.publish().await?, Outcome::Committed);
    Ok(())
}

async fn matching_files(warehouse: &Warehouse, name: &Name, predicate: &Predicate) -> Result<usize> {
    Ok(warehouse.begin_statement().await?.table(name).await?.plan(predicate).await?.files.len())
}

fn pruning(criterion: &mut Criterion) {
    let (runtime, folder) =
        (tokio::runtime::Runtime::new().expect("a runtime"), tempfile::tempdir().expect("a folder"));
    let (open, name) = (|| Warehouse::open(folder.path()).expect("a warehouse"), Name::new("public", "days"));
    runtime.block_on(create(&open(), &name)).expect("a table");
    let mut group = criterion.benchmark_group("one_of_10000_files");
    for (label, field) in [("by_partition", DAY), ("by_column_bounds", ID)] {
        let predicate = Predicate::Field(field, Test::Compare(Comparison::Eq, Value::Int(5000)));
        let plan = |warehouse: &Warehouse| {
            assert_eq!(runtime.block_on(matching_files(warehouse, &name, &predicate)).expect("a plan"), 1)
        };
        let warm = open();
        group.bench_function(format!("{label}/cached"), |bencher| bencher.iter(|| plan(&warm)));
        group.bench_function(format!("{label}/cold"), |bencher| bencher.iter(|| plan(&open())));
    }
}

criterion_group!(benches, pruning);
criterion_main!(benches);
