//! The pairs of rows that a probe must test, a chunk at a time.

use arrow::buffer::BooleanBuffer;
use tarn_vector::{CHUNK_ROWS, positions};

use super::alternatives::ByAlternatives;
use super::index::JoinIndex;
use super::ranges::{RangeIndex, Window};

/// Rows of the build side, each with a row of the chunk.
pub(super) struct Pairs {
    pub build: Vec<u32>,
    pub probe: Vec<u32>,
}

impl Pairs {
    fn new() -> Self {
        Self { build: Vec::with_capacity(CHUNK_ROWS), probe: Vec::with_capacity(CHUNK_ROWS) }
    }

    fn room(&self) -> usize {
        CHUNK_ROWS.saturating_sub(self.build.len())
    }

    pub(super) fn keep(&mut self, passing: &BooleanBuffer) {
        let kept = positions(passing);
        for side in [&mut self.build, &mut self.probe] {
            *side = kept.iter().map(|place| side[*place as usize]).collect();
        }
    }
}

pub(super) enum Candidates {
    Key(ByKey),
    Range(ByRange),
    Alternatives(ByAlternatives),
    All(AllPairs),
}

impl Candidates {
    pub(super) fn any_left(&self) -> bool {
        match self {
            Self::Key(own) => own.any_left(),
            Self::Alternatives(own) => own.any_left(),
            Self::Range(own) => !own.windows.is_empty(),
            Self::All(own) => !own.places.is_empty() && !own.rows.is_empty(),
        }
    }
}

/// Each probe row with all the build rows that have its key's word.
pub(super) struct ByKey {
    places: Vec<u32>,
    ranks: Vec<u32>,
    next: usize,
    /// How many of the next one's build rows have been paired with it.
    paired: usize,
}

impl ByKey {
    pub(super) fn new((places, ranks): (Vec<u32>, Vec<u32>)) -> Self {
        Self { places, ranks, next: 0, paired: 0 }
    }

    pub(super) fn any_left(&self) -> bool {
        self.next < self.places.len()
    }

    /// A probe row that `is_settled` needs no more partners.
    pub(super) fn next(&mut self, index: &JoinIndex, is_settled: impl Fn(u32) -> bool) -> Pairs {
        if let Some(rows) = index.unique_rows() {
            let build = self.ranks.iter().map(|rank| rows[*rank as usize]).collect();
            return Pairs { build, probe: std::mem::take(&mut self.places) };
        }
        let mut pairs = Pairs::new();
        while self.next < self.places.len() && pairs.room() > 0 {
            let place = self.places[self.next];
            let rest = if is_settled(place) { &[] } else { &index.rows(self.ranks[self.next])[self.paired..] };
            let taken = rest.len().min(pairs.room());
            for row in &rest[..taken] {
                pairs.build.push(*row);
                pairs.probe.push(place);
            }
            (self.next, self.paired) =
                if taken == rest.len() { (self.next + 1, 0) } else { (self.next, self.paired + taken) };
        }
        pairs
    }
}

/// Each probe row with those of its key's build rows that are within its bounds.
pub(super) struct ByRange {
    windows: Vec<Window>,
    next: usize,
    /// The most pairs of a window in one pass over them all. It grows with each pass.
    quota: usize,
}

impl ByRange {
    /// If a probe row `needs_one` partner, its first few candidates mostly settle it.
    pub(super) fn new(windows: Vec<Window>, needs_one: bool) -> Self {
        Self { windows, next: 0, quota: if needs_one { 1 } else { usize::MAX } }
    }

    pub(super) fn next(&mut self, index: &JoinIndex, ranges: &RangeIndex, is_settled: impl Fn(u32) -> bool) -> Pairs {
        let (mut pairs, rows) = (Pairs::new(), index.all_rows());
        while let Some(window) = self.windows.get_mut(self.next).filter(|_| pairs.room() > 0) {
            if is_settled(window.place) {
                window.positions = 0..0;
            }
            let most = self.quota.min(pairs.room());
            pairs.build.extend(std::iter::from_fn(|| ranges.pop(window)).take(most).map(|position| rows[position]));
            pairs.probe.resize(pairs.build.len(), window.place);
            self.next += usize::from(most == self.quota || window.positions.is_empty());
        }
        if self.next == self.windows.len() {
            self.windows.retain(|window| !window.positions.is_empty());
            (self.next, self.quota) = (0, self.quota.saturating_mul(4));
        }
        pairs
    }
}

/// Without keys: each build row with the whole chunk. So what a condition prepares for a build row's value, such as a
/// pattern, serves many pairs.
pub(super) struct AllPairs {
    places: Vec<u32>,
    rows: std::ops::Range<u32>,
}

impl AllPairs {
    pub(super) fn new(places: Vec<u32>, rows: usize) -> Self {
        Self { places, rows: 0..rows as u32 }
    }

    /// A build row that `is_marked` needs no more partners either.
    pub(super) fn next(&mut self, is_settled: impl Fn(u32) -> bool, is_marked: impl Fn(u32) -> bool) -> Pairs {
        self.places.retain(|place| !is_settled(*place));
        let mut pairs = Pairs::new();
        let count = (CHUNK_ROWS / self.places.len().max(1)).max(1);
        for row in self.rows.by_ref().filter(|row| !is_marked(*row)).take(count) {
            pairs.probe.extend_from_slice(&self.places);
            pairs.build.resize(pairs.probe.len(), row);
        }
        pairs
    }
}
