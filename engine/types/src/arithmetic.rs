//! `+ - * / %` on numbers. Overflow and division by zero are errors.

use arrow::compute::kernels::numeric as checked;
use arrow::datatypes::{ArrowPrimitiveType, Decimal128Type, Decimal256Type, Float32Type, Float64Type, i256};
use arrow::error::ArrowError;
use tarn_common::error::fail;
use tarn_common::{Error, Result, SqlState};
use tarn_vector::kernels::{self, Kernels};

use super::cast::{cast, cast_as_written, narrow_float, out_of_range};
use super::coerce::{common_type, narrowest_numeric};
use super::decimal::{Decimal, compute, compute_in_bulk};
use super::function::{Failure, Function, Identity, Properties};
use super::kernel::{Arguments, call};
use super::numeric::{self, MAX_DIGITS, division_by_zero, pow10, shortened, wide_pow10};
use super::quotients::short_quotients;
use super::{Context, Numeric, SqlType, Typed, datetime, integer_of};
use datafusion::common::ScalarValue;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
}

impl Operation {
    pub fn name(self) -> &'static str {
        ["add", "subtract", "multiply", "divide", "modulo"][self as usize]
    }

    pub fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "%"][self as usize]
    }

    pub(crate) fn failing(self, failure: Failure) -> Function {
        Identity::Arithmetic(self).with(Properties::STRICT.failing(failure))
    }

    /// For operands whose types do not prove that the result fits.
    pub(crate) fn checked(self, right: &Typed) -> Function {
        let is_not_zero = |value: &ScalarValue| match value {
            ScalarValue::Float32(Some(real)) => *real != 0.0,
            ScalarValue::Float64(Some(double)) => *double != 0.0,
            exact => integer_of(exact).is_some_and(|unscaled| unscaled != 0),
        };
        self.failing(match self {
            Self::Add | Self::Subtract | Self::Multiply => Failure::Overflow,
            _ if !right.literal().is_some_and(is_not_zero) => Failure::Any,
            _ if right.ty.is_integer() && right.literal_integer() != Some(-1) => Failure::Never,
            _ => Failure::Overflow,
        })
    }
}

pub fn no_operator(left: &SqlType, symbol: impl std::fmt::Display, right: &SqlType) -> Error {
    SqlState::UNKNOWN_FUNCTION
        .error(format!("operator does not exist: {} {symbol} {}", left.name(), right.name()))
        .with_hint("No operator matches the given name and argument types. You might need to add explicit type casts.")
}

pub fn apply(context: &Context, operation: Operation, left: Typed, right: Typed) -> Result<Typed> {
    let missing = no_operator(&left.ty, operation.symbol(), &right.ty);
    match common_type(&left.ty, &right.ty).filter(SqlType::is_number) {
        Some(SqlType::Numeric(_)) => Ok(on_numerics(operation, exact(context, left)?, exact(context, right)?)),
        Some(ty) if ty.is_integer() => {
            Ok(on_integers(operation, cast(context, left, &ty)?, cast(context, right, &ty)?))
        }
        Some(_) if operation == Operation::Modulo => Err(missing),
        Some(_) => {
            let is_narrow = [&left, &right].iter().all(|side| matches!(side.ty, SqlType::Float4 | SqlType::Unknown));
            let ty = if is_narrow { SqlType::Float4 } else { SqlType::Float8 };
            Ok(on_floats(operation, cast(context, left, &ty)?, cast(context, right, &ty)?))
        }
        None if left.ty == right.ty && left.ty == SqlType::Unknown => Err(missing),
        None => datetime::arithmetic::apply(context, operation, left, right)?.ok_or(missing),
    }
}

/// An integer, numeric or untyped value as a numeric, with that type's details.
pub fn exact(context: &Context, value: Typed) -> Result<(Typed, Numeric)> {
    let ty = narrowest_numeric(&value)?.unwrap_or(Numeric::BARE);
    Ok((cast(context, value, &SqlType::Numeric(ty))?, ty))
}

pub fn negate(context: &Context, value: Typed) -> Result<Typed> {
    let value = if value.ty == SqlType::Unknown { cast_as_written(context, value, &SqlType::Float8)? } else { value };
    match value.ty.clone() {
        SqlType::Interval => Ok(datetime::arithmetic::negate(value)),
        ty if ty.is_number() => {
            // Only the least integer has no opposite.
            let failure = if ty.is_integer() { Failure::Overflow } else { Failure::Never };
            let function = Identity::Negate.with(Properties::STRICT.failing(failure));
            Ok(call(function, ty.clone(), [value], move |a| checked::neg(&a.array(0)?).map_err(|_| out_of_range(&ty))))
        }
        other => fail!(UNKNOWN_FUNCTION, "operator does not exist: - {}", other.name()),
    }
}

