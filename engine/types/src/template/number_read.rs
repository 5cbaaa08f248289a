//! `to_number`.

use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState};

use super::number_pattern::{NumberTemplate, Symbol};
use super::number_write::with_point;
use super::words::{LONGEST_ROMAN, from_roman};
use super::{is_space, skip};

struct NumberReader<'a> {
    template: &'a NumberTemplate,
    rest: &'a str,
    is_negative: Option<bool>,
    digits: String,
    /// How many of the digits follow the point, once there has been one.
    fraction: Option<usize>,
}

impl NumberReader<'_> {
    /// Takes one of `signs`, if it comes next.
    fn sign(&mut self, signs: &str) -> bool {
        let is_plus = self.rest.starts_with('+');
        let is_found = skip(&mut self.rest, |c| signs.contains(c));
        if is_found {
            self.is_negative = Some(!is_plus);
        }
        is_found
    }

    /// Skips what stands for a pattern without a value, but never a part of the number.
    fn skip_decoration(&mut self, count: usize) {
        (0..count).for_each(|_| _ = skip(&mut self.rest, |c| !matches!(c, '0'..='9' | '.' | ',' | '+' | '-')));
    }

    /// A place takes one character, whatever that is, with a space and a sign around it.
    fn place(&mut self, symbol: Symbol) -> Result<()> {
        let template = self.template;
        skip(&mut self.rest, |c| c == ' ');
        if self.is_negative.is_none() && self.digits.is_empty() && symbol != Symbol::Point {
            self.sign(if template.has(Symbol::Brackets) { "+-<" } else { "+-" });
        }
        let next = self.rest.chars().next();
        // PostgreSQL spends a place on each byte of such a character, and so loses digits after it.
        if next.is_some_and(|c| !c.is_ascii()) && self.rest.contains(|c| matches!(c, '0'..='9' | '+' | '-')) {
            return Err(unsupported("a character outside ASCII in the place of a digit").with_hint("Match it with L."));
        }
        skip(&mut self.rest, |_| true);
        let is_read = match next {
            Some('0'..='9') if self.fraction == Some(template.fraction) => return Ok(()),
            Some(digit @ '0'..='9') => {
                self.digits.push(digit);
                self.fraction = self.fraction.map(|count| count + 1);
                true
            }
            Some('.') if template.has(Symbol::Point) && self.fraction.is_none() => {
                self.fraction = Some(0);
                true
            }
            _ => false,
        };
        if self.is_negative.is_none() && !self.digits.is_empty() {
            if is_read && template.has(Symbol::Anchored) {
                self.sign("+-");
            } else if matches!(next, Some('+' | '-')) && template.has_any(&[Symbol::Minus, Symbol::Plus, Symbol::Sign])
            {
                self.is_negative = Some(next == Some('-'));
            }
        }
        Ok(())
    }

    fn roman(&mut self) -> Result<()> {
        let text = self.rest.trim_start_matches(is_space);
        let length = text.bytes().take(LONGEST_ROMAN).take_while(|byte| b"IVXLCDMivxlcdm".contains(byte)).count();
        let number = from_roman(&text[..length].to_ascii_uppercase());
        self.digits += &number.ok_or_else(|| SqlState::INVALID_TEXT.error("invalid Roman numeral"))?.to_string();
        self.rest = &text[length..];
        Ok(())
    }
}

impl NumberTemplate {
    /// Plain decimal text.
    pub fn read(&self, text: &str) -> Result<String> {
        if self.has(Symbol::Exponent) {
            return Err(unsupported("EEEE for input"));
        }
        if self.has(Symbol::Roman) && self.has(Symbol::Nine) {
            return Err(unsupported("RN with digits for input"));
        }
        let mut reader =
            NumberReader { template: self, rest: text, is_negative: None, digits: String::new(), fraction: None };
        for &(symbol, _) in &self.items {
            let signs = match symbol {
                Symbol::Minus => "-",
                Symbol::Plus => "+",
                _ => "+-",
            };
            match symbol {
                _ if reader.rest.is_empty() => break,
                Symbol::Nine | Symbol::Zero | Symbol::Point => reader.place(symbol)?,
                Symbol::Group if !self.has(Symbol::Unpadded) => _ = skip(&mut reader.rest, |c| c == ','),
                Symbol::Minus | Symbol::Plus | Symbol::Sign if reader.sign(signs) => {}
                Symbol::Minus | Symbol::Plus | Symbol::Sign | Symbol::Currency => reader.skip_decoration(1),
                Symbol::Ordinal if !self.has_any(&[Symbol::Roman, Symbol::Point]) => reader.skip_decoration(2),
                Symbol::Roman => reader.roman()?,
                Symbol::Text(_) => _ = skip(&mut reader.rest, |_| true),
                _ => {}
            }
        }
        if reader.digits.is_empty() {
            fail!(INVALID_TEXT, "invalid input syntax for type numeric: \"{text}\"");
        }
        let digits = reader.digits.trim_start_matches('0');
        let fraction = reader.fraction.unwrap_or(0);
        if digits.len() > self.whole + self.shift + fraction && !self.has(Symbol::Roman) {
            fail!(OUT_OF_RANGE, "numeric field overflow: \"{text}\" has more whole digits than its template");
        }
        let sign = if reader.is_negative == Some(true) && !digits.is_empty() { "-" } else { "" };
        // `V` multiplies by a power of ten that PostgreSQL works out to sixteen more places.
        let extra = if self.has(Symbol::Shift) { 16 } else { 0 };
        Ok(format!("{sign}{}", with_point(&format!("{digits}{}", "0".repeat(extra)), fraction + self.shift + extra)))
    }
}
