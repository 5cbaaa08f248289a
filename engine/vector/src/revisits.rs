//! Detects a column whose rows are selected repeatedly, as those of a join's build side are. A result for each of its
//! rows is then worth caching.

use std::sync::{Arc, Weak};

use super::{Column, Vector};
use crate::SelectedRows;

#[derive(Default)]
pub struct ReuseDetector {
    column: Weak<Column>,
    rows: usize,
}

impl ReuseDetector {
    /// Counts the vector's rows, and says whether more have now been picked from its column than that has.
    pub fn note(&mut self, vector: &Vector) -> bool {
        if !matches!(vector.rows, SelectedRows::Picked(_)) {
            return false;
        }
        if self.column.as_ptr() != Arc::as_ptr(&vector.column) {
            *self = Self { column: Arc::downgrade(&vector.column), rows: 0 };
        }
        self.rows += vector.len;
        self.rows > vector.column.len()
    }
}
