//! Which snapshots a table's retention keeps. This may err only by keeping too much.

use std::collections::HashSet;

use crate::metadata::STATISTICS_KEYS;
use crate::{MAIN, Result, Table};

impl Table {
    /// Drops the tags and branches that have outlived their own retention, counted from their snapshot or,
    /// so that one on a quiet table protects something, from when they were made.
    pub(super) fn drop_expired_references(&mut self, now_ms: i64) -> Result<Vec<String>> {
        let default_age = self.settings()?.max_ref_age_ms;
        let expired = self.references().iter().filter(|(name, reference)| {
            let since = self.metadata.head(name).map(|head| head.timestamp_ms).max(self.reference_since_ms(name));
            let age = since.map_or(0, |since| now_ms.saturating_sub(since));
            *name != MAIN && age > reference.max_ref_age_ms.unwrap_or(default_age)
        });
        let expired: Vec<_> = expired.map(|(name, _)| name.clone()).collect();
        expired.iter().try_for_each(|name| self.drop_reference(name))?;
        Ok(expired)
    }

    /// A snapshot's age counts from when it was superseded. So every instant of the retention can
    /// still be read, and the first change to a table that had long been quiet can be undone.
    pub(super) fn retained_snapshots(&self, now_ms: i64, retention_ms: Option<i64>) -> Result<HashSet<i64>> {
        let settings = self.settings()?;
        let cutoff =
            |own_ms: Option<i64>| now_ms.saturating_sub(own_ms.or(retention_ms).unwrap_or(settings.retention_ms));
        let recent = self.snapshots().iter().filter(|snapshot| snapshot.timestamp_ms > cutoff(None));
        let mut kept: HashSet<_> = recent.map(|snapshot| snapshot.snapshot_id).collect();
        let superseded = self.history().windows(2).filter(|pair| pair[1].timestamp_ms > cutoff(None));
        kept.extend(superseded.map(|pair| pair[0].snapshot_id));
        let main = self.on_branch(MAIN)?;
        for (name, reference) in self.references() {
            kept.insert(reference.snapshot_id);
            let Ok(branch) = self.on_branch(name) else { continue };
            // Without the commits in between, nothing would show that it can be published.
            if main.snapshot().is_some() && branch.descends_from(&main) {
                kept.extend(
                    branch.ancestors().map(|own| own.snapshot_id).take_while(|id| Some(*id) != main.snapshot_id()),
                );
            }
            let fewest = reference.min_snapshots_to_keep.map_or(settings.min_snapshots, |count| count as usize);
            let needs_parent = branch.ancestors().enumerate().take_while(|(newer, snapshot)| {
                newer + 1 < fewest || snapshot.timestamp_ms > cutoff(reference.max_snapshot_age_ms)
            });
            kept.extend(needs_parent.filter_map(|(_, snapshot)| snapshot.parent_snapshot_id));
        }
        Ok(kept)
    }

    /// Whether it asks for `VACUUM`, and has something that may have outlived its retention.
    pub fn is_due_for_vacuum(&self) -> Result<bool> {
        let now_ms = chrono::Utc::now().timestamp_millis();
        if !self.settings()?.auto_vacuum {
            return Ok(false);
        }
        let kept = self.retained_snapshots(now_ms, None)?;
        Ok(self.snapshots().iter().any(|snapshot| !kept.contains(&snapshot.snapshot_id))
            || !self.clone().drop_expired_references(now_ms)?.is_empty())
    }

    pub(super) fn remove_snapshots(&mut self, expired: &HashSet<i64>) -> Result<()> {
        let removes_old_metadata = self.settings()?.removes_old_metadata;
        let metadata = self.edit()?;
        metadata.remove_snapshots(expired);
        // `RESTORE` reads only the metadata files of kept versions.
        let oldest = metadata.snapshots.iter().map(|snapshot| snapshot.timestamp_ms).min();
        metadata.metadata_log.retain(|entry| !removes_old_metadata || Some(entry.timestamp_ms) >= oldest);
        for key in STATISTICS_KEYS {
            if let Some(files) = metadata.other.get_mut(key).and_then(|files| files.as_array_mut()) {
                files.retain(|file| file["snapshot-id"].as_i64().is_none_or(|id| !expired.contains(&id)));
            }
        }
        Ok(())
    }
}
