//! A number as the sum of two doubles, which has about 31 digits (Dekker's double-length arithmetic). The logarithms
//! and powers of numerics are computed so, since 15 digits are too few and long decimals are slow.

use std::ops::{Add, Div, Mul, Neg, Sub};
use std::sync::LazyLock;

use num_bigint::Sign;
use tarn_vector::kernels::Kernels;

use super::decimal::{Decimal, Short};

/// What is left of the 31 digits after a few dozen operations.
const TRUSTED_DIGITS: i32 = 27;
/// `slow_exp_m1` halves its argument this often, so that its series can end at the eleventh power.
const HALVINGS: i32 = 8;
/// `exp_m1` has a table with this many steps to the unit, and so many on each side of 0.
const STEPS: f64 = 2048.0;
const MOST_STEPS: usize = 820;
/// The powers that a double holds exactly.
pub(crate) const POWERS_OF_TEN: [f64; 23] = {
    let mut powers = [1.0; 23];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10.0;
        exponent += 1;
    }
    powers
};

/// `low` is at most half a unit in the last place of `high`.
#[derive(Clone, Copy)]
pub struct DoubleDouble {
    pub high: f64,
    low: f64,
}

const ONE: DoubleDouble = DoubleDouble::of(1.0);
const LN_2: DoubleDouble = DoubleDouble { high: std::f64::consts::LN_2, low: 2.319_046_813_846_299_6e-17 };

/// 1/1! to 1/11!
static INVERSE_FACTORIALS: LazyLock<[DoubleDouble; 11]> =
    LazyLock::new(|| std::array::from_fn(|at| ONE / DoubleDouble::of((1..=at + 1).product::<usize>() as f64)));

static EXP_M1: LazyLock<Vec<DoubleDouble>> = LazyLock::new(|| {
    (0..=2 * MOST_STEPS).map(|at| DoubleDouble::of((at as f64 - MOST_STEPS as f64) / STEPS).slow_exp_m1()).collect()
});

/// Runs `work` where a fused multiply-add and a rounding are instructions, and not calls.
#[inline(always)]
fn fused(work: impl FnOnce() -> DoubleDouble) -> DoubleDouble {
    Kernels::best().run(work)
}

impl DoubleDouble {
    pub const fn of(value: f64) -> Self {
        Self { high: value, low: 0.0 }
    }

    /// Without any rounding error.
    #[inline(always)]
    fn sum(left: f64, right: f64) -> Self {
        let high = left + right;
        let taken = high - left;
        Self { high, low: (left - (high - taken)) + (right - taken) }
    }

    /// As [`Self::sum`], where `small` has no larger exponent than `large`, or that is 0.
    #[inline(always)]
    fn ordered_sum(large: f64, small: f64) -> Self {
        let high = large + small;
        Self { high, low: small - (high - large) }
    }

    /// As `+`, in fewer steps, where `small` is at most half as large, so that nothing cancels.
    #[inline(always)]
    fn plus_smaller(self, small: Self) -> Self {
        let highs = Self::ordered_sum(self.high, small.high);
        Self::ordered_sum(highs.high, highs.low + (self.low + small.low))
    }

    /// For an exponent that a double has.
    #[inline(always)]
    fn times_two_to(self, exponent: i32) -> Self {
        let factor = f64::from_bits(((1023 + exponent) as u64) << 52);
        Self { high: self.high * factor, low: self.low * factor }
    }

    #[inline(always)]
    fn times_ten_to(self, exponent: i32) -> Self {
        let steps = exponent.unsigned_abs() / 22;
        let rest = exponent.unsigned_abs() % 22;
        let factor = (0..steps).fold(Self::of(POWERS_OF_TEN[rest as usize]), |factor, _| factor * Self::of(1e22));
        fused(
            #[inline(always)]
            || if exponent < 0 { self / factor } else { self * factor },
        )
    }

    pub fn from_decimal(value: &Decimal) -> Self {
        let words = value.unscaled.iter_u32_digits().rev();
        let magnitude = words.fold(Self::of(0.0), |above, word| above.times_two_to(32) + Self::of(word.into()));
        (if value.sign() == Sign::Minus { -magnitude } else { magnitude }).times_ten_to(-value.scale)
    }

    pub fn from_short(value: Short) -> Self {
        let whole = match i32::try_from(value.unscaled) {
            Ok(small) => Self::of(small.into()),
            Err(_) => {
                let high = value.unscaled as f64;
                Self { high, low: (value.unscaled - high as i128) as f64 }
            }
        };
        whole.times_ten_to(-value.scale)
    }

