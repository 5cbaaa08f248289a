//! Ranks, `lag`, `lead`, and counts, sums and extremes over frames, for many partitions in one pass.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, PrimitiveArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::{partition, take};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::WindowExpr;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_types::function::{AggregateKind, WindowKind};
use tarn_types::integer_of;
use tarn_types::sum::{Summable, check};
use tarn_vector::{Integers, is_integer_like};

/// A function that looks at rows further away is left to DataFusion.
const FARTHEST_ROWS: usize = 64 << 10;

pub(super) struct Function {
    pub expr: Arc<dyn WindowExpr>,
    kind: FunctionKind,
    ty: DataType,
}

#[derive(Clone, Copy)]
enum FunctionKind {
    RowNumber,
    Rank,
    DenseRank,
    /// The value so many rows on.
    Shift(isize),
    Aggregate(Aggregate, Frame),
}

#[derive(Clone, Copy, PartialEq)]
enum Aggregate {
    Count,
    Sum,
    Min,
    Max,
}

#[derive(Clone, Copy)]
struct Frame {
    /// `None` is from the partition's start.
    preceding: Option<usize>,
    end: End,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    /// So many rows on.
    Rows(usize),
    Peers,
    Partition,
}

/// Some sorted rows, of which the `wanted` get results. The others are only looked at.
pub(super) struct SortedRows<'a> {
    batch: &'a RecordBatch,
    partitions: Vec<Range<usize>>,
    /// Empty unless a function needs them.
    peers: Vec<Range<usize>>,
    pub wanted: Range<usize>,
}

/// A function's state in a partition that continues from the previous [`SortedRows`].
#[derive(Default)]
pub(super) struct RunningState {
    rows: u64,
    rank: u64,
    /// The rows that are in the total, counted from the partition's start.
    frame: Range<u64>,
    /// How many of those are not NULL.
    values: i64,
    integer: i64,
    decimal: i128,
    float: f64,
}

pub(super) fn distance(rows: &ScalarValue) -> Option<usize> {
    let ScalarValue::UInt64(rows) = rows else { return None };
    usize::try_from((*rows)?).ok().filter(|rows| *rows <= FARTHEST_ROWS)
}

impl Frame {
    fn of(expr: &dyn WindowExpr) -> Option<Self> {
        let frame = expr.get_window_frame();
        let preceding = match (&frame.start_bound, frame.units) {
            (bound, _) if bound.is_unbounded() => None,
            (WindowFrameBound::CurrentRow, WindowFrameUnits::Rows) => Some(0),
            (WindowFrameBound::Preceding(rows), WindowFrameUnits::Rows) => Some(distance(rows)?),
            _ => return None,
        };
        let end = match (&frame.end_bound, frame.units) {
            (bound, _) if bound.is_unbounded() => End::Partition,
            (WindowFrameBound::CurrentRow, WindowFrameUnits::Rows) => End::Rows(0),
            (WindowFrameBound::CurrentRow, _) => End::Peers,
            (WindowFrameBound::Following(rows), WindowFrameUnits::Rows) => End::Rows(distance(rows)?),
            _ => return None,
        };
        Some(Self { preceding, end })
    }
}

impl Function {
    /// `expr` was planned from `call`, which has no `FILTER`.
    pub(super) fn new(expr: &Arc<dyn WindowExpr>, call: &WindowFunction) -> Option<Self> {
        let ty = expr.field().ok()?.data_type().clone();
        let over_frame = |aggregate| {
            // Only exact sums can take a row back out.
            let can_slide = aggregate == Aggregate::Count || aggregate == Aggregate::Sum && ty != DataType::Float64;
            let frame = Frame::of(expr.as_ref()).filter(|frame| can_slide || frame.preceding.is_none())?;
            Some(FunctionKind::Aggregate(aggregate, frame))
        };
        let kind = match (WindowKind::of(&call.fun)?, call.params.args.as_slice(), &ty) {
            (WindowKind::RowNumber, [], _) => FunctionKind::RowNumber,
            (WindowKind::Rank, [], _) => FunctionKind::Rank,
            (WindowKind::DenseRank, [], _) => FunctionKind::DenseRank,
            (shift @ (WindowKind::Lag | WindowKind::Lead), [_, offset], _) => {
                // DataFusion may have turned the order round, and the offset with it.
                let planned = expr.order_by().iter().map(|key| !key.options.descending);
                planned.eq(call.params.order_by.iter().map(|key| key.asc)).then_some(())?;
                let offset = isize::try_from(integer_of(offset.as_literal()?)?).ok()?;
                (offset.unsigned_abs() <= FARTHEST_ROWS).then_some(())?;
                FunctionKind::Shift(if shift == WindowKind::Lag { -offset } else { offset })
            }
            (WindowKind::Aggregate(AggregateKind::Count), [_], _) => over_frame(Aggregate::Count)?,
            (
                WindowKind::Aggregate(AggregateKind::Sum),
                [_],
                DataType::Int64 | DataType::Float64 | DataType::Decimal128(..),
            ) => over_frame(Aggregate::Sum)?,
            (WindowKind::Aggregate(AggregateKind::Min), [_], ty) if is_integer_like(ty) => over_frame(Aggregate::Min)?,
            (WindowKind::Aggregate(AggregateKind::Max), [_], ty) if is_integer_like(ty) => over_frame(Aggregate::Max)?,
            _ => return None,
        };
        Some(Self { expr: expr.clone(), kind, ty })
    }

