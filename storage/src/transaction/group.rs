//! Group commit: transactions that wait for one table's turn, and only change its rows, become one snapshot.
//!
//! Each in turn takes the table's slot, is checked against the group there, adds its changes, and gets in line again.
//! The first to come round publishes the group, which by then has all who were waiting. Nobody waits for a timer.

use std::sync::{Arc, OnceLock};

use tokio::sync::OwnedMutexGuard;

use super::{Transaction, Turns};
use crate::warehouse::GroupSlot;
use crate::{AddedFile, Meaning, Outcome, Relation, Result, TEMPORARY_SCHEMA, Table};

struct Group {
    /// It has all their changes, and their sessions' witnesses.
    transaction: Transaction,
    outcome: Arc<OnceLock<Outcome>>,
    _turns: Turns,
}

/// A transaction that fits its table's group, and holds the slot. Dropping it leaves the group as it was.
pub struct Joining<'a> {
    own: &'a Transaction,
    slot: OwnedMutexGuard<GroupSlot>,
    /// If it is the first.
    opened: Option<Group>,
    merged: Table,
    /// Its new files, if others have added rows too.
    contested: Option<Vec<AddedFile>>,
}

fn group_in(slot: &GroupSlot) -> Option<&Group> {
    slot.as_ref()?.downcast_ref()
}

fn take_group(slot: &mut GroupSlot) -> Option<Group> {
    slot.take()?.downcast().ok().map(|group| *group)
}

impl Transaction {
    /// The one branch of one table whose rows it changes, if it does nothing else.
    fn only_change(&self) -> Option<Table> {
        let is_plain = self.touched.len() == 1
            && self.required.is_empty()
            && Arc::ptr_eq(&self.base, &self.state)
            && !self.registration.as_ref().is_some_and(|own| own.is_lost());
        let [table] = <[Table; 1]>::try_from(is_plain.then(|| self.changed_branches())?).ok()?;
        let changes = table.changes()?;
        let is_upkeep = changes.meaning == Meaning::Compaction || changes.merges_manifests;
        (!is_upkeep && !table.is_edited() && table.name.schema != TEMPORARY_SCHEMA).then_some(table)
    }

    async fn open_group(&self) -> Result<Group> {
        let mut turns = Turns::default();
        turns.take_for(self).await;
        let mut transaction = self.warehouse.begin_statement().await?;
        transaction.warehouse.witness = None;
        Ok(Group { transaction, outcome: Arc::default(), _turns: turns })
    }

    /// `None` if it must commit by itself. So must it after a conflict, which may be with what is never committed.
    pub async fn join_group(&self) -> Result<Option<Joining<'_>>> {
        let Some(table) = self.only_change() else { return Ok(None) };
        let slot = self.warehouse.groups.queue(&table.folder("metadata")?).lock_owned().await;
        let opened = if slot.is_none() { Some(self.open_group().await?) } else { None };
        let Some(Group { transaction: group, .. }) = opened.as_ref().or(group_in(&slot)) else { return Ok(None) };
        let is_own_table = |now: &Relation| now.definition().is_none() && now.metadata_location().is_some();
        if !group.state.relations.get(&table.name).is_some_and(is_own_table) {
            return Ok(None);
        }
        let head = group.table(&table.name).await?;
        // A snapshot has one meaning, by which `table_changes` pairs its rows.
        let meanings = |table: &Table| {
            Vec::from_iter(
                table.draft.changes.iter().map(|(branch, changes)| (branch.clone(), changes.meaning.clone())),
            )
        };
        if opened.is_none() && meanings(&head) != meanings(&table) {
            return Ok(None);
        }
        let (merged, contested) = table.rebased(head).await?;
        let contested = (!contested.is_empty()).then(|| table.added_files().to_vec());
        Ok(Some(Joining { own: self, slot, opened, merged: merged.with_version(table.version), contested }))
    }
}

impl Joining<'_> {
    /// The table as it would be, and the files whose keys may clash with others there.
    pub fn contested(&self) -> Option<(&Table, &[AddedFile])> {
        Some((&self.merged, self.contested.as_ref()?))
    }

    /// An error means that nothing was committed. Only the one that publishes gets it, and the others are conflicted.
    pub async fn publish(mut self) -> Result<Outcome> {
        let Some(mut group) = self.opened.or_else(|| take_group(&mut self.slot)) else {
            return Ok(Outcome::Conflicted);
        };
        group.transaction.put_table(self.merged);
        match (&mut group.transaction.warehouse.witness, &self.own.warehouse.witness) {
            (Some(all), Some(own)) => Arc::make_mut(all).sessions.extend_from_slice(&own.sessions),
            (all @ None, own) => all.clone_from(own),
            (_, None) => {}
        }
        let outcome = group.outcome.clone();
        *self.slot = Some(Box::new(group));
        let queue = OwnedMutexGuard::mutex(&self.slot).clone();
        drop(self.slot);

        let mut slot = queue.lock().await;
        let is_waiting = group_in(&slot).is_some_and(|group| Arc::ptr_eq(&group.outcome, &outcome));
        if let Some(group) = is_waiting.then(|| take_group(&mut slot)).flatten() {
            let published = async { group.transaction.as_it_stands().await?.publish().await }.await;
            outcome.get_or_init(|| published.as_ref().map_or(Outcome::Conflicted, Outcome::clone));
            return published;
        }
        Ok(outcome.get().cloned().unwrap_or_else(|| Outcome::Unknown("the process is stopping".into())))
    }
}
