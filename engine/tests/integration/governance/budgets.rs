//! Limits, their ceilings, and the queues of workloads.

use std::time::Duration;

use super::{denied, fails, governed_with, last, log_in, refused};
use crate::support::Lake;

const OVER_BUDGET: &str = "53400";
const YEAR: &str = "SELECT max(note) FROM event";
const DECEMBER: &str = "SELECT max(note) FROM event WHERE day >= '2025-12-01'";

/// A year of events in twelve files, and three workloads that run one query at a time.
fn events() -> Lake {
    let mut lake = governed_with(|options| {
        for (name, queue) in [("no_queue", 0), ("queue", 4), ("small", 4)] {
            let workload = options.workloads.entry(name.into()).or_default();
            (workload.concurrency, workload.queue) = (1, queue);
            workload.max_scan_bytes = (name == "small").then_some(1024);
        }
        options.workloads.entry("quick".into()).or_default().latency = Some(Duration::from_millis(200));
        options.workloads.entry("low".into()).or_default().is_low_priority = true;
    });
    lake.run(
        "CREATE TABLE event PARTITIONED BY (month(day)) WITH (sorted_by = 'id') AS
         SELECT n AS id, date '2025-01-01' + n % 365 AS day, md5(n::text) AS note FROM generate_series(1, 3650) n;
         GRANT ALL ON event TO agent;
         SET tarn.result_cache = off",
    );
    lake
}

#[track_caller]
fn bytes(lake: &mut Lake, sql: &str) -> u64 {
    lake.run(sql);
    last(lake, "bytes_scanned").parse().unwrap()
}

fn in_workload(lake: &Lake, workload: &str) -> Lake {
    let mut own = lake.connect();
    own.run(&format!("SET tarn.result_cache = off; SET tarn.workload = '{workload}'"));
    own
}

/// A connection whose open cursor keeps a place in the workload.
fn occupy(lake: &Lake, workload: &str) -> Lake {
    let mut own = in_workload(lake, workload);
    own.run("BEGIN; DECLARE c CURSOR FOR SELECT id FROM event, generate_series(1, 1000); FETCH 1 FROM c");
    own
}

#[test]
fn a_scan_over_the_budget_is_refused_before_it_runs() {
    let mut lake = events();
    let size = bytes(&mut lake, YEAR);
    assert_eq!(bytes(&mut lake, YEAR), size, "cached columns count the same");
    lake.run(&format!("SET tarn.max_scan_bytes = {size}; {YEAR}; SET tarn.max_scan_bytes = {}", size - 1));
    let error = fails(&mut lake, YEAR, OVER_BUDGET);
    assert!([size, size - 1].iter().all(|figure| error.message.contains(&figure.to_string())), "{error:?}");
    assert!(error.hint.as_ref().is_some_and(|hint| hint.contains("event") && hint.contains("day")), "{error:?}");
    assert_eq!(last(&mut lake, "state, error_code, coalesce(bytes_scanned, 0)"), "rejected COST_BUDGET_EXCEEDED 0");
    fails(&mut lake, "SELECT max(note), sum(1 / (id - id)) FROM event", OVER_BUDGET);
    assert_eq!(lake.run(&format!("SET tarn.max_scan_bytes = 0; {YEAR}")).len(), 1);
}

#[test]
fn only_what_is_left_after_pruning_counts() {
    let mut lake = events();
    let size = bytes(&mut lake, YEAR);
    lake.run(&format!("CREATE VIEW v AS SELECT * FROM event; SET tarn.max_scan_bytes = {}", size / 2));
    for sql in [
        DECEMBER,
        "SELECT max(day) FROM event",
        "SELECT note FROM event LIMIT 1",
        "SELECT max(note) FROM v WHERE day >= '2025-12-01'",
        "SELECT max(note) FROM event WHERE day >= (SELECT max(day) FROM event)",
    ] {
        assert!(bytes(&mut lake, sql) <= size / 2, "{sql}");
    }
    for sql in [
        "SELECT max(note) FROM v",
        "SELECT note FROM event WHERE note LIKE '%x' LIMIT 1",
        "SELECT 1 WHERE 'x' > (SELECT max(note) FROM event)",
        "CREATE TABLE copied AS SELECT note FROM event",
        "COPY event TO '{}/out.csv'",
        "EXPLAIN ANALYZE SELECT max(note) FROM event",
    ] {
        fails(&mut lake, sql, OVER_BUDGET);
    }
    lake.run(&format!("SET tarn.max_scan_bytes = {size}"));
    fails(&mut lake, &format!("{YEAR} UNION ALL SELECT min(note) FROM event WHERE id > 1"), OVER_BUDGET);
}

#[test]
fn a_dry_run_gives_the_bytes_and_the_limit() {
    let mut lake = events();
    lake.run("SET tarn.max_scan_bytes = 1000");
    let plans = [YEAR, DECEMBER].map(|sql| lake.value(&format!("EXPLAIN (COST) {sql}")));
    lake.run("RESET tarn.max_scan_bytes");
    for (sql, plan) in [YEAR, DECEMBER].into_iter().zip(plans) {
        let size = bytes(&mut lake, sql).to_string();
        assert!(["event", "1000", size.as_str()].iter().all(|part| plan.contains(part)), "{size}: {plan}");
    }
}

