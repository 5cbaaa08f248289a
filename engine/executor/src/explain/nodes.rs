//! One node of a logical plan as a step.

use std::time::Duration;

use datafusion::common::JoinType;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Expr, FetchType, Join, LogicalPlan, Operator, SkipType, SortExpr, TableScan, binary_expr,
};
use tarn_optimizer::hash_keys;
use tarn_plan::{Fence, Recursion};
use tarn_sources::federation::RemoteTable;
use tarn_sources::scan::{ScanExec, Source};
use tarn_types::quote_name;

use super::Explainer;
use super::names::{self, Scope};
use super::parts::provider;
use super::tree::{Kind, Step, Table, Value};

/// What running a node has shown.
#[derive(Default)]
pub(super) struct Work<'p> {
    pub inputs: Vec<Step>,
    /// `None` where nothing counts them, and then the time is unknown too.
    pub rows: Option<u64>,
    pub time: Duration,
    pub scan: Option<&'p ScanExec>,
    pub spilled_bytes: u64,
    pub is_pipelined: bool,
    /// Of a join that searches for the rows within them.
    pub has_bounds: bool,
    /// Of a join that hashes each term of an `OR`.
    pub has_alternatives: bool,
    /// Operators that no node accounts for.
    pub other_operators: Vec<String>,
}

/// PostgreSQL's words, with the first input as the left one.
fn join_type(kind: JoinType) -> &'static str {
    match kind {
        JoinType::Inner => "Inner",
        JoinType::Left => "Left",
        JoinType::Right => "Right",
        JoinType::Full => "Full",
        JoinType::LeftSemi => "Semi",
        JoinType::RightSemi => "Right Semi",
        JoinType::LeftAnti => "Anti",
        JoinType::RightAnti => "Right Anti",
        JoinType::LeftMark => "Mark",
        JoinType::RightMark => "Right Mark",
    }
}

fn is_computed(expr: &Expr) -> bool {
    match expr {
        Expr::Alias(alias) => is_computed(&alias.expr),
        // The binder's, which are not printed.
        Expr::Cast(cast) => is_computed(&cast.expr),
        other => other.try_as_col().is_none(),
    }
}

