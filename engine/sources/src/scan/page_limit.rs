//! Refuses a Parquet page that would expand past the limit, before anything is allocated for it.

use std::io::{self, Read};

use parquet::basic::Compression;
use tarn_common::{Result, SqlState};

pub(super) const MOST_PAGE_BYTES: u64 = 1 << 30;
/// Deflate makes no more than this of a byte.
const DEFLATE_RATIO: u64 = 1032;
const DEEPEST_STRUCT: usize = 8;

/// Thrift's compact encoding, as far as page headers use it.
struct Header<'a>(&'a [u8]);

impl Header<'_> {
    fn unsigned(&mut self) -> Option<u64> {
        let digits = self.0.split_off(..=self.0.iter().take(10).position(|byte| *byte < 0x80)?)?;
        Some(digits.iter().rev().fold(0, |all, digit| all << 7 | u64::from(digit & 0x7f)))
    }

    /// Tells `integer` the path and the value of each number in a struct.
    fn read_struct(&mut self, path: &mut Vec<u64>, integer: &mut impl FnMut(&[u64], u64)) -> Option<()> {
        (path.len() < DEEPEST_STRUCT).then_some(())?;
        path.push(0);
        while let tag @ 1.. = *self.0.split_off_first()? {
            let id = path.last_mut()?;
            *id = if tag >> 4 == 0 { self.unsigned()? >> 1 } else { id.saturating_add((tag >> 4).into()) };
            match tag & 15 {
                1 | 2 => {}
                3 => _ = self.0.split_off(..1)?,
                4..=6 => integer(path, self.unsigned()? >> 1),
                7 => _ = self.0.split_off(..8)?,
                8 => _ = self.unsigned().and_then(|length| self.0.split_off(..usize::try_from(length).ok()?))?,
                12 => self.read_struct(path, integer)?,
                _ => return None,
            }
        }
        path.pop().map(drop)
    }
}

/// The size that the next page claims, and its compressed part.
fn next_page<'a>(pages: &mut Header<'a>) -> Option<(u64, &'a [u8])> {
    let (mut claimed, mut stored, mut levels) = (0, 0, 0_u64);
    pages.read_struct(&mut Vec::new(), &mut |path, value| match path {
        [2] => claimed = value,
        [3] => stored = value,
        // A page of version 2 starts with its levels, uncompressed.
        [8, 5 | 6] => levels = levels.saturating_add(value),
        _ => {}
    })?;
    Some((claimed, pages.0.split_off(..usize::try_from(stored).ok()?)?.get(usize::try_from(levels).ok()?..)?))
}

/// `pages` starts at a page. What cannot be followed is left for the decoder to call damaged.
pub(super) fn check(location: &str, pages: &[u8], codec: Compression) -> Result<()> {
    let mut pages = Header(pages);
    let overflows = |expanding: &mut dyn Read| {
        io::copy(&mut expanding.take(MOST_PAGE_BYTES + 1), &mut io::sink()).is_ok_and(|bytes| bytes > MOST_PAGE_BYTES)
    };
    while let Some((claimed, body)) = next_page(&mut pages) {
        // These two decoders go on past the size that is claimed.
        let is_too_large = claimed > MOST_PAGE_BYTES
            || match codec {
                Compression::GZIP(_) if DEFLATE_RATIO * body.len() as u64 > MOST_PAGE_BYTES => {
                    overflows(&mut flate2::bufread::MultiGzDecoder::new(body))
                }
                Compression::BROTLI(_) => overflows(&mut brotli::Decompressor::new(body, 4096)),
                _ => false,
            };
        if is_too_large {
            return Err(SqlState::LIMIT_EXCEEDED
                .error(format!("a page of \"{location}\" expands to more than 1 GB, the limit")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_page_that_claims_too_much_is_refused() {
        let small = [0x15, 0, 0x15, 8, 0x15, 4, 0x2c, 0x15, 2, 0x18, 1, b'x', 0, 0, 7, 7];
        let large = [0x15, 0, 0x15, 0xfe, 0xff, 0xff, 0xff, 0x0f, 0x15, 2, 0, 7];
        assert_eq!(check("f", &small.repeat(2), Compression::SNAPPY), Ok(()));
        let error = check("f", &[&small[..], &large].concat(), Compression::SNAPPY).unwrap_err();
        assert_eq!((error.state.code(), error.message.contains("\"f\"")), ("54000", true));
    }
}
