//! Slots whose memory the kernel may take back by itself, and the check that it has not before they are used again.
//!
//! What is offered is a range of addresses, and not each cold slot. Offering a part of a huge page would split it for
//! good, and a call for each slot would cost more than the product that follows a hit.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::memory::Memory;
use super::pages;
use crate::cache::layout::{Layout, MAX_PARTS};
use crate::cache::{Cache, Key, Lease, SlotId};
use crate::os;

#[derive(Clone, Copy, Default)]
struct SlotOffer {
    /// Zero unless some of its pages may be on offer.
    bytes: usize,
    /// By extent, as they were when it was filled.
    signs_of_life: [u32; MAX_PARTS],
    is_pinned: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct OfferCounters {
    /// With those that the kernel has taken, as that is found out only when a slot is wanted.
    pub bytes: u64,
    pub lost_experts: u64,
    /// CPU time spent on offering and on taking back, so far.
    pub time: Duration,
}

pub(super) struct Offers {
    memory: Arc<Memory>,
    layout: Arc<Layout>,
    slots: Vec<SlotOffer>,
    pub counters: OfferCounters,
}

fn overlap(one: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    one.start.max(other.start)..one.end.min(other.end)
}

impl Offers {
    pub(super) fn new(memory: Arc<Memory>, layout: Arc<Layout>, cache: &Cache) -> Self {
        Self {
            memory,
            layout,
            slots: vec![SlotOffer::default(); cache.slots().len()],
            counters: OfferCounters::default(),
        }
    }

    /// Offers the pages of `page_bytes` among these addresses that lie wholly in slots at rest and not pinned.
    pub(super) fn offer(&mut self, cache: &Cache, addresses: Range<usize>, page_bytes: usize) {
        let started = os::thread_cpu_time();
        let slots = self.memory.slots_at(addresses.clone());
        let mut first = slots.start;
        while first < slots.end {
            let is_busy = |slot: &SlotId| !cache.slot(*slot).is_at_rest() || self.slots[*slot as usize].is_pinned;
            let end = (first..slots.end).find(is_busy).unwrap_or(slots.end);
            let within = overlap(&self.memory.addresses_of(first..end), &addresses);
            let pages = within.start.next_multiple_of(page_bytes)..within.end / page_bytes * page_bytes;
            if !pages.is_empty() {
                self.offer_pages(pages, &addresses);
            }
            first = end + 1;
        }
        self.counters.time += os::thread_cpu_time().saturating_sub(started);
    }

    fn offer_pages(&mut self, pages: Range<usize>, batch: &Range<usize>) {
        // SAFETY: the slots are at rest, and are noted below, so that whoever wants one next takes it back first.
        let is_accepted = unsafe { os::offer(self.memory.start().with_addr(pages.start), pages.len()) };
        // The rest of a slot that the batch cuts through is offered with the next batch.
        let start = if pages.start == batch.start { 0 } else { pages.start };
        let end = if pages.end == batch.end { usize::MAX } else { pages.end };
        // A refusal may have come part of the way through, so the slots are checked all the same.
        for slot in self.memory.slots_at(pages) {
            let bytes =
                if is_accepted { overlap(&self.memory.addresses_of(slot..slot + 1), &(start..end)).len() } else { 1 };
            let noted = &mut self.slots[slot as usize].bytes;
            self.counters.bytes += bytes.saturating_sub(*noted) as u64;
            *noted = bytes.max(*noted);
        }
    }

    /// For slots that are about to be pinned, which makes the kernel keep their pages.
    pub(super) fn forbid(&mut self, cache: &mut Cache, slots: Range<SlotId>) {
        for slot in slots {
            if let Some(key) = cache.slot(slot).key {
                self.take_back_from(slot, cache, key);
            }
            self.withdraw(slot);
            self.slots[slot as usize].is_pinned = true;
        }
    }

    pub(super) fn allow(&mut self, slots: Range<SlotId>) {
        for slot in slots {
            self.slots[slot as usize].is_pinned = false;
        }
    }

    pub(super) fn note_filled(&mut self, slot: SlotId, extent: usize, signs_of_life: u32) {
        self.slots[slot as usize].signs_of_life[extent] = signs_of_life;
    }

    /// For a slot that is leaving service.
    pub(super) fn forget(&mut self, slot: SlotId) {
        self.counters.bytes -= std::mem::take(&mut self.slots[slot as usize].bytes) as u64;
    }

    /// For a slot that is about to be used. Its user ends the offer of each page by writing to it.
    pub(super) fn withdraw(&mut self, slot: SlotId) {
        if self.slots[slot as usize].bytes > 0 {
            self.memory.lock_again(slot);
        }
        self.forget(slot);
    }

    /// Makes the expert's bytes safe to use, or frees its slot if the kernel has taken any of them.
    pub(super) fn take_back(&mut self, cache: &mut Cache, key: Key) {
        if let Some(slot) = cache.slot_of(key) {
            self.take_back_from(slot, cache, key);
        }
    }

    /// `slot` has the expert's bytes. Returns whether they are whole.
    fn take_back_from(&mut self, slot: SlotId, cache: &mut Cache, key: Key) -> bool {
        let SlotOffer { bytes, signs_of_life, .. } = self.slots[slot as usize];
        if bytes == 0 {
            return true;
        }
        let started = os::thread_cpu_time();
        let layer = self.layout.layer_of(key);
        let ready = cache.slot(cache.slot_of(key).expect("the expert has a slot")).ready;
        let is_whole = |extent: usize| {
            let span = self.memory.span(slot, layer.extents[extent].range_in_slot());
            // SAFETY: a slot on offer has no user, and none can come while the tier's lock is held.
            unsafe { pages::take_back(span) == signs_of_life[extent] }
        };
        // Touching pages that have gone would allocate new ones, under the lock and while memory is short.
        let all = self.memory.span(slot, 0..layer.slot_bytes);
        let is_kept = os::is_in_ram(all.cast(), all.len()) && ready.iter().all(is_whole);
        if is_kept {
            self.withdraw(slot);
        } else {
            cache.discard(key).expect("an expert on offer is idle");
            self.counters.lost_experts += 1;
        }
        self.counters.time += os::thread_cpu_time().saturating_sub(started);
        is_kept
    }

    /// As the cache's own `lease`, which nothing else in this tier calls.
    pub(super) fn lease(&mut self, cache: &mut Cache, key: Key) -> Option<Lease> {
        self.take_back(cache, key);
        let lease = cache.lease(key)?;
        self.withdraw(lease.slot());
        Some(lease)
    }

    /// Moves an expert's bytes to the slot that the cache has just listed it in, or else frees that slot.
    pub(super) fn relocate(&mut self, cache: &mut Cache, from: SlotId, to: SlotId) {
        let key = cache.slot(to).key.expect("an expert has moved");
        let whole = 0..self.memory.slot_bytes(from);
        let source = self.memory.span(from, whole.clone());
        let target = self.memory.span(to, whole);
        // Filling pages that the kernel has taken would ask it for memory, just when there is none.
        if !os::is_in_ram(target.cast(), target.len()) {
            cache.evict(key);
            return;
        }
        if !self.take_back_from(from, cache, key) {
            return;
        }
        // SAFETY: they are two slots of one size. Both are idle, and stay so while the tier's lock is held.
        unsafe { std::ptr::copy_nonoverlapping(source.cast::<u8>(), target.cast::<u8>(), source.len()) };
        self.withdraw(to);
        self.slots[to as usize].signs_of_life = self.slots[from as usize].signs_of_life;
    }
}
