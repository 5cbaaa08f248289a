//! A radix sort of integers that have a key in their high bits and a row's number in the low ones.
//!
//! It reads only the bits in which keys differ. Many entries are split by their most significant digit, until a part
//! fits the processor's cache. Short keys are then sorted from their least significant digit, which needs no branch.

use std::ops::{BitOr, BitXor, Shr};

use rayon::prelude::*;

use super::PARALLEL_ROWS;

/// Fewer entries are sorted by comparing them.
const FEWEST_ENTRIES: usize = 128;
const MOST_DIGIT_BITS: u32 = 11;
/// A key of more digits is quicker to split.
const MOST_PASSES: u32 = 3;

pub(super) trait Entry:
    Copy + Default + Ord + Send + Into<u128> + BitOr<Output = Self> + BitXor<Output = Self> + Shr<u32, Output = Self>
{
}

impl Entry for u64 {}
impl Entry for u128 {}

#[derive(Default)]
pub(super) struct Sorter<T> {
    /// In the order of their rows.
    pub entries: Vec<T>,
    spare: Vec<T>,
}

impl<T: Entry> Sorter<T> {
    /// Writes out the sorted entries' rows, and marks each whose key differs from the one before.
    pub(super) fn sort_into(&mut self, rows: &mut [u32], is_first: &mut [bool], row_bits: u32) {
        let entries = &mut self.entries[..];
        if entries.len() < FEWEST_ENTRIES {
            entries.sort_unstable();
        } else if !entries.is_sorted() {
            self.spare.resize(entries.len(), T::default());
            sort(entries, &mut self.spare, row_bits);
        }
        let row_mask = ((1_u64 << row_bits) - 1) as u32;
        rows.iter_mut().zip(&*entries).for_each(|(row, entry)| *row = (*entry).into() as u32 & row_mask);
        for (is_first, pair) in is_first[1..].iter_mut().zip(entries.windows(2)) {
            *is_first = pair[0] >> row_bits != pair[1] >> row_bits;
        }
    }
}

/// A stable counting sort by the `bits` bits from `shift` up. Gives where each digit's entries end.
fn distribute<T: Entry>(from: &[T], to: &mut [T], shift: u32, bits: u32) -> Vec<u32> {
    let digit = |entry: T| (entry >> shift).into() as usize & ((1 << bits) - 1);
    let mut places = vec![0_u32; 1 << bits];
    from.iter().for_each(|entry| places[digit(*entry)] += 1);
    places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));
    for entry in from {
        let place = &mut places[digit(*entry)];
        to[*place as usize] = *entry;
        *place += 1;
    }
    places
}

fn sort<T: Entry>(entries: &mut [T], spare: &mut [T], row_bits: u32) {
    if entries.len() < FEWEST_ENTRIES {
        return entries.sort_unstable();
    }
    let differing: u128 =
        (entries.iter().fold(T::default(), |all, entry| all | (*entry ^ entries[0])) >> row_bits).into();
    if differing == 0 {
        return;
    }
    let low = row_bits + differing.trailing_zeros();
    let high = row_bits + u128::BITS - differing.leading_zeros();
    let most_bits = entries.len().ilog2().min(MOST_DIGIT_BITS);
    let passes = (high - low).div_ceil(most_bits);
    let is_large = entries.len() > PARALLEL_ROWS;
    if passes == 1 || passes <= MOST_PASSES && !is_large {
        let bits = (high - low).div_ceil(passes);
        for pass in 0..passes {
            distribute(entries, spare, low + pass * bits, bits);
            entries.copy_from_slice(spare);
        }
        return;
    }
    let bits = most_bits - 2;
    let ends = distribute(entries, spare, high - bits, bits);
    let mut rest = (entries, spare);
    let mut start = 0;
    let parts = ends.into_iter().filter_map(|end| {
        let length = (end - std::mem::replace(&mut start, end)) as usize;
        rest.0.split_off_mut(..length).zip(rest.1.split_off_mut(..length)).filter(|_| length > 0)
    });
    let sort_part = |(entries, spare): (&mut [T], &mut [T])| {
        entries.copy_from_slice(spare);
        sort(entries, spare, row_bits);
    };
    if is_large { Vec::from_iter(parts).into_par_iter().for_each(sort_part) } else { parts.for_each(sort_part) }
}
