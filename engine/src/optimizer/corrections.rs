//! Keeps four of DataFusion's rewrites away from the plans that they get wrong.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, binary_expr};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlan, ReplaceChildrenOptions};

use crate::operators::OpaqueExec;
use crate::postgres::Typed;
use crate::postgres::kernel::unchanged;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

pub(super) fn corrected(rule: Rule) -> Rule {
    match rule.name() {
        "push_down_filter" => Arc::new(KeepFiltersAboveTotals(rule)),
        "simplify_expressions" => Arc::new(KeepListsApart(rule)),
        _ => rule,
    }
}

/// DataFusion pushes a filter that names no column below any aggregate. One that gives a total
/// even of no rows then gives a row that the filter should have removed.
#[derive(Debug)]
struct KeepFiltersAboveTotals(Rule);

impl OptimizerRule for KeepFiltersAboveTotals {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let mut below = &plan;
        while let LogicalPlan::Filter(filter) = below {
            below = &filter.input;
        }
        match below {
            LogicalPlan::Aggregate(groups) if matches!(groups.group_expr.as_slice(), [] | [Expr::GroupingSet(_)]) => {
                Ok(Transformed::no(plan))
            }
            _ => self.0.rewrite(plan, config),
        }
    }
}

/// DataFusion intersects two lists of values for one subject, and makes an empty result true or
/// false, although it is NULL for a NULL subject. So the second list is hidden in a kernel.
#[derive(Debug)]
struct KeepListsApart(Rule);

/// The subject of a test that is, or will become, a list; and whether it is `NOT IN`.
#[recursive::recursive]
fn as_list(expr: &Expr) -> Option<(&Expr, bool)> {
    match expr {
        Expr::InList(list) => Some((&list.expr, list.negated)),
        Expr::Not(inner) => as_list(inner).map(|(subject, negated)| (subject, !negated)),
        Expr::BinaryExpr(binary) => match binary.op {
            Operator::Eq | Operator::NotEq if binary.left.as_literal().is_some() => {
                Some((&binary.right, binary.op == Operator::NotEq))
            }
            Operator::Eq | Operator::NotEq => Some((&binary.left, binary.op == Operator::NotEq)),
            Operator::And | Operator::Or if binary.left.as_literal().is_some() => as_list(&binary.right),
            Operator::And | Operator::Or if binary.right.as_literal().is_some() => as_list(&binary.left),
            Operator::And | Operator::Or => as_list(&binary.left).filter(|left| as_list(&binary.right) == Some(*left)),
            _ => None,
        },
        _ => None,
    }
}

fn keep_apart(expr: Expr) -> Result<Transformed<Expr>> {
    if let Expr::BinaryExpr(both) = &expr
        && matches!(both.op, Operator::And | Operator::Or)
        && let (Some(left), Some(right)) = (as_list(&both.left), as_list(&both.right))
        && left.0 == right.0
        // Two INs under OR, or two NOT INs under AND, only make a longer list.
        && [left.1, right.1] != [both.op == Operator::And; 2]
    {
        let hidden = unchanged(Typed::boolean((*both.right).clone()));
        return Ok(Transformed::yes(binary_expr((*both.left).clone(), both.op, hidden.expr)));
    }
    Ok(Transformed::no(expr))
}

/// Rewrites every expression of one node from its leaves up, keeping the node's column names.
pub(super) fn rewrite_expressions(
    node: LogicalPlan,
    rewrite: fn(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&node);
    node.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(rewrite)?.update_data(|expr| name.restore(expr)))
    })
}

impl OptimizerRule for KeepListsApart {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        self.0.rewrite(rewrite_expressions(plan, keep_apart)?.data, config)
    }
}

/// DataFusion still takes a column for constant after an outer join or grouping sets have put NULLs
/// in it, and drops sorts by it. So those operators learn nothing of their inputs' values.
#[derive(Debug)]
pub(super) struct ForgetConstantsBeforeNulls;

fn adds_nulls(node: &dyn ExecutionPlan) -> bool {
    let hash_join = node.downcast_ref::<HashJoinExec>().map(|join| *join.join_type());
    let join_type = hash_join.or(node.downcast_ref::<NestedLoopJoinExec>().map(|join| *join.join_type()));
    let aggregate = node.downcast_ref::<AggregateExec>();
    join_type.is_some_and(JoinType::is_outer)
        || aggregate.is_some_and(|groups| *groups.mode() == AggregateMode::Partial && !groups.group_expr().is_single())
}

impl PhysicalOptimizerRule for ForgetConstantsBeforeNulls {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let rewritten = plan.transform_up(|node| {
            if !adds_nulls(node.as_ref()) {
                return Ok(Transformed::no(node));
            }
            let inputs =
                node.children().into_iter().map(|input| Arc::new(OpaqueExec::new(input.clone())) as _).collect();
            node.replace_children(inputs, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
                .map(Transformed::yes)
        });
        Ok(rewritten?.data)
    }

    fn name(&self) -> &str {
        "forget_constants_before_nulls"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// DataFusion removes a sort that has no limit if nothing above needs its order, and overlooks that an `OFFSET`
/// does. So such a sort has a limit that is never reached while that rule runs.
#[derive(Debug)]
pub(super) struct KeepSortsUnderOffsets(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>);

/// Above any limit that the binder gives, with its offset.
const UNREACHED: usize = 3 << 61;

#[recursive::recursive]
fn limit_sorts(plan: Arc<dyn ExecutionPlan>, is_under_offset: bool) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let is_sort = plan.is::<SortExec>();
    let is_offset = plan.downcast_ref::<GlobalLimitExec>().is_some_and(|limit| limit.skip() > 0);
    let passes_order = plan.maintains_input_order().contains(&true);
    let is_needed = is_under_offset && is_sort && plan.fetch().is_none();
    let plan =
        plan.map_children(|input| limit_sorts(input, is_offset || is_under_offset && passes_order && !is_sort))?;
    Ok(is_needed.then(|| plan.data.with_fetch(Some(UNREACHED))).flatten().map_or(plan, Transformed::yes))
}

impl PhysicalOptimizerRule for KeepSortsUnderOffsets {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let limited = limit_sorts(plan, false)?;
        let plan = self.0.optimize(limited.data, config)?;
        if !limited.transformed {
            return Ok(plan);
        }
        // A sort with a limit cannot spill.
        let unlimited = plan.transform_up(|node| {
            let without = (node.fetch() == Some(UNREACHED)).then(|| node.with_fetch(None)).flatten();
            Ok(without.map_or(Transformed::no(node), Transformed::yes))
        });
        Ok(unlimited?.data)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}
