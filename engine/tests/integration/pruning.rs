//! Pruning and the kernels never change an answer. Each random filter is also computed as a plain
//! value for every row, where nothing can be skipped, and the two must pick the same rows.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::{Lake, files_under};

struct Column {
    ty: &'static str,
    transforms: &'static [&'static str],
    values: &'static [&'static str],
}

const EXACT: &[&str] = &["identity(@)", "bucket(3, @)", "truncate(10, @)", "void(@)"];
const INSTANT: &[&str] = &["identity(@)", "bucket(3, @)", "year(@)", "month(@)", "day(@)", "hour(@)"];
const FLOATS: &[&str] = &["NaN", "0", "-0", "1.5", "-1.5", "0.1", "Infinity", "-Infinity", "1e30"];
const TIMES: &[&str] = &[
    "1969-12-31 23:59:59.999999",
    "1970-01-01 00:00:00",
    "1969-12-31 00:00:00",
    "1969-01-01 12:30:00",
    "1900-02-28 23:00:00",
    "1970-01-01 00:59:59",
    "2024-02-29 13:00:00",
    "2024-03-01 00:00:00",
];
/// The long ones differ only after the lengths at which Iceberg and Parquet cut their bounds.
const TEXTS: &[&str] = &[
    "",
    "a",
    "ab",
    "abc",
    "b",
    "华东",
    "华东区",
    "sixteen-characte",
    "sixteen-characters-1",
    "sixteen-characters-2",
    "a-prefix-that-runs-on-well-past-the-sixty-four-bytes-that-parquet-keeps-1",
    "a-prefix-that-runs-on-well-past-the-sixty-four-bytes-that-parquet-keeps-2",
    "sixteen-charact\u{10ffff}\u{10ffff}",
];

const COLUMNS: [Column; 14] = [
    Column {
        ty: "int",
        transforms: EXACT,
        values: &["-2147483648", "-2147483641", "-11", "-10", "-1", "0", "1", "9", "10", "2147483647"],
    },
    Column {
        ty: "bigint",
        transforms: EXACT,
        values: &["-9223372036854775808", "-20", "-1", "0", "19", "20", "4294967296", "9223372036854775807"],
    },
    Column {
        ty: "numeric(6,2)",
        transforms: EXACT,
        values: &["-9999.99", "-0.11", "-0.10", "-0.01", "0", "0.09", "0.10", "1.28", "9999.99"],
    },
    Column {
        ty: "numeric(30,2)",
        transforms: EXACT,
        values: &["-1e27", "-92233720368547758.08", "-1", "0", "1.28", "92233720368547758.07", "1e20", "1e27"],
    },
    Column { ty: "float8", transforms: &["identity(@)"], values: FLOATS },
    Column { ty: "real", transforms: &["identity(@)"], values: FLOATS },
    Column { ty: "text", transforms: &["identity(@)", "bucket(3, @)", "truncate(2, @)"], values: TEXTS },
    Column { ty: "date", transforms: INSTANT.split_at(5).0, values: TIMES },
    Column { ty: "timestamp", transforms: INSTANT, values: TIMES },
    Column { ty: "timestamptz", transforms: INSTANT, values: TIMES },
    Column { ty: "time", transforms: INSTANT.split_at(2).0, values: TIMES },
    Column { ty: "boolean", transforms: &["identity(@)"], values: &["true", "false"] },
    Column {
        ty: "bytea",
        transforms: &["identity(@)", "bucket(3, @)", "truncate(1, @)"],
        values: &["", "\\x00", "\\x7f01", "\\x80", "\\xffffffffffffffffffffffffffffffffff"],
    },
    Column {
        ty: "uuid",
        transforms: INSTANT.split_at(2).0,
        values: &["00000000-0000-0000-0000-000000000001", "f79c3e09-677c-4bbd-a479-3f349cb785e7"],
    },
];

fn literal(column: &Column, random: &mut StdRng) -> String {
    if random.random_ratio(1, 10) { "NULL".into() } else { format!("'{}'", column.values.choose(random).unwrap()) }
}

