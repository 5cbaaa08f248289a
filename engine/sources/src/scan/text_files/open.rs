//! From a path to the file's bytes or text.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tarn_common::error::unsupported;
use tarn_common::{Result, SqlState};

use super::{Compression, FileName, malformed};
use crate::scan::Meter;
use crate::scan::plain::{InputFile, read_error};

const BUFFER_BYTES: usize = 256 << 10;

/// How the files that are no text start.
const SIGNATURES: [(&[u8], &str); 17] = [
    (b"PK\x03\x04", "a ZIP archive or a workbook"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook"),
    (b"PAR1\x15", "Parquet"),
    (b"ORC\x11", "ORC"),
    (b"Obj\x01", "Avro"),
    (b"ARROW1\0", "Arrow"),
    (b"SQLite format 3\0", "an SQLite database"),
    (b"PGCOPY\n\xff", "in COPY's binary format"),
    (b"%PDF-", "a PDF document"),
    (b"BZh91AY&SY", "compressed with bzip2"),
    (b"\xfd7zXZ\0", "compressed with xz"),
    (b"\x04\x22\x4d\x18", "compressed with LZ4"),
    (b"\x1f\x8b", "compressed twice"),
    (b"7z\xbc\xaf", "a 7z archive"),
    (b"Rar!\x1a", "a RAR archive"),
    (b"\xff\xfe\0\0", "UTF-32"),
    (b"\0\0\xfe\xff", "UTF-32"),
];

pub fn encoding_named(name: &str) -> Result<&'static Encoding> {
    let label = name.to_ascii_lowercase().replace('_', "-");
    let label = label
        .strip_prefix("win")
        .filter(|rest| !rest.starts_with("dows"))
        .map_or(label.clone(), |page| format!("windows-{page}"));
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or_else(|| SqlState::INVALID_PARAMETER.error(format!("unknown encoding \"{name}\"")))
}

struct Watched(Box<dyn Read + Send>, Option<Arc<Meter>>);

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| self.1.iter().for_each(|meter| meter.progress.advance(*length as u64)))
    }
}

/// The file's bytes, unpacked.
pub fn open_bytes(file: &InputFile) -> Result<Box<dyn Read + Send>> {
    let path = file.path();
    let failed = |error| read_error(path, error);
    if file.is_local() && path.exists() && !path.is_file() {
        return Err(malformed(path, "it is not a regular file"));
    }
    let named = FileName::of(path)?.compression;
    let mut file = BufReader::new(Watched(file.store.open_plain(&file.stored)?, file.meter.clone()));
    // The signature counts for more than the name, which a download may keep while it unpacks the file.
    let signed = Compression::of_signature(file.fill_buf().map_err(failed)?);
    Ok(match signed.or(named.filter(|named| *named == Compression::Brotli)) {
        Some(compression) => Box::new(compression.reader(file).map_err(failed)?),
        None => Box::new(file),
    })
}

/// The file's text as UTF-8, unpacked, and past its byte order mark if it has one.
pub fn open_text(file: &InputFile, encoding: Option<&'static Encoding>) -> Result<BufReader<Box<dyn Read + Send>>> {
    let path = file.path();
    let mut bytes = BufReader::new(open_bytes(file)?);
    let start = bytes.fill_buf().map_err(|error| read_error(path, error))?;
    if let Some((_, what)) = SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature)) {
        return Err(unsupported(format!("reading \"{}\" as text, when it is {what},", path.display()))
            .with_hint("Unpack it, save it as UTF-8 text, or name its format."));
    }
    let unmarked = match start {
        [1..128, 0, ..] => Some(UTF_16LE),
        [0, 1..128, ..] => Some(UTF_16BE),
        _ => None,
    };
    // UTF-8 passes as it is, so that a bad byte is an error later and not a replacement character.
    let encoding = encoding.filter(|own| *own != UTF_8).or(unmarked);
    let text = DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .bom_override(true)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes);
    let text: Box<dyn Read + Send> = match encoding.filter(|own| ![UTF_16LE, UTF_16BE].contains(own)) {
        Some(encoding) => Box::new(WithoutReplacements { text, encoding }),
        None => Box::new(text),
    };
    Ok(BufReader::with_capacity(BUFFER_BYTES, text))
}

/// Text from an encoding that has no replacement character of its own, where one marks bytes that were lost.
struct WithoutReplacements<R> {
    text: R,
    encoding: &'static Encoding,
}

impl<R: Read> Read for WithoutReplacements<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(buffer)?;
        match memchr::memmem::find(&buffer[..length], "\u{fffd}".as_bytes()) {
            Some(_) => Err(io::Error::other(format!("it has bytes that are not {}", self.encoding.name()))),
            None => Ok(length),
        }
    }
}
