//! `read_csv`. It takes the one reading that a file allows. Where there are two, the error names the option that chooses.
//!
//! [`records`] splits the text. [`layout`] and [`header`] find the table in it, which [`table`] streams. [`survey`]
//! matches the files' columns, and settles each file's quoting and each column's [`types`]. [`sampled`] is the quick
//! way for ordinary files.

mod columns;
mod escapes;
mod header;
mod layout;
mod options;
mod records;
mod sampled;
mod spelling;
mod survey;
mod table;
mod types;

use std::sync::Arc;

use tarn_common::Result;
use tarn_types::SqlType;
use tarn_types::datetime::Zone;

pub use escapes::{escaped_field_length, unescaped};
pub use options::{CsvOptions, ExportNote};
pub use records::line_end;

use super::plain::InputFile;
use super::text_files::pieces::{Piece, TextFormat, is_worth_sampling};
use super::text_files::{Limits, malformed};
use columns::Collector;
use sampled::SampledCsv;
use spelling::Spelling;
use survey::{Survey, SurveyedFile};
use table::CsvTable;

struct SurveyedCsv {
    /// `None` for an empty file.
    files: Vec<Option<SurveyedFile>>,
    columns: Vec<(String, SqlType)>,
    spellings: Vec<Option<Spelling>>,
    zone: Zone,
    limits: Limits,
}

pub(super) fn open(
    inputs: &[InputFile],
    (options, unites): (CsvOptions, Option<bool>),
    zone: Zone,
    limits: &Limits,
    may_guess: bool,
) -> Result<Arc<dyn TextFormat>> {
    options.check()?;
    // A doubt in the sample may be settled further on, and an error is met again below.
    if may_guess
        && is_worth_sampling(inputs)
        && let Ok(Some(sampled)) = SampledCsv::of(inputs, (&options, unites), zone, limits)
    {
        return Ok(Arc::new(sampled));
    }
    let mut survey = Survey::new(unites);
    let files =
        inputs.iter().map(|file| survey.add(file, options.for_file(file), limits)).collect::<Result<Vec<_>>>()?;
    if files.iter().all(Option::is_none) {
        return Err(malformed(inputs[0].path(), "it is empty"));
    }
    let (columns, spellings) = survey.settle(&options)?.into_iter().unzip();
    Ok(Arc::new(SurveyedCsv { files, columns, spellings, zone, limits: limits.without_interrupt() }))
}

impl TextFormat for SurveyedCsv {
    fn columns(&self) -> &[(String, SqlType)] {
        &self.columns
    }

    fn is_guessed(&self) -> bool {
        false
    }

    fn read(
        self: Arc<Self>,
        (position, file): (usize, &InputFile),
        wanted: &Arc<[usize]>,
        emit: &mut dyn FnMut(Piece) -> Result<()>,
    ) -> Result<()> {
        let Some(SurveyedFile { options, columns }) = &self.files[position] else { return Ok(()) };
        let mut table = CsvTable::open(file, options, &self.limits)?;
        if table.names.len() != columns.len() {
            return Err(malformed(file.path(), "it changed while it was being read"));
        }
        let mut collector = Collector::new((&self.columns, &self.spellings), wanted, columns, options.null());
        let mut flush = |collector: &mut Collector| collector.finish(self.zone)?.hand_over(&self.limits, emit);
        table.each_row(&mut { usize::MAX }, |record| {
            collector.push(record, |_, _| ())?;
            if collector.is_full() { flush(&mut collector) } else { Ok(()) }
        })?;
        flush(&mut collector)
    }
}
