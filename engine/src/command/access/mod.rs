//! The statements that change roles, grants, policies and what else is set on an object.

mod grants;
mod policies;
mod roles;

use std::collections::BTreeSet;

use tarn_binder::Environment;
use tarn_common::access::{ADMINISTRATOR_ID, Controls, Key, PUBLIC, Privilege, RoleId};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState};
use tarn_parser::{ControlChange, Govern, ObjectType, RoleName, WrittenName};
use tarn_storage::{Name, Relation, TEMPORARY_SCHEMA, Table, Transaction};
use tarn_types::rules;

pub(super) use policies::{check_not_read_by_policies, check_still_apply};
use roles::CheckSetting;

use super::Done;

/// Also gives a new token, which is shown just this once.
pub(crate) fn govern(
    environment: &Environment,
    transaction: &mut Transaction,
    statement: &Govern,
    check_setting: CheckSetting,
) -> Result<(Done, Option<String>)> {
    let mut changing = AccessChange { environment, transaction, notices: Vec::new() };
    let mut token = None;
    match statement {
        Govern::CreateRole { name, options } => changing.create_role(name, options, check_setting),
        Govern::AlterRole { name, options } => changing.alter_role(name, options, check_setting),
        Govern::DropRoles { names, if_exists } => changing.drop_roles(names, *if_exists),
        Govern::CreateToken { name, role, valid_until } => {
            changing.create_token(name, role, valid_until.as_deref()).map(|new| token = Some(new))
        }
        Govern::DropToken { name, role, if_exists } => changing.drop_token(name, role, *if_exists),
        Govern::Membership { groups, members, grants } => changing.change_membership(groups, members, *grants),
        Govern::Privileges(privileges) => changing.change_privileges(privileges),
        Govern::CreatePolicy(policy) => changing.create_policy(policy),
        Govern::CreateMask { name, on, column, value, roles } => changing.create_mask(name, on, (column, value), roles),
        Govern::DropPolicy { name, on, is_mask, if_exists } => changing.drop_policy(name, on, *is_mask, *if_exists),
        Govern::Control { kind, name, if_exists, change } => match changing.control(*kind, name, change) {
            Err(error) if error.state == SqlState::UNKNOWN_TABLE => changing.skip(*if_exists, error),
            result => result,
        },
    }?;
    Ok((Done { tag: statement.tag().into(), notices: changing.notices }, token))
}

/// Fails unless the caller owns the table or view.
pub(super) fn check_owns(environment: &Environment, name: &Name) -> Result<()> {
    match environment.context.caller().is_superuser() {
        true => Ok(()),
        false => check_owns_identity(environment, name, &environment.identity_of(name)?),
    }
}

pub(super) fn check_owns_identity(environment: &Environment, name: &Name, identity: &str) -> Result<()> {
    let caller = environment.context.caller();
    environment.check_schema(caller.role, Privilege::Usage, &name.schema)?;
    environment.controls(name, identity).map_or(Ok(()), |own| caller.check_owns(own, format!("table {}", name.name)))
}

/// As [`Environment::table_to_write`], for what only its owner may do.
pub(super) fn own_table(environment: &Environment, written: &WrittenName) -> Result<Table> {
    check_owns(environment, &environment.resolve(written)?).and_then(|()| environment.table_to_write(written))
}

/// Makes a new table or view its maker's.
pub(super) fn claim(
    environment: &Environment,
    transaction: &mut Transaction,
    name: &Name,
    identity: &str,
) -> Result<()> {
    match environment.context.caller().role {
        owner if owner == ADMINISTRATOR_ID || name.schema == TEMPORARY_SCHEMA => Ok(()),
        owner => Key::Relation(identity).put(transaction, &Controls::owned_by(owner)),
    }
}

struct AccessChange<'a> {
    environment: &'a Environment,
    transaction: &'a mut Transaction,
    notices: Vec<String>,
}

/// A schema, table or view that the caller owns.
struct OwnedObject {
    name: Name,
    /// `None` for a schema.
    identity: Option<String>,
    controls: Controls,
    columns: Vec<(String, i32)>,
}

impl OwnedObject {
    fn column(&self, name: &str) -> Result<i32> {
        match self.columns.iter().find(|(own, _)| own == name) {
            Some((_, id)) => Ok(*id),
            None => fail!(UNKNOWN_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", self.name.name),
        }
    }
}

impl AccessChange<'_> {
    fn skip(&mut self, if_exists: bool, missing: tarn_common::Error) -> Result<()> {
        if_exists.then(|| self.notices.push(format!("{missing}, skipping"))).ok_or(missing)
    }

