//! A bucket's rows in the window's order. A row's *position* is its place in that order.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::stream::BoxStream;
use tarn_common::Result;
use tarn_common::memory::{reserve_to_spill, spill_space};
use tarn_storage::SpillSpace;
use tarn_vector::{CHUNK_ROWS, Chunk, Column, Data, Integers, SelectionVector, Vector, is_integer_like};

use super::LARGE_ROWS;
use super::marks::{Marks, MarksBuilder};
use super::sink::{Buckets, PURPOSE};
use super::spilled::SpilledRows;
use crate::pipeline::aggregate::GroupKeys;
use crate::pipeline::tasks::{Cancellation, map_in_parallel};
use crate::row_order::RowOrder;

pub(super) struct SortedRows {
    pub len: usize,
    /// The first row of each partition, and of each set of peers.
    pub partitions: Marks,
    pub peers: Marks,
    store: Store,
}

enum Store {
    /// The columns stay as they came, and `order` has the row at each position.
    Memory {
        columns: Vec<Arc<Column>>,
        order: ScalarBuffer<u32>,
        _memory: MemoryReservation,
    },
    Disk(SpilledRows, Arc<SpillSpace>),
}

/// One key that is equal where all of `keys` are. Partitions need no order, and hashing texts beats sorting them.
fn group_numbers(keys: Vec<Arc<Column>>, rows: usize, cancellation: &Cancellation) -> Result<Vector> {
    let mut groups = GroupKeys::new(keys.iter().map(|key| &key.ty))?;
    let mut numbers = Vec::with_capacity(rows);
    for chunk in Chunk::all_of(keys, rows) {
        cancellation.check()?;
        numbers.extend(groups.assign(&chunk.vectors, chunk.len)?.into_iter().map(i64::from));
    }
    Ok(Vector::whole(Column::of_integers(DataType::Int64, Integers::new(numbers, None)).into()))
}

impl SortedRows {
    /// The pieces are held while they are joined.
    pub(super) fn most_bytes(rows: usize, bytes: usize) -> usize {
        rows * RowOrder::BYTES_A_ROW + 2 * bytes
    }

    /// `None` if there is no room.
    pub(super) fn in_memory(
        buckets: &Buckets,
        range: Range<usize>,
        cancellation: &Cancellation,
    ) -> Result<Option<Self>> {
        let window = &buckets.window;
        let len = buckets.rows_in(range.clone());
        let memory = reserve_to_spill(&buckets.context.task, PURPOSE);
        if u32::try_from(len).is_err() || memory.try_grow(Self::most_bytes(len, 0)).is_err() {
            return Ok(None);
        }
        let mut pieces = Vec::from_iter(window.types.iter().map(|ty| (ty, Vec::new())));
        for chunk in buckets.chunks(range) {
            cancellation.check()?;
            let mut bytes = 0;
            for ((_, pieces), vector) in pieces.iter_mut().zip(chunk?.vectors) {
                bytes += pieces.push_mut(vector.compact()?).own_bytes();
            }
            if memory.try_grow(Self::most_bytes(0, bytes)).is_err() {
                return Ok(None);
            }
        }
        let concat = |(ty, pieces)| Column::concat(ty, pieces, || cancellation.check()).map(Arc::new);
        let columns = map_in_parallel(pieces, len > LARGE_ROWS, concat)?;

        let keys = Vec::from_iter(window.partition_by.iter().map(|key| columns[*key].clone()));
        // A small result comes out in the order of its partitions, as in PostgreSQL.
        let by_value = buckets.is_one() || keys.iter().all(|key| is_integer_like(&key.ty));
        let keys = match by_value {
            true => keys.into_iter().map(Vector::whole).collect(),
            false => vec![group_numbers(keys, len, cancellation)?],
        };
        let mut order = RowOrder::new(len);
        order.refine(&Vec::from_iter(keys.into_iter().map(|key| (key, SortOptions::new(false, false)))))?;
        let partitions = Marks::new(&order.tie_starts());
        cancellation.check()?;
        let keys = window.order_by.iter().map(|(key, options)| (Vector::whole(columns[*key].clone()), *options));
        order.refine(&Vec::from_iter(keys))?;
        let peers = Marks::new(&order.tie_starts());
        memory.resize(columns.iter().map(|column| column.own_bytes()).sum::<usize>() + 5 * len);
        let store = Store::Memory { columns, order: order.into_rows().into(), _memory: memory };
        Ok(Some(Self { len, partitions, peers, store }))
    }

