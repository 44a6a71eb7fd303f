//! One file, real or fake, and reads of it that outlast passing faults.

use std::io;

use crate::error::{Code, Error, Result};
use crate::os::{DiskId, SECTOR, Stamp};

/// One file of a model. Every read is sector-aligned in offset, length and address, and may come back short.
pub(crate) trait Storage: Send + Sync {
    fn name(&self) -> &str;
    fn is_direct(&self) -> bool;
    /// `None` if the system cannot tell.
    fn disk(&self) -> Option<DiskId>;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn stamp(&self) -> io::Result<Stamp>;
    fn close_idle_handles(&self) {}
}

/// Enough that a layer's misses reach the disk together.
pub(crate) const READERS: usize = 12;

/// Tries in a row that may bring nothing before a read fails.
pub(super) const ATTEMPTS: u32 = 3;
const INTERRUPTIONS: u32 = 1000;

/// Reads until the first `needed` bytes of `buffer` are there. The rest may lie beyond the end of the file.
pub(crate) fn read_fully(storage: &dyn Storage, buffer: &mut [u8], offset: u64, needed: usize) -> Result<()> {
    // Some platforms do not enforce alignment, and a mistake must not hide there.
    assert!([buffer.as_ptr().addr(), buffer.len(), offset as usize].iter().all(|n| n.is_multiple_of(SECTOR)));
    let mut done = 0;
    let mut failures = 0;
    let mut interruptions = 0;
    loop {
        let at = offset + done as u64;
        let cause = match storage.read_at(&mut buffer[done..], at) {
            Ok(count) if done + count >= needed => return Ok(()),
            Ok(count) if count >= SECTOR => {
                done += count / SECTOR * SECTOR;
                failures = 0;
                continue;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted && interruptions < INTERRUPTIONS => {
                interruptions += 1;
                continue;
            }
            Ok(_) => "short read: the file ends early; was it truncated?".to_owned(),
            Err(error) => error.to_string(),
        };
        failures += 1;
        if failures == ATTEMPTS {
            return Err(Error::new(Code::Io, format!("cannot read {} at byte {at}: {cause}", storage.name())));
        }
    }
}

pub(super) fn stamp_of(storage: &dyn Storage) -> Result<Stamp> {
    storage.stamp().map_err(|error| Error::new(Code::Io, format!("cannot examine {}: {error}", storage.name())))
}
