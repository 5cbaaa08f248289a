//! Subqueries in expressions and after `LATERAL`.

use datafusion::common::JoinType;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDF, lit, when};
use sqlparser::ast;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_plan::build::project;
use tarn_plan::{DependentJoin, Subplan, SubplanKind, draws_randomly, outer_references};
use tarn_types::aggregates::{Modifiers, collect};
use tarn_types::cast::cast;
use tarn_types::function::{Function, Properties};
use tarn_types::kernel::call_volatile;
use tarn_types::repeated::is_random;
use tarn_types::{SqlType, Typed, nested};

use super::expr::ExprScope;
use super::from::Lateral;
use super::grouping::contains;
use super::join::side_by_side;
use super::relation::Output;
use super::{Binder, Relation};

/// What the query around a subquery gives it.
pub(crate) struct Enclosing<'a> {
    columns: &'a [Output],
    /// Computed values, by the placeholders that stand for them.
    pub values: Vec<(String, Expr)>,
}

impl<'a> Enclosing<'a> {
    pub(crate) fn of(columns: &'a [Output]) -> Self {
        Self { columns, values: Vec::new() }
    }
}

impl<'q> Binder<'q> {
    /// Binds a query that may refer to `enclosing`.
    pub(crate) fn subquery(&mut self, query: &'q ast::Query, enclosing: &[Output]) -> Result<Relation> {
        self.outer.push(enclosing.to_vec());
        let relation = self.used_query(query);
        self.outer.pop();
        relation
    }

    fn single_column(&mut self, query: &'q ast::Query, enclosing: &[Output]) -> Result<(LogicalPlan, Typed)> {
        let relation = self.subquery(query, enclosing)?;
        let [column] = relation.columns.as_slice() else { fail!(SYNTAX_ERROR, "subquery must return only one column") };
        self.subquery_name.clone_from(&column.name);
        Ok((relation.plan.clone(), column.value()))
    }

    pub(crate) fn only(&self, plan: LogicalPlan, value: Expr) -> Result<LogicalPlan> {
        project(plan, vec![value.alias(self.new_column("value").name)])
    }

    /// Calls `plan` with the outer values that it needs: this query's columns, or those that this
    /// query in turn gets from further out.
    pub(crate) fn call_subplan(
        &self,
        kind: SubplanKind,
        plan: LogicalPlan,
        ty: SqlType,
        enclosing: &Enclosing,
        sought: Option<Expr>,
    ) -> Result<Typed> {
        let references = outer_references(&plan)?;
        let parameters = references.keys().cloned().collect();
        let arguments = references.into_iter().map(|(id, field)| {
            if let Some((_, value)) = enclosing.values.iter().find(|(own, _)| *own == id) {
                return value.clone();
            }
            match enclosing.columns.iter().find(|column| column.reference_id() == id) {
                Some(column) => column.value().expr,
                None => (self.outer_aggregates.call(&id, enclosing.columns))
                    .unwrap_or_else(|| Expr::Placeholder(Placeholder::new_with_field(id, field))),
            }
        });
        let name = self.environment.unique_name("subquery");
        let planner = self.environment.planner.clone();
        let subplan =
            Subplan::new(name, kind, plan, parameters, ty.to_arrow(), planner, self.context.interrupt.clone());
        let is_random = subplan.is_random;
        let value = Typed::new(ScalarUDF::from(subplan).call(arguments.chain(sought).collect()), ty.clone());
        // So that it counts as random in what holds it.
        Ok(if is_random {
            call_volatile(Function::from("for_each_row").with(Properties::INFALLIBLE.passing_on()), ty, [value], |a| {
                a.array(0)
            })
        } else {
            value
        })
    }

    pub(crate) fn scalar_subquery(&mut self, query: &'q ast::Query, enclosing: &[Output]) -> Result<Typed> {
        let (plan, value) = self.single_column(query, enclosing)?;
        let plan = self.only(plan, value.expr)?;
        self.call_subplan(SubplanKind::Scalar, plan, value.ty, &Enclosing::of(enclosing), None)
    }

    /// The fields of its one row.
    pub(crate) fn row_subquery(&mut self, query: &'q ast::Query, enclosing: &[Output]) -> Result<Vec<Typed>> {
        let relation = self.subquery(query, enclosing)?;
        let row = nested::record(relation.values())?;
        let row = self.call_subplan(
            SubplanKind::Scalar,
            self.only(relation.plan, row.expr)?,
            row.ty,
            &Enclosing::of(enclosing),
            None,
        )?;
        Ok(relation
            .columns
            .into_iter()
            .enumerate()
            .map(|(at, column)| nested::field_at(row.clone(), at, column.ty))
            .collect())
    }

