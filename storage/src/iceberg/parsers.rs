//! The parsers of a table's files, by themselves, for the fuzzer.

use super::manifest::{Detail, Manifest};
use super::{ManifestFile, decode_bitmap, decode_vector};
use crate::metadata::{PartitionSpec, TableMetadata};
use crate::{Positions, Result, Type};

const NAME: &str = "the input";

pub fn table_metadata(bytes: &[u8]) -> Result<()> {
    let metadata = TableMetadata::parse(NAME, bytes)?;
    drop(metadata.schema().to_arrow());
    crate::Properties::read(&metadata.properties).and(metadata.to_json()).map(drop)
}

pub fn manifest_list(bytes: &[u8]) -> Result<()> {
    super::manifest_list::decode(NAME, bytes).map(drop)
}

pub fn manifest(bytes: &[u8]) -> Result<()> {
    let (manifest, listed) = (
        Manifest::decode(NAME, bytes, Detail::Outline).and(Manifest::decode(NAME, bytes, Detail::Whole))?,
        ManifestFile::default(),
    );
    drop((manifest.column_bounds(1, &Type::Long), manifest.partition_bounds(1000, &Type::Int)));
    manifest.rows_under(&listed, &PartitionSpec::default()).carried().map(drop)
}

/// Also without the frame, whose checksum a fuzzer seldom gets right.
pub fn deletion_vector(bytes: &[u8]) -> Option<Positions> {
    decode_vector(bytes).or_else(|| decode_bitmap(bytes)).inspect(|rows| _ = rows.iter().take(100_000).count())
}
