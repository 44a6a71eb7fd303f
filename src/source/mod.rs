//! Where experts' bytes come from.

mod change_detector;
#[cfg(test)]
#[cfg_attr(feature = "loom", allow(dead_code))]
pub mod fake;
mod file;
mod model_files;
mod read_rate;
pub mod scratch;

use std::io;

pub use file::open_file;
pub use model_files::Source;
pub use read_rate::measure_reads;

use crate::cache::layout::SECTOR;
use crate::error::{Code, Error, Result};
use crate::os::Stamp;

/// One file of a model. Every read is sector-aligned in offset, length and address, and may come back short.
pub trait Storage: Send + Sync {
    fn name(&self) -> &str;
    fn is_direct(&self) -> bool;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn stamp(&self) -> io::Result<Stamp>;
}

/// Enough that a layer's misses reach the disk together.
pub const READERS: usize = 12;

/// Tries in a row that may bring nothing before a read fails.
const ATTEMPTS: u32 = 3;
const INTERRUPTIONS: u32 = 1000;

/// Reads until the first `needed` bytes of `buffer` are there. The rest may lie beyond the end of the file.
pub fn read_fully(storage: &dyn Storage, buffer: &mut [u8], offset: u64, needed: usize) -> Result<()> {
    // Some platforms do not enforce alignment, and a mistake must not hide there.
    assert!([buffer.as_ptr().addr(), buffer.len(), offset as usize].iter().all(|n| n.is_multiple_of(SECTOR)));
    let (mut done, mut failures, mut interruptions) = (0, 0, 0);
    loop {
        let at = offset + done as u64;
        let cause = match storage.read_at(&mut buffer[done..], at) {
            Ok(count) if done + count >= needed => return Ok(()),
            Ok(count) if count >= SECTOR => {
                (done, failures) = (done + count / SECTOR * SECTOR, 0);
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

fn stamp_of(storage: &dyn Storage) -> Result<Stamp> {
    storage.stamp().map_err(|error| Error::new(Code::Io, format!("cannot examine {}: {error}", storage.name())))
}
