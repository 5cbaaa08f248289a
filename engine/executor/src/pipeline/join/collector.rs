//! One thread's sink for one side of a join. It keeps rows in memory while there is room, and then spills them,
//! partitioned by the hash of their keys.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use arrow::datatypes::DataType;
use datafusion::common::JoinType;
use datafusion::execution::memory_pool::MemoryReservation;
use tarn_common::Result;
use tarn_common::memory::{assured_bytes, reserve_to_spill};
use tarn_expression::Expression;
use tarn_vector::{Chunk, Column, Vector};

use super::Join;
use crate::pipeline::partitions::{PartitionedRows, owners_by_hash};
use crate::pipeline::run::{Context, Sink};
use crate::pipeline::spill::Run;
use crate::pipeline::tasks::{Cancellation, TimeSlice};

pub(super) const PARTITIONS: usize = 256;
/// A run gives each partition a fair piece, and is written before a cancel has waited long.
const RUN_ROWS: usize = 256 << 10;
const RUN_BYTES: std::ops::RangeInclusive<usize> = (256 << 10)..=(16 << 20);

#[derive(Clone, Copy)]
pub(super) enum Side {
    Build,
    Probe,
}

pub(in crate::pipeline) struct JoinSink {
    join: Arc<Join>,
    side: Side,
    /// Each has the side's columns, then its computed keys, and its number of rows.
    pub(super) pieces: Vec<(Vec<Column>, usize)>,
    pub(super) rows: usize,
    pub(super) memory: MemoryReservation,
    /// `None` while all rows are in memory.
    pub(super) runs: Option<Vec<Arc<Run>>>,
    /// Kept across spills, because many short ones in a row must yield too.
    time_slice: TimeSlice,
    context: Context,
}

impl Join {
    fn keys_of(&self, side: Side) -> impl Iterator<Item = (&Expression, &DataType)> {
        self.build_keys
            .iter()
            .zip(&self.probe_keys)
            .map(move |((build, ty), probe)| ([build, probe][side as usize], ty))
    }

    fn computed_keys(&self, side: Side) -> impl Iterator<Item = (&Expression, &DataType)> {
        self.keys_of(side).filter(|(key, _)| key.as_column().is_none())
    }

    pub(super) fn key_columns(&self, side: Side, columns: &[Arc<Column>]) -> Vec<Arc<Column>> {
        let mut computed = self.types[side as usize].len()..;
        let places = self.keys_of(side).filter_map(|(key, _)| key.as_column().or_else(|| computed.next()));
        places.map(|place| columns[place].clone()).collect()
    }

    /// The pieces of each of a side's columns, with its type.
    pub(super) fn by_column(
        &self,
        side: Side,
        pieces: impl IntoIterator<Item = (Vec<Column>, usize)>,
    ) -> Vec<(&DataType, Vec<Column>)> {
        let types = self.types[side as usize].iter().chain(self.computed_keys(side).map(|(_, ty)| ty));
        let mut columns: Vec<_> = types.map(|ty| (ty, Vec::new())).collect();
        for (piece, _) in pieces {
            columns.iter_mut().zip(piece).for_each(|((_, all), own)| all.push(own));
        }
        columns
    }
}

fn bytes_in(piece: &[Column]) -> usize {
    piece.iter().map(Column::own_bytes).sum()
}

impl JoinSink {
    pub(super) fn new(join: &Arc<Join>, side: Side, context: &Context) -> Self {
        let memory = reserve_to_spill(&context.task, "a join's table");
        let context = context.clone();
        Self {
            join: join.clone(),
            side,
            pieces: Vec::new(),
            rows: 0,
            memory,
            runs: None,
            time_slice: TimeSlice::start(),
            context,
        }
    }

    /// For rows that all go to disk.
    pub(super) fn spilling(join: &Arc<Join>, side: Side, context: &Context) -> Self {
        Self { runs: Some(Vec::new()), ..Self::new(join, side, context) }
    }

    /// Takes a chunk that has its computed keys, and `more` bytes with it. Gives whether there was room.
    pub(super) fn keep(&mut self, chunk: &Chunk, more: usize) -> Result<bool> {
        let piece = chunk.vectors.iter().map(Vector::compact).collect::<Result<Vec<_>>>()?;
        let bytes = bytes_in(&piece) + more;
        self.pieces.push((piece, chunk.len));
        self.rows += chunk.len;
        Ok(self.memory.try_grow(bytes).inspect_err(|_| self.memory.grow(bytes)).is_ok())
    }

    /// As [`Sink::accept`], of a chunk that has its computed keys.
    pub(super) async fn keep_or_spill(&mut self, chunk: &Chunk) -> Result<()> {
        let has_room = self.keep(chunk, 0)?;
        let run_bytes = assured_bytes(&self.context.task).clamp(*RUN_BYTES.start(), *RUN_BYTES.end());
        match self.runs {
            None if !has_room => self.spill().await,
            Some(_) if self.rows >= RUN_ROWS || self.memory.size() >= run_bytes => self.spill().await,
            _ => Ok(()),
        }
    }

    async fn spill(&mut self) -> Result<()> {
        let mut runs = self.runs.take().unwrap_or_default();
        while !self.pieces.is_empty() {
            let mut pieces = Vec::new();
            let mut rows = 0;
            let mut bytes = 0;
            while let Some((piece, len)) = self.pieces.pop_if(|_| rows < RUN_ROWS && bytes < *RUN_BYTES.end()) {
                (rows, bytes) = (rows + len, bytes + bytes_in(&piece));
                pieces.push((piece, len));
            }
            runs.push(self.write(pieces, rows)?);
            self.memory.shrink(bytes);
            self.time_slice.yield_if_due().await;
        }
        (self.rows, self.runs) = (0, Some(runs));
        Ok(())
    }

    fn write(&self, pieces: Vec<(Vec<Column>, usize)>, rows: usize) -> Result<Arc<Run>> {
        let whole = self.join.by_column(self.side, pieces).into_iter();
        let columns = whole
            .map(|(ty, pieces)| Column::concat(ty, pieces, || Ok(())).map(Arc::new))
            .collect::<Result<Vec<_>>>()?;
        let keys = Vec::from_iter(self.join.key_columns(self.side, &columns).into_iter().map(Vector::whole));
        let owners = owners_by_hash(&keys, rows, PARTITIONS)?;
        let file = self.context.spill_file(&self.join.file)?;
        let cancellation = Cancellation::default();
        PartitionedRows::new(columns, owners, PARTITIONS, &cancellation)?.spill(file, &cancellation)
    }

    pub(super) async fn into_runs(mut self) -> Result<Vec<Arc<Run>>> {
        self.spill().await?;
        Ok(self.runs.unwrap_or_default())
    }
}

impl Sink for JoinSink {
    async fn accept(&mut self, mut chunk: Chunk) -> Result<()> {
        let started = Instant::now();
        let computed = self.join.computed_keys(self.side).map(|(key, _)| key.evaluate(&chunk));
        chunk.vectors.extend(computed.collect::<Result<Vec<_>>>()?);
        if let (Side::Build, JoinType::RightMark) = (self.side, self.join.kind) {
            self.join.seen.any.store(true, Relaxed);
            self.join.seen.null.fetch_or(chunk.vectors[0].nulls().is_some(), Relaxed);
        }
        self.keep_or_spill(&chunk).await?;
        self.join.meter.add(if let Side::Build = self.side { chunk.len } else { 0 }, started);
        Ok(())
    }
}
