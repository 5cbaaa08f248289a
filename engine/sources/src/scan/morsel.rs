//! Reads one row group with late materialisation: the filter columns first, and the others only where rows survive.
//!
//! A bitmap of surviving rows is narrowed by the page index, by deletes, and then by the filters, cheapest first. A
//! filter that can fail never sees a deleted row, or one that an earlier filter rejected. One that cannot fail runs on
//! all rows where that is faster. A loaded column has a slot for every row, but is valid only for those that had
//! survived when it was loaded.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::{Error, Result};
use tarn_expression::FilterMethod;
use tarn_storage::{Buffer, Predicate, Prefetch};
use tarn_vector::kernels::Kernels;
use tarn_vector::{CHUNK_ROWS, Chunk, Column, SelectionVector, Vector, positions};

use super::Scanned;
use super::deletes::surviving;
use super::fetch::{self, Selection};
use super::footer::damaged;
use super::postponed::{Postponed, RankedRows};
use super::queue::Chunks;
use super::row_groups::{OpenFile, page_rows};

/// The columns of a larger row group are not held whole, unless a filter needs them.
const LARGEST_HELD_ROWS: usize = 2 << 20;
/// When fewer than one row in this many survive, even a kernel is faster on just those.
const SPARSE: usize = 24;
/// When fewer than one row in this many are dropped, the rest go on under a mask, and not as a list.
const DENSE: usize = 4;

pub(super) struct Morsel {
    pub file: Arc<OpenFile>,
    pub group: usize,
    /// The position in the file of the group's first row.
    pub first_row: u64,
    /// All of the group's rows, unless a limit needs fewer.
    pub leading_rows: usize,
    pub _ahead: Prefetch,
}

/// The rows that have passed so far, and the columns that were loaded to test them.
struct Survivors {
    /// A bit for each row of the group.
    rows: BooleanBuffer,
    count: usize,
    /// The same rows as a list, if that has been made.
    picks: Option<Arc<SelectionVector>>,
    /// By table column.
    columns: BTreeMap<usize, Arc<Column>>,
}

impl Survivors {
    fn new(rows: BooleanBuffer) -> Self {
        Self { count: Kernels::best().count(&rows), rows, picks: None, columns: BTreeMap::new() }
    }

    fn picks(&mut self) -> Arc<SelectionVector> {
        self.picks.get_or_insert_with(|| SelectionVector::of(positions(&self.rows))).clone()
    }

    /// `rows` ascend, and have all survived so far.
    fn keep_listed(&mut self, rows: Vec<u32>) {
        self.rows = bitmap(rows.iter().copied(), self.rows.len());
        self.count = rows.len();
        self.picks = Some(SelectionVector::of(rows));
    }

    fn keep(&mut self, passing: &BooleanBuffer) {
        self.rows = if self.count == self.rows.len() { passing.clone() } else { &self.rows & passing };
        self.count = Kernels::best().count(&self.rows);
        self.picks = None;
    }

    /// Keeps the rows for which `test` holds. It sees rejected rows too, unless it `only_survivors`.
    fn test(
        &mut self,
        columns: &[usize],
        only_survivors: bool,
        test: impl FnOnce(&Chunk) -> Result<BooleanBuffer>,
    ) -> Result<()> {
        let (columns, rows): (Vec<_>, _) =
            (columns.iter().map(|column| self.columns[column].clone()).collect(), self.rows.len());
        if self.count == rows || !only_survivors {
            let passing = test(&Chunk { vectors: columns.into_iter().map(Vector::whole).collect(), len: rows })?;
            self.keep(&passing);
            return Ok(());
        }
        let picks = self.picks();
        let passing = positions(&test(&Chunk::picked(&columns, &picks))?);
        if passing.len() < self.count {
            self.keep_listed(passing.into_iter().map(|place| picks.rows[place as usize]).collect());
        }
        Ok(())
    }
}

fn bitmap(set: impl Iterator<Item = u32>, rows: usize) -> BooleanBuffer {
    let mut words = vec![0_u64; rows.div_ceil(64)];
    set.for_each(|row| words[row as usize / 64] |= 1 << (row % 64));
    BooleanBuffer::new(words.into(), 0, rows)
}

