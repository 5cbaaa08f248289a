//! The formats of `COPY`. On the way in, [`chunks`] cuts the bytes between rows, [`fields`] splits a row,
//! and [`decode`] gives the fields their types, on all threads. [`encode`] is the way out.
//! [`files`] and [`export`] read and write the files of the server or of a bucket.

mod chunks;
mod decode;
mod encode;
mod export;
mod fields;
mod files;
mod options;
mod parquet;

pub use decode::{Decoder, Input, LoadedColumn, Skipped};
pub use encode::lines;
pub use export::Export;
pub use files::file_rows;
pub use options::{Format, Options};

/// How the binary format starts: its signature, its flags, and the length of an extension.
const BINARY_HEADER: &[u8; 19] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_TRAILER: &[u8; 2] = b"\xff\xff";

/// What the protocol tells a client of a `COPY`'s data.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct CopyLayout {
    pub columns: usize,
    pub is_binary: bool,
}
