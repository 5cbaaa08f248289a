//! `read_csv`. A column gets the narrowest type that loses nothing of any of its values.

use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};

use arrow::array::{ArrayRef, StringViewBuilder};
use csv::StringRecord;

use super::plain::{check_distinct, read_error};
use super::text_files::{BATCH_ROWS, TextFiles, malformed, open};
use crate::interrupt::Interrupt;
use crate::postgres::datetime::{Zone, parse};
use crate::postgres::numeric::{MAX_DIGITS, Written};
use crate::postgres::{Numeric, input};
use crate::{Result, SqlType};

/// A last line that we add. If a quoted field swallows it, the file ends inside the quotes.
const END_MARK: &str = "\0end";

#[derive(Clone, Debug)]
pub(crate) struct CsvOptions {
    pub header: bool,
    /// `None` takes the commonest of comma, semicolon, tab and bar in the first line.
    pub delimiter: Option<u8>,
    pub quote: u8,
    pub null: String,
    pub skip_lines: usize,
    pub all_text: bool,
}

impl Default for CsvOptions {
    fn default() -> Self {
        Self { header: true, delimiter: None, quote: b'"', null: String::new(), skip_lines: 0, all_text: false }
    }
}

#[derive(Debug)]
pub(super) struct CsvFiles {
    paths: Vec<PathBuf>,
    options: CsvOptions,
    zone: Zone,
    columns: Vec<(String, SqlType)>,
}

impl CsvOptions {
    fn sniff_delimiter(&self, start: &[u8]) -> u8 {
        let mut quoted = false;
        let unquoted = start.trim_ascii_start().iter().filter(|byte| {
            quoted ^= **byte == self.quote;
            !quoted
        });
        let first_line: Vec<_> = unquoted.take_while(|byte| !matches!(byte, b'\n' | b'\r')).collect();
        // Of equal counts the last wins.
        b"|\t;,"
            .iter()
            .copied()
            .max_by_key(|candidate| first_line.iter().filter(|byte| **byte == candidate).count())
            .unwrap_or(b',')
    }

    /// Visits each row of the file, and gives its column names.
    fn each_row(&self, path: &Path, mut visit: impl FnMut(&StringRecord) -> Result<()>) -> Result<Vec<String>> {
        let (mut file, failed) = (open(path)?, |error| read_error(path, error));
        for _ in 0..self.skip_lines {
            if file.skip_until(b'\n').map_err(failed)? == 0 {
                break;
            }
        }
        let delimiter = self
            .delimiter
            .map_or_else(|| file.fill_buf().map(|start| self.sniff_delimiter(start)), Ok)
            .map_err(failed)?;
        let text = file.chain(&b"\n"[..]).chain(END_MARK.as_bytes());
        let mut reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(delimiter)
            .quote(self.quote)
            .from_reader(text);
        let (mut record, mut names) = (StringRecord::new(), Vec::new());
        loop {
            let line = reader.position().line() + self.skip_lines as u64;
            reader.read_record(&mut record).map_err(|error| match error.kind() {
                csv::ErrorKind::Utf8 { .. } => {
                    malformed(path, format!("line {line} is not UTF-8")).with_hint("Save the file as UTF-8.")
                }
                _ => malformed(path, error),
            })?;
            if record.as_slice() == END_MARK {
                return if names.is_empty() { Err(malformed(path, "it is empty")) } else { Ok(names) };
            }
            if record.is_empty() || record.as_slice().ends_with(END_MARK) {
                return Err(malformed(path, format!("it ends inside a quoted value that starts on line {line}")));
            }
            if names.is_empty() {
                let name = |(text, position): (&str, usize)| {
                    if self.header && !text.trim().is_empty() {
                        text.trim().into()
                    } else {
                        format!("column{position}")
                    }
                };
                names = record.iter().zip(1..).map(name).collect();
                if self.header {
                    continue;
                }
            }
            if record.len() != names.len() {
                let problem =
                    format!("line {line} has {} fields, and the first line has {}", record.len(), names.len());
                return Err(malformed(path, problem).with_hint("If the file is whole, set delimiter, quote or skip."));
            }
            visit(&record)?;
        }
    }
}

