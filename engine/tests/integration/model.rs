//! A seeded mix of every kind of change, compared at every version with a map in memory.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::{Lake, seed};

type Rows = BTreeMap<i64, Option<i64>>;

const STEPS: usize = 70;
const IDS: i64 = 40;

fn shown(rows: &Rows) -> Vec<String> {
    rows.iter().map(|(id, n)| format!("{id} {}", n.map_or("NULL".into(), |n| n.to_string()))).collect()
}

/// A state that `main` was in.
struct Version {
    id: String,
    time: String,
    /// The second column's name then.
    column: String,
    rows: Rows,
    is_tagged: bool,
}

struct Model {
    lake: Lake,
    random: StdRng,
    rows: Rows,
    column: String,
    versions: Vec<Version>,
    log: Vec<String>,
}

impl Model {
    #[track_caller]
    fn run(&mut self, sql: &str) -> Vec<String> {
        self.log.push(sql.into());
        self.lake.try_run(sql).unwrap_or_else(|error| panic!("{error:?} after:\n{}", self.log.join(";\n")))
    }

    #[track_caller]
    fn expect(&mut self, source: &str, column: &str, rows: &Rows) {
        let found = self.run(&format!("SELECT id, {column} FROM {source} ORDER BY id"));
        assert_eq!(found, shown(rows), "after:\n{}", self.log.join(";\n"));
        self.log.pop();
    }

    fn expect_present(&mut self) {
        self.expect("t", &self.column.clone(), &self.rows.clone());
    }

    /// Some rows, and a `VALUES` list of them.
    fn some_rows(&mut self) -> (Rows, String) {
        let random = &mut self.random;
        let rows: Rows = (0..random.random_range(1..12))
            .map(|_| (random.random_range(0..IDS), random.random_bool(0.85).then(|| random.random_range(0..9))))
            .collect();
        let list: Vec<_> = shown(&rows).iter().map(|row| format!("({}::int)", row.replace(' ', ", "))).collect();
        (rows, format!("VALUES {}", list.join(", ")))
    }

    /// A condition, and the ids for which it holds.
    fn some_condition(&mut self) -> (String, Vec<i64>) {
        let (id, n, column) = (self.random.random_range(0..IDS), self.random.random_range(0..9), &self.column);
        let largest = self.rows.values().flatten().max().copied();
        let (sql, holds): (_, &dyn Fn(i64, Option<i64>) -> bool) = match self.random.random_range(0..6) {
            0 => (format!("id BETWEEN {id} AND {id} + 9"), &|own, _| (id..=id + 9).contains(&own)),
            1 => (format!("id % 5 = {n}"), &|own, _| own % 5 == n),
            2 => (format!("NOT {column} <= {n}"), &|_, own| own > Some(n)),
            3 => (format!("{column} IS NULL OR id = {id}"), &|own, value| value.is_none() || own == id),
            4 => (format!("{column} IN (SELECT max({column}) FROM t)"), &|_, own| own.is_some() && own == largest),
            _ => (format!("id < {id} AND {column} <> {n}"), &|own, value| {
                own < id && value.is_some_and(|value| value != n)
            }),
        };
        (sql, self.rows.iter().filter(|(id, n)| holds(**id, **n)).map(|(id, _)| *id).collect())
    }

