//! Functions of numbers.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::compute::kernels::{cmp, numeric, zip};
use arrow::datatypes::{Decimal128Type, Float64Type, Int32Type, Int64Type, i256};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_vector::Integers;
use tarn_vector::kernels::{self, Kernels, QUOTIENT_LIMIT};

use super::{Call, Resolved};
use crate::SqlType::{self, Float8, Int4, Int8};
use crate::arithmetic::{self, Operation, exact, finite};
use crate::cast::{before_rounding, cast, out_of_range};
use crate::coerce::{as_numeric, is_implicit, unify};
use crate::decimal::{self, unscaled_values};
use crate::function::{Failure, Properties};
use crate::integer_of;
use crate::kernel::{Arguments, call as kernel, call_volatile, unchanged};
use crate::numeric::{MAX_DIGITS, Rounding, WIDEST_DIGITS, pow10, wide_pow10};
use crate::powers::{self, check_logarithm, check_power, negative_root};
use crate::{Numeric, Typed};

fn logarithm(value: f64, log: fn(f64) -> f64) -> Result<f64> {
    check_logarithm(value == 0.0, value < 0.0).map(|()| log(value))
}

/// NaN from a number means that the number is outside the function's domain.
fn in_domain(result: f64, input: f64) -> Result<f64> {
    if result.is_nan() && !input.is_nan() {
        fail!(OUT_OF_RANGE, "input is out of range");
    }
    finite(result, [input; 2])
}

fn power(base: f64, exponent: f64) -> Result<f64> {
    check_power(base, exponent, !exponent.is_finite() || exponent.fract() == 0.0)?;
    no_underflow(
        finite(base.powf(exponent), [base, exponent])?,
        base != 0.0 && base.is_finite() && exponent.is_finite(),
    )
}

fn no_underflow(result: f64, cannot_be_zero: bool) -> Result<f64> {
    if result == 0.0 && cannot_be_zero {
        fail!(OUT_OF_RANGE, "value out of range: underflow");
    }
    Ok(result)
}

type ColumnFunction = fn(&[f64]) -> Vec<f64>;

fn for_all(values: &[f64], compute: impl Fn(f64) -> f64) -> Vec<f64> {
    Kernels::best().run(
        #[inline(always)]
        || kernels::map(values, compute),
    )
}

/// Those that have a result for every value.
fn of_any_float(name: &str) -> Option<ColumnFunction> {
    Some(match name {
        "cbrt" => |all| for_all(all, |v| v.cbrt()),
        "atan" => |all| for_all(all, |v| v.atan()),
        "sinh" => |all| for_all(all, |v| v.sinh()),
        "tanh" => |all| for_all(all, |v| v.tanh()),
        "asinh" => |all| for_all(all, |v| v.asinh()),
        "cot" => |all| for_all(all, |v| 1.0 / v.tan()),
        "radians" => |all| for_all(all, |v| v.to_radians()),
        "round" => |all| for_all(all, |v| v.round_ties_even()),
        "trunc" => |all| for_all(all, |v| v.trunc()),
        "floor" => |all| for_all(all, |v| v.floor()),
        "ceil" | "ceiling" => |all| for_all(all, |v| v.ceil()),
        "sign" => |all| for_all(all, |v| if v == 0.0 || v.is_nan() { 0.0 } else { v.signum() }),
        _ => return None,
    })
}

fn of_one_float(name: &str) -> Option<fn(f64) -> Result<f64>> {
    Some(match name {
        "sqrt" => |v| if v < 0.0 { Err(negative_root()) } else { Ok(v.sqrt()) },
        "exp" => |v| no_underflow(in_domain(v.exp(), v)?, v.is_finite()),
        "ln" => |v| logarithm(v, f64::ln),
        "log" | "log10" => |v| logarithm(v, f64::log10),
        "sin" => |v| in_domain(v.sin(), v),
        "cos" => |v| in_domain(v.cos(), v),
        "tan" => |v| in_domain(v.tan(), v),
        "asin" => |v| in_domain(v.asin(), v),
        "acos" => |v| in_domain(v.acos(), v),
        "cosh" => |v| in_domain(v.cosh(), v),
        "acosh" => |v| in_domain(v.acosh(), v),
        "atanh" => |v| if v.abs() == 1.0 { Ok(v.atanh()) } else { in_domain(v.atanh(), v) },
        "degrees" => |v| in_domain(v.to_degrees(), v),
        _ => return None,
    })
}

