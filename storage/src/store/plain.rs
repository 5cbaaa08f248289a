//! Files that are in no table, read or written from start to end. These calls block.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};

use bytes::{Buf, Bytes};

use super::{Place, Sink, Store, Stored};
use crate::network::{self, Task};
use crate::{Error, Export, Result};

/// The first request is small, because its reader may want only a sample.
const FIRST_REQUEST_BYTES: u64 = 2 << 20;
const REQUEST_BYTES: u64 = 4 << 20;
const REQUESTS_AHEAD: usize = 4;

struct ObjectReader {
    store: Store,
    file: Stored,
    requested: u64,
    under_way: VecDeque<Task<Bytes>>,
    unread: Bytes,
}

impl ObjectReader {
    fn request_more(&mut self) {
        let (ahead, length) =
            if self.requested == 0 { (1, FIRST_REQUEST_BYTES) } else { (REQUESTS_AHEAD, REQUEST_BYTES) };
        while self.under_way.len() < ahead && self.requested < self.file.size {
            let range = self.requested..self.file.size.min(self.requested + length);
            self.requested = range.end;
            let (store, location) = (self.store.clone(), self.file.location.clone());
            self.under_way
                .push_back(network::spawn(async move { Ok(store.read_ranges(&location, &[range]).await?.remove(0)) }));
        }
    }

    /// Parts of two versions must not pass for one file.
    fn check_unchanged(&self) -> io::Result<()> {
        let (store, location) = (self.store.clone(), self.file.location.clone());
        let now = network::wait(async move { store.describe(&location).await }).map_err(io::Error::other)?;
        match (now.size, now.stamp) == (self.file.size, self.file.stamp) {
            true => Ok(()),
            false => Err(io::Error::other("it changed while it was being read")),
        }
    }
}

impl Read for ObjectReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            self.request_more();
            let Some(next) = self.under_way.pop_front() else { return Ok(0) };
            self.unread = network::wait(next).map_err(io::Error::other)?;
            if self.under_way.is_empty() && self.requested == self.file.size {
                self.check_unchanged()?;
            }
        }
        (&mut self.unread).reader().read(buffer)
    }
}

/// It appears whole or not at all, and replaces any file of its name.
pub struct PlainFile(Draft);

enum Draft {
    Local(Export),
    Object(Sink),
}

impl PlainFile {
    /// Only a local file keeps its `note`.
    pub fn finish(self, note: Option<&str>) -> io::Result<()> {
        match self.0 {
            Draft::Local(export) => export.finish(note),
            Draft::Object(mut sink) => sink.sync().map(drop).map_err(io::Error::other),
        }
    }
}

impl Write for PlainFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.0 {
            Draft::Local(export) => export.file().write(bytes),
            Draft::Object(sink) => sink.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Store {
    pub fn open_plain(&self, file: &Stored) -> Result<Box<dyn Read + Send>> {
        Ok(match self.place_to_read(&file.location)? {
            Place::Local(path) => {
                Box::new(File::open(&path).map_err(|error| Error::io("read", path.display(), error))?)
            }
            Place::Object(_) => Box::new(ObjectReader {
                store: self.clone(),
                file: file.clone(),
                requested: 0,
                under_way: VecDeque::new(),
                unread: Bytes::new(),
            }),
        })
    }

    pub fn create_plain(&self, location: &str) -> Result<PlainFile> {
        Ok(PlainFile(match self.place(location)? {
            Place::Local(path) => {
                Draft::Local(Export::begin(&path).map_err(|error| Error::io("write", path.display(), error))?)
            }
            Place::Object(_) => Draft::Object(self.create(location)?),
        }))
    }
}
