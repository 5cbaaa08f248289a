//! One statement's use of the cluster: the choice of what to send, and whether a worker was lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{self as logical, Expr, LogicalPlan};
use futures::FutureExt;
use futures::future::BoxFuture;
use tarn_common::{Result, SqlState};
use tarn_plan::{Fence, leaf_in_place_of};
use tarn_sources::scan::{Meter, Source};

use super::expressions::protocol_error;
use super::fragment::{Fragment, START_COST};
use super::gather::Gather;
use super::placement::{PlacedNode, Placement, merging};
use super::{Members, TaskSettings};
use crate::planner::{Distributor, StatementPlanner};

#[derive(Clone, Copy, PartialEq)]
pub enum Distribution {
    WhereItPays,
    Always,
}

#[derive(Clone)]
pub struct Dispatch {
    /// `None` for a server without workers.
    members: Option<Arc<Members>>,
    distribution: Distribution,
    terms: TaskSettings,
    meter: Arc<Meter>,
    is_used: Arc<AtomicBool>,
    has_lost_a_worker: Arc<AtomicBool>,
}

/// Whether it can read enough for workers to pay. It may err only by saying yes.
fn may_be_large(plan: &LogicalPlan) -> bool {
    let is_large = |node: &LogicalPlan| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(false) };
        let provider = source_as_provider(&scan.source)?;
        let is_large = |source: &Source| source.most_bytes().is_none_or(|bytes| bytes as f64 > START_COST);
        let is_large_inside = |fence: &Fence| may_be_large(&fence.plan);
        Ok(provider.downcast_ref().is_some_and(is_large) || provider.downcast_ref().is_some_and(is_large_inside))
    };
    plan.exists(is_large).unwrap_or(true)
}

/// The totals from each worker's, which `partial` has under the same names.
fn merged(totals: &logical::Aggregate, partial: LogicalPlan) -> Result<LogicalPlan> {
    let calls = totals.aggr_expr.iter().zip(partial.schema().columns()).map(|(call, column)| {
        let call =
            merging(call, Expr::Column(column.clone())).ok_or_else(|| protocol_error("a total cannot be merged"))?;
        Ok(call.alias_qualified(column.relation, column.name))
    });
    let calls = calls.collect::<Result<_>>()?;
    Ok(LogicalPlan::Aggregate(logical::Aggregate::try_new(partial.into(), Vec::new(), calls)?))
}

impl Dispatch {
    pub fn new(
        members: Option<Arc<Members>>,
        distribution: Distribution,
        terms: TaskSettings,
        meter: Arc<Meter>,
    ) -> Self {
        Self { members, distribution, terms, meter, is_used: Arc::default(), has_lost_a_worker: Arc::default() }
    }

    pub fn is_used(&self) -> bool {
        self.is_used.load(Relaxed)
    }

    pub fn has_lost_a_worker(&self) -> bool {
        self.has_lost_a_worker.load(Relaxed)
    }

    fn workers(&self) -> usize {
        self.members.as_ref().map_or(1, |members| members.count())
    }

    /// A leaf with the rows of `fragment`, under the names of `like`. `None` if the coordinator should make them.
    async fn gather(
        &self,
        fragment: Option<Arc<Fragment>>,
        like: &LogicalPlan,
        is_ordered: bool,
    ) -> Result<Option<LogicalPlan>> {
        let is_forced = self.distribution == Distribution::Always;
        let Some(fragment) = fragment.filter(|fragment| is_forced || fragment.pays(self.workers())) else {
            return Ok(None);
        };
        let Some(members) = self.members.clone() else {
            return Err(SqlState::UNAVAILABLE
                .error("tarn.distribute is always, and this server has no workers")
                .with_hint("Start it with --workers, or RESET tarn.distribute."));
        };
        let workers = match members.live().await {
            Err(_) if !is_forced => return Ok(None),
            live => live?,
        };
        self.is_used.store(true, Relaxed);
        let terms = self.terms;
        let meter = self.meter.clone();
        let has_lost_a_worker = self.has_lost_a_worker.clone();
        leaf_in_place_of(like, |schema| {
            Gather { fragment, schema, is_ordered, workers, members, terms, meter, has_lost_a_worker }.into_plan()
        })
        .map(Some)
    }

    /// Puts a leaf in the place of each largest fragment that is sent.
    fn rewrite<'a>(
        &'a self,
        plan: LogicalPlan,
        placed: PlacedNode,
        with: &'a Placement,
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        async move {
            if let Some(leaf) = self.gather(placed.whole, &plan, with.is_ordered).await? {
                return Ok(leaf);
            }
            let mut inputs = Vec::new();
            match &plan {
                LogicalPlan::Aggregate(totals) => {
                    if self.distribution != Distribution::Always && with.planner.knows_from_metadata(totals).await? {
                        return Ok(plan);
                    }
                    if let Some(partial) = self.gather(placed.partial_fragment, &plan, false).await? {
                        return merged(totals, partial);
                    }
                }
                _ if let [input] = plan.inputs()[..] => {
                    inputs.extend(self.gather(placed.partial_fragment, input, false).await?)
                }
                _ => {}
            }
            for (input, placed) in plan.inputs().into_iter().zip(placed.inputs).skip(inputs.len()) {
                inputs.push(self.rewrite(input.clone(), placed, with).await?);
            }
            let mut inputs = inputs.into_iter();
            Ok(plan.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data)
        }
        .boxed()
    }
}

#[async_trait]
impl Distributor for Dispatch {
    async fn distribute(
        &self,
        planner: &StatementPlanner,
        plan: LogicalPlan,
        is_ordered: bool,
        will_run: bool,
    ) -> Result<LogicalPlan> {
        if self.distribution != Distribution::Always && !may_be_large(&plan) {
            return Ok(plan);
        }
        let placement =
            Placement { planner, workers: self.workers(), is_ordered, will_run, scan_limit: self.meter.limit };
        let placed = placement.place(&plan).await?;
        self.rewrite(plan, placed, &placement).await
    }
}
