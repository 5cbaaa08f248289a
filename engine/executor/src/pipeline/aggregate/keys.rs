//! Numbers the groups of keys of any type, by their words (`encoding`).

use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_vector::{Chunk, Column, Integers, Vector};

use super::encoding::KeyEncoding;
use super::groups::GroupMap;
use super::interner::Interner;
use super::runs::RunFinder;
use super::slots::mix;

/// The keys whose NULLs share a word, of which the sign is not used.
const NULLS_A_WORD: usize = 63;

pub struct GroupKeys {
    keys: Vec<(DataType, KeyEncoding)>,
    /// Of all the keys together.
    words: usize,
    /// Once a key that is not interned has been NULL, the last words have a bit for each one that is.
    pub(super) groups: GroupMap,
    rows_seen: usize,
    runs: RunFinder,
}

impl GroupKeys {
    pub fn new<'a>(types: impl Iterator<Item = &'a DataType>) -> Result<Self> {
        let keys = types.map(|ty| Ok((ty.clone(), KeyEncoding::new(ty)?)));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let words = keys.iter().map(|(_, encoding)| encoding.words()).sum();
        Ok(Self { groups: GroupMap::new(words), keys, words, rows_seen: 0, runs: RunFinder::default() })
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
            + self.keys.iter().filter_map(|(_, encoding)| encoding.interner()).map(Interner::bytes).sum::<usize>()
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
        let is_costly = self.keys.len() > 1 && self.keys.iter().any(|(_, encoding)| encoding.interner().is_some());
        let Some(starts) = is_costly.then(|| self.runs.starts(vectors, rows)).flatten() else {
            return self.look_up(vectors, rows);
        };
        let firsts = Chunk { vectors: vectors.into(), len: rows }.select(starts.clone());
        let mut groups = Vec::with_capacity(rows);
        let ends = starts[1..].iter().map(|end| *end as usize).chain([rows]);
        self.look_up(&firsts.vectors, firsts.len)?
            .into_iter()
            .zip(ends)
            .for_each(|(group, end)| groups.resize(end, group));
        Ok(groups)
    }

    fn look_up(&mut self, vectors: &[Vector], rows: usize) -> Result<Vec<u32>> {
        let mut words = Vec::with_capacity(vectors.len() + 1);
        let mut null_bits = vec![Vec::new(); self.keys.len().div_ceil(NULLS_A_WORD)];
        for (position, (vector, (_, encoding))) in vectors.iter().zip(&mut self.keys).enumerate() {
            words.extend(encoding.encode(vector)?.into_iter().map(|own| match &own.nulls {
                None => own,
                Some(nulls) => {
                    let mut values = own.values.to_vec();
                    let bits = &mut null_bits[position / NULLS_A_WORD];
                    bits.resize(rows, 0);
                    for row in (!nulls.inner()).set_indices() {
                        values[row] = 0;
                        bits[row] |= 1 << (position % NULLS_A_WORD);
                    }
                    Integers { values: values.into(), bounds: (own.bounds.0.min(0), own.bounds.1.max(0)), nulls: None }
                }
            }));
        }
        if null_bits.iter().any(|bits| !bits.is_empty()) && self.groups.width() == self.words {
            null_bits.iter().for_each(|_| self.groups.add_word());
        }
        for mut bits in null_bits.into_iter().filter(|_| self.groups.width() > self.words) {
            bits.resize(rows, 0);
            words.push(Integers::new(bits, None));
        }
        Ok(self.groups.assign(&words))
    }

    /// The bounds of a single integer key that has needed no hash table, and its value in each group.
    pub(super) fn unhashed_integer_key(&self) -> Option<((i64, i64), impl Iterator<Item = i64>)> {
        let bounds = self.groups.unhashed_bounds().filter(|_| matches!(self.keys[..], [(_, KeyEncoding::Integer)]))?;
        Some((bounds, self.groups.column(0)))
    }

    /// A hash for each group that is the same on every thread, as an interner's numbers are not.
    pub(super) fn hashes(&self) -> Vec<u64> {
        let mut hashes = vec![0x5bd1; self.count()];
        let interners = self.keys.iter().flat_map(|(_, own)| std::iter::repeat_n(own.interner(), own.words()));
        for (position, interner) in interners.enumerate() {
            let each = hashes.iter_mut().zip(self.groups.column(position));
            match interner {
                Some(interner) => each.for_each(|(hash, word)| *hash = mix(*hash, interner.hash(word))),
                None => each.for_each(|(hash, word)| *hash = mix(*hash, word as u64)),
            }
        }
        hashes
    }

    /// By key, whether it is interned and has a value for every few groups.
    pub(super) fn varied(&self) -> impl Iterator<Item = bool> {
        self.keys.iter().map(|(_, encoding)| encoding.interner().is_some_and(|own| 4 * own.count() > self.count()))
    }

    /// Whether each row takes a search of a hash table that grows with the groups.
    pub(super) fn is_searched(&self) -> bool {
        self.groups.is_hashed() || self.varied().any(|own| own)
    }

    /// Makes each row a group, for a later merge to put together. The `varied` keys are then only copied.
    pub(super) fn stop_grouping(&mut self, varied: &[bool], rows: usize) {
        self.groups.stop_grouping(rows);
        for ((_, encoding), varied) in self.keys.iter_mut().zip(varied) {
            if let KeyEncoding::Interned(interner) = encoding {
                interner.only_copies = *varied;
            }
        }
    }

    pub(super) fn into_columns(self) -> Result<Vec<Column>> {
        let count = self.count();
        let mut words = self.groups.into_words();
        let null_bits = words.split_off(self.words);
        let mut words = words.into_iter();
        let columns = self.keys.into_iter().enumerate().map(|(position, (ty, encoding))| {
            let bit = 1 << (position % NULLS_A_WORD);
            let bits = null_bits.get(position / NULLS_A_WORD);
            let nulls = bits.map(|bits| BooleanBuffer::collect_bool(count, |group| bits.values[group] & bit == 0));
            let own = words.by_ref().take(encoding.words()).collect();
            encoding.decode(ty, own, nulls.map(NullBuffer::new).filter(|nulls| nulls.null_count() > 0))
        });
        columns.collect()
    }
}
