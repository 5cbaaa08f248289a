//! `read_csv`. A column gets the narrowest type that loses nothing of any of its values.

use std::io::BufRead;
use std::path::{Path, PathBuf};

use arrow::array::{ArrayRef, StringViewBuilder};

use super::csv_records::{Fault, Record, Records};
use super::plain::{check_distinct, read_error};
use super::text_files::{BATCH_ROWS, TextFiles, malformed, open};
use crate::interrupt::Interrupt;
use crate::postgres::datetime::{Zone, parse};
use crate::postgres::numeric::{MAX_DIGITS, Written};
use crate::postgres::{Numeric, input};
use crate::{Result, SqlType};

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
    fn each_row(&self, path: &Path, mut visit: impl FnMut(&Record) -> Result<()>) -> Result<Vec<String>> {
        let (mut input, failed) = (open(path)?, |error| read_error(path, error));
        let start = input.fill_buf().map_err(failed)?;
        let line_end = if start.contains(&b'\r') && !start.contains(&b'\n') { b'\r' } else { b'\n' };
        let mut lines_read = 0;
        while lines_read < self.skip_lines && input.skip_until(line_end).map_err(failed)? > 0 {
            lines_read += 1;
        }
        let delimiter = self.delimiter.unwrap_or(self.sniff_delimiter(input.fill_buf().map_err(failed)?));
        let mut records = Records { input, delimiter, quote: self.quote, line_end, lines_read, buffer: Vec::new() };
        let (mut record, mut names) = (Record::default(), Vec::new());
        loop {
            let is_more = records.read(&mut record).map_err(|fault| match fault {
                Fault::Io(error) => failed(error),
                Fault::NotUtf8 => malformed(path, format!("line {} is not UTF-8", records.lines_read))
                    .with_hint("Save the file as UTF-8."),
                Fault::EndsInQuotes => {
                    malformed(path, format!("it ends inside a quoted value that starts on line {}", record.line))
                }
            })?;
            if !is_more {
                return if names.is_empty() { Err(malformed(path, "it is empty")) } else { Ok(names) };
            }
            // In a file of one column, a blank line is how a NULL is written.
            if record.is_blank() && names.len() != 1 {
                continue;
            }
            if names.is_empty() {
                names = self.column_names(path, &record)?;
                if self.header {
                    continue;
                }
            }
            if record.len() != names.len() {
                let problem =
                    format!("line {} has {} fields, and the first line has {}", record.line, record.len(), names.len());
                return Err(malformed(path, problem).with_hint("If the file is whole, set delimiter, quote or skip."));
            }
            visit(&record)?;
        }
    }

    fn column_names(&self, path: &Path, first: &Record) -> Result<Vec<String>> {
        let given: Vec<_> =
            first.values("").map(|text| text.map(str::trim).filter(|text| self.header && !text.is_empty())).collect();
        // A spreadsheet pads a title to the width of its table.
        if self.header && given.len() > 1 && given[1..].iter().all(Option::is_none) {
            let problem = format!("line {} looks like a title, and not like column names", first.line);
            return Err(malformed(path, problem).with_hint("Set skip to pass over it, or header => false."));
        }
        Ok(given
            .into_iter()
            .zip(1..)
            .map(|(name, position)| name.map_or_else(|| format!("column{position}"), str::to_owned))
            .collect())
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
                    .zip(record.values(&options.null))
                    .for_each(|(column, text)| column.observe(text.unwrap_or_default()));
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
                for ((texts, text), (_, ty)) in
                    builders.iter_mut().zip(record.values(&self.options.null)).zip(&self.columns)
                {
                    // Some writers quote every field, and then "" in a column of numbers is NULL.
                    texts.append_option(text.filter(|text| !text.is_empty() || *ty == SqlType::Text));
                }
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
        if self.ty == Some(Text) || text.is_empty() {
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
