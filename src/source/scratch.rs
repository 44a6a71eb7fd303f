//! Aligned scratch memory, for reads that do not go into a slot.

use super::storage::{Storage, read_fully};
use crate::error::Result;
use crate::os::SECTOR;

#[derive(Default)]
pub(crate) struct Scratch(Vec<u8>);

impl Scratch {
    /// Reads any range of a file.
    pub(crate) fn read(&mut self, storage: &dyn Storage, offset: u64, bytes: usize) -> Result<&[u8]> {
        let head = (offset % SECTOR as u64) as usize;
        let span = (head + bytes).next_multiple_of(SECTOR);
        self.0.resize(span + SECTOR, 0);
        let address = self.0.as_ptr().addr();
        let buffer = &mut self.0[address.next_multiple_of(SECTOR) - address..][..span];
        read_fully(storage, buffer, offset - head as u64, head + bytes)?;
        Ok(&buffer[head..head + bytes])
    }
}
