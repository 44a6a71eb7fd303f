//! What a thread needs to serve a hit. A hit only reads it, so hits on many cores share no written cache line.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::lease::{ExpertLease, NO_TICKET, Ticket};
use super::sync::AtomicU64;
use crate::cache::layout::{Layout, MAX_EXPERTS};
use crate::cache::{ExtentSet, Key, Slot, SlotId};

const EXTENT_BITS: u32 = u8::BITS;
const _: () = assert!(MAX_EXPERTS << EXTENT_BITS <= 1 << u32::BITS);

/// It owns none of the arena's memory, so it may outlive the arena.
pub(crate) struct HitIndex {
    layout: Arc<Layout>,
    /// By slot: the ticket of the last wave to lease it, its expert and its ready extents. Where two waves share a
    /// slot, the earlier one takes the lock.
    words: Vec<AtomicU64>,
    addresses: Vec<usize>,
}

fn holder(ticket: Ticket, key: Key) -> u64 {
    u64::from(ticket) << (u32::BITS - EXTENT_BITS) | u64::from(key)
}

impl HitIndex {
    pub(super) fn new(layout: Arc<Layout>, addresses: Vec<usize>) -> Self {
        Self { layout, words: addresses.iter().map(|_| AtomicU64::new(0)).collect(), addresses }
    }

    /// Where a part's bytes are, if that can be told without the lock.
    pub(crate) fn address(&self, lease: &ExpertLease, part: u32) -> Option<*const u8> {
        let part = self.layout.layers.get(lease.layer as usize)?.locate(lease.expert, part).ok()?;
        if !self.is_ready(lease, part.extent) {
            return None;
        }
        Some(std::ptr::with_exposed_provenance(self.addresses[lease.slot as usize] + part.range.start))
    }

    /// The lease's layer and expert must be in range.
    pub(super) fn is_ready(&self, lease: &ExpertLease, extent: usize) -> bool {
        let Some(word) = self.words.get(lease.slot as usize) else { return false };
        // Pairs with the store in `publish`, which follows the reader's writes.
        let word = word.load(Ordering::Acquire);
        let key = self.layout.keys.key(lease.layer as usize, lease.expert);
        word >> EXTENT_BITS == holder(lease.generation, key) && ExtentSet(word as u8).contains(ExtentSet::only(extent))
    }

    pub(super) fn publish(&self, id: SlotId, slot: &Slot, ticket: Ticket) {
        let word = match slot.key {
            Some(key) if ticket != NO_TICKET => holder(ticket, key) << EXTENT_BITS | u64::from(slot.ready.0),
            _ => 0,
        };
        self.words[id as usize].store(word, Ordering::Release);
    }

    pub(super) fn clear(&self) {
        for word in &self.words {
            word.store(0, Ordering::Release);
        }
    }
}