#[test]
fn the_budget_also_stops_what_cannot_be_estimated() {
    let mut lake = events();
    lake.write("large.csv", format!("n\n{}", "1234567\n".repeat(10_000)));
    lake.run("SET tarn.max_scan_bytes = '50kB'");
    for sql in [
        "SELECT sum(n) FROM read_csv('{}/large.csv')",
        "SELECT max(note) FROM table_changes('event', NULL)",
        "UPDATE event SET id = 0 WHERE id % 10 = 0",
    ] {
        fails(&mut lake, sql, OVER_BUDGET);
    }
    assert_eq!(lake.value("SELECT min(id) FROM event"), "1");
}

#[test]
fn too_many_rows_is_an_error_and_not_a_cut() {
    let mut lake = events();
    lake.run("RESET tarn.result_cache; SELECT id FROM event WHERE id <= 11; SET tarn.max_result_rows = 10");
    assert_eq!(lake.run("SELECT id FROM event WHERE id <= 10").len(), 10);
    for sql in [
        "SELECT id FROM event WHERE id <= 11",
        "COPY event TO '{}/out.csv'",
        "DELETE FROM event WHERE id <= 11 RETURNING id",
    ] {
        fails(&mut lake, sql, OVER_BUDGET);
    }
    assert!(!lake.folder.path().join("out.csv").exists());
    fails(&mut lake, "BEGIN; DECLARE c CURSOR FOR SELECT id FROM event; FETCH 6 FROM c; FETCH 6 FROM c", OVER_BUDGET);
    assert_eq!(lake.value("ROLLBACK; CREATE TABLE t AS SELECT id FROM event; SELECT count(*) FROM t"), "3650");
}

#[test]
fn memory_and_time_are_limited_for_each_statement() {
    let mut lake = events();
    let array = |rows: u32| format!("SELECT cardinality(array_agg(n)) FROM generate_series(1, {rows}) n");
    lake.run("SET tarn.max_memory = '1MB'");
    fails(&mut lake, &array(1_000_000), "53200");
    assert_eq!(lake.value(&array(10)), "10");
    for setting in ["statement_timeout", "tarn.latency_budget"] {
        fails(&mut lake, &format!("SET {setting} = '100ms'; SELECT pg_sleep(1000)"), "57014");
        lake.run("RESET ALL");
    }
    let states = "SELECT state, error_code FROM system.queries WHERE sql LIKE 'SELECT pg_sleep%'";
    assert_eq!(lake.run(states), ["timed_out QUERY_TIMEOUT"; 2]);
}

#[test]
fn a_cursor_does_not_work_on_past_the_timeout() {
    let mut lake = events();
    lake.run("SET statement_timeout = '500ms'; DECLARE c CURSOR WITH HOLD FOR SELECT pg_sleep(1000); RESET ALL");
    fails(&mut lake, "FETCH c", "57014");
}

#[test]
fn a_ceiling_can_be_lowered_and_never_lifted() {
    let mut lake = events();
    lake.run("CREATE ROLE team; GRANT team TO agent");
    for (name, ceiling, lower, higher) in [
        ("tarn.max_scan_bytes", "2MB", "1MB", "3MB"),
        ("tarn.max_result_rows", "20", "10", "30"),
        ("tarn.max_memory", "200MB", "100MB", "300MB"),
        ("statement_timeout", "2min", "1min", "3min"),
        ("tarn.latency_budget", "2min", "1min", "3min"),
    ] {
        lake.run(&format!("ALTER ROLE team SET {name} = '{ceiling}'"));
        let (mut agent, show) = (log_in(&lake, "agent"), format!("SHOW {name}"));
        let shown = agent.value(&show);
        assert_eq!(lake.value(&format!("SET {name} = '{ceiling}'; {show}")), shown);
        for value in [higher, "0"] {
            denied(&mut agent, &format!("SET {name} = '{value}'"));
            denied(&mut agent, &format!("SELECT set_config('{name}', '{value}', false)"));
            denied(&mut agent, &format!("BEGIN; SET LOCAL {name} = '{value}'"));
            agent.run("ROLLBACK");
            denied(&mut agent, &format!("ALTER ROLE agent SET {name} = '{value}'"));
            assert_eq!(agent.session.set_default(name, value).unwrap_err().state.code(), "42501");
        }
        denied(&mut agent, &format!("ALTER ROLE team RESET {name}"));
        for reset in
            [format!("RESET {name}"), format!("SET {name} = DEFAULT"), "RESET ALL".into(), "DISCARD ALL".into()]
        {
            assert_ne!(agent.value(&format!("SET {name} = '{lower}'; {show}")), shown);
            assert_eq!(agent.value(&format!("{reset}; {show}")), shown, "{reset}");
        }
        lake.run(&format!("RESET ALL; ALTER ROLE team RESET {name}"));
        agent.run(&format!("SET {name} = '{higher}'"));
    }
}

