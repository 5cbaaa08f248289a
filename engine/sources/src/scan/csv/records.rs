//! Splitting CSV into records. The `csv` crate cannot tell `""` from an empty field, passes over
//! blank lines, and takes a file that ends inside quotes for whole; each would lose data here.

use std::io::{BufRead, Read};
use std::ops::Range;
use std::path::Path;

use memchr::{memchr, memchr_iter, memchr2};
use tarn_common::{Error, Result, SqlState};
use tarn_storage::Buffer;

use super::escapes::{escaped_field_length, unescaped};
use crate::scan::plain::read_error;
use crate::scan::text_files::{Limits, OPEN_QUOTE, in_file, malformed};

const MOST_FIELDS: usize = 10_000;
/// Shorter records are not worth counting against the engine's memory.
const UNCOUNTED_BYTES: usize = 1 << 20;
const QUOTING_HINT: &str =
    "If quotes are plain text in this file, set quote => ''. If a backslash escapes them, set escape => '\\'.";

/// All of its characters are ASCII.
#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// With a quote, `None` doubles it. Without one, an escape makes this `COPY`'s text format.
    pub escape: Option<u8>,
    pub line_end: u8,
    /// Whether blanks follow each delimiter, and are no part of the field.
    pub is_padded: bool,
}

#[derive(Default)]
pub(super) struct Record {
    text: String,
    /// Each field's place in `text`, and whether it was quoted.
    fields: Vec<(Range<usize>, bool)>,
    /// Where the next field starts.
    start: usize,
    /// Where the record starts, from 1.
    pub line: usize,
    /// If it takes several lines, which all have the same number of fields when quotes are ignored: that number.
    pub width_by_line: Option<usize>,
}

impl Record {
    pub(super) fn blank(width: usize) -> Self {
        Self { fields: vec![(0..0, false); width], ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.fields.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Whether it has nothing but delimiters.
    pub(super) fn is_blank(&self) -> bool {
        self.fields.iter().all(|(range, is_quoted)| range.is_empty() && !is_quoted)
    }

    /// How many fields have quotes, or more than blanks.
    pub(super) fn filled(&self) -> usize {
        self.fields
            .iter()
            .filter(|(range, is_quoted)| *is_quoted || !self.text[range.clone()].trim().is_empty())
            .count()
    }

    /// Trimmed, and empty past the last.
    pub(super) fn cell(&self, column: usize) -> &str {
        self.fields.get(column).map_or("", |(range, _)| self.text[range.clone()].trim())
    }

    /// `None` for a field that is `null` without quotes.
    #[inline]
    pub(super) fn value(&self, field: usize, null: &str) -> Option<&str> {
        let (range, is_quoted) = &self.fields[field];
        Some(&self.text[range.clone()]).filter(|text| *is_quoted || *text != null)
    }

    /// Ends a field with `text`.
    fn push(&mut self, text: &str, is_quoted: bool) {
        self.text.push_str(text);
        self.fields.push((self.start..self.text.len(), is_quoted));
        self.start = self.text.len();
    }

    /// Starts the record with each field that a delimiter ends in `plain`, which has no quote. Gives their length.
    fn start_with(&mut self, plain: &str, delimiter: u8) -> usize {
        let (blocks, tail) = plain.as_bytes().as_chunks::<64>();
        let mut last = [!delimiter; 64];
        last[..tail.len()].copy_from_slice(tail);
        let mut start = 0;
        for (block, offset) in blocks.iter().chain([&last]).zip((0..).step_by(64)) {
            let mut found = places_of(delimiter, block);
            while found != 0 {
                let end = offset + found.trailing_zeros() as usize;
                self.fields.push((start..end, false));
                start = end + 1;
                found &= found - 1;
            }
            if self.fields.len() > MOST_FIELDS {
                break;
            }
        }
        self.text.push_str(&plain[..start]);
        self.start = start;
        start
    }
}

pub(super) struct Records<'a, R> {
    path: &'a Path,
    input: R,
    dialect: Dialect,
    limits: &'a Limits,
    pub lines_read: usize,
    line: Vec<u8>,
    /// Of the record so far, as written.
    bytes_read: usize,
    /// With the length of record that it is enough for.
    reserved: Option<(Buffer, usize)>,
    /// The first line on which a backslash could be escaping a quote, though the dialect has it that none does.
    pub backslash_line: Option<usize>,
}

/// A bit for each byte of `block`. Fields are so short that a call of `memchr` for each would cost more.
#[inline]
fn places_of(byte: u8, block: &[u8; 64]) -> u64 {
    // The product has the lowest bit of each of eight bytes in its top byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let flags = block.map(|own| u8::from(own == byte));
    let words = flags.as_chunks::<8>().0.iter().map(|word| u64::from_le_bytes(*word).wrapping_mul(GATHER) >> 56);
    words.enumerate().fold(0, |all, (at, bits)| all | bits << (8 * at))
}

/// As `BufRead::read_until`, whose search is several times slower.
fn read_until(mut input: impl BufRead, end: u8, line: &mut Vec<u8>) -> std::io::Result<usize> {
    let before = line.len();
    loop {
        let ready = input.fill_buf()?;
        let found = memchr(end, ready);
        let length = found.map_or(ready.len(), |at| at + 1);
        line.extend_from_slice(&ready[..length]);
        input.consume(length);
        if found.is_some() || length == 0 {
            return Ok(line.len() - before);
        }
    }
}

fn ends_in_escape(text: &[u8]) -> bool {
    text.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1
}

fn without_line_end(text: &str) -> &str {
    text.trim_end_matches(['\r', '\n'])
}

/// A carriage return if one alone ends the first line, and otherwise a line feed.
pub fn line_end(head: &[u8], quote: Option<u8>) -> u8 {
    if memchr(b'\n', head).is_none() {
        return if head.contains(&b'\r') { b'\r' } else { b'\n' };
    }
    let mut is_quoted = false;
    let first = head.iter().position(|byte| {
        is_quoted ^= Some(*byte) == quote;
        !is_quoted && matches!(byte, b'\r' | b'\n')
    });
    let after = first.and_then(|first| head[first..].iter().find(|byte| **byte != b'\r'));
    if after.is_some_and(|byte| *byte != b'\n') { b'\r' } else { b'\n' }
}

impl<'a, R: BufRead> Records<'a, R> {
    /// `input` starts after `lines_read` lines of the file.
    pub(super) fn new(path: &'a Path, input: R, lines_read: usize, dialect: Dialect, limits: &'a Limits) -> Self {
        let line = Vec::new();
        Self { path, input, dialect, limits, lines_read, line, bytes_read: 0, reserved: None, backslash_line: None }
    }

