//! All roles and controls at one instant, parsed from the catalog's records.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{Hash, Hasher};

use serde::Serialize;
use tarn_storage::{Records, Transaction, Warehouse};

use super::{ADMINISTRATOR_ID, Attachment, Controls, Grant, Mask, PUBLIC, Privilege, Role, RoleId, Token, denied};
use crate::{Result, SqlState};

/// Where a record is kept.
#[derive(Clone, Copy)]
pub enum Key<'a> {
    Role(&'a str),
    Password(RoleId),
    /// By its hash.
    Token(&'a str),
    Schema(&'a str),
    /// By a table's UUID or a view's id.
    Relation(&'a str),
    /// The masks on a tag.
    Tag(&'a str),
    Attachment(&'a str),
    /// An attachment's URL with its password.
    AttachedUrl(&'a str),
    /// The files of a folder that `ONLY_NEW` has loaded into the table with a UUID.
    Loaded(&'a str, &'a str),
    Subscription(&'a str),
    /// A subscription's URL with its password.
    Publisher(&'a str),
    /// How far a subscription's tables have come.
    Position(&'a str),
}

fn damaged(key: &str, error: serde_json::Error) -> crate::Error {
    let kind = key.split('/').next().unwrap_or_default();
    SqlState::DAMAGED_DATA.error(format!("a {kind} record in the catalog is damaged: {error}"))
}

impl Key<'_> {
    pub fn text(self) -> String {
        match self {
            Self::Role(name) => format!("role/{name}"),
            Self::Password(role) => format!("password/{role}"),
            Self::Token(hash) => format!("token/{hash}"),
            Self::Schema(name) => format!("schema/{name}"),
            Self::Relation(identity) => format!("relation/{identity}"),
            Self::Tag(tag) => format!("tag/{tag}"),
            Self::Attachment(name) => format!("attachment/{name}"),
            Self::AttachedUrl(name) => format!("url/{name}"),
            Self::Loaded(table, folder) => format!("loaded/{table}/{folder}"),
            Self::Subscription(name) => format!("subscription/{name}"),
            Self::Publisher(name) => format!("publisher/{name}"),
            Self::Position(name) => format!("position/{name}"),
        }
    }

    pub fn put(self, transaction: &mut Transaction, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(value).map_err(|error| SqlState::INTERNAL.error(error.to_string()))?;
        transaction.put_record(self.text(), Some(json));
        Ok(())
    }

    pub fn get<T: serde::de::DeserializeOwned>(self, records: &Records) -> Result<Option<T>> {
        let key = self.text();
        records.get(&key).map(|json| serde_json::from_str(json)).transpose().map_err(|error| damaged(&key, error))
    }

    pub fn remove(self, transaction: &mut Transaction) {
        transaction.put_record(self.text(), None);
    }
}

#[derive(Default)]
pub struct Rules {
    pub records: Records,
    /// Differs whenever the records do.
    pub fingerprint: u64,
    pub roles: BTreeMap<RoleId, Role>,
    pub tokens: BTreeMap<String, Token>,
    pub schemas: BTreeMap<String, Controls>,
    pub relations: HashMap<String, Controls>,
    /// By tag, then by name.
    pub tag_masks: BTreeMap<String, BTreeMap<String, Mask>>,
    pub attachments: BTreeMap<String, Attachment>,
    pub has_statuses: bool,
    /// For each role: itself, `PUBLIC`, and all that it is a member of, directly or not.
    groups: HashMap<RoleId, BTreeSet<RoleId>>,
    unset: Controls,
}

impl Rules {
    pub fn parse(records: Records) -> Result<Self> {
        let mut hasher = twox_hash::XxHash64::with_seed(0);
        // A load's progress is no rule.
        let is_progress = |key: &str| key.starts_with("loaded/") || key.starts_with("position/");
        records.iter().filter(|(key, _)| !is_progress(key)).for_each(|record| record.hash(&mut hasher));
        let mut rules = Self { records: records.clone(), fingerprint: hasher.finish(), ..Self::default() };
        rules.roles.extend(Role::built_in().map(|role| (role.id, role)));
        let usage = Grant { role: PUBLIC, privilege: Privilege::Usage, column: None };
        rules.schemas.insert("public".into(), Controls { grants: [usage].into(), ..Controls::default() });
        for (key, json) in records.iter() {
            rules.add(key, json).map_err(|error| damaged(key, error))?;
        }
        rules.has_statuses = rules.relations.values().any(|controls| controls.status.is_some());
        rules.groups = rules.roles.keys().map(|role| (*role, rules.reached_from(*role))).collect();
        Ok(rules)
    }

    fn add(&mut self, key: &str, json: &str) -> serde_json::Result<()> {
        match key.split_once('/') {
            Some(("role", _)) => _ = serde_json::from_str(json).map(|role: Role| self.roles.insert(role.id, role))?,
            Some(("token", hash)) => _ = self.tokens.insert(hash.into(), serde_json::from_str(json)?),
            Some(("schema", name)) => _ = self.schemas.insert(name.into(), serde_json::from_str(json)?),
            Some(("relation", identity)) => _ = self.relations.insert(identity.into(), serde_json::from_str(json)?),
            Some(("tag", tag)) => _ = self.tag_masks.insert(tag.into(), serde_json::from_str(json)?),
            Some(("attachment", name)) => _ = self.attachments.insert(name.into(), serde_json::from_str(json)?),
            _ => {}
        }
        Ok(())
    }

    fn reached_from(&self, role: RoleId) -> BTreeSet<RoleId> {
        let mut reached = BTreeSet::from([PUBLIC]);
        let mut next = vec![role];
        while let Some(id) = next.pop() {
            next.extend(self.roles.get(&id).filter(|_| reached.insert(id)).iter().flat_map(|role| &role.member_of));
        }
        reached
    }

    pub fn find(&self, name: &str) -> Option<&Role> {
        self.roles.values().find(|role| role.name == name)
    }

    pub fn role(&self, name: &str) -> Result<&Role> {
        self.find(name).ok_or_else(|| SqlState::UNKNOWN_OBJECT.error(format!("role \"{name}\" does not exist")))
    }

    pub fn name_of(&self, role: RoleId) -> &str {
        self.roles.get(&role).map_or(if role == PUBLIC { "public" } else { "a dropped role" }, |role| &role.name)
    }

    /// Its SCRAM verifier.
    pub fn password(&self, role: RoleId) -> Option<&String> {
        self.records.get(&Key::Password(role).text())
    }

    pub fn schema(&self, name: &str) -> &Controls {
        self.schemas.get(name).unwrap_or(&self.unset)
    }

    pub fn relation(&self, identity: &str) -> &Controls {
        self.relations.get(identity).unwrap_or(&self.unset)
    }

    pub fn is_superuser(&self, role: RoleId) -> bool {
        role == ADMINISTRATOR_ID || self.roles.get(&role).is_some_and(|role| role.is_superuser)
    }

    pub fn groups_of(&self, role: RoleId) -> impl Iterator<Item = &Role> {
        self.groups.get(&role).into_iter().flatten().filter_map(|group| self.roles.get(group))
    }

    /// Being a superuser does not count.
    pub fn is_in(&self, role: RoleId, group: RoleId) -> bool {
        role == group || self.groups.get(&role).is_some_and(|groups| groups.contains(&group))
    }

    pub fn has_rights_of(&self, role: RoleId, other: RoleId) -> bool {
        self.is_superuser(role) || self.is_in(role, other) && !self.is_superuser(other)
    }

    pub fn owns(&self, role: RoleId, controls: &Controls) -> bool {
        self.has_rights_of(role, controls.owner)
    }

    /// On one column, or with none on the whole.
    pub fn allows(&self, role: RoleId, privilege: Privilege, on: &Controls, column: Option<i32>) -> bool {
        self.owns(role, on) || self.granted(role, privilege, on).any(|own| own.is_none() || own == column)
    }

    pub fn allows_on_any_column(&self, role: RoleId, privilege: Privilege, on: &Controls) -> bool {
        self.owns(role, on) || self.granted(role, privilege, on).next().is_some()
    }

    fn granted(&self, role: RoleId, privilege: Privilege, on: &Controls) -> impl Iterator<Item = Option<i32>> {
        let own = on.grants.iter().filter(move |grant| grant.privilege == privilege && self.is_in(role, grant.role));
        own.map(|grant| grant.column)
    }

    /// `group` is the built-in role that may read them, or the one that may write them.
    pub fn check_may_use_files(&self, role: RoleId, group: RoleId) -> Result<()> {
        let hint = || format!("It takes membership of {}. COPY with STDIN or STDOUT does not.", self.name_of(group));
        if self.has_rights_of(role, group) {
            Ok(())
        } else {
            Err(denied("to use the server's files").with_hint(hint()))
        }
    }

    /// The warehouse's own files have every row, whatever the policies.
    pub fn check_may_read_path(&self, role: RoleId, location: &str, warehouse: &Warehouse) -> Result<()> {
        match !self.is_superuser(role) && warehouse.holds(location) {
            true => Err(denied("to read a file inside the warehouse")),
            false => Ok(()),
        }
    }

    pub fn names_any(&self, role: RoleId, named: &BTreeSet<RoleId>) -> bool {
        named.iter().any(|group| self.is_in(role, *group))
    }

    pub fn hides_rows(&self, role: RoleId, on: &Controls) -> bool {
        on.has_row_security()
            && !self.owns(role, on)
            && !self.roles.get(&role).is_some_and(|role| role.bypasses_policies)
    }

    /// The mask that covers a column for any of `roles`, its name, and whether it is a tag's.
    pub fn mask<'a>(&'a self, roles: &[RoleId], on: &'a Controls, column: i32) -> Option<(&'a String, &'a Mask, bool)> {
        let binds = |mask: &Mask| roles.iter().any(|role| !self.owns(*role, on) && self.names_any(*role, &mask.roles));
        let tags = on.tags.iter().filter(|(own, _)| own.is_none_or(|own| own == column));
        let by_tag = || {
            let masks = tags.filter_map(|(_, tag)| self.tag_masks.get(tag)).flatten();
            masks.filter(|(_, mask)| binds(mask)).min_by_key(|(name, _)| *name).map(|(name, mask)| (name, mask, true))
        };
        let own = on.masks.iter().find(|(_, mask)| mask.column == column && binds(mask));
        own.map(|(name, mask)| (name, mask, false)).or_else(by_tag)
    }

    /// Whether a mask covers any column, present or dropped.
    pub fn masks_any(&self, roles: &[RoleId], on: &Controls) -> bool {
        let tagged = on.tags.iter().map(|(column, _)| column.unwrap_or_default());
        on.masks.values().map(|mask| mask.column).chain(tagged).any(|column| self.mask(roles, on, column).is_some())
    }

    /// The records that decide what `roles` see of the objects at `keys`. No secret is among them.
    pub fn excerpt(&self, roles: &BTreeSet<RoleId>, keys: &BTreeSet<String>) -> BTreeMap<String, String> {
        let superusers = self.roles.values().filter(|role| role.is_superuser);
        let roles = roles
            .iter()
            .flat_map(|role| self.groups_of(*role))
            .chain(superusers)
            .map(|role| Key::Role(&role.name).text());
        let all = roles.chain(self.tag_masks.keys().map(|tag| Key::Tag(tag).text())).chain(keys.iter().cloned());
        all.filter_map(|key| self.records.get(&key).cloned().map(|json| (key, json))).collect()
    }
}
