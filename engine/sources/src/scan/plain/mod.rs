//! Files outside any table, as `COPY` and the `read_` functions name them.
//!
//! [`listing`] finds the files, and [`path_columns`] gives what their paths say. Files are matched by their columns'
//! names, and a column that a file lacks is NULL there.

mod listing;
mod parquet;
mod path_columns;

use std::path::Path;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use tarn_common::error::{fail, unsupported};
use tarn_common::interrupt::Interrupt;
use tarn_common::{Error, Result, SqlState};
use tarn_types::datetime::Zone;
use tarn_types::{SqlType, input};

pub use listing::{InputFile, expand, spelled_part};
pub(super) use parquet::{PlainFiles, match_by_name};
pub(super) use path_columns::PathColumn;
pub use path_columns::PathKeys;

use super::text_files::{Limits, TextTable};
use super::{CsvOptions, ScanOptions, Scanned, csv, json};

pub enum Format {
    Parquet,
    Csv(CsvOptions),
    Json,
}

/// The options that every format has.
pub struct ReadOptions {
    pub format: Format,
    pub keys: PathKeys,
    /// The name of the column that has each row's file.
    filename: Option<String>,
    /// `None` asks only that the files have a column in common.
    unites: Option<bool>,
}

impl ReadOptions {
    pub fn new(format: Format) -> Self {
        Self { format, keys: PathKeys::Varying, filename: None, unites: None }
    }

    pub fn set(&mut self, function: &str, name: &str, value: &str) -> Result<()> {
        let invalid =
            || SqlState::INVALID_PARAMETER.error(format!("the option {name} must be true or false, not '{value}'"));
        let flag = || input::boolean(value).ok_or_else(invalid);
        match (name, &mut self.format) {
            ("filename", _) => {
                self.filename = match value {
                    "true" => Some(name.to_owned()),
                    "false" | "" => None,
                    _ => Some(value.to_owned()),
                }
            }
            ("hive_partitioning", _) => self.keys = if flag()? { PathKeys::All } else { PathKeys::Named(Vec::new()) },
            ("union_by_name", _) => self.unites = Some(flag()?),
            (_, Format::Csv(csv)) => csv.set(name, value)?,
            _ => {
                return Err(unsupported(format!("the argument {name} of {function}"))
                    .with_hint("It takes filename, hive_partitioning and union_by_name."));
            }
        }
        Ok(())
    }
}

/// Whether a file may join the others, when it has `own` columns, they have `known`, and `shared` are in both.
pub(super) fn may_unite(unites: Option<bool>, (own, known, shared): (usize, usize, usize)) -> bool {
    unites.map_or(shared > 0, |unites| unites || own == shared && known == shared)
}

pub(super) fn read_error(path: &Path, error: std::io::Error) -> Error {
    tarn_storage::Error::io("read", path.display(), error).into()
}

/// A table over `files`, and its columns' types. This blocks.
pub fn open_files(
    (name, files): (String, Vec<InputFile>),
    options: ReadOptions,
    scan: &ScanOptions,
    zone: Zone,
    interrupt: &Interrupt,
) -> Result<(Arc<dyn TableProvider>, Vec<SqlType>)> {
    if files.is_empty() {
        fail!(INVALID_PARAMETER, "the list of files is empty");
    }
    let ReadOptions { format, keys, filename, unites } = options;
    let from_paths = |own: &[(String, SqlType)]| path_columns::of(&files, &keys, filename.as_deref(), own);
    let charge = || {
        let bytes = files.iter().map(|file| file.stored.size).sum();
        scan.meter.charge(&name, Scanned { files: files.len() as u64, bytes })
    };
    let limits = Limits::new(&scan.memory, interrupt.clone());
    let may_guess = scan.guesses.is_some();
    let format = match format {
        Format::Parquet => {
            let source = interrupt.wait_for(parquet::source(name.clone(), &files, unites, from_paths, scan.clone()))?;
            return Ok((Arc::new(source.clone()), source.types));
        }
        Format::Csv(csv) => charge().and_then(|()| csv::open(&files, (csv, unites), zone, &limits, may_guess))?,
        Format::Json => charge().and_then(|()| json::open(&files, unites, &limits, may_guess))?,
    };
    let path_columns = from_paths(format.columns())?;
    Ok(TextTable::open(format, files, path_columns, scan))
}
