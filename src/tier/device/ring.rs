//! P: the ring of pinned host buffers that downloads, and uploads that need pinned memory, pass through.

use memmap2::{MmapMut, MmapOptions};

use super::fences::{FIRST_FREE_EVENT, Lane};
use super::{Event, Span, Stream};
use crate::MIB;
use crate::cache::layout::SECTOR;
use crate::error::{Code, Error, Result};

#[derive(Clone, Copy)]
enum Use {
    Idle,
    /// A copy on this lane may be using the buffer, and no event follows it yet.
    Unfenced(usize),
    Fenced(usize),
}

pub struct Ring {
    memory: MmapMut,
    buffer_bytes: usize,
    uses: Vec<Use>,
    next: usize,
}

impl Ring {
    /// The lanes must be dropped before the ring.
    pub fn new(buffers: u32, buffer_bytes: usize, lanes: &mut [Lane]) -> Result<Self> {
        let buffer_bytes = buffer_bytes.next_multiple_of(SECTOR);
        let bytes = buffer_bytes * buffers as usize;
        let refused =
            |error| Error::new(Code::OutOfMemory, format!("cannot allocate {} MiB for P: {error}", bytes as u64 / MIB));
        let mut memory = MmapOptions::new().len(bytes).map_anon().map_err(refused)?;
        memory.fill(0);
        lanes.iter_mut().try_for_each(|lane| lane.device.pin(Span::new(memory.as_mut_ptr(), bytes)))?;
        Ok(Self { memory, buffer_bytes, uses: vec![Use::Idle; buffers as usize], next: 0 })
    }

    pub fn buffers(&self) -> usize {
        self.uses.len()
    }

    /// The buffer whose turn it is. `settled` must be called before it is used.
    pub fn advance(&mut self) -> usize {
        let buffer = self.next;
        self.next = (buffer + 1) % self.uses.len();
        buffer
    }

    /// A buffer's bytes, once the last copy to or from it has finished.
    pub fn settled(&mut self, buffer: usize, lanes: &mut [Lane]) -> Result<&mut [u8]> {
        self.fence(buffer, lanes)?;
        if let Use::Fenced(lane) = self.uses[buffer] {
            lanes[lane].fence_waits += 1;
            lanes[lane].device.synchronize(FIRST_FREE_EVENT + buffer as Event)?;
            self.uses[buffer] = Use::Idle;
        }
        Ok(&mut self.memory[buffer * self.buffer_bytes..][..self.buffer_bytes])
    }

    /// Part of a settled buffer, for a copy on `lane`.
    pub fn lend(&mut self, buffer: usize, lane: usize, offset: usize, bytes: usize) -> Span {
        assert!(offset + bytes <= self.buffer_bytes && !matches!(self.uses[buffer], Use::Fenced(_)));
        self.uses[buffer] = Use::Unfenced(lane);
        Span::new(self.memory.as_mut_ptr().wrapping_add(buffer * self.buffer_bytes + offset), bytes)
    }

    /// Puts an event after the copies that the buffer was lent to.
    pub fn fence(&mut self, buffer: usize, lanes: &mut [Lane]) -> Result<()> {
        if let Use::Unfenced(lane) = self.uses[buffer] {
            lanes[lane].device.record(Stream::Copy, FIRST_FREE_EVENT + buffer as Event)?;
            self.uses[buffer] = Use::Fenced(lane);
        }
        Ok(())
    }
}
