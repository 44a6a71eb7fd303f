//! The device arena: which experts are in device memory, and when that memory may be overwritten. See docs/device.md.

#[allow(unsafe_code)]
pub mod cuda;
mod fences;
mod ring;
mod roller;
#[cfg(all(test, not(feature = "loom")))]
#[allow(unsafe_code)]
mod tests;
mod tier;

pub use crate::sizing::device::{Plan, Request, Schema};
pub use roller::{RolledLayer, Roller};
pub use tier::{Options, Tier};

use crate::error::Result;

/// Work on one stream runs in order. Nothing orders two streams but events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Ours, for uploads and downloads. On some devices it is the compute stream too.
    Copy,
    /// The host's, where it multiplies.
    Compute,
}

/// Events are numbered from zero, and made when first used.
pub type Event = u32;

/// A position in one of the host's device buffers.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub bank: u32,
    pub offset: usize,
}

/// Host memory that a copy may use until its fence has passed.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    address: usize,
    pub bytes: usize,
}

impl Span {
    pub fn new(start: *const u8, bytes: usize) -> Self {
        Self { address: start.expose_provenance(), bytes }
    }

    pub fn start(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }
}

/// Only `synchronize` need block. A device finishes its copies before it is dropped.
pub trait Device: Send {
    /// Whether uploads must come from pinned memory to be fast.
    fn wants_pinned(&self) -> bool;
    /// Makes copies to and from this memory fast, for as long as the device lives.
    fn pin(&mut self, memory: Span) -> Result<()>;
    fn upload(&mut self, from: Span, to: Place) -> Result<()>;
    fn download(&mut self, from: Place, to: Span) -> Result<()>;
    /// The event now stands for all the work queued on the stream so far.
    fn record(&mut self, stream: Stream, event: Event) -> Result<()>;
    /// Work queued on the stream from now on waits for what the event stands for now.
    fn wait(&mut self, stream: Stream, event: Event) -> Result<()>;
    fn synchronize(&mut self, event: Event) -> Result<()>;
}
