//! The wanted pages of one column chunk, decompressed and split into NULL flags and values.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::serialized_reader::SerializedPageReader;
use tarn_vector::kernels::snappy;

use super::hybrid::decode_flags;
use crate::scan::fetch::Fetched;
use crate::scan::page_limit::MOST_PAGE_BYTES;
use crate::scan::row_groups::page_rows;

#[derive(Default)]
pub(in crate::scan) struct Pages {
    /// Its values, and how many.
    pub(super) dictionary: Option<(Bytes, usize)>,
    pub(super) data: Vec<DataPage>,
}

pub(super) struct DataPage {
    pub rows: Range<usize>,
    /// `None` if no row is NULL.
    pub valid: Option<BooleanBuffer>,
    /// The number of values, which NULLs are not.
    pub count: usize,
    pub is_coded: bool,
    pub bytes: Bytes,
}

impl Pages {
    /// Without `locations`, every page is wanted. `None` if anything is amiss.
    pub(in crate::scan) fn read(
        fetched: Fetched,
        chunk: &ColumnChunkMetaData,
        rows: usize,
        locations: Option<&[PageLocation]>,
        is_wanted: impl Fn(&Range<usize>) -> bool,
    ) -> Option<Self> {
        // Told that there is no codec, the reader leaves Snappy to us.
        let is_snappy = chunk.compression() == Compression::SNAPPY;
        let codec = if is_snappy { Compression::UNCOMPRESSED } else { chunk.compression() };
        let chunk = &chunk.clone().into_builder().set_compression(codec).build().ok()?;
        let mut reader =
            SerializedPageReader::new(Arc::new(fetched), chunk, rows, locations.map(<[_]>::to_vec)).ok()?;
        let mut wanted = Vec::new();
        let mut next_row = 0;
        let mut indexed = locations.into_iter().flat_map(|locations| page_rows(locations, rows));
        while let Some(next) = reader.peek_next_page().ok()? {
            let expected = if next.is_dict { None } else { indexed.next() };
            if let Some(skipped) = expected.as_ref().filter(|rows| !is_wanted(rows)) {
                next_row = skipped.end;
                reader.skip_next_page().ok()?;
                continue;
            }
            let page = reader.get_next_page().ok()??;
            let own = next_row..next_row + if page.is_dictionary_page() { 0 } else { page.num_values() as usize };
            (own.end <= rows && expected.is_none_or(|expected| expected == own)).then_some(())?;
            next_row = own.end;
            wanted.push((page, own));
        }
        (next_row == rows).then_some(())?;
        if is_snappy {
            decompress(wanted.iter_mut().map(|(page, _)| page))?;
        }
        let mut pages = Self::default();
        for (page, own) in wanted {
            if let Page::DictionaryPage { buf, num_values, .. } = page {
                (num_values as usize <= buf.len() / 4).then_some(())?;
                pages.dictionary.replace((buf, num_values as usize)).is_none().then_some(())?;
            } else {
                pages.data.push(DataPage::new(page, own, chunk.column_descr().max_def_level() > 0)?);
            }
        }
        Some(pages)
    }
}

fn decompress<'a>(pages: impl Iterator<Item = &'a mut Page>) -> Option<()> {
    // Each page's bytes, and how many of those at its start are not compressed.
    let parts = Vec::from_iter(pages.filter_map(|page| match page {
        Page::DictionaryPage { buf, .. } | Page::DataPage { buf, .. } => Some((buf, 0)),
        Page::DataPageV2 { buf, is_compressed, def_levels_byte_len, rep_levels_byte_len, .. } => {
            is_compressed.then_some((buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize))
        }
    }));
    let inputs = parts.iter().map(|(bytes, levels)| bytes.get(*levels..)).collect::<Option<Vec<_>>>()?;
    let outputs = snappy::decompress(&inputs, MOST_PAGE_BYTES as usize)?;
    for ((bytes, levels), output) in parts.into_iter().zip(outputs) {
        *bytes = if levels == 0 { output } else { [&bytes[..levels], &output].concat() }.into();
    }
    Some(())
}

impl DataPage {
    fn new(page: Page, rows: Range<usize>, may_be_null: bool) -> Option<Self> {
        let is_coded = match page.encoding() {
            Encoding::PLAIN => false,
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => true,
            _ => return None,
        };
        let levels = match &page {
            Page::DataPage { .. } if !may_be_null => 0..0,
            Page::DataPage { buf, def_level_encoding: Encoding::RLE, .. } => {
                4..4 + u32::from_le_bytes(*buf.first_chunk()?) as usize
            }
            Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } => {
                *rep_levels_byte_len as usize..*rep_levels_byte_len as usize + *def_levels_byte_len as usize
            }
            _ => return None,
        };
        let flags = page.buffer().get(levels.clone())?;
        let valid = if may_be_null { Some(decode_flags(flags, rows.len())?) } else { None };
        let count = valid.as_ref().map_or(rows.len(), BooleanBuffer::count_set_bits);
        Some(Self {
            valid: valid.filter(|_| count < rows.len()),
            rows,
            count,
            is_coded,
            bytes: page.buffer().slice(levels.end..),
        })
    }
}
