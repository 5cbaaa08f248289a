//! Grouping keys of any type as 64-bit words. An integer is its own word, and any other value gets a
//! number from an [`Interner`].

use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_vector::{Column, Data, Integers, Offsets, Vector, is_integer_like};

use super::groups::GroupMap;
use super::interner::Interner;
use super::slots::mix;

pub struct GroupKeys {
    /// With an interner, unless it is an integer.
    keys: Vec<(DataType, Option<Interner>)>,
    /// Once an integer key has been NULL, a last word has a bit for each one that is.
    pub(super) groups: GroupMap,
    rows_seen: usize,
}

impl GroupKeys {
    pub fn new<'a>(types: impl Iterator<Item = &'a DataType>) -> Result<Self> {
        let keys = types.map(|ty| Ok((ty.clone(), (!is_integer_like(ty)).then(|| Interner::new(ty)).transpose()?)));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        Ok(Self { groups: GroupMap::new(keys.len()), keys, rows_seen: 0 })
    }

    /// With no keys, there is one group even of no rows.
    pub fn count(&self) -> usize {
        if self.keys.is_empty() { 1 } else { self.groups.count() }
    }

    pub fn rows_seen(&self) -> usize {
        self.rows_seen
    }

    pub fn bytes(&self) -> usize {
        self.groups.bytes()
            + self.keys.iter().filter_map(|(_, interner)| interner.as_ref()).map(Interner::bytes).sum::<usize>()
    }

    /// The group of each row. Groups are numbered as they first appear.
    pub fn assign(&mut self, vectors: &[Vector], rows: usize) -> Result<Vec<u32>> {
        self.rows_seen += rows;
        if self.keys.is_empty() {
            return Ok(vec![0; rows]);
        }
        if self.count() + rows >= u32::MAX as usize {
            fail!(LIMIT_EXCEEDED, "an aggregate can have at most {} groups on each thread", u32::MAX);
        }
        let mut words = Vec::with_capacity(vectors.len() + 1);
        let mut null_bits = Vec::new();
        for (position, (vector, (ty, interner))) in vectors.iter().zip(&mut self.keys).enumerate() {
            let own = match interner {
                Some(interner) => interner.numbers(vector)?,
                None => match vector.integers() {
                    Some(integers) => integers,
                    None => fail!(DAMAGED_DATA, "a value has more digits than its type {ty}"),
                },
            };
            words.push(match &own.nulls {
                None => own,
                Some(nulls) => {
                    let mut values = own.values.to_vec();
                    null_bits.resize(rows, 0);
                    for row in (!nulls.inner()).set_indices() {
                        (values[row], null_bits[row]) = (0, null_bits[row] | 1 << position);
                    }
                    Integers { values: values.into(), bounds: (own.bounds.0.min(0), own.bounds.1.max(0)), nulls: None }
                }
            });
        }
        if !null_bits.is_empty() && self.groups.width() == self.keys.len() {
            self.groups.add_word();
        }
        if self.groups.width() > self.keys.len() {
            null_bits.resize(rows, 0);
            words.push(Integers::new(null_bits, None));
        }
        Ok(self.groups.assign(&words))
    }

    /// The bounds of a single integer key that has needed no hash table, and its value in each group.
    pub(super) fn unhashed_integer_key(&self) -> Option<((i64, i64), impl Iterator<Item = i64>)> {
        let bounds = self.groups.unhashed_bounds().filter(|_| matches!(self.keys[..], [(_, None)]))?;
        Some((bounds, self.groups.words().map(|words| words[0])))
    }

    /// A hash for each group that is the same on every thread, as an interner's numbers are not.
    pub(super) fn hashes(&self) -> Vec<u64> {
        let mut hashes = vec![0x5bd1; self.count()];
        for (position, (_, interner)) in self.keys.iter().enumerate() {
            let each = hashes.iter_mut().zip(self.groups.words());
            match interner {
                Some(interner) => each.for_each(|(hash, words)| *hash = mix(*hash, interner.hash(words[position]))),
                None => each.for_each(|(hash, words)| *hash = mix(*hash, words[position] as u64)),
            }
        }
        hashes
    }

    /// The distinct values of the keys that are not integers.
    pub(super) fn interned(&self) -> usize {
        self.keys.iter().filter_map(|(_, interner)| interner.as_ref()).map(Interner::count).sum()
    }

    pub(super) fn into_columns(self) -> Result<Vec<Column>> {
        let count = self.count();
        let has_null_bits = self.groups.width() > self.keys.len();
        let mut words = self.groups.into_words();
        let null_bits = words.pop_if(|_| has_null_bits);
        let columns = self.keys.into_iter().zip(words).enumerate().map(|(position, ((ty, interner), mut words))| {
            let Some(interner) = interner else {
                let nulls = null_bits
                    .as_ref()
                    .map(|bits| BooleanBuffer::collect_bool(count, |group| bits.values[group] >> position & 1 == 0));
                words.nulls = nulls.map(NullBuffer::new).filter(|nulls| nulls.null_count() > 0);
                return Ok(Column::of_integers(ty, words));
            };
            let nulls =
                NullBuffer::new(BooleanBuffer::collect_bool(count, |group| words.values[group] != Interner::NULL));
            let codes = Offsets::U32(words.values.iter().map(|number| *number as u32).collect());
            let data = Data::Codes { codes, entries: Arc::new(Column::of_array(interner.into_values()?)) };
            Ok(Column { ty, data, nulls: (nulls.null_count() > 0).then_some(nulls) })
        });
        columns.collect()
    }
}
