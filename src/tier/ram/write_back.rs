//! Lending complete experts to the thread that writes them to the tier below.

use std::sync::Arc;

use super::monitor::{Locked, Monitor};
use super::write_back_queue::Queued;
use crate::cache::{Key, Lease, PendingWriteBack, SlotId};

enum Claim {
    Evicted(PendingWriteBack),
    Resident(Lease),
}

/// A complete expert that no one will overwrite until this is dropped.
pub(crate) struct WriteBack<'a> {
    monitor: &'a Monitor,
    key: Key,
    slot: SlotId,
    /// `None` only while it is being dropped.
    claim: Option<Claim>,
}

impl WriteBack<'_> {
    pub(crate) fn key(&self) -> Key {
        self.key
    }

    /// Whether RAM has let the expert go.
    pub(crate) fn is_evicted(&self) -> bool {
        matches!(self.claim, Some(Claim::Evicted(_)))
    }

    /// As they lie in the slot.
    pub(crate) fn bytes(&self) -> &[u8] {
        let span = self.monitor.memory.span(self.slot, 0..self.monitor.layout.layer_of(self.key).slot_bytes);
        // SAFETY: no job exists for a slot that is out of use, or complete and leased, and it stays so until the drop.
        unsafe { &*span }
    }
}

impl Drop for WriteBack<'_> {
    fn drop(&mut self) {
        let Ok(mut state) = self.monitor.lock() else { return };
        match self.claim.take() {
            Some(Claim::Evicted(pending)) => state.schedule.cache.finish_write_back(pending),
            Some(Claim::Resident(lease)) => state.schedule.cache.release(lease).expect("it is dropped once"),
            None => {}
        }
    }
}

/// The writer's end of the write-back queue.
pub(crate) struct WriteBacks(pub(super) Arc<Monitor>);

impl WriteBacks {
    /// Blocks until there is an expert to write. `None` once the tier is closed, even if some are queued.
    pub(crate) fn wait_for_next(&self) -> Option<WriteBack<'_>> {
        let mut state = self.0.lock().ok()?;
        while !state.is_closed {
            if let Some(next) = self.pop(&mut state) {
                return Some(next);
            }
            state.wait_for_queued_write_back().ok()?;
        }
        None
    }

    pub(crate) fn next_queued(&self) -> Option<WriteBack<'_>> {
        self.pop(&mut self.0.lock().ok()?)
    }

    /// `None` unless the expert is complete in RAM.
    pub(crate) fn resident(&self, key: Key) -> Option<WriteBack<'_>> {
        self.lease(&mut self.0.lock().ok()?, key)
    }

    fn pop(&self, state: &mut Locked) -> Option<WriteBack<'_>> {
        loop {
            let next = match state.schedule.write_backs.as_mut()?.pop()? {
                Queued::Evicted(pending) => Some(self.lend(pending.key(), pending.slot(), Claim::Evicted(pending))),
                // It may have been evicted since.
                Queued::Arrived(key) => self.lease(state, key),
            };
            if next.is_some() {
                return next;
            }
        }
    }

    fn lease(&self, state: &mut Locked, key: Key) -> Option<WriteBack<'_>> {
        let schedule = &mut state.schedule;
        schedule.offers.take_back(&mut schedule.cache, key);
        if !schedule.is_complete(key) {
            return None;
        }
        let lease = schedule.lease(key)?;
        Some(self.lend(key, lease.slot(), Claim::Resident(lease)))
    }

    fn lend(&self, key: Key, slot: SlotId, claim: Claim) -> WriteBack<'_> {
        WriteBack { monitor: &self.0, key, slot, claim: Some(claim) }
    }
}
