//! Reading Parquet's own statistics: column chunk bounds, page indexes and Bloom filters.
//!
//! The caller must know that the column's stored values mean what `Type` says, in unit and scale.

use parquet::basic::Type as Physical;
use parquet::bloom_filter::Sbbf;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescriptor;

use super::Zone;
use crate::{Type, Value};

fn int<T: Copy + Into<i128>>(value: Option<&T>) -> Option<Value> {
    value.map(|v| Value::Int((*v).into()))
}

fn float<T: Copy + Into<f64>>(value: Option<&T>) -> Option<Value> {
    value.map(|v| Value::Float((*v).into()))
}

/// Parquet counts no NaN, so a floating column may always have one.
fn zone((lower, upper): (Option<Value>, Option<Value>), nulls: Option<u64>, all_null: bool) -> Zone {
    // A NaN at either end shows a writer that compared with it, so the other end is unsafe too.
    let sound = !lower.iter().chain(&upper).any(Value::is_nan);
    Zone {
        lower: lower.filter(|_| sound),
        upper: upper.filter(|_| sound),
        may_have_null: nulls != Some(0),
        may_have_nan: !all_null,
        may_have_ordinary: !all_null,
    }
}

pub fn of_chunk(chunk: &ColumnChunkMetaData, ty: &Type) -> Zone {
    let Some(statistics) = chunk.statistics() else { return Zone::UNKNOWN };
    let bytes = |bytes: Option<&[u8]>| Value::from_bytes(bytes?, ty);
    let range = match statistics {
        Statistics::Boolean(s) => (int(s.min_opt()), int(s.max_opt())),
        Statistics::Int32(s) => (int(s.min_opt()), int(s.max_opt())),
        Statistics::Int64(s) => (int(s.min_opt()), int(s.max_opt())),
        Statistics::Float(s) => (float(s.min_opt()), float(s.max_opt())),
        Statistics::Double(s) => (float(s.min_opt()), float(s.max_opt())),
        Statistics::Int96(_) => (None, None),
        // The deprecated fields compared bytes as signed numbers.
        _ if statistics.is_min_max_deprecated() => (None, None),
        _ => (bytes(statistics.min_bytes_opt()), bytes(statistics.max_bytes_opt())),
    };
    let nulls = statistics.null_count_opt();
    zone(range, nulls, nulls == Some(chunk.num_values() as u64))
}

pub fn of_pages(index: &ColumnIndexMetaData, ty: &Type) -> Option<Vec<Zone>> {
    use ColumnIndexMetaData::*;
    if matches!(index, NONE | INT96(_)) {
        return None;
    }
    let bytes = |bytes: Option<&[u8]>| Value::from_bytes(bytes?, ty);
    let pages = (0..index.num_pages() as usize).map(|page| {
        let range = match index {
            BOOLEAN(i) => (int(i.min_value(page)), int(i.max_value(page))),
            INT32(i) => (int(i.min_value(page)), int(i.max_value(page))),
            INT64(i) => (int(i.min_value(page)), int(i.max_value(page))),
            FLOAT(i) => (float(i.min_value(page)), float(i.max_value(page))),
            DOUBLE(i) => (float(i.min_value(page)), float(i.max_value(page))),
            BYTE_ARRAY(i) | FIXED_LEN_BYTE_ARRAY(i) => (bytes(i.min_value(page)), bytes(i.max_value(page))),
            NONE | INT96(_) => (None, None),
        };
        let nulls = index.null_count(page).and_then(|count| u64::try_from(count).ok());
        // Some writers mark a page of NaN as null, so the mark alone is not trusted for floats.
        zone(range, nulls, index.is_null_page(page) && nulls != Some(0) && !ty.is_floating())
    });
    Some(pages.collect())
}

/// False only if the filter proves that the column does not hold `value`.
pub fn bloom_may_contain(filter: &Sbbf, column: &ColumnDescriptor, value: &Value) -> bool {
    match (column.physical_type(), value) {
        (Physical::INT32, Value::Int(v)) => i32::try_from(*v).is_ok_and(|v| filter.check(&v)),
        (Physical::INT64, Value::Int(v)) => i64::try_from(*v).is_ok_and(|v| filter.check(&v)),
        (Physical::FIXED_LEN_BYTE_ARRAY, Value::Int(v)) => match usize::try_from(column.type_length()) {
            Ok(width @ 1..=16) => filter.check(&v.to_be_bytes()[16 - width..].to_vec()),
            _ => true,
        },
        // Zero and NaN each have several bit patterns.
        (_, Value::Float(v)) if *v == 0.0 || v.is_nan() => true,
        (Physical::FLOAT, Value::Float(v)) => filter.check(&(*v as f32)),
        (Physical::DOUBLE, Value::Float(v)) => filter.check(v),
        (Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY, Value::Bytes(v)) => filter.check(v),
        _ => true,
    }
}
