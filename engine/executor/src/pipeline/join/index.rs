//! From a key's word to the build rows that have it. Each distinct word has a rank: its place in a
//! bitmap of the words if they are dense, and otherwise the number that a hash table gave it.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use rayon::prelude::*;
use tarn_common::Result;
use tarn_sources::scan::HashedKeys;
use tarn_vector::kernels::{Kernels, hashed_place};
use tarn_vector::{Column, positions};

use super::LARGE_ROWS;
use super::keys::{KeyPacker, NO_KEY};
use super::shards::Builder;
use crate::pipeline::WARMED_AT_ONCE;
use crate::pipeline::tasks::Cancellation;

pub(super) struct JoinIndex {
    ranks: Ranks,
    /// Where each rank's rows start. `None` if no word repeats.
    starts: Option<Vec<u32>>,
    /// By rank.
    rows: Vec<u32>,
}

pub(super) enum Ranks {
    /// With the number of set bits before each of its words.
    Dense { members: ScalarBuffer<u64>, before: Vec<u32> },
    /// A power of two of slots, each with a word and its rank. So has each shard, of which no one is full.
    Hashed {
        slots: Vec<(u64, u32)>,
        shard_slots: usize,
        /// Turns away most words that are not there, without a branch.
        present: Option<HashedKeys>,
    },
}

/// Whether a bitmap of `span` bits is the better way to hold `keys` keys.
pub(super) fn is_dense(keys: usize, span: u64) -> bool {
    span <= (1 << 29).min((1 << 20) + 4096 * keys as u64)
}

/// The slot that has `word`, or the empty one where it belongs. The search goes round the shard of `first`.
#[inline(always)]
pub(super) fn slot_of(slots: &[(u64, u32)], first: usize, shard_slots: usize, word: u64) -> usize {
    let mut at = first;
    while slots[at].0 != word && slots[at].0 != NO_KEY {
        at = at & !(shard_slots - 1) | (at + 1) & (shard_slots - 1);
    }
    at
}

/// Loads the slots that searches start at. Those loads do not wait for each other, as searches would.
pub(super) fn warm(slots: &[(u64, u32)], firsts: impl Iterator<Item = usize>) {
    const CACHED_SLOTS: usize = 1 << 14;
    if slots.len() > CACHED_SLOTS {
        std::hint::black_box(firsts.fold(0, |all, first| all ^ slots[first].0));
    }
}

#[inline(always)]
pub(super) fn dense_rank(members: &[u64], before: &[u32], word: u64) -> u32 {
    before[word as usize / 64] + (members[word as usize / 64] & ((1 << (word % 64)) - 1)).count_ones()
}

impl JoinIndex {
    /// While it is being built, if its keys are not dense.
    pub(super) const MOST_BYTES_A_ROW: usize = 88;

    pub(super) fn bytes(&self) -> usize {
        4 * (self.rows.len() + self.starts.as_ref().map_or(0, Vec::len))
            + match &self.ranks {
                Ranks::Dense { members, .. } => 12 * members.len(),
                Ranks::Hashed { slots, present, .. } => {
                    16 * slots.len() + present.as_ref().map_or(0, HashedKeys::bytes)
                }
            }
    }

    pub(super) fn most_bytes(rows: usize, span: Option<u64>) -> usize {
        24 * rows
            + span
                .filter(|span| is_dense(rows, *span))
                .map_or(16 * (2 * rows).next_power_of_two(), |span| span as usize / 5)
    }

    /// Without `needs_rows`, it tells only whether a word is there.
    pub(super) fn new(
        packer: &KeyPacker,
        (keys, rows): (&[Arc<Column>], usize),
        needs_rows: bool,
        cancellation: &Cancellation,
    ) -> Result<Self> {
        let builder = Builder { packer, keys, rows, needs_rows, cancellation };
        let (ranks, shards) = builder.ranks()?;
        let (starts, rows) = builder.rows_by_rank(shards)?;
        Ok(Self { ranks, starts, rows })
    }

    pub(super) fn members(&self) -> Option<ScalarBuffer<u64>> {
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
            Ranks::Hashed { slots, shard_slots, present } => {
                let start = |place: &u32| hashed_place(words[*place as usize], slots.len());
                let places = match present {
                    Some(present) => positions(&present.test(words)),
                    None => (0..words.len() as u32).collect(),
                };
                let mut found = vec![0; places.len()];
                let mut ranks = vec![0; places.len()];
                let mut count = 0;
                for places in places.chunks(WARMED_AT_ONCE) {
                    warm(slots, places.iter().map(start));
                    for place in places {
                        let (held, rank) = slots[slot_of(slots, start(place), *shard_slots, words[*place as usize])];
                        (found[count], ranks[count]) = (*place, rank);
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

    /// The rows of each word, if any word repeats.
    pub(super) fn repeated_rows(&self) -> impl Iterator<Item = &[u32]> {
        Self::groups(&self.starts).map(|group| &self.rows[group])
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
