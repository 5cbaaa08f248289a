//! The aggregate calls that a rollup stores, called states, and how those of several groups combine.

use std::sync::Arc;

use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type, i256};
use datafusion::common::DFSchema;
use datafusion::functions_aggregate as df;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable, lit, when};
use tarn_common::{Result, SqlState};
use tarn_types::arithmetic::finite;
use tarn_types::function::{AggregateKind, Failure, Function, Properties};
use tarn_types::kernel::call;
use tarn_types::numeric::{MAX_DIGITS, WIDEST_DIGITS};
use tarn_types::sum::sum;
use tarn_types::{Numeric, SqlType, Typed};

use super::pooled_variance::pooled_variance;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum StateKind {
    Count,
    /// Of integers or decimals, so rows can be taken back out.
    ExactSum,
    Extreme {
        largest: bool,
    },
    /// Other groups can be added, but no row taken back: a sum of floats, or `bool_and` and its kin.
    Additive,
    Variance,
    /// Right only for its own group.
    Final,
}

impl StateKind {
    pub(super) fn of(state: &Expr, schema: &DFSchema) -> Self {
        let Some(call) = as_plain_call(state) else { return Self::Final };
        use AggregateKind::*;
        match AggregateKind::of(&call.func) {
            Some(Count) => Self::Count,
            Some(Sum)
                if matches!(
                    state.get_type(schema),
                    Ok(DataType::Int64 | DataType::Decimal128(..) | DataType::Decimal256(..))
                ) =>
            {
                Self::ExactSum
            }
            Some(Sum | BoolAnd | BoolOr | BitAnd | BitOr) => Self::Additive,
            Some(kind @ (Min | Max)) => Self::Extreme { largest: kind == Max },
            Some(VarPop) => Self::Variance,
            _ => Self::Final,
        }
    }

    pub(super) fn is_reversible(self) -> bool {
        matches!(self, Self::Count | Self::ExactSum)
    }
}

pub(super) fn as_call(expr: &Expr) -> Option<&AggregateFunction> {
    if let Expr::AggregateFunction(call) = expr { Some(call) } else { None }
}

fn as_plain_call(expr: &Expr) -> Option<&AggregateFunction> {
    as_call(expr).filter(|call| !call.params.distinct && call.params.order_by.is_empty() && call.params.args.len() == 1)
}

fn called(function: Arc<AggregateUDF>, arguments: Vec<Expr>, filter: Option<Expr>) -> Expr {
    Expr::AggregateFunction(AggregateFunction::new_udf(
        function,
        arguments,
        false,
        filter.map(Box::new),
        Vec::new(),
        None,
    ))
}

pub(super) fn count_rows() -> Expr {
    called(df::count::count_udaf(), vec![lit(1_i64)], None)
}

/// Another function of the same rows.
fn sibling(function: Arc<AggregateUDF>, call: &AggregateFunction) -> Expr {
    called(function, call.params.args.clone(), call.params.filter.as_deref().cloned())
}

/// The count of the values that a call takes, in its one spelling.
fn count_of(call: &AggregateFunction) -> Expr {
    let mut argument = &call.params.args[0];
    while let Expr::Cast(lossless) = argument {
        argument = &lossless.expr;
    }
    let argument =
        if argument.as_literal().is_some_and(|value| !value.is_null()) { lit(1_i64) } else { argument.clone() };
    called(df::count::count_udaf(), vec![argument], call.params.filter.as_deref().cloned())
}

/// The value of `wanted`, given that of each state that it comes from.
pub(super) fn derived(wanted: &Expr, value_of: &mut dyn FnMut(&Expr) -> Option<Expr>) -> Option<Expr> {
    let Some(own) = as_plain_call(wanted) else { return value_of(wanted) };
    let (is_sample, is_root) = match AggregateKind::of(&own.func) {
        Some(AggregateKind::Count) => return value_of(&count_of(own)),
        Some(AggregateKind::VarSamp) => (true, false),
        Some(AggregateKind::StddevSamp) => (true, true),
        Some(AggregateKind::StddevPop) => (false, true),
        _ => return value_of(wanted),
    };
    let count = Typed::new(value_of(&count_of(own))?, SqlType::Int8);
    let count = if is_sample {
        Typed::new(when(count.expr.clone().gt(lit(1_i64)), count.expr).end().ok()?, count.ty)
    } else {
        count
    };
    let variance = Typed::new(value_of(&sibling(df::variance::var_pop_udaf(), own))?, SqlType::Float8);
    let function = Function::from(format!("{}_from_var_pop", own.func.name())).with(Properties::TOTAL);
    let spread = call(function, SqlType::Float8, [variance, count], move |a| {
        a.zip::<Float64Type, Int64Type, Float64Type>(|variance, count| {
            let variance = if is_sample { variance * (count as f64 / (count - 1) as f64) } else { variance };
            Ok(if is_root { variance.sqrt() } else { variance })
        })
    });
    Some(spread.expr)
}

