//! The arena's bytes, and the only places that turn a slot into a slice.
//!
//! The cache core makes that sound. An extent is written only by the reader that holds its job, and a job exists only
//! while the extent is not ready. It is read only when ready and under a lease, and stays ready until every lease is back.

use std::ops::Range;

use memmap2::{MmapOptions, MmapRaw};

use crate::arena::write_back::Intact;
use crate::cache::SlotId;
use crate::cache::layout::SECTOR;
use crate::error::{Code, Error, Result};
use crate::sizing::ram::Pool;
use crate::tier::ram::schedule::Job;
use crate::tier::ram::tier::Ready;
use crate::{MIB, os};

pub struct Memory {
    map: MmapRaw,
    /// Where each slot starts, then the end.
    bounds: Vec<usize>,
    locked: bool,
}

impl Memory {
    /// Takes all the memory now, so that a shortage shows at start.
    pub fn take(pools: &[Pool]) -> Result<Self> {
        let mut bounds = vec![0];
        let mut bytes = 0;
        for size in pools.iter().flat_map(|pool| std::iter::repeat_n(pool.slot_bytes, pool.shape.slots as usize)) {
            bytes += size;
            bounds.push(bytes);
        }
        let refused = |error| {
            Error::new(Code::OutOfMemory, format!("cannot allocate an arena of {} MiB: {error}", bytes as u64 / MIB))
        };
        let mut map = MmapOptions::new().len(bytes).map_anon().map_err(refused)?;
        let locked = os::keep_resident(map.as_ptr().addr(), bytes);
        map.iter_mut().step_by(SECTOR).for_each(|byte| *byte = 1);
        Ok(Self { map: map.into(), bounds, locked })
    }

    pub fn bytes(&self) -> u64 {
        self.map.len() as u64
    }

    pub fn start(&self) -> *const u8 {
        self.map.as_ptr()
    }

    pub fn is_locked(&self) -> bool {
        self.locked
    }

    pub fn address(&self, slot: SlotId, within: &Range<usize>) -> *mut u8 {
        let (start, end) = (self.bounds[slot as usize], self.bounds[slot as usize + 1]);
        assert!(within.start <= within.end && within.end <= end - start, "a range lies outside its slot");
        self.map.as_mut_ptr().wrapping_add(start + within.start)
    }

    pub fn room<'a>(&'a self, job: &'a mut Job) -> &'a mut [u8] {
        // SAFETY: `address` checks the bounds. A job is not `Clone` and is this range's only one; see the module's note.
        unsafe { std::slice::from_raw_parts_mut(self.address(job.slot, &job.room), job.room.len()) }
    }

    pub fn intact<'a>(&'a self, held: &'a Intact, bytes: usize) -> &'a [u8] {
        // SAFETY: `address` checks the bounds. No job exists for a slot that is set aside, or whole and leased.
        unsafe { std::slice::from_raw_parts(self.address(held.place().1, &(0..bytes)), bytes) }
    }

    pub fn part<'a>(&'a self, ready: Ready<'a>) -> &'a [u8] {
        // SAFETY: `address` checks the bounds. `Ready` borrows the lease that keeps the range unwritten.
        unsafe { std::slice::from_raw_parts(self.address(ready.lease.slot, &ready.bytes), ready.bytes.len()) }
    }
}
