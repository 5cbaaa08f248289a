//! Parquet's bit-packed integers and length-prefixed strings.

use arrow::array::{StringViewArray, make_view};
use arrow::buffer::{Buffer, NullBuffer};

/// Eight values take exactly `WIDTH` bytes, so every shift within a group is a constant.
#[inline(always)]
fn unpack_groups<const WIDTH: usize>(bytes: &[u8], values: &mut [u32]) {
    let (groups, _) = values.as_chunks_mut::<8>();
    let mut padded = [0; 40];
    for (number, group) in groups.iter_mut().enumerate() {
        let rest = &bytes[number * WIDTH..];
        let window = rest.get(..WIDTH + 8).unwrap_or_else(|| {
            padded[..WIDTH].copy_from_slice(&rest[..WIDTH]);
            &padded[..WIDTH + 8]
        });
        for (at, value) in group.iter_mut().enumerate() {
            let word = window[at * WIDTH / 8..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
            *value = (word >> (at * WIDTH % 8) & ((1 << WIDTH) - 1)) as u32;
        }
    }
}

#[inline(always)]
pub(super) fn unpack(bytes: &[u8], width: usize, values: &mut [u32]) {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => unpack_groups::<$width>(bytes, values),)*
                _ => values.fill(0),
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
}

/// Builds an array of strings that stay where they are in their pages. Each view is either empty or
/// was made here from checked text, which is what lets [`Self::finish`] skip Arrow's slower check.
pub struct PageStrings {
    views: Vec<u128>,
    pages: Vec<Buffer>,
}

impl PageStrings {
    /// All empty.
    pub fn new(rows: usize) -> Self {
        Self { views: vec![0; rows], pages: Vec::new() }
    }

    /// Reads one string of `page` into each of `rows`. `None` if the page is damaged or is not UTF-8.
    pub fn read(&mut self, page: Buffer, rows: impl Iterator<Item = usize>) -> Option<()> {
        let number = u32::try_from(self.pages.len()).ok()?;
        let bytes = page.as_slice();
        u32::try_from(bytes.len()).ok()?;
        self.pages.push(page.clone());
        let is_ascii = bytes.is_ascii();
        let mut at = 0;
        for row in rows {
            let length = u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize;
            let text = bytes.get(at + 4..(at + 4).checked_add(length)?)?;
            (is_ascii || text.is_ascii() || str::from_utf8(text).is_ok()).then_some(())?;
            *self.views.get_mut(row)? = match text.first_chunk() {
                Some(prefix) if length > 12 => {
                    length as u128
                        | u128::from(u32::from_le_bytes(*prefix)) << 32
                        | u128::from(number) << 64
                        | ((at + 4) as u128) << 96
                }
                _ => make_view(text, number, 0),
            };
            at += 4 + length;
        }
        Some(())
    }

    /// Gives each first row the string of the second. `None` if there is no such row.
    pub fn copy(&mut self, pairs: impl Iterator<Item = (usize, usize)>) -> Option<()> {
        pairs.into_iter().try_for_each(|(to, from)| {
            *self.views.get_mut(to)? = *self.views.get(from)?;
            Some(())
        })
    }

    /// The first `rows` rows.
    #[allow(unsafe_code)]
    pub fn finish(mut self, rows: usize, nulls: Option<NullBuffer>) -> StringViewArray {
        self.views.truncate(rows);
        assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() == self.views.len()));
        // SAFETY: every view is zero, or was made by `read` from valid UTF-8 inside the page that it
        // names, and the nulls have the views' length. Checking again would double the cost of a scan.
        unsafe { StringViewArray::new_unchecked(self.views.into(), self.pages, nulls) }
    }
}