    fn change_rows(&mut self) {
        let ((given, values), (condition, ids), column) =
            (self.some_rows(), self.some_condition(), self.column.clone());
        let sql = match self.random.random_range(0..21) {
            0..4 => {
                given.iter().for_each(|(id, n)| _ = self.rows.entry(*id).or_insert(*n));
                format!("INSERT INTO t (id, {column}) {values} ON CONFLICT DO NOTHING")
            }
            4..8 => {
                self.rows.extend(given);
                format!(
                    "INSERT INTO t (id, {column}) {values} ON CONFLICT (id) DO UPDATE SET {column} = excluded.{column}"
                )
            }
            8..12 => {
                ids.iter().for_each(|id| _ = self.rows.insert(*id, Some(self.rows[id].map_or(0, |n| (n + 1) % 9))));
                format!("UPDATE t SET {column} = coalesce(({column} + 1) % 9, 0) WHERE {condition}")
            }
            12..16 => {
                self.rows.retain(|id, _| !ids.contains(id));
                format!("DELETE FROM t WHERE {condition}")
            }
            16..19 => {
                for (id, n) in given {
                    _ = if n < Some(3) && self.rows.contains_key(&id) {
                        self.rows.remove(&id)
                    } else {
                        self.rows.insert(id, n)
                    };
                }
                format!(
                    "MERGE INTO t USING ({values}) s (id, given) ON t.id = s.id WHEN MATCHED AND given >= 3 THEN UPDATE SET {column} = given
                     WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT (id, {column}) VALUES (s.id, given)"
                )
            }
            19 => {
                self.rows = given;
                format!("INSERT OVERWRITE t (id, {column}) {values}")
            }
            _ => {
                self.rows.clear();
                "TRUNCATE t".into()
            }
        };
        self.run(&sql);
    }

    fn transaction(&mut self) {
        let before = self.rows.clone();
        self.run("BEGIN");
        for _ in 0..3 {
            let saved = self.rows.clone();
            self.run("SAVEPOINT step");
            self.change_rows();
            match self.random.random_range(0..8) {
                0 | 1 => (self.rows, _) = (saved, self.run("ROLLBACK TO step")),
                2 => _ = self.run("OPTIMIZE t"),
                _ => {}
            }
            self.expect_present();
        }
        match self.random.random_bool(0.8) {
            true => _ = self.run("COMMIT"),
            false => (self.rows, _) = (before, self.run("ROLLBACK")),
        }
    }

    fn write_audit_publish(&mut self) {
        let (before, column) = (self.rows.clone(), self.column.clone());
        self.run("ALTER TABLE t CREATE BRANCH audit; SET tarn.branch = audit");
        (0..2).for_each(|_| self.change_rows());
        self.expect_present();
        self.run("RESET tarn.branch");
        self.expect("t", &column, &before);
        self.run("ALTER TABLE t EXECUTE fast_forward('main', 'audit'), DROP BRANCH audit");
    }

    fn evolve(&mut self, step: usize) {
        let mode = *["copy-on-write", "merge-on-read"].choose(&mut self.random).unwrap();
        let (column, count) = (self.column.clone(), self.random.random_range(2..5));
        let sql = match self.random.random_range(0..7) {
            0 => {
                self.column = format!("n{step}");
                format!("RENAME {column} TO {}", self.column)
            }
            1 => format!("ADD IF NOT EXISTS extra int DEFAULT {step}"),
            2 => "DROP IF EXISTS extra, ALTER id TYPE bigint".into(),
            3 => {
                let term = format!("PARTITION FIELD truncate({}, id)", 10 * count);
                self.lake
                    .try_run(&format!("ALTER TABLE t DROP {term}"))
                    .map_or(format!("ADD {term}"), |_| "RESET (comment)".into())
            }
            4 => format!("SET (sorted_by = '{column} DESC')"),
            _ => format!(
                "SET ('write.delete.mode' = '{mode}', 'write.update.mode' = '{mode}', 'write.merge.mode' = '{mode}')"
            ),
        };
        self.run(&format!("ALTER TABLE t {sql}"));
    }

    /// Replaying the changes since a version onto its rows must give the present ones.
    fn expect_changes_since(&mut self, version: usize) {
        let (id, mut counts) = (self.versions[version].id.clone(), BTreeMap::<String, i32>::new());
        shown(&self.versions[version].rows).into_iter().for_each(|row| *counts.entry(row).or_default() += 1);
        for change in self.run(&format!("SELECT _change_type, id, {} FROM table_changes('t', {id})", self.column)) {
            let (kind, row) = change.split_once(' ').unwrap();
            *counts.entry(row.into()).or_default() +=
                if ["insert", "update_postimage"].contains(&kind) { 1 } else { -1 };
        }
        counts.retain(|_, count| *count != 0);
        let present: BTreeMap<_, _> = shown(&self.rows).into_iter().map(|row| (row, 1)).collect();
        assert_eq!(counts, present, "after:\n{}", self.log.join(";\n"));
    }