/// The other states that keeping this one up to date takes.
pub(super) fn companions(state: &Expr, kind: StateKind) -> Vec<Expr> {
    match (as_call(state), kind) {
        (Some(call), StateKind::ExactSum) => vec![count_of(call)],
        (Some(call), StateKind::Variance) => vec![count_of(call), sibling(sum(), call)],
        _ => Vec::new(),
    }
}

fn or_zero(count: Expr) -> Expr {
    datafusion::functions::core::expr_fn::coalesce(vec![count, lit(0_i64)])
}

/// The state of all the groups that pass `filter`, as an expression of aggregate calls over the
/// columns that hold each group's states. A [`StateKind::Final`] state must have just one group.
pub(super) fn merged(
    state: &Expr,
    kind: StateKind,
    filter: Option<Expr>,
    column_of: &dyn Fn(&Expr) -> Option<Expr>,
) -> Option<Expr> {
    let function = as_call(state)?.func.clone();
    let own = column_of(state)?;
    Some(match kind {
        StateKind::Count => or_zero(called(sum(), vec![own], filter)),
        StateKind::ExactSum | StateKind::Additive | StateKind::Extreme { .. } => called(function, vec![own], filter),
        StateKind::Variance => {
            let parts = companions(state, kind).iter().map(column_of).chain([Some(own)]).collect::<Option<_>>()?;
            called(pooled_variance(), parts, filter)
        }
        StateKind::Final if AggregateKind::of(&function) == Some(AggregateKind::Count) => {
            or_zero(called(sum(), vec![own], filter))
        }
        StateKind::Final => called(df::first_last::first_value_udaf(), vec![own], filter),
    })
}

/// A state whose arguments are the same in all of a group's `rows`, as an expression of aggregate calls
/// over the groups. `ty` is its type.
pub(super) fn weighted(state: &Expr, kind: StateKind, ty: &DataType, rows: Expr) -> Option<Expr> {
    let (call, argument) = as_call(state).and_then(|call| Some((call, call.params.args.first()?.clone())))?;
    let filter = call.params.filter.as_deref().cloned();
    let ignores_repeats = call.params.distinct || matches!(kind, StateKind::Extreme { .. } | StateKind::Additive);
    match (AggregateKind::of(&call.func), kind) {
        (_, StateKind::Count) => {
            Some(or_zero(called(sum(), vec![when(argument.is_not_null(), rows).end().ok()?], filter)))
        }
        (Some(AggregateKind::Sum), StateKind::ExactSum | StateKind::Additive) => {
            Some(called(sum(), vec![times(datafusion::logical_expr::cast(argument, ty.clone()), ty, rows)?], filter))
        }
        _ => ignores_repeats.then(|| state.clone()),
    }
}

/// `value`, which is a sum of type `ty`, multiplied by a count.
pub(super) fn times(value: Expr, ty: &DataType, count: Expr) -> Option<Expr> {
    let result = match ty {
        DataType::Int64 => SqlType::Int8,
        DataType::Float64 => SqlType::Float8,
        DataType::Decimal128(_, scale) => SqlType::Numeric(Numeric::exact(MAX_DIGITS, *scale as u8)),
        DataType::Decimal256(_, scale) => SqlType::Numeric(Numeric::exact(WIDEST_DIGITS, *scale as u8)),
        _ => return None,
    };
    fn fitting<T>(product: Option<T>) -> Result<T> {
        product.ok_or_else(|| SqlState::OUT_OF_RANGE.error("the sum is out of range for its type"))
    }
    let arguments = [Typed::new(value, result.clone()), Typed::new(count, SqlType::Int8)];
    let function = Function::from("times").with(Properties::STRICT.failing(Failure::Overflow));
    let product = call(function, result, arguments, |a| match a.result {
        DataType::Int64 => a.zip::<Int64Type, Int64Type, Int64Type>(|value, count| fitting(value.checked_mul(count))),
        DataType::Float64 => {
            a.zip::<Float64Type, Int64Type, Float64Type>(|value, count| finite(value * count as f64, [value, 0.0]))
        }
        DataType::Decimal256(..) => a.zip::<Decimal256Type, Int64Type, Decimal256Type>(|value, count| {
            fitting(value.checked_mul(i256::from(count)))
        }),
        _ => {
            a.zip::<Decimal128Type, Int64Type, Decimal128Type>(|value, count| fitting(value.checked_mul(count.into())))
        }
    });
    Some(product.expr)
}
