//! A stable merge of sorted runs, holding one piece of each at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::row::Rows;

use super::sort_key::SortKey;
use crate::Result;

struct Cursor<I> {
    rest: I,
    keys: Rows,
    next_row: usize,
}

/// Runs hold no empty batch. Of equal rows, those of earlier runs come first.
pub(super) fn merge<I: Iterator<Item = Result<RecordBatch>>>(
    runs: Vec<I>,
    key: &SortKey,
    mut emit: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let (mut pieces, mut cursors, mut heap) = (Vec::new(), Vec::new(), BinaryHeap::new());
    for mut rest in runs {
        let Some(piece) = rest.next().transpose()? else { continue };
        let keys = key.rows(&piece)?;
        heap.push(Reverse((keys.row(0).data().to_vec(), cursors.len())));
        cursors.push(Cursor { rest, keys, next_row: 0 });
        pieces.push(piece);
    }
    let mut chosen = Vec::new();
    while let Some(Reverse((mut head, run))) = heap.pop() {
        let cursor = &mut cursors[run];
        chosen.push((run, cursor.next_row));
        cursor.next_row += 1;
        if cursor.next_row == cursor.keys.num_rows() {
            emit(interleave_record_batch(&pieces.iter().collect::<Vec<_>>(), &chosen)?)?;
            chosen.clear();
            let Some(piece) = cursor.rest.next().transpose()? else { continue };
            (cursor.keys, cursor.next_row) = (key.rows(&piece)?, 0);
            pieces[run] = piece;
        }
        head.clear();
        head.extend_from_slice(cursor.keys.row(cursor.next_row).data());
        heap.push(Reverse((head, run)));
    }
    Ok(())
}
