//! A value for each group, in columns. Counts, and the sums, extremes and bitwise aggregates of integers and decimals are
//! here. Arrays are in `collect`, first values in `first`, the extremes of texts in `text_extremes`, and the
//! statistics of pairs in `moments`. The other functions run on DataFusion's columnar accumulators.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, Decimal128Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{DataType, Decimal128Type, FieldRef};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use tarn_common::error::fail;
use tarn_common::{Error, Result, SqlState};
use tarn_expression::Expression;
use tarn_types::function::AggregateKind;
use tarn_types::numeric::{MAX_DIGITS, pow10};
use tarn_vector::kernels::Kernels;
use tarn_vector::{Chunk, Column, Integers, Vector};

use super::collect::{Collected, Collection};
use super::first::FirstRows;
use super::moments::Moments;
use super::offered::Offered;
use super::text_extremes::TextExtremes;

pub struct Call {
    pub function: Function,
    /// None for `count(*)`.
    pub arguments: Vec<Expression>,
    pub filter: Option<Expression>,
    /// Whether the rows of a group that has had one can be passed over.
    pub takes_first_row: bool,
    /// Whether it passes over NULLs, and over a value that its group has had.
    pub is_extreme: bool,
    pub ty: DataType,
}

#[derive(Clone)]
pub enum Function {
    Count,
    Sum,
    /// A sum of counts, which is 0 and not NULL when there are none.
    Total,
    Reduce(Reduction),
    /// With how a better text compares.
    TextExtreme(Ordering),
    Collect(Arc<Collection>),
    First(Arc<Collection>),
    Statistic(AggregateKind),
    Other(Arc<AggregateFunctionExpr>),
}

/// Of integers.
#[derive(Clone, Copy)]
pub enum Reduction {
    Min,
    Max,
    And,
    Or,
    Xor,
}

impl Reduction {
    pub fn of(kind: AggregateKind) -> Option<Self> {
        Some(match kind {
            AggregateKind::Min => Self::Min,
            AggregateKind::Max => Self::Max,
            AggregateKind::BitAnd => Self::And,
            AggregateKind::BitOr => Self::Or,
            AggregateKind::BitXor => Self::Xor,
            _ => return None,
        })
    }

    fn identity(self) -> i64 {
        match self {
            Self::Min => i64::MAX,
            Self::Max => i64::MIN,
            Self::And => -1,
            Self::Or | Self::Xor => 0,
        }
    }
}

impl Function {
    /// Whether a state for each row would cost little.
    pub(super) fn has_small_state(&self) -> bool {
        match self {
            Self::Collect(_) | Self::TextExtreme(_) => false,
            Self::First(own) => own.types.iter().all(DataType::is_primitive),
            Self::Other(call) => {
                let is_fixed =
                    |field: &FieldRef| field.data_type().is_primitive() || *field.data_type() == DataType::Boolean;
                call.state_fields().is_ok_and(|all| all.iter().all(is_fixed))
            }
            _ => true,
        }
    }
}

pub(super) struct Accumulators {
    each: Vec<State>,
    /// By call.
    offered: Vec<Offered>,
    /// Each group's rows, if anything counts them.
    rows: Option<Vec<i64>>,
    /// The groups that have had a row.
    known_groups: usize,
}

enum State {
    /// The rows that did not count. Empty until there is one.
    Count(Vec<i64>),
    Sum(Totals, Seen),
    Reduced(Reduction, Vec<i64>, Seen),
    Texts(Box<TextExtremes>),
    First(Box<FirstRows>),
    Moments(AggregateKind, Vec<Moments>),
    Collect(Box<Collected>),
    /// With the number of columns in its state.
    Other(Box<dyn GroupsAccumulator>, usize),
}

enum Totals {
    /// With a magnitude that no total can exceed, which proves that none has overflowed.
    Narrow(Vec<i64>, u128),
    Wide(Vec<i128>),
}

/// Which groups have had a value. `None` while all that have had a row have.
#[derive(Default)]
struct Seen(Option<Vec<bool>>);

