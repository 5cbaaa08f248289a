//! An order that keeps rows close in several columns at once, by interleaving the bits of their ranks.
//! Ranks, unlike values, give each column the same weight whatever its type and skew.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::row::{OwnedRow, RowConverter, SortField};

use crate::{Error, Result};

#[derive(Clone)]
pub struct ZOrder(Arc<[Axis]>);

struct Axis {
    column: usize,
    converter: RowConverter,
    /// Sorted.
    sample: Vec<OwnedRow>,
}

impl ZOrder {
    pub const MOST_COLUMNS: usize = 8;

    /// Takes the position of each column in the table, and a sample of its values.
    pub fn new(samples: Vec<(usize, ArrayRef)>) -> Result<Self> {
        if !(1..=Self::MOST_COLUMNS).contains(&samples.len()) {
            return Err(Error::Invalid(format!("ZORDER BY takes 1 to {} columns", Self::MOST_COLUMNS)));
        }
        let axes = samples.into_iter().map(|(column, values)| {
            let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
            let mut sample: Vec<_> = converter.convert_columns(&[values])?.iter().map(|row| row.owned()).collect();
            sample.sort();
            Ok(Axis { column, converter, sample })
        });
        Ok(Self(axes.collect::<Result<_>>()?))
    }

    pub(super) fn keys(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let (axes, mut keys) = (self.0.len(), vec![0_u64; batch.num_rows()]);
        let bits = (64 / axes).min(16);
        for (place, axis) in self.0.iter().rev().enumerate() {
            let rows = axis.converter.convert_columns(&[batch.column(axis.column).clone()])?;
            for (key, row) in keys.iter_mut().zip(&rows) {
                let rank = (axis.sample.partition_point(|value| value.row() < row) << bits) / (axis.sample.len() + 1);
                *key |= (0..bits).fold(0, |spread, bit| spread | (rank as u64 >> bit & 1) << (bit * axes + place));
            }
        }
        Ok(Arc::new(UInt64Array::from(keys)))
    }
}
