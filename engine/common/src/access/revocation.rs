//! Whether rows that were worked out under earlier rules may still be handed over: a cursor's, or a stored result's.

use std::collections::BTreeSet;
use std::sync::Arc;

use tarn_storage::{CatalogState, Name, Relation, Table, Transaction};

use super::{Controls, Mask, Privilege, RoleId, Rules, StatusKind, denied};
use crate::{Error, Result, SqlState};

/// The rules that let a statement see its rows. See [`Session::check_clearance`](tarn_engine::Session::check_clearance).
#[derive(Clone)]
pub struct Clearance {
    pub rules: Arc<Rules>,
    /// The caller, and the owners of the views on the way.
    pub roles: BTreeSet<RoleId>,
    /// Of the records of what it read.
    pub keys: BTreeSet<String>,
    /// The latest when the statement began. The names below are as it has them.
    pub catalog: Arc<CatalogState>,
    /// The tables and views that it read, and that the caller does not own.
    pub relations: BTreeSet<Name>,
    /// The tables that its policies and masks read, each with the snapshot.
    pub entitlements: Vec<(Name, Option<i64>)>,
}

fn withdrawn(cause: impl std::fmt::Display) -> Error {
    denied(format!("for the rest of these rows: {cause}")).with_hint("Run the query again.")
}

/// The tables and views that a view's text stands for. A rename leaves them the same.
fn inputs<'a>(catalog: &'a CatalogState, relation: &Relation) -> BTreeSet<Option<&'a str>> {
    let needed = relation.definition().into_iter().flat_map(|view| &view.depends_on);
    needed.map(|needed| catalog.relations.get(&needed.name).and_then(Relation::identity)).collect()
}

/// Whether it is at that snapshot, or has only been compacted since.
fn has_rows_of(table: &Table, snapshot: Option<i64>) -> bool {
    let mut compactions = table.ancestors().take_while(|own| own.operation() == "replace");
    table.snapshot_id() == snapshot || compactions.any(|own| own.parent_snapshot_id == snapshot)
}

impl Clearance {
    /// Fails if the caller has lost a right since, or other policies or masks bind it, or what it read has been blocked,
    /// retired, dropped or replaced.
    pub fn check(&self, rules: &Rules, catalog: &CatalogState) -> Result<()> {
        self.check_rules(rules)?;
        self.relations.iter().try_for_each(|name| self.check_definition(name, catalog))
    }

    /// Fails if the rows that its policies and masks looked up have changed.
    pub async fn check_entitlements(&self, now: &Transaction) -> Result<()> {
        for (name, snapshot) in &self.entitlements {
            let renamed = self.name_in(now.state(), name)?;
            if !has_rows_of(&now.table(renamed).await?, *snapshot) {
                return Err(withdrawn("a table that a policy or a mask reads has changed"));
            }
        }
        Ok(())
    }

    fn name_in<'a>(&self, now: &'a CatalogState, name: &Name) -> Result<&'a Name> {
        now.name_of(&self.catalog, name).ok_or_else(|| withdrawn(format!("{} has been dropped", name.name)))
    }

    fn check_definition(&self, name: &Name, now: &CatalogState) -> Result<()> {
        let present = &now.relations[self.name_in(now, name)?];
        match (&self.catalog.relations[name], present) {
            (past @ Relation::View(then), Relation::View(view))
                if !view.has_text_of(then) || inputs(&self.catalog, past) != inputs(now, present) =>
            {
                Err(withdrawn(format!("view {} has been replaced", name.name)))
            }
            _ => Ok(()),
        }
    }

    fn check_rules(&self, now: &Rules) -> Result<()> {
        if self.rules.fingerprint == now.fingerprint {
            return Ok(());
        }
        for identity in self.keys.iter().filter_map(|key| key.strip_prefix("relation/")) {
            let status = &now.relation(identity).status;
            if let Some(status) = status.as_ref().filter(|_| *status != self.rules.relation(identity).status)
                && status.standing != StatusKind::Stale
            {
                let standing = status.standing.word();
                let message = format!("these rows are of a table that is {standing}: {}", status.reason);
                return Err(SqlState::DENIED.error(message));
            }
        }
        match self.roles.iter().all(|role| self.stands_for(*role, now)) {
            true => Ok(()),
            false => Err(withdrawn("the grants or policies have changed")),
        }
    }

    fn stands_for(&self, role: RoleId, now: &Rules) -> bool {
        let then = &*self.rules;
        if now.is_superuser(role) {
            return true;
        }
        let standing = |rules: &Rules| {
            let groups = Vec::from_iter(rules.groups_of(role).map(|group| group.id));
            (groups, rules.roles.get(&role).map(|own| own.bypasses_policies))
        };
        let of_tags = |rules: &Rules| {
            let masks = rules.tag_masks.iter().flat_map(|(tag, masks)| masks.values().map(move |mask| (tag, mask)));
            Vec::from_iter(
                masks
                    .filter(|(_, mask)| rules.names_any(role, &mask.roles))
                    .map(|(tag, mask)| (tag.clone(), mask.clone())),
            )
        };
        // A superuser may have owned a view on the way.
        let read = self.keys.iter().filter_map(|key| key.strip_prefix("relation/"));
        let mut owners = read.map(|identity| then.relation(identity).owner).chain([role]);
        owners.all(|own| !then.is_superuser(own) || now.is_superuser(own))
            && standing(then) == standing(now)
            && of_tags(then) == of_tags(now)
            && self.keys.iter().all(|key| match key.split_once('/') {
                Some(("relation", identity)) => {
                    self.allows_as_much(role, then.relation(identity), now.relation(identity))
                }
                Some(("schema", name)) => self.allows_as_much(role, then.schema(name), now.schema(name)),
                _ => then.records.get(key) == now.records.get(key),
            })
    }

    fn allows_as_much(&self, role: RoleId, then: &Controls, now: &Controls) -> bool {
        let rules = &self.rules;
        let policies = |controls: &Controls| {
            Vec::from_iter(controls.policies.values().filter(|own| rules.names_any(role, &own.roles)).cloned())
        };
        let masks = |controls: &Controls| -> Vec<Mask> {
            controls.masks.values().filter(|own| rules.names_any(role, &own.roles)).cloned().collect()
        };
        then.owner == now.owner
            && then.grants.difference(&now.grants).all(|lost| {
                !matches!(lost.privilege, Privilege::Select | Privilege::History | Privilege::Usage)
                    || !rules.is_in(role, lost.role)
            })
            && then.has_row_security() == now.has_row_security()
            && policies(then) == policies(now)
            && masks(then) == masks(now)
            && then.tags == now.tags
    }
}
