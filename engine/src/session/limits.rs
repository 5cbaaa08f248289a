//! A statement's limits: what its connection asks for, under its role's ceilings and its workload's budgets.

use std::sync::Arc;
use std::time::Duration;

use tarn_common::Result;
use tarn_common::access::{Caller, denied};
use tarn_common::units::parse_size;

use super::Shared;
use super::settings::{Settings, WORKLOAD, milliseconds};
use crate::govern::Queue;

/// How much a value allows. `None` is no limit.
type Measure = fn(&str) -> Option<u64>;

const SWITCH: Measure = |value| (value == "on").then_some(1);
const LIMITS: [(&str, Measure); 7] = [
    ("statement_timeout", milliseconds),
    ("tarn.latency_budget", milliseconds),
    ("tarn.max_memory", parse_size),
    ("tarn.max_result_rows", |value| value.parse().ok()),
    ("tarn.max_scan_bytes", parse_size),
    ("tarn.read_only", SWITCH),
    ("tarn.ready_tables_only", SWITCH),
];

#[derive(Clone)]
pub(super) struct Limits {
    pub timeout: Option<Duration>,
    pub latency: Option<Duration>,
    pub memory: Option<u64>,
    pub rows: Option<u64>,
    pub scan_bytes: Option<u64>,
    pub queue: Option<Arc<Queue>>,
}

pub(super) fn is_limit(name: &str) -> bool {
    name == WORKLOAD || LIMITS.iter().any(|(own, _)| *own == name)
}

fn amount(name: &str, value: &str) -> Option<u64> {
    let (_, measure) = LIMITS.iter().find(|(own, _)| *own == name)?;
    measure(value).filter(|amount| *amount > 0)
}

/// Each limit that is set on a role which the caller is in. A superuser's are only defaults.
fn ceilings(caller: &Caller) -> impl Iterator<Item = (&String, &String)> {
    let rules = &caller.rules;
    let bound = [caller.login, caller.role].into_iter().filter(|role| !rules.is_superuser(*role));
    // Of two workloads the last counts, and that is the login's own.
    let roles = bound.rev().flat_map(|role| rules.groups_of(role).chain(rules.roles.get(&role)));
    roles.flat_map(|role| &role.settings).filter(|(name, value)| is_limit(name) && !value.is_empty())
}

/// `settings` with none above its ceiling.
pub(super) fn under_ceilings(settings: &Settings, caller: &Caller) -> Settings {
    let mut settings = settings.clone();
    for (name, ceiling) in ceilings(caller) {
        let is_lower = |ceiling| amount(name, settings.get(name)).is_none_or(|own| ceiling < own);
        if name == WORKLOAD || amount(name, ceiling).is_some_and(is_lower) {
            settings.put(name, ceiling);
        }
    }
    settings
}

pub(super) fn check_is_within_ceiling(settings: &Settings, caller: &Caller, name: &str) -> Result<()> {
    match under_ceilings(settings, caller).get(name) {
        ceiling if ceiling == settings.get(name) => Ok(()),
        ceiling => Err(denied(format!(
            "to set {name} to '{}': role {} is held to '{ceiling}'",
            settings.get(name),
            caller.name()
        ))),
    }
}

impl Limits {
    pub(super) fn is_low_priority(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.workload.is_low_priority)
    }

    pub(super) fn of(settings: &Settings, engine: &Shared) -> Result<Self> {
        let own = |name| amount(name, settings.get(name));
        let queue = engine.queue(settings.get(WORKLOAD))?;
        let workload = queue.as_ref().map(|queue| &queue.workload);
        let latency = own("tarn.latency_budget").map(Duration::from_millis);
        Ok(Self {
            timeout: own("statement_timeout").map(Duration::from_millis),
            latency: latency.into_iter().chain(workload.and_then(|own| own.latency)).min(),
            memory: own("tarn.max_memory"),
            rows: own("tarn.max_result_rows"),
            scan_bytes: own("tarn.max_scan_bytes").into_iter().chain(workload.and_then(|own| own.max_scan_bytes)).min(),
            queue,
        })
    }
}
