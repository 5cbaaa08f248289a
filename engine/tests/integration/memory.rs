//! Work that is larger than its memory: it spills and gives the same answer, or fails alone.

use std::num::NonZeroUsize;
use std::time::Duration;

use crate::support::{Lake, files_under};

/// One key of `a` has half of its rows, and both tables have NULL keys and keys of their own.
const TABLES: &str = "
    CREATE TABLE a WITH ('write.parquet.row-group-limit' = 10000) AS
        SELECT n, CASE WHEN n % 2 = 0 THEN 7 WHEN n % 101 <> 0 THEN n END AS k, 'a longer text ' || n % 30011 AS s, n / 4.0::float8 AS x
        FROM generate_series(1, 60000) n;
    CREATE TABLE b WITH ('write.parquet.row-group-limit' = 10000) AS
        SELECT n, CASE WHEN n % 97 <> 0 THEN n + 5 END AS k, 'a longer text ' || n AS s FROM generate_series(1, 70000) n";

fn lake() -> Lake {
    let mut lake = Lake::with(|options| options.threads = NonZeroUsize::new(2));
    lake.run(TABLES);
    lake.run("SET tarn.result_cache = off");
    lake
}

fn gauge(lake: &Lake, name: &str) -> u64 {
    lake.engine.metrics().lines().find_map(|line| line.strip_prefix(&format!("tarn_{name} "))?.parse().ok()).unwrap()
}

/// The same with a limit as without, and refused where nothing can be spilled.
fn spill_alike(memory: &str, queries: &[String]) {
    let mut lake = lake();
    let mut diskless = Lake::open(lake.folder.clone(), |options| {
        (options.spill_limit, options.threads) = (Some(1), NonZeroUsize::new(2))
    });
    for query in queries {
        let (expected, limited) = (lake.run(query), format!("SET tarn.max_memory = '{memory}'; {query}; "));
        assert_eq!(lake.run(&limited), expected, "{query}");
        diskless.fails(&limited, "53100", "--spill-limit");
        lake.run("RESET tarn.max_memory");
    }
}

#[test]
fn joins_of_every_kind_spill() {
    let pairs = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"].into_iter().flat_map(|kind| {
        ["a.k = b.k", "a.s = b.s AND a.n % 3 <> b.n % 2", "a.k + 1 = b.k + 1 AND a.n > 50000"].map(|on| {
            format!("SELECT count(*), count(a.n), count(b.n), sum(a.n - b.n), max(a.s || b.s), sum(a.x) FROM a {kind} b ON {on}")
        })
    });
    let asked = ["", "NOT"].into_iter().flat_map(|not| {
        [("a", "b"), ("b", "a")].map(|(outer, inner)| {
            format!("SELECT count(*), sum(n) FROM {outer} WHERE {not} EXISTS (SELECT FROM {inner} WHERE a.k = b.k AND a.n + b.n > 50000 AND a.s <> b.s)")
        })
    });
    let more = [
        "SELECT count(*), sum(n) FROM a WHERE s || k NOT IN (SELECT s || n FROM b)",
        "SELECT s IN (SELECT nullif(s, 'a longer text 9') FROM b), count(*) FROM a GROUP BY 1 ORDER BY 1",
        "SELECT count(*), max(a.s) FROM a JOIN b ON ARRAY[a.s] = ARRAY[b.s]",
        "SELECT count(*), sum(k) FROM (SELECT k, s FROM a EXCEPT SELECT k - 5, s FROM b) t",
        "SELECT count(*), max(a.s || b.s || c.s) FROM a JOIN b ON a.k = b.k LEFT JOIN a c ON c.n = b.n",
        "SELECT count(*), count(a.n), count(b.n), max(a.s || b.s) FROM a FULL JOIN b ON b.k BETWEEN a.n + 900 AND a.n + 901",
    ];
    spill_alike("600kB", &Vec::from_iter(pairs.chain(asked).chain(more.map(String::from))));
}