    /// How many rows before its own a result reads, and how far after.
    pub(super) fn reach(&self) -> (usize, End) {
        match self.kind {
            FunctionKind::Shift(offset) => (offset.min(0).unsigned_abs(), End::Rows(offset.max(0).unsigned_abs())),
            FunctionKind::Aggregate(_, frame) => (frame.preceding.map_or(0, |rows| rows + 1), frame.end),
            _ => (0, End::Rows(0)),
        }
    }

    fn needs_peers(&self) -> bool {
        matches!(self.kind, FunctionKind::Rank | FunctionKind::DenseRank) || self.reach().1 == End::Peers
    }

    pub(super) fn evaluate(&self, sorted_rows: &SortedRows, progress: &mut RunningState) -> Result<ArrayRef> {
        let argument =
            || self.expr.expressions()[0].evaluate(sorted_rows.batch)?.into_array(sorted_rows.batch.num_rows());
        match self.kind {
            FunctionKind::Shift(offset) => {
                let partners = sorted_rows.each_row().map(|(row, partition, _)| {
                    row.checked_add_signed(offset).filter(|other| partition.contains(other)).map(|other| other as u32)
                });
                Ok(take(&argument()?, &UInt32Array::from_iter(partners), None)?)
            }
            FunctionKind::Aggregate(aggregate, frame) => {
                self.aggregated(aggregate, &argument()?, Frames { frame, sorted_rows }, progress)
            }
            kind => Ok(Arc::new(UInt64Array::from(Vec::from_iter(sorted_rows.each_row().map(
                |(row, partition, peers)| {
                    if row == partition.start {
                        *progress = RunningState::default();
                    }
                    progress.rows += 1;
                    match kind {
                        FunctionKind::Rank if row == peers.start => progress.rank = progress.rows,
                        FunctionKind::DenseRank if row == peers.start => progress.rank += 1,
                        FunctionKind::RowNumber => progress.rank = progress.rows,
                        _ => {}
                    }
                    progress.rank
                },
            ))))),
        }
    }

    fn aggregated(
        &self,
        aggregate: Aggregate,
        values: &ArrayRef,
        frames: Frames,
        progress: &mut RunningState,
    ) -> Result<ArrayRef> {
        match (aggregate, &self.ty) {
            (Aggregate::Count, _) => {
                let counts = frames.fold(values, progress, |own| &mut own.integer, |_, _, _| Ok(0), |_, _| Ok(0))?.1;
                Ok(Arc::new(Int64Array::from(counts)))
            }
            (Aggregate::Sum, DataType::Int64) => {
                frames.sums::<Int64Type>(values, &self.ty, progress, |own| &mut own.integer)
            }
            (Aggregate::Sum, DataType::Float64) => {
                frames.sums::<Float64Type>(values, &self.ty, progress, |own| &mut own.float)
            }
            (Aggregate::Sum, _) => frames.sums::<Decimal128Type>(values, &self.ty, progress, |own| &mut own.decimal),
            _ => {
                let Some(Integers { values: all, .. }) = Integers::of_array(values) else {
                    fail!(DAMAGED_DATA, "a value has more digits than its type {}", self.ty)
                };
                let better = |best: i64, row: usize, is_first| match is_first
                    || (all[row] > best) == (aggregate == Aggregate::Max)
                {
                    true => Ok(all[row]),
                    false => Ok(best),
                };
                let (best, counts) =
                    frames.fold(values, progress, |own| &mut own.integer, better, |best, _| Ok(best))?;
                Ok(Integers::new(best, known(&counts)).into_array(&self.ty))
            }
        }
    }
}

