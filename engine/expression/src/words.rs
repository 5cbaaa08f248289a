//! Values of any type as 64-bit words, which filters and hash tables work on.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use tarn_common::Result;
use tarn_types::compare::{canonical_float, float_rank};
use tarn_vector::{Vector, is_integer_like};

/// Equal values get equal words, however their columns hold them. An integer is its own word, and NULL's is 0.
/// All NaNs share one, and so do the two zeros.
pub fn hash_words(key: &Vector) -> Result<Vec<u64>> {
    let mut words = if let Some(integers) = is_integer_like(&key.column.ty).then(|| key.integers()).flatten() {
        integers.values.iter().map(|value| *value as u64).collect()
    } else if let Some(entries) = key.entries().filter(|entries| entries.len() < key.len) {
        let words = hash_words(&Vector::whole(entries.clone()))?;
        key.codes().iter().map(|code| words.get(*code as usize).map_or(0, |word| *word)).collect()
    } else if let Some(ranks) = key.column.ty.is_floating().then(|| coarse_ranks(key)).flatten() {
        ranks.into_iter().map(|rank| rank as u64).collect()
    } else {
        let mut hashes = vec![0; key.len];
        create_hashes([key.to_array()?], &RandomState::default(), &mut hashes)?;
        hashes
    };
    key.nulls().iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| words[row] = 0));
    Ok(words)
}

/// By the first eight.
fn rank_of_bytes(bytes: &[u8]) -> i64 {
    let word = match bytes.first_chunk() {
        Some(first) => u64::from_be_bytes(*first),
        None => bytes.iter().zip((0..8).rev()).fold(0, |word, (byte, place)| word | u64::from(*byte) << (8 * place)),
    };
    word as i64 ^ i64::MIN
}

/// The least bytes that have this one of [`coarse_ranks`].
pub fn bytes_of_rank(rank: i64) -> Vec<u8> {
    let bytes = (rank ^ i64::MIN).to_be_bytes();
    bytes[..bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)].into()
}

/// A lesser rank proves a lesser value. Different numbers share one only at the extremes, and texts if they start alike.
/// A NULL has any. `None` for a type without such an order.
pub fn coarse_ranks(key: &Vector) -> Option<Vec<i64>> {
    if let Some(integers) = key.integers() {
        return Some(integers.values.into());
    }
    if let Some(entries) = key.entries().filter(|entries| entries.len() < key.len) {
        let ranks = coarse_ranks(&Vector::whole(entries.clone()))?;
        return Some(key.codes().iter().map(|code| ranks.get(*code as usize).map_or(0, |rank| *rank)).collect());
    }
    let array = key.to_array().ok()?;
    let of_float = |value: f64| float_rank(canonical_float(value));
    let clamped = |value: &i128| (*value).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    Some(match array.data_type() {
        DataType::Float64 => array.as_primitive::<Float64Type>().values().iter().map(|own| of_float(*own)).collect(),
        DataType::Float32 => {
            array.as_primitive::<Float32Type>().values().iter().map(|own| of_float((*own).into())).collect()
        }
        DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().values().iter().map(clamped).collect(),
        DataType::Boolean => array.as_boolean().values().iter().map(i64::from).collect(),
        DataType::Utf8View => array.as_string_view().bytes_iter().map(rank_of_bytes).collect(),
        DataType::FixedSizeBinary(_) => {
            (0..key.len).map(|row| rank_of_bytes(array.as_fixed_size_binary().value(row))).collect()
        }
        _ => return None,
    })
}
