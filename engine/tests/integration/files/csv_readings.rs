//! `read_csv` takes the one reading that a file allows, or names the option that chooses.

use crate::support::Lake;

fn select(lake: &mut Lake, name: &str, options: &str) -> String {
    lake.value(&format!("SELECT * FROM read_csv('{{}}/{name}'{options})"))
}

#[test]
fn a_file_with_one_reading_needs_no_option() {
    let mut lake = Lake::new();
    let cases = [
        ("a.csv", "id,s\n1,\"say \\\"hi\\\" now\"\n", "1 say \"hi\" now"),
        ("a.csv", "id,s\n1,\"C:\\a, b\\\"\n2,\"x\"\n", "1 C:\\a, b\\, 2 x"),
        (
            "a.csv",
            "Item,Qty,,\r\nBolt,tbd,check,Ann\r\nNut,5,,\r\nPin,6,,\r\n",
            "Bolt tbd check Ann, Nut 5 NULL NULL, Pin 6 NULL NULL",
        ),
        ("a.csv", "a,b\r1,\"x\ny\"\r3,z", "1 x\ny, 3 z"),
        ("a.tsv", "name, first\tcity\nDoe, Jo\tRome\n", "Doe, Jo Rome"),
        ("a.tsv", "n\ts\n1\t\"two\nlines\"\n", "1 two\nlines"),
        ("a.csv", "1,Ann\n2,Bob\n", "1 Ann, 2 Bob"),
        ("a.csv", ",\n2024-01-31,5\n", "NULL NULL, 2024-01-31 5"),
        ("a.csv", "id,2023,2024\n1,5,6\n", "1 5 6"),
        ("a.csv", "a,b\n1,2\n,\n3,4\n", "1 2, NULL NULL, 3 4"),
        ("a.csv", "a,b\n#1,x\n# 2,y\n", "#1 x, # 2 y"),
        ("a.csv", "a,b\n\"1,234\",0.5\n", "1234 0.5"),
        ("a.csv", "a,b\n1.234,\u{2212}2\n", "1.234 -2"),
        ("a.csv", "a;b\n1.234;x\n2.345.678;y\n", "1234 x, 2345678 y"),
        ("a.csv", "n,a,b\n1,2024-01-31 1234,2024-01-31 09:15 IST\n", "1 2024-01-31 1234 2024-01-31 09:15 IST"),
        ("a.csv", "a,b\n1/31/2024 9:15 PM,2024-01-31 09:15 UTC\n", "2024-01-31 21:15:00 2024-01-31 09:15:00+00"),
        ("a.csv", "v,n\n1.2.10,1\n", "1.2.10 1"),
    ];
    for (name, text, expected) in cases {
        lake.write(name, text);
        assert_eq!(select(&mut lake, name, ""), expected, "{text}");
    }
    lake.write("a.csv", "id,Total,Total,Total_1,\n1,2,3,4,5\n");
    assert_eq!(lake.value("SELECT total, total_2, total_1, column5 FROM '{}/a.csv'"), "2 3 4 5");
}

