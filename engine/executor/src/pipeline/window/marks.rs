//! A bit for each position, with the *rank* and *select* of succinct data structures.

use std::ops::Range;

use arrow::buffer::BooleanBuffer;

pub(super) struct Marks {
    words: Vec<u64>,
    /// The marks before each word.
    before: Vec<usize>,
    len: usize,
}

/// A select that is quick when it is asked for the same mark again, or for the next one.
pub(super) struct Selector<'a> {
    marks: &'a Marks,
    number: usize,
    position: usize,
}

impl Marks {
    pub(super) fn bytes_for(len: usize) -> usize {
        len / 4
    }

    pub(super) fn new(bits: &BooleanBuffer) -> Self {
        // The padding gives even the end a word.
        let words = Vec::from_iter(bits.bit_chunks().iter_padded());
        let before =
            words.iter().scan(0, |count, word| Some(std::mem::replace(count, *count + word.count_ones() as usize)));
        Self { before: before.collect(), words, len: bits.len() }
    }

    /// The number of marks before `position`, which may be the end.
    #[inline]
    pub(super) fn rank(&self, position: usize) -> usize {
        self.before[position / 64] + (self.words[position / 64] & ((1 << (position % 64)) - 1)).count_ones() as usize
    }

    /// The position of the mark that has `number` marks before it, or the end if there are too few.
    fn select(&self, number: usize) -> usize {
        let at = self.before.partition_point(|before| *before <= number) - 1;
        let skipped = number - self.before[at];
        if skipped >= self.words[at].count_ones() as usize {
            return self.len;
        }
        at * 64 + (0..skipped).fold(self.words[at], |word, _| word & (word - 1)).trailing_zeros() as usize
    }

    pub(super) fn selector(&self) -> Selector<'_> {
        Selector { marks: self, number: 0, position: self.select(0) }
    }

    #[inline]
    pub(super) fn is_set(&self, position: usize) -> bool {
        self.words[position / 64] >> (position % 64) & 1 == 1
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
            let later = self.marks.words[self.position / 64] >> (self.position % 64) >> 1;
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
