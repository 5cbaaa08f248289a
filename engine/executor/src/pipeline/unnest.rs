//! Turns arrays into rows, side by side. The other columns are only selected again, and a chunk's result comes a chunk
//! at a time, however long its arrays are.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use tarn_common::Result;
use tarn_vector::{CHUNK_ROWS, Chunk, Column, SelectionVector, Vector};

pub struct Unnest {
    /// Each is replaced by its elements. The shorter of a row's arrays go on with NULLs.
    pub arrays: Vec<usize>,
    /// Whether a row without elements gives one of NULLs.
    pub keeps_empty: bool,
}

/// What is left of one chunk's result.
pub(super) struct Unnesting {
    chunk: Chunk,
    arrays: Vec<Elements>,
    /// How many rows each of the chunk's gives.
    lengths: Vec<u32>,
    /// The next row, and how many it has given.
    row: usize,
    given: u32,
}

struct Elements {
    column: usize,
    /// Not empty, so that an absent element has something to point at.
    values: Arc<Column>,
    /// By row.
    spans: Vec<Range<u32>>,
}

impl Elements {
    fn new(chunk: &Chunk, column: usize) -> Result<Self> {
        let arrays = chunk.vectors[column].to_array()?;
        let lists = arrays.as_list::<i32>();
        let offsets = lists.value_offsets();
        let span = |row: usize| match lists.is_valid(row) {
            true => (offsets[row] - offsets[0]) as u32..(offsets[row + 1] - offsets[0]) as u32,
            false => 0..0,
        };
        let values = match offsets[chunk.len] - offsets[0] {
            0 => new_null_array(&lists.value_type(), 1),
            count => lists.values().slice(offsets[0] as usize, count as usize),
        };
        Ok(Self { column, values: Column::narrowed(values).into(), spans: (0..chunk.len).map(span).collect() })
    }

    /// For the results of `rows`, from the first one's `skipped`th.
    fn vector(&self, rows: &[u32], skipped: u32) -> Vector {
        let mut last = (rows[0], skipped.wrapping_sub(1));
        let mut all_present = true;
        let places = Vec::from_iter(rows.iter().map(|row| {
            last = (*row, last.1.wrapping_add(1) * u32::from(*row == last.0));
            let span = &self.spans[*row as usize];
            all_present &= span.start + last.1 < span.end;
            span.start + last.1
        }));
        let is_present = |at: usize| places[at] < self.spans[rows[at] as usize].end;
        let present = (!all_present).then(|| BooleanBuffer::collect_bool(rows.len(), is_present));
        let mut rows = places;
        present.iter().for_each(|present| (!present).set_indices().for_each(|at| rows[at] = 0));
        let picks = SelectionVector { rows: rows.into(), present: present.map(NullBuffer::new) };
        Vector::picked(self.values.clone(), picks.into())
    }
}

impl Unnesting {
    pub(super) fn new(unnest: &Unnest, chunk: Chunk) -> Result<Self> {
        let arrays = unnest.arrays.iter().map(|column| Elements::new(&chunk, *column)).collect::<Result<Vec<_>>>()?;
        let mut lengths = vec![u32::from(unnest.keeps_empty); chunk.len];
        for own in &arrays {
            lengths
                .iter_mut()
                .zip(&own.spans)
                .for_each(|(length, span)| *length = (span.end - span.start).max(*length));
        }
        Ok(Self { chunk, arrays, lengths, row: 0, given: 0 })
    }

    pub(super) fn next(&mut self) -> Option<Chunk> {
        // Most arrays are short, and writing past their end saves a loop of unknown length.
        const SHORT: usize = 8;
        let skipped = self.given;
        let mut rows = vec![0; CHUNK_ROWS + SHORT];
        let mut len = 0;
        while let Some(length) = self.lengths.get(self.row).filter(|_| len < CHUNK_ROWS) {
            let count = (CHUNK_ROWS - len).min((length - self.given) as usize);
            rows[len..len + SHORT].fill(self.row as u32);
            if count > SHORT {
                rows[len..len + count].fill(self.row as u32);
            }
            len += count;
            self.given += count as u32;
            if self.given == *length {
                self.row += 1;
                self.given = 0;
            }
        }
        rows.truncate(len);
        let elements = (len > 0).then(|| Vec::from_iter(self.arrays.iter().map(|own| own.vector(&rows, skipped))))?;
        let mut chunk = self.chunk.select(rows);
        self.arrays.iter().zip(elements).for_each(|(own, vector)| chunk.vectors[own.column] = vector);
        Some(chunk)
    }
}
