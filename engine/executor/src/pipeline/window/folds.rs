//! Aggregates over frames, in time that is linear in the rows whatever the frames' lengths. No value is ever taken back
//! out of a total, so floats keep their precision, and any associative function will do.
//!
//! Frames that overlap share a *pivot*, as in the two-stacks algorithm (Tangwongsan et al., "Low-Latency Sliding-Window
//! Aggregation in Worst-Case Constant Time", 2017):
//!
//! ```text
//! [ . . . . . |]            one pass backwards totals each frame's part before the pivot,
//!    [ . . . .| . ]         and one forwards the part after it
//!         [ . | . . . ]
//! ```
//!
//! A segment tree over the pages' totals gives the middle of a long range, so that a morsel starts in logarithmic time.

use std::ops::Range;

use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use tarn_common::Result;
use tarn_vector::{Column, Vector};

use super::frames::{FrameFinder, Frames};
use super::marks::Marks;
use super::pages::{PAGE_ROWS, Pages, map_ranges, page_rows};
use super::sorted::SortedRows;
use crate::pipeline::tasks::Cancellation;

/// A frame of up to this many rows is added up by itself.
const SHORT_FRAME: usize = 8;

/// An aggregate as an associative and commutative operation.
pub(super) trait Monoid: Send + Sync + 'static {
    type State: Clone + Send + Sync;

    fn identity(&self) -> Self::State;
    fn combine(&self, left: Self::State, right: &Self::State) -> Self::State;
    /// The state of each row by itself. Any will do for a NULL.
    fn lift(&self, arguments: &[Vector]) -> Result<Vec<Self::State>>;
    /// `nulls` has the frames without a value.
    fn finish(&self, states: Vec<Self::State>, nulls: Option<NullBuffer>, ty: &DataType) -> Result<Column>;

    /// For a state that is kept, and so must not hold on to its page.
    fn detached(&self, state: Self::State) -> Self::State {
        state
    }
}

/// What an aggregate reads of a bucket.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub sorted: &'a SortedRows,
    pub arguments: &'a [usize],
    /// `None` if every row counts.
    pub counted: Option<&'a Marks>,
}

pub(super) trait FrameAggregate: Send + Sync {
    fn evaluate(&self, input: Input, frames: &Frames, nulls: Option<NullBuffer>, ty: &DataType) -> Result<Column>;
}

struct SegmentTree<M: Monoid> {
    monoid: M,
    is_running: bool,
    /// Node `n` has the total of nodes `2n` and `2n + 1`. The second half has the whole pages.
    nodes: Vec<M::State>,
}

struct Folder<'a, M: Monoid> {
    tree: &'a SegmentTree<M>,
    states: Pages<'a, M::State>,
}

fn states<M: Monoid>(monoid: &M, input: Input, rows: Range<usize>) -> Result<Vec<M::State>> {
    let arguments = input.arguments.iter().map(|column| input.sorted.read(*column, rows.clone()));
    let mut states = monoid.lift(&arguments.collect::<Result<Vec<_>>>()?)?;
    if let Some(counted) = input.counted {
        let skipped = rows.zip(&mut states).filter(|(row, _)| !counted.is_set(*row));
        skipped.for_each(|(_, state)| *state = monoid.identity());
    }
    Ok(states)
}

pub(super) fn prepare<M: Monoid>(
    monoid: M,
    input: Input,
    finder: &FrameFinder,
    cancellation: &Cancellation,
) -> Result<Box<dyn FrameAggregate>> {
    let pages = if finder.may_hold_a_page() { input.sorted.len / PAGE_ROWS } else { 0 };
    let partitions = &input.sorted.partitions;
    let totals = map_ranges((0..pages).map(|page| page_rows(page, input.sorted.len)).collect(), cancellation, |rows| {
        // No frame holds a page in which a partition starts.
        if partitions.rank(rows.end) > partitions.rank(rows.start + 1) {
            return Ok(monoid.identity());
        }
        let total =
            states(&monoid, input, rows)?.iter().fold(monoid.identity(), |total, own| monoid.combine(total, own));
        Ok(monoid.detached(total))
    });
    let mut nodes = vec![monoid.identity(); pages];
    nodes.extend(totals?);
    for node in (1..pages).rev() {
        nodes[node] = monoid.combine(nodes[2 * node].clone(), &nodes[2 * node + 1]);
    }
    Ok(Box::new(SegmentTree { monoid, is_running: finder.is_running(), nodes }))
}

