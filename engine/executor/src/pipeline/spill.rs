//! The spill format of joins, aggregates, sorts and shared results.
//!
//! A [`Run`] is a set of rows sorted by partition, written in pieces of at most one chunk. Its index stays in memory,
//! so any range of partitions can be read without the others. Integer columns are written as their narrow offsets.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, UInt8Type, UInt16Type, UInt32Type};
use tarn_common::Result;
use tarn_common::memory::trimmed;
use tarn_storage::SpillFile;
use tarn_vector::{CHUNK_ROWS, Chunk, Column, Data, Offsets, Vector};

/// Smaller partitions share a piece, because each piece costs a read.
const FEWEST_PIECE_ROWS: usize = 512;

/// What turns a column's offsets back into its values.
struct Packing {
    ty: DataType,
    base: i64,
    bounds: (i64, i64),
}

pub(super) struct Run {
    file: Arc<SpillFile>,
    packings: Vec<Option<Packing>>,
    /// The first row of each partition, and then the number of rows.
    starts: Vec<usize>,
    /// Rows, and their place in the file.
    pieces: Vec<(Range<usize>, Range<u64>)>,
}

fn stored(column: &Arc<Column>, rows: &Range<usize>) -> Result<ArrayRef> {
    let Data::Integers { offsets, .. } = &column.data else {
        return Vector::range(column.clone(), rows.start, rows.len()).to_array();
    };
    let start = rows.start;
    let len = rows.len();
    let nulls = column.nulls.as_ref().map(|nulls| nulls.slice(start, len));
    Ok(match offsets {
        Offsets::U8(all) => Arc::new(PrimitiveArray::<UInt8Type>::new(all.slice(start, len), nulls)),
        Offsets::U16(all) => Arc::new(PrimitiveArray::<UInt16Type>::new(all.slice(start, len), nulls)),
        Offsets::U32(all) => Arc::new(PrimitiveArray::<UInt32Type>::new(all.slice(start, len), nulls)),
        Offsets::Wide(all) => Arc::new(PrimitiveArray::<Int64Type>::new(all.slice(start, len), nulls)),
    })
}

fn restored(array: ArrayRef, packing: Option<&Packing>) -> Column {
    let Some(Packing { ty, base, bounds }) = packing else { return Column::of_array(array) };
    let offsets = match array.data_type() {
        DataType::UInt8 => Offsets::U8(array.as_primitive::<UInt8Type>().values().clone()),
        DataType::UInt16 => Offsets::U16(array.as_primitive::<UInt16Type>().values().clone()),
        DataType::UInt32 => Offsets::U32(array.as_primitive::<UInt32Type>().values().clone()),
        _ => Offsets::Wide(array.as_primitive::<Int64Type>().values().clone()),
    };
    Column {
        ty: ty.clone(),
        data: Data::Integers { base: *base, offsets, bounds: *bounds },
        nulls: array.nulls().cloned(),
    }
}

fn put(file: &SpillFile, columns: &[Arc<Column>], rows: &Range<usize>) -> Result<Range<u64>> {
    let arrays = columns.iter().map(|column| stored(column, rows)).collect::<Result<Vec<_>>>()?;
    let fields = Vec::from_iter(arrays.iter().map(|array| Field::new("", array.data_type().clone(), true)));
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    let batch = RecordBatch::try_new_with_options(Schema::new(fields).into(), arrays, &options)?;
    // Arrow writes only a slice's own rows, unless it holds texts.
    let has_texts = batch.columns().iter().any(|array| !array.data_type().is_primitive());
    Ok(file.put(&if has_texts { trimmed(batch)? } else { batch })?)
}

impl Run {
    /// `check_cancelled` is asked before each piece.
    pub(super) fn write(
        file: Arc<SpillFile>,
        columns: &[Arc<Column>],
        starts: Vec<usize>,
        check_cancelled: impl Fn() -> Result<()>,
    ) -> Result<Self> {
        let total = starts.last().copied().unwrap_or(0);
        let mut pieces = Vec::new();
        let mut first = 0;
        while first < total {
            check_cancelled()?;
            let next_start = starts.get(starts.partition_point(|start| *start < first + FEWEST_PIECE_ROWS));
            let rows = first..next_start.map_or(total, |start| *start).min(first + CHUNK_ROWS);
            first = rows.end;
            pieces.push((rows.clone(), put(&file, columns, &rows)?));
        }
        let packings = columns.iter().map(|column| match column.data {
            Data::Integers { base, bounds, .. } => Some(Packing { ty: column.ty.clone(), base, bounds }),
            _ => None,
        });
        Ok(Self { file, packings: packings.collect(), starts, pieces })
    }

    pub(super) fn rows_of(&self, partitions: Range<usize>) -> Range<usize> {
        self.starts[partitions.start]..self.starts[partitions.end]
    }

    pub(super) fn bytes(&self) -> usize {
        self.pieces.iter().map(|(_, place)| (place.end - place.start) as usize).sum()
    }

    pub(super) fn chunks(self: Arc<Self>, partitions: Range<usize>) -> impl Iterator<Item = Result<Chunk>> + Send {
        let wanted = self.rows_of(partitions);
        let first = self.pieces.partition_point(|(rows, _)| rows.end <= wanted.start);
        let end =
            if wanted.is_empty() { first } else { self.pieces.partition_point(|(rows, _)| rows.start < wanted.end) };
        (first..end).map(move |piece| {
            let (rows, place) = &self.pieces[piece];
            let start = wanted.start.max(rows.start) - rows.start;
            let end = wanted.end.min(rows.end) - rows.start;
            let arrays = self.file.get(place.clone())?.into_parts().1.into_iter().zip(&self.packings);
            let columns = arrays.map(|(array, packing)| Arc::new(restored(array, packing.as_ref())));
            Ok(Chunk {
                vectors: columns.map(|column| Vector::range(column, start, end - start)).collect(),
                len: end - start,
            })
        })
    }
}
