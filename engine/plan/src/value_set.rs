//! The values of a subquery, for `IN`.

use arrow::array::{Array, ArrayRef, BooleanArray, make_comparator};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::SortOptions;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{HashMap, HashSet};
use datafusion::execution::memory_pool::MemoryReservation;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_vector::{Integers, is_integer_like};

pub(crate) struct ValueSet {
    members: Members,
    is_empty: bool,
    has_null: bool,
    _memory: MemoryReservation,
}

enum Members {
    Integers(HashSet<i64>),
    /// The row of each distinct value, by its hash, and the rows of those whose hash another has taken.
    Hashed {
        values: ArrayRef,
        rows: HashMap<u64, usize>,
        clashing: Vec<usize>,
    },
}

fn hashes_of(values: &ArrayRef) -> Result<Vec<u64>> {
    let mut hashes = vec![0; values.len()];
    create_hashes([values], &RandomState::default(), &mut hashes)?;
    Ok(hashes)
}

impl ValueSet {
    /// `memory` already covers the values themselves.
    pub(crate) fn new(values: &ArrayRef, memory: MemoryReservation) -> Result<Self> {
        memory.try_grow(values.len() * 3 * size_of::<u64>())?;
        let members = match is_integer_like(values.data_type()).then(|| Integers::of_array(values)).flatten() {
            // Under a NULL lies one of the other values, if there is any.
            Some(integers) if values.null_count() < values.len() => {
                Members::Integers(integers.values.iter().copied().collect())
            }
            _ => {
                let compare = make_comparator(values, values, SortOptions::default())?;
                let mut rows = HashMap::with_capacity(values.len());
                let mut clashing = Vec::new();
                for (row, hash) in hashes_of(values)?.into_iter().enumerate().filter(|(row, _)| values.is_valid(*row)) {
                    let first = *rows.entry(hash).or_insert(row);
                    if first != row && [first].iter().chain(&clashing).all(|known| compare(*known, row).is_ne()) {
                        clashing.push(row);
                    }
                }
                Members::Hashed { values: values.clone(), rows, clashing }
            }
        };
        Ok(Self { members, is_empty: values.is_empty(), has_null: values.null_count() > 0, _memory: memory })
    }

    /// By SQL's logic, in which NULL may be any value.
    pub(crate) fn contains(&self, sought: &ArrayRef) -> Result<BooleanArray> {
        let found = match &self.members {
            _ if self.is_empty => return Ok(BooleanBuffer::new_unset(sought.len()).into()),
            Members::Integers(members) => {
                let Some(Integers { values, .. }) = Integers::of_array(sought) else {
                    fail!(DAMAGED_DATA, "a value has more digits than its type {}", sought.data_type())
                };
                BooleanBuffer::collect_bool(values.len(), |row| members.contains(&values[row]))
            }
            Members::Hashed { values, rows, clashing } => {
                let compare = make_comparator(sought, values, SortOptions::default())?;
                // All are looked up before any is compared, so that the cache's misses overlap.
                let firsts = Vec::from_iter(hashes_of(sought)?.iter().map(|hash| rows.get(hash).copied()));
                BooleanBuffer::collect_bool(firsts.len(), |row| {
                    firsts[row]
                        .is_some_and(|first| [first].iter().chain(clashing).any(|own| compare(row, *own).is_eq()))
                })
            }
        };
        let known = self.has_null.then(|| NullBuffer::new(found.clone()));
        Ok(BooleanArray::new(found, NullBuffer::union(sought.nulls(), known.as_ref())))
    }
}
