//! Guesses at row counts, from the tables' sizes and their columns' ranges and distinct counts. A
//! guess chooses between plans, and never changes an answer.
//!
//! Each column carries its [`Domain`] up the plan. `selectivity` turns conditions into shares of rows.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use datafusion::common::{Column, HashMap, JoinType};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Aggregate, Expr, Join, LogicalPlan, TableScan};
use tarn_plan::Fence;
use tarn_sources::federation::RemoteTable;
use tarn_sources::scan::Source;
use tarn_types::integer_of;

use super::join_keys::hash_keys;

/// For a source that says nothing of its size.
const UNKNOWN_ROWS: f64 = 10_000.0;
/// Nobody writes an anti join that is sure to keep nothing.
const LEAST_UNMATCHED_SHARE: f64 = 0.2;

/// The values that a column is drawn from. Conditions on other columns leave them as they are.
#[derive(Clone, Copy)]
pub(crate) struct Domain {
    pub values: f64,
    pub range: Option<(f64, f64)>,
    /// False if `values` is only the most that there can be.
    pub is_counted: bool,
    /// The same for the columns of one scan, which have no more combinations than it has rows.
    table: u64,
    table_rows: f64,
    /// How many of the table's rows are left.
    kept_rows: f64,
    /// If it is a key of an aggregate whose rows have not been joined, the number of those keys. Otherwise 0.
    group_keys: usize,
}

impl Domain {
    fn new(table: u64, rows: f64, range: Option<(f64, f64)>, counted: Option<f64>) -> Self {
        let most = range.map_or(rows, |(low, high)| (high - low + 1.0).min(rows));
        // A count that is within its error of the most that there can be is taken to be that.
        let values = counted.filter(|counted| *counted < 0.8 * most).unwrap_or(most).max(1.0);
        let is_counted = range.is_some() || counted.is_some();
        Self { values, range, is_counted, table, table_rows: rows, kept_rows: rows, group_keys: 0 }
    }

    /// For the rows of both.
    fn united(self, other: Self) -> Self {
        let range = self.range.zip(other.range).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
        let values = self.values + other.values;
        Self {
            values: range.map_or(values, |(low, high)| values.min(high - low + 1.0)).max(1.0),
            range,
            is_counted: self.is_counted && other.is_counted,
            table: self.table,
            table_rows: self.table_rows + other.table_rows,
            kept_rows: self.kept_rows + other.kept_rows,
            group_keys: 0,
        }
    }
}

/// One side's keys in a join.
#[derive(Clone, Copy)]
pub(crate) struct Keys {
    rows: f64,
    /// The combinations before any filter, and those that are left.
    possible: f64,
    present: f64,
    /// Columns of one key often depend on each other, so several may have far fewer combinations.
    is_reliable: bool,
}

impl Keys {
    /// The share of all pairs of rows that are equal. The side with fewer values is taken to refer to the other, and
    /// a filter to keep those values that are referred to, as one on a calendar does.
    pub(crate) fn share(self, other: Self) -> f64 {
        let present = |keys: Self| if keys.is_reliable { keys.present } else { 1.0 };
        1.0 / self.possible.min(other.possible).max(present(self)).max(present(other))
    }
}

/// The rows of a left, semi or anti join for each row on its left. `passing` is the share for its other conditions.
pub(crate) fn rows_for_each(kind: JoinType, left: Keys, right: Keys, passing: f64) -> f64 {
    let share = left.share(right);
    let any_passes = 1.0 - (1.0 - passing).powf(right.rows / right.present);
    let matched = ((right.present * share).min(1.0) * any_passes).max(f64::EPSILON);
    match kind {
        JoinType::LeftSemi => matched,
        JoinType::LeftAnti => (1.0 - matched).max(LEAST_UNMATCHED_SHARE),
        JoinType::LeftMark => 1.0,
        _ => (right.rows * share * passing).max(1.0),
    }
}

#[derive(Clone)]
pub struct Estimate {
    pub rows: f64,
    pub(crate) domains: HashMap<Column, Domain>,
}

impl Estimate {
    pub(crate) fn of_rows(rows: f64) -> Self {
        Self { rows: rows.max(1.0), domains: HashMap::new() }
    }

    pub(crate) fn with_rows(self, rows: f64) -> Self {
        Self { rows: rows.clamp(1.0, f64::MAX), ..self }
    }

