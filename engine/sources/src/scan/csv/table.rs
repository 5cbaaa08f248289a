//! One CSV file as a table: its columns' names, and its rows.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Chain, Cursor, Read};
use std::path::Path;

use tarn_common::{Error, Result};

use super::CsvOptions;
use super::header::has_header;
use super::layout::Sample;
use super::records::{Dialect, Record, Records, line_end};
use crate::scan::plain::{InputFile, read_error};
use crate::scan::text_files::{FileKind, FileName, Limits, malformed, open_text};

const SAMPLE_BYTES: u64 = 256 << 10;

type Input = Chain<Cursor<Vec<u8>>, BufReader<Box<dyn Read + Send>>>;

pub(super) struct CsvTable<'a> {
    path: &'a Path,
    options: &'a CsvOptions,
    records: Records<'a, Input>,
    /// As they are written. None at all, if the file is empty.
    pub names: Vec<Option<String>>,
    pub has_header: bool,
    pub dialect: Dialect,
    /// Without a header: the blank rows that come first, and the one after them.
    leading_blanks: usize,
    first_row: Option<Record>,
    /// `None` keeps those between other rows, and doubts those at the end.
    keeps_blank_rows: Option<bool>,
    has_windows_line_ends: bool,
}

pub(super) fn skip_lines(input: &mut impl BufRead, lines: usize, line_end: u8) -> std::io::Result<()> {
    for _ in 0..lines {
        if input.skip_until(line_end)? == 0 {
            break;
        }
    }
    Ok(())
}

/// The first bytes, and the input with them put back.
fn peek<R: BufRead>(mut input: R) -> std::io::Result<Chain<Cursor<Vec<u8>>, R>> {
    let mut head = Vec::new();
    (&mut input).take(SAMPLE_BYTES).read_to_end(&mut head)?;
    Ok(Cursor::new(head).chain(input))
}

/// A sample may end in the middle of a line.
fn whole_lines(head: &[u8], line_end: u8) -> &[u8] {
    let last = memchr::memrchr(line_end, head).filter(|_| head.len() as u64 == SAMPLE_BYTES);
    last.map_or(head, |last| &head[..=last])
}

impl<'a> CsvTable<'a> {
    pub(super) fn open(file: &'a InputFile, options: &'a CsvOptions, limits: &'a Limits) -> Result<Self> {
        let path = file.path();
        let failed = |error| read_error(path, error);
        let kind = FileName::of(path)?.kind;
        if let Some(other @ (FileKind::Json | FileKind::Parquet)) = kind {
            return Err(other.contradicted(path, "csv"));
        }
        let mut input = peek(open_text(file, options.encoding)?).map_err(failed)?;
        let line_end = if options.is_export { b'\n' } else { line_end(input.get_ref().0.get_ref(), options.quote()) };
        let skipped = options.skip_lines.unwrap_or_default();
        if skipped > 0 {
            let mut rest = open_text(file, options.encoding)?;
            skip_lines(&mut rest, skipped, line_end).map_err(failed)?;
            input = peek(rest).map_err(failed)?;
        }
        let head = whole_lines(input.get_ref().0.get_ref(), line_end);
        let is_named_tsv = kind == Some(FileKind::Tsv);
        let layout = Sample { path, head, line_end, is_named_tsv, options, limits }.layout()?;
        let has_windows_line_ends = memchr::memchr(b'\n', head).is_some_and(|at| head[..at].ends_with(b"\r"));
        skip_lines(&mut input, layout.lines_above, line_end).map_err(failed)?;
        let is_report = layout.lines_above > 0;
        let mut table = Self {
            path,
            options,
            records: Records::new(path, input, skipped.saturating_add(layout.lines_above), layout.dialect, limits),
            names: Vec::new(),
            has_header: false,
            dialect: layout.dialect,
            leading_blanks: 0,
            first_row: None,
            keeps_blank_rows: options.keeps_blank_rows.or((is_report || options.skips_bad_rows).then_some(false)),
            has_windows_line_ends,
        };
        table.read_names(layout.records.get(1..).unwrap_or_default())?;
        // In a file of one column, a blank line is how a NULL is written.
        if table.names.len() == 1 {
            table.keeps_blank_rows = options.keeps_blank_rows.or(Some(true));
        }
        Ok(table)
    }

