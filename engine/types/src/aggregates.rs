//! Aggregate functions, with PostgreSQL's result types.

use std::sync::Arc;

use arrow::datatypes::{Decimal128Type, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType};
use datafusion::functions_aggregate as df;
use datafusion::logical_expr::expr::{AggregateFunction, Sort};
use datafusion::logical_expr::{AggregateUDF, Expr, lit};
use tarn_common::Result;
use tarn_common::error::{refuse_any, unsupported};

use super::arithmetic::{self, Operation};
use super::cast::cast;
use super::coerce::{as_numeric, is_implicit, settle};
use super::compare::{canonical_float, float_of_rank, float_rank, is_own_key, key};
use super::datetime::interval;
use super::function::{Failure, Function, Identity, Properties};
use super::functions::no_function;
use super::kernel::call;
use super::numeric::AVERAGE_DIGITS;
use super::repeated::is_random;
use super::sum::{sum, sum_lists};
use super::variance::Spread;
use super::window::Over;
use super::{Context, Numeric, SqlType, Typed, regression};

/// What a call says beside its name and arguments.
#[derive(Clone, Default)]
pub struct Modifiers {
    pub distinct: bool,
    pub filter: Option<Expr>,
    pub order_by: Vec<Sort>,
    pub over: Option<Over>,
}

impl Modifiers {
    pub fn call(&self, function: Arc<AggregateUDF>, arguments: Vec<Expr>) -> Expr {
        let Self { distinct, filter, order_by, over } = self.clone();
        match over {
            Some(over) => over.call(function, arguments, filter),
            None => Expr::AggregateFunction(AggregateFunction::new_udf(
                function,
                arguments,
                distinct,
                filter.map(Box::new),
                order_by,
                None,
            )),
        }
    }

    /// For a function whose result depends on neither order nor duplicates.
    fn plain(&self) -> Self {
        Self { distinct: false, order_by: Vec::new(), ..self.clone() }
    }

    pub(crate) fn skipping_nulls_of(&self, value: &Typed) -> Self {
        let present = value.expr.clone().is_not_null();
        Self { filter: Some(self.filter.clone().map_or(present.clone(), |filter| filter.and(present))), ..self.clone() }
    }
}

pub fn is_aggregate(name: &str) -> bool {
    ["count", "sum", "avg", "min", "max", "every", "array_agg", "string_agg", "any_value"].contains(&name)
        || ["json_agg", "jsonb_agg", "json_object_agg", "jsonb_object_agg"].contains(&name)
        || super::ordered_sets::is_ordered_set(name)
        || regression::is_derived(name)
        || simple(name).is_some()
}

/// DataFusion's own, with the type of their arguments (`None` for any integer) and how many they take.
fn simple(name: &str) -> Option<(Arc<AggregateUDF>, Option<SqlType>, usize)> {
    let float = Some(SqlType::Float8);
    Some(match name {
        "bool_and" | "every" => (df::bool_and_or::bool_and_udaf(), Some(SqlType::Bool), 1),
        "bool_or" => (df::bool_and_or::bool_or_udaf(), Some(SqlType::Bool), 1),
        "bit_and" => (df::bit_and_or_xor::bit_and_udaf(), None, 1),
        "bit_or" => (df::bit_and_or_xor::bit_or_udaf(), None, 1),
        "bit_xor" => (df::bit_and_or_xor::bit_xor_udaf(), None, 1),
        "regr_slope" => (df::regr::regr_slope_udaf(), float, 2),
        "regr_intercept" => (df::regr::regr_intercept_udaf(), float, 2),
        "stddev" | "stddev_samp" => (df::stddev::stddev_udaf(), float, 1),
        "stddev_pop" => (df::stddev::stddev_pop_udaf(), float, 1),
        "variance" | "var_samp" => (df::variance::var_samp_udaf(), float, 1),
        "var_pop" => (df::variance::var_pop_udaf(), float, 1),
        "corr" => (df::correlation::corr_udaf(), float, 2),
        "covar_samp" => (df::covariance::covar_samp_udaf(), float, 2),
        "covar_pop" => (df::covariance::covar_pop_udaf(), float, 2),
        _ => return None,
    })
}

