//! The edges of `RANGE` frames with an offset. A row's edge is where its *target*, the key moved by the offset, would
//! be in its partition. One cursor finds a morsel's edges, and skips pages by their first keys.
//!
//! Keys of every type become integers that ascend with the position. A NULL is the least or the greatest of all, and
//! its own target.

use std::ops::Range;

use arrow::array::AsArray;
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, IntervalMonthDayNano, i256};
use datafusion::common::ScalarValue;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_types::compare::{canonical_float, float_of_rank, float_rank};
use tarn_types::datetime::{DAY, Zone, arithmetic, interval};
use tarn_vector::Vector;

use super::frames::Morsel;
use super::pages::{PAGE_ROWS, Pages, page_rows};
use super::sorted::SortedRows;
use crate::pipeline::tasks::Cancellation;

#[derive(Clone)]
pub struct RangeOffset {
    key: usize,
    options: SortOptions,
    distance: Distance,
}

/// What is added to a key's value.
#[derive(Clone)]
enum Distance {
    Exact(i256),
    Float(f64),
    /// Months, or days in a zone where their lengths differ.
    Calendar(IntervalMonthDayNano, Zone),
}

pub(super) struct RangeSearch {
    offset: RangeOffset,
    /// The first key of each page.
    first_keys: Vec<i256>,
    /// For a calendar distance, the target of the row before each page.
    last_targets: Vec<i256>,
}

/// The values of a key, in ascending order of the type. Dates are in microseconds, like timestamps.
fn ordinals(key: &Vector) -> Result<Vec<i256>> {
    let unit = if key.column.ty == DataType::Date32 { DAY.into() } else { 1 };
    if let Some(integers) = key.integers() {
        return Ok(integers.values.iter().map(|value| i256::from_i128(i128::from(*value) * unit)).collect());
    }
    let array = key.to_array()?;
    Ok(match key.column.ty {
        DataType::Decimal128(..) => {
            array.as_primitive::<Decimal128Type>().values().iter().map(|own| i256::from_i128(*own)).collect()
        }
        DataType::Decimal256(..) => array.as_primitive::<Decimal256Type>().values().to_vec(),
        DataType::Float32 | DataType::Float64 => {
            let floats = cast(&array, &DataType::Float64)?;
            floats.as_primitive::<Float64Type>().values().iter().map(|own| float_rank(*own).into()).collect()
        }
        _ => fail!(INTERNAL, "a RANGE frame's key has the type {}", key.column.ty),
    })
}

impl RangeOffset {
    /// `distance` is not negative, and has the key's type or is an interval.
    pub fn new(
        key: usize,
        options: SortOptions,
        distance: &ScalarValue,
        is_preceding: bool,
        zone: Zone,
    ) -> Result<Self> {
        let is_subtracted = is_preceding != options.descending;
        let sign = if is_subtracted { -1.0 } else { 1.0 };
        let distance = match *distance {
            ScalarValue::Float32(Some(distance)) => Distance::Float(sign * f64::from(distance)),
            ScalarValue::Float64(Some(distance)) => Distance::Float(sign * distance),
            ScalarValue::IntervalMonthDayNano(Some(by)) => {
                let by = if is_subtracted { interval::negate(by)? } else { by };
                match by.months == 0 && (by.days == 0 || matches!(zone, Zone::Fixed(_))) {
                    true => Distance::Exact(i256::from_i128(
                        i128::from(by.days) * i128::from(DAY) + i128::from(interval::micros(by)),
                    )),
                    false => Distance::Calendar(by, zone),
                }
            }
            _ => {
                let distance = ordinals(&Vector::of_array(distance.to_array()?))?[0];
                Distance::Exact(if is_subtracted { -distance } else { distance })
            }
        };
        Ok(Self { key, options, distance })
    }

    /// Its own inverse.
    fn directed(&self, value: i256) -> i256 {
        if self.options.descending { value.wrapping_neg() } else { value }
    }

