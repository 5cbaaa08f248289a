//! The physical planner. Each node of an optimised plan becomes a step of its input's pipeline, or, if it needs all of
//! that input first, the source of a new one.
//!
//! Rows keep their order only for a reader that asks: the statement's output, a limit, and an aggregate, a window or a
//! `WITH` query over rows that [have an order](has_order).

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, NullHandling};
use datafusion::datasource::source_as_provider;
use datafusion::execution::context::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{self as logical, Expr, FetchType, LogicalPlan, SkipType, cast};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use futures::FutureExt;
use futures::future::BoxFuture;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_expression::Expression;
use tarn_plan::build::columns;
use tarn_plan::{SharedResult, leaf_in_place_of};
use tarn_sources::scan;
use tarn_types::kernel::gauges_in;

use super::aggregates::aggregate;
use super::common_subplans::Common;
use super::marks::Marked;
use super::order::has_order;
use super::ranks::FirstRanks;
use super::reread::{rows_of_query, shared_rows};
use super::{
    StatementPlanner, distinct_counts, distinct_sums, from_metadata, grouping_sets, joins, window_totals, windows,
};
use crate::pipeline::{Meter, Pipeline, PipelineExec, Sequence, Source, Step, Unnest};

pub(super) struct PipelinePlanner<'a> {
    pub statement: &'a StatementPlanner,
    pub state: &'a SessionState,
    pub common: &'a Common,
}

pub(super) fn types(schema: &DFSchema) -> Vec<DataType> {
    schema.fields().iter().map(|field| field.data_type().clone()).collect()
}

fn unnest_step(unnest: &logical::Unnest) -> Result<Step> {
    let arrays = Vec::from_iter(unnest.list_type_columns.iter().map(|(column, _)| *column));
    let is_list = |column: &usize| matches!(unnest.input.schema().field(*column).data_type(), DataType::List(_));
    let handling = unnest.options.null_handling;
    let is_plain = unnest.struct_type_columns.is_empty() && unnest.options.recursions.is_empty();
    if !is_plain || handling == NullHandling::Preserve || !arrays.iter().all(is_list) {
        fail!(INTERNAL, "the binder makes no such unnest");
    }
    Ok(Step::Unnest(Unnest { arrays, keeps_empty: handling == NullHandling::PreserveAndExpandEmpty }))
}

/// Whether any thread can read any of its rows, with nothing to wait for.
fn only_scans(pipeline: &Pipeline) -> bool {
    matches!(pipeline.source, Source::Scan(..) | Source::Union(_))
        && pipeline.steps.iter().all(|(step, _)| matches!(step, Step::Filter(_) | Step::Project(_)))
}

