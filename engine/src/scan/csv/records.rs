//! Splitting CSV into records. The `csv` crate cannot tell `""` from an empty field, passes over
//! blank lines, and takes a file that ends inside quotes for whole; each would lose data here.

use std::io::{self, BufRead};
use std::ops::Range;

#[derive(Default)]
pub(super) struct Record {
    text: String,
    /// Each field's place in `text`, and whether it was quoted.
    fields: Vec<(Range<usize>, bool)>,
    /// Where the record starts, from 1.
    pub line: usize,
}

impl Record {
    pub(super) fn len(&self) -> usize {
        self.fields.len()
    }

    /// How many fields have quotes, or more than blanks.
    pub(super) fn filled(&self) -> usize {
        self.fields
            .iter()
            .filter(|(range, is_quoted)| *is_quoted || !self.text[range.clone()].trim().is_empty())
            .count()
    }

    /// `None` for a field that is `null` without quotes.
    pub(super) fn values<'a>(&'a self, null: &'a str) -> impl Iterator<Item = Option<&'a str>> {
        self.fields
            .iter()
            .map(move |(range, is_quoted)| Some(&self.text[range.clone()]).filter(|text| *is_quoted || *text != null))
    }
}

pub(super) enum Fault {
    Io(io::Error),
    NotUtf8,
    EndsInQuotes,
}

/// The delimiter, the quote and the line's end are ASCII.
pub(super) struct Records<R> {
    pub input: R,
    pub delimiter: u8,
    pub quote: u8,
    pub line_end: u8,
    pub lines_read: usize,
    pub buffer: Vec<u8>,
}

impl<R: BufRead> Records<R> {
    /// False at the end of the file. A quote is special only at the start of a field.
    pub(super) fn read(&mut self, record: &mut Record) -> Result<bool, Fault> {
        record.text.clear();
        record.fields.clear();
        record.line = self.lines_read + 1;
        let (mut start, mut was_quoted, mut in_quotes) = (0, false, false);
        loop {
            self.buffer.clear();
            if self.input.read_until(self.line_end, &mut self.buffer).map_err(Fault::Io)? == 0 {
                return if in_quotes { Err(Fault::EndsInQuotes) } else { Ok(false) };
            }
            self.lines_read += 1;
            let mut rest = str::from_utf8(&self.buffer).map_err(|_| Fault::NotUtf8)?;
            loop {
                if !was_quoted && rest.as_bytes().first() == Some(&self.quote) {
                    (was_quoted, in_quotes, rest) = (true, true, &rest[1..]);
                }
                let Some(at) = memchr::memchr(if in_quotes { self.quote } else { self.delimiter }, rest.as_bytes())
                else {
                    break;
                };
                let is_doubled = in_quotes && rest.as_bytes().get(at + 1) == Some(&self.quote);
                record.text.push_str(&rest[..at + usize::from(is_doubled)]);
                rest = &rest[at + 1 + usize::from(is_doubled)..];
                if !in_quotes {
                    record.fields.push((
                        std::mem::replace(&mut start, record.text.len())..record.text.len(),
                        std::mem::take(&mut was_quoted),
                    ));
                }
                in_quotes = is_doubled;
            }
            record.text.push_str(if in_quotes { rest } else { rest.trim_end_matches(['\r', '\n']) });
            if !in_quotes {
                record.fields.push((start..record.text.len(), was_quoted));
                return Ok(true);
            }
        }
    }
}
