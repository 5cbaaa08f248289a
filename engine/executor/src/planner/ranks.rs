//! Finds a filter that keeps the first ranks of a window, so that the window need sort only each group's best rows.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use tarn_common::Result;
use tarn_expression::Expression;
use tarn_optimizer::Nearest;
use tarn_plan::build::with_input;
use tarn_types::function::WindowKind;

use super::pipelines::PipelinePlanner;
use super::windows::{LARGEST_TOP, as_window_call};
use crate::pipeline::{GroupTop, Meter, Pipeline, Ranking, Source, Thinning, Window};

/// A window of which only the rows up to a rank are wanted.
pub(super) struct FirstRanks {
    ranking: Ranking,
    count: usize,
}

fn as_ranking(expr: &Expr) -> Option<Ranking> {
    match WindowKind::of(&as_window_call(expr)?.fun)? {
        WindowKind::RowNumber => Some(Ranking::RowNumber),
        WindowKind::Rank => Some(Ranking::Rank),
        WindowKind::DenseRank => Some(Ranking::DenseRank),
        _ => None,
    }
}

/// Whether `expr` is the column `rank`, perhaps as a bigint.
fn is_rank(expr: &Expr, rank: &Column) -> bool {
    match expr {
        Expr::Alias(alias) => is_rank(&alias.expr, rank),
        Expr::Cast(cast) => *cast.field.data_type() == DataType::Int64 && is_rank(&cast.expr, rank),
        other => other.try_as_col() == Some(rank),
    }
}

fn constant(expr: &Expr) -> Option<i64> {
    let value = expr.as_literal().filter(|value| value.data_type().is_integer())?;
    value.cast_to(&DataType::Int64).ok()?.try_into().ok()
}

/// A number that `rank` does not exceed in any row that passes `condition`.
#[recursive::recursive]
fn bound(condition: &Expr, rank: &Column) -> Option<i64> {
    match condition {
        Expr::BinaryExpr(both) => match both.op {
            Operator::And => [&both.left, &both.right].into_iter().filter_map(|side| bound(side, rank)).min(),
            Operator::Or => Some(bound(&both.left, rank)?.max(bound(&both.right, rank)?)),
            Operator::Eq | Operator::LtEq if is_rank(&both.left, rank) => constant(&both.right),
            Operator::Lt if is_rank(&both.left, rank) => constant(&both.right)?.checked_sub(1),
            Operator::Eq | Operator::GtEq if is_rank(&both.right, rank) => constant(&both.left),
            Operator::Gt if is_rank(&both.right, rank) => constant(&both.left)?.checked_sub(1),
            _ => None,
        },
        Expr::Between(range) if !range.negated && is_rank(&range.expr, rank) => constant(&range.high),
        Expr::InList(list) if !list.negated && is_rank(&list.expr, rank) => {
            list.list.iter().try_fold(0, |most: i64, item| Some(most.max(constant(item)?)))
        }
        _ => None,
    }
}

/// The same plan, if its window orders an as-of join's partners by their nearness.
#[recursive::recursive]
fn over_as_of_join(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let input = match plan {
        LogicalPlan::Window(window) => {
            let params = window.window_expr.first().and_then(as_window_call).map(|call| &call.params);
            let Some((params, first)) = params.and_then(|own| Some((own, own.order_by.first()?))) else {
                return Ok(None);
            };
            let groups = params.partition_by.clone();
            Nearest { groups, key: first.expr.clone(), is_greatest: !first.asc }.oriented(&window.input)?
        }
        projection => over_as_of_join(projection.inputs()[0])?,
    };
    input.map(|input| with_input(plan, input)).transpose()
}

impl FirstRanks {
    /// For a filter over a window, with at most projections between them.
    pub(super) fn kept_by(plan: &LogicalPlan) -> Option<Self> {
        let LogicalPlan::Filter(filter) = plan else { return None };
        let mut projections = Vec::new();
        let mut below = filter.input.as_ref();
        while let LogicalPlan::Projection(projection) = below {
            projections.push(projection);
            below = &projection.input;
        }
        let LogicalPlan::Window(window) = below else { return None };
        // Any other function could see the rows that are dropped.
        let calls = window.window_expr.iter().map(as_ranking).collect::<Option<Vec<_>>>()?;
        let results = window.schema.columns().into_iter().skip(window.input.schema().fields().len());
        let bounded = calls.into_iter().zip(results).filter_map(|(ranking, result)| {
            let rank = projections.iter().rev().try_fold(result, |rank, projection| {
                let place = projection.expr.iter().position(|expr| is_rank(expr, &rank))?;
                Some(Column::from(projection.schema.qualified_field(place)))
            })?;
            let count = bound(&filter.predicate, &rank).filter(|count| *count <= LARGEST_TOP as i64)?;
            Some(Self { ranking, count: count.max(1) as usize })
        });
        bounded.min_by_key(|own| own.count)
    }

    /// The rows of `plan`, the filter's input, with a window that drops most rows before it sorts them.
    pub(super) async fn pipeline(self, planner: &PipelinePlanner<'_>, plan: &LogicalPlan) -> Result<Pipeline> {
        let as_of = if self.ranking == Ranking::DenseRank { None } else { over_as_of_join(plan)? };
        let mut pipeline = planner.pipeline(as_of.as_ref().unwrap_or(plan)).await?;
        if let Source::Window(window) = &mut pipeline.source
            && let Some(window) = Arc::get_mut(window)
        {
            Arc::get_mut(&mut window.input)
                .filter(|_| as_of.is_some())
                .into_iter()
                .for_each(|own| own.keep_nearest(self.count));
            self.thin(window);
        }
        Ok(pipeline)
    }

    fn thin(self, window: &mut Window) {
        let keys = Vec::from_iter(window.partition_by.iter().chain(window.order_by.iter().map(|(key, _)| key)));
        let is_flat = |key: &&usize| !window.types[**key].is_nested() && !window.types[**key].is_null();
        if keys.is_empty() || !keys.iter().all(is_flat) {
            return;
        }
        let types = &window.types;
        let order =
            window.order_by.iter().map(|(key, options)| (Expression::column(*key), types[*key].clone(), *options));
        window.top = Some(Thinning::OfEachGroup(Arc::new(GroupTop {
            ranking: self.ranking,
            count: self.count,
            keys: window.partition_by.iter().map(|key| (Expression::column(*key), types[*key].clone())).collect(),
            order: order.collect(),
            meter: Meter::default(),
        })));
    }
}