    /// The columns of all, with the rows of the largest.
    pub(crate) fn side_by_side(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut all = Self::of_rows(1.0);
        for Self { rows, domains } in parts {
            let joined = |own: Domain| Domain { kept_rows: own.kept_rows.min(rows), group_keys: 0, ..own };
            all.domains.extend(domains.into_iter().map(|(column, domain)| (column, joined(domain))));
            all.rows = all.rows.max(rows);
        }
        all
    }

    /// With only the columns `from`, under the names `to`.
    pub(crate) fn renamed(&self, from: Vec<Column>, to: Vec<Column>) -> Self {
        let domains = from.iter().zip(to).filter_map(|(from, to)| Some((to, *self.domains.get(from)?)));
        Self { rows: self.rows, domains: domains.collect() }
    }

    pub(crate) fn domain(&self, expr: &Expr) -> Option<Domain> {
        match expr {
            Expr::Column(column) => self.domains.get(column).copied(),
            Expr::Alias(alias) => self.domain(&alias.expr),
            Expr::Cast(cast) => self.domain(&cast.expr),
            Expr::Literal(..) => {
                Some(Domain { values: 1.0, is_counted: true, ..Domain::new(0, self.rows, None, None) })
            }
            // A function of one column has at most that column's values.
            _ => match Vec::from_iter(expr.column_refs())[..] {
                [only] if !expr.is_volatile() => {
                    Some(Domain { range: None, is_counted: false, group_keys: 0, ..*self.domains.get(only)? })
                }
                _ => None,
            },
        }
    }

    /// How many values it has at most, if it comes from a column of a table.
    pub fn distinct(&self, expr: &Expr) -> Option<f64> {
        self.domain(expr).map(|domain| domain.values)
    }

    pub(crate) fn keys<'a>(&self, keys: impl Iterator<Item = &'a Expr>) -> Keys {
        let unknown = Domain::new(0, self.rows, None, None);
        let domains = Vec::from_iter(keys.map(|key| self.domain(key).unwrap_or(unknown)));
        // For each table: the product of its keys' values, its rows, and those that are left.
        let mut tables = BTreeMap::new();
        for domain in &domains {
            tables.entry(domain.table).or_insert((1.0, domain.table_rows, domain.kept_rows)).0 *= domain.values;
        }
        let possible: f64 = tables.values().map(|(values, rows, _)| rows.min(*values)).product();
        let present: f64 = tables.values().map(|(values, _, kept)| kept.min(*values)).product();
        let group_keys = domains.iter().map(|domain| domain.group_keys).max().unwrap_or(0);
        let is_unique = group_keys > 0 && domains.iter().filter(|own| own.group_keys > 0).count() >= group_keys;
        // Joined tables have far fewer combinations than their product.
        let most = tables.values().map(|(_, rows, _)| *rows).fold(self.rows, f64::max);
        Keys {
            rows: self.rows,
            possible: possible.clamp(1.0, most.max(1.0)),
            present: if is_unique { self.rows } else { present.min(self.rows) }.max(1.0),
            is_reliable: is_unique || matches!(domains[..], [only] if only.is_counted),
        }
    }

    /// The estimate for `plan`, whose columns are `exprs` over this one.
    fn projected(&self, plan: &LogicalPlan, exprs: &[Expr]) -> Self {
        let columns = plan.schema().columns().into_iter().zip(exprs);
        let domains = columns.filter_map(|(column, expr)| Some((column, self.domain(expr)?)));
        Self { rows: self.rows, domains: domains.collect() }
    }

    fn grouped(&self, plan: &LogicalPlan, aggregate: &Aggregate) -> Self {
        let keys = &aggregate.group_expr;
        if let [Expr::GroupingSet(sets)] = &keys[..] {
            return Self::of_rows(self.keys(sets.distinct_expr().into_iter()).present);
        }
        let rows = self.keys(keys.iter()).present;
        let domains = plan.schema().columns().into_iter().zip(keys).map(|(column, key)| {
            let domain = self.domain(key).unwrap_or(Domain::new(0, rows, None, None));
            (column, Domain { group_keys: keys.len(), ..domain })
        });
        Self { rows, domains: domains.collect() }
    }
}

fn of_scan(scan: &TableScan) -> Estimate {
    if let Some(known) = crate::shared::estimate_of(scan) {
        return known;
    }
    let provider = source_as_provider(&scan.source).ok();
    if let Some(fence) = provider.as_ref().and_then(|provider| provider.downcast_ref::<Fence>()) {
        let inside = of(&fence.plan);
        // A plan that turned on a column's range would tell where the hidden values end.
        let labelled = |(column, domain): (Column, Domain)| {
            (column.with_relation(scan.table_name.clone()), Domain { range: None, ..domain })
        };
        return Estimate { domains: inside.domains.into_iter().map(labelled).collect(), ..inside }
            .filtered(scan.filters.iter());
    }
    let Some(source) = provider.as_ref().and_then(|provider| provider.downcast_ref::<Source>()) else {
        return Estimate::of_rows(RemoteTable::scanned_by(scan).and_then(|table| table.rows).unwrap_or(UNKNOWN_ROWS));
    };
    let filtered = of_table(scan, source).filtered(scan.filters.iter());
    let rows = filtered.rows * source.correction;
    filtered.with_rows(rows)
}

