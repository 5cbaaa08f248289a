//! Aggregates in a subquery. One without `GROUP BY` has a row even for outer values that match nothing, which grouping
//! by the keys would lose.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, HashMap, JoinType};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, GroupingSet, LogicalPlan, cast, ident, lit};
use tarn_common::Result;
use tarn_plan::build::{extended, filtered, grouped, project};
use tarn_types::function::Identity;
use tarn_types::kernel::{Failure, as_kernel, failure};

use super::domain::{Domain, Parameters};
use super::plans::{if_else, is_correlated};
use super::pull_up::Correlated;
use crate::expressions::replace_columns;

pub(super) fn as_total(plan: &LogicalPlan) -> Option<&Aggregate> {
    if let LogicalPlan::Aggregate(own) = plan { Some(own).filter(|own| own.group_expr.is_empty()) } else { None }
}

/// Whether it is a function of the totals alone, such as a deviation from its sums, that no group can make fail.
fn finishes_total(expr: &Expr) -> bool {
    let is_arithmetic = |part: &Expr| {
        Ok(as_kernel(part).is_some_and(|(own, _)| matches!(own.identity, Identity::Arithmetic(_) | Identity::Negate)))
    };
    as_kernel(expr).is_some()
        && expr.any_column_refs()
        && !is_correlated(expr)
        && failure(expr) <= Failure::Overflow
        && expr.exists(is_arithmetic).is_ok_and(|is| !is)
}

impl Domain<'_> {
    /// The aggregate's input, and its calls over that.
    fn rows_and_calls(&mut self, aggregate: &Aggregate) -> Result<(Correlated, Vec<Expr>)> {
        let input = self.input_for(&aggregate.input, &aggregate.aggr_expr)?;
        let sorts = aggregate.aggr_expr.iter().any(|call| {
            matches!(call.clone().unalias(), Expr::AggregateFunction(own) if own.params.distinct || !own.params.order_by.is_empty())
        });
        let input = if sorts { self.partitioned_for_sort(input)? } else { self.partitioned(input)? };
        let calls = input.all_substituted(aggregate.aggr_expr.clone())?;
        Ok((input, calls))
    }

    /// The totals of the outer values that have rows, and each total as it is after a left join.
    pub(super) fn totals(&mut self, total: &Aggregate) -> Result<(Correlated, HashMap<Column, Expr>)> {
        let (input, calls) = self.rows_and_calls(total)?;
        let mut values = HashMap::new();
        for (call, column) in total.aggr_expr.iter().zip(total.schema.columns()) {
            let value = Expr::Column(column.clone());
            let Expr::AggregateFunction(call) = call.clone().unalias() else { continue };
            let of_no_rows = call.func.default_value(&value.get_type(&total.schema)?)?;
            if !of_no_rows.is_null() {
                values.insert(column, if_else(value.clone().is_null(), lit(of_no_rows), value));
            }
        }
        let keys = input.key_columns();
        Ok((Correlated { plan: grouped(input.plan, keys, calls)?, is_single: true, ..input }, values))
    }

    /// Computes the costly parts of `outputs` once for each group, and not for each outer row.
    pub(super) fn finished(&self, totals: Correlated, outputs: &mut [Expr]) -> Result<Correlated> {
        let mut definitions = Vec::new();
        let mut finish = |part: Expr| {
            if !finishes_total(&part) {
                return Ok(Transformed::no(part));
            }
            let (definition, value) = self.unnester.named("total", part.clone());
            definitions.push(definition);
            Ok(Transformed::new(if_else(value.clone().is_null(), part, value), true, TreeNodeRecursion::Jump))
        };
        for output in outputs {
            *output = std::mem::take(output).transform_down(&mut finish)?.data;
        }
        Ok(Correlated { plan: extended(totals.plan, definitions)?, ..totals })
    }

    pub(super) fn aggregate(&mut self, aggregate: &Aggregate) -> Result<Correlated> {
        match aggregate.group_expr.as_slice() {
            [] => {
                let (totals, values) = self.totals(aggregate)?;
                let all = self.bind_as(totals, &Parameters::new(), JoinType::Left)?;
                let total =
                    |column: Column| Ok(replace_columns(Expr::Column(column.clone()), &values)?.alias(column.name));
                let exprs =
                    aggregate.schema.columns().into_iter().map(total).chain(all.key_columns().into_iter().map(Ok));
                Ok(Correlated { plan: project(all.plan.clone(), exprs.collect::<Result<_>>()?)?, ..all })
            }
            [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => self.grouping_sets(aggregate, sets),
            own_keys => {
                let (input, calls) = self.rows_and_calls(aggregate)?;
                let keys = [input.key_columns().as_slice(), own_keys].concat();
                Ok(Correlated { plan: grouped(input.plan, keys, calls)?, ..input })
            }
        }
    }

    /// Outer values without rows get a padded one, which no call sees and only the empty sets keep.
    fn grouping_sets(&mut self, aggregate: &Aggregate, sets: &[Vec<Expr>]) -> Result<Correlated> {
        let (input, calls) = self.rows_and_calls(aggregate)?;
        let (plan, is_real) = self.unnester.marked(input.plan)?;
        let input = self.bind_as(Correlated { plan, ..input }, &Parameters::new(), JoinType::Left)?;
        let of_real_rows = |mut part: Expr| {
            let Expr::AggregateFunction(call) = &mut part else { return Ok(Transformed::no(part)) };
            let filter = call.params.filter.take().map_or(is_real.clone(), |own| is_real.clone().and(*own));
            call.params.filter = Some(filter.into());
            Ok(Transformed::yes(part))
        };
        let (counting, rows) = self.unnester.named("rows", count(lit(1_i64)));
        let calls = calls.into_iter().chain([counting]).map(|call| Ok(call.transform_up(of_real_rows)?.data));
        // The keys come first, so that the bits of the query's own keys stay the lowest in a set's number.
        let keyed = sets.iter().map(|set| [input.key_columns().as_slice(), set].concat()).collect();
        let keyed = Expr::GroupingSet(GroupingSet::GroupingSets(keyed));
        let groups = grouped(input.plan, vec![keyed], calls.collect::<Result<_>>()?)?;
        let all_bits = lit((1_i64 << super::plans::columns_in(sets.iter().flatten()).len()) - 1);
        let set = cast(ident(Aggregate::INTERNAL_GROUPING_ID), DataType::Int64);
        let is_kept = rows.gt(lit(0_i64)).or((set & all_bits.clone()).eq(all_bits));
        Ok(Correlated { plan: filtered(groups, vec![is_kept])?, is_single: false, ..input })
    }
}
