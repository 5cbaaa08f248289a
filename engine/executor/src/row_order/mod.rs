//! Sorts row numbers by their keys, and tells which rows tie.
//!
//! All rows start as one tie, which each key refines. So a later key is read only for the rows that still tie.
//!
//! - Integers, floats, booleans and a dictionary's ranks become unsigned digits, of as few bits as their range needs.
//!   The digits of several keys share one 64-bit word with the row's number, and the words are radix sorted (`radix`).
//! - Texts and other values compare as bytes (`bytes`).
//!
//! The rows of a tie are always in ascending order, so the sort is stable.

mod bytes;
mod radix;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::row::{RowConverter, SortField};
use rayon::prelude::*;
use tarn_common::Result;
use tarn_types::compare::float_rank;
use tarn_vector::{Integers, Vector};

/// Work on more rows is shared between threads.
const PARALLEL_ROWS: usize = 128 << 10;

pub struct RowOrder {
    rows: Vec<u32>,
    /// By place, whether the row differs from the one before it.
    is_first: Vec<bool>,
    has_ties: bool,
    /// By row, the digits that have not been sorted by yet.
    words: Vec<u64>,
    word_bits: u32,
    row_bits: u32,
}

/// Integers that are in the order of the key's values, unless those compare as bytes.
pub fn ordinals(key: &Vector) -> Result<Option<Integers>> {
    if let Some(entries) = key.entries().filter(|entries| entries.len() <= key.len / 2) {
        let mut order = RowOrder::new(entries.len());
        // The NULLs inside an array or a row are the greatest.
        order.refine(&[(Vector::whole(entries.clone()), SortOptions::new(false, false))])?;
        let ranks = order.dense_ranks();
        let values = key.codes().iter().map(|code| ranks.get(*code as usize).map_or(0, |rank| *rank)).collect();
        return Ok(Some(Integers::new(values, key.nulls())));
    }
    let values = match key.column.ty {
        DataType::Float64 => {
            key.to_array()?.as_primitive::<Float64Type>().values().iter().map(|own| float_rank(*own)).collect()
        }
        DataType::Float32 => {
            let floats = key.to_array()?;
            floats.as_primitive::<Float32Type>().values().iter().map(|own| float_rank((*own).into()) >> 29).collect()
        }
        DataType::Boolean => key.to_array()?.as_boolean().values().iter().map(i64::from).collect(),
        _ => return Ok(key.integers()),
    };
    Ok(Some(Integers::new(values, key.nulls())))
}

/// Has `sort` put each tie of two or more rows in order, and mark the rows that then differ from the one before.
fn for_each_tie<Scratch: Default>(
    rows: &mut [u32],
    is_first: &mut [bool],
    sort: &(impl Fn(&mut [u32], &mut [bool], &mut Scratch) + Sync),
) {
    let half = rows.len() / 2;
    if rows.len() > PARALLEL_ROWS
        && let Some(split) = (half..rows.len()).chain((1..half).rev()).find(|place| is_first[*place])
    {
        let (rows, later_rows) = rows.split_at_mut(split);
        let (is_first, later) = is_first.split_at_mut(split);
        rayon::join(|| for_each_tie(rows, is_first, sort), || for_each_tie(later_rows, later, sort));
        return;
    }
    let mut scratch = Scratch::default();
    let mut start = 0;
    while start < rows.len() {
        let end = start + 1 + is_first[start + 1..].iter().take_while(|differs| !**differs).count();
        if end - start > 1 {
            sort(&mut rows[start..end], &mut is_first[start..end], &mut scratch);
        }
        start = end;
    }
}

/// Fills `entries` with one for each of `rows`.
fn fill<T: Send>(entries: &mut Vec<T>, rows: &[u32], entry: impl Fn(u32) -> T + Sync) {
    entries.clear();
    match rows.len() > PARALLEL_ROWS {
        true => entries.par_extend(rows.par_iter().with_min_len(PARALLEL_ROWS / 4).map(|row| entry(*row))),
        false => entries.extend(rows.iter().map(|row| entry(*row))),
    }
}

