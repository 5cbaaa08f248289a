//! A set on disk, which is searched in place so that the rows being tested keep their order.
//!
//! Each value is an entry: a 64-bit word, a length and so many bytes. An integer is its own word, and any other value
//! has its hash and its row form. The entries are sorted by word and cut into pages, and only each page's first word
//! stays in memory. Entries with the same word share a page.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanBufferBuilder, Int64Array, RecordBatch};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use arrow::row::{RowConverter, SortField};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlanBuilder, ident};
use futures::{StreamExt, TryStreamExt};
use tarn_common::Result;
use tarn_common::memory::{SpillFile, Spool, spill_space};
use tarn_vector::is_integer_like;

use super::{hashes_of, integers_of};
use crate::{Planner, SingleUse, run};

/// Shorter pages would be read no faster.
const PAGE_BYTES: usize = 2048;
const WRITTEN_AT_ONCE: usize = 256 << 10;

pub(super) struct SpilledSet {
    file: SpillFile,
    /// Each page's first word, and where it starts.
    pages: Vec<(i64, u64)>,
}

fn entries_of(values: &ArrayRef) -> Result<(Int64Array, BinaryArray)> {
    if is_integer_like(values.data_type()) {
        let empty = BinaryArray::new(OffsetBuffer::new_zeroed(values.len()), Vec::<u8>::new().into(), None);
        return Ok((Int64Array::new(integers_of(values)?.values, values.logical_nulls()), empty));
    }
    let words = hashes_of(values)?.into_iter().map(u64::cast_signed).collect();
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    let rows = converter.convert_columns(std::slice::from_ref(values))?;
    Ok((Int64Array::new(words, values.logical_nulls()), rows.try_into_binary()?))
}

fn holds(mut page: &[u8], word: i64, bytes: &[u8]) -> bool {
    while let Some((own, rest)) = page.split_first_chunk()
        && let Some((length, rest)) = rest.split_first_chunk()
        && i64::from_ne_bytes(*own) <= word
    {
        let own_bytes;
        (own_bytes, page) = rest.split_at(u32::from_ne_bytes(*length) as usize);
        if i64::from_ne_bytes(*own) == word && own_bytes == bytes {
            return true;
        }
    }
    false
}

impl SpilledSet {
    pub(super) async fn new(planner: &dyn Planner, values: Spool) -> Result<Self> {
        let fields = [("word", DataType::Int64), ("bytes", DataType::Binary)];
        let schema = Arc::new(Schema::new(Vec::from(fields.map(|(name, ty)| Field::new(name, ty, true)))));
        let own_schema = schema.clone();
        let entries = Arc::new(values).read().map(move |batch| {
            let (words, bytes) = entries_of(batch?.column(0))?;
            Ok(RecordBatch::try_new(own_schema.clone(), vec![Arc::new(words), Arc::new(bytes)])?)
        });
        let entries = provider_as_source(SingleUse::table(schema, entries.boxed())?);
        let sorted = LogicalPlanBuilder::scan("members", entries, None)?.sort([ident("word").sort(true, false)])?;
        let task = planner.task_context();
        let mut set = Self { file: spill_space(&task).create()?, pages: Vec::new() };
        let mut batches = run(planner.plan_part(sorted.build()?).await?, task);

        let mut unwritten = Vec::new();
        // The last word, and where in `unwritten` its entries start.
        let mut last = None;
        while let Some(batch) = batches.try_next().await? {
            let words = batch.column(0).as_primitive::<Int64Type>();
            for (word, bytes) in words.iter().zip(batch.column(1).as_binary::<i32>()) {
                let Some((word, bytes)) = word.zip(bytes) else { continue };
                match last {
                    Some((own, start)) if own == word && holds(&unwritten[start..], word, bytes) => continue,
                    Some((own, _)) if own == word => {}
                    _ => {
                        set.start_word(word, &mut unwritten)?;
                        last = Some((word, unwritten.len()));
                    }
                }
                unwritten.extend(word.to_ne_bytes());
                unwritten.extend((bytes.len() as u32).to_ne_bytes());
                unwritten.extend(bytes);
            }
        }
        set.file.append(&unwritten)?;
        Ok(set)
    }

    fn start_word(&mut self, word: i64, unwritten: &mut Vec<u8>) -> Result<()> {
        if unwritten.len() >= WRITTEN_AT_ONCE {
            self.file.append(unwritten)?;
            unwritten.clear();
        }
        let end = self.file.length() + unwritten.len() as u64;
        if self.pages.last().is_none_or(|(_, start)| end - start >= PAGE_BYTES as u64) {
            self.pages.push((word, end));
        }
        Ok(())
    }

    /// Any answer will do for a NULL.
    pub(super) fn contains(&self, sought: &ArrayRef) -> Result<BooleanBuffer> {
        let (words, bytes) = entries_of(sought)?;
        let pages_before = |row: usize| self.pages.partition_point(|(first, _)| *first <= words.value(row));
        let mut wanted =
            Vec::from_iter((0..words.len()).filter_map(|row| Some((pages_before(row).checked_sub(1)?, row))));
        wanted.sort_unstable();
        let mut found = BooleanBufferBuilder::new(words.len());
        found.append_n(words.len(), false);
        for rows in wanted.chunk_by(|a, b| a.0 == b.0) {
            let number = rows[0].0;
            let end = self.pages.get(number + 1).map_or(self.file.length(), |(_, start)| *start);
            let page = self.file.read(self.pages[number].1..end)?;
            rows.iter().for_each(|(_, row)| found.set_bit(*row, holds(&page, words.value(*row), bytes.value(*row))));
        }
        Ok(found.finish())
    }
}
