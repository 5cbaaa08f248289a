//! Avro's binary encoding of the values in manifests. It differs from the library's in one way that Avro allows: each array
//! says how many bytes it has, so that a reader which does not want a file's statistics steps over them.

use std::io::{self, Write};
use std::ops::Range;

use apache_avro::types::Value as Avro;
use flate2::Compression;
use flate2::write::DeflateEncoder;

use super::avro_container::{Marker, add_block};

/// Larger blocks would compress little better, because deflate looks back only 32 KB, and a reader needs room for one whole.
const BLOCK_BYTES: usize = 60 << 10;

pub(super) fn put_long(out: &mut Vec<u8>, value: i64) {
    let mut rest = (value << 1 ^ value >> 63) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

fn put(out: &mut Vec<u8>, value: &Avro) -> io::Result<()> {
    match value {
        Avro::Null => {}
        Avro::Boolean(value) => out.push(u8::from(*value)),
        Avro::Int(value) => put_long(out, (*value).into()),
        Avro::Long(value) => put_long(out, *value),
        Avro::Float(value) => out.extend(value.to_le_bytes()),
        Avro::Double(value) => out.extend(value.to_le_bytes()),
        Avro::Bytes(bytes) => put_bytes(out, bytes),
        Avro::String(text) => put_bytes(out, text.as_bytes()),
        Avro::Fixed(_, bytes) => out.extend_from_slice(bytes),
        Avro::Union(branch, value) => {
            put_long(out, (*branch).into());
            put(out, value)?;
        }
        Avro::Record(fields) => fields.iter().try_for_each(|(_, value)| put(out, value))?,
        Avro::Array(items) => {
            if !items.is_empty() {
                let mut all = Vec::new();
                items.iter().try_for_each(|item| put(&mut all, item))?;
                // A negative count says that the size follows.
                put_long(out, -(items.len() as i64));
                put_bytes(out, &all);
            }
            put_long(out, 0);
        }
        other => return Err(io::Error::other(format!("{other:?} is not of a physical type"))),
    }
    Ok(())
}

/// What follows a container file's header, and the records that each block has.
pub(super) fn deflate(records: impl Iterator<Item = Avro>, marker: Marker) -> io::Result<(Vec<u8>, Vec<Range<usize>>)> {
    let (mut records, mut body, mut blocks, mut count) = (records.peekable(), Vec::new(), Vec::new(), 0);
    while records.peek().is_some() {
        let (mut block, first) = (Vec::new(), count);
        while let Some(record) = records.next_if(|_| block.len() < BLOCK_BYTES) {
            put(&mut block, &record)?;
            count += 1;
        }
        let mut deflater = DeflateEncoder::new(Vec::new(), Compression::default());
        deflater.write_all(&block)?;
        add_block(&mut body, count - first, &deflater.finish()?, marker);
        blocks.push(first..count);
    }
    Ok((body, blocks))
}
