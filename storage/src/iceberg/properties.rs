//! The table properties that tarn honours.

use std::collections::BTreeMap;
use std::str::FromStr;

use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};

use crate::{Error, Result, Schema};

const DAY_MS: i64 = 86_400_000;

/// Iceberg's own namespaces. A key in one of them changes behaviour, so an unknown one is refused.
const RESERVED_PREFIXES: [&str; 9] =
    ["tarn.", "write.", "read.", "commit.", "history.", "gc.", "schema.", "compatibility.", "encryption."];

/// Properties that another engine may have set, which say where data may go or what may be recorded.
const BINDING_PREFIXES: [&str; 4] =
    ["write.data.path", "write.metadata.path", "write.metadata.metrics.", "encryption."];

#[derive(Clone, Debug)]
pub struct Properties {
    pub(crate) target_file_bytes: usize,
    pub(crate) row_group_bytes: usize,
    pub(crate) row_group_rows: usize,
    pub(crate) page_bytes: usize,
    pub(crate) page_rows: usize,
    /// `None` leaves it to the writer.
    pub(crate) dictionary_bytes: Option<usize>,
    pub(crate) compression: Compression,
    pub(crate) bloom_filter_columns: Vec<String>,
    pub(crate) metadata_log_entries: usize,
    pub(crate) removes_old_metadata: bool,
    pub(crate) manifests_to_merge: usize,
    pub retention_ms: i64,
    pub replay_window_ms: i64,
    pub freshness_slo_seconds: usize,
    pub(crate) min_snapshots: usize,
    pub(crate) max_ref_age_ms: i64,
    pub(crate) orphan_age_ms: i64,
    pub(crate) may_remove_files: bool,
    pub(crate) auto_optimize: bool,
    pub(crate) auto_vacuum: bool,
    policies: [RowPolicy; 3],
    /// The first property that forbids writing.
    binding: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Delete,
    Update,
    Merge,
}

#[derive(Clone, Copy, Debug)]
pub struct RowPolicy {
    /// `None` unless the table names a mode.
    merges_on_read: Option<bool>,
    /// Whether rows that others add meanwhile are a conflict.
    pub is_serializable: bool,
}

impl RowPolicy {
    /// Whether to record deletes in a file, and not rewrite it, when `going` of its `live` rows go.
    pub fn records_deletes(self, going: u64, live: u64) -> bool {
        self.merges_on_read.unwrap_or(2 * going <= live)
    }
}

/// Hands out properties, and remembers which were asked for.
struct Reader<'a>(BTreeMap<&'a str, &'a str>);

impl Reader<'_> {
    fn take<T: FromStr>(&mut self, key: &str, expected: &str) -> Result<Option<T>> {
        let Some(text) = self.0.remove(key) else { return Ok(None) };
        let invalid = |_| Error::Invalid(format!("table property \"{key}\" must be {expected}, not \"{text}\""));
        text.to_ascii_lowercase().parse().map(Some).map_err(invalid)
    }

    fn given_size(&mut self, key: &str) -> Result<Option<usize>> {
        Ok(self.take::<std::num::NonZeroUsize>(key, "a positive integer")?.map(usize::from))
    }

    fn size(&mut self, key: &str, default: usize) -> Result<usize> {
        Ok(self.given_size(key)?.unwrap_or(default))
    }

    fn switch(&mut self, key: &str, default: bool) -> Result<bool> {
        Ok(self.take(key, "true or false")?.unwrap_or(default))
    }

    fn age(&mut self, key: &str, default: i64) -> Result<i64> {
        let age = self.take::<u64>(key, "a number of milliseconds")?;
        Ok(age.map_or(default, |age| age.try_into().unwrap_or(i64::MAX)))
    }

    /// Whether the property has the second of two values.
    fn is_second(&mut self, key: &str, values: [&str; 2]) -> Result<Option<bool>> {
        let Some(text) = self.take::<String>(key, "text")? else { return Ok(None) };
        let invalid =
            || Error::Invalid(format!("table property \"{key}\" must be {}, not \"{text}\"", values.join(" or ")));
        values.contains(&text.as_str()).then(|| Some(text == values[1])).ok_or_else(invalid)
    }

    fn policy(&mut self, operation: &str, is_serializable: bool) -> Result<RowPolicy> {
        let (mode, level) = (format!("write.{operation}.mode"), format!("write.{operation}.isolation-level"));
        Ok(RowPolicy {
            merges_on_read: self.is_second(&mode, ["copy-on-write", "merge-on-read"])?,
            is_serializable: self.is_second(&level, ["snapshot", "serializable"])?.unwrap_or(is_serializable),
        })
    }

    fn compression(&mut self) -> Result<Compression> {
        let level = self.take::<u16>("write.parquet.compression-level", "a small integer")?;
        let codec = self.take::<String>("write.parquet.compression-codec", "a codec")?;
        let compression = match (codec.as_deref().unwrap_or("snappy"), level) {
            ("zstd", _) => ZstdLevel::try_new(level.unwrap_or(1).into()).map(Compression::ZSTD),
            ("gzip", _) => GzipLevel::try_new(level.unwrap_or(6).into()).map(Compression::GZIP),
            ("brotli", _) => BrotliLevel::try_new(level.unwrap_or(1).into()).map(Compression::BROTLI),
            ("snappy", None) => Ok(Compression::SNAPPY),
            ("lz4", None) => Ok(Compression::LZ4_RAW),
            ("uncompressed", None) => Ok(Compression::UNCOMPRESSED),
            (codec @ ("snappy" | "lz4" | "uncompressed"), _) => {
                return Err(Error::Invalid(format!("the codec {codec} has no compression level")));
            }
            (codec, _) => {
                return Err(Error::Invalid(format!(
                    "unknown compression codec \"{codec}\"; use snappy, zstd, lz4, gzip, brotli or uncompressed"
                )));
            }
        };
        compression.map_err(|error| Error::Invalid(format!("bad compression level: {error}")))
    }
}