fn rounding(name: &str) -> Option<Rounding> {
    Some(match name {
        "round" => Rounding::Nearest,
        "trunc" => Rounding::TowardZero,
        "floor" => Rounding::Down,
        "ceil" | "ceiling" => Rounding::Up,
        _ => return None,
    })
}

pub(super) fn resolve(call: &Call) -> Resolved {
    let context = call.context;
    let result = match (call.name, call.arguments.as_slice(), rounding(call.name)) {
        (_, [value], Some(mode)) if matches!(value.ty, SqlType::Numeric(_)) => {
            round(call, value, Typed::int4(0), mode)?
        }
        ("round" | "trunc", [value, places], Some(mode))
            if is_implicit(&value.ty, &SqlType::NUMERIC) && is_implicit(&places.ty, &Int4) =>
        {
            round(call, value, cast(context, places.clone(), &Int4)?, mode)?
        }
        ("sign", [value], _) if let SqlType::Numeric(from) = value.ty => {
            let to = Numeric::narrow(from.integer_digits() + 1, 0, true);
            kernel(call.function(Properties::TOTAL), SqlType::Numeric(to), [value.clone()], move |a| {
                let values = unscaled_values(&a.array(0)?);
                decimal::build(a, to, |row| Ok(values[row].signum()))
            })
        }
        ("abs", [value], _) if value.ty.is_float() => {
            let magnitude = call
                .declared(Properties::TOTAL)
                .kernel(&[Float8], Float8, |a| a.map::<Float64Type, Float64Type>(|v| Ok(v.abs())))?;
            return magnitude.map(|magnitude| cast(context, magnitude, &value.ty)).transpose();
        }
        ("abs", [value], _) if value.ty.is_number() => {
            let ty = value.ty.clone();
            let failure = if ty.is_integer() { Failure::Overflow } else { Failure::Never };
            kernel(call.function(Properties::STRICT.failing(failure)), ty.clone(), [value.clone()], move |a| {
                let values = a.array(0)?;
                let zero = ScalarValue::new_zero(a.result)?.to_scalar()?;
                let negated = numeric::neg(&values).map_err(|_| out_of_range(&ty))?;
                Ok(zip::zip(&cmp::lt(&values, &zero)?, &negated, &values)?)
            })
        }
        ("mod", [left, right], _) => arithmetic::apply(context, Operation::Modulo, left.clone(), right.clone())?,
        ("div", [left, right], _) if as_numeric(&left.ty).and(as_numeric(&right.ty)).is_some() => {
            let (left, _) = exact(context, left.clone())?;
            let remainder = arithmetic::apply(context, Operation::Modulo, left.clone(), right.clone())?;
            let whole = arithmetic::apply(context, Operation::Subtract, left, remainder)?;
            round(
                call,
                &arithmetic::apply(context, Operation::Divide, whole, right.clone())?,
                Typed::int4(0),
                Rounding::Nearest,
            )?
        }
        ("trim_scale", [value], _) if as_numeric(&value.ty).is_some() => {
            let (value, own) = exact(context, value.clone())?;
            // Otherwise two calls that differ only in the decimals that their argument shows would be taken for one.
            let value = if !own.padded && own.shown() > 0 { unchanged(value) } else { value };
            value.retyped(SqlType::Numeric(Numeric::unpadded(own.precision, own.scale)))
        }
        ("gcd" | "lcm", [left, right], _) if left.ty.is_integer() && right.ty.is_integer() => {
            let is_divisor = call.name == "gcd";
            let ty = if left.ty == Int8 || right.ty == Int8 { Int8 } else { Int4 };
            let wide = call.kernel(&[Int8, Int8], Int8, move |a| {
                a.zip::<Int64Type, Int64Type, Int64Type>(|l, r| {
                    let [l, r] = [l, r].map(|value| u128::from(value.unsigned_abs()));
                    let divisor = std::iter::successors(Some((l, r)), |(a, b)| Some((*b, a.checked_rem(*b)?)))
                        .last()
                        .map_or(0, |(a, _)| a);
                    (if is_divisor { divisor } else { (l * r).checked_div(divisor).unwrap_or(0) })
                        .try_into()
                        .map_err(|_| out_of_range(&Int8))
                })
            })?;
            return wide.map(|wide| cast(context, wide, &ty)).transpose();
        }
        ("width_bucket", [_, _, _, _], _) => return width_bucket(call),
        ("pi", [], _) => Typed::new(lit(std::f64::consts::PI), Float8),
        ("random", [], _) => call_volatile(call.function(Properties::INFALLIBLE), Float8, [], |a| {
            Ok(Arc::new((0..a.rows).map(|_| rand::random::<f64>()).collect::<Float64Array>()))
        }),
        (name, arguments, _)
            if let Some(exact) = powers::resolve(context, name, call.function(Properties::STRICT), arguments)? =>
        {
            exact
        }
        _ => return approximate(call),
    };
    Ok(Some(result))
}

