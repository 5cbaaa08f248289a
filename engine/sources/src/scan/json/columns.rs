//! Collecting rows of JSON into columns. An object's fields are found by name, and one that it lacks is NULL.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, NullBufferBuilder, StringViewBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use tarn_common::{Error, Result, SqlState};
use tarn_types::datetime::Zone;
use tarn_types::{SqlType, input};

use super::shape::Keys;
use super::tape::{Value, too_many_values};
use crate::scan::text_files::{CELL_BYTES, Limits};

pub(super) struct Batch<'t> {
    fields: Fields<'t>,
    rows: usize,
    size: Size,
}

struct Size {
    bytes: usize,
    /// An array of objects with few keys in common takes far more room than its text.
    most_bytes: usize,
}

struct Fields<'t> {
    types: &'t [(String, SqlType)],
    keys: Keys,
    columns: Vec<ColumnBuilder<'t>>,
}

enum ColumnBuilder<'t> {
    Scalar(&'t SqlType, StringViewBuilder),
    List { ty: &'t SqlType, items: Box<ColumnBuilder<'t>>, lengths: Vec<usize>, nulls: NullBufferBuilder },
    Struct(Fields<'t>, NullBufferBuilder),
}

fn changed() -> Error {
    SqlState::BAD_FILE_FORMAT.error("the file changed while it was being read")
}

impl<'t> Batch<'t> {
    pub(super) fn new(columns: &'t [(String, SqlType)], limits: &Limits) -> Self {
        let size = Size { bytes: 0, most_bytes: 4 * limits.longest_row };
        Self { fields: Fields::new(columns), rows: 0, size }
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn bytes(&self) -> usize {
        self.size.bytes
    }

    pub(super) fn push(&mut self, row: Value) -> Result<()> {
        self.rows += 1;
        self.fields.push(Some(row), &mut self.size)
    }

    pub(super) fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        self.rows = 0;
        self.size.bytes = 0;
        self.fields.finish()
    }
}

impl<'t> Fields<'t> {
    fn new(types: &'t [(String, SqlType)]) -> Self {
        let mut keys = Keys::default();
        for (name, _) in types {
            keys.add(name);
        }
        Self { types, keys, columns: types.iter().map(|(_, ty)| ColumnBuilder::new(ty)).collect() }
    }

    fn push(&mut self, object: Option<Value>, size: &mut Size) -> Result<()> {
        let mut values = vec![None; self.columns.len()];
        let mut likely = 0;
        // Of a key that repeats, the last value counts.
        for member in object.into_iter().flat_map(Value::members) {
            let (key, value) = member?;
            let place = self.keys.find(&key, likely).ok_or_else(changed)?;
            values[place] = Some(value);
            likely = place + 1;
        }
        self.columns.iter_mut().zip(values).try_for_each(|(column, value)| column.push(value, size))
    }

    fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        self.columns.iter_mut().map(ColumnBuilder::finish).collect()
    }
}

impl<'t> ColumnBuilder<'t> {
    fn new(ty: &'t SqlType) -> Self {
        let nulls = NullBufferBuilder::new(0);
        match ty {
            SqlType::Array(ty) => Self::List { ty, items: Box::new(Self::new(ty)), lengths: Vec::new(), nulls },
            SqlType::Struct(fields) => Self::Struct(Fields::new(fields), nulls),
            _ => Self::Scalar(ty, StringViewBuilder::with_capacity(0)),
        }
    }

    fn push(&mut self, value: Option<Value>, size: &mut Size) -> Result<()> {
        let value = value.filter(|value| value.first_byte() != b'n');
        size.bytes += CELL_BYTES;
        match (self, value.map(Value::first_byte)) {
            (Self::Scalar(_, texts), _) => {
                let text = value.map(Value::text).transpose()?;
                size.bytes += text.as_ref().map_or(0, |text| text.len());
                texts.append_option(text);
            }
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
            _ => return Err(changed()),
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(match self {
            // No column is a time, so the zone is idle.
            Self::Scalar(ty, texts) => input::parse(&texts.finish(), ty, Zone::UTC)?,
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
