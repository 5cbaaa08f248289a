//! A bit for each position, with the *rank* and *select* of succinct data structures.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use tarn_common::Result;
use tarn_common::memory::mapped;
use tarn_storage::{SpillFile, SpillSpace};

/// More positions of a bucket that is on disk go there too.
const HELD_POSITIONS: usize = 1 << 18;

pub(super) struct Marks {
    /// Pairs of a word of bits and the number of marks before it. Even the end has a word.
    entries: ScalarBuffer<u64>,
    len: usize,
}

pub(super) struct MarksBuilder {
    unwritten: BooleanBufferBuilder,
    /// `None` keeps them all in memory.
    space: Option<Arc<SpillSpace>>,
    file: Option<SpillFile>,
    written_marks: u64,
    pub len: usize,
}

/// A select that is quick when it is asked for the same mark again, or for the next one.
pub(super) struct Selector<'a> {
    marks: &'a Marks,
    number: usize,
    position: usize,
}

/// Adds the words' marks to `count`.
fn entries_of(words: impl Iterator<Item = u64>, count: &mut u64) -> ScalarBuffer<u64> {
    words.flat_map(|word| [word, std::mem::replace(count, *count + u64::from(word.count_ones()))]).collect()
}

impl MarksBuilder {
    pub(super) fn new(space: Option<Arc<SpillSpace>>) -> Self {
        Self { unwritten: BooleanBufferBuilder::new(0), space, file: None, written_marks: 0, len: 0 }
    }

    pub(super) fn append(&mut self, bits: &BooleanBuffer) -> Result<()> {
        self.unwritten.append_buffer(bits);
        self.len += bits.len();
        let Some(space) = self.space.as_ref().filter(|_| self.unwritten.len() > HELD_POSITIONS) else { return Ok(()) };
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(space.create()?),
        };
        let bits = self.unwritten.finish();
        file.append(entries_of(bits.bit_chunks().iter(), &mut self.written_marks).inner())?;
        self.unwritten.append_buffer(&bits.slice(bits.len() / 64 * 64, bits.len() % 64));
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Marks> {
        let mut entries = entries_of(self.unwritten.finish().bit_chunks().iter_padded(), &mut self.written_marks);
        if let Some(file) = self.file {
            file.append(entries.inner())?;
            entries = mapped(file)?.into();
        }
        Ok(Marks { entries, len: self.len })
    }
}

impl Marks {
    pub(super) fn new(bits: &BooleanBuffer) -> Self {
        Self { entries: entries_of(bits.bit_chunks().iter_padded(), &mut 0), len: bits.len() }
    }

    #[inline]
    fn entries(&self) -> &[[u64; 2]] {
        self.entries.as_chunks().0
    }

    /// The bits from `position` to the end of its word.
    #[inline]
    fn bits_from(&self, position: usize) -> u64 {
        self.entries()[position / 64][0] >> (position % 64)
    }

    /// The number of marks before `position`, which may be the end.
    #[inline]
    pub(super) fn rank(&self, position: usize) -> usize {
        let [word, before] = self.entries()[position / 64];
        before as usize + (word & ((1 << (position % 64)) - 1)).count_ones() as usize
    }

    /// The position of the mark that has `number` marks before it, or the end if there are too few.
    fn select(&self, number: usize) -> usize {
        let at = self.entries().partition_point(|[_, before]| *before as usize <= number) - 1;
        let [word, before] = self.entries()[at];
        let skipped = number - before as usize;
        if skipped >= word.count_ones() as usize {
            return self.len;
        }
        at * 64 + (0..skipped).fold(word, |word, _| word & (word - 1)).trailing_zeros() as usize
    }

    pub(super) fn selector(&self) -> Selector<'_> {
        Selector { marks: self, number: 0, position: self.select(0) }
    }

    #[inline]
    pub(super) fn is_set(&self, position: usize) -> bool {
        self.bits_from(position) & 1 == 1
    }

    /// For each of `rows`, the positions from its last mark up to the next one. The first position is marked.
    pub(super) fn runs(&self, rows: Range<usize>) -> Vec<Range<usize>> {
        let mut selector = self.selector();
        let mut number = self.rank(rows.start + 1) - 1;
        let mut start = selector.select(number);
        let mut runs = Vec::with_capacity(rows.len());
        while runs.len() < rows.len() {
            number += 1;
            let end = selector.select(number);
            runs.resize(end.min(rows.end) - rows.start, start..end);
            start = end;
        }
        runs
    }
}

impl Selector<'_> {
    #[inline]
    pub(super) fn select(&mut self, number: usize) -> usize {
        if number != self.number {
            let later = self.marks.bits_from(self.position) >> 1;
            self.position = match number.wrapping_sub(self.number) == 1 && later != 0 {
                true => self.position + 1 + later.trailing_zeros() as usize,
                false => self.marks.select(number),
            };
            self.number = number;
        }
        self.position
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_on_disk_are_those_in_memory() {
        let bits = BooleanBuffer::collect_bool(3 * HELD_POSITIONS + 77, |position| position % 7 < position % 5);
        let space = Arc::new(SpillSpace::default());
        let mut builder = MarksBuilder::new(Some(space.clone()));
        for start in (0..bits.len()).step_by(1001) {
            builder.append(&bits.slice(start, 1001.min(bits.len() - start))).unwrap();
        }
        let marks = builder.finish().unwrap();
        assert_eq!(marks.entries, Marks::new(&bits).entries);
        assert_eq!(space.used(), marks.entries.inner().len() as u64);
        drop(marks);
        assert_eq!(space.used(), 0);
    }

    #[test]
    fn rank_and_select_agree_with_a_list_of_the_marks() {
        for (len, step) in [(1, 1), (64, 1), (128, 63), (200, 3), (1000, 170)] {
            let marks = Marks::new(&BooleanBuffer::collect_bool(len, |position| position % step == 0));
            let mut selector = marks.selector();
            for number in (0..len + 2).chain([7, 0, usize::MAX]) {
                assert_eq!(selector.select(number), number.saturating_mul(step).min(len));
            }
            assert!((0..=len).all(|position| marks.rank(position) == position.div_ceil(step)));
            let run = |row: usize| row / step * step..len.min((row / step + 1) * step);
            assert_eq!(marks.runs(len / 2..len), Vec::from_iter((len / 2..len).map(run)));
        }
    }
}