fn width_bucket(call: &Call) -> Resolved {
    fn bucket<T: PartialOrd>(
        [value, low, high]: [T; 3],
        count: i32,
        within: impl FnOnce([T; 3]) -> Option<i32>,
    ) -> Result<i32> {
        if count <= 0 || low == high || value.partial_cmp(&low).and(low.partial_cmp(&high)).is_none() {
            fail!(INVALID_BUCKETS, "width_bucket needs a positive count, and different bounds that are numbers");
        }
        let (is_before, is_after) =
            if low < high { (value < low, value >= high) } else { (value > low, value <= high) };
        let before = if is_before {
            Some(-1)
        } else if is_after {
            Some(count)
        } else {
            within([value, low, high]).map(|own| own.min(count - 1))
        };
        before.and_then(|before| before.checked_add(1)).ok_or_else(|| out_of_range(&Int4))
    }
    let types = || call.arguments[..3].iter().map(|argument| &argument.ty);
    if types().any(SqlType::is_float) || !types().any(|ty| matches!(ty, SqlType::Numeric(_))) {
        return call.kernel(&[Float8, Float8, Float8, Int4], Int4, |a| {
            let ends = [a.values::<Float64Type>(0)?, a.values::<Float64Type>(1)?, a.values::<Float64Type>(2)?];
            let counts = a.values::<Int32Type>(3)?;
            let within = |[value, low, high]: [f64; 3], count: i32| {
                Some(f64::from(count) * ((value - low) / (high - low)))
                    .filter(|_| (high - low).is_finite())
                    .map(|own| own as i32)
            };
            a.build::<Int32Type>(|row| {
                bucket(ends.each_ref().map(|own| own[row]), counts[row], |own| within(own, counts[row]))
            })
        });
    }
    let (_, ty) = unify(call.context, call.name, call.arguments[..3].to_vec())?;
    call.kernel(&[ty.clone(), ty.clone(), ty, Int4], Int4, |a| {
        let ends = [a.array(0)?, a.array(1)?, a.array(2)?].map(|own| unscaled_values(&own));
        let counts = a.values::<Int32Type>(3)?;
        let within = |[value, low, high]: [i256; 3], count: i32| {
            Some(((value - low).checked_mul(i256::from(count))? / (high - low)).as_i128() as i32)
        };
        a.build::<Int32Type>(|row| {
            bucket(ends.each_ref().map(|own| own[row]), counts[row], |own| within(own, counts[row]))
        })
    })
}

