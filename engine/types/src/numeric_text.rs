//! Reads and writes the unscaled values of `numeric` as text, and by way of that as floats.

use arrow::datatypes::i256;
use tarn_common::{Error, Result};

use super::Numeric;
use super::double_double::POWERS_OF_TEN;
use super::numeric::{MAX_DIGITS, WIDEST_DIGITS, convert, pow10, wide_pow10};

/// A number as it was written: `digits` times ten to the power of minus `scale`.
pub struct Written {
    negative: bool,
    digits: Vec<u8>,
    scale: i64,
}

impl Written {
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix(['+', '-']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = || whole.bytes().chain(fraction.bytes());
        if all().count() == 0 || !all().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let digits = all().map(|byte| byte - b'0').skip_while(|digit| *digit == 0).collect();
        let scale = fraction.len() as i64 - i64::from(exponent.parse::<i32>().ok()?);
        Some(Self { negative: mantissa.starts_with('-'), digits, scale })
    }

    /// The narrowest type that holds the number exactly, if a table can have it.
    pub fn own_type(&self) -> Option<Numeric> {
        self.own_type_of_any_width().filter(|ty| !ty.is_wide())
    }

    pub fn own_type_of_any_width(&self) -> Option<Numeric> {
        let scale = self.scale.max(0);
        let precision = (self.digits.len() as i64 + scale - self.scale).max(scale).max(1);
        (precision <= WIDEST_DIGITS.into()).then(|| Numeric::exact(precision as u8, scale as u8).computed())
    }

    /// Whether the nearest double prints as this number again.
    pub fn fits_double(&self) -> bool {
        let significant = |digits: &[u8]| digits.iter().rposition(|digit| *digit != 0).map_or(0, |last| last + 1);
        let own = &self.digits[..significant(&self.digits)];
        own.len() <= 15 || {
            let text: String = own.iter().map(|digit| char::from(b'0' + digit)).collect();
            let nearest =
                format!("0.{text}e{}", self.digits.len() as i64 - self.scale).parse::<f64>().unwrap_or_default();
            Self::parse(&format!("{nearest:e}")).is_some_and(|shortest| shortest.digits == own)
        }
    }

    pub fn to_unscaled(&self, ty: Numeric) -> Result<i256> {
        let length = self.digits.len() as i64 + i64::from(ty.scale) - self.scale;
        if self.digits.is_empty() {
            return Ok(i256::ZERO);
        }
        if length > ty.precision.into() {
            return Err(ty.overflow());
        }
        let length = usize::try_from(length).ok();
        let (kept, dropped) = self.digits.split_at(length.unwrap_or(0).min(self.digits.len()));
        let leading = kept.chunks(18).fold(i256::ZERO, |above, digits| {
            let own = digits.iter().fold(0, |value, digit| value * 10 + i64::from(*digit));
            above * wide_pow10(digits.len() as u8) + i256::from(own)
        });
        let rounds_away = length.is_some() && dropped.first().is_some_and(|digit| *digit >= 5);
        let zeros = length.unwrap_or(0) - kept.len();
        let magnitude = leading * wide_pow10(zeros as u8) + i256::from_i128(rounds_away.into());
        let value = if self.negative { -magnitude } else { magnitude };
        match dropped.iter().all(|digit| *digit == 0) {
            true => Ok(value),
            false => ty.checked_rounded(value, true),
        }
    }
}

/// The quick way to read a short number that needs no rounding. `None` for any other.
pub fn plain_unscaled(text: &str, ty: Numeric) -> Option<i128> {
    let digits = Some(text.strip_prefix('-').unwrap_or(text))
        .filter(|digits| digits.len() <= 18 && !["", "."].contains(digits))?;
    let (mut magnitude, mut scale) = (0_i64, None);
    for (at, byte) in digits.bytes().enumerate() {
        match byte {
            b'0'..=b'9' => magnitude = magnitude * 10 + i64::from(byte - b'0'),
            b'.' if scale.is_none() => scale = Some((digits.len() - at - 1) as u8),
            _ => return None,
        }
    }
    let unit = i64::try_from(pow10(ty.scale.checked_sub(scale.unwrap_or(0))?)).ok()?;
    Some(i128::from(if digits.len() < text.len() { -magnitude } else { magnitude }) * i128::from(unit))
        .filter(|value| ty.holds(*value))
}

pub fn write(value: i128, ty: Numeric, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(value.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(value.unsigned_abs()),
    };
    write_digits(value < 0, digits, ty, out);
}

pub fn write_wide(value: i256, ty: Numeric, out: &mut Vec<u8>) {
    match value.to_i128() {
        Some(narrow) => write(narrow, ty, out),
        None => write_digits(value.is_negative(), &value.wrapping_abs().to_string(), ty, out),
    }
}

