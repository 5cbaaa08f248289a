//! Divides whole columns of short numerics, to the digits of `numeric::divide`.
//!
//! Most of a division's work is to choose the quotient's scale from each operand's leading digits. Here that is a pass
//! of its own, in doubles, which SIMD can divide.

use arrow::array::ArrayRef;
use arrow::datatypes::{Decimal128Type, Decimal256Type};
use tarn_common::Result;
use tarn_vector::Integers;
use tarn_vector::kernels::{self, Kernels, QUOTIENT_LIMIT};

use super::Numeric;
use super::kernel::Arguments;
use super::numeric::{MAX_DIGITS, divide_rounding, pow10, quotient_scale, widening_multiply};

/// As `numeric::leading_group`, for magnitudes below [`QUOTIENT_LIMIT`].
fn leading_groups(values: &[i64], scale: u8) -> Vec<[i32; 2]> {
    /// Its low bits are those of a whole number that is added to it.
    const SHIFT: f64 = (1_u64 << 52) as f64;
    let lowest = pow10(scale % 4) as f64;
    let lowest_weight = -1 - i32::from(scale / 4);
    Kernels::best().run(
        #[inline(always)]
        || {
            kernels::map(
                values,
                #[inline(always)]
                |value: i64| {
                    let magnitude = f64::from_bits(SHIFT.to_bits() + value.unsigned_abs()) - SHIFT;
                    let scaled = if magnitude < lowest { magnitude * 1e4 } else { magnitude };
                    let mut weight = lowest_weight + i32::from(magnitude >= lowest);
                    let mut unit = lowest;
                    for _ in 0..3 {
                        let is_longer = magnitude >= unit * 1e4;
                        weight += i32::from(is_longer);
                        unit = if is_longer { unit * 1e4 } else { unit };
                    }
                    [if value == 0 { 0 } else { weight }, ((scaled / unit).trunc() + SHIFT).to_bits() as i32]
                },
            )
        },
    )
}

/// Calls `emit` with each quotient, and the power of ten that pads it to `result`. `None` if one is not that short.
#[inline(always)]
fn divide_all<T>(
    [left, right]: [&[i64]; 2],
    [left_scale, right_scale]: [u8; 2],
    result: Numeric,
    emit: impl Fn(i128, i128) -> Option<T>,
) -> Option<Vec<T>> {
    let groups = leading_groups(left, left_scale).into_iter().zip(leading_groups(right, right_scale));
    let mut quotients = Vec::with_capacity(left.len());
    for ((left, right), (of_left, of_right)) in left.iter().zip(right).zip(groups) {
        let scale = quotient_scale(of_left.into(), of_right.into()).max(left_scale.max(right_scale).into());
        let power = |exponent: i32| (0..=MAX_DIGITS.into()).contains(&exponent).then(|| pow10(exponent as u8));
        let shift = power(scale - i32::from(left_scale) + i32::from(right_scale)).filter(|_| *right != 0)?;
        let numerator = i128::try_from(u128::from(left.unsigned_abs()).checked_mul(shift as u128)?).ok()?;
        let magnitude = divide_rounding(numerator, right.unsigned_abs().into());
        let quotient = if (left ^ right) < 0 { -magnitude } else { magnitude };
        quotients.push(emit(quotient, power(i32::from(result.scale) - scale)?)?);
    }
    Some(quotients)
}

/// The first argument over the second. `None` if any row needs more than this way, or fails.
pub(crate) fn short_quotients(a: &Arguments, types: [Numeric; 2], result: Numeric) -> Result<Option<ArrayRef>> {
    if types.iter().any(|ty| ty.is_wide() || ty.shown() < ty.scale) {
        return Ok(None);
    }
    let is_short = |own: &Integers| -QUOTIENT_LIMIT < own.bounds.0 && own.bounds.1 < QUOTIENT_LIMIT;
    let [left, right] = [a.array(0)?, a.array(1)?].map(|values| Integers::of_array(&values).filter(is_short));
    let Some((left, right)) = left.zip(right) else { return Ok(None) };
    let values = [&left.values[..], &right.values[..]];
    let scales = types.map(|ty| ty.scale);
    if result.is_wide() {
        let padded = |quotient, unit| Some(widening_multiply(quotient, unit)).filter(|own| result.holds_wide(*own));
        return Ok(divide_all(values, scales, result, padded).map(|all| a.finish::<Decimal256Type>(all)));
    }
    let padded = |quotient, unit| widening_multiply(quotient, unit).to_i128().filter(|own| result.holds(*own));
    Ok(divide_all(values, scales, result, padded).map(|all| a.finish::<Decimal128Type>(all)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::{divide, fitted};

    #[test]
    fn columns_divide_as_single_values_do() {
        let powers = (0..16).map(|exponent| 10_i64.pow(exponent));
        let magnitudes = powers.flat_map(|power| [power - 1, power, power + 1, power / 7, 2 * power]);
        let values = Vec::from_iter(magnitudes.flat_map(|magnitude| [magnitude, -magnitude]));
        let mut short = 0;
        for scales @ [l, r] in [[0, 0], [2, 6], [3, 1], [4, 9], [15, 2]] {
            let result = Numeric::exact(18, l).of_quotient(Numeric::exact(18, r));
            for (left, right) in values.iter().flat_map(|left| values.iter().map(move |right| (*left, *right))) {
                let pad = |quotient, unit| Some(widening_multiply(quotient, unit));
                let Some(quotients) = divide_all([&[left], &[right]], scales, result, pad) else { continue };
                let single = divide((left.into(), l), (right.into(), r)).and_then(|own| fitted(own, result));
                assert_eq!(Some(quotients[0]), single, "{left} / {right} at {scales:?}");
                short += 1;
            }
        }
        assert!(short > 4 * values.len().pow(2), "only {short} were short");
    }
}
