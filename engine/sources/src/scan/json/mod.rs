//! `read_json`: objects one after another, or arrays of them. Objects become structs, arrays
//! become arrays, and a field whose values disagree becomes their JSON text.
//!
//! [`rows`] streams a file's objects, [`tape`] parses one, [`shape`] settles their type, and [`columns`] collects
//! their values. A number is never parsed before its type is known, so none is rounded.

mod columns;
mod quick;
mod rows;
mod shape;
mod tape;

use std::io::BufRead;
use std::ops::ControlFlow;
use std::sync::Arc;

use memchr::{memmem, memrchr};
use tarn_common::Result;
use tarn_common::error::unsupported;
use tarn_types::SqlType;

pub use rows::{Brackets, UNCLOSED_OBJECT, filler_length, row_length};

use super::plain::{InputFile, read_error};
use super::text_files::pieces::{
    Cut, Decoded, Piece, SAMPLE_BYTES, SAMPLE_FILES, TextFormat, add_decoded, cut, is_worth_sampling, surprise,
};
use super::text_files::{Limits, malformed, open_text};
use columns::Batch;
use rows::{each_row, each_row_of};
use shape::{MOST_FIELDS, RowShape};

struct JsonFiles {
    columns: Vec<(String, SqlType)>,
    /// If the columns come from one.
    sample: Option<RowShape>,
    limits: Limits,
}

/// Of the rows in the first `bytes`.
fn shape_of(files: &[InputFile], mut bytes: usize, limits: &Limits) -> Result<RowShape> {
    let mut shape = RowShape::default();
    for file in files {
        each_row(file, limits, |row| {
            bytes = bytes.saturating_sub(row.raw().len());
            shape.observe(row).map(|()| if bytes == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
    }
    Ok(shape)
}

pub(super) fn open(
    files: &[InputFile],
    unites: Option<bool>,
    limits: &Limits,
    may_guess: bool,
) -> Result<Arc<dyn TextFormat>> {
    if unites == Some(false) {
        return Err(unsupported("union_by_name => false for JSON, whose fields are always matched by name,"));
    }
    let read = |columns, sample| Ok(Arc::new(JsonFiles { columns, sample, limits: limits.without_interrupt() }) as _);
    if may_guess && is_worth_sampling(files) {
        let sample = shape_of(&files[..files.len().min(SAMPLE_FILES)], SAMPLE_BYTES, limits)?;
        if let Some(SqlType::Struct(columns)) = sample.clone().settle() {
            return read(columns, Some(sample));
        }
    }
    let path = files[0].path();
    match shape_of(files, usize::MAX, limits)?.settle() {
        Some(SqlType::Struct(columns)) => read(columns, None),
        Some(_) => Err(malformed(path, format!("its rows must have between 1 and {MOST_FIELDS} fields in all"))),
        None => Err(malformed(path, "it has no rows")),
    }
}

/// What each row likely starts with, to judge by a file's `start`: its own line with the first row's indent, or in an
/// array on one line, the first row's first key.
fn row_mark(start: &[u8]) -> Vec<u8> {
    let (filler, rest) = start.split_at(filler_length(start));
    let first_key = &rest[..rest.iter().position(|byte| *byte == b':').unwrap_or(rest.len())];
    match memrchr(b'\n', filler) {
        Some(line) if !filler[line..].contains(&b'[') => [&filler[line..], b"{"].concat(),
        _ if filler.contains(&b'[') => first_key.to_vec(),
        _ => b"\n{".to_vec(),
    }
}

impl JsonFiles {
    /// `between_rows` is how the brackets stand anywhere but at the file's ends.
    fn decode(&self, piece: &Cut, between_rows: Brackets, wanted: &[usize]) -> Result<Vec<Decoded>> {
        let standing = |is_at_an_end| if is_at_an_end { Brackets::default() } else { between_rows };
        let mut batch = Batch::new(&self.columns, wanted, &self.limits);
        let (mut brackets, mut all, mut watched) = (standing(piece.is_first), Vec::new(), None);
        each_row_of(&piece.bytes, &mut brackets, &self.limits, |row| {
            if batch.push(row)? {
                watched.get_or_insert_with(|| self.sample.clone().unwrap_or_default()).observe(row)?;
            }
            if batch.is_full() { add_decoded(&mut all, batch.finish()?) } else { Ok(()) }
        })?;
        let holds = |shape: RowShape| matches!(shape.settle(), Some(SqlType::Struct(own)) if own == self.columns);
        if brackets != standing(piece.is_last) || !watched.is_none_or(holds) {
            return Err(surprise());
        }
        add_decoded(&mut all, batch.finish()?).map(|()| all)
    }
}

impl TextFormat for JsonFiles {
    fn columns(&self) -> &[(String, SqlType)] {
        &self.columns
    }

    fn is_guessed(&self) -> bool {
        self.sample.is_some()
    }

    fn read(
        self: Arc<Self>,
        (_, file): (usize, &InputFile),
        wanted: &Arc<[usize]>,
        emit: &mut dyn FnMut(Piece) -> Result<()>,
    ) -> Result<()> {
        if self.sample.is_none() {
            let mut batch = Batch::new(&self.columns, wanted, &self.limits);
            each_row(file, &self.limits, |row| {
                batch.push(row)?;
                if batch.is_full() {
                    batch.finish()?.hand_over(&self.limits, emit)?;
                }
                Ok(ControlFlow::Continue(()))
            })?;
            return batch.finish()?.hand_over(&self.limits, emit);
        }
        let mut input = open_text(file, None)?;
        let start = input.fill_buf().map_err(|error| read_error(file.path(), error))?;
        let (mark, mut between_rows) = (row_mark(start), Brackets::default());
        between_rows.pass(&start[..filler_length(start)])?;
        cut(
            (file, input),
            &self.limits,
            |bytes| memmem::rfind(bytes, &mark),
            |piece| {
                let (files, wanted) = (self.clone(), wanted.clone());
                emit(Box::new(move || piece.decoded(|piece| files.decode(piece, between_rows, &wanted))))
            },
        )
    }
}