/// A filter on `a` and `b`, which both have `column`'s type.
fn filter(column: &Column, random: &mut StdRng, depth: u32) -> String {
    let (name, not) = (["a", "a", "b"].choose(random).unwrap(), ["", "NOT"].choose(random).unwrap());
    let operator = ["=", "<>", "<", "<=", ">", ">="].choose(random).unwrap();
    let [x, y, z, w] = [(); 4].map(|()| literal(column, random));
    match random.random_range(0..if depth == 0 { 9 } else { 13 }) {
        0 => format!("{name} IS {not} NULL"),
        1 => format!("{name} {not} IN ({x}, {y}, {z}, {w})"),
        2 => format!("{name} {not} BETWEEN {x} AND {y}"),
        3 => format!("a {operator} b"),
        4 if column.ty == "text" => format!("{name} {not} LIKE {x} || '%'"),
        4 if column.transforms == EXACT || column.values == FLOATS => {
            format!("{name} {operator} {}", ["0.1", "-0.105", "9.5", "3e9"].choose(random).unwrap())
        }
        4 if column.values == TIMES && column.ty != "time" => format!("{name} {operator} {x}::timestamp"),
        5 => format!("{name} IS {not} DISTINCT FROM {x}"),
        ..9 => format!("{name} {operator} {x}"),
        _ => format!(
            "{not} ({} {} {})",
            filter(column, random, depth - 1),
            ["AND", "OR"].choose(random).unwrap(),
            filter(column, random, depth - 1)
        ),
    }
}

/// Several commits of several files, row groups and pages, with runs of equal values in them.
fn create(lake: &mut Lake, column: &Column, transform: &str, random: &mut StdRng) {
    let (ty, partitioning) = (column.ty, transform.replace('@', "a"));
    let order = ["", "sorted_by = 'b',"].choose(random).unwrap();
    lake.run(&format!(
        "DROP TABLE IF EXISTS t;
         CREATE TABLE t (id int, a {ty}, b {ty}) PARTITIONED BY ({partitioning}) WITH ({order}
             'write.parquet.row-group-limit' = 200, 'write.parquet.page-row-limit' = 20,
             'write.parquet.bloom-filter-enabled.column.b' = {})",
        random.random::<bool>()
    ));
    for commit in 0..3 {
        let runs = (0..[2, 8, 12][commit]).map(|run| {
            format!(
                "({run}, {}::{ty}, {}::{ty}, {})",
                literal(column, random),
                literal(column, random),
                random.random_range(1..150)
            )
        });
        let runs = runs.collect::<Vec<_>>().join(", ");
        lake.run(&format!("INSERT INTO t SELECT {commit} * 100000 + run * 1000 + n, a, b FROM (VALUES {runs}) v(run, a, b, length), generate_series(1, length) n"));
    }
}

#[test]
fn pruning_never_changes_an_answer() {
    let seed = crate::support::seed().unwrap_or(20_261_225);
    let (mut random, mut lake) = (StdRng::seed_from_u64(seed), Lake::new());
    let levels = ["manifests:", "files:", "row groups:", "pages:"];
    let mut has_skipped = [false; 4];
    for column in &COLUMNS {
        for transform in column.transforms {
            create(&mut lake, column, transform, &mut random);
            for round in 0..10 {
                let filter = filter(column, &mut random, 2);
                let verdicts = lake.run(&format!("SELECT id, ({filter}) IS TRUE FROM t"));
                let expected: Vec<_> = verdicts.iter().filter_map(|row| row.strip_suffix(" t")).collect();
                let query = format!("SELECT id FROM t WHERE {filter}");
                assert!(lake.run(&query) == expected, "seed {seed}, {} by {transform}: {filter}", column.ty);
                for line in if round < 2 { lake.run(&format!("EXPLAIN ANALYZE {query}")) } else { Vec::new() } {
                    levels
                        .iter()
                        .zip(&mut has_skipped)
                        .for_each(|(level, seen)| *seen |= line.contains(level) && !line.contains("skipped=0"));
                }
            }
        }
    }
    assert_eq!(has_skipped, [true; 4], "every level should have pruned something");
}

#[test]
fn a_first_look_at_part_of_a_manifest_misses_no_row() {
    let mut lake = Lake::new();
    let wide = (0..12).map(|column| format!(", md5(n::text) AS c{column}")).collect::<String>();
    lake.run(&format!(
        "CREATE TABLE t PARTITIONED BY (k) AS SELECT nullif(n, 150) AS k {wide} FROM generate_series(1, 300) n"
    ));
    let has_index = |file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("tarn.block-partitions");
    assert!(files_under(lake.folder.path()).into_iter().any(has_index));
    for filter in ["k = 1", "k = 151", "k = 300", "k = 150", "k IS NULL", "k IN (2, 299)", "k > 240", "k <> 7"] {
        let rows = "SELECT count(*), sum(k), max(c3) FROM t WHERE";
        let expected = lake.run(&format!("SET tarn.pruning = off; {rows} {filter}"));
        assert_eq!(lake.reopen().run(&format!("{rows} {filter}")), expected, "{filter}");
    }
}
