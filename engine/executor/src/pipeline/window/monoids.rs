//! The aggregates of windows, each as a [`Monoid`].

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{AsArray, PrimitiveArray, UInt32Array, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use bytes::Bytes;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_types::function::AggregateKind;
use tarn_types::sum::Summable;
use tarn_vector::{Column, Integers, Vector};

use super::folds::Monoid;
use crate::pipeline::aggregate::Moments;

/// Extremes, bitwise aggregates, and sums that are known not to overflow: the identity, and the operation.
pub(super) struct OfIntegers<F>(pub i64, pub F);

impl<F: Fn(i64, i64) -> i64 + Send + Sync + 'static> Monoid for OfIntegers<F> {
    type State = i64;

    fn identity(&self) -> i64 {
        self.0
    }

    fn combine(&self, left: i64, right: &i64) -> i64 {
        self.1(left, *right)
    }

    fn lift(&self, arguments: &[Vector]) -> Result<Vec<i64>> {
        let Some(integers) = arguments[0].integers() else {
            fail!(DAMAGED_DATA, "a value has more digits than its type {}", arguments[0].column.ty)
        };
        Ok(integers.values.into())
    }

    fn finish(&self, mut states: Vec<i64>, nulls: Option<NullBuffer>, ty: &DataType) -> Result<Column> {
        nulls.iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| states[row] = 0));
        Ok(Column::of_integers(ty.clone(), Integers::new(states, nulls)))
    }
}

pub(super) struct CheckedSum<T>(pub PhantomData<T>);

impl<T: Summable> Monoid for CheckedSum<T> {
    /// With whether it has overflowed.
    type State = (T::Native, bool);

    fn identity(&self) -> Self::State {
        Default::default()
    }

    fn combine(&self, left: Self::State, right: &Self::State) -> Self::State {
        let (total, overflows) = T::add(left.0, right.0);
        (total, overflows | left.1 | right.1)
    }

    fn lift(&self, arguments: &[Vector]) -> Result<Vec<Self::State>> {
        Ok(arguments[0].to_array()?.as_primitive::<T>().values().iter().map(|value| (*value, false)).collect())
    }

    fn finish(&self, states: Vec<Self::State>, nulls: Option<NullBuffer>, ty: &DataType) -> Result<Column> {
        T::check(states.iter().any(|(total, overflowed)| *overflowed || !T::is_in_range(*total)))?;
        let totals = states.into_iter().map(|(total, _)| total).collect();
        Ok(Column::of_array(Arc::new(PrimitiveArray::<T>::new(totals, nulls).with_data_type(ty.clone()))))
    }
}

/// The least or the greatest value of any type: the first in Arrow's row format, which is told the direction.
pub(super) struct Extreme {
    converter: RowConverter,
    null: Bytes,
}

impl Extreme {
    pub(super) fn new(ty: &DataType, is_greatest: bool) -> Result<Self> {
        let options = arrow::compute::SortOptions::new(is_greatest, false);
        let converter = RowConverter::new(vec![SortField::new_with_options(ty.clone(), options)])?;
        let null = Bytes::copy_from_slice(converter.convert_columns(&[new_null_array(ty, 1)])?.row(0).data());
        Ok(Self { converter, null })
    }
}

impl Monoid for Extreme {
    type State = Option<Bytes>;

    fn identity(&self) -> Self::State {
        None
    }

    fn combine(&self, left: Self::State, right: &Self::State) -> Self::State {
        if left.is_none() || right.is_some() && *right < left { right.clone() } else { left }
    }

    fn lift(&self, arguments: &[Vector]) -> Result<Vec<Self::State>> {
        let rows = self.converter.convert_columns(&[arguments[0].to_array()?])?;
        let mut all = Bytes::from(Vec::from_iter(rows.iter().map(|row| row.data())).concat());
        Ok(rows.iter().map(|row| Some(all.split_to(row.data().len()))).collect())
    }

    fn finish(&self, states: Vec<Self::State>, _: Option<NullBuffer>, _: &DataType) -> Result<Column> {
        let parser = self.converter.parser();
        // A value that wins many frames is decoded once, so that their texts share its bytes.
        let mut winners: Vec<&Bytes> = Vec::new();
        let positions = UInt32Array::from_iter_values(states.iter().map(|state| {
            let winner = state.as_ref().unwrap_or(&self.null);
            if winners.last().is_none_or(|last| last.as_ptr() != winner.as_ptr()) {
                winners.push(winner);
            }
            winners.len() as u32 - 1
        }));
        let winners = self.converter.convert_rows(winners.into_iter().map(|winner| parser.parse(winner)))?;
        Ok(Column::of_array(take(&winners[0], &positions, None)?))
    }

    fn detached(&self, state: Self::State) -> Self::State {
        state.map(|own| Bytes::copy_from_slice(&own))
    }
}

pub(super) struct Statistic(pub AggregateKind);

impl Monoid for Statistic {
    type State = Moments;

    fn identity(&self) -> Moments {
        Moments::default()
    }

    fn combine(&self, left: Moments, right: &Moments) -> Moments {
        left.combine(right)
    }

    fn lift(&self, arguments: &[Vector]) -> Result<Vec<Moments>> {
        Ok(Moments::of_rows(arguments)?.collect())
    }

    fn finish(&self, states: Vec<Moments>, _: Option<NullBuffer>, _: &DataType) -> Result<Column> {
        Moments::into_result(states, self.0)
    }
}
