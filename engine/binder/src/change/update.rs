//! `UPDATE` and `DELETE`.

use datafusion::logical_expr::{Expr, lit};
use sqlparser::ast;
use tarn_common::Result;
use tarn_parser::Assignment;
use tarn_plan::build::filtered;
use tarn_sources::scan::{to_counter_predicate, to_predicate};
use tarn_storage::Operation;

use super::target::Target;
use super::{ApplyOptions, ChangedRows};
use crate::expr::ExprScope;
use crate::{Binder, Output};

impl<'q> Binder<'q> {
    /// The rows that the statement picks, as they are; the columns that it sees; and its condition.
    fn picked(
        &mut self,
        target: &Target,
        joined: &'q [ast::TableWithJoins],
        condition: Option<&'q ast::Expr>,
        mut apply_options: ApplyOptions,
    ) -> Result<(ChangedRows, Vec<Output>, Expr)> {
        let (mut rows, old) = self.scan_target(target, target.needs.first().map(|(command, _)| *command))?;
        let values = target.values_in(&old.stored);
        let own = rows.columns.len();
        if !joined.is_empty() {
            let others = self.from(joined)?;
            rows = self.cross_join(rows, others)?;
        }
        let condition =
            condition.map_or(Ok(lit(true)), |c| self.condition(c, &ExprScope::plain(&rows.columns, "WHERE")))?;
        apply_options.depends_on_all_rows = target.table.settings()?.policy(apply_options.operation).is_serializable;
        let plan = filtered(rows.plan, [condition.clone()])?;
        let others = rows.columns[own..].to_vec();
        let has_new_row = lit(apply_options.operation != Operation::Delete);
        Ok((ChangedRows { plan, old: Some(old), has_new_row, values, others, apply_options }, rows.columns, condition))
    }

    pub(super) fn update(
        &mut self,
        target: &Target,
        assignments: &'q [Assignment],
        from: &'q [ast::TableWithJoins],
        condition: Option<&'q ast::Expr>,
    ) -> Result<ChangedRows> {
        let (mut rows, visible, _) =
            self.picked(target, from, condition, ApplyOptions::new("UPDATE", Operation::Update))?;
        rows.values = self.assigned_row(target, rows.values, assignments, &visible)?;
        rows.apply_options.assigned.extend(target.positions_assigned(assignments)?);
        Ok(rows)
    }

    pub(super) fn delete(
        &mut self,
        target: &Target,
        using: &'q [ast::TableWithJoins],
        condition: Option<&'q ast::Expr>,
    ) -> Result<ChangedRows> {
        let (mut rows, _, condition) =
            self.picked(target, using, condition, ApplyOptions::new("DELETE", Operation::Delete))?;
        let schema = target.table.schema();
        let sees_all = rows.old.as_ref().is_some_and(|old| !old.is_restricted);
        rows.apply_options.divides_by = (using.is_empty() && sees_all && self.environment.scan.pruning)
            .then(|| [to_predicate(&condition, schema), to_counter_predicate(&condition, schema)]);
        Ok(rows)
    }
}
