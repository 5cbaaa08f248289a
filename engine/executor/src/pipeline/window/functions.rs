//! The window functions, for a morsel of rows.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, Float64Array, ListArray, UInt64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type, IntervalMonthDayNanoType};
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_common::memory::SLICE_BYTES;
use tarn_types::function::AggregateKind;
use tarn_vector::{Column, Integers, Vector, is_integer_like};

use super::folds::{FrameAggregate, Input, prepare};
use super::frames::{Frame, FrameFinder, Frames, Morsel};
use super::marks::Marks;
use super::monoids::{CheckedSum, Extreme, OfIntegers, Statistic};
use super::pages::map_ranges;
use super::sorted::SortedRows;
use crate::pipeline::tasks::Cancellation;

/// What gathering a value for an array takes, beside the value.
const ELEMENT_BYTES: usize = 24;
const CHUNKS_AT_ONCE: usize = 256;

pub struct WindowCall {
    pub function: WindowFunction,
    pub frame: Frame,
    pub arguments: Vec<usize>,
    /// A row counts if this column is true, and if none of its arguments is NULL or it keeps NULLs.
    pub filter: Option<usize>,
    pub skips_nulls: bool,
    pub ty: DataType,
}

#[derive(Clone, Copy, PartialEq)]
pub enum WindowFunction {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(usize),
    /// The frame's value that has so many before it, or after it. `lag` and `lead` are these too.
    Nth {
        skipped: usize,
        from_end: bool,
    },
    Aggregate(AggregateKind),
}

pub(super) struct PreparedCall {
    finder: FrameFinder,
    /// `None` if every row counts.
    counted: Option<Marks>,
    aggregate: Option<Box<dyn FrameAggregate>>,
    /// For `array_agg`.
    element_bytes: Option<usize>,
}

fn counted_rows(call: &WindowCall, sorted: &SortedRows, cancellation: &Cancellation) -> Result<Option<Marks>> {
    let nullable =
        Vec::from_iter(call.arguments.iter().filter(|column| call.skips_nulls && sorted.has_nulls(**column)));
    if nullable.is_empty() && call.filter.is_none() {
        return Ok(None);
    }
    let counted_in = |rows: Range<usize>| {
        let mut counted = BooleanBuffer::new_set(rows.len());
        if let Some(filter) = call.filter {
            let passing = sorted.read(filter, rows.clone())?;
            counted = passing.without_nulls(passing.to_array()?.as_boolean().values().clone());
        }
        nullable
            .iter()
            .try_fold(counted, |counted, column| Ok(sorted.read(**column, rows.clone())?.without_nulls(counted)))
    };
    let mut all = sorted.marks_builder();
    for ranges in sorted.chunk_ranges().chunks(CHUNKS_AT_ONCE) {
        map_ranges(ranges.to_vec(), cancellation, counted_in)?.iter().try_for_each(|part| all.append(part))?;
    }
    all.finish().map(Some)
}

/// `None` for those that need only the frames.
fn frame_aggregate(
    kind: AggregateKind,
    ty: &DataType,
    input: Input,
    finder: &FrameFinder,
    cancellation: &Cancellation,
) -> Result<Option<Box<dyn FrameAggregate>>> {
    use AggregateKind::*;
    macro_rules! of {
        ($monoid:expr) => {
            prepare($monoid, input, finder, cancellation).map(Some)
        };
    }
    let bounds = input.arguments.first().and_then(|column| input.sorted.bounds(*column));
    let is_narrow = bounds.is_some() || is_integer_like(ty);
    let largest = bounds.map(|(low, high)| u128::from(low.unsigned_abs().max(high.unsigned_abs())));
    let sum_fits = largest.is_some_and(|largest| largest * input.sorted.len as u128 <= i64::MAX as u128);
    match (kind, ty) {
        (Count | ArrayAgg, _) => Ok(None),
        (Sum, _) if sum_fits => of!(OfIntegers(0, i64::wrapping_add)),
        (Sum, DataType::Int64) => of!(CheckedSum::<Int64Type>(PhantomData)),
        (Sum, DataType::Float64) => of!(CheckedSum::<Float64Type>(PhantomData)),
        (Sum, DataType::Decimal128(..)) => of!(CheckedSum::<Decimal128Type>(PhantomData)),
        (Sum, DataType::Decimal256(..)) => of!(CheckedSum::<Decimal256Type>(PhantomData)),
        (Sum, DataType::Interval(_)) => of!(CheckedSum::<IntervalMonthDayNanoType>(PhantomData)),
        (Min, _) if is_narrow => of!(OfIntegers(i64::MAX, i64::min)),
        (Max, _) if is_narrow => of!(OfIntegers(i64::MIN, i64::max)),
        (Min | Max, _) => of!(Extreme::new(ty, kind == Max)?),
        (BitAnd, _) => of!(OfIntegers(-1, |a: i64, b: i64| a & b)),
        (BitOr, _) => of!(OfIntegers(0, |a: i64, b: i64| a | b)),
        (BitXor, _) => of!(OfIntegers(0, |a: i64, b: i64| a ^ b)),
        (Sum | BoolAnd | BoolOr | FirstValue, _) => fail!(INTERNAL, "a window has {} of {ty}", kind.sql_name()),
        _ => of!(Statistic(kind)),
    }
}

