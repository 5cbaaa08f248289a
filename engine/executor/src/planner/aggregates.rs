//! An aggregate as our operator. A distinct count first groups by its argument too, unless other calls collect rows.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema};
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
use tarn_types::repeated::is_random;
use tarn_vector::is_integer_like;

use super::marks::Marked;
use super::order::has_order;
use super::pipelines::PipelinePlanner;
use crate::pipeline::{Aggregation, Call, Collection, Function, Meter, Pipeline, Reduction, Source};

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

/// Those whose results over parts of the rows are states of the same function.
fn own_function(call: &AggregateFunction, schema: &DFSchema) -> Option<Function> {
    let [argument] = call.params.args.as_slice() else { return None };
    Some(match (AggregateKind::of(&call.func)?, argument.get_type(schema).ok()?) {
        (AggregateKind::Count, _) => Function::Count,
        (AggregateKind::Sum, DataType::Int64 | DataType::Decimal128(..)) => Function::Sum,
        (AggregateKind::Min, DataType::Utf8View) => Function::TextExtreme(Ordering::Less),
        (AggregateKind::Max, DataType::Utf8View) => Function::TextExtreme(Ordering::Greater),
        (kind, ty) if is_integer_like(&ty) => Function::Reduce(Reduction::of(kind)?),
        _ => return None,
    })
}

fn is_ordered_or_distinct(call: &AggregateFunction) -> bool {
    call.params.distinct || !call.params.order_by.is_empty()
}

fn is_array(call: &AggregateFunction) -> bool {
    AggregateKind::of(&call.func) == Some(AggregateKind::ArrayAgg)
}

/// What a call keeps of its rows, with their columns: the value, and then the keys that order it.
fn collection<'a>(call: &'a AggregateFunction, schema: &DFSchema) -> Result<(Collection, Vec<&'a Expr>)> {
    let [value] = call.params.args.as_slice() else { fail!(INTERNAL, "{} collects no single value", call.func.name()) };
    let mut columns = vec![value];
    let order = call.params.order_by.iter().map(|key| {
        let own = &key.expr;
        let known = columns.iter().position(|column| *column == own && (call.params.distinct || !is_random(own)));
        let position = known.unwrap_or(columns.len());
        columns.extend(known.is_none().then_some(own));
        (position, SortOptions::new(!key.asc, key.nulls_first))
    });
    let order = order.collect();
    let types = columns.iter().map(|column| column.get_type(schema)).collect::<Result<Vec<_>, _>>()?;
    let is_distinct = call.params.distinct;
    if is_distinct && types.len() > 1 {
        fail!(
            INVALID_COLUMN_REFERENCE,
            "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list"
        );
    }
    Ok((Collection { types, order, is_distinct, counts: is_count(call) }, columns))
}

/// What the aggregate's distinct calls count, if it groups by that.
fn distinct_argument(aggregate: &Aggregate) -> Option<&Expr> {
    let mut calls = aggregate.aggr_expr.iter().filter_map(as_function);
    let collects = calls.clone().any(|call| is_array(call) && is_ordered_or_distinct(call));
    calls.find(|call| call.params.distinct && !collects)?.params.args.first()
}

/// Whether its distinct counts need no more than one grouping by their argument.
pub(super) fn is_one_grouping(aggregate: &Aggregate) -> bool {
    let Some(distinct) = distinct_argument(aggregate) else { return true };
    aggregate.aggr_expr.iter().filter_map(as_function).all(|call| match call.params.distinct {
        _ if !call.params.order_by.is_empty() => false,
        true => is_count(call) && call.params.args.iter().eq([distinct]) && call.params.filter.is_none(),
        false => own_function(call, aggregate.input.schema()).is_some(),
    })
}

/// DataFusion's function, if it keeps its groups' states in columns.
fn columnar(call: &AggregateFunction, schema: &DFSchema) -> Result<Option<Function>> {
    let arguments = &call.params.args;
    let fields = arguments.iter().map(|argument| Ok(Field::new("argument", argument.get_type(schema)?, true)));
    let schema = Schema::new(fields.collect::<Result<Vec<_>>>()?);
    let columns = (0..arguments.len()).map(|position| Arc::new(Column::new("argument", position)) as _);
    let built =
        AggregateExprBuilder::new(call.func.clone(), columns.collect()).alias("value").schema(schema.into()).build()?;
    Ok(built.groups_accumulator_supported().then(|| Function::Other(built.into())))
}

