//! Fits a shared `WITH` query to its readers, after El-Helw et al., *Optimization of Common Table Expressions in MPP
//! Database Systems* (VLDB 2015).
//!
//! A plan is optimised with each shared query as a table that has estimates. The readers' columns and filters are
//! then known. If the plan has all the readers, the query keeps just the union of their columns and the `OR` of their
//! filters, or each reader gets a copy of its own where that costs less. Queries are taken from the last defined to
//! the first, since one reads only those before it.
//!
//! Every reader keeps its own filter, and all of them see the same rows: a query is copied only if each run of it is
//! sure to give those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, HashMap, HashSet, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, TableScan, TableSource};
use tarn_common::{Result, SqlState};
use tarn_plan::build::{filtered, project};
use tarn_plan::{SharedResult, tells_nothing};
use tarn_sources::scan::Source;
use tarn_types::function::AggregateKind;

use super::estimate::{self, Estimate};

/// The copies of one query read copies of others, so their number could otherwise double at each link of a chain.
const MOST_COPIES: usize = 64;
/// The cost of keeping a row or reading it back, where a row out of a scan, a join or an aggregate costs 1.
const SPOOL_COST: f64 = 0.5;

type Optimize<'a> = &'a dyn Fn(LogicalPlan) -> Result<LogicalPlan>;

/// A scan's name, and the places of the columns that it reads.
type Reader = (TableReference, Vec<usize>);

/// A shared query's readers in the plans so far.
struct Demand {
    query: SharedResult,
    /// The conditions on each scan, over the query's own columns. A subtree that was copied has several scans.
    readers: BTreeMap<Reader, Vec<Vec<Expr>>>,
}

/// What a query's readers read instead. The plans are optimised.
enum Choice {
    /// The places of the columns that are kept, and their plan.
    Narrowed(Vec<usize>, LogicalPlan),
    Copied(BTreeMap<Reader, LogicalPlan>),
}

/// A [`Choice`] whose own plans have had theirs applied.
enum Replacement {
    Table(Vec<usize>, Arc<dyn TableSource>),
    Copies(BTreeMap<Reader, LogicalPlan>),
}

fn shared_scan(node: &LogicalPlan) -> Option<(&TableScan, &SharedResult)> {
    let LogicalPlan::TableScan(scan) = node else { return None };
    Some((scan, SharedResult::scanned_by(scan)?))
}

fn reader_of(scan: &TableScan) -> Reader {
    let all = || (0..scan.source.schema().fields().len()).collect();
    (scan.table_name.clone(), scan.projection.clone().unwrap_or_else(all))
}

fn columns_at(query: &SharedResult, places: &[usize]) -> Vec<Expr> {
    places.iter().map(|at| Expr::Column(query.plan.schema().qualified_field(*at).into())).collect()
}

/// `outputs` of `input`, under the names that `scan` gives its columns.
fn in_place_of(scan: &TableScan, outputs: Vec<Expr>, input: LogicalPlan) -> DataFusionResult<LogicalPlan> {
    let named = outputs.into_iter().zip(scan.projected_schema.columns());
    let named = named.map(|(own, wanted)| own.alias_qualified(wanted.relation, wanted.name));
    Projection::try_new_with_schema(named.collect(), input.into(), scan.projected_schema.clone())
        .map(LogicalPlan::Projection)
}