fn numbers(values: impl Iterator<Item = usize>) -> Column {
    Column::of_array(Arc::new(UInt64Array::from(Vec::from_iter(values.map(|value| value as u64)))))
}

fn fractions(values: impl Iterator<Item = (usize, usize)>) -> Column {
    let values = values.map(|(part, whole)| part as f64 / whole.max(1) as f64);
    Column::of_array(Arc::new(Float64Array::from(Vec::from_iter(values))))
}

/// The first tiles are those with a row more.
fn tile(row: usize, rows: usize, tiles: usize) -> usize {
    let size = rows / tiles;
    let larger = rows % tiles;
    1 + if row < larger * (size + 1) { row / (size + 1) } else { (row - larger) / size }
}

fn where_any(counts: &[usize]) -> Option<NullBuffer> {
    counts.contains(&0).then(|| BooleanBuffer::collect_bool(counts.len(), |row| counts[row] > 0).into())
}

impl PreparedCall {
    pub(super) fn new(call: &WindowCall, sorted: &SortedRows, cancellation: &Cancellation) -> Result<Self> {
        let finder = FrameFinder::new(&call.frame, sorted, cancellation)?;
        let counted = counted_rows(call, sorted, cancellation)?;
        let input = Input { sorted, arguments: &call.arguments, counted: counted.as_ref() };
        let aggregate = match call.function {
            WindowFunction::Aggregate(kind) => frame_aggregate(kind, &call.ty, input, &finder, cancellation)?,
            _ => None,
        };
        let collects = call.function == WindowFunction::Aggregate(AggregateKind::ArrayAgg);
        let element_bytes = collects.then(|| sorted.width(call.arguments[0]) + ELEMENT_BYTES);
        Ok(Self { finder, counted, aggregate, element_bytes })
    }

    /// The numbers, among the rows that count, of those in `rows`.
    #[inline]
    fn counted_in(&self, rows: &Range<usize>) -> Range<usize> {
        self.counted.as_ref().map_or(rows.clone(), |counted| counted.rank(rows.start)..counted.rank(rows.end))
    }

    /// Gives the position of a row that counts, by its number.
    fn locator(&self) -> impl FnMut(usize) -> usize {
        let mut selector = self.counted.as_ref().map(Marks::selector);
        move |number| selector.as_mut().map_or(number, |own| own.select(number))
    }

    fn counts(&self, frames: &Frames) -> Vec<usize> {
        let mut counts = vec![0; frames[0].len()];
        for part in frames {
            counts.iter_mut().zip(part).for_each(|(count, rows)| *count += self.counted_in(rows).len());
        }
        counts
    }

    /// How many of the morsel's first rows have results that fit one chunk. Arrays grow with the square of the rows.
    pub(super) fn fitting_rows(&self, morsel: &Morsel) -> Result<usize> {
        let Some(element_bytes) = self.element_bytes else { return Ok(morsel.rows.len()) };
        let mut bytes = 0;
        let has_room = |count: &usize| {
            let before = bytes;
            bytes += count * element_bytes;
            before < SLICE_BYTES
        };
        Ok(self.counts(&self.finder.frames(morsel)?).into_iter().take_while(has_room).count())
    }