/// One chunk's rows, each with its group.
#[derive(Clone, Copy)]
struct GroupedRows<'a> {
    groups: &'a [u32],
    /// The number of groups before the chunk, and after.
    counts: (usize, usize),
}

fn out_of_range() -> Error {
    SqlState::OUT_OF_RANGE.error("the sum is out of range for its type")
}

impl GroupedRows<'_> {
    /// Folds each value that is `counted` into its group's slot.
    #[inline(always)]
    fn fold<Slot: Copy, T: Copy>(
        self,
        slots: &mut [Slot],
        values: &[T],
        counted: Option<&NullBuffer>,
        fold: impl Fn(Slot, T) -> Slot,
    ) {
        match (counted, slots) {
            (None, [only]) => {
                *only = Kernels::best().run(
                    #[inline(always)]
                    || values.iter().fold(*only, |slot, value| fold(slot, *value)),
                )
            }
            (None, slots) => self
                .groups
                .iter()
                .zip(values)
                .for_each(|(group, value)| slots[*group as usize] = fold(slots[*group as usize], *value)),
            (Some(counted), slots) => counted.valid_indices().for_each(|row| {
                let slot = &mut slots[self.groups[row] as usize];
                *slot = fold(*slot, values[row]);
            }),
        }
    }

    /// As [`Self::fold`], for totals that cannot overflow.
    #[inline(always)]
    fn add<T: Copy>(self, totals: &mut [i64], values: &[T], counted: Option<&NullBuffer>, term: impl Fn(T) -> i64) {
        /// With few groups, each addition would wait for the last one's store. So neighbours go to different copies.
        const COPIES: usize = 4;
        const FEW: usize = 64;
        if counted.is_some() || !(2..=FEW).contains(&totals.len()) {
            return self.fold(totals, values, counted, |total, value| total.wrapping_add(term(value)));
        }
        let mut copies = [[0_i64; FEW]; COPIES];
        let mut add = |groups: &[u32], values: &[T]| {
            for ((copy, group), value) in copies.iter_mut().zip(groups).zip(values) {
                copy[*group as usize % FEW] = copy[*group as usize % FEW].wrapping_add(term(*value));
            }
        };
        let ((groups, last_groups), (values, last_values)) =
            (self.groups.as_chunks::<COPIES>(), values.as_chunks::<COPIES>());
        groups.iter().zip(values).for_each(|(groups, values)| add(groups, values));
        add(last_groups, last_values);
        for copy in copies {
            totals.iter_mut().zip(copy).for_each(|(total, own)| *total = total.wrapping_add(own));
        }
    }
}

impl Seen {
    fn note(&mut self, rows: GroupedRows, counted: Option<&NullBuffer>) {
        if counted.is_some() || self.0.is_some() {
            let seen = self.0.get_or_insert_with(|| vec![true; rows.counts.0]);
            seen.resize(rows.counts.1, false);
            rows.fold(seen, rows.groups, counted, |_, _| true);
        }
    }

    fn into_nulls(self, known_groups: usize, count: usize) -> Option<NullBuffer> {
        let seen = |group: usize| self.0.as_ref().map_or(group < known_groups, |seen| seen.get(group) == Some(&true));
        (self.0.is_some() || known_groups < count).then(|| BooleanBuffer::collect_bool(count, seen).into())
    }
}

