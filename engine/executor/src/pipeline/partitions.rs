//! Rows that are grouped by partition, so that each partition can be worked on alone: in memory, or spilled.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use tarn_common::Result;
use tarn_expression::hash_words;
use tarn_storage::SpillFile;
use tarn_vector::{Chunk, Column, Vector};

use super::aggregate::mix;
use super::spill::Run;
use super::tasks::Cancellation;

pub(super) struct PartitionedRows {
    /// Empty once they are on disk.
    columns: Vec<Arc<Column>>,
    /// The first row of each partition, and then the number of rows.
    starts: Vec<usize>,
    spilled: Option<Arc<Run>>,
}

/// Turns each row's partition into its place in the order of the partitions, and gives where each of those starts.
pub(super) fn place_by_partition(owners: &mut [u32], partitions: usize) -> Vec<usize> {
    // Counted two places on, so that placing the rows leaves each start in its own place.
    let mut starts = vec![0; partitions + 2];
    owners.iter().for_each(|owner| starts[*owner as usize + 2] += 1);
    (1..starts.len()).for_each(|partition| starts[partition] += starts[partition - 1]);
    for owner in owners {
        let next = &mut starts[*owner as usize + 1];
        (*owner, *next) = (*next as u32, *next + 1);
    }
    starts.truncate(partitions + 1);
    starts
}

pub(super) fn hash_rows(keys: &[Vector], rows: usize) -> Result<Vec<u64>> {
    let mut hashes = vec![0x2545_f491; rows];
    for key in keys {
        hashes.iter_mut().zip(hash_words(key)?).for_each(|(hash, word)| *hash = mix(*hash, word));
    }
    Ok(hashes)
}

/// Each row's partition, by the hash of its keys.
pub(super) fn owners_by_hash(keys: &[Vector], rows: usize, partitions: usize) -> Result<Vec<u32>> {
    let owner = |hash: u64| (((hash & 0xffff_ffff) * partitions as u64) >> 32) as u32;
    Ok(hash_rows(keys, rows)?.into_iter().map(owner).collect())
}

impl PartitionedRows {
    /// `owners` has each row's partition. The rows of a partition keep their order.
    pub(super) fn new(
        columns: Vec<Arc<Column>>,
        mut owners: Vec<u32>,
        partitions: usize,
        cancellation: &Cancellation,
    ) -> Result<Self> {
        if owners.is_sorted() {
            let starts = (0..=partitions).map(|own| owners.partition_point(|owner| (*owner as usize) < own)).collect();
            return Ok(Self { columns, starts, spilled: None });
        }
        let starts = place_by_partition(&mut owners, partitions);
        let placed = columns.into_iter().map(|column| cancellation.check().and_then(|()| column.scattered(&owners)));
        Ok(Self { columns: placed.map(|column| column.map(Arc::new)).collect::<Result<_>>()?, starts, spilled: None })
    }

    /// Copies the texts of a dictionary that has about one for each row, so that a partition's lie side by side.
    pub(super) fn with_texts_in_order(mut self, cancellation: &Cancellation) -> Result<Self> {
        for column in self.columns.iter_mut().filter(|_| self.starts.len() > 8) {
            let rows = Vector::whole(column.clone());
            if column.ty == DataType::Utf8View && rows.entries().is_some_and(|entries| 2 * entries.len() > rows.len) {
                cancellation.check()?;
                *column = Column::of_array(Arc::new(rows.to_array()?.as_string_view().gc())).into();
            }
        }
        Ok(self)
    }

    /// What it holds in memory.
    pub(super) fn bytes(&self) -> usize {
        self.columns.iter().map(|column| column.bytes()).sum()
    }

    pub(super) fn rows_in(&self, partitions: Range<usize>) -> usize {
        self.starts[partitions.end] - self.starts[partitions.start]
    }

    pub(super) fn spill(&mut self, file: Arc<SpillFile>, cancellation: &Cancellation) -> Result<Arc<Run>> {
        if let Some(run) = &self.spilled {
            return Ok(run.clone());
        }
        let run = Run::write(file, &std::mem::take(&mut self.columns), self.starts.clone(), || cancellation.check())?;
        Ok(self.spilled.insert(run.into()).clone())
    }

    pub(super) fn chunks(&self, partitions: Range<usize>) -> Box<dyn Iterator<Item = Result<Chunk>> + Send> {
        let rows = self.starts[partitions.start]..self.starts[partitions.end];
        match &self.spilled {
            Some(run) => Box::new(run.clone().chunks(partitions)),
            None => Box::new(Chunk::range_of(self.columns.clone(), rows).map(Ok)),
        }
    }
}
