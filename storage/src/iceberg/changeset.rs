//! What a transaction has done to one branch's rows. However many statements made it, it is
//! committed as one snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use super::deletes::DeleteId;
use super::entry::Entry;
use super::manifest::{Detail, Manifest};
use super::manifest_list::ManifestFile;
use super::plan::UNCOMMITTED_SEQUENCE;
use super::{DataFile, FileEntry, Positions, Table, manifest_writer};
use crate::distinct::Sketch;
use crate::store::Uncommitted;
use crate::{Error, Predicate, Result};

/// A data file that is on disk, and that no snapshot names yet.
#[derive(Clone, Debug)]
pub struct AddedFile {
    pub entry: Arc<FileEntry>,
    pub(crate) file: Arc<Uncommitted>,
    /// By field id.
    pub(crate) sketches: Arc<[(i32, Sketch)]>,
}

/// One statement's change.
#[derive(Default)]
pub struct RowChange {
    pub added: Vec<AddedFile>,
    /// As they were planned.
    pub removed: Vec<DataFile>,
    pub deleted: Vec<(DataFile, Positions)>,
    /// Whether rows that others add meanwhile would have changed what the statement did.
    pub depends_on_all_rows: bool,
    pub meaning: Meaning,
}

/// How the rows that go relate to the rows that come.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Meaning {
    /// They are the same rows, in other files.
    #[default]
    Compaction,
    /// Rows that agree on these fields are one row, updated. With no fields, all of them are.
    UpdatesBy(Vec<i32>),
    Other,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Changeset {
    pub added: Vec<AddedFile>,
    pub removed: BTreeMap<String, DataFile>,
    /// Delete files are written at the commit, on top of whatever others have deleted by then.
    pub deleted: BTreeMap<String, (DataFile, Arc<Positions>)>,
    /// Delete files that apply to nothing.
    pub dangling: BTreeSet<DeleteId>,
    pub depends_on_all_rows: bool,
    pub meaning: Meaning,
    pub merges_manifests: bool,
    /// For the snapshot's summary.
    pub note: Option<(String, String)>,
    manifests: OnceLock<Vec<ManifestFile>>,
}

/// Of at least one file, all of one partition spec.
pub(crate) fn manifest_in_memory(table: &Table, sequence_number: i64, files: Vec<FileEntry>) -> Result<ManifestFile> {
    let entries: Vec<_> = files.into_iter().map(|file| Entry::added(0, file)).collect();
    let (bytes, listed) = manifest_writer::encode(table, String::new(), 0, sequence_number, &entries)?;
    Ok(ManifestFile { in_memory: Some(Arc::new(Manifest::decode("a new manifest", &bytes, Detail::Whole)?)), ..listed })
}

impl Changeset {
    /// `added` as manifests in memory, so that it is planned like any other files.
    pub(super) fn manifests(&self, table: &Table) -> Result<&[ManifestFile]> {
        if let Some(manifests) = self.manifests.get() {
            return Ok(manifests);
        }
        let runs = self.added.chunk_by(|a, b| a.entry.partition.spec_id == b.entry.partition.spec_id);
        let manifests = runs.map(|files| {
            manifest_in_memory(table, UNCOMMITTED_SEQUENCE, files.iter().map(|file| (*file.entry).clone()).collect())
        });
        let manifests = manifests.collect::<Result<_>>()?;
        Ok(self.manifests.get_or_init(|| manifests))
    }

    /// With the rows of another transaction, whose changes have the same meaning and were checked against these.
    pub(super) fn with(&self, other: &Self) -> Self {
        let mut both = Self { manifests: OnceLock::new(), ..self.clone() };
        both.added.extend_from_slice(&other.added);
        both.removed.extend(other.removed.clone());
        other.deleted.values().for_each(|(file, rows)| both.delete(file.clone(), rows));
        both
    }

    fn delete(&mut self, file: DataFile, rows: &Positions) {
        let (_, all) = self.deleted.entry(file.location.clone()).or_insert((file, Arc::default()));
        *Arc::make_mut(all) |= rows;
    }

    /// The committed files that it removes or deletes from, as they were planned.
    pub(super) fn touched(&self) -> impl Iterator<Item = &DataFile> {
        self.removed.values().chain(self.deleted.values().map(|(file, _)| file)).filter(|file| file.is_committed())
    }
}

impl Table {
    pub(crate) fn changes_mut(&mut self) -> Result<&mut Changeset> {
        self.check_is_writable()?;
        let past = || Error::Invalid(format!("a past version of \"{}\" cannot be changed", self.name));
        let branch = self.branch().ok_or_else(past)?.to_owned();
        let changes = Arc::make_mut(self.draft.changes.entry(branch).or_default());
        changes.manifests.take();
        Ok(changes)
    }

    pub(crate) fn check_is_writable(&self) -> Result<()> {
        self.check_is_own()?;
        match self.format_version() {
            1 => Err(Error::Unsupported(format!("writing to \"{}\", an Iceberg version 1 table,", self.name))),
            _ => Ok(()),
        }
    }

    pub fn change_rows(&mut self, change: RowChange) -> Result<()> {
        if change.added.is_empty()
            && change.removed.is_empty()
            && change.deleted.is_empty()
            && !change.depends_on_all_rows
        {
            return Ok(());
        }
        let changes = self.changes_mut()?;
        changes.depends_on_all_rows |= change.depends_on_all_rows;
        changes.meaning = match (std::mem::take(&mut changes.meaning), change.meaning) {
            (Meaning::Compaction, only) | (only, Meaning::Compaction) => only,
            (earlier, later) if earlier == later => later,
            _ => Meaning::Other,
        };
        change.deleted.into_iter().for_each(|(file, rows)| changes.delete(file, &rows));
        let mut never_committed = BTreeSet::new();
        for file in change.removed {
            changes.deleted.remove(&file.location);
            match file.is_committed() {
                true => _ = changes.removed.insert(file.location.clone(), file),
                false => _ = never_committed.insert(file.location),
            }
        }
        changes.added.retain(|added| !never_committed.contains(&added.entry.location));
        changes.added.extend(change.added);
        Ok(())
    }

    pub fn append(&mut self, added: Vec<AddedFile>) -> Result<()> {
        self.change_rows(RowChange { added, meaning: Meaning::Other, ..RowChange::default() })
    }

    /// This branch's uncommitted data files.
    pub fn added_files(&self) -> &[AddedFile] {
        self.changes().map_or(&[], |changes| &changes.added)
    }

    /// The same, to be read.
    pub async fn uncommitted_files(&self) -> Result<Vec<DataFile>> {
        let mut files = self.all_data_files().await?;
        files.retain(|file| !file.is_committed());
        Ok(files)
    }

    pub async fn all_data_files(&self) -> Result<Vec<DataFile>> {
        Ok(self.plan(&Predicate::TRUE).await?.files)
    }
}
