//! The variances and deviations of integers and numerics, from their count and the exact sums of them and of their
//! squares. Those are plain sums, so they merge across workers and rollups, and slide with a window's frame.

use arrow::datatypes::{Decimal256Type, i256};
use datafusion::logical_expr::{lit, when};
use num_bigint::Sign;
use tarn_common::Result;

use super::aggregates::{Modifiers, count, total};
use super::arithmetic::{self, Operation, exact};
use super::decimal::{Decimal, compute, unscaled_values};
use super::function::{Failure, Identity, Properties, SquareTerm};
use super::kernel::call;
use super::numeric::{
    AVERAGE_DIGITS, MAX_DIGITS, WIDEST_DIGITS, divide, fitted, multiply, multiply_wide, pow10, wide_pow10,
};
use super::{Context, Numeric, SqlType, Typed};

/// The squares of values with this many digits can be summed in 128 bits.
const SMALL_DIGITS: u8 = 15;
/// The square of a wide value is too long for 256 bits, so its last this many digits are taken apart from the rest.
const LOW_DIGITS: u8 = 30;
/// An unscaled square, or one term of it.
const TERM: Numeric = Numeric::exact(WIDEST_DIGITS, 0);

#[derive(Clone, Copy)]
pub(crate) struct Spread {
    is_sample: bool,
    is_deviation: bool,
}

/// The terms of `value` squared. Each one's unit is 10^[`LOW_DIGITS`] times that of the one before.
fn square_terms(context: &Context, value: Typed, ty: Numeric) -> Result<Vec<Typed>> {
    if ty.precision <= SMALL_DIGITS {
        return Ok(vec![arithmetic::apply(context, Operation::Multiply, value.clone(), value)?]);
    }
    let term = |term: SquareTerm, of: fn(i256) -> Option<i256>| {
        let function = Identity::Square(term).with(Properties::STRICT.failing(Failure::Overflow));
        call(function, SqlType::Numeric(TERM), [value.clone()], move |a| {
            let values = unscaled_values(&a.array(0)?);
            a.build::<Decimal256Type>(|row| {
                of(values[row]).filter(|own| TERM.holds_wide(*own)).ok_or_else(|| ty.overflow())
            })
        })
    };
    if !ty.is_wide() {
        return Ok(vec![term(SquareTerm::Whole, |value| value.checked_mul(value))]);
    }
    Ok(vec![
        term(SquareTerm::Low, |value| (value % wide_pow10(LOW_DIGITS)).checked_pow(2)),
        term(SquareTerm::Middle, |value| {
            (value / wide_pow10(LOW_DIGITS)).checked_mul(value % wide_pow10(LOW_DIGITS) * i256::from_i128(2))
        }),
        term(SquareTerm::High, |value| (value / wide_pow10(LOW_DIGITS)).checked_pow(2)),
    ])
}

