//! `numeric`: the type that each operation's result gets, and arithmetic on unscaled values.
//!
//! A type has one scale. Tables hold 38 digits, and so do results wherever that is enough. Other results are *wide*,
//! with up to 76. No digit is lost silently: a value is rounded only to a scale that was declared, or where it keeps
//! 16 significant digits. Anything else is an error. Rounding is half away from zero.

use std::sync::LazyLock;

use arrow::datatypes::i256;
use tarn_common::{Error, Result, SqlState};
use tarn_vector::kernels::{self, Kernels};

use super::Numeric;

pub const MAX_DIGITS: u8 = 38;
pub const WIDEST_DIGITS: u8 = 76;
/// What PostgreSQL keeps of a quotient, and so the least that a rounded value must keep.
pub const SIGNIFICANT_DIGITS: u8 = 16;
/// The decimals that an average needs beyond its values': those digits, of a total spread over ten million rows.
pub const AVERAGE_DIGITS: u8 = SIGNIFICANT_DIGITS + 7;
/// The scale of bare `numeric`.
const WORKING_SCALE: u8 = 18;
/// The scale that a wide value of unknown size is stored with: 16 digits of anything from 1e-7 to 1e16.
const STORED_SCALE: u8 = 22;
/// The scale of a new column of integers of unknown size, such as sums, which may well pass 20 digits.
const SCALE_OF_INTEGERS: u8 = 8;
/// The finest scale that a quotient gets in 38 digits.
const QUOTIENT_SCALE: u8 = 32;
/// An exact product stays in 38 digits with this scale, even when that leaves few integer digits.
const EXACT_SCALE: u8 = 24;

const POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

pub const fn pow10(exponent: u8) -> i128 {
    POWERS[exponent as usize]
}

static WIDE_POWERS: [i256; WIDEST_DIGITS as usize + 1] = {
    let mut powers = [i256::ONE; WIDEST_DIGITS as usize + 1];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1].wrapping_mul(i256::from_i128(10));
        exponent += 1;
    }
    powers
};

pub fn wide_pow10(exponent: u8) -> i256 {
    WIDE_POWERS[usize::from(exponent)]
}

#[inline]
pub fn digits(value: i128) -> u8 {
    let magnitude = value.unsigned_abs() | 1;
    // 1233 / 4096 is just below the logarithm of 2. `ilog10` would divide.
    let at_least = (((magnitude.ilog2() + 1) * 1233) >> 12) as u8;
    at_least + u8::from(magnitude >= pow10(at_least) as u128)
}

impl Numeric {
    pub const BARE: Self = Self::unpadded(MAX_DIGITS, WORKING_SCALE);
    /// For a computed value of unknown size.
    pub const ANY: Self = Self::unpadded(WIDEST_DIGITS, MAX_DIGITS).computed();

    pub const fn exact(precision: u8, scale: u8) -> Self {
        Self { precision, scale, padded: true, least_shown: 0, is_declared: true }
    }

    pub const fn unpadded(precision: u8, scale: u8) -> Self {
        Self { padded: false, ..Self::exact(precision, scale) }
    }

    /// The same type, which nobody asked for.
    pub const fn computed(self) -> Self {
        Self { is_declared: false, ..self }
    }

    pub fn integer_digits(self) -> u8 {
        self.precision - self.scale
    }

    pub fn is_wide(self) -> bool {
        self.precision > MAX_DIGITS
    }

    /// The decimals that every value prints with.
    pub fn shown(self) -> u8 {
        if self.padded { self.scale } else { self.least_shown }
    }

    pub fn showing(self, decimals: u8) -> Self {
        Self { least_shown: decimals.min(self.scale), ..self }
    }

    /// In 38 digits. It keeps its scale, and overflows at run time if it must.
    pub fn narrow(integer_digits: u8, scale: u8, padded: bool) -> Self {
        let precision = integer_digits.saturating_add(scale).clamp(1, MAX_DIGITS);
        Self { padded, ..Self::exact(precision, scale) }.computed()
    }

