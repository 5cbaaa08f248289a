//! What a scan would read, from its manifests and footers alone.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use datafusion::logical_expr::TableScan;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::Result;
use tarn_storage::{Predicate, Transform};

use super::Source;
use super::conceal::GroupChoice;
use super::exec::{Run, Scan};
use super::provider::Files;
use super::row_groups::OpenFile;

/// This many footers are read even when fewer show that a limit is exceeded, so that the figure is exact.
const FEWEST_FILES: usize = 64;

async fn counted_groups(run: Arc<Run>, file: usize, choice: Option<&GroupChoice>) -> Result<(OpenFile, BooleanBuffer)> {
    let file = OpenFile::new(run, file).await?;
    let kept = file.may_match(file.run.predicate(), 0..file.footer.metadata().num_row_groups());
    let counted = match choice {
        Some(choice) => choice.groups(&file, kept).await?,
        None => kept,
    };
    Ok((file, counted))
}

impl Source {
    /// No scan of it reads more. `None` if that is not known offhand.
    pub fn most_bytes(&self) -> Option<u64> {
        match &self.files {
            Files::Iceberg(table) if table.has_uncommitted_rows() => None,
            Files::Iceberg(table) => {
                table.snapshot().map_or(Some(0), |own| own.summary.get("total-files-size")?.parse().ok())
            }
            Files::Chosen(_, files, _) => Some(files.iter().map(|file| file.size).sum()),
            Files::Plain(plain) => Some(plain.files.iter().map(|file| file.size).sum()),
        }
    }

    /// Once the bytes exceed `enough`, those of the remaining files are extrapolated.
    pub async fn forecast(&self, scan: &TableScan, enough: u64) -> Result<u64> {
        self.bytes_of(self.planned(self.pruned_by(&scan.filters)).await?, scan, enough, None).await
    }

    pub(super) async fn planned(&self, predicate: Predicate) -> Result<Scan> {
        Self { targets: None, ..self.clone() }.unfiltered(Vec::new(), predicate).await
    }

    /// Of the columns that `scan` uses, in the row groups that `planned` keeps, or that `choice` takes instead.
    pub(super) async fn bytes_of(
        &self,
        planned: Scan,
        scan: &TableScan,
        enough: u64,
        choice: Option<&GroupChoice>,
    ) -> Result<u64> {
        let mut columns: BTreeSet<_> =
            scan.projection.clone().unwrap_or_else(|| (0..self.types.len()).collect()).into_iter().collect();
        let tested = scan.filters.iter().flat_map(|filter| filter.column_refs());
        columns.extend(tested.filter_map(|column| self.arrow_schema.index_of(&column.name).ok()));
        let run = Arc::new(Run::new(Arc::new(planned)));
        let files = &run.scan.plan.files;
        let is_exact = |_: &usize| scan.filters.is_empty() && !files.iter().any(|file| file.has_deletes());
        let fetch = scan.fetch.filter(is_exact);
        let mut wanted_rows = fetch.map_or(u64::MAX, |rows| rows as u64);

        let mut opened = stream::iter(0..files.len())
            .map(|file| counted_groups(run.clone(), file, choice))
            .boxed()
            .buffered(self.options.threads);
        let mut bytes = 0_u64;
        while wanted_rows > 0
            && let Some((file, counted)) = opened.try_next().await?
        {
            let groups = file.footer.metadata().row_groups();
            for group in counted.set_indices() {
                if wanted_rows > 0 {
                    bytes = bytes.saturating_add(file.stored_bytes(group, |column| columns.contains(column)));
                    wanted_rows = wanted_rows.saturating_sub(groups[group].num_rows() as u64);
                }
            }
            if bytes > enough && file.index + 1 >= FEWEST_FILES && fetch.is_none() {
                let [seen, all] =
                    [&files[..=file.index], files].map(|files| files.iter().map(|own| own.size as f64).sum::<f64>());
                return Ok(bytes.max((bytes as f64 * all / seen) as u64));
            }
        }
        Ok(bytes)
    }

    /// The columns that a filter prunes best by, for a hint.
    pub fn layout(&self) -> Vec<String> {
        let Some(table) = self.table() else { return Vec::new() };
        let mut partitions = table.partitioned_by().unwrap_or_default();
        let mut sorted = table.sorted_by();
        if self.hides_live_rows() {
            partitions.retain(|term| !matches!(term.transform, Transform::Bucket(_) | Transform::Truncate(_)));
            sorted.clear();
        }
        let partitions = partitions.into_iter().map(|term| (term.source_id, "partition"));
        let terms = partitions.chain(sorted.into_iter().map(|term| (term.source_id, "sort")));
        let mut seen = BTreeSet::new();
        let named =
            terms.filter(|(id, _)| seen.insert(*id)).filter_map(|(id, kind)| Some((&table.field(id)?.name, kind)));
        named.map(|(name, kind)| format!("{name} (its {kind} column)")).collect()
    }
}
