//! From a snapshot and a predicate to the data files that may match: manifests, then partitions,
//! then each file's column statistics.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use serde::{Deserialize, Serialize};

use super::manifest::Manifest;
use super::manifest_list::ManifestFile;
use super::{Table, Transform};
use crate::{Bounds, Error, Predicate, Result};

/// A Parquet file to read, whatever kind of table it came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    pub location: String,
    pub size: u64,
    pub rows: u64,
    /// Columns that partition the file by identity. If it lacks one, its values are not NULL.
    pub partition_columns: Vec<i32>,
}

/// What each level kept and skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PlanCounts {
    pub manifests_kept: usize,
    pub manifests_skipped: usize,
    /// Files in the skipped manifests count here too.
    pub files_skipped_by_partition: usize,
    pub files_skipped_by_bounds: usize,
}

#[derive(Clone, Debug, Default)]
pub struct ScanPlan {
    /// Oldest commit first, and within a commit in the order written.
    pub files: Vec<DataFile>,
    pub counts: PlanCounts,
}

/// A column over the whole table, for estimates only.
#[derive(Clone, Debug, Default)]
pub struct ColumnSummary {
    /// For types that [`crate::Value::Int`] represents.
    pub range: Option<(i128, i128)>,
}

impl Table {
    /// The manifests that hold data files, oldest first.
    fn data_manifests<'a>(&self, list: &'a [ManifestFile]) -> Result<Vec<&'a ManifestFile>> {
        let mut filled: Vec<_> = list.iter().filter(|manifest| manifest.live_files() != Some(0)).collect();
        if filled.iter().any(|manifest| manifest.holds_deletes) {
            return Err(Error::Unsupported(format!("reading table \"{}\", which has delete files,", self.name)));
        }
        filled.sort_by_key(|manifest| manifest.sequence_number);
        Ok(filled)
    }

    pub async fn plan(&self, predicate: &Predicate) -> Result<ScanPlan> {
        let (list, schema) = (self.manifest_list().await?, self.schema());
        let listed = self.data_manifests(&list)?;
        let mut plan = ScanPlan::default();

        let mut projections = HashMap::new();
        let mut is_kept = vec![false; listed.len()];
        for spec_id in listed.iter().map(|manifest| manifest.spec_id).collect::<BTreeSet<_>>() {
            let spec = self.metadata.spec(spec_id)?;
            let projected = spec.project(predicate, schema);
            let members: Vec<_> = (0..listed.len()).filter(|at| listed[*at].spec_id == spec_id).collect();
            let kept = projected.may_match(members.len(), |field_id| {
                let (position, ty) = spec.find(field_id, schema)?;
                let zones: Vec<_> = members.iter().map(|at| listed[*at].zone(position, &ty)).collect();
                Some(Arc::new(Bounds::new(&ty, &zones)))
            });
            kept.set_indices().for_each(|member| is_kept[members[member]] = true);
            projections.insert(spec_id, (spec, projected));
        }
        let mut kept = Vec::new();
        for (manifest, is_kept) in listed.iter().zip(is_kept) {
            match is_kept {
                true => kept.push(*manifest),
                false => plan.counts.files_skipped_by_partition += manifest.live_files().unwrap_or(0) as usize,
            }
        }
        plan.counts.manifests_kept = kept.len();
        plan.counts.manifests_skipped = listed.len() - kept.len();

        for (entry, manifest) in kept.iter().zip(self.cache.manifests(&kept).await?) {
            let (spec, projected) = &projections[&entry.spec_id];
            let by_partition =
                projected.may_match(manifest.len(), |id| manifest.partition_bounds(id, &spec.find(id, schema)?.1));
            let in_partition = &by_partition & &manifest.live;
            plan.counts.files_skipped_by_partition += manifest.live.count_set_bits() - in_partition.count_set_bits();
            if in_partition.count_set_bits() == 0 {
                continue;
            }
            let by_bounds =
                predicate.may_match(manifest.len(), |id| manifest.column_bounds(id, &schema.locate(id)?.1.ty));
            let matching = &in_partition & &by_bounds;
            plan.counts.files_skipped_by_bounds += in_partition.count_set_bits() - matching.count_set_bits();
            let identities = spec.fields.iter().filter(|field| field.transform == Transform::Identity);
            add_files(&mut plan.files, &manifest, &matching, identities.map(|field| field.source_id).collect())?;
        }
        Ok(plan)
    }

    /// The number of rows, and a summary of each column.
    pub async fn summary(&self) -> Result<(u64, Vec<ColumnSummary>)> {
        /// Estimates are not worth reading the manifests that pruning would skip.
        const MOST_MANIFESTS: usize = 16;
        let list = self.manifest_list().await?;
        let listed = self.data_manifests(&list)?;
        let rows = listed.iter().filter_map(|manifest| manifest.live_rows()).fold(0, i64::saturating_add);
        let manifests = if listed.len() <= MOST_MANIFESTS { self.cache.manifests(&listed).await? } else { Vec::new() };
        let columns = self.schema().fields.iter().map(|field| {
            let ranges = manifests.iter().filter_map(|m| m.column_bounds(field.id, &field.ty)?.integer_range(&m.live));
            let range = ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
            ColumnSummary { range: range.filter(|(lower, upper)| *lower != i128::MIN && *upper != i128::MAX) }
        });
        Ok((rows.max(0) as u64, columns.collect()))
    }
}

fn add_files(
    files: &mut Vec<DataFile>,
    manifest: &Manifest,
    chosen: &BooleanBuffer,
    partition_columns: Vec<i32>,
) -> Result<()> {
    for entry in chosen.set_indices() {
        let (location, format) = (manifest.locations.value(entry), manifest.formats.value(entry));
        if !format.eq_ignore_ascii_case("parquet") {
            return Err(Error::Unsupported(format!("the {format} data file \"{location}\"")));
        }
        files.push(DataFile {
            location: location.to_owned(),
            size: manifest.sizes.value(entry) as u64,
            rows: manifest.rows.value(entry) as u64,
            partition_columns: partition_columns.clone(),
        });
    }
    Ok(())
}
