//! `sum` that reports overflow. Its input already has the result's width.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::*;
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature, Volatility,
};
use tarn_common::{Result, SqlState};

use super::numeric::{MAX_DIGITS, WIDEST_DIGITS, pow10, wide_pow10};

pub trait Summable: ArrowPrimitiveType + Debug + Send + Sync {
    /// The sum, and whether it overflowed.
    fn add(total: Self::Native, value: Self::Native) -> (Self::Native, bool);

    /// `None` if taking a value back out would not restore the earlier total exactly.
    fn subtract(total: Self::Native, value: Self::Native) -> Option<Self::Native>;

    fn check(overflowed: bool) -> Result<()> {
        check(overflowed)
    }

    /// The total of a whole batch, if there is a quicker way to it than one value after another.
    fn quick_total(_values: &[Self::Native]) -> Option<Self::Native> {
        None
    }

    fn is_in_range(_total: Self::Native) -> bool {
        true
    }
}

impl Summable for Int64Type {
    #[inline]
    fn add(total: i64, value: i64) -> (i64, bool) {
        total.overflowing_add(value)
    }

    fn subtract(total: i64, value: i64) -> Option<i64> {
        total.checked_sub(value)
    }
}

impl Summable for Decimal128Type {
    #[inline]
    fn add(total: i128, value: i128) -> (i128, bool) {
        total.overflowing_add(value)
    }

    fn subtract(total: i128, value: i128) -> Option<i128> {
        total.checked_sub(value)
    }

    fn is_in_range(total: i128) -> bool {
        total.unsigned_abs() < pow10(MAX_DIGITS) as u128
    }
}

impl Summable for Decimal256Type {
    #[inline]
    fn add(total: i256, value: i256) -> (i256, bool) {
        total.overflowing_add(value)
    }

    fn subtract(total: i256, value: i256) -> Option<i256> {
        total.checked_sub(value)
    }

    fn is_in_range(total: i256) -> bool {
        total.checked_abs().is_some_and(|magnitude| magnitude < wide_pow10(WIDEST_DIGITS))
    }
}

impl Summable for Float64Type {
    #[inline]
    fn add(total: f64, value: f64) -> (f64, bool) {
        let sum = total + value;
        (sum, sum.is_infinite() & total.is_finite() & value.is_finite())
    }

    /// A short batch is added in order, which gives PostgreSQL's very digits.
    fn quick_total(values: &[f64]) -> Option<f64> {
        const FEWEST_VALUES: usize = 2048;
        let (blocks, rest) = Some(values).filter(|all| all.len() >= FEWEST_VALUES)?.as_chunks::<8>();
        let lanes = blocks.iter().fold([0.0; 8], |lanes, block| std::array::from_fn(|at| lanes[at] + block[at]));
        Some(lanes.iter().chain(rest).sum()).filter(|total: &f64| total.is_finite())
    }

    fn subtract(_: f64, _: f64) -> Option<f64> {
        None
    }
}

impl Summable for IntervalMonthDayNanoType {
    fn add(total: IntervalMonthDayNano, value: IntervalMonthDayNano) -> (IntervalMonthDayNano, bool) {
        total.checked_add(value).map_or((total, true), |sum| (sum, false))
    }

    fn subtract(total: IntervalMonthDayNano, value: IntervalMonthDayNano) -> Option<IntervalMonthDayNano> {
        total.checked_sub(value)
    }

    fn check(overflowed: bool) -> Result<()> {
        let hint = "An interval's hours, minutes and seconds hold 292 years. Sum extract(epoch FROM x) instead.";
        check(overflowed).map_err(|error| error.with_hint(hint))
    }
}

