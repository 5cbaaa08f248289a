//! Splits the rows of a change's plan into old rows to remove, new rows to write and rows to return.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, new_null_array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use tarn_binder::BoundChange;
use tarn_common::memory::{Spool, reserve};
use tarn_common::{Result, SqlState};
use tarn_sources::scan::Targets;
use tarn_storage::{Operation, Positions};
use tarn_types::compare::KeyEncoder;
use tarn_types::stored::columns_of;

/// The old row's address, whether there is a new row, and the old row's id.
const OLD_ROW_COLUMNS: usize = 3;

#[derive(Default)]
pub(super) struct Counts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

/// The values that this statement has inserted under one key.
struct Arbiter {
    columns: Vec<usize>,
    encoder: KeyEncoder,
    seen: HashSet<Box<[u8]>>,
}

pub(super) struct ChangeSplitter<'a> {
    bound: &'a BoundChange,
    /// Where the new row starts among the plan's columns.
    first_value: usize,
    arbiters: Vec<Arbiter>,
    memory: MemoryReservation,
    /// By the file's place among the targets.
    pub old_rows: Vec<Positions>,
    pub counts: Counts,
    pub returned: Spool,
}

impl<'a> ChangeSplitter<'a> {
    pub(super) fn new(bound: &'a BoundChange, task: &TaskContext) -> Result<Self> {
        let all = columns_of(&bound.table);
        let first_value = if bound.targets.is_some() { OLD_ROW_COLUMNS } else { 0 };
        let arbiters = bound.apply_options.arbiters.iter().map(|key| {
            let encoder = KeyEncoder::new(key.iter().map(|column| all[*column].1.clone()).collect())?;
            Ok(Arbiter {
                columns: key.iter().map(|column| first_value + column).collect(),
                encoder,
                seen: HashSet::new(),
            })
        });
        let (old_rows, counts) = Default::default();
        let memory = reserve(task, "a change to a table");
        let returned = Spool::new(task, "the rows of RETURNING");
        Ok(Self { bound, first_value, arbiters: arbiters.collect::<Result<_>>()?, memory, old_rows, counts, returned })
    }

    /// Takes note of the batch, and gives its new rows as the writer wants them.
    pub(super) fn sift(&mut self, batch: RecordBatch) -> Result<Option<RecordBatch>> {
        let BoundChange { table, checks, returning, apply_options, targets, .. } = self.bound;
        let batch = self.without_repeats(batch)?;
        if !returning.is_empty() && batch.num_rows() > 0 {
            self.returned
                .push(batch.project(&Vec::from_iter(batch.num_columns() - returning.len()..batch.num_columns()))?)?;
        }
        let verdicts = batch.columns().iter().skip(self.first_value + table.schema().fields.len());
        if let Some((error, _)) =
            checks.iter().zip(verdicts).find(|(_, is_broken)| is_broken.as_boolean().true_count() > 0)
        {
            return Err(error.clone());
        }
        let rows = batch.num_rows() as u64;
        let mut new = batch;
        let mut inserted = rows;
        if targets.is_some() {
            inserted = new.column(0).null_count() as u64;
            new = filter_record_batch(&new, new.column(1).as_boolean())?;
        }
        self.counts.inserted += inserted;
        self.counts.updated += new.num_rows() as u64 - inserted;
        self.counts.deleted += rows - new.num_rows() as u64;
        if apply_options.operation == Operation::Delete || new.num_rows() == 0 {
            return Ok(None);
        }

        let mut values = new.columns()[self.first_value..][..table.schema().fields.len()].to_vec();
        if targets.is_some() && table.has_lineage() {
            // A NULL sequence number stands for that of this commit.
            values.extend([new.column(2).clone(), new_null_array(&DataType::Int64, new.num_rows())]);
        }
        Ok(Some(RecordBatch::try_from_iter(values.into_iter().map(|column| ("", column as ArrayRef)))?))
    }

    /// Leaves out the rows that change an old row, or insert a key, for a second time.
    fn without_repeats(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let addresses = self.bound.targets.as_ref().map(|_| batch.column(0).as_primitive::<Int64Type>());
        if addresses.is_none() && self.arbiters.is_empty() {
            return Ok(batch);
        }
        let keys = self.arbiters.iter().map(|arbiter| {
            let columns: Vec<_> = arbiter.columns.iter().map(|column| Arc::clone(batch.column(*column))).collect();
            Ok((arbiter.encoder.encode(&columns)?, columns))
        });
        let keys = keys.collect::<Result<Vec<_>>>()?;
        self.memory.try_grow(keys.iter().map(|(encoded, _)| 3 * encoded.size()).sum())?;
        let is_first = (0..batch.num_rows()).map(|row| {
            if let Some(addresses) = addresses.filter(|addresses| addresses.is_valid(row)) {
                let (file, position) = Targets::split(addresses.value(row));
                self.old_rows.resize_with(self.old_rows.len().max(file + 1), Positions::new);
                return self.old_rows[file].insert(position);
            }
            // A key with a NULL in it equals no other.
            let known = keys
                .iter()
                .map(|(encoded, columns)| columns.iter().all(|c| c.is_valid(row)).then(|| encoded.row(row).data()));
            let is_first = self
                .arbiters
                .iter()
                .zip(known.clone())
                .all(|(arbiter, key)| key.is_none_or(|key| !arbiter.seen.contains(key)));
            for (arbiter, key) in self.arbiters.iter_mut().zip(known).filter(|_| is_first) {
                arbiter.seen.extend(key.map(Box::from));
            }
            is_first
        });
        let is_first = BooleanArray::from(is_first.collect::<Vec<_>>());
        match self.bound.apply_options.refuses_repeats {
            Some(statement) if is_first.false_count() > 0 => Err(SqlState::CARDINALITY_VIOLATION
                .error(format!("{statement} command cannot affect row a second time"))
                .with_hint("Ensure that no two source rows match one row of the table, or have one key.")),
            _ => Ok(filter_record_batch(&batch, &is_first)?),
        }
    }
}