impl Spread {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let (is_sample, is_deviation) = match name {
            "variance" | "var_samp" => (true, false),
            "var_pop" => (false, false),
            "stddev" | "stddev_samp" => (true, true),
            "stddev_pop" => (false, true),
            _ => return None,
        };
        Some(Self { is_sample, is_deviation })
    }

    /// `sums` has the count, the total, and the unscaled totals of [`square_terms`] of values with `scale` decimals.
    fn of_sums(self, sums: &[Decimal], scale: u8) -> Result<Decimal> {
        let (count, total) = (&sums[0], &sums[1]);
        let squares = sums[2..].iter().zip(0..).fold(Decimal::whole(0), |squares, (term, place)| {
            &squares + &Decimal { scale: 2 * i32::from(scale) - place * i32::from(LOW_DIGITS), ..term.clone() }
        });
        // Squares have twice the decimals of the value that has the most.
        let squares = squares.trimmed(2 * total.scale);
        let squares = squares.rounded(squares.scale + squares.scale % 2);
        let numerator = &(count * &squares) - &(total * total);
        if numerator.sign() != Sign::Plus {
            return Ok(Decimal::whole(0));
        }
        let variance = numerator.divide(&(count * &(count - &Decimal::whole(self.is_sample.into()))))?;
        Ok(if self.is_deviation { variance.square_root_at(variance.scale) } else { variance })
    }

    /// The same in machine integers, for values that all show `scale` decimals. `None` if those are not enough.
    fn of_short_sums(self, sums: [i256; 3], scale: u8) -> Option<(i256, u8)> {
        let [count, total, squares] = sums.map(i256::to_i128);
        let (count, total) = count.zip(total)?;
        let numerator = multiply(count, squares?)?.checked_sub(multiply(total, total)?)?;
        if numerator <= 0 {
            return Some((i256::ZERO, 0));
        }
        let pairs = multiply(count, count - i128::from(self.is_sample))?;
        (numerator.max(pairs) < pow10(MAX_DIGITS) && 2 * scale <= MAX_DIGITS).then_some(())?;
        let (variance, scale) = divide((numerator, 2 * scale), (pairs, 0))?;
        if !self.is_deviation {
            return Some((variance, scale));
        }
        let square = multiply_wide(variance, wide_pow10(scale))?.to_i128()?;
        let root = square.isqrt();
        // The square of a root and a half is a quarter above `root * root + root`.
        Some((i256::from_i128(root + i128::from(square - root * root > root)), scale))
    }

    pub(crate) fn aggregate(
        self,
        context: &Context,
        name: &str,
        value: &Typed,
        modifiers: &Modifiers,
    ) -> Result<Typed> {
        let (number, ty) = exact(context, value.clone())?;
        let rows = count(value.expr.clone(), modifiers);
        let enough = when(rows.expr.clone().gt(lit(i64::from(self.is_sample))), rows.expr).end()?;
        let rows = exact(context, Typed::new(enough, rows.ty))?;
        let sum = exact(context, total(context, value, modifiers)?)?;
        let shows_all_decimals = sum.1.scale == ty.scale && sum.1.shown() == ty.scale;
        let terms = square_terms(context, number, ty)?.into_iter();
        let terms = terms.map(|term| Ok((total(context, &term, modifiers)?, TERM))).collect::<Result<Vec<_>>>()?;
        let power = if self.is_deviation { 1 } else { 2 };
        let result = Numeric::approximate(power * ty.integer_digits() + 1, power * ty.scale + AVERAGE_DIGITS - 1);
        let function = Identity::opaque(name).with(Properties::STRICT.failing(Failure::Overflow));
        Ok(match terms.as_slice() {
            [low, middle, high] => {
                let operands = [rows, sum, low.clone(), middle.clone(), high.clone()];
                compute(function, result, operands, |_| None, move |sums| self.of_sums(&sums, ty.scale))
            }
            _ => compute(
                function,
                result,
                [rows, sum, terms[0].clone()],
                move |sums| fitted(self.of_short_sums(sums, ty.scale).filter(|_| shows_all_decimals)?, result),
                move |sums| self.of_sums(&sums, ty.scale),
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machine_integers_give_the_exact_way_s_digits() {
        let values = [0, 1, -3, 7, 999, 10_000, -123_457, 31_622_777, 99_999_999_999];
        let mut quick = 0;
        for (name, scale) in
            ["var_samp", "var_pop", "stddev", "stddev_pop"].into_iter().flat_map(|own| [(own, 0), (own, 2)])
        {
            let spread = Spread::named(name).expect("it is a spread");
            for (first, last) in
                (0..values.len()).flat_map(|first| (first + 1..values.len()).map(move |last| (first, last)))
            {
                let own = &values[first..=last];
                let sums = [own.len() as i128, own.iter().sum(), own.iter().map(|value| value * value).sum()];
                let Some((value, decimals)) = spread.of_short_sums(sums.map(i256::from_i128), scale) else { continue };
                let mut exact = sums.map(Decimal::whole);
                exact[1].scale = scale.into();
                let exact = spread.of_sums(&exact, scale).expect("there are two values");
                assert_eq!(
                    (value.to_string(), i32::from(decimals)),
                    (exact.unscaled.to_string(), exact.scale),
                    "{own:?}"
                );
                quick += 1;
            }
        }
        assert!(quick > 200, "only {quick} took the quick way");
    }
}