    fn role_ids(&self, names: &[RoleName]) -> Result<BTreeSet<RoleId>> {
        let caller = self.environment.context.caller();
        let ids = names.iter().map(|name| match name {
            RoleName::Named(name) => caller.rules.role(name).map(|role| role.id),
            RoleName::Public => Ok(PUBLIC),
            RoleName::Current => Ok(caller.role),
            RoleName::Login => Ok(caller.login),
        });
        ids.collect()
    }

    fn schema(&self, schema: &str) -> Result<OwnedObject> {
        let caller = self.environment.context.caller();
        if !self.transaction.state().schemas.contains(schema) {
            fail!(UNKNOWN_SCHEMA, "schema \"{schema}\" does not exist");
        }
        let controls = caller.rules.schema(schema).clone();
        caller.check_owns(&controls, format!("schema {schema}"))?;
        Ok(OwnedObject { name: Name::new(schema, ""), identity: None, controls, columns: Vec::new() })
    }

    fn relation(&mut self, name: Name) -> Result<OwnedObject> {
        check_owns(self.environment, &name)?;
        if name.schema == TEMPORARY_SCHEMA {
            return Err(unsupported("a grant, policy, tag or status on a temporary table"));
        }
        let (identity, columns) = match self.transaction.state().relations.get(&name).cloned() {
            Some(Relation::View(mut view)) => {
                let columns = view.columns.iter().cloned().zip(0..).collect();
                if view.id.is_empty() {
                    view.id = uuid::Uuid::new_v4().to_string();
                    self.transaction.put_view(name.clone(), (*view).clone());
                }
                (view.id, columns)
            }
            other => match (self.environment.load_table(&name), other.as_ref().and_then(Relation::external)) {
                (Ok(table), _) => {
                    let names = table.schema().fields.iter().map(|field| field.name.clone());
                    (table.uuid().to_owned(), names.zip(rules::first_ids(&table)).collect())
                }
                // Access to it can be withdrawn while its files are away.
                (Err(error), Some(external)) => {
                    self.environment.context.interrupt.check()?;
                    self.notices.push(format!("the columns of \"{}\" are not known: {error}", name.name));
                    (external.uuid.to_owned(), Vec::new())
                }
                (Err(error), None) => return Err(error),
            },
        };
        let controls = self.environment.context.caller().rules.relation(&identity).clone();
        Ok(OwnedObject { name, identity: Some(identity), controls, columns })
    }

    /// For what only a table with rows of its own can have.
    fn check_is_table(&self, subject: &OwnedObject, what: &str) -> Result<()> {
        match self.transaction.state().relations.get(&subject.name).map(ObjectType::of) {
            Some(ObjectType::Table | ObjectType::Rollup) => Ok(()),
            _ => fail!(WRONG_OBJECT_TYPE, "\"{}\" is a view, and only its tables can have {what}", subject.name.name),
        }
    }

    fn save(&mut self, subject: &OwnedObject) -> Result<()> {
        subject
            .identity
            .as_deref()
            .map_or(Key::Schema(&subject.name.schema), Key::Relation)
            .put(self.transaction, &subject.controls)
    }

    fn control(&mut self, kind: ObjectType, written: &WrittenName, change: &ControlChange) -> Result<()> {
        let mut subject = match kind {
            ObjectType::Schema => self.schema(&written.name)?,
            _ => self.relation(self.environment.resolve(written)?)?,
        };
        if self
            .transaction
            .state()
            .relations
            .get(&subject.name)
            .is_some_and(|own| ![ObjectType::Table, ObjectType::of(own)].contains(&kind))
        {
            fail!(WRONG_OBJECT_TYPE, "\"{}\" is not a {}", written.name, kind.words());
        }
        match change {
            ControlChange::Owner(owner) => {
                let owner = self.role(owner)?.id;
                if owner != subject.controls.owner {
                    self.environment.context.caller().check_is_superuser("change an owner")?;
                }
                subject.controls.owner = owner;
            }
            ControlChange::RowSecurity(false) if !subject.controls.policies.is_empty() => {
                return Err(unsupported("turning off policies that exist").with_hint("Drop them."));
            }
            ControlChange::RowSecurity(is_on) => {
                self.check_is_table(&subject, "policies")?;
                subject.controls.stays_closed = *is_on;
            }
            ControlChange::Status(status) => subject.controls.status.clone_from(status),
            ControlChange::Tags { column, tags, sets } => {
                self.check_is_table(&subject, "tags")?;
                let column = column.as_deref().map(|name| subject.column(name)).transpose()?;
                for tag in tags.iter().map(|tag| (column, tag.clone())) {
                    let _ = if *sets { subject.controls.tags.insert(tag) } else { subject.controls.tags.remove(&tag) };
                }
            }
        }
        self.save(&subject)
    }
}
