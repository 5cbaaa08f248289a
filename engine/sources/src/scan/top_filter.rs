//! The worst first key that a top N can still use, which tightens as the query runs.

use std::sync::atomic::{AtomicI64, Ordering};

use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use parking_lot::Mutex;
use tarn_expression::{bytes_of_rank, coarse_ranks};
use tarn_storage::{Comparison, Field, Predicate, Test, Type, Value};
use tarn_types::compare::float_of_rank;
use tarn_vector::kernels::Kernels;
use tarn_vector::{Data, Vector};

/// N rows are known that are at least as good as its threshold, so a worse row cannot be in the result. It compares
/// ranks, of which the lesser is the better.
pub struct TopFilter {
    /// At least 1.
    count: usize,
    pub(super) options: SortOptions,
    threshold: AtomicI64,
    /// The best ranks so far, and some that have been beaten since the last pruning.
    best: Mutex<Vec<i64>>,
}

impl TopFilter {
    pub fn new(count: usize, options: SortOptions) -> Self {
        Self { count, options, threshold: AtomicI64::new(i64::MAX), best: Mutex::default() }
    }

    /// From a value's coarse rank, and back.
    fn turned(&self, rank: i64) -> i64 {
        if self.options.descending { !rank } else { rank }
    }

    pub(super) fn threshold(&self) -> Option<i64> {
        Some(self.threshold.load(Ordering::Relaxed)).filter(|rank| *rank != i64::MAX)
    }

    pub(super) fn ranks(&self, key: &Vector) -> Option<Vec<i64>> {
        let mut ranks = coarse_ranks(key)?;
        ranks.iter_mut().for_each(|rank| *rank = self.turned(*rank));
        let null = if self.options.nulls_first { i64::MIN } else { i64::MAX };
        key.nulls().iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| ranks[row] = null));
        Some(ranks)
    }

    /// Counts rows that are sure to reach the sort. Each may be counted only once.
    pub fn count_rows(&self, key: &Vector) {
        self.ranks(key).into_iter().for_each(|ranks| self.count_ranks(ranks));
    }

    pub(super) fn count_ranks(&self, mut ranks: Vec<i64>) {
        let keep_best = |ranks: &mut Vec<i64>| {
            self.threshold.fetch_min(*ranks.select_nth_unstable(self.count - 1).1, Ordering::Relaxed);
            ranks.truncate(self.count);
        };
        if ranks.len() > self.count {
            keep_best(&mut ranks);
        }
        let mut best = self.best.lock();
        best.extend(ranks);
        if best.len() >= self.count + self.count / 4 {
            keep_best(&mut best);
        }
    }

    /// The rows that may still be in the result. `None` if all may.
    pub fn test(&self, key: &Vector) -> Option<BooleanBuffer> {
        let threshold = self.threshold()?;
        if !matches!(key.column.data, Data::Integers { .. }) {
            return Some(Kernels::best().between(&self.ranks(key)?, i64::MIN, threshold));
        }
        let edge = self.turned(threshold).into();
        let good = if self.options.descending { key.between(edge, i128::MAX) } else { key.between(i128::MIN, edge) }?;
        Some(key.nulls().filter(|_| self.options.nulls_first).map_or(good.clone(), |nulls| &good | &!nulls.inner()))
    }

    /// For the statistics of the key's field.
    pub(super) fn predicate(&self, field: &Field) -> Predicate {
        // The least rank is also that of a NULL, and stands for no value.
        let Some(edge) = self.threshold().map(|rank| self.turned(rank.max(i64::MIN + 1))) else {
            return Predicate::TRUE;
        };
        let comparison = if self.options.descending { Comparison::GtEq } else { Comparison::LtEq };
        let value = match field.ty {
            Type::Float | Type::Double => Value::Float(float_of_rank(edge)),
            Type::String if self.options.descending => Value::Bytes(bytes_of_rank(edge)),
            Type::String => Value::Bytes(bytes_of_rank(edge + 1)),
            Type::Uuid | Type::Fixed(_) | Type::Binary => return Predicate::TRUE,
            _ => Value::Int(edge.into()),
        };
        let good = Predicate::Field(field.id, Test::Compare(comparison, value));
        match self.options.nulls_first {
            true => Predicate::Any(vec![good, Predicate::Field(field.id, Test::IsNull)]),
            false => good,
        }
    }
}
