//! `MERGE`: a join of the target and the source, in which each row gets the first clause that fits it.

use datafusion::common::JoinType;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Case, Expr, Operator, lit};
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_parser::{Merge, MergeAction, MergeMatchKind};
use tarn_plan::build::{filtered, joined, project};
use tarn_storage::Operation;
use tarn_types::compare::join_terms;
use tarn_types::{SqlType, Typed};

use super::target::{Target, choose_row};
use super::{ApplyOptions, ChangedRows};
use crate::expr::ExprScope;
use crate::join::side_by_side;
use crate::relation::find;
use crate::{Binder, Output};

fn first_of(cases: Vec<(Expr, Expr)>, otherwise: Expr) -> Expr {
    if cases.is_empty() {
        return otherwise;
    }
    let cases = cases.into_iter().map(|(when, then)| (when.into(), then.into())).collect();
    Expr::Case(Case::new(None, cases, Some(otherwise.into())))
}

/// The target's columns that `on` equates with something, and what with.
fn equated_columns(target: &Target, scanned: &[Output], on: &Expr) -> Vec<(usize, Expr)> {
    let sides = split_conjunction(on).into_iter().flat_map(|term| match term {
        Expr::BinaryExpr(both) if both.op == Operator::Eq => vec![(&both.left, &both.right), (&both.right, &both.left)],
        _ => Vec::new(),
    });
    sides.filter_map(|(side, other)| Some((target.column_in(scanned, side)?, other.as_ref().clone()))).collect()
}

/// Clauses are numbered from 1.
const NO_CLAUSE: i32 = 0;

impl<'q> Binder<'q> {
    pub(super) fn merge(&mut self, target: &Target, merge: &'q Merge, is_returning: bool) -> Result<ChangedRows> {
        let (existing, old) = self.scan_target(target, None)?;
        let source = self.from(std::slice::from_ref(&merge.source))?;
        let both = side_by_side(&existing.columns, &source.columns)?;
        let on = self.condition(&merge.on, &ExprScope::plain(&both, "JOIN conditions"))?;
        let acts = |when| merge.clauses.iter().any(|c| c.when == when && !matches!(c.action, MergeAction::Nothing));
        let join_type = match (acts(MergeMatchKind::TargetOnly), acts(MergeMatchKind::SourceOnly)) {
            (false, false) => JoinType::Inner,
            (true, false) => JoinType::Left,
            (false, true) => JoinType::Right,
            (true, true) => JoinType::Full,
        };
        let mut apply_options = ApplyOptions::new("MERGE", Operation::Merge);
        let equated = equated_columns(target, &old.stored, &on);
        // Assigning a column what it was matched with leaves it as it is.
        let keeps = |column: usize, row: &[Typed]| {
            equated.iter().any(|(at, other)| *at == column && *other == row[column].expr)
        };
        (apply_options.refuses_repeats, apply_options.found_by) =
            (Some("MERGE"), equated.iter().map(|(column, _)| *column).collect());
        apply_options.depends_on_all_rows =
            join_type != JoinType::Inner && target.table.settings()?.policy(Operation::Merge).is_serializable;
        let marks = Vec::from_iter(acts(MergeMatchKind::TargetOnly).then(|| lit(true)));
        let (marked, mark) = self.extend(source.plan, "in_source", marks)?;
        let lacks_source = mark.into_iter().next().map_or(lit(false), |mark| Expr::Column(mark).is_null());
        let joined = joined(existing.plan, marked, join_type, Some(on))?;

        let number = self.new_column("clause");
        let (mut conditions, mut rows, mut names, mut deletes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (clause, own_number) in merge.clauses.iter().zip(NO_CLAUSE + 1..) {
            let visible = match clause.when {
                MergeMatchKind::Both => &both,
                MergeMatchKind::SourceOnly => &source.columns,
                MergeMatchKind::TargetOnly => &existing.columns,
            };
            let place = ExprScope::plain(visible, "MERGE WHEN conditions");
            let condition = clause.condition.as_ref().map_or(Ok(lit(true)), |c| self.condition(c, &place))?;
            let before = target.values_in(&old.stored);
            let is_chosen = Expr::Column(number.clone()).eq(lit(own_number));
            let (name, row) = match &clause.action {
                MergeAction::Nothing => {
                    conditions.push((clause.when, condition, NO_CLAUSE));
                    continue;
                }
                MergeAction::Delete => {
                    deletes.push(is_chosen.clone());
                    let unread = before.iter().map(|value| Typed::null(value.ty.clone())).collect::<Result<_>>()?;
                    ("DELETE", if is_returning { before } else { unread })
                }
                MergeAction::Update(assignments) => {
                    let row = self.assigned_row(target, before, assignments, visible)?;
                    let positions = target.positions_assigned(assignments)?.into_iter();
                    apply_options.assigned.extend(
                        positions.filter(|column| clause.when != MergeMatchKind::Both || !keeps(*column, &row)),
                    );
                    ("UPDATE", row)
                }
                MergeAction::Insert { columns, values } => {
                    let listed = target.listed(columns)?;
                    let place = ExprScope::plain(visible, "VALUES");
                    let values = values.iter().enumerate().map(|(position, value)| match listed.get(position) {
                        Some(column) => self.assigned_value(value, column, &place),
                        None => self.expr(value, &place),
                    });
                    let values = values.collect::<Result<_>>()?;
                    ("INSERT", target.filled(self, columns, values)?)
                }
                MergeAction::Copy => {
                    let values = target.columns.iter().map(|column| match find(&source.columns, &[], &column.name)? {
                        Some(same) => Ok(same.value()),
                        None => fail!(UNKNOWN_COLUMN, "the source of MERGE has no column \"{}\"", column.name),
                    });
                    let row = target.filled(self, &[], values.collect::<Result<_>>()?)?;
                    let is_update = clause.when == MergeMatchKind::Both;
                    apply_options.assigned.extend((0..row.len()).filter(|column| is_update && !keeps(*column, &row)));
                    (if is_update { "UPDATE" } else { "INSERT" }, row)
                }
            };
            conditions.push((clause.when, condition, own_number));
            names.push((is_chosen.clone(), Typed::text(name).expr));
            rows.push((is_chosen, row));
        }

        // Nested, so that a condition never runs on a row of another kind.
        let chosen_for = |when| {
            let own = conditions.iter().filter(|(kind, ..)| *kind == when);
            first_of(own.map(|(_, condition, number)| (condition.clone(), lit(*number))).collect(), lit(NO_CLAUSE))
        };
        let unmatched = vec![
            (old.address.expr.clone().is_null(), chosen_for(MergeMatchKind::SourceOnly)),
            (lacks_source, chosen_for(MergeMatchKind::TargetOnly)),
        ];
        let chosen = first_of(unmatched, chosen_for(MergeMatchKind::Both)).alias(&number.name);
        let columns = joined.schema().columns().into_iter().map(Expr::Column).chain([chosen]).collect();
        let plan = filtered(project(joined, columns)?, [Expr::Column(number).not_eq(lit(NO_CLAUSE))])?;
        self.merge_action = Some(Typed::new(first_of(names, Typed::null(SqlType::Text)?.expr), SqlType::Text));
        let values = if rows.is_empty() { target.values_in(&old.stored) } else { choose_row(rows) };
        let has_new_row = !join_terms(deletes, Operator::Or);
        Ok(ChangedRows { plan, old: Some(old), has_new_row, values, others: source.columns, apply_options })
    }
}
