//! How much of an elastic arena the kernel may take without asking. See docs/memory.md.
//!
//! A busy arena offers just enough to give its governor time, since a slot on offer costs a little at each use, and
//! can be lost to a mere copy of a file. An idle arena, or one that is short of memory, offers everything.

use std::time::Duration;

use crate::MIB;

/// A neighbour that takes 5 GiB a second needs 0.2 s for this, which the governor can count on.
const USUAL_CUSHION: u64 = 1024 * MIB;
/// One part in this many of memory. earlyoom kills below a tenth, and counts pages on offer as available.
const LEAST_CUSHION_SHARE: u64 = 8;
const MOST_BUSY_SHARE: f64 = 0.5;
/// Shares are rounded up to one part in this many, so that noise in the gauge asks for no new offer.
const SHARE_STEPS: f64 = 64.0;
const IDLE_AFTER: Duration = Duration::from_secs(2);
/// A busy arena spends at most one part in this many of its time on offering and taking back.
const TIME_SHARE: u32 = 64;

/// What a neighbour must be able to take before the governor has done anything.
fn cushion(total_bytes: u64) -> u64 {
    USUAL_CUSHION.min(total_bytes / 2).max(total_bytes / LEAST_CUSHION_SHARE)
}

/// One look at the arena and at memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OfferObservation {
    /// Since the arena was made.
    pub time: Duration,
    pub idle_for: Duration,
    pub is_short: bool,
    pub available: u64,
    pub arena_bytes: u64,
    pub offered_bytes: u64,
    /// On offering and taking back, so far.
    pub time_spent: Duration,
}

#[derive(Clone, Copy, Default)]
struct LastOffer {
    time: Duration,
    time_spent_before: Duration,
    share: f64,
    arena_bytes: u64,
    /// Just after it. Any less means that slots have been taken back.
    offered_bytes: u64,
}

pub(crate) struct Offering {
    cushion: u64,
    last: LastOffer,
}

impl Offering {
    pub(crate) fn new(total_bytes: u64) -> Self {
        Self { cushion: cushion(total_bytes), last: LastOffer::default() }
    }

    /// The share of the arena to offer now, if it is time to. `note_offer` follows.
    pub(crate) fn decide(&self, seen: &OfferObservation) -> Option<f64> {
        let wants_all = seen.is_short || seen.idle_for >= IDLE_AFTER;
        let share = if wants_all { 1.0 } else { self.share_while_busy(seen) };
        let last = &self.last;
        let still_stands =
            share <= last.share && seen.offered_bytes == last.offered_bytes && seen.arena_bytes <= last.arena_bytes;
        let is_affordable = seen.time - last.time >= (seen.time_spent - last.time_spent_before) * TIME_SHARE;
        (share > 0.0 && !still_stands && (wants_all || is_affordable)).then_some(share)
    }

    pub(crate) fn note_offer(&mut self, before: &OfferObservation, share: f64, offered_bytes: u64) {
        let OfferObservation { time, time_spent, arena_bytes, .. } = *before;
        self.last = LastOffer { time, time_spent_before: time_spent, share, arena_bytes, offered_bytes };
    }

    fn share_while_busy(&self, seen: &OfferObservation) -> f64 {
        let share = self.cushion.saturating_sub(seen.available) as f64 / seen.arena_bytes as f64;
        MOST_BUSY_SHARE.min((share * SHARE_STEPS).ceil() / SHARE_STEPS)
    }
}
