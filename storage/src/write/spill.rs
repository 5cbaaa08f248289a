//! Batches parked on disk. The file has no name, so it goes away even if the process is killed.

use std::fs::File;
use std::io::{Cursor, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;

use crate::store::create_directory;
use crate::{Error, Result};

pub(super) struct SpillFile {
    file: Mutex<File>,
    folder: PathBuf,
}

impl SpillFile {
    /// `folder` is the table's or the warehouse's, because the system's temporary one is often memory.
    pub(super) fn create(folder: &Path) -> Result<Self> {
        create_directory(folder)?;
        let file = tempfile::tempfile_in(folder).map_err(|error| Error::io("spill to", folder.display(), error))?;
        Ok(Self { file: Mutex::new(file), folder: folder.to_owned() })
    }

    pub(super) fn put(&self, batch: &RecordBatch) -> Result<Range<u64>> {
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(batch)?;
        let bytes = writer.into_inner()?;
        let mut file = self.file.lock();
        let start = file.seek(SeekFrom::End(0)).and_then(|start| file.write_all(&bytes).map(|()| start));
        let start = start.map_err(|error| Error::io("spill to", self.folder.display(), error))?;
        Ok(start..start + bytes.len() as u64)
    }

    pub(super) fn get(&self, range: Range<u64>) -> Result<RecordBatch> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let fail = |error| Error::io("read spilled rows in", self.folder.display(), error);
        {
            let mut file = self.file.lock();
            file.seek(SeekFrom::Start(range.start)).and_then(|_| file.read_exact(&mut bytes)).map_err(fail)?;
        }
        let batch = StreamReader::try_new(Cursor::new(bytes), None)?.next();
        Ok(batch.ok_or_else(|| fail(std::io::ErrorKind::UnexpectedEof.into()))??)
    }
}
