//! `to_char` of numbers.

use std::iter::{repeat, repeat_n};

use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState};

use super::number_pattern::{NumberTemplate, Symbol};
use super::words::{LONGEST_ROMAN, ordinal_suffix, to_roman};

/// The type decides how a number rounds, and how many of its digits are shown.
#[derive(Clone, Copy, Debug)]
pub enum Number<'a> {
    Int4(i32),
    Int8(i64),
    /// Plain decimal text, such as `-123.4500`.
    Numeric(&'a str),
    Float4(f32),
    Float8(f64),
}

/// A number rounded for a template.
struct Digits {
    is_negative: bool,
    /// Without a sign.
    text: String,
    /// Fewer than the template has, where a float runs out of precision.
    fraction: usize,
}

/// The first `count` digits, filled with zeros and rounded half up. A carry may add one.
fn rounded(digits: impl Iterator<Item = u8>, count: usize) -> String {
    let mut kept: Vec<u8> = digits.chain(repeat(b'0')).take(count + 1).collect();
    if kept.pop() >= Some(b'5') {
        let nines = kept.iter().rposition(|digit| *digit != b'9').map_or(0, |last| last + 1);
        kept[nines..].fill(b'0');
        match kept[..nines].last_mut() {
            Some(digit) => *digit += 1,
            None => kept.insert(0, b'1'),
        }
    }
    kept.into_iter().map(char::from).collect()
}

/// Puts the point before the last `fraction` digits, with one digit before it at least.
pub(super) fn with_point(digits: &str, fraction: usize) -> String {
    let digits = digits.trim_start_matches('0');
    let mut text: String = repeat_n('0', (fraction + 1).saturating_sub(digits.len())).chain(digits.chars()).collect();
    if fraction > 0 {
        text.insert(text.len() - fraction, '.');
    }
    text
}

fn whole_length(text: &str) -> usize {
    text.find('.').unwrap_or(text.len())
}

/// All the digits of plain decimal text, and how many come before the point.
fn decimal_digits(text: &str) -> Result<(impl Iterator<Item = u8> + Clone, usize)> {
    let magnitude = text.strip_prefix('-').unwrap_or(text);
    if !magnitude.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return Err(unsupported(format!("the numeric {text}")));
    }
    Ok((magnitude.bytes().filter(u8::is_ascii_digit), whole_length(magnitude)))
}

fn decimal(text: &str, shift: usize, fraction: usize) -> Result<Digits> {
    let (digits, whole) = decimal_digits(text)?;
    let digits = rounded(digits, whole + shift + fraction);
    let is_negative = text.starts_with('-') && digits.contains(|digit| digit != '0');
    Ok(Digits { is_negative, text: with_point(&digits, fraction), fraction })
}

fn float(value: f64, precision: usize, fraction: usize) -> Digits {
    let print = |fraction: usize| match value.is_infinite() {
        true => "Infinity".into(),
        false => format!("{:.fraction$}", value.abs()),
    };
    let fraction = fraction.min(precision.saturating_sub(print(0).len()));
    Digits { is_negative: value.is_sign_negative() && !value.is_nan(), text: print(fraction), fraction }
}

/// The signed mantissa, and the exponent.
fn decimal_scientific(text: &str, fraction: usize) -> Result<(String, i64)> {
    let (digits, whole) = decimal_digits(text)?;
    let zeros = digits.clone().position(|digit| digit != b'0');
    // PostgreSQL leaves a mantissa that rounds up to ten as it is.
    let mantissa = with_point(&rounded(digits.skip(zeros.unwrap_or(0)), fraction + 1), fraction);
    let sign = if text.starts_with('-') && zeros.is_some() { "-" } else { "" };
    Ok((format!("{sign}{mantissa}"), zeros.map_or(0, |zeros| whole as i64 - zeros as i64 - 1)))
}

fn float_scientific(value: f64, fraction: usize) -> Option<(String, i64)> {
    let text = format!("{value:.fraction$e}");
    let (mantissa, exponent) = text.split_once('e')?;
    Some((mantissa.into(), exponent.parse().ok()?))
}

