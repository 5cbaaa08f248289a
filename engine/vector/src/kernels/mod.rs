//! SIMD loops over slices, with no knowledge of plans. Each is written once, in portable form, and
//! runs on the best instruction set that the processor has. Each has a twin in [`scalar`] that
//! tests hold it to.
//!
//! Dates, timestamps, decimals and dictionary codes all come here as integers.

mod loops;
pub mod scalar;
mod select;
pub mod snappy;
#[cfg(test)]
mod tests;
mod texts;
mod unpack;

use fearless_simd::{Level, SimdIntElement, dispatch};

pub use loops::hashed_place;
pub use loops::{QUOTIENT_LIMIT, bounds, map, map_into, quotient, zip};
pub use select::Relation;
pub use texts::{Texts, is_inline};
pub use unpack::PageStrings;

use arrow::array::ArrowNativeTypeOp;
use arrow::buffer::BooleanBuffer;
use arrow::util::bit_chunk_iterator::UnalignedBitChunk;

/// A list longer than this is searched instead of being compared value by value.
const LONGEST_COMPARED_LIST: usize = 32;

/// The kernels for one instruction set.
#[derive(Clone, Copy, Debug)]
pub struct Kernels(Level);

impl Kernels {
    /// AVX-512, AVX2 or NEON, as the processor allows.
    pub fn best() -> Self {
        Self(Level::new())
    }

    /// Every instruction set that this processor can run, best first.
    pub fn all() -> Vec<(&'static str, Self)> {
        let best = Level::new();
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        let levels = [("avx512", best.as_avx512().map(Level::Avx512)), ("avx2", best.as_avx2().map(Level::Avx2))];
        #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
        let levels = [("native", Some(best))];
        let levels = levels.into_iter().chain([("baseline", Some(Level::baseline()))]);
        levels.filter_map(|(name, level)| Some((name, Self(level?)))).collect()
    }

    /// Runs `work` compiled for this instruction set, as far as it is inlined.
    #[inline(always)]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        dispatch!(self.0, _simd => work())
    }

    /// The least and the greatest of `values`.
    pub fn bounds(self, values: &[i64]) -> Option<(i64, i64)> {
        (!values.is_empty()).then(|| dispatch!(self.0, _simd => loops::bounds(values, |value| value)))
    }

    /// The places of the set bits.
    pub fn positions(self, bits: &BooleanBuffer) -> Vec<u32> {
        dispatch!(self.0, _simd => loops::positions(bits))
    }

    /// Replaces each of `values` whose bit is set by the one of `chosen`.
    pub fn blend(self, values: &mut [i64], bits: &BooleanBuffer, chosen: &[i64]) {
        dispatch!(self.0, _simd => loops::blend(values, bits, chosen))
    }

    /// The number of set bits.
    pub fn count(self, bits: &BooleanBuffer) -> usize {
        let words = UnalignedBitChunk::new(bits.values(), bits.offset(), bits.len());
        let ends = words.prefix().unwrap_or(0).count_ones() + words.suffix().unwrap_or(0).count_ones();
        ends as usize + dispatch!(self.0, _simd => loops::count(words.chunks()))
    }

    /// `convert` of the values whose bit is set in `kept`, which has one for each.
    pub fn compress<T: SimdIntElement, Out>(
        self,
        values: &[T],
        kept: &BooleanBuffer,
        convert: impl Fn(T) -> Out,
    ) -> Vec<Out> {
        dispatch!(self.0, simd => select::compress(simd, values, kept, convert))
    }

    /// Fills `values`, whose length is a multiple of 8, from `width` bits each, lowest first.
    pub fn unpack(self, bytes: &[u8], width: usize, values: &mut [u32]) {
        dispatch!(self.0, _simd => unpack::unpack(bytes, width, values))
    }

    /// Which values lie in `low..=high`.
    pub fn between<T: SimdIntElement>(self, values: &[T], low: T, high: T) -> BooleanBuffer {
        dispatch!(self.0, simd => select::between(simd, values, low, high))
    }

    /// Which values are in `list`, which is sorted.
    pub fn one_of<T: SimdIntElement>(self, values: &[T], list: &[T]) -> BooleanBuffer {
        if list.len() > LONGEST_COMPARED_LIST {
            return scalar::one_of(values, list);
        }
        dispatch!(self.0, simd => select::one_of(simd, values, list))
    }

    /// Where `left` stands in `relation` to `right`, which has the same length.
    pub fn compare<T: SimdIntElement>(self, left: &[T], relation: Relation, right: &[T]) -> BooleanBuffer {
        dispatch!(self.0, simd => select::compare(simd, left, relation, right))
    }

    /// Which values have their bit set in `members`, whose first bit stands for `base`.
    pub fn in_bitmap<T>(self, values: &[T], base: i64, members: &[u64]) -> BooleanBuffer
    where
        T: SimdIntElement + ArrowNativeTypeOp + Into<i64> + TryFrom<i64>,
    {
        let Ok(bits) = u32::try_from(64 * members.len()) else { return scalar::in_bitmap(values, base, members) };
        let low = T::try_from(base.max(T::MIN_TOTAL_ORDER.into()));
        let high = T::try_from(base.saturating_add(i64::from(bits) - 1).min(T::MAX_TOTAL_ORDER.into()));
        let (Ok(low), Ok(high)) = (low, high) else { return BooleanBuffer::new_unset(values.len()) };
        dispatch!(self.0, simd => select::in_bitmap(simd, values, (low, high), base, members))
    }
}