/// The functions that are computed in double precision.
fn approximate(call: &Call) -> Resolved {
    let of_two = |compute: fn(f64, f64) -> Result<f64>| {
        call.kernel(&[Float8, Float8], Float8, move |a| a.zip::<Float64Type, Float64Type, Float64Type>(compute))
    };
    match (call.name, call.arguments.len(), of_one_float(call.name)) {
        (_, 1, _) if let Some(compute) = of_any_float(call.name) => {
            let call = call.declared(Properties::TOTAL);
            call.kernel(&[Float8], Float8, move |a| Ok(a.finish::<Float64Type>(compute(&a.values::<Float64Type>(0)?))))
        }
        (_, 1, Some(compute)) => call.kernel(&[Float8], Float8, move |a| a.map::<Float64Type, Float64Type>(compute)),
        ("power" | "pow", 2, _) => of_two(power),
        ("atan2", 2, _) => of_two(|y, x| Ok(y.atan2(x))),
        ("log", 2, _) => of_two(|base, value| match logarithm(base, f64::ln)? {
            0.0 => fail!(DIVISION_BY_ZERO, "division by zero"),
            base => Ok(logarithm(value, f64::ln)? / base),
        }),
        _ => Ok(None),
    }
}

/// With no more decimals than this, a rounded value stays in 38 digits, where it has room for 26 before the point.
const FEW_PLACES: u8 = 12;

/// The quick way, where only decimals are dropped and nothing can overflow.
fn round_small(a: &Arguments, (from, to): (Numeric, Numeric), mode: Rounding) -> Option<ArrayRef> {
    let drops_decimals = integer_of(a.constant(1)?)? == to.scale.into() && to.integer_digits() > from.integer_digits();
    (drops_decimals && !to.is_wide() && !from.is_wide()).then_some(())?;
    let unit = pow10(from.scale.checked_sub(to.scale).filter(|dropped| *dropped < MAX_DIGITS)?);
    let array = a.array(0).ok()?;
    let is_small = |own: i128| own.unsigned_abs() < QUOTIENT_LIMIT as u128 / 2;
    let small = is_small(unit).then(|| Integers::of_array(&array)).flatten();
    Some(a.finish::<Decimal128Type>(
        match small.filter(|own| is_small(own.bounds.0.into()) && is_small(own.bounds.1.into())) {
            Some(small) => mode.divide_all(&small.values, unit as i64).into_iter().map(i128::from).collect(),
            None => mode.divide_narrow(array.as_primitive::<Decimal128Type>().values(), unit),
        },
    ))
}

fn round(call: &Call, value: &Typed, places: Typed, mode: Rounding) -> Result<Typed> {
    let (value, from) = exact(call.context, value.clone())?;
    let constant = places.literal_integer().map(|places| places.clamp(0, WIDEST_DIGITS.into()) as u8);
    let scale = constant.unwrap_or(from.scale);
    // Only an exact value's type tells that it really has more than 38 digits.
    let is_narrow = match from.is_wide() {
        true => scale <= FEW_PLACES && !from.padded,
        false => scale <= from.scale.max(MAX_DIGITS.saturating_sub(from.integer_digits())).max(FEW_PLACES),
    };
    let to = (if is_narrow { Numeric::narrow } else { Numeric::holding })(
        from.integer_digits() + 1,
        scale,
        constant.is_some(),
    );
    let drops_tiny = matches!(mode, Rounding::Nearest | Rounding::TowardZero) && scale < Numeric::BARE.scale;
    let value = if drops_tiny { before_rounding(call.context, value)? } else { value };
    let failure = if to.integer_digits() > from.integer_digits() && places.literal_integer() >= Some(0) {
        Failure::Never
    } else {
        Failure::Overflow
    };
    Ok(kernel(call.function(Properties::STRICT.failing(failure)), SqlType::Numeric(to), [value, places], move |a| {
        if let Some(rounded) = round_small(a, (from, to), mode) {
            return Ok(rounded);
        }
        let values = unscaled_values(&a.array(0)?);
        let places = a.values::<Int32Type>(1)?;
        decimal::build(a, to, |row| {
            let places = places[row].clamp(-100, from.scale.min(to.scale).into());
            let power = |digits: i32| u8::try_from(digits).ok().filter(|own| *own <= WIDEST_DIGITS).map(wide_pow10);
            let Some(unit) = power(i32::from(from.scale) - places) else { return Ok(i256::ZERO) };
            match mode.divide(values[row], unit).0 {
                i256::ZERO => Ok(i256::ZERO),
                count => to.checked_wide(power(i32::from(to.scale) - places).and_then(|unit| count.checked_mul(unit))),
            }
        })
    }))
}
