//! Rows of text or bytes as typed batches. A bad row is reported with its line and column, or passed over.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, StringViewArray, StringViewBuilder};
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tarn_common::{Error, Result, SqlState};
use tarn_types::binary::utf8;
use tarn_types::datetime::Zone;
use tarn_types::{SqlType, input};

use super::chunks::{Chunk, Chunks};
use super::fields::{Field, split_binary, split_json, without_line_end};
use super::options::chosen;
use super::{Format, Options};
use crate::scan::Batches;
use crate::scan::json::filler_length;
use crate::scan::text_files::Limits;

pub type Input = BoxStream<'static, Result<Bytes>>;

#[derive(Clone)]
pub struct LoadedColumn {
    pub name: String,
    pub ty: SqlType,
    /// The error for a NULL, if it may have none.
    pub if_null: Option<Error>,
}

pub struct Decoder {
    options: Options,
    table: String,
    columns: Vec<LoadedColumn>,
    nulls: Vec<[bool; 2]>,
    zone: Zone,
    pub schema: SchemaRef,
    skipped: Arc<Skipped>,
    /// Where there may be several.
    pub(super) file: Option<String>,
}

/// The bad rows that a load has passed over.
#[derive(Default)]
pub struct Skipped {
    pub count: AtomicU64,
    pub listed: Mutex<Vec<String>>,
}

/// The column at fault, if it is one.
type Fault = (Option<usize>, Error);

impl Decoder {
    pub fn new(
        options: Options,
        table: String,
        columns: Vec<LoadedColumn>,
        zone: Zone,
        skipped: Arc<Skipped>,
    ) -> Result<Self> {
        let listed = |list| chosen(list, columns.iter().map(|column| &column.name));
        let nulls = listed(&options.force_not_null)?.into_iter().zip(listed(&options.force_null)?);
        let nulls = nulls.map(|(never, even_quoted)| [!never, even_quoted]).collect();
        let schema =
            Arc::new(Schema::new(columns.iter().map(|column| column.ty.to_field(&column.name)).collect::<Vec<_>>()));
        Ok(Self { options, table, columns, nulls, zone, schema, skipped, file: None })
    }

    /// In the input's order.
    pub fn batches(self: Arc<Self>, input: Input, threads: usize, limits: Limits) -> Batches {
        let chunks = stream::try_unfold(Chunks::new(input, self.options.clone(), limits), |mut chunks| async {
            Ok(chunks.next().await?.map(|chunk| (chunk, chunks)))
        });
        let decoded = chunks.map_ok(move |chunk| {
            let decoder = self.clone();
            async move { SpawnedTask::spawn(async move { decoder.decode(&chunk) }).await? }
        });
        decoded.try_buffered(threads + 1).boxed()
    }

