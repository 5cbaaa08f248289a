//! Delete files: which of them apply to a data file, and the rows that they name by position.
//! Equality deletes compare values, which is the scan's work.

mod index;
pub(super) mod position_file;
pub(super) mod puffin;
mod vector;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(super) use index::DeleteIndex;
pub(crate) use puffin::verify as verify_puffin;
pub(crate) use vector::{decode as decode_vector, decode_bitmap, unframed};

use super::cache::Decoded;
use super::{DataFile, FileEntry, Partition, Table};
use crate::error::blocking;
use crate::store::NewFiles;
use crate::{Error, Result};

/// A delete file of no more rows costs as little to write again as to keep.
const ALWAYS_MERGED_ROWS: u64 = 4096;

/// Rows of one data file, counted from 0.
pub type Positions = roaring::RoaringTreemap;

/// By the data file's location as its manifest has it, which a move of the warehouse leaves alone.
pub(crate) type PositionsByFile = HashMap<String, Arc<Positions>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeleteFile {
    pub location: String,
    pub format: String,
    pub rows: u64,
    pub sequence_number: i64,
    pub partition: Partition,
    /// `None` for deletes by position.
    pub equality_ids: Option<Vec<i32>>,
    /// The one data file that it is for, if that is known.
    pub(crate) referenced_file: Option<String>,
    pub(crate) blob: Option<(i64, i64)>,
}

/// Several deletion vectors can share a file, so the offset is part of what names one.
pub(crate) type DeleteId = (String, Option<i64>);

impl DeleteFile {
    pub(crate) fn id(&self) -> DeleteId {
        (self.location.clone(), self.blob.map(|(offset, _)| offset))
    }

    pub fn check_is_parquet(&self) -> Result<()> {
        match self.format.eq_ignore_ascii_case("parquet") {
            true => Ok(()),
            false => Err(Error::Unsupported(format!("the {} delete file \"{}\"", self.format, self.location))),
        }
    }
}

fn cache_key(id: &DeleteId) -> String {
    serde_json::json!(id).to_string()
}

impl Table {
    /// Every row of `file` that is deleted by position, or masked.
    pub async fn deleted_positions(&self, file: &DataFile) -> Result<Arc<Positions>> {
        let mut parts: Vec<_> = file.masked.iter().cloned().collect();
        for deletes in file.deletes.iter().filter(|deletes| deletes.equality_ids.is_none()) {
            parts.extend(self.read_positions(deletes).await?.get(&file.location).cloned());
        }
        Ok(parts.into_iter().reduce(|all, more| Arc::new(&*all | &*more)).unwrap_or_default())
    }

    async fn read_positions(&self, deletes: &Arc<DeleteFile>) -> Result<Arc<PositionsByFile>> {
        let location = &deletes.location;
        let key = cache_key(&deletes.id());
        if let Some(Decoded::Positions(positions)) = self.cache.get(&key) {
            return Ok(positions);
        }
        let positions = Arc::new(match (deletes.blob, &deletes.referenced_file) {
            (Some((offset @ 0.., length @ 0..)), Some(file)) => {
                let range = offset as u64..offset as u64 + length as u64;
                let bytes = self.store().read_ranges(location, &[range]).await?.remove(0);
                let rows = vector::decode(&bytes).filter(|rows| rows.len() == deletes.rows);
                let rows = rows.ok_or_else(|| Error::corrupt(location, "a deletion vector fails its checks"))?;
                HashMap::from([(file.clone(), Arc::new(rows))])
            }
            _ => {
                deletes.check_is_parquet()?;
                let (bytes, deletes) = (self.store().read(location).await?, deletes.clone());
                blocking(move || position_file::decode(&deletes.location, bytes, Some(deletes.rows))).await?
            }
        });
        self.cache.insert(&key, Decoded::Positions(positions.clone()));
        Ok(positions)
    }

    /// What to record when `rows` of `file` are deleted. The delete files that this takes in become `obsolete`.
    ///
    /// A vector must have all of a file's deleted rows. A position file takes in only those of about its own size, so
    /// each position is written a logarithmic number of times.
    pub(super) async fn rows_to_record(
        &self,
        file: &DataFile,
        rows: &Arc<Positions>,
        obsolete: &mut BTreeSet<DeleteId>,
    ) -> Result<Arc<Positions>> {
        let mut merged = file.deletes.clone();
        if self.format_version() < 3 {
            merged.retain(|deletes| deletes.referenced_file.is_some());
            merged.sort_by_key(|deletes| deletes.rows);
            let mut total = rows.len();
            let is_small = |deletes: &&Arc<DeleteFile>| {
                deletes.rows <= ALWAYS_MERGED_ROWS.max(2 * total) && {
                    total += deletes.rows;
                    true
                }
            };
            merged.truncate(merged.iter().take_while(is_small).count());
        }
        obsolete.extend(merged.iter().filter(|deletes| deletes.referenced_file.is_some()).map(|deletes| deletes.id()));
        self.deleted_positions(&DataFile { masked: Some(rows.clone()), deletes: merged, ..file.clone() }).await
    }

    /// Records the rows of each file, in the form that the table's version calls for.
    pub(super) fn encode_deletes(
        &self,
        deleted: &[(&DataFile, Arc<Positions>)],
        new_files: &mut NewFiles,
    ) -> Result<Vec<FileEntry>> {
        let mut store = |extension: &str, (bytes, mut entries): (Vec<u8>, Vec<FileEntry>)| {
            let file = self.new_file("data", &format!("{}-deletes.{extension}", self.file_names().new_id()))?;
            for entry in &mut entries {
                (entry.location, entry.size) = (file.location.clone(), bytes.len() as i64);
            }
            new_files.add(file, bytes);
            Result::<_>::Ok(entries)
        };
        if self.format_version() >= 3 && !deleted.is_empty() {
            return store("puffin", vector::encode_file(deleted)?);
        }
        let files = deleted.iter().map(|(file, rows)| {
            let bytes = position_file::encode(&[(file.location.as_str(), &**rows)])?;
            let entries = store("parquet", (bytes, vec![entry_for(file, rows, "PARQUET")]))?;
            // The next statement would read it back.
            let positions = Decoded::Positions(HashMap::from([(file.location.clone(), rows.clone())]).into());
            self.cache.insert(&cache_key(&(entries[0].location.clone(), None)), positions);
            Ok(entries)
        });
        Ok(files.collect::<Result<Vec<_>>>()?.concat())
    }
}

/// What both forms record, but for their own location and size.
fn entry_for(file: &DataFile, rows: &Positions, format: &str) -> FileEntry {
    let path = Some(file.location.clone().into_bytes());
    FileEntry {
        content: super::Content::PositionDeletes,
        format: format.into(),
        partition: file.partition.clone(),
        rows: rows.len() as i64,
        // Readers that predate `referenced_data_file` find the data file by these bounds.
        columns: vec![super::ColumnMetrics {
            field_id: position_file::PATH_FIELD_ID,
            lower: path.clone(),
            upper: path,
            ..Default::default()
        }],
        referenced_file: Some(file.location.clone()),
        ..FileEntry::default()
    }
}