impl RowOrder {
    /// What sorting takes at most, beside the keys.
    pub const BYTES_A_ROW: usize = 40;

    pub fn new(rows: usize) -> Self {
        let mut is_first = vec![false; rows];
        is_first.first_mut().into_iter().for_each(|first| *first = true);
        Self {
            rows: (0..rows as u32).collect(),
            is_first,
            has_ties: rows > 1,
            words: Vec::new(),
            word_bits: 0,
            row_bits: rows.max(1).ilog2() + 1,
        }
    }

    /// The numbers of the rows in the order of `keys`.
    pub fn of(keys: &[(Vector, SortOptions)], rows: usize) -> Result<Vec<u32>> {
        let mut order = Self::new(rows);
        order.refine(keys)?;
        Ok(order.rows)
    }

    pub fn into_rows(self) -> Vec<u32> {
        self.rows
    }

    /// By place, whether a new tie starts there.
    pub fn tie_starts(&self) -> BooleanBuffer {
        BooleanBuffer::collect_bool(self.rows.len(), |place| self.is_first[place])
    }

    /// By row.
    fn dense_ranks(&self) -> Vec<i64> {
        let mut ranks = vec![0; self.rows.len()];
        let mut rank = 0;
        for (row, is_first) in self.rows.iter().zip(&self.is_first) {
            rank += i64::from(*is_first);
            ranks[*row as usize] = rank;
        }
        ranks
    }

    /// Sorts the rows that tie by further keys.
    pub fn refine(&mut self, keys: &[(Vector, SortOptions)]) -> Result<()> {
        for (key, options) in keys {
            if !self.has_ties {
                break;
            }
            let nulls = key.nulls();
            if let Some(nulls) = &nulls {
                self.push_digits(1, |row| u64::from(nulls.is_valid(row) == options.nulls_first));
            }
            match ordinals(key)? {
                Some(integers) => self.push_integers(&integers, options.descending),
                None => {
                    self.sort_by_words();
                    if self.has_ties {
                        self.sort_by_bytes(&key.to_array()?, nulls.as_ref(), *options)?;
                    }
                }
            }
        }
        self.sort_by_words();
        Ok(())
    }

    fn push_integers(&mut self, Integers { values, bounds, nulls }: &Integers, descending: bool) {
        let bits = u64::BITS - bounds.1.abs_diff(bounds.0).leading_zeros();
        let origin = if descending { bounds.1 } else { bounds.0 };
        let values = &values[..];
        match nulls {
            None => self.push_digits(bits, |row| values[row].abs_diff(origin)),
            Some(nulls) => self.push_digits(bits, |row| values[row].abs_diff(origin) * u64::from(nulls.is_valid(row))),
        }
    }

    /// A digit that does not fit the word goes on in the next one.
    fn push_digits(&mut self, mut bits: u32, digit: impl Fn(usize) -> u64) {
        let room = u64::BITS - self.row_bits;
        while bits > 0 && self.has_ties {
            let taken = bits.min(room - self.word_bits);
            bits -= taken;
            let part = |row| digit(row) >> bits & ((1 << taken) - 1);
            if self.word_bits == 0 {
                self.words = (0..self.rows.len()).map(part).collect();
            } else {
                self.words.iter_mut().enumerate().for_each(|(row, word)| *word = *word << taken | part(row));
            }
            self.word_bits += taken;
            if self.word_bits == room {
                self.sort_by_words();
            }
        }
    }

    fn sort_by_words(&mut self) {
        if std::mem::take(&mut self.word_bits) == 0 {
            return;
        }
        let words = std::mem::take(&mut self.words);
        let row_bits = self.row_bits;
        for_each_tie(&mut self.rows, &mut self.is_first, &|rows, is_first, sorter: &mut radix::Sorter<u64>| {
            fill(&mut sorter.entries, rows, |row| words[row as usize] << row_bits | u64::from(row));
            sorter.sort_into(rows, is_first, row_bits);
        });
        self.has_ties = self.is_first.contains(&false);
    }

