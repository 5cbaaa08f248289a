//! The catalog as a logged query saw it, and what its answer says of the one that it gave then.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tarn_common::access::{Caller, Privilege, StatusKind, denied};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState};
use tarn_storage::{CatalogState, Name, Relation, Table, Transaction};

use super::{Digest, QueryLog, Record, ReplayContext};
use crate::command::ReplaySnapshots;

/// Only a line that can be replayed has it.
const MOMENT_KEY: &str = "\"moment\":";

/// Fails unless there is such a query, the caller may know of it, and it can be replayed.
pub(crate) fn checked(found: Option<Record>, id: &str, caller: &Caller) -> Result<(Record, ReplayContext)> {
    let Some(mut record) = found else {
        return Err(SqlState::UNKNOWN_OBJECT
            .error(format!("the log has no query \"{id}\""))
            .with_hint("system.queries lists those that it keeps."));
    };
    if !caller.sees_work_of(record.role.0, record.login.0) {
        return Err(denied("to replay another role's query"));
    }
    match (record.is_replayable(), record.moment.take(), &record.unpinned) {
        (true, Some(moment), _) => Ok((record, moment)),
        (.., Some(source)) => {
            Err(unsupported(format!("replaying a query that read {source}, which cannot be pinned,")))
        }
        _ => Err(unsupported("replaying anything but a query that succeeded")),
    }
}

/// The table of this UUID, and whether it has been dropped.
async fn find(today: &Transaction, uuid: &str, then: &Name) -> Result<(Table, String, bool)> {
    let state = today.state();
    let (likely, others): (Vec<_>, Vec<_>) = state.tables().partition(|(name, _)| *name == then);
    let live = likely.into_iter().chain(others).map(|(name, location)| (name, location, false));
    for (name, location, is_dropped) in
        live.chain(state.dropped.iter().map(|own| (&own.name, &own.metadata_location, true)))
    {
        match today.warehouse().load_table(name, location).await {
            Ok(table) if table.uuid() == uuid => return Ok((table, location.clone(), is_dropped)),
            Err(error) if name == then && !is_dropped => return Err(error.into()),
            _ => {}
        }
    }
    fail!(UNKNOWN_TABLE, "table {then}, which the query read, has been dropped and vacuumed")
}

/// Just the tables and views that the query used, under the names that they had. The binder checks
/// today's rules by their identities. What it cannot see from there is checked here.
pub(crate) async fn catalog_of(
    record: &Record,
    moment: &ReplayContext,
    today: &Transaction,
    caller: &Caller,
) -> Result<Arc<CatalogState>> {
    let rules = &caller.rules;
    let now = today.state();
    let mut state = CatalogState { schemas: now.schemas.clone(), ..CatalogState::default() };
    let check = |then: &Name, identity: &str, name: Option<&Name>| {
        let controls = rules.relation(identity);
        if let Some(status) = controls.status.as_ref().filter(|status| status.standing == StatusKind::Blocked) {
            return Err(SqlState::DENIED.error(status.of(then)));
        }
        match name {
            None if !rules.owns(caller.role, controls) => Err(denied(format!("for {then}, which has been dropped"))),
            Some(Name { schema, .. })
                if *schema != then.schema
                    && !rules.allows(caller.role, Privilege::Usage, rules.schema(schema), None) =>
            {
                Err(denied(format!("for schema {schema}")))
            }
            _ => Ok(()),
        }
    };
    for (then, view) in moment.views.iter().filter(|(_, view)| view.materialized.is_none()) {
        let is_it = |(_, relation): &(&Name, &Relation)| matches!(relation, Relation::View(own) if own.id == view.id);
        check(then, &view.id, now.relations.iter().find(is_it).map(|(name, _)| name))?;
        state.relations.insert(then.clone(), Relation::View(view.clone().into()));
    }
    for pin in &record.pins {
        // A policy of then may since have gone, with the table that it read.
        let (table, metadata_location, is_dropped) = match find(today, &pin.uuid, &pin.table).await {
            Err(_) if pin.is_for_policy => continue,
            found => found?,
        };
        if !pin.is_for_policy {
            check(&pin.table, &pin.uuid, (!is_dropped).then(|| table.name()))?;
        }
        let rollup = moment.views.iter().find(|(name, _)| *name == pin.table).map(|(_, view)| Arc::new(view.clone()));
        state.relations.insert(pin.table.clone(), Relation::Table { metadata_location, rollup });
    }
    state.schemas.extend(state.relations.keys().map(|name| name.schema.clone()).collect::<Vec<_>>());
    Ok(Arc::new(state))
}

/// Whether the answer is the same, and what to say of it.
pub(crate) fn verdict(then: &Record, now: &Record) -> (bool, String) {
    let [old, new] = [then, now].map(|record| record.digest.as_deref().unwrap_or_default());
    let reason = match &then.may_differ {
        _ if old == new => {
            return (true, format!("the digest matches: this is the answer that query {} gave", then.id));
        }
        _ if then.policies != now.policies => "other policies or masks apply now".into(),
        Some(reason) => format!("the query may differ between runs, because {reason}"),
        None if !now.policies.is_empty() && !Digest::have_same_rows(old, new) => {
            "its policies or masks, or what they read, may have changed".into()
        }
        None if Digest::have_same_rows(old, new) => {
            "the rows are the same in another order, so its ORDER BY may have ties".into()
        }
        None => format!("it was {old} for {} rows, and is {new}", then.rows),
    };
    (false, format!("the digest differs from that of query {}: {reason}", then.id))
}

impl QueryLog {
    /// This and the next block.
    pub(crate) fn needed_for_replay(&self) -> Result<ReplaySnapshots> {
        let mut needed = ReplaySnapshots::new();
        self.read(Duration::MAX, MOMENT_KEY, |record| {
            let mut snapshots = BTreeMap::<_, Vec<_>>::new();
            for pin in record.pins.into_iter().filter(|_| record.moment.is_some()) {
                snapshots.entry(pin.uuid).or_default().push(pin.snapshot);
            }
            snapshots
                .into_iter()
                .for_each(|(uuid, ids)| needed.entry(uuid).or_default().push((record.started / 1000, ids)));
            Ok(())
        })?;
        Ok(needed)
    }

    /// The last run of each of the most frequent queries of a table, with how often its role ran it.
    pub(crate) fn most_frequent(&self, count: usize) -> Result<Vec<(Record, u64)>> {
        let mut runs = HashMap::<_, (Record, u64)>::new();
        self.read(Duration::MAX, MOMENT_KEY, |record| {
            if record.is_replayable() && !record.pins.is_empty() {
                let (last, runs) = runs.entry((record.role.0, record.login.0, record.sql.clone())).or_default();
                (*last, *runs) = (record, *runs + 1);
            }
            Ok(())
        })?;
        let mut runs: Vec<_> = runs.into_values().collect();
        runs.sort_by_key(|(last, runs)| std::cmp::Reverse((*runs, last.started)));
        runs.truncate(count);
        Ok(runs)
    }
}
