//! The last rewrite: joins, aggregates, windows and sorts, with the scans, filters and projections around them,
//! become our pipelines. Whatever they do not cover stays on DataFusion's operators, above or below them.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinType, NullHandling};
use datafusion::datasource::{TableProvider, source_as_provider};
use datafusion::execution::context::SessionState;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{self as logical, ExprSchemable, FetchType, LogicalPlan, SkipType};
use futures::FutureExt;
use futures::future::BoxFuture;
use tarn_common::Result;
use tarn_expression::Expression;
use tarn_optimizer::{HashKey, RangeKey, alternative_keys, estimate, hash_keys, range_keys};
use tarn_plan::leaf_in_place_of;
use tarn_sources::scan::{self, KeyFilter, ScanExec};
use tarn_types::kernel::gauges_in;

use super::common_subplans::Common;
use super::ranks::FirstRanks;
use super::reread::shared_rows;
use super::runtime_filters::scans_of;
use super::tuned_aggregates::{aggregate, is_tunable};
use super::windows::LARGEST_TOP;
use super::{StatementPlanner, distinct_counts, from_metadata, grouping_sets, window_totals, windows};
use crate::pipeline::{Alternative, Bound, Bounds, Join, Meter, Pipeline, PipelineExec, Source, Step, Unnest};
use crate::row_order::RowOrder;

/// A guess at a value that has no fixed size.
const TEXT_BYTES: usize = 48;

pub(super) struct Tuner<'a> {
    pub planner: &'a StatementPlanner,
    pub state: &'a SessionState,
    pub common: &'a Common,
}

fn types(schema: &DFSchema) -> Vec<DataType> {
    schema.fields().iter().map(|field| field.data_type().clone()).collect()
}

fn is_flat(join: &logical::Join, key: &HashKey) -> bool {
    match (key.left.get_type(join.left.schema()), key.right.get_type(join.right.schema())) {
        (Ok(left), Ok(right)) => left == right && !left.is_nested() && !left.is_null(),
        _ => false,
    }
}

fn is_join_tunable(join: &logical::Join) -> bool {
    !join.null_aware
        && !matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark)
        && hash_keys(join).0.iter().all(|key| is_flat(join, key))
}

/// `None` for the forms that the binder does not make.
fn unnest_step(unnest: &logical::Unnest) -> Option<Unnest> {
    let arrays = Vec::from_iter(unnest.list_type_columns.iter().map(|(column, _)| *column));
    let is_list = |column: &usize| matches!(unnest.input.schema().field(*column).data_type(), DataType::List(_));
    let handling = unnest.options.null_handling;
    let is_plain = unnest.struct_type_columns.is_empty() && unnest.options.recursions.is_empty();
    (is_plain && handling != NullHandling::Preserve && arrays.iter().all(is_list))
        .then_some(Unnest { arrays, keeps_empty: handling == NullHandling::PreserveAndExpandEmpty })
}

/// Of a limit's input.
fn rows_wanted(plan: &LogicalPlan) -> Option<usize> {
    let LogicalPlan::Limit(limit) = plan else { return None };
    match (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?) {
        (SkipType::Literal(skip), FetchType::Literal(fetch)) => skip.checked_add(fetch?),
        _ => None,
    }
}

/// What is under a plan's filters and projections.
fn beneath(mut plan: &LogicalPlan) -> &LogicalPlan {
    while let LogicalPlan::Projection(_) | LogicalPlan::Filter(_) = plan {
        plan = plan.inputs()[0];
    }
    plan
}

fn own_scan(plan: &LogicalPlan) -> Option<(&logical::TableScan, Arc<dyn TableProvider>)> {
    let LogicalPlan::TableScan(scan @ logical::TableScan { fetch: None, .. }) = plan else { return None };
    Some((scan, source_as_provider(&scan.source).ok().filter(|provider| provider.is::<scan::Source>())?))
}

fn has_one_type(union: &logical::Union) -> bool {
    union.inputs.iter().all(|input| types(input.schema()) == types(&union.schema))
}

