//! Opening one file, and choosing its row groups and pages by their statistics.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use parquet::bloom_filter::Sbbf;
use parquet::file::page_index::offset_index::PageLocation;
use tarn_common::Result;
use tarn_common::error::unsupported;
use tarn_storage::{
    Bounds, Comparison, DataFile, ExternalFormat, Field, Positions, Predicate, Table, Test, Type, Value, parquet_zones,
    stored_id,
};

use super::adapt::is_comparable;
use super::conventions::Conventions;
use super::exec::Run;
use super::footer::{Footer, damaged};
use super::morsel::Morsel;
use super::provider::Files;
use super::{Scanned, Source, plain};

/// A file whose footer has been read and matched to the table's columns.
pub(super) struct OpenFile {
    pub run: Arc<Run>,
    pub footer: Arc<Footer>,
    /// Its place in the scan's plan.
    pub index: usize,
    /// For each table column, the file's top-level field that it is read from as it is.
    pub fields: Vec<Option<usize>>,
    pub deleted: Arc<Positions>,
    pub is_remote: bool,
    pub(super) conventions: Conventions,
}

/// The row groups of the scan's file that may match, up to its first `wanted_rows` rows.
pub(super) async fn morsels(run: Arc<Run>, file: usize, mut wanted_rows: u64) -> Result<Vec<Morsel>> {
    let mut file = OpenFile::new(run.clone(), file).await?;
    let source = &run.scan.source;
    let file_split = run.scan.source.file_split(file.index);
    source.options.meter.charge(&source.name, Scanned { files: (file_split.first_group == 0).into(), bytes: 0 })?;
    run.metrics.files_opened.add(1);
    if let Some(table) = source.table() {
        file.deleted = table.deleted_positions(file.data()).await?;
    }
    let file = Arc::new(file);

    let groups = file.footer.metadata().row_groups();
    let kept = file.may_match(file.run.predicate(), 0..groups.len());
    file.run.metrics.row_groups_skipped_by_bounds.add(groups.len() - kept.count_set_bits());
    let starts = groups.iter().scan(0, |next, group| Some(std::mem::replace(next, *next + group.num_rows() as u64)));
    let starts: Vec<_> = starts.collect();
    let morsels =
        kept.set_indices().filter(|group| group % file_split.every == file_split.first_group).map_while(|group| {
            let rows = (wanted_rows > 0).then_some(wanted_rows.min(groups[group].num_rows() as u64))?;
            wanted_rows -= rows;
            Some(Morsel {
                file: file.clone(),
                group,
                first_row: starts[group],
                leading_rows: rows as usize,
                _ahead: Default::default(),
            })
        });
    let morsels = Vec::from_iter(morsels);
    file.advance(file.data().rows.saturating_sub(morsels.iter().map(|morsel| morsel.rows() as u64).sum()));
    Ok(morsels)
}

/// Where the file stores each column of the source.
fn match_fields(source: &Source, data: &DataFile, footer: &Footer) -> Result<Vec<Option<usize>>> {
    let stored = footer.values.schema().fields();
    let groups = footer.metadata().row_groups();
    let rows = groups.iter().try_fold(0_u64, |rows, group| rows.checked_add(group.num_rows().try_into().ok()?));
    if rows != Some(data.rows) {
        return Err(damaged(
            &data.location,
            format!("it should have {} rows, and its row groups say otherwise", data.rows),
        ));
    }
    if let Files::Plain(files) = &source.files {
        return Ok(plain::match_by_name(source, files, footer));
    }
    if stored.iter().any(|field| stored_id(field).is_none()) && !source.schema.fields.iter().any(Field::has_stored_name)
    {
        return Err(unsupported(format!("the data file \"{}\", whose columns have no field ids,", data.location)));
    }
    let is_plain = |field: &Field| ![Field::POSITION_ID, Field::ROW_ID, Field::LAST_UPDATED_ID].contains(&field.id);
    let each =
        source.schema.fields.iter().map(|field| stored_field(source, data, footer, field).filter(|_| is_plain(field)));
    Ok(each.collect())
}

