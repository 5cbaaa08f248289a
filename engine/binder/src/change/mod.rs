//! `INSERT`, `UPDATE`, `DELETE` and `MERGE`. Each becomes a query with one row for each row that it
//! changes, so any condition that a query can have works here too.

mod inference;
mod insert;
mod load;
mod merge;
mod policies;
mod rights;
mod target;
mod update;

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan, lit, when};
use sqlparser::ast;
use tarn_common::{Error, Result};
use tarn_parser::{Change, ChangeKind};
use tarn_plan::build::filtered;
use tarn_sources::scan::Targets;
use tarn_storage::{MAIN, Operation, Predicate, Table};
use tarn_types::{SqlType, Typed, rules};

pub use load::{LoadSource, bind_load, loaded_columns, loaded_files};
pub use rights::check_may_truncate;
pub(crate) use target::TargetColumn;

use super::expr::ExprScope;
use super::rules::breaks_check;
use super::{Binder, Environment, Output, Relation};
use target::{OldRows, Target};

pub struct BoundChange {
    pub table: Table,
    /// Its columns are, in order:
    /// - with `targets`: the old row's address, whether there is a new row, and the old row's id;
    /// - unless the statement only deletes: the new row, and whether it breaks each of `checks`;
    /// - those of `returning`.
    pub plan: LogicalPlan,
    pub targets: Option<Arc<Targets>>,
    pub checks: Vec<Error>,
    pub returning: Vec<(String, SqlType)>,
    pub apply_options: ApplyOptions,
}

/// How the rows of the plan are to be applied.
pub struct ApplyOptions {
    /// The start of the command tag.
    pub verb: &'static str,
    pub operation: Operation,
    /// The statement's name, if changing a row twice is an error. Otherwise the first change counts.
    pub refuses_repeats: Option<&'static str>,
    pub overwrites: bool,
    /// The columns of each key that two inserted rows may not share.
    pub arbiters: Vec<Vec<usize>>,
    /// What holds for the rows to delete and for those to keep, if that is all there is to know.
    pub divides_by: Option<[Predicate; 2]>,
    /// The columns that an update may change.
    pub assigned: BTreeSet<usize>,
    /// The columns by which an updated row was found, if there are such.
    pub found_by: Vec<usize>,
    /// Whether a row that someone else adds could have changed the outcome.
    pub depends_on_all_rows: bool,
}

impl ApplyOptions {
    fn new(verb: &'static str, operation: Operation) -> Self {
        let (arbiters, assigned, found_by) = Default::default();
        Self {
            verb,
            operation,
            refuses_repeats: None,
            overwrites: false,
            arbiters,
            divides_by: None,
            assigned,
            found_by,
            depends_on_all_rows: false,
        }
    }
}

/// What each kind of statement works out.
struct ChangedRows {
    plan: LogicalPlan,
    old: Option<OldRows>,
    has_new_row: Expr,
    /// The table's columns: the new row, or the old one if it is deleted.
    values: Vec<Typed>,
    /// What else `RETURNING` can see.
    others: Vec<Output>,
    apply_options: ApplyOptions,
}

pub fn bind_change(environment: &Environment, statement: &Change) -> Result<BoundChange> {
    let mut target = Target::new(environment, environment.table_to_write(&statement.table)?, statement.alias.as_ref())?;
    let mut binder = Binder::new(environment);
    target.needs = target.needs(statement)?;
    binder.check_may_change(&target.table, &target.needs)?;
    let only_adds = matches!(&statement.kind, ChangeKind::Insert(insert) if insert.on_conflict.is_none());
    if target.table.branch() != Some(MAIN) && !only_adds {
        binder.check_may_read_history(&target.table)?;
    }
    statement.with.iter().try_for_each(|with| binder.define_ctes(with, |_| usize::MAX))?;
    let is_returning = !statement.returning.is_empty();
    let mut rows = match &statement.kind {
        ChangeKind::Insert(insert) => binder.insert(&target, insert)?,
        ChangeKind::Update { assignments, from, condition } => {
            binder.update(&target, assignments, from, condition.as_ref())?
        }
        ChangeKind::Delete { using, condition } => binder.delete(&target, using, condition.as_ref())?,
        ChangeKind::Merge(merge) => binder.merge(&target, merge, is_returning)?,
    };
    rows.apply_options.divides_by.take_if(|_| is_returning);
    binder.finish(target, rows, &statement.returning, matches!(statement.kind, ChangeKind::Merge(_)))
}

/// The address of each row of `table` for which `condition` holds.
pub fn bind_addresses(
    environment: &Environment,
    table: &Table,
    condition: &ast::Expr,
) -> Result<(LogicalPlan, Arc<Targets>)> {
    let mut binder = Binder::new(environment);
    let (rows, old) = binder.scan_target(&Target::new(environment, table.clone(), None)?, None)?;
    let plan = filtered(rows.plan, [binder.condition(condition, &ExprScope::plain(&rows.columns, "WHERE"))?])?;
    Ok((binder.project(plan, vec![("address".into(), old.address)])?.plan, old.targets))
}

impl<'q> Binder<'q> {
    fn finish(
        &mut self,
        target: Target,
        rows: ChangedRows,
        returning: &'q [ast::SelectItem],
        is_merge: bool,
    ) -> Result<BoundChange> {
        let ChangedRows { plan, old, has_new_row, values, others, apply_options } = rows;
        let (plan, columns) = self.extend(plan, "new", values.into_iter().map(|value| value.expr).collect())?;
        let new =
            target.columns.iter().zip(columns).map(|(own, column)| Output::new(&own.name, column, own.ty.clone()));
        let new = target.labelled(new.collect());

        let mut outputs = Vec::new();
        if let Some(old) = &old {
            outputs.extend([old.address.clone(), Typed::boolean(has_new_row.clone()), old.row_id.clone()]);
        }
        let mut checks = Vec::new();
        if apply_options.operation != Operation::Delete {
            outputs.extend(new.iter().map(Output::value));
            for (is_broken, error) in self.policy_checks(&target, (old.as_ref(), &new), &has_new_row)? {
                outputs.push(Typed::boolean(is_broken));
                checks.push(error);
            }
            self.check_policies_tell_nothing(&target, &new)?;
            for (name, check) in rules::checks(&target.table)? {
                let is_broken = breaks_check(self.environment, &check, &new)?;
                let is_broken = self.telling_nothing(&target, &new, is_broken, &format!("constraint {name}"))?;
                outputs.push(Typed::boolean(when(has_new_row.clone(), is_broken).otherwise(lit(false))?));
                checks.push(rules::check_violation(&target.table, &name));
            }
        }
        let Relation { plan, columns: new } = match self.guarded_table(&target.table)?.filter(|_| !returning.is_empty())
        {
            Some(guarded) => self.visible_columns(&guarded, Relation { plan, columns: new })?,
            None => Relation { plan, columns: new },
        };
        let visible = if is_merge { [others, new] } else { [new, others] };
        let returned = self.returning(returning, &visible.concat())?;
        self.check_columns_used()?;
        let first_returned = outputs.len();
        let outputs = outputs.into_iter().map(|value| ("change".to_owned(), value)).chain(returned);
        let relation = self.project(plan, outputs.collect())?;
        let returning = relation.columns.into_iter().skip(first_returned).map(|column| (column.name, column.ty));
        Ok(BoundChange {
            table: target.table,
            plan: relation.plan,
            targets: old.map(|old| old.targets),
            checks,
            returning: returning.collect(),
            apply_options,
        })
    }
}
