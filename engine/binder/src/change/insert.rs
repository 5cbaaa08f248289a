//! `INSERT`, with `ON CONFLICT` as a join to the table.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::Schema;
use datafusion::common::JoinType;
use datafusion::logical_expr::{LogicalPlan, lit, when};
use sqlparser::ast;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_parser::{Insert, OnConflict};
use tarn_plan::NumberedRows;
use tarn_plan::build::{filtered, joined};
use tarn_storage::Operation;
use tarn_types::kernel::call_volatile;
use tarn_types::{SqlType, Typed, rules};

use super::target::{Target, choose_row};
use super::{ApplyOptions, ChangedRows};
use crate::expr::ExprScope;
use crate::join::side_by_side;
use crate::query::sorted;
use crate::rules::breaks_check;
use crate::set_operation::union_all;
use crate::{Binder, Output, Relation};
pub(super) use tarn_parser::bare_values;

/// The columns of each key that the clause is about, and whether all of them are enforced.
fn arbiters(target: &Target, clause: &OnConflict) -> Result<(Vec<Vec<usize>>, bool)> {
    let named = clause.columns.iter().map(|name| target.position(name)).collect::<Result<BTreeSet<_>>>()?;
    let mut arbiters = Vec::new();
    let mut are_enforced = true;
    for (name, key) in rules::keys(&target.table)? {
        let columns = key.columns(&name, &target.table)?;
        let has_columns = named.is_empty() || arbiters.is_empty() && named == columns.iter().copied().collect();
        if has_columns && clause.constraint.as_ref().is_none_or(|wanted| *wanted == name) {
            are_enforced &= key.enforced;
            arbiters.push(columns);
        }
    }
    match &clause.constraint {
        Some(name) if arbiters.is_empty() => {
            fail!(UNKNOWN_OBJECT, "key \"{name}\" of table \"{}\" does not exist", target.table.name().name)
        }
        None if arbiters.is_empty() && !named.is_empty() => fail!(
            INVALID_COLUMN_REFERENCE,
            "there is no unique or exclusion constraint matching the ON CONFLICT specification"
        ),
        _ => Ok((arbiters, are_enforced)),
    }
}

impl<'q> Binder<'q> {
    pub(super) fn insert(&mut self, target: &Target, insert: &'q Insert) -> Result<ChangedRows> {
        if insert.is_by_name && insert.source.as_deref().is_none_or(|query| bare_values(query).is_some()) {
            fail!(SYNTAX_ERROR, "INSERT BY NAME needs a query whose columns have names");
        }
        let source = match insert.source.as_deref() {
            None => Relation::unit()?,
            Some(query) => match bare_values(query) {
                Some(values) => self.listed_rows(target, insert, values)?,
                None => self.query(query)?,
            },
        };
        let names = match insert.is_by_name {
            true => source.columns.iter().map(|column| target.name_like(column)).collect(),
            false => insert.columns.clone(),
        };
        let values = target.filled(self, &names, source.columns.iter().map(Output::unsettled_value).collect())?;
        let overwrites = insert.overwrites;
        let apply_options = ApplyOptions::new("INSERT 0", Operation::Merge);
        let apply_options = ApplyOptions { overwrites, depends_on_all_rows: overwrites, ..apply_options };
        match &insert.on_conflict {
            Some(clause) => self.on_conflict(target, source.plan, values, clause, apply_options),
            None => Ok(ChangedRows {
                plan: source.plan,
                old: None,
                has_new_row: lit(true),
                values,
                others: Vec::new(),
                apply_options,
            }),
        }
    }

    /// `values`, and the rows after them that are still text.
    fn listed_rows(&mut self, target: &Target, insert: &Insert, values: &'q ast::Values) -> Result<Relation> {
        let columns = target.listed(&insert.columns)?;
        let mut parts = vec![self.values(values, Some(&columns))?];
        for piece in &insert.more_rows {
            let values = piece.parse()?;
            let part = Binder::new(self.environment).values(&values, Some(&columns))?;
            if part.columns.len() != parts[0].columns.len() {
                fail!(SYNTAX_ERROR, "VALUES lists must all be the same length");
            }
            parts.push(part);
        }
        union_all(parts)
    }

