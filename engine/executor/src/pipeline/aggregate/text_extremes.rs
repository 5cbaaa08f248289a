//! `min` and `max` of texts. Each new best is appended to texts that all groups share, and the beaten ones are dropped
//! whenever those have doubled.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, StringViewArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use tarn_common::Result;
use tarn_vector::kernels::Texts;
use tarn_vector::{Column, SelectionVector, Vector};

/// The place of an empty text that no group has.
const NO_TEXT: u32 = 0;
const FEWEST_DROPPED_BYTES: usize = 32 << 10;

pub(super) struct TextExtremes {
    /// How a better text compares with the best so far.
    wanted: Ordering,
    /// By group, its text's place, and the first four bytes. Those decide most comparisons without the text.
    best: Vec<(u32, u32)>,
    texts: Texts,
    /// What the texts took when none was beaten.
    live_bytes: usize,
}

impl TextExtremes {
    pub(super) fn new(wanted: Ordering) -> Self {
        Self { wanted, best: Vec::new(), texts: Texts::default(), live_bytes: 0 }
    }

    pub(super) fn bytes(&self) -> usize {
        8 * self.best.capacity() + self.texts.bytes()
    }

    /// There are `count` groups.
    pub(super) fn add(&mut self, groups: &[u32], count: usize, values: &StringViewArray, counted: Option<&NullBuffer>) {
        self.best.resize(count, (NO_TEXT, 0));
        let offer = |row: usize| {
            let (place, held) = &mut self.best[groups[row] as usize];
            // A view pads a shorter text with zeros, which sort first.
            let prefix = ((values.views()[row] >> 32) as u32).swap_bytes();
            let by_text = || values.value(row).as_bytes().cmp(self.texts.get(*place as usize));
            if *place == NO_TEXT || prefix.cmp(held).then_with(by_text) == self.wanted {
                (*place, *held) = (self.texts.count() as u32, prefix);
                self.texts.push(values, row);
            }
        };
        match counted {
            Some(counted) => counted.valid_indices().for_each(offer),
            None => (0..values.len()).for_each(offer),
        }
        if self.texts.count() > 2 * count && self.texts.bytes() > 2 * self.live_bytes + FEWEST_DROPPED_BYTES {
            self.drop_beaten();
        }
    }

    fn drop_beaten(&mut self) {
        let all = std::mem::take(&mut self.texts).finish();
        for (place, _) in self.best.iter_mut().filter(|(place, _)| *place != NO_TEXT) {
            let old = std::mem::replace(place, self.texts.count() as u32);
            self.texts.push(&all, old as usize);
        }
        self.live_bytes = self.texts.bytes();
    }

    pub(super) fn into_column(mut self, count: usize) -> Result<Column> {
        self.best.resize(count, (NO_TEXT, 0));
        let present = BooleanBuffer::collect_bool(count, |group| self.best[group].0 != NO_TEXT);
        let rows = self.best.iter().map(|(place, _)| *place).collect();
        let picks = Arc::new(SelectionVector { rows, present: Some(present.into()) });
        let texts = Column::of_array(Arc::new(self.texts.finish()));
        Vector::picked(texts.into(), picks).to_array().map(Column::of_array)
    }
}