/// Estimates the shared queries that `plan` reads. One that cannot be optimised fails only if it runs.
#[recursive::recursive]
pub(crate) fn measure(plan: &LogicalPlan, optimize: Optimize) -> Result<()> {
    plan.apply(|node| {
        if let Some((_, query)) = shared_scan(node).filter(|(_, query)| query.estimate.get().is_none()) {
            let estimate = optimize(query.plan.clone()).ok().map(|plan| estimate::of(&plan));
            query.estimate.get_or_init(|| Box::new(estimate));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

/// The estimate for a scan of a shared query that has been measured.
pub(crate) fn estimate_of(scan: &TableScan) -> Option<Estimate> {
    let query = SharedResult::scanned_by(scan)?;
    let whole = query.estimate.get()?.downcast_ref::<Option<Estimate>>()?.as_ref()?;
    let own = reader_of(scan).1.into_iter().map(|at| Column::from(query.plan.schema().qualified_field(at)));
    Some(whole.renamed(own.collect(), scan.projected_schema.columns()))
}

/// Optimises `plan`, and the shared queries that only it reads.
pub(crate) fn rewrite(plan: LogicalPlan, optimize: Optimize) -> Result<LogicalPlan> {
    let plan = optimize(plan)?;
    let mut demands = BTreeMap::new();
    note_readers(&plan, &mut demands)?;
    let mut choices = Vec::new();
    let mut copies_left = MOST_COPIES;
    while let Some((_, demand)) = demands.pop_last() {
        let Some(choice) = demand.choose(optimize, &mut copies_left) else { continue };
        match &choice {
            Choice::Narrowed(_, plan) => note_readers(plan, &mut demands)?,
            Choice::Copied(copies) => copies.values().try_for_each(|copy| note_readers(copy, &mut demands))?,
        }
        choices.push((demand.query, choice));
    }
    let mut replacements = HashMap::new();
    for (query, choice) in choices.into_iter().rev() {
        let replacement = match choice {
            Choice::Narrowed(columns, plan) => {
                let table = query.narrowed(replaced(plan, &replacements)?);
                Replacement::Table(columns, provider_as_source(Arc::new(table)))
            }
            Choice::Copied(copies) => {
                let each = copies.into_iter().map(|(reader, copy)| Ok((reader, replaced(copy, &replacements)?)));
                Replacement::Copies(each.collect::<Result<_>>()?)
            }
        };
        replacements.insert(query.number, replacement);
    }
    replaced(plan, &replacements)
}

fn note_readers(plan: &LogicalPlan, demands: &mut BTreeMap<u64, Demand>) -> Result<()> {
    plan.apply(|node| {
        let (input, conditions) = match node {
            LogicalPlan::Filter(filter) => (filter.input.as_ref(), split_conjunction(&filter.predicate)),
            other => (other, Vec::new()),
        };
        let Some((scan, query)) = shared_scan(input) else { return Ok(TreeNodeRecursion::Continue) };
        let reader = reader_of(scan);
        let own: HashMap<_, _> =
            scan.projected_schema.columns().into_iter().zip(columns_at(query, &reader.1)).collect();
        let restate = |part: Expr| {
            let column = part.try_as_col().and_then(|column| own.get(column)).cloned();
            Ok(column.map_or(Transformed::no(part), Transformed::yes))
        };
        // One that can fail must not meet the rows that the query's own filters remove.
        let harmless = conditions.into_iter().filter(|own| own.any_column_refs() && tells_nothing(own));
        let restated = harmless.map(|condition| Ok(condition.clone().transform_up(restate)?.data));
        let restated = restated.collect::<DataFusionResult<_>>()?;
        let new = || Demand { query: query.clone(), readers: BTreeMap::new() };
        demands.entry(query.number).or_insert_with(new).readers.entry(reader).or_default().push(restated);
        Ok(TreeNodeRecursion::Jump)
    })?;
    Ok(())
}

fn replaced(plan: LogicalPlan, replacements: &HashMap<u64, Replacement>) -> Result<LogicalPlan> {
    if replacements.is_empty() {
        return Ok(plan);
    }
    let rewritten = plan.transform_up(|node| {
        let found = shared_scan(&node).and_then(|(scan, query)| Some((scan, replacements.get(&query.number)?)));
        let Some((scan, replacement)) = found else { return Ok(Transformed::no(node)) };
        let reader = reader_of(scan);
        let unknown = || SqlState::INTERNAL.error("a reader of a WITH query was not counted");
        Ok(Transformed::yes(match replacement {
            Replacement::Table(kept, source) => {
                let places = reader.1.iter().map(|at| kept.binary_search(at).map_err(|_| unknown()));
                let projection = Some(places.collect::<Result<_>>()?);
                LogicalPlan::TableScan(TableScan { source: source.clone(), projection, ..scan.clone() })
            }
            Replacement::Copies(copies) => {
                let copy = copies.get(&reader).ok_or_else(unknown)?;
                in_place_of(scan, copy.schema().columns().into_iter().map(Expr::Column).collect(), copy.clone())?
            }
        }))
    });
    Ok(rewritten?.data)
}

impl Demand {
    /// `None` leaves the query as it was bound.
    fn choose(&self, optimize: Optimize, copies_left: &mut usize) -> Option<Choice> {
        let names: HashSet<_> = self.readers.keys().map(|(name, _)| name).collect();
        self.query.may_be_narrowed_by(names.len()).then_some(())?;
        let columns: BTreeSet<_> = self.readers.keys().flat_map(|(_, columns)| columns).copied().collect();
        let columns = Vec::from_iter(columns);
        let scans: Vec<_> = self.readers.values().flatten().cloned().collect();
        let narrowed = self.plan_for(&columns, &scans, optimize)?;
        let has = |is_sought: fn(&LogicalPlan) -> bool| narrowed.exists(|node| Ok(is_sought(node))).unwrap_or(true);
        let has_groups = has(|node| matches!(node, LogicalPlan::Aggregate(_)));
        let only_scans = !has_groups && !has(|node| matches!(node, LogicalPlan::Join(_)));
        // Without a filter for each reader, copies would only repeat the grouping.
        let may_gain = !has_groups || scans.iter().all(|conditions| !conditions.is_empty());
        if may_gain && !self.query.is_materialized && scans.len() <= *copies_left && is_repeatable(&narrowed) {
            let (work, estimate) = cost(&narrowed);
            let shared_cost = work + SPOOL_COST * estimate.rows * (1 + scans.len()) as f64;
            // Scans read their columns from a cache, and the joins above them can prune them.
            if let Some(copies) = self.copies(if only_scans { f64::INFINITY } else { shared_cost }, optimize) {
                *copies_left -= scans.len();
                return Some(Choice::Copied(copies));
            }
        }
        Some(Choice::Narrowed(columns, narrowed))
    }

    /// A plan for each reader, if they cost less than `budget` together.
    fn copies(&self, mut budget: f64, optimize: Optimize) -> Option<BTreeMap<Reader, LogicalPlan>> {
        let each = self.readers.iter().map(|(reader, scans)| {
            let copy = self.plan_for(&reader.1, scans, optimize)?;
            budget -= cost(&copy).0 * scans.len() as f64;
            (budget > 0.0).then(|| (reader.clone(), copy))
        });
        each.collect()
    }

    /// The query's `columns`, of at least the rows that pass the conditions of one of `scans`.
    fn plan_for(&self, columns: &[usize], scans: &[Vec<Expr>], optimize: Optimize) -> Option<LogicalPlan> {
        let rows = filtered(self.query.plan.clone(), implied_by_each(scans)).ok()?;
        optimize(project(rows, columns_at(&self.query, columns)).ok()?).ok()
    }
}

/// The `OR` of the scans' conditions. Beside it stands one for each column that they all test, which can go below
/// a join or an aggregate where the whole cannot.
fn implied_by_each(scans: &[Vec<Expr>]) -> Option<Expr> {
    let either = |is_kept: &dyn Fn(&Expr) -> bool| {
        let each = scans.iter().map(|all| conjunction(all.iter().filter(|own| is_kept(own)).cloned()));
        disjunction(distinct(each.collect::<Option<Vec<_>>>()?))
    };
    let whole = either(&|_| true)?;
    if scans.iter().all(|conditions| *conditions == scans[0]) {
        return Some(whole);
    }
    let tested: BTreeSet<&Column> = scans[0].iter().flat_map(Expr::column_refs).collect();
    let of_column = |column: &Column| either(&|condition| condition.column_refs().iter().all(|own| *own == column));
    conjunction(distinct(tested.into_iter().filter_map(of_column).chain([whole]).collect()))
}

fn distinct(mut exprs: Vec<Expr>) -> Vec<Expr> {
    let mut seen = HashSet::new();
    exprs.retain(|expr| seen.insert(expr.clone()));
    exprs
}

/// Whether every run of a plan without volatile functions gives the same rows, and reads only what is cheap to read again.
pub(crate) fn is_repeatable(plan: &LogicalPlan) -> bool {
    use LogicalPlan::*;
    let ignores_order = |call: &Expr| {
        use AggregateKind::{BoolAnd, BoolOr, Count, Max, Min, Sum};
        let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else { return false };
        matches!(AggregateKind::of(&call.func), Some(Count | Sum | Min | Max | BoolAnd | BoolOr))
    };
    let may_differ = plan.exists(|node| {
        Ok(match node {
            Projection(_) | Filter(_) | Join(_) | Union(_) | Values(_) | EmptyRelation(_) => false,
            TableScan(scan) => {
                scan.fetch.is_some() || Source::scanned_by(node).is_none() && shared_scan(node).is_none()
            }
            // A sum of floats depends on the order of its terms.
            Aggregate(groups) => {
                !groups.aggr_expr.iter().all(ignores_order)
                    || groups.schema.fields().iter().any(|field| field.data_type().is_floating())
            }
            _ => true,
        })
    });
    may_differ.is_ok_and(|may_differ| !may_differ)
}

/// The rows that a plan's scans, joins and aggregates give in all, and its own estimate.
#[recursive::recursive]
fn cost(plan: &LogicalPlan) -> (f64, Estimate) {
    let (costs, inputs): (Vec<_>, Vec<_>) = plan.inputs().into_iter().map(cost).unzip();
    let estimate = estimate::of_node(plan, inputs);
    let is_work = matches!(plan, LogicalPlan::TableScan(_) | LogicalPlan::Join(_) | LogicalPlan::Aggregate(_));
    (costs.iter().sum::<f64>() + if is_work { estimate.rows } else { 0.0 }, estimate)
}
