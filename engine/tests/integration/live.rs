//! Small changes, many at once, beside compaction and over a long history.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{Lake, files_under, seed};

const FILES: &str = "SELECT count(*) FILTER (WHERE content = 0), count(*) FILTER (WHERE content > 0) FROM \"t$files\"";

/// `t` has the rows 1 to 300 in three files.
fn lake(options: &str) -> Lake {
    let mut lake = Lake::new();
    lake.run(&format!("CREATE TABLE t (id int, n int, place struct(city text), tags map(text, int)) {options}"));
    for first in [1, 101, 201] {
        let values = "id, 0, ROW('c' || id % 7), CASE WHEN id % 2 = 0 THEN map(ARRAY['a'], ARRAY[id]) END";
        lake.run(&format!("INSERT INTO t SELECT {values} FROM generate_series({first}, {first} + 99) id"));
    }
    lake
}

#[test]
fn each_file_records_deletes_unless_most_of_its_rows_change() {
    let mut lake = lake("");
    lake.run("UPDATE t SET n = 1 WHERE id <= 51 OR id BETWEEN 101 AND 150 OR id = 300");
    assert_eq!(lake.value(FILES), "3 2");
    assert_eq!(lake.value("SELECT count(*), sum(id), sum(n) FROM t"), "300 45150 102");
    lake.run("ALTER TABLE t SET ('write.delete.mode' = 'copy-on-write'); DELETE FROM t WHERE id IN (151, 299)");
    assert_eq!(lake.value(FILES), "2 0");
}

#[test]
fn a_large_delete_file_is_not_written_again_for_a_few_rows() {
    let mut lake = Lake::new();
    lake.run("CREATE TABLE t AS SELECT id FROM generate_series(1, 30000) id; DELETE FROM t WHERE id % 5 = 0");
    (1..5).for_each(|id| drop(lake.run(&format!("DELETE FROM t WHERE id = {id}"))));
    let sizes = "SELECT record_count FROM \"t$files\" WHERE content > 0 ORDER BY 1";
    assert_eq!(lake.value(sizes), "4, 6000");
    lake.run("DELETE FROM t WHERE id % 5 = 1");
    assert_eq!(lake.value(sizes), "12003");
    assert_eq!(lake.reopen().value("SELECT count(*), min(id) FROM t"), "17997 7");
}

#[test]
fn the_statements_of_a_transaction_share_a_file() {
    for version in [2, 3] {
        let mut lake = Lake::new();
        lake.run(&format!("CREATE TABLE t (id int PRIMARY KEY, n int) WITH ('format-version' = {version}); BEGIN"));
        for id in 0..60 {
            lake.run(&format!("INSERT INTO t VALUES ({} , 1) ON CONFLICT (id) DO UPDATE SET n = t.n + 1", id % 45));
            if id == 10 {
                lake.run("SAVEPOINT s; INSERT INTO t SELECT id + 100, n FROM t; ROLLBACK TO s");
            }
        }
        lake.run("COMMIT");
        assert_eq!(lake.value(FILES), "1 0");
        assert_eq!(lake.value("SELECT count(*), sum(n) FROM t"), "45 60");
        assert!(lake.has_outside_catalog() || lake.data_files().len() == 1);
    }
}

const LAYOUTS: [&str; 4] = [
    "",
    "WITH (sorted_by = 'id DESC', 'format-version' = 3)",
    "PARTITIONED BY (bucket(2, id))",
    "WITH ('write.update.mode' = 'copy-on-write', 'write.delete.mode' = 'copy-on-write')",
];

#[test]
fn a_writer_follows_its_rows_through_compactions() {
    for layout in LAYOUTS {
        let mut lake = lake(layout);
        lake.run("INSERT INTO t SELECT * FROM t WHERE id = 5");
        lake.run("BEGIN; UPDATE t SET n = 1 WHERE id IN (5, 6); DELETE FROM t WHERE id BETWEEN 101 AND 190");
        lake.reopen().run("OPTIMIZE t; INSERT INTO t (id, n) VALUES (1000, 0); OPTIMIZE t ZORDER BY (n, id)");
        lake.run("COMMIT");
        assert_eq!(lake.value("SELECT count(*), sum(id), sum(n) FROM t"), "212 33060 3", "{layout}");
        assert!(!layout.contains("copy-on-write") || lake.value(FILES).ends_with(" 0"));
        assert_eq!(lake.problems(), [""; 0]);
    }
}