impl Number<'_> {
    fn digits(self, shift: usize, fraction: usize) -> Result<Digits> {
        let power = shift as u32;
        let factor = 10_f64.powf(shift as f64);
        let integer = match self {
            // PostgreSQL wraps around, and prints what is left.
            Self::Int4(value) => 10_i32
                .checked_pow(power)
                .and_then(|factor| value.checked_mul(factor))
                .ok_or_else(|| unsupported("V that takes an integer out of its range"))?
                .into(),
            Self::Int8(value) => 10_i64
                .checked_pow(power)
                .and_then(|factor| value.checked_mul(factor))
                .ok_or_else(|| SqlState::OUT_OF_RANGE.error("bigint out of range"))?,
            // PostgreSQL lays the word out as if it were digits.
            Self::Numeric(word @ ("NaN" | "Infinity" | "-Infinity")) => {
                return Ok(Digits {
                    is_negative: word.starts_with('-'),
                    text: word.trim_start_matches('-').into(),
                    fraction,
                });
            }
            Self::Numeric(text) => return decimal(text, shift, fraction),
            Self::Float4(value) => return Ok(float((value * factor as f32).into(), f32::DIGITS as usize, fraction)),
            Self::Float8(value) => return Ok(float(value * factor, f64::DIGITS as usize, fraction)),
        };
        decimal(&integer.to_string(), 0, fraction)
    }

    /// Nothing, if the number is not finite.
    fn scientific(self, fraction: usize) -> Result<Option<(String, i64)>> {
        Ok(match self {
            Self::Int4(value) => float_scientific(value.into(), fraction),
            Self::Int8(value) => Some(decimal_scientific(&value.to_string(), fraction)?),
            Self::Numeric("NaN" | "Infinity" | "-Infinity") => None,
            Self::Numeric(text) => Some(decimal_scientific(text, fraction)?),
            Self::Float4(value) => float_scientific(value.into(), fraction),
            Self::Float8(value) => float_scientific(value, fraction),
        })
    }
}

/// What each place for a digit or the point shows, and where the sign goes.
struct Layout {
    digits: Digits,
    /// Places before the first digit of the number.
    lead: usize,
    /// The first place that is not blank.
    start: usize,
    /// With `FM`, the last of the digits that a `9` shows.
    last_shown: usize,
    places: usize,
    opening: Option<char>,
    closing: Option<char>,
}

impl NumberTemplate {
    fn space(&self) -> Option<char> {
        (!self.has(Symbol::Unpadded)).then_some(' ')
    }

    /// What goes right before the digits, and right after.
    fn signs(&self, is_negative: bool) -> (Option<char>, Option<char>) {
        let sign = Some(if is_negative { '-' } else { '+' });
        match is_negative {
            _ if self.has_any(&[Symbol::Minus, Symbol::Sign]) => (None, None),
            _ if self.before_anchor.is_some_and(|before| before != self.whole + self.shift) => (sign, None),
            _ if self.has(Symbol::Anchored) => (None, sign),
            true if self.has(Symbol::Brackets) => (Some('<'), Some('>')),
            true => (sign, None),
            false => (self.space(), self.space().filter(|_| self.has(Symbol::Brackets))),
        }
    }

    fn layout(&self, number: Number) -> Result<Layout> {
        let mut digits = number.digits(self.shift, self.fraction)?;
        let whole = self.whole + self.shift;
        let lead = whole.saturating_sub(whole_length(&digits.text));
        if whole_length(&digits.text) > whole {
            digits.text = ["#".repeat(whole), "#".repeat(digits.fraction)].join(".");
        }
        let text = &digits.text;
        let point = digits.text.find('.');
        let last_shown = match point {
            Some(_) if self.has(Symbol::Unpadded) && self.has(Symbol::Point) => {
                (text.trim_end_matches('0').len() - 1).max(self.zeros_end.saturating_sub(lead).min(text.len() - 1))
            }
            _ => usize::MAX,
        };
        // A lone zero before the point is left out, unless no digit would follow the point.
        let hides_zero = self.first_zero.is_none() && text.starts_with("0.") && point != Some(last_shown);
        let start = self.first_zero.map_or(lead + usize::from(hides_zero), |zero| zero.min(lead));
        let places = whole + digits.fraction + usize::from(self.has(Symbol::Point));
        let (opening, closing) = self.signs(digits.is_negative);
        Ok(Layout { digits, lead, start, last_shown, places, opening, closing })
    }

