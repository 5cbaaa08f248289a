//! Decimals of any length, as PostgreSQL's `numeric` holds them. A column has one scale and at most 76 digits, so a
//! kernel computes here whatever its machine integers cannot, and only then fits the result to its type.

use std::ops::{Add, Mul, Neg, Sub};

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{Decimal128Type, Decimal256Type, i256};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;
use num_bigint::{BigInt, Sign};
use tarn_common::Result;

use super::function::Function;
use super::kernel::{Arguments, call};
use super::numeric::{
    MAX_DIGITS, WIDEST_DIGITS, division_by_zero, multiply_wide, pow10, quotient_scale, shortened, wide_pow10,
};
use super::{Numeric, SqlType, Typed};

/// `unscaled` times ten to the power of minus `scale`. The scale is the one that PostgreSQL would print.
#[derive(Clone, Debug)]
pub struct Decimal {
    pub unscaled: BigInt,
    pub scale: i32,
}

/// A [`Decimal`] whose digits fit a machine integer, and so need no allocation.
#[derive(Clone, Copy)]
pub struct Short {
    pub unscaled: i128,
    pub scale: i32,
}

impl Short {
    pub fn new(value: i256, ty: Numeric) -> Option<Self> {
        let (unscaled, scale) = shortened(value, ty)?;
        Some(Self { unscaled, scale: scale.into() })
    }

    /// The unscaled value in `ty`, unless that would round it.
    pub fn padded_to(self, ty: Numeric) -> Option<i256> {
        let zeros = u8::try_from(i32::from(ty.scale) - self.scale).ok().filter(|zeros| *zeros <= WIDEST_DIGITS)?;
        multiply_wide(i256::from_i128(self.unscaled), wide_pow10(zeros))
    }
}

impl From<Short> for Decimal {
    fn from(Short { unscaled, scale }: Short) -> Self {
        Self { unscaled: unscaled.into(), scale }
    }
}

fn ten_to(exponent: i32) -> BigInt {
    match u8::try_from(exponent) {
        Ok(small @ ..=MAX_DIGITS) => pow10(small).into(),
        _ => BigInt::from(10).pow(exponent.unsigned_abs()),
    }
}

fn to_i256(value: &BigInt) -> Option<i256> {
    let own = value.to_signed_bytes_le();
    let mut bytes = [if value.sign() == Sign::Minus { 0xff } else { 0 }; 32];
    bytes.get_mut(..own.len())?.copy_from_slice(&own);
    Some(i256::from_le_bytes(bytes))
}

/// Rounded half away from zero, and whether nothing was left over.
fn divide_rounding(numerator: &BigInt, denominator: &BigInt) -> (BigInt, bool) {
    let quotient = numerator / denominator;
    let remainder = numerator % denominator;
    let step = match remainder.magnitude() * 2_u32 >= *denominator.magnitude() {
        true if numerator.sign() == denominator.sign() => 1,
        true => -1,
        false => 0,
    };
    (quotient + step, remainder.sign() == Sign::NoSign)
}

impl Decimal {
    pub fn whole(value: i128) -> Self {
        Self { unscaled: value.into(), scale: 0 }
    }

    pub fn new(value: i256, ty: Numeric) -> Self {
        let unscaled = value.to_i128().map_or_else(|| BigInt::from_signed_bytes_le(&value.to_le_bytes()), BigInt::from);
        Self { unscaled, scale: ty.scale.into() }.trimmed(ty.shown().into())
    }

    /// With this many digits. `None` for NaN and the infinities.
    pub fn from_float(value: f64, significant: usize) -> Option<Self> {
        let decimals = significant - 1;
        let text = format!("{value:.decimals$e}").replace('.', "");
        let (digits, exponent) = text.split_once('e')?;
        Some(Self { scale: decimals as i32 - exponent.parse::<i32>().ok()?, ..Self::whole(digits.parse().ok()?) })
    }

    pub fn sign(&self) -> Sign {
        self.unscaled.sign()
    }

    pub fn is_zero(&self) -> bool {
        self.sign() == Sign::NoSign
    }

    /// Without trailing zeros, down to `least` decimals.
    pub fn trimmed(mut self, least: i32) -> Self {
        for zeros in [32, 16, 8, 4, 2, 1] {
            while self.scale - zeros >= least && (&self.unscaled % ten_to(zeros)).sign() == Sign::NoSign {
                self.unscaled /= ten_to(zeros);
                self.scale -= zeros;
            }
        }
        self
    }

    /// How many digits `unscaled` has.
    pub fn digits(&self) -> i32 {
        let at_least = (self.unscaled.bits().saturating_sub(1) as f64 * std::f64::consts::LOG10_2) as i32 + 1;
        at_least + i32::from(self.unscaled.magnitude() >= ten_to(at_least).magnitude())
    }

