//! Pairs the rows that one commit deleted and inserted, to tell updates from rows that only moved to another file.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray};
use arrow::datatypes::{DataType, Field};
use arrow::row::{RowConverter, SortField};
use tarn_common::Result;

/// A row's `_change_type`, or `None` if it only moved.
pub(super) type Label = Option<&'static str>;

/// Hashes of a row, and of what identifies it. At 128 bits with a random key, no two differing rows
/// will ever share one.
pub(super) type Fingerprint = (u128, u128);

/// The values with their maps as lists, which have a row form.
fn without_maps(array: &ArrayRef) -> Result<ArrayRef> {
    let list = |offsets, items: ArrayRef| {
        let field = Field::new_list_field(items.data_type().clone(), true);
        Result::<ArrayRef>::Ok(Arc::new(ListArray::try_new(field.into(), offsets, items, array.nulls().cloned())?))
    };
    match array.data_type() {
        DataType::Map(..) => {
            let entries: ArrayRef = Arc::new(array.as_map().entries().clone());
            list(array.as_map().offsets().clone(), without_maps(&entries)?)
        }
        DataType::List(_) => {
            list(array.as_list::<i32>().offsets().clone(), without_maps(array.as_list::<i32>().values())?)
        }
        DataType::Struct(_) => {
            let columns = array.as_struct().columns().iter().map(without_maps).collect::<Result<Vec<_>>>()?;
            let fields = columns.iter().map(|column| Field::new("", column.data_type().clone(), true));
            Ok(Arc::new(StructArray::try_new(fields.collect(), columns, array.nulls().cloned())?))
        }
        _ => Ok(array.clone()),
    }
}

pub(super) fn hashes(columns: &[ArrayRef], rows: usize, [high, low]: &[RandomState; 2]) -> Result<Vec<u128>> {
    if columns.is_empty() {
        return Ok(vec![0; rows]);
    }
    let columns = columns.iter().map(without_maps).collect::<Result<Vec<_>>>()?;
    let converter =
        RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
    let hash = |bytes: &[u8]| u128::from(high.hash_one(bytes)) << 64 | u128::from(low.hash_one(bytes));
    Ok(converter.convert_columns(&columns)?.iter().map(|row| hash(row.data())).collect())
}

/// Whether each of one side's values has a partner of its own on the other side.
fn partnered(sides: [Vec<u128>; 2]) -> [Vec<bool>; 2] {
    let mut counts = HashMap::<u128, [usize; 2]>::new();
    for (side, values) in sides.iter().enumerate() {
        values.iter().for_each(|value| counts.entry(*value).or_default()[side] += 1);
    }
    [0, 1].map(|side| {
        let mut take = |value: &u128| {
            let left = &mut counts.entry(*value).or_default()[1 - side];
            std::mem::replace(left, left.saturating_sub(1)) > 0
        };
        sides[side].iter().map(&mut take).collect()
    })
}

/// For the rows that went, and those that came.
pub(super) fn labels(sides: [&[Fingerprint]; 2], has_identity: bool) -> [Vec<Label>; 2] {
    let moved = partnered(sides.map(|rows| rows.iter().map(|(row, _)| *row).collect()));
    let changed = |side: usize| sides[side].iter().zip(&moved[side]).filter(|(_, moved)| !**moved);
    let updated = partnered([0, 1].map(|side| changed(side).map(|((_, key), _)| *key).collect()));
    [(0, "update_preimage", "delete"), (1, "update_postimage", "insert")].map(|(side, update, other)| {
        let mut kinds = updated[side].iter().map(|updated| if *updated && has_identity { update } else { other });
        moved[side].iter().map(|moved| if *moved { None } else { kinds.next() }).collect()
    })
}
