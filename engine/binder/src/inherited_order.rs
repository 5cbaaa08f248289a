//! `array_agg(x)` or `row_number() OVER ()` over a sorted subquery sees the rows in that order in
//! PostgreSQL, and people rely on it. DataFusion would drop the sort, so the order is made explicit.

use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, WindowFrameUnits};
use tarn_common::Result;
use tarn_plan::build::{project, with_input};
use tarn_plan::{Ordered, outer_references, with_order_columns};
use tarn_types::function::{AggregateKind, WindowKind};
use tarn_types::window::{Exclusion, FrameOptions};

use super::Binder;
use super::query::sorted;

/// The empty `ORDER BY` of a call whose result depends on the order of its rows.
fn missing_order(call: &mut Expr) -> Option<&mut Vec<SortExpr>> {
    let order_by = match call {
        Expr::AggregateFunction(call)
            if AggregateKind::of(&call.func) == Some(AggregateKind::ArrayAgg) && !call.params.distinct =>
        {
            &mut call.params.order_by
        }
        Expr::WindowFunction(call) if call.params.window_frame.units == WindowFrameUnits::Rows => {
            let frame = &call.params.window_frame;
            let excludes_peers =
                matches!(FrameOptions::of(&call.fun).exclusion, Some(Exclusion::Group | Exclusion::Ties));
            let needs_order = match WindowKind::of(&call.fun) {
                // Without an order all rows are peers, which these must go on seeing.
                _ if excludes_peers => false,
                Some(WindowKind::Rank | WindowKind::DenseRank | WindowKind::PercentRank | WindowKind::CumeDist) => {
                    false
                }
                Some(WindowKind::Aggregate(kind)) if kind != AggregateKind::ArrayAgg => {
                    !(frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded())
                }
                _ => true,
            };
            needs_order.then_some(&mut call.params.order_by)?
        }
        _ => return None,
    };
    order_by.is_empty().then_some(order_by)
}

impl Binder<'_> {
    /// Orders those of `calls` that need it by the input's own order, if it has one.
    pub(crate) fn inherit_order(&self, input: LogicalPlan, calls: &mut [Expr]) -> Result<LogicalPlan> {
        let mut unordered: Vec<_> = calls.iter_mut().filter_map(missing_order).collect();
        if unordered.is_empty() {
            return Ok(input);
        }
        let found = match self.with_positions(&input)? {
            // Unnesting joins its rows, which loses even an order that nothing would have disturbed.
            None if !outer_references(&input)?.is_empty() => self.with_natural_positions(&input)?,
            found => found,
        };
        let Some((input, position)) = found else { return Ok(input) };
        unordered.iter_mut().for_each(|order_by| order_by.push(position.clone().sort(true, false)));
        Ok(input)
    }

    fn with_natural_positions(&self, plan: &LogicalPlan) -> Result<Option<(LogicalPlan, Expr)>> {
        match with_order_columns(plan, &|hint| self.environment.unique_name(hint))? {
            Some(Ordered { plan, keys }) if !keys.is_empty() => self.with_positions(&sorted(plan, keys)),
            _ => Ok(None),
        }
    }

    /// The plan with a column of each row's position, if it ends in a sort.
    fn with_positions(&self, plan: &LogicalPlan) -> Result<Option<(LogicalPlan, Expr)>> {
        if let LogicalPlan::Sort(sort) = plan {
            let (numbered, number) = self.number_rows(sort.input.as_ref().clone(), Vec::new(), sort.expr.clone())?;
            let (plan, mut added) = self.extend(numbered, "position", vec![number.expr])?;
            let position = Expr::Column(added.remove(0));
            return Ok(Some((sorted(plan, vec![position.clone().sort(true, false)]), position)));
        }
        let keeps_order = matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Limit(_));
        let Some((input, position)) = (if keeps_order { self.with_positions(plan.inputs()[0])? } else { None }) else {
            return Ok(None);
        };
        let plan = match plan {
            LogicalPlan::Projection(old) => {
                project(input, old.expr.iter().cloned().chain([position.clone()]).collect())?
            }
            other => with_input(other, input)?,
        };
        Ok(Some((plan, position)))
    }
}
