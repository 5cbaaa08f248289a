//! Arrays of fixed-size elements as byte strings, which are equal just where the arrays are. Arrow's row form also keeps
//! their order, and takes several times the room for that.
//!
//! An array is its elements' bytes and a 0. If any element is NULL, it has zeros for those, then a flag for each element
//! and a 1.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, BooleanBufferBuilder, ListArray, make_array};
use arrow::buffer::{MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef};
use tarn_common::Result;
use tarn_common::error::fail;

pub(super) struct ListCodec {
    element: FieldRef,
    width: usize,
}

impl ListCodec {
    pub(super) fn new(ty: &DataType) -> Option<Self> {
        let DataType::List(element) = ty else { return None };
        Some(Self { width: element.data_type().primitive_width()?, element: element.clone() })
    }

    /// Appends each array to `bytes`, and where it ends to `ends`. Any bytes will do for a NULL.
    pub(super) fn encode(&self, lists: &ListArray, bytes: &mut Vec<u8>, ends: &mut Vec<usize>) {
        let elements = lists.values().to_data();
        let all = &elements.buffers()[0][elements.offset() * self.width..];
        let nulls = elements.nulls().filter(|nulls| nulls.null_count() > 0);
        for span in lists.offsets().windows(2).map(|ends| ends[0] as usize..ends[1] as usize) {
            let start = bytes.len();
            bytes.extend_from_slice(&all[span.start * self.width..span.end * self.width]);
            let nulls = nulls.filter(|nulls| span.clone().any(|at| nulls.is_null(at)));
            if let Some(nulls) = nulls {
                let slots = bytes[start..].chunks_exact_mut(self.width).zip(span.clone());
                slots.filter(|(_, at)| nulls.is_null(*at)).for_each(|(slot, _)| slot.fill(0));
                bytes.extend(span.map(|at| u8::from(nulls.is_valid(at))));
            }
            bytes.push(nulls.is_some().into());
            ends.push(bytes.len());
        }
    }

    /// An empty string gives an empty array.
    pub(super) fn decode<'a>(&self, encoded: impl Iterator<Item = &'a [u8]>) -> Result<ArrayRef> {
        let mut values = MutableBuffer::new(0);
        let mut valid = BooleanBufferBuilder::new(0);
        let mut lengths = Vec::new();
        for own in encoded {
            let (has_nulls, own) = own.split_last().map_or((0, own), |(last, rest)| (*last, rest));
            let length = own.len() / (self.width + usize::from(has_nulls));
            let (elements, flags) = own.split_at(length * self.width);
            values.extend_from_slice(elements);
            flags.iter().for_each(|flag| valid.append(*flag == 1));
            valid.append_n(length - flags.len(), true);
            lengths.push(length);
        }
        if i32::try_from(valid.len()).is_err() {
            fail!(LIMIT_EXCEEDED, "an aggregate's keys can hold at most {} elements at once", i32::MAX);
        }
        let elements = ArrayData::builder(self.element.data_type().clone()).len(valid.len());
        let elements = elements.add_buffer(values.into()).nulls(Some(NullBuffer::new(valid.finish()))).build()?;
        let offsets = OffsetBuffer::from_lengths(lengths);
        Ok(Arc::new(ListArray::try_new(self.element.clone(), offsets, make_array(elements), None)?))
    }
}