/// Parquet's decoders can panic on damaged pages.
fn guarded(file: Arc<OpenFile>, output: impl Future<Output = Result<Option<Output>>> + Send + 'static) -> Chunks {
    let chunks = stream::once(output).map_ok(|output| stream::iter(output.into_iter().flatten())).try_flatten();
    let failure = move |panic| Err(damaged(&file.footer.location, Error::from_panic(panic)));
    AssertUnwindSafe(chunks).catch_unwind().map(move |chunk| chunk.unwrap_or_else(&failure)).boxed()
}

type Output = Box<dyn Iterator<Item = Result<Chunk>> + Send>;

impl Morsel {
    pub(super) fn rows(&self) -> usize {
        self.file.footer.metadata().row_group(self.group).num_rows() as usize
    }

    /// The rows that the page index and the limit leave.
    pub(super) fn candidates(&self) -> BooleanBuffer {
        let run = &self.file.run;
        match self.leading_rows < self.rows() {
            true => BooleanBuffer::collect_bool(self.rows(), |row| row < self.leading_rows),
            // A cached column is tested against a join's keys sooner than its pages' bounds are read.
            false if run.key_filters.iter().all(|(column, _)| self.is_cached(*column)) => {
                self.file.rows_in_matching_pages(&run.scan.predicate, self.group)
            }
            false => self.file.rows_in_matching_pages(run.predicate(), self.group),
        }
    }

    pub(super) fn read(self, postponed: Option<Postponed>) -> Chunks {
        guarded(self.file.clone(), self.open(postponed))
    }

    async fn open(self, postponed: Option<Postponed>) -> Result<Option<Output>> {
        let run = self.file.run.clone();
        let group = self.group;
        self.file.advance(self.rows() as u64);
        let top = run.top.as_ref().filter(|_| run.scan.source.options.pruning);
        let best_so_far = top.map(|(column, top)| top.predicate(&run.scan.source.schema.fields[*column]));
        if best_so_far.as_ref().is_some_and(|predicate| !self.file.may_match(predicate, group..group + 1).value(0)) {
            run.metrics.row_groups_skipped_by_bounds.add(1);
            return Ok(None);
        }
        if !self.file.passes_bloom_filters(group).await? {
            run.metrics.row_groups_skipped_by_bloom.add(1);
            return Ok(None);
        }
        run.metrics.row_groups_kept.add(1);
        let mut rows = self.candidates();
        if let Some(predicate) = best_so_far.filter(|predicate| *predicate != Predicate::TRUE) {
            rows = &rows & &self.file.rows_in_matching_pages(&predicate, group);
        }
        let mut survivors = Survivors::new(rows);
        self.count_pages(&survivors.rows)?;
        let memory = self.count_memory()?;
        let before = survivors.count;
        let _rest = self.prefetch(true);
        if !self.file.deleted.is_empty() {
            survivors.keep(&surviving(&self.file.deleted, self.first_row..self.first_row + self.rows() as u64));
        }
        self.apply_equality_deletes(&mut survivors).await?;
        let candidates = survivors.count;
        run.metrics.rows_deleted.add(before - candidates);
        self.filter(&mut survivors).await?;
        let best = self.keep_best(&mut survivors).await?;
        run.metrics.rows_kept.add(survivors.count);
        run.metrics.rows_skipped.add(candidates - survivors.count);
        let is_at_hand = |column: &usize| survivors.columns.contains_key(column) || self.is_cached(*column);
        match postponed.zip(best) {
            Some((postponed, best))
                if !self.file.is_remote
                    && !run.scan.projection.iter().all(is_at_hand)
                    && postponed.has_room_for(&best) =>
            {
                postponed.push(self, best);
                Ok(None)
            }
            _ => self.finish(survivors, memory).await,
        }
    }

    /// The `rows` that are left of it, since it was filtered and postponed.
    pub(super) fn resume(self, rows: Vec<u32>) -> Chunks {
        guarded(self.file.clone(), async move {
            let survivors = Survivors::new(bitmap(rows.into_iter(), self.rows()));
            let memory = self.count_memory()?;
            self.finish(survivors, memory).await
        })
    }

    async fn finish(self, survivors: Survivors, memory: Buffer) -> Result<Option<Output>> {
        if survivors.count == 0 {
            return Ok(None);
        }
        Ok(Some(Box::new(self.output(survivors).await?.inspect(move |_| _ = &memory))))
    }