#[test]
fn a_file_with_two_readings_names_the_option_that_chooses() {
    let mut lake = Lake::new();
    // The file, then values for the option, each with what it reads.
    let cases: [(&str, &str, &[_]); 22] = [
        ("a;b,c\nx;y,z\n", "delimiter", &[("';'", "x y,z"), ("','", "x;y z")]),
        ("Betrag\n1,5\n2,25\n", "delimiter", &[("';'", "1.5, 2.25")]),
        ("x\na;b\n1;2\n", "delimiter", &[("';'", "1 2"), ("','", "a;b, 1;2")]),
        ("Ann,1\nBob,2\n", "header", &[("true", "Bob 2"), ("false", "Ann 1, Bob 2")]),
        ("1,2\n3,4\n", "header", &[("true", "3 4"), ("false", "1 2, 3 4")]),
        ("Ann,Rome\nBob,Rome\n", "header", &[("false", "Ann Rome, Bob Rome")]),
        ("row 1\nrow 2\n", "header", &[("false", "row 1, row 2")]),
        ("Ann,a@x.org\nBob,b@y.org\n", "header", &[("false", "Ann a@x.org, Bob b@y.org")]),
        ("Ann,,x\nBob,Oslo,y\n", "header", &[("false", "Ann NULL x, Bob Oslo y")]),
        (",Ann\n2,Bob\n", "header", &[("false", "NULL Ann, 2 Bob")]),
        ("Who,,What,\nid,age,n,m\n1,2,3,4\n", "skip", &[("1", "1 2 3 4")]),
        ("a,b\n1,2\n,\n", "keep_blank_rows", &[("true", "1 2, NULL NULL"), ("false", "1 2")]),
        ("l,p\n\"41,25\",\"1,799\"\n", "decimal_separator", &[("','", "41.25 1.799"), ("'.'", "41,25 1799")]),
        ("n\n\"1,234\"\n", "decimal_separator", &[("','", "1.234"), ("'.'", "1234")]),
        ("town;n\nAhlen;52.635\n", "decimal_separator", &[("','", "Ahlen 52635"), ("'.'", "Ahlen 52.635")]),
        ("d,n\n31.01.2024,4.100\n", "decimal_separator", &[("','", "2024-01-31 4100")]),
        ("d\n24/01/31\n", "dateformat", &[("'YMD'", "2024-01-31"), ("'DMY'", "2031-01-24")]),
        ("d\n1/31/55\n", "dateformat", &[("'MDY'", "2055-01-31")]),
        ("d\n31.01.85\n", "dateformat", &[("'DMY'", "1985-01-31")]),
        ("n\ts\n1\t\"Oak\n2\t12\" single\n", "quote", &[("''", "1 \"Oak, 2 12\" single")]),
        ("n\ts\n1\t\"Oak\n2\t12\"\n", "quote", &[("''", "1 \"Oak, 2 12\""), ("'\"'", "1 Oak\n2\t12")]),
        ("s\n\"a\\\"\nb\"\n", "escape", &[("'\\'", "a\"\nb"), ("'\"'", "a\\, b\"")]),
    ];
    for (text, option, choices) in cases {
        lake.write("a.csv", text);
        lake.fails("SELECT * FROM read_csv('{}/a.csv')", "22P04", &format!("set {option}"));
        for (value, expected) in choices {
            assert_eq!(select(&mut lake, "a.csv", &format!(", {option} => {value}")), *expected, "{text}");
        }
    }
}

#[test]
fn quotes_and_escapes_are_the_users_to_set() {
    let mut lake = Lake::new();
    lake.write("a.csv", "a,b\n'it~'s ~~ ~x',\"\n");
    assert_eq!(select(&mut lake, "a.csv", ", quote => '''', escape => '~'"), "it's ~ ~x \"");
    lake.write("a.tsv", "a\tb\n\"x\\ty\\\nz\t\\N\n");
    assert_eq!(select(&mut lake, "a.tsv", ", quote => '', escape => '\\'"), "\"x\ty\nz NULL");
    lake.fails("SELECT * FROM read_csv('{}/a.csv', quote => '', escape => '~')", "22023", "backslash");
    lake.fails("SELECT * FROM read_csv('{}/a.csv', quote => ',', delimiter => ',')", "22023", "must differ");
    lake.fails("SELECT * FROM read_csv('{}/a.csv', header => true, header => false)", "42601", "more than once");
    lake.write("a.csv", b"a\nx\x81 \n");
    lake.fails("SELECT * FROM read_csv('{}/a.csv', encoding => 'shift_jis')", "58030", "not Shift_JIS");
}

#[test]
fn parts_are_matched_by_their_columns_names() {
    let mut lake = Lake::new();
    for (name, text) in [("0.csv", ""), ("1.csv", "a,b\n1,2\n"), ("2.csv", "B;A\n3;4\n"), ("3.csv", "b,a\n")] {
        lake.write(name, text);
    }
    assert_eq!(select(&mut lake, "*.csv", ""), "1 2, 4 3");
    for (other, united) in [
        ("a,c\n5,6\n", "1 2 NULL, 4 3 NULL, 5 NULL 6"),
        ("a\n5\n", "1 2, 4 3, 5 NULL"),
        ("a,b,c\n5,6,7\n", "1 2 NULL, 4 3 NULL, 5 6 7"),
    ] {
        lake.write("4.csv", other);
        assert_eq!(select(&mut lake, "*.csv", ""), united);
        lake.fails("SELECT * FROM read_csv('{}/*.csv', union_by_name => false)", "22P04", "its columns differ");
    }
    for other in ["c,d\n1,2\n", "a,a\n1,2\n"] {
        lake.write("4.csv", other);
        lake.fails("SELECT * FROM read_csv('{}/*.csv')", "22P04", "its columns differ");
    }
}

#[test]
fn a_line_of_too_many_fields_is_refused() {
    let mut lake = Lake::new();
    lake.write("a.csv", format!("a,b\n{}\n", ",".repeat(100_000)));
    lake.fails("SELECT * FROM '{}/a.csv'", "54011", "line 2 has more than 10000 fields");
}
