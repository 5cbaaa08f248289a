//! Sorts keys that compare as bytes. Most of a key's bytes are the same in every row, so the first few that differ are
//! packed with the row's number into one integer, and only the rows that tie on those are looked at again.

use arrow::row::Rows;

/// How many of a key's bytes are searched at once for those that differ.
const WINDOW: usize = 64;
/// What fits beside a row's number.
const PACKED: usize = 12;
/// Fewer rows are sorted by comparing their keys.
const FEW: usize = 48;

/// The rows' numbers in the order of their keys. Equal keys keep their order.
pub(super) fn of(keys: &Rows) -> Vec<u32> {
    let mut entries = Vec::from_iter(0..keys.num_rows() as u128);
    let mut unsorted = vec![(0..entries.len(), 0)];
    while let Some((range, skipped)) = unsorted.pop() {
        let rest = |entry: u128| keys.row(entry as u32 as usize).data().get(skipped..).unwrap_or_default();
        let group = &mut entries[range.clone()];
        if group.len() < FEW {
            group.sort_by(|a, b| rest(*a).cmp(rest(*b)));
            continue;
        }
        // No key is the start of another, so a short one can be padded.
        let window = |entry: u128| {
            let (mut bytes, key) = ([0; WINDOW], rest(entry));
            let length = key.len().min(WINDOW);
            bytes[..length].copy_from_slice(&key[..length]);
            bytes
        };
        let (first, mut differs, mut longest) = (window(group[0]), [0; WINDOW], 0);
        for &entry in group.iter() {
            differs.iter_mut().zip(window(entry).iter().zip(&first)).for_each(|(seen, (a, b))| *seen |= a ^ b);
            longest = longest.max(rest(entry).len());
        }
        let mut places = Vec::from_iter((0..WINDOW).filter(|&at| differs[at] != 0));
        let settled = places.get(PACKED).copied().unwrap_or(WINDOW);
        places.truncate(PACKED);
        for entry in group.iter_mut() {
            let key = rest(*entry);
            let packed = places.iter().fold(0, |packed, &at| packed << 8 | u128::from(*key.get(at).unwrap_or(&0)));
            *entry = packed << 32 | u128::from(*entry as u32);
        }
        group.sort_unstable();
        let mut start = range.start;
        for ties in group.chunk_by(|a, b| a >> 32 == b >> 32).take_while(|_| settled < longest) {
            unsorted.extend((ties.len() > 1).then_some((start..start + ties.len(), skipped + settled)));
            start += ties.len();
        }
    }
    entries.into_iter().map(|entry| entry as u32).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, StringArray};
    use arrow::compute::SortOptions;
    use arrow::row::{RowConverter, SortField};
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    #[test]
    fn the_order_is_that_of_a_stable_sort_of_the_keys() {
        let mut random = StdRng::seed_from_u64(1);
        for round in 0..60 {
            let (rows, spread, stem) = (round * 40, 1 << random.random_range(0..62), random.random_range(0..150));
            let mut text = || "x".repeat(stem * random.random_range(0..3)) + &"\0é".repeat(random.random_range(0..9));
            let texts = StringArray::from_iter((0..rows).map(|row| (row % 9 > 0).then(&mut text)));
            let mut numbers = || Int64Array::from_iter((0..rows).map(|_| random.random_range(-spread..spread)));
            let mut columns: Vec<ArrayRef> = vec![Arc::new(texts), Arc::new(numbers()), Arc::new(numbers())];
            columns.rotate_left(round % 3);
            columns.truncate(1 + round / 3 % 3);
            let options = SortOptions::new(round % 2 == 0, round % 5 == 0);
            let fields = columns.iter().map(|array| SortField::new_with_options(array.data_type().clone(), options));
            let keys = RowConverter::new(fields.collect()).unwrap().convert_columns(&columns).unwrap();
            let mut expected = Vec::from_iter(0..rows as u32);
            expected.sort_by_key(|&row| keys.row(row as usize));
            assert_eq!(super::of(&keys), expected, "round {round}");
        }
    }
}
