//! Folders of files as they land: their keys, their differing columns, and loading each once.

use crate::support::{Lake, files_under};

fn land(lake: &Lake, name: &str, contents: &str) {
    std::fs::create_dir_all(lake.folder.path().join(name).parent().unwrap()).unwrap();
    lake.write(name, contents);
}

#[test]
fn a_folder_gives_its_keys_and_its_files_names() {
    let mut lake = Lake::new();
    land(&lake, "raw/day=2025-01-31/at=a%2Fb/1.csv", "n,note\n1,x\n");
    land(&lake, "raw/day=2025-02-01/at=__HIVE_DEFAULT_PARTITION__/2.csv", "Note,extra,n\ny,5,2\n");
    land(&lake, "raw/_SUCCESS", "done");
    for files in ["raw", "raw/", "raw/**/*.csv", "raw/*/*/*.csv"] {
        let rows = lake.value(&format!("SELECT *, pg_typeof(day) FROM read_csv('{{}}/{files}')"));
        assert_eq!(rows, "1 x NULL 2025-01-31 a/b date, 2 y 5 2025-02-01 NULL date");
    }
    assert_eq!(lake.value("SELECT * FROM read_csv('{}/raw/day=2025-01-31')"), "1 x a/b");
    assert_eq!(
        lake.value("SELECT day FROM read_csv('{}/raw/day=2025-01-31', hive_partitioning => true)"),
        "2025-01-31"
    );
    assert_eq!(lake.value("SELECT * FROM read_csv('{}/raw', hive_partitioning => false)"), "1 x NULL, 2 y 5");
    assert_eq!(lake.value("SELECT right(filename, 5) FROM read_csv('{}/raw', filename => true)"), "1.csv, 2.csv");
    lake.fails("SELECT * FROM read_csv('{}/raw', filename => 'n')", "42701", "already");
    lake.fails("SELECT * FROM read_csv('{}/raw', union_by_name => false)", "22P04", "differ");
}

#[test]
fn parquet_files_are_matched_by_name_and_a_clash_fails_only_its_readers() {
    let mut lake = Lake::new();
    lake.run("COPY (SELECT 1 AS n, 'a' AS odd, 1.5::numeric(3,1) AS d) TO '{}/1.parquet'");
    lake.run("COPY (SELECT true AS late, 100.5::numeric(9,1) AS d, 2 AS odd, 5000000000 AS n) TO '{}/2.parquet'");
    let files = "read_parquet('{}/*.parquet', filename => true)";
    for _ in 0..2 {
        let rows = lake.value(&format!("SELECT n, d, late, right(filename, 9) FROM {files} WHERE n > 0 ORDER BY n"));
        assert_eq!(rows, "1 1.5 NULL 1.parquet, 5000000000 100.5 t 2.parquet");
    }
    lake.fails(&format!("SELECT * FROM {files}"), "0A000", "column \"odd\"");
    lake.fails(&format!("SELECT n FROM {files} WHERE odd IS NULL"), "0A000", "column \"odd\"");
}