    /// The power of ten of the leading digit.
    pub fn exponent(&self) -> i32 {
        if self.is_zero() { 0 } else { self.digits() - 1 - self.scale }
    }

    /// The unscaled value at another scale, and whether it is exact.
    pub fn at_scale(&self, scale: i32) -> (BigInt, bool) {
        match scale - self.scale {
            more @ 0.. => (&self.unscaled * ten_to(more), true),
            fewer => divide_rounding(&self.unscaled, &ten_to(-fewer)),
        }
    }

    pub fn rounded(&self, scale: i32) -> Self {
        Self { unscaled: self.at_scale(scale).0, scale }
    }

    /// The position and value of the leading digit in base 10,000.
    pub fn leading_group(&self) -> (i32, i128) {
        let weight = self.exponent().div_euclid(4);
        let first = match self.scale + 4 * weight {
            shift @ 0.. => &self.unscaled / ten_to(shift),
            shift => &self.unscaled * ten_to(-shift),
        };
        (weight, i128::try_from(first).map_or(0, i128::abs))
    }

    pub fn divide_at(&self, divisor: &Self, scale: i32) -> Result<Self> {
        if divisor.is_zero() {
            return Err(division_by_zero());
        }
        let shift = scale - self.scale + divisor.scale;
        let numerator = &self.unscaled * ten_to(shift.max(0));
        let denominator = &divisor.unscaled * ten_to((-shift).max(0));
        Ok(Self { unscaled: divide_rounding(&numerator, &denominator).0, scale })
    }

    /// Rounds where PostgreSQL does.
    pub fn divide(&self, divisor: &Self) -> Result<Self> {
        let scale = quotient_scale(self.leading_group(), divisor.leading_group());
        self.divide_at(divisor, scale.max(self.scale).max(divisor.scale).max(0))
    }

    pub fn remainder(&self, divisor: &Self) -> Result<Self> {
        if divisor.is_zero() {
            return Err(division_by_zero());
        }
        let scale = self.scale.max(divisor.scale);
        Ok(Self { unscaled: self.at_scale(scale).0 % divisor.at_scale(scale).0, scale })
    }

    /// Of a value that is not negative and has at most `scale` decimals.
    pub fn square_root_at(&self, scale: i32) -> Self {
        // With one more digit, cut off, the rounding is that of the true root.
        let (square, _) = self.at_scale(2 * (scale + 1));
        let root = u128::try_from(&square).map_or_else(|_| square.sqrt(), |small| small.isqrt().into());
        Self { unscaled: root, scale: scale + 1 }.rounded(scale)
    }

    /// Bytes of one length, in the order of the values. They must have at most 76 digits on either side of the point.
    pub fn sort_key(&self) -> Vec<u8> {
        let offset = BigInt::from(3) << 510;
        let shifted: BigInt = self.at_scale(WIDEST_DIGITS.into()).0 + offset;
        shifted.to_bytes_be().1
    }

    /// The unscaled value in `ty`. A padded type promises every digit.
    pub fn fitted(&self, ty: Numeric) -> Result<i256> {
        let (unscaled, is_exact) = self.at_scale(ty.scale.into());
        let unscaled = ty.checked_wide(to_i256(&unscaled))?;
        if is_exact || !ty.padded && Numeric::is_precise(unscaled) { Ok(unscaled) } else { Err(ty.too_many_decimals()) }
    }

    /// As a literal of the narrowest type that holds it, if one does.
    pub fn to_literal(&self, padded: bool) -> Option<Typed> {
        let own = if padded { self.clone() } else { self.clone().trimmed(0) };
        let scale = own.scale.max(0);
        let precision = (own.exponent() + 1).max(0) + scale;
        let precision = u8::try_from(precision.max(1)).ok().filter(|digits| *digits <= WIDEST_DIGITS)?;
        let ty = Numeric { padded, ..Numeric::exact(precision, scale as u8) }.computed();
        Some(literal(own.fitted(ty).ok()?, ty))
    }
}

impl Add for &Decimal {
    type Output = Decimal;

    fn add(self, other: Self) -> Decimal {
        let scale = self.scale.max(other.scale);
        Decimal { unscaled: self.at_scale(scale).0 + other.at_scale(scale).0, scale }
    }
}

impl Neg for &Decimal {
    type Output = Decimal;

    fn neg(self) -> Decimal {
        Decimal { unscaled: -&self.unscaled, scale: self.scale }
    }
}

impl Sub for &Decimal {
    type Output = Decimal;

    fn sub(self, other: Self) -> Decimal {
        self.add(&other.neg())
    }
}

impl Mul for &Decimal {
    type Output = Decimal;

