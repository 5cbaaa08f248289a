//! From a key's word to the build rows that have it. Each distinct word has a rank: its place in a
//! bitmap of the words if they are dense, and otherwise the number that a hash table gave it.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use tarn_common::Result;
use tarn_vector::kernels::{Kernels, hashed_place};
use tarn_vector::positions;

use super::LARGE_ROWS;
use super::keys::NO_KEY;
use crate::pipeline::WARMED_AT_ONCE;
use crate::pipeline::run::Cancellation;

/// The rows between two looks at whether the index is still wanted.
const STEP: usize = 1 << 16;

pub(super) struct JoinIndex {
    ranks: Ranks,
    /// Where each rank's rows start. `None` if no word repeats.
    starts: Option<Vec<u32>>,
    /// By rank.
    rows: Vec<u32>,
}

enum Ranks {
    /// With the number of set bits before each of its words.
    Dense { members: Arc<[u64]>, before: Vec<u32> },
    /// A power of two of slots, each with a word and its rank.
    Hashed(Vec<(u64, u32)>),
}

/// Whether a bitmap of `span` bits is the better way to hold `keys` keys.
pub(super) fn is_dense(keys: usize, span: u64) -> bool {
    span <= (1 << 29).min((1 << 20) + 4096 * keys as u64)
}

/// The slot that has `word`, or the empty one where it belongs.
#[inline(always)]
fn slot_of(slots: &[(u64, u32)], word: u64) -> usize {
    let mut at = hashed_place(word, slots.len());
    while slots[at].0 != word && slots[at].0 != NO_KEY {
        at = (at + 1) & (slots.len() - 1);
    }
    at
}

/// Loads the slots that `words` start at. Those loads do not wait for each other, as searches would.
fn warm(slots: &[(u64, u32)], words: &[u64]) {
    const CACHED_SLOTS: usize = 1 << 14;
    if slots.len() > CACHED_SLOTS {
        std::hint::black_box(words.iter().fold(0, |all, word| all ^ slots[hashed_place(*word, slots.len())].0));
    }
}

#[inline(always)]
fn dense_rank(members: &[u64], before: &[u32], word: u64) -> u32 {
    before[word as usize / 64] + (members[word as usize / 64] & ((1 << (word % 64)) - 1)).count_ones()
}

/// Visits each row that has a key, with its word.
#[inline(always)]
fn each_keyed(words: &[u64], cancellation: &Cancellation, mut visit: impl FnMut(u32, u64)) -> Result<()> {
    for (first, words) in (0..).step_by(STEP).zip(words.chunks(STEP)) {
        cancellation.check()?;
        for (row, word) in (first..).zip(words).filter(|(_, word)| **word != NO_KEY) {
            visit(row, *word);
        }
    }
    Ok(())
}

impl JoinIndex {
    /// While it is being built, if its keys are not dense.
    pub(super) const MOST_BYTES_A_ROW: usize = 84;

    pub(super) fn bytes(&self) -> usize {
        4 * (self.rows.len() + self.starts.as_ref().map_or(0, Vec::len))
            + match &self.ranks {
                Ranks::Dense { members, .. } => 12 * members.len(),
                Ranks::Hashed(slots) => 16 * slots.len(),
            }
    }

    pub(super) fn most_bytes(rows: usize, span: Option<u64>) -> usize {
        20 * rows
            + span
                .filter(|span| is_dense(rows, *span))
                .map_or(16 * (2 * rows).next_power_of_two(), |span| span as usize / 5)
    }

    /// Without `needs_rows`, it tells only whether a word is there.
    pub(super) fn new(words: &[u64], span: Option<u64>, needs_rows: bool, cancellation: &Cancellation) -> Result<Self> {
        let mut distinct = 0;
        let mut row_ranks = Vec::with_capacity(if needs_rows { words.len() } else { 0 });
        let ranks = match span.filter(|span| is_dense(words.len(), *span)) {
            Some(span) => Kernels::best().run(
                #[inline(always)]
                || {
                    let mut members = vec![0_u64; span.div_ceil(64) as usize];
                    each_keyed(words, cancellation, |_, word| members[word as usize / 64] |= 1 << (word % 64))?;
                    let mut before = Vec::with_capacity(members.len());
                    for bits in &members {
                        before.push(distinct);
                        distinct += bits.count_ones();
                    }
                    if needs_rows {
                        each_keyed(
                            words,
                            cancellation,
                            #[inline(always)]
                            |_, word| row_ranks.push(dense_rank(&members, &before, word)),
                        )?;
                    }
                    Result::<_>::Ok(Ranks::Dense { members: members.into(), before })
                },
            )?,
            None => {
                let size = (2 * words.len()).next_power_of_two().max(2);
                let mut slots = Vec::new();
                slots.reserve_exact(size);
                while slots.len() < size {
                    cancellation.check()?;
                    slots.resize(size.min(slots.len() + STEP), (NO_KEY, 0));
                }
                for words in words.chunks(WARMED_AT_ONCE) {
                    warm(&slots, words);
                    each_keyed(words, cancellation, |_, word| {
                        let at = slot_of(&slots, word);
                        if slots[at].0 == NO_KEY {
                            (slots[at], distinct) = ((word, distinct), distinct + 1);
                        }
                        row_ranks.extend(needs_rows.then_some(slots[at].1));
                    })?;
                }
                Ranks::Hashed(slots)
            }
        };
        let mut rows = vec![0; row_ranks.len()];
        let mut next_ranks = row_ranks.iter().map(|rank| *rank as usize);
        if !needs_rows {
            return Ok(Self { ranks, starts: None, rows });
        }
        if row_ranks.len() == distinct as usize {
            each_keyed(words, cancellation, |row, _| next_ranks.next().into_iter().for_each(|rank| rows[rank] = row))?;
            return Ok(Self { ranks, starts: None, rows });
        }
        // Counted two places on, so that placing the rows leaves each rank's start in its own place.
        let mut starts = vec![0_u32; distinct as usize + 2];
        for ranks in row_ranks.chunks(STEP) {
            cancellation.check()?;
            ranks.iter().for_each(|rank| starts[*rank as usize + 2] += 1);
        }
        (1..starts.len()).for_each(|rank| starts[rank] += starts[rank - 1]);
        each_keyed(words, cancellation, |row, _| {
            if let Some(next) = next_ranks.next().map(|rank| &mut starts[rank + 1]) {
                (rows[*next as usize], *next) = (row, *next + 1);
            }
        })?;
        Ok(Self { ranks, starts: Some(starts), rows })
    }