/// In formats other than Iceberg, a file's partition value overrules whatever the file holds.
pub(super) fn stored_field(source: &Source, data: &DataFile, footer: &Footer, field: &Field) -> Option<usize> {
    // The ids in a plain file are those of some other table.
    if let Files::Plain(_) = source.files {
        return None;
    }
    let is_overruled = data.constants.iter().any(|(id, _)| *id == field.id)
        && source.table().and_then(Table::external).is_some_and(|own| own.format != ExternalFormat::Iceberg);
    data.position_of(field, footer.values.schema().fields()).filter(|_| !is_overruled)
}

/// Iceberg's and Paimon's readers take a file's numbers as they are, and their manifests' bounds are of those.
fn follows_conventions(source: &Source) -> bool {
    use ExternalFormat::{Delta, Hudi, Parquet};
    source.table().is_none_or(|table| table.external().is_some_and(|own| matches!(own.format, Delta | Hudi | Parquet)))
}

/// The rows of each page.
pub(super) fn page_rows(pages: &[PageLocation], rows: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let start = move |page: usize| pages.get(page).map_or(rows, |page| (page.first_row_index as usize).min(rows));
    (0..pages.len()).map(move |page| start(page)..start(page + 1).max(start(page)))
}

fn sought_values(test: &Test) -> Option<&[Value]> {
    match test {
        Test::Compare(Comparison::Eq, value) => Some(std::slice::from_ref(value)),
        Test::In(values) => Some(values),
        _ => None,
    }
}

impl OpenFile {
    /// Without its deletes.
    pub(super) async fn new(run: Arc<Run>, index: usize) -> Result<Self> {
        let source = &run.scan.source;
        let data = &run.scan.plan.files[index];
        let footer = source.options.footers.get(&source.store, data, &run.metrics.bytes_read).await?;
        let fields = match_fields(source, data, &footer)?;
        let is_remote = source.store.is_remote(data.bytes());
        let conventions =
            if follows_conventions(source) { Conventions::of(footer.metadata()) } else { Conventions::default() };
        Ok(Self { index, fields, is_remote, conventions, deleted: Arc::default(), footer, run })
    }

    /// The true values of a table column, from those that the file stores.
    pub(super) fn restated(&self, column: usize, stored: &ArrayRef) -> Result<ArrayRef> {
        let leaves = self.fields[column].map_or(&[][..], |field| &self.footer.leaves[field]);
        self.conventions.restate(stored, leaves)
    }

    /// The Parquet columns that hold the table columns which `is_read` picks.
    pub(super) fn leaves(&self, is_read: impl Fn(&usize) -> bool) -> impl Iterator<Item = usize> {
        let fields = (0..self.fields.len()).filter(is_read).filter_map(|column| self.fields[column]);
        fields.flat_map(|field| self.footer.leaves[field].iter().copied())
    }

    pub(super) fn stored_bytes(&self, group: usize, is_read: impl Fn(&usize) -> bool) -> u64 {
        let chunks = self.footer.metadata().row_group(group);
        self.leaves(is_read).map(|leaf| chunks.column(leaf).compressed_size() as u64).fold(0, u64::saturating_add)
    }

    pub(super) fn data(&self) -> &DataFile {
        &self.run.scan.plan.files[self.index]
    }

    /// The Parquet column of a table column, if it can be compared as it is stored.
    pub(super) fn comparable_column(&self, column: usize) -> Option<usize> {
        let field = self.fields[column]?;
        let ty = &self.run.scan.source.schema.fields[column].ty;
        let leaf = self.footer.leaves[field][0];
        let stored = self.footer.values.schema().field(field).data_type();
        (is_comparable(stored, ty) && !self.conventions.changes(leaf)).then_some(leaf)
    }

    fn comparable_leaf(&self, id: i32) -> Option<(usize, &Type)> {
        let fields = &self.run.scan.source.schema.fields;
        let column = fields.iter().position(|field| field.id == id)?;
        Some((self.comparable_column(column)?, &fields[column].ty))
    }

    /// As [`Self::comparable_leaf`], if its bounds can be compared too.
    fn bounded_leaf(&self, id: i32) -> Option<(usize, &Type)> {
        let file = self.footer.metadata().file_metadata();
        self.comparable_leaf(id).filter(|(leaf, _)| parquet_zones::is_ordered(file, *leaf))
    }