impl<'a> SortedRows<'a> {
    /// All of the batch is wanted. The `functions` share the keys of `window`.
    pub(super) fn new<'f>(
        batch: &'a RecordBatch,
        window: &dyn WindowExpr,
        mut functions: impl Iterator<Item = &'f Function>,
    ) -> Result<Self> {
        let rows = batch.num_rows();
        let mut keys = Vec::new();
        let mut runs = |more: &mut dyn Iterator<Item = &Arc<dyn PhysicalExpr>>| {
            for key in more {
                keys.push(key.evaluate(batch)?.into_array(rows)?);
            }
            Result::<_>::Ok(if keys.is_empty() {
                std::iter::once(0..rows).collect()
            } else {
                partition(&keys)?.ranges()
            })
        };
        let partitions = runs(&mut window.partition_by().iter())?;
        let peers = match functions.any(Function::needs_peers) {
            true => runs(&mut window.order_by().iter().map(|key| &key.expr))?,
            false => Vec::new(),
        };
        Ok(Self { batch, partitions, peers, wanted: 0..rows })
    }

    /// The first row whose result may depend on rows after the batch.
    pub(super) fn first_unsettled(&self, end: End) -> usize {
        let last = |runs: &[Range<usize>]| runs.last().map_or(0, |run| run.start);
        match end {
            End::Rows(rows) => self.batch.num_rows().saturating_sub(rows),
            End::Peers => last(&self.peers),
            End::Partition => last(&self.partitions),
        }
    }

    /// Each wanted row, with its partition and its peers.
    fn each_row(&self) -> impl Iterator<Item = (usize, &Range<usize>, &Range<usize>)> {
        let peers = if self.peers.is_empty() { &self.partitions } else { &self.peers };
        let mut places = [0, 0];
        self.wanted.clone().map(move |row| {
            for (place, runs) in places.iter_mut().zip([&self.partitions, peers]) {
                while runs[*place].end <= row {
                    *place += 1;
                }
            }
            (row, &self.partitions[places[0]], &peers[places[1]])
        })
    }
}

struct Frames<'a> {
    frame: Frame,
    sorted_rows: &'a SortedRows<'a>,
}

impl Frames<'_> {
    /// Each wanted row's total, and the number of values in it. `add` is also told if the row is the frame's first.
    fn fold<T: Copy>(
        &self,
        values: &ArrayRef,
        progress: &mut RunningState,
        total_in: impl Fn(&mut RunningState) -> &mut T,
        add: impl Fn(T, usize, bool) -> Result<T>,
        remove: impl Fn(T, usize) -> Result<T>,
    ) -> Result<(Vec<T>, Vec<i64>)> {
        let nulls = values.logical_nulls();
        let wanted = self.sorted_rows.wanted.len();
        let is_known = |row: &usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row));
        let (mut totals, mut counts) = (Vec::with_capacity(wanted), Vec::with_capacity(wanted));
        for (row, partition, peers) in self.sorted_rows.each_row() {
            if row == partition.start {
                *progress = RunningState::default();
            }
            let own = progress.rows;
            let mut total = *total_in(progress);
            let end = match self.frame.end {
                End::Rows(rows) => partition.end.min(row + rows + 1),
                End::Peers => peers.end,
                End::Partition => partition.end,
            };
            let start = self.frame.preceding.map_or(0, |rows| own.saturating_sub(rows as u64));
            let frame = start..own + (end - row) as u64;
            let place = |number: u64| (row as u64 + number - own) as usize;
            for leaving in (progress.frame.start..frame.start).map(place).filter(is_known) {
                (total, progress.values) = (remove(total, leaving)?, progress.values - 1);
            }
            for entering in (progress.frame.end..frame.end).map(place).filter(is_known) {
                (total, progress.values) = (add(total, entering, progress.values == 0)?, progress.values + 1);
            }
            (progress.frame, progress.rows, *total_in(progress)) = (frame, own + 1, total);
            totals.push(total);
            counts.push(progress.values);
        }
        Ok((totals, counts))
    }

    fn sums<T: Summable>(
        &self,
        values: &ArrayRef,
        ty: &DataType,
        progress: &mut RunningState,
        total_in: impl Fn(&mut RunningState) -> &mut T::Native,
    ) -> Result<ArrayRef> {
        let all = values.as_primitive::<T>().values();
        let add = |total, row: usize, _| {
            let (total, overflowed) = T::add(total, all[row]);
            check(overflowed).map(|()| total)
        };
        let remove = |total, row: usize| {
            let rest = T::subtract(total, all[row]);
            check(rest.is_none()).map(|()| rest.unwrap_or_default())
        };
        let (totals, counts) = self.fold(values, progress, total_in, add, remove)?;
        check(!totals.iter().all(|total| T::is_in_range(*total)))?;
        Ok(Arc::new(PrimitiveArray::<T>::new(totals.into(), known(&counts)).with_data_type(ty.clone())))
    }
}

fn known(counts: &[i64]) -> Option<NullBuffer> {
    counts.contains(&0).then(|| counts.iter().map(|count| *count > 0).collect())
}
