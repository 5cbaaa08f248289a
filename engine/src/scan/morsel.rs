//! Reading one row group: filter columns first, and the others only where rows survive.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int32Type;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::basic::Encoding;

use super::adapt::adapt;
use super::deletes::surviving;
use super::fetch::{self, Selection, keep};
use super::footer::damaged;
use super::queue::Batches;
use super::row_filter::{Integers, RowFilter, codes_passing, without_nulls};
use super::row_groups::{OpenFile, page_rows};
use crate::{Error, Result, SqlType};

pub(super) struct Morsel {
    pub file: Arc<OpenFile>,
    pub group: usize,
    /// The position in the file of the group's first row.
    pub first_row: u64,
    /// All of the group's rows, unless a limit needs fewer.
    pub leading_rows: usize,
}

/// The rows that have passed so far, and the columns that were decoded to test them.
struct Survivors {
    /// A bit for each row of the group.
    rows: BooleanBuffer,
    /// The rows that `columns` hold.
    selection: Selection,
    /// By table column, in their stored form.
    columns: BTreeMap<usize, ArrayRef>,
}

impl Survivors {
    /// `passing` has a bit for each row of the selection.
    fn narrow(&mut self, passing: &BooleanBuffer) -> Result<()> {
        self.rows = self.selection.spread(&(passing & &self.selection.wanted), self.rows.len());
        let narrower = Selection::new(&self.rows);
        if narrower.wanted.len() < self.selection.wanted.len() {
            let still_held = self
                .selection
                .within(&narrower.spread(&BooleanBuffer::new_set(narrower.wanted.len()), self.rows.len()));
            let arrays = keep(self.columns.values().cloned().collect(), &still_held)?;
            self.columns.values_mut().zip(arrays).for_each(|(held, array)| *held = array);
        }
        self.selection = narrower;
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.selection.runs.is_empty()
    }
}

impl Morsel {
    pub(super) fn read(self) -> Batches {
        let file = self.file.clone();
        let batches =
            stream::once(self.open()).map_ok(|output| stream::iter(output.into_iter().flatten())).try_flatten();
        // Parquet's decoders can panic on damaged pages.
        let guarded = AssertUnwindSafe(batches).catch_unwind();
        guarded
            .map(move |batch| {
                batch.unwrap_or_else(|panic| Err(damaged(&file.footer.location, Error::from_panic(panic))))
            })
            .boxed()
    }

    async fn open(self) -> Result<Option<Output>> {
        let (run, group) = (self.file.run.clone(), self.group);
        if !self.file.passes_bloom_filters(group).await? {
            run.metrics.row_groups_skipped_by_bloom.add(1);
            return Ok(None);
        }
        run.metrics.row_groups_kept.add(1);
        let mut rows = self.file.rows_in_matching_pages(group);
        if self.leading_rows < rows.len() {
            rows = BooleanBuffer::collect_bool(rows.len(), |row| row < self.leading_rows);
        }
        if !self.file.deleted.is_empty() {
            let before = rows.count_set_bits();
            rows = &rows & &surviving(&self.file.deleted, self.first_row..self.first_row + rows.len() as u64);
            run.metrics.rows_deleted.add(before - rows.count_set_bits());
        }
        let mut survivors = Survivors { selection: Selection::new(&rows), rows, columns: BTreeMap::new() };
        self.count_pages(&survivors.selection);
        self.apply_equality_deletes(&mut survivors).await?;
        let candidates = survivors.rows.count_set_bits();
        self.filter(&mut survivors).await?;
        let kept = survivors.rows.count_set_bits();
        run.metrics.rows_kept.add(kept);
        run.metrics.rows_skipped.add(candidates - kept);
        if kept == 0 { Ok(None) } else { self.output(survivors, kept).await.map(Some) }
    }

    fn count_pages(&self, selection: &Selection) {
        let (file, scan) = (&self.file, &self.file.run.scan);
        let rows = file.footer.metadata().row_group(self.group).num_rows() as usize;
        let is_read = |column: &usize| {
            scan.projection.contains(column) || scan.filters.iter().any(|filter| filter.columns.contains(column))
        };
        let leaves = (0..file.fields.len())
            .filter(is_read)
            .filter_map(|column| file.fields[column])
            .flat_map(|field| &file.footer.leaves[field]);
        for page in leaves.filter_map(|leaf| file.pages(self.group, *leaf)).flat_map(|pages| page_rows(pages, rows)) {
            let metrics = &file.run.metrics;
            if selection.touches(&page) { &metrics.pages_kept } else { &metrics.pages_skipped }.add(1);
        }
    }

