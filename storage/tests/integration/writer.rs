use tarn_storage::*;

use crate::support::*;

/// Small enough that every test below spills many times.
const TINY_BUFFER: usize = 64 << 10;

fn scattered(count: i64, distinct: i64) -> impl Iterator<Item = i64> + Clone {
    (0..count).map(move |position| position * 7919 % distinct)
}

#[tokio::test]
async fn files_roll_at_the_target_size_and_keep_the_input_order() {
    let folder = tempfile::tempdir().unwrap();
    let warehouse = Warehouse::open(folder.path()).unwrap();
    let mut table = new_table(&warehouse).await;
    table.set_properties([("write.target-file-size-bytes".into(), "20000".into())].into()).unwrap();
    let table = create(&warehouse, table, TINY_BUFFER, scattered(30_000, 30_000)).await;
    let files = table.plan(&Predicate::TRUE).await.unwrap().files;
    assert!(files.len() > 5);
    assert!(files[..files.len() - 1].iter().all(|file| (20_000..45_000).contains(&file.size)), "{files:?}");
    assert_eq!(contents(&table).await.concat(), scattered(30_000, 30_000).zip(0..).collect::<Vec<_>>());
}

#[tokio::test]
async fn thousands_of_partitions_get_one_file_each_despite_spilling() {
    let folder = tempfile::tempdir().unwrap();
    let warehouse = Warehouse::open(folder.path()).unwrap();
    let mut table = new_table(&warehouse).await;
    table.set_partitioning(&[PartitionTerm { source_id: KEY, transform: Transform::Identity }]).unwrap();
    let table = create(&warehouse, table, TINY_BUFFER, scattered(10_000, 2500)).await;
    let files = contents(&table).await;
    assert_eq!(files.len(), 2500);
    assert!(files.iter().all(|rows| rows.len() == 4 && rows.iter().all(|row| row.0 == rows[0].0) && rows.is_sorted()));

    let plan = table.plan(&Predicate::Field(KEY, Test::Compare(Comparison::Eq, Value::Int(2400)))).await.unwrap();
    let counts = PlanCounts {
        manifests_kept: 1,
        manifests_skipped: 1,
        files_skipped_by_partition: 2499,
        files_skipped_by_bounds: 0,
    };
    assert_eq!((plan.files.len(), plan.counts), (1, counts));
}

#[tokio::test]
async fn a_sort_larger_than_the_buffer_is_whole_and_stable() {
    let folder = tempfile::tempdir().unwrap();
    let descending = SortTerm { source_id: KEY, transform: Transform::Identity, descending: true, nulls_first: true };
    let warehouse = Warehouse::open(folder.path()).unwrap();
    let mut table = new_table(&warehouse).await;
    table.set_sort_order(&[descending]).unwrap();
    let table = create(&warehouse, table, TINY_BUFFER, scattered(30_000, 1000)).await;
    let mut expected: Vec<_> = scattered(30_000, 1000).zip(0..).collect();
    expected.sort_by_key(|(key, _)| -key);
    assert_eq!(contents(&table).await, [expected]);
}

#[tokio::test]
async fn files_that_are_never_committed_are_removed() {
    let folder = tempfile::tempdir().unwrap();
    let table = create_plain(&Warehouse::open(folder.path()).unwrap(), [1]).await;
    let before = files_under(folder.path());
    let written = write(table, TINY_BUFFER, [2]);
    assert_eq!(files_under(folder.path()).len(), before.len() + 1);
    drop(written);
    assert_eq!(files_under(folder.path()), before);
}
