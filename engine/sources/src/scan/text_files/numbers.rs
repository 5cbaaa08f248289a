//! The narrowest type that keeps every digit of a column of numbers.

use tarn_types::numeric::MAX_DIGITS;
use tarn_types::numeric_text::Written;
use tarn_types::{Numeric, SqlType};

/// A double keeps any number of this many digits.
pub(super) const SAFE_DIGITS: usize = 15;

/// What the numbers so far have shown.
#[derive(Clone, Debug, Default)]
pub struct Numbers {
    integer_digits: u8,
    scale: u8,
    /// Some number is no `bigint`.
    needs_more: bool,
    /// Some number is NaN, infinite or beyond 38 digits.
    needs_float: bool,
    /// Some number would not print the same as a double.
    is_long: bool,
    /// Some number is not even a double printed with digits to spare, as `%.17g` does.
    is_finer_than_double: bool,
}

fn significant_digits(text: &str) -> String {
    let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '+', '.'], "").trim_matches('0').to_owned()
}

fn is_printed_double(text: &str) -> bool {
    let digits = significant_digits(text);
    let printed = |value: f64| format!("{value:.*e}", digits.len() - 1);
    (1..=40).contains(&digits.len()) && text.parse().is_ok_and(|value| significant_digits(&printed(value)) == digits)
}

impl Numbers {
    /// False if `text` is no number that any type holds.
    pub fn observe(&mut self, text: &str) -> bool {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        if self.observe_short(unsigned.as_bytes()) {
            return true;
        }
        if ["NaN", "Infinity", "inf"].contains(&unsigned) {
            self.needs_more = true;
            self.needs_float = true;
            return true;
        }
        let Some(number) = Written::parse(text) else { return false };
        match number.own_type() {
            Some(exact) => {
                self.integer_digits = self.integer_digits.max(exact.integer_digits());
                self.scale = self.scale.max(exact.scale);
                // An integer past `bigint` stays an integer.
                self.is_long |= unsigned.bytes().all(|byte| byte.is_ascii_digit()) && text.parse::<i64>().is_err();
            }
            None if text.parse().is_ok_and(f64::is_normal) => self.needs_float = true,
            None => return false,
        }
        self.needs_more |= text.parse::<i64>().is_err();
        if !self.is_finer_than_double && !number.fits_double() {
            self.is_long = true;
            self.is_finer_than_double = !is_printed_double(text);
        }
        true
    }

    /// The quick way for most numbers. False for any other.
    fn observe_short(&mut self, unsigned: &[u8]) -> bool {
        let whole = unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let fraction = match &unsigned[whole..] {
            [] => 0,
            [b'.', digits @ ..] if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) => digits.len(),
            _ => return false,
        };
        if whole == 0 || whole + fraction > SAFE_DIGITS {
            return false;
        }
        self.integer_digits = self.integer_digits.max(whole as u8);
        self.scale = self.scale.max(fraction as u8);
        self.needs_more |= fraction > 0;
        true
    }

    /// The same numbers, if each point in them stood between thousands.
    pub fn without_points(&self) -> Self {
        Self { integer_digits: self.integer_digits.max(6), scale: 0, needs_more: self.is_long, ..self.clone() }
    }

    /// Text, if no type keeps them all.
    pub fn settle(&self) -> SqlType {
        if !self.needs_more {
            SqlType::Int8
        } else if self.is_long && !self.needs_float && self.integer_digits + self.scale <= MAX_DIGITS {
            SqlType::Numeric(Numeric::unpadded(MAX_DIGITS, self.scale))
        } else if self.is_finer_than_double {
            SqlType::Text
        } else {
            SqlType::Float8
        }
    }
}
