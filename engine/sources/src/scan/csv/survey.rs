//! Settling the columns of CSV files, from all their rows or from a sample.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use tarn_common::{Result, SqlState};
use tarn_types::SqlType;

use super::CsvOptions;
use super::spelling::Spelling;
use super::table::CsvTable;
use super::types::{LocaleHints, TypeCandidates};
use crate::scan::plain::{InputFile, may_unite};
use crate::scan::text_files::{Limits, malformed};

/// A column's name and type, with the spelling of its values.
type InferredColumn = ((String, SqlType), Option<Spelling>);

/// A file, and how to read it.
#[derive(Debug)]
pub(super) struct SurveyedFile {
    pub options: CsvOptions,
    /// The column that each of its fields belongs to.
    pub columns: Vec<usize>,
}

#[derive(Clone, Default)]
pub(super) struct Survey {
    first_path: PathBuf,
    /// The option `union_by_name`.
    unites: Option<bool>,
    /// Those of the first file, and then those that others add.
    pub names: Vec<Option<String>>,
    has_header: bool,
    pub readings: Vec<TypeCandidates>,
    /// Those of the files that are not `COPY`'s own.
    delimiters: HashSet<u8>,
}

/// A name for each column. Where the file repeats one, the later ones are numbered.
fn distinct_names(given: &[Option<String>]) -> Vec<String> {
    let written: HashSet<_> = given.iter().flatten().collect();
    let mut taken = HashSet::new();
    let mut repeats_by_stem = HashMap::<String, usize>::new();
    let name = |(own, position): (&Option<String>, usize)| {
        let stem = own.clone().unwrap_or_else(|| format!("column{position}"));
        let mut name = stem.clone();
        let repeats = repeats_by_stem.entry(stem.clone()).or_default();
        while taken.contains(&name) || own.as_ref() != Some(&name) && written.contains(&name) {
            *repeats += 1;
            name = format!("{stem}_{repeats}");
        }
        taken.insert(name.clone());
        name
    };
    given.iter().zip(1..).map(name).collect()
}

/// The place among `names` of each of `own`, whatever its case. Those that are new come after them. `None` if a name
/// is missing or repeats, so that columns cannot be matched.
pub(super) fn places(names: &[Option<String>], own: &[Option<String>]) -> Option<Vec<usize>> {
    if names == own {
        return Some((0..own.len()).collect());
    }
    let folded = |name: &Option<String>| name.as_ref().map(|name| name.to_lowercase());
    let by_name: HashMap<_, _> = names.iter().map(folded).zip(0..).collect();
    let distinct: HashSet<_> = own.iter().map(folded).collect();
    let is_named = by_name.contains_key(&None) == distinct.contains(&None);
    let mut new = names.len()..;
    let places = own.iter().map(|name| by_name.get(&folded(name)).copied().or_else(|| new.next()));
    (is_named && by_name.len() == names.len() && distinct.len() == own.len()).then(|| places.collect())?
}

impl Survey {
    pub(super) fn new(unites: Option<bool>) -> Self {
        Self { unites, ..Self::default() }
    }

    /// `None` for an empty file. Quotes inside quotes are doubled, or follow a backslash if only that reads the file.
    pub(super) fn add(
        &mut self,
        file: &InputFile,
        options: CsvOptions,
        limits: &Limits,
    ) -> Result<Option<SurveyedFile>> {
        let (path, mut all) = (file.path(), usize::MAX);
        let mut other = self.clone();
        let (doubled, backslash_line) = match CsvTable::open(file, &options, limits) {
            Ok(mut table) => (self.read(file, &options, &mut table, &mut all), table.backslash_line()),
            Err(error) => (Err(error), Some(1)),
        };
        let is_open = options.escape.is_none() && options.quote().is_some();
        let Some(line) = backslash_line.filter(|_| is_open) else { return doubled };
        let options = CsvOptions { escape: Some(b'\\'), ..options };
        let escaped = CsvTable::open(file, &options, limits)
            .and_then(|mut table| other.read(file, &options, &mut table, &mut all));
        match (doubled, escaped) {
            (Ok(_), Ok(_)) => {
                let problem = format!("a backslash on line {line} could be text, or escape a quote; set escape");
                Err(malformed(path, problem).with_hint("escape => '\"' takes it as text, and escape => '\\' does not."))
            }
            (Err(error), Ok(part)) if error.is_about_data() => {
                *self = other;
                Ok(part)
            }
            (Ok(_), Err(error)) if !error.is_about_data() && error.state != SqlState::LIMIT_EXCEEDED => Err(error),
            (doubled, _) => doubled,
        }
    }

    /// As far as `bytes` go.
    pub(super) fn read(
        &mut self,
        file: &InputFile,
        options: &CsvOptions,
        table: &mut CsvTable,
        bytes: &mut usize,
    ) -> Result<Option<SurveyedFile>> {
        let path = file.path();
        if table.names.is_empty() {
            return Ok(None);
        }
        if self.names.is_empty() {
            self.first_path = path.to_owned();
            self.names.clone_from(&table.names);
            self.has_header = table.has_header;
        }
        let known = self.names.len();
        let shared = |places: &[usize]| places.iter().filter(|place| **place < known).count();
        let fits = |places: &Vec<usize>| may_unite(self.unites, (places.len(), known, shared(places)));
        let columns = places(&self.names, &table.names).filter(fits).ok_or_else(|| {
            malformed(path, format!("its columns differ from those of \"{}\"", self.first_path.display())).with_hint(
                "If the files have no header, set header => false. Otherwise set union_by_name => true, or read them apart.",
            )
        })?;
        self.names.extend(table.names.iter().zip(&columns).filter(|own| *own.1 >= known).map(|own| own.0.clone()));
        self.readings.resize_with(self.names.len(), TypeCandidates::default);
        self.delimiters.extend((!options.is_export).then_some(table.dialect.delimiter));
        let spellings = options.spellings();
        let null = options.null();
        table.each_row(bytes, |record| {
            for (field, column) in columns.iter().enumerate() {
                self.readings[*column].observe(record.value(field, null).unwrap_or_default(), record.line, &spellings);
            }
            Ok(())
        })?;
        Ok(Some(SurveyedFile { options: options.clone(), columns }))
    }

    pub(super) fn settle(mut self, options: &CsvOptions) -> Result<Vec<InferredColumn>> {
        // Some programs end each line with a delimiter.
        while let ([_, .., None], [.., last]) = (self.names.as_slice(), self.readings.as_slice())
            && self.has_header
            && last.is_empty()
        {
            self.names.pop();
            self.readings.pop();
        }
        let hints = LocaleHints::of(&self.readings, &self.delimiters, options);
        let settle = |(name, readings): (String, &TypeCandidates)| {
            if options.all_text {
                return Ok(((name, SqlType::Text), None));
            }
            match readings.settle(&hints) {
                Ok((ty, spelling)) => Ok(((name, ty), spelling)),
                Err((example, doubt)) => {
                    let problem = format!("\"{}\" in column \"{name}\" on line {} {doubt}", example.text, example.line);
                    Err(malformed(&self.first_path, problem)
                        .with_hint("Or keep all columns as text, with all_varchar => true."))
                }
            }
        };
        distinct_names(&self.names).into_iter().zip(&self.readings).map(settle).collect()
    }
}
