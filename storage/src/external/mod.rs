//! Other engines' tables, read where they lie.
//!
//! The catalog holds only an [`External`]. Each time that it is opened, the table's own log is listed, and told as
//! Iceberg metadata (`history`). A version's files become manifests in memory when it is first planned (`listing`).
//! So the scan, time travel, policies and rollups work on it as on any table.

mod delta;
mod fields;
mod folder;
mod footers;
mod history;
pub mod hive;
mod hudi;
mod iceberg;
mod json;
mod listing;
mod paimon;
mod parts;
pub mod spark;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use history::Opened;

use crate::iceberg::{Draft, MetadataCache};
use crate::metadata::TableMetadata;
use crate::pointer::{External, Format};
use crate::store::Place;
use crate::{Error, Name, Result, Table};

/// How many small files are asked for at once.
const READS_AT_ONCE: usize = 16;

/// Of text, and so the same in every version and on every machine.
fn stable_hash(text: &str) -> u64 {
    twox_hash::XxHash64::oneshot(0, text.as_bytes())
}

/// For an id that is a hash of a list. Rollups and the log keep such ids, so this text must never change.
fn spelled_list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(", "))
}

/// For a key in the cache.
fn hash_of(value: &impl Hash) -> u64 {
    let mut hasher = twox_hash::XxHash64::with_seed(0);
    value.hash(&mut hasher);
    hasher.finish()
}

fn not_a_table(format: &str, location: &str, lacking: &str) -> Error {
    Error::Invalid(format!("there is no {format} table at \"{location}\": it has no {lacking}"))
}

pub(crate) async fn declare(cache: &MetadataCache, name: &Name, format: Format, given: &str) -> Result<String> {
    let folder = given.strip_suffix(External::HIGHEST_METADATA).filter(|_| format == Format::Iceberg);
    let (given, pattern) = folder.map_or((given, ""), |folder| (folder, External::HIGHEST_METADATA));
    let place = if given.contains("://") { Place::parse(given)? } else { Place::Local(given.into()) };
    let location = match &place {
        Place::Local(path) => {
            let real = path.canonicalize().map_err(|error| Error::io("read", path.display(), error))?;
            let text = real.to_str().filter(|text| !text.contains(char::is_control)).map(String::from);
            text.ok_or_else(|| Error::Invalid(format!("the path {real:?} must be UTF-8 without control characters")))?
        }
        object => object.location(),
    };
    let location = &(location + pattern);
    let uuid = uuid::Uuid::new_v4().to_string();
    let external = External { format, uuid: &uuid, origin: "", location };
    let (table, origin) = read(cache, name, external).await?;
    table.manifest_list().await?;
    Ok(External { origin: &origin, ..external }.to_string())
}

/// As it is now.
pub(crate) async fn open(cache: &MetadataCache, name: &Name, external: External<'_>) -> Result<Table> {
    match read(cache, name, external).await? {
        (table, origin) if origin == external.origin => Ok(table),
        _ => Err(Error::Invalid(format!(
            "the table at \"{}\" is not the one that \"{name}\" was made for; drop it, and create it again",
            external.location
        ))),
    }
}

async fn read(cache: &MetadataCache, name: &Name, external: External<'_>) -> Result<(Table, String)> {
    let mut cache = cache.within(external.uuid, cache.store.outside(external.location)?);
    let metadata = describe(&mut cache, name, external).await?;
    let origin = Opened::of(&metadata).map_or(0, |opened| stable_hash(&opened.origin));
    let draft = Draft { committed: Some(metadata.clone()), ..Draft::default() };
    Ok((Table::new(name.clone(), external.to_string(), metadata, cache.into(), draft), format!("{origin:016x}")))
}

async fn describe(cache: &mut MetadataCache, name: &Name, external: External<'_>) -> Result<Arc<TableMetadata>> {
    match external.format {
        Format::Iceberg => iceberg::open(cache, name, external).await,
        Format::Delta => delta::open(cache, external).await,
        Format::Hudi => hudi::open(cache, external).await,
        Format::Paimon => paimon::open(cache, external).await,
        Format::Parquet => folder::open(cache, external).await,
    }
}

impl Table {
    /// `None` for a table of the warehouse's own.
    pub fn external(&self) -> Option<External<'_>> {
        External::parse(&self.metadata_location)
    }

    /// Whether a column repeats the values of others, as Hudi's record key does.
    pub fn repeats_others(&self, column: &str) -> bool {
        self.external().is_some_and(|own| own.format == Format::Hudi) && hudi::KEY_COLUMNS.contains(&column)
    }

    pub fn check_is_own(&self) -> Result<()> {
        match self.external() {
            Some(_) => Err(Error::Unsupported(format!("changing \"{}\", which is an external table,", self.name))),
            None => Ok(()),
        }
    }
}