    pub(super) fn members(&self) -> Option<Arc<[u64]>> {
        if let Ranks::Dense { members, .. } = &self.ranks { Some(members.clone()) } else { None }
    }

    /// The places of the `words` that are there, and their ranks.
    pub(super) fn find(&self, words: &[u64]) -> (Vec<u32>, Vec<u32>) {
        match &self.ranks {
            Ranks::Dense { members, before } => {
                let signed = tarn_vector::kernels::map(words, |word| word as i64);
                let found = positions(&Kernels::best().in_bitmap(&signed, 0, members));
                let ranks = Kernels::best().run(
                    #[inline(always)]
                    || {
                        tarn_vector::kernels::map(
                            &found,
                            #[inline(always)]
                            |place| dense_rank(members, before, words[place as usize]),
                        )
                    },
                );
                (found, ranks)
            }
            Ranks::Hashed(slots) => {
                let mut found = vec![0; words.len()];
                let mut ranks = vec![0; words.len()];
                let mut count = 0;
                for (first, words) in (0..).step_by(WARMED_AT_ONCE).zip(words.chunks(WARMED_AT_ONCE)) {
                    warm(slots, words);
                    for (place, word) in (first..).zip(words) {
                        let (held, rank) = slots[slot_of(slots, *word)];
                        (found[count], ranks[count]) = (place, rank);
                        count += usize::from(held != NO_KEY);
                    }
                }
                found.truncate(count);
                ranks.truncate(count);
                (found, ranks)
            }
        }
    }

    /// The row of each rank, if no word repeats.
    pub(super) fn unique_rows(&self) -> Option<&[u32]> {
        self.starts.is_none().then_some(&self.rows)
    }

    pub(super) fn rows(&self, rank: u32) -> &[u32] {
        &self.rows[self.positions(rank)]
    }

    pub(super) fn all_rows(&self) -> &[u32] {
        &self.rows
    }

    /// Of a rank's rows among them all.
    pub(super) fn positions(&self, rank: u32) -> Range<usize> {
        let rank = rank as usize;
        self.starts.as_ref().map_or(rank..rank + 1, |starts| starts[rank] as usize..starts[rank + 1] as usize)
    }

    fn groups(starts: &Option<Vec<u32>>) -> impl Iterator<Item = Range<usize>> {
        starts.iter().flat_map(|starts| starts.windows(2)).map(|ends| ends[0] as usize..ends[1] as usize)
    }

    /// The number of rows with a row's word, on average over the rows. 0 if no word repeats.
    pub(super) fn repeats(&self) -> usize {
        Self::groups(&self.starts).map(|group| group.len().pow(2)).sum::<usize>() / self.rows.len().max(1)
    }

    /// Sorts each rank's rows. `keys` has one for each row.
    pub(super) fn sort_rows_by(&mut self, keys: &[i64], cancellation: &Cancellation) -> Result<()> {
        let mut keyed = Vec::new();
        for group in Self::groups(&self.starts).filter(|group| group.len() > 1) {
            cancellation.check()?;
            let rows = &mut self.rows[group];
            keyed.clear();
            keyed.extend(rows.iter().map(|row| (keys[*row as usize], *row)));
            match rows.len() > LARGE_ROWS {
                true => keyed.par_sort_unstable_by_key(|(key, _)| *key),
                false => keyed.sort_unstable_by_key(|(key, _)| *key),
            }
            rows.iter_mut().zip(&keyed).for_each(|(row, (_, own))| *row = *own);
        }
        Ok(())
    }
}
