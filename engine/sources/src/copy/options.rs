//! The options of `COPY`, checked against each other.

use std::collections::HashSet;
use std::path::Path;

use encoding_rs::Encoding;
use parquet::basic::Compression as Codec;
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState};
use tarn_types::input;

use super::CopyLayout;
use crate::scan::csv::ExportNote;
use crate::scan::text_files::{Compression, FileKind, FileName, encoding_named};

const MOST_LISTED_ROWS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text,
    Csv,
    Binary,
    Json,
    Parquet,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub format: Format,
    pub(super) delimiter: u8,
    pub(super) quote: u8,
    pub(super) escape: u8,
    pub(super) null: String,
    pub(super) has_header: bool,
    pub(super) matches_header: bool,
    pub(super) force_quote: Vec<String>,
    pub(super) force_not_null: Vec<String>,
    pub(super) force_null: Vec<String>,
    /// How many bad rows may be passed over.
    pub(super) reject_limit: u64,
    pub encoding: Option<&'static Encoding>,
    /// That of a file to be written.
    pub(super) compression: Option<Compression>,
    pub(super) parquet_codec: Codec,
    /// The columns that an export has a level of folders for.
    pub partition_by: Vec<String>,
    /// `LOG_VERBOSITY`: how many skipped rows are reported one by one.
    pub(super) most_listed: usize,
    pub is_silent: bool,
    /// Whether a last line of `\.` is no row.
    pub(super) has_end_marker: bool,
}

fn format_named(name: &str) -> Option<Format> {
    Some(match name.to_ascii_lowercase().as_str() {
        "text" => Format::Text,
        "csv" => Format::Csv,
        "binary" => Format::Binary,
        "json" | "jsonl" | "ndjson" => Format::Json,
        "parquet" => Format::Parquet,
        _ => return None,
    })
}

fn codec_named(name: &str) -> Option<Codec> {
    Some(match name.to_ascii_lowercase().as_str() {
        "none" | "uncompressed" => Codec::UNCOMPRESSED,
        "snappy" => Codec::SNAPPY,
        "zstd" => Codec::ZSTD(Default::default()),
        "gzip" => Codec::GZIP(Default::default()),
        "brotli" => Codec::BROTLI(Default::default()),
        "lz4" | "lz4_raw" => Codec::LZ4_RAW,
        _ => return None,
    })
}

impl Format {
    fn of_kind(kind: FileKind) -> Self {
        match kind {
            FileKind::Csv => Self::Csv,
            FileKind::Tsv => Self::Text,
            FileKind::Json => Self::Json,
            FileKind::Parquet => Self::Parquet,
        }
    }

    fn suits(self, kind: FileKind, is_load: bool) -> bool {
        match (kind, self) {
            (FileKind::Tsv, Self::Csv) => true,
            // Any text can be loaded as lines, and PostgreSQL writes its text format under any name.
            (FileKind::Csv | FileKind::Json, Self::Text) => is_load,
            _ => self == Self::of_kind(kind),
        }
    }
}

/// The one that `FORMAT` names, or else the file's name.
fn format_of(given: &[(String, Vec<String>)], file: Option<&str>, name: FileName, is_load: bool) -> Result<Format> {
    let Some((_, values)) = given.iter().find(|(name, _)| name == "format") else {
        return Ok(name.kind.map_or(Format::Text, Format::of_kind));
    };
    let given = values.concat();
    let format = format_named(&given).ok_or_else(|| {
        SqlState::INVALID_PARAMETER
            .error(format!("COPY format \"{given}\" not recognized"))
            .with_hint("The formats are text, csv, binary, json and parquet.")
    })?;
    match (name.kind, file) {
        (Some(kind), Some(path)) if !format.suits(kind, is_load) => Err(kind.contradicted(Path::new(path), &given)),
        _ => Ok(format),
    }
}

