//! The counts in a snapshot's summary.

use std::collections::BTreeMap;

use super::Content;
use super::entry::{Entry, Status};
use super::manifest_list::ManifestFile;
use crate::metadata::Snapshot;

/// Holds the field ids of [`super::Meaning::UpdatesBy`], as a JSON array.
pub(crate) const UPDATE_KEY: &str = "tarn.updates-by";

/// `changed` has the entries that the snapshot adds or removes.
pub(super) fn of<'a>(
    parent: Option<&Snapshot>,
    changed: impl Iterator<Item = &'a Entry>,
    manifests: &[ManifestFile],
) -> BTreeMap<String, String> {
    let mut counts = BTreeMap::<String, i64>::new();
    for Entry { status, file, .. } in changed {
        let (verb, data_verb) = if *status == Status::Added { ("added", "added") } else { ("removed", "deleted") };
        let (verb_here, files, rows) = match file.content {
            Content::Data => (data_verb, "data-files", "records"),
            Content::PositionDeletes => (verb, "delete-files", "position-deletes"),
            Content::EqualityDeletes => (verb, "delete-files", "equality-deletes"),
        };
        let size = file.blob.map_or(file.size, |(_, length)| length);
        for (verb, what, count) in [(verb_here, files, 1), (verb_here, rows, file.rows), (verb, "files-size", size)] {
            let total = counts.entry(format!("{verb}-{what}")).or_default();
            *total = total.saturating_add(count);
        }
    }
    let listed = |holds_deletes, measure: fn(&ManifestFile) -> Option<i64>| {
        manifests.iter().filter(|manifest| manifest.holds_deletes == holds_deletes).map(measure).sum::<Option<i64>>()
    };
    let carried = |what: &str| {
        let change = |verb| counts.get(&format!("{verb}-{what}")).copied().unwrap_or(0);
        let before = parent.map_or(Some(0), |parent| parent.count(&format!("total-{what}")))?;
        before.checked_add(change("added"))?.checked_sub(change("removed"))
    };
    let totals = [
        ("data-files", listed(false, ManifestFile::live_files)),
        ("records", listed(false, ManifestFile::live_rows)),
        ("delete-files", listed(true, ManifestFile::live_files)),
        ("files-size", carried("files-size")),
        ("position-deletes", carried("position-deletes")),
        ("equality-deletes", carried("equality-deletes")),
    ];
    counts.extend(totals.into_iter().filter_map(|(what, count)| Some((format!("total-{what}"), count?))));
    counts.into_iter().map(|(key, count)| (key, count.to_string())).collect()
}
