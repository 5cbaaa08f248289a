//! An expression's result for each row of a join's table, once those rows are seen to repeat.

use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::concat;
use parking_lot::Mutex;
use tarn_common::Result;
use tarn_common::memory::bytes_of;
use tarn_vector::{CHUNK_ROWS, Column, ReuseDetector, SelectedRows, SelectionVector, Vector};

/// Each chunk computes only this many more results, so that none holds up a cancel.
const BATCH_ROWS: usize = 2 * CHUNK_ROWS;
/// The results are not counted against the memory limit, so they must be small beside the table, and in all.
const MOST_BYTES_A_ROW: usize = 48;
const MOST_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct Memo(Mutex<State>);

#[derive(Default)]
struct State {
    revisits: ReuseDetector,
    columns: Vec<Arc<Column>>,
    results: Results,
}

enum Results {
    Begun(Vec<ArrayRef>),
    /// With a last one for an absent row.
    Whole(Arc<Column>),
    /// They are too large, or one failed, perhaps of a row that is never picked.
    GivenUp,
}

impl Default for Results {
    fn default() -> Self {
        Self::Begun(Vec::new())
    }
}

impl Memo {
    /// What `run` would give for `arguments`, if that is known.
    pub(crate) fn recall(
        &self,
        arguments: &[Vector],
        run: impl Fn(Vec<Vector>, usize) -> Result<ArrayRef>,
    ) -> Option<Vector> {
        let Vector { rows: rows @ SelectedRows::Picked(picks), column: first, .. } = arguments.first()? else {
            return None;
        };
        arguments.iter().all(|own| own.rows.is_same(rows) && own.column.len() == first.len()).then_some(())?;
        let mut state = self.0.try_lock()?;
        let columns = arguments.iter().map(|own| &own.column);
        if !columns.clone().map(Arc::as_ptr).eq(state.columns.iter().map(Arc::as_ptr)) {
            state.revisits.note(&arguments[0]).then_some(())?;
            (state.columns, state.results) = (columns.cloned().collect(), Results::default());
        }
        if let Results::Begun(pieces) = &mut state.results {
            let pieces = std::mem::take(pieces);
            state.results = compute_next_batch(pieces, &state.columns, run).unwrap_or(Results::GivenUp);
        }
        let Results::Whole(results) = &state.results else { return None };
        let results = results.clone();
        drop(state);
        let places = picks.present.as_ref().map_or(picks.clone(), |present| {
            let places = picks.rows.iter().zip(present).map(|(row, is)| if is { *row } else { first.len() as u32 });
            SelectionVector::of(places.collect())
        });
        Some(Vector::picked(results, places))
    }
}

fn compute_next_batch(
    mut pieces: Vec<ArrayRef>,
    columns: &[Arc<Column>],
    run: impl Fn(Vec<Vector>, usize) -> Result<ArrayRef>,
) -> Result<Results> {
    let start = pieces.len() * BATCH_ROWS;
    let rows = columns[0].len();
    if start < rows {
        let len = BATCH_ROWS.min(rows - start);
        let piece = run(columns.iter().map(|column| Vector::range(column.clone(), start, len)).collect(), len)?;
        let is_small = bytes_of(pieces.push_mut(piece)) / len <= MOST_BYTES_A_ROW.min(MOST_BYTES / rows);
        return Ok(if is_small { Results::Begun(pieces) } else { Results::GivenUp });
    }
    pieces.push(run(columns.iter().map(|column| Vector::of_array(new_null_array(&column.ty, 1))).collect(), 1)?);
    let all = concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)))?;
    Ok(Results::Whole(Arc::new(Column::narrowed(all))))
}