impl Explainer<'_> {
    /// A node that only passes columns on is no step, and gives its input's.
    pub(super) fn step(&mut self, node: &LogicalPlan, mut work: Work) -> Step {
        let facts = self.facts(node);
        let is_passive = matches!(node, LogicalPlan::Projection(own) if !own.expr.iter().any(is_computed));
        if is_passive && let Some(mut input) = work.inputs.pop() {
            input.time = input.time.map(|own| own + work.time);
            return input;
        }
        let scope = names::scope(node, &self.facts_of_inputs(node));
        let mut step = self.described(node, &scope, &mut work);
        if self.disclosure.is_verbose && !matches!(node, LogicalPlan::TableScan(_)) {
            let columns = facts.columns.iter().map(|column| self.names.printed(column));
            self.add_sql(&mut step, "output", "Output", Value::List(columns.collect()));
        }
        self.finish(&mut step, facts.estimate.rows, work);
        let subqueries = self.subqueries(&node.expressions(), &scope);
        step.inputs.extend(subqueries);
        step
    }

    /// Gives a step its figures and its inputs.
    pub(super) fn finish(&self, step: &mut Step, estimated_rows: f64, work: Work) {
        let shown = self.disclosure;
        step.estimated_rows = shown.estimates.then(|| estimated_rows.round() as u64);
        step.rows = work.rows.filter(|_| shown.has_run);
        step.time = step.rows.and(Some(work.time)).filter(|_| shown.times);
        step.inputs.extend(work.inputs);
        if let Some(scan) = work.scan {
            step.add("join_filters", "Join Filters", Value::List(scan.joined_columns().map(quote_name).collect()));
            match scan.counters(shown.has_run) {
                Some(counters) => step.counters = counters,
                None => step.add("counts left out", "Counts Left Out", Value::Yes),
            }
        }
        if work.spilled_bytes > 0 {
            step.add("spilled", "Spilled Bytes", Value::Bytes(work.spilled_bytes));
        }
        step.add("with", "Operators", Value::List(work.other_operators));
        if shown.is_verbose && work.is_pipelined {
            step.add("pipelined", "Pipelined", Value::Yes);
        }
    }

    /// The optimiser moves and folds a mask's parts, so any expression may hold its salt.
    fn add_sql(&self, step: &mut Step, label: &'static str, key: &'static str, value: Value) {
        if self.disclosure.expressions {
            step.add(label, key, value);
        }
    }

    fn list(&self, exprs: &[Expr], scope: &Scope) -> Value {
        Value::List(exprs.iter().map(|expr| self.names.sql(expr, scope)).collect())
    }

    fn all_of(&self, conditions: impl IntoIterator<Item = Expr>, scope: &Scope) -> Value {
        Value::Text(conjunction(conditions).map(|all| self.names.sql(&all, scope)).unwrap_or_default())
    }

    pub(super) fn sort(&self, keys: &[SortExpr], scope: &Scope) -> Step {
        let mut step = Step::new(Kind::Sort, Vec::new());
        let keys = keys.iter().map(|key| self.names.sort_key(key, scope));
        self.add_sql(&mut step, "", "Sort Key", Value::List(keys.collect()));
        step
    }

    fn described(&mut self, node: &LogicalPlan, scope: &Scope, work: &mut Work) -> Step {
        let (kind, sql) = match node {
            LogicalPlan::TableScan(scan) => return self.scan(scan, work),
            LogicalPlan::Join(join) => return self.join(join, scope, work),
            LogicalPlan::Sort(sort) => {
                let mut step = self.sort(&sort.expr, scope);
                sort.fetch.into_iter().for_each(|rows| step.add("limit", "Limit", Value::Count(rows as u64)));
                return step;
            }
            LogicalPlan::Filter(filter) => {
                (Kind::Filter, vec![("", "Filter", Value::Text(self.names.sql(&filter.predicate, scope)))])
            }
            LogicalPlan::Projection(projection) => {
                let facts = self.facts(node);
                let computed = projection.expr.iter().zip(&facts.columns).filter(|(expr, _)| is_computed(expr));
                let computed = computed.map(|(expr, column)| {
                    let sql = self.names.sql(expr, scope);
                    let name = self.names.printed(column);
                    if sql == name { sql } else { format!("{sql} AS {name}") }
                });
                (Kind::Project, vec![("", "Expressions", Value::List(computed.collect()))])
            }
            LogicalPlan::Aggregate(groups) => {
                let keys = ("keys", "Group Key", self.list(&groups.group_expr, scope));
                (Kind::Aggregate, vec![keys, ("values", "Aggregates", self.list(&groups.aggr_expr, scope))])
            }
            LogicalPlan::Window(window) => {
                (Kind::Window, vec![("", "Functions", self.list(&window.window_expr, scope))])
            }
            LogicalPlan::Limit(limit) => {
                let mut counts = Vec::new();
                if let Ok(FetchType::Literal(Some(rows))) = limit.get_fetch_type() {
                    counts.push(("", "Limit", Value::Count(rows as u64)));
                }
                if let Ok(SkipType::Literal(rows @ 1..)) = limit.get_skip_type() {
                    counts.push(("offset", "Offset", Value::Count(rows as u64)));
                }
                (Kind::Limit, counts)
            }
            LogicalPlan::Unnest(unnest) => {
                let arrays = Vec::from_iter(unnest.exec_columns.iter().cloned().map(Expr::Column));
                (Kind::Unnest, vec![("", "Expressions", self.list(&arrays, scope))])
            }
            LogicalPlan::Union(_) => (Kind::Union, Vec::new()),
            LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => (Kind::Values, Vec::new()),
            _ if let Some(recursion) = Recursion::of(node) => {
                (Kind::Recursion, vec![("", "CTE Name", Value::Text(recursion.name.clone()))])
            }
            LogicalPlan::Extension(extension) => {
                let expressions = ("", "Expressions", self.list(&node.expressions(), scope));
                (Kind::Other(extension.node.name().into()), vec![expressions])
            }
            other => {
                let name = other.display().to_string();
                (Kind::Other(name.chars().take_while(char::is_ascii_alphabetic).collect()), Vec::new())
            }
        };
        let mut step = Step::new(kind, Vec::new());
        sql.into_iter().for_each(|(label, key, value)| self.add_sql(&mut step, label, key, value));
        step
    }

    fn join(&self, join: &Join, scope: &Scope, work: &Work) -> Step {
        let (keys, conditions) = hash_keys(join);
        let kind = match keys.is_empty() && !work.has_alternatives {
            true if work.has_bounds => Kind::RangeJoin,
            true => Kind::NestedLoop,
            false => Kind::HashJoin,
        };
        let mut step = Step::new(kind, Vec::new());
        let keys = keys.into_iter().map(|key| {
            binary_expr(key.left, if key.nulls_match { Operator::IsNotDistinctFrom } else { Operator::Eq }, key.right)
        });
        step.add("", "Join Type", Value::Text(join_type(join.join_type).into()));
        self.add_sql(&mut step, "on", "Hash Cond", self.all_of(keys, scope));
        self.add_sql(&mut step, "filter", "Join Filter", self.all_of(conditions, scope));
        step
    }

    fn scan(&mut self, scan: &TableScan, work: &mut Work) -> Step {
        let alias = self.names.table(scan);
        if let Some(step) = self.scan_of_part(scan, work) {
            return step;
        }
        let (source, remote) = (provider::<Source>(scan), provider::<RemoteTable>(scan));
        let (kind, table) = match (source, remote, provider::<Fence>(scan)) {
            (Some(source), ..) => (Kind::Scan, source.table_name().map_or(Table::named(&source.name), Table::from)),
            (_, Some(remote), _) => {
                let (database, name) = remote.name();
                (Kind::RemoteScan, Table { schema: Some(format!("{database}.{}", name.schema)), ..name.into() })
            }
            (.., Some(fence)) => (Kind::RestrictedScan, Table::of_text(&fence.name)),
            _ => (Kind::Scan, Table::named(&alias)),
        };
        let mut step = Step::new(kind, Vec::new());
        if alias != table.name {
            step.add("alias", "Alias", Value::Text(alias));
        }
        step.table = Some(table);
        if let Some(remote) = remote {
            self.add_sql(
                &mut step,
                "query",
                "Remote SQL",
                Value::Text(remote.query(scan.projection.as_ref(), scan.fetch)),
            );
            return step;
        }
        let columns = scan.projected_schema.fields().iter().map(|field| self.names.column_of(scan, field.name()));
        step.add("columns", "Output", Value::List(columns.collect()));
        self.add_sql(&mut step, "filter", "Filter", self.all_of(scan.filters.clone(), &self.names.scope_of(scan)));
        scan.fetch.into_iter().for_each(|rows| step.add("limit", "Limit", Value::Count(rows as u64)));
        step
    }
}