#[inline]
fn write_digits(is_negative: bool, digits: &str, ty: Numeric, out: &mut Vec<u8>) {
    let scale = usize::from(ty.scale);
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    if is_negative {
        out.push(b'-');
    }
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    let zeros = scale - fraction.len();
    let shown = if ty.padded {
        scale
    } else {
        fraction.iter().rposition(|digit| *digit != b'0').map_or(0, |last| zeros + last + 1).max(ty.shown().into())
    };
    if shown > 0 {
        out.push(b'.');
        out.extend(std::iter::repeat_n(b'0', zeros.min(shown)));
        out.extend_from_slice(&fraction[..shown.saturating_sub(zeros)]);
    }
}

/// The nearest float.
#[inline]
pub fn to_float(value: i128, scale: u8) -> f64 {
    // Both operands are exact, so the one rounding is the division's.
    match POWERS_OF_TEN.get(usize::from(scale)) {
        Some(unit) if value.unsigned_abs() < 1 << 53 => value as i64 as f64 / unit,
        _ => float_by_text(i256::from_i128(value), scale),
    }
}

fn float_by_text(value: i256, scale: u8) -> f64 {
    let text = value.to_i128().map_or_else(|| format!("{value}e-{scale}"), |narrow| format!("{narrow}e-{scale}"));
    text.parse().unwrap_or(f64::NAN)
}

pub fn wide_to_float(value: i256, scale: u8) -> f64 {
    value.to_i128().map_or_else(|| float_by_text(value, scale), |own| to_float(own, scale))
}

/// Keeps `significant` digits, as PostgreSQL keeps 15 of a double and 6 of a real.
#[inline]
pub fn from_float(value: f64, significant: usize, ty: Numeric) -> Result<i256> {
    if let Some(rounded) = rounded_at_once(value, significant, ty) {
        return Ok(i256::from_i128(rounded));
    }
    match leading_digits(value, significant) {
        Some((digits, scale)) => convert(digits.into(), Numeric::exact(MAX_DIGITS, scale), ty),
        None => from_float_by_text(value, significant, ty),
    }
}

fn from_float_by_text(value: f64, significant: usize, ty: Numeric) -> Result<i256> {
    Written::parse(&format!("{value:.*e}", significant - 1)).ok_or_else(not_finite)?.to_unscaled(ty)
}

/// To a declared scale, where the value is too far from a half for the first rounding to matter.
#[inline]
fn rounded_at_once(value: f64, significant: usize, ty: Numeric) -> Option<i128> {
    let scaled = value.abs() * POWERS_OF_TEN.get(usize::from(ty.scale)).filter(|_| ty.padded)?;
    let whole = scaled as i64;
    let past_half = scaled - whole as f64 - 0.5;
    (scaled < POWERS_OF_TEN[significant - 1] && past_half.abs() * POWERS_OF_TEN[significant - 1] > scaled)
        .then_some(())?;
    let magnitude = i128::from(whole + i64::from(past_half > 0.0));
    ty.holds_wide(i256::from_i128(magnitude)).then_some(if value < 0.0 { -magnitude } else { magnitude })
}

/// The value's `significant` digits as an integer, and its scale. `None` at an exact half, and for a value that no
/// power of ten in a double brings to that size.
fn leading_digits(value: f64, significant: usize) -> Option<(i64, u8)> {
    let magnitude = value.abs();
    let scale = POWERS_OF_TEN.partition_point(|power| magnitude * power < POWERS_OF_TEN[significant - 1]);
    let power = *POWERS_OF_TEN.get(scale)?;
    let scaled = magnitude * power;
    (POWERS_OF_TEN[significant - 1] < scaled && scaled < POWERS_OF_TEN[significant]).then_some(())?;
    let whole = scaled as i64;
    let past_half = match scaled - whole as f64 - 0.5 {
        // The product may have been rounded to the half. This is its error.
        0.0 => magnitude.mul_add(power, -scaled),
        other => other,
    };
    let digits = whole + i64::from(past_half > 0.0);
    (past_half != 0.0).then_some((if value < 0.0 { -digits } else { digits }, scale as u8))
}

pub fn not_finite() -> Error {
    tarn_common::error::unsupported("NaN or infinity as a numeric").with_hint("Use double precision.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_float_becomes_the_numeric_that_its_text_would() {
        let types = [Numeric::exact(12, 2), Numeric::exact(3, 0), Numeric::exact(38, 20), Numeric::BARE, Numeric::ANY];
        let digits = (0..400_i64).flat_map(|n| [n, n * 10 + 5, n * 2_654_435_761_123, 999_999_999_999_999_800 + n]);
        for (digits, exponent) in digits.flat_map(|own| [-30, -18, -15, -9, -3, -1, 0, 4].map(|power| (own, power))) {
            let written: f64 = format!("{digits}e{exponent}").parse().unwrap();
            for value in [written, -written.next_up(), written.next_down(), f64::from(written as f32)] {
                for (ty, significant) in types.into_iter().flat_map(|ty| [(ty, 15), (ty, 6)]) {
                    let [quick, plain] = [from_float, from_float_by_text]
                        .map(|way| way(value, significant, ty).map_err(|error| error.to_string()));
                    assert_eq!(quick, plain, "{value:e} with {significant} digits as {ty:?}");
                }
            }
        }
    }
}
