//! Ordinary CSV files, read once and on all threads, with the types of a sample.

use std::collections::HashMap;
use std::io::BufRead;
use std::path::Path;
use std::sync::Arc;

use memchr::{memchr_iter, memrchr_iter};
use tarn_common::Result;
use tarn_types::SqlType;
use tarn_types::datetime::Zone;

use super::CsvOptions;
use super::columns::Collector;
use super::records::{Dialect, Record, Records};
use super::survey::{Survey, places};
use super::table::{CsvTable, skip_lines};
use super::types::TypeCandidates;
use crate::scan::plain::{InputFile, may_unite, read_error};
use crate::scan::text_files::pieces::{
    Decoded, Piece, SAMPLE_BYTES, SAMPLE_FILES, TextFormat, add_decoded, cut, surprise,
};
use crate::scan::text_files::{FileName, Limits, open_text};

pub(super) struct SampledCsv {
    columns: Vec<(String, SqlType)>,
    /// As the sample's files write them.
    names: Vec<Option<String>>,
    readings: Vec<TypeCandidates>,
    options: CsvOptions,
    unites: Option<bool>,
    /// The first file's header line and layout, which spare a file that starts alike the search for its own.
    usual: Option<(Vec<u8>, Arc<FileLayout>)>,
    zone: Zone,
    limits: Limits,
}

struct FileLayout {
    options: CsvOptions,
    name: FileName,
    dialect: Dialect,
    lines_above_rows: usize,
    keeps_blank_rows: bool,
    /// The column of each field.
    places: Vec<usize>,
}

/// The end of the last line that has an even number of quotes before it, or else of the last line.
fn rows_end(bytes: &[u8], dialect: Dialect) -> Option<usize> {
    let quotes_in = |bytes| dialect.quote.map_or(0, |quote| memchr_iter(quote, bytes).count());
    let mut ends = memrchr_iter(dialect.line_end, bytes).map(|at| at + 1).peekable();
    let last = *ends.peek()?;
    let (mut quotes, mut counted) = (quotes_in(&bytes[..last]), last);
    let even = ends.find(|end| {
        quotes -= quotes_in(&bytes[*end..counted]);
        counted = *end;
        quotes % 2 == 0
    });
    // In COPY's text format, a backslash carries a row on to the next line, and only the row's start can show that.
    even.or(Some(last)).filter(|end| dialect.quote.is_some() || !bytes[..end - 1].ends_with(b"\\"))
}

impl SampledCsv {
    /// `None` if the sample is not ordinary.
    pub(super) fn of(
        files: &[InputFile],
        (options, unites): (&CsvOptions, Option<bool>),
        zone: Zone,
        limits: &Limits,
    ) -> Result<Option<Self>> {
        let (mut survey, mut bytes, mut delimiter) = (Survey::new(unites), SAMPLE_BYTES, b',');
        for file in files.iter().take(SAMPLE_FILES) {
            let options = options.for_file(file);
            let mut table = CsvTable::open(file, &options, limits)?;
            survey.read(file, &options, &mut table, &mut bytes)?;
            delimiter = Some(table.dialect.delimiter).filter(|own| *own != b',').unwrap_or(delimiter);
            if bytes == 0 {
                break;
            }
        }
        let (names, readings) = (survey.names.clone(), survey.readings.clone());
        let columns: Vec<_> = survey.settle(options)?.into_iter().map(|(column, _)| column).collect();
        let is_plain = options.all_text || readings.iter().all(|own| own.is_plain(delimiter));
        if !is_plain || columns.is_empty() || columns.len() < names.len() || options.skips_bad_rows {
            return Ok(None);
        }
        let (options, limits) = (options.clone(), limits.without_interrupt());
        let mut sampled = Self { columns, names, readings, options, unites, usual: None, zone, limits };
        if let Some(layout) =
            sampled.layout(&files[0])?.filter(|own| own.lines_above_rows == 1 && !own.dialect.is_padded)
        {
            let mut line = Vec::new();
            let read = open_text(&files[0], layout.options.encoding)?.read_until(layout.dialect.line_end, &mut line);
            read.map_err(|error| read_error(files[0].path(), error))?;
            let is_header = sampled.names.iter().any(Option::is_some) && line.ends_with(b"\n");
            sampled.usual = is_header.then(|| (line, Arc::new(layout)));
        }
        Ok(Some(sampled))
    }

