//! A table's defaults and checks as expressions, and the queries that hold its rows to its constraints.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::Int64Array;
use datafusion::common::{JoinType, ScalarValue};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, lit};
use sqlparser::ast;
use tarn_common::Result;
use tarn_parser::parse_expr;
use tarn_plan::build::{filtered, joined};
use tarn_sources::scan::Source;
use tarn_storage::{DefaultKind, Field, Table};
use tarn_types::cast::{cast_for_assignment, is_castable, print};
use tarn_types::coerce::assign;
use tarn_types::compare::{compare, join_terms, key};
use tarn_types::datetime::Zone;
use tarn_types::function::Identity;
use tarn_types::kernel::call_volatile;
use tarn_types::rules::{StoredExpr, default_of};
use tarn_types::stored::{columns_of, from_storage};
use tarn_types::stored_values::default_value;
use tarn_types::{Context, SqlType, Typed};

use super::expr::ExprScope;
use super::grouping::Grouping;
use super::{Binder, Environment, Output};

/// What every row must satisfy.
pub enum Rule<'a> {
    NotNull(usize),
    Check(&'a StoredExpr),
}

/// Binds stored text apart from the statement, in the time zone that it was written in.
fn bind_stored(
    environment: &Environment,
    stored: &StoredExpr,
    bind: impl for<'q> FnOnce(&mut Binder<'q>, &'q ast::Expr) -> Result<Typed>,
) -> Result<Typed> {
    let zone = stored.zone.as_deref().map_or(Ok(environment.context.zone), Zone::parse)?;
    let context = Context { zone, ..environment.context.clone() };
    let expr = parse_expr(&stored.sql)?;
    bind(&mut Binder { context: &context, ..Binder::new(environment) }, &expr).map_err(tarn_common::Error::unlocated)
}

pub fn bind_default(environment: &Environment, table: &Table, field: &Field) -> Result<Typed> {
    let ty = from_storage(field, table.properties());
    match default_of(table, field)? {
        Some(StoredExpr { counter: Some(counter), .. }) => {
            let warehouse = environment.read_view.transaction.warehouse().clone();
            let next = call_volatile(Identity::variant_of("nextval", &counter), SqlType::Int8, [], move |a| {
                let first = tokio::task::block_in_place(|| warehouse.take_numbers(&counter, a.rows as i64))?;
                Ok(Arc::new(Int64Array::from_iter_values(first..first + a.rows as i64)))
            });
            assign(&environment.context, next, &field.name, &ty)
        }
        Some(stored) => bind_stored(environment, &stored, |binder, expr| {
            let value = binder.expr(expr, &ExprScope::plain(&[], "DEFAULT expressions"))?;
            assign(binder.context, value, &field.name, &ty)
        }),
        None if field.default_value(DefaultKind::Write).is_some() => {
            Ok(Typed::new(lit(ScalarValue::try_from_array(&default_value(field, &ty, DefaultKind::Write)?, 0)?), ty))
        }
        None => Typed::null(ty),
    }
}

/// True for a row of `columns` that the check rejects.
pub(crate) fn breaks_check(environment: &Environment, check: &StoredExpr, columns: &[Output]) -> Result<Expr> {
    // A name with its table would not survive the table's rename.
    let plain = columns.iter().filter(|column| !column.is_system);
    let columns: Vec<_> = plain.map(|column| Output { schema: None, table: None, ..column.clone() }).collect();
    let holds = bind_stored(environment, check, |binder, expr| {
        binder.boolean(expr, "CHECK", &ExprScope::plain(&columns, "check constraints")).map(Typed::boolean)
    });
    Ok(holds?.expr.is_false())
}

/// The positions of the columns that a check uses.
pub fn columns_in_check(environment: &Environment, table: &Table, check: &StoredExpr) -> Result<Vec<usize>> {
    let binder = Binder::new(environment);
    let is_used = || Some(Arc::new(AtomicBool::new(false)));
    let watched =
        |(name, ty): (String, _)| Output { is_used: is_used(), ..Output::new(&name, binder.new_column(&name), ty) };
    let columns: Vec<_> = columns_of(table).into_iter().map(watched).collect();
    breaks_check(environment, check, &columns)?;
    let is_used = |position: &usize| columns[*position].is_used.iter().any(|is_used| is_used.load(Ordering::Relaxed));
    Ok((0..columns.len()).filter(is_used).collect())
}

