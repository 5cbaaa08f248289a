//! Finds a filter that keeps the first ranks of a window, so that the window need sort only each group's best rows.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use tarn_expression::Expression;
use tarn_types::function::WindowKind;

use super::windows::as_window_call;
use crate::pipeline::{GroupKeys, GroupTop, Meter, Pipeline, Ranking, Source};

/// Beyond this, a top N rejects too little to be worth keeping track of.
const LARGEST_COUNT: i64 = 100_000;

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
            let count = bound(&filter.predicate, &rank).filter(|count| *count <= LARGEST_COUNT)?;
            Some(Self { ranking, count: count.max(1) as usize })
        });
        bounded.min_by_key(|own| own.count)
    }

    /// Has the window that `pipeline` starts with drop most rows before it sorts them.
    pub(super) fn thin(self, pipeline: &mut Pipeline) {
        let Source::Window(window) = &mut pipeline.source else { return };
        let Some(window) = Arc::get_mut(window) else { return };
        let keys = Vec::from_iter(window.partition_by.iter().chain(window.order_by.iter().map(|(key, _)| key)));
        let is_flat = |key: &&usize| !window.types[**key].is_nested() && !window.types[**key].is_null();
        if keys.is_empty() || window.partition_by.len() > GroupKeys::MOST_KEYS || !keys.iter().all(is_flat) {
            return;
        }
        let types = &window.types;
        let order =
            window.order_by.iter().map(|(key, options)| (Expression::column(*key), types[*key].clone(), *options));
        window.top = Some(Arc::new(GroupTop {
            ranking: self.ranking,
            count: self.count,
            keys: window.partition_by.iter().map(|key| (Expression::column(*key), types[*key].clone())).collect(),
            order: order.collect(),
            meter: Meter::default(),
        }));
    }
}