    /// As wide as it must be. Past 76 digits, each side of the point gives up what it has beyond 38.
    pub fn holding(integer_digits: u8, scale: u8, padded: bool) -> Self {
        let scale = scale.min(WIDEST_DIGITS.saturating_sub(integer_digits).max(MAX_DIGITS));
        let precision = integer_digits.saturating_add(scale).clamp(1, WIDEST_DIGITS);
        Self { padded, ..Self::exact(precision, scale) }.computed()
    }

    /// For an exact result of the two. It stays in 38 digits, which is quicker, up to the scale that overflow is rare at.
    fn with(self, other: Self, integer_digits: u8, scale: u8) -> Self {
        let padded = self.padded && other.padded;
        let finest = if padded { EXACT_SCALE.max(self.scale).max(other.scale) } else { WORKING_SCALE };
        let stays_narrow = !self.is_wide() && !other.is_wide() && scale <= finest;
        (if stays_narrow { Self::narrow } else { Self::holding })(integer_digits, scale, padded)
    }

    /// Holds the values of both.
    pub fn common(self, other: Self) -> Self {
        if self == other {
            return Self { is_declared: self.is_declared && other.is_declared, ..self };
        }
        let integer_digits = self.integer_digits().max(other.integer_digits());
        let scale = self.scale.max(other.scale);
        let both = match self.precision < MAX_DIGITS && other.precision < MAX_DIGITS {
            true => Self::holding(integer_digits, scale, self.padded && other.padded),
            false => self.with(other, integer_digits, scale),
        };
        // Padding 1.5 to the scale of 2.25 would print digits that it does not have.
        let pads_alike = both.scale == scale && (self.scale == other.scale || self.scale.min(other.scale) == 0);
        Self { padded: both.padded && pads_alike, ..both }.showing(self.shown().min(other.shown()))
    }

    /// For a sum or a difference, which has a `carry` of 1, or a remainder.
    pub fn of_aligned(self, other: Self, carry: u8) -> Self {
        let integer_digits = self.integer_digits().max(other.integer_digits()) + carry;
        self.with(other, integer_digits, self.scale.max(other.scale)).showing(self.shown().max(other.shown()))
    }

    pub fn of_product(self, other: Self) -> Self {
        self.with(other, self.integer_digits() + other.integer_digits(), self.scale + other.scale)
            .showing(self.shown() + other.shown())
    }

    pub fn of_quotient(self, divisor: Self) -> Self {
        let needed = self.scale + divisor.integer_digits() + SIGNIFICANT_DIGITS;
        Self::approximate(self.integer_digits() + divisor.scale, needed)
    }

    /// For a rounded result, whose smallest values need this many decimals to keep 16 digits.
    pub fn approximate(integer_digits: u8, needed: u8) -> Self {
        match MAX_DIGITS.saturating_sub(integer_digits).min(QUOTIENT_SCALE) {
            scale if scale >= needed => Self::narrow(integer_digits, scale, false),
            // PostgreSQL counts digits in fours, so it may keep a few more.
            _ => Self::holding(integer_digits, needed + 4, false),
        }
    }

    /// For the total of many values.
    pub fn of_total(self) -> Self {
        // A quotient's many decimals would leave no room in 38 digits.
        let is_cramped = !self.padded && self.scale > WORKING_SCALE && self.precision + 12 > MAX_DIGITS;
        Self { precision: if self.is_wide() || is_cramped { WIDEST_DIGITS } else { MAX_DIGITS }, ..self }
    }

    /// The type that a table or a file holds these values in.
    pub fn narrowed(self) -> Self {
        if !self.is_wide() {
            return self;
        }
        // Room for a bigint is worth keeping. More than that is only what the types cannot rule out.
        let scale = if self.integer_digits() <= 19 { MAX_DIGITS - self.integer_digits() } else { STORED_SCALE };
        Self::unpadded(MAX_DIGITS, scale.min(self.scale)).showing(self.shown()).computed()
    }

