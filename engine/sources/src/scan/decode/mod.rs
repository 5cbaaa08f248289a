//! Parquet pages straight into narrow columns, for flat integers and strings in the plain and
//! dictionary encodings. Everything else goes through Arrow's reader.

mod hybrid;
mod pages;

use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::DataType;
use parquet::basic::{Encoding, Type as Physical};
use parquet::file::metadata::ColumnChunkMetaData;
use tarn_vector::kernels::{self, Kernels, PageStrings};
use tarn_vector::{Column, Data, Offset, with_width};

pub(super) use pages::Pages;

use hybrid::decode_codes;
use pages::DataPage;

pub(super) fn is_supported(chunk: &ColumnChunkMetaData, ty: &DataType) -> bool {
    #[allow(deprecated)]
    let is_known = |encoding| {
        matches!(
            encoding,
            Encoding::PLAIN
                | Encoding::RLE
                | Encoding::BIT_PACKED
                | Encoding::PLAIN_DICTIONARY
                | Encoding::RLE_DICTIONARY
        )
    };
    let fits = match chunk.column_type() {
        Physical::INT32 | Physical::INT64 => tarn_vector::is_integer_like(ty) || matches!(ty, DataType::Decimal128(..)),
        Physical::BYTE_ARRAY => *ty == DataType::Utf8View,
        _ => false,
    };
    fits && chunk.column_descr().max_rep_level() == 0
        && chunk.column_descr().max_def_level() <= 1
        && chunk.encodings().all(is_known)
}

/// A column of all the chunk's `rows`. Those of pages that were left out hold any value. `None` if
/// the pages are not as they should be, and Arrow's reader then says how.
pub(super) fn decode(pages: &Pages, physical: Physical, ty: &DataType, rows: usize) -> Option<Column> {
    let nulls = pages.data.iter().any(|page| page.valid.is_some()).then(|| {
        let mut all = BooleanBufferBuilder::new(rows);
        for (page, valid) in pages.data.iter().filter_map(|page| Some((page, page.valid.as_ref()?))) {
            all.append_n(page.rows.start - all.len(), true);
            all.append_buffer(valid);
        }
        // Whole words let a kernel look rows up in place.
        all.append_n(rows.next_multiple_of(64) - all.len(), true);
        NullBuffer::new(all.finish().slice(0, rows))
    });
    let data = match physical {
        Physical::INT32 => integers(pages, rows, |bytes| i32::from_le_bytes(bytes).into())?,
        Physical::INT64 => integers(pages, rows, i64::from_le_bytes)?,
        _ => strings(pages, rows, &nulls)?,
    };
    // A file need not keep to the range of a type that Iceberg lacks.
    let is_too_wide =
        |(low, high): (i64, i64)| *ty == DataType::Int16 && (low < i16::MIN.into() || high > i16::MAX.into());
    (!matches!(data, Data::Integers { bounds, .. } if is_too_wide(bounds))).then(|| Column {
        ty: ty.clone(),
        data,
        nulls,
    })
}

/// Moves a page's values, which fill the start of `slots`, to the rows that are not NULL.
fn spread<T: Copy>(slots: &mut [T], page: &DataPage) {
    if let Some(valid) = &page.valid {
        let rows = tarn_vector::positions(valid);
        rows.iter().enumerate().rev().for_each(|(value, row)| slots[*row as usize] = slots[value]);
    }
}

fn integers<const BYTES: usize>(pages: &Pages, rows: usize, read: impl Fn([u8; BYTES]) -> i64 + Copy) -> Option<Data> {
    let plain = |bytes: &'_ [u8], count: usize| -> Option<Vec<i64>> {
        Some(kernels::map(bytes.as_chunks().0.get(..count)?, read))
    };
    let dictionary = pages.dictionary.as_ref().map_or(Some(Vec::new()), |(bytes, count)| plain(bytes, *count))?;
    let mut bounds = Kernels::best().bounds(&dictionary);
    for page in pages.data.iter().filter(|page| !page.is_coded && page.count > 0) {
        let values = page.bytes.as_chunks().0.get(..page.count)?;
        let (low, high) = Kernels::best().run(
            #[inline(always)]
            || kernels::bounds(values, read),
        );
        bounds = Some(bounds.map_or((low, high), |all| (all.0.min(low), all.1.max(high))));
    }
    let bounds = bounds.unwrap_or_default();
    with_width!(bounds.1.abs_diff(bounds.0), T => {
        let base = T::base(bounds.0);
        let (narrow, filler) = (move |value: i64| T::narrow(value.wrapping_sub(base)), T::narrow(bounds.0 - base));
        let entries = kernels::map(&dictionary, narrow);
        let mut offsets = vec![filler; rows];
        for page in &pages.data {
            let slots = &mut offsets[page.rows.clone()];
            match page.is_coded {
                true => decode_codes(&page.bytes, entries.len(), &mut slots[..page.count], |code| entries[(code as usize).min(entries.len() - 1)])?,
                false => {
                    let values = page.bytes.as_chunks().0.get(..page.count)?;
                    Kernels::best().run(#[inline(always)] || kernels::map_into(values, slots, |bytes| narrow(read(bytes))));
                }
            }
            spread(slots, page);
        }
        Some(Data::Integers { base, offsets: T::offsets(offsets), bounds })
    })
}

fn strings(pages: &Pages, rows: usize, nulls: &Option<NullBuffer>) -> Option<Data> {
    let entries = pages.dictionary.as_ref().map_or(0, |(_, count)| *count);
    let is_all_coded = entries > 0 && pages.data.iter().all(|page| page.is_coded);
    // The dictionary's entries are kept after the rows, until those have been copied from them.
    let first_entry = if is_all_coded { 0 } else { rows };
    let mut strings = PageStrings::new(first_entry + entries);
    if let Some((bytes, _)) = &pages.dictionary {
        strings.read(Buffer::from(bytes.clone()), first_entry..first_entry + entries)?;
    }
    if is_all_coded {
        let codes = with_width!(entries as u64, T => {
            let mut codes = vec![T::default(); rows];
            for page in &pages.data {
                decode_codes(&page.bytes, entries, &mut codes[page.rows.clone()][..page.count], |code| T::narrow(code.into()))?;
                spread(&mut codes[page.rows.clone()], page);
            }
            T::offsets(codes)
        });
        return Some(Data::Codes {
            codes,
            entries: Arc::new(Column::of_array(Arc::new(strings.finish(entries, None)))),
        });
    }
    for page in &pages.data {
        let start = page.rows.start;
        let bytes = Buffer::from(page.bytes.clone());
        let own_rows =
            || page.rows.clone().filter(|row| page.valid.as_ref().is_none_or(|valid| valid.value(row - start)));
        match page.is_coded {
            true => {
                let mut codes = vec![0; page.count];
                decode_codes(&page.bytes, entries, &mut codes, |code| first_entry + code as usize)?;
                strings.copy(own_rows().zip(codes))?;
            }
            false => strings.read(bytes, own_rows())?,
        }
    }
    Some(Data::Array(Arc::new(strings.finish(rows, nulls.clone()))))
}
