//! The rows of the files that `COPY` loads, with what their `key=value` folders add.

use std::io::Read;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::{Error, Result};
use tarn_types::datetime::Zone;
use tarn_types::input;
use tarn_types::stored_values::repeated;
use tokio::task::block_in_place;

use super::{Decoder, Format, Input, LoadedColumn, Options, Skipped};
use crate::scan::text_files::{Limits, open_bytes, open_text};
use crate::scan::{Batches, InputFile, PathKeys};

const READ_BYTES: u64 = 1 << 20;

fn bytes_of(file: InputFile, options: &Options) -> Result<Input> {
    let mut reader: Box<dyn Read + Send> = match options.format {
        Format::Binary => open_bytes(&file)?,
        _ => Box::new(open_text(&file, options.encoding)?),
    };
    let pieces = std::iter::from_fn(move || {
        let mut bytes = Vec::with_capacity(READ_BYTES.min(file.stored.size + 1) as usize);
        match block_in_place(|| (&mut reader).take(READ_BYTES).read_to_end(&mut bytes)) {
            Ok(0) => None,
            Ok(_) => Some(Ok(bytes.into())),
            Err(error) => Some(Err(tarn_storage::Error::io("read", &file.name, error).into())),
        }
    });
    Ok(stream::iter(pieces).boxed())
}

/// For each column, the one value that the file's path gives it.
fn from_path(file: &InputFile, columns: &[LoadedColumn], zone: Zone) -> Result<Vec<Option<ArrayRef>>> {
    let keys = file.keys(&PathKeys::Varying)?;
    let value = |column: &LoadedColumn| {
        let (_, text) = keys.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(&column.name))?;
        Some(input::parse(&StringViewArray::from(vec![text.as_deref()]), &column.ty, zone))
    };
    columns.iter().map(|column| value(column).transpose()).collect()
}

/// They have the `columns`, and come in the files' order.
pub fn file_rows(
    files: Vec<InputFile>,
    (table, columns, schema): (String, Vec<LoadedColumn>, SchemaRef),
    (options, skipped): (Options, Arc<Skipped>),
    (zone, threads, limits): (Zone, usize, Limits),
) -> Batches {
    let rows_of = move |file: &InputFile| {
        let constants = from_path(file, &columns, zone)?;
        // A JSON row may have a key of its folder too. A delimited one never does.
        let is_named = options.format == Format::Json;
        let own = columns.iter().zip(&constants).filter(|(_, constant)| is_named || constant.is_none());
        let own = own.map(|(column, constant)| LoadedColumn {
            if_null: column.if_null.clone().filter(|_| constant.is_none()),
            ..column.clone()
        });
        let mut decoder = Decoder::new(options.clone(), table.clone(), own.collect(), zone, skipped.clone())?;
        decoder.file = (!file.is_named_alone()).then(|| file.name.clone());
        let input = block_in_place(|| bytes_of(file.clone(), &options))?;
        let schema = schema.clone();
        let completed = move |batch: RecordBatch| {
            let mut own = batch.columns().iter().cloned();
            let columns = constants.iter().filter_map(|constant| {
                let Some(constant) = constant else { return own.next().map(Ok) };
                let constant = repeated(constant, batch.num_rows());
                Some(match is_named.then(|| own.next()).flatten() {
                    Some(own) => constant.and_then(|constant| Ok(zip(&is_not_null(&own)?, &own, &constant)?)),
                    None => constant,
                })
            });
            Result::<_>::Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
        };
        Result::<_>::Ok(
            Arc::new(decoder).batches(input, threads, limits.clone()).map(move |batch| completed(batch?)).boxed(),
        )
    };
    let each = stream::iter(files).flat_map(move |file| {
        let placed = move |file: &InputFile, mut error: Error| {
            if !file.is_named_alone() && error.is_about_data() {
                error.message = format!("\"{}\", {error}", file.name);
            }
            error
        };
        stream::iter([rows_of(&file)]).try_flatten().map_err(move |error| placed(&file, error))
    });
    each.boxed()
}
