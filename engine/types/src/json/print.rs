//! Writing a value out again: as `jsonb`, indented, or without its nulls.

use std::borrow::Cow;
use std::iter::repeat_n;

use tarn_common::Result;
use tarn_common::error::fail;

use super::access::{JsonKind, kind};
use super::key_rank;
use super::strings::{requote, unquote};
use super::syntax::{TokenKind, walk};

const MOST_WHOLE_DIGITS: i64 = 131_072;
const LARGEST_SCALE: i64 = 16_383;
const LARGEST_EXPONENT: u32 = i32::MAX as u32 / 2;
const LONGEST_TEXT: usize = 1 << 28;

/// Exponents and indentation can make a short text very long.
fn check_length(out: &str) -> Result<()> {
    if out.len() > LONGEST_TEXT {
        fail!(LIMIT_EXCEEDED, "a jsonb value exceeds the maximum of {LONGEST_TEXT} bytes");
    }
    Ok(())
}

/// As `numeric` prints it: no exponent, no negative zero, and the scale that was written.
fn write_number(token: &str, out: &mut String) -> Result<()> {
    let (mantissa, exponent) = token.split_once(['e', 'E']).unwrap_or((token, "0"));
    let exponent = exponent.parse::<i32>().unwrap_or(i32::MAX);
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = || whole.chars().chain(fraction.chars()).skip_while(|c| matches!(c, '-' | '0'));
    let count = digits().count() as i64;
    let scale = fraction.len() as i64 - i64::from(exponent);
    let whole_digits = if count == 0 { 0 } else { (count - scale).max(0) };
    if exponent.unsigned_abs() > LARGEST_EXPONENT || scale > LARGEST_SCALE || whole_digits > MOST_WHOLE_DIGITS {
        fail!(OUT_OF_RANGE, "value overflows numeric format");
    }
    out.extend((count > 0 && token.starts_with('-')).then_some('-'));
    out.extend((whole_digits == 0).then_some('0'));
    let mut padded = digits().chain(std::iter::repeat('0'));
    out.extend(padded.by_ref().take(whole_digits as usize));
    if scale > 0 {
        out.push('.');
        out.extend(repeat_n('0', (scale - count).max(0) as usize).chain(padded).take(scale as usize));
    }
    Ok(())
}

/// Sorts the members that end `out`, given where each starts, and keeps the last of equal keys.
fn sort_members(keys: &[(Cow<str>, usize)], out: &mut String) {
    if keys.is_sorted_by(|left, right| key_rank(&left.0) < key_rank(&right.0)) {
        return;
    }
    let ends = keys.iter().skip(1).map(|(_, next)| next - ", ".len()).chain([out.len()]);
    let mut members: Vec<_> = keys.iter().zip(ends).map(|((key, start), end)| (key, &out[*start..end])).collect();
    members.reverse();
    members.sort_by_key(|(key, _)| key_rank(key));
    members.dedup_by_key(|(key, _)| *key);
    let sorted = members.iter().map(|(_, member)| *member).collect::<Vec<_>>().join(", ");
    out.replace_range(keys[0].1.., &sorted);
}

/// Validates any text, and gives it as `jsonb`.
pub fn normalise(text: &str) -> Result<String> {
    let mut out = String::with_capacity(text.len());
    let mut keys = Vec::new();
    let mut first_keys = Vec::new();
    walk(text, |role, token| {
        match role {
            TokenKind::Open => first_keys.push(keys.len()),
            TokenKind::Key => keys.push((unquote(token)?, out.len())),
            TokenKind::Close => {
                let first = first_keys.pop().unwrap_or_default();
                sort_members(&keys[first..], &mut out);
                keys.truncate(first);
            }
            _ => {}
        }
        match (role, kind(token)) {
            (_, JsonKind::String) => requote(token, &mut out)?,
            (TokenKind::Scalar, JsonKind::Number) => write_number(token, &mut out)?,
            (TokenKind::Colon | TokenKind::Comma, _) => out.extend([token, " "]),
            _ => out.push_str(token),
        }
        check_length(&out)
    })?;
    Ok(out)
}

pub fn pretty(jsonb: &str) -> Result<String> {
    let mut out = String::new();
    let mut depth = 0;
    let mut starts_line = false;
    walk(jsonb, |role, token| {
        depth -= usize::from(role == TokenKind::Close);
        if starts_line || role == TokenKind::Close {
            out.push('\n');
            out.extend(repeat_n("    ", depth));
        }
        out.push_str(if role == TokenKind::Colon { ": " } else { token });
        depth += usize::from(role == TokenKind::Open);
        starts_line = matches!(role, TokenKind::Open | TokenKind::Comma);
        check_length(&out)
    })?;
    Ok(out)
}

fn strip_nulls(text: &str, in_arrays: bool, [comma, colon]: [&str; 2]) -> Result<String> {
    let mut out = String::with_capacity(text.len());
    let mut key = None;
    walk(text, |role, token| {
        match role {
            TokenKind::Key => key = Some(token),
            TokenKind::Colon | TokenKind::Comma => {}
            TokenKind::Close => out.push_str(token),
            _ if token == "null" && !out.is_empty() && (in_arrays || key.is_some()) => {
                key.take().map(unquote).transpose()?;
            }
            TokenKind::Open | TokenKind::Scalar => {
                if !out.is_empty() && !out.ends_with(['{', '[']) {
                    out.push_str(comma);
                }
                if let Some(key) = key.take() {
                    requote(key, &mut out)?;
                    out.push_str(colon);
                }
                if token.starts_with('"') { requote(token, &mut out)? } else { out.push_str(token) }
            }
        }
        Ok(())
    })?;
    Ok(out)
}

pub fn strip_json_nulls(json: &str, in_arrays: bool) -> Result<String> {
    strip_nulls(json, in_arrays, [",", ":"])
}

pub fn strip_jsonb_nulls(jsonb: &str, in_arrays: bool) -> Result<String> {
    strip_nulls(jsonb, in_arrays, [", ", ": "])
}