#[test]
fn the_set_of_an_in_spills_wherever_it_stands() {
    let texts = "(SELECT s FROM b WHERE n % 3 = 0 UNION ALL SELECT s || n % 2 FROM a)";
    let queries = [
        format!(
            "SELECT count(*), sum(n) FROM a WHERE CASE WHEN n > 9 THEN 'a longer text ' || 90000 / n IN {texts} END"
        ),
        format!("SELECT n, s IN {texts} FROM (SELECT n, s FROM a ORDER BY n LIMIT 5000) t"),
        "SELECT n, k IN (SELECT k * 2 FROM b) FROM (SELECT n, k FROM a ORDER BY n LIMIT 5000) t".into(),
        "SELECT count(*), sum(n) FROM a WHERE x NOT IN (SELECT n / 8.0::float8 FROM b WHERE random() < 2)".into(),
        "SELECT n FROM a WHERE n < 99 ORDER BY ARRAY[n, 1] IN (SELECT ARRAY[n, n % 2] FROM b), n".into(),
    ];
    spill_alike("600kB", &queries);
}

#[test]
fn the_distinct_values_of_one_group_spill() {
    let queries = [
        "SELECT sum(DISTINCT k * 1000003::bigint) FROM b",
        "SELECT n % 2, avg(DISTINCT n * 7919.5), sum(DISTINCT k) FILTER (WHERE n > 9), max(s) FROM b GROUP BY 1 ORDER BY 1",
        "SELECT count(*) FROM b HAVING sum(DISTINCT n * 65537::float8) > 0",
        "SELECT count(DISTINCT s), count(DISTINCT k) FROM b GROUP BY ARRAY[n % 2] ORDER BY 1, 2",
    ];
    spill_alike("600kB", &queries.map(String::from));
}

#[test]
fn a_partition_may_have_more_rows_than_there_are_bytes() {
    let mut lake = lake();
    let ranked =
        "SELECT dense_rank() OVER w AS r, count(nullif(n % 5, 0)) OVER w AS c FROM generate_series(1, 600000) n
                  WINDOW w AS (ORDER BY n / 3)";
    let query = format!("SELECT sum(r), sum(c) FROM ({ranked}) t");
    assert_eq!(lake.run(&query), lake.run(&format!("SET tarn.max_memory = '400kB'; {query}")));
}

#[test]
fn aggregates_spill() {
    let groups = [
        "SELECT k AS key, count(*) AS n, min(n) AS least FROM b GROUP BY k",
        "SELECT s AS key, sum(n) AS n, max(x) AS least FROM a GROUP BY s",
        "SELECT k || s AS key, count(DISTINCT n % 5) AS n, min(k) AS least FROM a GROUP BY k, s",
        "SELECT n * 1000003::bigint % 99991 * 7919 AS key, avg(n) AS n, max(s) AS least FROM b GROUP BY 1",
    ];
    let collecting = [
        "SELECT k AS key, count(DISTINCT s) AS n, string_agg(s, ',' ORDER BY n DESC) AS least FROM b GROUP BY k",
        "SELECT n % 9000 AS key, sum(DISTINCT k) AS n, string_agg(DISTINCT s, ',') AS least FROM b GROUP BY 1",
    ];
    let total = |sql| format!("SELECT count(*), max(key), sum(n), max(n), count(least), max(least) FROM ({sql}) t");
    spill_alike("1MB", &groups.map(total));
    spill_alike("3MB", &collecting.map(total));
}

#[test]
fn sorts_windows_and_shared_results_spill() {
    let queries = [
        "SELECT s, n FROM b ORDER BY s DESC, n OFFSET 69990",
        "SELECT sum(r * (n % 7)), max(s) FROM (SELECT n, s, row_number() OVER (PARTITION BY k ORDER BY s, n) AS r FROM a) t",
        "SELECT sum(t - n), max(s) FROM (SELECT n, s, sum(n) OVER (PARTITION BY k) AS t FROM a) t",
        "SELECT sum(q * n), max(s) FROM (SELECT n, s, ntile(4) OVER (PARTITION BY k = 7 ORDER BY n) AS q FROM a) t",
        "SELECT sum(c), max(s) FROM (SELECT s, count(*) FILTER (WHERE n % 3 = 0) OVER (PARTITION BY n % 50) AS c FROM a) t",
        "SELECT max(c), max(w) FROM (SELECT w, sum(n) FILTER (WHERE k = 7) OVER () AS c FROM (SELECT *, repeat(s, 5) AS w FROM a) a) t",
        "SELECT count(*), sum(c) FROM (SELECT count(*) AS c FROM a GROUP BY ROLLUP (s, n)) t",
        "SELECT count(*), sum(c) FROM (SELECT count(DISTINCT k) AS c FROM a GROUP BY ROLLUP (s, n)) t",
        "WITH w AS MATERIALIZED (SELECT n, s, s || s AS t FROM b) SELECT (SELECT max(s || t) FROM w), (SELECT sum(n) FROM w)",
    ];
    spill_alike("4MB", &queries.map(String::from));
}