    /// If the scan counts a top N's rows, drops those that are beaten, and gives the others with their ranks.
    async fn keep_best(&self, survivors: &mut Survivors) -> Result<Option<RankedRows>> {
        let run = &self.file.run;
        let Some((column, top)) = run.top.as_ref().filter(|_| run.counts_top && survivors.count > 0) else {
            return Ok(None);
        };
        self.load_all(&[*column], survivors).await?;
        let picks = survivors.picks();
        let Some(ranks) = top.ranks(&Vector::picked(survivors.columns[column].clone(), picks.clone())) else {
            return Ok(None);
        };
        top.count_ranks(ranks.clone());
        let threshold = top.threshold().unwrap_or(i64::MAX);
        let best = Vec::from_iter(picks.rows.iter().copied().zip(ranks).filter(|(_, rank)| *rank <= threshold));
        survivors.keep_listed(best.iter().map(|(row, _)| *row).collect());
        Ok(Some(best))
    }

    /// For the columns that it will decode. A footer can claim any size, so only so much of that is believed.
    fn count_memory(&self) -> Result<Buffer> {
        let file = &self.file;
        let scan = &self.file.run.scan;
        let memory = &scan.source.options.memory;
        let chunks = file.footer.metadata().row_group(self.group);
        let decoded = file.leaves(|column| scan.reads(*column) && !self.is_cached(*column));
        let bytes = decoded.map(|leaf| chunks.column(leaf).uncompressed_size() as usize).fold(0, usize::saturating_add);
        let mut buffer = memory.buffer();
        buffer.resize(bytes.min(memory.limit() / 8), "a row group that is being read")?;
        Ok(buffer)
    }

    fn count_pages(&self, rows: &BooleanBuffer) -> Result<()> {
        let file = &self.file;
        let scan = &self.file.run.scan;
        let is_read = |column: &usize| scan.reads(*column);
        let bytes = file.stored_bytes(self.group, is_read);
        scan.source.options.meter.charge(&scan.source.name, Scanned { files: 0, bytes })?;
        for page in file
            .leaves(is_read)
            .filter_map(|leaf| file.pages(self.group, leaf))
            .flat_map(|pages| page_rows(pages, rows.len()))
        {
            let metrics = &file.run.metrics;
            let is_kept = rows.slice(page.start, page.len()).set_indices().next().is_some();
            if is_kept { &metrics.pages_kept } else { &metrics.pages_skipped }.add(1);
        }
        Ok(())
    }

    /// Before any filter, which must not see a deleted row.
    async fn apply_equality_deletes(&self, survivors: &mut Survivors) -> Result<()> {
        let run = &self.file.run;
        let data = self.file.data();
        for deletes in run.scan.equality.for_file(data) {
            if survivors.count == 0 {
                break;
            }
            let selection = Selection::new(&survivors.rows);
            let mut stored = Vec::new();
            for (field, ty) in &deletes.columns {
                stored.push(self.stored_or_absent(field, ty, &selection).await?);
            }
            let passing = deletes.surviving(stored, data, &run.scan.source, &run.metrics.bytes_read).await?;
            survivors.keep(&selection.spread(&passing, self.rows()));
        }
        Ok(())
    }

    async fn load_all(&self, columns: &[usize], survivors: &mut Survivors) -> Result<()> {
        for column in columns {
            if !survivors.columns.contains_key(column) {
                let loaded = self.load(*column, &survivors.rows).await?;
                survivors.columns.insert(*column, loaded);
            }
        }
        Ok(())
    }