    /// `rows` are some of those below the first line that is not blank.
    fn read_names(&mut self, rows: &[Record]) -> Result<()> {
        let header = self.options.header;
        let mut first = Record::default();
        let mut blanks_by_width = BTreeMap::<usize, usize>::new();
        let has_first = loop {
            if !self.records.read(&mut first)? {
                break false;
            }
            if !(first.is_blank() || header != Some(false) && first.filled() == 0) {
                break true;
            }
            *blanks_by_width.entry(first.len()).or_default() += 1;
        };
        let widest_blank = blanks_by_width.keys().next_back().copied().unwrap_or_default();
        let width = match header {
            _ if has_first => first.len(),
            Some(false) => widest_blank,
            None if widest_blank > 1 => {
                return Err(malformed(self.path, "all its rows are blank; set header to false"));
            }
            _ => 0,
        };
        self.has_header = match header {
            None if has_first => has_header(self.path, &first, rows)?,
            header => header.unwrap_or_default(),
        };
        let name = |column| Some(first.cell(column)).filter(|name| self.has_header && !name.is_empty());
        self.names = (0..width).map(|column| name(column).map(str::to_owned)).collect();
        if !self.has_header {
            self.leading_blanks = blanks_by_width.get(&width).copied().unwrap_or_default();
            self.first_row = has_first.then_some(first);
        }
        Ok(())
    }

    /// See [`Records::backslash_line`].
    pub(super) fn backslash_line(&self) -> Option<usize> {
        self.records.backslash_line
    }

    /// How many lines come before the rows. `None` if blank ones are among those.
    pub(super) fn lines_above_rows(&self) -> Option<usize> {
        (self.leading_blanks == 0).then(|| self.first_row.as_ref().map_or(self.records.lines_read, |row| row.line - 1))
    }

    /// Whether a blank row is a row of NULLs wherever it is.
    pub(super) fn keeps_all_blank_rows(&self) -> bool {
        self.keeps_blank_rows == Some(true)
    }

    /// Each has a field for each name. It stops when it has used up `bytes`.
    pub(super) fn each_row(&mut self, bytes: &mut usize, mut visit: impl FnMut(&Record) -> Result<()>) -> Result<()> {
        let width = self.names.len();
        let blank = Record::blank(width);
        // Blank rows wait for what follows them.
        let mut blanks = if self.keeps_blank_rows == Some(false) { 0 } else { self.leading_blanks };
        let mut first_blank_line = 1;
        let mut is_read = self.first_row.is_some();
        let mut record = self.first_row.take().unwrap_or_default();
        while std::mem::take(&mut is_read) || self.records.read(&mut record)? {
            if record.len() != width {
                if record.filled() > 0 && !self.options.skips_bad_rows {
                    return Err(self.uneven(&record));
                }
            } else if record.is_blank() {
                if blanks == 0 {
                    first_blank_line = record.line;
                }
                blanks += usize::from(self.keeps_blank_rows != Some(false));
            } else {
                self.check_quoting(&record)?;
                (0..std::mem::take(&mut blanks)).try_for_each(|_| visit(&blank))?;
                visit(&record)?;
            }
            *bytes = bytes.saturating_sub(record.bytes() + 1);
            if *bytes == 0 {
                return Ok(());
            }
        }
        match self.keeps_blank_rows {
            // A spreadsheet saves every row that was ever formatted. COPY never ends a line as one does.
            None if self.has_windows_line_ends => Ok(()),
            None if blanks > 0 => {
                let problem = format!(
                    "the blank rows from line {first_blank_line} on could be NULLs or padding; set keep_blank_rows to true or false"
                );
                Err(malformed(self.path, problem))
            }
            _ => (0..blanks).try_for_each(|_| visit(&blank)),
        }
    }

    /// Many writers of TSV never quote. Two of their plain quotes must not join the rows between them.
    fn check_quoting(&self, record: &Record) -> Result<()> {
        if record.width_by_line == Some(record.len()) && self.dialect.delimiter == b'\t' && self.options.quote.is_none()
        {
            let problem =
                format!("a quote on line {} could be text, or join it to the next line; set quote", record.line);
            return Err(
                malformed(self.path, problem).with_hint("quote => '' takes it as text, and quote => '\"' does not.")
            );
        }
        Ok(())
    }

    fn uneven(&self, record: &Record) -> Error {
        let width = self.names.len();
        let problem = format!("line {} has {} fields, and the first line has {width}", record.line, record.len());
        if width > 1 {
            return malformed(self.path, problem).with_hint(
                "If the file is whole, set delimiter, quote or skip. ignore_errors => true passes over such lines.",
            );
        }
        malformed(self.path, problem + "; set delimiter or skip").with_hint(
            "For one column with decimal commas, set delimiter => ';'. For a title above the table, set skip.",
        )
    }
}
