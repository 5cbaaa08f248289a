//! What `VACUUM`, compaction, backups and copies do to the files.

use std::time::{Duration, SystemTime};

use tarn_engine::{Response, Statement};

use crate::support::{Lake, files_under};

const ON_READ: &str = "WITH ('write.delete.mode' = 'merge-on-read')";

#[test]
fn a_file_that_matches_whole_is_dropped_unread() {
    let mut lake = Lake::new();
    lake.run("CREATE TABLE t (n int, day date) PARTITIONED BY (day); INSERT INTO t VALUES (1, '2024-01-01'), (2, '2024-01-02')");
    lake.data_files().iter().for_each(|file| std::fs::write(file, "unreadable").unwrap());
    lake.run("INSERT INTO t VALUES (3, '2024-01-03'), (9, '2024-01-03')");
    assert_eq!(
        lake.reopen().value("DELETE FROM t WHERE day = '2024-01-01'; DELETE FROM t WHERE n < 5; SELECT n FROM t"),
        "9"
    );
}

#[test]
fn a_failed_or_rolled_back_change_leaves_no_file() {
    let mut lake = Lake::new();
    lake.run("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    let before = lake.data_files();
    lake.fails("UPDATE t SET n = 3", "23505", "t_pkey");
    lake.run("BEGIN; DELETE FROM t WHERE n = 1; CREATE TABLE u AS SELECT 1; ALTER TABLE t CREATE TAG v; ROLLBACK");
    lake.connect().run("BEGIN; INSERT INTO t VALUES (3)");
    assert_eq!(lake.data_files(), before);
}

#[test]
fn vacuum_removes_what_its_dry_run_lists() {
    let mut lake = Lake::new();
    lake.run("CREATE TABLE t AS SELECT 1 AS n; UPDATE t SET n = 2; UPDATE t SET n = 3; VACUUM t");
    let ids = lake.run("SELECT snapshot_id FROM \"t$snapshots\"");
    let (before, listed) = (files_under(lake.folder.path()), lake.run("VACUUM t RETAIN 0 HOURS DRY RUN"));
    assert_eq!((ids.len(), &files_under(lake.folder.path())), (3, &before));
    lake.run("VACUUM t RETAIN 0 HOURS");
    for file in before {
        assert_eq!(listed.iter().any(|row| row.contains(file.to_str().unwrap())), !file.exists(), "{file:?}");
    }
    assert_eq!(lake.data_files().len(), 1);
    lake.fails(
        &format!("SELECT * FROM t VERSION AS OF {}", ids[0]),
        "42704",
        &format!("oldest version kept is {}", ids[2]),
    );
}

#[test]
fn vacuum_keeps_what_a_running_query_reads() {
    let mut reader = Lake::new();
    reader.run("CREATE TABLE t PARTITIONED BY (part) AS SELECT n, n % 40 AS part FROM generate_series(1, 400) n");
    let (mut other, query) = (reader.reopen(), Statement::parse("SELECT n FROM t").unwrap());
    let Ok(Response::Rows(mut rows)) = reader.runtime.block_on(reader.session.execute(&query[0], &[])) else {
        panic!()
    };
    other.run("TRUNCATE t; VACUUM t RETAIN 0 HOURS");
    let mut count = 0;
    while let Some(batch) = reader.runtime.block_on(rows.next()).unwrap() {
        count += batch.num_rows();
    }
    assert_eq!(count, 400);
}

#[test]
fn orphans_have_their_own_age() {
    let (mut lake, long_ago) = (Lake::new(), SystemTime::now() - Duration::from_secs(4 * 86_400));
    lake.run("CREATE TABLE t AS SELECT 1 AS n");
    let live = lake.data_files().remove(0);
    let [young, old] = ["young", "old"].map(|ending| live.with_extension(ending));
    [&young, &old].iter().for_each(|file| std::fs::write(file, "").unwrap());
    [&old, &live].iter().for_each(|file| std::fs::File::open(file).unwrap().set_modified(long_ago).unwrap());
    let mut writer = lake.reopen();
    writer.run("BEGIN; INSERT INTO t VALUES (2)");
    lake.run("VACUUM t RETAIN 0 HOURS");
    assert_eq!((young.exists(), old.exists()), (true, false));
    assert_eq!(writer.value("COMMIT; SELECT sum(n) FROM t"), "3");
}

#[test]
fn vacuum_follows_no_link_out_of_the_table() {
    let mut lake = Lake::new();
    lake.run("CREATE TABLE t WITH ('tarn.orphan-min-age-ms' = 0) AS SELECT 1 AS n");
    let outside = tempfile::tempdir().unwrap();
    std::fs::write(outside.path().join("precious"), "").unwrap();
    std::os::unix::fs::symlink(outside.path(), lake.data_files()[0].with_file_name("link")).unwrap();
    lake.run("VACUUM t RETAIN 0 HOURS; DROP TABLE t; VACUUM RETAIN 0 HOURS");
    assert!(outside.path().join("precious").exists());
    assert!(lake.data_files().is_empty());
}

#[test]
fn a_copy_keeps_its_deletes_and_never_touches_the_original() {
    for version in [2, 3] {
        let mut original = Lake::new();
        original.run(&format!(
            "CREATE TABLE t {ON_READ} WITH ('format-version' = {version}) AS SELECT generate_series(1, 4) AS n"
        ));
        original.run("DELETE FROM t WHERE n = 1");
        let (before, mut copy) = (files_under(original.folder.path()), original.copy(|_| {}));
        assert_eq!(copy.value("DELETE FROM t WHERE n = 2; SELECT n FROM t"), "3, 4");
        let mut moved = copy.copy(|_| {});
        drop(copy);
        assert_eq!(moved.value("OPTIMIZE t; VACUUM t RETAIN 0 HOURS; SELECT n FROM t"), "3, 4");
        assert_eq!((moved.data_files().len(), files_under(original.folder.path())), (1, before));
    }
}

#[test]
fn a_backup_beside_writers_and_vacuum_is_one_whole_instant() {
    let mut lake = Lake::new();
    lake.run("CREATE TABLE a AS SELECT 100 AS n; CREATE TABLE b AS SELECT 0 AS n");
    let mut writer = lake.reopen();
    let transfer = "BEGIN; UPDATE a SET n = n - 1; UPDATE b SET n = n + 1; COMMIT; VACUUM RETAIN 0 HOURS";
    let writing = std::thread::spawn(move || (0..15).for_each(|_| drop(writer.run(transfer))));
    loop {
        let mut backup = lake.back_up();
        assert_eq!((backup.value("SELECT a.n + b.n FROM a, b"), backup.problems()), ("100".into(), Vec::new()));
        if writing.is_finished() {
            break writing.join().unwrap();
        }
    }
}

#[test]
fn a_check_names_the_files_that_only_the_past_needs() {
    let mut lake = Lake::new();
    lake.run("CREATE TABLE t AS SELECT 1 AS n");
    let old = lake.data_files().remove(0);
    lake.run("UPDATE t SET n = 2");
    std::fs::remove_file(&old).unwrap();
    assert!(matches!(lake.problems().as_slice(), [problem] if problem.contains(old.to_str().unwrap())));
}

#[test]
fn a_z_order_prunes_by_either_column() {
    let mut lake = Lake::new();
    let layout = "WITH ('write.parquet.row-group-limit' = 256)";
    lake.run(&format!(
        "CREATE TABLE t {layout} AS SELECT n % 128 AS x, 'y' || 1000 + n / 128 AS y FROM generate_series(0, 16383) n"
    ));
    let kept = |lake: &mut Lake, condition| {
        let groups = lake.level("row groups", &format!("SELECT * FROM t WHERE {condition}"));
        groups.split([' ', '=']).nth(1).unwrap().parse::<usize>().unwrap()
    };
    assert_eq!(kept(&mut lake, "x = 5"), 64);
    lake.run("OPTIMIZE t ZORDER BY (x, y)");
    assert!(kept(&mut lake, "x = 5") <= 24 && kept(&mut lake, "y = 'y1005'") <= 24);
}

#[test]
fn background_compaction_keeps_to_its_limit_and_can_be_turned_off() {
    let mut lake = Lake::new();
    lake.run("CREATE TABLE t (n int); CREATE TABLE off (n int) WITH ('tarn.auto-optimize' = false)");
    (0..20).for_each(|n| drop(lake.run(&format!("INSERT INTO t VALUES ({n}); INSERT INTO off VALUES ({n})"))));
    let mut watcher = lake.connect();
    let files = "SELECT (SELECT count(*) FROM \"t$files\"), (SELECT count(*) FROM \"off$files\")";
    let optimize = |lake: &Lake, most_bytes| {
        let work = lake.engine.optimize_in_background(Duration::from_millis(10), most_bytes);
        lake.runtime.block_on(async { tokio::time::timeout(Duration::from_millis(500), work).await.unwrap_err() });
    };
    optimize(&lake, 1000);
    assert_eq!(lake.value(files), "20 20");
    lake.run("BEGIN; UPDATE t SET n = 100 WHERE n = 0");
    let elsewhere = lake.reopen();
    assert!((0..100).any(|_| {
        optimize(&elsewhere, u64::MAX);
        watcher.value(files) == "1 20"
    }));
    lake.run("COMMIT");
    assert_eq!(lake.value("SELECT sum(n) FROM t"), "290");
}

#[test]
fn a_tag_goes_when_its_retention_has_passed() {
    let mut lake = Lake::new();
    lake.run("CREATE TABLE t AS SELECT 1 AS n; ALTER TABLE t CREATE TAG brief RETAIN 0.001 SECONDS; DELETE FROM t");
    assert_eq!(lake.value("SELECT pg_sleep(0.01); VACUUM t RETAIN 0 HOURS; SELECT name FROM \"t$refs\""), "main");
}

#[test]
fn a_damaged_table_does_not_keep_vacuum_from_the_others() {
    let mut lake = Lake::new();
    lake.run("CREATE TABLE a AS SELECT 1 AS n");
    let mut manifests = files_under(lake.folder.path());
    manifests.retain(|file| file.extension() == Some("avro".as_ref()));
    lake.run("CREATE TABLE b AS SELECT 1 AS n; DELETE FROM b");
    manifests.iter().for_each(|file| std::fs::write(file, "damaged").unwrap());
    lake.reopen().fails("VACUUM RETAIN 0 HOURS", "XX001", ".avro");
    assert_eq!(lake.data_files().len(), 1);
}
