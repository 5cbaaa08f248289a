//! What the CSV and JSON readers share.
//!
//! A column's type must hold its last value too. Where the statement can start over, a sample settles the types, and
//! the files are read once, in [`pieces`] that all threads decode and check. Anything that the sample did not foretell
//! is a surprise: the statement starts over, and reads every row for its types before it reads any for its values.

mod compression;
mod limits;
mod name;
mod numbers;
mod open;
pub(super) mod pieces;
mod scalars;
mod table;

use std::path::Path;

use tarn_common::{Error, SqlState};

pub use compression::{Compression, Compressor};
pub use limits::{Limits, OPEN_QUOTE};
pub use name::{FileKind, FileName};
pub(super) use numbers::Numbers;
pub use open::{encoding_named, open_bytes, open_text};
pub(super) use scalars::Scalars;
pub use table::{Guesses, TextTable};

pub const BATCH_ROWS: usize = 8192;
/// A batch of long or wide rows ends sooner.
pub(super) const BATCH_BYTES: usize = 4 << 20;
/// What a value takes in a column of texts, beside its own bytes.
pub(super) const CELL_BYTES: usize = 16;

pub(super) fn malformed(path: &Path, problem: impl std::fmt::Display) -> Error {
    in_file(path, SqlState::BAD_FILE_FORMAT.error(problem.to_string()))
}

pub(super) fn in_file(path: &Path, mut error: Error) -> Error {
    error.message = format!("could not read \"{}\": {error}", path.display());
    error
}
