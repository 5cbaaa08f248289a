//! Advisory locks on files and folders. They work across processes, and end with the process.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use crate::error::blocking;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Shared,
    Exclusive,
}

/// Held until dropped.
#[derive(Debug)]
pub(crate) struct Lock {
    _file: File,
}

impl Lock {
    /// `None` if someone else has a lock that excludes this one.
    pub(crate) fn try_take(path: &Path, access: Access) -> io::Result<Option<Self>> {
        let file = File::open(path)?;
        match if access == Access::Shared { file.try_lock_shared() } else { file.try_lock() } {
            Ok(()) => Ok(Some(Self { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub(crate) async fn take(path: &Path, access: Access) -> Result<Self> {
        let fail = |path: &Path, error| Error::io("read", path.display(), error);
        if let Some(lock) = Self::try_take(path, access).map_err(|error| fail(path, error))? {
            return Ok(lock);
        }
        let path = path.to_owned();
        blocking(move || {
            let file = File::open(&path).map_err(|error| fail(&path, error))?;
            let locked = if access == Access::Shared { file.lock_shared() } else { file.lock() };
            locked.map(|()| Self { _file: file }).map_err(|error| fail(&path, error))
        })
        .await
    }
}
