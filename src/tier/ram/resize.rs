//! Giving the OS the memory of slots, for good or as an offer, and putting slots back in service.
//!
//! A resize calls the OS outside the tier's lock, on slots that are retired and so are no one's. Only one thread resizes
//! at a time, or one could give back what another has just put in service.

use std::ops::Range;

use super::monitor::{Locked, Monitor, ResizeBuffers};
use super::pins;
use super::schedule::Schedule;
use crate::MIB;
use crate::cache::SlotId;
use crate::error::Result;
use crate::sizing::pools::Pool;

/// Memory goes back as soon as so much has been retired, since the neighbour is still growing.
const RELEASE_BATCH_BYTES: u64 = 16 * MIB;
/// So much is offered at each hold of the tier's lock. It is a whole number of pages of any size.
const OFFER_BATCH_BYTES: usize = 16 << 20;

fn runs_of(slots: &mut [SlotId]) -> impl Iterator<Item = Range<SlotId>> {
    slots.sort_unstable();
    slots.chunk_by(|&a, &b| a + 1 == b).map(|run| run[0]..run[run.len() - 1] + 1)
}

fn share_of(pool: &Pool, capacity: u32) -> f64 {
    f64::from(capacity) / f64::from(pool.experts)
}

/// Gives back at least `bytes`, as far as idle slots and the smallest working size allow. Returns how much.
pub(super) fn shrink(monitor: &Monitor, bytes: u64) -> Result<u64> {
    let buffers = &mut *monitor.resizing.lock();
    let mut released = 0;
    while released < bytes {
        let wanted = RELEASE_BATCH_BYTES.min(bytes - released);
        let mut retired = 0;
        buffers.slots.clear();
        while retired < wanted {
            let Some(slot) = retire_one(monitor, &mut buffers.is_exhausted)? else { break };
            buffers.slots.push(slot);
            retired += monitor.memory.slot_bytes(slot) as u64;
        }
        for run in runs_of(&mut buffers.slots) {
            pins::release(monitor, &run);
            // SAFETY: retired slots have no lease, job or write-back, and only this thread could reinstate them.
            unsafe { monitor.memory.decommit(run) };
        }
        released += retired;
        if retired < wanted {
            break;
        }
    }
    monitor.lock()?.schedule.shrink_shortfall = bytes.saturating_sub(released);
    Ok(released)
}

fn retire_one(monitor: &Monitor, is_exhausted: &mut [bool]) -> Result<Option<SlotId>> {
    let mut state = monitor.lock()?;
    let slot = retire_from_fullest_pool(monitor, &mut state, is_exhausted);
    if slot.is_some() {
        return Ok(slot);
    }
    state.schedule.drop_hints();
    Ok(retire_from_fullest_pool(monitor, &mut state, is_exhausted))
}

fn retire_from_fullest_pool(monitor: &Monitor, state: &mut Locked, is_exhausted: &mut [bool]) -> Option<SlotId> {
    let Schedule { cache, offers, .. } = &mut state.schedule;
    for (index, pool) in monitor.pools.iter().enumerate() {
        is_exhausted[index] = cache.pool_capacity(index) <= pool.least_slots;
    }
    loop {
        let share = |index: usize| share_of(&monitor.pools[index], cache.pool_capacity(index));
        let candidates = (0..is_exhausted.len()).filter(|&index| !is_exhausted[index]);
        let fullest = candidates.max_by(|&a, &b| share(a).total_cmp(&share(b)))?;
        let Some(retirement) = cache.retire(fullest) else {
            is_exhausted[fullest] = true;
            continue;
        };
        if let Some(target) = retirement.moved_to {
            offers.relocate(cache, retirement.slot, target);
        }
        offers.forget(retirement.slot);
        return Some(retirement.slot);
    }
}

/// Puts up to `bytes` of slots back in service, the emptiest pool's first. Returns how much.
pub(super) fn grow(monitor: &Monitor, bytes: u64) -> Result<u64> {
    let ResizeBuffers { slots, added, .. } = &mut *monitor.resizing.lock();
    let mut left = bytes;
    slots.clear();
    added.fill(0);
    let state = monitor.lock()?;
    let cache = &state.schedule.cache;
    loop {
        let next_in = |index: usize| cache.retired(index).iter().rev().nth(added[index] as usize).copied();
        let share = |index: usize| share_of(&monitor.pools[index], cache.pool_capacity(index) + added[index]);
        let can_grow = |&index: &usize| next_in(index).is_some() && monitor.pools[index].bytes(1) <= left;
        let emptiest = (0..added.len()).filter(can_grow).min_by(|&a, &b| share(a).total_cmp(&share(b)));
        let Some(index) = emptiest else { break };
        slots.extend(next_in(index));
        added[index] += 1;
        left -= monitor.pools[index].bytes(1);
    }
    drop(state);

    let outcome = runs_of(slots).try_for_each(|run| monitor.memory.commit(run));
    if let Err(error) = outcome {
        for run in runs_of(slots) {
            // SAFETY: these slots are still retired.
            unsafe { monitor.memory.decommit(run) };
        }
        return Err(error);
    }
    let mut state = monitor.lock()?;
    state.schedule.shrink_shortfall = 0;
    for (pool, &count) in added.iter().enumerate() {
        for _ in 0..count {
            state.schedule.cache.reinstate(pool);
        }
    }
    Ok(bytes - left)
}

/// The kernel takes first what was offered first, so this starts with the slots that a shrink would retire first.
pub(super) fn offer(monitor: &Monitor, share: f64, page_bytes: usize) -> Result<()> {
    for pool in 0..monitor.pools.len() {
        let slots = monitor.lock()?.schedule.cache.highest_slots(pool, share);
        let mut left = monitor.memory.addresses_of(slots);
        while !left.is_empty() {
            let batch_start = left.start.max((left.end - 1) / OFFER_BATCH_BYTES * OFFER_BATCH_BYTES);
            let Schedule { cache, offers, .. } = &mut monitor.lock()?.schedule;
            offers.offer(cache, batch_start..left.end, page_bytes);
            left.end = batch_start;
        }
    }
    Ok(())
}
