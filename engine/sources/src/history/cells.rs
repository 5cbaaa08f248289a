//! Small tables of nested values, written a cell at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, ListArray, RecordBatch, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Schema;
use tarn_common::Result;
use tarn_storage::Value;
use tarn_types::SqlType;
use tarn_types::nested::new_map;
use tarn_types::stored_values::values_to_array;

/// Each column's name and type, and the rows.
pub type Contents = (Vec<(String, SqlType)>, RecordBatch);

#[derive(Clone)]
pub enum Cell {
    Null,
    One(Value),
    /// A struct's fields, an array's elements, or a map's pairs.
    Many(Vec<Cell>),
}

macro_rules! integer_cells {
    ($($ty:ty),*) => {$(
        impl From<$ty> for Cell {
            fn from(value: $ty) -> Self {
                Self::One(Value::Int(value.into()))
            }
        }
    )*};
}
integer_cells!(bool, i32, i64);

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::One(Value::Bytes(text.into()))
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::One(Value::Bytes(text.into()))
    }
}

impl From<f64> for Cell {
    fn from(value: f64) -> Self {
        Self::One(Value::Float(value))
    }
}

impl From<Value> for Cell {
    fn from(value: Value) -> Self {
        Self::One(value)
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl Cell {
    pub fn many<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::Many(items.into_iter().map(Into::into).collect())
    }

    pub fn pair(key: impl Into<Self>, value: impl Into<Self>) -> Self {
        Self::Many(vec![key.into(), value.into()])
    }

    fn parts(&self) -> &[Self] {
        if let Self::Many(parts) = self { parts } else { &[] }
    }
}

pub struct CellColumn {
    name: &'static str,
    ty: SqlType,
    cells: Vec<Cell>,
}

pub fn column<'a, Row, T: Into<Cell>>(
    name: &'static str,
    ty: SqlType,
    rows: &'a [Row],
    cell: impl Fn(&'a Row) -> T,
) -> CellColumn {
    CellColumn { name, ty, cells: rows.iter().map(|row| cell(row).into()).collect() }
}

pub fn map_of(key: SqlType, value: SqlType) -> SqlType {
    SqlType::Map(Box::new(key), Box::new(value))
}

fn to_array(ty: &SqlType, cells: &[&Cell]) -> Result<ArrayRef> {
    let part = |cells: &[&Cell], position: usize, ty| {
        to_array(ty, &cells.iter().map(|cell| cell.parts().get(position).unwrap_or(&Cell::Null)).collect::<Vec<_>>())
    };
    let is_valid: BooleanArray = cells.iter().map(|cell| !matches!(cell, Cell::Null)).collect::<Vec<_>>().into();
    let offsets = || OffsetBuffer::from_lengths(cells.iter().map(|cell| cell.parts().len()));
    let items = cells.iter().flat_map(|cell| cell.parts());
    let nulls = Some(is_valid.values().clone().into());
    Ok(match ty {
        SqlType::Array(element) => {
            let elements = to_array(element, &items.collect::<Vec<_>>())?;
            Arc::new(ListArray::try_new(element.to_field("item"), offsets(), elements, nulls)?)
        }
        SqlType::Map(key, value) => {
            let pairs: Vec<_> = items.collect();
            new_map(
                &ty.to_arrow(),
                offsets(),
                [part(&pairs, 0, key)?, part(&pairs, 1, value)?],
                &BooleanArray::new(is_valid.values().clone(), nulls),
            )?
        }
        SqlType::Struct(fields) => {
            let columns = fields.iter().enumerate().map(|(position, (_, ty))| part(cells, position, ty));
            let fields = fields.iter().map(|(name, ty)| ty.to_field(name)).collect();
            Arc::new(StructArray::try_new(fields, columns.collect::<Result<_>>()?, nulls)?)
        }
        _ => {
            values_to_array(ty, cells.iter().map(|cell| if let Cell::One(value) = cell { Some(value) } else { None }))?
        }
    })
}

pub fn to_batch(columns: Vec<CellColumn>) -> Result<Contents> {
    let arrays = columns.iter().map(|column| to_array(&column.ty, &column.cells.iter().collect::<Vec<_>>()));
    let schema = Schema::new(columns.iter().map(|column| column.ty.to_field(column.name)).collect::<Vec<_>>());
    let batch = RecordBatch::try_new(Arc::new(schema), arrays.collect::<Result<_>>()?)?;
    Ok((columns.into_iter().map(|column| (column.name.to_owned(), column.ty)).collect(), batch))
}
