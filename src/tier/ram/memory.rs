//! The arena's bytes. Addresses are reserved for every slot, and memory is put behind the slots that are in service.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::MIB;
use crate::cache::SlotId;
use crate::error::{Code, Error, Result};
use crate::os::{self, HUGE_PAGE_BYTES, Interleaving, Reservation, SECTOR};
use crate::sizing::pools::Pool;

pub(super) struct Memory {
    reservation: Reservation,
    /// Where each slot starts, then the end.
    bounds: Vec<usize>,
    wants_lock: bool,
    is_locked: AtomicBool,
    interleaving: Option<Interleaving>,
}

fn refusal(bytes: usize, error: std::io::Error) -> Error {
    Error::new(Code::OutOfMemory, format!("cannot allocate an arena of {} MiB: {error}", bytes as u64 / MIB))
}

impl Memory {
    pub(super) fn reserve(pools: &[Pool], wants_lock: bool) -> Result<Self> {
        let mut bounds = vec![0];
        let mut bytes = 0;
        for pool in pools {
            for _ in 0..pool.shape.slots {
                bytes += pool.slot_bytes;
                bounds.push(bytes);
            }
        }
        let reservation = Reservation::new(bytes).map_err(|error| refusal(bytes, error))?;
        let interleaving = Interleaving::for_this_process();
        Ok(Self { reservation, bounds, wants_lock, is_locked: AtomicBool::new(wants_lock), interleaving })
    }

    /// Takes the memory of slots that are not in service yet, so that a shortage shows now and not during a read.
    pub(super) fn commit(&self, slots: Range<SlotId>) -> Result<()> {
        let bytes = self.bytes_of(slots);
        self.reservation.commit(bytes.clone()).map_err(|error| refusal(bytes.end, error))?;
        let start = self.start().wrapping_add(bytes.start);
        if let Some(interleaving) = &self.interleaving {
            interleaving.apply(start.addr(), bytes.len());
        }
        // Locking brings the pages in.
        let is_locked = self.wants_lock && os::keep_resident(start.addr(), bytes.len());
        if !is_locked {
            self.is_locked.store(false, Relaxed);
            os::prefer_huge_pages(start.addr(), bytes.len());
            for offset in (0..bytes.len()).step_by(SECTOR) {
                // SAFETY: the range has just been committed, and no one uses a slot that is not in service.
                unsafe { start.add(offset).write_volatile(0) };
            }
        }
        if bytes.start >= HUGE_PAGE_BYTES {
            os::join_huge_page_at(start.addr());
        }
        Ok(())
    }

    /// # Safety
    /// Nothing uses the slots until they have been committed again.
    pub(super) unsafe fn decommit(&self, slots: Range<SlotId>) {
        let bytes = self.bytes_of(slots);
        // SAFETY: the caller vouches for it.
        unsafe { self.reservation.decommit(bytes.clone()) };
        if self.is_locked() {
            os::lower_lock_quota(bytes.len());
        }
    }

    /// An offer unlocks a slot's pages.
    pub(super) fn lock_again(&self, slot: SlotId) {
        if self.is_locked() {
            let addresses = self.addresses_of(slot..slot + 1);
            os::lock_pages(addresses.start, addresses.len());
        }
    }

    pub(super) fn slot_bytes(&self, slot: SlotId) -> usize {
        self.bytes_of(slot..slot + 1).len()
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.reservation.start()
    }

    pub(super) fn reserved_bytes(&self) -> usize {
        self.bounds[self.bounds.len() - 1]
    }

    pub(super) fn is_locked(&self) -> bool {
        self.is_locked.load(Relaxed)
    }

    /// The NUMA nodes that it is spread over, if there are several.
    pub(super) fn interleaved_nodes(&self) -> Option<usize> {
        self.interleaving.as_ref().map(Interleaving::nodes)
    }

    pub(super) fn addresses_of(&self, slots: Range<SlotId>) -> Range<usize> {
        let bytes = self.bytes_of(slots);
        self.start().addr() + bytes.start..self.start().addr() + bytes.end
    }

    /// The slots that have a byte among these addresses, which lie within the arena.
    pub(super) fn slots_at(&self, addresses: Range<usize>) -> Range<SlotId> {
        let start = self.start().addr();
        let first = self.bounds.partition_point(|&bound| start + bound <= addresses.start) - 1;
        let end = self.bounds.partition_point(|&bound| start + bound < addresses.end);
        first as SlotId..end as SlotId
    }

    /// The address at which each slot starts, then the end.
    pub(super) fn slot_bounds(&self) -> Vec<usize> {
        let start = self.start().expose_provenance();
        self.bounds.iter().map(|offset| start + offset).collect()
    }

    pub(super) fn slot_addresses(&self) -> Vec<usize> {
        let mut addresses = self.slot_bounds();
        addresses.pop();
        addresses
    }

    /// A range of a slot. Following the pointer takes one of the proofs that the tier's note lists.
    pub(super) fn span(&self, slot: SlotId, within: Range<usize>) -> *mut [u8] {
        let whole = self.bytes_of(slot..slot + 1);
        assert!(within.start <= within.end && within.end <= whole.len(), "a range lies outside its slot");
        std::ptr::slice_from_raw_parts_mut(self.start().wrapping_add(whole.start + within.start), within.len())
    }

    fn bytes_of(&self, slots: Range<SlotId>) -> Range<usize> {
        self.bounds[slots.start as usize]..self.bounds[slots.end as usize]
    }
}
