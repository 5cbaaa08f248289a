//! A scan's files, as plain data for the workers that read them.

use std::sync::Arc;

use datafusion::logical_expr::TableScan;
use serde::{Deserialize, Serialize};
use tarn_common::Result;
use tarn_storage::{DataFile, PortableSchema, PortableTable, Predicate, Reader, TEMPORARY_SCHEMA};
use tarn_types::SqlType;

use super::provider::Files;
use super::{ScanOptions, Source};

/// The row groups of a file that one worker reads.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FileSplit {
    /// The file's position among all those of the scan.
    pub place: usize,
    pub first_group: usize,
    pub every: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortableScan {
    name: String,
    schema: PortableSchema,
    types: Vec<SqlType>,
    table: PortableTable,
    files: Vec<(DataFile, FileSplit)>,
}

impl Source {
    /// The files that the scan's filters leave. `None` if only this process can read them, or must.
    pub async fn files_to_share(&self, scan: &TableScan) -> Result<Option<Vec<DataFile>>> {
        let files = match &self.files {
            _ if self.targets.is_some() || self.table().is_some_and(|own| own.name().schema == TEMPORARY_SCHEMA) => {
                None
            }
            Files::Iceberg(table) => Some(table.plan(&self.pruned_by(&scan.filters)).await?.files),
            Files::Chosen(_, files, _) => Some(files.to_vec()),
            Files::Plain(_) => None,
        };
        Ok(files.filter(|files| files.iter().all(|file| file.contents.is_none())))
    }

    pub fn portable(&self, files: Vec<(DataFile, FileSplit)>) -> Option<PortableScan> {
        let table = self.table()?.portable(files.iter().any(|(file, _)| file.equality_deletes().next().is_some()));
        Some(PortableScan {
            name: self.name.clone(),
            schema: (&self.schema).into(),
            types: self.types.clone(),
            table,
            files,
        })
    }

    /// If it `is_addressed`, a last column ascends with the rows' order in the whole scan.
    pub async fn of_portable(
        scan: PortableScan,
        is_addressed: bool,
        reader: &Reader,
        options: ScanOptions,
    ) -> Result<Self> {
        let (table, (files, file_splits)): (_, (Vec<_>, Vec<_>)) =
            (reader.open(scan.table).await?, scan.files.into_iter().unzip());
        let store = table.store().clone();
        let files = Files::Chosen(table.into(), files.into(), Predicate::TRUE);
        let source = Self::new(scan.name, scan.schema.into(), scan.types, store, files, options);
        let source = if is_addressed { source.with_addresses(Arc::default()) } else { source };
        Ok(Self { file_splits: Some(file_splits.into()), ..source })
    }

    /// What it reads of the file at this place in its plan.
    pub(super) fn file_split(&self, file: usize) -> FileSplit {
        self.file_splits
            .as_ref()
            .map_or(FileSplit { place: file, first_group: 0, every: 1 }, |file_splits| file_splits[file])
    }
}
