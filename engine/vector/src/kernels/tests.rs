//! Each kernel, on every instruction set that this processor has, against its scalar twin.

use arrow::buffer::BooleanBuffer;
use fearless_simd::SimdIntElement;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Kernels, Relation, scalar};

macro_rules! twins {
    ($module:ident, $int:ty) => {
        mod $module {
            use super::{*};

            /// Mostly close together, so that comparisons go both ways, with the extremes mixed in.
            fn value() -> impl Strategy<Value = $int> + Clone {
                prop_oneof![6 => -70..70 as $int, 1 => Just(<$int>::MIN), 1 => Just(<$int>::MAX), 1 => any::<$int>()]
            }

            proptest! {
                #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

                #[test]
                fn between(values in vec(value(), 0..300), low in value(), high in value()) {
                    for (level, kernels) in Kernels::all() {
                        prop_assert_eq!(kernels.between(&values, low, high), scalar::between(&values, low, high), "{}", level);
                    }
                }

                #[test]
                fn one_of(values in vec(value(), 0..300), mut list in vec(value(), 0..40)) {
                    list.sort();
                    for (level, kernels) in Kernels::all() {
                        prop_assert_eq!(kernels.one_of(&values, &list), scalar::one_of(&values, &list), "{}", level);
                    }
                }

                #[test]
                fn compare(pairs in vec((value(), value()), 0..300), equal: bool) {
                    let (left, right): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
                    let relation = if equal { Relation::Equal } else { Relation::Less };
                    for (level, kernels) in Kernels::all() {
                        prop_assert_eq!(kernels.compare(&left, relation, &right), scalar::compare(&left, relation, &right), "{}", level);
                    }
                }

                #[test]
                fn in_bitmap(values in vec(value(), 0..300), base in value(), members in vec(any::<u64>(), 0..3)) {
                    let expected = scalar::in_bitmap(&values, i64::from(base), &members);
                    for (level, kernels) in Kernels::all() {
                        prop_assert_eq!(&kernels.in_bitmap(&values, i64::from(base), &members), &expected, "{}", level);
                    }
                }
            }
        }
    };
}

twins!(narrow, i32);
twins!(wide, i64);

#[test]
fn a_blend_takes_the_chosen_values_where_bits_are_set() {
    let bits = BooleanBuffer::collect_bool(203, |row| row % 7 < 3).slice(3, 200);
    let chosen = Vec::from_iter(0..200);
    let expected = Vec::from_iter(bits.iter().zip(&chosen).map(|(is_set, own)| if is_set { *own } else { -1 }));
    for (level, kernels) in Kernels::all() {
        let mut values = vec![-1; 200];
        kernels.blend(&mut values, &bits, &chosen);
        assert_eq!(values, expected, "{level}");
    }
}

#[test]
fn a_bitmap_s_ends_may_lie_beyond_the_values_type() {
    let members = [0x8000_0001_8000_0001, u64::MAX - 6];
    let values = Vec::from_iter((0..100).chain(u32::MAX - 99..=u32::MAX));
    for base in [i64::MIN, -(1 << 32), -129, -64, 0, 30, (1 << 32) - 70, 1 << 32, i64::MAX] {
        for (level, kernels) in Kernels::all() {
            let expected = scalar::in_bitmap(&values, base, &members);
            assert_eq!(kernels.in_bitmap(&values, base, &members), expected, "{level} from {base}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn bounds(values in vec(any::<i64>(), 0..100)) {
        let expected = values.iter().copied().min().zip(values.iter().copied().max());
        for (level, kernels) in Kernels::all() {
            prop_assert_eq!(kernels.bounds(&values), expected, "{}", level);
        }
    }

    #[test]
    fn positions(draws in vec(0..16_u8, 8..400), density in 0..=16_u8, skipped in 0..8_usize) {
        let bits: BooleanBuffer = draws.iter().map(|draw| *draw < density).collect();
        let bits = bits.slice(skipped, bits.len() - skipped);
        let expected: Vec<_> = (0..bits.len() as u32).filter(|place| bits.value(*place as usize)).collect();
        for (level, kernels) in Kernels::all() {
            prop_assert_eq!(&kernels.positions(&bits), &expected, "{}", level);
        }
    }

    #[test]
    fn compress_and_count(draws in vec(any::<u8>(), 8..400), density in any::<u8>(), skipped in 0..8_usize) {
        fn agree<T: SimdIntElement + From<u8> + std::fmt::Debug>(kernels: Kernels, draws: &[u8], kept: &BooleanBuffer) -> bool {
            let values: Vec<T> = draws.iter().map(|draw| (*draw).into()).collect();
            kernels.compress(&values, kept, |value| value) == scalar::compress(&values, kept)
        }
        let kept: BooleanBuffer = draws.iter().map(|draw| *draw <= density).collect();
        let kept = kept.slice(skipped, kept.len() - skipped);
        let draws = &draws[skipped..];
        for (level, kernels) in Kernels::all() {
            let widths = [agree::<u8>, agree::<u16>, agree::<u32>, agree::<i64>];
            prop_assert_eq!(widths.map(|agree| agree(kernels, draws, &kept)), [true; 4], "{}", level);
            prop_assert_eq!(kernels.count(&kept), kept.count_set_bits(), "{}", level);
        }
    }

    #[test]
    fn unpack(bytes in vec(any::<u8>(), 160), width in 0..=32_usize, groups in 0..=5_usize) {
        let bit = |place: usize| u32::from(bytes[place / 8] >> (place % 8) & 1);
        let expected: Vec<u32> = (0..8 * groups).map(|at| (0..width).map(|own| bit(at * width + own) << own).sum()).collect();
        for (level, kernels) in Kernels::all() {
            let mut values = vec![7; expected.len()];
            kernels.unpack(&bytes[..groups * width], width, &mut values);
            prop_assert_eq!(&values, &expected, "{}", level);
        }
    }
}

#[test]
fn a_quotient_by_doubles_is_that_of_the_integers() {
    let top = super::QUOTIENT_LIMIT - 1;
    let magnitudes = [0, 1, 2, 3, 7, 10, 999, 1000, 94_906_265, 1 << 32, top / 7 * 7 - 1, top / 3, top - 1, top];
    let values = Vec::from_iter(magnitudes.into_iter().flat_map(|own| [own, -own]));
    for (name, kernels) in Kernels::all() {
        for right in values.iter().filter(|right| **right != 0) {
            let quotients = kernels.run(|| super::map(&values, |left| super::quotient(left, *right)));
            assert_eq!(quotients, Vec::from_iter(values.iter().map(|left| left / right)), "{name}, by {right}");
        }
    }
}
