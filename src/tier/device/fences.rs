//! One device, and the fences between its two streams.

use super::interface::{Device, Event, Stream};
use crate::error::{Code, Error, Result};

const COMPUTED: Event = 0;
const UPLOADED: Event = 1;
pub(super) const FIRST_FREE_EVENT: Event = 2;

/// Numbers the stretches of compute that read our memory. Zero is before any.
pub(super) type Generation = u64;

pub(super) struct FencedDevice {
    pub inner: Box<dyn Device>,
    pub fence_waits: u64,
    /// The latest reader that has been announced, that has an event after it, and that the copy stream has waited for.
    announced: Generation,
    fenced: Generation,
    awaited: Generation,
}

impl FencedDevice {
    pub(super) fn new(device: Box<dyn Device>) -> Self {
        Self { inner: device, fence_waits: 0, announced: 0, fenced: 0, awaited: 0 }
    }

    pub(super) fn generation(&self) -> Generation {
        self.announced
    }

    /// The host is about to queue compute that reads our memory.
    pub(super) fn announce_reader(&mut self) -> Generation {
        self.announced += 1;
        self.announced
    }

    /// The host has queued every reader that was announced.
    pub(super) fn fence_readers(&mut self) -> Result<()> {
        if self.fenced < self.announced {
            self.inner.record(Stream::Compute, COMPUTED)?;
            self.fenced = self.announced;
        }
        Ok(())
    }

    /// Copies queued from now on come after the reader `last`.
    pub(super) fn copy_after(&mut self, last: Generation) -> Result<()> {
        if last > self.fenced {
            return Err(Error::new(
                Code::Device,
                format!("its fence is missing or stale: the latest is for generation {}", self.fenced),
            ));
        }
        if last > self.awaited {
            self.inner.wait(Stream::Copy, COMPUTED)?;
            self.awaited = self.fenced;
            self.fence_waits += 1;
        }
        Ok(())
    }

    /// Blocks until every copy so far has finished.
    pub(super) fn finish_copies(&mut self) -> Result<()> {
        self.inner.record(Stream::Copy, UPLOADED)?;
        self.finish_fenced_copies()
    }

    /// Blocks until the copies that compute was ordered after have finished.
    pub(super) fn finish_fenced_copies(&mut self) -> Result<()> {
        self.fence_waits += 1;
        self.inner.synchronize(UPLOADED)
    }

    /// Compute queued from now on comes after every copy so far.
    pub(super) fn compute_after_copies(&mut self) -> Result<()> {
        self.inner.record(Stream::Copy, UPLOADED)?;
        self.fence_waits += 1;
        self.inner.wait(Stream::Compute, UPLOADED)
    }
}

/// Where a device was working, for naming its failures.
#[derive(Clone, Copy)]
pub(super) struct FailurePlace {
    pub block: u32,
    pub bank: u32,
    pub generation: Generation,
}

impl FailurePlace {
    pub(super) fn in_stage(self, stage: &'static str) -> impl FnOnce(Error) -> Error {
        let Self { block, bank, generation } = self;
        move |error| {
            error.within(format_args!("stage {stage}, layer {block}, bank {bank}, generation {generation}, cause"))
        }
    }
}
