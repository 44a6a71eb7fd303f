//! Carries out the governor's decisions: watches memory, resizes the RAM tier, and offers its slots to the kernel.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::threads::{StopSignal, Woken};
use super::tiers::Tiers;
use crate::MIB;
use crate::os::{self, HUGE_PAGE_BYTES, MemoryGauge, OFFERS_WHILE_BUSY};
use crate::sizing::elastic::{self, Governor, Observation, Resize};
use crate::sizing::offering::{self, OfferObservation, Offering};
use crate::tier::ram::RamTier;

/// A change of less than one part in this many is not logged.
const REPORTED_SHARE: u64 = 16;
/// A step of a shrink is one part in this many of the arena.
const SHRINK_STEP_SHARE: u64 = 64;
const LEAST_SHRINK_STEP: u64 = 8 * MIB;

/// Whoever resizes the arena holds this meanwhile: the governor, or the host as it makes way for a conversation.
pub(super) struct Resizer {
    pub gauge: MemoryGauge,
    /// What the host has taken since the governor last looked.
    pub given_to_host: u64,
}

impl Resizer {
    pub(super) fn available(&mut self, ram: &RamTier) -> u64 {
        self.gauge.available_beside(ram.offers().bytes)
    }
}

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

/// Tells how long the arena has not been used.
#[derive(Default)]
struct IdleClock {
    batches_seen: u64,
    last_used: Option<Instant>,
}

impl IdleClock {
    fn idle_for(&mut self, batches: u64) -> Duration {
        if batches != self.batches_seen {
            self.batches_seen = batches;
            self.last_used = Some(Instant::now());
        }
        self.last_used.map_or(Duration::MAX, |used| used.elapsed())
    }
}

fn offer_if_due(ram: &RamTier, offering: &mut Offering, seen: Observation, resize: Resize) {
    let Observation { time, available, arena_bytes, idle_for } = seen;
    let offers = ram.offers();
    let before = OfferObservation {
        time,
        idle_for,
        is_short: matches!(resize, Resize::Shrink(_)),
        is_about_to_grow: matches!(resize, Resize::Grow(_)),
        available,
        arena_bytes,
        offered_bytes: offers.bytes,
        lost_experts: offers.lost_experts,
        time_spent: offers.time,
    };
    let may_offer = OFFERS_WHILE_BUSY || idle_for >= offering::IDLE_AFTER;
    if may_offer && let Some(share) = offering.decide(&before) {
        // It fails only once the tier has stopped, which every request then reports.
        let _ = ram.offer(share, HUGE_PAGE_BYTES);
        offering.note_offer(share, arena_bytes, ram.offers().bytes);
    }
    // This is slower than an offer, and so comes second.
    if ram.limit_pins(offering.pinnable_share(&before)) {
        offering.note_unpinned();
    }
}

/// A host that is at work takes slots back meanwhile, so they are offered again between the steps.
fn shrink_in_steps(ram: &RamTier, bytes: u64, arena_bytes: u64) -> u64 {
    let step = (arena_bytes / SHRINK_STEP_SHARE).max(LEAST_SHRINK_STEP);
    let mut released = 0;
    while OFFERS_WHILE_BUSY && released + step < bytes {
        let in_step = ram.shrink(step).unwrap_or(0);
        released += in_step;
        let _ = ram.offer(1.0, HUGE_PAGE_BYTES);
        if in_step < step {
            break;
        }
    }
    released + ram.shrink(bytes.saturating_sub(released)).unwrap_or(0)
}

/// `mapped_bytes` of the page cache are in use by the host, and so are not available.
pub(super) fn govern(tiers: &Tiers, resizer: &Mutex<Resizer>, mapped_bytes: u64, stop: &StopSignal) {
    os::prefer_quick_wakeups();
    let Tiers { ram, usage, log, source, .. } = tiers;
    let mut governor = Governor::new(source.layout().largest_slot_bytes() as u64);
    let mut offering = Offering::new(resizer.lock().gauge.total());
    let mut idle_clock = IdleClock::default();
    let mut arena_bytes = ram.allocated_bytes();
    let mut reporter = Reporter { direction: None, turning_point: arena_bytes };
    let mut fell_short = false;
    let started = Instant::now();
    loop {
        let mut turn = resizer.lock();
        if turn.given_to_host > 0 {
            arena_bytes -= std::mem::take(&mut turn.given_to_host);
            governor.pause_growth(started.elapsed());
        }
        let available = turn.available(ram).saturating_sub(mapped_bytes);
        let seen = Observation {
            time: started.elapsed(),
            available,
            arena_bytes,
            idle_for: idle_clock.idle_for(usage.batches()),
        };
        let resize = match governor.decide(seen) {
            Resize::Grow(bytes) if !ram.can_grow(bytes) => Resize::Keep,
            // Only Linux's gauge knows that the arena would fill the pages that were taken from it again.
            Resize::Grow(bytes) if !OFFERS_WHILE_BUSY && available < ram.offers().bytes + bytes => Resize::Keep,
            resize => resize,
        };
        // A shrink can be slower than the neighbour that it makes way for, and an offer is not.
        offer_if_due(ram, &mut offering, seen, resize);
        // If the OS refuses, the arena is merely as large as it was.
        match resize {
            Resize::Shrink(bytes) => {
                let released = shrink_in_steps(ram, bytes, arena_bytes);
                arena_bytes -= released;
                fell_short = released < bytes;
            }
            // The shortage has passed, so waves may use every slot again.
            _ if fell_short => {
                let _ = ram.shrink(0);
                fell_short = false;
            }
            Resize::Grow(bytes) => arena_bytes += ram.grow(bytes).unwrap_or(0),
            Resize::Keep => {}
        }
        drop(turn);
        if arena_bytes > seen.arena_bytes {
            governor.note_growth(seen.time);
        }
        if let Some(message) = reporter.observe(arena_bytes, available) {
            log.info(&message);
        }
        if stop.sleep(elastic::look_interval(available)) == Woken::ToStop {
            return;
        }
    }
}

/// Says once why the size changes, each time that it turns. The small steps that follow the host's own needs go unsaid.
struct Reporter {
    direction: Option<Change>,
    /// The furthest that the size has gone in that direction.
    turning_point: u64,
}

impl Reporter {
    fn observe(&mut self, arena_bytes: u64, available: u64) -> Option<String> {
        let change = if arena_bytes < self.turning_point { Change::Shrank } else { Change::Grew };
        if self.direction == Some(change) {
            self.turning_point = arena_bytes;
            return None;
        }
        if arena_bytes.abs_diff(self.turning_point) <= self.turning_point / REPORTED_SHARE {
            return None;
        }
        let why = match change {
            Change::Shrank => "shrinking, as memory is short",
            Change::Grew => "growing, as memory is free",
        };
        let had = self.turning_point.div_ceil(MIB);
        self.direction = Some(change);
        self.turning_point = arena_bytes;
        Some(format!("L2 is {why}: it had {had} MiB, and {} MiB are available", available / MIB))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_turn_is_told_once_and_small_steps_are_not() {
        let mut reporter = Reporter { direction: None, turning_point: 500 * MIB };
        let sizes = [500, 520, 490, 400, 400, 200, 210, 190, 230, 230, 500, 480];
        let told: Vec<_> = sizes.iter().filter_map(|mib| reporter.observe(mib * MIB, 70 * MIB)).collect();
        let expected = [
            "L2 is shrinking, as memory is short: it had 500 MiB, and 70 MiB are available",
            "L2 is growing, as memory is free: it had 190 MiB, and 70 MiB are available",
        ];
        assert_eq!(told, expected);
    }
}