    /// Before any filter, which must not see a deleted row.
    async fn apply_equality_deletes(&self, survivors: &mut Survivors) -> Result<()> {
        let (run, data) = (&self.file.run, self.file.data());
        for deletes in run.scan.equality.for_file(data) {
            let (before, mut stored) = (survivors.rows.count_set_bits(), Vec::new());
            if before == 0 {
                break;
            }
            for (field, ty) in &deletes.columns {
                stored.push(self.stored_or_absent(field, ty, &survivors.selection).await?);
            }
            survivors.narrow(&deletes.surviving(stored, data, &run.scan.source, &run.metrics.bytes_read).await?)?;
            run.metrics.rows_deleted.add(before - survivors.rows.count_set_bits());
        }
        Ok(())
    }

    /// Runs the cheap tests first: kernels, then join keys, then the general filters.
    async fn filter(&self, survivors: &mut Survivors) -> Result<()> {
        let run = &self.file.run;
        let (kernels, general) =
            run.scan.filters.split_at(run.scan.filters.partition_point(|filter| filter.kernel.is_some()));
        let mut key_filters: Vec<_> = run
            .key_filters
            .iter()
            .filter(|(_, filter)| filter.is_useful())
            .map(|(column, filter)| (*column, filter, filter.pass_rate()))
            .collect();
        key_filters.sort_by(|a, b| a.2.total_cmp(&b.2));
        // Keys that reject nearly everything leave little for even a kernel to decode.
        let (sharp, blunt) = key_filters.split_at(key_filters.partition_point(|(.., pass_rate)| *pass_rate < 0.01));
        for (key_filters, filters) in [(sharp, kernels), (blunt, general)] {
            for (column, filter, _) in key_filters {
                if !survivors.is_empty() && self.file.comparable_column(*column).is_some() {
                    let values = self.decode(*column, survivors, false).await?;
                    if let Some(passing) = Integers::of(&values).and_then(|integers| filter.test(&integers)) {
                        survivors.narrow(&without_nulls(passing, &values))?;
                    }
                }
            }
            for filter in filters {
                if !survivors.is_empty() {
                    let passing = self.test(filter, survivors).await?;
                    survivors.narrow(&passing)?;
                }
            }
        }
        survivors.columns.retain(|column, _| run.scan.projection.contains(column));
        Ok(())
    }

    /// A verdict for each row of the selection. Those for rows already rejected do not matter.
    async fn test(&self, filter: &RowFilter, survivors: &mut Survivors) -> Result<BooleanBuffer> {
        let (metrics, mut stored) = (&self.file.run.metrics, Vec::new());
        for column in &filter.columns {
            stored.push(self.decode(*column, survivors, filter.columns.len() == 1).await?);
        }
        let is_comparable = filter.columns.iter().all(|column| self.file.comparable_column(*column).is_some());
        if let Some(passing) = filter.kernel.as_ref().filter(|_| is_comparable).and_then(|kernel| kernel.run(&stored)) {
            metrics.kernel_filters.add(1);
            return Ok(passing);
        }
        if let [column] = stored.as_slice()
            && let Some(passing) = test_dictionary(filter, column)
        {
            metrics.dictionary_filters.add(1);
            return Ok(passing);
        }
        // An expression can fail, so it must not see rows that an earlier filter rejected.
        metrics.general_filters.add(1);
        let wanted = &survivors.selection.wanted;
        let columns =
            keep(stored, wanted)?.into_iter().zip(&filter.columns).map(|(array, column)| self.convert(*column, &array));
        let verdicts = filter.evaluate(columns.collect::<Result<_>>()?, wanted.count_set_bits())?;
        if verdicts.len() == wanted.len() {
            return Ok(verdicts);
        }
        let mut passing = BooleanBufferBuilder::new(wanted.len());
        passing.append_n(wanted.len(), false);
        wanted.set_indices().zip(&verdicts).for_each(|(row, verdict)| passing.set_bit(row, verdict));
        Ok(passing.finish())
    }

    fn is_all_dictionary(&self, column: usize) -> bool {
        let chunks = self.file.footer.metadata().row_group(self.group);
        let encodings =
            self.file.comparable_column(column).and_then(|leaf| chunks.column(leaf).page_encoding_stats_mask());
        encodings.is_some_and(|mask| mask.is_only(Encoding::RLE_DICTIONARY) || mask.is_only(Encoding::PLAIN_DICTIONARY))
    }

    /// The column for every row of the selection, decoded once.
    async fn decode(&self, column: usize, survivors: &mut Survivors, may_be_codes: bool) -> Result<ArrayRef> {
        if let Some(array) = survivors.columns.get(&column) {
            return Ok(array.clone());
        }
        let as_codes = may_be_codes && self.file.run.scan.source.options.kernels && self.is_all_dictionary(column);
        let array = match self.file.fields[column] {
            Some(field) => self.read_field(field, &survivors.selection, as_codes).await?,
            None => self.unstored(column, &survivors.selection).await?,
        };
        survivors.columns.insert(column, array.clone());
        Ok(array)
    }

