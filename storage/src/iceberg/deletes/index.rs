//! Matching delete files to data files. Leaving one out would bring its rows back.

use std::collections::HashMap;
use std::sync::Arc;

use super::DeleteFile;
use super::position_file::PATH_FIELD_ID;
use crate::iceberg::entry::Entry;
use crate::iceberg::{Content, FileEntry, Partition};
use crate::metadata::TableMetadata;
use crate::{Error, Result, Transform};

#[derive(Default)]
pub(crate) struct DeleteIndex {
    by_file: HashMap<String, Vec<Arc<DeleteFile>>>,
    by_partition: HashMap<Partition, Vec<Arc<DeleteFile>>>,
    /// Equality deletes of an unpartitioned spec, which reach every partition.
    global: Vec<Arc<DeleteFile>>,
}

fn referenced_file(file: &FileEntry) -> Option<String> {
    let by_bounds = || {
        let path = file.metrics(PATH_FIELD_ID).filter(|path| path.lower == path.upper)?;
        String::from_utf8(path.lower.clone()?).ok()
    };
    file.referenced_file.clone().or_else(by_bounds).filter(|_| file.content == Content::PositionDeletes)
}

impl DeleteIndex {
    pub(crate) fn new(metadata: &TableMetadata, entries: Vec<Entry>) -> Result<Self> {
        let mut index = Self::default();
        for Entry { file, sequence_number, .. } in entries {
            let equality_ids = match (file.content, &file.equality_ids) {
                (Content::PositionDeletes, _) => None,
                (Content::EqualityDeletes, Some(ids)) if !ids.is_empty() => Some(ids.clone()),
                _ => return Err(Error::corrupt(&file.location, "its manifest does not say how it deletes")),
            };
            let fields = &metadata.spec(file.partition.spec_id)?.fields;
            let deletes = DeleteFile {
                referenced_file: referenced_file(&file),
                location: file.location,
                format: file.format,
                rows: file.rows as u64,
                sequence_number: sequence_number.unwrap_or(0),
                partition: file.partition,
                equality_ids,
                blob: file.blob,
            };
            let list = match (&deletes.referenced_file, &deletes.equality_ids) {
                (Some(location), _) => index.by_file.entry(location.clone()).or_default(),
                (_, Some(_)) if fields.iter().all(|field| field.transform == Transform::Void) => &mut index.global,
                _ => index.by_partition.entry(deletes.partition.clone()).or_default(),
            };
            list.push(Arc::new(deletes));
        }
        Ok(index)
    }

    /// In a fixed order, so that two versions' lists can be compared.
    pub(crate) fn for_file(&self, location: &str, partition: &Partition, sequence_number: i64) -> Vec<Arc<DeleteFile>> {
        let scoped = self.by_file.get(location).into_iter().chain(self.by_partition.get(partition)).flatten();
        // A commit's positions can name its own rows, and its equality deletes cannot.
        let is_later = |deletes: &&Arc<DeleteFile>| match deletes.equality_ids {
            Some(_) => deletes.sequence_number > sequence_number,
            None => deletes.sequence_number >= sequence_number,
        };
        let mut applying: Vec<_> = scoped.chain(&self.global).filter(is_later).cloned().collect();
        // A vector holds all the positions that came before it.
        if applying.iter().any(|deletes| deletes.blob.is_some()) {
            applying.retain(|deletes| deletes.blob.is_some() || deletes.equality_ids.is_some());
        }
        applying.sort_by(|a, b| (&a.location, a.blob).cmp(&(&b.location, b.blob)));
        applying
    }
}
