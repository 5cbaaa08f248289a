//! JSON's tokens and grammar. Nothing here recurses.

use serde::de::IgnoredAny;
use tarn_common::{Error, Result, SqlState};

use super::{DEEPEST, check_depth};

pub(super) const SPACE: [char; 4] = [' ', '\t', '\n', '\r'];

/// Splits any text into punctuation, strings with their quotes, and words. Holds what is left.
pub(super) struct Tokens<'a>(pub(super) &'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a str> {
        let bytes = self.0.as_bytes();
        let mut start = 0;
        while matches!(bytes.get(start)?, b' ' | b'\t' | b'\n' | b'\r') {
            start += 1;
        }
        let mut end = start + 1;
        if bytes[start] == b'"' {
            end = string_end(bytes, end);
        } else if !ends_word(bytes[start]) {
            while end < bytes.len() && !ends_word(bytes[end]) {
                end += 1;
            }
        }
        let (token, rest) = self.0.split_at(end);
        self.0 = rest;
        Some(&token[start..])
    }
}

/// Where the string that goes on at `at` ends, after its quote.
#[inline(always)]
fn string_end(bytes: &[u8], mut at: usize) -> usize {
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' => return at + 1,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    bytes.len()
}

#[inline(always)]
fn ends_word(byte: u8) -> bool {
    matches!(byte, b'{' | b'}' | b'[' | b']' | b',' | b':' | b'"' | ..=b' ')
}

impl<'a> Tokens<'a> {
    /// The whole of the next value, or nothing at the end of its container.
    pub(super) fn value(&mut self) -> Option<&'a str> {
        let before = self.0;
        let first = self.next()?;
        match first.as_bytes()[0] {
            b'{' | b'[' => {}
            b'}' | b']' => return None,
            _ => return Some(first),
        }
        // Only brackets and strings matter within a container.
        let start = &before[before.len() - self.0.len() - 1..];
        let mut depth = 1_usize;
        let mut end = 1;
        while depth > 0 {
            end += 1;
            match start.as_bytes().get(end - 1)? {
                b'"' => end = string_end(start.as_bytes(), end),
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
        let (value, rest) = start.split_at(end);
        self.0 = rest;
        Some(value)
    }
}

pub(super) fn invalid(why: impl std::fmt::Display) -> Error {
    SqlState::INVALID_TEXT.error(format!("invalid input syntax for type json: {why}"))
}

fn after_digits(text: &str) -> Option<&str> {
    Some(text.trim_start_matches(|c: char| c.is_ascii_digit())).filter(|rest| rest.len() < text.len())
}

fn after_number(token: &str) -> Option<&str> {
    let unsigned = token.strip_prefix('-').unwrap_or(token);
    let rest = unsigned.strip_prefix('0').or_else(|| after_digits(unsigned))?;
    let rest = rest.strip_prefix('.').map_or(Some(rest), after_digits)?;
    rest.strip_prefix(['e', 'E'])
        .map_or(Some(rest), |power| after_digits(power.strip_prefix(['+', '-']).unwrap_or(power)))
}

fn is_string(token: &str) -> bool {
    let Some(mut bytes) = token.strip_prefix('"').map(str::bytes) else { return false };
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => return true,
            b'\\' => match bytes.next() {
                Some(b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') => {}
                Some(b'u') if bytes.by_ref().take(4).all(|digit| digit.is_ascii_hexdigit()) => {}
                _ => return false,
            },
            ..b' ' => return false,
            _ => {}
        }
    }
    false
}

fn is_scalar(token: &str) -> bool {
    is_string(token) || matches!(token, "true" | "false" | "null") || after_number(token).is_some_and(str::is_empty)
}

#[derive(Clone, Copy, PartialEq)]
pub enum TokenKind {
    Open,
    Close,
    Key,
    Colon,
    Comma,
    Scalar,
}

/// Checks the grammar, and shows each token to `visit`.
pub(super) fn walk<'a>(text: &'a str, visit: impl FnMut(TokenKind, &'a str) -> Result<()>) -> Result<()> {
    walk_with(text, is_scalar, visit)
}

/// As [`walk`], but it also takes the floats that JSON lacks, as Python writes them into files.
pub fn walk_with_nan<'a>(text: &'a str, visit: impl FnMut(TokenKind, &'a str) -> Result<()>) -> Result<()> {
    walk_with(text, |token| is_scalar(token) || matches!(token, "NaN" | "Infinity" | "-Infinity"), visit)
}

fn walk_with<'a>(
    text: &'a str,
    is_scalar: impl Fn(&str) -> bool,
    mut visit: impl FnMut(TokenKind, &'a str) -> Result<()>,
) -> Result<()> {
    let mut closers = Vec::new();
    let mut previous = None;
    for token in Tokens(text) {
        let closer = closers.last().copied();
        // Punctuation is a token by itself.
        let first = token.as_bytes()[0];
        let role = match (previous, first) {
            (Some(TokenKind::Open | TokenKind::Close | TokenKind::Scalar), _) if closer == Some(first) => {
                Some(TokenKind::Close)
            }
            (Some(TokenKind::Close | TokenKind::Scalar), _) => {
                (first == b',' && closer.is_some()).then_some(TokenKind::Comma)
            }
            (Some(TokenKind::Key), _) => (first == b':').then_some(TokenKind::Colon),
            (Some(TokenKind::Open | TokenKind::Comma), _) if closer == Some(b'}') => {
                is_string(token).then_some(TokenKind::Key)
            }
            (_, b'{' | b'[') => Some(TokenKind::Open),
            _ => is_scalar(token).then_some(TokenKind::Scalar),
        };
        let role = role.ok_or_else(|| invalid(format_args!("unexpected \"{token:.40}\"")))?;
        match role {
            TokenKind::Open => closers.push(if first == b'{' { b'}' } else { b']' }),
            TokenKind::Close => drop(closers.pop()),
            _ => {}
        }
        check_depth(closers.len())?;
        visit(role, token)?;
        previous = Some(role);
    }
    if previous.is_some() && closers.is_empty() { Ok(()) } else { Err(invalid("the text ends too soon")) }
}

pub fn validate(text: &str) -> Result<()> {
    // The library is quicker, but has neither our limit on depth nor PostgreSQL's errors.
    if text.len() <= DEEPEST && serde_json::from_str::<IgnoredAny>(text).is_ok() {
        return Ok(());
    }
    walk(text, |_, _| Ok(()))
}
