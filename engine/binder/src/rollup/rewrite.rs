//! Chooses the rollup, and the snapshot of it, that answers an aggregate most cheaply.
//!
//! A matching rollup need not be fresh: its snapshot is combined with the delta to the versions that the query reads.
//! It is declined if its states cannot absorb that delta, or if it would read more rows than the base tables have. Of
//! the rest, the one that covers the most tables wins, and then the one with the fewest rows.
//!
//! The new plan has the aggregate's columns, types and rows. An error in a rollup only rules that rollup out: nothing
//! but a cancellation fails the query.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tarn_common::{Error, Result, SqlState};
use tarn_plan::build::{filtered, joined};
use tarn_storage::{Name, Snapshot, Table, View};
use tarn_types::function::{Failure, failure};

use super::block::{Block, table_of};
use super::definition::Definition;
use super::delta::Delta;
use super::fingerprint::Fingerprint;
use super::groups::Groups;
use super::matching::{Matcher, Mismatch, RollupMatch};
use super::plans::{grouped, product};
use super::record::{Base, Record};
use super::states::StateKind;
use super::verification::has_same_groups;
use super::{Refresh, Shape};
use crate::Environment;

const DEFINITIONS_KEPT: usize = 4096;

/// A rollup's query, bound. It serves just the snapshots that have its fingerprint, so it is never wrong,
/// however old.
struct BoundRollup {
    definition: Result<Arc<Definition>, &'static str>,
    fingerprint: Fingerprint,
    /// The snapshot whose rows have been compared with the definition, and whether they agreed.
    verdict: Mutex<Option<(i64, bool)>>,
    /// The UUID of every table that it reads.
    tables: Vec<String>,
}

/// What all statements share: each rollup's bound query, by the metadata file of its table.
pub struct Rollups(Cache<String, Arc<BoundRollup>>);

impl Default for Rollups {
    fn default() -> Self {
        Self(Cache::new(DEFINITIONS_KEPT))
    }
}

/// One statement's use of rollups.
pub struct Rewriter {
    rollups: Arc<Rollups>,
    /// `tarn.rollups`
    is_on: bool,
    explains: bool,
    findings: Mutex<RollupUsage>,
}

#[derive(Clone, Default)]
pub struct RollupUsage {
    pub used: Vec<Name>,
    /// Whether any of those is behind.
    pub reads_changes: bool,
    /// The aggregates that no rollup answered.
    pub unanswered: Vec<Shape>,
    /// For `EXPLAIN`.
    pub notes: Vec<String>,
}

struct Candidate<'a> {
    name: &'a Name,
    definition: Arc<Definition>,
    answer: RollupMatch,
    snapshot: Table,
    delta: Delta,
    /// The rows to read: the snapshot's and the delta's.
    rows: u64,
}

/// Any sum can overflow, so that does not count.
fn may_fail(expr: &Expr) -> bool {
    failure(expr) == Failure::Any
}

/// The newest snapshot of `rollup` that is not ahead of `tables`, or else the oldest.
fn fitting<'a>(rollup: &'a Table, fingerprint: &Fingerprint, tables: &[Table]) -> Option<(&'a Snapshot, Record)> {
    let own = |snapshot: &'a Arc<Snapshot>| {
        Some((&**snapshot, Record::of(snapshot).filter(|own| fingerprint.describes(own, rollup))?))
    };
    let is_past =
        |base: &Base, now: &Table| base.is(now) || base.version_of(now).is_some_and(|then| now.descends_from(&then));
    let mut oldest = None;
    for (snapshot, record) in rollup.snapshots().iter().rev().filter_map(own) {
        if tables.iter().all(|now| record.base(now).is_some_and(|base| is_past(base, now))) {
            return Some((snapshot, record));
        }
        oldest = Some((snapshot, record));
    }
    oldest
}

/// The present snapshot of `rollup`, if its record has no format and its rows are right. They are compared once.
fn verified<'a>(
    environment: &Environment,
    bound: &BoundRollup,
    rollup: &'a Table,
    tables: &[Table],
) -> Result<Option<(&'a Snapshot, Record)>> {
    let (Some(snapshot), Ok(definition)) = (rollup.snapshot(), &bound.definition) else { return Ok(None) };
    let record = Record::of(snapshot).filter(|own| own.format.is_none() && bound.fingerprint.has_columns_of(rollup));
    let Some(record) = record else { return Ok(None) };
    let known = bound.verdict.lock().filter(|(id, _)| *id == snapshot.snapshot_id);
    let agrees = match known {
        Some((_, agrees)) => agrees,
        None => has_same_groups(environment, definition, (rollup, &record), tables)?,
    };
    *bound.verdict.lock() = Some((snapshot.snapshot_id, agrees));
    Ok(agrees.then_some((&**snapshot, record)))
}

