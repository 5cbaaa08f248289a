//! Creating, dropping and moving tags and branches.

use std::sync::Arc;

use super::Table;
use super::history::reference_since_key;
use super::table::Version;
use crate::metadata::{MAIN, Reference, ReferenceKind};
use crate::{Error, Result};

impl Table {
    /// Creates or replaces a reference to a snapshot. `None` is a new, empty one.
    pub async fn set_reference(
        &mut self,
        name: &str,
        kind: ReferenceKind,
        snapshot_id: Option<i64>,
        max_ref_age_ms: Option<i64>,
    ) -> Result<()> {
        self.check_is_not_main(name)?;
        self.draft.changes.remove(name);
        self.edit()?.refs.remove(name);
        if snapshot_id.is_none() {
            self.draft.changes.insert(name.to_owned(), Arc::default());
            self.seal().await?;
        }
        let snapshot_id = snapshot_id.or(self.metadata.head(name).map(|head| head.snapshot_id)).unwrap_or_default();
        self.edit()?.refs.insert(name.to_owned(), Reference { max_ref_age_ms, ..Reference::new(kind, snapshot_id) });
        Ok(())
    }

    /// Gives this branch a snapshot under the present columns, if they have changed since its last.
    pub async fn seal_columns(&mut self) -> Result<()> {
        if self.snapshot().is_some_and(|head| self.at(Some(head)).schema().fields != self.schema().fields) {
            self.changes_mut()?;
        }
        self.seal().await
    }

    fn check_is_not_main(&self, name: &str) -> Result<()> {
        match name {
            MAIN => Err(Error::Invalid(format!("\"main\" is the table \"{}\" itself; RESTORE moves it", self.name))),
            _ => Ok(()),
        }
    }

    pub fn drop_reference(&mut self, name: &str) -> Result<()> {
        self.check_is_not_main(name)?;
        self.draft.changes.remove(name);
        self.edit()?.refs.remove(name);
        self.properties_mut()?.remove(&reference_since_key(name));
        Ok(())
    }

    /// Moves `branch` to `target`, which must already have all of its commits.
    pub async fn fast_forward(&mut self, branch: &str, target: &str) -> Result<()> {
        self.seal().await?;
        let (from, to) = (self.on_branch(branch)?, self.at_version(target)?);
        if !to.descends_from(&from) {
            return Err(Error::Invalid(format!(
                "cannot fast-forward \"{branch}\" to \"{target}\", which lacks some of its commits"
            )));
        }
        if let Some(snapshot_id) = to.snapshot_id().filter(|id| Some(*id) != from.snapshot_id()) {
            self.edit()?.set_head(branch, snapshot_id);
        }
        Ok(())
    }

    /// Makes a kept snapshot the head of this branch again.
    pub fn roll_back(&mut self, snapshot_id: i64) -> Result<()> {
        let branch = self.branch().unwrap_or(MAIN).to_owned();
        self.at_snapshot(snapshot_id)?;
        self.draft.changes.remove(&branch);
        self.edit()?.set_head(&branch, snapshot_id);
        Ok(())
    }

    /// The table on each of its branches, `main` first.
    pub fn branches(&self) -> Vec<Self> {
        let others = self.references().iter().filter(|(name, reference)| *name != MAIN && reference.is_branch());
        let names = std::iter::once(MAIN).chain(others.map(|(name, _)| name.as_str()));
        names.map(|name| self.with_version(Version::Branch(name.into()))).collect()
    }
}