    /// False at the end of the file.
    pub(super) fn read(&mut self, record: &mut Record) -> Result<bool> {
        record.text.clear();
        record.fields.clear();
        record.start = 0;
        record.line = self.lines_read + 1;
        record.width_by_line = None;
        self.line.clear();
        self.bytes_read = 0;
        if !self.read_line(record.line)? {
            return Ok(false);
        }
        if self.dialect.quote.is_none() && self.dialect.escape.is_some() {
            self.split_escaped(record)?;
        } else if !self.split(record, false)? {
            self.read_other_lines(record)?;
        }
        if record.len() > MOST_FIELDS {
            let problem = format!("line {} has more than {MOST_FIELDS} fields", record.line);
            return Err(in_file(self.path, SqlState::TOO_MANY_COLUMNS.error(problem)));
        }
        Ok(true)
    }

    /// Adds a line to `self.line`, for the record that starts on `first_line`.
    fn read_line(&mut self, first_line: usize) -> Result<bool> {
        self.limits.interrupt.check()?;
        let room = self.limits.longest_row + 1 - self.bytes_read;
        let read = read_until((&mut self.input).take(room as u64), self.dialect.line_end, &mut self.line);
        let length = read.map_err(|error| read_error(self.path, error))?;
        self.bytes_read += length;
        if self.bytes_read > self.limits.longest_row {
            let cause = if self.lines_read >= first_line { OPEN_QUOTE } else { "the file may have no line ends" };
            return Err(in_file(self.path, self.limits.row_too_long(first_line, cause)));
        }
        if self.bytes_read > self.reserved.as_ref().map_or(UNCOUNTED_BYTES, |(_, enough_for)| *enough_for) {
            // The line and the record each hold it, and neither shrinks.
            let enough_for = self.bytes_read + UNCOUNTED_BYTES;
            self.reserved = None;
            self.reserved = Some((self.limits.reserve(2 * enough_for)?, enough_for));
        }
        self.lines_read += usize::from(length > 0);
        Ok(length > 0)
    }

    fn not_utf8(&self) -> Error {
        malformed(self.path, format!("line {} is not UTF-8", self.lines_read))
            .with_hint("Name its encoding, as in encoding => 'windows-1252'.")
    }

