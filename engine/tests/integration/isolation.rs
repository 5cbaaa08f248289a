//! One test for each anomaly, so that these state what a transaction is promised.

use crate::support::Lake;

const ROWS: &str = "SELECT * FROM t ORDER BY id";
const ON_READ: &str = "'write.delete.mode' = 'merge-on-read', 'write.update.mode' = 'merge-on-read'";

/// Runs `test` with two sessions on a table of `1 10` and `2 20`, under each way of recording changes.
fn with_two_sessions(test: impl Fn(&mut Lake, &mut Lake)) {
    for options in ["'format-version' = 2", ON_READ, &format!("{ON_READ}, 'format-version' = 3")] {
        let mut first = Lake::new();
        first.run(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, n int) WITH ({options}); INSERT INTO t VALUES (1, 10), (2, 20)"
        ));
        test(&mut first.reopen(), &mut first);
    }
}

#[track_caller]
fn conflicts(session: &mut Lake) {
    session.fails("COMMIT", "40001", "could not serialize");
}

#[test]
fn no_dirty_write() {
    with_two_sessions(|a, b| {
        a.run("BEGIN; UPDATE t SET n = 11 WHERE id = 1");
        b.run("BEGIN; UPDATE t SET n = 12 WHERE id = 1; UPDATE t SET n = 22 WHERE id = 2");
        a.run("UPDATE t SET n = 21 WHERE id = 2; COMMIT");
        conflicts(b);
        assert_eq!(b.value(ROWS), "1 11, 2 21");
    });
}

#[test]
fn no_aborted_or_intermediate_read() {
    with_two_sessions(|a, b| {
        a.run("BEGIN; UPDATE t SET n = 101");
        assert_eq!((a.value(ROWS), b.value(ROWS)), ("1 101, 2 101".into(), "1 10, 2 20".into()));
        a.run("ROLLBACK; BEGIN; UPDATE t SET n = 101; UPDATE t SET n = 11; COMMIT");
        assert_eq!(b.value("SELECT DISTINCT n FROM table_changes('t', NULL) ORDER BY n"), "10, 11, 20");
    });
}

#[test]
fn no_circular_information_flow() {
    with_two_sessions(|a, b| {
        a.run("BEGIN; INSERT INTO t VALUES (3, 30)");
        b.run("BEGIN; INSERT INTO t VALUES (4, 40)");
        assert_eq!((a.value("SELECT sum(n) FROM t"), b.value("SELECT sum(n) FROM t")), ("60".into(), "70".into()));
        a.run("COMMIT");
        assert_eq!(b.value("COMMIT; SELECT sum(n) FROM t"), "100");
    });
}

#[test]
fn no_fuzzy_read_or_phantom() {
    with_two_sessions(|a, b| {
        assert_eq!(a.value(&format!("BEGIN ISOLATION LEVEL READ COMMITTED; {ROWS}")), "1 10, 2 20");
        b.run("UPDATE t SET n = 0 WHERE id = 1; INSERT INTO t VALUES (3, 30); OPTIMIZE t; VACUUM t RETAIN 0 HOURS");
        b.run("DROP TABLE t; VACUUM RETAIN 0 HOURS");
        assert_eq!(a.value(ROWS), "1 10, 2 20");
        a.run("COMMIT");
    });
}

#[test]
fn no_read_skew_across_tables() {
    with_two_sessions(|a, b| {
        b.run("CREATE TABLE u AS SELECT 70 AS n");
        assert_eq!(a.value("BEGIN; SELECT sum(n) FROM t"), "30");
        b.run("BEGIN; UPDATE t SET n = n + 5; UPDATE u SET n = n - 10; ALTER TABLE u ADD note text; COMMIT");
        assert_eq!(a.value("SELECT * FROM u"), "70");
        assert_eq!(a.value("COMMIT; SELECT * FROM u"), "60 NULL");
    });
}

#[test]
fn no_lost_update() {
    for other in
        ["UPDATE t SET n = n + 1 WHERE id = 1", "DELETE FROM t WHERE id = 1", "TRUNCATE t", "ALTER TABLE t DROP n"]
    {
        with_two_sessions(|a, b| {
            a.run("BEGIN; CREATE TABLE log AS SELECT 1; UPDATE t SET n = n + 100 WHERE id = 1");
            let expected = b.value(&format!("{other}; {ROWS}"));
            conflicts(a);
            assert_eq!(a.value(ROWS), expected);
            a.fails("TABLE log", "42P01", "log");
        });
    }
}

#[test]
fn write_skew_needs_serializable() {
    for (level, total) in [("REPEATABLE READ", "90"), ("SERIALIZABLE", "60")] {
        with_two_sessions(|a, b| {
            a.run(&format!("BEGIN ISOLATION LEVEL {level}; INSERT INTO t SELECT 3, sum(n) FROM t"));
            b.run(&format!("BEGIN ISOLATION LEVEL {level}; INSERT INTO t SELECT 4, sum(n) FROM t"));
            a.run("COMMIT");
            if level == "SERIALIZABLE" {
                conflicts(b)
            } else {
                drop(b.run("COMMIT"))
            }
            assert_eq!(a.value("SELECT sum(n) FROM t"), total);
        });
    }
}

