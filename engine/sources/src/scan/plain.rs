//! Files outside any table, as `read_parquet`, `read_csv` and `read_json` name them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::error::{fail, unsupported};
use tarn_common::interrupt::Interrupt;
use tarn_common::{Error, Result};
use tarn_storage::{DataFile, Field, Schema, Store, Stored};
use tarn_types::SqlType;
use tarn_types::datetime::Zone;
use tarn_types::stored::{from_arrow, to_storage};

use super::conventions::Conventions;
use super::footer::Footer;
use super::metrics::Counter;
use super::provider::Files;
use super::{CsvOptions, ScanOptions, Scanned, Source, csv, json, text_files};

const WILDCARDS: [char; 3] = ['*', '?', '['];
/// `*` passes over hidden files, and stays in its folder.
const AS_IN_A_SHELL: glob::MatchOptions =
    glob::MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };
const FOOTERS_AT_ONCE: usize = 16;

pub enum Format {
    Parquet,
    Csv(CsvOptions),
    Json,
}

pub(super) fn read_error(path: &Path, error: std::io::Error) -> Error {
    tarn_storage::Error::io("read", path.display(), error).into()
}

/// A table over `files`, and its columns' types. This blocks.
pub fn open_files(
    (name, store, files): (String, Store, Vec<Stored>),
    format: Format,
    options: &ScanOptions,
    zone: Zone,
    interrupt: &Interrupt,
) -> Result<(Arc<dyn TableProvider>, Vec<SqlType>)> {
    if files.is_empty() {
        fail!(INVALID_PARAMETER, "the list of files is empty");
    }
    if !matches!(format, Format::Parquet) {
        if let Some(remote) = files.iter().find(|file| !file.location.starts_with('/')) {
            return Err(unsupported(format!("reading \"{}\", which is CSV or JSON in a bucket,", remote.location))
                .with_hint("Copy it to the server, or load it from the client with COPY FROM STDIN."));
        }
        let bytes = files.iter().map(|file| file.size).sum();
        options.meter.charge(&name, Scanned { files: files.len() as u64, bytes })?;
    }
    let paths = Vec::from_iter(files.iter().map(|file| PathBuf::from(&file.location)));
    match format {
        Format::Parquet => {
            let source = interrupt.wait_for(parquet_source(name, store, files, options.clone()))?;
            Ok((Arc::new(source.clone()), source.types))
        }
        Format::Csv(csv) => text_files::table(csv::CsvFiles::open(paths, csv, zone, options, interrupt)?),
        Format::Json => text_files::table(json::JsonFiles::open(paths, options, interrupt)?),
    }
}

/// The files that a pattern matches, with every link resolved.
pub async fn expand(store: &Store, pattern: &str) -> Result<Vec<Stored>> {
    let (pattern, mut files) = (pattern.strip_prefix("file://").unwrap_or(pattern), Vec::new());
    match (pattern.contains("://"), pattern.find(WILDCARDS)) {
        (false, _) => {
            for path in expand_local(pattern)? {
                files.push(store.describe(&path.to_string_lossy()).await?);
            }
        }
        (true, None) => files.push(store.describe(pattern).await?),
        (true, Some(first)) => {
            let (folder, _) = pattern[..first].rsplit_once('/').unwrap_or_default();
            let matcher = glob::Pattern::new(pattern).map_err(|_| invalid_pattern(pattern))?;
            let goes_deeper = pattern[first..].contains('/');
            files = store.list(folder, move |_| goes_deeper).await?;
            files.retain(|file| file.size > 0 && matcher.matches_with(&file.location, AS_IN_A_SHELL));
        }
    }
    if files.is_empty() {
        fail!(MISSING_FILE, "no file matches \"{pattern}\"");
    }
    Ok(files)
}

fn invalid_pattern(pattern: &str) -> Error {
    tarn_common::SqlState::INVALID_PARAMETER.error(format!("\"{pattern}\" is not a valid file pattern"))
}