    fn decode(&self, chunk: &Chunk) -> Result<RecordBatch> {
        // Short lines may be no rows at all.
        let capacity = chunk.ends.len().min(chunk.bytes.len() / self.columns.len().max(1));
        let mut texts: Vec<_> = self.columns.iter().map(|_| StringViewBuilder::with_capacity(capacity)).collect();
        let (mut fields, mut starts, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        for (start, end) in std::iter::once(&0).chain(&chunk.ends).zip(&chunk.ends) {
            fields.clear();
            let is_header = self.options.has_header && chunk.first_line == 1 && *start == 0;
            match self.split(&chunk.bytes[*start..*end], is_header, &mut fields) {
                Ok(true) => {
                    starts.push(*start);
                    texts.iter_mut().zip(&fields).for_each(|(column, field)| column.append_option(field.as_deref()));
                }
                Ok(false) => {}
                Err(fault) if is_header => return Err(self.located(chunk, 0, fault)),
                Err(fault) => faults.push((*start, fault)),
            }
            if faults.len() as u64 > self.options.reject_limit {
                break;
            }
        }
        let texts: Vec<_> = texts.iter_mut().map(StringViewBuilder::finish).collect();
        let columns = match self.typed(&texts) {
            Ok(columns) => columns,
            Err(_) => {
                let mut is_good = vec![true; starts.len()];
                for row in 0..starts.len() {
                    if let Err(fault) = self.typed(&texts.iter().map(|column| column.slice(row, 1)).collect::<Vec<_>>())
                    {
                        is_good[row] = false;
                        faults.push((starts[row], fault));
                    }
                }
                let is_good = BooleanArray::from(is_good);
                let kept = texts.iter().map(|column| Ok(arrow::compute::filter(column, &is_good)?.to_data().into()));
                self.typed(&kept.collect::<Result<Vec<_>>>()?).map_err(|(_, error)| error)?
            }
        };
        faults.sort_by_key(|(start, _)| *start);
        for (start, fault) in faults {
            let earlier = self.skipped.count.fetch_add(1, Ordering::Relaxed);
            if earlier >= self.options.reject_limit {
                return Err(self.located(chunk, start, fault));
            }
            if earlier < self.options.most_listed as u64 {
                let file = self.file.as_ref().map_or(String::new(), |name| format!("\"{name}\", "));
                self.skipped.listed.lock().push(format!("skipped {file}{}", self.located(chunk, start, fault)));
            }
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    /// False for what is no row of data.
    fn split<'a>(&self, row: &'a [u8], is_header: bool, fields: &mut Vec<Field<'a>>) -> Result<bool, Fault> {
        let next_column = |fields: &[Field]| Some(fields.len()).filter(|at| *at < self.columns.len());
        if self.options.format == Format::Binary {
            return split_binary(row, &self.columns, fields).map_err(|error| (next_column(fields), error));
        }
        let row = utf8(row).map_err(|error| (None, error.with_hint("Save the data as UTF-8, or set ENCODING.")))?;
        match self.options.format {
            _ if is_header && !self.options.matches_header => return Ok(false),
            Format::Json => {
                let row = &row[filler_length(row.as_bytes())..];
                return if row.is_empty() { Ok(false) } else { split_json(row, &self.columns, fields).map(|()| true) };
            }
            Format::Csv => self.options.split_csv(without_line_end(row), &self.nulls, fields),
            _ => self.options.split_text(without_line_end(row), self.columns.len(), fields),
        }
        .map_err(|error| (next_column(fields), error))?;
        let malformed = |column, problem: String| Err((column, SqlState::BAD_FILE_FORMAT.error(problem)));
        let misnamed =
            || fields.iter().zip(&self.columns).position(|(field, column)| field.as_deref() != Some(&column.name));
        match self.columns.get(fields.len()) {
            Some(missing) => malformed(Some(fields.len()), format!("missing data for column \"{}\"", missing.name)),
            None if fields.len() > self.columns.len() => {
                malformed(None, "extra data after last expected column".into())
            }
            None if is_header => {
                misnamed().map_or(Ok(false), |at| malformed(Some(at), "the header has another name".into()))
            }
            None => Ok(true),
        }
    }

    fn typed(&self, texts: &[StringViewArray]) -> Result<Vec<ArrayRef>, Fault> {
        let columns = texts.iter().zip(&self.columns).enumerate().map(|(at, (texts, column))| {
            let violation = column.if_null.clone().filter(|_| texts.null_count() > 0);
            violation.map_or_else(|| input::parse(texts, &column.ty, self.zone), Err).map_err(|error| (Some(at), error))
        });
        columns.collect()
    }

    fn located(&self, chunk: &Chunk, start: usize, (column, mut error): Fault) -> Error {
        let before = match self.options.format {
            Format::Binary => chunk.ends.partition_point(|end| *end <= start),
            format => {
                let filler = if format == Format::Json { filler_length(&chunk.bytes[start..]) } else { 0 };
                memchr::memchr_iter(b'\n', &chunk.bytes[..start + filler]).count()
            }
        };
        let column = column.map_or(String::new(), |at| format!(", column {}", self.columns[at].name));
        let place = format!("line {}{column}", chunk.first_line + before);
        (error.message, error.context) =
            (format!("{place}: {error}"), Some(format!("COPY {}, {place}", self.table).into()));
        error
    }
}
