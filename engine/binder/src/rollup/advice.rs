//! `system.rollup_advice`: rollups that would answer the logged queries, and those that answered none.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::logical_expr::Expr;
use tarn_common::Result;
use tarn_parser::parse_query;
use tarn_sources::history::cells::{Contents, column, to_batch};
use tarn_sources::scan::Source;
use tarn_storage::{Name, Table};
use tarn_types::SqlType::{self, Int8, Text};
use tarn_types::datetime::interval::Unit;
use tarn_types::datetime::{DAY, HOUR, MINUTE};
use tarn_types::function::Identity;
use tarn_types::kernel::identify;
use tarn_types::{integer_of, quote_name};

use super::block::Block;
use super::conditions::{comparison, equated};
use super::definition::Definition;
use super::matching::Matcher;
use super::unparse::advised_sql;
use super::{Refresh, RollupUsage, Shape};
use crate::{Environment, bind_query};

/// A rollup is worth advising if it is this many times smaller than its largest table...
const LEAST_SHRINKING: f64 = 10.0;
/// ...and takes on another query's keys while it stays this many times smaller.
const SHARED_SHRINKING: f64 = 500.0;
const FEWEST_RUNS: i64 = 2;
/// Of the kinds of aggregate that took the most time.
const MOST_SHAPES: usize = 200;
const BYTES_A_VALUE: f64 = 8.0;

/// One kind of aggregate, how often it ran, and for how many milliseconds in all.
struct Demand<'a> {
    shape: &'a Shape,
    runs: i64,
    elapsed_ms: f64,
}

/// A rollup in the making, as SQL.
#[derive(Clone)]
struct ProposedRollup<'a> {
    /// Its `FROM` and `WHERE`.
    rows: String,
    /// Each with the column that it comes from, and an estimate of its number of values.
    keys: BTreeMap<String, (String, f64)>,
    calls: BTreeSet<String>,
    sources: Vec<Source>,
    demands: Vec<&'a Demand<'a>>,
}

#[derive(Default)]
struct Advice {
    rollup: String,
    statement: String,
    queries: i64,
    /// Its rows and bytes, and the milliseconds that it would have saved. `None` for one to drop.
    estimates: Option<[i64; 3]>,
}

fn qualified(name: &Name) -> String {
    format!("{}.{}", quote_name(&name.schema), quote_name(&name.name))
}

/// The coarsest bucket that a constant starts, for a bound on a time.
fn grain_of(bound: &Expr) -> Option<Unit> {
    let micros = integer_of(comparison(bound)?.2)?;
    [(Unit::Day, DAY), (Unit::Hour, HOUR), (Unit::Minute, MINUTE)]
        .into_iter()
        .find(|(_, unit)| micros % i128::from(*unit) == 0)
        .map(|(grain, _)| grain)
}

/// About how many buckets of a grain a column's range has.
fn buckets(grain: Unit, ty: &SqlType, (low, high): (i128, i128)) -> Option<f64> {
    let lengths = [
        (Unit::Minute, 1.0 / 1440.0),
        (Unit::Hour, 1.0 / 24.0),
        (Unit::Day, 1.0),
        (Unit::Week, 7.0),
        (Unit::Month, 30.0),
        (Unit::Quarter, 91.0),
        (Unit::Year, 365.0),
    ];
    let days = (high - low) as f64 / if *ty == SqlType::Date { 1.0 } else { DAY as f64 };
    lengths.into_iter().find(|(own, _)| grain == *own).map(|(_, length)| days / length + 1.0)
}

