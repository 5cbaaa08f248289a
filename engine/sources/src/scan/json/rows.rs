//! Cutting a stream of JSON into its outermost objects, so that an array is never held whole. `COPY` does the same.

use std::io::Read;
use std::ops::ControlFlow;

use memchr::{memchr_iter, memchr3};
use tarn_common::error::fail;
use tarn_common::{Error, Result, SqlState};

use super::tape::{Tape, Value};
use crate::scan::plain::{InputFile, read_error};
use crate::scan::text_files::pieces::surprise;
use crate::scan::text_files::{Limits, in_file, malformed, open_text};

const READ_BYTES: usize = 256 << 10;
/// The likeliest causes of a row that does not end.
pub const UNCLOSED_OBJECT: &str = "a brace may be left open, or one object may wrap all the rows";

/// Of the brackets, commas and blanks that stand between rows.
pub fn filler_length(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r' | b',' | b'[' | b']')).count()
}

/// Of the row that `bytes` starts with, if it has all of it. A broken row ends early, so that it takes no others along.
pub fn row_length(bytes: &[u8]) -> Option<usize> {
    if *bytes.first()? != b'{' {
        return memchr3(b'\n', b',', b']', &bytes[1..]).map(|length| length + 1);
    }
    let mut at = 1;
    let mut objects = 1_usize;
    let mut arrays = 0_usize;
    let mut previous = b'{';
    while objects > 0 {
        let byte = *bytes.get(at)?;
        at += 1;
        match byte {
            b'"' => loop {
                at += memchr3(b'"', b'\\', b'\n', bytes.get(at..)?)? + 1;
                match bytes[at - 1] {
                    b'"' => break,
                    b'\\' => at += 1,
                    _ => return Some(at),
                }
            },
            b'{' => {
                let is_value = previous == b':' || arrays > 0 && matches!(previous, b'[' | b',');
                if !is_value && bytes[at - 2] == b'\n' {
                    return Some(at - 1);
                }
                objects += 1;
            }
            b'}' => objects -= 1,
            b'[' => arrays += 1,
            b']' => arrays = arrays.saturating_sub(1),
            ..=b' ' => continue,
            _ => {}
        }
        previous = byte;
    }
    Some(at)
}

/// Whether the rows so far are inside an array, whose end shows that the file is whole.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Brackets {
    is_open: bool,
}

impl Brackets {
    pub fn pass(&mut self, filler: &[u8]) -> Result<()> {
        for byte in filler {
            match (byte, self.is_open) {
                (b'[', true) => fail!(BAD_FILE_FORMAT, "each row must be a JSON object"),
                (b']', false) => fail!(BAD_FILE_FORMAT, "a \"]\" closes no array"),
                (b'[' | b']', _) => self.is_open = !self.is_open,
                _ => {}
            }
        }
        Ok(())
    }

    pub fn finish(&self) -> Result<()> {
        if self.is_open {
            fail!(BAD_FILE_FORMAT, "the data is cut off: its array has no end");
        }
        Ok(())
    }
}

/// Of a piece that has only whole rows. Its errors name no place.
pub(super) fn each_row_of(
    mut bytes: &[u8],
    brackets: &mut Brackets,
    limits: &Limits,
    mut visit: impl FnMut(Value) -> Result<()>,
) -> Result<()> {
    let mut tape = Tape::new(limits);
    loop {
        let (filler, rest) = bytes.split_at(filler_length(bytes));
        brackets.pass(filler)?;
        let row = match tape.parse_quickly(rest) {
            Some(row) => row,
            None if rest.is_empty() => return Ok(()),
            None => {
                let row =
                    row_length(rest).filter(|_| rest[0] == b'{').and_then(|end| str::from_utf8(&rest[..end]).ok());
                tape.parse(row.ok_or_else(surprise)?)?
            }
        };
        bytes = &rest[row.raw().len()..];
        visit(row)?;
    }
}

pub(super) fn each_row(
    file: &InputFile,
    limits: &Limits,
    mut visit: impl FnMut(Value) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let (path, mut input) = (file.path(), open_text(file, None)?);
    let mut buffer = Vec::new();
    let mut brackets = Brackets::default();
    let mut tape = Tape::new(limits);
    let mut lines_passed = 0;
    let mut rows_passed = 0_u64;
    loop {
        // What is left is the start of a row. Reading as much again keeps the search for its end linear.
        let wanted = buffer.len().min(limits.longest_row - buffer.len()).max(READ_BYTES);
        let _reserved = limits.reserve(2 * (buffer.len() + wanted))?;
        buffer.reserve_exact(wanted);
        let read =
            (&mut input).take(wanted as u64).read_to_end(&mut buffer).map_err(|error| read_error(path, error))?;
        let is_last = read < wanted;
        let line_at = |at: usize| lines_passed + memchr_iter(b'\n', &buffer[..at]).count() + 1;
        let mut at = 0;
        loop {
            limits.interrupt.check()?;
            let filler = &buffer[at..at + filler_length(&buffer[at..])];
            at += filler.len();
            let placed = |mut error: Error| {
                if error.is_about_data() {
                    error.state = SqlState::BAD_FILE_FORMAT;
                }
                error.message = format!("row {}, at line {}: {error}", rows_passed + 1, line_at(at));
                in_file(path, error)
            };
            brackets.pass(filler).map_err(placed)?;
            let rest = &buffer[at..];
            if rest.first().is_some_and(|first| *first != b'{') {
                let found = String::from_utf8_lossy(&rest[..row_length(rest).unwrap_or(rest.len()).min(40)]);
                let problem = format!("each row must be a JSON object, and not {:?}", found.trim_end());
                return Err(placed(SqlState::BAD_FILE_FORMAT.error(problem)));
            }
            let row = match tape.parse_quickly(rest) {
                Some(row) => row,
                None => {
                    let length = row_length(rest);
                    if length.unwrap_or(rest.len()) > limits.longest_row {
                        return Err(in_file(path, limits.row_too_long(line_at(at), UNCLOSED_OBJECT)));
                    }
                    let Some(length) = length else { break };
                    let not_utf8 =
                        |_| SqlState::BAD_FILE_FORMAT.error("it is not UTF-8").with_hint("Save the file as UTF-8.");
                    tape.parse(str::from_utf8(&rest[..length]).map_err(not_utf8).map_err(placed)?).map_err(placed)?
                }
            };
            if visit(row).map_err(placed)?.is_break() {
                return Ok(());
            }
            at += row.raw().len();
            rows_passed += 1;
        }
        let line = line_at(at);
        if is_last && at < buffer.len() {
            return Err(malformed(path, format!("it is cut off, in the row that starts on line {line}")));
        } else if is_last {
            return brackets.finish().map_err(|error| in_file(path, error));
        }
        lines_passed = line - 1;
        buffer.drain(..at);
    }
}
