//! Containment and order of `jsonb`.

use std::collections::HashSet;

use tarn_common::Result;

use super::access::{JsonKind, elements, kind, raw_members, spells};
use super::check_depth;
use super::strings::unquote;
use super::syntax::{TokenKind, walk};

/// Equal scalars differ in nothing but the zeros that end a fraction.
fn canonical(scalar: &str) -> &str {
    let has_fraction = kind(scalar) == JsonKind::Number && scalar.contains('.');
    if has_fraction { scalar.trim_end_matches('0').trim_end_matches('.') } else { scalar }
}

fn has_elements(outer: &str, inner: &str, depth: usize) -> Result<bool> {
    let (scalars, containers): (HashSet<_>, HashSet<_>) =
        elements(outer).map(canonical).partition(|own| kind(own).is_scalar());
    'wanted: for wanted in elements(inner) {
        if scalars.contains(canonical(wanted)) {
            continue;
        }
        for own in &containers {
            if covers(own, wanted, depth)? {
                continue 'wanted;
            }
        }
        return Ok(false);
    }
    Ok(true)
}

fn has_members(outer: &str, inner: &str, depth: usize) -> Result<bool> {
    // Both have their keys in the same order, so one pass finds them all.
    let mut members = raw_members(outer);
    for (key, wanted) in raw_members(inner) {
        match members.find(|(own, _)| *own == key) {
            Some((_, own)) if covers(own, wanted, depth)? => {}
            _ => return Ok(false),
        }
    }
    Ok(true)
}

fn covers(outer: &str, inner: &str, depth: usize) -> Result<bool> {
    check_depth(depth)?;
    match (kind(outer), kind(inner)) {
        (JsonKind::Object, JsonKind::Object) => has_members(outer, inner, depth + 1),
        (JsonKind::Array, JsonKind::Array) => has_elements(outer, inner, depth + 1),
        _ => Ok(canonical(outer) == canonical(inner)),
    }
}

/// `@>`. Only at the top does an array contain a bare scalar.
pub fn contains(outer: &str, inner: &str) -> Result<bool> {
    if kind(outer) == JsonKind::Array && kind(inner).is_scalar() {
        return Ok(elements(outer).any(|own| canonical(own) == canonical(inner)));
    }
    covers(outer, inner, 0)
}

/// `?`: a key of an object, a string in an array, or the string itself.
pub fn has_key(jsonb: &str, key: &str) -> bool {
    raw_members(jsonb).map(|(own, _)| own).chain(elements(jsonb)).chain([jsonb]).any(|own| spells(own, key))
}

/// The sign, the length of the whole part, then the digits; all inverted below zero.
fn number_key(number: &str, key: &mut Vec<u8>) {
    let magnitude = number.trim_start_matches('-');
    let flip = if magnitude.len() < number.len() { u8::MAX } else { 0 };
    let whole_digits = magnitude.find('.').unwrap_or(magnitude.len()) as u32;
    key.push(!flip);
    key.extend(whole_digits.to_be_bytes().into_iter().chain(magnitude.bytes()).chain([0]).map(|byte| byte ^ flip));
}

/// Bytes that compare as the values do in the C locale.
pub fn sort_key(jsonb: &str) -> Result<Vec<u8>> {
    // PostgreSQL sorts an empty array before every scalar, but only at the top.
    if jsonb == "[]" {
        return Ok(Vec::new());
    }
    // Containers compare by size first, so each open one has a place kept for its count.
    let mut key = Vec::with_capacity(jsonb.len());
    let mut open = Vec::<(usize, u32)>::new();
    walk(jsonb, |role, token| {
        match role {
            TokenKind::Colon | TokenKind::Comma => {}
            TokenKind::Close => {
                if let Some((place, count)) = open.pop() {
                    key[place..place + 4].copy_from_slice(&count.to_be_bytes());
                }
            }
            TokenKind::Open | TokenKind::Key | TokenKind::Scalar => {
                if let Some((_, count)) = open.last_mut() {
                    *count += 1;
                }
                key.push(kind(token) as u8);
                match kind(token) {
                    JsonKind::Null => {}
                    JsonKind::String => key.extend(unquote(token)?.bytes().chain([0])),
                    JsonKind::Number => number_key(canonical(token), &mut key),
                    JsonKind::Boolean => key.push(u8::from(token == "true")),
                    JsonKind::Array | JsonKind::Object => {
                        open.push((key.len(), 0));
                        key.extend([0; 4]);
                    }
                }
            }
        }
        Ok(())
    })?;
    Ok(key)
}
