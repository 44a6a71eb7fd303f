//! One device, and the fences between its two streams.

use super::{Device, Event, Stream};
use crate::error::{Code, Error, Result};

const COMPUTED: Event = 0;
const UPLOADED: Event = 1;
pub const FIRST_FREE_EVENT: Event = 2;

/// Numbers the stretches of compute that read our memory. Zero is before any.
pub type Generation = u64;

pub struct Lane {
    pub device: Box<dyn Device>,
    pub fence_waits: u64,
    /// Whether uploads pass through P, as the device wants pinned memory and L2 is not.
    pub uses_ring: bool,
    /// The latest reader that has been announced, that has an event after it, and that the copy stream has waited for.
    announced: Generation,
    fenced: Generation,
    awaited: Generation,
}

impl Lane {
    pub fn new(device: Box<dyn Device>) -> Self {
        Self { uses_ring: device.wants_pinned(), device, fence_waits: 0, announced: 0, fenced: 0, awaited: 0 }
    }

    pub fn generation(&self) -> Generation {
        self.announced
    }

    /// The host is about to queue compute that reads our memory.
    pub fn announce_reader(&mut self) -> Generation {
        self.announced += 1;
        self.announced
    }

    /// The host has queued every reader that was announced.
    pub fn fence_readers(&mut self) -> Result<()> {
        if self.fenced < self.announced {
            self.device.record(Stream::Compute, COMPUTED)?;
            self.fenced = self.announced;
        }
        Ok(())
    }

    /// Copies queued from now on come after the reader `last`.
    pub fn copy_after(&mut self, last: Generation) -> Result<()> {
        if last > self.fenced {
            return Err(Error::new(
                Code::Device,
                format!("its fence is missing or stale: the latest is for generation {}", self.fenced),
            ));
        }
        if last > self.awaited {
            self.device.wait(Stream::Copy, COMPUTED)?;
            (self.awaited, self.fence_waits) = (self.fenced, self.fence_waits + 1);
        }
        Ok(())
    }

    /// Blocks until every copy so far has finished.
    pub fn finish_copies(&mut self) -> Result<()> {
        self.device.record(Stream::Copy, UPLOADED)?;
        self.finish_fenced_copies()
    }

    /// Blocks until the copies that compute was ordered after have finished.
    pub fn finish_fenced_copies(&mut self) -> Result<()> {
        self.fence_waits += 1;
        self.device.synchronize(UPLOADED)
    }

    /// Compute queued from now on comes after every copy so far.
    pub fn compute_after_copies(&mut self) -> Result<()> {
        self.device.record(Stream::Copy, UPLOADED)?;
        self.fence_waits += 1;
        self.device.wait(Stream::Compute, UPLOADED)
    }
}

/// Names where a device failed.
pub fn at(stage: &str, block: u32, bank: u32, generation: Generation) -> impl FnOnce(Error) -> Error {
    move |error| error.within(format_args!("stage {stage}, layer {block}, bank {bank}, generation {generation}, cause"))
}

#[cfg(all(test, not(feature = "loom")))]
mod tests {
    use super::*;
    use crate::tier::device::tests::Simulated;

    #[test]
    fn a_missing_or_stale_fence_refuses_the_overwrite() {
        let mut lane = Lane::new(Box::new(Simulated::new(0, &[])));
        for _ in 0..2 {
            let reader = lane.announce_reader();
            let error = lane.copy_after(reader).map_err(at("fence", 7, 1, reader)).unwrap_err();
            assert!(
                error
                    .to_string()
                    .contains(&format!("layer 7, bank 1, generation {reader}, cause: its fence is missing"))
            );
            lane.fence_readers().unwrap();
            lane.copy_after(reader).unwrap();
        }
    }
}
