//! Collecting CSV records into the columns that a query wants.

use tarn_common::Result;
use tarn_types::SqlType;
use tarn_types::datetime::Zone;

use super::records::Record;
use super::spelling::Spelling;
use crate::scan::text_files::pieces::Decoded;
use crate::scan::text_files::{BATCH_BYTES, BATCH_ROWS, CELL_BYTES, Scalars};

struct Column {
    /// Among all the columns.
    position: usize,
    /// `None` if the file lacks it.
    field: Option<usize>,
    is_text: bool,
    spelling: Option<Spelling>,
    values: Scalars,
}

pub(super) struct Collector<'a> {
    columns: Vec<Column>,
    null: &'a str,
    rows: usize,
    bytes: usize,
}

impl<'a> Collector<'a> {
    /// `places` has the column of each of the file's fields.
    pub(super) fn new(
        (all, spellings): (&[(String, SqlType)], &[Option<Spelling>]),
        wanted: &[usize],
        places: &[usize],
        null: &'a str,
    ) -> Self {
        let mut fields = vec![None; all.len()];
        // The empty columns at the end have been left out.
        places.iter().zip(0..).filter(|own| *own.0 < all.len()).for_each(|(place, field)| fields[*place] = Some(field));
        let column = |&position: &usize| {
            let (ty, spelling) = (&all[position].1, spellings.get(position).copied().flatten());
            Column {
                position,
                field: fields[position],
                is_text: *ty == SqlType::Text,
                spelling,
                values: Scalars::new(ty),
            }
        };
        Self { columns: wanted.iter().map(column).collect(), null, rows: 0, bytes: 0 }
    }

    /// `watch` sees each value that could speak for another type, with its column.
    #[inline]
    pub(super) fn push(&mut self, record: &Record, mut watch: impl FnMut(usize, &str)) -> Result<()> {
        for Column { position, field, is_text, spelling, values } in &mut self.columns {
            match field.and_then(|field| record.value(field, self.null)) {
                Some(text) if !*is_text && spelling.is_none() && values.push_plain(text) => {}
                // Some writers quote every field, and then "" in a column of numbers is NULL.
                Some(text) if *is_text || !text.trim().is_empty() => {
                    watch(*position, text);
                    values.push(spelling.and_then(|spelling| spelling.plain(text)).as_deref().unwrap_or(text))?;
                }
                _ => values.push_null(),
            }
        }
        self.rows += 1;
        self.bytes += record.bytes() + CELL_BYTES * self.columns.len();
        Ok(())
    }

    pub(super) fn is_full(&self) -> bool {
        self.rows == BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    pub(super) fn finish(&mut self, zone: Zone) -> Result<Decoded> {
        let columns = self.columns.iter_mut().map(|column| column.values.finish(zone)).collect::<Result<_>>()?;
        Ok(Decoded { rows: std::mem::take(&mut self.rows), columns, bytes: std::mem::take(&mut self.bytes) })
    }
}