    fn keys(&self, values: &Vector) -> Result<Vec<i256>> {
        let mut keys = ordinals(values)?;
        keys.iter_mut().for_each(|key| *key = self.directed(*key));
        let null = if self.options.nulls_first { i256::MIN } else { i256::MAX };
        values.nulls().iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| keys[row] = null));
        Ok(keys)
    }

    fn target(&self, key: i256, is_end: bool) -> Result<i256> {
        if key == i256::MIN || key == i256::MAX {
            return Ok(key);
        }
        let value = self.directed(key);
        Ok(self.directed(match self.distance {
            Distance::Exact(distance) => value.wrapping_add(distance),
            Distance::Calendar(by, zone) => arithmetic::shift(value.as_i128() as i64, by, zone)?.into(),
            Distance::Float(distance) => {
                let value = float_of_rank(value.as_i128() as i64);
                let moved = value + distance;
                // An infinite distance back from infinity takes in every number.
                let widest = if is_end == self.options.descending { f64::NEG_INFINITY } else { f64::INFINITY };
                float_rank(if moved.is_nan() && !value.is_nan() { widest } else { canonical_float(moved) }).into()
            }
        }))
    }

    /// A month before March 31 at 01:00 is earlier than a month before March 30 at noon. As in PostgreSQL, an edge does
    /// not go back for that, so no target is below `last`, that of the row before.
    fn targets(&self, sorted: &SortedRows, rows: Range<usize>, mut last: i256, is_end: bool) -> Result<Vec<i256>> {
        let keys = self.keys(&sorted.read(self.key, rows.clone())?)?;
        let mut known = None;
        let targets = rows.zip(keys).map(|(row, key)| {
            let target = match known {
                Some((own, target)) if own == key => target,
                _ => known.insert((key, self.target(key, is_end)?)).1,
            };
            last = if sorted.partitions.is_set(row) { target } else { target.max(last) };
            Ok(last)
        });
        targets.collect()
    }
}

impl RangeSearch {
    pub(super) fn new(offset: &RangeOffset, sorted: &SortedRows, cancellation: &Cancellation) -> Result<Self> {
        let page_starts = Vec::from_iter((0..sorted.len).step_by(PAGE_ROWS));
        let first_keys = offset.keys(&sorted.take(offset.key, &page_starts, None)?)?;
        let mut last_targets = Vec::new();
        if let Distance::Calendar(..) = offset.distance {
            let mut last = i256::MIN;
            for page in 0..page_starts.len() {
                cancellation.check()?;
                last_targets.push(last);
                last = offset.targets(sorted, page_rows(page, sorted.len), last, false)?.pop().unwrap_or(last);
            }
        }
        Ok(Self { offset: offset.clone(), first_keys, last_targets })
    }

    pub(super) fn edges(&self, morsel: &Morsel, is_end: bool) -> Result<Vec<usize>> {
        let (sorted, offset) = (morsel.sorted, &self.offset);
        let first_page = morsel.rows.start / PAGE_ROWS;
        let last_target = self.last_targets.get(first_page).map_or(i256::MIN, |own| *own);
        let targets = offset.targets(sorted, first_page * PAGE_ROWS..morsel.rows.end, last_target, is_end)?;
        let mut keys = Pages::new(sorted.len, |rows| offset.keys(&sorted.read(offset.key, rows)?));
        let mut edges = Vec::with_capacity(morsel.rows.len());
        let mut edge = 0;
        for ((_, partition), target) in morsel.partitions().zip(&targets[morsel.rows.start % PAGE_ROWS..]) {
            let is_passed = |key: &i256| if is_end { key <= target } else { key < target };
            edge = edge.max(partition.start);
            if edge < partition.end {
                let later_pages = &self.first_keys[edge / PAGE_ROWS + 1..partition.end.div_ceil(PAGE_ROWS)];
                if later_pages.first().is_some_and(is_passed) {
                    edge = (edge / PAGE_ROWS + later_pages.partition_point(is_passed)) * PAGE_ROWS;
                }
                edge += keys.leading(edge..partition.end)?.iter().take_while(|key| is_passed(key)).count();
            }
            edges.push(edge);
        }
        Ok(edges)
    }
}
