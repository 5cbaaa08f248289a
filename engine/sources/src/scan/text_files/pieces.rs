//! Cutting a file's text into pieces that threads decode side by side.

use std::io::Read;
use std::sync::Arc;

use arrow::array::ArrayRef;
use tarn_common::{Error, Result, SqlState};
use tarn_storage::Buffer;
use tarn_types::SqlType;

use super::Limits;
use crate::scan::plain::{InputFile, read_error};

pub(super) const PIECE_BYTES: usize = 512 << 10;
/// What a piece may become. Rows that have few of many columns take far more room than their text.
const MOST_DECODED_BYTES: usize = 32 << 20;
/// A sample ends at either.
pub(in crate::scan) const SAMPLE_BYTES: usize = 512 << 10;
pub(in crate::scan) const SAMPLE_FILES: usize = 8;

pub(in crate::scan) struct Decoded {
    pub rows: usize,
    pub columns: Vec<ArrayRef>,
    /// Roughly.
    pub bytes: usize,
}

impl Decoded {
    /// As a piece that has nothing left to do.
    pub fn hand_over(self, limits: &Limits, emit: &mut dyn FnMut(Piece) -> Result<()>) -> Result<()> {
        let _reserved = limits.reserve(self.bytes)?;
        emit(Box::new(move || Ok(vec![self])))
    }
}

pub(in crate::scan) type Piece = Box<dyn FnOnce() -> Result<Vec<Decoded>> + Send>;

pub(in crate::scan) trait TextFormat: Send + Sync + 'static {
    fn columns(&self) -> &[(String, SqlType)];

    /// Whether the columns come from a sample.
    fn is_guessed(&self) -> bool;

    /// Hands over the `wanted` columns of the file at a position, in order. This blocks.
    fn read(
        self: Arc<Self>,
        file: (usize, &InputFile),
        wanted: &Arc<[usize]>,
        emit: &mut dyn FnMut(Piece) -> Result<()>,
    ) -> Result<()>;
}

/// For whatever a sample did not foretell. The statement starts over, so a user sees this only if a file has changed.
pub(in crate::scan) fn surprise() -> Error {
    SqlState::BAD_FILE_FORMAT.error("a file changed while it was being read")
}

pub(in crate::scan) fn is_worth_sampling(files: &[InputFile]) -> bool {
    files.len() > SAMPLE_FILES || files.iter().map(|file| file.stored.size).sum::<u64>() > SAMPLE_BYTES as u64
}

/// Adds to what one piece has become.
pub(in crate::scan) fn add_decoded(all: &mut Vec<Decoded>, more: Decoded) -> Result<()> {
    all.push(more);
    if all.iter().map(|own| own.bytes).sum::<usize>() > MOST_DECODED_BYTES { Err(surprise()) } else { Ok(()) }
}

pub(in crate::scan) struct Cut {
    pub bytes: Vec<u8>,
    pub is_first: bool,
    pub is_last: bool,
    _reserved: Buffer,
}

impl Cut {
    /// Its memory stays reserved meanwhile.
    pub fn decoded<T>(self, decode: impl FnOnce(&Self) -> T) -> T {
        decode(&self)
    }
}

/// `rows_end` gives the likely end of the last whole row in some bytes. If it errs, that piece fails to decode, and no
/// later one is used.
pub(in crate::scan) fn cut(
    (file, mut input): (&InputFile, impl Read),
    limits: &Limits,
    rows_end: impl Fn(&[u8]) -> Option<usize>,
    mut emit: impl FnMut(Cut) -> Result<()>,
) -> Result<()> {
    let (mut bytes, mut is_first) = (Vec::new(), true);
    loop {
        let _reserved = limits.reserve(4 * PIECE_BYTES)?;
        bytes.reserve(PIECE_BYTES.min(file.stored.size as usize + 1));
        let read = (&mut input).take(PIECE_BYTES as u64).read_to_end(&mut bytes);
        if read.map_err(|error| read_error(file.path(), error))? < PIECE_BYTES {
            return emit(Cut { bytes, is_first, is_last: true, _reserved });
        }
        let rest = bytes.split_off(rows_end(&bytes).filter(|end| *end > 0).ok_or_else(surprise)?);
        emit(Cut { bytes: std::mem::replace(&mut bytes, rest), is_first, is_last: false, _reserved })?;
        is_first = false;
    }
}
