//! A table's sort order as byte strings that compare like its rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Decimal128Array, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};

use super::ZOrder;
use crate::metadata::TransformedColumn;
use crate::{Result, Table, Transform, Type, Value};

pub(super) struct SortKey {
    columns: Vec<TransformedColumn>,
    z_order: Option<ZOrder>,
    converter: RowConverter,
}

impl SortKey {
    /// `None` for an unsorted table.
    pub(super) fn of(table: &Table, z_order: Option<&ZOrder>) -> Result<Option<Self>> {
        if z_order.is_some() {
            let converter = RowConverter::new(vec![SortField::new(DataType::UInt64)])?;
            return Ok(Some(Self { columns: Vec::new(), z_order: z_order.cloned(), converter }));
        }
        let empty = RecordBatch::new_empty(Arc::new(table.schema().to_arrow()));
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        for term in table.sorted_by() {
            let column = TransformedColumn::new(table.schema(), term.source_id, &term.transform)?;
            let options = SortOptions { descending: term.descending, nulls_first: term.nulls_first };
            fields.push(SortField::new_with_options(key_column(&column, &empty)?.data_type().clone(), options));
            columns.push(column);
        }
        if columns.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self { columns, z_order: None, converter: RowConverter::new(fields)? }))
    }

    pub(super) fn rows(&self, batch: &RecordBatch) -> Result<Rows> {
        let columns = self.columns.iter().map(|column| key_column(column, batch));
        let columns = columns.chain(self.z_order.iter().map(|order| order.keys(batch)));
        Ok(self.converter.convert_columns(&columns.collect::<Result<Vec<_>>>()?)?)
    }
}

fn key_column(column: &TransformedColumn, batch: &RecordBatch) -> Result<ArrayRef> {
    let source = column.source(batch)?;
    if column.transform == Transform::Identity {
        return Ok(source);
    }
    let values = (0..batch.num_rows()).map(|row| column.value(&source, row)).collect::<Result<Vec<_>>>()?.into_iter();
    Ok(match column.result_type {
        Type::String | Type::Binary => Arc::new(
            values.map(|value| if let Some(Value::Bytes(v)) = value { Some(v) } else { None }).collect::<BinaryArray>(),
        ),
        _ => Arc::new(
            values
                .map(|value| if let Some(Value::Int(v)) = value { Some(v) } else { None })
                .collect::<Decimal128Array>(),
        ),
    })
}
