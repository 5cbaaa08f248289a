//! The files that a path, a pattern or a folder names.

use std::path::Path;
use std::sync::Arc;

use tarn_common::error::fail;
use tarn_common::{Error, Result, SqlState};
use tarn_storage::{Store, Stored, hive};

use super::read_error;
use crate::scan::Meter;

const WILDCARDS: [char; 3] = ['*', '?', '['];
/// `*` passes over hidden files, and stays in its folder.
const AS_IN_A_SHELL: glob::MatchOptions =
    glob::MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

#[derive(Clone)]
pub struct InputFile {
    pub(crate) store: Store,
    /// With every link resolved.
    pub stored: Stored,
    /// Its path as it was found.
    pub name: String,
    /// How many parts of that were spelled out.
    fixed_parts: usize,
    /// What is told of the bytes that are read from it.
    pub(crate) meter: Option<Arc<Meter>>,
}

fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| !["", "."].contains(part))
}

impl InputFile {
    pub(crate) fn path(&self) -> &Path {
        Path::new(&self.stored.location)
    }

    pub(crate) fn is_local(&self) -> bool {
        self.stored.location.starts_with('/')
    }

    /// Whether it is just what its pattern spells.
    pub fn is_named_alone(&self) -> bool {
        parts(&self.name).count() == self.fixed_parts
    }

    /// The folders that it is in, or just those that a wildcard or a folder's listing led to.
    pub(super) fn folders(&self, only_varying: bool) -> impl Iterator<Item = &str> {
        let folder = self.name.rsplit_once('/').unwrap_or_default().0;
        parts(folder).skip(if only_varying { self.fixed_parts } else { 0 })
    }

    /// The same files, for a reading of them that counts as progress.
    pub fn watched(files: &[Self], meter: &Arc<Meter>) -> Vec<Self> {
        meter.progress.expect(files.iter().map(|file| file.stored.size).sum());
        files.iter().map(|file| Self { meter: Some(meter.clone()), ..file.clone() }).collect()
    }

    pub async fn has_changed(&self) -> Result<bool> {
        let now = self.store.describe(&self.stored.location).await?;
        Ok((now.size, now.stamp) != (self.stored.size, self.stored.stamp))
    }
}

/// The path, or the folder in which its wildcards start.
pub fn spelled_part(pattern: &str) -> &str {
    let pattern = pattern.strip_prefix("file://").unwrap_or(pattern);
    pattern.find(WILDCARDS).map_or(pattern, |first| pattern[..first].rfind('/').map_or(".", |end| &pattern[..=end]))
}

/// Those that it `sees`, in the order of their names.
pub async fn expand(store: &Store, pattern: &str, sees: impl Fn(&InputFile) -> bool) -> Result<Vec<InputFile>> {
    let pattern = pattern.strip_prefix("file://").unwrap_or(pattern);
    let is_local = !pattern.contains("://");
    let is_literal = !pattern.contains(WILDCARDS) || is_local && Path::new(pattern).exists();
    let found = match is_local {
        true => expand_local(store, pattern, is_literal).await?,
        false => {
            expand_in_bucket(store, pattern).await?.into_iter().map(|file| (file.location.clone(), file)).collect()
        }
    };
    let fixed_parts = parts(pattern).take_while(|part| is_literal || !part.contains(WILDCARDS)).count();
    let files = found.into_iter().map(|(name, stored)| InputFile {
        store: store.clone(),
        stored,
        name,
        fixed_parts,
        meter: None,
    });
    match Vec::from_iter(files.filter(sees)) {
        files if files.is_empty() => fail!(MISSING_FILE, "no file matches \"{pattern}\""),
        files => Ok(files),
    }
}

fn invalid_pattern(pattern: &str) -> Error {
    SqlState::INVALID_PARAMETER.error(format!("\"{pattern}\" is not a valid file pattern"))
}

async fn expand_in_bucket(store: &Store, pattern: &str) -> Result<Vec<Stored>> {
    let Some(first) = pattern.find(WILDCARDS) else {
        let folder = pattern.trim_end_matches('/');
        if folder.len() < pattern.len() || parts(folder).count() == 2 {
            return Ok(hive::data_files(store, folder).await?);
        }
        return Ok(match store.describe(pattern).await {
            Err(error) if error.is_missing() => hive::data_files(store, folder).await?,
            Ok(mark) if mark.size == 0 => Some(hive::data_files(store, folder).await?)
                .filter(|files| !files.is_empty())
                .unwrap_or_else(|| vec![mark]),
            file => vec![file?],
        });
    };
    let (folder, _) = pattern[..first].rsplit_once('/').unwrap_or_default();
    let matcher = glob::Pattern::new(pattern).map_err(|_| invalid_pattern(pattern))?;
    let goes_deeper = pattern[first..].contains('/') || pattern.ends_with("**");
    let mut files = store.list(folder, move |_| goes_deeper).await?;
    files.retain(|file| file.size > 0 && matcher.matches_with(&file.location, AS_IN_A_SHELL));
    Ok(files)
}

async fn expand_local(store: &Store, pattern: &str, is_literal: bool) -> Result<Vec<(String, Stored)>> {
    let real = |name: &str| {
        let path = Path::new(name).canonicalize().map_err(|error| read_error(Path::new(name), error))?;
        Result::<_>::Ok(path.to_string_lossy().into_owned())
    };
    let mut names = Vec::new();
    if Path::new(pattern).is_dir() {
        let root = real(pattern)?;
        let below = |file: &Stored| format!("{}{}", pattern.trim_end_matches('/'), &file.location[root.len()..]);
        names.extend(hive::data_files(store, &root).await?.iter().map(below));
    } else if is_literal {
        names.push(pattern.to_owned());
    } else {
        // By itself, `**` would give only the folders.
        let whole = if pattern.ends_with("/**") { format!("{pattern}/*") } else { pattern.to_owned() };
        for found in glob::glob_with(&whole, AS_IN_A_SHELL).map_err(|_| invalid_pattern(pattern))? {
            let found = found.map_err(|error| read_error(Path::new(pattern), error.into()))?;
            names.extend((!found.is_dir()).then(|| found.to_string_lossy().into_owned()));
        }
    }
    let mut files = Vec::new();
    for name in names {
        let stored = store.describe(&real(&name)?).await?;
        files.push((name, stored));
    }
    Ok(files)
}