/// With its arguments.
fn function<'a>(call: &'a AggregateFunction, schema: &DFSchema) -> Result<(Function, Vec<&'a Expr>)> {
    use AggregateKind::*;
    let arguments = Vec::from_iter(&call.params.args);
    let kind = AggregateKind::of(&call.func);
    Ok(match kind {
        _ if call.params.distinct || is_array(call) => {
            collection(call, schema).map(|(own, columns)| (Function::Collect(own.into()), columns))?
        }
        Some(FirstValue) => collection(call, schema).map(|(own, columns)| (Function::First(own.into()), columns))?,
        Some(Count) if arguments[0].as_literal().is_some_and(|value| !value.is_null()) => (Function::Count, Vec::new()),
        Some(kind @ (Corr | CovarPop | CovarSamp | RegrSlope | RegrIntercept)) => {
            (Function::Statistic(kind), arguments)
        }
        _ if let Some(own) = own_function(call, schema) => (own, arguments),
        // DataFusion would allocate each group's value apart.
        Some(Min | Max) if !arguments[0].get_type(schema)?.is_primitive() => {
            let (values, columns) = collection(call, schema)?;
            let order = vec![(0, SortOptions::new(kind == Some(Max), false))];
            (Function::First(Collection { order, ..values }.into()), columns)
        }
        _ if let Some(other) = columnar(call, schema)? => (other, arguments),
        _ => fail!(INTERNAL, "there is no operator for {}", call.func.name()),
    })
}

fn call(planner: &PipelinePlanner, expr: &Expr, schema: &DFSchema) -> Result<Call> {
    let Some(call) = as_function(expr) else { fail!(INTERNAL, "{expr} is not an aggregate") };
    let (function, arguments) = function(call, schema)?;
    let filter = Expression::all(call.params.filter.as_deref(), schema, planner.state)?.pop();
    let is_first = matches!(&function, Function::First(own) if own.order.is_empty());
    Ok(Call {
        function,
        takes_first_row: is_first && filter.is_none() && !can_fail(expr),
        is_extreme: matches!(AggregateKind::of(&call.func), Some(AggregateKind::Min | AggregateKind::Max)),
        arguments: Expression::all(arguments, schema, planner.state)?,
        filter,
        ty: expr.get_type(schema)?,
    })
}

fn grouped(input: Pipeline, keys: Vec<(Expression, DataType)>, calls: Vec<Call>) -> Pipeline {
    Pipeline::new(Source::Groups(Arc::new(Aggregation {
        input: Arc::new(input),
        keys,
        shared_columns: Expression::shared_columns(
            calls.iter().flat_map(|call| call.arguments.iter().chain(&call.filter)),
        ),
        calls,
        enough: None,
        has_enough: Default::default(),
        meter: Meter::default(),
        file: Default::default(),
    })))
}

/// Whether a call's result shows the order of its rows.
fn heeds_order(aggregate: &Aggregate) -> bool {
    aggregate.aggr_expr.iter().filter_map(as_function).any(|call| {
        matches!(AggregateKind::of(&call.func), Some(AggregateKind::ArrayAgg | AggregateKind::FirstValue))
            && !is_ordered_or_distinct(call)
    })
}

/// For an aggregate of one extreme.
fn nearest(aggregate: &Aggregate) -> Option<Nearest> {
    let [call] = aggregate.aggr_expr.as_slice() else { return None };
    let call = as_function(call).filter(|call| call.params.filter.is_none())?;
    let kind = AggregateKind::of(&call.func).filter(|kind| matches!(kind, AggregateKind::Min | AggregateKind::Max))?;
    let key = call.params.args.first()?.clone();
    Some(Nearest { groups: aggregate.group_expr.clone(), key, is_greatest: kind == AggregateKind::Max })
}

pub(super) async fn aggregate(planner: &PipelinePlanner<'_>, aggregate: &Aggregate) -> Result<Pipeline> {
    let as_of = nearest(aggregate).map(|wanted| wanted.oriented(&aggregate.input)).transpose()?.flatten();
    let mut input = planner.pipeline(as_of.as_ref().unwrap_or(&aggregate.input)).await?;
    if as_of.is_some() {
        input.keep_nearest(1);
    }
    input.pace.heed(gauges_in(aggregate.group_expr.iter().chain(&aggregate.aggr_expr))?);
    let mut input = Marked::new(input.ordered(heeds_order(aggregate) && has_order(&aggregate.input)), &aggregate.input);
    let distinct = distinct_argument(aggregate);
    let keys = Vec::from_iter(aggregate.group_expr.iter().chain(distinct).cloned());
    let keys = input.answer(planner, &keys)?;
    let is_distinct = |expr: &Expr| distinct.is_some() && as_function(expr).is_some_and(|call| call.params.distinct);
    let calls = Vec::from_iter(aggregate.aggr_expr.iter().filter(|expr| !is_distinct(expr)).cloned());
    let calls = input.answer(planner, &calls)?;
    let Marked { pipeline: input, schema, .. } = input;
    let schema = schema.as_ref();
    let keys = keys.iter().map(|key| Ok((Expression::new(key, schema, planner.state)?, key.get_type(schema)?)));
    let keys = keys.collect::<Result<Vec<_>>>()?;
    let calls = calls.iter().map(|expr| call(planner, expr, schema)).collect::<Result<Vec<_>>>()?;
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
            is_extreme: false,
            ty: expr.get_type(aggregate.input.schema())?,
        })
    });
    let outer_calls = outer_calls.collect::<Result<_>>()?;
    Ok(grouped(grouped(input, keys, calls), outer_keys, outer_calls))
}
