//! Making and dropping row policies and masks, and keeping what they use.

use tarn_binder::{Environment, bind_clause, bind_tag_clause, check_clause};
use tarn_common::access::{Key, Mask, Policy};
use tarn_common::error::fail;
use tarn_common::{Error, Result, SqlState};
use tarn_parser::{CreatePolicy, PolicyTarget, RoleName};
use tarn_storage::{Name, Table};
use tarn_types::stored::columns_of;
use tarn_types::{SqlType, rules};

use super::AccessChange;
use crate::command::check_name;

fn needed_by(subject: impl std::fmt::Display, kind: &str, name: &str, table: &str) -> Error {
    SqlState::DEPENDENT_OBJECTS
        .error(format!("cannot drop or change {subject} because {kind} {name} on {table} depends on it"))
        .with_hint(format!("Drop the {kind} first."))
}

/// Fails if the subquery of a policy or mask reads one of `doomed`, or with `columns` one of those of it.
pub(in crate::command) fn check_not_read_by_policies(
    environment: &Environment,
    doomed: &[Name],
    columns: Option<&[i32]>,
) -> Result<()> {
    let rules = &environment.context.caller().rules;
    let of_tables =
        rules.relations.iter().flat_map(|(own, controls)| controls.clauses().map(move |clause| (Some(own), clause)));
    let of_tags = rules.tag_masks.values().flatten().map(|(name, mask)| (None, ("mask", name, &mask.value)));
    for (own, (kind, name, clause)) in of_tables.chain(of_tags) {
        for (identity, needed) in &clause.depends_on {
            let is_lost = columns.is_none_or(|columns| columns.iter().any(|id| needed.used.contains(id)));
            let Some(lost) =
                environment.name_of(identity, &needed.name).ok().filter(|name| is_lost && doomed.contains(name))
            else {
                continue;
            };
            match own.map(|own| environment.name_of(own, &needed.name)) {
                None => return Err(needed_by(lost, kind, name, "a tag")),
                Some(Ok(table)) if columns.is_some() || !doomed.contains(&table) => {
                    return Err(needed_by(lost, kind, name, &table.name));
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// Fails if a policy or mask that could be applied to the table `before` a change cannot be afterwards.
pub(in crate::command) fn check_still_apply(
    before: (&Environment, &Table),
    after: (&Environment, &Table),
) -> Result<()> {
    let Some(controls) = before.0.controls(before.1.name(), before.1.uuid()) else { return Ok(()) };
    for (kind, name, clause) in controls.clauses() {
        let check = |(environment, table): (&Environment, &Table)| {
            let masked = |mask: &Mask| rules::first_ids(table).iter().position(|id| *id == mask.column);
            let ty = match controls.masks.get(name).filter(|_| kind == "mask").map(masked) {
                // It goes on covering the past.
                Some(None) => return Ok(()),
                Some(Some(position)) => columns_of(table).swap_remove(position).1,
                None => SqlType::Bool,
            };
            check_clause(environment, table, clause, &ty)
        };
        if check(before).is_ok() && check(after).is_err() {
            return Err(needed_by("that column", kind, name, &before.1.name().name));
        }
    }
    Ok(())
}

impl AccessChange<'_> {
    pub(super) fn create_policy(&mut self, statement: &CreatePolicy) -> Result<()> {
        let (CreatePolicy { name, command, is_restrictive, .. }, environment) = (statement, self.environment);
        let mut subject = check_name(name).and_then(|()| self.relation(environment.resolve(&statement.table)?))?;
        self.check_is_table(&subject, "policies")?;
        let table = environment.load_table(&subject.name)?;
        let bind = |sql: &Option<String>| {
            sql.as_ref().map(|sql| bind_clause(environment, &table, sql, &SqlType::Bool)).transpose()
        };
        let roles = self.role_ids(&statement.roles)?;
        let using = bind(&statement.using)?;
        let check = bind(&statement.check)?;
        let policy = Policy { roles, command: *command, is_restrictive: *is_restrictive, using, check };
        if subject.controls.policies.insert(name.clone(), policy).is_some() {
            fail!(DUPLICATE_OBJECT, "policy \"{name}\" for table \"{}\" already exists", subject.name.name);
        }
        self.save(&subject)
    }

    pub(super) fn create_mask(
        &mut self,
        name: &str,
        on: &PolicyTarget,
        (column, sql): (&str, &str),
        roles: &[RoleName],
    ) -> Result<()> {
        let environment = self.environment;
        let roles = check_name(name).and_then(|()| self.role_ids(roles))?;
        let caller = environment.context.caller();
        let replaced = match on {
            PolicyTarget::Table(written) => {
                let mut subject = self.relation(environment.resolve(written)?)?;
                self.check_is_table(&subject, "masks")?;
                let table = environment.load_table(&subject.name)?;
                let id = subject.column(column)?;
                let ty =
                    columns_of(&table).into_iter().find(|(own, _)| own == column).map_or(SqlType::Text, |(_, ty)| ty);
                let mask = Mask { roles, column: id, value: bind_clause(environment, &table, sql, &ty)? };
                let replaced = subject.controls.masks.insert(name.to_owned(), mask);
                self.save(&subject).map(|()| replaced)?
            }
            PolicyTarget::Tag(tag) => {
                caller.check_is_superuser("mask a tag")?;
                let mut masks = caller.rules.tag_masks.get(tag).cloned().unwrap_or_default();
                let replaced = masks.insert(
                    name.to_owned(),
                    Mask { roles, column: 0, value: bind_tag_clause(environment, column, sql)? },
                );
                Key::Tag(tag).put(self.transaction, &masks).map(|()| replaced)?
            }
        };
        replaced.map_or(Ok(()), |_| fail!(DUPLICATE_OBJECT, "masking policy \"{name}\" already exists there"))
    }

    pub(super) fn drop_policy(&mut self, name: &str, on: &PolicyTarget, is_mask: bool, if_exists: bool) -> Result<()> {
        let caller = self.environment.context.caller();
        let was_there = match on {
            PolicyTarget::Table(written) => {
                let mut subject = match self.environment.resolve(written) {
                    Err(error) => return self.skip(if_exists, error),
                    Ok(table) => self.relation(table)?,
                };
                let controls = &mut subject.controls;
                let was_there = if is_mask {
                    controls.masks.remove(name).is_some()
                } else {
                    controls.policies.remove(name).is_some()
                };
                self.save(&subject).map(|()| was_there)?
            }
            PolicyTarget::Tag(tag) => {
                caller.check_is_superuser("unmask a tag")?;
                let mut masks = caller.rules.tag_masks.get(tag).cloned().unwrap_or_default();
                let was_there = masks.remove(name).is_some();
                if masks.is_empty() {
                    Key::Tag(tag).remove(self.transaction)
                } else {
                    Key::Tag(tag).put(self.transaction, &masks)?
                }
                was_there
            }
        };
        if was_there {
            Ok(())
        } else {
            self.skip(if_exists, SqlState::UNKNOWN_OBJECT.error(format!("policy \"{name}\" does not exist there")))
        }
    }
}
