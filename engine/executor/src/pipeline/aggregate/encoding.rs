//! A grouping key's values as 64-bit words, which are equal just where the values are.

use std::sync::Arc;

use arrow::array::{ArrayData, AsArray, BooleanArray, Float32Array, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{DataType, Float32Type};
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_vector::{Column, Data, Integers, Offsets, Vector, is_integer_like};

use super::interner::Interner;

pub(super) enum KeyEncoding {
    Integer,
    Boolean,
    Real,
    /// The value's bytes, in so many words.
    Bytes(usize),
    /// A number for each value, and for NULL.
    Interned(Box<Interner>),
}

const WORD_BYTES: usize = size_of::<i64>();

impl KeyEncoding {
    pub(super) fn new(ty: &DataType) -> Result<Self> {
        Ok(match ty {
            _ if is_integer_like(ty) => Self::Integer,
            DataType::Boolean => Self::Boolean,
            DataType::Float32 => Self::Real,
            DataType::Float64 | DataType::UInt64 => Self::Bytes(1),
            DataType::Decimal128(..) | DataType::FixedSizeBinary(16) => Self::Bytes(2),
            _ => Self::Interned(Interner::new(ty)?.into()),
        })
    }

    pub(super) fn words(&self) -> usize {
        if let Self::Bytes(words) = self { *words } else { 1 }
    }

    pub(super) fn interner(&self) -> Option<&Interner> {
        if let Self::Interned(interner) = self { Some(interner) } else { None }
    }

    /// A column for each word. A row that is NULL in those may have any words.
    pub(super) fn encode(&mut self, key: &Vector) -> Result<Vec<Integers>> {
        let one = |values| vec![Integers::new(values, key.nulls())];
        Ok(match self {
            Self::Integer => match key.integers() {
                Some(integers) => vec![integers],
                None => fail!(DAMAGED_DATA, "a value has more digits than its type {}", key.column.ty),
            },
            Self::Boolean => one(key.to_array()?.as_boolean().values().iter().map(i64::from).collect()),
            Self::Real => one(key
                .to_array()?
                .as_primitive::<Float32Type>()
                .values()
                .iter()
                .map(|own| own.to_bits().into())
                .collect()),
            Self::Bytes(words) => {
                let data = key.to_array()?.to_data();
                let all = &data.buffers()[0].as_chunks::<WORD_BYTES>().0[data.offset() * *words..][..key.len * *words];
                let word = |at| all.chunks_exact(*words).map(|value| i64::from_ne_bytes(value[at])).collect();
                (0..*words).flat_map(|at| one(word(at))).collect()
            }
            Self::Interned(interner) => vec![interner.numbers(key)?],
        })
    }

    pub(super) fn decode(self, ty: DataType, mut words: Vec<Integers>, nulls: Option<NullBuffer>) -> Result<Column> {
        let first = words[0].values.clone();
        Ok(match self {
            Self::Integer => Column::of_integers(ty, Integers { nulls, ..words.remove(0) }),
            Self::Boolean => {
                let values = BooleanBuffer::collect_bool(first.len(), |row| first[row] != 0);
                Column::of_array(Arc::new(BooleanArray::new(values, nulls)))
            }
            Self::Real => {
                let values = first.iter().map(|bits| f32::from_bits(*bits as u32)).collect();
                Column::of_array(Arc::new(Float32Array::new(values, nulls)))
            }
            Self::Bytes(width) => {
                let mut all = vec![0; first.len() * width];
                for (at, own) in words.iter().enumerate() {
                    all.chunks_exact_mut(width).zip(&own.values).for_each(|(value, word)| value[at] = *word);
                }
                let data = ArrayData::builder(ty).len(first.len()).nulls(nulls).add_buffer(Buffer::from_vec(all));
                Column::of_array(make_array(data.align_buffers(true).build()?))
            }
            Self::Interned(interner) => {
                let nulls =
                    NullBuffer::new(BooleanBuffer::collect_bool(first.len(), |row| first[row] != Interner::NULL));
                let codes = Offsets::U32(first.iter().map(|number| *number as u32).collect());
                let data = Data::Codes { codes, entries: Arc::new(Column::of_array(interner.into_values()?)) };
                Column { ty, data, nulls: (nulls.null_count() > 0).then_some(nulls) }
            }
        })
    }
}
