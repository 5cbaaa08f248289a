//! Window functions over input that is already sorted by the partition keys and the order keys.
//!
//! DataFusion's operators work a partition or a row at a time, so the common functions run on whole columns
//! (`columnar`), many partitions in one pass. One of two operators drives them:
//!
//! - `streaming`, if every function is ours and needs only nearby rows. It holds back only the rows that a result still
//!   depends on.
//! - `whole`, if a function needs its whole partition. It also runs DataFusion's functions, and spills.
//!
//! Any other window stays on DataFusion's operator. Ours keep the order of the rows, and append a column for each
//! function.

mod columnar;
mod lists;
mod streaming;
mod whole;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, WindowExpr};
use tarn_common::Result;

use columnar::Function;
use lists::ArrayAggWindow;
use tarn_types::function::{AggregateKind, WindowKind};

/// A plan's window calls by name. DataFusion's operators do not tell which function they run, nor if it has a `FILTER`.
pub struct WindowCalls {
    /// `None` for a name that stands for two different calls.
    calls: HashMap<String, Option<WindowFunction>>,
    /// The `FILTER` of each `array_agg` that has one, over the columns of the logical plan.
    filters: HashMap<String, Arc<dyn PhysicalExpr>>,
    /// `tarn.tuned_operators`
    tuned: bool,
}

fn collects(call: &WindowFunction) -> bool {
    WindowKind::of(&call.fun) == Some(WindowKind::Aggregate(AggregateKind::ArrayAgg))
}

impl WindowCalls {
    pub fn of(plan: &LogicalPlan, tuned: bool) -> Result<Self> {
        let mut calls = HashMap::<_, Option<WindowFunction>>::new();
        let mut filters = HashMap::new();
        plan.apply(|node| {
            for expr in if let LogicalPlan::Window(window) = node { window.window_expr.as_slice() } else { &[] } {
                if let Expr::Alias(alias) = expr
                    && let Expr::WindowFunction(call) = alias.expr.as_ref()
                {
                    let known = calls.entry(alias.name.clone()).or_insert(Some(*call.clone()));
                    known.take_if(|known| known != call.as_ref());
                    if let Some(filter) = call.params.filter.as_ref().filter(|_| collects(call)) {
                        let columns = node.inputs()[0].schema();
                        let filter = create_physical_expr(filter, columns, &ExecutionProps::new(), &Default::default());
                        filters.insert(alias.name.clone(), filter?);
                    }
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self { calls, filters, tuned })
    }

    fn unfiltered(&self, expr: &dyn WindowExpr) -> Option<&WindowFunction> {
        self.calls.get(expr.name())?.as_ref().filter(|call| call.params.filter.is_none())
    }

    fn columnar(&self, expr: &Arc<dyn WindowExpr>) -> Option<Function> {
        Function::new(expr, self.unfiltered(expr.as_ref()).filter(|_| self.tuned)?)
    }

    fn collector(&self, expr: &Arc<dyn WindowExpr>, input: &Schema) -> Option<ArrayAggWindow> {
        let call = self.calls.get(expr.name())?.as_ref().filter(|call| collects(call))?;
        let filter = self.filters.get(expr.name()).map(|filter| reassign_expr_columns(filter.clone(), input));
        ArrayAggWindow::new(expr, call, filter.transpose().ok()?).filter(|own| self.tuned || own.is_reversed)
    }

    /// Our operator in the place of `node`, if there is one.
    pub fn operator(&self, node: &dyn ExecutionPlan) -> Option<Arc<dyn ExecutionPlan>> {
        if let Some(window) = node.downcast_ref::<WindowAggExec>() {
            return Some(whole::operator(window, window.window_expr(), self));
        }
        let window = node.downcast_ref::<BoundedWindowAggExec>()?;
        (window.input_order_mode == InputOrderMode::Sorted).then_some(())?;
        let needs_collector = |expr: &Arc<dyn WindowExpr>| {
            let collector = self.collector(expr, &window.input().schema());
            collector.is_some_and(|own| own.is_reversed || !lists::is_narrow(expr.get_window_frame()))
        };
        if window.window_expr().iter().any(needs_collector) {
            return Some(whole::operator(window, window.window_expr(), self));
        }
        let functions = window.window_expr().iter().map(|expr| self.columnar(expr)).collect::<Option<_>>()?;
        streaming::operator(window, functions)
    }
}

fn extended(
    batch: RecordBatch,
    schema: &SchemaRef,
    results: impl Iterator<Item = Result<ArrayRef>>,
) -> Result<RecordBatch> {
    let columns = batch.into_parts().1.into_iter().map(Ok).chain(results);
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
}
