//! Delta Lake: a log of JSON commits with checkpoints, replayed to the files of one version.

mod actions;
mod files;
mod log;
mod schema;
mod vector;

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
pub(super) use log::Log;
pub(super) use vector::Vector;

use super::history::{History, Reader, Version, version_id};
use super::{External, READS_AT_ONCE, hash_of, stable_hash};
use crate::iceberg::MetadataCache;
use crate::metadata::TableMetadata;
use crate::store::Stored;
use crate::{Error, Result};
use actions::{Metadata, Protocol};

/// All that a commit or a checkpoint says, with only a hash of the files that it names.
#[derive(Default)]
struct Summary {
    metadata: Option<Metadata>,
    protocol: Option<Protocol>,
    timestamp_ms: i64,
    operation: &'static str,
    is_update: bool,
    /// A log can be rewound, and a number then stands for another commit.
    paths_hash: u64,
}

async fn summary(cache: &MetadataCache, files: &[Stored], is_checkpoint: bool) -> Result<Arc<Summary>> {
    let read = async {
        let mut summary = Summary { timestamp_ms: files[0].modified_ms(), ..Summary::default() };
        let (mut removes, mut changes_rows) = (false, is_checkpoint);
        for file in files {
            for action in actions::read(cache, &file.location, &["metaData", "protocol"]).await? {
                summary.metadata = action.meta_data.or(summary.metadata);
                summary.protocol = action.protocol.or(summary.protocol);
                if let Some(info) = action.commit_info {
                    let time = info["inCommitTimestamp"].as_i64().or(info["timestamp"].as_i64());
                    summary.timestamp_ms = time.unwrap_or(summary.timestamp_ms);
                    summary.is_update = info["operation"] == "UPDATE";
                }
                let paths = action.add.iter().chain(&action.remove).map(|file| stable_hash(&file.path));
                summary.paths_hash = paths.fold(summary.paths_hash, u64::wrapping_add);
                removes |= action.remove.is_some();
                changes_rows |= action.add.iter().chain(&action.remove).any(|file| file.data_change != Some(false));
            }
        }
        summary.operation = match (removes, changes_rows) {
            (true, false) => "replace",
            (true, true) => "overwrite",
            (false, _) => "append",
        };
        Ok(summary)
    };
    let bytes = |summary: &Summary| summary.metadata.as_ref().map_or(0, |own| own.schema_string.len());
    cache.remembered(&format!("summary {}", hash_of(&files)), bytes, read).await
}

pub(super) async fn open(cache: &MetadataCache, external: External<'_>) -> Result<Arc<TableMetadata>> {
    let listed = cache.store.list(&format!("{}/_delta_log", external.location), |_| false).await?;
    let key = format!("log {}", hash_of(&listed));
    let describe = async { Ok(history(cache, Log::new(external.location, listed)?).await?.into_metadata(external)) };
    cache.remembered(&key, TableMetadata::memory_bytes, describe).await
}

async fn history(cache: &MetadataCache, log: Log) -> Result<History> {
    let (checkpoint, commits) = log.oldest_onwards()?;
    let sources = checkpoint.map(|(number, files)| (number, files, true)).into_iter();
    let sources = sources.chain(commits.map(|(number, file)| (number, std::slice::from_ref(file), false)));
    let (numbers, summaries): (Vec<_>, Vec<_>) =
        sources.map(|(number, files, is_checkpoint)| (number, summary(cache, files, is_checkpoint))).unzip();
    let summaries: Vec<_> = stream::iter(summaries).buffered(READS_AT_ONCE).try_collect().await?;
    let (mut versions, mut metadata, mut protocol) = (Vec::<Version>::new(), None, None);
    let mut shape = Err(Error::corrupt(&log.root, "its log has no metaData or no protocol"));
    for (number, summary) in numbers.into_iter().zip(&summaries) {
        (metadata, protocol) = (summary.metadata.as_ref().or(metadata), summary.protocol.as_ref().or(protocol));
        if let Some((metadata, protocol)) = metadata.zip(protocol)
            && (summary.metadata.is_some() || summary.protocol.is_some())
        {
            shape = protocol.check(&log.root).and_then(|()| schema::shape(&log.root, metadata, protocol));
        }
        // A checkpoint's own commit, if that is kept, knows its time better.
        versions.pop_if(|last| last.number == number);
        let origin = format!("{} {} {}", metadata.map_or("", |own| &own.id), summary.timestamp_ms, summary.paths_hash);
        match &shape {
            Ok(shape) => versions.push(Version {
                id: version_id(&origin, number),
                number,
                timestamp_ms: summary.timestamp_ms,
                operation: summary.operation,
                updates_by: summary.is_update.then(Vec::new),
                shape: shape.clone(),
            }),
            // A feature can be dropped again. The versions up to then are as good as expired.
            Err(_) => versions.clear(),
        }
    }
    Ok(History { versions, present: shape?, reader: Reader::Delta(log) })
}
