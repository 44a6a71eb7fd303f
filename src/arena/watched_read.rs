//! A read that can be taken from a thread whose disk has hung.
//!
//! A read cannot be called off, and may write to its buffer at any later time. So one that has another copy to fall back
//! on goes to the thread's own buffer, and is copied to the slot only while the thread still has the right to it.

use std::time::Instant;

use parking_lot::Mutex;

use super::disks::{Attempt, Tried};
use crate::error::{Code, Error, Result};
use crate::os::{ReadBuffer, SECTOR};
use crate::source::{Landing, Storage, read_fully};
use crate::tier::ram::SlotRead;

/// Large enough for a disk's full speed, and small enough to stay in the CPU's cache until it is copied.
const STAGE_BYTES: usize = 1 << 20;

pub(super) struct WatchedRead {
    pub read: SlotRead,
    pub attempt: Attempt,
    /// With this attempt's copy.
    pub tried: Tried,
    pub began: Instant,
}

impl WatchedRead {
    fn is_overdue(&self) -> bool {
        self.began.elapsed() > self.attempt.patience
    }
}

/// Where one thread leaves its read while it waits for a disk. No I/O is done under the lock.
#[derive(Default)]
pub(super) struct Desk(Mutex<Option<WatchedRead>>);

impl Desk {
    pub(super) fn leave(&self, watched: WatchedRead) {
        *self.0.lock() = Some(watched);
    }

    /// `None` if another thread has taken it over.
    pub(super) fn take_back(&self) -> Option<SlotRead> {
        self.0.lock().take().map(|watched| watched.read)
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.0.lock().as_ref().is_some_and(WatchedRead::is_overdue)
    }

    /// `note` runs before the desk's own thread can find that the read has gone.
    pub(super) fn take_overdue<T>(&self, note: impl FnOnce(&Attempt) -> T) -> Option<(WatchedRead, T)> {
        let mut desk = self.0.lock();
        let watched = desk.take_if(|watched| watched.is_overdue())?;
        let noted = note(&watched.attempt);
        Some((watched, noted))
    }

    fn with_buffer<T>(&self, work: impl FnOnce(&mut [u8]) -> T) -> Result<T> {
        match &mut *self.0.lock() {
            Some(watched) => Ok(work(watched.read.buffer())),
            None => Err(Error::new(Code::Stalled, "the read was given up")),
        }
    }
}

/// The memory of `count` stages.
pub(super) fn stage_buffers(count: usize) -> Result<Vec<ReadBuffer>> {
    let failed = |error| Error::new(Code::OutOfMemory, format!("cannot map the SSD tier's read buffers: {error}"));
    ReadBuffer::several(count, STAGE_BYTES).map_err(failed)
}

/// Brings bytes to the read on a desk.
pub(super) struct Stage<'a> {
    pub desk: &'a Desk,
    /// From `stage_buffers`.
    pub memory: &'a mut ReadBuffer,
}

impl Landing for Stage<'_> {
    fn fill(&mut self, storage: &dyn Storage, offset: u64, needed: usize) -> Result<()> {
        let staged = self.memory.bytes();
        for start in (0..needed).step_by(STAGE_BYTES) {
            let bytes = STAGE_BYTES.min(needed - start);
            read_fully(storage, &mut staged[..bytes.next_multiple_of(SECTOR)], offset + start as u64, bytes)?;
            self.desk.with_buffer(|buffer| buffer[start..][..bytes].copy_from_slice(&staged[..bytes]))?;
        }
        Ok(())
    }

    fn inspect<T>(&mut self, look: impl FnOnce(&[u8]) -> T) -> Result<T> {
        self.desk.with_buffer(|buffer| look(buffer))
    }

    fn is_withdrawn(&self) -> bool {
        self.desk.0.lock().is_none()
    }
}
