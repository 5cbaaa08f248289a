//! Changed copies of a `jsonb`.

use std::borrow::Cow;

use tarn_common::error::fail;
use tarn_common::{Result, SqlState};

use super::access::{JsonKind, elements, kind, members, position, spells, step_index, values_of};
use super::key_rank;
use super::strings::quote;

fn array<'a>(elements: impl IntoIterator<Item = &'a str>) -> String {
    format!("[{}]", elements.into_iter().collect::<Vec<_>>().join(", "))
}

/// The first of equal keys is kept.
fn object(mut members: Vec<(Cow<str>, &str)>) -> String {
    members.sort_by(|left, right| key_rank(&left.0).cmp(&key_rank(&right.0)));
    members.dedup_by(|left, right| left.0 == right.0);
    let mut out = String::from("{");
    for (key, value) in members {
        out.push_str(if out.len() > 1 { ", " } else { "" });
        quote(&key, &mut out);
        out.extend([": ", value]);
    }
    out + "}"
}

fn refuse_scalar(jsonb: &str, action: &str) -> Result<()> {
    if kind(jsonb).is_scalar() {
        fail!(INVALID_PARAMETER, "cannot {action} scalar");
    }
    Ok(())
}

/// `||`: two objects merge, and anything else joins as arrays do.
pub fn concat(left: &str, right: &str) -> Result<String> {
    if kind(left) == JsonKind::Object && kind(right) == JsonKind::Object {
        return Ok(object([members(right)?, members(left)?].concat()));
    }
    let spread = |side| elements(side).chain((kind(side) != JsonKind::Array).then_some(side));
    Ok(array(spread(left).chain(spread(right))))
}

/// `-` with text or an array of text.
pub fn without_keys(jsonb: &str, keys: &[&str]) -> Result<String> {
    refuse_scalar(jsonb, "delete from")?;
    Ok(match kind(jsonb) {
        JsonKind::Object => object(members(jsonb)?.into_iter().filter(|(key, _)| !keys.contains(&&**key)).collect()),
        _ => array(elements(jsonb).filter(|own| !keys.iter().any(|key| spells(own, key)))),
    })
}

pub fn without_index(jsonb: &str, index: i32) -> Result<String> {
    refuse_scalar(jsonb, "delete from")?;
    if kind(jsonb) == JsonKind::Object {
        fail!(INVALID_PARAMETER, "cannot delete from object using integer index");
    }
    Ok(edit_array(jsonb, index, Edit::Delete))
}

#[derive(Clone, Copy)]
enum Edit<'a> {
    Delete,
    Set { value: &'a str, create_missing: bool },
    Insert { value: &'a str, after: bool },
}

impl<'a> Edit<'a> {
    /// What goes where the path finds nothing.
    fn addition(self) -> Option<&'a str> {
        match self {
            Self::Set { value, create_missing: true } | Self::Insert { value, .. } => Some(value),
            _ => None,
        }
    }
}

fn edit_array(jsonb: &str, index: i32, edit: Edit) -> String {
    let mut items: Vec<_> = elements(jsonb).collect();
    match (position(jsonb, index), edit) {
        (None, _) => drop(items.splice(..0, edit.addition())),
        (Some(place), _) if place >= items.len() => items.extend(edit.addition()),
        (Some(place), Edit::Delete) => drop(items.remove(place)),
        (Some(place), Edit::Set { value, .. }) => items[place] = value,
        (Some(place), Edit::Insert { value, after }) => items.insert(place + usize::from(after), value),
    }
    array(items)
}

fn edit_object(jsonb: &str, key: &str, edit: Edit) -> Result<String> {
    let mut members = members(jsonb)?;
    match (members.iter().position(|(own, _)| own == key), edit) {
        (None, _) => members.extend(edit.addition().map(|value| (key.into(), value))),
        (Some(place), Edit::Delete) => drop(members.remove(place)),
        (Some(place), Edit::Set { value, .. }) => members[place].1 = value,
        (Some(_), Edit::Insert { .. }) => {
            let error = SqlState::INVALID_PARAMETER.error("cannot replace existing key");
            return Err(error.with_hint("Use jsonb_set to replace a value."));
        }
    }
    Ok(object(members))
}

/// A step is only checked once it is reached, and a path that leads nowhere changes nothing.
fn edit_at(jsonb: &str, path: &[Option<&str>], edit: Edit) -> Result<String> {
    refuse_scalar(jsonb, if matches!(edit, Edit::Delete) { "delete path in" } else { "set path in" })?;
    if matches!(jsonb, "[]" | "{}") && edit.addition().is_none() {
        return Ok(jsonb.into());
    }
    let mut parent = jsonb;
    for (number, step) in (1..).zip(path) {
        let Some(step) = step else { fail!(NULL_NOT_ALLOWED, "path element at position {number} is null") };
        let index = match (kind(parent), step_index(step)) {
            (JsonKind::Object, _) => None,
            (JsonKind::Array, None) => {
                fail!(INVALID_TEXT, "path element at position {number} is not an integer: \"{step}\"")
            }
            (JsonKind::Array, index) => index,
            _ => break,
        };
        if number == path.len() {
            let edited = match index {
                Some(index) => edit_array(parent, index, edit),
                None => edit_object(parent, step, edit)?,
            };
            let start = parent.as_ptr().addr() - jsonb.as_ptr().addr();
            return Ok([&jsonb[..start], &edited, &jsonb[start + parent.len()..]].concat());
        }
        let child = match index {
            Some(index) => position(parent, index).and_then(|place| elements(parent).nth(place)),
            None => values_of(parent, step).next(),
        };
        let Some(child) = child else { break };
        parent = child;
    }
    Ok(jsonb.into())
}

/// `#-`.
pub fn without_path(jsonb: &str, path: &[Option<&str>]) -> Result<String> {
    edit_at(jsonb, path, Edit::Delete)
}

pub fn set(jsonb: &str, path: &[Option<&str>], value: &str, create_missing: bool) -> Result<String> {
    edit_at(jsonb, path, Edit::Set { value, create_missing })
}

pub fn insert(jsonb: &str, path: &[Option<&str>], value: &str, after: bool) -> Result<String> {
    edit_at(jsonb, path, Edit::Insert { value, after })
}