impl<M: Monoid> FrameAggregate for SegmentTree<M> {
    fn evaluate(&self, input: Input, frames: &Frames, nulls: Option<NullBuffer>, ty: &DataType) -> Result<Column> {
        let states = Pages::new(input.sorted.len, |rows| states(&self.monoid, input, rows));
        let mut folder = Folder { tree: self, states };
        let mut totals = if self.is_running { folder.running(&frames[0])? } else { folder.moving(&frames[0])? };
        for part in &frames[1..] {
            totals = totals
                .into_iter()
                .zip(folder.moving(part)?)
                .map(|(total, own)| self.monoid.combine(total, &own))
                .collect();
        }
        self.monoid.finish(totals, nulls, ty)
    }
}

impl<M: Monoid> Folder<'_, M> {
    #[inline(always)]
    fn fold_rows(&mut self, mut total: M::State, mut rows: Range<usize>) -> Result<M::State> {
        while !rows.is_empty() {
            let states = self.states.leading(rows.clone())?;
            rows.start += states.len();
            total = states.iter().fold(total, |total, own| self.tree.monoid.combine(total, own));
        }
        Ok(total)
    }

    #[inline(always)]
    fn fold(&mut self, total: M::State, rows: Range<usize>) -> Result<M::State> {
        if rows.len() < PAGE_ROWS { self.fold_rows(total, rows) } else { self.fold_long(total, rows) }
    }

    fn fold_long(&mut self, total: M::State, rows: Range<usize>) -> Result<M::State> {
        let SegmentTree { monoid, nodes, .. } = self.tree;
        let pages = rows.start.div_ceil(PAGE_ROWS)..rows.end / PAGE_ROWS;
        let mut total = self.fold_rows(total, rows.start..pages.start * PAGE_ROWS)?;
        let mut level = nodes.len() / 2 + pages.start..nodes.len() / 2 + pages.end;
        while !level.is_empty() {
            if level.start % 2 == 1 {
                total = monoid.combine(total, &nodes[level.start]);
            }
            if level.end % 2 == 1 {
                total = monoid.combine(total, &nodes[level.end - 1]);
            }
            level = level.start.div_ceil(2)..level.end / 2;
        }
        self.fold_rows(total, pages.end * PAGE_ROWS..rows.end)
    }

    /// A total goes on from the last one only within a page. So equal frames get equal floats, in whichever morsel.
    fn running(&mut self, frames: &[Range<usize>]) -> Result<Vec<M::State>> {
        let mut totals = Vec::with_capacity(frames.len());
        let mut total = self.tree.monoid.identity();
        let mut last = 0..0;
        for frame in frames {
            total = match frame.start == last.start && frame.end / PAGE_ROWS == last.end / PAGE_ROWS {
                true => self.fold_rows(total, last.end..frame.end)?,
                false => self.fold(self.tree.monoid.identity(), frame.clone())?,
            };
            totals.push(total.clone());
            last = frame.clone();
        }
        Ok(totals)
    }

    fn moving(&mut self, frames: &[Range<usize>]) -> Result<Vec<M::State>> {
        let monoid = &self.tree.monoid;
        let mut totals = Vec::with_capacity(frames.len());
        while let rest @ [first, ..] = &frames[totals.len()..] {
            if first.len() <= SHORT_FRAME {
                totals.push(self.fold_rows(monoid.identity(), first.clone())?);
                continue;
            }
            let pivot = first.end;
            let sharing = &rest[..rest.iter().take_while(|frame| frame.start < pivot).count()];
            let done = totals.len();
            let mut before = monoid.identity();
            let mut start = pivot;
            for frame in sharing.iter().rev() {
                before = self.fold(before, frame.start..std::mem::replace(&mut start, frame.start))?;
                totals.push(before.clone());
            }
            totals[done..].reverse();
            let mut after = monoid.identity();
            let mut end = pivot;
            for (frame, total) in sharing.iter().zip(&mut totals[done..]) {
                after = self.fold(after, std::mem::replace(&mut end, frame.end)..frame.end)?;
                *total = monoid.combine(total.clone(), &after);
            }
        }
        Ok(totals)
    }
}