impl Totals {
    fn add(&mut self, vector: &Vector, rows: GroupedRows, counted: Option<&NullBuffer>) -> Result<()> {
        let integers = vector.integers();
        if let Self::Narrow(totals, most) = self {
            let largest = |(low, high): (i64, i64)| u128::from(low.unsigned_abs().max(high.unsigned_abs()));
            let growth = integers.as_ref().map(|integers| largest(integers.bounds) * vector.len as u128);
            let fits = |most: u128| growth.is_some_and(|growth| most + growth <= i64::MAX as u128);
            if !fits(*most) && totals.len() <= 16 * vector.len {
                *most = Kernels::best().bounds(totals).map_or(0, largest);
            }
            if let Some(integers) = integers.as_ref().filter(|_| fits(*most)) {
                *most += growth.unwrap_or(0);
                totals.resize(rows.counts.1, 0);
                rows.add(totals, &integers.values, counted, |value| value);
                return Ok(());
            }
            *self = Self::Wide(totals.iter().map(|total| i128::from(*total)).collect());
        }
        let Self::Wide(totals) = self else { return Ok(()) };
        totals.resize(rows.counts.1, 0);
        // A total that overflows sticks at a value that no sum may have, and is reported at the end.
        let add = |total: i128, value: i128| {
            if total == i128::MIN { total } else { total.checked_add(value).unwrap_or(i128::MIN) }
        };
        match integers {
            Some(integers) => rows.fold(totals, &integers.values, counted, |total, value| add(total, value.into())),
            None => rows.fold(totals, vector.to_array()?.as_primitive::<Decimal128Type>().values(), counted, add),
        }
        Ok(())
    }

    /// Until it `is_final`, a sum of integers may pass their range.
    fn into_column(self, ty: &DataType, count: usize, nulls: Option<NullBuffer>, is_final: bool) -> Result<Column> {
        let mut totals = match self {
            Self::Narrow(mut totals, _) => {
                totals.resize(count, 0);
                return Ok(Column::of_integers(ty.clone(), Integers::new(totals, nulls)));
            }
            Self::Wide(totals) => totals,
        };
        totals.resize(count, 0);
        if totals.iter().any(|total| total.unsigned_abs() >= pow10(MAX_DIGITS) as u128) {
            return Err(out_of_range());
        }
        let wide = Decimal128Array::new(totals.into(), nulls);
        Ok(match ty {
            DataType::Decimal128(..) => Column::of_array(Arc::new(wide.with_data_type(ty.clone()))),
            _ if is_final => Column::of_integers(ty.clone(), Integers::of_array(&wide).ok_or_else(out_of_range)?),
            _ => Column::of_array(Arc::new(wide)),
        })
    }
}

impl State {
    fn new(function: &Function, merges: bool) -> Result<Self> {
        Ok(match function {
            Function::Count if !merges => Self::Count(Vec::new()),
            Function::Count | Function::Sum | Function::Total => {
                Self::Sum(Totals::Narrow(Vec::new(), 0), Seen::default())
            }
            Function::Reduce(reduction) => Self::Reduced(*reduction, Vec::new(), Seen::default()),
            Function::TextExtreme(wanted) => Self::Texts(TextExtremes::new(*wanted).into()),
            Function::First(collection) => Self::First(FirstRows::new(collection)?.into()),
            Function::Statistic(kind) => Self::Moments(*kind, Vec::new()),
            Function::Collect(collection) => Self::Collect(Collected::new(collection)?.into()),
            Function::Other(call) => Self::Other(call.create_groups_accumulator()?, call.state_fields()?.len()),
        })
    }