impl Properties {
    /// A column's name completes it.
    pub const BLOOM_FILTER_PREFIX: &str = "write.parquet.bloom-filter-enabled.column.";

    /// Reads the options, and gives the keys that play no part in them.
    fn parse(properties: &BTreeMap<String, String>) -> Result<(Self, BTreeMap<&str, &str>)> {
        let mut reader = Reader(properties.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect());
        let mut bloom_filter_columns = Vec::new();
        for key in properties.keys() {
            if let Some(column) = key.strip_prefix(Self::BLOOM_FILTER_PREFIX)
                && reader.switch(key, false)?
            {
                bloom_filter_columns.push(column.to_owned());
            }
        }
        let manifests_to_merge = reader.size("commit.manifest.min-count-to-merge", 100)?;
        let merges_manifests = reader.switch("commit.manifest-merge.enabled", true)?;
        let options = Self {
            target_file_bytes: reader.size("write.target-file-size-bytes", 512 << 20)?,
            row_group_bytes: reader.size("write.parquet.row-group-size-bytes", 64 << 20)?,
            row_group_rows: reader.size("write.parquet.row-group-limit", 128 * 1024)?,
            page_bytes: reader.size("write.parquet.page-size-bytes", 1 << 20)?,
            page_rows: reader.size("write.parquet.page-row-limit", 16 * 1024)?,
            dictionary_bytes: reader.given_size("write.parquet.dict-size-bytes")?,
            compression: reader.compression()?,
            bloom_filter_columns,
            metadata_log_entries: reader.size("write.metadata.previous-versions-max", 100)?,
            removes_old_metadata: reader.switch("write.metadata.delete-after-commit.enabled", true)?,
            manifests_to_merge: if merges_manifests { manifests_to_merge } else { usize::MAX },
            retention_ms: reader.age("history.expire.max-snapshot-age-ms", 7 * DAY_MS)?,
            replay_window_ms: reader.age("tarn.replay-window-ms", 7 * DAY_MS)?,
            freshness_slo_seconds: reader.size("tarn.freshness-slo-seconds", 3600)?,
            min_snapshots: reader.size("history.expire.min-snapshots-to-keep", 1)?,
            max_ref_age_ms: reader.age("history.expire.max-ref-age-ms", i64::MAX)?,
            orphan_age_ms: reader.age("tarn.orphan-min-age-ms", 3 * DAY_MS)?,
            may_remove_files: reader.switch("gc.enabled", true)?,
            auto_optimize: reader.switch("tarn.auto-optimize", true)?,
            auto_vacuum: reader.switch("tarn.auto-vacuum", false)?,
            policies: [reader.policy("delete", false)?, reader.policy("update", false)?, reader.policy("merge", true)?],
            binding: properties.keys().find(|key| BINDING_PREFIXES.iter().any(|start| key.starts_with(start))).cloned(),
        };
        Ok((options, reader.0))
    }

    pub(super) fn read(properties: &BTreeMap<String, String>) -> Result<Self> {
        Ok(Self::parse(properties)?.0)
    }

    pub fn policy(&self, operation: Operation) -> RowPolicy {
        self.policies[operation as usize]
    }

    /// For rows that are no one statement's. A table that names copy-on-write for any gets no delete files.
    pub fn strictest_policy(&self) -> RowPolicy {
        let rewrites = self.policies.into_iter().find(|policy| policy.merges_on_read == Some(false));
        rewrites.unwrap_or(RowPolicy { merges_on_read: Some(true), is_serializable: false })
    }

    pub(crate) fn check_allow_writing(&self) -> Result<()> {
        let refusal = |key| Error::Unsupported(format!("writing to a table with the property \"{key}\""));
        self.binding.as_ref().map_or(Ok(()), |key| Err(refusal(key)))
    }

    /// Checks the properties that a user has `given`. Keys outside Iceberg's namespaces are notes.
    pub(super) fn validate(properties: &BTreeMap<String, String>, given: &[String], schema: &Schema) -> Result<()> {
        let (options, unread) = Self::parse(properties)?;
        for (key, value) in unread.into_iter().filter(|(key, _)| given.iter().any(|given| given == key)) {
            let is_default = key == "write.format.default" && value.eq_ignore_ascii_case("parquet");
            if !is_default && RESERVED_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) {
                return Err(Error::Unsupported(format!("the table property \"{key}\" = '{value}'")));
            }
        }
        for column in &options.bloom_filter_columns {
            if !schema.fields.iter().any(|field| field.name == *column && field.ty.is_primitive()) {
                return Err(Error::Invalid(format!(
                    "a Bloom filter needs a column of a simple type, and \"{column}\" is not one"
                )));
            }
        }
        Ok(())
    }
}
