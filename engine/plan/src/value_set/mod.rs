//! The values of a subquery, for `IN`: a hash set, or a sorted file if that does not fit.

mod spilled;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, make_comparator};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{SortOptions, concat};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{HashMap, HashSet};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use tarn_common::memory::{Spool, reserve_to_spill};
use tarn_common::{Result, SqlState};
use tarn_vector::{Integers, is_integer_like};

use crate::{Planner, run};
use spilled::SpilledSet;

const PURPOSE: &str = "a subquery's result";

pub(crate) struct ValueSet {
    members: Members,
    is_empty: bool,
    has_null: bool,
    _memory: MemoryReservation,
}

enum Members {
    Spilled(SpilledSet),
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

fn integers_of(values: &ArrayRef) -> Result<Integers> {
    Integers::of_array(values).ok_or_else(|| {
        SqlState::DAMAGED_DATA.error(format!("a value has more digits than its type {}", values.data_type()))
    })
}

impl Members {
    fn hashed(values: &ArrayRef) -> Result<Self> {
        Ok(match is_integer_like(values.data_type()).then(|| Integers::of_array(values)).flatten() {
            // A NULL's slot repeats another value, so it adds no member.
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
        })
    }
}

impl ValueSet {
    /// Runs `plan`, which has one column.
    pub(crate) async fn of(planner: &dyn Planner, plan: LogicalPlan) -> Result<Self> {
        let task = planner.task_context();
        let mut values = Spool::new(&task, PURPOSE);
        let mut has_null = false;
        let mut batches = run(planner.plan_part(plan).await?, task.clone());
        while let Some(batch) = batches.try_next().await? {
            has_null |= batch.column(0).logical_null_count() > 0;
            values.push(batch)?;
        }
        let is_empty = values.rows() == 0;
        let memory = reserve_to_spill(&task, PURPOSE);
        let has_room = |held: &&[RecordBatch]| {
            let bytes: usize = held.iter().map(RecordBatch::get_array_memory_size).sum();
            memory.try_grow(bytes + values.rows() * 3 * size_of::<u64>()).is_ok()
        };
        let members = match values.in_memory().filter(has_room) {
            _ if is_empty => Members::Integers(HashSet::new()),
            Some(held) => Members::hashed(&concat(&Vec::from_iter(held.iter().map(|own| own.column(0).as_ref())))?)?,
            None => Members::Spilled(SpilledSet::new(planner, values).await?),
        };
        Ok(Self { members, is_empty, has_null, _memory: memory })
    }

    /// By SQL's logic, in which NULL may be any value.
    pub(crate) fn contains(&self, sought: &ArrayRef) -> Result<BooleanArray> {
        let found = match &self.members {
            _ if self.is_empty => return Ok(BooleanBuffer::new_unset(sought.len()).into()),
            Members::Spilled(members) => members.contains(sought)?,
            Members::Integers(members) => {
                let values = integers_of(sought)?.values;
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
