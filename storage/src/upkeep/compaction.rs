//! Choosing the files to rewrite. The rewriting is a scan and a write, which the engine does.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::iceberg::mergeable;
use crate::{Content, DataFile, Partition, Result, Table};

/// In the background, a partition is packed once it has this many files to pack.
const FEWEST_IN_BACKGROUND: usize = 16;
/// In the background, a file is rewritten once this share of its rows is deleted.
const DELETED_SHARE: f64 = 0.1;
/// Files under this size cost so little to rewrite that their relative sizes do not matter.
const TINY_BYTES: u64 = 1 << 20;

/// Files are compacted apart on either side of this size, so that small ones never wait for a long rewrite.
const LARGE_BYTES: u64 = 4 << 20;
/// A transaction packs its own files up to this size.
const PACKED_UNCOMMITTED_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum FileSizes {
    Small,
    Large,
}

/// Files that are clearly worth rewriting unasked.
#[derive(Default)]
pub struct Compaction {
    pub files: Vec<DataFile>,
    /// Whether some partition has twice the files that make it worth packing.
    pub is_urgent: bool,
}

/// Cuts files, smallest first, into runs. One joins a run only if the smaller ones there together are as large, so a row
/// is rewritten few times.
fn runs_by_size(mut files: Vec<DataFile>) -> Vec<Vec<DataFile>> {
    files.sort_by_key(|file| file.size);
    let mut runs = Vec::<Vec<DataFile>>::new();
    let mut bytes = 0;
    for file in files {
        if runs.last().is_none_or(|run| file.size > TINY_BYTES.max(bytes).max(2 * run[0].size)) {
            runs.push(Vec::new());
            bytes = 0;
        }
        bytes += file.size;
        runs.last_mut().into_iter().for_each(|run| run.push(file.clone()));
    }
    runs
}

fn is_riddled(file: &DataFile) -> bool {
    let own = file.deletes.iter().filter(|deletes| deletes.referenced_file.is_some());
    own.map(|deletes| deletes.rows).sum::<u64>() as f64 >= DELETED_SHARE * file.rows as f64
        || file.deletes.len() >= FEWEST_IN_BACKGROUND
}

fn by_partition(files: Vec<DataFile>) -> impl Iterator<Item = Vec<DataFile>> {
    let mut partitions = BTreeMap::<Partition, Vec<DataFile>>::new();
    files.into_iter().for_each(|file| partitions.entry(file.partition.clone()).or_default().push(file));
    partitions.into_values()
}

impl Table {
    fn small_file_bytes(&self) -> Result<u64> {
        Ok(self.settings()?.target_file_bytes as u64 / 4 * 3)
    }

    /// Of `files`: those with deletes, those from another partitioning or order,
    /// and small ones that have something to be packed with.
    pub fn files_to_optimize(&self, files: Vec<DataFile>) -> Result<Vec<DataFile>> {
        let (small, order) = (self.small_file_bytes()?, self.metadata.default_sort_order_id);
        let is_stale = |file: &DataFile| {
            file.has_deletes()
                || file.partition.spec_id != self.metadata.default_spec_id
                || order != 0 && file.sort_order_id != Some(order)
        };
        // Rows from another partitioning can land beside any small file.
        let moves_rows = files.iter().any(|file| file.partition.spec_id != self.metadata.default_spec_id);
        let groups = by_partition(files).map(|mut files| {
            files.retain(|file| file.size < small || is_stale(file));
            if moves_rows || files.len() > 1 || files.iter().any(is_stale) { files } else { Vec::new() }
        });
        Ok(groups.flatten().collect())
    }

    /// Of the small files that this transaction has written, those of which a partition has `fewest`, in their order.
    pub async fn uncommitted_files_to_pack(&self, fewest: usize) -> Result<Vec<DataFile>> {
        let small = self.small_file_bytes()?.min(PACKED_UNCOMMITTED_BYTES);
        let mut counts = BTreeMap::<&Partition, usize>::new();
        let added = self.added_files().iter().map(|added| &added.entry);
        added
            .filter(|file| (file.size as u64) < small)
            .for_each(|file| *counts.entry(&file.partition).or_default() += 1);
        counts.retain(|_, count| *count >= fewest);
        let mut files = if counts.is_empty() { Vec::new() } else { self.uncommitted_files().await? };
        files.retain(|file| file.size < small && counts.contains_key(&file.partition));
        Ok(files)
    }

    /// With up to `most_bytes` of files.
    pub async fn compaction(&self, sizes: FileSizes, most_bytes: u64) -> Result<Compaction> {
        // A commit to `main` would keep a branch that is ahead of it from being fast-forwarded.
        let is_ahead = |branch: &Table| branch.descends_from(self);
        let has_little = |key| self.snapshot().is_none_or(|snapshot| snapshot.count(key).is_some_and(|n| n == 0));
        let files = self.snapshot().and_then(|snapshot| snapshot.count("total-data-files"));
        if !self.settings()?.auto_optimize
            || self.format_version() < 2
            || has_little("total-delete-files") && files.is_some_and(|files| files < FEWEST_IN_BACKGROUND as i64)
            || self.branches()[1..].iter().any(is_ahead)
        {
            return Ok(Compaction::default());
        }
        let small = self.small_file_bytes()?;
        let mut files = self.all_data_files().await?;
        files.retain(|file| (file.size >= LARGE_BYTES) == (sizes == FileSizes::Large));
        let places: HashMap<_, _> = files.iter().map(|file| file.location.clone()).zip(0..).collect();
        let mut chosen = Compaction::default();
        let mut room = most_bytes;
        for run in by_partition(files).flat_map(runs_by_size) {
            let totals = run.iter().take_while(|file| file.size < small).scan(0, |bytes, file| {
                *bytes += file.size;
                Some(*bytes)
            });
            let packed = Some(totals.take_while(|bytes| *bytes <= room).count());
            let packed = packed.filter(|count| *count >= FEWEST_IN_BACKGROUND).unwrap_or(0);
            chosen.is_urgent |= packed >= 2 * FEWEST_IN_BACKGROUND;
            for (position, file) in run.into_iter().enumerate() {
                if (position < packed || is_riddled(&file)) && file.size <= room {
                    room -= file.size;
                    chosen.files.push(file);
                }
            }
        }
        // Rows that came in order stay so, and their bounds go on pruning.
        chosen.files.sort_by_key(|file| -> usize { places[&file.location] });
        Ok(chosen)
    }

    /// Has the next snapshot merge its small manifests, and drop the delete files that apply to nothing.
    pub async fn tidy_manifests(&mut self) -> Result<()> {
        let files = self.all_data_files().await?;
        let applying: HashSet<_> = files.iter().flat_map(|file| &file.deletes).map(|deletes| deletes.id()).collect();
        let deletes = self.files().await?.into_iter().filter(|file| file.content != Content::Data);
        let ids = deletes.map(|file| (file.location, file.blob.map(|(offset, _)| offset)));
        let dangling: Vec<_> = ids.filter(|id| !applying.contains(id)).collect();
        if self.changes().is_some()
            || !dangling.is_empty()
            || !mergeable(self, &self.manifest_list().await?, 2, true).is_empty()
        {
            let changes = self.changes_mut()?;
            changes.merges_manifests = true;
            changes.dangling.extend(dangling);
        }
        Ok(())
    }
}
