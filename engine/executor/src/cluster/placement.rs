//! Which fragments of a plan the workers can run. An operator that they cannot, or that has an expression which
//! cannot be sent, stays on the coordinator with everything above it.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, JoinType, NullEquality};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{self as logical, Expr, ExprSchemable, LogicalPlan};
use futures::FutureExt;
use futures::future::BoxFuture;
use tarn_common::Result;
use tarn_optimizer::estimate::{Estimate, of_node as estimate_of_node};
use tarn_plan::Fence;
use tarn_sources::scan::Source;
use tarn_types::function::AggregateKind;
use tarn_types::integer_of;
use tarn_types::window::{FrameOptions, unframed};

use super::expressions::{EncodedExpr, positional};
use super::fragment::{ExchangeKind, Fragment, FragmentKind, FragmentRole};
use super::task_spec::Operation;
use crate::planner::{StatementPlanner, as_function, as_window_call};

/// A larger side of a join is shuffled if it can be, so that no worker holds all of it.
const MOST_BROADCAST_ROWS: f64 = 2e7;
/// Estimates know little of computed keys, and people group in order to get far fewer rows.
const FEWEST_ROWS_A_GROUP: f64 = 32.0;

pub(super) struct PlacedNode {
    pub inputs: Vec<PlacedNode>,
    /// The node with all beneath it, if the workers can run it.
    pub whole: Option<Arc<Fragment>>,
    /// Otherwise, perhaps, what they can do to its input before the coordinator finishes.
    pub partial_fragment: Option<Arc<Fragment>>,
    estimate: Estimate,
}

pub(super) struct Placement<'a> {
    pub planner: &'a StatementPlanner,
    pub workers: usize,
    /// Then only scans are sent, whose rows can be put back in the table's order.
    pub is_ordered: bool,
    pub will_run: bool,
    pub scan_limit: Option<u64>,
}

fn types_of(schema: &DFSchema) -> Vec<DataType> {
    schema.fields().iter().map(|field| field.data_type().clone()).collect()
}

fn pack_all<'e>(exprs: impl IntoIterator<Item = &'e Expr>, inputs: &[Column]) -> Option<Vec<EncodedExpr>> {
    exprs.into_iter().map(|expr| EncodedExpr::over(expr, inputs)).collect()
}

fn typed_keys<'e>(keys: impl IntoIterator<Item = &'e Expr>, schema: &DFSchema) -> Option<Vec<(EncodedExpr, DataType)>> {
    let columns = schema.columns();
    keys.into_iter().map(|key| EncodedExpr::over(key, &columns).zip(key.get_type(schema).ok())).collect()
}

/// The call that makes the result of `call` from those of several workers, which are in `partial`.
pub(super) fn merging(call: &Expr, partial: Expr) -> Option<Expr> {
    let call = as_function(call).filter(|call| !call.params.distinct && call.params.order_by.is_empty())?;
    Some(AggregateKind::of(&call.func)?.merging()?.function().call(vec![partial]))
}

/// Each worker's own groups. `None` unless those can be merged.
fn partial_groups(aggregate: &logical::Aggregate, input: Arc<Fragment>, rows: f64) -> Option<Arc<Fragment>> {
    aggregate.aggr_expr.iter().try_for_each(|call| merging(call, positional(0)).map(drop))?;
    let purpose = FragmentRole::Partial(LogicalPlan::Aggregate(aggregate.clone()).into());
    Some(input.then(grouping(aggregate)?, types_of(&aggregate.schema), rows, Some(purpose)))
}

fn grouping(aggregate: &logical::Aggregate) -> Option<Operation> {
    let columns = aggregate.input.schema().columns();
    let is_plain = !aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_)))
        && aggregate.schema.fields().len() == aggregate.group_expr.len() + aggregate.aggr_expr.len();
    let keys = pack_all(&aggregate.group_expr, &columns)?;
    let calls = pack_all(&aggregate.aggr_expr, &columns)?;
    is_plain.then_some(Operation::Aggregate { keys, calls })
}

/// A window over its input, shuffled so that each partition is on one worker.
fn by_partition(window: &logical::Window, input: Arc<Fragment>) -> Option<(Operation, Arc<Fragment>)> {
    let schema = window.input.schema();
    let calls = window.window_expr.iter().map(as_window_call).collect::<Option<Vec<_>>>()?;
    let keys = &calls.first()?.params.partition_by;
    let encoded = calls.iter().map(|call| {
        let plain = WindowFunction { fun: unframed(&call.fun).clone(), params: call.params.clone() };
        let encoded = EncodedExpr::over(&plain.into(), &schema.columns()).filter(|_| call.params.partition_by == *keys);
        Some((encoded?, FrameOptions::of(&call.fun)))
    });
    Some((Operation::Window(encoded.collect::<Option<_>>()?), input.shuffled_by(typed_keys(keys, schema)?)?))
}

