//! The portable loops. Everything is inlined into the dispatch, to be compiled for its level.

use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::ToByteSlice;
use fearless_simd::SimdIntElement;
use fearless_simd::prelude::*;

use super::{loops, scalar};

const WORD: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    Equal,
    Less,
}

/// Appends the verdicts on the values after the last whole word.
#[inline(always)]
fn finish(mut words: Vec<u64>, rest: BooleanBuffer) -> BooleanBuffer {
    let length = words.len() * WORD + rest.len();
    words.push(rest.bit_chunks().remainder_bits());
    BooleanBuffer::new(Buffer::from_vec(words), 0, length)
}

/// One bit for each of the 64 values in `block`.
#[inline(always)]
fn word_of<S: Simd, T: SimdIntElement>(simd: S, block: &[T; WORD], test: impl Fn(usize, T::Native<S>) -> u64) -> u64 {
    let lanes = T::Native::<S>::LEN;
    let mut word = 0;
    for step in 0..WORD / lanes {
        let at = step * lanes;
        word |= test(at, T::Native::<S>::from_slice(simd, &block[at..at + lanes])) << at;
    }
    word
}

#[inline(always)]
pub(super) fn between<S: Simd, T: SimdIntElement>(simd: S, values: &[T], low: T, high: T) -> BooleanBuffer {
    let (blocks, rest) = values.as_chunks::<WORD>();
    let (lows, highs) = (T::Native::<S>::splat(simd, low), T::Native::<S>::splat(simd, high));
    let mut words = Vec::with_capacity(blocks.len() + 1);
    for block in blocks {
        words.push(word_of(
            simd,
            block,
            #[inline(always)]
            |_, vector| (vector.simd_ge(lows) & vector.simd_le(highs)).to_bitmask(),
        ));
    }
    finish(words, scalar::between(rest, low, high))
}

#[inline(always)]
pub(super) fn one_of<S: Simd, T: SimdIntElement>(simd: S, values: &[T], list: &[T]) -> BooleanBuffer {
    let (blocks, rest) = values.as_chunks::<WORD>();
    let mut words = Vec::with_capacity(blocks.len() + 1);
    for block in blocks {
        let mut word = 0;
        for item in list {
            let items = T::Native::<S>::splat(simd, *item);
            word |= word_of(
                simd,
                block,
                #[inline(always)]
                |_, vector| vector.simd_eq(items).to_bitmask(),
            );
        }
        words.push(word);
    }
    finish(words, scalar::one_of(rest, list))
}

#[inline(always)]
pub(super) fn compare<S: Simd, T: SimdIntElement>(
    simd: S,
    left: &[T],
    relation: Relation,
    right: &[T],
) -> BooleanBuffer {
    let ((left_blocks, left_rest), (right_blocks, right_rest)) = (left.as_chunks::<WORD>(), right.as_chunks::<WORD>());
    let mut words = Vec::with_capacity(left_blocks.len() + 1);
    for (left, right) in left_blocks.iter().zip(right_blocks) {
        words.push(word_of(
            simd,
            left,
            #[inline(always)]
            |at, vector| {
                let other = T::Native::<S>::from_slice(simd, &right[at..at + T::Native::<S>::LEN]);
                (if relation == Relation::Equal { vector.simd_eq(other) } else { vector.simd_lt(other) }).to_bitmask()
            },
        ));
    }
    finish(words, scalar::compare(left_rest, relation, right_rest))
}

/// `low..=high` are the values that `members` has bits for. Those are at most 2^32, so the lookups need only 32 bits.
#[inline(always)]
#[allow(unsafe_code)]
pub(super) fn in_bitmap<S: Simd, T: SimdIntElement + Into<i64>>(
    simd: S,
    values: &[T],
    (low, high): (T, T),
    base: i64,
    members: &[u64],
) -> BooleanBuffer {
    let (halves, _) = members.to_byte_slice().as_chunks::<4>();
    let Some(last) = halves.len().checked_sub(1) else { return BooleanBuffer::new_unset(values.len()) };
    let (blocks, rest) = values.as_chunks::<WORD>();
    let (lows, highs) = (T::Native::<S>::splat(simd, low), T::Native::<S>::splat(simd, high));
    let ones = <u8 as SimdIntElement>::Native::<S>::splat(simd, 1);
    let mut words = Vec::with_capacity(blocks.len() + 1);
    for block in blocks {
        let mut word = word_of(
            simd,
            block,
            #[inline(always)]
            |_, vector| (vector.simd_ge(lows) & vector.simd_le(highs)).to_bitmask(),
        );
        if word != 0 {
            let mut bits = [0_u8; WORD];
            for (bit, value) in bits.iter_mut().zip(block) {
                let offset = ((*value).into() as u32).wrapping_sub(base as u32);
                // SAFETY: the index is at most `last`. A check would keep the loop from being vectorised.
                let half = unsafe { halves.get_unchecked((offset / 32).min(last as u32) as usize) };
                *bit = (u32::from_le_bytes(*half) >> (offset % 32) & 1) as u8;
            }
            word &= word_of(
                simd,
                &bits,
                #[inline(always)]
                |_, vector| vector.simd_eq(ones).to_bitmask(),
            );
        }
        words.push(word);
    }
    finish(words, scalar::in_bitmap(rest, base, members))
}

/// Each store writes a whole vector, and the next overwrites the lanes that were not kept.
#[inline(always)]
pub(super) fn compress<S: Simd, T: SimdIntElement, Out>(
    simd: S,
    values: &[T],
    kept: &BooleanBuffer,
    convert: impl Fn(T) -> Out,
) -> Vec<Out> {
    /// So few that they are converted straight from the nearest cache.
    const BLOCKS_AT_ONCE: usize = 4;
    let ((blocks, rest), lanes) = (values.as_chunks::<WORD>(), T::Native::<S>::LEN);
    let mut all = Vec::with_capacity(values.len());
    let mut some = [T::default(); BLOCKS_AT_ONCE * WORD];
    let mut words = kept.bit_chunks().into_iter();
    for blocks in blocks.chunks(BLOCKS_AT_ONCE) {
        let mut count = 0;
        for (block, word) in blocks.iter().zip(&mut words) {
            for step in 0..WORD / lanes {
                let bits = word >> (step * lanes) & u64::MAX >> (WORD - lanes);
                let mask = <T::Native<S> as SimdBase<S>>::Mask::from_bitmask(simd, bits);
                let vector = T::Native::<S>::from_slice(simd, &block[step * lanes..][..lanes]);
                vector.compress(mask).store_slice(&mut some[count..count + lanes]);
                count += bits.count_ones() as usize;
            }
        }
        loops::extend(
            &mut all,
            some[..count].iter().map(
                #[inline(always)]
                |value| convert(*value),
            ),
        );
    }
    all.extend(scalar::compress(rest, &kept.slice(values.len() - rest.len(), rest.len())).into_iter().map(convert));
    all
}
