//! For `min` and `max`: passes over a dictionary's entry, or a joined table's row, that its group has been offered already.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use tarn_vector::{Column, ReuseDetector, Vector};

const NO_GROUP: u32 = u32::MAX;
/// With more groups, an entry seldom goes to the same one twice running.
const MOST_GROUPS: usize = 16;

#[derive(Default)]
pub(super) struct Offered {
    /// A column whose rows repeat, and the group that each went to last.
    last: Option<(Arc<Column>, Vec<u32>)>,
    revisits: ReuseDetector,
}

impl Offered {
    pub(super) fn bytes(&self) -> usize {
        self.last.as_ref().map_or(0, |(_, groups)| 4 * groups.len())
    }

    /// The rows that are `passing` and not NULL, and may be new to their group. `None` if it cannot tell.
    pub(super) fn new_rows(
        &mut self,
        values: &Vector,
        groups: &[u32],
        count: usize,
        passing: Option<&BooleanBuffer>,
    ) -> Option<Vec<u32>> {
        (count <= MOST_GROUPS).then_some(())?;
        let table = || self.revisits.note(values).then(|| values.entries().unwrap_or(&values.column));
        let entries = values.entries().filter(|entries| entries.len() <= 4 * values.len).or_else(table)?;
        let known = self.last.take().filter(|(known, _)| Arc::ptr_eq(known, entries));
        let (_, last) = self.last.insert(known.unwrap_or_else(|| (entries.clone(), vec![NO_GROUP; entries.len()])));
        let counted = values.without_nulls(passing.cloned().unwrap_or_else(|| BooleanBuffer::new_set(values.len)));
        let codes = values.codes();
        let is_new = |row: &usize| std::mem::replace(&mut last[codes[*row] as usize], groups[*row]) != groups[*row];
        Some(counted.set_indices().filter(is_new).map(|row| row as u32).collect())
    }
}
