//! Snappy's raw format. Columns compress to millions of tiny literals and copies, and the place of each is known only
//! once the one before has been read. So three pages are decoded in turns, and each fills the others' waits.

use std::hint::select_unpredictable;

/// What is moved for a short element, of which only its own length is kept.
const MOVED: usize = 16;
/// A page that has a long element more often than this, after a trial of so many, is quicker on the library's decoder.
const BYTES_FOR_EACH_LONG: usize = 96;
const TRIAL_LONG: usize = 128;

/// What a tag says, with the two bytes after it.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct Element {
    /// The bits of those two bytes that are in a copy's offset, and the offset's other bits. A literal's offset is 0.
    mask: u16,
    high: u16,
    /// The least offset at which one move is enough.
    least: u16,
    length: u8,
    /// The bytes of input that it takes.
    size: u8,
}

const ELEMENTS: [Element; 256] = {
    let mut all = [Element { mask: 0, high: 0, least: 1, length: 0, size: 0 }; 256];
    let mut tag = 0;
    while tag < 256 {
        let long = tag as u8 / 4 + 1;
        let short = tag as u8 / 4 % 8 + 4;
        all[tag] = match tag % 4 {
            1 => Element { mask: 0xff, high: tag as u16 / 32 * 256, least: short as u16, length: short, size: 2 },
            0 if long as usize <= MOVED => Element { mask: 0, high: 0, least: 0, length: long, size: long + 1 },
            2 if long as usize <= MOVED => Element { mask: 0xffff, high: 0, least: long as u16, length: long, size: 3 },
            _ => all[tag],
        };
        tag += 1;
    }
    all
};

struct Page<'a> {
    /// What is left of it.
    input: &'a [u8],
    output: Vec<u8>,
    size: usize,
    number: usize,
    long_elements: usize,
}

impl<'a> Page<'a> {
    fn new(number: usize, input: &'a [u8], most: usize) -> Option<Self> {
        let (header, input) = input.split_at(input.iter().take(5).position(|byte| *byte < 0x80)? + 1);
        let size = header.iter().rev().fold(0, |all, byte| all << 7 | usize::from(byte & 0x7f));
        // No element of three bytes gives more than 64.
        (size <= most && size / 22 <= input.len()).then(|| Self {
            input,
            output: Vec::with_capacity(size),
            size,
            number,
            long_elements: 0,
        })
    }

    /// Takes one element of any kind.
    #[inline(always)]
    fn step(&mut self) -> Option<()> {
        let Self { input, output, size, .. } = self;
        let tag = *input.split_off_first()?;
        let mut number =
            |bytes| Some(input.split_off(..bytes)?.iter().rev().fold(0, |all, byte| all << 8 | usize::from(*byte)));
        let element = ELEMENTS[usize::from(tag)];
        let upper = usize::from(tag / 4);
        let room = *size - output.len();
        let (offset, length) = match tag % 4 {
            0 => {
                let last = if upper < 60 { upper } else { number(upper - 59)? };
                return input
                    .split_off(..=last)
                    .filter(|_| last < room)
                    .map(|literal| output.extend_from_slice(literal));
            }
            1 => (number(1)? | usize::from(element.high), element.length.into()),
            2 => (number(2)?, upper + 1),
            _ => (number(4)?, upper + 1),
        };
        let start = output.len().checked_sub(offset).filter(|_| offset > 0 && length <= room)?;
        let end = output.len() + length;
        while output.len() < end {
            output.extend_from_within(start..start + (output.len() - start).min(end - output.len()));
        }
        Some(())
    }

    /// How many short elements are sure to leave room for their moves.
    fn room(&self) -> usize {
        self.input.len().min(self.size - self.output.len()) / (MOVED + 1)
    }
}

