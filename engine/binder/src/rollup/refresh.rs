//! Plans the refresh of a materialized view: the least [`Work`] that brings its table up to date.
//!
//! The view's query is bound again, as its owner and in its own time zone. A refresh is incremental if the stored
//! snapshot has the query's fingerprint, the base versions that it records have not expired, every state can be merged,
//! and the delta has fewer rows than the base tables. The delta is then merged into the stored groups. Groups with a
//! state that a deletion cannot be subtracted from, such as a `min`, may be recomputed from the base tables.
//!
//! An incremental plan, like a full one, gives all of the table's new rows. A view whose owner is subject to a policy
//! is refused, because its rows must stand for whole tables.

use std::cell::LazyCell;
use std::sync::Arc;

use datafusion::common::{Column, JoinConstraint, JoinType, NullEquality};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Sort};
use tarn_common::access::denied;
use tarn_common::{Result, SqlState};
use tarn_plan::SharedResult;
use tarn_plan::build::{filtered, project};
use tarn_storage::{MAIN, Name, Snapshot, Table, View};
use tarn_types::SqlType;
use tarn_types::datetime::Zone;

use super::definition::Definition;
use super::delta::Delta;
use super::fingerprint::{FORMAT, Fingerprint};
use super::groups::Groups;
use super::plans::union;
use super::record::{Base, Record, SUMMARY_KEY};
use super::states::StateKind;
use crate::{Environment, bind_view};

pub struct Refresh {
    /// On `main`, in the present, and in the view's own time zone.
    pub environment: Environment,
    pub plan: LogicalPlan,
    /// Without the hidden ones.
    pub columns: Vec<(String, SqlType)>,
    pub(super) definition: Result<Definition, &'static str>,
    pub(super) fingerprint: Fingerprint,
    /// Each version that the query reads.
    pub bases: Vec<Table>,
    pub(super) is_repeatable: bool,
}

/// What a refresh may keep of the view's table.
#[derive(Clone, Copy, PartialEq)]
pub enum Reuse {
    Rows,
    Nothing,
}

pub enum Work {
    /// The table reflects these very versions.
    UpToDate,
    /// No row has changed, but the versions that the table names will expire.
    Renewal,
    /// Each gives all the table's new rows.
    Incremental(LogicalPlan),
    Full(LogicalPlan),
}

/// See [`crate::Services::has_former_rows`].
pub fn has_former_rows(
    environment: &Environment,
    name: &Name,
    snapshots: &[Arc<Snapshot>],
    counts: &dyn Fn(&str) -> bool,
) -> bool {
    let today = LazyCell::new(|| {
        let view = environment.context.objects.state.rollup(name)?;
        Refresh::bind(environment, name, view).ok().map(|refresh| refresh.fingerprint)
    });
    let is_former = |record: &Record| !today.as_ref().is_some_and(|today| today.has_query_of(record));
    snapshots
        .iter()
        .filter_map(|snapshot| Record::of(snapshot))
        .any(|record| record.bases.iter().any(|base| counts(&base.uuid)) && is_former(&record))
}

impl Refresh {
    pub fn bind(outer: &Environment, name: &Name, view: &View) -> Result<Self> {
        let zone = view.materialized.as_ref().map_or(Ok(outer.context.zone), |own| Zone::parse(&own.zone))?;
        let owner = view.materialized.as_ref().map(|own| outer.context.caller().rules.relation(&own.table_uuid).owner);
        let environment = outer.apart(zone, owner);
        let (plan, columns) = bind_view(&environment, name, view)?;
        let is_repeatable = environment.context.is_repeatable();
        let sources = environment.sources.lock().clone();
        // Its rows answer for whole tables, whoever asks.
        if let Some(policy) = sources.policies.first() {
            return Err(denied(format!("for materialized view {}, whose owner is subject to {policy}", name.name)));
        }
        let definition = match is_repeatable {
            true if sources.tables.iter().any(|table| table.branch() != Some(MAIN)) => {
                Err("it reads a fixed version or a branch")
            }
            true => Definition::of(&plan, zone),
            false if !sources.remotes.is_empty() => Err("it reads an attached database"),
            false => Err("it depends on more than its tables, such as the time, a file or a volatile function"),
        };
        let fingerprint = Fingerprint::new((name, view), zone, &sources, definition.as_ref().ok());
        Ok(Self { environment, plan, columns, definition, fingerprint, bases: sources.tables, is_repeatable })
    }

    pub fn hidden_types(&self) -> &[SqlType] {
        self.definition.as_ref().map_or(&[], |definition| &definition.hidden_types)
    }

