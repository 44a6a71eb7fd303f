//! Carries out the governor's decisions: watches memory, and resizes the RAM tier.

use std::cmp::Ordering;
use std::time::Instant;

use parking_lot::Mutex;

use super::threads::{StopSignal, Woken};
use super::tiers::Tiers;
use crate::MIB;
use crate::os::{self, MemoryGauge};
use crate::sizing::elastic::{self, Governor, Observation, Resize};
use crate::tier::ram::RamTier;

/// Grows a new arena to `bytes`, in steps, and stops short if others take the memory meanwhile.
pub(super) fn fill_to(ram: &RamTier, bytes: u64, gauge: &mut MemoryGauge) {
    loop {
        let wanted = bytes.saturating_sub(ram.allocated_bytes());
        let step = elastic::start_up_step(gauge.available());
        let added = ram.grow(wanted.min(step)).unwrap_or(0);
        if added == 0 {
            return;
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    Shrank,
    Grew,
}

pub(super) fn govern(tiers: &Tiers, gauge: &Mutex<MemoryGauge>, stop: &StopSignal) {
    os::prefer_quick_wakeups();
    let Tiers { ram, usage, log, source, .. } = tiers;
    let mut governor = Governor::new(source.layout().largest_slot_bytes() as u64);
    // Only this thread changes it, so looking at memory need not take the tier's lock.
    let mut arena_bytes = ram.allocated_bytes();
    let mut last_change = None;
    let mut fell_short = false;
    let started = Instant::now();
    loop {
        let available = gauge.lock().available();
        let seen = Observation { time: started.elapsed(), available, arena_bytes, work_done: usage.batches() };
        // If the OS refuses, the arena is merely as large as it was.
        match governor.decide(seen) {
            Resize::Shrink(bytes) => {
                let released = ram.shrink(bytes).unwrap_or(0);
                arena_bytes -= released;
                fell_short = released < bytes;
            }
            // The shortage has passed, so waves may use every slot again.
            _ if fell_short => {
                let _ = ram.shrink(0);
                fell_short = false;
            }
            Resize::Grow(bytes) if arena_bytes < ram.most_bytes() => arena_bytes += ram.grow(bytes).unwrap_or(0),
            Resize::Grow(_) | Resize::Keep => {}
        }
        let change = match arena_bytes.cmp(&seen.arena_bytes) {
            Ordering::Less => Some(Change::Shrank),
            Ordering::Greater => Some(Change::Grew),
            Ordering::Equal => None,
        };
        if change == Some(Change::Grew) {
            governor.note_growth(seen.time);
        }
        if let Some(change) = change
            && last_change != Some(change)
        {
            log.info(&explain(change, seen));
            last_change = Some(change);
        }
        if stop.sleep(elastic::look_interval(available)) == Woken::ToStop {
            return;
        }
    }
}

fn explain(change: Change, seen: Observation) -> String {
    let change = match change {
        Change::Shrank => "shrinking, as memory is short",
        Change::Grew => "growing, as memory is free",
    };
    format!(
        "L2 is {change}: it had {} MiB, and {} MiB were available",
        seen.arena_bytes.div_ceil(MIB),
        seen.available / MIB
    )
}