/// Takes short elements from each page in turn. Gives the page that has another kind next, or that nears its end.
#[allow(unsafe_code)]
#[inline(always)]
fn short_elements<const N: usize>(pages: &mut [Page; N]) -> usize {
    let (rounds, mut stopped) = (0..N).map(|at| (pages[at].room(), at)).min().unwrap_or_default();
    let mut places = pages.each_mut().map(|page| (page.input.as_ptr(), page.output.as_mut_ptr(), page.output.len()));
    // SAFETY: each round takes at most `MOVED + 1` bytes of a page's input and of its output's capacity, and looks no
    // further, which `room` allows for. A copy starts within what is written, and only bytes from there are kept. The
    // others may be unset, and are moved as such.
    unsafe {
        'rounds: for _ in 0..rounds {
            for (at, (from, to, written)) in places.iter_mut().enumerate() {
                let Element { mask, high, least, length, size } = ELEMENTS[usize::from(**from)];
                let offset = u16::from_le_bytes(from.add(1).cast::<[u8; 2]>().read()) & mask | high;
                if offset < least || usize::from(offset) > *written {
                    stopped = at;
                    break 'rounds;
                }
                let copied = to.add(*written - usize::from(offset)).cast_const();
                std::ptr::copy(select_unpredictable(offset == 0, from.add(1), copied), to.add(*written), MOVED);
                (*from, *written) = (from.add(size.into()), *written + usize::from(length));
            }
        }
        for (page, (from, _, written)) in pages.iter_mut().zip(places) {
            page.input = &page.input[from.offset_from_unsigned(page.input.as_ptr())..];
            page.output.set_len(written);
        }
    }
    stopped
}

/// Decodes the last `N` pages until one of them ends or is given up, and gives that one's place.
fn in_turns<const N: usize>(all: &mut [Page]) -> Option<usize> {
    let (earlier, pages) = all.split_last_chunk_mut::<N>()?;
    loop {
        let stopped = short_elements(pages);
        let page = &mut pages[stopped];
        if page.input.is_empty() || page.long_elements > TRIAL_LONG.max(page.output.len() / BYTES_FOR_EACH_LONG) {
            return Some(earlier.len() + stopped);
        }
        page.long_elements += 1;
        page.step()?;
    }
}

/// `None` if any of them is damaged, or would give more than `most` bytes.
pub fn decompress(inputs: &[&[u8]], most: usize) -> Option<Vec<Vec<u8>>> {
    let pages = inputs.iter().enumerate().rev().map(|(number, input)| Page::new(number, input, most));
    let mut pages = pages.collect::<Option<Vec<_>>>()?;
    let mut outputs = vec![Vec::new(); inputs.len()];
    while !pages.is_empty() {
        let ended = match pages.len() {
            1 => in_turns::<1>(&mut pages),
            2 => in_turns::<2>(&mut pages),
            _ => in_turns::<3>(&mut pages),
        };
        let Page { input, output, size, number, .. } = pages.swap_remove(ended?);
        outputs[number] = match input {
            [] => Some(output).filter(|output| output.len() == size)?,
            _ => snap::raw::Decoder::new().decompress_vec(inputs[number]).ok()?,
        };
    }
    Some(outputs)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    #[test]
    fn pages_whole_or_damaged_give_what_the_library_gives() {
        let mut random = StdRng::seed_from_u64(1);
        let mut refused = 0;
        for round in 0..600 {
            let pages = (0..1 + round % 5).map(|_| {
                let spread = 1_u128 << random.random_range(0..100);
                let width = random.random_range(1..=16);
                let values = Vec::from_iter((0..random.random_range(0..400)).map(|_| random.random_range(0..spread)));
                let plain = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(width)));
                snap::raw::Encoder::new().compress_vec(&plain).unwrap()
            });
            let mut pages = Vec::from_iter(pages);
            let at = random.random_range(0..pages[0].len());
            match round % 3 {
                0 => pages[0][at] = random.random(),
                1 if round % 2 == 0 => pages[0].truncate(at),
                _ => {}
            }
            let expected = pages.iter().map(|page| snap::raw::Decoder::new().decompress_vec(page).ok());
            let expected = expected.collect::<Option<Vec<_>>>();
            assert_eq!(
                super::decompress(&Vec::from_iter(pages.iter().map(Vec::as_slice)), 1 << 20),
                expected,
                "{round}"
            );
            refused += usize::from(expected.is_none());
        }
        assert!((100..300).contains(&refused), "{refused}");
    }
}
