//! The `$` tables that come from the metadata file alone.

use std::collections::{BTreeMap, HashMap, HashSet};

use tarn_common::access::secrets::names_a_secret;
use tarn_storage::Table;
use tarn_types::SqlType::{Bool, Int4, Int8, Text, Timestamptz};

use super::cells::{Cell, CellColumn, column, map_of};

fn micros(timestamp_ms: i64) -> Option<i64> {
    timestamp_ms.checked_mul(1000)
}

fn entries(map: &BTreeMap<String, String>) -> Cell {
    Cell::many(map.iter().map(|(key, value)| Cell::pair(key.as_str(), value.as_str())))
}

pub(super) fn snapshots(table: &Table, until_ms: i64) -> Vec<CellColumn> {
    let rows: Vec<_> = table.snapshots().iter().filter(|snapshot| snapshot.timestamp_ms <= until_ms).collect();
    vec![
        column("committed_at", Timestamptz, &rows, |snapshot| micros(snapshot.timestamp_ms)),
        column("snapshot_id", Int8, &rows, |snapshot| snapshot.snapshot_id),
        column("parent_id", Int8, &rows, |snapshot| snapshot.parent_snapshot_id),
        column("operation", Text, &rows, |snapshot| snapshot.operation()),
        column("manifest_list", Text, &rows, |snapshot| snapshot.manifest_list.as_str()),
        column("summary", map_of(Text, Text), &rows, |snapshot| entries(&snapshot.summary)),
    ]
}

pub(super) fn history(table: &Table, until_ms: i64) -> Vec<CellColumn> {
    let rows: Vec<_> = table.history().iter().filter(|entry| entry.timestamp_ms <= until_ms).collect();
    let parents: HashMap<_, _> = table.snapshots().iter().map(|s| (s.snapshot_id, s.parent_snapshot_id)).collect();
    let head = rows.last().and_then(|entry| table.at_snapshot(entry.snapshot_id).ok());
    let ancestors: HashSet<_> = head.iter().flat_map(Table::ancestors).map(|snapshot| snapshot.snapshot_id).collect();
    vec![
        column("made_current_at", Timestamptz, &rows, |entry| micros(entry.timestamp_ms)),
        column("snapshot_id", Int8, &rows, |entry| entry.snapshot_id),
        column("parent_id", Int8, &rows, |entry| parents.get(&entry.snapshot_id).copied().flatten()),
        column("is_current_ancestor", Bool, &rows, |entry| ancestors.contains(&entry.snapshot_id)),
    ]
}

pub(super) fn references(table: &Table) -> Vec<CellColumn> {
    let rows: Vec<_> = table.references().iter().collect();
    vec![
        column("name", Text, &rows, |(name, _)| name.as_str()),
        column("type", Text, &rows, |(_, reference)| if reference.is_branch() { "BRANCH" } else { "TAG" }),
        column("snapshot_id", Int8, &rows, |(_, reference)| reference.snapshot_id),
        column("max_reference_age_in_ms", Int8, &rows, |(_, reference)| reference.max_ref_age_ms),
        column("min_snapshots_to_keep", Int4, &rows, |(_, reference)| reference.min_snapshots_to_keep),
        column("max_snapshot_age_in_ms", Int8, &rows, |(_, reference)| reference.max_snapshot_age_ms),
    ]
}

pub(super) fn properties(table: &Table) -> Vec<CellColumn> {
    let version = table.format_version().to_string();
    let stored = table
        .properties()
        .iter()
        .filter(|(key, _)| !key.starts_with(tarn_storage::DISTINCT_PREFIX) && *key != tarn_storage::ARCHIVE_KEY);
    let stored = stored.map(|(key, value)| {
        (key.as_str(), if names_a_secret(key) && !key.starts_with("tarn.") { "********" } else { value.as_str() })
    });
    let rows: Vec<_> = std::iter::once(("format-version", version.as_str())).chain(stored).collect();
    vec![column("key", Text, &rows, |(key, _)| *key), column("value", Text, &rows, |(_, value)| *value)]
}
