//! `read_csv`, `read_json` and `read_parquet`.

use crate::support::Lake;

#[test]
fn csv_types_lose_nothing() {
    let mut lake = Lake::new();
    let rows = "id,zip,price,long,day,at,ok,note\n1,01234,1.5,12345678901234567.89,2024-01-31,2024-01-31T09:15:00+01:00,true,\"a,\"\"b\"\"\"\n2,99999,2,1,,,FALSE,\n";
    for text in [rows.to_owned(), format!("\u{feff}{}", rows.replace('\n', "\r\n"))] {
        lake.write("a.csv", text);
        let expected = [
            "1 01234 1.5 12345678901234567.89 2024-01-31 2024-01-31 08:15:00+00 t a,\"b\"",
            "2 99999 2 1 NULL NULL f NULL",
        ];
        assert_eq!(lake.run("SELECT id, zip, price, long, day, at, ok, note FROM '{}/a.csv'"), expected);
    }
    let types = "SELECT pg_typeof(id), pg_typeof(zip), pg_typeof(price), pg_typeof(long), pg_typeof(day) FROM read_csv('{}/a.csv') LIMIT 1";
    assert_eq!(lake.run(types), ["bigint text double precision numeric date"]);
}

#[test]
fn a_late_value_decides_a_csv_type() {
    let mut lake = Lake::new();
    lake.write("a.csv", format!("n\n{}n/a\n", "1\n".repeat(20_000)));
    assert_eq!(lake.run("SELECT count(*), max(n) FROM read_csv('{}/a.csv')"), ["20001 n/a"]);
    assert_eq!(lake.run("SELECT sum(n) FROM read_csv('{}/a.csv', nullstr => 'n/a')"), ["20000"]);
}

#[test]
fn csv_options_are_honoured_or_refused() {
    let mut lake = Lake::new();
    lake.write("a.csv", "A title\n1;x\n2;y");
    assert_eq!(
        lake.run("SELECT column2 FROM read_csv('{}/a.csv', skip => 1, header = false) WHERE column1 = 2"),
        ["y"]
    );
    lake.fails("SELECT * FROM read_csv('{}/a.csv', ignore_errors => true)", "0A000", "ignore_errors");
}

#[test]
fn csv_tells_null_from_the_empty_string() {
    let mut lake = Lake::new();
    lake.write("a.csv", "x\na\n\n\"\"\n\"two\nlines\"\n");
    assert_eq!(lake.run("SELECT x FROM '{}/a.csv'"), ["a", "NULL", "", "two\nlines"]);
    lake.write("b.csv", "\"n\",\"s\"\r\r\"\",\"\"\r\"1\",5\" pipe\r");
    assert_eq!(lake.run("SELECT n + 1, s FROM '{}/b.csv'"), ["NULL ", "2 5\" pipe"]);
}

#[test]
fn json_nests() {
    let mut lake = Lake::new();
    let rows = [
        r#"{"id": 1, "tags": ["a"], "at": {"x": 1.5}, "mixed": 1}"#,
        r#"{"id": 2, "mixed": [true], "late": 18446744073709551615}"#,
    ];
    for text in [rows.join("\n"), format!("[{}]", rows.join(","))] {
        lake.write("a.json", text);
        let expected = ["1 {a} 1.5 1 NULL", "2 NULL NULL [true] 18446744073709551615"];
        assert_eq!(lake.run("DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT * FROM read_json('{}/a.json'); SELECT id, tags, at.x, mixed, late FROM t"), expected);
    }
}

#[test]
fn parquet_is_read_by_pattern_and_afresh_when_overwritten() {
    let mut lake = Lake::new();
    for n in [1, 2] {
        lake.run(&format!("CREATE TABLE t{n} AS SELECT {n} AS n, array['x'] AS tags"));
        let file = lake.data_files().pop().unwrap();
        std::fs::copy(&file, lake.folder.path().join("latest.parquet")).unwrap();
        assert_eq!(lake.run("SELECT * FROM '{}/latest.parquet'"), [format!("{n} {{x}}")]);
    }
    assert_eq!(lake.run("SELECT n FROM read_parquet('{}/warehouse/public/*/data/*.parquet')"), ["1", "2"]);
    lake.run("CREATE TABLE t3 AS SELECT 'other' AS n");
    lake.fails("SELECT n FROM read_parquet('{}/warehouse/public/*/data/*.parquet')", "0A000", "other columns");
}

#[test]
fn a_bad_file_is_named_and_loads_nothing() {
    let mut lake = Lake::new();
    let cases: [(&str, &[u8], &str, &str); 9] = [
        ("title.csv", b"Sales,,\na,b,c\n", "22P04", "looks like a title"),
        ("long.json", b"{\"a\": 12345678901234567.89}", "0A000", "would round"),
        ("short.csv", b"a,b\n1,2\n3", "22P04", "line 3 has 1 fields"),
        ("open.csv", b"a,b\n1,\"cut", "22P04", "inside a quoted value"),
        ("latin.csv", b"a\n\xe9\n", "22P04", "line 2 is not UTF-8"),
        ("empty.csv", b"", "22P04", "it is empty"),
        ("cut.json", b"{\"a\": 1}\n{\"a\":", "22P04", "cut off"),
        ("cut.parquet", b"PAR1 and then nothing", "XX001", "cut off or is not Parquet"),
        ("empty.parquet", b"", "XX001", "cut off or is not Parquet"),
    ];
    for (name, contents, code, cause) in cases {
        lake.write(name, contents);
        assert!(
            lake.fails(&format!("CREATE TABLE t AS SELECT * FROM '{{}}/{name}'"), code, cause).message.contains(name)
        );
    }
    lake.fails("SELECT * FROM read_csv('{}/missing.csv')", "58P01", "missing.csv");
    lake.fails("SELECT * FROM read_parquet('{}/none/*.parquet')", "58P01", "no file matches");
    lake.fails("SELECT * FROM t", "42P01", "does not exist");
}