fn count_in(expr: Option<&Expr>) -> Option<usize> {
    integer_of(expr?.as_literal()?)?.try_into().ok()
}

impl Placement<'_> {
    pub(super) fn place<'a>(&'a self, plan: &'a LogicalPlan) -> BoxFuture<'a, Result<PlacedNode>> {
        async move {
            let mut inputs = Vec::new();
            for input in plan.inputs() {
                inputs.push(self.place(input).await?);
            }
            let estimate = estimate_of_node(plan, inputs.iter().map(|input| input.estimate.clone()).collect());
            let fragments = inputs.iter().map(|input| input.whole.clone()).collect::<Option<Vec<_>>>();
            let (whole, partial_fragment) = match (plan, fragments) {
                (LogicalPlan::TableScan(scan), _) => (self.scan(scan, estimate.rows).await?, None),
                (_, Some(fragments)) if !fragments.is_empty() && !self.is_ordered => {
                    (self.whole(plan, &fragments, estimate.rows), self.partial_fragment(plan, fragments[0].clone()))
                }
                _ => (None, None),
            };
            Ok(PlacedNode { inputs, whole, partial_fragment, estimate })
        }
        .boxed()
    }

    async fn scan(&self, scan: &logical::TableScan, rows: f64) -> Result<Option<Arc<Fragment>>> {
        let provider = source_as_provider(&scan.source)?;
        let types = types_of(&scan.projected_schema);
        let node = Arc::new(LogicalPlan::TableScan(scan.clone()));
        if let Some(fence) = provider.downcast_ref::<Fence>().filter(|_| !self.is_ordered) {
            let inside =
                self.planner.optimize(fence.narrowed(scan.projection.as_ref(), &scan.filters, None)?, self.will_run)?;
            let purpose = Some(FragmentRole::Node(node));
            return Ok(self
                .place(&inside)
                .await?
                .whole
                .map(|fragment| fragment.then(Operation::Fence, types, rows, purpose)));
        }
        let filters = scan.filters.iter().map(|filter| EncodedExpr::new(&unnormalize_col(filter.clone())));
        let Some((source, filters)) = provider.downcast_ref::<Source>().zip(filters.collect::<Option<Vec<_>>>()) else {
            return Ok(None);
        };
        let Some(files) = source.files_to_share(scan).await? else { return Ok(None) };
        let projection = scan.projection.clone().unwrap_or_else(|| (0..source.types.len()).collect());
        // What pruning leaves of a concealed table must show neither here nor in where the plan runs.
        let (count, bytes) = match source.is_concealed() {
            true => source.concealed_forecast(scan, &[]).await.map(|charge| (charge.files, charge.bytes))?,
            false => (files.len() as u64, source.forecast(scan, self.scan_limit.unwrap_or(0)).await?),
        };
        let purpose = Some(FragmentRole::Scan(node, count));
        let operation = Operation::Scan { projection, filters, limit: scan.fetch };
        let rows = scan.fetch.map_or(rows, |count| rows.min(count as f64));
        Ok(Some(Fragment::new(
            FragmentKind::Scan(operation, source.clone().into(), files, bytes),
            Vec::new(),
            types,
            rows,
            purpose,
        )))
    }

    fn whole(&self, plan: &LogicalPlan, inputs: &[Arc<Fragment>], rows: f64) -> Option<Arc<Fragment>> {
        let columns = plan.inputs()[0].schema().columns();
        let (operation, inputs, rows) = match plan {
            LogicalPlan::Filter(filter) => {
                (Operation::Filter(EncodedExpr::over(&filter.predicate, &columns)?), inputs.to_vec(), rows)
            }
            LogicalPlan::Projection(projection) => {
                (Operation::Project(pack_all(&projection.expr, &columns)?), inputs.to_vec(), inputs[0].rows)
            }
            LogicalPlan::Union(_) => (Operation::Union(inputs.len()), inputs.to_vec(), rows),
            LogicalPlan::Join(join) => self.join(join, inputs).map(|(operation, inputs)| (operation, inputs, rows))?,
            LogicalPlan::Aggregate(aggregate) => {
                let rows = rows.min(inputs[0].rows / FEWEST_ROWS_A_GROUP);
                self.groups(aggregate, inputs[0].clone(), rows)
                    .map(|(operation, input)| (operation, vec![input], rows))?
            }
            LogicalPlan::Window(window) => {
                by_partition(window, inputs[0].clone()).map(|(operation, input)| (operation, vec![input], rows))?
            }
            _ => return None,
        };
        Some(Fragment::new(
            FragmentKind::Operation(operation),
            inputs,
            types_of(plan.schema()),
            rows,
            Some(FragmentRole::Node(plan.clone().into())),
        ))
    }

    fn join(&self, join: &logical::Join, inputs: &[Arc<Fragment>]) -> Option<(Operation, Vec<Arc<Fragment>>)> {
        use JoinType::*;
        let ([build, probe], (left, right)) =
            (inputs.first_chunk().cloned()?, (join.left.schema(), join.right.schema()));
        let both = [left.columns(), right.columns()].concat();
        let keys =
            join.on.iter().map(|(left, right)| EncodedExpr::over(left, &both).zip(EncodedExpr::over(right, &both)));
        let operation = Operation::Join {
            kind: Some(join.join_type)
                .filter(|kind| !join.null_aware && !matches!(kind, LeftMark | RightMark))?
                .to_string(),
            keys: keys.collect::<Option<_>>()?,
            condition: pack_all(&join.filter, &both)?.pop(),
            matches_nulls: join.null_equality == NullEquality::NullEqualsNull,
        };
        // Otherwise whether a build row is in the result would depend on the probe rows of every worker.
        let may_broadcast = matches!(join.join_type, Inner | Right | RightSemi | RightAnti);
        let is_small = build.rows <= MOST_BROADCAST_ROWS && build.rows * self.workers as f64 <= build.rows + probe.rows;
        let shuffled = || {
            let build_keys = typed_keys(join.on.iter().map(|(key, _)| key), left)?;
            let probe_keys = typed_keys(join.on.iter().map(|(_, key)| key), right)?;
            // Equal values of two types need not have one hash.
            build_keys.iter().zip(&probe_keys).all(|(a, b)| a.1 == b.1).then_some(())?;
            Some(vec![build.clone().shuffled_by(build_keys)?, probe.clone().shuffled_by(probe_keys)?])
        };
        let shuffled = if may_broadcast && is_small { None } else { shuffled() };
        Some((
            operation,
            shuffled.or_else(|| may_broadcast.then(|| vec![build.moved(ExchangeKind::Broadcast), probe]))?,
        ))
    }

    fn groups(
        &self,
        aggregate: &logical::Aggregate,
        input: Arc<Fragment>,
        rows: f64,
    ) -> Option<(Operation, Arc<Fragment>)> {
        let Some(partial) = partial_groups(aggregate, input.clone(), input.rows.min(rows * self.workers as f64)) else {
            return grouping(aggregate)
                .zip(input.shuffled_by(typed_keys(&aggregate.group_expr, aggregate.input.schema())?));
        };
        let keys = (0..aggregate.group_expr.len()).map(EncodedExpr::column).collect::<Option<Vec<_>>>()?;
        let calls = aggregate
            .aggr_expr
            .iter()
            .zip(keys.len()..)
            .map(|(call, at)| EncodedExpr::new(&merging(call, positional(at))?));
        let typed = keys.iter().cloned().zip(partial.types.iter().cloned()).collect();
        Some((Operation::Aggregate { calls: calls.collect::<Option<_>>()?, keys }, partial.shuffled_by(typed)?))
    }

    fn partial_fragment(&self, plan: &LogicalPlan, input: Arc<Fragment>) -> Option<Arc<Fragment>> {
        let (operation, count) = match plan {
            LogicalPlan::Aggregate(totals) if totals.group_expr.is_empty() => {
                return partial_groups(totals, input, self.workers as f64);
            }
            LogicalPlan::Sort(sort) => {
                let columns = sort.input.schema().columns();
                let count = sort.fetch?;
                let keys = sort
                    .expr
                    .iter()
                    .map(|key| Some((EncodedExpr::over(&key.expr, &columns)?, key.asc, key.nulls_first)));
                (Operation::Top { keys: keys.collect::<Option<_>>()?, count }, count)
            }
            LogicalPlan::Limit(limit) => {
                let skipped = limit.skip.as_deref().map_or(Some(0), |skip| count_in(Some(skip)))?;
                let count =
                    count_in(limit.fetch.as_deref())?.checked_add(skipped).filter(|all| i64::try_from(*all).is_ok())?;
                (Operation::Limit(count), count)
            }
            _ => return None,
        };
        let types = input.types.clone();
        let rows = input.rows.min(count as f64 * self.workers as f64);
        Some(input.then(operation, types, rows, Some(FragmentRole::Partial(plan.clone().into()))))
    }
}
