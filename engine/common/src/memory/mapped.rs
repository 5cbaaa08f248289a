//! A spill file as a buffer, for what is read at random and too often for a system call each time.

#![allow(unsafe_code, reason = "a bridge to mapped files")]

use std::io;
use std::os::fd::AsRawFd;
use std::panic::AssertUnwindSafe;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use arrow::buffer::Buffer;
use tarn_storage::SpillFile;

use crate::{Result, SqlState};

struct Mapping {
    address: usize,
    /// It is no longer written to, and counts against the spill limit for as long as it is mapped.
    file: SpillFile,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that was mapped, and the last buffer that points into it is gone.
        unsafe { libc::munmap(ptr::without_provenance_mut(self.address), self.file.length() as usize) };
    }
}

/// All of `file`, which is not empty. The system drops its pages whenever it needs the memory.
pub fn mapped(file: SpillFile) -> Result<Buffer> {
    let failure = |error: io::Error| SqlState::IO_ERROR.error(format!("could not map a spill file: {error}"));
    let length = file.length() as usize;
    let descriptor = file.file().map_err(failure)?.as_raw_fd();
    // SAFETY: a new mapping, at an address of the system's choice, changes no memory that is in use.
    let address = unsafe { libc::mmap(ptr::null_mut(), length, libc::PROT_READ, libc::MAP_SHARED, descriptor, 0) };
    let start = NonNull::new(address.cast::<u8>()).filter(|_| address != libc::MAP_FAILED);
    let start = start.ok_or_else(|| failure(io::Error::last_os_error()))?;
    let owner = Arc::new(AssertUnwindSafe(Mapping { address: address.addr(), file }));
    // SAFETY: the file has no name and only this owner, so its bytes stay as they are until it is unmapped.
    Ok(unsafe { Buffer::from_custom_allocation(start, length, owner) })
}
