//! An aggregate as our operator. A distinct count first groups by its argument too, unless other calls collect rows.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::row::{RowConverter, SortField};
use datafusion::common::DFSchema;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::Column;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_expression::Expression;
use tarn_optimizer::Nearest;
use tarn_types::function::{AggregateKind, can_fail};
use tarn_types::kernel::gauges_in;
use tarn_vector::is_integer_like;

use super::tuned::Tuner;
use crate::pipeline::{Aggregation, Call, Collection, Function, GroupKeys, Meter, Pipeline, Source};

pub fn as_function(expr: &Expr) -> Option<&AggregateFunction> {
    match expr {
        Expr::Alias(alias) => as_function(&alias.expr),
        Expr::AggregateFunction(function) => Some(function),
        _ => None,
    }
}

pub(super) fn is_count(call: &AggregateFunction) -> bool {
    AggregateKind::of(&call.func) == Some(AggregateKind::Count)
}

fn own_function(call: &AggregateFunction, schema: &DFSchema) -> Option<Function> {
    let [argument] = call.params.args.as_slice() else { return None };
    Some(match (AggregateKind::of(&call.func)?, argument.get_type(schema).ok()?) {
        (AggregateKind::Count, ty) if !ty.is_null() => Function::Count,
        (AggregateKind::Sum, DataType::Int64 | DataType::Decimal128(..)) => Function::Sum,
        (AggregateKind::Min, ty) if is_integer_like(&ty) => Function::Min,
        (AggregateKind::Max, ty) if is_integer_like(&ty) => Function::Max,
        _ => return None,
    })
}

fn is_ordered_or_distinct(call: &AggregateFunction) -> bool {
    call.params.distinct || !call.params.order_by.is_empty()
}

fn is_array(call: &AggregateFunction) -> bool {
    AggregateKind::of(&call.func) == Some(AggregateKind::ArrayAgg)
}

fn has_row_format(ty: &DataType) -> bool {
    !ty.is_null() && RowConverter::supports_fields(&[SortField::new(ty.clone())])
}

/// An array or a distinct count as the rows to collect, with their columns.
fn collection<'a>(call: &'a AggregateFunction, schema: &DFSchema) -> Option<(Collection, Vec<&'a Expr>)> {
    // Only DataFusion's accumulators need texts in another form than views.
    let uncast = |expr: &'a Expr| match expr {
        Expr::Cast(cast) if cast.expr.get_type(schema).is_ok_and(|ty| ty == DataType::Utf8View) => {
            if expr.get_type(schema).is_ok_and(|ty| ty == DataType::LargeUtf8) { &*cast.expr } else { expr }
        }
        other => other,
    };
    let [value] = call.params.args.as_slice() else { return None };
    let mut columns = vec![uncast(value)];
    let order = call.params.order_by.iter().map(|key| {
        let own = uncast(&key.expr);
        let known = columns.iter().position(|column| *column == own && !own.is_volatile());
        let position = known.unwrap_or(columns.len());
        columns.extend(known.is_none().then_some(own));
        (position, SortOptions::new(!key.asc, key.nulls_first))
    });
    let order = order.collect();
    let types = columns.iter().map(|column| column.get_type(schema).ok().filter(has_row_format));
    let types = types.collect::<Option<Vec<_>>>()?;
    let is_distinct = call.params.distinct;
    let is_supported =
        if is_distinct { types.len() == 1 && (is_array(call) || is_count(call)) } else { is_array(call) };
    is_supported.then_some((Collection { types, order, is_distinct, counts: is_count(call) }, columns))
}

/// What the aggregate's distinct calls count, if it groups by that.
fn distinct_argument(aggregate: &Aggregate) -> Option<&Expr> {
    let mut calls = aggregate.aggr_expr.iter().filter_map(as_function);
    let collects = calls.clone().any(|call| is_array(call) && is_ordered_or_distinct(call));
    // Several could not be joined on such keys, so they collect their values too.
    let is_nested = |key: &Expr| key.get_type(aggregate.input.schema()).is_ok_and(|ty| ty.is_nested());
    let collects = collects || aggregate.group_expr.iter().any(is_nested);
    calls.find(|call| call.params.distinct && !collects)?.params.args.first()
}

pub(super) fn is_tunable(aggregate: &Aggregate) -> bool {
    let schema = aggregate.input.schema();
    let distinct = distinct_argument(aggregate);
    let is_key =
        |key: &Expr| !matches!(key, Expr::GroupingSet(_)) && key.get_type(schema).is_ok_and(|ty| has_row_format(&ty));
    let is_call = |call: &AggregateFunction| match (distinct, call.params.distinct) {
        (None, _) => !is_ordered_or_distinct(call) || collection(call, schema).is_some(),
        _ if !call.params.order_by.is_empty() => false,
        (Some(_), true) => is_count(call) && call.params.args.iter().eq(distinct) && call.params.filter.is_none(),
        (Some(_), false) => own_function(call, schema).is_some(),
    };
    let keys: Vec<_> = aggregate.group_expr.iter().chain(distinct).collect();
    keys.len() <= GroupKeys::MOST_KEYS
        && keys.into_iter().all(is_key)
        && aggregate.aggr_expr.iter().all(|call| as_function(call).is_some_and(is_call))
}