    /// The rows under the name `excluded`, and each one's place among them.
    fn proposed_rows(&self, target: &Target, source: LogicalPlan, values: Vec<Typed>) -> Result<(Relation, Typed)> {
        let named = target.columns.iter().map(|column| column.name.clone()).zip(values);
        let Relation { plan, mut columns } = self.project(source, named.collect())?;
        // A row is held to the constraints even if a conflict then discards it.
        let mut rules = Vec::new();
        for (field, column) in target.table.schema().fields.iter().zip(&columns).filter(|(field, _)| field.required) {
            rules.push((column.value().expr.is_null(), rules::null_violation(&target.table, &field.name)));
        }
        for (name, check) in rules::checks(&target.table)? {
            rules.push((
                breaks_check(self.environment, &check, &columns)?,
                rules::check_violation(&target.table, &name),
            ));
        }
        let (are_broken, errors): (Vec<_>, Vec<_>) =
            rules.into_iter().map(|(rule, error)| (Typed::boolean(rule), error)).unzip();
        let passes = call_volatile("keeps_constraints", SqlType::Bool, are_broken, move |a| {
            for (position, error) in errors.iter().enumerate() {
                if a.array(position)?.as_boolean().true_count() > 0 {
                    return Err(error.clone());
                }
            }
            Ok(Arc::new(BooleanArray::from(vec![true; a.rows])))
        });
        let plan = filtered(plan, [passes.expr])?;
        columns.push(Output::new("number", self.new_column("number"), SqlType::Int8));
        let fields: Vec<_> = columns.iter().map(|column| column.ty.to_field(&column.column.name)).collect();
        let schema = Arc::new(Schema::new(fields));
        let planner = self.environment.planner.clone();
        let rows = NumberedRows { plan, schema, planner };
        let columns = columns.into_iter().map(|column| (column.name, column.ty)).collect();
        let mut relation = self.scan("excluded", Arc::new(rows), columns)?.named(Some("excluded"), &[])?;
        let number = relation.columns.remove(target.columns.len()).value();
        Ok((relation, number))
    }

    fn on_conflict(
        &mut self,
        target: &Target,
        source: LogicalPlan,
        values: Vec<Typed>,
        clause: &'q OnConflict,
        mut apply_options: ApplyOptions,
    ) -> Result<ChangedRows> {
        let (arbiters, are_enforced) = arbiters(target, clause)?;
        // Of two rows with one key the first wins, so their order must outlast the join.
        let (Relation { mut plan, columns: proposed }, number) = self.proposed_rows(target, source, values)?;
        let mut values = target.values_in(&proposed);
        let mut old = None;
        for key in &arbiters {
            self.check_not_masked(&target.table, key, "look for conflicts in")?;
            let (existing, found) = self.scan_target(target, None)?;
            let is_same = Some(self.equal_in(key, &proposed, &existing.columns)?);
            let Some((assignments, condition)) = &clause.update else {
                plan = joined(plan, existing.plan, JoinType::LeftAnti, is_same)?;
                continue;
            };
            let visible = side_by_side(&existing.columns, &proposed)?;
            let is_new = found.address.expr.clone().is_null();
            plan = joined(plan, existing.plan, JoinType::Left, is_same)?;
            if let Some(condition) = condition {
                let holds = self.condition(condition, &ExprScope::plain(&visible, "WHERE"))?;
                plan = filtered(plan, [when(is_new.clone(), lit(true)).otherwise(holds)?])?;
            }
            let updated = self.assigned_row(target, target.values_in(&found.stored), assignments, &visible)?;
            values = choose_row(vec![(is_new.clone(), values), (!is_new, updated)]);
            apply_options.assigned.extend(target.positions_assigned(assignments)?);
            (apply_options.refuses_repeats, apply_options.found_by, old) =
                (Some("ON CONFLICT DO UPDATE"), key.clone(), Some(found));
        }
        // An enforced key is checked again at the commit, against just the rows that matter.
        (apply_options.arbiters, apply_options.depends_on_all_rows) = (arbiters, !are_enforced);
        let plan = sorted(plan, vec![number.expr.sort(true, false)]);
        Ok(ChangedRows { plan, old, has_new_row: lit(true), values, others: Vec::new(), apply_options })
    }
}
