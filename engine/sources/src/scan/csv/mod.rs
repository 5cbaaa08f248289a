//! `read_csv`. It takes the one reading that a file allows. Where there are two, the error names the option that chooses.
//!
//! [`records`] splits the text. [`layout`] and [`header`] find the table in it, which [`table`] streams. [`survey`]
//! reads all the files once, to match their columns and to settle each one's quoting and each column's [`types`].

mod escapes;
mod header;
mod layout;
mod options;
mod records;
mod spelling;
mod survey;
mod table;
mod types;

use std::path::PathBuf;

use arrow::array::{ArrayRef, StringViewBuilder};
use tarn_common::Result;
use tarn_common::interrupt::Interrupt;
use tarn_types::datetime::Zone;
use tarn_types::{SqlType, input};

pub use escapes::{escaped_field_length, unescaped};
pub use options::{CsvOptions, ExportNote};
pub use records::line_end;

use super::ScanOptions;
use super::text_files::{BATCH_BYTES, BATCH_ROWS, CELL_BYTES, Limits, TextFiles, malformed};
use spelling::Spelling;
use survey::{Survey, SurveyedFile};
use table::CsvTable;

#[derive(Debug)]
pub(super) struct CsvFiles {
    parts: Vec<SurveyedFile>,
    columns: Vec<(String, SqlType)>,
    spellings: Vec<Option<Spelling>>,
    zone: Zone,
    limits: Limits,
}

impl CsvFiles {
    pub(super) fn open(
        paths: Vec<PathBuf>,
        options: CsvOptions,
        zone: Zone,
        scan: &ScanOptions,
        interrupt: &Interrupt,
    ) -> Result<Self> {
        options.check()?;
        let limits = Limits::new(&scan.memory, interrupt.clone());
        let mut survey = Survey::default();
        let mut parts = Vec::new();
        for path in &paths {
            parts.extend(survey.add(path, options.for_file(path), &limits)?);
        }
        if parts.is_empty() {
            return Err(malformed(&paths[0], "it is empty"));
        }
        let (columns, spellings) = survey.settle(&options)?.into_iter().unzip();
        Ok(Self { parts, columns, spellings, zone, limits: limits.without_interrupt() })
    }
}

impl TextFiles for CsvFiles {
    fn columns(&self) -> &[(String, SqlType)] {
        &self.columns
    }

    fn read(&self, emit: &mut dyn FnMut(Vec<ArrayRef>) -> Result<()>) -> Result<()> {
        let mut builders: Vec<_> = self.columns.iter().map(|_| StringViewBuilder::with_capacity(0)).collect();
        let mut flush = |builders: &mut [StringViewBuilder], bytes: usize| {
            let _reserved = self.limits.reserve(bytes)?;
            let columns = builders
                .iter_mut()
                .zip(&self.columns)
                .map(|(texts, (_, ty))| input::parse(&texts.finish(), ty, self.zone));
            emit(columns.collect::<Result<_>>()?)
        };
        let mut rows = 0;
        let mut bytes = 0;
        for SurveyedFile { path, options, columns } in &self.parts {
            let mut table = CsvTable::open(path, options, &self.limits)?;
            if table.names.len() != columns.len() {
                return Err(malformed(path, "it changed while it was being read"));
            }
            let null = options.null();
            table.each_row(|record| {
                for (text, column) in record.values(null).zip(columns) {
                    // The empty columns at the end have been left out.
                    let Some(texts) = builders.get_mut(*column) else { continue };
                    // Some writers quote every field, and then "" in a column of numbers is NULL.
                    let text = text.filter(|text| self.columns[*column].1 == SqlType::Text || !text.trim().is_empty());
                    let plain = self.spellings[*column].and_then(|spelling| spelling.plain(text?));
                    texts.append_option(plain.as_deref().or(text));
                }
                rows += 1;
                bytes += record.bytes() + CELL_BYTES * record.len();
                if rows < BATCH_ROWS && bytes < BATCH_BYTES {
                    return Ok(());
                }
                rows = 0;
                flush(&mut builders, std::mem::take(&mut bytes))
            })?;
        }
        flush(&mut builders, bytes)
    }
}
