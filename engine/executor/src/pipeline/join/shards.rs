//! Builds a join's index on all threads.
//!
//! The index is cut into *shards*: ranges of its bitmap or of its hash table, small enough for the processor's cache.
//! The rows' words are first grouped by shard. Each shard then ranks its own words, and lays out their rows, in slices
//! that no other thread writes to. A small table is one shard, and stays on its thread.

use std::sync::Arc;

use rayon::prelude::*;
use tarn_common::Result;
use tarn_sources::scan::HashedKeys;
use tarn_vector::Column;
use tarn_vector::kernels::{self, Kernels, hashed_place};

use super::LARGE_ROWS;
use super::index::{Ranks, dense_rank, is_dense, slot_of, warm};
use super::keys::{KeyPacker, NO_KEY};
use crate::pipeline::WARMED_AT_ONCE;
use crate::pipeline::partitions::place_by_partition;
use crate::pipeline::tasks::{Cancellation, map_in_parallel};

const PIECE_ROWS: usize = 1 << 16;
const MOST_SHARDS: usize = 256;
const FEWEST_SHARD_BITS: u64 = 1 << 17;
const FEWEST_SHARD_SLOTS: usize = 1 << 14;
/// The slots that are cleared between two looks at whether the index is still wanted.
const CLEARED_AT_ONCE: usize = 1 << 21;

pub(super) struct Builder<'a> {
    pub packer: &'a KeyPacker,
    pub keys: &'a [Arc<Column>],
    pub rows: usize,
    pub needs_rows: bool,
    pub cancellation: &'a Cancellation,
}

/// Some rows and their words, in the order of their shards. Those without a key come last.
struct Piece {
    words: Vec<u64>,
    rows: Vec<u32>,
    starts: Vec<usize>,
}

/// The rows whose words are in one shard.
pub(super) struct Shard {
    /// In ascending order, each with the rank of its word within the shard. Empty unless the index needs rows.
    rows: Vec<u32>,
    ranks: Vec<u32>,
    distinct: usize,
}

/// The number of distinct words before each shard.
fn first_ranks(shards: &[Shard]) -> impl Iterator<Item = u32> {
    shards.iter().scan(0, |all, own| Some(std::mem::replace(all, *all + own.distinct as u32)))
}

