//! Reading and decoding chosen rows of chosen columns, touching only the pages that hold them.

use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;
use bytes::{Buf, Bytes};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection, RowSelectionPolicy,
};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use tarn_common::Result;

use super::footer::damaged;
use super::row_groups::{OpenFile, page_rows};

const WORD: usize = 64;

/// Some byte ranges of a file, standing in for the whole.
pub(super) struct Fetched(Vec<(u64, Bytes)>);

impl Fetched {
    pub(super) async fn read(file: &OpenFile, mut wanted: Vec<Range<u64>>) -> Result<Self> {
        wanted.retain(|range| !range.is_empty());
        wanted.sort_by_key(|range| range.start);
        wanted.dedup_by(|next, merged| {
            let touches = next.start <= merged.end;
            merged.end = if touches { merged.end.max(next.end) } else { merged.end };
            touches
        });
        if wanted.last().is_some_and(|last| last.end > file.footer.size) {
            return Err(damaged(&file.footer.location, "its footer points past its end"));
        }
        let checksums = file.footer.checksums.as_ref();
        let parts = file.run.scan.source.store.read_pages(file.data().bytes(), &wanted, checksums).await?;
        file.run.metrics.bytes_read.add(parts.iter().map(Bytes::len).sum());
        Ok(Self(wanted.iter().map(|range| range.start).zip(parts).collect()))
    }

    /// The pages of some Parquet columns that hold the selection's rows.
    pub(super) async fn pages(file: &OpenFile, group: usize, leaves: &[usize], selection: &Selection) -> Result<Self> {
        let wanted = Vec::from_iter(leaves.iter().map(|leaf| ranges(file, group, *leaf, selection)));
        let fetched = Self::read(file, wanted.concat()).await?;
        for (leaf, ranges) in leaves.iter().zip(wanted) {
            let codec = file.footer.metadata().row_group(group).column(*leaf).compression();
            for range in ranges.into_iter().filter(|range| !range.is_empty()) {
                let pages = fetched.get_bytes(range.start, (range.end - range.start) as usize).unwrap_or_default();
                super::page_limit::check(&file.footer.location, &pages, codec)?;
            }
        }
        Ok(fetched)
    }

    fn rest_of_range(&self, start: u64, needed: usize) -> Result<Bytes, ParquetError> {
        let part = self.0.partition_point(|(offset, _)| *offset <= start).checked_sub(1).map(|part| &self.0[part]);
        let part = part
            .map(|(offset, bytes)| ((start - offset) as usize, bytes))
            .filter(|(skipped, bytes)| skipped.saturating_add(needed) <= bytes.len());
        part.map(|(skipped, bytes)| bytes.slice(skipped..))
            .ok_or_else(|| ParquetError::EOF(format!("a page at byte {start} runs out of its column")))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(offset, bytes)| offset + bytes.len() as u64)
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.rest_of_range(start, 0)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.rest_of_range(start, length)?.slice(..length))
    }
}

/// Chosen rows of a row group. Skipping a few rows costs more than decoding them, so whole runs of
/// 64-row words are decoded, and the unwanted rows among them dropped afterwards.
pub(super) struct Selection {
    pub runs: Vec<Range<usize>>,
    /// A bit for each row of the runs.
    pub wanted: BooleanBuffer,
}

impl Selection {
    pub(super) fn new(rows: &BooleanBuffer) -> Self {
        let mut runs = Vec::new();
        let mut last: Option<Range<usize>> = None;
        for (index, _) in rows.bit_chunks().iter_padded().enumerate().filter(|(_, word)| *word != 0) {
            let start = index * WORD;
            match &mut last {
                Some(run) if start - run.end <= WORD => run.end = start + WORD,
                _ => runs.extend(last.replace(start..start + WORD)),
            }
        }
        runs.extend(last.map(|run| run.start..run.end.min(rows.len())));
        let mut wanted = BooleanBufferBuilder::new(runs.iter().map(Range::len).sum());
        runs.iter().for_each(|run| wanted.append_buffer(&rows.slice(run.start, run.len())));
        Self { runs, wanted: wanted.finish() }
    }

    pub(super) fn touches(&self, rows: &Range<usize>) -> bool {
        self.runs.get(self.runs.partition_point(|run| run.end <= rows.start)).is_some_and(|run| run.start < rows.end)
    }

    /// Puts a bit for each row of the runs in its place in a row group of `rows` rows.
    pub(super) fn spread(&self, bits: &BooleanBuffer, rows: usize) -> BooleanBuffer {
        let mut spread = BooleanBufferBuilder::new(rows);
        let mut taken = 0;
        for run in &self.runs {
            spread.append_n(run.start - spread.len(), false);
            spread.append_buffer(&bits.slice(taken, run.len()));
            taken += run.len();
        }
        spread.append_n(rows - spread.len(), false);
        spread.finish()
    }
}

/// Keeps the rows of `arrays` whose bit is set.
pub(super) fn keep(arrays: Vec<ArrayRef>, wanted: &BooleanBuffer) -> Result<Vec<ArrayRef>> {
    if arrays.is_empty() || wanted.count_set_bits() == wanted.len() {
        return Ok(arrays);
    }
    let builder = FilterBuilder::new(&BooleanArray::new(wanted.clone(), None));
    let filter = if arrays.len() > 1 { builder.optimize() } else { builder }.build();
    Ok(arrays.iter().map(|array| filter.filter(array)).collect::<Result<_, _>>()?)
}

/// The bytes of one Parquet column that hold the selection's rows.
pub(super) fn ranges(file: &OpenFile, group: usize, leaf: usize, selection: &Selection) -> Vec<Range<u64>> {
    let chunks = file.footer.metadata().row_group(group);
    let (start, length) = chunks.column(leaf).byte_range();
    let Some(pages) = file.pages(group, leaf) else { return std::iter::once(start..start + length).collect() };
    let touched =
        pages.iter().zip(page_rows(pages, chunks.num_rows() as usize)).filter(|(_, rows)| selection.touches(rows));
    let dictionary = start..pages[0].offset as u64;
    touched
        .map(|(page, _)| page.offset as u64..(page.offset + i64::from(page.compressed_page_size)) as u64)
        .chain([dictionary])
        .collect()
}

/// A reader of the selection's runs for the file's top-level `fields`, which come in file order.
pub(super) async fn reader(
    file: &OpenFile,
    group: usize,
    fields: &[usize],
    selection: &Selection,
    batch_rows: usize,
) -> Result<ParquetRecordBatchReader> {
    let metadata = file.footer.metadata();
    let leaves = Vec::from_iter(fields.iter().flat_map(|field| &file.footer.leaves[*field]).copied());
    let rows = metadata.row_group(group).num_rows() as usize;
    let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
        Fetched::pages(file, group, &leaves, selection).await?,
        file.footer.values.clone(),
    )
    .with_row_groups(vec![group])
    .with_projection(ProjectionMask::leaves(metadata.file_metadata().schema_descr(), leaves))
    .with_batch_size(batch_rows);
    if selection.wanted.len() < rows {
        // The other policy decodes skipped rows too, from pages that were not fetched.
        let runs = RowSelection::from_consecutive_ranges(selection.runs.iter().cloned(), rows);
        builder = builder.with_row_selection(runs).with_row_selection_policy(RowSelectionPolicy::Selectors);
    }
    builder.build().map_err(|error| damaged(&file.footer.location, error))
}
