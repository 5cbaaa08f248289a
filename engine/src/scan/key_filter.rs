//! The keys of a join's build side, passed to a scan under its probe side.

use std::sync::OnceLock;

use arrow::buffer::BooleanBuffer;

use super::metrics::Counter;
use super::row_filter::Integers;
use crate::kernels::Kernels;

/// A set of integers, which may answer yes for some that it does not hold.
#[derive(Debug)]
pub(crate) enum KeySet {
    Range(i64, i64),
    Bitmap { base: i64, members: Vec<u64> },
}

impl KeySet {
    /// 16 MB. Keys spread wider than this are known only by their range.
    const WIDEST_BITMAP: u64 = 1 << 27;

    pub(crate) fn new(keys: &[i64]) -> Self {
        let (low, high) = keys.iter().fold((i64::MAX, i64::MIN), |(low, high), key| (low.min(*key), high.max(*key)));
        if keys.is_empty() || high.abs_diff(low) >= Self::WIDEST_BITMAP {
            return Self::Range(low, high);
        }
        let mut members = vec![0; high.abs_diff(low) as usize / 64 + 1];
        keys.iter().map(|key| key.abs_diff(low)).for_each(|offset| members[offset as usize / 64] |= 1 << (offset % 64));
        Self::Bitmap { base: low, members }
    }
}

/// Empty until the build side has been read. A scan may ignore it at any time, because the join
/// checks every row again.
#[derive(Debug, Default)]
pub(crate) struct KeyFilter {
    pub keys: OnceLock<KeySet>,
    tested: Counter,
    passed: Counter,
}

impl KeyFilter {
    /// Rows to test before judging whether the filter pays.
    const TRIAL_ROWS: usize = 100_000;

    /// The share of rows that has passed so far.
    pub(super) fn pass_rate(&self) -> f64 {
        self.passed.get() as f64 / self.tested.get().max(1) as f64
    }

    pub(super) fn is_useful(&self) -> bool {
        self.keys.get().is_some() && (self.tested.get() < Self::TRIAL_ROWS || self.pass_rate() < 0.75)
    }

    pub(super) fn test(&self, values: &Integers) -> Option<BooleanBuffer> {
        let passing = match (self.keys.get()?, values) {
            (KeySet::Range(low, high), _) => values.between((*low).into(), (*high).into())?,
            (KeySet::Bitmap { base, members }, Integers::Narrow(values)) => {
                Kernels::best().in_bitmap(values, *base, members)
            }
            (KeySet::Bitmap { base, members }, Integers::Wide(values)) => {
                Kernels::best().in_bitmap(values, *base, members)
            }
            (_, Integers::Clamped(_)) => return None,
        };
        self.tested.add(passing.len());
        self.passed.add(passing.count_set_bits());
        Some(passing)
    }
}
