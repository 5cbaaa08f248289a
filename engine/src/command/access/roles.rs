//! Roles, their memberships and their tokens.

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use tarn_common::access::{ADMINISTRATOR_ID, Controls, Key, Role, RoleId, Token, secrets};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState};
use tarn_parser::{Password, RoleName, RoleOption};
use tarn_storage::Name;
use tarn_types::{SqlType, input};

use super::AccessChange;
use crate::command::check_name;

/// Gives a setting's value as `SHOW` prints it, or its default for none.
pub(crate) type CheckSetting<'a> = &'a dyn Fn(&str, Option<&[String]>) -> Result<String>;

/// PostgreSQL's own objects have OIDs up to this.
const LAST_BUILT_IN_ID: RoleId = 16_383;

impl AccessChange<'_> {
    pub(super) fn role(&self, name: &RoleName) -> Result<Role> {
        let id = self.role_ids(std::slice::from_ref(name))?.pop_first().unwrap_or_default();
        let role = self.environment.context.caller().rules.roles.get(&id).cloned();
        role.ok_or_else(|| SqlState::UNKNOWN_OBJECT.error("PUBLIC is not a role, and cannot be used here"))
    }

    /// `None` for `infinity`.
    fn instant(&self, text: &str) -> Result<Option<i64>> {
        if text.eq_ignore_ascii_case("infinity") {
            return Ok(None);
        }
        let time = input::parse(&vec![text].into(), &SqlType::Timestamptz, self.environment.context.zone)?;
        Ok(Some(time.as_primitive::<TimestampMicrosecondType>().value(0)))
    }

    fn check_is_free(&self, name: &str) -> Result<()> {
        if name.starts_with("pg_") || ["public", "none"].contains(&name) {
            fail!(RESERVED_NAME, "role name \"{name}\" is reserved");
        }
        match self.environment.context.caller().rules.find(name) {
            Some(_) => fail!(DUPLICATE_OBJECT, "role \"{name}\" already exists"),
            None => check_name(name),
        }
    }

    pub(super) fn create_role(
        &mut self,
        name: &str,
        options: &[RoleOption],
        check_setting: CheckSetting,
    ) -> Result<()> {
        let caller = self.environment.context.caller();
        caller.check_is_superuser("create a role")?;
        if caller.rules.password(ADMINISTRATOR_ID).is_none() {
            let hint = "Set TARN_PASSWORD. Until then, anyone on this machine can log in as tarn.";
            return Err(unsupported("CREATE ROLE while the administrator has no password").with_hint(hint));
        }
        self.check_is_free(name)?;
        // From a counter, so that no role ever has the id of a dropped one.
        let warehouse = self.transaction.warehouse();
        let id = LAST_BUILT_IN_ID + tokio::task::block_in_place(|| warehouse.take_numbers("role ids", 1))?;
        self.apply(Role { id, name: name.to_owned(), ..Role::default() }, options, check_setting)
    }

    pub(super) fn alter_role(
        &mut self,
        name: &RoleName,
        options: &[RoleOption],
        check_setting: CheckSetting,
    ) -> Result<()> {
        let role = self.role(name)?;
        let caller = self.environment.context.caller();
        // Whoever holds a token must not outlast its revocation, nor whoever was lent a lesser role take the login.
        let is_own = [caller.login, caller.role] == [role.id; 2] && !caller.has_token;
        if !is_own || !matches!(options, [RoleOption::Password(_)]) {
            caller.check_is_superuser("alter this role")?;
        }
        let is_harmless = |option: &RoleOption| match option {
            RoleOption::Password(password) => password.as_ref().is_some_and(|own| !own.0.is_empty()),
            other => matches!(other, RoleOption::Setting(..) | RoleOption::Login(true) | RoleOption::Superuser(true)),
        };
        if role.is_built_in() && (role.id != ADMINISTRATOR_ID || !options.iter().all(is_harmless)) {
            fail!(DENIED, "role \"{}\" is built in, and cannot be changed so", role.name);
        }
        self.apply(role, options, check_setting)
    }

    fn apply(&mut self, mut role: Role, options: &[RoleOption], check_setting: CheckSetting) -> Result<()> {
        for option in options {
            match option {
                RoleOption::Login(is_so) => role.can_log_in = *is_so,
                RoleOption::Superuser(is_so) => role.is_superuser = *is_so,
                RoleOption::BypassesPolicies(is_so) => role.bypasses_policies = *is_so,
                RoleOption::ValidUntil(text) => role.valid_until = self.instant(text)?,
                RoleOption::Password(password) => {
                    // psql's \password sends a verifier.
                    let verifier = |Password(text): &Password| {
                        secrets::parse(text).map_or_else(|| secrets::new_verifier(text), |_| text.clone())
                    };
                    let verifier = password.as_ref().filter(|own| !own.0.is_empty()).map(verifier);
                    self.transaction.put_record(Key::Password(role.id).text(), verifier);
                }
                RoleOption::InRoles(groups) => groups.iter().try_for_each(|group| self.join(&mut role, group))?,
                RoleOption::Rename(name) => {
                    self.check_is_free(name)?;
                    Key::Role(&std::mem::replace(&mut role.name, name.clone())).remove(self.transaction);
                }
                RoleOption::Setting(None, _) => role.settings.clear(),
                RoleOption::Setting(Some(name), values) => match (check_setting(name, values.as_deref())?, values) {
                    (value, Some(_)) => _ = role.settings.insert(name.clone(), value),
                    (_, None) => _ = role.settings.remove(name),
                },
            }
        }
        Key::Role(&role.name).put(self.transaction, &role)
    }

    fn join(&self, member: &mut Role, group: &str) -> Result<()> {
        let rules = &self.environment.context.caller().rules;
        let group = rules.role(group)?;
        if group.is_superuser {
            return Err(unsupported("membership of a superuser").with_hint("Use ALTER ROLE ... SUPERUSER."));
        }
        if rules.is_in(group.id, member.id) {
            fail!(INVALID_GRANT, "role \"{}\" is a member of role \"{}\"", group.name, member.name);
        }
        member.member_of.insert(group.id);
        Ok(())
    }

    pub(super) fn change_membership(&mut self, groups: &[String], members: &[RoleName], grants: bool) -> Result<()> {
        let caller = self.environment.context.caller();
        caller.check_is_superuser("change a role's members")?;
        for member in members {
            let mut member = self.role(member)?;
            for group in groups {
                if grants {
                    self.join(&mut member, group)?
                } else {
                    _ = member.member_of.remove(&caller.rules.role(group)?.id)
                }
            }
            Key::Role(&member.name).put(self.transaction, &member)?;
        }
        Ok(())
    }

    /// Its grants and memberships go with it. Dropping a policy's only role could open a table, so that is refused.
    pub(super) fn drop_roles(&mut self, names: &[String], if_exists: bool) -> Result<()> {
        let caller = self.environment.context.caller();
        let mut ids = Vec::new();
        caller.check_is_superuser("drop a role")?;
        let rules = &caller.rules;
        for name in names {
            match rules.role(name) {
                Err(error) => self.skip(if_exists, error)?,
                Ok(role) if role.is_built_in() || [caller.role, caller.login].contains(&role.id) => {
                    fail!(DEPENDENT_OBJECTS, "role \"{name}\" is built in or in use here, and cannot be dropped")
                }
                Ok(role) => self.check_is_unused(role).map(|()| ids.push(role.id))?,
            }
        }
        for mut role in rules.roles.values().cloned() {
            if ids.contains(&role.id) {
                [Key::Role(&role.name), Key::Password(role.id)]
                    .into_iter()
                    .for_each(|key| key.remove(self.transaction));
            } else if role.member_of.extract_if(.., |group| ids.contains(group)).count() > 0 {
                Key::Role(&role.name).put(self.transaction, &role)?;
            }
        }
        let tokens = rules.tokens.iter().filter(|(_, token)| ids.contains(&token.role));
        tokens.for_each(|(hash, _)| Key::Token(hash).remove(self.transaction));
        let schemas = rules.schemas.iter().map(|(name, controls)| (Key::Schema(name), controls));
        for (key, controls) in
            schemas.chain(rules.relations.iter().map(|(identity, controls)| (Key::Relation(identity), controls)))
        {
            let mut controls = controls.clone();
            if controls.grants.extract_if(.., |grant| ids.contains(&grant.role)).count() > 0 {
                key.put(self.transaction, &controls)?;
            }
        }
        for (name, mut attachment) in rules.attachments.clone() {
            attachment.readers.retain(|(role, _)| !ids.contains(role));
            Key::Attachment(&name).put(self.transaction, &attachment)?;
        }
        Ok(())
    }

    fn check_is_unused(&self, role: &Role) -> Result<()> {
        let rules = &self.environment.context.caller().rules;
        let needs_it = |controls: &Controls| {
            let policies = controls.policies.values().map(|policy| &policy.roles);
            controls.owner == role.id
                || policies.chain(controls.masks.values().map(|mask| &mask.roles)).any(|roles| roles.contains(&role.id))
        };
        let schemas = rules.schemas.iter().filter(|(_, own)| needs_it(own)).map(|(name, _)| format!("schema {name}"));
        let relations = rules.relations.iter().filter(|(_, own)| needs_it(own));
        let relations =
            relations.filter_map(|(identity, _)| self.environment.name_of(identity, &Name::new("", "")).ok());
        let tags = rules.tag_masks.iter().filter(|(_, masks)| masks.values().any(|mask| mask.roles.contains(&role.id)));
        let attachments = rules.attachments.iter().filter(|(_, own)| own.owner == role.id);
        match schemas
            .chain(attachments.map(|(name, _)| format!("attached database {name}")))
            .chain(relations.map(|name| name.to_string()))
            .chain(tags.map(|(tag, _)| format!("the tag {tag}")))
            .next()
        {
            Some(object) => Err(SqlState::DEPENDENT_OBJECTS
                .error(format!(
                    "role \"{}\" cannot be dropped, because it owns {object} or a policy on that names it",
                    role.name
                ))
                .with_hint("Change the owner, or drop the policy.")),
            None => Ok(()),
        }
    }

    /// Its role, and the hash of its token of this name, if it has one.
    fn token(&self, name: &str, role: &RoleName) -> Result<(Role, Option<String>)> {
        let caller = self.environment.context.caller();
        let role = caller.check_is_superuser("manage tokens").and_then(|()| self.role(role))?;
        let found = caller.rules.tokens.iter().find(|(_, token)| token.role == role.id && token.name == name);
        Ok((role, found.map(|(hash, _)| hash.clone())))
    }

    pub(super) fn create_token(&mut self, name: &str, role: &RoleName, valid_until: Option<&str>) -> Result<String> {
        let (role, None) = self.token(name, role)? else { fail!(DUPLICATE_OBJECT, "token \"{name}\" already exists") };
        if !role.can_log_in {
            return Err(SqlState::WRONG_STATE
                .error(format!("role \"{}\" cannot log in", role.name))
                .with_hint("Give it LOGIN."));
        }
        let valid_until = valid_until.map_or(Ok(None), |text| self.instant(text))?;
        let token = Token {
            role: role.id,
            name: name.to_owned(),
            created: self.environment.context.statement_start,
            valid_until,
        };
        let secret = secrets::new_token();
        Key::Token(&secrets::token_hash(&secret)).put(self.transaction, &token).map(|()| secret)
    }

    pub(super) fn drop_token(&mut self, name: &str, role: &RoleName, if_exists: bool) -> Result<()> {
        match self.token(name, role)?.1 {
            Some(hash) => Key::Token(&hash).remove(self.transaction),
            None => self.skip(if_exists, SqlState::UNKNOWN_OBJECT.error(format!("token \"{name}\" does not exist")))?,
        }
        Ok(())
    }
}
