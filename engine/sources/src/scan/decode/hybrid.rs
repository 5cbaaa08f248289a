//! Parquet's mix of repeated and bit-packed runs, which holds dictionary codes and NULL flags.

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use tarn_vector::kernels::{self, Kernels};

enum Run<'a> {
    Repeated(u32),
    /// The bytes go on past the run, which lets it be read in whole words.
    Packed(&'a [u8]),
}

/// Takes the next run, of at most `most` values, and its length.
fn next_run<'a>(bytes: &mut &'a [u8], width: usize, most: usize) -> Option<(Run<'a>, usize)> {
    let end = bytes.iter().take(5).position(|byte| *byte < 0x80)?;
    let header = bytes[..=end].iter().rev().fold(0, |header, byte| header << 7 | usize::from(byte & 0x7f));
    let rest = &bytes[end + 1..];
    let count = header >> 1;
    if header & 1 == 0 {
        let value;
        (value, *bytes) = rest.split_at_checked(width.div_ceil(8))?;
        return Some((
            Run::Repeated(value.iter().rev().fold(0, |all, byte| all << 8 | u32::from(*byte))),
            count.min(most),
        ));
    }
    let groups = count.min(most.div_ceil(8));
    *bytes = rest.get(groups * width..)?;
    Some((Run::Packed(rest), most.min(8 * groups)))
}

/// Fills `values` with `convert` of each code. `None` unless all are there, and below `entries`.
#[inline(always)]
pub(super) fn decode_codes<T: Copy>(
    page: &[u8],
    entries: usize,
    mut values: &mut [T],
    convert: impl Fn(u32) -> T + Copy,
) -> Option<()> {
    const BLOCK: usize = 512;
    if values.is_empty() {
        return Some(());
    }
    let (width, mut bytes) = page.split_first().filter(|(width, _)| **width <= 32 && entries > 0)?;
    let width = usize::from(*width);
    let mut block = [0; BLOCK];
    let kernels = Kernels::best();
    while !values.is_empty() {
        let (run, count) = next_run(&mut bytes, width, values.len())?;
        let slots = values.split_off_mut(..count)?;
        match run {
            Run::Repeated(code) => slots.fill(convert(Some(code).filter(|code| (*code as usize) < entries)?)),
            Run::Packed(packed) => {
                for (number, slots) in slots.chunks_mut(BLOCK).enumerate() {
                    kernels.unpack(
                        &packed[number * BLOCK / 8 * width..],
                        width,
                        &mut block[..slots.len().next_multiple_of(8)],
                    );
                    let codes = &block[..slots.len()];
                    let largest = kernels.run(
                        #[inline(always)]
                        || {
                            kernels::map_into(codes, slots, convert);
                            codes.iter().fold(0, |largest, code| largest.max(*code))
                        },
                    );
                    ((largest as usize) < entries).then_some(())?;
                }
            }
        }
    }
    Some(())
}

/// One bit for each of `rows`, from levels that are 0 or 1.
pub(super) fn decode_flags(mut bytes: &[u8], rows: usize) -> Option<BooleanBuffer> {
    let mut flags = BooleanBufferBuilder::new(rows);
    while flags.len() < rows {
        match next_run(&mut bytes, 1, rows - flags.len())? {
            (Run::Repeated(level @ 0..=1), count) => flags.append_n(count, level == 1),
            (Run::Repeated(_), _) => return None,
            (Run::Packed(packed), count) => flags.append_packed_range(0..count, packed),
        }
    }
    Some(flags.finish())
}
