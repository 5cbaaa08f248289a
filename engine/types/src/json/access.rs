//! Finding the parts of a `json` or a `jsonb`.

use std::borrow::Cow;
use std::iter::from_fn;

use tarn_common::Result;

use super::strings::{check_escapes, unquote};
use super::syntax::{SPACE, Tokens};

/// In the order that `jsonb` sorts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonKind {
    Null,
    String,
    Number,
    Boolean,
    Array,
    Object,
}

impl JsonKind {
    pub fn name(self) -> &'static str {
        ["null", "string", "number", "boolean", "array", "object"][self as usize]
    }

    pub fn is_scalar(self) -> bool {
        !matches!(self, Self::Array | Self::Object)
    }
}

pub fn kind(text: &str) -> JsonKind {
    match text.trim_start_matches(SPACE).bytes().next() {
        Some(b'{') => JsonKind::Object,
        Some(b'[') => JsonKind::Array,
        Some(b'"') => JsonKind::String,
        Some(b't' | b'f') => JsonKind::Boolean,
        Some(b'n') => JsonKind::Null,
        _ => JsonKind::Number,
    }
}

/// The values between the punctuation of a container; an object's keys count as values.
fn children(text: &str, opener: char) -> impl Iterator<Item = &str> {
    let mut tokens = Tokens(text.trim_start_matches(SPACE).strip_prefix(opener).unwrap_or_default());
    from_fn(move || tokens.value().filter(|_| tokens.next().is_some()))
}

/// Nothing, if the value is not an array.
pub fn elements(text: &str) -> impl Iterator<Item = &str> {
    children(text, '[')
}

/// Keys with their quotes, and values.
pub(super) fn raw_members(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut children = children(text, '{');
    from_fn(move || children.next().zip(children.next()))
}

/// Nothing, if the value is not an object.
pub fn members(text: &str) -> Result<Vec<(Cow<'_, str>, &str)>> {
    check_escapes(text)?;
    raw_members(text).map(|(key, value)| Ok((unquote(key)?, value))).collect()
}

pub(super) fn spells(token: &str, text: &str) -> bool {
    // An escape is longer than what it stands for.
    let written = token.strip_prefix('"').and_then(|rest| rest.get(..rest.len().checked_sub(1)?));
    written.filter(|own| own.len() >= text.len()).is_some_and(|own| match own.bytes().any(|byte| byte == b'\\') {
        true => unquote(token).is_ok_and(|own| own == text),
        false => own == text,
    })
}

pub(super) fn values_of<'a>(text: &'a str, key: &str) -> impl Iterator<Item = &'a str> {
    raw_members(text).filter(move |(own, _)| spells(own, key)).map(|(_, value)| value)
}

pub fn field<'a>(text: &'a str, key: &str) -> Result<Option<&'a str>> {
    check_escapes(text)?;
    Ok(values_of(text, key).last())
}

/// Where an index points; a negative one counts from the end, and may fall before the start.
pub(super) fn position(array: &str, index: i32) -> Option<usize> {
    usize::try_from(index).ok().or_else(|| elements(array).count().checked_add_signed(index as isize))
}

pub fn element(text: &str, index: i32) -> Result<Option<&str>> {
    check_escapes(text)?;
    Ok(position(text, index).and_then(|position| elements(text).nth(position)))
}

/// As [`element`], but `jsonb`'s `->` takes a scalar for an array of one.
pub fn jsonb_element(text: &str, index: i32) -> Result<Option<&str>> {
    if kind(text).is_scalar() { Ok(matches!(index, 0 | -1).then_some(text)) } else { element(text, index) }
}

pub(super) fn step_index(step: &str) -> Option<i32> {
    step.trim_start_matches([' ', '\t', '\n', '\u{b}', '\u{c}', '\r']).parse().ok()
}

/// Where keys repeat, the last value that the whole path leads to.
pub fn at_path<'a>(text: &'a str, path: &[&str]) -> Result<Option<&'a str>> {
    check_escapes(text)?;
    // With an empty path, PostgreSQL keeps the space before a scalar.
    let mut reached =
        vec![if kind(text).is_scalar() { text.trim_end_matches(SPACE) } else { text.trim_matches(SPACE) }];
    for step in path {
        // The first array that is long enough settles what a negative index means for the others.
        let place = step_index(step).and_then(|index| reached.iter().find_map(|parent| position(parent, index)));
        let below = |parent| values_of(parent, step).chain(place.and_then(|place| elements(parent).nth(place)));
        reached = reached.into_iter().flat_map(below).collect();
    }
    Ok(reached.pop())
}

/// What `->>` gives: a string without its quotes, nothing for null, and anything else as it is.
pub fn as_text(value: &str) -> Result<Option<Cow<'_, str>>> {
    Ok(match kind(value) {
        JsonKind::Null => None,
        JsonKind::String => Some(unquote(value.trim_matches(SPACE))?),
        _ => Some(value.into()),
    })
}