impl<'a> ProposedRollup<'a> {
    fn new(environment: &Environment, tables: &BTreeMap<String, Table>, demand: &'a Demand<'a>) -> Option<Self> {
        let shape = demand.shape;
        let schema = demand.shape.schema().ok()?;
        let tables: Vec<_> = shape.tables.iter().map(|uuid| tables.get(uuid)).collect::<Option<_>>()?;
        let sources: Vec<_> =
            tables.iter().map(|table| environment.source((*table).clone()).ok()).collect::<Option<_>>()?;
        let find = |column: &Column| {
            let origin = shape.origins.get(&column.name)?;
            Some((origin, sources[origin.table].schema.fields.iter().position(|field| field.id == origin.id)?))
        };
        let name = |column: &Column| {
            let (origin, at) = find(column)?;
            let own = quote_name(&sources[origin.table].schema.fields[at].name);
            Some(if tables.len() > 1 { format!("t{}.{own}", origin.table + 1) } else { own })
        };
        let values = |column: &Column, grain: Option<Unit>| {
            let (origin, at) = find(column)?;
            let source = &sources[origin.table];
            let summary = &sources[origin.table].summaries[at];
            let span = summary.range.map(|(low, high)| (high - low + 1) as f64);
            let by_grain = grain.zip(summary.range).and_then(|(grain, range)| buckets(grain, &origin.ty, range));
            let known = [summary.distinct, span, by_grain, (origin.ty == SqlType::Bool).then_some(2.0)];
            Some((column.name.clone(), known.into_iter().flatten().fold(source.rows as f64, f64::min).max(1.0)))
        };
        let (mut keys, mut calls) = (BTreeMap::new(), BTreeSet::new());
        let mut plain = Vec::new();
        for key in &shape.keys {
            let grain = match identify(key) {
                Some((Identity::Truncate(unit, _), _)) => Some(*unit),
                Some((Identity::Cast { to: SqlType::Date, .. }, _)) => Some(Unit::Day),
                _ => None,
            };
            match (grain, advised_sql(key, &name), Vec::from_iter(key.column_refs()).as_slice()) {
                (Some(_), Some(text), [time]) => _ = keys.insert(text, values(time, grain)?),
                _ => plain.push(key),
            }
        }
        let is_join = |condition: &&Expr| {
            equated(condition, &schema)
                .is_some_and(|[a, b]| find(a).map(|own| own.0.table) != find(b).map(|own| own.0.table))
        };
        let (joins, filters): (Vec<_>, Vec<_>) = shape.conditions.iter().partition(is_join);
        for filter in filters {
            let time = comparison(filter).and_then(|(value, ..)| value.try_as_col());
            let time = time.filter(|time| {
                find(time).is_some_and(|(own, _)| matches!(own.ty, SqlType::Timestamp | SqlType::Timestamptz))
            });
            match time.zip(grain_of(filter)) {
                Some((time, grain)) => {
                    _ = keys.insert(format!("date_trunc('{grain}', {})", name(time)?), values(time, Some(grain))?)
                }
                None => plain.push(filter),
            }
        }
        for call in &shape.calls {
            match advised_sql(call, &name) {
                Some(text) => _ = calls.insert(text),
                None => plain.push(call),
            }
        }
        for column in plain.into_iter().flat_map(Expr::column_refs) {
            keys.insert(name(column)?, values(column, None)?);
        }
        let from = tables.iter().zip(1..).map(|(table, number)| match tables.len() {
            1 => qualified(table.name()),
            _ => format!("{} t{number}", qualified(table.name())),
        });
        let joins = joins.into_iter().map(|join| {
            let mut sides = equated(join, &schema)?.map(name);
            sides.sort();
            Some(format!("{} = {}", sides[0].as_ref()?, sides[1].as_ref()?))
        });
        let joins = Vec::from_iter(joins.collect::<Option<BTreeSet<_>>>()?).join(" AND ");
        let rows = format!(
            "FROM {}{}{joins}",
            from.collect::<Vec<_>>().join(", "),
            if joins.is_empty() { "" } else { " WHERE " }
        );
        Some(Self { rows, keys, calls, sources, demands: vec![demand] })
    }

    fn base_rows(&self) -> f64 {
        self.sources.iter().map(|source| source.rows).max().unwrap_or(0) as f64
    }

    /// Of the buckets of one column, only the finest counts.
    fn groups(&self) -> f64 {
        let mut finest = BTreeMap::<&str, f64>::new();
        for (column, values) in self.keys.values() {
            finest.entry(column).and_modify(|known| *known = known.max(*values)).or_insert(*values);
        }
        finest.values().product::<f64>().min(self.base_rows())
    }

    fn merged(&self, other: &Self) -> Option<Self> {
        let mut both = (self.rows == other.rows).then(|| self.clone())?;
        both.keys.extend(other.keys.clone());
        both.calls.extend(other.calls.clone());
        both.demands.extend(&other.demands);
        (both.groups() <= (both.base_rows() / SHARED_SHRINKING).max(self.groups()).max(other.groups())).then_some(both)
    }

    fn query(&self) -> String {
        let keys = self.keys.keys().zip(1..).map(|(key, number)| format!("{key} AS key_{number}"));
        let calls = self.calls.iter().map(String::as_str).chain(self.calls.is_empty().then_some("count(*)"));
        let items: Vec<_> =
            keys.chain(calls.zip(1..).map(|(call, number)| format!("{call} AS value_{number}"))).collect();
        let positions: Vec<_> = (1..=self.keys.len()).map(|position| position.to_string()).collect();
        let grouping = if positions.is_empty() { String::new() } else { format!(" GROUP BY {}", positions.join(", ")) };
        format!("SELECT {} {}{grouping}", items.join(", "), self.rows)
    }

