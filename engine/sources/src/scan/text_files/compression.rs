//! The compressions of a whole file.

use std::io::{self, BufRead, Read, Write};
use std::mem::take;

const BROTLI_BUFFER_BYTES: usize = 64 << 10;
/// As quick as the others' settings.
const BROTLI_QUALITY: u32 = 2;
const BROTLI_WINDOW_BITS: u32 = 22;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    Gzip,
    Zstd,
    Brotli,
    Snappy,
}

impl Compression {
    pub(crate) fn of_extension(extension: &str) -> Option<Self> {
        Some(match extension {
            "gz" | "gzip" => Self::Gzip,
            "zst" | "zstd" => Self::Zstd,
            "br" | "brotli" => Self::Brotli,
            "sz" => Self::Snappy,
            _ => return None,
        })
    }

    pub(crate) fn ending(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
            Self::Brotli => ".br",
            Self::Snappy => ".sz",
        }
    }

    /// Brotli has no signature.
    pub(super) fn of_signature(start: &[u8]) -> Option<Self> {
        Some(match start {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            _ if start.starts_with(b"\xff\x06\0\0sNaPpY") => Self::Snappy,
            _ => return None,
        })
    }

    pub(super) fn reader(self, input: impl BufRead + Send + 'static) -> io::Result<impl Read + Send + 'static> {
        let decoder: Box<dyn Read + Send> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
            Self::Brotli => Box::new(brotli::Decompressor::new(input, BROTLI_BUFFER_BYTES)),
            Self::Snappy => Box::new(snap::read::FrameDecoder::new(input)),
        };
        Ok(Decompressor { compression: self, decoder })
    }

    pub fn compressor(self) -> io::Result<Compressor> {
        let output = Vec::new();
        Ok(match self {
            Self::Gzip => Compressor::Gzip(flate2::write::GzEncoder::new(output, flate2::Compression::fast())),
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(output, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Compressor::Zstd(encoder)
            }
            Self::Brotli => Compressor::Brotli(Box::new(brotli::CompressorWriter::new(
                output,
                BROTLI_BUFFER_BYTES,
                BROTLI_QUALITY,
                BROTLI_WINDOW_BITS,
            ))),
            Self::Snappy => Compressor::Snappy(Box::new(snap::write::FrameEncoder::new(output))),
        })
    }
}

struct Decompressor {
    compression: Compression,
    decoder: Box<dyn Read + Send>,
}

impl Read for Decompressor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = match self.decoder.read(buffer) {
            // Brotli reports bytes past the end of its stream only when it is asked again.
            Ok(0) if self.compression == Compression::Brotli => self.decoder.read(buffer),
            read => read,
        };
        read.map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => io::Error::other(format!("its {:?} data is cut off or damaged ({error})", self.compression)),
        })
    }
}

/// Compresses into memory, because Brotli's writer hides a failure of its last write.
pub enum Compressor {
    Gzip(flate2::write::GzEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Snappy(Box<snap::write::FrameEncoder<Vec<u8>>>),
}

impl Compressor {
    /// Gives the output that is ready.
    pub fn compress(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(encoder) => encoder.write_all(bytes).map(|()| take(encoder.get_mut())),
            Self::Zstd(encoder) => encoder.write_all(bytes).map(|()| take(encoder.get_mut())),
            Self::Brotli(encoder) => encoder.write_all(bytes).map(|()| take(encoder.get_mut())),
            Self::Snappy(encoder) => encoder.write_all(bytes).map(|()| take(encoder.get_mut())),
        }
    }

    /// Gives the rest of the output.
    pub fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
            Self::Brotli(encoder) => Ok(encoder.into_inner()),
            Self::Snappy(mut encoder) => encoder.flush().map(|()| take(encoder.get_mut())),
        }
    }
}
