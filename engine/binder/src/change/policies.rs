//! The row policies that a change's old and new rows must keep to.

use datafusion::logical_expr::{Expr, lit, when};
use tarn_common::access::{Clause, Policy, Privilege};
use tarn_common::{Error, Result, SqlState};

use super::target::{OldRows, Target};
use crate::{Binder, Output};

pub(super) type ClauseOf = fn(&Policy) -> Option<&Clause>;

pub(super) fn on_old(policy: &Policy) -> Option<&Clause> {
    policy.using.as_ref()
}

pub(super) fn on_new(policy: &Policy) -> Option<&Clause> {
    policy.check.as_ref().or(policy.using.as_ref())
}

impl Binder<'_> {
    /// For each way that a changed row can break a policy, whether it does.
    pub(super) fn policy_checks(
        &self,
        target: &Target,
        (old, new): (Option<&OldRows>, &[Output]),
        has_new_row: &Expr,
    ) -> Result<Vec<(Expr, Error)>> {
        let Some(guarded) = self.guarded_table(&target.table)? else { return Ok(Vec::new()) };
        let had_row = old.map_or(lit(false), |old| old.address.expr.clone().is_not_null());
        let mut checks = Vec::new();
        for command in [Privilege::Insert, Privilege::Update, Privilege::Delete] {
            if target.needs.iter().all(|(own, _)| *own != command) {
                continue;
            }
            let applies = match command {
                Privilege::Insert => !had_row.clone(),
                Privilege::Update => had_row.clone().and(has_new_row.clone()),
                _ => !has_new_row.clone(),
            };
            let old = old.filter(|old| command != Privilege::Insert && !old.commands.contains(&command));
            let sides = [
                old.map(|old| ("target", &old.stored[..], on_old as ClauseOf)),
                (command != Privilege::Delete).then_some(("new", new, on_new as ClauseOf)),
            ];
            for (side, row, clause_of) in sides.into_iter().flatten() {
                let Some(holds) = self.policy_condition(&guarded, row, command, clause_of)? else { continue };
                let message =
                    format!("{side} row violates row-level security policy for table \"{}\"", guarded.name.name);
                checks.push((
                    when(applies.clone(), holds.is_not_true()).otherwise(lit(false))?,
                    SqlState::DENIED.error(message),
                ));
            }
        }
        Ok(checks)
    }
}
