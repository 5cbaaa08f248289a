//! The columns that are not simply read from a file: those that it lacks, a row's address, and its
//! lineage.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, new_null_array};
use arrow::datatypes::{DataType, Int64Type};
use tarn_common::Result;
use tarn_storage::Field;
use tarn_types::SqlType;
use tarn_types::stored_values::{initial_values, repeated, values_to_array};

use super::Targets;
use super::adapt::adapt;
use super::fetch::Selection;
use super::morsel::Morsel;
use super::row_groups::stored_field;

impl Morsel {
    /// The position in the file of each row of the selection.
    fn positions(&self, selection: &Selection) -> impl Iterator<Item = i64> {
        let first = self.first_row as i64;
        selection.runs.clone().into_iter().flatten().map(move |row| first + row as i64)
    }

    /// A column as the file stores it, or what stands in for it, for every row of the selection.
    pub(super) async fn stored_or_absent(
        &self,
        field: &Field,
        ty: &SqlType,
        selection: &Selection,
    ) -> Result<ArrayRef> {
        let file = &self.file;
        let rows = selection.wanted.len();
        if let Some(stored) = stored_field(&file.run.scan.source, file.data(), &file.footer, field) {
            return self.read_field(stored, selection).await;
        }
        match file.data().constants.iter().find(|(id, _)| *id == field.id) {
            Some((_, value)) => repeated(&values_to_array(ty, [value.as_ref()])?, rows),
            None if field.default_value(tarn_storage::DefaultKind::Initial).is_some() => {
                initial_values(field, ty, rows)
            }
            None => Ok(new_null_array(&DataType::Null, rows)),
        }
    }

    pub(super) async fn unstored(&self, column: usize, selection: &Selection) -> Result<ArrayRef> {
        let source = &self.file.run.scan.source;
        let data = self.file.data();
        let field = &source.schema.fields[column];
        if field.id == Field::POSITION_ID {
            let place = source.file_split(self.file.index).place;
            let addresses = self.positions(selection).map(|position| Targets::address(place, position));
            return Ok(Arc::new(Int64Array::from_iter_values(addresses)));
        }
        let values = self.stored_or_absent(field, &source.types[column], selection).await?;
        if ![Field::ROW_ID, Field::LAST_UPDATED_ID].contains(&field.id) {
            return Ok(values);
        }
        // A row that has not been moved since it was written inherits both from its file.
        let inherited = |position: i64| match field.id {
            Field::ROW_ID => data.first_row_id?.checked_add(position),
            _ => data.first_row_id.map(|_| data.sequence_number),
        };
        let own = adapt(&values, &SqlType::Int8, None)?;
        let rows = own.as_primitive::<Int64Type>().iter().zip(self.positions(selection));
        Ok(Arc::new(rows.map(|(own, position)| own.or_else(|| inherited(position))).collect::<Int64Array>()))
    }
}
