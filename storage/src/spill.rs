//! Rows parked on disk. A spill file has no name, so it goes away even if the process is killed.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use crate::{Error, Result, drop_elsewhere};

/// Spilling leaves this much of a disk free, or a twentieth of a small one, so that commits still have room.
const KEPT_FREE_BYTES: u64 = 1 << 30;
/// Closing a file frees its blocks, which can take a second a gigabyte. Nobody waits for that of a longer one.
const MOST_BYTES_CLOSED_IN_PLACE: u64 = 4 << 20;

/// Where all statements spill.
#[derive(Debug)]
pub struct SpillSpace {
    folder: PathBuf,
    limit: u64,
    used: AtomicU64,
}

#[derive(Debug)]
pub struct SpillFile {
    /// Taken only as it is dropped.
    file: Option<File>,
    length: AtomicU64,
    space: Arc<SpillSpace>,
}

impl Default for SpillSpace {
    fn default() -> Self {
        Self::new(std::env::temp_dir(), None)
    }
}

impl SpillSpace {
    pub fn new(folder: PathBuf, limit: Option<u64>) -> Self {
        Self { folder, limit: limit.unwrap_or(u64::MAX), used: 0.into() }
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    fn failure(&self, error: io::Error) -> Error {
        Error::io("spill to", self.folder.display(), error)
    }

    pub fn create(self: &Arc<Self>) -> Result<SpillFile> {
        let file = tempfile::tempfile_in(&self.folder).map_err(|error| self.failure(error))?;
        // Some file systems have no modes.
        let _ = file.set_permissions(Permissions::from_mode(0o600));
        Ok(SpillFile { file: Some(file), length: 0.into(), space: self.clone() })
    }
}

impl SpillFile {
    pub fn length(&self) -> u64 {
        self.length.load(Relaxed)
    }

    pub fn file(&self) -> io::Result<&File> {
        self.file.as_ref().ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn check_room(&self, bytes: u64, used: u64) -> io::Result<()> {
        if used > self.space.limit {
            return Err(io::Error::new(ErrorKind::QuotaExceeded, "spill files would exceed --spill-limit"));
        }
        let Ok(disk) = rustix::fs::fstatvfs(self.file()?) else { return Ok(()) };
        let [free, size] = [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
        if size > 0 && free < bytes + KEPT_FREE_BYTES.min(size / 20) {
            return Err(io::Error::new(ErrorKind::StorageFull, "its disk is nearly full"));
        }
        Ok(())
    }

    pub fn append(&self, bytes: &[u8]) -> Result<Range<u64>> {
        let length = bytes.len() as u64;
        let (start, used) = (self.length.fetch_add(length, Relaxed), self.space.used.fetch_add(length, Relaxed));
        let written = self.check_room(length, used + length).and_then(|()| self.file()?.write_all_at(bytes, start));
        written.map(|()| start..start + length).map_err(|error| self.space.failure(error))
    }

    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let read = self.file().and_then(|file| file.read_exact_at(&mut bytes, range.start));
        read.map(|()| bytes).map_err(|error| self.space.failure(error))
    }

    pub fn put(&self, batch: &RecordBatch) -> Result<Range<u64>> {
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(batch)?;
        self.append(&writer.into_inner()?)
    }

    pub fn get(&self, range: Range<u64>) -> Result<RecordBatch> {
        let batch = StreamReader::try_new(self.read(range)?.as_slice(), None)?.next();
        Ok(batch.ok_or_else(|| self.space.failure(ErrorKind::UnexpectedEof.into()))??)
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        self.space.used.fetch_sub(self.length(), Relaxed);
        if self.length() > MOST_BYTES_CLOSED_IN_PLACE {
            drop_elsewhere(self.file.take());
        }
    }
}
