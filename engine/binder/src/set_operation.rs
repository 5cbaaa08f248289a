//! `UNION`, `INTERSECT` and `EXCEPT`.

use std::sync::Arc;

use datafusion::functions_aggregate::expr_fn::{max, min};
use datafusion::logical_expr::{JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Union, binary_expr, lit};
use sqlparser::ast::{self, SetOperator, SetQuantifier};
use tarn_common::Result;
use tarn_common::error::{fail, unsupported};
use tarn_plan::build::project;
use tarn_types::cast::cast;
use tarn_types::coerce::{meeting_type, settled_type};
use tarn_types::compare::key;
use tarn_types::{SqlType, Typed};

use super::grouping::Grouping;
use super::{Binder, Relation};

impl<'q> Binder<'q> {
    pub(crate) fn set_operation(&mut self, body: &'q ast::SetExpr) -> Result<Relation> {
        let ast::SetExpr::SetOperation { left, op, set_quantifier, right } = body else { return self.body(body) };
        let keeps_duplicates = match set_quantifier {
            SetQuantifier::All => true,
            SetQuantifier::Distinct | SetQuantifier::None => false,
            other => return Err(unsupported(format!("{op} {other}"))),
        };
        // A chain of the same UNION is one operation, however long.
        let mut first = left.as_ref();
        let mut bodies = vec![right.as_ref()];
        while let ast::SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier: inner, right } = first
            && *op == SetOperator::Union
            && inner == set_quantifier
        {
            bodies.push(right);
            first = left;
        }
        let inputs = std::iter::once(first)
            .chain(bodies.into_iter().rev())
            .map(|body| self.body(body))
            .collect::<Result<Vec<_>>>()?;
        let inputs = self.align(inputs, &op.to_string())?;
        match op {
            SetOperator::Union if keeps_duplicates => union_all(inputs),
            SetOperator::Union => self.distinct(union_all(inputs)?),
            SetOperator::Intersect if !keeps_duplicates && has_flat_columns(&inputs[0]) => self.intersection(inputs),
            _ => self.compare_sides(inputs, *op == SetOperator::Intersect, keeps_duplicates),
        }
    }

    /// Gives the inputs the same types, and the first one's names.
    fn align(&self, inputs: Vec<Relation>, construct: &str) -> Result<Vec<Relation>> {
        let names: Vec<_> = inputs[0].columns.iter().map(|column| column.name.clone()).collect();
        if inputs.iter().any(|input| input.columns.len() != names.len()) {
            fail!(SYNTAX_ERROR, "each {construct} query must have the same number of columns");
        }
        let column =
            |position: usize| inputs.iter().map(|input| input.columns[position].unsettled_value()).collect::<Vec<_>>();
        let types = (0..names.len())
            .map(|position| Ok(settled_type(&meeting_type(construct, &column(position))?)))
            .collect::<Result<Vec<_>>>()?;
        let aligned = inputs.into_iter().map(|input| {
            let values =
                input.columns.iter().zip(&types).map(|(column, ty)| cast(self.context, column.unsettled_value(), ty));
            self.project(input.plan, names.iter().cloned().zip(values.collect::<Result<Vec<_>>>()?).collect())
        });
        aligned.collect()
    }

    /// As a join, which keeps only the smaller side and the result.
    fn intersection(&self, mut sides: Vec<Relation>) -> Result<Relation> {
        let (right, left) = (sides.remove(1), sides.remove(0));
        let same = left.columns.iter().zip(&right.columns).map(|(own, other)| {
            Ok(binary_expr(key(own.value())?.expr, Operator::IsNotDistinctFrom, key(other.value())?.expr))
        });
        let same = same.collect::<Result<Vec<_>>>()?;
        let plan = LogicalPlanBuilder::from(left.plan).join_on(right.plan, JoinType::LeftSemi, same)?.build()?;
        self.distinct(Relation { plan, ..left })
    }

    /// Groups both sides' rows together, and keeps the groups that have rows from the right sides.
    /// With `ALL`, the nth copy of a row is a group of its own.
    fn compare_sides(&self, sides: Vec<Relation>, is_intersection: bool, keeps_duplicates: bool) -> Result<Relation> {
        let width = sides[0].columns.len();
        let marked = sides.into_iter().enumerate().map(|(position, side)| {
            let mut plan = side.plan.clone();
            let mut values = side.values();
            if keeps_duplicates {
                let keys = values.iter().map(|(_, value)| Ok(key(value.clone())?.expr)).collect::<Result<_>>()?;
                let (numbered, number) = self.number_rows(plan, keys, Vec::new())?;
                plan = numbered;
                values.push(("copy".into(), number));
            }
            values.push(("side".into(), Typed::new(lit(position as i16), SqlType::Int2)));
            self.project(plan, values)
        });
        let both = union_all(marked.collect::<Result<_>>()?)?;
        let mut values = both.values();
        let side = values.pop().map_or(lit(0_i16), |(_, mark)| mark.expr);
        let having = if is_intersection { min(side.clone()).lt(max(side)) } else { max(side).eq(lit(0_i16)) };
        let grouping = Grouping::by(values.iter().map(|(_, value)| value.clone()));
        values.truncate(width);
        let mut exprs: Vec<_> = values.iter_mut().map(|(_, value)| &mut value.expr).collect();
        let plan = self.aggregate(both.plan, grouping, Some(having), &mut exprs, &[])?;
        self.project(plan, values)
    }
}

fn has_flat_columns(side: &Relation) -> bool {
    !side.columns.is_empty() && side.columns.iter().all(|column| !column.ty.is_nested())
}

/// The inputs already have the same types.
pub(crate) fn union_all(mut inputs: Vec<Relation>) -> Result<Relation> {
    if inputs.len() == 1 {
        return Ok(inputs.remove(0));
    }
    let columns = inputs[0].columns.clone();
    let renamed = inputs.into_iter().map(|input| {
        let exprs = input.columns.iter().zip(&columns).map(|(own, first)| own.value().expr.alias(&first.column.name));
        project(input.plan, exprs.collect()).map(Arc::new)
    });
    Ok(Relation {
        plan: LogicalPlan::Union(Union::try_new_with_loose_types(renamed.collect::<Result<_>>()?)?),
        columns,
    })
}
