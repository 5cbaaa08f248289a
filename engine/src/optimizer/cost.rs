//! The bytes that a plan would scan, and its refusal if they exceed the limit.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{LogicalPlan, TableScan};

use super::StatementPlanner;
use crate::federation::RemoteTable;
use crate::operators::{Fence, SharedResult, Subplan};
use crate::scan::Source;
use crate::units::readable_size;
use crate::{Result, SqlState};

/// The scans of a plan, and of the parts of it that run separately.
#[derive(Default)]
struct Scans {
    /// Each with the aggregate over it, which may need no rows.
    found: Vec<(Source, TableScan, Option<datafusion::logical_expr::Aggregate>)>,
    /// The addresses of the parts that run once, however often they are named.
    seen: HashSet<usize>,
    has_unknown: bool,
}

#[derive(Default)]
pub(crate) struct Cost {
    /// Each with the columns that prune it.
    tables: BTreeMap<String, (u64, Vec<String>)>,
    has_unknown: bool,
}

impl Scans {
    #[recursive::recursive]
    fn add(&mut self, plan: &LogicalPlan, prepare: &dyn Fn(LogicalPlan) -> Result<LogicalPlan>) -> Result<()> {
        let (mut parts, mut above) = (Vec::new(), None);
        plan.apply(|node| {
            node.apply_expressions(|expr| {
                expr.apply(|part| {
                    let subplan =
                        Subplan::of(part).filter(|(own, _)| self.seen.insert(std::ptr::from_ref(*own).addr()));
                    parts.extend(subplan.map(|(own, _)| own.plan.clone()));
                    Ok(TreeNodeRecursion::Continue)
                })
            })?;
            let aggregate = if let LogicalPlan::Aggregate(own) = node { Some(own) } else { None };
            let aggregate = std::mem::replace(&mut above, aggregate);
            let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
            let provider = source_as_provider(&scan.source)?;
            if let Some(source) = provider.downcast_ref::<Source>() {
                self.found.push((source.clone(), scan.clone(), aggregate.cloned()));
            } else if let Some(fence) = provider.downcast_ref::<Fence>() {
                parts.push(fence.narrowed(scan.projection.as_ref(), &scan.filters, scan.fetch)?);
            } else if let Some(shared) = provider.downcast_ref::<SharedResult>() {
                parts.extend(self.seen.insert(Arc::as_ptr(&provider).addr()).then(|| shared.plan.clone()));
            }
            self.has_unknown |= provider.is::<StreamingTable>() || provider.is::<RemoteTable>();
            Ok(TreeNodeRecursion::Continue)
        })?;
        for part in parts {
            match prepare(part) {
                Ok(part) => self.add(&part, prepare)?,
                Err(_) => self.has_unknown = true,
            }
        }
        Ok(())
    }
}

impl Cost {
    fn bytes(&self) -> u64 {
        self.tables.values().map(|(bytes, _)| *bytes).fold(0, u64::saturating_add)
    }

    fn hint(&self) -> String {
        match self.tables.iter().max_by_key(|(_, (bytes, _))| *bytes) {
            Some((table, (_, columns))) if !columns.is_empty() => {
                format!("Select fewer columns, or filter {table} on {}.", columns.join(" or "))
            }
            Some((table, _)) => format!("Select fewer columns, or filter {table}. It has no partition or sort column."),
            None => "Read less.".into(),
        }
    }
}

impl StatementPlanner {
    /// For a plan that has been optimised.
    async fn cost(&self, plan: &LogicalPlan, enough: u64) -> Result<Cost> {
        let mut scans = Scans::default();
        scans.add(plan, &|part| self.optimizer.optimize(part, false))?;
        let mut cost = Cost { has_unknown: scans.has_unknown, ..Cost::default() };
        for (source, scan, aggregate) in scans.found {
            let bytes = match aggregate {
                Some(aggregate) if self.knows_from_metadata(&aggregate).await? => 0,
                _ => source.forecast(&scan, enough).await?,
            };
            let (total, _) = cost.tables.entry(source.name.clone()).or_insert_with(|| (0, source.layout()));
            *total = total.saturating_add(bytes);
        }
        Ok(cost)
    }

    /// Refuses an optimised plan that would take the statement past its limit.
    pub(super) async fn admit(&self, plan: &LogicalPlan) -> Result<()> {
        let Some(limit) = self.limits.meter.limit.filter(|_| self.limits.is_going_to_run) else { return Ok(()) };
        let (spent, mut scans) = (self.limits.meter.bytes(), Scans::default());
        scans.add(plan, &Ok)?;
        let most = scans.found.iter().try_fold(spent, |all, (source, ..)| all.checked_add(source.most_bytes()?));
        if most.is_some_and(|most| most <= limit) {
            return Ok(());
        }
        let cost = self.cost(plan, limit).await?;
        match cost.bytes().saturating_add(spent) {
            bytes if bytes <= limit => Ok(()),
            bytes => {
                let (bytes, limit) = (readable_size(bytes), readable_size(limit));
                let message = format!("this query would scan {bytes}, and the limit is {limit}");
                Err(SqlState::OVER_BUDGET.error(message).with_hint(cost.hint()))
            }
        }
    }

    /// The lines of `EXPLAIN (COST)`.
    pub(crate) async fn explain_cost(&self, plan: LogicalPlan) -> Result<Vec<String>> {
        let mut cost = self.cost(&self.optimizer.optimize(plan, false)?, u64::MAX).await?;
        for (name, scanned) in self.limits.meter.by_table() {
            cost.tables.entry(name).or_default().0 += scanned.bytes;
        }
        let tables = cost.tables.iter().map(|(name, (bytes, _))| format!("Scan of {name}: {}", readable_size(*bytes)));
        let mut lines: Vec<_> = tables.chain([format!("Estimated scan: {}", readable_size(cost.bytes()))]).collect();
        lines.extend(
            cost.has_unknown.then(|| "Some sources cannot be estimated, and are counted as they are read".into()),
        );
        lines.push(format!("Limit: {}", self.limits.meter.limit.map_or("none".into(), readable_size)));
        lines.push(match self.limits.meter.limit {
            Some(limit) if cost.bytes() > limit => format!("Verdict: refused. {}", cost.hint()),
            _ => "Verdict: admitted".into(),
        });
        Ok(lines)
    }
}
