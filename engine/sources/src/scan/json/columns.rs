//! Collecting rows of JSON into columns. An object's fields are found by name, and one that it lacks is NULL.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, NullBufferBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use tarn_common::Result;
use tarn_types::SqlType;
use tarn_types::datetime::Zone;

use super::shape::Keys;
use super::tape::{Value, too_many_values};
use crate::scan::text_files::pieces::{Decoded, surprise};
use crate::scan::text_files::{BATCH_BYTES, BATCH_ROWS, CELL_BYTES, Limits, Scalars};

pub(super) struct Batch<'t> {
    fields: Fields<'t>,
    rows: usize,
    size: Size,
}

struct Size {
    bytes: usize,
    /// An array of objects with few keys in common takes far more room than its text.
    most_bytes: usize,
    /// Whether the row has a value that could speak for another type.
    is_doubtful: bool,
}

struct Fields<'t> {
    types: &'t [(String, SqlType)],
    keys: Keys,
    /// Those that are wanted, each with its place among the keys.
    columns: Vec<(usize, ColumnBuilder<'t>)>,
    /// Where the present object has each key's value.
    found: Vec<Option<usize>>,
}

enum ColumnBuilder<'t> {
    Scalar(&'t SqlType, Scalars),
    List { ty: &'t SqlType, items: Box<ColumnBuilder<'t>>, lengths: Vec<usize>, nulls: NullBufferBuilder },
    Struct(Fields<'t>, NullBufferBuilder),
}

impl<'t> Batch<'t> {
    pub(super) fn new(columns: &'t [(String, SqlType)], wanted: &[usize], limits: &Limits) -> Self {
        let size = Size { bytes: 0, most_bytes: 4 * limits.longest_row, is_doubtful: false };
        Self { fields: Fields::new(columns, wanted.iter().copied()), rows: 0, size }
    }

    pub(super) fn is_full(&self) -> bool {
        self.rows == BATCH_ROWS || self.size.bytes >= BATCH_BYTES
    }

    /// True if one of its values could speak for another type than its column's.
    pub(super) fn push(&mut self, row: Value) -> Result<bool> {
        self.rows += 1;
        self.fields.push(Some(row), &mut self.size).map(|()| take(&mut self.size.is_doubtful))
    }

    pub(super) fn finish(&mut self) -> Result<Decoded> {
        Ok(Decoded { rows: take(&mut self.rows), columns: self.fields.finish()?, bytes: take(&mut self.size.bytes) })
    }
}

impl<'t> Fields<'t> {
    fn new(types: &'t [(String, SqlType)], wanted: impl Iterator<Item = usize>) -> Self {
        let mut keys = Keys::default();
        for (name, _) in types {
            keys.add(name);
        }
        let columns = wanted.map(|place| (place, ColumnBuilder::new(&types[place].1))).collect();
        Self { types, keys, columns, found: vec![None; types.len()] }
    }

    fn push(&mut self, object: Option<Value>, size: &mut Size) -> Result<()> {
        if let Some(object) = object {
            let mut likely = 0;
            // Of a key that repeats, the last value counts.
            for member in object.members() {
                let (key, value) = member?;
                let place = self.keys.find(&key, likely).ok_or_else(surprise)?;
                self.found[place] = Some(object.offset_of(value));
                likely = place + 1;
            }
        }
        self.columns.iter_mut().try_for_each(|(place, column)| {
            column.push(object.zip(self.found[*place].take()).map(|(object, offset)| object.at(offset)), size)
        })
    }

    fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        self.columns.iter_mut().map(|(_, column)| column.finish()).collect()
    }
}

impl<'t> ColumnBuilder<'t> {
    fn new(ty: &'t SqlType) -> Self {
        let nulls = NullBufferBuilder::new(0);
        match ty {
            SqlType::Array(ty) => Self::List { ty, items: Box::new(Self::new(ty)), lengths: Vec::new(), nulls },
            SqlType::Struct(fields) => Self::Struct(Fields::new(fields, 0..fields.len()), nulls),
            _ => Self::Scalar(ty, Scalars::new(ty)),
        }
    }

    fn push(&mut self, value: Option<Value>, size: &mut Size) -> Result<()> {
        let value = value.filter(|value| value.first_byte() != b'n');
        size.bytes += CELL_BYTES;
        match (self, value.map(Value::first_byte)) {
            (Self::Scalar(ty, values), _) => match value {
                None => values.push_null(),
                Some(value) if values.push_plain(value.raw()) => {}
                Some(value) => {
                    let text = value.text()?;
                    size.bytes += text.len();
                    size.is_doubtful |= value.first_byte() != b'"' || **ty != SqlType::Text;
                    values.push(&text)?;
                }
            },
            (Self::List { items, lengths, nulls, .. }, None | Some(b'[')) => {
                let mut length = 0;
                for item in value.into_iter().flat_map(Value::elements) {
                    if size.bytes > size.most_bytes {
                        return Err(too_many_values());
                    }
                    items.push(Some(item), size)?;
                    length += 1;
                }
                lengths.push(length);
                nulls.append(value.is_some());
            }
            (Self::Struct(fields, nulls), None | Some(b'{')) => {
                fields.push(value, size)?;
                nulls.append(value.is_some());
            }
            _ => return Err(surprise()),
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(match self {
            // No column is a time, so the zone is idle.
            Self::Scalar(_, values) => values.finish(Zone::UTC)?,
            Self::List { ty, items, lengths, nulls } => {
                let offsets = OffsetBuffer::from_lengths(take(lengths));
                Arc::new(ListArray::try_new(ty.to_field("item"), offsets, items.finish()?, nulls.finish())?)
            }
            Self::Struct(fields, nulls) => {
                let types = fields.types.iter().map(|(name, ty)| ty.to_field(name)).collect();
                Arc::new(StructArray::try_new(types, fields.finish()?, nulls.finish())?)
            }
        })
    }
}