    /// `None` for an empty file.
    fn layout(&self, file: &InputFile) -> Result<Option<FileLayout>> {
        let options = self.options.for_file(file);
        let table = CsvTable::open(file, &options, &self.limits)?;
        if table.names.is_empty() {
            return Ok(None);
        }
        let known = self.names.len();
        let fits = |places: &Vec<usize>| {
            places.iter().all(|place| *place < known) && may_unite(self.unites, (places.len(), known, places.len()))
        };
        Ok(Some(FileLayout {
            name: FileName::of(file.path())?,
            dialect: table.dialect,
            lines_above_rows: table.lines_above_rows().ok_or_else(surprise)?,
            keeps_blank_rows: table.keeps_all_blank_rows(),
            places: places(&self.names, &table.names).filter(fits).ok_or_else(surprise)?,
            options: options.clone(),
        }))
    }

    fn decode(&self, bytes: &[u8], layout: &FileLayout, wanted: &[usize]) -> Result<Vec<Decoded>> {
        let FileLayout { options, dialect, places, .. } = layout;
        let mut records = Records::new(Path::new(""), bytes, 0, *dialect, &self.limits);
        let mut collector = Collector::new((&self.columns, &[]), wanted, places, options.null());
        let is_settled = |(own, (_, ty)): (&TypeCandidates, &(String, SqlType))| {
            options.all_text || *ty == SqlType::Text && !own.is_empty()
        };
        let is_settled: Vec<_> = self.readings.iter().zip(&self.columns).map(is_settled).collect();
        let (mut watched, spellings) = (HashMap::new(), options.spellings());
        let (mut record, mut all) = (Record::default(), Vec::new());
        while records.read(&mut record)? {
            if record.len() != places.len() && record.filled() == 0 {
                continue;
            }
            let may_join_rows = record.width_by_line.is_some() && dialect.delimiter == b'\t';
            if record.len() != places.len() || may_join_rows || record.is_blank() && !layout.keeps_blank_rows {
                return Err(surprise());
            }
            collector.push(&record, |column, text| {
                if !is_settled[column] {
                    watched.entry(column).or_insert_with(|| self.readings[column].clone()).observe(text, 0, &spellings);
                }
            })?;
            if collector.is_full() {
                add_decoded(&mut all, collector.finish(self.zone)?)?;
            }
        }
        let holds = |(column, own): (&usize, &TypeCandidates)| {
            own.is_plain(dialect.delimiter) && own.plain_type() == self.columns[*column].1
        };
        if records.backslash_line.is_some() || !watched.iter().all(holds) {
            return Err(surprise());
        }
        add_decoded(&mut all, collector.finish(self.zone)?).map(|()| all)
    }
}

impl TextFormat for SampledCsv {
    fn columns(&self) -> &[(String, SqlType)] {
        &self.columns
    }

    fn is_guessed(&self) -> bool {
        true
    }

    fn read(
        self: Arc<Self>,
        (_, file): (usize, &InputFile),
        wanted: &Arc<[usize]>,
        emit: &mut dyn FnMut(Piece) -> Result<()>,
    ) -> Result<()> {
        let failed = |error| read_error(file.path(), error);
        let mut input = open_text(file, self.options.encoding)?;
        let (start, kind) = (input.fill_buf().map_err(failed)?, FileName::of(file.path())?.kind);
        let is_alike = |(header, usual): &&(Vec<u8>, Arc<FileLayout>)| {
            start.starts_with(header) && usual.name.kind == kind && usual.options == self.options.for_file(file)
        };
        let layout = match self.usual.as_ref().filter(is_alike) {
            Some((_, usual)) => Some(usual.clone()),
            None => self.layout(file)?.map(Arc::new),
        };
        let Some(layout) = layout else { return Ok(()) };
        skip_lines(&mut input, layout.lines_above_rows, layout.dialect.line_end).map_err(failed)?;
        cut(
            (file, input),
            &self.limits,
            |bytes| rows_end(bytes, layout.dialect),
            |piece| {
                let (files, layout, wanted) = (self.clone(), layout.clone(), wanted.clone());
                emit(Box::new(move || piece.decoded(|piece| files.decode(&piece.bytes, &layout, &wanted))))
            },
        )
    }
}