impl PipelinePlanner<'_> {
    pub(super) fn exec(&self, pipeline: Pipeline, schema: arrow::datatypes::SchemaRef) -> PipelineExec {
        PipelineExec::new(pipeline, schema, self.state.config().target_partitions())
    }

    pub(super) fn leaf(&self, pipeline: Pipeline, replaced: &LogicalPlan) -> Result<LogicalPlan> {
        leaf_in_place_of(replaced, |schema| Ok(Arc::new(self.exec(pipeline, schema))))
    }

    pub(super) fn pipeline<'a>(&'a self, plan: &'a LogicalPlan) -> BoxFuture<'a, Result<Pipeline>> {
        async move { Ok(self.steps_of(plan).await?.giving(self.statement.to_record(plan))) }.boxed()
    }

    fn steps_of<'a>(&'a self, plan: &'a LogicalPlan) -> BoxFuture<'a, Result<Pipeline>> {
        match plan {
            LogicalPlan::Projection(projection) => self.projection(plan, projection).boxed(),
            LogicalPlan::Filter(filter) => self.filter(plan, filter).boxed(),
            LogicalPlan::Join(join) => joins::join(self, join).boxed(),
            LogicalPlan::Aggregate(groups) => self.aggregate(plan, groups).boxed(),
            LogicalPlan::Window(window) => self.window(window).boxed(),
            LogicalPlan::Sort(sort) => async { windows::sort(self, sort, self.pipeline(&sort.input).await?) }.boxed(),
            LogicalPlan::Limit(limit) => self.limit(limit).boxed(),
            LogicalPlan::Unnest(unnest) => self.unnest(unnest).boxed(),
            LogicalPlan::Union(union) => self.union(union).boxed(),
            _ => self.table(plan).boxed(),
        }
    }

    /// `input` has the columns of `schema`.
    pub(super) fn project(&self, mut input: Pipeline, exprs: &[Expr], schema: &DFSchema) -> Result<Pipeline> {
        input.pace.heed(gauges_in(exprs)?);
        input.is_volatile |= exprs.iter().any(Expr::is_volatile);
        Ok(input.then(Step::Project(Expression::all(exprs, schema, self.state)?)))
    }

    async fn projection(&self, plan: &LogicalPlan, projection: &logical::Projection) -> Result<Pipeline> {
        if let Some(restated) = distinct_sums::without_arrays(self, plan)? {
            return self.steps_of(&restated).await;
        }
        let mut input = Marked::new(self.pipeline(&projection.input).await?, &projection.input);
        let exprs = input.answer(self, &projection.expr)?;
        self.project(input.pipeline, &exprs, &input.schema)
    }

    async fn filter(&self, plan: &LogicalPlan, filter: &logical::Filter) -> Result<Pipeline> {
        let input = match FirstRanks::kept_by(plan) {
            Some(ranks) => ranks.pipeline(self, &filter.input).await?,
            None => self.pipeline(&filter.input).await?,
        };
        let mut input = Marked::new(input, &filter.input);
        input.pipeline.pace.heed(gauges_in([&filter.predicate])?);
        // A subquery is volatile, and its join must not see the rows that an earlier condition drops.
        let is_volatile = filter.predicate.is_volatile();
        for condition in if is_volatile { split_conjunction(&filter.predicate) } else { vec![&filter.predicate] } {
            let condition = input.answer(self, std::slice::from_ref(condition))?;
            input.pipeline.is_volatile |= condition[0].is_volatile();
            let step = Step::Filter(Expression::conjuncts(&condition[0], &input.schema, self.state)?);
            input.pipeline = input.pipeline.then(step);
        }
        Ok(input.without_marks())
    }

    async fn aggregate(&self, plan: &LogicalPlan, groups: &logical::Aggregate) -> Result<Pipeline> {
        if grouping_sets::sets_of(groups).is_some() {
            return self.common.pipeline(plan, grouping_sets::pipeline(self, groups)).await;
        }
        if distinct_counts::are_apart(groups) {
            return self.common.pipeline(plan, distinct_counts::pipeline(self, groups)).await;
        }
        match from_metadata::totals(groups).await? {
            Some(known) => Ok(Pipeline::new(known)),
            None => self.common.pipeline(plan, aggregate(self, groups)).await,
        }
    }

    async fn window(&self, window: &logical::Window) -> Result<Pipeline> {
        match window_totals::as_join(self, window).await? {
            Some(join) => self.steps_of(&join).await,
            None => windows::window(self, window, self.pipeline(&window.input).await?),
        }
    }

    async fn limit(&self, limit: &logical::Limit) -> Result<Pipeline> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) = (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            fail!(INTERNAL, "a limit is not a constant")
        };
        let end = skip.saturating_add(fetch.unwrap_or(usize::MAX));
        let input = self.pipeline(&limit.input).await?;
        Ok(Sequence::pipeline(if fetch.is_some() { input.needing_only(end) } else { input }, skip..end, 0))
    }

    async fn unnest(&self, unnest: &logical::Unnest) -> Result<Pipeline> {
        let rows = self.pipeline(&unnest.input).await?.then(unnest_step(unnest)?);
        // One thread unnests a chunk, and a few listed rows may make a long series. So its rows are dealt out again.
        Ok(if has_order(&unnest.input) { Sequence::pipeline(rows, Sequence::ALL, 0) } else { rows })
    }

    async fn union(&self, union: &logical::Union) -> Result<Pipeline> {
        let wanted = types(&union.schema);
        let mut parts = Vec::new();
        for input in &union.inputs {
            let mut part = self.pipeline(input).await?;
            if types(input.schema()) != wanted {
                let typed = columns(input).into_iter().zip(&wanted).map(|(column, ty)| cast(column, ty.clone()));
                part = self.project(part, &Vec::from_iter(typed), input.schema())?;
            }
            parts.push(Arc::new(part));
        }
        let is_open = parts.iter().all(|part| only_scans(part));
        Ok(Pipeline::new(if is_open { Source::Union(parts) } else { Source::Append(parts) }))
    }

    async fn table(&self, plan: &LogicalPlan) -> Result<Pipeline> {
        let schema = plan.schema().inner().clone();
        let scan = match plan {
            LogicalPlan::TableScan(scan) => scan,
            LogicalPlan::EmptyRelation(own) if own.produce_one_row => {
                return Ok(Pipeline::foreign(Arc::new(PlaceholderRowExec::new(schema))));
            }
            LogicalPlan::EmptyRelation(_) => return Ok(Pipeline::foreign(Arc::new(EmptyExec::new(schema)))),
            other => fail!(INTERNAL, "there is no operator for {}", other.display()),
        };
        if let Some(rows) = shared_rows(plan) {
            return Ok(Pipeline::new(Source::Shared(rows)));
        }
        if let Some(query) = SharedResult::scanned_by(scan) {
            let rows = Pipeline::new(Source::Shared(rows_of_query(query)));
            let places = scan.projection.clone().unwrap_or_else(|| (0..schema.fields().len()).collect());
            return Ok(rows.then(Step::Project(places.into_iter().map(Expression::column).collect())));
        }
        let provider = source_as_provider(&scan.source)?;
        let filters = unnormalize_cols(scan.filters.iter().cloned());
        let projection = scan.projection.as_ref();
        // Runtime filters must not reach a scan that counts its rows.
        match provider.downcast_ref::<scan::Source>().filter(|_| scan.fetch.is_none()) {
            Some(source) => {
                let scan = source.plan_scan(self.state, projection, &filters, None).await?;
                Ok(Pipeline::new(Source::Scan(scan, Meter::default())))
            }
            None => {
                let in_order = &self.statement.state.ordered;
                Ok(Pipeline::foreign(provider.scan(in_order, projection, &filters, scan.fetch).await?))
            }
        }
    }
}