    pub(crate) fn exists(&mut self, query: &'q ast::Query, enclosing: &[Output]) -> Result<Typed> {
        let plan = self.subquery(query, enclosing)?.plan;
        self.call_subplan(
            SubplanKind::Exists,
            self.only(plan, lit(true))?,
            SqlType::Bool,
            &Enclosing::of(enclosing),
            None,
        )
    }

    pub(crate) fn array_subquery(&mut self, query: &'q ast::Query, enclosing: &[Output]) -> Result<Typed> {
        let (plan, value) = self.single_column(query, enclosing)?;
        if query.order_by.is_none() {
            self.context.note_may_differ("it makes an array of a subquery without ORDER BY");
        }
        self.array_of_column(plan, value, &Enclosing::of(enclosing))
    }

    /// `value` for every row of `plan`, in their order.
    pub(crate) fn array_of_column(&self, plan: LogicalPlan, value: Typed, enclosing: &Enclosing) -> Result<Typed> {
        let ty = SqlType::array_of(value.ty.clone());
        if draws_randomly(&plan) || is_random(&value.expr) || outer_references(&plan)?.is_empty() {
            return self.call_subplan(SubplanKind::Array, self.only(plan, value.expr)?, ty, enclosing, None);
        }
        let values = collect(&value, &Modifiers::default()).expr;
        let empty = cast(self.context, Typed::untyped(Some("{}".into())), &ty)?.expr;
        self.total_of(plan, Typed::new(when(values.clone().is_null(), empty).otherwise(values)?, ty), enclosing)
    }

    /// Joins each row of `left` with the rows that `right` has for it.
    pub(crate) fn join_dependent(&self, left: Relation, mut right: Relation, kind: JoinType) -> Result<Relation> {
        right.columns.retain(|column| !column.is_system);
        let enclosing = Enclosing::of(&left.columns);
        if draws_randomly(&right.plan) {
            let function = right.columns.first().and_then(|column| column.table.clone());
            let rows = self.array_of_column(right.plan.clone(), nested::record(right.values())?, &enclosing)?;
            let lateral = Lateral { rows, function, alias: None, is_numbered: false };
            return self.join_lateral(left, lateral, kind == JoinType::Left);
        }
        let rows = self.project(right.plan.clone(), right.values())?;
        for (column, projected) in right.columns.iter_mut().zip(rows.columns) {
            column.column = projected.column;
            column.key = None;
            column.is_padded |= kind == JoinType::Left;
        }
        let call = self.call_subplan(SubplanKind::Rows, rows.plan, SqlType::Bool, &enclosing, None)?;
        let columns = side_by_side(&left.columns, &right.columns)?;
        Ok(Relation { plan: DependentJoin::plan(left.plan, call.expr, kind)?, columns })
    }

    /// Binds `expr`. If it is a subquery that this `SELECT` has had before, it is the same value, as `GROUP BY` and
    /// `DISTINCT` need.
    pub(crate) fn once_if_subquery(
        &mut self,
        expr: &'q ast::Expr,
        place: &ExprScope,
        bind: impl FnOnce(&mut Self) -> Result<Typed>,
    ) -> Result<Typed> {
        if !is_subquery(expr) || !matches!(place.clause, "SELECT" | "GROUP BY" | "HAVING") {
            return bind(self);
        }
        if let Some((value, name)) = self.subqueries.get(expr) {
            self.subquery_name.clone_from(name);
            return Ok(value.clone());
        }
        let value = bind(self)?;
        // Where a window or a random value may stand, and how often it is drawn, depends on the place.
        let is_placed = |part: &Expr| {
            matches!(part, Expr::WindowFunction(_))
                || Subplan::of(part).is_some_and(|(own, _)| draws_randomly(&own.plan))
        };
        if !is_random(&value.expr) && !contains(&value.expr, is_placed) {
            self.subqueries.insert(expr, (value.clone(), self.subquery_name.clone()));
        }
        Ok(value)
    }
}

fn is_subquery(expr: &ast::Expr) -> bool {
    match expr {
        ast::Expr::Subquery(_) | ast::Expr::Exists { .. } | ast::Expr::InSubquery { .. } => true,
        ast::Expr::AnyOp { right, .. } | ast::Expr::AllOp { right, .. } => is_subquery(right),
        ast::Expr::Function(function) => matches!(function.args, ast::FunctionArguments::Subquery(_)),
        _ => false,
    }
}
