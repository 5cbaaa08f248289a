//! Seeded schemas, data and queries, on our operators and with each off switch off.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::{Lake, seed};

const ROUNDS: u64 = 3;
const QUERIES: usize = 70;
const TABLES: [&str; 3] = ["a", "b", "c"];
/// Every table has these. The first four are numbers.
const COLUMNS: [&str; 9] = ["k", "j", "n", "wide", "s", "long", "d", "f", "flag"];

struct Generator(StdRng);

impl Generator {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices.choose(&mut self.0).unwrap()
    }

    fn some(&mut self, most: usize, mut item: impl FnMut(&mut Self) -> String) -> Vec<String> {
        (0..self.0.random_range(1..=most)).map(|_| item(self)).collect()
    }

    /// An integer for row `i`: ascending, clustered, few, skewed, scattered, or with a far outlier.
    fn integer(&mut self) -> String {
        let shapes = [
            "i",
            "i / 5",
            "i % 7",
            "3",
            "(i * i % 101) / (1 + i % 13)",
            "i * 7919 % 3001 - 1500",
            "5000 - i",
            "(i % 50) * 40000000",
        ];
        let shape = self.pick(&shapes);
        if self.0.random_bool(0.15) {
            format!("CASE WHEN i = 77 THEN 2147483647 ELSE {shape} END")
        } else {
            format!("({shape})")
        }
    }

    fn table(&mut self, name: &str, rows: usize) -> String {
        let extreme = "CASE i % 9 WHEN 0 THEN 9223372036854775807 WHEN 1 THEN -9223372036854775807 - 1 ELSE i % 40 END";
        let values = [
            format!("{}::int", self.integer()),
            format!("({})::bigint", if self.0.random_bool(0.3) { extreme.into() } else { self.integer() }),
            format!("({} * 1.25)::numeric({},2)", self.integer(), self.pick(&["12", "18"])),
            format!("({} * {})::numeric(36,3)", self.integer(), self.pick(&["1.5", "100000000000000000000.0"])),
            format!("'é' || {} % 11", self.integer()),
            format!("'some longer text, number ' || {}", self.integer()),
            format!("date '1969-06-01' + ({} % 900)::int", self.integer()),
            format!("CASE i % 11 WHEN 0 THEN 'NaN' WHEN 1 THEN '-0' ELSE ({} % 5)::float8 END", self.integer()),
            format!("{} % 3 = 0", self.integer()),
        ];
        let columns = values.iter().zip(COLUMNS).map(|(value, column)| {
            let is_known = self.pick(&["true", "true", "true", "i % 6 > 0", "i < 4500", "i % 500 = 0"]);
            format!("CASE WHEN {is_known} THEN {value} END AS {column}")
        });
        let columns = columns.collect::<Vec<_>>().join(", ");
        let sizes = ["row-group-limit", "page-row-limit", "dict-size-bytes"]
            .map(|size| format!("'write.parquet.{size}' = {}", self.pick(&["700", "5000", "100000"])));
        let layout = self.pick(&["", "", "PARTITIONED BY (flag)"]);
        let deleted = self.pick(&["false", "k % 10 = 1", "k % 97 = 3", "d < '1969-09-01'"]);
        format!(
            "CREATE TABLE {name} {layout} WITH ({}, 'write.delete.mode' = 'merge-on-read')
             AS SELECT {columns} FROM generate_series(1::bigint, {rows}) i; DELETE FROM {name} WHERE {deleted}",
            sizes.join(", ")
        )
    }

    fn number(&mut self, tables: &[&str]) -> String {
        let (x, y) = (self.pick(tables), self.pick(tables));
        match self.0.random_range(0..12) {
            6 => {
                let divisor = self.pick(&["7", "-3", "1000", "(abs(k % 50) + 1)"]).replace('k', &format!("{y}.k"));
                format!("{x}.{} {} {divisor}", self.pick(&["k", "j"]), self.pick(&["/", "%"]))
            }
            7 => format!("{}({x}.k, {y}.{}, 40)", self.pick(&["least", "greatest"]), self.pick(&COLUMNS[..4])),
            0 => format!("{x}.n * (1 - {y}.n)"),
            1 => format!("{x}.k::bigint * {y}.k + 1"),
            2 => format!("{x}.j + 0.5"),
            3 => format!(
                "CASE WHEN {} THEN {x}.n {} END",
                self.condition(tables),
                self.pick(&["", "ELSE 0", "ELSE -1.5"])
            ),
            4 => format!("extract(month FROM {x}.d)"),
            5 => format!("-{x}.{}", self.pick(&COLUMNS[..4])),
            _ => format!("{x}.{}", self.pick(&COLUMNS[..4])),
        }
    }

    fn condition(&mut self, tables: &[&str]) -> String {
        let (x, y, value) = (self.pick(tables), self.pick(tables), self.0.random_range(-3..60));
        let (operator, column) = (self.pick(&["<", "<=", "=", "<>", ">", ">="]), self.pick(&COLUMNS[..4]));
        match self.0.random_range(0..12) {
            0 => format!("({} OR {})", self.condition(tables), self.condition(tables)),
            1 => format!("({} AND NOT {})", self.condition(tables), self.condition(tables)),
            2 => format!("{x}.{column} {} ({value}, 3, 0, 5, 2147483647)", self.pick(&["IN", "NOT IN"])),
            3 => format!("{x}.{column} {operator} {y}.{}", self.pick(&COLUMNS[..4])),
            4 => format!("{x}.d {operator} {y}.d + {value}"),
            5 => format!("{x}.s {operator} 'é3'"),
            6 => format!(
                "{x}.long {} '%{}'",
                self.pick(&["LIKE", "NOT LIKE"]),
                self.pick(&["1", "text%2", "r 1%", "e%,%0%"])
            ),
            7 => format!("{x}.{} IS {} NULL", self.pick(&COLUMNS), self.pick(&["", "NOT"])),
            8 => format!("{x}.{column} BETWEEN {value} AND {}", value * 30),
            _ => format!("{x}.{column} {operator} {value}"),
        }
    }

    fn value(&mut self, tables: &[&str]) -> String {
        let table = self.pick(tables);
        match self.0.random_range(0..10) {
            8 => format!("CASE WHEN {} THEN 'a' WHEN {} THEN 'b' END", self.condition(tables), self.condition(tables)),
            9 => format!("CASE WHEN {} THEN {table}.{} END", self.condition(tables), self.pick(&["s", "long", "flag"])),
            0 => self.number(tables),
            1 => format!("coalesce(upper({table}.s), 'none')"),
            // One of -0 and 0 stands for their group, and either may.
            _ => format!("{table}.{}", self.pick(&COLUMNS).replace("flag", "FLAG").replace('f', "f + 0")),
        }
    }

    fn aggregate(&mut self, tables: &[&str]) -> String {
        let (table, function) = (self.pick(tables), self.pick(&["sum", "min", "max", "count", "avg"]));
        let call = match self.0.random_range(0..9) {
            0 => "count(*)".into(),
            1 => format!("count(DISTINCT {table}.{})", self.pick(&COLUMNS)),
            2 => format!("{}({table}.{})", self.pick(&["min", "max", "count"]), self.pick(&["s", "long", "d"])),
            3 => format!("bool_or({table}.flag)"),
            _ => format!("{function}({})", self.number(tables)),
        };
        if self.0.random_bool(0.15) { format!("{call} FILTER (WHERE {})", self.condition(tables)) } else { call }
    }

    fn matching(&mut self, left: &str, right: &str) -> String {
        let mut terms = self.some(2, |this| {
            let column = this.pick(&["k", "k", "j", "n", "wide", "s", "long", "d", "f"]);
            format!("{left}.{column} = {right}.{}", if column == "k" { this.pick(&["k", "j"]) } else { column })
        });
        terms.extend(self.0.random_bool(0.3).then(|| self.condition(&[left, right])));
        terms.join(" AND ")
    }

    fn query(&mut self) -> String {
        // `a` is large, and is joined only once, so that no result is.
        let mut order = TABLES;
        order.rotate_left(self.0.random_range(0..3));
        let (tables, rest) = order.split_at(self.0.random_range(1..=2));
        let mut from = match self.0.random_bool(0.2) {
            true => format!("(TABLE {0} UNION ALL SELECT * FROM b WHERE {1}) {0}", tables[0], self.condition(&["b"])),
            false => tables[0].to_owned(),
        };
        for table in &tables[1..] {
            let kind = self.pick(&["", "", "LEFT", "RIGHT", "FULL"]);
            from += &format!(" {kind} JOIN {table} ON {}", self.matching(tables[0], table));
        }
        let outer = self.pick(tables);
        let condition = match self.0.random_range(0..6) {
            0 | 1 => "true".into(),
            2 => format!(
                "{} EXISTS (SELECT 1 FROM {} WHERE {})",
                self.pick(&["", "NOT"]),
                rest[0],
                self.matching(outer, rest[0])
            ),
            3 => format!("{outer}.k IN (SELECT k FROM {} GROUP BY k HAVING count(*) > 1)", rest[0]),
            _ => self.some(2, |this| this.condition(tables)).join(" AND "),
        };
        let (keys, values) = (self.some(3, |this| this.value(tables)), self.some(3, |this| this.aggregate(tables)));
        let numbers = |count: usize| (1..=count).map(|place| place.to_string()).collect::<Vec<_>>().join(", ");
        match self.0.random_range(0..5) {
            0 => format!("SELECT {} FROM {from} WHERE {condition}", values.join(", ")),
            1 => {
                let (first, direction) =
                    (self.number(tables), self.pick(&["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]));
                let rest = &numbers(keys.len() + 1)[1..];
                format!(
                    "SELECT {first}, {} FROM {from} WHERE {condition} ORDER BY 1 {direction}{rest} LIMIT 9",
                    keys.join(", ")
                )
            }
            2 => {
                let (keys, values, all) = (keys.join(", "), values.join(", "), numbers(keys.len()));
                let sets =
                    self.pick(&["ROLLUP (@)", "CUBE (@)", "GROUPING SETS ((@), (1), (1), (), ())"]).replace('@', &all);
                format!("SELECT {keys}, {values}, grouping({keys}) FROM {from} WHERE {condition} GROUP BY {sets}")
            }
            _ => format!(
                "SELECT {}, {} FROM {from} WHERE {condition} GROUP BY {}",
                keys.join(", "),
                values.join(", "),
                numbers(keys.len())
            ),
        }
    }
}

fn answer(lake: &mut Lake, sql: &str) -> Result<Vec<String>, &'static str> {
    let mut rows = lake.try_run(sql).map_err(|error| error.state.code())?;
    rows.sort();
    Ok(rows)
}

#[test]
fn the_switches_never_change_an_answer() {
    let (first, mut answered, mut operators) =
        (seed().unwrap_or(1), 0, [("Aggregate: ", 0), ("Join: ", 0), ("Top: ", 0), ("Union", 0)]);
    for seed in first..first + ROUNDS {
        let (mut generator, mut lake) = (
            Generator(StdRng::seed_from_u64(seed)),
            Lake::with(|options| options.threads = [3, 16][seed as usize % 2].try_into().ok()),
        );
        let sizes = [9000, 60, [0, 1, 40][seed as usize % 3]];
        let setup: Vec<_> = TABLES.iter().zip(sizes).map(|(name, rows)| generator.table(name, rows)).collect();
        lake.run(&setup.join("; "));
        let mut others = ["tuned_operators", "column_cache", "pruning"].map(|switch| {
            let mut other = lake.connect();
            other.run(&format!("SET tarn.{switch} = off"));
            other
        });
        for _ in 0..QUERIES {
            let sql = generator.query();
            let ours = answer(&mut lake, &sql);
            assert!(matches!(ours, Ok(_) | Err("22003")), "{ours:?} with seed {seed}: {sql}");
            for (switch, other) in others.iter_mut().enumerate() {
                let theirs = answer(other, &sql);
                let difference =
                    ours.iter().flatten().zip(theirs.iter().flatten()).find(|(ours, theirs)| ours != theirs);
                assert!(
                    ours == theirs,
                    "switch {switch} with seed {seed}: {sql}\n{difference:?}\n{:?}\n{}",
                    [&ours, &theirs].map(|rows| rows.as_ref().map(Vec::len)),
                    setup.join(";\n")
                );
            }
            answered += usize::from(ours.is_ok());
            let plan = lake.run(&format!("EXPLAIN VERBOSE {sql}"));
            for (name, count) in &mut operators {
                *count += usize::from(
                    plan.iter().any(|line| line.trim_start().starts_with(*name) && line.contains("pipelined")),
                );
            }
        }
    }
    let queries = ROUNDS as usize * QUERIES;
    assert!(
        10 * answered > 9 * queries && operators.iter().all(|(_, count)| 10 * count > queries),
        "{answered}, {operators:?}"
    );
}

/// Two sessions over random tables of these sizes: one on our operators, and one on the general ones.
fn with_random_tables(generator: &mut Generator, sizes: [usize; 2]) -> (Lake, Lake) {
    let mut lake = Lake::with(|options| options.threads = 3.try_into().ok());
    for (name, rows) in TABLES.iter().zip(sizes) {
        lake.run(&generator.table(name, rows));
    }
    let mut general = lake.connect();
    general.run("SET tarn.tuned_operators = off");
    (lake, general)
}

#[test]
fn joins_on_inequalities_agree_with_the_general_operators() {
    let mut generator = Generator(StdRng::seed_from_u64(seed().unwrap_or(1)));
    let mut range_joins = 0;
    for _ in 0..3 {
        let (mut lake, mut general) = with_random_tables(&mut generator, [500, 130]);
        for _ in 0..25 {
            let mut terms = generator.some(2, |this| {
                let (column, number) = (this.pick(&["k", "j", "n", "wide", "d", "f", "s"]), this.pick(&COLUMNS[..4]));
                let (operator, [x, y]) =
                    (this.pick(&["<", "<=", ">", ">="]), *[["a", "b"], ["b", "a"]].choose(&mut this.0).unwrap());
                match this.0.random_range(0..4) {
                    0 => format!("{x}.{number} BETWEEN {y}.k AND {y}.{}", this.pick(&["j", "k + 9::bigint", "n"])),
                    1 => format!("{x}.d > {y}.d - 20 AND {x}.d {operator} {y}.d"),
                    _ => format!("{x}.{column} {operator} {y}.{column}"),
                }
            });
            terms.push(generator.pick(&["true", "true", "a.flag = b.flag", "a.s = b.s", "a.long <> b.long"]).into());
            let on = terms.join(" AND ");
            let sql = match generator.pick(&["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "EXISTS", "NOT EXISTS"]) {
                asks if asks.ends_with("EXISTS") => {
                    let [outer, inner] = *[["a", "b"], ["b", "a"]].choose(&mut generator.0).unwrap();
                    format!("SELECT k, j FROM {outer} WHERE {asks} (SELECT FROM {inner} WHERE {on})")
                }
                kind => format!(
                    "SELECT b.k, count(*), count(a.j), sum(a.k), max(a.long) FROM a {kind} b ON {on} GROUP BY 1"
                ),
            };
            assert_eq!(answer(&mut lake, &sql).unwrap(), answer(&mut general, &sql).unwrap(), "{sql}");
            range_joins += usize::from(lake.run(&format!("EXPLAIN {sql}")).concat().contains("Range join"));
        }
    }
    assert!(range_joins > 20, "{range_joins}");
}

#[test]
fn a_range_join_does_not_try_every_pair() {
    let mut lake = Lake::new();
    lake.run("CREATE TABLE points AS SELECT i FROM generate_series(1, 300000) i");
    // One interval covers all the others, and those in the second table are each inside the last.
    lake.run("CREATE TABLE spans AS SELECT 2 * i AS low, CASE i WHEN 0 THEN 400000 ELSE 2 * i END AS high FROM generate_series(0, 99999) i");
    lake.run("CREATE TABLE nested AS SELECT i - 100000 AS low, 3 - i AS high FROM generate_series(0, 99999) i");
    for (table, pairs) in [("spans", "399999"), ("nested", "6")] {
        assert_eq!(lake.value(&format!("SELECT count(*) FROM points JOIN {table} ON i BETWEEN low AND high")), pairs);
    }
    assert_eq!(
        lake.value("SELECT count(*) FROM points WHERE EXISTS (SELECT FROM spans WHERE low < i AND high > i - 400000)"),
        "300000"
    );
}

#[test]
fn ordered_and_distinct_aggregates_agree_with_the_general_operators() {
    let mut generator = Generator(StdRng::seed_from_u64(seed().unwrap_or(1)));
    for rows in [6000, 6000, 0] {
        let (mut lake, mut general) = with_random_tables(&mut generator, [rows, 1]);
        for _ in 0..20 {
            let calls = generator.some(3, |this| {
                let (value, key) = (this.pick(&["k", "j", "n", "wide", "s", "long", "d", "flag"]), this.pick(&COLUMNS));
                let direction = this.pick(&["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]);
                let call = match this.0.random_range(0..7) {
                    0 => format!("array_agg(DISTINCT {value} ORDER BY {value} {direction})"),
                    1 => format!("string_agg(DISTINCT {}, ',')", this.pick(&["s", "long"])),
                    2 => format!("string_agg(long, ',' ORDER BY {key} {direction}, long)"),
                    3 => format!("{}(DISTINCT {})", this.pick(&["sum", "count"]), this.pick(&COLUMNS[..4])),
                    4 => return this.aggregate(&["a"]),
                    _ => format!("array_agg({value} ORDER BY {key} {direction}, {value})"),
                };
                if this.0.random_bool(0.2) { format!("{call} FILTER (WHERE {})", this.condition(&["a"])) } else { call }
            });
            let keys = generator.pick(&["()", "k", "s", "flag, d", "long"]);
            let sql = format!("SELECT {} FROM a GROUP BY {keys}", calls.join(", "));
            assert!(answer(&mut lake, &sql) == answer(&mut general, &sql), "{sql}");
            assert!(
                lake.run(&format!("EXPLAIN VERBOSE {sql}")).concat().contains("pipelined") || !sql.contains("_agg"),
                "{sql}"
            );
        }
    }
}

#[test]
fn unnesting_and_grouping_by_any_type_agree_with_the_general_operators() {
    let mut lake = Lake::with(|options| options.threads = 3.try_into().ok());
    lake.run(
        "CREATE TABLE t WITH ('write.parquet.row-group-limit' = 700) AS
         SELECT i, CASE WHEN i % 7 > 0 THEN (ARRAY[i % 5, NULL, i, 3])[1:i % 5] END AS numbers,
                string_to_array(repeat('a longer word ', i % 3), ' ') AS words, md5(nullif(i % 90, 4)::text)::uuid AS u,
                (nullif(i % 11, 3) / 4.0)::real AS r, (nullif(i % 40, 0) * -1e25)::numeric(30, 1) AS wide
         FROM generate_series(1, 5000) i",
    );
    let mut general = lake.connect();
    general.run("SET tarn.tuned_operators = off; SET tarn.column_cache = off");
    for sql in [
        "SELECT i, n, count(*) FROM t, unnest(numbers) n GROUP BY 1, 2",
        "SELECT n, w, sum(i) FROM (SELECT i, unnest(numbers) AS n, unnest(words) AS w FROM t) s GROUP BY 1, 2",
        "SELECT w, place, sum(i) FROM t LEFT JOIN unnest(words) WITH ORDINALITY own (w, place) ON true GROUP BY 1, 2",
        "SELECT i, count(*), sum(n) FROM t, generate_series(1, i * 9) n WHERE i % 1000 = 0 GROUP BY 1",
        "SELECT t.i, count(*) FROM t, unnest(t.numbers) n JOIN t other ON other.i = n WHERE other.r > 1 GROUP BY 1",
        "SELECT u, r, wide, i % 2 = 0, count(*), count(DISTINCT numbers) FROM t GROUP BY 1, 2, 3, 4",
        "SELECT count(DISTINCT u), count(DISTINCT r), count(DISTINCT wide) FROM t",
    ] {
        assert!(answer(&mut lake, sql).unwrap() == answer(&mut general, sql).unwrap(), "{sql}");
    }
}

#[test]
fn windows_agree_with_the_general_operators_across_batches() {
    let (mut generator, mut lake) = (Generator(StdRng::seed_from_u64(seed().unwrap_or(1))), Lake::new());
    lake.run(
        "CREATE TABLE t WITH ('write.parquet.row-group-limit' = 700) AS
         SELECT i, nullif(i * 7919 % 301, 3) - 150 AS k, (CASE WHEN i % 40 > 9 THEN i % 13 * 1.25 END)::numeric(9, 2) AS n,
                'some longer text ' || i % 17 AS s
         FROM generate_series(1, 3000) i",
    );
    let mut general = lake.connect();
    general.run("SET tarn.tuned_operators = off");
    // The limit makes batches short.
    lake.run("SET tarn.max_memory = '8MB'");
    for _ in 0..60 {
        let partition = generator.pick(&["", "PARTITION BY k", "PARTITION BY s, i % 2", "PARTITION BY i > 20"]);
        let ties = generator.pick(&["n", "k DESC", "s, n NULLS FIRST", "i / 900"]);
        let calls = generator.some(3, |this| {
            let value = this.pick(&[
                "sum(k)",
                "sum(n)",
                "sum(k::float8)",
                "count(*)",
                "count(n)",
                "min(n)",
                "max(k)",
                "avg(n)",
            ]);
            let (start, end) = (
                this.pick(&["UNBOUNDED PRECEDING", "CURRENT ROW", "2 PRECEDING", "400 PRECEDING"]),
                this.pick(&["CURRENT ROW", "CURRENT ROW", "3 FOLLOWING", "300 FOLLOWING", "UNBOUNDED FOLLOWING"]),
            );
            let by_place =
                this.pick(&["row_number()", "lag(s)", "lag(n, 300)", "lead(k, 2, 7)", "lag(k, -1)", "lead(s, 0)"]);
            match this.0.random_range(0..8) {
                0 => format!("{} OVER ({partition} ORDER BY {ties})", this.pick(&["rank()", "dense_rank()"])),
                1 => format!("{value} OVER ({partition} ORDER BY {ties})"),
                2 => format!("{value} OVER ({partition})"),
                3 | 4 => format!("{by_place} OVER ({partition} ORDER BY {})", this.pick(&["i", "i DESC"])),
                _ => format!(
                    "{value} OVER ({partition} ORDER BY {} ROWS BETWEEN {start} AND {end})",
                    this.pick(&["i", "i DESC", "k, i"])
                ),
            }
        });
        let sql = format!("SELECT i, {} FROM t", calls.join(", "));
        let (ours, theirs) = (answer(&mut lake, &sql).unwrap(), answer(&mut general, &sql).unwrap());
        assert!(ours == theirs, "{sql}: {:?}", ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs));
    }
    lake.fails("SELECT sum(9e37::numeric(38, 0)) OVER (ORDER BY i) FROM t", "22003", "out of range");
}

#[test]
fn an_expression_of_a_joined_table_is_remembered_only_if_every_row_has_a_result() {
    let mut lake = Lake::with(|options| options.threads = 1.try_into().ok());
    lake.run("CREATE TABLE d AS SELECT i AS k, i % 1000 AS n, 'name ' || i AS s FROM generate_series(1, 20000) i");
    lake.run("CREATE TABLE f AS SELECT i * 7 % 25000 AS k FROM generate_series(1, 90000) i WHERE i % 1000 > 0");
    let mut general = lake.connect();
    general.run("SET tarn.tuned_operators = off");
    // The second fails on rows of `d` that `f` never names.
    for value in ["coalesce(d.k + n, -1)", "d.k / n", "length(concat(s, n))"] {
        let sql =
            format!("SELECT sum({value} * (f.k % 7)), count({value}), count(DISTINCT s) FROM f LEFT JOIN d USING (k)");
        assert_eq!(lake.value(&sql), general.value(&sql), "{value}");
    }
}

#[test]
fn a_semi_join_on_few_texts_does_not_try_every_pair() {
    let mut lake = Lake::new();
    lake.run("CREATE TABLE t AS SELECT i, nullif('key ' || i % 4, 'key 0') AS s FROM generate_series(1, 200000) i");
    // Trying every pair would take hours.
    for (outer, inner, matched, others) in
        [("true", "i > 100000", 100_000, 100_000), ("i > 100000", "true", 50_000, 50_000)]
    {
        let exists = format!("EXISTS (SELECT FROM t b WHERE b.s = a.s AND b.i % 4 < 3 AND {inner})");
        for (not, count) in [("", matched), ("NOT", others)] {
            assert_eq!(
                lake.value(&format!("SELECT count(*) FROM t a WHERE {outer} AND {not} {exists}")),
                count.to_string()
            );
        }
    }
    let both = "SELECT s FROM t INTERSECT SELECT s FROM t WHERE i % 2 = 0 ORDER BY 1";
    assert_eq!(lake.run(both), ["key 2", "NULL"]);
}

#[test]
fn many_groups_merge_across_threads_whatever_their_keys() {
    let mut lake = Lake::with(|options| options.threads = 3.try_into().ok());
    lake.run("CREATE TABLE t WITH ('write.parquet.row-group-limit' = 10000) AS SELECT i FROM generate_series(0::bigint, 119999) i");
    for key in [
        "i / 3",
        "i % 40000",
        "i % 40000 * 1000000007",
        "'text ' || i % 40000",
        "nullif(i % 200, 7), i / 200 % 200",
        "(i / 3)::float8",
    ] {
        let groups = format!("SELECT count(*) AS size, sum(i) AS total FROM t GROUP BY {key}");
        assert_eq!(
            lake.value(&format!("SELECT count(*), min(size), max(size), sum(total) FROM ({groups}) g")),
            "40000 3 3 7199940000",
            "{key}"
        );
    }
}

#[test]
fn scattered_keys_are_dealt_as_they_come_and_grouped_again_if_they_repeat() {
    let mut lake = Lake::with(|options| options.threads = 1.try_into().ok());
    lake.run("CREATE TABLE t AS SELECT i, nullif(i % 3, 0) AS n, 'tag ' || i % 2 AS tag FROM generate_series(0::bigint, 799999) i");
    let mut general = lake.connect();
    general.run("SET tarn.tuned_operators = off");
    // The second has few enough keys that dealing stops, and the third has NULLs only after the trial.
    for key in ["i / 2 * 1000000007, tag", "i % 70000 * 1000000007", "nullif(i % 300000 * 1000000007, 200000001400000)"]
    {
        let groups = format!("SELECT count(*) AS a, count(n) AS b, sum(n) AS c, min(i) AS d FROM t GROUP BY {key}");
        let query = format!("SELECT count(*), sum(a * a), sum(b * d), count(c), sum(c * d) FROM ({groups}) g");
        assert_eq!(lake.value(&query), general.value(&query), "{key}");
    }
}

#[test]
fn one_large_scan_does_not_flush_the_cache() {
    let mut lake = Lake::with(|options| options.column_cache = Some(2 << 20));
    for (table, rows) in [("small", 40_000), ("large", 1_000_000)] {
        lake.run(&format!(
            "CREATE TABLE {table} WITH ('write.parquet.row-group-limit' = 5000)
             AS SELECT i * 1000000007 AS i FROM generate_series(1::bigint, {rows}) i"
        ));
    }
    lake.run("SELECT sum(i) FROM small; SELECT sum(i) FROM small; SELECT sum(i) FROM large");
    assert_eq!(lake.level("columns", "SELECT sum(i) FROM small"), "cached=8 decoded=0");
}

#[test]
fn text_that_repeats_is_written_with_a_whole_dictionary_unless_the_table_limits_it() {
    let mut lake = Lake::new();
    for (table, options, runs) in [
        ("roomy", "", "simd=0 dictionary=1 general=0"),
        ("limited", "WITH ('write.parquet.dict-size-bytes' = 100000)", "simd=0 dictionary=0 general=1"),
    ] {
        lake.run(&format!(
            "CREATE TABLE {table} {options} AS SELECT repeat('x', 50) || i % 8000 AS s FROM generate_series(1, 30000) i"
        ));
        assert_eq!(lake.level("filter runs", &format!("SELECT s FROM {table} WHERE s LIKE '%x77'")), runs);
    }
}

#[test]
fn time_buckets_hold_across_a_change_of_offset() {
    let mut lake = Lake::new();
    lake.run(
        "SET TIME ZONE 'America/New_York'; CREATE TABLE t (at timestamptz) WITH ('write.parquet.row-group-limit' = 40)",
    );
    lake.run(
        "INSERT INTO t SELECT timestamptz '2025-11-02 03:00Z' + i * interval '1 minute' FROM generate_series(0, 299) i",
    );
    let sizes = |lake: &mut Lake, key: &str| lake.run(&format!("SELECT count(*) FROM t GROUP BY {key} ORDER BY {key}"));
    assert_eq!(sizes(&mut lake, "date_trunc('hour', at)"), ["60"; 5]);
    assert_eq!(sizes(&mut lake, "date_trunc('day', at)"), ["60", "240"]);
    assert_eq!(sizes(&mut lake, "at::date"), ["60", "240"]);
}

#[test]
fn the_cache_serves_a_second_run_within_its_bound() {
    let columns = |bytes| {
        let mut lake = Lake::with(|options| options.column_cache = Some(bytes));
        lake.run("CREATE TABLE t AS SELECT i FROM generate_series(1, 50000) i");
        [0, 1].map(|_| lake.level("columns", "SELECT sum(i) FROM t"))
    };
    assert_eq!(columns(1 << 30), ["cached=0 decoded=1", "cached=1 decoded=0"]);
    assert_eq!(columns(1000), ["cached=0 decoded=1"; 2]);
}

#[test]
fn join_keys_and_a_top_n_skip_files_and_row_groups() {
    let mut lake = Lake::with(|options| options.threads = 1.try_into().ok());
    lake.run(
        "CREATE TABLE t WITH ('write.parquet.row-group-limit' = 1000) AS SELECT i FROM generate_series(1, 10000) i",
    );
    lake.run("INSERT INTO t VALUES (0); CREATE TABLE few AS SELECT 5500 AS k");
    let plan = lake.run("EXPLAIN ANALYZE SELECT * FROM t JOIN few ON i = k").join("\n");
    assert!(plan.contains("row groups: kept=1 skipped=9") && !plan.contains("read: files=2"), "{plan}");
    assert!(lake.level("row groups", "SELECT i FROM t ORDER BY i DESC LIMIT 3").starts_with("kept=2 skipped=9"));
}

#[test]
fn a_cast_fails_on_just_the_rows_that_reach_it() {
    let mut lake = Lake::new();
    lake.run("CREATE TABLE t (id int, n numeric(38,0)) WITH ('write.delete.mode' = 'merge-on-read')");
    lake.run("INSERT INTO t VALUES (-1, 5), (2, 1e30), (3, 7)");
    assert_eq!(lake.value("SELECT count(*) FROM t WHERE id <> 2 AND n::bigint = 5"), "1");
    lake.fails("SELECT count(*) FROM t WHERE n::bigint = 5", "22003", "out of range");
    lake.run("DELETE FROM t WHERE id = 2");
    assert_eq!(lake.value("SELECT count(*) FROM t WHERE n::bigint = 5"), "1");
    lake.fails("SELECT (id * 5000000000)::oid, count(*) FROM t GROUP BY 1", "22003", "out of range");
}

#[test]
fn a_function_that_can_fill_the_memory_runs_on_rows_and_not_on_dictionaries() {
    let mut lake = Lake::new();
    lake.run("CREATE TABLE t AS SELECT i, (i % 5)::text AS s FROM generate_series(1, 2000) i");
    let runs =
        |lake: &mut Lake, text: &str| lake.level("filter runs", &format!("SELECT i FROM t WHERE {text} = 'xxx'"));
    assert_eq!(runs(&mut lake, "left('xxxx', s::int)"), "simd=0 dictionary=1 general=0");
    assert_eq!(runs(&mut lake, "repeat('x', s::int)"), "simd=0 dictionary=0 general=1");
}