    /// For a record whose first line ends inside quotes.
    fn read_other_lines(&mut self, record: &mut Record) -> Result<()> {
        let delimiter = self.dialect.delimiter;
        let width = |line: &[u8]| memchr_iter(delimiter, line).count() + 1;
        record.width_by_line = Some(width(&self.line));
        loop {
            self.line.clear();
            if !self.read_line(record.line)? {
                let problem = format!("it ends inside a quoted value that starts on line {}", record.line);
                return Err(malformed(self.path, problem).with_hint(format!("It may be cut off. {QUOTING_HINT}")));
            }
            record.width_by_line = record.width_by_line.filter(|first| *first == width(&self.line));
            if self.split(record, true)? {
                return Ok(());
            }
        }
    }

    /// Adds the line's fields, and says whether it ends the record. A quote is special only at the start of a field.
    fn split(&mut self, record: &mut Record, mut is_quoted: bool) -> Result<bool> {
        let Dialect { delimiter, is_padded, .. } = self.dialect;
        let mut rest = str::from_utf8(&self.line).map_err(|_| self.not_utf8())?;
        if !is_quoted && !is_padded {
            let quote = self.dialect.quote.and_then(|quote| memchr(quote, rest.as_bytes()));
            rest = &rest[record.start_with(&rest[..quote.unwrap_or(rest.len())], delimiter)..];
        }
        while record.len() <= MOST_FIELDS {
            if is_padded && !is_quoted {
                rest = rest.trim_start_matches(' ');
            }
            let Some(quote) = self.dialect.quote.filter(|quote| is_quoted || rest.as_bytes().first() == Some(quote))
            else {
                let Some(at) = memchr(delimiter, rest.as_bytes()) else {
                    record.push(without_line_end(rest), false);
                    break;
                };
                record.push(&rest[..at], false);
                rest = &rest[at + 1..];
                continue;
            };
            if !is_quoted {
                is_quoted = true;
                rest = &rest[1..];
            }
            let escape = self.dialect.escape.unwrap_or(quote);
            let bytes = rest.as_bytes();
            let Some(at) = memchr2(quote, escape, bytes) else {
                record.text.push_str(rest);
                return Ok(false);
            };
            if self.dialect.escape.is_none() && ends_in_escape(&bytes[..at]) {
                self.backslash_line.get_or_insert(self.lines_read);
            }
            if bytes[at] == escape && bytes.get(at + 1).is_some_and(|next| [quote, escape].contains(next)) {
                record.text.push_str(&rest[..at]);
                record.text.push(bytes[at + 1].into());
                rest = &rest[at + 2..];
            } else if bytes[at] != quote {
                record.text.push_str(&rest[..=at]);
                rest = &rest[at + 1..];
            } else {
                record.push(&rest[..at], true);
                is_quoted = false;
                rest = rest[at + 1..].trim_start_matches(|c| c == ' ' && delimiter != b' ');
                match rest.strip_prefix(char::from(delimiter)) {
                    Some(after) => rest = after,
                    None if without_line_end(rest).is_empty() => break,
                    None => return Err(self.text_after_quote(record)),
                }
            }
        }
        Ok(true)
    }

    fn text_after_quote(&self, record: &Record) -> Error {
        let mut problem = format!("line {} has text after a closing quote", self.lines_read);
        if record.line < self.lines_read {
            problem += &format!("; {OPEN_QUOTE} on line {}", record.line);
        }
        malformed(self.path, problem + "; set quote or escape").with_hint(QUOTING_HINT)
    }

    fn split_escaped(&mut self, record: &mut Record) -> Result<()> {
        while self.line.strip_suffix(b"\n").is_some_and(ends_in_escape) && self.read_line(record.line)? {}
        let line = str::from_utf8(&self.line).map_err(|_| self.not_utf8())?;
        let line = line.strip_suffix(char::from(self.dialect.line_end)).unwrap_or(line);
        let mut rest = line.strip_suffix('\r').unwrap_or(line);
        while record.len() <= MOST_FIELDS {
            let (length, has_escapes) = escaped_field_length(rest, self.dialect.delimiter);
            let text = &rest[..length];
            if has_escapes && text != "\\N" {
                let placed = |error| malformed(self.path, format!("line {}: {error}", self.lines_read));
                record.push(&unescaped(text.as_bytes()).map_err(placed)?, true);
            } else {
                record.push(text, false);
            }
            let Some(after) = rest.get(length + 1..) else { break };
            rest = after;
        }
        Ok(())
    }
}
