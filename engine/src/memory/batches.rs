//! A batch is often a small window on large buffers. Whatever keeps one would hold, and count, all of them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take;

use crate::Result;

/// Less than this is not worth a copy.
const SLACK_BYTES: usize = 1024;

/// What its own rows take.
pub(crate) fn bytes_of(array: &ArrayRef) -> usize {
    match array.as_string_view_opt() {
        Some(texts) => texts.views().inner().len() + texts.total_buffer_bytes_used(),
        None => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size()),
    }
}

/// The same rows, in buffers that hold little else.
pub(crate) fn trimmed(batch: RecordBatch) -> Result<RecordBatch> {
    let (schema, columns, rows) = batch.into_parts();
    let columns = columns.into_iter().map(|array| match array.as_string_view_opt() {
        _ if array.get_buffer_memory_size() <= bytes_of(&array) / 2 * 3 + SLACK_BYTES => Ok(array),
        Some(texts) => Ok(Arc::new(texts.gc()) as ArrayRef),
        None => take(&array, &UInt32Array::from_iter_values(0..rows as u32), None),
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns.collect::<Result<_, _>>()?, &options)?)
}