/// Before the scan's filters.
pub(crate) fn of_table(scan: &TableScan, source: &Source) -> Estimate {
    let table = BuildHasherDefault::<DefaultHasher>::new().hash_one(&scan.table_name);
    let rows = source.rows.max(1) as f64;
    let domains = source.schema.fields.iter().zip(&source.summaries).map(|(field, summary)| {
        let range = summary.range.map(|(low, high)| (low as f64, high as f64));
        (Column::new(Some(scan.table_name.clone()), &field.name), Domain::new(table, rows, range, summary.distinct))
    });
    Estimate { rows, domains: domains.collect() }
}

fn of_union(plan: &LogicalPlan, inputs: &[Estimate]) -> Estimate {
    let mut united: Vec<Option<Domain>> = Vec::new();
    for (at, (input, estimate)) in plan.inputs().into_iter().zip(inputs).enumerate() {
        let columns = input.schema().columns();
        let own = columns.iter().map(|column| estimate.domains.get(column).copied());
        let own = own.map(|own| own.map(|own| Domain { kept_rows: own.kept_rows.min(estimate.rows), ..own }));
        united = match at {
            0 => own.collect(),
            _ => united.into_iter().zip(own).map(|(all, own)| Some(all?.united(own?))).collect(),
        };
    }
    let domains = plan.schema().columns().into_iter().zip(united).filter_map(|(column, own)| Some((column, own?)));
    Estimate { rows: inputs.iter().map(|input| input.rows).sum(), domains: domains.collect() }
}

fn of_join(join: &Join, left: Estimate, right: Estimate) -> Estimate {
    use JoinType::*;
    let (keys, others) = hash_keys(join);
    let first = left.keys(keys.iter().map(|key| &key.left));
    let second = right.keys(keys.iter().map(|key| &key.right));
    let both = Estimate::side_by_side([left, right]);
    let passing = both.share(others.iter());
    let matches = first.rows * second.rows * first.share(second) * passing;
    both.with_rows(match join.join_type {
        Inner => matches,
        Full => matches.max(first.rows + second.rows),
        kind @ (Left | LeftSemi | LeftAnti | LeftMark) => first.rows * rows_for_each(kind, first, second, passing),
        kind => second.rows * rows_for_each(kind.swap(), second, first, passing),
    })
}

/// The estimate for `plan`, given those for its inputs.
pub fn of_node(plan: &LogicalPlan, mut inputs: Vec<Estimate>) -> Estimate {
    if let LogicalPlan::Union(_) = plan {
        return of_union(plan, &inputs);
    }
    let last = inputs.pop();
    match (plan, inputs.pop(), last) {
        (LogicalPlan::TableScan(scan), ..) => of_scan(scan),
        (LogicalPlan::Values(values), ..) => Estimate::of_rows(values.values.len() as f64),
        // A recursion, of perhaps ten rounds.
        (LogicalPlan::Extension(_), Some(first), Some(step)) => Estimate::of_rows(first.rows + 10.0 * step.rows),
        (LogicalPlan::Filter(filter), _, Some(input)) => input.filtered([&filter.predicate].into_iter()),
        (LogicalPlan::Projection(projection), _, Some(input)) => input.projected(plan, &projection.expr),
        (LogicalPlan::Aggregate(aggregate), _, Some(input)) => input.grouped(plan, aggregate),
        (LogicalPlan::Limit(limit), _, Some(input)) => {
            let fetch = limit.fetch.as_ref().and_then(|fetch| integer_of(fetch.as_literal()?));
            let rows = fetch.map_or(input.rows, |fetch| input.rows.min(fetch as f64));
            input.with_rows(rows)
        }
        (LogicalPlan::Join(join), Some(left), Some(right)) => of_join(join, left, right),
        (_, _, Some(input)) => input,
        _ => Estimate::of_rows(1.0),
    }
}

#[recursive::recursive]
pub fn of(plan: &LogicalPlan) -> Estimate {
    of_node(plan, plan.inputs().into_iter().map(of).collect())
}
