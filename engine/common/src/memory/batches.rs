//! A batch is often a small window on large buffers. Whatever keeps one would hold, and count, all of them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, RecordBatchOptions, StructArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use crate::Result;

/// Less than this is not worth a copy.
const SLACK_BYTES: usize = 1024;
/// About how much of wide rows is worked on at once.
pub const SLICE_BYTES: usize = 4 << 20;

/// What its own rows take, or would if each had a copy of the values that they share.
pub fn bytes_of(array: &ArrayRef) -> usize {
    if let Some(texts) = array.as_string_view_opt() {
        return texts.views().inner().len() + texts.total_buffer_bytes_used();
    }
    if let Some(bytes) = array.as_binary_view_opt() {
        return bytes.views().inner().len() + bytes.total_buffer_bytes_used();
    }
    if let Some(lists) = array.as_list_opt::<i32>() {
        let [first, last] = [0, lists.len()].map(|row| lists.offsets()[row] as usize);
        return size_of_val(lists.value_offsets()) + bytes_of(&lists.values().slice(first, last - first));
    }
    match array.as_struct_opt() {
        Some(structs) => structs.columns().iter().map(bytes_of).sum(),
        None => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size()),
    }
}

/// The batch in slices that are small enough to copy. A join can have thousands of rows share one large value.
pub fn slices_to_copy(batch: RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let bytes: usize = batch.columns().iter().map(bytes_of).sum();
    let rows = batch.num_rows();
    let step = rows.div_ceil(bytes / SLICE_BYTES + 1).max(1);
    (0..rows).step_by(step).map(move |start| batch.slice(start, step.min(rows - start)))
}

/// The same rows, in buffers that hold little else.
pub fn trimmed(batch: RecordBatch) -> Result<RecordBatch> {
    let (schema, columns, rows) = batch.into_parts();
    let columns = columns.into_iter().map(|array| {
        let is_tight = array.get_buffer_memory_size() <= bytes_of(&array) / 2 * 3 + SLACK_BYTES;
        if is_tight { Ok(array) } else { copied(&array) }
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns.collect::<Result<_, _>>()?, &options)?)
}

/// Only its own values, in new buffers. Picking rows would still share the buffers that views point into.
fn copied(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        DataType::List(field) => {
            let lists = array.as_list::<i32>();
            let [first, last] = [0, lists.len()].map(|row| lists.offsets()[row] as usize);
            let offsets = OffsetBuffer::from_lengths(lists.offsets().lengths());
            let values = copied(&lists.values().slice(first, last - first))?;
            Arc::new(ListArray::try_new(field.clone(), offsets, values, lists.nulls().cloned())?)
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(copied).collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, array.nulls().cloned(), array.len())?)
        }
        _ => take(array, &UInt32Array::from_iter_values(0..array.len() as u32), None)?,
    })
}