    /// As [`Self::narrowed`], for unscaled magnitudes from `least` to `most`. It leaves as much room below as above.
    pub fn narrowed_for(self, least: i256, most: i256) -> Self {
        let scale_with = |kept: u8, value: i256| {
            (self.scale + kept).saturating_sub(WIDE_POWERS.partition_point(|power| *power <= value) as u8)
        };
        let finest = scale_with(MAX_DIGITS, most).min(MAX_DIGITS).min(self.scale);
        let scale = scale_with(SIGNIFICANT_DIGITS, least).midpoint(finest).min(finest);
        Self::unpadded(MAX_DIGITS, scale).showing(self.shown())
    }

    /// The type of a new table's column of these values. Unless it was declared, later values must not be rounded to it.
    pub fn of_new_column(self) -> Self {
        let own = self.narrowed();
        if own.is_declared {
            return own;
        }
        let room = match (own.precision, own.scale) {
            (..MAX_DIGITS, _) => MAX_DIGITS - own.integer_digits(),
            (_, 0) => SCALE_OF_INTEGERS,
            _ => WORKING_SCALE,
        };
        Self::unpadded(MAX_DIGITS, room.min(WORKING_SCALE).max(own.scale)).showing(own.shown())
    }

    /// For a type that is not wide.
    pub fn holds(self, value: i128) -> bool {
        value.unsigned_abs() < pow10(self.precision) as u128
    }

    #[inline]
    pub fn holds_wide(self, value: i256) -> bool {
        match value.to_i128() {
            Some(narrow) => self.is_wide() || self.holds(narrow),
            None => value.checked_abs().is_some_and(|magnitude| magnitude < wide_pow10(self.precision)),
        }
    }

    pub fn checked(self, value: Option<i128>) -> Result<i128> {
        value.filter(|value| self.holds(*value)).ok_or_else(|| self.overflow())
    }

    pub fn checked_wide(self, value: Option<i256>) -> Result<i256> {
        value.filter(|value| self.holds_wide(*value)).ok_or_else(|| self.overflow())
    }

    /// Whether a rounded value has kept enough digits.
    pub fn is_precise(unscaled: i256) -> bool {
        unscaled.wrapping_abs() >= wide_pow10(SIGNIFICANT_DIGITS - 1)
    }

    /// A value that lost digits in a cast to this type. Only a declared scale asks for that. Bare `numeric` promises
    /// every digit of a number that was exact, and enough of one that was rounded already.
    pub(crate) fn checked_rounded(self, value: i256, was_exact: bool) -> Result<i256> {
        let is_enough = Self::is_precise(value) && !(was_exact && self.scale <= WORKING_SCALE);
        if self.padded || is_enough { self.checked_wide(Some(value)) } else { Err(self.too_many_decimals()) }
    }

    #[cold]
    pub fn too_many_decimals(self) -> Error {
        let scale = self.scale;
        let hint = match self.is_wide() {
            true => "Compute it in double precision.".into(),
            false => {
                format!("Round it with round(x::numeric, {scale}), declare a larger scale, or use double precision.")
            }
        };
        SqlState::OUT_OF_RANGE
            .error(format!("this numeric holds {scale} digits after the point, and a value needs more"))
            .with_hint(hint)
    }

    #[cold]
    pub fn overflow(self) -> Error {
        let hint = format!(
            "At precision {} and scale {}, a value must be below 10^{}.",
            self.precision,
            self.scale,
            self.integer_digits()
        );
        SqlState::OUT_OF_RANGE.error("numeric field overflow").with_hint(hint)
    }
}

#[cold]
pub fn division_by_zero() -> Error {
    SqlState::DIVISION_BY_ZERO.error("division by zero")
}

#[inline]
pub fn divide_rounding(numerator: i128, denominator: i128) -> i128 {
    let (quotient, remainder) = divide_unsigned(numerator.unsigned_abs(), denominator.unsigned_abs());
    let rounds_away = remainder >= denominator.unsigned_abs() - remainder;
    let magnitude = (quotient + u128::from(rounds_away)) as i128;
    if (numerator < 0) == (denominator < 0) { magnitude } else { magnitude.wrapping_neg() }
}

#[derive(Clone, Copy)]
pub enum Rounding {
    Nearest,
    TowardZero,
    Down,
    Up,
}