    fn add(
        &mut self,
        arguments: &[Vector],
        passing: Option<BooleanBuffer>,
        rows: GroupedRows,
        merges: bool,
    ) -> Result<()> {
        let counted = || {
            let nulls = arguments.first().and_then(Vector::nulls);
            NullBuffer::union(nulls.as_ref(), passing.clone().map(NullBuffer::new).as_ref())
                .filter(|nulls| nulls.null_count() > 0)
        };
        match self {
            Self::Count(skipped) => {
                if let Some(counted) = counted() {
                    skipped.resize(rows.counts.1, 0);
                    rows.fold(skipped, rows.groups, Some(&NullBuffer::new(!counted.inner())), |count, _| count + 1);
                }
            }
            Self::Sum(totals, seen) => {
                let counted = counted();
                seen.note(rows, counted.as_ref());
                totals.add(&arguments[0], rows, counted.as_ref())?;
            }
            Self::Reduced(reduction, results, seen) => {
                let (Some(integers), counted) = (arguments[0].integers(), counted()) else {
                    fail!(DAMAGED_DATA, "a value has more digits than its type {}", arguments[0].column.ty)
                };
                seen.note(rows, counted.as_ref());
                results.resize(rows.counts.1, reduction.identity());
                let (values, counted) = (&integers.values, counted.as_ref());
                match reduction {
                    Reduction::Min => rows.fold(results, values, counted, i64::min),
                    Reduction::Max => rows.fold(results, values, counted, i64::max),
                    Reduction::And => rows.fold(results, values, counted, |all, own| all & own),
                    Reduction::Or => rows.fold(results, values, counted, |all, own| all | own),
                    Reduction::Xor => rows.fold(results, values, counted, |all, own| all ^ own),
                }
            }
            Self::Texts(best) => {
                best.add(rows.groups, rows.counts.1, arguments[0].to_array()?.as_string_view(), counted().as_ref())
            }
            Self::First(first) if merges => first.merge(rows.groups, rows.counts.1, arguments)?,
            Self::First(first) => first.add(rows.groups, rows.counts.1, arguments, passing)?,
            Self::Moments(_, all) => {
                all.resize(rows.counts.1, Moments::default());
                if merges {
                    Moments::add_to(all, rows.groups, Moments::of_states(arguments)?, None);
                } else {
                    let counted = NullBuffer::union(counted().as_ref(), arguments[1].nulls().as_ref());
                    Moments::add_to(all, rows.groups, Moments::of_rows(arguments)?, counted.as_ref());
                }
            }
            Self::Collect(collected) if merges => collected.merge(rows.groups, arguments)?,
            Self::Collect(collected) => collected.add(rows.groups, arguments, passing)?,
            Self::Other(accumulator, _) => {
                let arrays = arguments.iter().map(Vector::to_array).collect::<Result<Vec<_>>>()?;
                let groups = Vec::from_iter(rows.groups.iter().map(|group| *group as usize));
                let filter = passing.map(BooleanArray::from);
                match merges {
                    true => accumulator.merge_batch(&arrays, &groups, rows.counts.1)?,
                    false => accumulator.update_batch(&arrays, &groups, filter.as_ref(), rows.counts.1)?,
                }
            }
        }
        Ok(())
    }
}

