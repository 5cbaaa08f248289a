//! Sorts keys that compare as bytes. What a tie's keys all start with is skipped, and their next bytes are packed into
//! an integer. Only the rows that tie on those too are read again.
//!
//! ```text
//! | 11 bytes, padded with zeros | how many bytes are left, up to 12 | the row's number |
//! ```

use super::radix::Sorter;
use super::{fill, for_each_tie};

const PACKED_BYTES: usize = 11;
const ROW_BITS: u32 = 32;
/// Keys that still tie after so many rounds are compared whole, which bounds the recursion.
const MOST_ROUNDS: usize = 32;

struct Keys<F> {
    value: F,
    descending: bool,
}

/// Refines each tie by `value`, which takes a row's number.
pub(super) fn sort<'a>(
    rows: &mut [u32],
    is_first: &mut [bool],
    value: impl Fn(usize) -> &'a [u8] + Sync,
    descending: bool,
) {
    Keys { value, descending }.sort_ties(rows, is_first, 0, 0);
}

fn packed(rest: &[u8]) -> u128 {
    let word = match rest.first_chunk() {
        Some(bytes) => u128::from_be_bytes(*bytes),
        None => {
            let mut bytes = [0; size_of::<u128>()];
            bytes[..rest.len()].copy_from_slice(rest);
            u128::from_be_bytes(bytes)
        }
    };
    (word >> (ROW_BITS + 8) << 8) | rest.len().min(PACKED_BYTES + 1) as u128
}

impl<'a, F: Fn(usize) -> &'a [u8] + Sync> Keys<F> {
    /// The keys of each tie agree in their first `skipped` bytes. If one is no longer than that, all are equal.
    fn sort_ties(&self, rows: &mut [u32], is_first: &mut [bool], skipped: usize, round: usize) {
        for_each_tie(rows, is_first, &|rows, is_first, sorter| self.sort_tie(rows, is_first, sorter, skipped, round));
    }

    fn sort_tie(
        &self,
        rows: &mut [u32],
        is_first: &mut [bool],
        sorter: &mut Sorter<u128>,
        skipped: usize,
        round: usize,
    ) {
        let rest = |row: u32| (self.value)(row as usize).get(skipped..).unwrap_or_default();
        let first = rest(rows[0]);
        if round > 0 && first.is_empty() {
            return;
        }
        if round == MOST_ROUNDS {
            rows.sort_by(|a, b| if self.descending { rest(*b).cmp(rest(*a)) } else { rest(*a).cmp(rest(*b)) });
            (1..rows.len()).for_each(|place| is_first[place] = rest(rows[place]) != rest(rows[place - 1]));
            return;
        }
        let mut common = first.len();
        for row in &rows[1..] {
            if common == 0 {
                break;
            }
            let own = rest(*row);
            if !own.starts_with(&first[..common]) {
                common = first.iter().zip(own).take_while(|(a, b)| a == b).count();
            }
        }
        let flipped = if self.descending { u128::MAX } else { 0 };
        fill(&mut sorter.entries, rows, |row| (packed(&rest(row)[common..]) ^ flipped) << ROW_BITS | u128::from(row));
        sorter.sort_into(rows, is_first, ROW_BITS);
        let goes_on = |entry: &u128| usize::from(((entry >> ROW_BITS) ^ flipped) as u8) > PACKED_BYTES;
        if sorter.entries.iter().zip(&*is_first).any(|(entry, is_first)| !is_first && goes_on(entry)) {
            self.sort_ties(rows, is_first, skipped + common + PACKED_BYTES, round + 1);
        }
    }
}