impl Rounding {
    /// What is added to a value that is not negative, and to one that is, before its quotient is cut off.
    fn nudges(self, divisor: i128) -> (i128, i128) {
        match self {
            Self::Nearest => (divisor / 2, -(divisor / 2)),
            Self::TowardZero => (0, 0),
            Self::Down => (0, 1 - divisor),
            Self::Up => (divisor - 1, 0),
        }
    }

    /// As [`Self::divide`], of `values` of at most 38 digits by a positive `divisor` of fewer.
    pub(crate) fn divide_narrow(self, values: &[i128], divisor: i128) -> Vec<i128> {
        let (above, below) = self.nudges(divisor);
        values.iter().map(|value| value.wrapping_add(if *value < 0 { below } else { above }) / divisor).collect()
    }

    /// The same, for numbers that are all below half of [`kernels::QUOTIENT_LIMIT`].
    pub(crate) fn divide_all(self, values: &[i64], divisor: i64) -> Vec<i64> {
        let (above, below) = self.nudges(divisor.into());
        let (above, below) = (above as i64, below as i64);
        Kernels::best().run(
            #[inline(always)]
            || kernels::map(values, |value| kernels::quotient(value + if value < 0 { below } else { above }, divisor)),
        )
    }

    /// The quotient by a `divisor` that is not zero, and whether nothing was left over.
    pub fn divide(self, value: i256, divisor: i256) -> (i256, bool) {
        let quotient = match value.to_i128().zip(divisor.to_i128()).and_then(|(value, by)| value.checked_div(by)) {
            Some(narrow) => i256::from_i128(narrow),
            None => value.wrapping_div(divisor),
        };
        let remainder = value.wrapping_sub(quotient.wrapping_mul(divisor)).wrapping_abs();
        let is_exact = remainder == i256::ZERO;
        let is_negative = value.is_negative() != divisor.is_negative();
        let rounds_away = match self {
            Self::Nearest => remainder >= divisor.wrapping_abs().wrapping_sub(remainder),
            Self::TowardZero => false,
            Self::Down => is_negative && !is_exact,
            Self::Up => !is_negative && !is_exact,
        };
        let step = if is_negative { -i128::from(rounds_away) } else { rounds_away.into() };
        (quotient.wrapping_add(i256::from_i128(step)), is_exact)
    }
}

/// Casts between types of any width.
pub fn convert(value: i256, from: Numeric, to: Numeric) -> Result<i256> {
    if to.scale >= from.scale {
        return to.checked_wide(multiply_wide(value, wide_pow10(to.scale - from.scale)));
    }
    match Rounding::Nearest.divide(value, wide_pow10(from.scale - to.scale)) {
        (exact, true) => to.checked_wide(Some(exact)),
        (rounded, false) => to.checked_rounded(rounded, from.padded),
    }
}

pub fn rescale(value: i128, from: u8, to: u8) -> Option<i128> {
    if to >= from { value.checked_mul(pow10(to - from)) } else { Some(divide_rounding(value, pow10(from - to))) }
}

#[inline]
pub fn multiply(left: i128, right: i128) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(i128::from(left) * i128::from(right)),
        _ => left.checked_mul(right),
    }
}

/// The whole product.
#[inline(always)]
pub fn widening_multiply(left: i128, right: i128) -> i256 {
    let (low, high) = (left as u128).carrying_mul(right as u128, 0);
    // As unsigned, a negative factor is 2^128 too large.
    let excess = ((left >> 127) & right).wrapping_add((right >> 127) & left);
    i256::from_parts(low, (high as i128).wrapping_sub(excess))
}

#[inline(always)]
pub fn multiply_wide(left: i256, right: i256) -> Option<i256> {
    match (left.to_i128(), right.to_i128()) {
        (Some(left), Some(right)) => Some(widening_multiply(left, right)),
        _ => left.checked_mul(right),
    }
}

/// For 1, 2, 4 and so on up to 32 zeros: the inverse of that power of 5 modulo 2^128, and the largest quotient by it.
const FIVES: [(u128, u128); 6] = {
    let mut all = [(0, 0); 6];
    let mut inverse: u128 = 0xcccc_cccc_cccc_cccc_cccc_cccc_cccc_cccd;
    let mut at = 0;
    while at < all.len() {
        all[at] = (inverse, u128::MAX / 5_u128.pow(1 << at));
        inverse = inverse.wrapping_mul(inverse);
        at += 1;
    }
    all
};