/// Whether it is our scans, with nothing but filters, projections and unions over them.
#[recursive::recursive]
fn only_scans(plan: &LogicalPlan) -> bool {
    match beneath(plan) {
        LogicalPlan::Union(union) => has_one_type(union) && union.inputs.iter().all(|input| only_scans(input)),
        other => own_scan(other).is_some(),
    }
}

impl Tuner<'_> {
    fn is_ours(&self, plan: &LogicalPlan) -> bool {
        match plan {
            LogicalPlan::Window(window) => self.planner.tuned || !windows::has_general_form(window),
            _ if !self.planner.tuned => false,
            LogicalPlan::Join(join) => is_join_tunable(join),
            LogicalPlan::Aggregate(groups) => {
                is_tunable(groups) || grouping_sets::sets_of(groups).is_some() || distinct_counts::are_apart(groups)
            }
            _ => false,
        }
    }

    /// Whether its rows would come in no particular order, whoever ran it.
    #[recursive::recursive]
    pub(super) fn has_no_order(&self, plan: &LogicalPlan) -> bool {
        match beneath(plan) {
            LogicalPlan::Unnest(unnest) => self.has_no_order(&unnest.input),
            LogicalPlan::Union(union) => has_one_type(union) && union.inputs.iter().any(|own| self.has_no_order(own)),
            other => self.is_ours(other) || own_scan(other).is_some(),
        }
    }

    /// One that is expected to spill goes straight to the external sort, which saves writing its rows unsorted first.
    fn is_our_sort(&self, plan: &LogicalPlan) -> bool {
        let LogicalPlan::Sort(logical::Sort { input, fetch, expr }) = plan else { return false };
        // DataFusion's top N turns away arrays and rows that have a NULL inside.
        let is_nested = |key: &logical::SortExpr| key.expr.get_type(input.schema()).is_ok_and(|ty| ty.is_nested());
        if fetch.is_some() && expr.iter().any(is_nested) {
            return true;
        }
        let may_fit = || {
            let MemoryLimit::Finite(limit) = self.planner.task_context.memory_pool().memory_limit() else {
                return true;
            };
            let widths = input.schema().fields().iter().map(|field| field.data_type().primitive_width());
            let width: usize = widths.map(|width| width.map_or(TEXT_BYTES, |own| own.min(8))).sum();
            estimate::of(input).rows * ((3 * width + RowOrder::BYTES_A_ROW) as f64) < limit as f64 / 3.0 * 2.0
        };
        self.planner.tuned && self.has_no_order(input) && (fetch.is_some_and(|rows| rows <= LARGEST_TOP) || may_fit())
    }

    /// Whether the plan's rows keep an order that DataFusion cannot see, or would lose by computing on many threads.
    /// What it runs above must then stay on one.
    pub(super) fn gives_order(&self, mut plan: &LogicalPlan) -> bool {
        let mut computes = false;
        loop {
            computes |= match plan {
                LogicalPlan::Projection(own) => {
                    own.expr.iter().any(|expr| expr.clone().unalias().try_as_col().is_none())
                }
                LogicalPlan::Filter(_) | LogicalPlan::Unnest(_) => true,
                LogicalPlan::Limit(_) => false,
                LogicalPlan::Window(_) => return self.is_ours(plan),
                LogicalPlan::Sort(_) => return computes || self.is_our_sort(plan),
                _ => return false,
            };
            plan = plan.inputs()[0];
        }
    }

    /// As [`Self::rewrite`], for a plan that [`Self::gives_order`].
    pub(super) fn rewrite_ordered<'a>(&'a self, plan: LogicalPlan) -> BoxFuture<'a, Result<LogicalPlan>> {
        async move {
            if matches!(beneath(&plan), LogicalPlan::Window(_)) || self.is_our_sort(beneath(&plan)) {
                return self.leaf(self.pipeline(&plan).await?, &plan);
            }
            if let LogicalPlan::Sort(_) = plan {
                let sorted = self.planner.physical_in_one(plan.clone(), false, self.common).await?;
                return self.leaf(Pipeline::new(Source::Ordered(sorted)), &plan);
            }
            let input = self.rewrite_ordered(plan.inputs()[0].clone()).await?;
            Ok(plan.map_children(|_| Ok(Transformed::yes(input.clone())))?.data)
        }
        .boxed()
    }

    /// Puts a leaf in the place of each part that can be a pipeline.
    pub(super) fn rewrite<'a>(&'a self, plan: LogicalPlan) -> BoxFuture<'a, Result<LogicalPlan>> {
        async move {
            if self.is_ours(beneath(&plan)) || self.is_our_sort(beneath(&plan)) {
                return self.leaf(self.pipeline(&plan).await?, &plan);
            }
            let mut inputs = Vec::new();
            for input in plan.inputs() {
                inputs.push(match rows_wanted(&plan).filter(|_| self.is_ours(beneath(input))) {
                    Some(rows) => self.leaf(self.pipeline(input).await?.needing_only(rows), input)?,
                    None => self.rewrite(input.clone()).await?,
                });
            }
            let mut inputs = inputs.into_iter();
            Ok(plan.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data)
        }
        .boxed()
    }

    pub(super) fn leaf(&self, pipeline: Pipeline, replaced: &LogicalPlan) -> Result<LogicalPlan> {
        let partitions = self.state.config().target_partitions();
        leaf_in_place_of(replaced, |schema| Ok(Arc::new(PipelineExec::new(pipeline, schema, partitions))))
    }

    pub(super) async fn pipeline(&self, plan: &LogicalPlan) -> Result<Pipeline> {
        Ok(self.steps_of(plan).await?.giving(self.planner.to_record(plan)))
    }

    fn steps_of<'a>(&'a self, plan: &'a LogicalPlan) -> BoxFuture<'a, Result<Pipeline>> {
        async move {
            Ok(match plan {
                LogicalPlan::Projection(projection) => {
                    let mut input = self.pipeline(&projection.input).await?;
                    input.pace.heed(gauges_in(&projection.expr)?);
                    input.then(Step::Project(Expression::all(&projection.expr, projection.input.schema(), self.state)?))
                }
                LogicalPlan::Filter(filter) => {
                    let input = match FirstRanks::kept_by(plan) {
                        Some(ranks) => ranks.pipeline(self, &filter.input).await?,
                        None => self.pipeline(&filter.input).await?,
                    };
                    input.then(Step::Filter(Expression::conjuncts(
                        &filter.predicate,
                        filter.input.schema(),
                        self.state,
                    )?))
                }
                // One thread unnests a chunk, so DataFusion is left the few rows that may make a long series.
                LogicalPlan::Unnest(unnest)
                    if self.has_no_order(plan)
                        && let Some(step) = unnest_step(unnest) =>
                {
                    self.pipeline(&unnest.input).await?.then(Step::Unnest(step))
                }
                LogicalPlan::Window(window) => match window_totals::as_join(self, window).await? {
                    Some(join) => self.steps_of(&join).await?,
                    None => windows::window(self, window).await?,
                },
                LogicalPlan::Sort(sort) if self.is_our_sort(plan) => windows::sort(self, sort).await?,
                LogicalPlan::Join(join) if self.is_ours(plan) => self.join(join).await?,
                LogicalPlan::Aggregate(groups) if grouping_sets::sets_of(groups).is_some() => {
                    self.common.pipeline(plan, grouping_sets::pipeline(self, groups)).await?
                }
                _ if let Some(rows) = shared_rows(plan) => Pipeline::new(Source::Shared(rows)),
                LogicalPlan::Aggregate(groups) if self.is_ours(plan) && distinct_counts::are_apart(groups) => {
                    self.common.pipeline(plan, distinct_counts::pipeline(self, groups)).await?
                }
                LogicalPlan::Aggregate(groups) if self.is_ours(plan) => match from_metadata::totals(groups).await? {
                    Some(known) => Pipeline::new(known),
                    None => self.common.pipeline(plan, aggregate(self, groups)).await?,
                },
                LogicalPlan::Union(union) if self.has_no_order(plan) => {
                    let mut parts = Vec::new();
                    for input in &union.inputs {
                        parts.push(Arc::new(self.pipeline(input).await?));
                    }
                    Pipeline::new(if only_scans(plan) { Source::Union(parts) } else { Source::Append(parts) })
                }
                other => Pipeline::new(match self.scan(other).await? {
                    Some(scan) => Source::Scan(scan, Meter::default()),
                    None => Source::Foreign(self.planner.physical(other.clone(), false, self.common).await?),
                }),
            })
        }
        .boxed()
    }

    async fn scan(&self, plan: &LogicalPlan) -> Result<Option<ScanExec>> {
        let Some((scan, provider)) = own_scan(plan) else { return Ok(None) };
        let Some(source) = provider.downcast_ref::<scan::Source>() else { return Ok(None) };
        source
            .plan_scan(self.state, scan.projection.as_ref(), &unnormalize_cols(scan.filters.iter().cloned()), None)
            .await
            .map(Some)
    }

    async fn join(&self, join: &logical::Join) -> Result<Pipeline> {
        let (left, right) = (join.left.schema(), join.right.schema());
        let (on, others) = hash_keys(join);
        let (build, mut probe) = (self.pipeline(&join.left).await?, self.pipeline(&join.right).await?);
        let probe_keys = Expression::all(on.iter().map(|key| &key.right), right, self.state)?;
        let build_keys =
            on.iter().map(|key| Ok((Expression::new(&key.left, left, self.state)?, key.left.get_type(left)?)));
        let build_keys = build_keys.collect::<Result<Vec<_>>>()?;
        let key_filters = probe_keys.iter().map(|key| {
            let column = key.as_stored_integer().filter(|_| Join::needs_partner(join.join_type))?;
            let scans = scans_of(&mut probe, column, true)?;
            let filter = Arc::new(KeyFilter::default());
            scans.into_iter().for_each(|(scan, column)| scan.add_key_filter(column, filter.clone()));
            Some(filter)
        });
        let key_filters = key_filters.collect();
        let bound = |key: RangeKey| {
            let build = Expression::new(&key.left, left, self.state)?;
            Result::<_>::Ok(Bound {
                build,
                probe: Expression::new(&key.right, right, self.state)?,
                is_strict: key.is_strict,
            })
        };
        let bounds = match range_keys(join, &others, Bound::supports) {
            [None, None] => None,
            [upper, lower] => Some(Bounds {
                upper: upper.map(bound).transpose()?,
                lower: lower.map(bound).transpose()?,
                nearest: None,
            }),
        };
        let mut terms = if on.is_empty() { alternative_keys(join, &others) } else { Vec::new() };
        if !terms.iter().flatten().all(|key| is_flat(join, key)) {
            terms.clear();
        }
        let alternative = |keys: Vec<HashKey>| {
            Ok(Alternative {
                build_keys: Expression::all(keys.iter().map(|key| &key.left), left, self.state)?,
                probe_keys: Expression::all(keys.iter().map(|key| &key.right), right, self.state)?,
                nulls_match: keys.iter().map(|key| key.nulls_match).collect(),
            })
        };
        let alternatives = terms.into_iter().map(alternative).collect::<Result<Vec<_>>>()?;
        let bounds = bounds.filter(|_| alternatives.is_empty());
        let conditions = conjunction(others)
            .map_or(Ok(Vec::new()), |filter| Expression::conjuncts(&filter, &left.join(right)?, self.state))?;
        let kind = join.join_type;
        let build = Arc::new(build);
        let types = [types(left), types(right)];
        Ok(probe.then(Step::Join(Arc::new(Join {
            kind,
            build,
            types,
            build_keys,
            probe_keys,
            nulls_match: on.iter().map(|key| key.nulls_match).collect(),
            conditions,
            bounds,
            alternatives,
            key_filters,
            meter: Meter::default(),
            file: Default::default(),
        }))))
    }
}