/// Evaluates `$body` with `$T` as the [`Summable`] type for `$ty`.
macro_rules! with_summable {
    ($ty:expr, $T:ident => $body:expr) => {
        match $ty {
            DataType::Int64 => with_summable!(@ Int64Type, $T, $body),
            DataType::Float64 => with_summable!(@ Float64Type, $T, $body),
            DataType::Interval(_) => with_summable!(@ IntervalMonthDayNanoType, $T, $body),
            DataType::Decimal256(..) => with_summable!(@ Decimal256Type, $T, $body),
            _ => with_summable!(@ Decimal128Type, $T, $body),
        }
    };
    (@ $concrete:ty, $T:ident, $body:expr) => {{
        type $T = $concrete;
        $body
    }};
}

pub fn check(overflowed: bool) -> Result<()> {
    if overflowed { Err(SqlState::OUT_OF_RANGE.error("the sum is out of range for its type")) } else { Ok(()) }
}

fn add_all<T: Summable>(start: T::Native, values: impl Iterator<Item = T::Native>) -> Result<T::Native> {
    let (total, overflowed) = values.fold((start, false), |(total, overflowed), value| {
        let (total, overflows) = T::add(total, value);
        (total, overflowed | overflows)
    });
    T::check(overflowed).map(|()| total)
}

/// The sum of each list, as `result`.
pub(crate) fn sum_lists(lists: &ArrayRef, result: &DataType) -> Result<ArrayRef> {
    let lists = lists.as_list::<i32>();
    let owners: Vec<_> =
        lists.offsets().lengths().enumerate().flat_map(|(row, length)| std::iter::repeat_n(row, length)).collect();
    let mut totals = with_summable!(result, T => Box::new(Totals::<T>::new(result)) as Box<dyn GroupsAccumulator>);
    totals.update_batch(
        &[lists.values().slice(lists.value_offsets()[0] as usize, owners.len())],
        &owners,
        None,
        lists.len(),
    )?;
    Ok(totals.evaluate(EmitTo::All)?)
}

pub fn sum() -> Arc<AggregateUDF> {
    Arc::new(Sum(Signature::any(1, Volatility::Immutable)).into())
}

#[derive(PartialEq, Eq, Hash)]
struct Sum(Signature);