    fn expect_every_version(&mut self) {
        for version in 0..self.versions.len() {
            let Version { id, time, column, rows, .. } = &self.versions[version];
            let (id, time, column, rows) = (id.clone(), time.clone(), column.clone(), rows.clone());
            self.expect(&format!("t FOR VERSION AS OF {id}"), &column, &rows);
            if !time.is_empty() {
                self.expect(&format!("t FOR TIMESTAMP AS OF '{time}'"), &column, &rows);
            }
        }
    }

    fn step(&mut self, step: usize) {
        let version = self.random.random_range(0..self.versions.len());
        match self.random.random_range(0..30) {
            0..12 => self.change_rows(),
            12..16 => self.transaction(),
            16..20 => self.evolve(step),
            20 => self.write_audit_publish(),
            21 => _ = self.run("OPTIMIZE t"),
            22 => _ = self.run(&format!("OPTIMIZE t WHERE id < 20 ZORDER BY (id, {})", self.column)),
            23 => {
                self.versions[version].is_tagged = true;
                self.run(&format!("ALTER TABLE t CREATE TAG v{step} AS OF VERSION {}", self.versions[version].id));
            }
            24 => {
                (self.rows, self.column) = (self.versions[version].rows.clone(), self.versions[version].column.clone());
                self.run(&format!("RESTORE TABLE t TO VERSION AS OF {}", self.versions[version].id));
            }
            25 => {
                self.expect_every_version();
                self.run("VACUUM t RETAIN 0 HOURS");
                let head = self.lake.value(HEAD);
                self.versions.retain(|version| version.is_tagged || head.starts_with(&version.id));
                self.versions.iter_mut().for_each(|version| version.time.clear());
            }
            26 => {
                self.run("DROP TABLE t; VACUUM; UNDROP TABLE t");
                // A catalog that is kept apart is not copied with the folder.
                let is_apart = std::env::var_os("TARN_TEST_CATALOG").is_some();
                self.lake = if is_apart { self.lake.reopen() } else { self.lake.copy(|_| {}) };
            }
            _ => self.expect_changes_since(version),
        }
        self.expect_present();
        self.note_version();
    }

    fn note_version(&mut self) {
        let head = self.lake.value(HEAD);
        let (id, time) = head.split_once(' ').unwrap();
        if self.versions.iter().all(|version| version.id != id) {
            let (column, rows) = (self.column.clone(), self.rows.clone());
            self.versions.push(Version { id: id.into(), time: time.into(), column, rows, is_tagged: false });
        }
    }
}

const HEAD: &str = "SELECT snapshot_id, now() FROM \"t$refs\" WHERE name = 'main'";

fn follows_the_model(seed: u64) {
    let mut lake = Lake::new();
    let options = format!("'format-version' = {}, 'commit.manifest.min-count-to-merge' = 4", 2 + seed % 2);
    lake.run(&format!("CREATE TABLE t (id int PRIMARY KEY, n int) WITH ({options}); INSERT INTO t VALUES (0, 0)"));
    let (random, log) = (StdRng::seed_from_u64(seed), vec![format!("-- TARN_SEED={seed}")]);
    let mut model = Model { lake, random, rows: [(0, Some(0))].into(), column: "n".into(), versions: Vec::new(), log };
    model.note_version();
    (0..STEPS).for_each(|step| model.step(step));
    model.expect_every_version();
    assert_eq!(model.lake.problems(), [""; 0]);
}

#[test]
fn every_version_matches_the_model() {
    let first = seed().unwrap_or(1);
    (first..first + 4).for_each(follows_the_model);
}
