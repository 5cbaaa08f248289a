//! A file that is larger than its sample gives what a reading of every row would, wherever its odd value is.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::{Lake, seed};

/// With the padding, they make three pieces.
const ROWS: usize = 2500;

/// The rows or the error. Under a budget, no types are guessed.
fn assert_as_if_read_through(lake: &mut Lake, sql: &str, case: &str) {
    let mut outcome = |budget: &str| {
        lake.run(budget);
        lake.try_run(sql).map_err(|error| error.message)
    };
    let (expected, found) = (outcome("SET tarn.max_scan_bytes = '1GB'"), outcome("RESET tarn.max_scan_bytes"));
    assert!(found == expected, "{case}: {:.300} and not {:.300}", format!("{found:?}"), format!("{expected:?}"));
}

fn lines(random: &mut StdRng, odd: &str, usual: impl Fn(usize, &str) -> String) -> Vec<String> {
    let (padding, at) = ("p".repeat(500), random.random_range(ROWS / 2..ROWS));
    let line = |row| if row == at { odd.to_owned() } else { usual(row, &padding) };
    (0..ROWS).map(line).collect()
}

#[test]
fn an_odd_csv_line_is_never_misread() {
    let (mut lake, mut random) = (Lake::new(), StdRng::seed_from_u64(seed().unwrap_or(1)));
    let odd = [
        "7,1.5,2024-01-31,true,,x",
        "007,1.5,2024-01-31,true,,x",
        "7.5,1.5,2024-01-31,true,,x",
        " 7 ,1e3,2024-01-31,TRUE,,\"two\nlines\"",
        "99999999999999999999,1.5,2024-01-31,true,,x",
        "7,1234567890.123456789012,2024-01-31,true,,x",
        "7,\"1,5\",2024-01-31,true,,x",
        "7,1.5,2024-01-31 09:00,true,,x",
        "7,1.5,31/01/2024,true,,x",
        "7,1.5,2024-02-30,t,,x",
        "7,1.5,2024-01-31,true,42,x",
        "7,1.5,2024-01-31,true,word,5\" disk",
        "7,1.5,2024-01-31,true,,\"a \\\"b\\\"\"",
        "7,1.5,2024-01-31,true,,\"open",
        "7,1.5",
        ",,,,,",
        "",
    ];
    for odd in odd {
        let usual = |row: usize, padding: &str| {
            let note = if row.is_multiple_of(3) { format!("\"a,\n{padding}\"") } else { padding.to_owned() };
            format!("{row},-{row}.25,2024-01-{:02},false,,{note}", row % 28 + 1)
        };
        let end = *["\n", "\r\n"].choose(&mut random).unwrap();
        lake.write("a.csv", format!("n,x,day,ok,rare,note{end}{}{end}", lines(&mut random, odd, usual).join(end)));
        let sql = "SELECT n, x, day, ok, rare, pg_typeof(rare), left(note, 9) FROM '{}/a.csv'";
        assert_as_if_read_through(&mut lake, sql, odd);
    }
}

#[test]
fn an_odd_json_row_is_never_misread() {
    let (mut lake, mut random) = (Lake::new(), StdRng::seed_from_u64(seed().unwrap_or(1)));
    let odd = [
        r#"{"s": {"k": [1, 2]}, "n": 1, "n": 2, "note": "\u00e9\n\"", "x": -1.5E+2}"#,
        r#"{"n": 1.5}"#,
        r#"{"n": "12"}"#,
        r#"{"x": NaN}"#,
        r#"{"x": 1234567890.123456789012}"#,
        r#"{"late": 1}"#,
        r#"{"s": {"late": 1}}"#,
        r#"{"s": {"k": ["a"]}}"#,
        r#"{"s": 3}"#,
        r#"{"rare": 4}"#,
        r#"{"rare": "a", "note": [1], "ok": "true"}"#,
        r#"{"n": 01}"#,
        r#"{"n": 1,}"#,
        r#"{"n": 1"#,
        "3",
    ];
    for odd in odd {
        let usual = |row: usize, padding: &str| {
            format!(
                r#"{{"n": {row}, "x": {row}.5, "ok": true, "rare": null, "s": {{"k": [{row}]}}, "note": "{padding}"}}"#
            )
        };
        let layouts = [("", "\n", "\n"), ("[", ",", "]"), ("[\n  ", ",\n  ", "\n]\n"), ("[", ",\n", "")];
        let (start, between, end) = layouts.choose(&mut random).unwrap();
        lake.write("a.json", format!("{start}{}{end}", lines(&mut random, odd, usual).join(between)));
        assert_as_if_read_through(&mut lake, "SELECT * FROM '{}/a.json'", odd);
    }
}

#[test]
fn whatever_is_kept_has_the_types_of_the_whole_file() {
    let mut lake = Lake::new();
    lake.write("a.csv", format!("zip,note\n{}01234,x\n", format!("12345,{}\n", "p".repeat(500)).repeat(40_000)));
    lake.run("CREATE TABLE t AS SELECT * FROM '{}/a.csv' LIMIT 1");
    assert_eq!(lake.value("SELECT pg_typeof(zip) FROM t"), "text");
    lake.run("COPY (SELECT zip FROM '{}/a.csv' LIMIT 1) TO '{}/b.json'");
    assert_eq!(lake.value("SELECT pg_typeof(zip) FROM '{}/b.json'"), "text");
    assert_eq!(lake.value("SELECT pg_typeof(zip), count(*) FROM '{}/a.csv' GROUP BY 1"), "text 40001");
    // More rows than are held back.
    assert!(lake.run("SELECT * FROM '{}/a.csv'").pop().is_some_and(|last| last == "01234 x"));
    let query = format!("SELECT zip FROM '{}/a.csv' LIMIT 1", lake.folder.path().display());
    let statement = tarn_engine::Statement::parse(&query).unwrap().remove(0);
    let columns = lake.runtime.block_on(lake.session.describe(&statement, &[])).unwrap().columns.unwrap();
    assert_eq!(columns[0].ty, tarn_engine::SqlType::Text);
    lake.runtime.block_on(lake.session.execute(&statement.promising(&columns), &[])).map(drop).unwrap();
}

#[test]
fn a_file_past_the_sampled_ones_may_differ() {
    let mut lake = Lake::new();
    (0..12).for_each(|file| lake.write(&format!("{file:02}.csv"), format!("n,note\n{file},a\n")));
    for last in
        ["n,note\n5,b\n", "note;n\r\nb;5\r\n", "n\n5\n", "n,note,late\n5,b,c\n", "n,note\nfive,b\n", "a,b\nc,1\n", ""]
    {
        lake.write("99.csv", last);
        assert_as_if_read_through(&mut lake, "SELECT * FROM '{}/*.csv'", last);
    }
}
