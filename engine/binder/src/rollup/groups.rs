//! Plans for a rollup's groups: from the base tables, from its own table, or from that and a delta.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, cast, lit, when};
use tarn_common::{Error, Result, SqlState};
use tarn_plan::build::{filtered, project};
use tarn_storage::Table;

use super::definition::{Definition, held_as};
use super::delta::Delta;
use super::plans::{column, grouped, product, union};
use super::states::{StateKind, companions, merged, times};
use crate::Environment;

/// Every plan here has a column for each of `parts`, in order.
pub(super) struct Groups<'a> {
    pub environment: &'a Environment,
    pub definition: &'a Definition,
    /// What the columns' names start with.
    pub prefix: String,
    pub parts: BTreeSet<usize>,
}

pub(super) fn part_column(prefix: &str, part: usize) -> Expr {
    column(format!("{prefix}{}", Definition::name(part)))
}

fn changed_columns() -> Error {
    SqlState::UNSUPPORTED
        .error("a column that it uses is missing from one version of its table, or has another type there")
}

impl Groups<'_> {
    pub(super) fn column(&self, part: usize) -> Expr {
        part_column(&self.prefix, part)
    }

    fn named(&self, part: usize, value: Expr) -> Expr {
        value.alias(format!("{}{}", self.prefix, Definition::name(part)))
    }

    /// The column of a state's value over the rows that went.
    fn gone(&self, part: usize) -> String {
        format!("{}gone {part}", self.prefix)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = usize> + Clone {
        self.parts.range(..self.definition.rows()).copied()
    }

    fn states(&self) -> impl Iterator<Item = (usize, StateKind)> + Clone {
        self.parts.iter().filter_map(|part| Some((*part, self.definition.parts[*part].kind?)))
    }

    fn irreversible(&self) -> impl Iterator<Item = (usize, StateKind)> + Clone {
        self.states().filter(|(_, kind)| !kind.is_reversible())
    }

    fn null(&self, part: usize) -> Result<Expr> {
        Ok(lit(ScalarValue::try_new_null(&self.definition.parts[part].ty)?))
    }

    /// Adds the states that taking rows out of its groups needs.
    fn add_companions(&mut self) {
        let definition = self.definition;
        let needed: Vec<_> =
            self.states().flat_map(|(part, kind)| companions(&definition.parts[part].expr, kind)).collect();
        self.parts.extend(needed.iter().filter_map(|state| definition.find(state)).chain([definition.rows()]));
    }

    /// The joined and filtered rows of `scans`, and each key and each state over them.
    pub(super) fn rows_of(&self, scans: Vec<LogicalPlan>) -> Result<(LogicalPlan, Vec<Expr>, Vec<Expr>)> {
        let renaming = self.definition.shape.over(&scans).ok_or_else(changed_columns)?;
        let rows = filtered(product(scans)?, renaming.each(&self.definition.shape.conditions))?;
        let value = |part: usize| self.named(part, renaming.apply(&self.definition.parts[part].expr));
        Ok((rows, self.keys().map(value).collect(), self.states().map(|(part, _)| value(part)).collect()))
    }

    pub(super) fn grouped(&self, rows: LogicalPlan, keys: Vec<Expr>, states: Vec<Expr>) -> Result<LogicalPlan> {
        grouped(self.environment, rows, keys, self.keys().map(|key| self.column(key)).collect(), states)
    }

    pub(super) fn computed(&self, scans: Vec<LogicalPlan>) -> Result<LogicalPlan> {
        let (rows, keys, states) = self.rows_of(scans)?;
        self.grouped(rows, keys, states)
    }

    pub(super) fn stored(&self, table: Table) -> Result<LogicalPlan> {
        self.stored_beside(table, false)
    }

    /// If some groups have `hidden_rows`, which have gone since, no cost or count may tell of those.
    fn stored_beside(&self, table: Table, hidden_rows: bool) -> Result<LogicalPlan> {
        let name = table.name().name.clone();
        let source = self.environment.source(self.environment.hold(table)?)?;
        self.environment.sources.lock().is_fenced |= hidden_rows;
        let scan = self.environment.scan_of(&name, Arc::new(if hidden_rows { source.unpruned() } else { source }))?;
        let values = self.parts.iter().map(|position| {
            let part = &self.definition.parts[*position];
            let held = held_as(&part.ty);
            let is_there = scan.schema().fields().get(part.column).is_some_and(|field| *field.data_type() == held);
            let own = is_there.then(|| Expr::Column(scan.schema().qualified_field(part.column).into()));
            let own = own.ok_or_else(changed_columns)?;
            Ok(self.named(*position, if held == part.ty { own } else { cast(own, part.ty.clone()) }))
        });
        project(scan.clone(), values.collect::<Result<_>>()?)
    }

    /// Rows that merge into the groups. One group may have several, and a row that went counts as -1.
    fn pieces(&self, table: Table, delta: &Delta) -> Result<LogicalPlan> {
        let mut pieces = vec![(self.stored_beside(table, delta.reads_hidden_past(self.environment))?, false)];
        for term in delta.terms(self.environment)? {
            pieces.push((self.computed(term.scans)?, term.is_gone));
        }
        let signed = pieces.into_iter().map(|(piece, is_gone)| {
            let mut values: Vec<_> = self.keys().map(|key| self.column(key)).collect();
            for (part, kind) in self.states() {
                let ty = &self.definition.parts[part].ty;
                values.push(match times(self.column(part), ty, lit(-1_i64)).filter(|_| kind.is_reversible()) {
                    _ if !is_gone => self.column(part),
                    Some(negated) => self.named(part, cast(negated, ty.clone())),
                    None => self.named(part, self.null(part)?),
                });
            }
            for (part, _) in self.irreversible().filter(|_| delta.loses_rows()) {
                values.push(if is_gone { self.column(part) } else { self.null(part)? }.alias(self.gone(part)));
            }
            project(piece, values)
        });
        union(signed.collect::<Result<_>>()?)
    }

    /// One row for each group. If the delta loses rows, the companions must be among the parts. The
    /// groups for which the condition holds, if there is one, have states that are no longer right.
    pub(super) fn merged(&self, table: Table, delta: &Delta) -> Result<(LogicalPlan, Option<Expr>)> {
        let parts = &self.definition.parts;
        let column_of = |state: &Expr| self.definition.find(state).map(|part| self.column(part));
        let merge = |state: &Expr, kind| merged(state, kind, None, &column_of).ok_or_else(changed_columns);
        let (mut values, mut doubts) = (Vec::new(), Vec::new());
        for (part, kind) in self.states() {
            let mut value = merge(&parts[part].expr, kind)?;
            // A sum that has lost all its values is NULL, and not 0.
            for count in
                companions(&parts[part].expr, kind).iter().filter(|_| kind == StateKind::ExactSum && delta.loses_rows())
            {
                value = when(merge(count, StateKind::Count)?.gt(lit(0_i64)), value).end()?;
            }
            values.push(self.named(part, value));
        }
        for (part, kind) in self.irreversible().filter(|_| delta.loses_rows()) {
            let kept = self.column(part);
            let gone = column(self.gone(part));
            let (summary, doubt) = match kind {
                StateKind::Extreme { largest } => {
                    let is_as_good = if largest { gone.clone().gt_eq(kept) } else { gone.clone().lt_eq(kept) };
                    (merged(&parts[part].expr, kind, None, &|_| Some(gone.clone())), is_as_good.is_true())
                }
                _ => (Some(datafusion::functions_aggregate::count::count(gone.clone())), gone.gt(lit(0_i64))),
            };
            values.push(summary.ok_or_else(changed_columns)?.alias(self.gone(part)));
            doubts.push(doubt);
        }
        Ok((self.grouped(self.pieces(table, delta)?, Vec::new(), values)?, disjunction(doubts)))
    }

    /// Rows that merge into the groups, with nothing to take back out. No state may be irreversible if
    /// the delta loses rows.
    pub(super) fn for_query(mut self, table: Table, delta: &Delta) -> Result<LogicalPlan> {
        let may_have_empty_group = delta.loses_rows() || self.keys().next().is_none();
        self.parts.extend(may_have_empty_group.then(|| self.definition.rows()));
        let rows = if delta.loses_rows() {
            self.add_companions();
            self.merged(table, delta)?.0
        } else {
            self.pieces(table, delta)?
        };
        filtered(rows, may_have_empty_group.then(|| self.has_rows()))
    }

    pub(super) fn has_rows(&self) -> Expr {
        self.column(self.definition.rows()).gt(lit(0_i64))
    }
}