    /// Which of `groups` may hold a match, by their statistics.
    pub(super) fn may_match(&self, predicate: &Predicate, groups: std::ops::Range<usize>) -> BooleanBuffer {
        let groups = &self.footer.metadata().row_groups()[groups];
        predicate.may_match(groups.len(), |id| {
            let (leaf, ty) = self.bounded_leaf(id)?;
            let zones: Vec<_> = groups.iter().map(|group| parquet_zones::of_chunk(group.column(leaf), ty)).collect();
            Some(Arc::new(Bounds::new(ty, &zones)))
        })
    }

    /// Notes that the scan has come to so many more of its rows.
    pub(super) fn advance(&self, rows: u64) {
        let share = rows as f64 / self.data().rows.max(1) as f64;
        self.run.scan.source.options.meter.progress.advance((share * self.data().size as f64) as u64);
    }

    /// `None` if the file has no offset index.
    pub(super) fn pages(&self, group: usize, leaf: usize) -> Option<&[PageLocation]> {
        Some(self.footer.metadata().offset_index()?.get(group)?.get(leaf)?.page_locations().as_slice())
            .filter(|pages| !pages.is_empty())
    }

    /// False if Bloom filters prove that no row of the group matches.
    pub(super) async fn passes_bloom_filters(&self, group: usize) -> Result<bool> {
        /// For writers that do not record a filter's length, which its header then gives.
        const LONGEST_GUESSED_BYTES: u64 = 2 << 20;
        let predicate = self.run.predicate();
        let chunks = self.footer.metadata().row_group(group);
        let mut ranges = HashMap::new();
        predicate.evaluate(0, &mut |id, test| {
            let (leaf, _) = self.comparable_leaf(id).filter(|_| sought_values(test).is_some())?;
            let start = u64::try_from(chunks.column(leaf).bloom_filter_offset()?).ok()?;
            let length = chunks.column(leaf).bloom_filter_length();
            ranges.insert(
                leaf,
                (
                    start
                        ..self
                            .footer
                            .size
                            .min(start + length.map_or(LONGEST_GUESSED_BYTES, |length| length.max(0) as u64)),
                    length,
                ),
            );
            None
        });
        let mut filters = HashMap::new();
        for (leaf, (range, _)) in ranges.into_iter().filter(|(_, (range, _))| !range.is_empty()) {
            let fetched = super::fetch::Fetched::read(self, vec![range]).await?;
            // A filter that cannot be read proves nothing.
            filters.extend(
                Sbbf::read_from_column_chunk(chunks.column(leaf), &fetched).ok().flatten().map(|filter| (leaf, filter)),
            );
        }
        let verdict = predicate.evaluate(1, &mut |id, test| {
            let (leaf, _) = self.comparable_leaf(id)?;
            let filter = filters.get(&leaf)?;
            let column = chunks.column(leaf).column_descr();
            let may_hold =
                sought_values(test)?.iter().any(|value| parquet_zones::bloom_may_contain(filter, column, value));
            Some(BooleanBuffer::from(vec![may_hold]))
        });
        Ok(verdict.value(0))
    }

    /// The rows of the group whose pages may match.
    pub(super) fn rows_in_matching_pages(&self, predicate: &Predicate, group: usize) -> BooleanBuffer {
        let metadata = self.footer.metadata();
        let rows = metadata.row_group(group).num_rows() as usize;
        predicate.evaluate(rows, &mut |id, test| {
            let (leaf, ty) = self.bounded_leaf(id)?;
            let pages = self.pages(group, leaf)?;
            let lengths = Vec::from_iter(page_rows(pages, rows).map(|page| page.len() as u64));
            let index = metadata.column_index()?.get(group)?.get(leaf)?;
            let zones = parquet_zones::of_pages(index, &lengths, metadata.row_group(group).column(leaf), ty)?;
            let passing =
                Some(Bounds::new(ty, &zones).may_pass(test)).filter(|own| own.count_set_bits() < own.len())?;
            let mut kept = BooleanBufferBuilder::new(rows);
            page_rows(pages, rows).zip(&passing).for_each(|(page, may_pass)| kept.append_n(page.len(), may_pass));
            Some(kept.finish()).filter(|kept| kept.len() == rows)
        })
    }
}
