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
pub(crate) const IDLE_AFTER: Duration = Duration::from_secs(2);
/// A busy arena offers no more than it can keep on offer with one part in this many of a core. When other programs
/// slow it down, it uses its slots less often and can afford more, just as its governor is likelier to be late.
const TIME_SHARE: u32 = 64;
const COST_INTERVAL: Duration = Duration::from_millis(200);
/// The most that the cost of one interval may change the offer by, as a factor.
const MOST_ADJUSTMENT: f64 = 2.0;
/// Whatever it costs. A neighbour gets pages on offer more slowly than free ones, so even this gains the governor time.
const LEAST_AFFORDABLE: u64 = 24 * MIB;

/// Linux takes pages on offer before it takes stale files that it once saw read twice. Refilling a slot would then cost
/// another, without end. So after a loss a busy arena offers nothing for a while, and the page cache gives way.
const PAUSE_AFTER_LOSS: Duration = Duration::from_secs(1);
/// Pinning a large arena again takes seconds, so it stays pinned between the turns of a conversation.
const UNPIN_AFTER: Duration = Duration::from_secs(30);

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
    /// The governor cannot watch memory while it does that.
    pub is_about_to_grow: bool,
    pub available: u64,
    pub arena_bytes: u64,
    pub offered_bytes: u64,
    /// So far.
    pub lost_experts: u64,
    /// CPU time on offering and taking back, so far.
    pub time_spent: Duration,
}

#[derive(Clone, Copy, Default)]
struct LastOffer {
    share: f64,
    arena_bytes: u64,
    /// Just after it. Any less means that slots have been taken back.
    offered_bytes: u64,
}

pub(crate) struct Offering {
    cushion: u64,
    affordable_bytes: u64,
    cost_judged_at: Duration,
    time_spent_by_then: Duration,
    losses_seen: u64,
    paused_until: Duration,
    last: LastOffer,
}

impl Offering {
    pub(crate) fn new(total_bytes: u64) -> Self {
        Self {
            cushion: cushion(total_bytes),
            affordable_bytes: LEAST_AFFORDABLE,
            cost_judged_at: Duration::ZERO,
            time_spent_by_then: Duration::ZERO,
            losses_seen: 0,
            paused_until: Duration::ZERO,
            last: LastOffer::default(),
        }
    }

    /// The share of the arena to offer now, unless the last offer still stands. `note_offer` follows.
    pub(crate) fn decide(&mut self, seen: &OfferObservation) -> Option<f64> {
        self.judge_cost(seen);
        if seen.lost_experts != self.losses_seen {
            self.losses_seen = seen.lost_experts;
            self.paused_until = seen.time + PAUSE_AFTER_LOSS;
        }
        let wants_all = seen.is_short || seen.idle_for >= IDLE_AFTER;
        let share = if wants_all { 1.0 } else { self.share_while_busy(seen) };
        let last = &self.last;
        let is_untouched = seen.offered_bytes == last.offered_bytes && seen.arena_bytes <= last.arena_bytes;
        let still_stands = is_untouched && share <= last.share;
        (share > 0.0 && !still_stands).then_some(share)
    }

    /// The share of the arena that a device may have pinned. The rest makes up the cushion.
    pub(crate) fn pinnable_share(&self, seen: &OfferObservation) -> f64 {
        if seen.idle_for >= UNPIN_AFTER {
            return 0.0;
        }
        let lacking = self.cushion.saturating_sub(seen.available);
        seen.arena_bytes.saturating_sub(lacking) as f64 / seen.arena_bytes as f64
    }

    /// The last offer left out slots that can now be offered.
    pub(crate) fn note_unpinned(&mut self) {
        self.last = LastOffer::default();
    }

    pub(crate) fn note_offer(&mut self, share: f64, arena_bytes: u64, offered_bytes: u64) {
        self.last = LastOffer { share, arena_bytes, offered_bytes };
    }

    /// A small offer that is always there protects better than a large one that is seldom renewed.
    fn judge_cost(&mut self, seen: &OfferObservation) {
        let interval = seen.time - self.cost_judged_at;
        if interval < COST_INTERVAL {
            return;
        }
        // A pause between requests says nothing of what the next one can afford.
        if seen.idle_for < COST_INTERVAL / 2 {
            let allowed = (interval / TIME_SHARE).as_secs_f64();
            let spent = (seen.time_spent - self.time_spent_by_then).as_secs_f64();
            let factor = (allowed / spent).clamp(1.0 / MOST_ADJUSTMENT, MOST_ADJUSTMENT);
            let adjusted = (self.affordable_bytes as f64 * factor) as u64;
            self.affordable_bytes = adjusted.min(self.cushion).max(LEAST_AFFORDABLE);
        }
        self.cost_judged_at = seen.time;
        self.time_spent_by_then = seen.time_spent;
    }

    fn share_while_busy(&self, seen: &OfferObservation) -> f64 {
        if seen.time < self.paused_until {
            return 0.0;
        }
        let lacking = self.cushion.saturating_sub(seen.available);
        let bytes = if seen.is_about_to_grow { lacking } else { lacking.min(self.affordable_bytes) };
        let share = bytes as f64 / seen.arena_bytes as f64;
        MOST_BUSY_SHARE.min((share * SHARE_STEPS).ceil() / SHARE_STEPS)
    }
}
