//! An aggregate belongs to the innermost query whose columns it uses. One that stands in a subquery of that query is
//! computed there, and the subquery gets its result as it would a column's value.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::Placeholder;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_types::Typed;

use super::Binder;
use super::expr::ExprScope;
use super::grouping::needs_groups;
use super::relation::Output;

/// A query's level is the number of queries around it.
#[derive(Default)]
pub(crate) struct OuterAggregates {
    /// The levels whose query is being bound at a clause that allows aggregates.
    pub open_levels: Vec<usize>,
    lifted: Vec<LiftedAggregate>,
}

struct LiftedAggregate {
    /// Of the placeholder that stands for it.
    id: String,
    /// That of one of its query's columns.
    column_id: String,
    call: Expr,
}

impl OuterAggregates {
    /// The call that the placeholder stands for, if it belongs to the query with these columns.
    pub(crate) fn call(&self, id: &str, columns: &[Output]) -> Option<Expr> {
        let lifted = self.lifted.iter().find(|own| own.id == id)?;
        columns.iter().any(|column| column.reference_id() == lifted.column_id).then(|| lifted.call.clone())
    }
}

impl Binder<'_> {
    /// The level and the position there of the column that `part` stands for, or whose query it is an aggregate of.
    fn outer_column(&self, part: &Expr) -> Option<(usize, usize)> {
        let Expr::Placeholder(Placeholder { id, .. }) = part else { return None };
        let id = self.outer_aggregates.lifted.iter().find(|own| own.id == *id).map_or(id, |own| &own.column_id);
        let position = |columns: &[Output]| columns.iter().position(|column| column.reference_id() == *id);
        self.outer.iter().enumerate().rev().find_map(|(level, columns)| Some((level, position(columns)?)))
    }

    /// What stands for `call`, an aggregate or `GROUPING`, at `place`. `inputs` are what it computes for each row.
    pub(crate) fn in_its_query(&mut self, call: Typed, inputs: &[Expr], place: &ExprScope) -> Result<Typed> {
        let nested = || fail!(GROUPING_ERROR, "aggregate function calls cannot be nested");
        if inputs.iter().any(needs_groups) {
            return nested();
        }
        let mut innermost = None;
        for input in inputs {
            input.apply(|part| {
                innermost = innermost.max(self.outer_column(part));
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        let Some((level, position)) = innermost.filter(|_| !inputs.iter().any(Expr::any_column_refs)) else {
            if !place.allows_aggregates {
                fail!(GROUPING_ERROR, "aggregate functions are not allowed in {}", place.clause);
            }
            return Ok(call);
        };
        if !self.outer_aggregates.open_levels.contains(&level) {
            fail!(GROUPING_ERROR, "an aggregate of an enclosing query's columns is not allowed in that query's clause");
        }
        let columns = &self.outer[level];
        if call.expr.any_column_refs() {
            fail!(
                GROUPING_ERROR,
                "outer-level aggregate cannot contain a lower-level variable in its direct arguments"
            );
        }
        let mut is_nested = false;
        let restated = call.expr.transform_up(|part| {
            let Expr::Placeholder(Placeholder { id, .. }) = &part else { return Ok(Transformed::no(part)) };
            is_nested |= self.outer_aggregates.call(id, columns).is_some();
            let column = columns.iter().find(|column| column.reference_id() == *id);
            Ok(column.map_or(Transformed::no(part), |column| Transformed::yes(column.value().expr)))
        })?;
        if is_nested {
            return nested();
        }
        let id = self.environment.unique_name("outer aggregate");
        let lifted =
            LiftedAggregate { id: id.clone(), column_id: columns[position].reference_id(), call: restated.data };
        self.outer_aggregates.lifted.push(lifted);
        let field = call.ty.to_field(&id);
        Ok(Typed::new(Expr::Placeholder(Placeholder::new_with_field(id, Some(field))), call.ty))
    }
}
