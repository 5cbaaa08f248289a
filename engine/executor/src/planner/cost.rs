//! The bytes that a plan would scan, and its refusal if they exceed the limit.

use std::collections::{BTreeMap, HashMap, HashSet};

use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::TableReference;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, TableScan};
use tarn_common::units::readable_size;
use tarn_common::{Result, SqlState};
use tarn_plan::{Fence, NumberedRows, Recursion, SharedResult, Subplan};
use tarn_sources::federation::RemoteTable;
use tarn_sources::scan::text_files::TextTable;
use tarn_sources::scan::{Hidden, Scanned, Source};

use super::StatementPlanner;

/// Where a part of a plan lies.
#[derive(Clone, Copy, Default)]
struct Position {
    fences: usize,
    /// Whether it is admitted by itself each time that it runs. Beneath a fence, hidden rows decide how often that is,
    /// so all that lies there is charged once, with the fence.
    is_admitted_later: bool,
}

struct Found {
    source: Source,
    scan: TableScan,
    /// The one directly over it, which may need no rows.
    aggregate: Option<Aggregate>,
    position: Position,
}

/// The scans of a plan, and of the parts of it that run separately.
#[derive(Default)]
struct Scans {
    found: Vec<Found>,
    /// The condition that a policy or a view puts directly on a scan.
    hiding: HashMap<TableReference, Expr>,
    /// The addresses of the subqueries, which run once however often they are named.
    seen: HashSet<usize>,
    /// The numbers of the shared queries.
    seen_shared: HashSet<u64>,
    has_unknown: bool,
}

#[derive(Default)]
pub struct Cost {
    /// Each with the columns that prune it, and whether live rows of it are hidden.
    tables: BTreeMap<String, (u64, Vec<String>, bool)>,
    has_unknown: bool,
}

/// What `EXPLAIN (COST)` tells.
pub struct Forecast {
    pub tables: Vec<(String, u64)>,
    pub bytes: u64,
    pub has_unknown: bool,
    pub limit: Option<u64>,
    /// What to do about it, if the plan would be refused.
    pub refusal: Option<String>,
}

impl Scans {
    #[recursive::recursive]
    fn add(
        &mut self,
        plan: &LogicalPlan,
        position: Position,
        prepare: &dyn Fn(LogicalPlan) -> Result<LogicalPlan>,
    ) -> Result<()> {
        let mut parts = Vec::new();
        let mut above = None;
        let mut prepared = Vec::new();
        let apart = Position { is_admitted_later: position.is_admitted_later || position.fences == 0, ..position };
        plan.apply(|node| {
            node.apply_expressions(|expr| {
                expr.apply(|part| {
                    let subplan =
                        Subplan::of(part).filter(|(own, _)| self.seen.insert(std::ptr::from_ref(*own).addr()));
                    parts.extend(subplan.map(|(own, _)| (own.plan.clone(), apart)));
                    Ok(TreeNodeRecursion::Continue)
                })
            })?;
            let aggregate = if let LogicalPlan::Aggregate(own) = node { Some(own) } else { None };
            let aggregate = std::mem::replace(&mut above, aggregate).cloned();
            if let Some(recursion) = Recursion::of(node) {
                prepared.extend([recursion.first.clone(), recursion.step.clone()]);
                // Its step may scan a table in every round.
                self.has_unknown = true;
                return Ok(TreeNodeRecursion::Jump);
            }
            let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
            let provider = source_as_provider(&scan.source)?;
            if let Some(source) = provider.downcast_ref::<Source>() {
                let is_unpaid = source.is_outermost_at(position.fences);
                self.found.extend(is_unpaid.then(|| Found {
                    source: source.clone(),
                    scan: scan.clone(),
                    aggregate,
                    position,
                }));
            } else if let Some(fence) = provider.downcast_ref::<Fence>() {
                self.note_hiding(fence)?;
                let inside = fence.narrowed(scan.projection.as_ref(), &scan.filters, scan.fetch)?;
                parts.push((inside, Position { fences: position.fences + 1, ..position }));
            } else if let Some(shared) = provider.downcast_ref::<SharedResult>()
                // One that has started was admitted then.
                && (position.fences > 0 || !shared.has_started())
                && self.seen_shared.insert(shared.number)
            {
                match shared.is_optimized {
                    true => prepared.push(shared.plan.clone()),
                    false => parts.push((shared.plan.clone(), apart)),
                }
            }
            self.has_unknown |= provider.is::<StreamingTable>()
                || provider.is::<TextTable>()
                || provider.is::<NumberedRows>()
                || provider.is::<RemoteTable>();
            Ok(TreeNodeRecursion::Continue)
        })?;
        prepared.iter().try_for_each(|part| self.add(part, apart, prepare))?;
        for (part, position) in parts {
            match prepare(part.clone()) {
                Ok(part) => self.add(&part, position, prepare)?,
                Err(_) if position.fences > 0 => self.add(&part, position, prepare)?,
                Err(_) => self.has_unknown = true,
            }
        }
        Ok(())
    }

