//! An aggregate with the joins, filters and projections under it, flattened, so that the way it was
//! written no longer matters.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType};
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, split_conjunction};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};
use tarn_sources::scan::Source;
use tarn_storage::Table;

/// Writing out projections of projections can double an expression at each level.
const MOST_NODES: usize = 20_000;

/// Its expressions are over the columns of its inputs.
#[derive(Default)]
pub(super) struct Block {
    /// Tables, or whatever else is joined.
    pub inputs: Vec<LogicalPlan>,
    /// The right side and the condition of each left join, which come after the inner ones.
    pub optional: Vec<(LogicalPlan, Expr)>,
    pub conditions: Vec<Expr>,
    /// Each with the column that the aggregate groups by.
    pub keys: Vec<(Column, Expr)>,
    pub calls: Vec<Expr>,
    pub has_sets: bool,
}

/// The table that `plan` scans whole, if that is all that it does.
pub(super) fn table_of(plan: &LogicalPlan) -> Option<(&Source, &Table)> {
    Source::scanned_by(plan).and_then(|source| Some((source, source.whole_table()?)))
}

/// What the columns of projections stand for. The binder never uses a name twice.
#[derive(Default)]
pub(super) struct ColumnDefinitions<'a> {
    by_name: HashMap<&'a str, &'a Expr>,
    nodes: usize,
}

impl<'a> ColumnDefinitions<'a> {
    pub(super) fn add(&mut self, projected: &'a [Expr]) {
        let named = projected.iter().filter_map(|expr| if let Expr::Alias(alias) = expr { Some(alias) } else { None });
        self.by_name.extend(named.map(|alias| (alias.name.as_str(), alias.expr.as_ref())));
    }

    /// `expr` without those columns. `None` if it is too large, or does not always have the same value.
    #[recursive::recursive]
    pub(super) fn spelled_out(&mut self, expr: &Expr) -> Option<Expr> {
        let mut is_usable = true;
        let spelled = expr.clone().unalias().transform_up(|part| {
            self.nodes += 1;
            is_usable &= self.nodes < MOST_NODES && !part.is_volatile_node() && !matches!(part, Expr::Placeholder(_));
            let name = part.try_as_col().filter(|column| is_usable && column.relation.is_none());
            let Some(meaning) = name.and_then(|column| self.by_name.get(column.name.as_str()).copied()) else {
                return Ok(Transformed::no(part));
            };
            let meaning = self.spelled_out(meaning);
            is_usable &= meaning.is_some();
            Ok(Transformed::yes(meaning.unwrap_or(part)))
        });
        spelled.ok().filter(|_| is_usable).map(|spelled| spelled.data)
    }
}

impl Block {
    /// `None` if it calls a volatile function or a subquery, or depends on an enclosing query.
    pub(super) fn of(aggregate: &Aggregate) -> Option<Self> {
        let (mut block, mut meanings) = (Self::default(), ColumnDefinitions::default());
        block.add(&aggregate.input, &mut meanings)?;
        block.has_sets = matches!(aggregate.group_expr.as_slice(), [Expr::GroupingSet(_)]);
        for key in grouping_set_to_exprlist(&aggregate.group_expr).ok()? {
            block.keys.push((key.try_as_col()?.clone(), meanings.spelled_out(key)?));
        }
        block.calls = aggregate.aggr_expr.iter().map(|call| meanings.spelled_out(call)).collect::<Option<_>>()?;
        Some(block)
    }

    #[recursive::recursive]
    fn add<'a>(&mut self, plan: &'a LogicalPlan, meanings: &mut ColumnDefinitions<'a>) -> Option<()> {
        let is_named = |expr: &Expr| matches!(expr, Expr::Alias(_) | Expr::Column(_));
        let condition = match plan {
            LogicalPlan::Projection(projection) if projection.expr.iter().all(is_named) => {
                meanings.add(&projection.expr);
                return self.add(&projection.input, meanings);
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => return self.add(&sort.input, meanings),
            LogicalPlan::Filter(filter) => self.add(&filter.input, meanings).map(|()| Some(&filter.predicate))?,
            LogicalPlan::Join(join) if join.on.is_empty() && join.join_type == JoinType::Inner => {
                self.add(&join.left, meanings)?;
                self.add(&join.right, meanings)?;
                join.filter.as_ref()
            }
            LogicalPlan::Join(join) if join.on.is_empty() && join.join_type == JoinType::Left => {
                self.add(&join.left, meanings)?;
                self.optional.push((join.right.as_ref().clone(), meanings.spelled_out(join.filter.as_ref()?)?));
                None
            }
            other => {
                self.inputs.push(other.clone());
                None
            }
        };
        if let Some(condition) = condition {
            self.conditions.extend(split_conjunction(&meanings.spelled_out(condition)?).into_iter().cloned());
        }
        Some(())
    }

    pub(super) fn schema(&self) -> DFSchema {
        let mut schema = DFSchema::empty();
        self.inputs
            .iter()
            .chain(self.optional.iter().map(|(plan, _)| plan))
            .for_each(|input| schema.merge(input.schema()));
        schema
    }
}
