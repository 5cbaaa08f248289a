//! A row's join keys as one 64-bit word: exactly, if the build side's bounds leave room, and
//! otherwise as a hash.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, make_comparator};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::SortOptions;
use arrow::compute::kernels::cmp;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_sources::scan::{HashedKeys, KeySet};
use tarn_storage::Value;
use tarn_vector::kernels::{self, Kernels};
use tarn_vector::{Chunk, Column, Data, Vector, is_integer_like};

use super::index::{JoinIndex, is_dense};
use crate::pipeline::partitions::hash_rows;
use crate::pipeline::tasks::Cancellation;

/// The word of a row that can have no partner.
pub(super) const NO_KEY: u64 = u64::MAX;
/// Up to this many keys are each looked for in statistics and Bloom filters.
const MOST_LISTED_KEYS: usize = 32;

pub(super) struct KeyPacker {
    /// For each key, whether NULL equals NULL in it.
    nulls_match: Vec<bool>,
    /// `None` if words are hashes.
    digits: Option<Vec<Digit>>,
}

/// One key's part of an exact word: its value's offset from `low`, or `values` for a NULL that can match.
#[derive(Clone, Copy)]
struct Digit {
    low: i64,
    values: u64,
    radix: u64,
}

impl Digit {
    fn new(key: &Column, nulls_match: bool) -> Option<Self> {
        let Data::Integers { bounds: (low, high), .. } = key.data else { return None };
        let values = high.abs_diff(low).checked_add(1).filter(|_| is_integer_like(&key.ty))?;
        Some(Self { low, values, radix: values.checked_add(nulls_match.into())? })
    }

    /// Appends each row's digit to its word. `words` is empty for the first key.
    fn append(self, words: &[u64], key: &Vector) -> Result<Vec<u64>> {
        let Some(integers) = key.integers() else {
            fail!(DAMAGED_DATA, "a value has more digits than its type {}", key.column.ty)
        };
        let Self { low, values, radix } = self;
        let digit = move |value: i64| Some(value.wrapping_sub(low) as u64).filter(|digit| *digit < values);
        let shifted = move |word: u64, digit: Option<u64>| {
            digit.filter(|_| word != NO_KEY).map_or(NO_KEY, |digit| word.wrapping_mul(radix).wrapping_add(digit))
        };
        let mut longer = Kernels::best().run(
            #[inline(always)]
            || match words.is_empty() {
                true => kernels::map(&integers.values, |value| digit(value).unwrap_or(NO_KEY)),
                false => kernels::zip(words, &integers.values, |word: u64, value| shifted(word, digit(value))),
            },
        );
        if let Some(nulls) = integers.nulls.as_ref().filter(|_| radix > values) {
            for row in (!nulls.inner()).set_indices() {
                longer[row] = shifted(words.get(row).copied().unwrap_or(0), Some(values));
            }
        }
        Ok(longer)
    }
}

impl KeyPacker {
    pub(super) fn new(keys: &[Arc<Column>], nulls_match: &[bool]) -> Self {
        let digits = keys.iter().zip(nulls_match).map(|(key, nulls_match)| Digit::new(key, *nulls_match));
        let fit = |digits: &Vec<Digit>| digits.iter().try_fold(1_u64, |all, own| all.checked_mul(own.radix)).is_some();
        Self { nulls_match: nulls_match.to_vec(), digits: digits.collect::<Option<_>>().filter(fit) }
    }

    /// Exact words are all below it.
    pub(super) fn span(&self) -> Option<u64> {
        self.digits.as_ref().map(|digits| digits.iter().map(|digit| digit.radix).product())
    }

    /// For some `rows` of a table's `keys`.
    pub(super) fn words_in(&self, keys: &[Arc<Column>], rows: Range<usize>) -> Result<Vec<u64>> {
        let mut words = Vec::with_capacity(rows.len());
        for chunk in Chunk::range_of(keys.to_vec(), rows) {
            words.extend(self.words(&chunk.vectors, chunk.len)?);
        }
        Ok(words)
    }

