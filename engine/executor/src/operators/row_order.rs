//! Sorts keys that compare as bytes. Most of a key's bytes are the same in every row, so the first few that differ are
//! packed with the row's number into one integer, and only the rows that tie on those are looked at again.

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, Rows, SortField};
use tarn_common::Result;
use tarn_vector::Integers;

/// How many of a key's bytes are searched at once for those that differ.
const WINDOW: usize = 64;
/// What fits beside a row's number.
const PACKED: usize = 12;
/// Fewer rows are sorted by comparing their keys.
const FEW: usize = 48;

/// The rows' numbers in the order of their keys. Equal keys keep their order.
pub fn of_columns(keys: &[(ArrayRef, SortOptions)]) -> Result<Vec<u32>> {
    if let Some(order) = of_integers(keys.iter().map(|(key, options)| (key, *options))) {
        return Ok(order);
    }
    let field =
        |(key, options): &(ArrayRef, _)| (SortField::new_with_options(key.data_type().clone(), *options), key.clone());
    let (fields, keys): (_, Vec<_>) = keys.iter().map(field).unzip();
    Ok(of(&RowConverter::new(fields)?.convert_columns(&keys)?))
}

/// As [`of_columns`], for keys in Arrow's row format.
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
            let mut bytes = [0; WINDOW];
            let key = rest(entry);
            let length = key.len().min(WINDOW);
            bytes[..length].copy_from_slice(&key[..length]);
            bytes
        };
        let first = window(group[0]);
        let mut differs = [0; WINDOW];
        let mut longest = 0;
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

/// As [`of`], for keys that are integers, if their ranges fit in 128 bits with a row's number.
pub(super) fn of_integers<'a>(keys: impl Iterator<Item = (&'a ArrayRef, SortOptions)>) -> Option<Vec<u32>> {
    let keys = keys.map(|(key, options)| Some((Integers::of_array(key)?, options))).collect::<Option<Vec<_>>>()?;
    let bits_for = |largest: u128| u128::BITS - largest.leading_zeros();
    // With room for a NULL at either end.
    let last_place = |key: &Integers| u128::from(key.bounds.1.abs_diff(key.bounds.0)) + 2;
    let rows = keys.first()?.0.values.len();
    let row_bits = bits_for(rows as u128);
    let bits = row_bits + keys.iter().map(|(key, _)| bits_for(last_place(key))).sum::<u32>();
    let mut entries = (bits <= u128::BITS).then(|| vec![0_u128; rows])?;
    for (key, options) in &keys {
        let shift = bits_for(last_place(key));
        let origin = if options.descending { key.bounds.1 } else { key.bounds.0 };
        let null = if options.nulls_first { 0 } else { last_place(key) };
        for (row, (entry, value)) in entries.iter_mut().zip(&key.values).enumerate() {
            let is_null = key.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            *entry = *entry << shift | if is_null { null } else { u128::from(value.abs_diff(origin)) + 1 };
        }
    }
    fn sorted<T: Ord + Into<u128>>(mut entries: Vec<T>, row_bits: u32) -> Vec<u32> {
        entries.sort_unstable();
        entries.into_iter().map(|entry| (entry.into() & ((1 << row_bits) - 1)) as u32).collect()
    }
    let numbered = entries.into_iter().zip(0..).map(|(entry, row)| entry << row_bits | row);
    Some(match bits <= u64::BITS {
        true => sorted(numbered.map(|entry| entry as u64).collect(), row_bits),
        false => sorted(numbered.collect(), row_bits),
    })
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
        let mut packed_rounds = 0;
        for round in 0..60 {
            let rows = round * 40;
            let spread = 1 << random.random_range(0..62);
            let stem = random.random_range(0..150);
            let mut text = || "x".repeat(stem * random.random_range(0..3)) + &"\0é".repeat(random.random_range(0..9));
            let texts = StringArray::from_iter((0..rows).map(|row| (row % 9 > 0).then(&mut text)));
            let mut number = |row| Some(random.random_range(-spread..spread)).filter(|_| row % 7 > 0);
            let mut numbers = || Int64Array::from_iter((0..rows).map(&mut number));
            let mut columns: Vec<ArrayRef> = vec![Arc::new(texts), Arc::new(numbers()), Arc::new(numbers())];
            columns.rotate_left(round % 3);
            columns.truncate(1 + round / 3 % 3);
            let options = SortOptions::new(round % 2 == 0, round % 5 == 0);
            let fields = columns.iter().map(|array| SortField::new_with_options(array.data_type().clone(), options));
            let keys = RowConverter::new(fields.collect()).unwrap().convert_columns(&columns).unwrap();
            let mut expected = Vec::from_iter(0..rows as u32);
            expected.sort_by_key(|&row| keys.row(row as usize));
            assert_eq!(super::of(&keys), expected, "round {round}");
            let packed = super::of_integers(columns.iter().map(|column| (column, options)));
            packed_rounds += packed.inspect(|order| assert_eq!(*order, expected, "round {round}")).iter().len();
        }
        assert!(packed_rounds > 10);
    }
}
