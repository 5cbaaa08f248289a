//! Grouping keys of any type as 64-bit words. An integer is its own word, and any other value gets a
//! number from an [`Interner`].

use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType;

use super::groups::{Groups, mix};
use super::interner::Interner;
use crate::Result;
use crate::error::fail;
use crate::vector::{Column, Data, Integers, Offsets, Vector, is_integer_like};

pub(super) struct Keys {
    /// With an interner, unless it is an integer.
    keys: Vec<(DataType, Option<Interner>)>,
    /// Once an integer key has been NULL, a last word has a bit for each one that is.
    groups: Groups,
    rows_seen: usize,
}

/// How all threads' groups are dealt into the same partitions.
#[derive(Clone, Copy)]
pub(super) struct Dealing {
    pub partitions: usize,
    /// The lowest key and a shift. Ranges keep dense or ascending keys so, where a hash would not.
    by_range: Option<(i64, u32)>,
}

impl Dealing {
    pub(super) fn new<'a>(mut all: impl Iterator<Item = &'a Keys>, partitions: usize) -> Self {
        let bounds = all.try_fold((i64::MAX, i64::MIN), |all, keys| {
            let own = keys.groups.orderly_bounds().filter(|_| matches!(keys.keys[..], [(_, None)]))?;
            Some((all.0.min(own.0), all.1.max(own.1)))
        });
        match bounds.filter(|_| partitions > 1) {
            Some((low, high)) => {
                let shift = 64 - (high.abs_diff(low) / partitions as u64).leading_zeros();
                Self { partitions: (high.abs_diff(low) >> shift) as usize + 1, by_range: Some((low, shift)) }
            }
            None => Self { partitions, by_range: None },
        }
    }
}

impl Keys {
    pub(super) fn new<'a>(types: impl Iterator<Item = &'a DataType>) -> Result<Self> {
        let keys = types.map(|ty| Ok((ty.clone(), (!is_integer_like(ty)).then(|| Interner::new(ty)).transpose()?)));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        Ok(Self { groups: Groups::new(keys.len()), keys, rows_seen: 0 })
    }

    /// With no keys, there is one group even of no rows.
    pub(super) fn count(&self) -> usize {
        if self.keys.is_empty() { 1 } else { self.groups.count() }
    }

    pub(super) fn rows_seen(&self) -> usize {
        self.rows_seen
    }

    pub(super) fn bytes(&self) -> usize {
        self.groups.bytes()
            + self.keys.iter().filter_map(|(_, interner)| interner.as_ref()).map(Interner::bytes).sum::<usize>()
    }

    /// The group of each row. Groups are numbered as they first appear.
    pub(super) fn assign(&mut self, vectors: &[Vector], rows: usize) -> Result<Vec<u32>> {
        self.rows_seen += rows;
        if self.keys.is_empty() {
            return Ok(vec![0; rows]);
        }
        if self.count() + rows >= u32::MAX as usize {
            fail!(LIMIT_EXCEEDED, "an aggregate can have at most {} groups on each thread", u32::MAX);
        }
        let (mut words, mut null_bits) = (Vec::with_capacity(vectors.len() + 1), Vec::new());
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

    /// The groups in the order of their partitions, and where each partition starts.
    pub(super) fn deal(&self, Dealing { partitions, by_range }: Dealing) -> (Vec<u32>, Vec<usize>) {
        if partitions == 1 {
            return ((0..self.count() as u32).collect(), vec![0, self.count()]);
        }
        let partition = |words: &[i64]| match by_range {
            Some((low, shift)) => (words[0].abs_diff(low) >> shift) as u16,
            None => {
                // An interner's numbers are its own, but a value's hash is the same on every thread.
                let hashes = self
                    .keys
                    .iter()
                    .zip(words)
                    .map(|((_, interner), word)| interner.as_ref().map_or(*word as u64, |own| own.hash(*word)));
                (((hashes.fold(0x5bd1, mix) & 0xffff_ffff) * partitions as u64) >> 32) as u16
            }
        };
        let (owners, mut starts): (Vec<_>, _) = (self.groups.words().map(partition).collect(), vec![0; partitions + 2]);
        owners.chunk_by(|a, b| a == b).for_each(|run| starts[usize::from(run[0]) + 2] += run.len());
        (1..starts.len()).for_each(|partition| starts[partition] += starts[partition - 1]);
        if owners.is_sorted() {
            return ((0..owners.len() as u32).collect(), starts.split_off(1));
        }
        let mut groups = vec![0; owners.len()];
        for (group, owner) in (0..).zip(owners) {
            let next = &mut starts[usize::from(owner) + 1];
            (groups[*next], *next) = (group, *next + 1);
        }
        (groups, starts)
    }

    pub(super) fn into_columns(self) -> Result<Vec<Column>> {
        let (count, has_null_bits) = (self.count(), self.groups.width() > self.keys.len());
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
