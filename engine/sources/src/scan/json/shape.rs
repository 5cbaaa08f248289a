//! The type that holds every value of a JSON field.

use std::collections::HashMap;

use tarn_common::Result;
use tarn_types::SqlType;

use super::tape::Value;
use crate::scan::text_files::Numbers;

/// Objects used as maps would otherwise make a column of every key.
pub(super) const MOST_FIELDS: usize = 2000;
/// The same, over all the objects in a row.
const MOST_NESTED_FIELDS: usize = 100_000;

/// The places of an object's fields, by name.
#[derive(Clone, Default)]
pub(super) struct Keys {
    names: Vec<String>,
    places: HashMap<String, usize>,
}

/// Spares most keys a call of `memcmp`.
#[inline]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        length if length != b.len() => false,
        4..8 => a.first_chunk::<4>() == b.first_chunk() && a.last_chunk::<4>() == b.last_chunk(),
        8..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
        _ => a == b,
    }
}

impl Keys {
    /// Most files repeat their keys in one order, so `likely` is tried first.
    #[inline]
    pub(super) fn find(&self, key: &str, likely: usize) -> Option<usize> {
        if self.names.get(likely).is_some_and(|name| is_same(name.as_bytes(), key.as_bytes())) {
            Some(likely)
        } else {
            self.places.get(key).copied()
        }
    }

    pub(super) fn add(&mut self, key: &str) -> usize {
        self.places.insert(key.to_owned(), self.names.len());
        self.names.push(key.to_owned());
        self.names.len() - 1
    }
}

#[derive(Clone, Default)]
enum Shape {
    #[default]
    Null,
    Bool,
    Number(Numbers),
    Array(Box<Shape>),
    Object(Keys, Vec<Shape>),
    Text,
}

#[derive(Clone, Default)]
pub(super) struct RowShape {
    shape: Shape,
    fields: usize,
}

impl RowShape {
    pub(super) fn observe(&mut self, row: Value) -> Result<()> {
        self.shape.observe(row, &mut self.fields)
    }

    /// `None` without rows.
    pub(super) fn settle(self) -> Option<SqlType> {
        (!matches!(self.shape, Shape::Null)).then(|| self.shape.settle())
    }
}

impl Shape {
    /// Widens the shape to hold `value` too. `fields` counts those of the whole row.
    fn observe(&mut self, value: Value, fields: &mut usize) -> Result<()> {
        let first = value.first_byte();
        if matches!(self, Self::Null) {
            *self = match first {
                b'n' => Self::Null,
                b't' | b'f' => Self::Bool,
                b'"' => Self::Text,
                b'[' => Self::Array(Box::default()),
                b'{' => Self::Object(Keys::default(), Vec::new()),
                _ => Self::Number(Numbers::default()),
            };
        }
        let fits = match (&mut *self, first) {
            (_, b'n') | (Self::Text, _) | (Self::Bool, b't' | b'f') => true,
            (Self::Number(numbers), b'-' | b'0'..=b'9' | b'N' | b'I') => numbers.observe(value.raw()),
            (Self::Array(element), b'[') => {
                value.elements().try_for_each(|item| element.observe(item, fields))?;
                true
            }
            (Self::Object(keys, shapes), b'{') => Self::observe_members(keys, shapes, value, fields)?,
            _ => false,
        };
        if !fits {
            *self = Self::Text;
        }
        Ok(())
    }

    /// False if they are too many.
    fn observe_members(keys: &mut Keys, shapes: &mut Vec<Self>, object: Value, fields: &mut usize) -> Result<bool> {
        let mut likely = 0;
        for member in object.members() {
            let (key, value) = member?;
            let place = match keys.find(&key, likely) {
                Some(place) => place,
                None if shapes.len() == MOST_FIELDS || *fields == MOST_NESTED_FIELDS => return Ok(false),
                None => {
                    *fields += 1;
                    shapes.push(Self::Null);
                    keys.add(&key)
                }
            };
            shapes[place].observe(value, fields)?;
            likely = place + 1;
        }
        Ok(true)
    }

    fn settle(self) -> SqlType {
        match self {
            Self::Bool => SqlType::Bool,
            Self::Number(numbers) => numbers.settle(),
            Self::Array(element) => SqlType::array_of(element.settle()),
            Self::Object(keys, shapes) if !shapes.is_empty() => {
                SqlType::Struct(keys.names.into_iter().zip(shapes.into_iter().map(Self::settle)).collect())
            }
            // A struct needs a field, so an object that is always empty is text.
            Self::Object(..) | Self::Null | Self::Text => SqlType::Text,
        }
    }
}