    fn note_hiding(&mut self, fence: &Fence) -> datafusion::error::Result<TreeNodeRecursion> {
        fence.plan.apply(|node| {
            if let LogicalPlan::Filter(filter) = node
                && let LogicalPlan::TableScan(scan) = &*filter.input
            {
                self.hiding.insert(scan.table_name.clone(), filter.predicate.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })
    }
}

impl Cost {
    fn bytes(&self) -> u64 {
        self.tables.values().map(|(bytes, ..)| *bytes).fold(0, u64::saturating_add)
    }

    fn hint(&self) -> String {
        match self.tables.iter().max_by_key(|(_, (bytes, ..))| *bytes) {
            Some((table, (_, columns, _))) if !columns.is_empty() => {
                format!("Select fewer columns, or filter {table} on {}.", columns.join(" or "))
            }
            Some((table, (.., true))) => format!(
                "Select fewer columns. Rows of {table} are hidden, so only a time or identity partition would narrow it."
            ),
            Some((table, _)) => format!("Select fewer columns, or filter {table}. It has no partition or sort column."),
            None => "Read less.".into(),
        }
    }
}

impl StatementPlanner {
    /// For a plan that has been optimised. It conceals the tables that lie beneath a fence.
    fn scans_of(&self, plan: &LogicalPlan) -> Result<Scans> {
        let mut scans = Scans::default();
        scans.add(plan, Position::default(), &|part| self.optimize(part, false))?;
        let fenced = scans.found.iter().filter(|found| found.position.fences > 0);
        fenced.for_each(|found| self.limits.meter.conceal(&found.source.name, Hidden::Rows));
        Ok(scans)
    }

    async fn forecast(&self, scans: &Scans, found: &Found, enough: u64) -> Result<Scanned> {
        let Found { source, scan, aggregate, .. } = found;
        match aggregate {
            Some(aggregate) if self.knows_from_metadata(aggregate).await? => Ok(Scanned::default()),
            _ if source.is_concealed() => {
                let hiding = scans.hiding.get(&scan.table_name).map_or(&[][..], std::slice::from_ref);
                source.concealed_forecast(scan, hiding).await
            }
            _ => Ok(Scanned { files: 0, bytes: source.forecast(scan, enough).await? }),
        }
    }

    async fn cost(&self, scans: &Scans, enough: u64) -> Result<Cost> {
        let mut cost = Cost { has_unknown: scans.has_unknown, ..Cost::default() };
        for found @ Found { source, .. } in &scans.found {
            let bytes = self.forecast(scans, found, enough).await?.bytes;
            let new = || (0, source.layout(), source.hides_live_rows());
            let (total, ..) = cost.tables.entry(source.name.clone()).or_insert_with(new);
            *total = total.saturating_add(bytes);
        }
        Ok(cost)
    }

    /// Refuses an optimised plan that would take the statement past its limit, and charges its concealed scans.
    pub(super) async fn admit(&self, plan: &LogicalPlan) -> Result<()> {
        let meter = &self.limits.meter;
        if !self.limits.is_going_to_run || !meter.conceals_any() && self.surely_fits(plan)? {
            return Ok(());
        }
        let scans = self.scans_of(plan)?;
        if let Some(limit) = meter.limit.filter(|limit| !self.fit_whole(&scans, *limit)) {
            self.check_cost(&scans, limit).await?;
        }
        for found in scans.found.iter().filter(|found| found.source.is_concealed() && !found.position.is_admitted_later)
        {
            meter.charge(&found.source.name, self.forecast(&scans, found, u64::MAX).await?)?;
        }
        Ok(())
    }

    /// Without optimising the parts that run separately.
    fn surely_fits(&self, plan: &LogicalPlan) -> Result<bool> {
        let Some(limit) = self.limits.meter.limit else { return Ok(true) };
        let mut scans = Scans::default();
        scans.add(plan, Position::default(), &Ok)?;
        Ok(self.fit_whole(&scans, limit))
    }

    fn fit_whole(&self, scans: &Scans, limit: u64) -> bool {
        let spent = self.limits.meter.bytes();
        let most = scans.found.iter().try_fold(spent, |all, found| all.checked_add(found.source.most_bytes()?));
        most.is_some_and(|most| most <= limit)
    }

    async fn check_cost(&self, scans: &Scans, limit: u64) -> Result<()> {
        let cost = self.cost(scans, limit).await?;
        match cost.bytes().saturating_add(self.limits.meter.bytes()) {
            bytes if bytes <= limit => Ok(()),
            bytes => {
                let (bytes, limit) = (readable_size(bytes), readable_size(limit));
                let message = format!("this query would scan {bytes}, and the limit is {limit}");
                Err(SqlState::OVER_BUDGET.error(message).with_hint(cost.hint()))
            }
        }
    }

    pub async fn forecast_of(&self, plan: LogicalPlan) -> Result<Forecast> {
        let mut cost = self.cost(&self.scans_of(&self.optimize(plan, false)?)?, u64::MAX).await?;
        for (name, scanned) in self.limits.meter.by_table() {
            cost.tables.entry(name).or_default().0 += scanned.bytes;
        }
        let limit = self.limits.meter.limit;
        Ok(Forecast {
            tables: cost.tables.iter().map(|(name, (bytes, ..))| (name.clone(), *bytes)).collect(),
            bytes: cost.bytes(),
            has_unknown: cost.has_unknown,
            limit,
            refusal: limit.filter(|limit| cost.bytes() > *limit).map(|_| cost.hint()),
        })
    }
}
