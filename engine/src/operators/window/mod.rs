//! Window functions over rows that are sorted already. DataFusion's operators work a partition or a row at a time, so
//! the common functions run here on whole columns.

mod columnar;
mod streaming;
mod whole;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, WindowExpr};

use crate::Result;
use columnar::Function;

/// A plan's window calls by name. DataFusion's operators do not tell which function they run, nor if it has a `FILTER`.
pub(crate) struct WindowCalls {
    /// `None` for a name that stands for two different calls.
    calls: HashMap<String, Option<WindowFunction>>,
    /// `tarn.tuned_operators`
    tuned: bool,
}

impl WindowCalls {
    pub(crate) fn of(plan: &LogicalPlan, tuned: bool) -> Result<Self> {
        let mut calls = HashMap::<_, Option<WindowFunction>>::new();
        plan.apply(|node| {
            for expr in if let LogicalPlan::Window(window) = node { window.window_expr.as_slice() } else { &[] } {
                if let Expr::Alias(alias) = expr
                    && let Expr::WindowFunction(call) = alias.expr.as_ref()
                {
                    let known = calls.entry(alias.name.clone()).or_insert(Some(*call.clone()));
                    known.take_if(|known| known != call.as_ref());
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self { calls, tuned })
    }

    fn unfiltered(&self, expr: &dyn WindowExpr) -> Option<&WindowFunction> {
        self.calls.get(expr.name())?.as_ref().filter(|call| call.params.filter.is_none())
    }

    fn columnar(&self, expr: &Arc<dyn WindowExpr>) -> Option<Function> {
        Function::new(expr, self.unfiltered(expr.as_ref()).filter(|_| self.tuned)?)
    }

    /// Our operator in the place of `node`, if there is one.
    pub(crate) fn operator(&self, node: &dyn ExecutionPlan) -> Option<Arc<dyn ExecutionPlan>> {
        if let Some(window) = node.downcast_ref::<WindowAggExec>() {
            return Some(whole::operator(window, self));
        }
        let window = node.downcast_ref::<BoundedWindowAggExec>()?;
        let functions = window.window_expr().iter().map(|expr| self.columnar(expr)).collect::<Option<_>>()?;
        (window.input_order_mode == InputOrderMode::Sorted).then(|| streaming::operator(window, functions))?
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
