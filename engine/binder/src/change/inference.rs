//! Refusing the updates from which a caller could infer a value that it may not see.
//!
//! If a check, a policy or a mask holds an assigned column against a hidden one, each try halves the hidden value's range.

use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::split_conjunction;
use tarn_common::Result;
use tarn_common::access::{Policy, Privilege, denied};
use tarn_storage::Table;
use tarn_types::Typed;
use tarn_types::kernel::with_error_message;
use tarn_types::rules::{Constraint, constraints};

use super::policies::{ClauseOf, on_new, on_old};
use super::target::Target;
use crate::guard::GuardedRelation;
use crate::{Binder, Output};

/// The columns that one update assigns, and those that are hidden from its caller, by position.
struct Update<'a> {
    table: &'a Table,
    assigned: &'a [usize],
    hidden: &'a [usize],
}

impl Update<'_> {
    /// Fails if `rule` both `reads` an assigned column and `tells_of` a hidden one.
    fn check(&self, rule: &str, reads: impl Fn(usize) -> bool, tells_of: impl Fn(usize) -> bool) -> Result<()> {
        let name = |at: &usize| &self.table.schema().fields[*at].name;
        let given = self.assigned.iter().find(|at| reads(**at)).map(name);
        let kept = self.hidden.iter().find(|at| tells_of(**at)).map(name);
        let Some((given, kept)) = given.zip(kept) else { return Ok(()) };
        Err(denied(format!("to update column {given}: {rule} would tell of {kept}, which is hidden"))
            .with_hint(format!("Update it as a role that sees {kept}.")))
    }
}

impl Binder<'_> {
    fn is_hidden(&self, guarded: &GuardedRelation, column: i32) -> bool {
        self.rules().mask(&self.rights.bound, guarded.controls, column).is_some()
            || !self.rules().allows(self.rights.holder, Privilege::Select, guarded.controls, Some(column))
    }

    pub(super) fn hides_a_key(&self, guarded: &GuardedRelation, table: &Table) -> Result<bool> {
        let columns = table.schema().fields.iter().zip(&guarded.ids);
        let hidden = Vec::from_iter(columns.filter(|(_, id)| self.is_hidden(guarded, **id)).map(|(field, _)| field.id));
        let is_of_hidden = |(_, own): &(String, Constraint)| matches!(own, Constraint::Key(key) if key.enforced && key.fields.iter().any(|id| hidden.contains(id)));
        Ok(!hidden.is_empty() && constraints(table)?.iter().any(is_of_hidden))
    }

    /// The positions of the columns whose stored values the caller may not see.
    fn hidden_columns(&self, guarded: &GuardedRelation) -> Vec<usize> {
        (0..guarded.ids.len()).filter(|at| self.is_hidden(guarded, guarded.ids[*at])).collect()
    }

    /// The same, if the statement updates any row.
    fn hidden_from_update(&self, target: &Target) -> Result<Vec<usize>> {
        let updates = target.needs.iter().any(|(privilege, _)| *privilege == Privilege::Update);
        let guarded = self.guarded_table(&target.table)?.filter(|_| updates);
        Ok(guarded.map_or_else(Vec::new, |own| self.hidden_columns(&own)))
    }

    /// Refuses to update a column that decides what a mask shows of a hidden one, or that a policy looks up among the
    /// table's own hidden values.
    pub(super) fn check_clauses_tell_nothing(
        &self,
        guarded: &GuardedRelation,
        table: &Table,
        assigned: &[usize],
    ) -> Result<()> {
        let masks = guarded.ids.iter().filter_map(|id| self.rules().mask(&self.rights.bound, guarded.controls, *id));
        let masks = masks.filter(|(.., is_of_tag)| !is_of_tag).map(|(_, mask, _)| (&mask.value, "a mask", true));
        let binds = |policy: &&Policy| {
            self.hides_rows(guarded)
                && self.rights.bound.iter().any(|role| self.rules().names_any(*role, &policy.roles))
        };
        let policies =
            guarded.controls.policies.values().filter(binds).flat_map(|own| own.using.iter().chain(&own.check));
        let update = Update { table, assigned, hidden: &self.hidden_columns(guarded) };
        for (clause, rule, is_mask) in masks.chain(policies.map(|clause| (clause, "a row policy", false))) {
            let of_row = |at: usize| clause.columns.iter().any(|(_, own)| *own == guarded.ids[at]);
            let looks_up = |at: usize| {
                let mut of_table = clause.depends_on.iter().filter(|(identity, _)| identity == table.uuid());
                of_table.any(|(_, own)| own.used.contains(&guarded.ids[at]))
            };
            update.check(rule, |at| of_row(at) || looks_up(at), |at| looks_up(at) || is_mask && of_row(at))?;
        }
        Ok(())
    }

    /// Refuses an update if a term of `condition` holds a value that it gives against one that the caller may not see.
    /// Otherwise gives the condition, whose errors quote no hidden value.
    pub(super) fn telling_nothing(&self, target: &Target, new: &[Output], condition: Expr, rule: &str) -> Result<Expr> {
        let hidden = self.hidden_from_update(target)?;
        let uses = |expr: &Expr, at: usize| expr.column_refs().contains(&new[at].column);
        if !hidden.iter().any(|at| uses(&condition, *at)) {
            return Ok(condition);
        }
        let terms = split_conjunction(if let Expr::IsFalse(holds) = &condition { holds } else { &condition });
        for (_, assigned) in target.needs.iter().filter(|(privilege, _)| *privilege == Privilege::Update) {
            let update = Update { table: &target.table, assigned, hidden: &hidden };
            for term in &terms {
                update.check(rule, |at| uses(term, at), |at| !assigned.contains(&at) && uses(term, at))?;
            }
        }
        Ok(with_error_message(Typed::boolean(condition), &format!("{rule} failed on a row"))?.expr)
    }

    /// As [`Self::telling_nothing`], for the row policies that decide whether an updated row is taken or seen.
    pub(super) fn check_policies_tell_nothing(&self, target: &Target, new: &[Output]) -> Result<()> {
        let guarded = self.guarded_table(&target.table)?;
        let Some(guarded) = guarded.filter(|own| self.hides_rows(own)) else { return Ok(()) };
        if self.hidden_from_update(target)?.is_empty() {
            return Ok(());
        }
        for (command, clause_of) in [
            (Privilege::Select, on_old as ClauseOf),
            (Privilege::Delete, on_old),
            (Privilege::Update, on_old),
            (Privilege::Update, on_new),
        ] {
            if let Some(condition) = self.policy_condition(&guarded, new, command, clause_of)? {
                self.telling_nothing(target, new, condition, "a row policy")?;
            }
        }
        Ok(())
    }
}