fn on_integers(operation: Operation, left: Typed, right: Typed) -> Typed {
    let ty = left.ty.clone();
    let kernel = [checked::add, checked::sub, checked::mul, checked::div, checked::rem][operation as usize];
    call(operation.checked(&right), ty.clone(), [left, right], move |a| {
        kernel(a.datum(0)?.as_ref(), a.datum(1)?.as_ref()).map_err(|error| match error {
            ArrowError::ArithmeticOverflow(_) => out_of_range(&ty),
            other => other.into(),
        })
    })
}

/// Infinity from finite inputs is an overflow.
#[inline]
pub fn finite(result: f64, inputs: [f64; 2]) -> Result<f64> {
    if result.is_infinite() && inputs.iter().all(|input| input.is_finite()) {
        fail!(OUT_OF_RANGE, "value out of range: overflow");
    }
    Ok(result)
}

#[inline]
fn float_result(operation: Operation, left: f64, right: f64) -> Result<f64> {
    let (result, may_be_zero) = match operation {
        Operation::Add => (left + right, true),
        Operation::Subtract => (left - right, true),
        Operation::Multiply => (left * right, left == 0.0 || right == 0.0),
        _ if right == 0.0 && !left.is_nan() => return Err(division_by_zero()),
        _ => (left / right, left == 0.0 || right.is_infinite()),
    };
    if result == 0.0 && !may_be_zero {
        fail!(OUT_OF_RANGE, "value out of range: underflow");
    }
    finite(result, [left, right])
}

/// All results at once. `None` if any is not finite, or is a product or quotient that may have underflowed.
fn ordinary_doubles(operation: Operation, left: &[f64], right: &[f64]) -> Option<Vec<f64>> {
    Kernels::best().run(
        #[inline(always)]
        || {
            let (results, may_underflow) = match operation {
                Operation::Add => (kernels::zip(left, right, |l, r| l + r), false),
                Operation::Subtract => (kernels::zip(left, right, |l, r| l - r), false),
                Operation::Multiply => (kernels::zip(left, right, |l, r| l * r), true),
                _ => (kernels::zip(left, right, |l, r| l / r), true),
            };
            let mut is_ordinary = true;
            for ((result, l), r) in results.iter().zip(left).zip(right) {
                is_ordinary &= result.is_finite() & !(may_underflow & (*result == 0.0) & (*l != 0.0) & (*r != 0.0));
            }
            is_ordinary.then_some(results)
        },
    )
}

fn on_floats(operation: Operation, left: Typed, right: Typed) -> Typed {
    let is_narrow = left.ty == SqlType::Float4;
    call(operation.checked(&right), left.ty.clone(), [left, right], move |a| match is_narrow {
        // A double has the digits to make rounding twice the same as rounding once.
        true => a.zip::<Float32Type, Float32Type, Float32Type>(|l, r| {
            narrow_float(float_result(operation, l.into(), r.into())?)
        }),
        false
            if let Some(results) =
                ordinary_doubles(operation, &a.values::<Float64Type>(0)?, &a.values::<Float64Type>(1)?) =>
        {
            Ok(a.finish::<Float64Type>(results))
        }
        false => a.zip::<Float64Type, Float64Type, Float64Type>(|l, r| float_result(operation, l, r)),
    })
}

/// For results that the operands' precisions prove to fit: no checks, and NULLs computed like the rest.
fn unchecked<Out: ArrowPrimitiveType>(
    a: &Arguments,
    compute: impl Fn(i128, i128) -> Out::Native,
) -> Result<arrow::array::ArrayRef> {
    let constant = |position| a.constant(position).and_then(integer_of);
    let values = match (constant(0), constant(1)) {
        (Some(left), None) => a.values::<Decimal128Type>(1)?.iter().map(|right| compute(left, *right)).collect(),
        (None, Some(right)) => a.values::<Decimal128Type>(0)?.iter().map(|left| compute(*left, right)).collect(),
        _ => a
            .values::<Decimal128Type>(0)?
            .iter()
            .zip(&a.values::<Decimal128Type>(1)?)
            .map(|(l, r)| compute(*l, *r))
            .collect(),
    };
    Ok(a.finish::<Out>(values))
}