impl Accumulators {
    pub(super) fn new(calls: &[Call], merges: bool) -> Result<Self> {
        let each = calls.iter().map(|call| State::new(&call.function, merges)).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            rows: each.iter().any(|state| matches!(state, State::Count(_))).then(Vec::new),
            each,
            offered: calls.iter().map(|_| Offered::default()).collect(),
            known_groups: 0,
        })
    }

    pub(super) fn bytes(&self) -> usize {
        let each = self.each.iter().map(|state| match state {
            State::Count(values) | State::Sum(Totals::Narrow(values, _), _) | State::Reduced(_, values, _) => {
                9 * values.capacity()
            }
            State::Sum(Totals::Wide(totals), _) => 17 * totals.capacity(),
            State::Texts(best) => best.bytes(),
            State::First(first) => first.bytes(),
            State::Moments(_, all) => size_of::<Moments>() * all.capacity(),
            State::Collect(collected) => collected.bytes(),
            State::Other(accumulator, _) => accumulator.size(),
        });
        each.chain(self.offered.iter().map(Offered::bytes)).sum::<usize>()
            + self.rows.as_ref().map_or(0, |rows| 8 * rows.capacity())
    }

    pub(super) fn update(&mut self, calls: &[Call], chunk: &Chunk, groups: &[u32], count: usize) -> Result<()> {
        // Each known group has had a row, also the one group of an aggregate without keys.
        if groups.is_empty() {
            return Ok(());
        }
        let rows = GroupedRows { groups, counts: (std::mem::replace(&mut self.known_groups, count), count) };
        if let Some(counts) = &mut self.rows {
            counts.resize(count, 0);
            rows.add(counts, groups, None, |_| 1);
        }
        for ((call, state), offered) in calls.iter().zip(&mut self.each).zip(&mut self.offered) {
            if call.takes_first_row && rows.counts.0 == count {
                continue;
            }
            let arguments =
                call.arguments.iter().map(|argument| argument.evaluate(chunk)).collect::<Result<Vec<_>>>()?;
            let passing = call.filter.as_ref().map(|filter| filter.test(chunk)).transpose()?;
            let is_costly = call.is_extreme && !matches!(state, State::Reduced(..));
            match is_costly.then(|| offered.new_rows(&arguments[0], groups, count, passing.as_ref())).flatten() {
                Some(new) => {
                    let groups = Vec::from_iter(new.iter().map(|row| groups[*row as usize]));
                    let values = Chunk { vectors: arguments, len: chunk.len }.select(new).vectors;
                    // Without a filter, DataFusion takes every group to have had a value.
                    let all = BooleanBuffer::new_set(groups.len());
                    state.add(&values, Some(all), GroupedRows { groups: &groups, ..rows }, false)?
                }
                None => state.add(&arguments, passing, rows, false)?,
            }
        }
        Ok(())
    }

    /// `states` is what [`Self::into_states`] gave.
    pub(super) fn merge(&mut self, mut states: &[Vector], groups: &[u32], count: usize) -> Result<()> {
        let rows = GroupedRows { groups, counts: (std::mem::replace(&mut self.known_groups, count), count) };
        self.each.iter_mut().try_for_each(|state| {
            let own;
            (own, states) = states.split_at(match state {
                State::Collect(collected) => collected.width(),
                State::First(first) => first.width(),
                State::Moments(..) => Moments::WIDTH,
                State::Other(_, width) => *width,
                _ => 1,
            });
            state.add(own, None, rows, true)
        })
    }

    pub(super) fn into_states(self, calls: &[Call], count: usize) -> Result<Vec<Column>> {
        self.finish(calls, count, false)
    }

    pub(super) fn into_results(self, calls: &[Call], count: usize) -> Result<Vec<Column>> {
        self.finish(calls, count, true)
    }

    fn finish(self, calls: &[Call], count: usize, is_final: bool) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        let known = self.known_groups;
        for (call, state) in calls.iter().zip(self.each) {
            match state {
                State::Count(skipped) => {
                    let mut counts = self.rows.clone().unwrap_or_default();
                    counts.resize(count, 0);
                    counts.iter_mut().zip(skipped).for_each(|(count, skipped)| *count -= skipped);
                    columns.push(Column::of_integers(call.ty.clone(), Integers::new(counts, None)));
                }
                State::Sum(totals, seen) => {
                    let nulls = seen.into_nulls(known, count).filter(|_| matches!(call.function, Function::Sum));
                    columns.push(totals.into_column(&call.ty, count, nulls, is_final)?);
                }
                State::Reduced(_, mut best, seen) => {
                    let nulls = seen.into_nulls(known, count);
                    best.resize(count, 0);
                    nulls.iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|group| best[group] = 0));
                    columns.push(Column::of_integers(call.ty.clone(), Integers::new(best, nulls)));
                }
                State::Texts(best) => columns.push(best.into_column(count)?),
                State::First(first) if is_final => columns.push(first.into_result(&call.ty, count)?),
                State::First(first) => columns.extend(first.into_states(count)?),
                State::Moments(kind, mut all) => {
                    all.resize(count, Moments::default());
                    match is_final {
                        true => columns.push(Moments::into_result(all, kind)?),
                        false => columns.extend(Moments::into_states(all)),
                    }
                }
                State::Collect(collected) if is_final => columns.push(collected.into_result(&call.ty, count)?),
                State::Collect(collected) => columns.extend(collected.into_states(count)?),
                State::Other(mut accumulator, _) if known == count && count > 0 => match is_final {
                    true => columns.push(Column::of_array(accumulator.evaluate(EmitTo::All)?)),
                    false => columns.extend(accumulator.state(EmitTo::All)?.into_iter().map(Column::of_array)),
                },
                // With no rows at all. Such a table is never merged.
                State::Other(..) => {
                    let Function::Other(function) = &call.function else { continue };
                    columns.push(Column::of_array(function.create_accumulator()?.evaluate()?.to_array_of_size(count)?));
                }
            }
        }
        Ok(columns)
    }
}
