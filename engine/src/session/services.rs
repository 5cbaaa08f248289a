//! What the layers above the binder give one statement, and what the log learns of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::logical_expr::{Aggregate, LogicalPlan};
use tarn_binder::rollup::{Rewriter, RollupUsage};
use tarn_binder::{Environment, Services, Sources, SystemTable};
use tarn_common::Result;
use tarn_common::access::Clearance;
use tarn_executor::cluster::Dispatch;
use tarn_storage::{Name, Snapshot};

use super::identity::StatementContext;
use crate::govern::{Evidence, ReplayContext, Route, Trace, system_table, whole};

/// Of the text and the parameters of a query that can be replayed.
const LONGEST_REPLAYED_BYTES: usize = 1 << 20;

pub(super) struct StatementServices {
    pub rewriter: Rewriter,
    pub evidence: Arc<Evidence>,
    pub subscriptions: Arc<super::Statuses>,
    pub trace: Arc<Trace>,
    /// `None` if the statement stays on this server.
    pub cluster: Option<Dispatch>,
}

/// By the latest catalog and rules, also for a replay or an open transaction, which read older ones.
fn clearance(environment: &Environment, sources: &Sources, statement_context: &StatementContext) -> Clearance {
    let StatementContext { caller, latest, .. } = statement_context;
    let logins = [caller.role, caller.login];
    let mut clearance = Clearance {
        rules: caller.rules.clone(),
        roles: sources.roles.iter().copied().chain(logins).collect(),
        keys: sources.keys.clone(),
        catalog: latest.clone(),
        relations: BTreeSet::new(),
        entitlements: Vec::new(),
    };
    if logins.iter().all(|role| caller.rules.is_superuser(*role)) || environment.is_under_past_rules() {
        return clearance;
    }
    let tables = sources.pins.iter().map(|pin| (&pin.table, pin.uuid.as_str()));
    let views = sources.views.iter().map(|(name, view)| (name, view.identity()));
    for (name, identity) in tables.chain(views) {
        let controls = environment.controls(name, identity);
        if controls.is_some_and(|controls| !logins.iter().all(|role| caller.rules.owns(*role, controls))) {
            // What a policy reads is named as it is today.
            let found =
                latest.name_of(&environment.context.objects.state, name).or_else(|| latest.name_of(latest, name));
            clearance.relations.extend(found.cloned());
        }
    }
    let looked_up = sources.pins.iter().filter(|pin| pin.is_for_policy && pin.as_of.is_none());
    let looked_up = looked_up.filter(|pin| latest.relations.contains_key(&pin.table));
    clearance.entitlements.extend(looked_up.map(|pin| (pin.table.clone(), pin.snapshot)));
    clearance
}

impl StatementServices {
    /// Notes for the log what the statement was bound to. It has `settings` if it is of a kind that can be
    /// replayed. One that only `explains` is no demand for a rollup.
    pub(super) fn note_sources(
        &self,
        environment: &Environment,
        statement_context: &StatementContext,
        sql: &str,
        settings: Option<BTreeMap<String, String>>,
        explains: bool,
    ) {
        let (context, parameters) = (&environment.context, &environment.parameters);
        let sources = environment.sources.lock();
        let notes = *context.notes.lock();
        let rules = &context.caller().rules;
        let findings = if explains { RollupUsage::default() } else { self.rewriter.findings() };
        let facts = &mut *self.trace.facts.lock();
        let record = &mut facts.record;
        record.route = match record.route {
            Route::Cache => Route::Cache,
            _ if !sources.remotes.is_empty() => Route::Federated,
            _ if !findings.used.is_empty() => {
                if findings.reads_changes {
                    Route::StaleRollup
                } else {
                    Route::Rollup
                }
            }
            _ if self.cluster.as_ref().is_some_and(Dispatch::is_used) => Route::Cluster,
            _ if sources.is_fenced => Route::Restricted,
            _ if !self.rewriter.is_on() => Route::RollupsOff,
            _ if !findings.unanswered.is_empty() => Route::NoRollupFits,
            _ => Route::Scan,
        };
        (record.pins, record.policies, record.rollups) =
            (sources.pins.clone(), sources.policies.clone(), findings.used.clone());
        record.may_differ = notes.may_differ.map(str::to_owned);
        if let Some(settings) = settings {
            let values = parameters.values.iter().flatten();
            let is_too_long =
                sql.len() + values.clone().flatten().map(String::len).sum::<usize>() > LONGEST_REPLAYED_BYTES;
            record.unpinned =
                notes.unpinned.or(is_too_long.then_some("over 1 MB of text and parameters")).map(str::to_owned);
            let types = parameters.types.iter().map(|ty| ty.as_ref().map(|ty| (ty.oid(), ty.modifier())));
            record.moment = record.unpinned.is_none().then(|| ReplayContext {
                parameters: types.zip(values.cloned()).collect(),
                settings,
                started: (context.now, context.statement_start),
                views: BTreeMap::from_iter(sources.views.iter().chain(&sources.rollups).cloned()).into_iter().collect(),
                rules: if sources.policies.is_empty() {
                    BTreeMap::new()
                } else {
                    rules.excerpt(&sources.roles, &sources.keys)
                },
            });
        }
        facts.clearance = Some(clearance(environment, &sources, statement_context));
        (facts.findings, facts.asks_for_last_query) = (Arc::new(findings), notes.asks_for_last_query);
    }
}

impl Services for StatementServices {
    fn rewrite(&self, environment: &Environment, aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
        match environment.read_view.pins {
            // A replay has only the tables of then, and the rollups are today's.
            Some(_) => self.rewriter.rewrite(&environment.for_policy(environment.context.zone), aggregate),
            None => self.rewriter.rewrite(environment, aggregate),
        }
    }

    fn has_former_rows(
        &self,
        environment: &Environment,
        name: &Name,
        snapshots: &[Arc<Snapshot>],
        counts: &dyn Fn(&str) -> bool,
    ) -> bool {
        tarn_binder::rollup::has_former_rows(environment, name, snapshots, counts)
    }

    fn system_table(&self, environment: &Environment, name: &str) -> Option<Result<SystemTable>> {
        let own_id = self.trace.facts.lock().record.id.clone();
        if name == "subscriptions" {
            let context = &environment.context;
            return Some(self.subscriptions.contents(context.caller(), &context.objects.state.records).and_then(whole));
        }
        system_table(environment, &self.evidence, own_id, name)
    }
}