#[test]
fn the_lowest_ceiling_holds_at_once_and_under_set_role() {
    let mut lake = events();
    lake.run("GRANT other TO agent; GRANT SELECT ON event TO other; ALTER ROLE other SET tarn.max_scan_bytes = '1GB'");
    let mut agent = log_in(&lake, "agent");
    agent.run(&format!("SET tarn.result_cache = off; SET tarn.max_scan_bytes = '500MB'; {YEAR}"));
    lake.run("ALTER ROLE agent SET tarn.max_scan_bytes = '50kB'");
    fails(&mut agent, YEAR, OVER_BUDGET);
    fails(&mut agent, &format!("SET ROLE other; {YEAR}"), OVER_BUDGET);
    assert_eq!(agent.value(DECEMBER), lake.value(DECEMBER));
}

#[test]
fn a_read_only_role_cannot_write() {
    let mut lake = events();
    lake.run("GRANT CREATE ON SCHEMA public TO agent; ALTER ROLE agent SET tarn.read_only = on");
    let mut agent = log_in(&lake, "agent");
    for sql in ["INSERT INTO event (id) VALUES (0)", "DELETE FROM event", "TRUNCATE event", "CREATE TABLE t (n int)"] {
        fails(&mut agent, sql, "25006");
    }
    denied(&mut agent, "SET tarn.read_only = off");
    refused(&mut agent, "BEGIN READ WRITE; DELETE FROM event");
    assert_eq!(agent.value("ROLLBACK; SELECT count(*) FROM event"), "3650");
}

#[test]
fn a_workload_brings_its_budgets_and_a_role_cannot_leave_its_own() {
    let mut lake = events();
    let shipped =
        ["realtime_bi", "event_analytics", "federated_query", "local_analytics", "platform", "cloud_warehouse"];
    for name in shipped.into_iter().chain(["low"]) {
        let mut own = in_workload(&lake, name);
        assert_eq!(own.value("SELECT min(id) FROM event"), "1");
        assert_eq!(last(&mut own, "workload"), name);
    }
    assert!(refused(&mut lake, "SET tarn.workload = 'nothing'").message.contains("nothing"));
    fails(&mut in_workload(&lake, "quick"), "SELECT pg_sleep(1000)", "57014");
    fails(&mut in_workload(&lake, "small"), &format!("SET tarn.max_scan_bytes = '1GB'; {YEAR}"), OVER_BUDGET);

    lake.run("ALTER ROLE agent SET tarn.workload = 'small'");
    let mut agent = log_in(&lake, "agent");
    denied(&mut agent, "SET tarn.workload = 'platform'");
    fails(&mut agent, &format!("RESET tarn.workload; {YEAR}"), OVER_BUDGET);
}

#[test]
fn a_full_queue_refuses_at_once_and_holds_up_no_other_workload() {
    let mut lake = events();
    let (mut holder, mut second) = (occupy(&lake, "no_queue"), in_workload(&lake, "no_queue"));
    fails(&mut second, YEAR, "58000");
    let refusals =
        "SELECT state, error_code FROM system.queries WHERE workload = 'no_queue' AND sql LIKE 'SELECT max%'";
    assert_eq!(lake.value(refusals), "rejected ENGINE_UNAVAILABLE");
    assert_eq!(in_workload(&lake, "queue").value(YEAR), lake.value(YEAR));
    holder.run("COMMIT");
    assert_eq!(second.value(YEAR), lake.value(YEAR));
}

#[test]
fn a_query_waits_for_a_place_and_the_wait_counts_against_its_deadline() {
    let mut lake = events();
    let (mut holder, mut second) = (occupy(&lake, "queue"), in_workload(&lake, "queue"));
    fails(&mut second, &format!("SET tarn.latency_budget = '500ms'; {DECEMBER}"), "57014");
    let waiter = std::thread::spawn(move || second.value(&format!("RESET tarn.latency_budget; {YEAR}")));
    let waiting =
        format!("SELECT count(*) FROM system.queries WHERE sql = '{YEAR}' AND state IN ('submitted', 'planned')");
    assert!((0..1000).any(|_| lake.value(&format!("SELECT pg_sleep(0.02); {waiting}")) == "1"));
    assert!(!waiter.is_finished());
    holder.run("COMMIT");
    let answer = waiter.join().unwrap();
    assert_eq!(lake.value(&format!("SELECT state FROM system.queries WHERE sql = '{YEAR}'")), "succeeded");
    assert_eq!(answer, lake.value(YEAR));
}

#[test]
fn a_query_that_the_queue_makes_hopeless_is_refused() {
    let lake = events();
    let mut second = in_workload(&lake, "queue");
    second.run("SELECT pg_sleep(2), count(*) FROM event");
    let _holder = occupy(&lake, "queue");
    fails(&mut second, &format!("SET tarn.latency_budget = '400ms'; {YEAR}"), "58000");
}