impl Builder<'_> {
    fn is_large(&self) -> bool {
        self.rows > LARGE_ROWS
    }

    fn map<T: Send, U: Send>(
        &self,
        items: impl Iterator<Item = T>,
        work: impl Fn(T) -> Result<U> + Sync,
    ) -> Result<Vec<U>> {
        let checked = |item| self.cancellation.check().and_then(|()| work(item));
        map_in_parallel(items.collect(), self.is_large(), checked)
    }

    fn filled<T: Copy + Send + Sync>(&self, value: T, len: usize) -> Result<Vec<T>> {
        let mut all = Vec::with_capacity(len);
        while all.len() < len {
            self.cancellation.check()?;
            let more = CLEARED_AT_ONCE.min(len - all.len());
            match self.is_large() {
                true => all.par_extend(rayon::iter::repeat_n(value, more).with_min_len(PIECE_ROWS)),
                false => all.resize(all.len() + more, value),
            }
        }
        Ok(all)
    }

    fn pieces(&self, shards: usize, shard_of: impl Fn(u64) -> usize + Sync) -> Result<Vec<Piece>> {
        self.map((0..self.rows).step_by(PIECE_ROWS), |first| {
            let words = self.packer.words_in(self.keys, first..self.rows.min(first + PIECE_ROWS))?;
            let rows = first as u32..(first + words.len()) as u32;
            let mut owners = kernels::map(&words, |word| if word == NO_KEY { shards } else { shard_of(word) } as u32);
            if owners.is_sorted() {
                let starts = (0..=shards).map(|own| owners.partition_point(|owner| (*owner as usize) < own));
                return Ok(Piece { starts: starts.collect(), rows: rows.collect(), words });
            }
            let starts = place_by_partition(&mut owners, shards + 1);
            let mut piece = Piece { words: vec![0; words.len()], rows: vec![0; words.len()], starts };
            for ((place, word), row) in owners.into_iter().zip(words).zip(rows) {
                (piece.words[place as usize], piece.rows[place as usize]) = (word, row);
            }
            Ok(piece)
        })
    }

    /// Visits a shard's words, in the order of their rows.
    #[inline(always)]
    fn each_words(&self, pieces: &[Piece], shard: usize, mut visit: impl FnMut(&[u64])) -> Result<()> {
        for piece in pieces {
            self.cancellation.check()?;
            visit(&piece.words[piece.starts[shard]..piece.starts[shard + 1]]);
        }
        Ok(())
    }

    fn unranked(&self, pieces: &[Piece], shard: usize) -> Shard {
        let parts = pieces.iter().map(|piece| &piece.rows[piece.starts[shard]..piece.starts[shard + 1]]);
        let rows = Vec::from_iter(parts.filter(|_| self.needs_rows)).concat();
        Shard { ranks: Vec::with_capacity(rows.len()), rows, distinct: 0 }
    }

    pub(super) fn ranks(&self) -> Result<(Ranks, Vec<Shard>)> {
        if let Some(span) = self.packer.span().filter(|span| is_dense(self.rows, *span)) {
            return self.dense(span);
        }
        let size = (2 * self.rows).next_power_of_two().max(2);
        let mut shard_slots = if self.is_large() { (size / MOST_SHARDS).max(FEWEST_SHARD_SLOTS) } else { size };
        loop {
            match self.hashed(size, shard_slots)? {
                Some(built) => return Ok(built),
                // Only words that were chosen for it can fill a shard, and none can fill the whole table.
                None => shard_slots = size,
            }
        }
    }

    fn dense(&self, span: u64) -> Result<(Ranks, Vec<Shard>)> {
        let (most, fewest_bits) = if self.is_large() { (MOST_SHARDS as u64, FEWEST_SHARD_BITS) } else { (1, 64) };
        let bits = span.div_ceil(most).next_power_of_two().max(fewest_bits);
        let shift = bits.ilog2();
        let pieces = self.pieces(span.div_ceil(bits) as usize, |word| (word >> shift) as usize)?;
        let mut members = self.filled(0_u64, span.div_ceil(64) as usize)?;
        let mut before = self.filled(0_u32, members.len())?;
        let length = bits as usize / 64;
        let slices = members.chunks_mut(length).zip(before.chunks_mut(length)).enumerate();
        let shards = self.map(slices, |(number, (members, before))| {
            Kernels::best().run(
                #[inline(always)]
                || {
                    let mut shard = self.unranked(&pieces, number);
                    self.each_words(&pieces, number, |words| {
                        words.iter().for_each(|word| members[(word & (bits - 1)) as usize / 64] |= 1 << (word % 64));
                    })?;
                    for (before, members) in before.iter_mut().zip(members.iter()) {
                        *before = shard.distinct as u32;
                        shard.distinct += members.count_ones() as usize;
                    }
                    if self.needs_rows {
                        self.each_words(
                            &pieces,
                            number,
                            #[inline(always)]
                            |words| {
                                for word in words {
                                    shard.ranks.push(dense_rank(members, before, word & (bits - 1)));
                                }
                            },
                        )?;
                    }
                    Ok(shard)
                },
            )
        })?;
        self.map(before.chunks_mut(length).zip(first_ranks(&shards)).skip(1), |(before, first)| {
            before.iter_mut().for_each(|rank| *rank += first);
            Ok(())
        })?;
        Ok((Ranks::Dense { members: members.into(), before }, shards))
    }

    /// `None` if a shard has no room.
    fn hashed(&self, size: usize, shard_slots: usize) -> Result<Option<(Ranks, Vec<Shard>)>> {
        let shift = shard_slots.ilog2();
        let pieces = self.pieces(size / shard_slots, |word| hashed_place(word, size) >> shift)?;
        let mut slots = self.filled((NO_KEY, 0), size)?;
        let start = |word: &u64| hashed_place(*word, size) & (shard_slots - 1);
        let shards = self.map(slots.chunks_mut(shard_slots).enumerate(), |(number, slots)| {
            let mut shard = self.unranked(&pieces, number);
            let mut is_full = false;
            self.each_words(&pieces, number, |words| {
                for words in words.chunks(WARMED_AT_ONCE) {
                    warm(slots, words.iter().map(start));
                    for word in words {
                        let at = slot_of(slots, start(word), shard_slots, *word);
                        if slots[at].0 == NO_KEY {
                            is_full |= shard.distinct + 1 == shard_slots;
                            if is_full {
                                return;
                            }
                            slots[at] = (*word, shard.distinct as u32);
                            shard.distinct += 1;
                        }
                        shard.ranks.extend(self.needs_rows.then_some(slots[at].1));
                    }
                }
            })?;
            Ok((!is_full).then_some(shard))
        })?;
        let Some(shards) = shards.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
        self.map(slots.chunks_mut(shard_slots).zip(first_ranks(&shards)).skip(1), |(slots, first)| {
            slots.iter_mut().for_each(|(_, rank)| *rank += first);
            Ok(())
        })?;
        let present =
            HashedKeys::new(self.rows).map(|set| pieces.iter().fold(set, |set, piece| set.with(&piece.words)));
        Ok(Some((Ranks::Hashed { slots, shard_slots, present }, shards)))
    }

    /// Where each rank's rows start, if any word repeats, and the rows.
    pub(super) fn rows_by_rank(&self, shards: Vec<Shard>) -> Result<(Option<Vec<u32>>, Vec<u32>)> {
        let mut rows = self.filled(0, shards.iter().map(|shard| shard.rows.len()).sum())?;
        let distinct: usize = shards.iter().map(|shard| shard.distinct).sum();
        let repeats = rows.len() > distinct;
        // The first start is 0, and each shard writes where its ranks end.
        let mut starts = self.filled(0_u32, 1 + if repeats { distinct } else { 0 })?;
        let (mut later_rows, mut later_ends, mut first) = (rows.as_mut_slice(), &mut starts[1..], 0);
        let parts = shards.into_iter().map(|shard| {
            let rows = later_rows.split_off_mut(..shard.rows.len()).expect("they were counted");
            let ends = later_ends.split_off_mut(..if repeats { shard.distinct } else { 0 }).expect("so were these");
            first += rows.len() as u32;
            (shard, first - rows.len() as u32, rows, ends)
        });
        self.map(parts, |(shard, first, rows, ends)| {
            if !repeats {
                shard.ranks.iter().zip(&shard.rows).for_each(|(rank, row)| rows[*rank as usize] = *row);
                return Ok(());
            }
            shard.ranks.iter().for_each(|rank| ends[*rank as usize] += 1);
            ends.iter_mut().fold(first, |start, count| start + std::mem::replace(count, start));
            for (ranks, own) in shard.ranks.chunks(PIECE_ROWS).zip(shard.rows.chunks(PIECE_ROWS)) {
                self.cancellation.check()?;
                for (rank, row) in ranks.iter().zip(own) {
                    let next = &mut ends[*rank as usize];
                    rows[(*next - first) as usize] = *row;
                    *next += 1;
                }
            }
            Ok(())
        })?;
        Ok((repeats.then_some(starts), rows))
    }
}