impl Options {
    pub fn of(given: &[(String, Vec<String>)], file: Option<&str>, is_load: bool) -> Result<Self> {
        let name = file.map(|path| FileName::of(Path::new(path))).transpose()?.unwrap_or_default();
        let format = format_of(given, file, name, is_load)?;
        if format == Format::Parquet && name.compression.is_some() {
            return Err(unsupported("a Parquet file that is compressed as a whole")
                .with_hint("Parquet compresses its own pages. End the name in .parquet."));
        }
        let is_csv = format == Format::Csv;
        let is_delimited = matches!(format, Format::Csv | Format::Text);
        let (force_quote, force_not_null, force_null, mut seen): (_, _, _, HashSet<_>) = Default::default();
        let mut options = Self {
            format,
            delimiter: if is_csv { b',' } else { b'\t' },
            quote: b'"',
            escape: 0,
            null: if is_csv { "" } else { "\\N" }.into(),
            has_header: false,
            matches_header: false,
            force_quote,
            force_not_null,
            force_null,
            reject_limit: 0,
            encoding: None,
            compression: name.compression,
            parquet_codec: Codec::SNAPPY,
            partition_by: Vec::new(),
            most_listed: 0,
            is_silent: false,
            // As in PostgreSQL 18, it is a value in a CSV file. Older clients still send it.
            has_end_marker: format == Format::Text || is_csv && file.is_none(),
        };
        let (mut skips, is_export) = (false, !is_load && file.is_some());
        let is_text_load = is_load && (is_delimited || format == Format::Json);
        for (name, values) in given {
            let value = values.concat();
            let invalid =
                || SqlState::INVALID_PARAMETER.error(format!("invalid value for the COPY option {name}: \"{value}\""));
            let character = || match value.as_bytes() {
                [byte] if !b"\r\n\0".contains(byte) => Ok(*byte),
                _ => Err(invalid().with_hint("It must be one ASCII character, which does not end a line.")),
            };
            let flag = || if values.is_empty() { Ok(true) } else { input::boolean(&value).ok_or_else(invalid) };
            match name.as_str() {
                _ if !seen.insert(name) => fail!(SYNTAX_ERROR, "the COPY option {name} is given more than once"),
                "format" => {}
                // Rows are never vacuumed, so they are as good as frozen.
                "freeze" if is_load => _ = flag()?,
                "delimiter" if is_delimited => options.delimiter = character()?,
                "null" if is_delimited => options.null = value,
                "header" if is_delimited && is_load && value == "match" => {
                    (options.has_header, options.matches_header) = (true, true)
                }
                "header" if is_delimited => options.has_header = flag()?,
                "quote" if is_csv => options.quote = character()?,
                "escape" if is_csv => options.escape = character()?,
                "force_quote" if is_csv && !is_load => options.force_quote.clone_from(values),
                "force_not_null" if is_csv && is_load => options.force_not_null.clone_from(values),
                "force_null" if is_csv && is_load => options.force_null.clone_from(values),
                "on_error" if is_text_load && ["stop", "ignore"].contains(&value.as_str()) => skips = value == "ignore",
                "reject_limit" if is_text_load => {
                    options.reject_limit = value.parse().ok().filter(|limit| *limit > 0).ok_or_else(invalid)?
                }
                "log_verbosity" if is_load => match value.to_ascii_lowercase().as_str() {
                    "verbose" => options.most_listed = MOST_LISTED_ROWS,
                    "silent" => options.is_silent = true,
                    "default" => {}
                    _ => return Err(invalid()),
                },
                "only_new" if is_load && file.is_some() => _ = flag()?,
                "partition_by" if is_export && !values.is_empty() => options.partition_by.clone_from(values),
                "compression" if is_export && format == Format::Parquet => {
                    options.parquet_codec = codec_named(&value).ok_or_else(invalid)?
                }
                "compression" if is_export => {
                    let given = match value.to_ascii_lowercase().as_str() {
                        "none" | "uncompressed" => None,
                        "snappy" => Some(Compression::Snappy),
                        other => Some(Compression::of_extension(other).ok_or_else(invalid)?),
                    };
                    if options.compression.is_some_and(|named| Some(named) != given) {
                        fail!(INVALID_PARAMETER, "the file's name and COMPRESSION {value} contradict each other");
                    }
                    options.compression = given;
                }
                "encoding" if encoding_named(&value)? == encoding_rs::UTF_8 => {}
                "encoding" if is_text_load && file.is_some() => options.encoding = Some(encoding_named(&value)?),
                _ => return Err(unsupported(format!("{} {value} in this kind of COPY", name.to_uppercase()))),
            }
        }
        options.escape = if options.escape == 0 { options.quote } else { options.escape };
        match (skips, options.reject_limit) {
            (true, 0) => options.reject_limit = u64::MAX,
            (false, 1..) => fail!(INVALID_PARAMETER, "REJECT_LIMIT requires ON_ERROR ignore"),
            _ => {}
        }
        if format == Format::Parquet && file.is_none() {
            return Err(unsupported("Parquet to or from the client").with_hint("Name a file on the server."));
        }
        options.check_characters().map(|()| options)
    }

    /// It is known before the files are, and so before their format is.
    pub fn is_only_new(given: &[(String, Vec<String>)]) -> bool {
        let is_on = |values: &[String]| values.is_empty() || input::boolean(&values.concat()) == Some(true);
        given.iter().any(|(name, values)| name == "only_new" && is_on(values))
    }

    /// Of each file of a partitioned export.
    pub(super) fn file_name(&self) -> String {
        let kind = match self.format {
            Format::Text => "tsv",
            Format::Csv => "csv",
            Format::Binary => "bin",
            Format::Json => "json",
            Format::Parquet => "parquet",
        };
        format!("data_0.{kind}{}", self.compression.map_or("", Compression::ending))
    }

    fn check_characters(&self) -> Result<()> {
        let is_escaped =
            self.delimiter.is_ascii_lowercase() || self.delimiter.is_ascii_digit() || b"\\.".contains(&self.delimiter);
        if if self.format == Format::Csv { self.delimiter == self.quote } else { is_escaped } {
            fail!(INVALID_PARAMETER, "COPY delimiter cannot be \"{}\"", char::from(self.delimiter));
        }
        let is_special =
            |byte| [self.delimiter, b'\r', b'\n'].contains(&byte) || self.format == Format::Csv && byte == self.quote;
        if self.null.bytes().any(is_special) {
            fail!(INVALID_PARAMETER, "COPY's NULL text cannot hold the delimiter, the quote or the end of a line");
        }
        Ok(())
    }

    /// What `read_csv` needs to read the export back.
    pub(super) fn note(&self) -> Option<ExportNote> {
        let (quote, escape) = match self.format {
            Format::Csv => (Some(self.quote), self.escape),
            Format::Text => (None, b'\\'),
            _ => return None,
        };
        Some(ExportNote { header: self.has_header, delimiter: self.delimiter, quote, escape, null: self.null.clone() })
    }

    pub fn layout(&self, columns: usize) -> CopyLayout {
        CopyLayout { columns, is_binary: self.format == Format::Binary }
    }
}

/// Whether an option's list has each of the columns.
pub(super) fn chosen<'a>(list: &[String], columns: impl Iterator<Item = &'a String> + Clone) -> Result<Vec<bool>> {
    if let Some(unknown) = list.iter().find(|name| *name != "*" && columns.clone().all(|column| column != *name)) {
        fail!(UNKNOWN_COLUMN, "column \"{unknown}\" of a FORCE option is not referenced by COPY");
    }
    Ok(columns.map(|column| list.iter().any(|name| name == "*" || name == column)).collect())
}
