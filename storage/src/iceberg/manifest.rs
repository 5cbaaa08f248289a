//! A manifest, decoded once into Arrow columns and pruned as vectors.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Int64Array, StringArray};
use arrow::buffer::BooleanBuffer;
use parking_lot::Mutex;

use super::avro::{RecordLists, Records, get, get_bytes};
use crate::{Bounds, Error, Result, Type, Value, Zone};

const STATUS_DELETED: i64 = 2;

#[derive(Debug)]
pub(super) struct Manifest {
    /// Entries that are part of the snapshot, and not a record of a removal.
    pub live: BooleanBuffer,
    pub locations: StringArray,
    pub formats: StringArray,
    pub rows: Int64Array,
    pub sizes: Int64Array,
    files: Records,
    /// By whether the id is a partition field's, then the id. Built when a filter first needs them.
    bounds: Mutex<HashMap<(bool, i32), Arc<Bounds>>>,
}

/// One of a file's maps from field id to statistic.
struct StatisticMap {
    lists: RecordLists,
    keys: Int64Array,
}

impl StatisticMap {
    fn new(files: &Records, id: i32, key_id: i32) -> Option<Self> {
        let lists = files.list(id)?;
        Some(Self { keys: lists.items.integers(key_id)?, lists })
    }

    fn find(&self, file: usize, field_id: i32) -> Option<usize> {
        self.lists.items_of(file).find(|item| self.keys.value(*item) == i64::from(field_id))
    }
}

impl Manifest {
    pub(super) fn decode(location: &str, bytes: &[u8]) -> Result<Self> {
        let entries = Records::decode(location, bytes)?;
        let assemble = || {
            let files = entries.record(2)?;
            Some(Self {
                live: entries.integers(0)?.values().iter().map(|status| *status != STATUS_DELETED).collect(),
                locations: files.strings(100)?,
                formats: files.strings(101)?,
                rows: files.integers(103)?,
                sizes: files.integers(104)?,
                files,
                bounds: Mutex::default(),
            })
        };
        assemble().ok_or_else(|| Error::corrupt(location, "it is not a manifest"))
    }

    pub(super) fn len(&self) -> usize {
        self.live.len()
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.files.memory_bytes()
    }

    fn cached(&self, key: (bool, i32), ty: &Type, zones: impl FnOnce() -> Option<Vec<Zone>>) -> Option<Arc<Bounds>> {
        if let Some(bounds) = self.bounds.lock().get(&key) {
            return Some(bounds.clone());
        }
        let bounds = Arc::new(Bounds::new(ty, &zones()?));
        self.bounds.lock().insert(key, bounds.clone());
        Some(bounds)
    }

    /// Each file's value of a partition field.
    pub(super) fn partition_bounds(&self, field_id: i32, ty: &Type) -> Option<Arc<Bounds>> {
        self.cached((true, field_id), ty, || {
            let partition = self.files.record(102)?;
            let values = partition.column(field_id)?;
            let zone = |file| match Value::from_array(values, file) {
                None if values.is_valid(file) => Zone::UNKNOWN,
                value => Zone::constant(value),
            };
            Some((0..self.len()).map(zone).collect())
        })
    }

    /// Each file's statistics of a column.
    pub(super) fn column_bounds(&self, field_id: i32, ty: &Type) -> Option<Arc<Bounds>> {
        self.cached((false, field_id), ty, || {
            let counts = |[id, key_id, value_id]: [i32; 3]| {
                let map = StatisticMap::new(&self.files, id, key_id);
                let values = map.as_ref().and_then(|map| map.lists.items.integers(value_id));
                move |file| get(values.as_ref(), map.as_ref()?.find(file, field_id)?)
            };
            let bounds = |[id, key_id, value_id]: [i32; 3]| {
                let map = StatisticMap::new(&self.files, id, key_id);
                let values = map.as_ref().and_then(|map| map.lists.items.binaries(value_id));
                move |file| Value::from_bytes(get_bytes(values.as_ref(), map.as_ref()?.find(file, field_id)?)?, ty)
            };
            let [values, nulls, nans] = [[109, 119, 120], [110, 121, 122], [137, 138, 139]].map(counts);
            let [lower, upper] = [[125, 126, 127], [128, 129, 130]].map(bounds);
            let zone = |file| {
                let (nulls, nans) = (nulls(file), nans(file));
                let special = nulls.unwrap_or(0).saturating_add(nans.unwrap_or(0));
                Zone {
                    lower: lower(file),
                    upper: upper(file),
                    may_have_null: nulls != Some(0),
                    may_have_nan: nans != Some(0),
                    may_have_ordinary: values(file) != Some(special),
                }
            };
            Some((0..self.len()).map(zone).collect())
        })
    }
}
