//! What a running query learns that lets a scan drop rows: the keys of a join's build side, and the
//! worst value that a top N can still use.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::buffer::BooleanBuffer;
use tarn_storage::{Comparison, Predicate, Test, Value};
use tarn_vector::Vector;
use tarn_vector::kernels::{self, Kernels};

use super::metrics::Counter;

/// A set of integers, which may answer yes for some that it does not hold.
pub struct KeySet {
    pub bounds: (i64, i64),
    /// A bit for each value from the lower bound, unless they are spread too widely, or are all there.
    pub members: Option<std::sync::Arc<[u64]>>,
    /// For keys that have no `members`.
    pub hashed: Option<HashedKeys>,
    /// All of them, if they are few.
    pub listed: Option<Vec<i64>>,
}

/// A bit for each key's hash, among a power of two of bits.
pub struct HashedKeys(Vec<u64>);

impl HashedKeys {
    const BITS_A_KEY: usize = 32;
    /// For more keys, the bits are no nearer at hand than the join's own table.
    const MOST_KEYS: usize = 1 << 19;

    pub fn new(keys: &[i64]) -> Option<Self> {
        let words = (keys.len() <= Self::MOST_KEYS).then(|| (keys.len() * Self::BITS_A_KEY / 64).max(1024))?;
        let mut set = Self(vec![0; words.next_power_of_two()]);
        set.places(keys).into_iter().for_each(|place| set.0[place as usize / 64] |= 1 << (place % 64));
        Some(set)
    }

    fn places(&self, values: &[i64]) -> Vec<u32> {
        let bits = 64 * self.0.len();
        Kernels::best().run(
            #[inline(always)]
            || kernels::map(values, |value| kernels::hashed_place(value as u64, bits) as u32),
        )
    }

    fn test(&self, values: &Vector) -> Option<BooleanBuffer> {
        Some(Kernels::best().in_bitmap(&self.places(&values.integers()?.values), 0, &self.0))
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
        self.keys.get().is_some() && (self.tested.get() < Self::TRIAL_ROWS || self.pass_rate() < 0.6)
    }

    pub(super) fn note(&self, tested: usize, passed: usize) {
        self.tested.add(tested);
        self.passed.add(passed);
    }

    pub(super) fn test(&self, values: &Vector) -> BooleanBuffer {
        let passing =
            self.keys.get().and_then(|KeySet { bounds: (low, high), members, hashed, .. }| match (members, hashed) {
                (Some(members), _) => values.in_bitmap(*low, members),
                (_, Some(hashed)) => hashed.test(values),
                _ => values.between((*low).into(), (*high).into()),
            });
        passing.unwrap_or_else(|| BooleanBuffer::new_set(values.len))
    }

    /// For the statistics of the field `id`.
    pub(super) fn predicate(&self, id: i32) -> Predicate {
        match self.keys.get() {
            None => Predicate::TRUE,
            Some(KeySet { listed: Some(keys), .. }) if keys.is_empty() => Predicate::FALSE,
            Some(KeySet { listed: Some(keys), .. }) => {
                Predicate::Field(id, Test::one_of(keys.iter().map(|key| Value::Int((*key).into())).collect()))
            }
            Some(KeySet { bounds: (low, high), .. }) => {
                Predicate::All(vec![compared(id, Comparison::GtEq, *low), compared(id, Comparison::LtEq, *high)])
            }
        }
    }
}

/// N rows are known that are at least as good as its threshold, so a worse row cannot be in the result.
pub struct TopFilter {
    pub descending: bool,
    pub nulls_first: bool,
    /// As a rank, where less is better.
    threshold: AtomicI64,
}

impl TopFilter {
    pub fn new(descending: bool, nulls_first: bool) -> Self {
        Self { descending, nulls_first, threshold: AtomicI64::new(i64::MAX) }
    }

    /// Turns a value into its rank, and back.
    pub fn rank(&self, value: i64) -> i64 {
        if self.descending { !value } else { value }
    }

    pub(super) fn threshold(&self) -> Option<i64> {
        Some(self.threshold.load(Ordering::Relaxed)).filter(|rank| *rank != i64::MAX)
    }

    pub fn tighten(&self, rank: i64) {
        self.threshold.fetch_min(rank, Ordering::Relaxed);
    }

    /// The rows that may still be in the result. `None` if all may.
    pub fn test(&self, key: &Vector) -> Option<BooleanBuffer> {
        let edge = self.rank(self.threshold()?).into();
        let good = if self.descending { key.between(edge, i128::MAX) } else { key.between(i128::MIN, edge) }?;
        Some(key.nulls().filter(|_| self.nulls_first).map_or(good.clone(), |nulls| &good | &!nulls.inner()))
    }

    pub(super) fn predicate(&self, id: i32) -> Predicate {
        let Some(rank) = self.threshold() else { return Predicate::TRUE };
        let good = compared(id, if self.descending { Comparison::GtEq } else { Comparison::LtEq }, self.rank(rank));
        if self.nulls_first { Predicate::Any(vec![good, Predicate::Field(id, Test::IsNull)]) } else { good }
    }
}
