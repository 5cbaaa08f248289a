//! Stopping statements, and refusing those that are too large.

use std::num::NonZeroUsize;

use crate::support::Lake;

const ENDLESS: &str = "generate_series(1, 1000000000000)";

#[test]
fn a_timeout_stops_the_work() {
    // With one thread, the next statement can run only if the last has really stopped.
    let mut lake = Lake::with(|options| options.threads = NonZeroUsize::new(1));
    lake.run("CREATE TABLE t (n bigint)");
    let statements = [
        format!("SELECT sum(n) FROM {ENDLESS} n"),
        "SELECT count(*) FROM generate_series(1, 100000) a, generate_series(1, 100000) b, generate_series(1, 100000) c"
            .to_owned(),
        format!("SELECT (SELECT max(n) FROM {ENDLESS} n WHERE n > a) FROM generate_series(1, 2) a"),
        "SELECT count(*) FROM generate_series(1, 1000000) a, generate_series(1, 1000000) b WHERE a + b = 1".to_owned(),
"SELECT count(*) FROM generate_series(1, 200000) a JOIN generate_series(1, 200000) b ON a % 2 = b % 2 WHERE a + b = 1".to_owned(),
"SELECT pg_sleep(1000)".to_owned(),
        format!("INSERT INTO t SELECT * FROM {ENDLESS}"),
        format!("CREATE TABLE u PARTITIONED BY (bucket(8, n)) AS SELECT n FROM {ENDLESS} n"),
    ];
    for statement in statements {
        lake.fails(&format!("SET statement_timeout = 200; {statement}"), "57014", "statement timeout");
        assert_eq!(lake.run("RESET statement_timeout; SELECT count(*) FROM t"), ["0"]);
    }
    assert_eq!(lake.data_files(), [""; 0].map(std::path::PathBuf::from));
}

#[test]
fn long_statements_are_answered_and_deep_ones_refused() {
    let check = || {
        let mut lake = Lake::new();
        lake.run("CREATE TABLE t AS SELECT n FROM generate_series(1, 10) n");
        let terms = |count: usize, term: fn(usize) -> String, separator| {
            (0..count).map(term).collect::<Vec<_>>().join(separator)
        };
        assert_eq!(
            lake.run(&format!("SELECT count(*) FROM t WHERE {}", terms(500, |n| format!("n + 1 = {n}"), " OR "))),
            ["10"]
        );
        assert_eq!(
            lake.run(&format!("SELECT count(*) FROM t WHERE n IN ({})", terms(10_000, |n| n.to_string(), ","))),
            ["10"]
        );
        let [long, longer] = [150, 151].map(|count| terms(count, |_| "n".into(), " + "));
        assert_eq!(
            lake.run(&format!("SELECT sum({long}), sum({longer}) FROM t WHERE n < 2 GROUP BY {long}")),
            ["150 151"]
        );
        assert_eq!(
            lake.run(&format!("SELECT count(*) FROM (VALUES {}) v", terms(10_000, |n| format!("({n})"), ","))),
            ["10000"]
        );
        assert_eq!(lake.run(&format!("SELECT max({}) FROM t", terms(100, |_| "n".into(), "+"))), ["1000"]);
        let nested_in = |clauses: fn(usize, String) -> String| {
            (1..30).rev().fold("SELECT 1".to_owned(), |inner, n| clauses(n, inner))
        };
        let in_filters =
            nested_in(|n, inner| format!("SELECT n FROM t t{n} WHERE t{}.n = n AND n IN ({inner})", n - 1));
        assert_eq!(lake.run(&format!("SELECT count(*) FROM t t0 WHERE n IN ({in_filters})")), ["1"]);
        let in_values =
            nested_in(|n, inner| format!("SELECT n FROM t t{n} WHERE t{}.n = n AND (n IN ({inner})) IS TRUE", n - 1));
        assert_eq!(lake.run(&format!("SELECT n FROM t t0 WHERE (n IN ({in_values})) IS TRUE")), ["1"]);
        let joins = terms(300, |n| format!("(SELECT 1) t{n}"), ", ");
        assert_eq!(lake.run(&format!("SELECT count(*) FROM {joins}")), ["1"]);
        let chain = |count| {
            let steps = terms(count, |n| format!("c{} AS (SELECT n + 1 AS n FROM c{n})", n + 1), ", ");
            format!("WITH c0 AS (SELECT n FROM t), {steps} SELECT max(n) FROM c{count}")
        };
        assert_eq!(lake.run(&chain(150)), ["160"]);
        lake.fails(&chain(3000), "54001", "\"c500\" ends a chain of more than 500");
        let apart = terms(600, |n| format!("c{n} AS (SELECT {n})"), ", ");
        assert_eq!(lake.run(&format!("WITH {apart} SELECT * FROM c599")), ["599"]);
        let doubling = format!("{}(n > 0){}", "(".repeat(40), " BETWEEN false AND true)".repeat(40));
        lake.fails(&format!("SELECT {doubling} FROM t"), "54001", "the limit");
        lake.fails(&format!("SELECT 1 IN ({}1)", "1,".repeat(8_000_001)), "54000", "too long");
        lake.fails("SELECT $65536", "54000", "65535 parameters");
        lake.fails(&format!("SELECT {}", terms(10_001, |n| n.to_string(), ",")), "54011", "10000 columns");
        for deep in [
            terms(20_000, |_| "n".into(), "+"),
            terms(500_000, |_| "n".into(), "+"),
            "(".repeat(5000),
            "NOT ".repeat(5000) + "true",
        ] {
            lake.fails(&format!("SELECT {deep} FROM t"), "54001", "too deeply nested");
        }
    };
    std::thread::Builder::new().stack_size(tarn_engine::STACK_BYTES).spawn(check).unwrap().join().unwrap();
}