#[test]
fn a_partitioned_export_comes_back_whole() {
    let mut lake = Lake::new();
    lake.run(
        "CREATE TABLE t AS SELECT n, date '2025-01-01' + n % 3 AS day,
             (ARRAY['a/b', '..', NULL, 'x=y %', '__HIVE_DEFAULT_PARTITION__'])[n % 5 + 1] AS tag FROM generate_series(1, 30000) n;
         CREATE TABLE u (n int, day date NOT NULL, tag text)",
    );
    let same = "SELECT count(*) FROM ((TABLE t EXCEPT ALL TABLE u) UNION ALL (TABLE u EXCEPT ALL TABLE t)) d";
    for (format, compression) in [("parquet", "zstd"), ("csv", "gzip"), ("json", "zstd")] {
        let options = format!("FORMAT {format}, PARTITION_BY (day, tag), COMPRESSION {compression}");
        let export = format!("COPY (SELECT * FROM t ORDER BY n DESC) TO '{{}}/{format}' ({options})");
        lake.run(&export);
        assert_eq!(files_under(&lake.folder.path().join(format)).len(), 15);
        lake.fails(&export, "22023", "not empty");
        assert_eq!(lake.value(&format!("TRUNCATE u; COPY u FROM '{{}}/{format}'; {same}")), "0");
    }
    assert_eq!(
        lake.value(&format!("TRUNCATE u; INSERT INTO u BY NAME SELECT * FROM read_json('{{}}/json'); {same}")),
        "0"
    );
    assert_eq!(lake.value("SELECT n FROM read_json('{}/json/day=2025-01-01/tag=a%2Fb') LIMIT 2"), "30000, 29985");
    let one_day = "SELECT sum(n) FROM read_parquet('{}/parquet') WHERE day = '2025-01-02'";
    assert_eq!(lake.value(one_day), lake.value("SELECT sum(n) FROM t WHERE day = '2025-01-02'"));
    assert!(lake.level("read", one_day).starts_with("files=5 "));
    lake.fails("COPY t TO '{}/warehouse' (FORMAT csv, PARTITION_BY (day))", "42501", "inside the warehouse");
    lake.fails("COPY t TO '{}/x' (PARTITION_BY (month))", "42703", "month");
    lake.fails("COPY t TO '{}/x.csv.gz' (COMPRESSION zstd)", "22023", "contradict");
}

#[test]
fn insert_by_name_takes_the_querys_names() {
    let mut lake = Lake::new();
    lake.run("CREATE TABLE t (a int, b text DEFAULT 'none', c int); INSERT INTO t BY NAME SELECT 3 AS \"C\", 1 AS a");
    assert_eq!(lake.value("TABLE t"), "1 none 3");
    lake.fails("INSERT INTO t BY NAME SELECT 1 AS d", "42703", "\"d\"");
    lake.fails("INSERT INTO t BY NAME SELECT 1 AS a, 2 AS a", "42701", "\"a\"");
    lake.fails("INSERT INTO t BY NAME VALUES (1)", "42601", "names");
}

#[test]
fn a_wildcard_tells_nothing_of_the_warehouse() {
    let mut lake = Lake::new();
    lake.run("CREATE TABLE secret AS SELECT 1 AS n; COPY (SELECT 2 AS n) TO '{}/own.parquet'");
    lake.run("ALTER ROLE tarn PASSWORD 'p'; CREATE ROLE loader IN ROLE pg_read_server_files; SET ROLE loader");
    for start in ["sec", "zzz"] {
        lake.fails(&format!("SELECT * FROM read_parquet('{{}}/*/public/{start}*/data/*')"), "58P01", "no file matches");
        lake.fails(
            &format!("SELECT * FROM read_parquet('{{}}/warehouse/public/{start}*/data/*')"),
            "42501",
            "warehouse",
        );
    }
    assert_eq!(lake.value("SELECT * FROM read_parquet('{}/**/*.parquet')"), "2");
}

#[test]
fn only_new_loads_each_file_once() {
    let mut lake = Lake::new();
    let load = "COPY t FROM '{}/raw/**/*.json' (ONLY_NEW)";
    let loaded = format!("{load}; SELECT n FROM t ORDER BY n");
    assert_eq!(lake.value(&format!("CREATE TABLE t (n int); {loaded}")), "");
    land(&lake, "raw/a/1.json", r#"{"n": 1}"#);
    assert_eq!(lake.value(&format!("BEGIN; {load}; ROLLBACK; {load}; {loaded}")), "1");

    land(&lake, "raw/a/1.json", r#"{"n": 111}"#);
    land(&lake, "raw/a/2.json", r#"{"n": 2}"#);
    land(&lake, "raw/b/3.json", r#"{"n": "three"}"#);
    lake.fails(load, "22P02", "3.json\", line 1");
    land(&lake, "raw/b/3.json", r#"{"n": 3}"#);
    let mut other = lake.reopen();
    other.run(&format!("BEGIN; {load}"));
    assert_eq!(lake.value(&loaded), "1, 2, 3");
    other.fails("COMMIT", "40001", "same folder");
    assert_eq!(other.value(&loaded), "1, 2, 3");
    assert_eq!(lake.value(&format!("TRUNCATE t; {loaded}")), "2, 3, 111");
}