impl Rewriter {
    pub fn new(rollups: Arc<Rollups>, is_on: bool, explains: bool) -> Self {
        Self { rollups, is_on, explains, findings: Mutex::default() }
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn findings(&self) -> RollupUsage {
        self.findings.lock().clone()
    }

    fn note(&self, text: impl FnOnce() -> String) {
        if self.explains {
            self.findings.lock().notes.push(text());
        }
    }

    fn bound(
        &self,
        environment: &Environment,
        name: &Name,
        location: &String,
        view: &View,
    ) -> Result<Arc<BoundRollup>> {
        if let Some(bound) = self.rollups.0.get(location) {
            return Ok(bound);
        }
        let Refresh { definition, fingerprint, bases, .. } = Refresh::bind(environment, name, view)?;
        let tables = bases.iter().map(|table| table.uuid().to_owned()).collect();
        let bound = Arc::new(BoundRollup {
            definition: definition.map(Arc::new),
            fingerprint,
            verdict: Mutex::default(),
            tables,
        });
        self.rollups.0.insert(location.clone(), bound.clone());
        Ok(bound)
    }

    /// A plan with the aggregate's columns that reads a rollup, if one gives the same rows for less.
    pub fn rewrite(&self, environment: &Environment, aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
        let mut rollups = environment.context.objects.state.rollups().filter(|_| self.is_on).peekable();
        let Some(block) = Block::of(aggregate) else {
            if rollups.peek().is_some() {
                self.note(|| "No rollup serves an aggregate that has a subquery or a volatile function".into());
            }
            return Ok(None);
        };
        let plan = if rollups.peek().is_some() { self.best(environment, aggregate, &block, rollups)? } else { None };
        if plan.is_none() {
            self.findings.lock().unanswered.extend(Shape::of(&block));
        }
        Ok(plan)
    }

    fn best<'a>(
        &self,
        environment: &Environment,
        aggregate: &Aggregate,
        block: &Block,
        rollups: impl Iterator<Item = (&'a Name, &'a String, &'a View)>,
    ) -> Result<Option<LogicalPlan>> {
        let matcher = Matcher::new(environment, block);
        let prefix = environment.unique_name("rollup") + " ";
        let is_read = |uuid: &String| block.inputs.iter().filter_map(table_of).any(|(_, table)| table.uuid() == uuid);
        let names_an_input = |view: &View| {
            let mut tables = block.inputs.iter().filter_map(table_of);
            tables.any(|(_, table)| view.depends_on.iter().any(|needed| needed.name == *table.name()))
        };
        let decline =
            |name: &Name, reason: &dyn std::fmt::Display| self.note(|| format!("Rollup {name} was not used: {reason}"));
        let mut choices = Vec::new();
        for (name, location, view) in rollups {
            let choice = match self.bound(environment, name, location, view) {
                Ok(bound) if !bound.tables.iter().any(is_read) => continue,
                Err(error) if error.state == tarn_common::SqlState::DENIED && !names_an_input(view) => continue,
                bound => {
                    bound.map_err(Mismatch::from).and_then(|bound| choose(environment, &matcher, name, &bound, &prefix))
                }
            };
            match choice {
                Ok(choice) => choices.push(choice),
                // A rollup that is broken must not break the query.
                Err(mismatch) => environment.context.interrupt.check().map(|()| decline(name, &mismatch))?,
            }
        }
        choices.sort_by_key(|choice| (std::cmp::Reverse(choice.answer.covered.len()), choice.rows));
        let mut best = None;
        for choice in choices {
            let name = choice.name;
            let changed = choice.delta.rows();
            if best.is_some() {
                decline(name, &"another is cheaper");
                continue;
            }
            match choice.into_plan(environment, aggregate, block, prefix.clone()) {
                Err(error) => environment.context.interrupt.check().map(|()| decline(name, &error))?,
                Ok(plan) => {
                    self.note(|| match changed {
                        0 => format!("Rollup {name} is used"),
                        _ => format!("Rollup {name} is used, with {changed} changed rows"),
                    });
                    let mut findings = self.findings.lock();
                    findings.used.push(name.clone());
                    findings.reads_changes |= changed > 0;
                    best = Some(plan);
                }
            }
        }
        Ok(best)
    }
}

fn choose<'a>(
    environment: &Environment,
    matcher: &Matcher,
    name: &'a Name,
    bound: &BoundRollup,
    prefix: &str,
) -> Result<Candidate<'a>, Mismatch> {
    let refuse = |reason| Err(Mismatch::Other(reason));
    let block = matcher.block;
    let definition = bound.definition.as_ref().map_err(|reason| Mismatch::Other(reason))?;
    let answer = matcher.answer(definition, prefix)?;
    let rollup = environment.load_table(name)?;
    if environment.controls(name, rollup.uuid()).is_some_and(|controls| controls.status.is_some()) {
        return refuse("it is marked as stale, blocked or retired");
    }
    let covered: Vec<_> = answer.covered.iter().filter_map(|input| table_of(&block.inputs[*input])).collect();
    let tables: Vec<_> = covered.iter().map(|(_, table)| (*table).clone()).collect();
    let found = match fitting(&rollup, &bound.fingerprint, &tables) {
        None => verified(environment, bound, &rollup, &tables)?,
        found => found,
    };
    let Some((snapshot, record)) = found else {
        return refuse("it has not been refreshed for its present definition");
    };
    let Some(delta) = Delta::new(environment, &record, &tables)? else {
        return refuse("a version that it reflects has expired");
    };
    let parts = || answer.parts.iter().map(|part| &definition.parts[*part]);
    let is_narrower = !answer.conditions.is_empty() || covered.len() < block.inputs.len();
    let restated = answer.conditions.iter().chain(&answer.keys).filter(|_| delta.loses_rows());
    if !delta.is_empty() && parts().any(|part| part.kind == Some(StateKind::Final)) {
        return refuse("it is behind, and has an aggregate that changes cannot be added to");
    }
    if delta.loses_rows() && parts().any(|part| part.kind.is_some_and(|kind| !kind.is_reversible())) {
        return refuse(
            "it is behind by deleted rows, which cannot be taken out of an extreme or a floating-point total",
        );
    }
    if !delta.is_empty() && parts().map(|part| &part.expr).filter(|_| is_narrower).chain(restated).any(may_fail) {
        return refuse("it is behind, and an expression could fail on changed rows that the query leaves out");
    }
    let stored: u64 = snapshot.summary.get("total-records").and_then(|rows| rows.parse().ok()).unwrap_or(u64::MAX);
    let rows = stored.saturating_add(delta.rows());
    if rows > covered.iter().map(|(source, _)| source.rows).sum() {
        return refuse("it and the changes since have more rows than its tables");
    }
    let snapshot = rollup.at_snapshot(snapshot.snapshot_id).map_err(Error::from)?;
    Ok(Candidate { name, definition: definition.clone(), answer, snapshot, delta, rows })
}