impl Debug for Sum {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl AggregateUDFImpl for Sum {
    // Not "sum": DataFusion has rewrites that go by that name and assume its wrapping arithmetic.
    fn name(&self) -> &str {
        "checked_sum"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> DataFusionResult<DataType> {
        Ok(match &types[0] {
            DataType::Decimal128(_, scale) => DataType::Decimal128(MAX_DIGITS, *scale),
            DataType::Decimal256(_, scale) => DataType::Decimal256(WIDEST_DIGITS, *scale),
            other => other.clone(),
        })
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> DataFusionResult<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}[sum]", arguments.name), arguments.return_type().clone(), true))])
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> DataFusionResult<Box<dyn Accumulator>> {
        Ok(with_summable!(arguments.return_type(), T => Box::new(Total::<T>::new(arguments.return_type(), false))))
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> DataFusionResult<Box<dyn Accumulator>> {
        Ok(with_summable!(arguments.return_type(), T => Box::new(Total::<T>::new(arguments.return_type(), true))))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> DataFusionResult<Box<dyn GroupsAccumulator>> {
        Ok(with_summable!(arguments.return_type(), T => Box::new(Totals::<T>::new(arguments.return_type()))))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

/// One sum, over a whole input or a window's frame.
#[derive(Debug)]
struct Total<T: Summable> {
    ty: DataType,
    total: Option<T::Native>,
    /// The values in a sliding frame.
    frame: Option<VecDeque<T::Native>>,
}

impl<T: Summable> Total<T> {
    fn new(ty: &DataType, slides: bool) -> Self {
        Self { ty: ty.clone(), total: None, frame: slides.then(VecDeque::new) }
    }
}

impl<T: Summable> Accumulator for Total<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        let values = values[0].as_primitive::<T>();
        let start = self.total.unwrap_or_default();
        match values.null_count() {
            nulls if nulls == values.len() => return Ok(()),
            0 => self.total = Some(add_all::<T>(start, values.values().iter().copied())?),
            _ => self.total = Some(add_all::<T>(start, values.iter().flatten())?),
        }
        if let Some(frame) = &mut self.frame {
            frame.extend(values.iter().flatten());
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        let frame = self.frame.get_or_insert_default();
        let leaving = (values[0].len() - values[0].null_count()).min(frame.len());
        let exact = frame.drain(..leaving).try_fold(self.total.unwrap_or_default(), T::subtract);
        let total = exact.map_or_else(|| add_all::<T>(Default::default(), frame.iter().copied()), Ok)?;
        self.total = (!frame.is_empty()).then_some(total);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.frame.is_some()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        check(self.total.is_some_and(|total| !T::is_in_range(total)))?;
        ScalarValue::new_primitive::<T>(self.total, &self.ty)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.frame.as_ref().map_or(0, |frame| frame.capacity() * size_of::<T::Native>())
    }
}

/// A sum for each group.
struct Totals<T: Summable> {
    ty: DataType,
    totals: Vec<T::Native>,
    has_value: Vec<bool>,
}

impl<T: Summable> Totals<T> {
    fn new(ty: &DataType) -> Self {
        Self { ty: ty.clone(), totals: Vec::new(), has_value: Vec::new() }
    }
}

/// The rows that are not NULL and pass the aggregate's `FILTER`.
fn counted(values: &ArrayRef, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    let passing = filter.map(|filter| {
        NullBuffer::new(filter.nulls().map_or(filter.values().clone(), |nulls| nulls.inner() & filter.values()))
    });
    NullBuffer::union(values.nulls(), passing.as_ref()).filter(|nulls| nulls.null_count() > 0)
}

impl<T: Summable> GroupsAccumulator for Totals<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> DataFusionResult<()> {
        self.totals.resize(group_count, T::Native::default());
        self.has_value.resize(group_count, false);
        let numbers = values[0].as_primitive::<T>().values();
        let counted = counted(&values[0], filter);
        // One total stays in registers.
        if let [total] = self.totals.as_mut_slice() {
            *total = match &counted {
                None if let Some(own) = T::quick_total(numbers) => add_all::<T>(*total, [own].into_iter())?,
                None => add_all::<T>(*total, numbers.iter().copied())?,
                Some(counted) => add_all::<T>(*total, counted.valid_indices().map(|row| numbers[row]))?,
            };
            self.has_value[0] |= numbers.len() > counted.map_or(0, |own| own.null_count());
            return Ok(());
        }
        let totals = &mut self.totals[..];
        let has_value = &mut self.has_value[..group_count];
        let mut overflowed = false;
        let mut add = |group: usize, value| {
            let (total, overflows) = T::add(totals[group], value);
            (totals[group], has_value[group]) = (total, true);
            overflowed |= overflows;
        };
        match counted {
            None => groups.iter().zip(numbers).for_each(|(group, value)| add(*group, *value)),
            Some(counted) => counted.valid_indices().for_each(|row| add(groups[row], numbers[row])),
        }
        Ok(T::check(overflowed)?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> DataFusionResult<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn evaluate(&mut self, emit: EmitTo) -> DataFusionResult<ArrayRef> {
        let totals = emit.take_needed(&mut self.totals);
        let has_value = emit.take_needed(&mut self.has_value);
        check(!totals.iter().all(|total| T::is_in_range(*total)))?;
        let nulls = has_value.contains(&false).then(|| NullBuffer::from(has_value));
        Ok(Arc::new(PrimitiveArray::<T>::new(totals.into(), nulls).with_data_type(self.ty.clone())))
    }

    fn state(&mut self, emit: EmitTo) -> DataFusionResult<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> DataFusionResult<Vec<ArrayRef>> {
        let numbers = values[0].as_primitive::<T>().values().clone();
        Ok(vec![Arc::new(
            PrimitiveArray::<T>::new(numbers, counted(&values[0], filter)).with_data_type(self.ty.clone()),
        )])
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<T::Native>() + self.has_value.capacity()
    }
}