    fn is_answered<'d>(
        &self,
        environment: &Environment,
        shape: &Shape,
        by: impl IntoIterator<Item = &'d Definition>,
    ) -> bool {
        let scans = self.sources.iter().map(|source| environment.scan_of("table", Arc::new(source.clone())).ok());
        let Some((placed, inputs)) =
            scans.collect::<Option<Vec<_>>>().and_then(|scans| Some((shape.over(&scans)?, scans)))
        else {
            return false;
        };
        let keys = placed.each(&shape.keys).into_iter().map(|key| (Column::new_unqualified("key"), key)).collect();
        let (conditions, calls) = (placed.each(&shape.conditions), placed.each(&shape.calls));
        let block = Block { inputs, conditions, keys, calls, ..Block::default() };
        let matcher = Matcher::new(environment, &block);
        by.into_iter().any(|definition| matcher.answer(definition, "").is_ok())
    }

    /// Binds the text, and counts only the queries that the result really answers.
    fn advice(&self, outer: &Environment, name: Name) -> Option<Advice> {
        let environment = outer.apart(outer.context.zone, None);
        let query = self.query();
        let definition =
            Definition::of(&bind_query(&environment, &*parse_query(&query).ok()?).ok()?.plan, outer.context.zone)
                .ok()?;
        let answered = self.demands.iter().filter(|demand| self.is_answered(&environment, demand.shape, [&definition]));
        let (queries, elapsed_ms) =
            answered.fold((0, 0.0), |(runs, ms), demand| (runs + demand.runs, ms + demand.elapsed_ms));
        let groups = self.groups();
        let saved_share = 1.0 - self.groups() / self.base_rows();
        let estimates = [groups, groups * BYTES_A_VALUE * definition.columns.len() as f64, elapsed_ms * saved_share];
        (queries >= FEWEST_RUNS).then(|| Advice {
            statement: format!("CREATE MATERIALIZED VIEW {} AS {query}", qualified(&name)),
            rollup: name.to_string(),
            queries,
            estimates: Some(estimates.map(|estimate| estimate.round() as i64)),
        })
    }
}

fn demands<'a>(log: &'a [(Arc<RollupUsage>, f64)]) -> Vec<Demand<'a>> {
    let mut all = std::collections::HashMap::<_, Demand>::new();
    for (findings, elapsed_ms) in log {
        for shape in &findings.unanswered {
            let demand = all.entry((&shape.tables, &shape.conditions, &shape.keys, &shape.calls)).or_insert(Demand {
                shape,
                runs: 0,
                elapsed_ms: 0.0,
            });
            (demand.runs, demand.elapsed_ms) =
                (demand.runs + 1, demand.elapsed_ms + elapsed_ms / findings.unanswered.len() as f64);
        }
    }
    let mut all: Vec<_> = all.into_values().collect();
    all.sort_by(|a, b| b.elapsed_ms.total_cmp(&a.elapsed_ms));
    all.truncate(MOST_SHAPES);
    all
}

/// `log` has what each logged query found, and its milliseconds. `used` names the rollups that any read.
pub fn advice(environment: &Environment, log: &[(Arc<RollupUsage>, f64)], used: &BTreeSet<Name>) -> Result<Contents> {
    let state = &environment.context.objects.state;
    let demands = demands(log);
    let tables = state.tables().filter_map(|(name, _)| environment.load_table(name).ok());
    let tables = tables.map(|table| (table.uuid().to_owned(), table)).collect();
    let mut drafts: Vec<ProposedRollup> = Vec::new();
    let existing =
        state.rollups().filter_map(|(name, _, view)| Refresh::bind(environment, name, view).ok()?.definition.ok());
    let existing: Vec<_> = existing.collect();
    let each = demands.iter().filter_map(|demand| {
        let apart = environment.apart(environment.context.zone, None);
        ProposedRollup::new(environment, &tables, demand)
            .filter(|draft| !draft.is_answered(&apart, demand.shape, &existing))
    });
    for draft in each.filter(|draft| LEAST_SHRINKING * draft.groups() <= draft.base_rows()) {
        let merges = drafts.iter().enumerate().filter_map(|(at, known)| Some((at, known.merged(&draft)?)));
        match merges.min_by(|a, b| a.1.groups().total_cmp(&b.1.groups())) {
            Some((at, merged)) => drafts[at] = merged,
            None => drafts.push(draft),
        }
    }
    let mut rows = Vec::new();
    let mut numbers = 1..;
    for draft in &drafts {
        let largest = draft.sources.iter().max_by_key(|source| source.rows).and_then(Source::whole_table);
        let names = numbers.by_ref().map_while(|number| {
            largest.map(|table| Name::new(&table.name().schema, format!("{:.40}_rollup_{number}", table.name().name)))
        });
        rows.extend(
            { names }.find(|name| !state.relations.contains_key(name)).and_then(|name| draft.advice(environment, name)),
        );
    }
    environment.context.interrupt.check()?;
    rows.sort_by_key(|row| std::cmp::Reverse(row.estimates.map(|[.., saving]| saving)));
    let unused = state.rollups().filter(|(name, ..)| !used.contains(name) && state.dependents(name).next().is_none());
    rows.extend(unused.map(|(name, ..)| Advice {
        rollup: name.to_string(),
        statement: format!("DROP MATERIALIZED VIEW {}", qualified(name)),
        ..Advice::default()
    }));
    to_batch(vec![
        column("advice", Text, &rows, |row| if row.estimates.is_some() { "create" } else { "unused" }),
        column("rollup", Text, &rows, |row| row.rollup.as_str()),
        column("statement", Text, &rows, |row| row.statement.as_str()),
        column("queries", Int8, &rows, |row| row.queries),
        column("estimated_rows", Int8, &rows, |row| row.estimates.map(|[rows, ..]| rows)),
        column("estimated_bytes", Int8, &rows, |row| row.estimates.map(|[_, bytes, _]| bytes)),
        column("estimated_saving_ms", Int8, &rows, |row| row.estimates.map(|[.., saving]| saving)),
    ])
}