impl Candidate<'_> {
    fn into_plan(
        self,
        environment: &Environment,
        aggregate: &Aggregate,
        block: &Block,
        prefix: String,
    ) -> Result<LogicalPlan> {
        let definition = &self.definition;
        let answer = self.answer;
        let groups =
            Groups { environment, definition, prefix, parts: answer.parts }.for_query(self.snapshot, &self.delta)?;
        let others = block.inputs.iter().enumerate().filter(|(input, _)| !answer.covered.contains(input));
        let mut rows = product([groups].into_iter().chain(others.map(|(_, input)| input.clone())))?;
        for ((optional, _), condition) in block.optional.iter().zip(answer.optional_conditions) {
            rows = joined(rows, optional.clone(), JoinType::Left, Some(condition))?;
        }
        let keys = block.keys.iter().zip(answer.keys).map(|((column, _), key)| key.alias(&column.name)).collect();
        let names = aggregate.aggr_expr.iter().map(|call| call.schema_name().to_string());
        let calls = answer.calls.into_iter().zip(names).map(|(call, name)| call.alias(name)).collect();
        let plan = grouped(environment, filtered(rows, answer.conditions)?, keys, aggregate.group_expr.clone(), calls)?;
        let types = |fields: &arrow::datatypes::Fields| {
            fields.iter().map(|field| field.data_type().clone()).collect::<Vec<_>>()
        };
        match types(plan.schema().fields()) == types(aggregate.schema.fields()) {
            true => Ok(plan),
            false => Err(SqlState::UNSUPPORTED.error("its columns would have other types")),
        }
    }
}