    pub(super) async fn read_field(&self, field: usize, selection: &Selection, as_codes: bool) -> Result<ArrayRef> {
        let (file, rows) = (&self.file, selection.wanted.len());
        let layout = if as_codes { &file.footer.dictionaries } else { &file.footer.values };
        let mut reader = fetch::reader(file, self.group, &[field], selection, layout, rows).await?;
        Ok(self.next_columns(&mut reader, rows)?.remove(0))
    }

    fn next_columns(&self, reader: &mut ParquetRecordBatchReader, rows: usize) -> Result<Vec<ArrayRef>> {
        match reader.next() {
            Some(Ok(batch)) if batch.num_rows() == rows => Ok(batch.into_parts().1),
            Some(Err(error)) => Err(damaged(&self.file.footer.location, error)),
            _ => Err(damaged(&self.file.footer.location, "a column has fewer rows than its row group")),
        }
    }

    fn convert(&self, column: usize, stored: &ArrayRef) -> Result<ArrayRef> {
        let source = &self.file.run.scan.source;
        let (field, ty) = (&source.schema.fields[column], &source.types[column]);
        adapt(stored, ty, source.table().map(|_| &field.ty)).map_err(|error| {
            error.state.error(format!(
                "could not read column \"{}\" of \"{}\": {error}",
                field.name, self.file.footer.location
            ))
        })
    }

    async fn output(self, mut survivors: Survivors, kept: usize) -> Result<Output> {
        let (file, scan) = (&self.file, &self.file.run.scan);
        for column in scan.projection.iter().filter(|column| file.fields[**column].is_none()) {
            self.decode(*column, &mut survivors, false).await?;
        }
        let undecoded = scan.projection.iter().filter(|column| !survivors.columns.contains_key(column));
        let mut fields: Vec<_> = undecoded.filter_map(|column| file.fields[*column]).collect();
        fields.sort_unstable();
        fields.dedup();
        // Batches of about the usual size come out, however selective the filters were.
        let decoded = survivors.selection.wanted.len();
        let step = (scan.batch_rows * decoded.div_ceil(kept).min(8)).min(decoded);
        let reader = match fields.is_empty() {
            true => None,
            false => {
                Some(fetch::reader(file, self.group, &fields, &survivors.selection, &file.footer.values, step).await?)
            }
        };
        Ok(Output { morsel: self, survivors, fields, reader, step, position: 0 })
    }
}

/// Runs the filter once for each dictionary entry, then a kernel over the codes.
fn test_dictionary(filter: &RowFilter, column: &ArrayRef) -> Option<BooleanBuffer> {
    let dictionary = column.as_dictionary_opt::<Int32Type>()?;
    let entries = adapt(dictionary.values(), &SqlType::Text, None).ok()?;
    // A failure may come from an entry that no surviving row has, so the general path decides.
    let passing = filter.evaluate(vec![entries.clone()], entries.len()).ok()?;
    let verdicts = without_nulls(codes_passing(dictionary.keys().values(), &passing), column);
    let Some(nulls) = column.nulls().filter(|nulls| nulls.null_count() > 0) else { return Some(verdicts) };
    let null_passes = filter.evaluate(vec![new_null_array(entries.data_type(), 1)], 1).ok()?.value(0);
    Some(if null_passes { &verdicts | &!nulls.inner() } else { verdicts })
}

/// The surviving rows of a morsel, a batch at a time.
struct Output {
    morsel: Morsel,
    survivors: Survivors,
    /// The file's fields that `reader` gives.
    fields: Vec<usize>,
    reader: Option<ParquetRecordBatchReader>,
    step: usize,
    position: usize,
}

impl Output {
    fn batch(&mut self, start: usize, wanted: &BooleanBuffer) -> Result<RecordBatch> {
        let (morsel, rows) = (&self.morsel, wanted.len());
        let scan = &morsel.file.run.scan;
        let fresh = self.reader.as_mut().map_or(Ok(Vec::new()), |reader| morsel.next_columns(reader, rows))?;
        let stored = scan.projection.iter().map(|column| {
            let read =
                || fresh[self.fields.partition_point(|earlier| Some(*earlier) < morsel.file.fields[*column])].clone();
            self.survivors.columns.get(column).map_or_else(read, |array| array.slice(start, rows))
        });
        let columns = keep(stored.collect(), wanted)?
            .into_iter()
            .zip(&scan.projection)
            .map(|(array, column)| morsel.convert(*column, &array));
        let options = RecordBatchOptions::new().with_row_count(Some(wanted.count_set_bits()));
        Ok(RecordBatch::try_new_with_options(scan.output_schema.clone(), columns.collect::<Result<_>>()?, &options)?)
    }
}

impl Iterator for Output {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let (start, all) = (self.position, &self.survivors.selection.wanted);
        let wanted = (start < all.len()).then(|| all.slice(start, self.step.min(all.len() - start)))?;
        self.position += wanted.len();
        Some(self.batch(start, &wanted))
    }
}
