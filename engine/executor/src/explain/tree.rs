//! What `EXPLAIN` has to say, apart from how it is written.

use std::time::Duration;

use tarn_common::cpu_time::CpuTime;
use tarn_sources::scan::Counters;
use tarn_storage::Name;

use crate::planner::Forecast;

#[derive(Default)]
pub struct Report {
    /// The rollups that are used, and why others are not.
    pub rollups: Vec<String>,
    /// The table that the plan's rows go to.
    pub written: Option<Name>,
    pub plan: Option<Step>,
    pub cost: Option<Forecast>,
    /// What is left out, and why.
    pub notes: Vec<&'static str>,
    pub planning_time: Option<Duration>,
    pub execution_time: Option<Duration>,
    /// Of planning and execution together.
    pub cpu_time: Option<CpuTime>,
}

pub struct Step {
    pub(super) kind: Kind,
    pub(super) table: Option<Table>,
    pub(super) properties: Vec<Property>,
    pub(super) counters: Vec<Counters>,
    pub(super) estimated_rows: Option<u64>,
    pub(super) rows: Option<u64>,
    /// Over all threads, and without its inputs'.
    pub(super) time: Option<Duration>,
    /// A join's first input is the one that it holds in memory.
    pub(super) inputs: Vec<Step>,
}

pub(super) struct Table {
    pub schema: Option<String>,
    pub name: String,
}

#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    Scan,
    RestrictedScan,
    RemoteScan,
    Values,
    Filter,
    Project,
    HashJoin,
    RangeJoin,
    NestedLoop,
    Aggregate,
    AggregateFromMetadata,
    Window,
    Sort,
    Top,
    TopOfEachGroup,
    Limit,
    Union,
    Unnest,
    Shared,
    With,
    Recursion,
    LastRound,
    Subquery,
    SubqueryForEachRow,
    Gather,
    Broadcast,
    Shuffle,
    /// What each worker does ahead of the step that finishes it.
    Partial(Box<Kind>),
    Write,
    Other(String),
}

pub(super) struct Property {
    /// What the text calls it. Empty for the first, if it needs no name.
    pub label: &'static str,
    /// What JSON calls it.
    pub key: &'static str,
    pub value: Value,
}

pub(super) enum Value {
    Text(String),
    List(Vec<String>),
    Count(u64),
    Bytes(u64),
    Yes,
}

impl Report {
    /// The plan, under the step that writes its rows.
    pub(super) fn take_tree(&mut self) -> Option<Step> {
        let plan = self.plan.take();
        let Some(table) = self.written.as_ref().map(Table::from) else { return plan };
        let estimated_rows = plan.as_ref().and_then(|plan| plan.estimated_rows);
        Some(Step { table: Some(table), estimated_rows, ..Step::new(Kind::Write, Vec::from_iter(plan)) })
    }
}

impl Step {
    pub(super) fn new(kind: Kind, inputs: Vec<Self>) -> Self {
        Self {
            kind,
            table: None,
            properties: Vec::new(),
            counters: Vec::new(),
            estimated_rows: None,
            rows: None,
            time: None,
            inputs,
        }
    }

    pub(super) fn add(&mut self, label: &'static str, key: &'static str, value: Value) {
        let is_empty = match &value {
            Value::Text(text) => text.is_empty(),
            Value::List(items) => items.is_empty(),
            _ => false,
        };
        if !is_empty {
            self.properties.push(Property { label, key, value });
        }
    }
}

impl From<&Name> for Table {
    fn from(name: &Name) -> Self {
        Self { schema: Some(name.schema.clone()), name: name.name.clone() }
    }
}

impl Table {
    pub(super) fn of_text(qualified: &str) -> Self {
        let split = qualified.split_once('.');
        split.map_or(Self::named(qualified), |(schema, name)| Self { schema: Some(schema.into()), name: name.into() })
    }

    pub(super) fn named(name: impl Into<String>) -> Self {
        Self { schema: None, name: name.into() }
    }
}
