//! Filling slots: from the tiers below as the schedule asks, or with an expert that comes down from above.

use std::sync::Arc;
use std::time::Instant;

use super::memory::Memory;
use super::monitor::{Locked, Monitor};
use super::pages;
use super::schedule::ReadJob;
use crate::cache::Key;
use crate::cache::layout::Layout;
use crate::error::Result;

fn buffer_of<'a>(job: &'a mut ReadJob, memory: &'a Memory, layout: &Layout) -> &'a mut [u8] {
    let extent = &layout.layer_of(job.key()).extents[job.extent()];
    // SAFETY: the job is the only one for this extent, which no one reads until the job has been handed back.
    unsafe { &mut *memory.span(job.slot(), extent.range_in_slot()) }
}

fn signs_of_life_in(filled: &mut [u8]) -> u32 {
    // SAFETY: the borrow keeps every other thread out.
    unsafe { pages::signs_of_life(filled) }
}

/// One thread's end of the read queue.
pub(crate) struct Reader(pub(super) Arc<Monitor>);

/// One extent of an expert to be read. Any thread may fill it, and hand it back.
pub(crate) struct SlotRead {
    job: ReadJob,
    monitor: Arc<Monitor>,
}

impl SlotRead {
    pub(crate) fn key(&self) -> Key {
        self.job.key()
    }

    pub(crate) fn extent(&self) -> usize {
        self.job.extent()
    }

    /// The extent's part of its slot.
    pub(crate) fn buffer(&mut self) -> &mut [u8] {
        buffer_of(&mut self.job, &self.monitor.memory, &self.monitor.layout)
    }
}

impl Reader {
    /// Hands back the last read, if there was one, and waits for another. `None` once the tier is closed.
    pub(crate) fn next(&self, done: Option<(SlotRead, Result<()>)>) -> Result<Option<SlotRead>> {
        let done = done.map(|(mut read, outcome)| {
            let signs_of_life = outcome.map(|()| signs_of_life_in(read.buffer()));
            (read, signs_of_life)
        });
        let mut state = self.0.lock()?;
        if let Some((read, outcome)) = done {
            assert!(Arc::ptr_eq(&read.monitor, &self.0), "a read goes back to its own tier");
            state.read_pace.end();
            state.last_read_ended = Instant::now();
            match outcome {
                Ok(signs_of_life) => state.schedule.end_read(read.job, signs_of_life),
                Err(error) => state.schedule.fail_read(read.job, error),
            }
        }
        let Some(job) = wait_for_job(&mut state)? else { return Ok(None) };
        drop(state);
        let mut read = SlotRead { job, monitor: self.0.clone() };
        pages::take_for_filling(read.buffer());
        Ok(Some(read))
    }

    /// Serves reads until the tier is closed. `read` fills a buffer with one extent of an expert.
    #[cfg(all(test, feature = "loom"))]
    pub(crate) fn run(&self, mut read: impl FnMut(Key, usize, &mut [u8]) -> Result<()>) -> Result<()> {
        let mut done = None;
        while let Some(mut next) = self.next(done)? {
            let outcome = read(next.key(), next.extent(), next.buffer());
            done = Some((next, outcome));
        }
        Ok(())
    }
}

/// `None` once the tier is closed.
fn wait_for_job(state: &mut Locked) -> Result<Option<ReadJob>> {
    while !state.is_closed {
        if let Some(job) = state.schedule.start_read() {
            state.read_pace.begin();
            state.slots[job.slot() as usize].read_started = Instant::now();
            return Ok(Some(job));
        }
        state.wait_for_queued_read()?;
    }
    Ok(None)
}

/// It takes the place of a read, so the expert still gets only one slot.
pub(super) fn install(monitor: &Monitor, key: Key, mut parts: &[u8]) -> Result<()> {
    let layout = &monitor.layout;
    let expert = layout.keys.expert(key);
    let lease = monitor.lock()?.schedule.lease(key);
    let Some(lease) = lease else { return Ok(()) };
    for (index, extent) in layout.layer_of(key).extents.iter().enumerate() {
        let bytes = parts.split_off(..extent.source.bytes as usize).expect("the parts are all there");
        let job = monitor.lock()?.schedule.begin_read(lease, index);
        let Some(mut job) = job else { continue };
        let buffer = buffer_of(&mut job, &monitor.memory, layout);
        pages::take_for_filling(buffer);
        buffer[extent.head(expert)..][..bytes.len()].copy_from_slice(bytes);
        let signs_of_life = signs_of_life_in(buffer);
        monitor.lock()?.schedule.end_install(job, signs_of_life);
    }
    monitor.lock()?.schedule.cache.release(lease).expect("the lease was taken above");
    Ok(())
}
