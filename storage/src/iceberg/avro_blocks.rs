//! Avro's binary encoding of the values in manifests. It differs from the library's in one way that Avro allows: each array
//! says how many bytes it has, so that a reader which does not want a file's statistics steps over them.

use std::io::{self, Write};

use apache_avro::types::Value as Avro;
use flate2::Compression;
use flate2::write::DeflateEncoder;

/// Larger blocks would compress little better, because deflate looks back only 32 KB, and a reader needs room for one whole.
const BLOCK_BYTES: usize = 60 << 10;

fn put_long(out: &mut Vec<u8>, value: i64) {
    let mut rest = (value << 1 ^ value >> 63) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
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

/// Adds deflated blocks to a container file that has its header.
pub(super) fn append(mut file: Vec<u8>, marker: [u8; 16], records: impl Iterator<Item = Avro>) -> io::Result<Vec<u8>> {
    let mut records = records.peekable();
    while records.peek().is_some() {
        let (mut block, mut count) = (Vec::new(), 0);
        while let Some(record) = records.next_if(|_| block.len() < BLOCK_BYTES) {
            put(&mut block, &record)?;
            count += 1;
        }
        let mut deflater = DeflateEncoder::new(Vec::new(), Compression::default());
        deflater.write_all(&block)?;
        put_long(&mut file, count);
        put_bytes(&mut file, &deflater.finish()?);
        file.extend(marker);
    }
    Ok(file)
}