    /// Runs the cheap tests first: a top N, kernels and join keys, then the general filters.
    async fn filter(&self, survivors: &mut Survivors) -> Result<()> {
        let run = &self.file.run;
        let (kernels, general) = run.scan.filters.split_at(run.scan.filters.partition_point(|filter| filter.is_kernel));
        let useful = run.key_filters.iter().filter(|(_, filter)| filter.is_useful());
        let mut key_filters: Vec<_> = useful.map(|(column, filter)| (*column, filter, filter.pass_rate())).collect();
        key_filters.sort_by(|a, b| a.2.total_cmp(&b.2));
        // Keys that reject nearly everything leave little for even a kernel to decode.
        let (selective, unselective) =
            key_filters.split_at(key_filters.partition_point(|(.., pass_rate)| *pass_rate < 0.01));
        if let Some((column, top)) =
            run.top.as_ref().filter(|(_, top)| top.threshold().is_some() && survivors.count > 0)
        {
            self.load_all(&[*column], survivors).await?;
            top.test(&Vector::whole(survivors.columns[column].clone())).iter().for_each(|good| survivors.keep(good));
        }
        for (key_filters, filters) in [(selective, kernels), (unselective, general)] {
            for (column, filter, _) in key_filters {
                if survivors.count > 0 {
                    self.load_all(&[*column], survivors).await?;
                    let before = survivors.count;
                    survivors.test(&[*column], filter.rows_a_pick() * before < self.rows(), |chunk| {
                        Ok(filter.test(&chunk.vectors[0]))
                    })?;
                    filter.note(before, survivors.count);
                }
            }
            for filter in filters {
                if survivors.count == 0 {
                    return Ok(());
                }
                self.load_all(&filter.columns, survivors).await?;
                // Any other expression can fail, so it must not see rows that an earlier filter rejected.
                survivors.test(
                    &filter.columns,
                    !filter.is_kernel || SPARSE * survivors.count < self.rows(),
                    |chunk| {
                        let (passing, method) = filter.test.test_with_method(chunk)?;
                        match method {
                            FilterMethod::Kernel => run.metrics.kernel_filters.add(1),
                            FilterMethod::Dictionary => run.metrics.dictionary_filters.add(1),
                            FilterMethod::General => run.metrics.general_filters.add(1),
                        }
                        Ok(passing)
                    },
                )?;
            }
        }
        Ok(())
    }

    async fn output(self, mut survivors: Survivors) -> Result<Output> {
        let file = self.file.clone();
        let scan = self.file.run.scan.clone();
        let is_held = |column: &usize| {
            // An array gains nothing from being held, unless it is cached.
            let may_cache =
                scan.source.options.columns.is_some() && scan.source.fills_cache() && self.is_small(*column);
            let gains = file.comparable_column(*column).is_some() || may_cache || self.is_cached(*column);
            file.fields[*column].is_none()
                || gains && self.cacheable_leaf(*column).is_some() && self.rows() <= LARGEST_HELD_ROWS
        };
        self.load_all(&scan.projection.iter().copied().filter(is_held).collect::<Vec<_>>(), &mut survivors).await?;
        let held: Vec<_> = scan.projection.iter().map(|column| survivors.columns.get(column).cloned()).collect();
        Ok(match held.iter().cloned().collect::<Option<Vec<_>>>() {
            Some(columns) if survivors.count == self.rows() || columns.is_empty() => {
                Box::new(Chunk::all_of(columns, survivors.count).map(Ok))
            }
            Some(columns) if DENSE * (self.rows() - survivors.count) < self.rows() => {
                Box::new(Chunk::most_of(columns, survivors.rows).map(Ok))
            }
            Some(columns) => Box::new(Chunk::some_of(columns, survivors.picks().rows.clone()).map(Ok)),
            None => self.stream(held, &survivors).await?,
        })
    }

    /// Decodes the columns that are not `held` a chunk at a time.
    async fn stream(self, held: Vec<Option<Arc<Column>>>, survivors: &Survivors) -> Result<Output> {
        let file = self.file.clone();
        let selection = Selection::new(&survivors.rows);
        let streamed = file.run.scan.projection.iter().zip(&held).filter(|(_, held)| held.is_none());
        let mut fields: Vec<_> = streamed.filter_map(|(column, _)| file.fields[*column]).collect();
        fields.sort_unstable();
        fields.dedup();
        // Chunks of about the usual size come out, however selective the filters were.
        let decoded = selection.wanted.len();
        let step = (2 * CHUNK_ROWS * decoded.div_ceil(survivors.count).min(8)).min(decoded);
        let mut reader = fetch::reader(&file, self.group, &fields, &selection, step).await?;
        let mut rows_in_group = positions(&survivors.rows).into_iter();
        Ok(Box::new((0..decoded).step_by(step).map(move |start| {
            let wanted = selection.wanted.slice(start, step.min(decoded - start));
            let fresh = fetch::keep(self.next_columns(&mut reader, wanted.len())?, &wanted)?;
            let len = wanted.count_set_bits();
            let picks = SelectionVector::of(rows_in_group.by_ref().take(len).collect());
            let vectors = file.run.scan.projection.iter().zip(&held).map(|(column, held)| match held {
                Some(held) => Ok(Vector::picked(held.clone(), picks.clone())),
                None => self
                    .convert(*column, &fresh[fields.partition_point(|field| Some(*field) < file.fields[*column])])
                    .map(Vector::of_array),
            });
            Ok(Chunk { vectors: vectors.collect::<Result<_>>()?, len })
        })))
    }
}
