//! How many rows to compute at once. A batch has thousands, and a function can make a megabyte of each, so work that
//! calls such functions starts with a few rows, and then takes as many as their results leave room for.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef};

use super::batches::{SLICE_BYTES, bytes_of};

const FIRST_ROWS: usize = 32;
const GROWTH: usize = 16;
/// Narrower results are not worth measuring exactly.
const NARROW_BYTES: usize = 256;

/// The width of a function's recent results, in bytes per row.
#[derive(Clone, Default)]
pub struct WidthGauge(Arc<AtomicUsize>);

impl WidthGauge {
    pub fn note(&self, result: &ArrayRef) {
        let rows = result.len().max(1);
        let width = if result.get_buffer_memory_size() / rows > NARROW_BYTES { bytes_of(result) / rows } else { 0 };
        let before = self.0.load(Relaxed);
        if width.max(before) > 0 {
            self.0.store(width.max(before / 2), Relaxed);
        }
    }
}

#[derive(Default)]
pub struct Pace {
    gauges: Vec<WidthGauge>,
    /// The most rows that have been computed at once.
    tried: AtomicUsize,
}

impl Pace {
    pub fn of(gauges: Vec<WidthGauge>) -> Self {
        Self { gauges, tried: 0.into() }
    }

    pub fn heed(&mut self, gauges: Vec<WidthGauge>) {
        self.gauges.extend(gauges);
    }

    pub fn rows(&self) -> usize {
        if self.gauges.is_empty() {
            return usize::MAX;
        }
        let width: usize = self.gauges.iter().map(|gauge| gauge.0.load(Relaxed)).sum();
        let trusted = FIRST_ROWS.max(self.tried.load(Relaxed) * GROWTH);
        (SLICE_BYTES / width.max(1)).clamp(1, trusted)
    }

    /// Once a slice of `rows` has been computed.
    pub fn advance(&self, rows: usize) {
        self.tried.fetch_max(rows, Relaxed);
    }

    /// The slice of `rows` rows that follows `last`, which has been computed. The first follows `0..0`.
    pub fn slice_after(&self, last: &Range<usize>, rows: usize) -> Option<Range<usize>> {
        (last.end < rows).then(|| {
            self.advance(last.len());
            last.end..rows.min(last.end.saturating_add(self.rows()))
        })
    }
}
