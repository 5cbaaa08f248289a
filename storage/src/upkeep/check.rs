//! Finding the files that a kept snapshot needs and lacks.

use super::reachable::Reachable;
use futures::{StreamExt, stream};

use crate::{Error, Result, Warehouse};

const SIZES_AT_ONCE: usize = 16;

#[derive(Debug, Default)]
pub struct Checked {
    pub files: usize,
    /// Each names a table and a file.
    pub problems: Vec<String>,
}

impl Warehouse {
    /// Covers every snapshot of every table, dropped ones included. Data files are only measured.
    pub async fn check(&self) -> Result<Checked> {
        let _no_removals = self.registry.forbid_removal().await?;
        let (catalog, mut checked) = (self.catalog().await?, Checked::default());
        for (name, location) in catalog.stored_tables() {
            let mut report = |problem: String| checked.problems.push(format!("{name}: {problem}"));
            let loaded = async { self.store().size(location).await.and(self.load_table(name, location).await) };
            let Ok(table) = loaded.await.map_err(|error| report(error.to_string())) else { continue };
            let Reachable { files, failures } = Reachable::from(&table, table.snapshots()).await;
            // A missing one is reported below, with the snapshot that needs it.
            failures.iter().filter(|error| !error.is_missing()).for_each(|error| report(error.to_string()));
            let sizes = Vec::from_iter(files.keys().map(|location| self.store().size(location)));
            let sizes: Vec<_> = stream::iter(sizes).buffered(SIZES_AT_ONCE).collect().await;
            for ((location, (recorded, snapshot_id)), size) in files.iter().zip(sizes) {
                let problem = match (size, recorded) {
                    (Err(error @ Error::Unavailable(_)), _) => return Err(error),
                    (Ok(size), Some(recorded)) if size != *recorded => {
                        format!("\"{}\" has {size} bytes, and should have {recorded}", self.store().place(location)?)
                    }
                    (Ok(_), _) => continue,
                    (Err(error), _) => error.to_string(),
                };
                report(format!("{problem}; snapshot {snapshot_id} needs it"));
            }
            checked.files += files.len() + 1;
        }
        Ok(checked)
    }
}