#[test]
fn a_compaction_takes_in_the_changes_that_overtook_it() {
    for layout in LAYOUTS {
        let mut lake = lake(layout);
        lake.run("BEGIN; OPTIMIZE t");
        let mut other = lake.reopen();
        other.run("UPDATE t SET n = 1 WHERE id IN (5, 6); DELETE FROM t WHERE id BETWEEN 101 AND 190");
        let before = other.value("SELECT * FROM t ORDER BY id");
        lake.run("COMMIT");
        assert_eq!(lake.value("SELECT * FROM t ORDER BY id"), before, "{layout}");
        assert_eq!(lake.value("SELECT operation FROM \"t$snapshots\" ORDER BY committed_at DESC LIMIT 1"), "replace");
    }
}

#[test]
fn a_compaction_hides_no_conflict() {
    let touch = "UPDATE t SET n = n WHERE id = 5";
    for meanwhile in [
        format!("{touch}; OPTIMIZE t"),
        format!("OPTIMIZE t; {touch}"),
        format!("OPTIMIZE t; {touch}; OPTIMIZE t"),
        "OPTIMIZE t; TRUNCATE t".into(),
    ] {
        for own in ["UPDATE t SET n = 1 WHERE id = 5", "UPDATE t SET n = 1 WHERE id < 100"] {
            let mut lake = lake("");
            lake.run(&format!("BEGIN; {own}"));
            lake.connect().run(&meanwhile);
            lake.fails("COMMIT", "40001", "could not serialize");
        }
    }
    let mut lake = lake("");
    lake.run("BEGIN; OPTIMIZE t");
    lake.connect().run("OPTIMIZE t");
    lake.fails("COMMIT", "40001", "could not serialize");
    assert_eq!(lake.value("SELECT count(*) FROM t"), "300");
}

#[test]
fn only_a_compaction_lets_a_change_of_the_table_itself_pass() {
    for (own, check, expected) in [
        ("TRUNCATE t", "SELECT count(*) FROM t", "0"),
        ("ALTER TABLE t ADD m int; UPDATE t SET m = 4 WHERE id = 9", "SELECT count(*), sum(m) FROM t", "300 4"),
        ("ALTER TABLE t ADD m int DEFAULT 2", "SELECT count(*), sum(m) FROM t", "300 600"),
        ("DELETE FROM t WHERE id = 1; ALTER TABLE t RENAME TO u", "SELECT count(*) FROM u", "299"),
        ("ALTER TABLE t RENAME TO u", "SELECT count(*) FROM \"u$files\"", "1"),
        ("DROP TABLE t", "UNDROP TABLE t; SELECT count(*) FROM \"t$files\"", "1"),
        ("CREATE TABLE u AS SELECT sum(id) AS s FROM t", "SELECT s FROM u", "45150"),
    ] {
        let mut lake = lake("");
        // A REST catalog may give a renamed or dropped table other files.
        if lake.has_outside_catalog() && (own.contains("RENAME") || own.contains("DROP")) {
            continue;
        }
        let mut other = lake.connect();
        lake.run(&format!("BEGIN ISOLATION LEVEL SERIALIZABLE; {own}"));
        other.run("UPDATE t SET n = n WHERE id = 300");
        lake.fails("COMMIT", "40001", "could not serialize");
        lake.run(&format!("BEGIN ISOLATION LEVEL SERIALIZABLE; {own}"));
        other.run("OPTIMIZE t");
        assert_eq!(lake.value(&format!("COMMIT; {check}")), expected, "{own}");
        assert_eq!(lake.problems(), [""; 0]);
    }
}