impl CsvFiles {
    pub(super) fn infer(paths: Vec<PathBuf>, options: CsvOptions, zone: Zone, interrupt: &Interrupt) -> Result<Self> {
        let (mut evidence, mut names) = (Vec::<Evidence>::new(), None);
        for path in &paths {
            let own_names = options.each_row(path, |record| {
                evidence.resize_with(evidence.len().max(record.len()), Evidence::default);
                evidence
                    .iter_mut()
                    .zip(record)
                    .filter(|(_, text)| *text != options.null)
                    .for_each(|(column, text)| column.observe(text));
                interrupt.check()
            })?;
            check_distinct(path, own_names.iter())?;
            if *names.get_or_insert_with(|| own_names.clone()) != own_names {
                return Err(malformed(path, format!("its columns differ from those of \"{}\"", paths[0].display())));
            }
        }
        let types =
            evidence.iter().filter(|_| !options.all_text).map(Evidence::settle).chain(std::iter::repeat(SqlType::Text));
        Ok(Self { columns: names.unwrap_or_default().into_iter().zip(types).collect(), paths, options, zone })
    }
}

impl TextFiles for CsvFiles {
    fn columns(&self) -> &[(String, SqlType)] {
        &self.columns
    }

    fn read(&self, emit: &mut dyn FnMut(Vec<ArrayRef>) -> Result<()>) -> Result<()> {
        let (mut builders, mut rows): (Vec<_>, _) =
            (self.columns.iter().map(|_| StringViewBuilder::new()).collect(), 0);
        let mut flush = |builders: &mut [StringViewBuilder]| {
            let columns = builders
                .iter_mut()
                .zip(&self.columns)
                .map(|(texts, (_, ty))| input::parse(&texts.finish(), ty, self.zone));
            emit(columns.collect::<Result<_>>()?)
        };
        for path in &self.paths {
            self.options.each_row(path, |record| {
                if record.len() != builders.len() {
                    return Err(malformed(path, "it changed while it was being read"));
                }
                builders
                    .iter_mut()
                    .zip(record)
                    .for_each(|(texts, text)| texts.append_option((text != self.options.null).then_some(text)));
                rows += 1;
                if rows % BATCH_ROWS == 0 { flush(&mut builders) } else { Ok(()) }
            })?;
        }
        flush(&mut builders)
    }
}

/// What a column's values have shown of its type.
#[derive(Default)]
struct Evidence {
    ty: Option<SqlType>,
    integer_digits: u8,
    scale: u8,
    /// Some value has more digits than a double keeps.
    is_long: bool,
    /// Some value is NaN, infinite or beyond 38 digits.
    needs_float: bool,
}

impl Evidence {
    fn observe(&mut self, text: &str) {
        use SqlType::*;
        if self.ty == Some(Text) {
            return;
        }
        let seen = self.classify(text.trim());
        self.ty = Some(match (self.ty.take().unwrap_or(seen.clone()), seen) {
            (earlier, seen) if earlier == seen => seen,
            (Int8, Float8) | (Float8, Int8) => Float8,
            (Date, Timestamp) | (Timestamp, Date) => Timestamp,
            _ => Text,
        });
    }

    fn classify(&mut self, text: &str) -> SqlType {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        // A leading zero or plus makes a code or a phone number, which a number would not keep.
        let is_code = matches!(unsigned.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
        if let Some(number) = Written::parse(text).filter(|_| !is_code) {
            let exact = number.own_type();
            self.integer_digits = self.integer_digits.max(exact.map_or(0, Numeric::integer_digits));
            self.scale = self.scale.max(exact.map_or(0, |exact| exact.scale));
            self.needs_float |= exact.is_none();
            self.is_long |= !number.fits_double();
            return match text.parse::<i64>() {
                Ok(_) => SqlType::Int8,
                Err(_) if exact.is_some() || text.parse::<f64>().is_ok_and(f64::is_normal) => SqlType::Float8,
                Err(_) => SqlType::Text,
            };
        }
        if ["NaN", "Infinity", "inf"].contains(&unsigned) {
            self.needs_float = true;
            return SqlType::Float8;
        }
        match text.as_bytes() {
            _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => SqlType::Bool,
            [_, _, _, _, b'-', _, _, b'-', _, _] if parse::date(text).is_ok() => SqlType::Date,
            [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', time @ ..]
                if parse::timestamptz(text, Zone::UTC).is_ok() =>
            {
                let is_zoned = time.iter().any(|byte| !b"0123456789:. AaPpMm".contains(byte));
                if is_zoned { SqlType::Timestamptz } else { SqlType::Timestamp }
            }
            _ => SqlType::Text,
        }
    }

    fn settle(&self) -> SqlType {
        match &self.ty {
            Some(SqlType::Float8)
                if self.is_long && !self.needs_float && self.integer_digits + self.scale <= MAX_DIGITS =>
            {
                SqlType::Numeric(Numeric { precision: MAX_DIGITS, scale: self.scale, padded: false })
            }
            Some(SqlType::Float8) if self.is_long => SqlType::Text,
            ty => ty.clone().unwrap_or(SqlType::Text),
        }
    }
}
