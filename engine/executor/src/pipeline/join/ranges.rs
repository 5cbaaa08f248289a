//! Narrows a key's build rows to those within a probe row's bounds, for range joins.
//!
//! Each build row is an interval: its start must be at most the probe row's ceiling, and its end at least that row's
//! floor. A point has the same value for both, and either bound may be missing.
//!
//! A key's rows are sorted by their starts, so a binary search drops those that start too late. The others are visited
//! backwards. Each is linked to the nearest earlier row with a later end, and skew-binary jumps along those links pass
//! over the rows that end too soon in logarithmic time.
//!
//! This only proposes pairs, and the join's conditions still test them. So values need only keep their order as 64-bit
//! integers, and a bound that fails to evaluate just narrows nothing.
//!
//! An as-of join has one bound, and proposes only the rows nearest to it.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::DataType;
use tarn_common::Result;
use tarn_expression::{Expression, coarse_ranks};
use tarn_vector::{Chunk, Column, is_integer_like};

use super::index::JoinIndex;
use crate::pipeline::tasks::Cancellation;

/// An inequality between the two sides.
pub struct Bound {
    pub build: Expression,
    pub probe: Expression,
    pub is_strict: bool,
}

pub struct Bounds {
    /// The build side's value is at most the probe side's.
    pub upper: Option<Bound>,
    /// It is at least that.
    pub lower: Option<Bound>,
    /// If one bound is the only condition: how many of its nearest partners a probe row needs, beside their ties.
    pub nearest: Option<usize>,
}

pub(super) struct RangeIndex {
    /// In the order of the join index's rows. Empty without an upper bound.
    starts: Vec<i64>,
    /// The same, after one that no floor is above. Empty without a lower bound.
    ends: Vec<End>,
    /// The bounds', unless some rows with one word have different keys.
    pub nearest: Option<usize>,
}

#[derive(Clone, Copy)]
struct End {
    value: i64,
    /// The nearest earlier end that is greater, and one further along that chain.
    parent: u32,
    jump: u32,
}

/// The build rows that one probe row has yet to be paired with.
pub(super) struct Window {
    pub place: u32,
    /// Among the join index's rows.
    pub positions: Range<usize>,
    floor: i64,
}

impl Bound {
    pub fn supports(ty: &DataType) -> bool {
        is_integer_like(ty) || matches!(ty, DataType::Decimal128(..) | DataType::Float32 | DataType::Float64)
    }

    /// The probe side's values, moved inwards by `step` if the bound is strict. NULL gets the one that lets least in.
    fn limits(&self, chunk: &Chunk, step: i64) -> Option<Vec<i64>> {
        let mut limits = ordinals(&self.probe, chunk, if step < 0 { i64::MIN } else { i64::MAX })?;
        if self.is_strict {
            // Either extreme stands for many values.
            limits.iter_mut().filter(|limit| ![i64::MIN, i64::MAX].contains(limit)).for_each(|limit| *limit += step);
        }
        Some(limits)
    }
}

/// Integers in the order of the values. Two different values share one only at the extremes.
fn ordinals(expr: &Expression, chunk: &Chunk, null: i64) -> Option<Vec<i64>> {
    let vector = expr.evaluate(chunk).ok()?;
    let mut values = coarse_ranks(&vector)?;
    vector.nulls().iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| values[row] = null));
    Some(values)
}

fn linked(values: impl ExactSizeIterator<Item = i64>) -> Vec<End> {
    let mut ends = Vec::with_capacity(values.len() + 1);
    let mut depths = Vec::with_capacity(values.len() + 1);
    ends.push(End { value: i64::MAX, parent: 0, jump: 0 });
    depths.push(0_u32);
    for value in values {
        let mut parent = ends.len() - 1;
        while parent > 0 && ends[parent].value <= value {
            parent = ends[parent].parent as usize;
        }
        let near = ends[parent].jump as usize;
        let far = ends[near].jump as usize;
        let jump = if depths[parent] - depths[near] == depths[near] - depths[far] { far } else { parent };
        ends.push(End { value, parent: parent as u32, jump: jump as u32 });
        depths.push(depths[parent] + 1);
    }
    ends
}