#[test]
fn writers_of_different_rows_all_commit_beside_constant_compaction() {
    const WRITERS: i32 = 4;
    const COMMITS: usize = 15;
    let mut lake = Lake::new();
    lake.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT id, 0 FROM generate_series(0, 99) id");
    let write = |mut own: Lake, writer: i32| {
        let mut random = StdRng::seed_from_u64(seed().unwrap_or(1) + writer as u64);
        let mut rows = BTreeMap::from_iter((writer..100).step_by(WRITERS as usize).map(|id| (id, 0)));
        for _ in 0..COMMITS {
            let id = random.random_range(0..30) * WRITERS + writer;
            if random.random_bool(0.2) {
                own.run(&format!("BEGIN; DELETE FROM t WHERE id = {id}; COMMIT"));
                rows.remove(&id);
            } else {
                own.run(&format!(
                    "BEGIN; INSERT INTO t VALUES ({id}, 1) ON CONFLICT (id) DO UPDATE SET n = t.n + 1; COMMIT"
                ));
                *rows.entry(id).or_default() += 1;
            }
        }
        rows
    };
    let is_done = AtomicBool::new(false);
    let mut compactor = lake.reopen();
    let expected = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                compactor.run("OPTIMIZE t");
            }
        });
        let writers = Vec::from_iter((0..WRITERS).map(|writer| (lake.connect(), writer)));
        let writers = Vec::from_iter(writers.into_iter().map(|(own, writer)| scope.spawn(move || write(own, writer))));
        let outcomes = Vec::from_iter(writers.into_iter().map(|writer| writer.join()));
        is_done.store(true, Ordering::Relaxed);
        BTreeMap::from_iter(outcomes.into_iter().flat_map(Result::unwrap))
    });
    let expected = Vec::from_iter(expected.iter().map(|(id, n)| format!("{id} {n}")));
    assert_eq!(lake.run("SELECT * FROM t ORDER BY id"), expected);
    assert_eq!(lake.problems(), [""; 0]);
}

#[test]
fn commits_that_wait_together_share_a_snapshot_and_keep_their_keys() {
    const WRITERS: usize = 8;
    let mut lake = Lake::new();
    lake.run("CREATE TABLE t (id int PRIMARY KEY)");
    let mut writers = Vec::from_iter((0..WRITERS).map(|_| lake.connect()));
    let commit = tarn_engine::Statement::parse("COMMIT").unwrap().remove(0);
    let mut committed = 0;
    for round in 0..5 {
        for (number, writer) in writers.iter_mut().enumerate() {
            // The last one has the first one's key.
            writer.run(&format!("BEGIN; INSERT INTO t VALUES ({})", round * WRITERS + number % (WRITERS - 1)));
        }
        let commits = writers.iter_mut().map(|writer| writer.session.execute(&commit, &[]));
        let outcomes = lake.runtime.block_on(futures::future::join_all(commits));
        let failures = Vec::from_iter(outcomes.iter().filter_map(|own| Some(own.as_ref().err()?.state.code())));
        assert_eq!(failures, ["40001"]);
        committed += WRITERS - 1;
    }
    assert_eq!(lake.value("SELECT count(*), count(DISTINCT id) FROM t"), format!("{committed} {committed}"));
    assert!(lake.value("SELECT count(*) FROM \"t$snapshots\"").parse::<usize>().unwrap() < committed);
    let audited = "SELECT count(*) FROM system.audit WHERE event = 'commit' AND detail LIKE 'public.t at snapshot%'";
    assert_eq!(lake.value(audited), committed.to_string());
}

#[test]
fn only_a_table_that_asks_is_vacuumed_in_the_background() {
    let mut lake = Lake::new();
    let brief = "'history.expire.max-snapshot-age-ms' = 1, 'tarn.replay-window-ms' = 0";
    lake.run(&format!("CREATE TABLE t WITH ({brief}, 'tarn.auto-vacuum' = true) AS SELECT 1 AS n"));
    lake.run(&format!("CREATE TABLE u WITH ({brief}) AS SELECT 1 AS n; UPDATE t SET n = 2; UPDATE u SET n = 2"));
    let snapshots = "SELECT (SELECT count(*) FROM \"t$snapshots\"), (SELECT count(*) FROM \"u$snapshots\"), n FROM t";
    assert!((0..100).any(|_| {
        let work = lake.engine.vacuum_in_background(Duration::from_millis(10));
        lake.runtime.block_on(async { tokio::time::timeout(Duration::from_millis(200), work).await.unwrap_err() });
        lake.value(snapshots) == "1 2 2"
    }));
}

