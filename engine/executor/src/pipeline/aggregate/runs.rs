//! Finds rows whose keys are those of the row before, without reading their texts.
//!
//! A join gives all the lines of one order the same row of its customer, one after another.

use arrow::buffer::BooleanBuffer;
use tarn_vector::kernels::{Kernels, Relation};
use tarn_vector::{SelectedRows, Vector, positions};

/// How many chunks go unexamined after one that had no runs.
const PAUSE: usize = 8;

#[derive(Default)]
pub(super) struct RunFinder {
    pause: usize,
}

/// For each row but the first, whether it is sure to have the value of the one before.
fn repeats(key: &Vector) -> Option<BooleanBuffer> {
    let (same, nulls) = match &key.rows {
        SelectedRows::Picked(picks) => (
            Kernels::best().compare(&picks.rows[1..], Relation::Equal, &picks.rows[..key.len - 1]),
            picks.present.clone(),
        ),
        _ => {
            let own = key.integers()?;
            (Kernels::best().compare(&own.values[1..], Relation::Equal, &own.values[..key.len - 1]), own.nulls)
        }
    };
    let changes = |valid: &BooleanBuffer| &valid.slice(1, key.len - 1) ^ &valid.slice(0, key.len - 1);
    Some(nulls.map_or(same.clone(), |nulls| &same & &!&changes(nulls.inner())))
}

impl RunFinder {
    /// The first row of each run, if there are at most half as many as `rows`.
    pub(super) fn starts(&mut self, keys: &[Vector], rows: usize) -> Option<Vec<u32>> {
        if self.pause > 0 || rows < 2 {
            self.pause = self.pause.saturating_sub(1);
            return None;
        }
        self.pause = PAUSE;
        let mut all = BooleanBuffer::new_set(rows - 1);
        for key in keys {
            all = Some(&all & &repeats(key)?).filter(|all| 2 * all.count_set_bits() >= rows)?;
        }
        self.pause = 0;
        Some([0].into_iter().chain(positions(&!&all).into_iter().map(|row| row + 1)).collect())
    }
}
