//! Between JSON's strings and text.

use std::borrow::Cow;

use tarn_common::Result;
use tarn_common::error::fail;

use super::syntax::{Tokens, invalid};

pub fn quote(text: &str, out: &mut String) {
    out.push('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => out.extend(['\\', character]),
            '\u{8}' => out.push_str("\\b"),
            '\u{c}' => out.push_str("\\f"),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            ..' ' => out.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => out.push(character),
        }
    }
    out.push('"');
}

/// The character that `uXXXX` or a surrogate pair stands for, and what follows it.
fn code_point(text: &str) -> Option<(char, &str)> {
    let unit = |digits: &str| u16::from_str_radix(digits.get(..4)?, 16).ok();
    let second = text.get(5..)?.strip_prefix("\\u").and_then(unit);
    let character = char::decode_utf16([unit(text.get(1..)?)?].into_iter().chain(second)).next()?.ok()?;
    Some((character, text.get(character.len_utf16() * 6 - 1..)?))
}

pub(super) fn unquote(token: &str) -> Result<Cow<'_, str>> {
    let mut rest = token.get(1..token.len().saturating_sub(1)).unwrap_or_default();
    let mut out = String::new();
    while let Some((plain, escape)) = rest.split_once('\\') {
        let mut after = escape.chars();
        let character;
        (character, rest) = match after.next() {
            Some('u') => code_point(escape).ok_or_else(|| invalid("a Unicode surrogate lacks its other half"))?,
            Some('b') => ('\u{8}', after.as_str()),
            Some('f') => ('\u{c}', after.as_str()),
            Some('n') => ('\n', after.as_str()),
            Some('r') => ('\r', after.as_str()),
            Some('t') => ('\t', after.as_str()),
            other => (other.unwrap_or('\\'), after.as_str()),
        };
        if character == '\0' {
            fail!(UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence: text cannot hold \\u0000");
        }
        out.push_str(plain);
        out.push(character);
    }
    Ok(if out.is_empty() { rest.into() } else { (out + rest).into() })
}

/// Writes a string with only the escapes that it needs.
pub(super) fn requote(token: &str, out: &mut String) -> Result<()> {
    match unquote(token)? {
        Cow::Borrowed(_) => out.push_str(token),
        Cow::Owned(text) => quote(&text, out),
    }
    Ok(())
}

/// A `json` may hold `\u0000` or half a surrogate pair, but then most functions reject all of it.
pub fn check_escapes(text: &str) -> Result<()> {
    if memchr::memchr(b'\\', text.as_bytes()).is_none() || !text.contains("\\u") {
        return Ok(());
    }
    Tokens(text).filter(|token| token.starts_with('"')).try_for_each(|token| unquote(token).map(drop))
}
