//! Each group's first value, by some keys or as the rows come: `any_value`, and `min` and `max` of any type.
//!
//! A row that is the best of its group so far is appended to the candidates, which all groups share. Those that have
//! been beaten are dropped whenever they outnumber the groups.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use tarn_common::Result;
use tarn_vector::{CHUNK_ROWS, Chunk, Column, SelectionVector, Vector};

use super::Collection;

const NO_ROW: u32 = u32::MAX;

pub(super) struct FirstRows {
    collection: Arc<Collection>,
    /// By group, the place of its best candidate.
    places: Vec<u32>,
    /// By column.
    pieces: Vec<Vec<Column>>,
    candidates: usize,
    piece_bytes: usize,
    /// The candidates' keys, if there are any.
    keys: Option<(RowConverter, Rows)>,
}

impl FirstRows {
    pub(super) fn new(collection: &Arc<Collection>) -> Result<Self> {
        let field = |(key, options): &(usize, _)| SortField::new_with_options(collection.types[*key].clone(), *options);
        let converter = RowConverter::new(collection.order.iter().map(field).collect())?;
        let keys = converter.empty_rows(0, 0);
        Ok(Self {
            collection: collection.clone(),
            places: Vec::new(),
            pieces: collection.types.iter().map(|_| Vec::new()).collect(),
            candidates: 0,
            piece_bytes: 0,
            keys: (!collection.order.is_empty()).then_some((converter, keys)),
        })
    }

    /// The number of columns in its partial state: the arguments, and whether the group has a row.
    pub(super) fn width(&self) -> usize {
        self.collection.types.len() + 1
    }

    pub(super) fn bytes(&self) -> usize {
        4 * self.places.capacity() + self.piece_bytes + self.keys.as_ref().map_or(0, |(_, keys)| keys.size())
    }

    /// There are `count` groups.
    pub(super) fn add(
        &mut self,
        groups: &[u32],
        count: usize,
        arguments: &[Vector],
        passing: Option<BooleanBuffer>,
    ) -> Result<()> {
        self.places.resize(count, NO_ROW);
        let keys =
            self.collection.order.iter().map(|(key, _)| arguments[*key].to_array()).collect::<Result<Vec<_>>>()?;
        let given = self.keys.as_ref().map(|(converter, _)| converter.convert_columns(&keys)).transpose()?;
        let compared = given.as_ref().zip(self.keys.as_ref().map(|(_, held)| held));
        let first = self.candidates as u32;
        let mut winners = Vec::<u32>::new();
        for row in (0..groups.len()).filter(|row| passing.as_ref().is_none_or(|passing| passing.value(*row))) {
            let place = &mut self.places[groups[row] as usize];
            if (first..NO_ROW).contains(place) {
                let winner = &mut winners[(*place - first) as usize];
                if compared.is_some_and(|(given, _)| given.row(row) < given.row(*winner as usize)) {
                    *winner = row as u32;
                }
            } else if *place == NO_ROW
                || compared.is_some_and(|(given, held)| given.row(row) < held.row(*place as usize))
            {
                *place = first + winners.len() as u32;
                winners.push(row as u32);
            }
        }
        if let Some((given, (_, held))) = given.zip(self.keys.as_mut()) {
            winners.iter().for_each(|row| held.push(given.row(*row as usize)));
        }
        self.keep(Chunk { vectors: arguments.into(), len: groups.len() }.select(winners))
    }

    fn keep(&mut self, winners: Chunk) -> Result<()> {
        for (pieces, vector) in self.pieces.iter_mut().zip(&winners.vectors).filter(|_| winners.len > 0) {
            self.piece_bytes += pieces.push_mut(vector.compact()?).own_bytes();
        }
        self.candidates += winners.len;
        let count = self.places.len();
        if self.candidates > 2 * count + CHUNK_ROWS / 16 {
            let states = std::mem::replace(self, Self::new(&self.collection)?).into_states(count)?;
            let states = Vec::from_iter(states.into_iter().map(|column| Vector::whole(column.into())));
            self.merge(&Vec::from_iter(0..count as u32), count, &states)?;
        }
        Ok(())
    }

    /// Takes rows of what [`Self::into_states`] gave.
    pub(super) fn merge(&mut self, groups: &[u32], count: usize, states: &[Vector]) -> Result<()> {
        let (arguments, has_row) = states.split_at(states.len() - 1);
        self.add(groups, count, arguments, Some(has_row[0].to_array()?.as_boolean().values().clone()))
    }

    pub(super) fn into_states(mut self, count: usize) -> Result<Vec<Column>> {
        self.places.resize(count, NO_ROW);
        let has_row = BooleanBuffer::collect_bool(count, |group| self.places[group] != NO_ROW);
        let rows = self.places.iter().map(|place| if *place == NO_ROW { 0 } else { *place }).collect();
        let picks = Arc::new(SelectionVector { rows, present: Some(has_row.clone().into()) });
        let best =
            self.collection.types.iter().zip(self.pieces).map(|(ty, pieces)| {
                Vector::picked(Column::concat(ty, pieces, || Ok(()))?.into(), picks.clone()).compact()
            });
        best.chain([Ok(Column::of_array(Arc::new(BooleanArray::from(has_row))))]).collect()
    }

    pub(super) fn into_result(self, ty: &DataType, count: usize) -> Result<Column> {
        let values = self.into_states(count)?.swap_remove(0);
        if values.ty == *ty {
            return Ok(values);
        }
        Ok(Column::of_array(cast(&Vector::whole(values.into()).to_array()?, ty)?))
    }
}