    fn sort_by_bytes(&mut self, key: &ArrayRef, nulls: Option<&NullBuffer>, options: SortOptions) -> Result<()> {
        let is_null = |row| nulls.is_some_and(|nulls| nulls.is_null(row));
        let (rows, is_first) = (&mut self.rows, &mut self.is_first);
        if let Some(texts) = key.as_string_view_opt() {
            let value = |row| if is_null(row) { &[] } else { texts.value(row).as_bytes() };
            bytes::sort(rows, is_first, value, options.descending);
        } else if let Some(uuids) = key.as_fixed_size_binary_opt() {
            bytes::sort(rows, is_first, |row| if is_null(row) { &[] } else { uuids.value(row) }, options.descending);
        } else {
            let converter = RowConverter::new(vec![SortField::new_with_options(key.data_type().clone(), options)])?;
            let encoded = converter.convert_columns(std::slice::from_ref(key))?;
            bytes::sort(rows, is_first, |row| encoded.row(row).data(), false);
        }
        self.has_ties = self.is_first.contains(&false);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{BooleanArray, Decimal128Array, Float32Array, Float64Array, Int64Array, StringViewArray};
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};
    use tarn_vector::{Column, SelectionVector};

    use super::*;

    fn random_key(random: &mut StdRng, rows: usize) -> Vector {
        let spread = 1_i64 << random.random_range(0..63);
        let null_share = [0.0, 0.2][random.random_range(0..2)];
        let stem = "x".repeat(random.random_range(0..40));
        let kind = random.random_range(0..7);
        let picks = Vec::from_iter((0..rows).map(|_| random.random_range(0..rows.min(30) as u32)));
        let numbers =
            (0..rows).map(|_| Some(random.random_range(-spread..spread)).filter(|_| !random.random_bool(null_share)));
        let text = |own: i64| stem.repeat(own as usize % 3) + &"\0é".repeat(own as usize % 7) + &(own / 9).to_string();
        let array: ArrayRef = match kind {
            0 => Arc::new(Int64Array::from_iter(numbers)),
            1 => Arc::new(Float64Array::from_iter(numbers.map(|own| Some(own? as f64 / 3.0)))),
            2 => Arc::new(Float32Array::from_iter(numbers.map(|own| Some(own? as f32 / 3.0)))),
            3 => Arc::new(BooleanArray::from_iter(numbers.map(|own| Some(own? < 0)))),
            4 => Arc::new(Decimal128Array::from_iter(numbers.map(|own| Some(i128::from(own?) << 30)))),
            _ => Arc::new(StringViewArray::from_iter(numbers.map(|own| own.map(text)))),
        };
        match kind {
            6 => Vector::picked(Column::of_array(array.slice(0, rows.min(30))).into(), SelectionVector::of(picks)),
            _ => Vector::of_array(array),
        }
    }

    #[test]
    fn the_order_and_its_ties_are_those_of_a_stable_sort() {
        let mut random = StdRng::seed_from_u64(1);
        for round in 0..150 {
            let rows = if round % 50 == 49 { PARALLEL_ROWS + 9 } else { round * 17 };
            let keys = Vec::from_iter(
                (0..=round % 3)
                    .map(|_| (random_key(&mut random, rows), SortOptions::new(random.random(), random.random()))),
            );
            let fields = keys.iter().map(|(key, options)| SortField::new_with_options(key.column.ty.clone(), *options));
            let arrays = Vec::from_iter(keys.iter().map(|(key, _)| key.to_array().unwrap()));
            let encoded = RowConverter::new(fields.collect()).unwrap().convert_columns(&arrays).unwrap();
            let key = |row: u32| encoded.row(row as usize);
            let mut expected = Vec::from_iter(0..rows as u32);
            expected.sort_by_key(|row| key(*row));
            let differs = (0..rows).map(|place| place == 0 || key(expected[place]) != key(expected[place - 1]));

            let mut order = RowOrder::new(rows);
            order.refine(&keys).unwrap();
            assert!(order.rows == expected && order.tie_starts().iter().eq(differs), "round {round}");
        }
    }
}