/// Gives the table so many more snapshots, a second apart and long ago, as its metadata file would list them.
fn lengthen_history(lake: &Lake, count: i64) {
    let mut files = files_under(lake.folder.path());
    files.retain(|file| file.to_string_lossy().ends_with(".metadata.json"));
    let file = files.into_iter().max().unwrap();
    let mut metadata: serde_json::Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    let last = metadata["snapshots"][0].clone();
    let mut snapshots = Vec::from_iter((1..=count).map(|id| {
        let mut own = last.clone();
        own["snapshot-id"] = id.into();
        own["parent-snapshot-id"] = (id - 1).into();
        own["sequence-number"] = 0.into();
        own["timestamp-ms"] = (id * 1000).into();
        own
    }));
    snapshots.push(last);
    snapshots[count as usize]["parent-snapshot-id"] = count.into();
    let entry = |own: &serde_json::Value| serde_json::json!({"snapshot-id": own["snapshot-id"], "timestamp-ms": own["timestamp-ms"]});
    metadata["snapshot-log"] = snapshots.iter().map(entry).collect();
    metadata["snapshots"] = snapshots.into();
    metadata["properties"].as_object_mut().unwrap().remove("tarn.first-snapshot-ms");
    std::fs::write(file, metadata.to_string()).unwrap();
}

#[test]
fn old_snapshots_leave_the_metadata_file_and_stay_readable() {
    let mut first = Lake::new();
    if first.has_outside_catalog() {
        return eprintln!("skipped: it edits the metadata file of the warehouse's own catalog");
    }
    first.run("CREATE TABLE t AS SELECT 1 AS n");
    lengthen_history(&first, 2600);
    let mut lake = first.reopen();
    lake.run("ALTER TABLE t CREATE TAG old AS OF VERSION 7; INSERT INTO t VALUES (2)");
    let named = |lake: &Lake, ending: &str| {
        let mut files = files_under(lake.folder.path());
        files.retain(|file| file.to_string_lossy().ends_with(ending));
        files.sort();
        files
    };
    let newest = std::fs::read(named(&lake, ".metadata.json").pop().unwrap()).unwrap();
    let newest: serde_json::Value = serde_json::from_slice(&newest).unwrap();
    assert_eq!(newest["snapshots"].as_array().unwrap().len(), 1102 + 1);
    assert_eq!(newest["snapshots"][0]["snapshot-id"], 7);
    assert_eq!(named(&lake, ".snapshots.json").len(), 3);

    let history = "SELECT (SELECT count(*) FROM \"t$snapshots\"), (SELECT count(*) FROM \"t$history\")";
    for mut own in [lake.reopen(), lake.back_up(), lake.copy(|_| {})] {
        assert_eq!(own.value(history), "2602 2602");
        assert_eq!(own.value("SELECT n FROM t FOR TIMESTAMP AS OF '1970-01-01 00:00:30+00'"), "1");
        assert_eq!(own.value("SELECT n FROM t FOR VERSION AS OF 600"), "1");
    }

    let retain_after = |second: u64| {
        let now = std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH).unwrap();
        format!("VACUUM t RETAIN {} SECONDS", now.as_secs() - second)
    };
    lake.run(&retain_after(700));
    let mut later = lake.reopen();
    assert_eq!(named(&lake, ".snapshots.json").len(), 3, "the tag keeps a part of the first");
    later.fails("SELECT n FROM t FOR VERSION AS OF 601", "42704", "expired");
    assert_eq!(later.value("SELECT (SELECT n FROM t FOR VERSION AS OF 900), n FROM t FOR VERSION AS OF 'old'"), "1 1");
    lake.run("ALTER TABLE t DROP TAG old; SELECT pg_sleep(0.01); VACUUM t RETAIN 0 HOURS");
    assert_eq!(lake.reopen().value(history), "1 1");
    assert_eq!(named(&lake, ".snapshots.json").len(), 0);
    assert_eq!(lake.problems(), [""; 0]);
}

#[test]
fn an_ended_session_loses_its_transaction() {
    let mut lake = lake("");
    let mut other = lake.connect();
    other.run("BEGIN; DELETE FROM t");
    assert_eq!(lake.value(&format!("SELECT pg_terminate_backend({})", other.session.id())), "t");
    other.fails("COMMIT", "57P01", "administrator command");
    other.fails("SELECT 1", "57P01", "administrator command");

    let mut other = lake.connect();
    other.run("SET idle_in_transaction_session_timeout = '50ms'");
    std::thread::sleep(Duration::from_millis(60));
    other.run("BEGIN; DELETE FROM t");
    std::thread::sleep(Duration::from_millis(60));
    other.fails("COMMIT", "25P03", "idle-in-transaction timeout");
    assert_eq!(lake.value("SELECT count(*) FROM t"), "300");
}
