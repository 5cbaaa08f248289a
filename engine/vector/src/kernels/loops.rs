//! Plain loops that the compiler vectorises. They are always inlined, so that under
//! [`super::Kernels::run`] they are compiled for its instruction set.

use arrow::buffer::BooleanBuffer;

#[inline(always)]
pub fn map_into<T: Copy, Out>(values: &[T], results: &mut [Out], convert: impl Fn(T) -> Out) {
    for (result, value) in results.iter_mut().zip(values) {
        *result = convert(*value);
    }
}

/// As `extend`, whose own loop might not be inlined.
#[inline(always)]
#[allow(unsafe_code)]
pub(super) fn extend<Out>(all: &mut Vec<Out>, results: impl ExactSizeIterator<Item = Out>) {
    all.reserve_exact(results.len());
    let mut written = all.len();
    for (slot, result) in all.spare_capacity_mut().iter_mut().zip(results) {
        slot.write(result);
        written += 1;
    }
    // SAFETY: the slots up to `written` have just been filled. Zeroing them first costs a tenth of a scan.
    unsafe { all.set_len(written) };
}

#[inline(always)]
fn collect<Out>(results: impl ExactSizeIterator<Item = Out>) -> Vec<Out> {
    let mut all = Vec::with_capacity(results.len());
    extend(&mut all, results);
    all
}

#[inline(always)]
pub fn map<T: Copy, Out>(values: &[T], convert: impl Fn(T) -> Out) -> Vec<Out> {
    collect(values.iter().map(
        #[inline(always)]
        |value| convert(*value),
    ))
}

#[inline(always)]
pub fn zip<A: Copy, B: Copy, Out>(left: &[A], right: &[B], combine: impl Fn(A, B) -> Out) -> Vec<Out> {
    collect(left.iter().zip(right).map(
        #[inline(always)]
        |(a, b)| combine(*a, *b),
    ))
}

/// The magnitude below which [`quotient`] is exact.
pub const QUOTIENT_LIMIT: i64 = 1 << 51;

/// `left / right`, by a division of doubles, which SIMD has. A quotient of such small integers is never rounded up to a
/// whole number.
#[inline(always)]
pub fn quotient(left: i64, right: i64) -> i64 {
    // Doubles near this one are the integers, in their low bits. AVX2 has no other conversion.
    const SHIFT: f64 = (3_i64 << 51) as f64;
    let double = |value: i64| f64::from_bits(SHIFT.to_bits().wrapping_add_signed(value)) - SHIFT;
    ((double(left) / double(right)).trunc() + SHIFT).to_bits().wrapping_sub(SHIFT.to_bits()) as i64
}

/// A place for `word` among `places`, which is a power of two above 1.
#[inline(always)]
pub fn hashed_place(word: u64, places: usize) -> usize {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - places.trailing_zeros())) as usize
}

/// The least and the greatest.
#[inline(always)]
pub fn bounds<T: Copy>(values: &[T], read: impl Fn(T) -> i64) -> (i64, i64) {
    let (mut low, mut high) = (i64::MAX, i64::MIN);
    for value in values {
        (low, high) = (low.min(read(*value)), high.max(read(*value)));
    }
    (low, high)
}

#[inline(always)]
pub(super) fn count(words: &[u64]) -> usize {
    let mut count = 0;
    for word in words {
        count += word.count_ones() as usize;
    }
    count
}

#[inline(always)]
pub(super) fn blend(values: &mut [i64], bits: &BooleanBuffer, chosen: &[i64]) {
    for ((values, chosen), word) in values.chunks_mut(64).zip(chosen.chunks(64)).zip(bits.bit_chunks().iter_padded()) {
        for (place, (value, chosen)) in values.iter_mut().zip(chosen).enumerate() {
            *value ^= (*value ^ chosen) & -((word >> place & 1) as i64);
        }
    }
}

/// The places of each byte's set bits.
static PLACES: [[u32; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut byte = 0;
    while byte < 256 {
        let mut bits = byte as u32;
        let mut count = 0;
        while bits != 0 {
            (table[byte][count], bits, count) = (bits.trailing_zeros(), bits & (bits - 1), count + 1);
        }
        byte += 1;
    }
    table
};

/// Writes more places than a word has and then overwrites the excess, which needs few branches.
#[inline(always)]
pub(super) fn positions(bits: &BooleanBuffer) -> Vec<u32> {
    let total = bits.count_set_bits();
    let mut places = vec![0; total + 8];
    // With so few, most words are empty, and a branch on that is foreseen.
    let is_sparse = total < bits.len() / 256;
    let mut count = 0;
    let mut first = 0;
    for mut word in bits.bit_chunks().iter_padded() {
        let end = count + word.count_ones() as usize;
        if is_sparse && word == 0 {
            first = u32::wrapping_add(first, 64);
            continue;
        }
        if end - count <= 8 {
            for place in &mut places[count..count + 8] {
                (*place, word) = (first + word.trailing_zeros(), word & word.wrapping_sub(1));
            }
        } else {
            for (byte, first) in word.to_le_bytes().into_iter().zip((first..).step_by(8)) {
                map_into(&PLACES[usize::from(byte)], &mut places[count..count + 8], |place| first + place);
                count += byte.count_ones() as usize;
            }
        }
        (count, first) = (end, first.wrapping_add(64));
    }
    places.truncate(count);
    places
}
