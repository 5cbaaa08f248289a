//! A hash of a result that depends on its values alone: not on batches, threads or this version of tarn.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Decimal128Type};
use tarn_common::Result;
use tarn_types::SqlType;
use tarn_types::datetime::Zone;
use tarn_types::output::text_writer;
use twox_hash::XxHash64;

const NULL: u64 = 0x6e75_6c6c_6e75_6c6c;

pub(crate) struct Digest {
    types: Vec<SqlType>,
    rows: u64,
    /// Only if the query orders.
    order: Option<u64>,
}

/// For a given `value`, no two `hash`es give the same result.
fn mix(hash: u64, value: u64) -> u64 {
    let mixed = (hash.rotate_left(27) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ (mixed >> 32)
}

fn add_each(hashes: &mut [u64], column: &ArrayRef, mut value: impl FnMut(usize) -> u64) {
    let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0);
    for (row, hash) in hashes.iter_mut().enumerate() {
        *hash = mix(*hash, if nulls.is_some_and(|nulls| nulls.is_null(row)) { NULL } else { value(row) });
    }
}

fn add_column(hashes: &mut [u64], column: &ArrayRef, ty: &SqlType) -> Result<()> {
    let data = column.data_type().primitive_width().map(|width| (width, column.to_data()));
    match (data, column.data_type()) {
        (Some((2, data)), _) => add_each(hashes, column, |row| data.buffer::<i16>(0)[row] as u64),
        (Some((4, data)), _) => {
            let values = data.buffer::<i32>(0);
            add_each(hashes, column, |row| values[row] as u64)
        }
        (Some((8, data)), _) => {
            let values = data.buffer::<u64>(0);
            add_each(hashes, column, |row| values[row])
        }
        (_, DataType::Decimal128(..)) => {
            let values = column.as_primitive::<Decimal128Type>().values();
            add_each(hashes, column, |row| mix((values[row] >> 64) as u64, values[row] as u64))
        }
        (_, DataType::Utf8View) => {
            let texts = column.as_string_view();
            add_each(hashes, column, |row| XxHash64::oneshot(0, texts.value(row).as_bytes()))
        }
        _ => {
            let write = text_writer(column.as_ref(), ty, Zone::UTC);
            let mut text = Vec::new();
            let mut outcome = Ok(());
            add_each(hashes, column, |row| {
                text.clear();
                outcome = std::mem::replace(&mut outcome, Ok(())).and(write(row, &mut text));
                XxHash64::oneshot(0, &text)
            });
            return outcome;
        }
    }
    Ok(())
}

impl Digest {
    pub(crate) fn new(types: Vec<SqlType>, is_ordered: bool) -> Self {
        Self { types, rows: 0, order: is_ordered.then_some(0) }
    }

    pub(crate) fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut hashes = vec![1; batch.num_rows()];
        batch.columns().iter().zip(&self.types).try_for_each(|(column, ty)| add_column(&mut hashes, column, ty))?;
        for hash in hashes.into_iter().map(|hash| mix(hash, 0)) {
            self.rows = self.rows.wrapping_add(hash);
            self.order = self.order.map(|order| mix(order, hash));
        }
        Ok(())
    }

    pub(crate) fn text(&self) -> String {
        self.order.map_or_else(|| format!("{:016x}", self.rows), |order| format!("{:016x}-{order:016x}", self.rows))
    }

    /// Whether two digests are of the same rows, in any order.
    pub(crate) fn have_same_rows(a: &str, b: &str) -> bool {
        a.split('-').next() == b.split('-').next()
    }
}
