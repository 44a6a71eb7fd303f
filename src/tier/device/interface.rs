//! What the tier asks of a device: copies, and events that order them.

use std::sync::Arc;

use crate::error::Result;
use crate::tier::ram::Pinner;

/// Work on one stream runs in order. Nothing orders two streams but events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stream {
    /// Ours, for uploads and downloads. On some devices it is the compute stream too.
    Copy,
    /// The host's, where it multiplies.
    Compute,
}

/// Events are numbered from zero, and made when first used.
pub(crate) type Event = u32;

/// A position in one of the host's device buffers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BankOffset {
    pub bank: u32,
    pub offset: usize,
}

/// RAM that a copy may use until its fence has passed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    address: usize,
    pub bytes: usize,
}

impl Span {
    pub(crate) fn new(start: *const u8, bytes: usize) -> Self {
        Self { address: start.expose_provenance(), bytes }
    }

    pub(crate) fn start(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }
}

/// Only `synchronize` need block. A device finishes its copies before it is dropped.
pub(crate) trait Device: Send {
    /// Whether uploads must come from pinned memory to be fast.
    fn wants_pinned(&self) -> bool;
    /// Makes copies to and from this memory fast, for as long as the device lives.
    fn pin(&mut self, memory: Span) -> Result<()>;
    /// For memory that must be unpinned sooner, as L2's must.
    fn pinner(&self) -> Option<Arc<dyn Pinner>> {
        None
    }
    fn upload(&mut self, from: Span, to: BankOffset) -> Result<()>;
    fn download(&mut self, from: BankOffset, to: Span) -> Result<()>;
    /// The event now stands for all the work queued on the stream so far.
    fn record(&mut self, stream: Stream, event: Event) -> Result<()>;
    /// Work queued on the stream from now on waits for what the event stands for now.
    fn wait(&mut self, stream: Stream, event: Event) -> Result<()>;
    fn synchronize(&mut self, event: Event) -> Result<()>;
}