    fn mul(self, other: Self) -> Decimal {
        Decimal { unscaled: &self.unscaled * &other.unscaled, scale: self.scale.saturating_add(other.scale) }
    }
}

fn literal(value: i256, ty: Numeric) -> Typed {
    let scalar = match ty.is_wide() {
        true => ScalarValue::Decimal256(Some(value), ty.precision, ty.scale as i8),
        false => ScalarValue::Decimal128(Some(value.as_i128()), ty.precision, ty.scale as i8),
    };
    Typed::new(lit(scalar), SqlType::Numeric(ty))
}

fn literal_value((value, ty): &(Typed, Numeric)) -> Option<Decimal> {
    let unscaled = match value.literal()? {
        ScalarValue::Decimal128(narrow, ..) => i256::from_i128((*narrow)?),
        ScalarValue::Decimal256(wide, ..) => (*wide)?,
        _ => return None,
    };
    Some(Decimal::new(unscaled, *ty))
}

/// The unscaled values of numerics of either width.
pub fn unscaled_values(array: &ArrayRef) -> Vec<i256> {
    match array.as_primitive_opt::<Decimal256Type>() {
        Some(wide) => wide.values().to_vec(),
        None => array.as_primitive::<Decimal128Type>().values().iter().copied().map(i256::from_i128).collect(),
    }
}

/// An argument's unscaled values, as they are held.
enum Operand {
    Narrow(ScalarBuffer<i128>),
    Wide(ScalarBuffer<i256>),
}

impl Operand {
    fn new(array: &ArrayRef) -> Self {
        match array.as_primitive_opt::<Decimal256Type>() {
            Some(wide) => Self::Wide(wide.values().clone()),
            None => Self::Narrow(array.as_primitive::<Decimal128Type>().values().clone()),
        }
    }

    #[inline(always)]
    fn get(&self, row: usize) -> i256 {
        match self {
            Self::Narrow(values) => i256::from_i128(values[row]),
            Self::Wide(values) => values[row],
        }
    }
}

/// Builds a kernel's result from values that `ty` holds.
pub fn build(a: &Arguments, ty: Numeric, mut value: impl FnMut(usize) -> Result<i256>) -> Result<ArrayRef> {
    match ty.is_wide() {
        true => a.build::<Decimal256Type>(value),
        false => a.build::<Decimal128Type>(
            #[inline(always)]
            |row| value(row).map(i256::as_i128),
        ),
    }
}

/// A function of numerics. `quick` gives the unscaled result where machine integers can, and `exact` gives any.
///
/// The result of constants gets a type of its own if `result` is wide, or does not hold it.
pub fn compute<const N: usize>(
    function: impl Into<Function>,
    result: Numeric,
    operands: [(Typed, Numeric); N],
    quick: impl Fn([i256; N]) -> Option<i256> + Send + Sync + 'static,
    exact: impl Fn([Decimal; N]) -> Result<Decimal> + Send + Sync + 'static,
) -> Typed {
    compute_in_bulk(function, result, operands, |_| Ok(None), quick, exact)
}

/// As [`compute`]. `bulk` is tried first, on all the rows at once.
pub fn compute_in_bulk<const N: usize>(
    function: impl Into<Function>,
    result: Numeric,
    operands: [(Typed, Numeric); N],
    bulk: impl Fn(&Arguments) -> Result<Option<ArrayRef>> + Send + Sync + 'static,
    quick: impl Fn([i256; N]) -> Option<i256> + Send + Sync + 'static,
    exact: impl Fn([Decimal; N]) -> Result<Decimal> + Send + Sync + 'static,
) -> Typed {
    let constants = operands.iter().map(literal_value).collect::<Option<Vec<_>>>();
    if let Some(Ok(value)) = constants.and_then(|all| all.try_into().ok()).map(&exact)
        && (result.is_wide() || value.fitted(result).is_err())
        && let Some(own) = value.to_literal(result.padded)
    {
        return own;
    }
    let types = operands.each_ref().map(|(_, ty)| *ty);
    call(function, SqlType::Numeric(result), operands.map(|(value, _)| value), move |a| {
        if let Some(all) = bulk(a)? {
            return Ok(all);
        }
        let columns = (0..N).map(|at| Ok(Operand::new(&a.array(at)?))).collect::<Result<Vec<_>>>()?;
        let slow: &dyn Fn(usize) -> Result<i256> =
            &|row| exact(std::array::from_fn(|at| Decimal::new(columns[at].get(row), types[at])))?.fitted(result);
        // A call would pass each 256-bit value through memory.
        build(
            a,
            result,
            #[inline(always)]
            |row| match quick(std::array::from_fn(|at| columns[at].get(row))) {
                Some(value) if result.holds_wide(value) => Ok(value),
                _ => slow(row),
            },
        )
    })
}
