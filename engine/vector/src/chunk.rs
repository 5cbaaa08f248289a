//! The rows that go through a pipeline together.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::SchemaRef;
use tarn_common::Result;

use super::rows::Mask;
use super::{Column, SelectionVector, Vector, positions};
use crate::kernels::Kernels;
use crate::{SelectedRows, bits_at};

/// Few enough that what is computed from them stays in the processor's cache.
pub const CHUNK_ROWS: usize = 4096;

#[derive(Clone, Default)]
pub struct Chunk {
    pub vectors: Vec<Vector>,
    pub len: usize,
}

impl SelectedRows {
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::From(a), Self::From(b)) => a == b,
            (Self::Masked(a), Self::Masked(b)) => Arc::ptr_eq(a, b),
            (Self::Picked(a), Self::Picked(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }

    fn then(&self, chosen: &Arc<SelectionVector>) -> Arc<SelectionVector> {
        match self {
            Self::From(0) => chosen.clone(),
            Self::From(start) => SelectionVector::of(chosen.rows.iter().map(|row| row + *start as u32).collect()),
            Self::Masked(mask) => Self::Picked(mask.picks().clone()).then(chosen),
            Self::Picked(picks) => Arc::new(SelectionVector {
                rows: chosen.rows.iter().map(|row| picks.rows[*row as usize]).collect(),
                present: picks.present.as_ref().map(|present| bits_at(present.inner(), &chosen.rows).into()),
            }),
        }
    }
}

impl Chunk {
    pub fn of_batch(batch: RecordBatch) -> Self {
        Self { len: batch.num_rows(), vectors: batch.into_parts().1.into_iter().map(Vector::of_array).collect() }
    }

    pub fn picked(columns: &[Arc<Column>], picks: &Arc<SelectionVector>) -> Self {
        Self {
            vectors: columns.iter().map(|column| Vector::picked(column.clone(), picks.clone())).collect(),
            len: picks.rows.len(),
        }
    }

    /// All `rows` of `columns`, a chunk at a time.
    pub fn all_of(columns: Vec<Arc<Column>>, rows: usize) -> impl Iterator<Item = Self> + Send {
        Self::range_of(columns, 0..rows)
    }

    pub fn range_of(columns: Vec<Arc<Column>>, rows: Range<usize>) -> impl Iterator<Item = Self> + Send {
        rows.clone().step_by(CHUNK_ROWS).map(move |start| {
            let len = CHUNK_ROWS.min(rows.end - start);
            Self { vectors: columns.iter().map(|column| Vector::range(column.clone(), start, len)).collect(), len }
        })
    }

    /// The given `rows` of `columns`, a chunk at a time.
    pub fn some_of(columns: Vec<Arc<Column>>, rows: ScalarBuffer<u32>) -> impl Iterator<Item = Self> + Send {
        (0..rows.len()).step_by(CHUNK_ROWS).map(move |start| {
            Self::picked(
                &columns,
                &Arc::new(SelectionVector {
                    rows: rows.slice(start, CHUNK_ROWS.min(rows.len() - start)),
                    present: None,
                }),
            )
        })
    }

    /// The rows of `columns` whose bit is set, a chunk at a time. For when most are.
    pub fn most_of(columns: Vec<Arc<Column>>, kept: BooleanBuffer) -> impl Iterator<Item = Self> + Send {
        let chunks = (0..kept.len()).step_by(CHUNK_ROWS).map(move |start| {
            let kept = kept.slice(start, CHUNK_ROWS.min(kept.len() - start));
            let len = Kernels::best().count(&kept);
            let rows = match len == kept.len() {
                true => SelectedRows::From(start),
                false => SelectedRows::Masked(Arc::new(Mask { start, kept, picks: Default::default() })),
            };
            let vectors = columns.iter().map(|column| Vector { column: column.clone(), rows: rows.clone(), len });
            Self { vectors: vectors.collect(), len }
        });
        chunks.filter(|chunk| chunk.len > 0)
    }

    pub fn to_batch(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let arrays = self.vectors.iter().map(Vector::to_array);
        let options = RecordBatchOptions::new();
        Ok(RecordBatch::try_new_with_options(
            schema.clone(),
            arrays.collect::<Result<_>>()?,
            &options.with_row_count(Some(self.len)),
        )?)
    }

    /// Its rows at the given places, which may repeat. No value is copied.
    pub fn select(&self, rows: Vec<u32>) -> Self {
        let chosen = SelectionVector::of(rows);
        let mut composed = Vec::<(&SelectedRows, Arc<SelectionVector>)>::new();
        let vectors = self.vectors.iter().map(|vector| {
            let known = composed.iter().find(|(rows, _)| rows.is_same(&vector.rows)).map(|(_, picks)| picks.clone());
            let picks = known.unwrap_or_else(|| composed.push_mut((&vector.rows, vector.rows.then(&chosen))).1.clone());
            Vector::picked(vector.column.clone(), picks)
        });
        Self { vectors: vectors.collect(), len: chosen.rows.len() }
    }

    pub fn filter(self, passing: &BooleanBuffer) -> Self {
        if passing.count_set_bits() == self.len { self } else { self.select(positions(passing)) }
    }
}
