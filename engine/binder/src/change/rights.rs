//! What a change needs to be granted.

use tarn_common::access::{Privilege, StatusKind, denied};
use tarn_common::{Result, SqlState};
use tarn_parser::{Change, ChangeKind, MergeAction};
use tarn_sources::scan::Hidden;
use tarn_storage::Table;

use super::insert::bare_values;
use super::target::Target;
use crate::{Binder, Environment};

/// Each privilege, with the positions of the columns that it is needed on.
pub(super) type RequiredPrivileges = Vec<(Privilege, Vec<usize>)>;

impl Target {
    pub(super) fn inserts(&self, columns: &[String]) -> Result<(Privilege, Vec<usize>)> {
        let positions = self.listed(columns)?.into_iter().map(|column| self.position(&column.name));
        Ok((Privilege::Insert, positions.collect::<Result<_>>()?))
    }

    pub(super) fn needs(&self, statement: &Change) -> Result<RequiredPrivileges> {
        let updates = |assignments| Ok((Privilege::Update, self.positions_assigned(assignments)?));
        let deletes = || Ok((Privilege::Delete, Vec::new()));
        match &statement.kind {
            ChangeKind::Insert(insert) => {
                let update = insert.on_conflict.iter().flat_map(|clause| &clause.update).map(|(own, _)| updates(own));
                let overwrite = insert.overwrites.then_some(Ok((Privilege::Truncate, Vec::new())));
                let (privilege, mut filled) = self.inserts(&insert.columns)?;
                match insert.source.as_deref().map(bare_values) {
                    None => filled.clear(),
                    Some(values) => {
                        filled.truncate(values.and_then(|own| own.rows.first()).map_or(usize::MAX, |row| row.len()))
                    }
                }
                [Ok((privilege, filled))].into_iter().chain(update).chain(overwrite).collect()
            }
            ChangeKind::Update { assignments, .. } => Ok(vec![updates(assignments)?]),
            ChangeKind::Delete { .. } => Ok(vec![deletes()?]),
            ChangeKind::Merge(merge) => {
                let each = merge.clauses.iter().map(|clause| match &clause.action {
                    MergeAction::Nothing => Ok((Privilege::Select, Vec::new())),
                    MergeAction::Delete => deletes(),
                    MergeAction::Update(assignments) => updates(assignments),
                    MergeAction::Insert { columns, .. } => self.inserts(columns),
                    MergeAction::Copy if clause.when == tarn_parser::MergeMatchKind::Both => {
                        Ok((Privilege::Update, self.inserts(&[])?.1))
                    }
                    MergeAction::Copy => self.inserts(&[]),
                });
                each.collect()
            }
        }
    }
}

pub fn check_may_truncate(environment: &Environment, table: &Table) -> Result<()> {
    Binder::new(environment).check_may_change(table, &vec![(Privilege::Truncate, Vec::new())])
}

impl Binder<'_> {
    pub(super) fn check_may_change(&self, table: &Table, needs: &RequiredPrivileges) -> Result<()> {
        let name = table.name();
        let rules = self.rules();
        let role = self.rights.holder;
        if let Some(guarded) = self.guarded_table(table)? {
            // The check of a new key would prune by the bounds of hidden ones.
            if self.hides_rows(&guarded) || self.hides_a_key(&guarded, table)? {
                self.environment.scan.meter.conceal(&name.to_string(), Hidden::Rows);
            }
            for (privilege, columns) in needs {
                let allows = |column| rules.allows(role, *privilege, guarded.controls, column);
                let is_allowed = match columns.as_slice() {
                    [] if *privilege == Privilege::Insert => {
                        rules.allows_on_any_column(role, *privilege, guarded.controls)
                    }
                    [] => allows(None),
                    _ => columns.iter().all(|at| allows(Some(guarded.ids[*at]))),
                };
                if !is_allowed {
                    return Err(denied(format!("for table {}", name.name)));
                }
                if *privilege == Privilege::Truncate && self.hides_rows(&guarded) {
                    return Err(denied(format!("to remove all rows of {}, which has row policies", name.name))
                        .with_hint("Use DELETE."));
                }
                if *privilege == Privilege::Update {
                    self.check_not_masked(table, columns, "update")?;
                    self.check_clauses_tell_nothing(&guarded, table, columns)?;
                }
            }
        }
        let controls = self.environment.controls(name, table.uuid());
        match controls.and_then(|controls| Some((controls.status.as_ref()?, rules.owns(role, controls)))) {
            Some((status, is_owner))
                if status.standing == StatusKind::Retired || status.standing == StatusKind::Blocked && !is_owner =>
            {
                Err(SqlState::DENIED.error(status.of(name)))
            }
            _ if needs.iter().all(|(privilege, _)| *privilege == Privilege::Insert) => Ok(()),
            _ => self.check_is_ready(table),
        }
    }

    pub(super) fn check_not_masked(&self, table: &Table, columns: &[usize], action: &str) -> Result<()> {
        let Some(own) = self.guarded_table(table)? else { return Ok(()) };
        match columns.iter().find(|at| self.rules().mask(&self.rights.bound, own.controls, own.ids[**at]).is_some()) {
            Some(at) => Err(denied(format!("to {action} column {}, which is masked", table.schema().fields[*at].name))),
            None => Ok(()),
        }
    }
}