/// `count(*)` has no arguments.
pub fn aggregate(context: &Context, name: &str, arguments: Vec<Typed>, modifiers: &Modifiers) -> Result<Typed> {
    let is_window = modifiers.over.is_some();
    refuse_any(&[
        (is_window && modifiers.distinct, "DISTINCT in a window function"),
        (is_window && !modifiers.order_by.is_empty(), "ORDER BY among a window function's arguments"),
    ])?;
    let missing = no_function(name, &arguments);
    let mut arguments = arguments.into_iter().map(|argument| settle(context, argument)).collect::<Result<Vec<_>>>()?;
    if let ("string_agg", [value, _]) = (name, arguments.as_mut_slice())
        && value.ty.is_text()
    {
        *value = cast(context, value.clone(), &SqlType::Text)?;
    }
    if modifiers.distinct && !arguments.is_empty() && !matches!(name, "min" | "max") {
        let first = key(arguments[0].clone())?;
        let is_spelled_once = arguments[0].ty == SqlType::Jsonb && name.ends_with("_agg");
        if first.ty != arguments[0].ty && name != "count" && !is_spelled_once {
            return Err(unsupported(format!("{name}(DISTINCT) of type {}", arguments[0].ty.name())));
        }
        if !is_spelled_once {
            arguments[0] = first;
        }
    }
    let summable = |value: &Typed| value.ty.is_number() || value.ty == SqlType::Interval;
    match (name, arguments.as_slice()) {
        ("count", []) => Ok(count(lit(1_i64), modifiers)),
        ("count", [value]) => Ok(count(value.expr.clone(), modifiers)),
        ("sum", [value]) if summable(value) && value.ty == SqlType::Float4 => {
            cast(context, total(context, value, modifiers)?, &value.ty)
        }
        ("sum", [value]) if summable(value) => total(context, value, modifiers),
        ("avg", [value]) if summable(value) => average(context, value, modifiers),
        // Each of the sums would draw a random value anew.
        (_, [value])
            if let Some(spread) = Spread::named(name)
                && as_numeric(&value.ty).is_some()
                && !modifiers.distinct
                && !is_random(&value.expr)
                && !modifiers.filter.as_ref().is_some_and(is_random) =>
        {
            spread.aggregate(context, name, value, modifiers)
        }
        ("min" | "max", [value]) if matches!(value.ty, SqlType::Varchar(_)) => {
            extreme(context, name == "max", &value.clone().retyped(SqlType::Text), modifiers)
        }
        ("json_agg" | "jsonb_agg", [value]) if modifiers.distinct => {
            let distinct = collect(value, modifiers);
            super::functions::json::aggregate_of_array(context, name, distinct)
        }
        (name, given)
            if let Some(joined) =
                super::functions::json::aggregate(context, name, given, |value| collect(value, modifiers))? =>
        {
            Ok(joined)
        }
        ("min" | "max", [value])
            if !matches!(value.ty, SqlType::Bool | SqlType::Map(..) | SqlType::Json | SqlType::Jsonb) =>
        {
            extreme(context, name == "max", value, modifiers)
        }
        ("any_value", [value]) if !is_window => Ok(first(value, &modifiers.plain().skipping_nulls_of(value))),
        (_, [y, x]) if regression::is_derived(name) && y.ty.is_number() && x.ty.is_number() => {
            regression::derived(context, name, [y, x], modifiers)
        }
        ("array_agg", [value]) => Ok(collect(value, modifiers)),
        ("string_agg", [value, separator]) if value.ty.is_text() && separator.ty.is_text() => {
            if separator.literal().is_none() && separator.parameter_name().is_none() {
                return Err(unsupported("string_agg with a separator that is not a constant"));
            }
            let separator = Typed::text(separator.literal_text().unwrap_or(""));
            let texts = collect(value, &modifiers.skipping_nulls_of(value));
            super::functions::call(context, "array_to_string", vec![texts, separator])
        }
        _ => {
            let Some((function, ty, _)) = simple(name).filter(|(.., arity)| *arity == arguments.len()) else {
                return Err(missing);
            };
            let ty = ty.or(Some(arguments[0].ty.clone()).filter(SqlType::is_integer));
            let Some(ty) = ty.filter(|ty| arguments.iter().all(|argument| is_implicit(&argument.ty, ty))) else {
                return Err(missing);
            };
            let is_statistic = ty == SqlType::Float8;
            if is_window && ty == SqlType::Bool {
                let rank = extreme(
                    context,
                    name == "bool_or",
                    &cast(context, cast(context, arguments[0].clone(), &ty)?, &SqlType::Int4)?,
                    modifiers,
                )?;
                return cast(context, rank, &ty);
            }
            refuse_any(&[((is_statistic || name == "bit_xor") && modifiers.distinct, &format!("{name}(DISTINCT)"))])?;
            let stays_exact = is_statistic && arguments.len() == 1 && !arguments[0].ty.is_float();
            let arguments =
                arguments.into_iter().map(|argument| Ok(cast(context, argument, &ty)?.expr)).collect::<Result<_>>()?;
            let result = Typed::new(modifiers.plain().call(function, arguments), ty);
            if stays_exact { cast(context, result, &SqlType::Numeric(Numeric::ANY)) } else { Ok(result) }
        }
    }
}

pub(crate) fn count(argument: Expr, modifiers: &Modifiers) -> Typed {
    let modifiers = Modifiers { distinct: modifiers.distinct, ..modifiers.plain() };
    Typed::new(modifiers.call(df::count::count_udaf(), vec![argument]), SqlType::Int8)
}

pub fn first(value: &Typed, modifiers: &Modifiers) -> Typed {
    Typed::new(modifiers.call(df::first_last::first_value_udaf(), vec![value.expr.clone()]), value.ty.clone())
}

