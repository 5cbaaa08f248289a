//! A column's values by position, worked out a page at a time. The pages near a morsel's frames stay in hand.

use std::ops::Range;

use rayon::prelude::*;
use tarn_common::Result;

use super::LARGE_ROWS;
use crate::pipeline::tasks::Cancellation;

pub(super) const PAGE_ROWS: usize = 1024;
/// A chunk's pages, and those on either side.
const HELD_PAGES: usize = 8;

pub(super) struct Pages<'a, T> {
    load: Box<dyn Fn(Range<usize>) -> Result<Vec<T>> + 'a>,
    len: usize,
    held: [(Option<usize>, Vec<T>); HELD_PAGES],
}

/// The positions of a page, of `len` in all.
pub(super) fn page_rows(page: usize, len: usize) -> Range<usize> {
    page * PAGE_ROWS..len.min((page + 1) * PAGE_ROWS)
}

/// What `work` makes of each of `ranges`, on all threads if they are long.
pub(super) fn map_ranges<T: Send>(
    ranges: Vec<Range<usize>>,
    cancellation: &Cancellation,
    work: impl Fn(Range<usize>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let checked = |rows| cancellation.check().and_then(|()| work(rows));
    match ranges.last().is_some_and(|last| last.end > LARGE_ROWS) {
        true => ranges.into_par_iter().map(checked).collect(),
        false => ranges.into_iter().map(checked).collect(),
    }
}

impl<'a, T> Pages<'a, T> {
    pub(super) fn new(len: usize, load: impl Fn(Range<usize>) -> Result<Vec<T>> + 'a) -> Self {
        Self { load: Box::new(load), len, held: Default::default() }
    }

    /// The values of those of `rows` that are in the page of the first. There is one.
    #[inline]
    pub(super) fn leading(&mut self, rows: Range<usize>) -> Result<&[T]> {
        let page = rows.start / PAGE_ROWS;
        let (number, values) = &mut self.held[page % HELD_PAGES];
        if *number != Some(page) {
            *values = (self.load)(page_rows(page, self.len))?;
            *number = Some(page);
        }
        Ok(&values[rows.start % PAGE_ROWS..(rows.end - page * PAGE_ROWS).min(PAGE_ROWS)])
    }
}