    pub(super) async fn on_disk(buckets: &Buckets, sorted: BoxStream<'static, Result<RecordBatch>>) -> Result<Self> {
        let (rows, [partitions, peers]) = SpilledRows::write(buckets, sorted).await?;
        let len = rows.chunk_ranges.last().map_or(0, |last| last.end);
        let store = Store::Disk(rows, spill_space(&buckets.context.task));
        Ok(Self { len, partitions, peers, store })
    }

    pub(super) fn marks_builder(&self) -> MarksBuilder {
        MarksBuilder::new(if let Store::Disk(_, space) = &self.store { Some(space.clone()) } else { None })
    }

    /// All positions, in ranges that are small enough to read at once.
    pub(super) fn chunk_ranges(&self) -> Vec<Range<usize>> {
        match &self.store {
            Store::Memory { .. } => {
                (0..self.len).step_by(CHUNK_ROWS).map(|at| at..self.len.min(at + CHUNK_ROWS)).collect()
            }
            Store::Disk(rows, _) => rows.chunk_ranges.clone(),
        }
    }

    /// Its first `width` columns.
    pub(super) fn chunk(&self, width: usize, rows: Range<usize>) -> Result<Chunk> {
        Ok(match &self.store {
            Store::Memory { columns, order, .. } => Chunk::picked(&columns[..width], &picks(order, rows)),
            Store::Disk(_, _) => Chunk {
                vectors: (0..width).map(|own| self.read(own, rows.clone())).collect::<Result<_>>()?,
                len: rows.len(),
            },
        })
    }

    pub(super) fn read(&self, column: usize, rows: Range<usize>) -> Result<Vector> {
        match &self.store {
            Store::Memory { columns, order, .. } => Ok(Vector::picked(columns[column].clone(), picks(order, rows))),
            Store::Disk(spilled, _) => spilled.read(column, rows).map(Vector::of_array),
        }
    }

    /// The values at `positions`, of which any will do where a row is not `present`.
    pub(super) fn take(&self, column: usize, positions: &[usize], present: Option<NullBuffer>) -> Result<Vector> {
        match &self.store {
            Store::Memory { columns, order, .. } => {
                let rows = positions.iter().map(|position| order[*position]).collect();
                Ok(Vector::picked(columns[column].clone(), Arc::new(SelectionVector { rows, present })))
            }
            Store::Disk(spilled, _) => {
                let values = Vector::of_array(spilled.take(column, positions)?);
                Ok(present.map_or_else(|| values.clone(), |present| values.only_where(present.into_inner())))
            }
        }
    }

    pub(super) fn has_nulls(&self, column: usize) -> bool {
        match &self.store {
            Store::Memory { columns, .. } => columns[column].nulls.is_some(),
            Store::Disk(spilled, _) => spilled.has_nulls[column],
        }
    }

    /// About what a value takes.
    pub(super) fn width(&self, column: usize) -> usize {
        let bytes = match &self.store {
            Store::Memory { columns, .. } => match &columns[column].data {
                Data::Codes { entries, .. } => return entries.own_bytes() / entries.len(),
                _ => columns[column].own_bytes(),
            },
            Store::Disk(spilled, _) => spilled.bytes[column],
        };
        bytes / self.len
    }

    /// Of a column whose values are known to be 64-bit integers.
    pub(super) fn bounds(&self, column: usize) -> Option<(i64, i64)> {
        let Store::Memory { columns, .. } = &self.store else { return None };
        if let Data::Integers { bounds, .. } = columns[column].data { Some(bounds) } else { None }
    }
}

fn picks(order: &ScalarBuffer<u32>, rows: Range<usize>) -> Arc<SelectionVector> {
    Arc::new(SelectionVector { rows: order.slice(rows.start, rows.len()), present: None })
}