pub fn divide(left: (Typed, Numeric), right: (Typed, Numeric), result: Numeric) -> Typed {
    let (l, r) = (left.1, right.1);
    compute_in_bulk(
        Operation::Divide.checked(&right.0),
        result,
        [left, right],
        move |a| short_quotients(a, [l, r], result),
        #[inline(always)]
        move |[x, y]: [i256; 2]| numeric::fitted(numeric::divide(shortened(x, l)?, shortened(y, r)?)?, result),
        |[x, y]| x.divide(&y),
    )
}

fn on_numerics(operation: Operation, (left, l): (Typed, Numeric), (right, r): (Typed, Numeric)) -> Typed {
    let result = match operation {
        Operation::Divide => return divide((left, l), (right, r), l.of_quotient(r)),
        Operation::Add | Operation::Subtract => l.of_aligned(r, 1),
        Operation::Multiply => l.of_product(r),
        Operation::Modulo => l.of_aligned(r, 0),
    };
    let scale = l.scale.max(r.scale);
    let is_constant = left.literal().is_some() && right.literal().is_some();
    let ty = SqlType::Numeric(result);
    match operation {
        // Twice 38 digits always fit.
        Operation::Multiply if !is_constant && result.is_wide() && !l.is_wide() && !r.is_wide() => {
            call(operation.failing(Failure::Never), ty, [left, right], |a| {
                unchecked::<Decimal256Type>(a, numeric::widening_multiply)
            })
        }
        _ if is_constant || result.is_wide() => on_any_numerics(operation, (left, l), (right, r), result),
        Operation::Multiply if l.precision + r.precision <= MAX_DIGITS => {
            call(operation.failing(Failure::Never), ty, [left, right], move |a| {
                match l.precision <= 18 && r.precision <= 18 {
                    true => unchecked::<Decimal128Type>(a, |x, y| i128::from(x as i64) * i128::from(y as i64)),
                    false => unchecked::<Decimal128Type>(a, i128::wrapping_mul),
                }
            })
        }
        Operation::Multiply => call(operation.checked(&right), ty, [left, right], move |a| {
            a.zip::<Decimal128Type, Decimal128Type, Decimal128Type>(|x, y| result.checked(numeric::multiply(x, y)))
        }),
        Operation::Add | Operation::Subtract if l.integer_digits().max(r.integer_digits()) + scale < MAX_DIGITS => {
            let (left_unit, right_unit) = (pow10(scale - l.scale), pow10(scale - r.scale));
            let right_unit = if operation == Operation::Subtract { -right_unit } else { right_unit };
            call(operation.failing(Failure::Never), ty, [left, right], move |a| {
                unchecked::<Decimal128Type>(a, |x, y| {
                    x.wrapping_mul(left_unit).wrapping_add(y.wrapping_mul(right_unit))
                })
            })
        }
        _ => on_any_numerics(operation, (left, l), (right, r), result),
    }
}

/// For operands and results of any width, with every check.
fn on_any_numerics(operation: Operation, left: (Typed, Numeric), right: (Typed, Numeric), result: Numeric) -> Typed {
    let types = [left.1, right.1];
    let scales = types.map(|ty| ty.scale);
    let aligned =
        move |value: i256, at: usize| numeric::multiply_wide(value, wide_pow10(result.scale.checked_sub(scales[at])?));
    let quick = move |[x, y]: [i256; 2]| match operation {
        Operation::Multiply if scales[0] + scales[1] == result.scale => numeric::multiply_wide(x, y),
        Operation::Multiply => {
            let ((x, x_scale), (y, y_scale)) = shortened(x, types[0]).zip(shortened(y, types[1]))?;
            numeric::fitted((numeric::widening_multiply(x, y), x_scale + y_scale), result)
        }
        Operation::Add => aligned(x, 0)?.checked_add(aligned(y, 1)?),
        Operation::Subtract => aligned(x, 0)?.checked_sub(aligned(y, 1)?),
        Operation::Modulo => aligned(x, 0)?.checked_rem(aligned(y, 1)?),
        _ => None,
    };
    compute(operation.checked(&right.0), result, [left, right], quick, move |[x, y]: [Decimal; 2]| match operation {
        Operation::Add => Ok(&x + &y),
        Operation::Subtract => Ok(&x - &y),
        Operation::Multiply => Ok(&x * &y),
        Operation::Divide => x.divide(&y),
        Operation::Modulo => x.remainder(&y),
    })
}