    /// The definition, or why every refresh is in full.
    pub(super) fn incremental(&self) -> Result<&Definition, &'static str> {
        let definition = self.definition.as_ref().map_err(|reason| *reason)?;
        match definition.parts.iter().any(|part| part.kind == Some(StateKind::Final)) {
            true => Err("it has an aggregate whose results cannot be combined, such as a distinct count"),
            false => Ok(definition),
        }
    }

    /// What the table's rows reflect, if they were made for this query.
    pub(super) fn record_of(&self, table: &Table) -> Option<Record> {
        Record::of(table.snapshot()?).filter(|record| self.fingerprint.describes(record, table))
    }

    /// Whether the table reflects other versions than the query now reads.
    pub fn is_behind(&self, table: &Table) -> bool {
        let is_current = |record: Record| {
            record.bases.len() == self.bases.len()
                && record.bases.iter().zip(&self.bases).all(|(then, now)| then.is(now))
        };
        !self.record_of(table).is_some_and(is_current)
    }

    /// The entry of the summary of the snapshot that `work` makes.
    pub fn note(&self, work: &Work) -> (String, String) {
        let work = match work {
            Work::UpToDate | Work::Renewal => "none",
            Work::Incremental(_) => "incremental",
            Work::Full(_) => "full",
        };
        let record = Record {
            format: Some(FORMAT),
            definition: self.fingerprint.hash.clone(),
            bases: self.bases.iter().map(Base::of).collect(),
            work: work.into(),
        };
        (SUMMARY_KEY.into(), serde_json::json!(record).to_string())
    }

    pub async fn work(&self, table: &Table, reuse: Reuse) -> Result<Work> {
        let may_keep_rows = self.is_repeatable && reuse == Reuse::Rows;
        if may_keep_rows && !self.is_behind(table) {
            return Ok(Work::UpToDate);
        }
        let record = self.record_of(table).filter(|record| may_keep_rows && record.bases.len() == self.bases.len());
        let Ok(definition) = &self.definition else {
            let has_same_rows = |(base, now): (&Base, &Table)| {
                base.version_of(now).is_some_and(|then| now.steps_since(&then).is_empty())
            };
            let is_unchanged = record.is_some_and(|record| record.bases.iter().zip(&self.bases).all(has_same_rows));
            return Ok(if is_unchanged { Work::Renewal } else { Work::Full(self.plan.clone()) });
        };
        let by_uuid = |uuid: &String| self.bases.iter().find(|base| base.uuid() == uuid).cloned();
        let tables: Vec<_> = definition.shape.tables.iter().filter_map(by_uuid).collect();
        let environment = &self.environment;
        let parts = (0..definition.parts.len()).collect();
        let groups = Groups { environment, definition, prefix: String::new(), parts };
        let mut scans = Vec::new();
        let mut base_rows = 0;
        for table in &tables {
            let source = environment.source(table.clone())?;
            base_rows += source.rows;
            scans.push(environment.scan_of(&table.name().name, Arc::new(source))?);
        }
        match record.map_or(Ok(None), |record| Delta::new(environment, &record, &tables))? {
            Some(delta) if delta.is_empty() => return Ok(Work::Renewal),
            Some(delta) if self.incremental().is_ok() && delta.rows() < base_rows => {
                match self.updated(&groups, table, &delta, scans.clone()).await {
                    Err(error) if error.state == SqlState::UNSUPPORTED => {}
                    rows => return stored_form(definition, rows?).map(Work::Incremental),
                }
            }
            _ => {}
        }
        stored_form(definition, groups.computed(scans)?).map(Work::Full)
    }

    /// The merged groups, with those that lost what cannot be taken back computed again from `scans`.
    async fn updated(
        &self,
        groups: &Groups<'_>,
        table: &Table,
        delta: &Delta,
        scans: Vec<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        let (merged, doubt) = groups.merged(table.clone(), delta)?;
        let has_keys = groups.keys().next().is_some();
        let merged = filtered(merged, has_keys.then(|| groups.has_rows()))?;
        let Some(doubt) = doubt else { return Ok(merged) };
        let merged = SharedResult::new("merged", merged, self.environment.planner.clone());
        let merged = self.environment.scan_of("merged", std::sync::Arc::new(merged))?;
        let doubted = filtered(merged.clone(), [doubt.clone()])?;
        let columns = || groups.parts.iter().map(|part| groups.column(*part).alias(Definition::name(*part))).collect();
        let sure = project(filtered(merged, [!doubt])?, columns())?;
        if self.environment.first_row(doubted.clone()).await?.is_none() {
            return Ok(sure);
        }
        let (rows, keys, states) = groups.rows_of(scans)?;
        if !has_keys {
            return groups.grouped(rows, keys, states);
        }
        let kept: Vec<_> = rows.schema().columns().into_iter().map(Expr::Column).collect();
        let wanted = |key: usize| Column::new_unqualified(format!("doubted {key}"));
        let doubted = project(doubted, groups.keys().map(|key| groups.column(key).alias(wanted(key).name)).collect())?;
        let on = groups.keys().map(|key| (Expr::Column(wanted(key)), groups.column(key))).collect();
        let rows = project(rows, [kept, keys].concat())?.into();
        let nulls = NullEquality::NullEqualsNull;
        let rows =
            Join::try_new(doubted.into(), rows, on, None, JoinType::RightSemi, JoinConstraint::On, nulls, false)?;
        union(vec![sure, groups.grouped(LogicalPlan::Join(rows), Vec::new(), states)?])
    }
}

/// The table's columns, from the parts.
fn stored_form(definition: &Definition, mut groups: LogicalPlan) -> Result<LogicalPlan> {
    if !definition.order.is_empty() {
        groups = LogicalPlan::Sort(Sort { expr: definition.order.clone(), input: groups.into(), fetch: None });
    }
    project(
        groups,
        definition.columns.iter().enumerate().map(|(at, value)| value.clone().alias(format!("column {at}"))).collect(),
    )
}