fn expand_local(pattern: &str) -> Result<Vec<PathBuf>> {
    let path = Path::new(pattern);
    if path.is_dir() {
        return Err(tarn_common::SqlState::WRONG_OBJECT_TYPE
            .error(format!("\"{pattern}\" is a folder"))
            .with_hint("Name its files with a pattern, such as 'folder/*.parquet'."));
    }
    if path.exists() || !pattern.contains(WILDCARDS) {
        return Ok(vec![path.canonicalize().map_err(|error| read_error(path, error))?]);
    }
    let matches = glob::glob_with(pattern, AS_IN_A_SHELL).map_err(|_| invalid_pattern(pattern))?;
    let mut paths = Vec::new();
    for found in matches {
        let found = found.map_err(|error| read_error(path, error.into()))?;
        if !found.is_dir() {
            paths.push(found.canonicalize().map_err(|error| read_error(&found, error))?);
        }
    }
    Ok(paths)
}

fn columns_of(footer: &Footer) -> Result<Vec<(String, SqlType)>> {
    let descriptor = footer.metadata().file_metadata().schema_descr();
    let conventions = Conventions::of(footer.metadata());
    let columns = footer.values.schema().fields().iter().zip(&footer.leaves).map(|(field, leaves)| {
        let is_uuid = !field.data_type().is_nested()
            && descriptor.column(leaves[0]).logical_type_ref() == Some(&parquet::basic::LogicalType::Uuid);
        let in_file = |error: Error| {
            error.state.error(format!("column \"{}\" of \"{}\": {error}", field.name(), footer.location))
        };
        let stored = if is_uuid { SqlType::Uuid } else { from_arrow(field.data_type()).map_err(in_file)? };
        Ok((field.name().clone(), conventions.declared(stored, leaves)))
    });
    columns.collect()
}

async fn parquet_source(name: String, store: Store, stored: Vec<Stored>, options: ScanOptions) -> Result<Source> {
    let open = async |Stored { location, size, stamp, .. }| {
        let file = DataFile { location, size, stamp, ..DataFile::default() };
        let footer = options.footers.get(&store, &file, &Counter::default()).await?;
        let rows =
            footer.metadata().row_groups().iter().map(|group| group.num_rows() as u64).fold(0, u64::saturating_add);
        Result::<_>::Ok((DataFile { rows, ..file }, footer))
    };
    let mut opened = stream::iter(stored).map(open).buffered(FOOTERS_AT_ONCE);
    let mut files = Vec::new();
    let mut columns = Vec::new();
    while let Some((file, footer)) = opened.try_next().await? {
        if files.is_empty() {
            columns = columns_of(&footer)?;
        }
        files.push(file);
    }
    drop(opened);
    check_distinct(Path::new(&files[0].location), columns.iter().map(|(name, _)| name))?;
    let fields =
        columns.iter().map(|(name, ty)| Ok(Field::new(name, to_storage(ty)?, false))).collect::<Result<_>>()?;
    let rows = files.iter().map(|file| file.rows).fold(0, u64::saturating_add);
    let types = columns.into_iter().map(|(_, ty)| ty).collect();
    Ok(Source { rows, ..Source::new(name, Schema::new(fields), types, store, Files::Plain(files), options) })
}

fn check_distinct<'a>(path: &Path, names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = BTreeSet::new();
    match names.into_iter().find(|name| !seen.insert(*name)) {
        Some(name) => fail!(DUPLICATE_COLUMN, "\"{}\" has two columns named \"{name}\"", path.display()),
        None => Ok(()),
    }
}

/// The file's field for each of the source's columns. It must have the same ones, in any order.
pub(super) fn match_by_name(source: &Source, footer: &Footer) -> Result<Vec<Option<usize>>> {
    let columns = columns_of(footer)?;
    let find =
        |(field, ty): (&Field, &SqlType)| columns.iter().position(|column| column.0 == field.name && column.1 == *ty);
    let fields: Vec<_> = source.schema.fields.iter().zip(&source.types).map(find).collect();
    if fields.contains(&None) || fields.len() != columns.len() {
        let what = format!("reading \"{}\" together with files that have other columns or types", footer.location);
        return Err(unsupported(what).with_hint("Read the files separately, and combine them with UNION ALL."));
    }
    Ok(fields)
}
