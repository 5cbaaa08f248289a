//! `read_csv`, `read_json` and `read_parquet`.

mod csv_readings;
mod json;
mod landing;
mod own_exports;
mod sampling;

use bytes::Bytes;
use parquet::file::metadata::{
    ColumnChunkMetaDataBuilder, ParquetMetaDataReader, ParquetMetaDataWriter, RowGroupMetaDataBuilder,
};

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
    lake.fails("SELECT * FROM read_csv('{}/a.csv', sample_size => 1)", "0A000", "sample_size");
    lake.write("b.csv", "a,b\n1,2\n3\n,\n4,5\n");
    assert_eq!(lake.run("SELECT a FROM read_csv('{}/b.csv', ignore_errors => true)"), ["1", "4"]);
    let with_blanks = "SELECT a FROM read_csv('{}/b.csv', ignore_errors => true, keep_blank_rows => true)";
    assert_eq!(lake.run(with_blanks), ["1", "NULL", "4"]);
    lake.write("c.csv", b"a\n\xe9\n");
    assert_eq!(lake.run("SELECT a FROM read_csv('{}/c.csv', encoding => 'windows-1252')"), ["é"]);
}

fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes_of).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let mut lake = Lake::new();
    let csv = "code,day,price,name\n007,2024-01-31,1.5,Zoë\n120,2024-02-03,20,Al\n";
    let json = "{\"name\": \"Zoë\"}\n\n{\"name\": \"Al\"}\n";
    let encoded = |text| [utf16(text, u16::to_le_bytes), utf16(text, u16::to_be_bytes), gzip(text)];
    let dates = |first, second| csv.replace("2024-01-31", first).replace("2024-02-03", second);
    let rewritten = [
        csv.replace(',', "\t"),
        csv.replace(',', ", ").replace(" Al", "\"Al\""),
        format!("{csv},,,\n,,,\n").replace('\n', "\r\n"),
        format!("# Exported today\n# Source: shop\n{csv}"),
        csv.replace(',', ";").replace("1.5", "1,5"),
        format!("sep=;\n{}", csv.replace(',', ";")),
        format!("Sales by day\n\n{csv}"),
        format!("Sales by day,,,\n,,,\n{csv},,,\n\n"),
        csv.replace("code,day,price,name", "Code,DAY,Price,Name"),
        dates("31/01/2024", "03/02/2024"),
        dates("1/31/2024", "2/3/2024"),
        dates("31.01.2024", "03.02.2024"),
        dates("31 Jan 2024", "3 Feb 2024"),
    ];
    for contents in rewritten.map(String::into_bytes).into_iter().chain(encoded(csv)) {
        lake.write("a.csv", &contents);
        let rows = lake.run("SELECT code, day + 1, price * 2, name FROM '{}/a.csv'");
        assert_eq!(rows, ["007 2024-02-01 3 Zoë", "120 2024-02-04 40 Al"], "{}", String::from_utf8_lossy(&contents));
    }
    for contents in encoded(json) {
        lake.write("a.json", contents);
        assert_eq!(lake.run("SELECT name FROM '{}/a.json'"), ["Zoë", "Al"]);
    }
}

#[test]
fn an_ambiguous_spelling_names_the_option_that_settles_it() {
    let mut lake = Lake::new();
    lake.write("a.csv", "day;n\n01/02/2024;1,234\n");
    lake.fails("SELECT * FROM read_csv('{}/a.csv')", "22P04", "on line 2 is ambiguous; set dateformat");
    lake.fails("SELECT * FROM read_csv('{}/a.csv', dateformat => 'DMY')", "22P04", "set decimal_separator");
    let settled = "SELECT * FROM read_csv('{}/a.csv', dateformat => 'DMY', decimal_separator => ',')";
    assert_eq!(lake.run(settled), ["2024-02-01 1.234"]);
    lake.write("b.csv", "a;b;c\n1.234;1.234,50;1.234\n22.345;2,5;0.5\n");
    lake.fails("SELECT * FROM read_csv('{}/b.csv')", "22P04", "\"1.234\" in column \"a\" on line 2 is ambiguous");
    assert_eq!(
        lake.run("SELECT a, b FROM read_csv('{}/b.csv', decimal_separator => ',')"),
        ["1234 1234.5", "22345 2.5"]
    );
    lake.write("c.csv", "b;c\n1,5;1.234\n2,5;0.5\n");
    assert_eq!(lake.run("SELECT * FROM read_csv('{}/c.csv')"), ["1.5 1.234", "2.5 0.5"]);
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
    lake.fails("SELECT n FROM read_parquet('{}/warehouse/public/*/data/*.parquet')", "0A000", "other files have");
}

#[test]
fn a_bad_file_is_named_and_loads_nothing() {
    let mut lake = Lake::new();
    let cases: [(&str, &[u8], &str, &str); 9] = [
        ("title.csv", b"Sales,,\n", "22P04", "looks like a title"),
        ("array.json", b"[{\"a\": 1},", "22P04", "cut off"),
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

/// Writes `changed.parquet`, of three columns and one row, with another footer.
fn write_with_footer(lake: &mut Lake, change: impl Fn(RowGroupMetaDataBuilder) -> RowGroupMetaDataBuilder) {
    lake.run("COPY (SELECT 1 AS a, 2 AS b, 3 AS c) TO '{}/whole.parquet' (FORMAT parquet)");
    let path = lake.folder.path().join("whole.parquet");
    let mut file = std::fs::read(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    let mut footer = ParquetMetaDataReader::new().parse_and_finish(&Bytes::from(file.clone())).unwrap().into_builder();
    let group = change(footer.take_row_groups().remove(0).into_builder()).build().unwrap();
    ParquetMetaDataWriter::new(&mut file, &footer.add_row_group(group).build()).finish().unwrap();
    lake.write("changed.parquet", file);
}

fn with_columns(
    mut group: RowGroupMetaDataBuilder,
    change: impl Fn(ColumnChunkMetaDataBuilder) -> ColumnChunkMetaDataBuilder,
) -> RowGroupMetaDataBuilder {
    let columns = group.take_columns().into_iter().map(|column| change(column.into_builder()).build().unwrap());
    group.set_column_metadata(columns.collect())
}

#[test]
fn a_footer_that_claims_too_much_does_no_harm() {
    let (mut lake, query) = (Lake::new(), "SELECT * FROM '{}/changed.parquet'");
    write_with_footer(&mut lake, |group| group.set_num_rows(1 << 50));
    lake.fails(query, "XX001", "changed.parquet");
    write_with_footer(&mut lake, |group| with_columns(group, |own| own.set_num_values(1 << 50)).set_num_rows(1 << 50));
    lake.fails(query, "54000", "changed.parquet");
    write_with_footer(&mut lake, |group| with_columns(group, |own| own.set_total_compressed_size(i64::MAX / 3)));
    // The page index tells where the pages are, so only the counters believe that.
    for _ in 0..3 {
        assert_eq!(lake.run(&format!("SET tarn.result_cache = off; {query}")), ["1 2 3"]);
    }
    assert!(lake.engine.metrics().contains(&format!(" {}\n", u64::MAX)));
}