pub fn collect(value: &Typed, modifiers: &Modifiers) -> Typed {
    let mut modifiers = modifiers.clone();
    let argument = value.expr.clone();
    // PostgreSQL finds distinct values by sorting them, and people rely on that order.
    if modifiers.distinct && modifiers.order_by.is_empty() {
        modifiers.order_by.push(Sort::new(argument.clone(), true, false));
    }
    Typed::converted(
        modifiers.call(df::array_agg::array_agg_udaf(), vec![argument]),
        SqlType::array_of(value.ty.clone()),
    )
}

pub(crate) fn total(context: &Context, value: &Typed, modifiers: &Modifiers) -> Result<Typed> {
    let (input, result) = match (&value.ty, as_numeric(&value.ty)) {
        (SqlType::Int2 | SqlType::Int4, _) => (SqlType::Int8, SqlType::Int8),
        (_, Some(exact)) => {
            let result = exact.of_total();
            (SqlType::Numeric(if result.is_wide() { result } else { exact }), SqlType::Numeric(result))
        }
        (SqlType::Interval, _) => (SqlType::Interval, SqlType::Interval),
        _ => (SqlType::Float8, SqlType::Float8),
    };
    let value = cast(context, value.clone(), &input)?;
    if modifiers.distinct {
        let values = collect(&value, &Modifiers { distinct: true, ..modifiers.plain() });
        let function = Identity::ArraySum.with(Properties::UNKNOWN.failing(Failure::Overflow));
        return Ok(call(function, result, [values], |a| sum_lists(&a.array(0)?, a.result)));
    }
    Ok(Typed::new(modifiers.plain().call(sum(), vec![value.expr]), result))
}

fn average(context: &Context, value: &Typed, modifiers: &Modifiers) -> Result<Typed> {
    if value.ty == SqlType::Interval {
        return average_interval(context, value, modifiers);
    }
    let total = total(context, value, modifiers)?;
    let count = count(value.expr.clone(), modifiers);
    // With no rows the total is NULL, so the division by zero is never reached.
    let Some(exact) = as_numeric(&value.ty) else { return arithmetic::apply(context, Operation::Divide, total, count) };
    let result = Numeric::approximate(exact.integer_digits(), exact.scale + AVERAGE_DIGITS);
    Ok(arithmetic::divide(arithmetic::exact(context, total)?, arithmetic::exact(context, count)?, result))
}

/// The times are summed apart from the months and days, because their total can be too long for an interval.
fn average_interval(context: &Context, value: &Typed, modifiers: &Modifiers) -> Result<Typed> {
    type Intervals = IntervalMonthDayNanoType;
    let dates =
        call(Function::from("interval_date").with(Properties::TOTAL), SqlType::Interval, [value.clone()], |a| {
            a.map::<Intervals, Intervals>(|own| Ok(IntervalMonthDayNano::new(own.months, own.days, 0)))
        });
    let times = call(Function::from("interval_time").with(Properties::TOTAL), SqlType::Int8, [value.clone()], |a| {
        a.map::<Intervals, Int64Type>(|own| Ok(interval::micros(own)))
    });
    let parts =
        [total(context, &dates, modifiers)?, total(context, &times, modifiers)?, count(value.expr.clone(), modifiers)];
    Ok(call("average_interval", SqlType::Interval, parts, |a| {
        let dates = a.values::<Intervals>(0)?;
        let times = a.values::<Decimal128Type>(1)?;
        let counts = a.values::<Int64Type>(2)?;
        a.build::<Intervals>(|row| {
            let count = counts[row] as f64;
            let date = interval::scaled(dates[row], |part| part / count)?;
            let time = (times[row] as f64 / count + interval::micros(date) as f64).round_ties_even();
            interval::new(date.months.into(), date.days.into(), time as i64)
        })
    }))
}

fn extreme(context: &Context, largest: bool, value: &Typed, modifiers: &Modifiers) -> Result<Typed> {
    let function = if largest { df::min_max::max_udaf() } else { df::min_max::min_udaf() };
    if value.ty.is_float() {
        // DataFusion's min and max do not agree with each other on NaN, so they get integers.
        let ranks = call(
            Function::from("float_rank").with(Properties::TOTAL),
            SqlType::Int8,
            [cast(context, value.clone(), &SqlType::Float8)?],
            |a| a.map::<Float64Type, Int64Type>(|v| Ok(float_rank(if v.is_nan() { canonical_float(v) } else { v }))),
        );
        let rank = Typed::new(modifiers.plain().call(function, vec![ranks.expr]), SqlType::Int8);
        let found = call(Function::from("float_of_rank").with(Properties::TOTAL), SqlType::Float8, [rank], |a| {
            a.map::<Int64Type, Float64Type>(|v| Ok(float_of_rank(v)))
        });
        return cast(context, found, &value.ty);
    }
    if value.ty.is_nested() || !is_own_key(&value.ty) {
        refuse_any(&[(modifiers.over.is_some(), &format!("min or max of {} over a window", value.ty.name()))])?;
        let order_by = vec![Sort::new(key(value.clone())?.expr, !largest, largest)];
        return Ok(first(value, &Modifiers { order_by, ..modifiers.plain().skipping_nulls_of(value) }));
    }
    Ok(Typed::new(modifiers.plain().call(function, vec![value.expr.clone()]), value.ty.clone()))
}
