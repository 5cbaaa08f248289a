//! `COPY` to a file, or to a file in each of Hive's `key=value` folders.

use std::io::Write;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::partition;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::error::fail;
use tarn_common::{Error, Result};
use tarn_storage::{Store, hive};
use tarn_types::SqlType;
use tarn_types::datetime::Zone;
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use super::{Format, Options, lines, parquet};
use crate::scan::Batches;
use crate::scan::text_files::Compressor;

const MOST_ROW_GROUP_BYTES: usize = 128 << 20;

pub struct Export {
    pub store: Store,
    pub options: Options,
    pub zone: Zone,
    pub threads: usize,
    /// What the rows that wait to be encoded may take.
    pub memory: usize,
}

/// Removes the files of an export that does not end.
struct Written<'a>(&'a Store, Vec<String>);

impl Drop for Written<'_> {
    fn drop(&mut self) {
        self.1.iter().for_each(|location| self.0.discard(location));
    }
}

/// Each run of rows with the same keys, which are the last columns: its folders, and its other columns.
fn runs(batch: &RecordBatch, keys: &[String]) -> Result<Vec<(String, RecordBatch)>> {
    let others = Vec::from_iter(0..batch.num_columns() - keys.len());
    let (values, rows) = (&batch.columns()[others.len()..], batch.project(&others)?);
    let folders = |row: usize| {
        let texts = values.iter().map(|own| own.is_valid(row).then(|| own.as_string_view().value(row)));
        Vec::from_iter(keys.iter().zip(texts).map(|(key, text)| hive::folder_name(key, text))).join("/")
    };
    Ok(partition(values)?
        .ranges()
        .into_iter()
        .map(|run| (folders(run.start), rows.slice(run.start, run.len())))
        .collect())
}

fn all_runs(batches: Batches, keys: Vec<String>) -> BoxStream<'static, Result<(String, RecordBatch)>> {
    batches
        .map(move |batch| Result::<_>::Ok(stream::iter(runs(&batch?, &keys)?.into_iter().map(Ok))))
        .try_flatten()
        .boxed()
}

impl Export {
    /// The file appears whole or not at all. Gives the number of rows.
    pub async fn to_file(&self, location: &str, batches: Batches, columns: Vec<(String, SqlType)>) -> Result<u64> {
        let failed = |error| Error::from(tarn_storage::Error::io("write", location, error));
        if location.ends_with('/') || Path::new(location).exists() && !Path::new(location).is_file() {
            fail!(WRONG_OBJECT_TYPE, "\"{location}\" is not a regular file");
        }
        let (options, count) = (&self.options, Arc::<AtomicU64>::default());
        let mut file = self.store.create_plain(location)?;
        if options.format == Format::Parquet {
            let group_bytes = (self.memory / (self.threads + 2)).min(MOST_ROW_GROUP_BYTES);
            parquet::write(
                &mut file,
                (batches, columns),
                (options.parquet_codec, self.threads, group_bytes),
                count.clone(),
            )
            .await?;
        } else {
            let mut compressor = options.compression.map(|own| own.compressor()).transpose().map_err(failed)?;
            let mut lines = lines(batches, columns, options.clone(), (self.zone, self.threads), count.clone())?;
            while let Some(lines) = lines.try_next().await? {
                let written = block_in_place(|| match &mut compressor {
                    Some(compressor) => file.write_all(&compressor.compress(lines.value_data())?),
                    None => file.write_all(lines.value_data()),
                });
                written.map_err(failed)?;
            }
            let rest = compressor.map(Compressor::finish).transpose().map_err(failed)?;
            block_in_place(|| file.write_all(&rest.unwrap_or_default())).map_err(failed)?;
        }
        let note = options.note().and_then(|note| note.to_text());
        block_in_place(|| file.finish(note.as_deref())).map_err(failed)?;
        Ok(count.load(Ordering::Relaxed))
    }

    /// After the `columns`, the rows have each key's text, and they are sorted by those.
    pub async fn to_folders(&self, root: &str, batches: Batches, columns: Vec<(String, SqlType)>) -> Result<u64> {
        let root = root.trim_end_matches('/');
        if !self.store.list(root, |_| true).await?.is_empty() {
            fail!(
                INVALID_PARAMETER,
                "\"{root}\" is not empty, and a reader could not tell its files from the new ones"
            );
        }
        let keys = self.options.partition_by.clone();
        let all = Arc::new(Mutex::new(all_runs(batches, keys).peekable()));
        let (mut written, mut rows) = (Written(&self.store, Vec::new()), 0);
        loop {
            let first: Option<Result<_>> = all.lock().await.next().await;
            let Some((folders, first)) = first.transpose()? else { break };
            let folder = format!("{root}/{folders}");
            if !root.contains("://") {
                std::fs::create_dir_all(&folder).map_err(|error| tarn_storage::Error::io("create", &folder, error))?;
            }
            let rest = stream::unfold((all.clone(), folders), |(all, folders)| async move {
                let is_same = |next: &Result<(String, _)>| !next.as_ref().is_ok_and(|(own, _)| *own != folders);
                let next = Pin::new(&mut *all.lock().await).next_if(is_same).await?;
                Some((next.map(|(_, batch)| batch), (all, folders)))
            });
            let location = format!("{folder}/{}", self.options.file_name());
            rows += self.to_file(&location, stream::iter([Ok(first)]).chain(rest).boxed(), columns.clone()).await?;
            written.1.push(location);
        }
        written.1.clear();
        Ok(rows)
    }
}