#[test]
fn serializable_covers_what_was_only_read_and_never_fails_a_reader() {
    with_two_sessions(|a, b| {
        b.run("CREATE TABLE u (n bigint); CREATE VIEW v AS SELECT * FROM t WHERE n > 25");
        let mut reader = b.connect();
        reader.run("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE t");
        a.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SAVEPOINT s; TABLE v; ROLLBACK TO s; INSERT INTO u VALUES (0)");
        b.run("INSERT INTO t VALUES (3, 30)");
        conflicts(a);
        reader.run("COMMIT");
    });
}

#[test]
fn a_key_holds_between_writers() {
    with_two_sessions(|a, b| {
        for change in [
            "INSERT INTO t VALUES (3, 0)",
            "UPDATE t SET id = 3 WHERE id = 1",
            "INSERT INTO t VALUES (3, 0) ON CONFLICT DO NOTHING",
        ] {
            a.run(&format!("BEGIN; {change}"));
            b.run("INSERT INTO t VALUES (3, 30)");
            conflicts(a);
            assert_eq!(a.value(ROWS), "1 10, 2 20, 3 30");
            b.run("DELETE FROM t WHERE id = 3");
        }
    });
}

#[test]
fn a_new_constraint_and_a_row_that_breaks_it_never_both_commit() {
    with_two_sessions(|a, b| {
        a.run("BEGIN; INSERT INTO t VALUES (3, -1)");
        b.run("ALTER TABLE t ADD CHECK (n > 0)");
        conflicts(a);
        a.run("BEGIN; ALTER TABLE t ALTER n SET NOT NULL");
        b.run("INSERT INTO t VALUES (3, NULL)");
        conflicts(a);
    });
}

#[test]
fn changes_to_different_rows_of_a_file_both_commit_when_merged_on_read() {
    for version in [2, 3] {
        let mut a = Lake::new();
        a.run(&format!(
            "CREATE TABLE t WITH ({ON_READ}, 'format-version' = {version}) AS SELECT generate_series(1, 3) AS id"
        ));
        a.run("BEGIN; DELETE FROM t WHERE id = 1");
        a.reopen().run("UPDATE t SET id = 20 WHERE id = 2");
        assert_eq!(a.value(&format!("COMMIT; {ROWS}")), "3, 20");
    }
}

#[test]
fn compaction_brings_no_row_back_and_fails_no_append() {
    with_two_sessions(|a, b| {
        b.run("INSERT INTO t VALUES (3, 30)");
        a.run("BEGIN; OPTIMIZE t");
        b.run("DELETE FROM t WHERE id = 1");
        assert_eq!(a.value(&format!("COMMIT; {ROWS}")), "2 20, 3 30");
        a.run("BEGIN; OPTIMIZE t");
        b.run("INSERT INTO t VALUES (4, 40)");
        a.run("COMMIT; BEGIN; INSERT INTO t VALUES (5, 50)");
        b.run("OPTIMIZE t");
        assert_eq!(a.value(&format!("COMMIT; {ROWS}")), "2 20, 3 30, 4 40, 5 50");
    });
}

#[test]
fn racing_statements_retry_by_themselves() {
    with_two_sessions(|a, _| {
        let statements = [
            "UPDATE t SET n = n + 1 WHERE id = 1",
            "INSERT INTO t VALUES (3, 1) ON CONFLICT (id) DO UPDATE SET n = t.n + 1",
            "MERGE INTO t USING (SELECT 3 AS id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (3, 1)",
            "UPDATE t SET n = n + 1 WHERE id = 1; OPTIMIZE t; VACUUM t RETAIN 0 HOURS",
        ];
        std::thread::scope(|scope| {
            for statement in statements {
                let mut session = a.reopen();
                scope.spawn(move || (0..6).for_each(|_| drop(session.run(statement))));
            }
        });
        assert_eq!(a.value(ROWS), "1 22, 2 20, 3 12");
    });
}

#[test]
fn the_pinned_present_does_not_move() {
    with_two_sessions(|a, b| {
        a.run("SET tarn.as_of = 'now'");
        b.run("DELETE FROM t WHERE id = 1; VACUUM t RETAIN 0 HOURS");
        assert_eq!(a.value(ROWS), "1 10, 2 20");
        assert_eq!(a.value(&format!("RESET tarn.as_of; {ROWS}")), "2 20");
    });
}

#[test]
fn two_loads_that_each_empty_the_table_never_both_commit() {
    with_two_sessions(|a, b| {
        a.run("TRUNCATE t; BEGIN; TRUNCATE t; INSERT INTO t VALUES (1, 0)");
        b.run("BEGIN; TRUNCATE t; INSERT INTO t VALUES (2, 0); COMMIT");
        conflicts(a);
    });
}

#[test]
fn a_view_and_the_drop_of_its_column_never_both_commit() {
    let (view, drop) = ("CREATE VIEW v AS SELECT n FROM t", "ALTER TABLE t DROP n");
    for (first, second) in [(view, drop), (drop, view)] {
        with_two_sessions(|a, b| {
            a.run(&format!("BEGIN; {first}"));
            b.run(second);
            conflicts(a);
        });
    }
}
