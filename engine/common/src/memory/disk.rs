//! Makes DataFusion's operators spill to our unnamed files, which count against one limit and vanish in a crash.

use std::io::{self, Write};
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::error::Result;
use datafusion::execution::{SpillFile, SpillWriter, TaskContext, TempFileFactory};
use futures::{Stream, StreamExt, stream};
use tarn_storage::SpillSpace;

use crate::Error;

const PIECE_BYTES: usize = 128 << 10;

pub fn spill_space(task: &TaskContext) -> Arc<SpillSpace> {
    task.session_config().get_extension().unwrap_or_default()
}

pub struct NamelessFiles(pub Arc<SpillSpace>);

#[derive(Clone)]
struct File(Arc<tarn_storage::SpillFile>);

impl TempFileFactory for NamelessFiles {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(File(self.0.create().map_err(Error::from)?.into())))
    }
}

impl SpillFile for File {
    fn size(&self) -> Option<u64> {
        Some(self.0.length())
    }

    /// It may be read while it is still being written.
    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let pieces = stream::try_unfold((self.0.clone(), 0), |(file, start)| async move {
            tokio::task::coop::consume_budget().await;
            let end = file.length().min(start + PIECE_BYTES as u64);
            let piece = file.read(start..end).map_err(Error::from)?;
            Ok((start < end).then(|| (piece.into(), (file, end))))
        });
        Ok(pieces.boxed())
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.append(bytes).map(|_| bytes.len()).map_err(|error| io::Error::other(Error::from(error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for File {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
