//! The wanted pages of one column chunk, decompressed and split into NULL flags and values.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::serialized_reader::SerializedPageReader;

use super::hybrid::decode_flags;
use crate::scan::fetch::Fetched;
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
        let mut reader =
            SerializedPageReader::new(Arc::new(fetched), chunk, rows, locations.map(<[_]>::to_vec)).ok()?;
        let (mut pages, mut next_row) = (Self::default(), 0);
        let mut indexed = locations.into_iter().flat_map(|locations| page_rows(locations, rows));
        while let Some(next) = reader.peek_next_page().ok()? {
            let expected = if next.is_dict { None } else { indexed.next() };
            if let Some(skipped) = expected.as_ref().filter(|rows| !is_wanted(rows)) {
                next_row = skipped.end;
                reader.skip_next_page().ok()?;
                continue;
            }
            match reader.get_next_page().ok()?? {
                Page::DictionaryPage { buf, num_values, .. } => {
                    pages.dictionary.replace((buf.clone(), num_values as usize)).is_none().then_some(())?;
                    (num_values as usize <= buf.len() / 4).then_some(())?;
                }
                page => {
                    let own = next_row..next_row + page.num_values() as usize;
                    (own.end <= rows && expected.is_none_or(|expected| expected == own)).then_some(())?;
                    next_row = own.end;
                    pages.data.push(DataPage::new(page, own, chunk.column_descr().max_def_level() > 0)?);
                }
            }
        }
        (next_row == rows).then_some(pages)
    }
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
