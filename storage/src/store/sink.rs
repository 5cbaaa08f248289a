//! A new file, on this machine or in a bucket. Its calls block.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;

use object_store::{MultipartUpload, ObjectStoreExt};

use super::buckets::{Buckets, failure};
use super::place::{Object, Place};
use super::{Call, Faults, NewFile, Store};
use crate::network::{self, Task};
use crate::{Error, Result};

/// A store takes 10,000 parts, and some want them all of one size.
const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 4;

pub(crate) enum Sink {
    Local(NewFile),
    Object(Box<Upload>),
}

/// The object appears whole or not at all.
pub(crate) struct Upload {
    buckets: Arc<Buckets>,
    object: Object,
    faults: Faults,
    unsent: Vec<u8>,
    size: u64,
    /// From when there is more than one part, until it is complete.
    multipart: Option<Box<dyn MultipartUpload>>,
    under_way: VecDeque<Task<()>>,
    has_ended: bool,
}

impl Upload {
    fn wait_until(&mut self, still_under_way: usize) -> Result<()> {
        while self.under_way.len() > still_under_way {
            self.under_way.pop_front().map_or(Ok(()), network::wait)?;
        }
        Ok(())
    }

    fn send_part(&mut self) -> Result<()> {
        self.wait_until(PARTS_AT_ONCE - 1)?;
        let begin =
            || self.buckets.request("write", &self.object, async |store, path| store.put_multipart(&path).await);
        let multipart = self.multipart.take().map_or_else(|| network::wait(begin()), Ok)?;
        let part = self.multipart.insert(multipart).put_part(std::mem::take(&mut self.unsent).into());
        let object = self.object.clone();
        self.under_way
            .push_back(network::spawn(async move { part.await.map_err(|error| failure("write", &object, &error)) }));
        Ok(())
    }

    /// Starts the last request.
    fn end(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_ended, true) {
            return Ok(());
        }
        if self.multipart.is_some() && !self.unsent.is_empty() {
            self.send_part()?;
        }
        self.wait_until(0)?;
        let (multipart, unsent) = (self.multipart.take(), std::mem::take(&mut self.unsent));
        self.under_way.push_back(self.buckets.request("write", &self.object, async move |store, path| {
            let Some(mut multipart) = multipart else { return store.put(&path, unsent.into()).await.map(drop) };
            let completed = multipart.complete().await.map(drop);
            completed.is_err().then(|| abandon(multipart));
            completed
        }));
        Ok(())
    }
}

/// A store keeps, and charges for, the parts of an upload that never ends.
fn abandon(mut multipart: Box<dyn MultipartUpload>) {
    network::tidy(async move { _ = multipart.abort().await });
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.under_way.clear();
        self.multipart.take().into_iter().for_each(abandon);
    }
}

impl Sink {
    /// No more is written. A bucket's file starts on its way.
    pub(crate) fn end(&mut self) -> Result<()> {
        if let Self::Object(upload) = self { upload.end() } else { Ok(()) }
    }

    /// Makes the contents durable, and gives their size. A local name needs [`Store::sync_folder`] too.
    pub(crate) fn sync(&mut self) -> Result<u64> {
        let upload = match self {
            Self::Local(file) => return file.sync(),
            Self::Object(upload) => upload,
        };
        let ended = upload.faults.clone().run(Call::Write, || Ok(upload.end().and_then(|()| upload.wait_until(0))));
        ended.map_err(|error| Error::io("write", &upload.object, error))?.map(|()| upload.size)
    }
}

impl Write for Sink {
    /// A store's failure is an [`Error`] inside the one that this gives.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let upload = match self {
            Self::Local(file) => return file.write(bytes),
            Self::Object(upload) => upload,
        };
        if upload.unsent.len() == PART_BYTES {
            upload.send_part().map_err(io::Error::other)?;
        }
        let taken = &bytes[..bytes.len().min(PART_BYTES - upload.unsent.len())];
        upload.unsent.extend_from_slice(taken);
        upload.size += taken.len() as u64;
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Store {
    pub(crate) fn create(&self, location: &str) -> Result<Sink> {
        Ok(match self.place(location)? {
            Place::Local(path) => Sink::Local(NewFile::create(&path, &self.faults)?),
            Place::Object(object) => {
                let (unsent, size, multipart, under_way, has_ended) = Default::default();
                let (buckets, faults) = (self.buckets.clone(), self.faults.clone());
                Sink::Object(Upload { buckets, object, faults, unsent, size, multipart, under_way, has_ended }.into())
            }
        })
    }
}
