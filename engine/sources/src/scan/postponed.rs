//! Right under a top N, a morsel's few best rows wait until the other morsels have been read. Most are beaten by then,
//! and their other columns are never decoded.

use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::morsel::Morsel;
use super::queue::Chunks;

const MOST_MORSELS: usize = 256;
/// Of one morsel.
const MOST_ROWS: usize = 4096;

/// Rows of a row group, with their ranks in the top N.
pub(super) type RankedRows = Vec<(u32, i64)>;

/// Each thread has its own.
#[derive(Clone, Default)]
pub(super) struct Postponed(Arc<Mutex<Vec<(Morsel, RankedRows)>>>);

impl Postponed {
    fn drop_beaten(&self) {
        self.0.lock().retain_mut(|(morsel, rows)| {
            let threshold = morsel.file.run.top.as_ref().and_then(|(_, top)| top.threshold());
            rows.retain(|(_, rank)| threshold.is_none_or(|threshold| *rank <= threshold));
            !rows.is_empty()
        });
    }

    pub(super) fn has_room_for(&self, rows: &RankedRows) -> bool {
        self.drop_beaten();
        rows.len() <= MOST_ROWS && self.0.lock().len() < MOST_MORSELS
    }

    pub(super) fn push(&self, morsel: Morsel, rows: RankedRows) {
        self.0.lock().push((morsel, rows));
    }

    pub(super) fn read(&self) -> Chunks {
        self.drop_beaten();
        let resumed =
            |(morsel, rows): (Morsel, RankedRows)| morsel.resume(rows.into_iter().map(|(row, _)| row).collect());
        stream::iter(std::mem::take(&mut *self.0.lock())).flat_map(resumed).boxed()
    }
}
