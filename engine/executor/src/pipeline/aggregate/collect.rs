//! Arrays and distinct aggregates, with no state object for each group.
//!
//! All groups' rows are kept in the same columns, beside their group's number. A distinct aggregate keeps them by
//! grouping on that number and the value. At the end, one sort by the number and the aggregate's keys lays each group's
//! values side by side, as an array.
//!
//! A partial state has an array for each argument, in no order.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, new_empty_array};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Field};
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_vector::{CHUNK_ROWS, Chunk, Column, Integers, SelectionVector, Vector};

use super::keys::GroupKeys;
use crate::pipeline::partitions::place_by_partition;
use crate::row_order::RowOrder;

pub struct Collection {
    /// Of the call's arguments, of which the first is the value.
    pub types: Vec<DataType>,
    /// By the arguments' positions.
    pub order: Vec<(usize, SortOptions)>,
    pub is_distinct: bool,
    /// Whether it gives the number of values that are not NULL, and not an array of them all.
    pub counts: bool,
}

pub(super) struct Collected {
    collection: Arc<Collection>,
    rows: Rows,
}

/// Each has its group's number, and then the arguments.
enum Rows {
    /// By column.
    All {
        pieces: Vec<Vec<Column>>,
        bytes: usize,
    },
    Distinct(GroupKeys),
}

/// One for each group, whose values start at `starts`.
fn lists(values: ArrayRef, starts: &[usize], nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    if i32::try_from(values.len()).is_err() {
        fail!(LIMIT_EXCEEDED, "an aggregate's arrays can hold at most {} values at once", i32::MAX);
    }
    let offsets = OffsetBuffer::new(starts.iter().map(|start| *start as i32).collect());
    let field = Field::new_list_field(values.data_type().clone(), true);
    Ok(Arc::new(ListArray::try_new(field.into(), offsets, values, nulls)?))
}

impl Collected {
    pub(super) fn new(collection: &Arc<Collection>) -> Result<Self> {
        let types = || std::iter::once(&DataType::Int64).chain(&collection.types);
        let rows = match collection.is_distinct {
            true => Rows::Distinct(GroupKeys::new(types())?),
            false => Rows::All { pieces: types().map(|_| Vec::new()).collect(), bytes: 0 },
        };
        Ok(Self { collection: collection.clone(), rows })
    }

    /// The number of columns in its partial state.
    pub(super) fn width(&self) -> usize {
        self.collection.types.len()
    }

    pub(super) fn bytes(&self) -> usize {
        match &self.rows {
            Rows::All { bytes, .. } => *bytes,
            Rows::Distinct(keys) => keys.bytes(),
        }
    }

    pub(super) fn add(&mut self, groups: &[u32], arguments: &[Vector], passing: Option<BooleanBuffer>) -> Result<()> {
        let numbers = Integers::new(groups.iter().map(|group| i64::from(*group)).collect(), None);
        let numbers = Vector::whole(Column::of_integers(DataType::Int64, numbers).into());
        let mut chunk = Chunk { vectors: [&[numbers], arguments].concat(), len: groups.len() };
        let values = self.collection.counts.then(|| arguments[0].nulls()).flatten();
        if let Some(kept) = NullBuffer::union(passing.map(NullBuffer::new).as_ref(), values.as_ref()) {
            chunk = chunk.filter(kept.inner());
        }
        match &mut self.rows {
            _ if chunk.len == 0 => {}
            Rows::Distinct(keys) => _ = keys.assign(&chunk.vectors, chunk.len)?,
            Rows::All { pieces, bytes } => {
                for (column, vector) in pieces.iter_mut().zip(&chunk.vectors) {
                    let piece = column.push_mut(vector.compact()?);
                    // A code becomes a view when the rows are put in order.
                    *bytes += piece.own_bytes().max(chunk.len * piece.ty.primitive_width().unwrap_or(16));
                }
            }
        }
        Ok(())
    }

    /// Takes rows of what [`Self::into_states`] gave.
    pub(super) fn merge(&mut self, groups: &[u32], states: &[Vector]) -> Result<()> {
        let states = states.iter().map(Vector::to_array).collect::<Result<Vec<_>>>()?;
        let lengths = states[0].as_list::<i32>().offsets().lengths();
        let owners =
            Vec::from_iter(groups.iter().zip(lengths).flat_map(|(group, own)| std::iter::repeat_n(*group, own)));
        for (start, owners) in (0..).step_by(CHUNK_ROWS).zip(owners.chunks(CHUNK_ROWS)) {
            let values = states.iter().map(|own| own.as_list::<i32>()).map(|lists| {
                Vector::of_array(lists.values().slice(lists.value_offsets()[0] as usize + start, owners.len()))
            });
            self.add(owners, &Vec::from_iter(values), None)?;
        }
        Ok(())
    }

    /// Each row's group, and the arguments.
    fn into_columns(self) -> Result<(Vec<u32>, Vec<Arc<Column>>)> {
        let types = std::iter::once(&DataType::Int64).chain(&self.collection.types);
        let columns = match self.rows {
            Rows::Distinct(keys) if keys.count() > 0 => keys.into_columns()?,
            Rows::All { pieces, .. } if !pieces[0].is_empty() => {
                types.zip(pieces).map(|(ty, pieces)| Column::concat(ty, pieces, || Ok(()))).collect::<Result<_>>()?
            }
            _ => types.map(|ty| Column::of_array(new_empty_array(ty))).collect(),
        };
        let mut columns = Vec::from_iter(columns.into_iter().map(Arc::new));
        let numbers = Vector::whole(columns.remove(0)).integers().expect("they are integers");
        Ok((numbers.values.iter().map(|number| *number as u32).collect(), columns))
    }

    pub(super) fn into_states(self, groups: usize) -> Result<Vec<Column>> {
        let (mut places, columns) = self.into_columns()?;
        let starts = place_by_partition(&mut places, groups);
        let state = |column: Arc<Column>| {
            let values = Vector::whole(column.scattered(&places)?.into()).to_array()?;
            Ok(Column::of_array(lists(values, &starts, None)?))
        };
        columns.into_iter().map(state).collect()
    }

    pub(super) fn into_result(self, ty: &DataType, groups: usize) -> Result<Column> {
        let collection = self.collection.clone();
        let (mut owners, columns) = self.into_columns()?;
        let numbers = (!collection.order.is_empty())
            .then(|| Int64Array::from_iter_values(owners.iter().map(|own| i64::from(*own))));
        let starts = place_by_partition(&mut owners, groups);
        let lengths = starts.windows(2).map(|ends| ends[1] - ends[0]);
        if collection.counts {
            return Ok(Column::of_integers(ty.clone(), Integers::new(lengths.map(|own| own as i64).collect(), None)));
        }
        let values = match numbers {
            None => Vector::whole(columns[0].scattered(&owners)?.into()),
            Some(numbers) => {
                let mut keys = vec![(Vector::of_array(Arc::new(numbers)), SortOptions::default())];
                for (argument, options) in &collection.order {
                    keys.push((Vector::whole(columns[*argument].clone()), *options));
                }
                Vector::picked(columns[0].clone(), SelectionVector::of(RowOrder::of(&keys, owners.len())?))
            }
        };
        let values = values.to_array()?;
        let has_rows = lengths.map(|own| own > 0).collect();
        Ok(Column::of_array(cast(&lists(values, &starts, Some(has_rows))?, ty)?))
    }
}