    /// Rounded to `scale` decimals, or to the digits that can be trusted.
    pub fn to_decimal(self, scale: i32) -> Short {
        if self.high == 0.0 {
            return Short { unscaled: 0, scale: 0 };
        }
        let scale = scale.min(TRUSTED_DIGITS - 1 - self.high.abs().log10().floor() as i32);
        let scaled = self.times_ten_to(scale);
        let whole = scaled.high.trunc();
        let rest = ((scaled.high - whole) + scaled.low).round();
        Short { unscaled: whole as i128 + i128::from(rest as i64), scale }
    }

    /// `exp(self) - 1`, for a magnitude below 0.4.
    #[inline(always)]
    fn exp_m1(self) -> Self {
        let steps = (self.high * STEPS).round_ties_even();
        let known = EXP_M1[(steps + MOST_STEPS as f64) as usize];
        let rest = Self::sum(self.high - steps / STEPS, self.low);
        // From the fourth power on, the terms are so small that one double has enough of their digits.
        let factors = &*INVERSE_FACTORIALS;
        let tail = factors[3..8].iter().rev().fold(0.0, |sum, factor| (sum + factor.high) * rest.high);
        let square = rest * rest;
        let from_cube = square * rest * factors[2].plus_smaller(Self::of(tail));
        let series = rest.plus_smaller(square.times_two_to(-1)).plus_smaller(from_cube);
        (known + series).plus_smaller(known * series)
    }

    fn slow_exp_m1(self) -> Self {
        let small = self.times_two_to(-HALVINGS);
        let series = INVERSE_FACTORIALS.iter().rev().fold(Self::of(0.0), |rest, factor| (rest + *factor) * small);
        (0..HALVINGS).fold(series, |half, _| half.times_two_to(1) + half * half)
    }

    /// For a magnitude below 600.
    pub fn exp(self) -> Self {
        fused(
            #[inline(always)]
            || {
                let doublings = (self.high * std::f64::consts::LOG2_E).round_ties_even();
                ONE.plus_smaller((self - LN_2 * Self::of(doublings)).exp_m1()).times_two_to(doublings as i32)
            },
        )
    }

    /// `ln(1 + self)`, for a magnitude below 0.25. One step of Newton's method doubles the digits of a double's answer.
    pub fn ln_1p(self) -> Self {
        let guess = Self::of(self.high.ln_1p());
        fused(
            #[inline(always)]
            || {
                let back = guess.exp_m1();
                guess + (self - back) / (back + ONE)
            },
        )
    }

    /// For a positive number. Near 1 it loses digits, which `ln_1p` keeps.
    pub fn ln(self) -> Self {
        let guess = Self::of(self.high.ln());
        let inverse = (-guess).exp();
        let product = fused(
            #[inline(always)]
            || self * inverse,
        );
        // It is so small that one double holds enough of it.
        let error = (product.high - 1.0) + product.low;
        Self::sum(guess.high, error - error * error / 2.0)
    }
}

impl Add for DoubleDouble {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let highs = Self::sum(self.high, other.high);
        let lows = Self::sum(self.low, other.low);
        let rough = Self::ordered_sum(highs.high, highs.low + lows.high);
        Self::ordered_sum(rough.high, rough.low + lows.low)
    }
}

impl Neg for DoubleDouble {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self { high: -self.high, low: -self.low }
    }
}

impl Sub for DoubleDouble {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self.add(-other)
    }
}

impl Mul for DoubleDouble {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let high = self.high * other.high;
        Self::ordered_sum(high, self.high.mul_add(other.high, -high) + (self.high * other.low + self.low * other.high))
    }
}

impl Div for DoubleDouble {
    type Output = Self;

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        let first = self.high / other.high;
        let taken = other * Self::of(first);
        Self::ordered_sum(first, ((self.high - taken.high) + (self.low - taken.low)) / other.high)
    }
}

#[cfg(test)]
mod tests {
    use super::DoubleDouble;

    #[test]
    fn the_table_keeps_the_trusted_digits() {
        for step in -4000..=4000 {
            let argument = DoubleDouble::of(f64::from(step)) / DoubleDouble::of(10_007.0);
            let (quick, slow) = (argument.exp_m1(), argument.slow_exp_m1());
            assert!((quick - slow).high.abs() <= slow.high.abs() * 1e-27, "{step}");
        }
    }
}
