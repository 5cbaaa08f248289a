//! One column of a row group: from the cache, from our decoder, or from Arrow's.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use tarn_common::Result;
use tarn_types::SqlType;
use tarn_vector::Column;

use super::adapt::adapt;
use super::decode::{self, Pages};
use super::fetch::{self, Fetched, Selection};
use super::footer::damaged;
use super::morsel::Morsel;

const MOST_ELEMENTS: i64 = 2 << 20;

impl Morsel {
    fn cache_key(&self, column: usize, leaf: usize) -> super::cache::Key {
        let ty = self.file.run.scan.source.arrow_schema.field(column).data_type();
        (self.file.footer.key.clone(), self.group, leaf, ty.clone())
    }

    /// The Parquet column of one that can be cached, because its values depend only on that and on its Arrow type.
    pub(super) fn cacheable_leaf(&self, column: usize) -> Option<usize> {
        let file = &self.file;
        let source = &file.run.scan.source;
        let of_list = || {
            let field = file.fields[column]?;
            let (DataType::List(stored), SqlType::Array(element)) =
                (file.footer.values.schema().field(field).data_type(), &source.types[column])
            else {
                return None;
            };
            let is_plain = element.is_number() || **element == SqlType::Text;
            let leaf = file.footer.leaves[field][0];
            (is_plain && *stored.data_type() == element.to_arrow() && !file.conventions.changes(leaf)).then_some(leaf)
        };
        file.comparable_column(column).or_else(of_list).filter(|_| source.options.kernels)
    }

    /// Whether all of its values in the row group are few enough to decode at once.
    pub(super) fn is_small(&self, column: usize) -> bool {
        let chunks = self.file.footer.metadata().row_group(self.group);
        self.file.leaves(|own| *own == column).all(|leaf| chunks.column(leaf).num_values() <= MOST_ELEMENTS)
    }

    pub(super) fn is_cached(&self, column: usize) -> bool {
        let options = &self.file.run.scan.source.options;
        let cache = options.columns.as_ref().zip(self.cacheable_leaf(column));
        cache.is_some_and(|(cache, leaf)| cache.columns.contains_key(&self.cache_key(column, leaf)))
    }

    /// A value for each row of the group. Only those of `wanted` rows are sure to be right.
    pub(super) async fn load(&self, column: usize, wanted: &BooleanBuffer) -> Result<Arc<Column>> {
        let file = &self.file;
        let source = &self.file.run.scan.source;
        let Some(leaf) = self.cacheable_leaf(column) else {
            return Ok(Arc::new(Column::of_array(self.read_generally(column, &Selection::new(wanted)).await?)));
        };
        let ty = source.arrow_schema.field(column).data_type();
        let chunk = file.footer.metadata().row_group(self.group).column(leaf);
        let key = self.cache_key(column, leaf);
        if let Some(cached) = source.options.columns.as_ref().and_then(|cache| cache.columns.get(&key)) {
            file.run.metrics.columns_cached.add(1);
            return Ok(cached);
        }

        // Filling the cache may cost a first query half as much again as reading only its own pages.
        let mut selection = Selection::new(wanted);
        let rows = wanted.len();
        let pages = file.pages(self.group, leaf);
        let needed = fetch::ranges(file, self.group, leaf, &selection).into_iter();
        let needed: u64 = needed.map(|range| range.end.saturating_sub(range.start)).fold(0, u64::saturating_add);
        let is_mostly_needed = needed >= chunk.byte_range().1 / 3 * 2;
        let cache = source.options.columns.as_ref().filter(|_| source.fills_cache());
        let cache = cache.filter(|cache| is_mostly_needed || cache.is_read_again(&key));
        if cache.is_some() {
            selection = Selection::new(&BooleanBuffer::new_set(rows));
        }
        let mut decoded = None;
        if !ty.is_nested() && decode::is_supported(chunk, ty) {
            let fetched = Fetched::pages(file, self.group, &[leaf], &selection).await?;
            let pages = Pages::read(fetched, chunk, rows, pages, |page| selection.touches(page));
            decoded = pages.and_then(|pages| decode::decode(&pages, chunk.column_type(), ty, rows));
        }
        let decoded = Arc::new(match decoded {
            Some(decoded) => decoded,
            None => Column::narrowed(self.read_generally(column, &selection).await?),
        });
        file.run.metrics.columns_decoded.add(1);
        cache.into_iter().for_each(|cache| cache.columns.insert(key.clone(), decoded.clone()));
        Ok(decoded)
    }

    /// The column in the table's type, NULL outside the selection.
    async fn read_generally(&self, column: usize, selection: &Selection) -> Result<ArrayRef> {
        let stored = match self.file.fields[column] {
            Some(field) => self.read_field(field, selection).await?,
            None => self.unstored(column, selection).await?,
        };
        let values = self.convert(column, &stored)?;
        let rows = self.rows();
        if values.len() == rows {
            return Ok(values);
        }
        let mut places = vec![0; rows];
        selection.runs.iter().cloned().flatten().zip(0..).for_each(|(row, place)| places[row] = place);
        let is_read = selection.spread(&BooleanBuffer::new_set(values.len()), rows);
        Ok(take(&values, &UInt32Array::new(places.into(), Some(is_read.into())), None)?)
    }

    /// As the file stores it, for every row of the selection.
    pub(super) async fn read_field(&self, field: usize, selection: &Selection) -> Result<ArrayRef> {
        let rows = selection.wanted.len();
        let mut reader = fetch::reader(&self.file, self.group, &[field], selection, rows).await?;
        Ok(self.next_columns(&mut reader, rows)?.remove(0))
    }

    pub(super) fn next_columns(&self, reader: &mut ParquetRecordBatchReader, rows: usize) -> Result<Vec<ArrayRef>> {
        match reader.next() {
            Some(Ok(batch)) if batch.num_rows() == rows => Ok(batch.into_parts().1),
            Some(Err(error)) => Err(damaged(&self.file.footer.location, error)),
            _ => Err(damaged(&self.file.footer.location, "a column has fewer rows than its row group")),
        }
    }

    pub(super) fn convert(&self, column: usize, stored: &ArrayRef) -> Result<ArrayRef> {
        let source = &self.file.run.scan.source;
        let field = &source.schema.fields[column];
        let ty = &source.types[column];
        let restated = self.file.restated(column, stored);
        restated.and_then(|values| adapt(&values, ty, source.table().map(|_| &field.ty))).map_err(|error| {
            error.state.error(format!(
                "could not read column \"{}\" of \"{}\": {error}",
                field.name, self.file.footer.location
            ))
        })
    }
}
