//! A bucket that does not fit in memory. An external sort orders it, and it is written out again in short blocks, each
//! column apart, so that any column can be read at any position.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{SortOptions, concat, partition, take};
use arrow::datatypes::{Field, Schema};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use futures::{StreamExt, TryStreamExt};
use tarn_common::Result;
use tarn_common::memory::{SLICE_BYTES, bytes_of, spill_space, trimmed};
use tarn_sources::scan::{Batches, Chunks};
use tarn_storage::SpillFile;
use tarn_vector::CHUNK_ROWS;

use super::Window;
use super::marks::{Marks, MarksBuilder};
use super::pages::PAGE_ROWS;
use super::sink::Buckets;
use crate::pipeline::external_sort::external_sort;
use crate::pipeline::run::Context;
use crate::pipeline::tasks::{TimeSlice, shared};

pub(super) struct SpilledRows {
    file: Arc<SpillFile>,
    /// Each block's first position, and its columns' places in the file.
    blocks: Vec<(usize, Vec<Range<u64>>)>,
    pub chunk_ranges: Vec<Range<usize>>,
    /// By column.
    pub has_nulls: Vec<bool>,
    pub bytes: Vec<usize>,
}

pub(super) fn sorted_batches(window: &Window, chunks: Chunks, context: &Context) -> Batches {
    let schema = Arc::new(Schema::new(Vec::from_iter(window.types.iter().map(|ty| Field::new("", ty.clone(), true)))));
    let own_schema = schema.clone();
    let batches = chunks.map(move |chunk| chunk?.to_batch(&own_schema));
    let batches = batches.then(|batch| async { (tokio::task::coop::consume_budget().await, batch).1 }).boxed();
    let keys =
        window.partition_by.iter().map(|key| (*key, SortOptions::new(false, false))).chain(window.order_by.clone());
    let keys = keys.map(|(key, options)| PhysicalSortExpr::new(Arc::new(Column::new("", key)), options));
    let Some(order) = LexOrdering::new(keys) else { return batches };
    external_sort(shared(batches, context.threads), order, schema, context.task.clone())
}

fn joined(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(concat(&Vec::from_iter(arrays.iter().map(AsRef::as_ref)))?)
}

/// Which rows of `batch` differ in `keys` from the row before them.
fn starts_in(keys: &[usize], last: Option<&RecordBatch>, batch: &RecordBatch) -> Result<BooleanBuffer> {
    let mut starts = BooleanBufferBuilder::new(batch.num_rows());
    starts.append_n(batch.num_rows(), false);
    starts.set_bit(0, last.is_none());
    if keys.is_empty() {
        return Ok(starts.finish());
    }
    let with_last =
        |key: &usize| joined(&Vec::from_iter(last.into_iter().chain([batch]).map(|own| own.column(*key).clone())));
    let runs = partition(&keys.iter().map(with_last).collect::<Result<Vec<_>>>()?)?.ranges();
    runs[1..].iter().for_each(|run| starts.set_bit(run.start - usize::from(last.is_some()), true));
    Ok(starts.finish())
}

impl SpilledRows {
    /// Also gives where partitions start, and where peers do.
    pub(super) async fn write(buckets: &Buckets, mut sorted: Batches) -> Result<(Self, [Marks; 2])> {
        let window = &buckets.window;
        let mut rows = Self {
            file: buckets.context.spill_file(&window.file)?,
            blocks: Vec::new(),
            chunk_ranges: Vec::new(),
            has_nulls: vec![false; window.types.len()],
            bytes: vec![0; window.types.len()],
        };
        let all_keys = window.partition_by.iter().copied().chain(window.order_by.iter().map(|(key, _)| *key)).collect();
        let space = Some(spill_space(&buckets.context.task));
        let mut starts = [window.partition_by.clone(), all_keys].map(|keys| (keys, MarksBuilder::new(space.clone())));
        let mut last = None;
        let mut chunk_bytes = 0;
        let mut time_slice = TimeSlice::start();
        while let Some(batch) = sorted.try_next().await? {
            for offset in (0..batch.num_rows()).step_by(PAGE_ROWS) {
                let block = batch.slice(offset, PAGE_ROWS.min(batch.num_rows() - offset));
                let positions = starts[0].1.len..starts[0].1.len + block.num_rows();
                starts
                    .iter_mut()
                    .try_for_each(|(keys, starts)| starts.append(&starts_in(keys, last.as_ref(), &block)?))?;
                last = Some(block.slice(block.num_rows() - 1, 1));
                match rows.chunk_ranges.last_mut() {
                    Some(chunk) if positions.end - chunk.start <= CHUNK_ROWS && chunk_bytes < SLICE_BYTES => {
                        chunk.end = positions.end
                    }
                    _ => {
                        rows.chunk_ranges.push(positions.clone());
                        chunk_bytes = 0;
                    }
                }
                chunk_bytes += rows.put(positions.start, &block)?;
            }
            time_slice.yield_if_due().await;
        }
        let [(_, partitions), (_, peers)] = starts;
        Ok((rows, [partitions.finish()?, peers.finish()?]))
    }

    /// Gives the block's bytes.
    fn put(&mut self, position: usize, block: &RecordBatch) -> Result<usize> {
        let mut places = Vec::new();
        let mut all_bytes = 0;
        for (column, array) in block.columns().iter().enumerate() {
            let bytes = bytes_of(array);
            all_bytes += bytes;
            self.bytes[column] += bytes;
            self.has_nulls[column] |= array.logical_null_count() > 0;
            places.push(self.file.put(&trimmed(block.project(&[column])?)?)?);
        }
        self.blocks.push((position, places));
        Ok(all_bytes)
    }

    /// The positions of the block that has `position`, and its values.
    fn block_at(&self, column: usize, position: usize) -> Result<(Range<usize>, RecordBatch)> {
        let (start, places) = &self.blocks[self.blocks.partition_point(|(start, _)| *start <= position) - 1];
        let values = self.file.get(places[column].clone())?;
        Ok((*start..start + values.num_rows(), values))
    }

    /// `rows` is not empty.
    pub(super) fn read(&self, column: usize, mut rows: Range<usize>) -> Result<ArrayRef> {
        let mut parts = Vec::new();
        while !rows.is_empty() {
            let (block, values) = self.block_at(column, rows.start)?;
            parts.push(values.column(0).slice(rows.start - block.start, block.end.min(rows.end) - rows.start));
            rows.start = block.end;
        }
        joined(&parts)
    }

    /// Reads a block again whenever the positions return to it.
    pub(super) fn take(&self, column: usize, mut positions: &[usize]) -> Result<ArrayRef> {
        let mut parts = Vec::new();
        while parts.is_empty() || !positions.is_empty() {
            let (block, values) = self.block_at(column, positions.first().map_or(0, |first| *first))?;
            let rows = positions.iter().take_while(|own| block.contains(own)).map(|own| (own - block.start) as u32);
            let picked = take(values.column(0), &UInt32Array::from(Vec::from_iter(rows)), None)?;
            positions = &positions[picked.len()..];
            parts.push(trimmed(RecordBatch::try_new(values.schema(), vec![picked])?)?.column(0).clone());
        }
        joined(&parts)
    }
}