#[test]
fn recursions_and_returned_rows_spill() {
    let recursion = |union, step| {
        let rounds = format!("WITH RECURSIVE r AS (SELECT n, s FROM b {union} {step})");
        format!("{rounds} SELECT count(*), sum(n), max(s) FROM r")
    };
    let queries = [
        recursion("UNION ALL", "SELECT n + 50000, s || '!' FROM r WHERE n < 100000"),
        recursion("UNION ALL", "SELECT DISTINCT n + 50000, s FROM r WHERE n < 100000"),
        recursion("UNION", "SELECT n / 2, 'a longer text ' || n / 4 * 2 FROM r"),
    ];
    spill_alike("2MB", &queries);

    let mut lake = lake();
    lake.run("CREATE TABLE c (n int); SET tarn.max_memory = '2MB'");
    let returned = lake.run("INSERT INTO c SELECT n FROM b RETURNING lpad(n::text, 200)");
    assert!(returned.iter().map(|row| row.trim().parse::<i32>().unwrap()).eq(1..=70000));
}

#[test]
fn a_sort_of_many_runs_keeps_every_row_in_order() {
    let mut lake = lake();
    let numbers = "FROM generate_series(0, 300006) n ORDER BY n::bigint * 7919 % 300007 DESC";
    lake.run("SET tarn.max_memory = '100kB'");
    for (limit, last) in [("", 0), ("LIMIT 70000", 230_007)] {
        let rows = lake.run(&format!("SELECT n::bigint * 7919 % 300007 {numbers} {limit}"));
        assert!(rows.into_iter().eq((last..300_007).rev().map(|n| n.to_string())), "{limit}");
    }
}

#[test]
fn wide_rows_sort_in_less_memory_than_they_take() {
    let mut lake = Lake::with(|options| options.threads = NonZeroUsize::new(2));
    lake.run(
        "CREATE TABLE w WITH ('write.parquet.row-group-limit' = 100) AS
         SELECT n, repeat(lpad((3001 - n)::text, 8, '0'), 1000) AS t FROM generate_series(1, 3000) n;
         SET tarn.max_memory = '12MB'",
    );
    let numbered = "SELECT n, row_number() OVER (ORDER BY t) AS place FROM w";
    assert_eq!(lake.value(&format!("SELECT count(*) FROM ({numbered}) t WHERE n + place = 3001")), "3000");
    assert_eq!(lake.value("SELECT min(n), count(t) FROM (SELECT * FROM w ORDER BY t LIMIT 2500) t"), "501 2500");
}

#[test]
fn a_cancelled_window_ends_and_frees_its_memory() {
    let mut lake = Lake::new();
    let frames = "array_agg(n) OVER (ORDER BY n ROWS BETWEEN 500000 PRECEDING AND UNBOUNDED FOLLOWING)";
    let sql =
        format!("SELECT max(cardinality(own)) FROM (SELECT {frames} AS own FROM generate_series(1, 2000000) n) t");
    lake.fails(&format!("SET statement_timeout = '3s'; {sql}"), "57014", "timeout");
    assert!((0..3000).any(|_| (gauge(&lake, "memory_bytes") == 0, std::thread::sleep(Duration::from_millis(10))).0));
}

#[test]
fn a_moving_sum_of_floats_does_not_add_up_each_frame() {
    let sum = "sum(n::float8) OVER (ORDER BY n ROWS BETWEEN 500000 PRECEDING AND UNBOUNDED FOLLOWING)";
    let sql =
        format!("SELECT min(total), max(total) FROM (SELECT {sum} AS total FROM generate_series(1, 1000000) n) t");
    assert_eq!(Lake::new().value(&sql), "375000750000 500000500000");
}

#[test]
fn totals_of_whole_partitions_are_those_of_the_general_operators() {
    let mut lake = lake();
    lake.run("CREATE TABLE c AS SELECT n, nullif(n % 7, 3) AS k, nullif(n % 2, 0)::text AS t, s FROM b");
    for window in ["()", "(PARTITION BY k)", "(PARTITION BY t, k)"] {
        let totals = format!(
            "sum(n) FILTER (WHERE k > 1) OVER {window} AS total, max(s) OVER {window} AS last, count(t) OVER {window}"
        );
        let sql = format!("SELECT sum(total % n), min(last), sum(count), count(*) FROM (SELECT n, {totals} FROM c) t");
        assert!(lake.run(&format!("EXPLAIN {sql}")).concat().contains("Shared"), "{sql}");
        let ours = lake.run(&sql);
        assert_eq!(ours, lake.run(&format!("SET tarn.tuned_operators = off; {sql}")), "{sql}");
        lake.run("RESET tarn.tuned_operators");
    }
}