impl RangeIndex {
    /// While it is being built.
    pub(super) const MOST_BYTES_A_ROW: usize = 48;

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.starts[..]) + size_of_val(&self.ends[..])
    }

    /// Sorts each key's rows in `index`. `columns` has `rows` rows.
    pub(super) fn new(
        bounds: &Bounds,
        index: &mut JoinIndex,
        (columns, rows): (&[Arc<Column>], usize),
        cancellation: &Cancellation,
    ) -> Result<Option<Self>> {
        let [mut starts, mut ends] = [Vec::new(), Vec::new()];
        for chunk in Chunk::all_of(columns.to_vec(), rows) {
            cancellation.check()?;
            for (bound, all, null) in [(&bounds.upper, &mut starts, i64::MAX), (&bounds.lower, &mut ends, i64::MIN)] {
                let Some(bound) = bound else { continue };
                let Some(values) = ordinals(&bound.build, &chunk, null) else { return Ok(None) };
                all.extend(values);
            }
        }
        index.sort_rows_by(if bounds.upper.is_some() { &starts } else { &ends }, cancellation)?;
        let in_order = || index.all_rows().iter().map(|row| *row as usize);
        Ok(Some(Self {
            starts: if starts.is_empty() { starts } else { in_order().map(|row| starts[row]).collect() },
            ends: if ends.is_empty() { Vec::new() } else { linked(in_order().map(|row| ends[row])) },
            nearest: bounds.nearest,
        }))
    }

    /// For the chunk's rows at `places`, whose keys have these `ranks`.
    pub(super) fn windows(
        &self,
        bounds: &Bounds,
        index: &JoinIndex,
        chunk: &Chunk,
        (places, ranks): &(Vec<u32>, Vec<u32>),
    ) -> Option<Vec<Window>> {
        let limits = |bound: &Option<Bound>, step| bound.as_ref().map_or(Some(vec![]), |own| own.limits(chunk, step));
        let (ceilings, floors) = (limits(&bounds.upper, -1)?, limits(&bounds.lower, 1)?);
        let windows = places.iter().zip(ranks).map(|(place, rank)| {
            let mut positions = index.positions(*rank);
            if let Some(ceiling) = ceilings.get(*place as usize) {
                let in_time = self.starts[positions.clone()].partition_point(|start| start <= ceiling);
                positions.end = positions.start + in_time;
            }
            let floor = floors.get(*place as usize).copied().unwrap_or(i64::MIN);
            // Rows that share an extreme with the limit may yet fail the condition.
            let is_exact = ![i64::MIN, i64::MAX].contains(ceilings.get(*place as usize).unwrap_or(&floor));
            if let Some(count) = self.nearest.filter(|count| is_exact && positions.len() > *count) {
                positions = self.nearest_of(positions, floor, count);
            }
            Window { place: *place, positions, floor }
        });
        Some(windows.filter(|window| !window.positions.is_empty()).collect())
    }

    /// `positions` has more than `count`, and none that starts too late.
    fn nearest_of(&self, Range { start, end }: Range<usize>, floor: i64, count: usize) -> Range<usize> {
        if !self.starts.is_empty() {
            let furthest = self.starts[end - count];
            let ties = self.starts[start..end - count].iter().rev().take_while(|own| **own == furthest).count();
            return end - count - ties..end;
        }
        let ends = &self.ends[start + 1..=end];
        let first = ends.partition_point(|own| own.value < floor);
        let Some(furthest) = ends.get(first + count - 1) else { return start + first..end };
        let ties = ends[first + count..].iter().take_while(|own| own.value == furthest.value).count();
        start + first..start + first + count + ties
    }

    /// Takes the last position of the window that is within its bounds.
    #[inline(always)]
    pub(super) fn pop(&self, window: &mut Window) -> Option<usize> {
        let Range { start, mut end } = window.positions;
        if !self.ends.is_empty() {
            while end > start && self.ends[end].value < window.floor {
                let End { parent, jump, .. } = self.ends[end];
                end = if self.ends[jump as usize].value < window.floor { jump } else { parent } as usize;
            }
        }
        window.positions.end = end.max(start);
        window.positions.next_back()
    }
}