/// The unscaled value and the scale that PostgreSQL would hold, which has no more trailing zeros than are shown.
///
/// A product with an odd number's inverse is small only if that number divides, and is then the quotient (Granlund and
/// Montgomery, *Division by Invariant Integers using Multiplication*, 1994).
#[inline]
pub fn trimmed(value: i128, ty: Numeric) -> (i128, u8) {
    // Each trailing zero is also a trailing zero bit.
    let most = (ty.scale - ty.shown()).min(value.trailing_zeros() as u8).min(MAX_DIGITS);
    if most == 0 {
        return (value, ty.scale);
    }
    let mut magnitude = value.unsigned_abs();
    let mut dropped = 0;
    for (at, (inverse, largest)) in FIVES.iter().enumerate().rev() {
        let zeros = 1 << at;
        if dropped + zeros <= most && magnitude.wrapping_mul(*inverse) <= *largest {
            magnitude = magnitude.wrapping_mul(*inverse) >> zeros;
            dropped += zeros;
        }
    }
    (magnitude as i128 * value.signum(), ty.scale - dropped)
}

/// The quotient and the remainder. The processor has an instruction for 64 bits.
#[inline(always)]
fn divide_unsigned(numerator: u128, denominator: u128) -> (u128, u128) {
    let quotient = match (u64::try_from(numerator), u64::try_from(denominator)) {
        (Ok(numerator), Ok(denominator)) => (numerator / denominator).into(),
        _ => numerator / denominator,
    };
    (quotient, numerator - quotient * denominator)
}

/// The position and value of the leading digit in base 10,000.
#[inline]
pub fn leading_group(value: i128, scale: u8) -> (i32, i128) {
    if value == 0 {
        return (0, 0);
    }
    let weight = (i32::from(digits(value)) - 1 - i32::from(scale)).div_euclid(4);
    let shift = i32::from(scale) + 4 * weight;
    // Both steps are always taken, because a branch on the shift is seldom foreseen.
    let scaled = value.unsigned_abs() * pow10((-shift).max(0) as u8) as u128;
    (weight, divide_unsigned(scaled, pow10(shift.max(0) as u8) as u128).0 as i128)
}

/// The decimals that give a quotient about 16 digits, by PostgreSQL's estimate from each operand's leading group.
#[inline(always)]
pub fn quotient_scale<T: Ord>((left_weight, left_first): (i32, T), (right_weight, right_first): (i32, T)) -> i32 {
    i32::from(SIGNIFICANT_DIGITS) - 4 * (left_weight - right_weight - i32::from(left_first <= right_first))
}

/// The quick way to divide values of at most 38 digits and decimals, rounding where PostgreSQL does. Gives the unscaled
/// quotient and its scale, or `None` if this way is not enough.
#[inline(always)]
pub fn divide((left, left_scale): (i128, u8), (right, right_scale): (i128, u8)) -> Option<(i256, u8)> {
    if right == 0 {
        return None;
    }
    let wanted = quotient_scale(leading_group(left, left_scale), leading_group(right, right_scale));
    let scale =
        u8::try_from(wanted.max(left_scale.max(right_scale).into())).ok().filter(|own| *own <= WIDEST_DIGITS)?;
    let shift = scale - left_scale + right_scale;
    if digits(left) + shift > MAX_DIGITS {
        let numerator = multiply_wide(i256::from_i128(left), *WIDE_POWERS.get(usize::from(shift))?)?;
        return Some((Rounding::Nearest.divide(numerator, i256::from_i128(right)).0, scale));
    }
    let denominator = right.unsigned_abs();
    let (quotient, remainder) = divide_unsigned(left.unsigned_abs() * pow10(shift) as u128, denominator);
    let rounded = (quotient + u128::from(remainder >= denominator - remainder)) as i128;
    Some((i256::from_i128(if (left < 0) == (right < 0) { rounded } else { -rounded }), scale))
}