#[test]
fn sorts_and_windows_without_partitions_give_their_rows_in_order() {
    let mut lake = lake();
    let expected = Vec::from_iter((1..=70_000).rev().map(|n| format!("{n} {}", 70_001 - n)));
    for memory in ["1GB", "1MB"] {
        lake.run(&format!("SET tarn.max_memory = '{memory}'"));
        assert!(lake.run("SELECT n, 70001 - n FROM b ORDER BY length(s) DESC, s DESC") == expected);
        assert!(lake.run("SELECT n, count(*) OVER (ORDER BY n DESC) FROM b") == expected);
        assert!(lake.run("SELECT n, row_number() OVER () FROM generate_series(70000, 1, -1) n") == expected);
        let skipped = "SELECT n + 1, m - 1 FROM (SELECT n - 1 AS n, 70002 - n AS m FROM b ORDER BY n DESC OFFSET 5) t";
        assert!(lake.run(skipped) == expected[5..]);
        let unnested = "SELECT unnest(ARRAY[n]), 70001 - n FROM (SELECT n FROM b ORDER BY n DESC LIMIT 60000) t";
        assert!(lake.run(unnested) == expected[..60_000]);
    }
    assert_eq!(lake.run("SELECT row_number() OVER () FROM generate_series(1, 9000000000000) LIMIT 2"), ["1", "2"]);
}

#[test]
fn merge_and_optimize_spill() {
    let mut lake = lake();
    lake.run("CREATE TABLE c AS TABLE a");
    let merge = "USING b ON t.n = b.k WHEN MATCHED THEN UPDATE SET s = b.s WHEN NOT MATCHED THEN INSERT (n, s) VALUES (-b.n, b.s)";
    lake.run(&format!("MERGE INTO a t {merge}; SET tarn.max_memory = '1MB'; MERGE INTO c t {merge}"));
    lake.run("ALTER TABLE c SET (sorted_by = 's'); OPTIMIZE c; RESET tarn.max_memory");
    let [a, c] = ["a", "c"].map(|table| lake.run(&format!("SELECT * FROM {table} ORDER BY n")));
    assert!(a == c && a.len() > 70_000);
    let mut diskless = Lake::open(lake.folder.clone(), |options| options.spill_limit = Some(1));
    diskless.fails("SET tarn.max_memory = '1MB'; OPTIMIZE c ZORDER BY (n, k)", "53100", "--spill-limit");
}

#[test]
fn what_cannot_spill_fails_alone() {
    let mut lake = Lake::with(|options| options.memory_limit = Some(1 << 20));
    lake.fails("SELECT cardinality(array_agg(n)) FROM generate_series(1, 1000000) n", "53200", "--memory-limit");
    assert_eq!(
        lake.run("SELECT count(*) FROM generate_series(1, 100000) a JOIN generate_series(1, 100000) b ON a = b"),
        ["100000"]
    );
}

#[test]
fn spill_files_have_no_name_and_go_with_their_query() {
    let folder = tempfile::tempdir().unwrap();
    let mut lake = Lake::with(|options| {
        (options.memory_limit, options.spill_folder) = (Some(8 << 20), Some(folder.path().into()))
    });
    let watcher = lake.connect();
    let eventually =
        |is_so: &dyn Fn() -> bool| (0..3000).any(|_| (is_so(), std::thread::sleep(Duration::from_millis(10))).0);
    for work in ["ORDER BY -n", "GROUP BY n", "JOIN generate_series(1, 1000000000000) m ON m = n"] {
        let (canceller, sql) =
            (lake.session.canceller(), format!("SELECT n FROM generate_series(1, 1000000000000) n {work}"));
        let running = std::thread::spawn(move || (lake.try_run(&sql).unwrap_err(), lake));
        assert!(eventually(&|| gauge(&watcher, "spilled_bytes") > 0), "{work}");
        assert_eq!(files_under(folder.path()).len(), 0);
        canceller.cancel();
        let error;
        (error, lake) = running.join().unwrap();
        assert_eq!(error.state.code(), "57014", "{error}");
        assert!(eventually(&|| gauge(&watcher, "spilled_bytes") + gauge(&watcher, "memory_bytes") == 0), "{work}");
    }
}
