//! `array_agg` over a window, on which `string_agg` and `json_agg` are built too. Its results together grow with the
//! square of a partition's rows, so only their frames are worked out ahead, and the arrays a few at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, RecordBatch, UInt64Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{concat, filter, take};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::window_state::WindowFrameContext;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::WindowExpr;
use tarn_common::Result;
use tarn_common::memory::bytes_of;

use super::columnar::distance;

/// DataFusion's operator, which needs no whole partition, is left the frames that reach no further than this.
const NEAR_ROWS: usize = 16;

#[derive(Clone)]
pub(super) struct ArrayAggWindow {
    expr: Arc<dyn WindowExpr>,
    filter: Option<Arc<dyn PhysicalExpr>>,
    item: FieldRef,
    /// DataFusion may have turned the order round, to save a sort. Its own arrays would then be backwards.
    pub is_reversed: bool,
}

/// Each row's array, as a range of the values.
pub(super) struct Lists {
    values: ArrayRef,
    frames: Vec<Range<usize>>,
    bytes_a_value: usize,
    item: FieldRef,
    is_reversed: bool,
}

pub(super) fn is_narrow(frame: &WindowFrame) -> bool {
    let is_near = |bound: &WindowFrameBound| match bound {
        WindowFrameBound::CurrentRow => true,
        WindowFrameBound::Preceding(rows) | WindowFrameBound::Following(rows) => {
            distance(rows).is_some_and(|rows| rows <= NEAR_ROWS)
        }
    };
    frame.units == WindowFrameUnits::Rows && is_near(&frame.start_bound) && is_near(&frame.end_bound)
}

impl ArrayAggWindow {
    /// `expr` was planned from `call`, a call of `array_agg` whose `FILTER` is `filter`.
    pub(super) fn new(
        expr: &Arc<dyn WindowExpr>,
        call: &WindowFunction,
        filter: Option<Arc<dyn PhysicalExpr>>,
    ) -> Option<Self> {
        let DataType::List(item) = expr.field().ok()?.data_type().clone() else { return None };
        let first_keys = expr.order_by().first().zip(call.params.order_by.first());
        let is_reversed = first_keys.is_some_and(|(planned, written)| planned.options.descending == written.asc);
        Some(Self { expr: expr.clone(), filter, item, is_reversed })
    }

    pub(super) fn filter(&self) -> Option<&Arc<dyn PhysicalExpr>> {
        self.filter.as_ref()
    }

    /// `partitions` make up the batch.
    pub(super) fn evaluate(&self, batch: &RecordBatch, partitions: &[Range<usize>]) -> Result<Lists> {
        let mut values = self.expr.evaluate_args(batch)?.swap_remove(0);
        let keys = self.expr.order_by_columns(batch)?;
        let mut frames = Vec::with_capacity(batch.num_rows());
        for rows in partitions {
            let orders = self.expr.order_by().iter().map(|key| key.options).collect();
            let mut context = WindowFrameContext::new(self.expr.get_window_frame().clone(), orders);
            let keys = Vec::from_iter(keys.iter().map(|key| key.values.slice(rows.start, rows.len())));
            let mut frame = 0..0;
            for row in 0..rows.len() {
                frame = context.calculate_range(&keys, &frame, rows.len(), row)?;
                frames.push(rows.start + frame.start..rows.start + frame.end.max(frame.start));
            }
        }
        if let Some(condition) = &self.filter {
            let passing = condition.evaluate(batch)?.into_array(batch.num_rows())?;
            values = filter(&values, passing.as_boolean())?;
            let before = passing_before(passing.as_boolean());
            frames.iter_mut().for_each(|frame| *frame = before[frame.start]..before[frame.end]);
        }
        let bytes_a_value = bytes_of(&values) / values.len().max(1) + size_of::<u64>();
        Ok(Lists { values, frames, bytes_a_value, item: self.item.clone(), is_reversed: self.is_reversed })
    }
}

/// For each row, and for the end, how many earlier rows pass.
fn passing_before(passing: &BooleanArray) -> Vec<usize> {
    let counts = passing.iter().scan(0, |count, passes| {
        *count += usize::from(passes == Some(true));
        Some(*count)
    });
    std::iter::once(0).chain(counts).collect()
}

impl Lists {
    pub(super) fn bytes(&self) -> usize {
        self.values.get_array_memory_size() + size_of_val(self.frames.as_slice())
    }

    /// About what the row's array will take.
    pub(super) fn bytes_at(&self, row: usize) -> usize {
        self.frames[row].len() * self.bytes_a_value
    }

    /// An empty frame gives NULL. There is at least one row.
    pub(super) fn arrays(&self, rows: Range<usize>) -> Result<ArrayRef> {
        let frames = &self.frames[rows];
        let values = if self.is_reversed {
            let places = frames.iter().flat_map(|frame| frame.clone().rev()).map(|place| place as u64);
            take(&self.values, &UInt64Array::from_iter_values(places), None)?
        } else {
            let pieces = Vec::from_iter(frames.iter().map(|frame| self.values.slice(frame.start, frame.len())));
            concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)))?
        };
        let offsets = OffsetBuffer::from_lengths(frames.iter().map(Range::len));
        let nulls = frames.iter().map(|frame| !frame.is_empty()).collect();
        Ok(Arc::new(ListArray::try_new(self.item.clone(), offsets, values, Some(nulls))?))
    }
}