/// As [`FIVES`], modulo 2^256.
static WIDE_FIVES: LazyLock<[(i256, i256); 6]> = LazyLock::new(|| {
    let inverse = i256::from_parts(FIVES[0].0, (FIVES[0].0 - 1) as i128);
    std::array::from_fn(|at| (inverse.wrapping_pow(1 << at), i256::MAX / i256::from_i128(5).wrapping_pow(1 << at)))
});

/// As [`trimmed`], in 256 bits.
fn trimmed_wide(value: i256, ty: Numeric) -> (i256, u8) {
    let most = (ty.scale - ty.shown()).min(value.trailing_zeros().min(WIDEST_DIGITS.into()) as u8);
    let mut magnitude = value.wrapping_abs();
    let mut dropped = 0;
    for (at, (inverse, largest)) in WIDE_FIVES.iter().enumerate().rev() {
        let zeros = 1 << at;
        while dropped + zeros <= most
            && let quotient = magnitude.wrapping_mul(*inverse)
            && (i256::ZERO..=*largest).contains(&quotient)
        {
            magnitude = quotient >> zeros;
            dropped += zeros;
        }
    }
    (if value.is_negative() { magnitude.wrapping_neg() } else { magnitude }, ty.scale - dropped)
}

/// As [`trimmed`], for a value of any type. `None` if it then has more than 38 digits or decimals.
#[inline(always)]
pub fn shortened(value: i256, ty: Numeric) -> Option<(i128, u8)> {
    let as_short = |value: i256, scale: u8| {
        value.to_i128().filter(|value| !ty.is_wide() || scale <= MAX_DIGITS && digits(*value) <= MAX_DIGITS)
    };
    as_short(value, ty.scale).map(|value| trimmed(value, ty)).or_else(|| {
        let (value, scale) = trimmed_wide(value, ty);
        Some((as_short(value, scale)?, scale))
    })
}

/// The unscaled value in `ty`, as `Decimal::fitted` gives it. `None` where that fails.
#[inline(always)]
pub fn fitted((value, scale): (i256, u8), ty: Numeric) -> Option<i256> {
    if scale <= ty.scale {
        return multiply_wide(value, wide_pow10(ty.scale - scale));
    }
    let (rounded, is_exact) = Rounding::Nearest.divide(value, wide_pow10(scale - ty.scale));
    (is_exact || !ty.padded && Numeric::is_precise(rounded)).then_some(rounded)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> impl Iterator<Item = i128> + Clone {
        let magnitudes =
            POWERS.iter().flat_map(|power| [power - 1, *power, power + 1, power / 4, power / 8 * 5, power / 7]);
        magnitudes.flat_map(|magnitude| [magnitude, -magnitude])
    }

    #[test]
    fn the_ways_without_a_division_agree_with_the_plain_ones() {
        for value in samples() {
            let text = value.unsigned_abs().to_string();
            assert_eq!(usize::from(digits(value)), text.len(), "{value}");
            for (scale, shown) in [(38, 0), (18, 0), (18, 2), (3, 3)] {
                let zeros = (0..=scale - shown).rfind(|zeros| value % pow10(*zeros) == 0).expect("1 divides");
                let ty = Numeric::unpadded(MAX_DIGITS, scale).showing(shown);
                assert_eq!(trimmed(value, ty), (value / pow10(zeros), scale - zeros), "{value}");
            }
            for (zeros, scale, shown) in [(38, 76, 0), (30, 40, 0), (20, 40, 25), (0, 50, 0)] {
                let wide = widening_multiply(value, pow10(zeros));
                let most = (0..=scale - shown).rfind(|own| wide % wide_pow10(*own) == i256::ZERO).expect("1 divides");
                let ty = Numeric::unpadded(WIDEST_DIGITS, scale).showing(shown);
                assert_eq!(trimmed_wide(wide, ty), (wide / wide_pow10(most), scale - most), "{wide}");
            }
            for other in samples() {
                assert_eq!(widening_multiply(value, other), i256::from_i128(value) * i256::from_i128(other));
            }
        }
    }
}