    pub(super) fn words(&self, keys: &[Vector], rows: usize) -> Result<Vec<u64>> {
        let mut words = Vec::new();
        match &self.digits {
            _ if keys.is_empty() => words.resize(rows, 0),
            Some(digits) => {
                for (key, digit) in keys.iter().zip(digits) {
                    words = digit.append(&words, key)?;
                }
            }
            None => {
                words = hash_rows(keys, rows)?;
                words.iter_mut().for_each(|word| *word >>= 1);
            }
        }
        let strict = keys.iter().zip(&self.nulls_match).filter(|(_, nulls_match)| !**nulls_match);
        for nulls in strict.filter_map(|(key, _)| key.nulls()) {
            (!nulls.inner()).set_indices().for_each(|row| words[row] = NO_KEY);
        }
        Ok(words)
    }
}

/// For rows whose hashes agree, and so have a NULL only in a key where it can match.
pub(super) fn are_equal(left: &Vector, right: &Vector) -> Result<BooleanBuffer> {
    let [left, right] = [left.to_array()?, right.to_array()?];
    if left.data_type().is_nested() {
        let compare = make_comparator(&left, &right, SortOptions::default())?;
        return Ok(BooleanBuffer::collect_bool(left.len(), |row| compare(row, row).is_eq()));
    }
    Ok(BooleanArray::into_parts(cmp::not_distinct(&left, &right)?).0)
}

/// Whether the rows that have one word all have the same keys, as only a clash of hashes can prevent.
pub(super) fn are_unmixed(index: &JoinIndex, keys: &[Arc<Column>], cancellation: &Cancellation) -> Result<bool> {
    let neighbours = index.repeated_rows().flat_map(|rows| rows.windows(2));
    let (firsts, seconds): (Vec<_>, Vec<_>) = neighbours.map(|pair| (pair[0], pair[1])).unzip();
    for (first, second) in
        Chunk::some_of(keys.to_vec(), firsts.into()).zip(Chunk::some_of(keys.to_vec(), seconds.into()))
    {
        cancellation.check()?;
        for (first, second) in first.vectors.iter().zip(&second.vectors) {
            if are_equal(first, second)?.count_set_bits() < first.len {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// What a scan may know of one key. `members` is its bitmap, if the index has one.
pub(super) fn key_set(key: &Vector, members: Option<ScalarBuffer<u64>>) -> KeySet {
    let listed = || {
        let all = (key.len <= MOST_LISTED_KEYS).then(|| key.to_array().ok())??;
        (0..key.len).filter(|row| all.is_valid(*row)).map(|row| Value::from_array(&all, row)).collect()
    };
    let bounds = match key.column.data {
        Data::Integers { bounds, .. } if is_integer_like(&key.column.ty) => bounds,
        // Statistics say nothing of NaN, and may tell the two zeros apart.
        _ if key.column.ty.is_floating() => return KeySet { hashed: HashedKeys::of(key), ..KeySet::default() },
        // The scan's column may be of a narrower type, whose words are its integers.
        _ if key.column.ty.is_primitive() => return KeySet { listed: listed(), ..KeySet::default() },
        _ => return KeySet { hashed: HashedKeys::of(key), listed: listed(), ..KeySet::default() },
    };
    let span = bounds.1.abs_diff(bounds.0).saturating_add(1);
    let members = members.or_else(|| {
        let mut members = is_dense(key.len, span).then(|| vec![0_u64; span.div_ceil(64) as usize])?;
        for offset in key.integers()?.values.iter().map(|value| value.abs_diff(bounds.0)) {
            members[offset as usize / 64] |= 1 << (offset % 64);
        }
        Some(members.into())
    });
    let hashed = members.is_none().then(|| HashedKeys::of(key)).flatten();
    // The days of a month or a year, say, which two comparisons test.
    let members =
        members.filter(|members| members.iter().map(|word| u64::from(word.count_ones())).sum::<u64>() != span);
    KeySet { bounds: Some(bounds), members, hashed, listed: listed() }
}