/// A row for each of the table's that breaks `rule`.
pub fn bind_violations(environment: &Environment, table: &Table, rule: Rule) -> Result<LogicalPlan> {
    let binder = Binder::new(environment);
    let rows = binder.scan_source(&table.name().name, environment.source(table.clone())?)?;
    let is_broken = match rule {
        Rule::NotNull(column) => rows.columns[column].value().expr.is_null(),
        Rule::Check(check) => breaks_check(environment, check, &rows.columns)?,
    };
    Ok(binder.project(filtered(rows.plan, [is_broken])?, vec![("found".into(), Typed::boolean(lit(true)))])?.plan)
}

/// As text, the values of `columns` that several rows of `all` share, and that some row of `new` has.
pub fn bind_duplicates(
    environment: &Environment,
    all: Source,
    new: Option<Source>,
    columns: &[usize],
) -> Result<LogicalPlan> {
    let binder = Binder::new(environment);
    let all = binder.scan_source("existing", all)?;
    let mut values: Vec<_> = columns.iter().map(|column| all.columns[*column].value()).collect();
    values.iter().try_for_each(|value| key(value.clone()).map(drop))?;
    let plan = match new {
        Some(new) => {
            let new = binder.scan_source("new", new)?;
            let is_same = binder.equal_in(columns, &all.columns, &new.columns)?;
            joined(all.plan, new.plan, JoinType::LeftSemi, Some(is_same))?
        }
        None => {
            let are_known = values.iter().map(|value| value.expr.clone().is_not_null()).collect();
            filtered(all.plan, [join_terms(are_known, Operator::And)])?
        }
    };
    let grouping = Grouping::by(values.clone());
    let is_repeated = count(lit(1_i64)).gt(lit(1_i64));
    let mut exprs: Vec<_> = values.iter_mut().map(|value| &mut value.expr).collect();
    let plan = binder.aggregate(plan, grouping, Some(is_repeated), &mut exprs, &[])?;
    let texts = values.into_iter().map(|value| Ok(("key".into(), print(binder.context, value)?)));
    Ok(binder.project(plan, texts.collect::<Result<_>>()?)?.plan)
}

/// The rows of `old` under the columns of `new`, then any lineage. A column with a new id comes from
/// `using`, or from the old one of its name, or from its default.
pub fn bind_rewrite(
    environment: &Environment,
    old: &Table,
    new: &Table,
    using: Option<&ast::Expr>,
) -> Result<LogicalPlan> {
    let mut binder = Binder::new(environment);
    let rows =
        binder.scan_source(&old.name().name, environment.source(old.clone())?)?.named(Some(&old.name().name), &[])?;
    let mut values = Vec::new();
    for field in &new.schema().fields {
        let ty = from_storage(field, new.properties());
        let former = rows.columns.iter().find(|c| c.name == field.name);
        let value = match (former.map(Output::value), using) {
            (Some(same), _) if old.schema().locate(field.id).is_some() => same,
            (_, Some(using)) => {
                let value = binder.expr(using, &ExprScope::plain(&rows.columns, "transform expressions"))?;
                assign(binder.context, value, &field.name, &ty)?
            }
            (Some(former), None) if is_castable(&former.ty, &ty) => cast_for_assignment(binder.context, former, &ty)?,
            (Some(former), None) => assign(binder.context, former, &field.name, &ty)?,
            (None, None) => bind_default(environment, new, field)?,
        };
        values.push((field.name.clone(), value));
    }
    if let Some(row_id) = rows.columns.iter().find(|column| column.is_system) {
        values.extend([row_id.value(), Typed::null(row_id.ty.clone())?].map(|value| ("lineage".into(), value)));
    }
    Ok(binder.project(rows.plan, values)?.plan)
}

impl Binder<'_> {
    /// Whether two rows of a table agree in `columns`.
    pub(crate) fn equal_in(&self, columns: &[usize], left: &[Output], right: &[Output]) -> Result<Expr> {
        let equal = |at: &usize| Ok(compare(self.context, left[*at].value(), Operator::Eq, right[*at].value())?.expr);
        Ok(join_terms(columns.iter().map(equal).collect::<Result<_>>()?, Operator::And))
    }
}
