//! `WITH RECURSIVE`

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};
use tarn_common::Result;
use tarn_common::error::{fail, refuse_any};
use tarn_parser::name_of;
use tarn_plan::{Recursion, WorkTable, visit_with_parts};
use tarn_types::cast::cast;
use tarn_types::coerce::is_implicit;
use tarn_types::compare::key;
use tarn_types::{Numeric, SqlType, Typed};

use super::relation::Output;
use super::{Binder, Relation};

/// Leaves room for what the steps make of a value.
fn roomy(ty: &SqlType) -> SqlType {
    match ty {
        SqlType::Numeric(own) => SqlType::Numeric(own.of_total().computed()),
        other => other.unconstrained(),
    }
}

impl<'q> Binder<'q> {
    /// For a `WITH` query that names itself.
    pub(crate) fn recursive_query(&mut self, definition: &'q ast::Cte) -> Result<Relation> {
        let query = &definition.query;
        let name = name_of(&definition.alias.name);
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = query.body.as_ref() else {
            fail!(
                INVALID_RECURSION,
                "recursive query \"{name}\" does not have the form non-recursive-term UNION [ALL] recursive-term"
            );
        };
        let has_clauses =
            query.with.is_some() || query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some();
        refuse_any(&[(has_clauses || !query.locks.is_empty(), "WITH, ORDER BY or LIMIT in a recursive query")])?;
        let first = self.body(left)?.aliased(Some(&definition.alias))?;
        let mut columns: Vec<_> = first.columns.iter().map(|column| (column.name.clone(), roomy(&column.ty))).collect();
        let (step, label) = loop {
            let fields = columns.iter().enumerate().map(|(at, (_, ty))| ty.to_field(&format!("column {at}")));
            let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
            let last =
                self.scan(&self.environment.unique_name("last round"), Arc::new(WorkTable(schema)), columns.clone())?;
            let label =
                last.columns[0].column.relation.as_ref().map(|label| label.table().to_owned()).unwrap_or_default();
            let step = self.with_last_round(definition, last, |this| this.body(right))?;
            if step.columns.len() != columns.len() {
                fail!(SYNTAX_ERROR, "each UNION query must have the same number of columns");
            }
            let finer = columns.iter_mut().zip(&step.columns).find(|((_, own), new)| {
                matches!((own, &new.ty), (SqlType::Numeric(own), SqlType::Numeric(new)) if own.scale < new.scale.min(Numeric::ANY.scale))
            });
            match finer {
                Some(((_, ty), _)) => *ty = SqlType::Numeric(Numeric::ANY),
                None => break (step, label),
            }
        };
        let is_use =
            |node: &LogicalPlan| matches!(node, LogicalPlan::TableScan(scan) if scan.table_name.table() == label);
        let mut uses = 0;
        visit_with_parts(&step.plan, &mut |node| uses += usize::from(is_use(node)))?;
        if uses != 1 || !step.plan.exists(|node| Ok(is_use(node)))? {
            fail!(
                INVALID_RECURSION,
                "recursive reference to query \"{name}\" must appear once, and not within a subquery"
            );
        }
        let [static_term, recursive_term] = [first, step].map(|term| {
            let values = term.columns.iter().zip(&columns).map(|(own, (name, ty))| match own.unsettled_value() {
                value if is_implicit(&value.ty, ty) => Ok((name.clone(), cast(self.context, value, ty)?)),
                value => fail!(
                    TYPE_MISMATCH,
                    "recursive query's column \"{name}\" has type {} in its first term but type {} overall",
                    ty.name(),
                    value.ty.name()
                ),
            });
            Result::<_>::Ok(self.project(term.plan.clone(), values.collect::<Result<_>>()?)?.plan)
        });
        let (is_distinct, types): (_, Vec<_>) =
            (*set_quantifier != SetQuantifier::All, columns.iter().map(|(_, ty)| ty.clone()).collect());
        types.iter().filter(|_| is_distinct).try_for_each(|ty| key(Typed::null(ty.clone())?).map(drop))?;
        let planner = self.environment.planner.clone();
        let plan =
            Recursion::new(name, label, [static_term?, recursive_term?], types, is_distinct, planner)?.into_plan();
        let outputs = columns.into_iter().zip(plan.schema().columns());
        Ok(Relation { columns: outputs.map(|((name, ty), column)| Output::new(name, column, ty)).collect(), plan })
    }
}
