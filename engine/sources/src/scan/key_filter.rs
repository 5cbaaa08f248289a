//! The keys of a join's build side, which let the scans under its probe side drop rows.

use std::sync::OnceLock;

use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use tarn_expression::hash_words;
use tarn_storage::{Comparison, Predicate, Test, Value};
use tarn_vector::Vector;
use tarn_vector::kernels::{self, Kernels};

use super::metrics::Counter;

/// A set of values, which may answer yes for some that it does not hold.
#[derive(Default)]
pub struct KeySet {
    /// Of integers.
    pub bounds: Option<(i64, i64)>,
    /// A bit for each value from the lower bound, unless they are spread too widely, or are all there.
    pub members: Option<ScalarBuffer<u64>>,
    /// For keys that have no `members`.
    pub hashed: Option<HashedKeys>,
    /// All of them, if they are few.
    pub listed: Option<Vec<Value>>,
}

/// A bit for each key's hash, among a power of two of bits.
pub struct HashedKeys(Vec<u64>);

impl HashedKeys {
    const BITS_A_KEY: usize = 32;
    /// For more keys, the bits are no nearer at hand than the join's own table.
    const MOST_KEYS: usize = 1 << 19;

    /// With room for so many `keys`, if they are few enough.
    pub fn new(keys: usize) -> Option<Self> {
        let words = (keys <= Self::MOST_KEYS).then(|| (keys * Self::BITS_A_KEY / 64).max(1024))?;
        Some(Self(vec![0; words.next_power_of_two()]))
    }

    pub fn of(keys: &Vector) -> Option<Self> {
        Some(Self::new(keys.len)?.with(&hash_words(keys).ok()?))
    }

    pub fn with(mut self, words: &[u64]) -> Self {
        self.places(words).into_iter().for_each(|place| self.0[place as usize / 64] |= 1 << (place % 64));
        self
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }

    fn places(&self, words: &[u64]) -> Vec<u32> {
        let bits = 64 * self.0.len();
        Kernels::best().run(
            #[inline(always)]
            || kernels::map(words, |word| kernels::hashed_place(word, bits) as u32),
        )
    }

    pub fn test(&self, words: &[u64]) -> BooleanBuffer {
        Kernels::best().in_bitmap(&self.places(words), 0, &self.0)
    }
}

/// Empty until the build side has been read. A scan may ignore it at any time, because the join
/// checks every row again.
#[derive(Default)]
pub struct KeyFilter {
    pub keys: OnceLock<KeySet>,
    tested: Counter,
    passed: Counter,
}

fn compared(id: i32, comparison: Comparison, value: i64) -> Predicate {
    Predicate::Field(id, Test::Compare(comparison, Value::Int(value.into())))
}

impl KeyFilter {
    /// Rows to test before judging whether the filter pays.
    const TRIAL_ROWS: usize = 100_000;

    /// The share of rows that has passed so far.
    pub(super) fn pass_rate(&self) -> f64 {
        self.passed.get() as f64 / self.tested.get().max(1) as f64
    }

    pub(super) fn is_useful(&self) -> bool {
        self.keys.get().is_some_and(|set| set.bounds.is_some() || set.hashed.is_some())
            && (self.tested.get() < Self::TRIAL_ROWS || self.pass_rate() < 0.6)
    }

    /// Testing this many rows in a run costs about as much as picking one out and testing that.
    pub(super) fn rows_a_pick(&self) -> usize {
        match self.keys.get() {
            Some(KeySet { members: Some(_), .. }) => 6,
            Some(KeySet { hashed: Some(_), .. }) => 2,
            _ => 48,
        }
    }

    pub(super) fn note(&self, tested: usize, passed: usize) {
        self.tested.add(tested);
        self.passed.add(passed);
    }

    pub(super) fn test(&self, values: &Vector) -> BooleanBuffer {
        let passing = self.keys.get().and_then(|set| match (set.bounds, &set.members, &set.hashed) {
            (Some((low, _)), Some(members), _) => values.in_bitmap(low, members),
            // The column may be of a wider type than the keys, whose words would not be its integers.
            (Some(_), _, Some(hashed)) => values.integers().map(|own| hashed.test(own.values.inner().typed_data())),
            (None, _, Some(hashed)) => hash_words(values).ok().map(|words| hashed.test(&words)),
            (bounds, ..) => bounds.and_then(|(low, high)| values.between(low.into(), high.into())),
        });
        passing.unwrap_or_else(|| BooleanBuffer::new_set(values.len))
    }

    /// For the statistics of the field `id`.
    pub(super) fn predicate(&self, id: i32) -> Predicate {
        match self.keys.get() {
            Some(KeySet { listed: Some(keys), .. }) if keys.is_empty() => Predicate::FALSE,
            Some(KeySet { listed: Some(keys), .. }) => Predicate::Field(id, Test::one_of(keys.clone())),
            Some(KeySet { bounds: Some((low, high)), .. }) => {
                Predicate::All(vec![compared(id, Comparison::GtEq, *low), compared(id, Comparison::LtEq, *high)])
            }
            _ => Predicate::TRUE,
        }
    }
}