    pub(super) fn evaluate(&self, call: &WindowCall, morsel: &Morsel) -> Result<Vector> {
        let with_peers = || morsel.partitions().map(|(_, partition)| partition).zip(morsel.peers());
        let column = match call.function {
            WindowFunction::RowNumber => numbers(morsel.partitions().map(|(row, partition)| row - partition.start + 1)),
            WindowFunction::Rank => numbers(with_peers().map(|(partition, peers)| peers.start - partition.start + 1)),
            WindowFunction::DenseRank => {
                let peers = &morsel.sorted.peers;
                numbers(morsel.partitions().map(|(row, partition)| peers.rank(row + 1) - peers.rank(partition.start)))
            }
            WindowFunction::PercentRank => {
                fractions(with_peers().map(|(partition, peers)| (peers.start - partition.start, partition.len() - 1)))
            }
            WindowFunction::CumeDist => {
                fractions(with_peers().map(|(partition, peers)| (peers.end - partition.start, partition.len())))
            }
            WindowFunction::Ntile(tiles) => {
                numbers(morsel.partitions().map(|(row, partition)| tile(row - partition.start, partition.len(), tiles)))
            }
            WindowFunction::Nth { skipped, from_end } => return self.nth(call, morsel, skipped, from_end),
            WindowFunction::Aggregate(kind) => {
                let frames = self.finder.frames(morsel)?;
                let counts = self.counts(&frames);
                let input = Input { sorted: morsel.sorted, arguments: &call.arguments, counted: self.counted.as_ref() };
                match &self.aggregate {
                    Some(aggregate) => aggregate.evaluate(input, &frames, where_any(&counts), &call.ty)?,
                    None if kind == AggregateKind::ArrayAgg => self.arrays(input, &frames, counts, &call.ty)?,
                    None => {
                        let counts = counts.into_iter().map(|count| count as i64).collect();
                        Column::of_integers(call.ty.clone(), Integers::new(counts, None))
                    }
                }
            }
        };
        Ok(Vector::whole(column.into()))
    }

    fn nth(&self, call: &WindowCall, morsel: &Morsel, skipped: usize, from_end: bool) -> Result<Vector> {
        let mut frames = self.finder.frames(morsel)?;
        if from_end {
            frames.reverse();
        }
        let mut locate = self.locator();
        let mut positions = Vec::with_capacity(morsel.rows.len());
        let mut position = morsel.rows.start;
        let present = BooleanBuffer::collect_bool(morsel.rows.len(), |row| {
            let mut skipped = skipped;
            let number = frames.iter().map(|part| self.counted_in(&part[row])).find_map(|numbers| {
                if skipped < numbers.len() {
                    return Some(if from_end { numbers.end - 1 - skipped } else { numbers.start + skipped });
                }
                skipped -= numbers.len();
                None
            });
            // A row without a value repeats the last position, which needs no other read.
            position = number.map_or(position, &mut locate);
            positions.push(position);
            number.is_some()
        });
        morsel.sorted.take(
            call.arguments[0],
            &positions,
            Some(NullBuffer::new(present)).filter(|own| own.null_count() > 0),
        )
    }

    fn arrays(&self, input: Input, frames: &Frames, counts: Vec<usize>, ty: &DataType) -> Result<Column> {
        let DataType::List(element) = ty else { fail!(INTERNAL, "array_agg has the type {ty}") };
        if i32::try_from(counts.iter().sum::<usize>()).is_err() {
            fail!(LIMIT_EXCEEDED, "an array can hold at most {} values", i32::MAX);
        }
        let numbers = (0..counts.len()).flat_map(|row| frames.iter().flat_map(move |part| self.counted_in(&part[row])));
        let positions = Vec::from_iter(numbers.map(self.locator()));
        let values = input.sorted.take(input.arguments[0], &positions, None)?.to_array()?;
        let values = arrow::compute::cast(&values, element.data_type())?;
        let nulls = where_any(&counts);
        Ok(Column::of_array(Arc::new(ListArray::try_new(
            element.clone(),
            OffsetBuffer::from_lengths(counts),
            values,
            nulls,
        )?)))
    }
}
