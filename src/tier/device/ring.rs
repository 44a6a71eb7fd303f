//! P: the ring of pinned buffers in RAM that downloads, and uploads that need pinned memory, pass through.

use memmap2::{MmapMut, MmapOptions};

use super::fences::{FIRST_FREE_EVENT, FencedDevice};
use super::interface::{Event, Span, Stream};
use crate::MIB;
use crate::error::{Code, Error, Result};
use crate::os::SECTOR;

#[derive(Clone, Copy)]
enum Use {
    Idle,
    /// A copy on this device may be using the buffer, and no event follows it yet.
    Unfenced(usize),
    Fenced(usize),
}

pub(super) struct Ring {
    memory: MmapMut,
    buffer_bytes: usize,
    uses: Vec<Use>,
    next: usize,
}

impl Ring {
    pub(super) fn new(buffers: u32, buffer_bytes: usize) -> Result<Self> {
        let buffer_bytes = buffer_bytes.next_multiple_of(SECTOR);
        let bytes = buffer_bytes * buffers as usize;
        let refused =
            |error| Error::new(Code::OutOfMemory, format!("cannot allocate {} MiB for P: {error}", bytes as u64 / MIB));
        let mut memory = MmapOptions::new().len(bytes).map_anon().map_err(refused)?;
        memory.fill(0);
        Ok(Self { memory, buffer_bytes, uses: vec![Use::Idle; buffers as usize], next: 0 })
    }

    /// For devices to pin. They must be dropped before the ring.
    pub(super) fn memory(&mut self) -> Span {
        Span::new(self.memory.as_mut_ptr(), self.memory.len())
    }

    pub(super) fn buffers(&self) -> usize {
        self.uses.len()
    }

    /// The buffer whose turn it is. `settled` must be called before it is used.
    pub(super) fn advance(&mut self) -> usize {
        let buffer = self.next;
        self.next = (buffer + 1) % self.uses.len();
        buffer
    }

    /// A buffer's bytes, once the last copy to or from it has finished.
    pub(super) fn settled(&mut self, buffer: usize, devices: &mut [FencedDevice]) -> Result<&mut [u8]> {
        self.fence(buffer, devices)?;
        if let Use::Fenced(device) = self.uses[buffer] {
            devices[device].fence_waits += 1;
            devices[device].inner.synchronize(FIRST_FREE_EVENT + buffer as Event)?;
            self.uses[buffer] = Use::Idle;
        }
        Ok(&mut self.memory[buffer * self.buffer_bytes..][..self.buffer_bytes])
    }

    /// Part of a settled buffer, for a copy on `device`.
    pub(super) fn lend(&mut self, buffer: usize, device: usize, offset: usize, bytes: usize) -> Span {
        assert!(offset + bytes <= self.buffer_bytes && !matches!(self.uses[buffer], Use::Fenced(_)));
        self.uses[buffer] = Use::Unfenced(device);
        Span::new(self.memory.as_mut_ptr().wrapping_add(buffer * self.buffer_bytes + offset), bytes)
    }

    /// Puts an event after the copies that the buffer was lent to.
    pub(super) fn fence(&mut self, buffer: usize, devices: &mut [FencedDevice]) -> Result<()> {
        if let Use::Unfenced(device) = self.uses[buffer] {
            devices[device].inner.record(Stream::Copy, FIRST_FREE_EVENT + buffer as Event)?;
            self.uses[buffer] = Use::Fenced(device);
        }
        Ok(())
    }
}
