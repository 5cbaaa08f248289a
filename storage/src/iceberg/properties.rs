//! The table properties that the writer honours.

use std::collections::BTreeMap;
use std::str::FromStr;

use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};

use crate::{Error, Result, Schema};

const BLOOM_FILTER_PREFIX: &str = "write.parquet.bloom-filter-enabled.column.";

/// Iceberg's own namespaces. A key in one of them changes behaviour, so an unknown one is refused.
const RESERVED_PREFIXES: [&str; 8] =
    ["write.", "read.", "commit.", "history.", "gc.", "schema.", "compatibility.", "encryption."];

/// Properties that another engine may have set, which say where data may go or what may be recorded.
const BINDING_PREFIXES: [&str; 4] =
    ["write.data.path", "write.metadata.path", "write.metadata.metrics.", "encryption."];

#[derive(Clone, Debug)]
pub(crate) struct WriteOptions {
    pub target_file_bytes: usize,
    pub row_group_bytes: usize,
    pub row_group_rows: usize,
    pub page_bytes: usize,
    pub page_rows: usize,
    pub dictionary_bytes: usize,
    pub compression: Compression,
    pub bloom_filter_columns: Vec<String>,
    pub metadata_log_entries: usize,
}

/// Hands out properties, and remembers which were asked for.
struct Reader<'a>(BTreeMap<&'a str, &'a str>);

impl Reader<'_> {
    fn take<T: FromStr>(&mut self, key: &str, expected: &str) -> Result<Option<T>> {
        let Some(text) = self.0.remove(key) else { return Ok(None) };
        let invalid = |_| Error::Invalid(format!("table property \"{key}\" must be {expected}, not \"{text}\""));
        text.to_ascii_lowercase().parse().map(Some).map_err(invalid)
    }

    fn size(&mut self, key: &str, default: usize) -> Result<usize> {
        Ok(self.take::<std::num::NonZeroUsize>(key, "a positive integer")?.map_or(default, usize::from))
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

impl WriteOptions {
    /// Reads the options, and gives the keys that play no part in them.
    fn read(properties: &BTreeMap<String, String>) -> Result<(Self, BTreeMap<&str, &str>)> {
        let mut reader = Reader(properties.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect());
        let mut bloom_filter_columns = Vec::new();
        for key in properties.keys() {
            if let Some(column) = key.strip_prefix(BLOOM_FILTER_PREFIX)
                && reader.take(key, "true or false")? == Some(true)
            {
                bloom_filter_columns.push(column.to_owned());
            }
        }
        let options = Self {
            target_file_bytes: reader.size("write.target-file-size-bytes", 512 << 20)?,
            row_group_bytes: reader.size("write.parquet.row-group-size-bytes", 64 << 20)?,
            row_group_rows: reader.size("write.parquet.row-group-limit", 128 * 1024)?,
            page_bytes: reader.size("write.parquet.page-size-bytes", 1 << 20)?,
            page_rows: reader.size("write.parquet.page-row-limit", 16 * 1024)?,
            dictionary_bytes: reader.size("write.parquet.dict-size-bytes", 128 << 10)?,
            compression: reader.compression()?,
            bloom_filter_columns,
            metadata_log_entries: reader.size("write.metadata.previous-versions-max", 100)?,
        };
        Ok((options, reader.0))
    }

    pub(crate) fn from_properties(properties: &BTreeMap<String, String>) -> Result<Self> {
        let (options, unread) = Self::read(properties)?;
        match unread.keys().find(|key| BINDING_PREFIXES.iter().any(|prefix| key.starts_with(prefix))) {
            Some(key) => Err(Error::Unsupported(format!("writing to a table with the property \"{key}\""))),
            None => Ok(options),
        }
    }

    /// Checks the properties of a new table. Keys outside Iceberg's namespaces are the user's notes.
    pub(crate) fn validate(properties: &BTreeMap<String, String>, schema: &Schema) -> Result<()> {
        let (options, unread) = Self::read(properties)?;
        for (key, value) in unread {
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
