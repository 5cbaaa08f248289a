//! The active timeline: which commits have completed, and what each says.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value as Json;

use super::Settings;
use crate::external::json;
use crate::iceberg::MetadataCache;
use crate::store::Stored;
use crate::{Error, Result};

/// What a completed write is called, and then what one under way may be. The oldest has no word at all.
const WRITES: [&str; 3] = ["commit", "deltacommit", "replacecommit"];
const PENDING_WRITES: [&str; 4] = ["compaction", "logcompaction", "clustering", "inflight"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Commit {
    pub partition_to_write_stats: Option<HashMap<String, Vec<Written>>>,
    pub partition_to_replace_file_ids: Option<HashMap<String, Vec<String>>>,
    extra_metadata: Json,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Written {
    /// From the table's folder.
    pub path: Option<String>,
    /// A log can have grown since.
    pub file_size_in_bytes: Option<i64>,
}

impl Commit {
    /// A commit that only deletes may have none.
    pub(super) fn schema(&self) -> Option<&str> {
        self.extra_metadata["schema"].as_str().filter(|text| text.trim_start().starts_with('{'))
    }
}

/// Instants are compared as text.
pub(crate) struct Timeline {
    pub(super) root: String,
    pub(super) settings: Settings,
    pub(super) commits: BTreeMap<String, Arc<Commit>>,
    pub(super) completion_times: HashMap<String, String>,
    pub(super) pending: BTreeSet<String>,
    /// The cleaner may have removed files that the versions before this need.
    pub(super) oldest_whole: String,
    /// The commits before this have been archived.
    first_active: String,
}

/// JSON in old tables, and in new ones an Avro file of one record.
async fn read_record<T: serde::de::DeserializeOwned + Default>(cache: &MetadataCache, file: &Stored) -> Result<T> {
    let (location, bytes) = (&file.location, cache.store.read(&file.location).await?);
    if !bytes.starts_with(b"Obj") {
        return if bytes.is_empty() { Ok(T::default()) } else { json::parse(location, &bytes) };
    }
    let read = || -> Result<T, Box<dyn std::error::Error>> {
        let record = apache_avro::Reader::new(&bytes[..])?.next().ok_or("it is empty")??;
        Ok(serde_json::from_value(Json::try_from(record)?)?)
    };
    read().map_err(|error| Error::corrupt(location, error))
}

impl Timeline {
    pub(super) async fn read(cache: &MetadataCache, root: &str, settings: Settings, listed: &[Stored]) -> Result<Self> {
        let (mut commits, mut completion_times, mut pending) = (BTreeMap::new(), HashMap::new(), BTreeSet::new());
        let (mut savepoints, mut last_clean) = (BTreeSet::new(), None);
        for file in listed {
            let words: Vec<_> = file.name().split('.').collect();
            let (instant, completed) = words[0].split_once('_').unwrap_or((words[0], words[0]));
            match words[1..] {
                _ if instant.is_empty() || !instant.bytes().all(|byte| byte.is_ascii_digit()) => {}
                ["replacecommit"] if file.size == 0 => return Err(Error::corrupt(&file.location, "it is empty")),
                [action] if WRITES.contains(&action) => {
                    let bytes = |_: &Commit| file.size as usize;
                    let commit = cache.remembered(&file.cache_key(), bytes, read_record(cache, file)).await?;
                    commits.insert(instant.to_owned(), commit);
                    completion_times.insert(instant.to_owned(), completed.to_owned());
                }
                [action, ..] if WRITES.contains(&action) || PENDING_WRITES.contains(&action) => {
                    pending.insert(instant.to_owned());
                }
                ["savepoint", ..] => _ = savepoints.insert(instant),
                ["clean", ..] => last_clean = last_clean.max(Some((instant, words.len() == 2, file))),
                _ => {}
            }
        }
        pending.retain(|instant| !commits.contains_key(instant));
        // Archiving can pass over a savepoint.
        let first_active = commits.keys().find(|own| !savepoints.contains(own.as_str())).cloned().unwrap_or_default();
        let mut oldest_whole = first_active.clone();
        if let Some((instant, is_done, file)) = last_clean {
            let said = if is_done { read_record(cache, file).await.unwrap_or_default() } else { Json::Null };
            let retained = said["earliestCommitToRetain"].as_str().filter(|own| !own.is_empty()).unwrap_or(instant);
            let last_before = commits.keys().rfind(|own| own.as_str() <= retained).cloned();
            oldest_whole = oldest_whole.max(last_before.unwrap_or_default());
        }
        Ok(Self { root: root.into(), settings, commits, completion_times, pending, oldest_whole, first_active })
    }

    /// Whether what `instant` wrote is part of the table as of `version`.
    pub(super) fn counts(&self, instant: &str, version: &str) -> bool {
        let is_archived = instant < self.first_active.as_str() && !self.pending.contains(instant);
        instant <= version && (is_archived || self.commits.contains_key(instant))
    }
}
