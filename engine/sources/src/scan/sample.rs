//! Tries conditions on a small sample of a table, for estimates.
//!
//! Each file has a sample of its own, which never goes stale, and which the column cache keeps. An estimate shows in
//! `EXPLAIN` and in the plan, so no sample holds a row that the caller cannot read: one that is hidden, or deleted.
//! Samples are charged to nobody, so none is read under a scan budget.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::logical_expr::Expr;
use futures::TryStreamExt;
use tarn_common::Result;
use tarn_storage::{DataFile, Predicate, Table};
use tarn_vector::{Chunk, Column, Vector};

use super::exec::{Scan, ScanExec};
use super::footer::damaged;
use super::provider::ScanOptions;
use super::row_filter::RowFilter;
use super::{ColumnCache, Source};

const MOST_FILES: usize = 3;
/// A file's sample has so many rows, from among its first [`MOST_READ_ROWS`].
const SAMPLE_ROWS: usize = 1024;
const MOST_READ_ROWS: usize = 200_000;
const LONGEST_ROW_BYTES: u64 = 512;
const SMALL_BYTES: u64 = 1 << 20;
/// In the column cache's keys.
const SAMPLE_GROUP: usize = usize::MAX;

#[derive(Default)]
pub struct SampleCounts {
    /// The rows of the files that pruning leaves, and those of them that the sample was drawn from.
    pub candidates: u64,
    pub drawn_from: u64,
    pub tried: u64,
    pub passed: u64,
}

/// Ascending, one from each stretch of `rows`. Its place in the stretch follows the golden ratio, so that no period in
/// the data keeps step with them.
fn spread(rows: usize) -> impl Iterator<Item = usize> {
    let count = rows.min(SAMPLE_ROWS);
    (0..count).map(move |at| {
        let start = at * rows / count;
        let end = (at + 1) * rows / count;
        start + ((at as f64 * 0.618_033_988_749_895).fract() * (end - start) as f64) as usize
    })
}

impl Source {
    /// Tries `conditions` on some of the files that `filters` leave. `None` where no sample may be taken.
    pub async fn try_on_sample(
        &self,
        state: &dyn Session,
        filters: &[Expr],
        conditions: &[Expr],
    ) -> Result<Option<SampleCounts>> {
        let may_read = !self.is_concealed() && self.options.meter.limit.is_none();
        let Some((table, cache)) = self.whole_table().zip(self.options.columns.as_ref()).filter(|_| may_read) else {
            return Ok(None);
        };
        let files = table.plan(&self.pruned_by(filters)).await?.files;
        let mut counts =
            SampleCounts { candidates: files.iter().map(|file| file.rows).sum(), ..SampleCounts::default() };
        let tests = RowFilter::compile(conditions, self, state)?;
        let chosen = files.iter().step_by(files.len().div_ceil(MOST_FILES).max(1));
        // A bucket's round trips, or very long values, would cost more than most plans gain.
        let is_cheap = |file: &DataFile| {
            !self.store.is_remote(file.bytes())
                && file.size < SMALL_BYTES.max(file.rows.saturating_mul(LONGEST_ROW_BYTES))
        };
        for file in chosen.filter(|file| file.rows > 0 && !file.has_deletes() && is_cheap(file)) {
            let drawn_from = (file.rows as usize).min(MOST_READ_ROWS);
            let mut passing = Vec::from_iter(0..drawn_from.min(SAMPLE_ROWS) as u32);
            counts.drawn_from += drawn_from as u64;
            counts.tried += passing.len() as u64;
            for test in &tests {
                let mut columns = Vec::new();
                for column in &test.columns {
                    columns.push(Vector::whole(self.sample(table, cache, file, *column).await?));
                }
                let rows = Chunk { vectors: columns, len: drawn_from.min(SAMPLE_ROWS) }.select(passing.clone());
                passing = test.test.test(&rows)?.set_indices().map(|at| passing[at]).collect();
                if passing.is_empty() {
                    break;
                }
            }
            counts.passed += passing.len() as u64;
        }
        Ok((counts.tried > 0).then_some(counts))
    }

    /// The same rows of a file, whichever the column.
    async fn sample(&self, table: &Table, cache: &ColumnCache, file: &DataFile, column: usize) -> Result<Arc<Column>> {
        let ty = self.arrow_schema.field(column).data_type().clone();
        let file_key = Arc::new((file.location.clone(), file.size, file.stamp));
        let key = (file_key, SAMPLE_GROUP, self.schema.fields[column].id as usize, ty);
        if let Some(known) = cache.columns.get(&key) {
            return Ok(known);
        }
        let rows = (file.rows as usize).min(MOST_READ_ROWS);
        let options = ScanOptions { meter: Arc::default(), threads: 1, ..self.options.clone() };
        let one_file = Self::of_files(table, vec![file.clone()], Predicate::TRUE, options);
        let scan = Scan { limit: Some(rows), ..one_file.unfiltered(vec![column], Predicate::TRUE).await? };
        let mut batches = ScanExec::new(scan, 1).batches();
        let mut wanted = spread(rows).peekable();
        let mut pieces = Vec::new();
        let mut start = 0;
        while let Some(batch) = batches.try_next().await? {
            let end = start + batch.num_rows();
            let own = std::iter::from_fn(|| wanted.next_if(|row| *row < end)).map(|row| (row - start) as u32);
            pieces.push(Chunk::of_batch(batch).select(own.collect()).vectors[0].compact()?);
            start = end;
        }
        if wanted.next().is_some() {
            return Err(damaged(&file.location, "it has fewer rows than its manifest says"));
        }
        let sample = Arc::new(Column::concat(&key.3, pieces, || Ok(()))?);
        cache.columns.insert(key, sample.clone());
        Ok(sample)
    }
}