    fn write_scientific(&self, number: Number, out: &mut String) -> Result<()> {
        match number.scientific(self.fraction)? {
            Some((mantissa, exponent)) => {
                out.extend((!mantissa.starts_with('-')).then_some(' '));
                out.push_str(&format!("{mantissa}e{exponent:+03}"));
            }
            None => out.extend([" ", &"#".repeat(self.whole), ".", &"#".repeat(self.fraction + 4)]),
        }
        Ok(())
    }

    fn write_roman(&self, number: Number, out: &mut String) -> Result<()> {
        let digits = number.digits(0, 0)?;
        let roman = digits.text.parse().ok().filter(|_| !digits.is_negative).and_then(to_roman);
        let roman = roman.unwrap_or_else(|| "#".repeat(LONGEST_ROMAN));
        for &(symbol, case) in &self.items {
            match symbol {
                Symbol::Roman => {
                    out.extend((roman.len()..LONGEST_ROMAN).filter_map(|_| self.space()));
                    case.write(&roman, out);
                }
                Symbol::Group => out.extend(self.space()),
                Symbol::Currency => out.push(' '),
                Symbol::Text(character) => out.push(character),
                _ => {}
            }
        }
        Ok(())
    }

    fn write_places(&self, layout: &Layout, out: &mut String) -> Result<()> {
        let Digits { is_negative, text, .. } = &layout.digits;
        let (mut place, mut follows_digit) = (0_usize, false);
        for &(symbol, case) in &self.items {
            match symbol {
                Symbol::Nine | Symbol::Zero | Symbol::Point => {
                    out.extend(layout.opening.filter(|_| place == layout.start));
                    let index = place.checked_sub(layout.lead);
                    let shown = match index.map(|index| (index, text.as_bytes().get(index))) {
                        _ if place < layout.start => self.space(),
                        None => Some('0'),
                        Some((index, _)) if index > layout.last_shown && symbol != Symbol::Zero => None,
                        // PostgreSQL's output ends where the digits do, whatever the template has left.
                        Some((_, None)) => break,
                        Some((_, Some(byte))) => Some(char::from(*byte)),
                    };
                    out.extend(shown);
                    let is_lone_zero = index == Some(0) && self.first_zero.is_none() && text.starts_with("0.");
                    follows_digit = !is_lone_zero && shown.is_some_and(|shown| shown != ' ' && shown != '.');
                    place += 1;
                    out.extend(layout.closing.filter(|_| place == layout.places));
                }
                Symbol::Group => out.extend(if follows_digit { Some(',') } else { self.space() }),
                Symbol::Currency => out.push(' '),
                Symbol::Minus | Symbol::Sign if *is_negative => out.push('-'),
                Symbol::Plus | Symbol::Sign if !is_negative => out.push('+'),
                Symbol::Minus | Symbol::Plus => out.extend(self.space()),
                Symbol::Ordinal if !is_negative && !text.starts_with('#') && !self.has(Symbol::Point) => {
                    if !text.ends_with(|last: char| last.is_ascii_digit()) {
                        fail!(INVALID_TEXT, "\"{text}\" is not a number");
                    }
                    case.write(ordinal_suffix(text), out);
                }
                Symbol::Text(character) => out.push(character),
                _ => {}
            }
        }
        Ok(())
    }

    pub fn write(&self, number: Number, out: &mut String) -> Result<()> {
        if self.has(Symbol::Exponent) {
            self.write_scientific(number, out)
        } else if self.has(Symbol::Roman) {
            self.write_roman(number, out)
        } else {
            self.write_places(&self.layout(number)?, out)
        }
    }
}
