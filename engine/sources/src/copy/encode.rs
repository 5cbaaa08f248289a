//! Batches as the lines of a `COPY`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, BinaryArray, RecordBatch, StringViewArray};
use arrow::buffer::OffsetBuffer;
use datafusion::common::runtime::SpawnedTask;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tarn_common::{Result, SqlState};
use tarn_types::binary::{binary_writer, write_framed};
use tarn_types::datetime::Zone;
use tarn_types::output::{json_writer, text_writer};
use tarn_types::{SqlType, json};

use super::options::chosen;
use super::{BINARY_HEADER, BINARY_TRAILER, Format, Options};
use crate::scan::Batches;

struct Encoder {
    options: Options,
    columns: Vec<(String, SqlType)>,
    always_quoted: Vec<bool>,
    /// The bytes that need a quote or an escape.
    is_special: [bool; 256],
    zone: Zone,
}

/// Encodes on all threads, and keeps the rows' order. Adds the number of rows to `count`.
pub fn lines(
    batches: Batches,
    columns: Vec<(String, SqlType)>,
    options: Options,
    (zone, threads): (Zone, usize),
    count: Arc<AtomicU64>,
) -> Result<BoxStream<'static, Result<BinaryArray>>> {
    let specials: &[u8] =
        if options.format == Format::Csv { &[b'\n', b'\r', options.quote] } else { b"\\\x08\t\n\x0b\x0c\r" };
    let is_special =
        std::array::from_fn(|byte| specials.contains(&(byte as u8)) || byte == usize::from(options.delimiter));
    let always_quoted = chosen(&options.force_quote, columns.iter().map(|(name, _)| name))?;
    let encoder = Arc::new(Encoder { options, columns, always_quoted, is_special, zone });
    let header = encoder.header()?;
    let is_binary = encoder.options.format == Format::Binary;
    let encoded = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).map_ok(move |batch| {
        count.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
        let encoder = encoder.clone();
        async move { SpawnedTask::spawn(async move { encoder.encode(&batch) }).await? }
    });
    let trailer = is_binary.then(|| Ok(BinaryArray::from_vec(vec![BINARY_TRAILER])));
    let all = stream::iter(header.map(Ok)).chain(encoded.try_buffered(threads + 1)).chain(stream::iter(trailer));
    // Some clients expect the binary header in the same message as what follows it.
    let mut start = is_binary.then_some(BINARY_HEADER);
    Ok(all
        .map_ok(move |lines| match start.take() {
            None => lines,
            Some(start) => {
                let first = [start, lines.value(0)].concat();
                BinaryArray::from_iter_values(
                    std::iter::once(first.as_slice()).chain(lines.iter().skip(1).flatten()).collect::<Vec<_>>(),
                )
            }
        })
        .boxed())
}

fn each_row(rows: usize, mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<()>) -> Result<BinaryArray> {
    let mut bytes = Vec::new();
    let mut ends = vec![0];
    for row in 0..rows {
        write(row, &mut bytes)?;
        if row == 0 {
            bytes.reserve((bytes.len() * rows * 5 / 4).min(16 << 20));
        }
        ends.push(
            i32::try_from(bytes.len())
                .map_err(|_| SqlState::LIMIT_EXCEEDED.error("a batch of rows is over 2 GB as text"))?,
        );
    }
    Ok(BinaryArray::try_new(OffsetBuffer::new(ends.into()), bytes.into(), None)?)
}

impl Encoder {
    fn header(&self) -> Result<Option<BinaryArray>> {
        let names: Vec<_> = self.columns.iter().map(|(name, _)| StringViewArray::from(vec![name.as_str()])).collect();
        let columns = names.iter().map(|name| (name as &dyn Array, &SqlType::Text, false));
        self.options.has_header.then(|| self.delimited(1, columns)).transpose()
    }

    fn encode(&self, batch: &RecordBatch) -> Result<BinaryArray> {
        let columns = batch.columns().iter().map(AsRef::as_ref).zip(&self.columns);
        match self.options.format {
            Format::Binary => {
                let writers: Vec<_> =
                    columns.map(|(array, (_, ty))| (array, binary_writer(array, ty, self.zone))).collect();
                each_row(batch.num_rows(), |row, out| {
                    out.extend_from_slice(&(writers.len() as u16).to_be_bytes());
                    writers.iter().try_for_each(|(array, write)| write_framed(*array, write, row, out))
                })
            }
            Format::Json => {
                let writers = columns.enumerate().map(|(at, (array, (name, ty)))| {
                    let mut key = String::from(if at == 0 { "{" } else { "," });
                    json::quote(name, &mut key);
                    (key + ":", json_writer(array, ty, self.zone))
                });
                let writers: Vec<_> = writers.collect();
                each_row(batch.num_rows(), |row, out| {
                    let start = out.len();
                    for (key, write) in &writers {
                        out.extend_from_slice(key.as_bytes());
                        write(row, out)?;
                    }
                    // A `json` value keeps the lines that it was written in.
                    out[start..].iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
                    out.extend_from_slice(b"}\n");
                    Ok(())
                })
            }
            _ => self.delimited(
                batch.num_rows(),
                columns.zip(&self.always_quoted).map(|((array, (_, ty)), quoted)| (array, ty, *quoted)),
            ),
        }
    }

    fn delimited<'a>(
        &self,
        rows: usize,
        columns: impl Iterator<Item = (&'a dyn Array, &'a SqlType, bool)>,
    ) -> Result<BinaryArray> {
        let Options { delimiter, null, format, quote, .. } = &self.options;
        let are_plain = b",\t|;".contains(delimiter) && *quote == b'"' && ["", "\\N"].contains(&null.as_str());
        let writers = columns.map(|(array, ty, is_quoted)| {
            let is_plain = are_plain && !is_quoted && (ty.is_number() || ty.is_instant());
            (array.nulls(), text_writer(array, ty, self.zone), is_plain, is_quoted)
        });
        let writers: Vec<_> = writers.collect();
        each_row(rows, |row, out| {
            for (nulls, write, is_plain, is_quoted) in &writers {
                let start = out.len();
                if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                    out.extend_from_slice(null.as_bytes());
                } else if write(row, out).map(|()| !is_plain)? {
                    let text = &out[start..];
                    let is_misread = *format == Format::Csv
                        && (*is_quoted || text == null.as_bytes() || writers.len() == 1 && text == b"\\.");
                    if is_misread || text.iter().any(|byte| self.is_special[usize::from(*byte)]) {
                        self.protect(&out.split_off(start), out);
                    }
                }
                out.push(*delimiter);
            }
            out.pop();
            out.push(b'\n');
            Ok(())
        })
    }

    fn protect(&self, text: &[u8], out: &mut Vec<u8>) {
        let (Options { quote, escape, .. }, is_csv) = (&self.options, self.options.format == Format::Csv);
        out.extend(is_csv.then_some(quote));
        for byte in text {
            match byte {
                _ if is_csv => out.extend([quote, escape].contains(&byte).then_some(escape).into_iter().chain([byte])),
                8..=13 => out.extend([b'\\', b"btnvfr"[usize::from(byte - 8)]]),
                _ => out.extend(self.is_special[usize::from(*byte)].then_some(&b'\\').into_iter().chain([byte])),
            }
        }
        out.extend(is_csv.then_some(quote));
    }
}