fn call(tuner: &Tuner, expr: &Expr, schema: &DFSchema) -> Result<Call> {
    let Some(call) = as_function(expr) else { fail!(INTERNAL, "{expr} is not an aggregate") };
    let mut arguments = Vec::from_iter(&call.params.args);
    let function = match own_function(call, schema) {
        _ if let Some((collection, columns)) = collection(call, schema) => {
            arguments = columns;
            Function::Collect(collection.into())
        }
        _ if is_ordered_or_distinct(call) => fail!(INTERNAL, "{expr} collects nothing"),
        Some(Function::Count) if arguments[0].as_literal().is_some_and(|value| !value.is_null()) => {
            arguments.clear();
            Function::Count
        }
        Some(own) => own,
        None => {
            let fields = arguments.iter().map(|argument| Ok(Field::new("argument", argument.get_type(schema)?, true)));
            let columns = (0..arguments.len()).map(|position| Arc::new(Column::new("argument", position)) as _);
            let builder = AggregateExprBuilder::new(call.func.clone(), columns.collect()).alias("value");
            Function::Other(Arc::new(
                builder.schema(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?))).build()?,
            ))
        }
    };
    let filter = Expression::all(call.params.filter.as_deref(), schema, tuner.state)?.pop();
    let is_first = AggregateKind::of(&call.func) == Some(AggregateKind::FirstValue);
    Ok(Call {
        function,
        takes_first_row: is_first && filter.is_none() && !can_fail(expr),
        arguments: Expression::all(arguments, schema, tuner.state)?,
        filter,
        ty: expr.get_type(schema)?,
    })
}

fn grouped(input: Pipeline, keys: Vec<(Expression, DataType)>, calls: Vec<Call>) -> Pipeline {
    Pipeline::new(Source::Groups(Arc::new(Aggregation {
        input: Arc::new(input),
        keys,
        calls,
        enough: None,
        has_enough: Default::default(),
        meter: Meter::default(),
        file: Default::default(),
    })))
}

/// For an aggregate of one extreme.
fn nearest(aggregate: &Aggregate) -> Option<Nearest> {
    let [call] = aggregate.aggr_expr.as_slice() else { return None };
    let call = as_function(call).filter(|call| call.params.filter.is_none())?;
    let kind = AggregateKind::of(&call.func).filter(|kind| matches!(kind, AggregateKind::Min | AggregateKind::Max))?;
    let key = call.params.args.first()?.clone();
    Some(Nearest { groups: aggregate.group_expr.clone(), key, is_greatest: kind == AggregateKind::Max })
}

pub(super) async fn aggregate(tuner: &Tuner<'_>, aggregate: &Aggregate) -> Result<Pipeline> {
    let as_of = nearest(aggregate).map(|wanted| wanted.oriented(&aggregate.input)).transpose()?.flatten();
    let mut input = tuner.pipeline(as_of.as_ref().unwrap_or(&aggregate.input)).await?;
    if as_of.is_some() {
        input.keep_nearest(1);
    }
    input.pace.heed(gauges_in(aggregate.group_expr.iter().chain(&aggregate.aggr_expr))?);
    let schema = aggregate.input.schema();
    let distinct = distinct_argument(aggregate);
    let keys = aggregate
        .group_expr
        .iter()
        .chain(distinct)
        .map(|key| Ok((Expression::new(key, schema, tuner.state)?, key.get_type(schema)?)));
    let keys = keys.collect::<Result<Vec<_>>>()?;
    let is_distinct = |expr: &Expr| distinct.is_some() && as_function(expr).is_some_and(|call| call.params.distinct);
    let calls = aggregate.aggr_expr.iter().filter(|expr| !is_distinct(expr)).map(|expr| call(tuner, expr, schema));
    let calls = calls.collect::<Result<Vec<_>>>()?;
    if distinct.is_none() {
        return Ok(grouped(input, keys, calls));
    }

    let outer_keys = keys.iter().enumerate().map(|(position, (_, ty))| (Expression::column(position), ty.clone()));
    let outer_keys = outer_keys.take(keys.len() - 1).collect();
    let mut partial = (keys.len()..).zip(&calls);
    let outer_calls = aggregate.aggr_expr.iter().map(|expr| {
        let (column, function) = match (!is_distinct(expr)).then(|| partial.next()).flatten() {
            None => (keys.len() - 1, Function::Count),
            Some((column, Call { function: Function::Count, .. })) => (column, Function::Total),
            Some((column, call)) => (column, call.function.clone()),
        };
        Ok(Call {
            function,
            arguments: vec![Expression::column(column)],
            filter: None,
            takes_first_row: false,
            ty: expr.get_type(schema)?,
        })
    });
    let outer_calls = outer_calls.collect::<Result<_>>()?;
    Ok(grouped(grouped(input, keys, calls), outer_keys, outer_calls))
}
