//! The options of `read_csv`. One that is not given is taken from an export's note, or else from the file's text.

use std::path::Path;

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState};
use tarn_storage::Export;
use tarn_types::input;

use super::spelling::{SPELLINGS, Spelling};
use crate::scan::plain::InputFile;
use crate::scan::text_files::encoding_named;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CsvOptions {
    pub(super) header: Option<bool>,
    pub(super) delimiter: Option<u8>,
    /// `Some(None)` if the file has no quoting.
    pub(super) quote: Option<Option<u8>>,
    pub(super) escape: Option<u8>,
    pub(super) null: Option<String>,
    pub(super) skip_lines: Option<usize>,
    pub(super) all_text: bool,
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) dates: Option<Spelling>,
    pub(super) numbers: Option<Spelling>,
    /// Those with the wrong number of fields.
    pub(super) skips_bad_rows: bool,
    /// Those with nothing between their delimiters.
    pub(super) keeps_blank_rows: Option<bool>,
    /// The file is as `COPY` wrote it, so it has none of the habits of people and spreadsheets.
    pub(super) is_export: bool,
}

/// How `COPY` wrote a file. Its text alone cannot show whether a first row of words is a header.
#[derive(Serialize, Deserialize)]
pub struct ExportNote {
    pub header: bool,
    pub delimiter: u8,
    /// `None` in the text format.
    pub quote: Option<u8>,
    pub escape: u8,
    pub null: String,
}

impl ExportNote {
    pub fn to_text(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }

    fn of(path: &Path) -> Option<Self> {
        let note: Self = serde_json::from_str(&Export::note(path)?).ok()?;
        [note.delimiter, note.escape, note.quote.unwrap_or_default()].is_ascii().then_some(note)
    }
}

impl CsvOptions {
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let invalid = |expected: &str| {
            SqlState::INVALID_PARAMETER.error(format!("the option {name} must be {expected}, not '{value}'"))
        };
        let flag = || input::boolean(value).ok_or_else(|| invalid("true or false"));
        let character = || match value.as_bytes() {
            b"\\t" => Ok(b'\t'),
            [byte] if !byte.is_ascii_alphanumeric() && !b"\r\n".contains(byte) => Ok(*byte),
            _ => Err(invalid("one ASCII punctuation mark or blank")),
        };
        match name {
            "header" => self.header = Some(flag()?),
            "all_varchar" => self.all_text = flag()?,
            "delimiter" | "delim" | "sep" => self.delimiter = Some(character()?),
            "quote" => self.quote = Some((!value.is_empty()).then(character).transpose()?),
            "escape" => self.escape = Some(character()?),
            "null" | "nullstr" => self.null = Some(value.to_owned()),
            "encoding" => self.encoding = Some(encoding_named(value)?),
            "dateformat" => {
                self.dates = Some(Spelling::of_date_format(value).ok_or_else(|| invalid("DMY, MDY or YMD"))?)
            }
            "decimal_separator" => {
                let point = value.parse().ok().filter(|own| ".,".contains(*own));
                self.numbers = Some(Spelling::Number(point.ok_or_else(|| invalid("a point or a comma"))?));
            }
            "ignore_errors" => self.skips_bad_rows = flag()?,
            "keep_blank_rows" => self.keeps_blank_rows = Some(flag()?),
            "skip" => self.skip_lines = Some(value.parse().map_err(|_| invalid("a count of lines"))?),
            _ => {
                return Err(unsupported(format!("the option {name} of read_csv")).with_hint(
                    "It takes header, delimiter, quote, escape, nullstr, skip, all_varchar, encoding, dateformat, \
                     decimal_separator, ignore_errors, keep_blank_rows, filename, hive_partitioning and union_by_name.",
                ));
            }
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.delimiter.is_some() && [self.quote(), self.escape].contains(&self.delimiter) {
            fail!(INVALID_PARAMETER, "the delimiter must differ from the quote and the escape");
        }
        if self.quote().is_none() && self.escape.is_some_and(|escape| escape != b'\\') {
            fail!(INVALID_PARAMETER, "without a quote, the escape can only be a backslash");
        }
        Ok(())
    }

    /// With what the file's note adds. A user who asks for another dialect than it was written in gets just that.
    pub(super) fn for_file(&self, file: &InputFile) -> Self {
        let agrees = |note: &ExportNote| {
            self.delimiter.is_none_or(|own| own == note.delimiter) && self.quote.is_none_or(|own| own == note.quote)
        };
        let Some(note) = file.is_local().then(|| ExportNote::of(file.path())).flatten().filter(agrees) else {
            return self.clone();
        };
        Self {
            header: self.header.or(self.skip_lines.is_none_or(|lines| lines == 0).then_some(note.header)),
            delimiter: Some(note.delimiter),
            quote: Some(note.quote),
            escape: self.escape.or(Some(note.escape)),
            null: self.null.clone().or(Some(note.null)),
            keeps_blank_rows: self.keeps_blank_rows.or(Some(true)),
            is_export: true,
            ..self.clone()
        }
    }

    pub(super) fn quote(&self) -> Option<u8> {
        self.quote.unwrap_or(Some(b'"'))
    }

    pub(super) fn null(&self) -> &str {
        let is_copy_text = self.quote().is_none() && self.escape.is_some();
        self.null.as_deref().unwrap_or(if is_copy_text { "\\N" } else { "" })
    }

    /// Those that a column may be in, beside SQL's own.
    pub(super) fn spellings(&self) -> Vec<Spelling> {
        let is_allowed = |own: &Spelling| {
            let chosen = if let Spelling::Date(_) = own { self.dates } else { self.numbers };
            chosen.map_or(!self.is_export, |chosen| chosen == *own)
        };
        SPELLINGS.into_iter().filter(is_allowed).collect()
    }
}
