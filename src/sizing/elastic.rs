//! When an elastic arena shrinks and grows. See docs/memory.md.
//!
//! It keeps some memory free, its headroom, and gives back any shortfall at once. Above the headroom and a dead band it
//! grows by a step a second, but only after a calm spell, which doubles each time that growth is followed by a shortage.
//! So a neighbour that comes and goes cannot make it swing for long.
//!
//! Arenas in different processes need no word with each other. They all see the same free memory, and the headroom rises
//! with an arena's size, so the larger one shrinks while the smaller one grows. An idle one keeps more free still.

use std::time::Duration;

use crate::MIB;

/// A neighbour that grows at 500 MiB a second takes about twenty looks to use this up.
pub(super) const LEAST_HEADROOM: u64 = 48 * MIB;
/// What must be left over for a process to load something that it cannot do without.
pub(crate) const START_UP_HEADROOM: u64 = LEAST_HEADROOM / 2;
const LEAST_BAND: u64 = 4 * MIB;
/// The headroom is also one part in this many of the arena, up to `LARGE_ARENA`, and from there rises as the square root.
const HEADROOM_SHARE: u64 = 16;
const LARGE_ARENA: u64 = 16 << 30;
/// An idle arena's headroom may have this many more such parts.
const MOST_IDLE_SHARES: u64 = 3;

const GROWTH_INTERVAL: Duration = Duration::from_secs(1);
const LEAST_GROWTH: u64 = 16 * MIB;
const GROWTH_SHARE: u64 = 16;
const LEAST_CALM: Duration = Duration::from_secs(3);
const MOST_CALM: Duration = Duration::from_secs(300);
/// After so long with no shortage, the calm spell is short again.
const FORGET_AFTER: Duration = Duration::from_secs(900);
const IDLE_AFTER: Duration = Duration::from_secs(15);

/// Memory is looked at often enough that nothing slower than this could use it all between two looks.
const FASTEST_GROWTH_PER_SECOND: f64 = (4_u64 << 30) as f64;
const LEAST_LOOK_INTERVAL: Duration = Duration::from_millis(5);
const MOST_LOOK_INTERVAL: Duration = Duration::from_millis(200);

/// One look at memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Observation {
    /// Since the arena was made.
    pub time: Duration,
    pub available: u64,
    pub arena_bytes: u64,
    /// Since the arena was last used, or `Duration::MAX`.
    pub idle_for: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resize {
    Keep,
    /// By at least so many bytes.
    Shrink(u64),
    /// By at most so many.
    Grow(u64),
}

pub(crate) struct Governor {
    largest_slot: u64,
    /// What an idle arena adds to its headroom. It rises only as others take what was given back, so an arena with no
    /// rival loses next to nothing by resting.
    idle_headroom: u64,
    last_shortage: Option<Duration>,
    last_growth: Option<Duration>,
    calm_needed: Duration,
    /// Whether there has been room for a whole step that was not taken.
    has_passed_up_room: bool,
    paused_until: Duration,
}

fn headroom_share(arena_bytes: u64) -> u64 {
    if arena_bytes <= LARGE_ARENA {
        return arena_bytes / HEADROOM_SHARE;
    }
    (u128::from(arena_bytes) * u128::from(LARGE_ARENA)).isqrt() as u64 / HEADROOM_SHARE
}

fn dead_band(arena_bytes: u64) -> u64 {
    LEAST_BAND + headroom_share(arena_bytes) / HEADROOM_SHARE
}

/// What a busy arena of this size leaves available once it has settled.
pub(crate) fn settled_headroom(arena_bytes: u64) -> u64 {
    LEAST_HEADROOM + headroom_share(arena_bytes) + dead_band(arena_bytes)
}

pub(crate) fn look_interval(available: u64) -> Duration {
    let to_use_it_all = Duration::from_secs_f64(available as f64 / FASTEST_GROWTH_PER_SECOND);
    to_use_it_all.clamp(LEAST_LOOK_INTERVAL, MOST_LOOK_INTERVAL)
}

/// How much a process that is starting may take before it looks again: little enough that several can do so at once,
/// and that an elastic neighbour has time to give way. Zero means that it should wait.
pub(crate) fn start_up_step(available: u64) -> u64 {
    if available < LEAST_HEADROOM { 0 } else { (available - START_UP_HEADROOM) / 3 }
}

impl Governor {
    pub(crate) fn new(largest_slot: u64) -> Self {
        Self {
            largest_slot,
            idle_headroom: 0,
            last_shortage: None,
            last_growth: None,
            calm_needed: LEAST_CALM,
            has_passed_up_room: false,
            paused_until: Duration::ZERO,
        }
    }

    pub(crate) fn decide(&mut self, seen: Observation) -> Resize {
        let is_idle = seen.idle_for > IDLE_AFTER;
        let share = headroom_share(seen.arena_bytes);
        let headroom = LEAST_HEADROOM + share;
        let band = dead_band(seen.arena_bytes);
        let most_idle_headroom = if is_idle { (MOST_IDLE_SHARES * share).max(2 * band) } else { 0 };
        self.idle_headroom = self.idle_headroom.max(2 * band).min(most_idle_headroom);

        if seen.available < headroom + self.idle_headroom {
            let shortfall = headroom + self.idle_headroom + band - seen.available;
            self.idle_headroom += band;
            // What it gave up only for being idle, it may take back as soon as it is busy.
            if seen.available < headroom {
                self.note_shortage(seen.time);
            }
            return Resize::Shrink(shortfall);
        }
        if seen.time < self.paused_until {
            return Resize::Keep;
        }
        let spare = seen.available.saturating_sub(headroom + most_idle_headroom + band);
        let step = (seen.arena_bytes / GROWTH_SHARE).max(LEAST_GROWTH).max(self.largest_slot);
        if self.has_passed_up_room && spare < step / 2 {
            // Had the arena grown, this would be a shortage. Half a step, so that mere noise does not count.
            self.note_shortage(seen.time);
        }
        if !self.may_grow(seen.time) {
            self.has_passed_up_room |= spare >= step && !self.is_calm(seen.time);
            return Resize::Keep;
        }
        // Growing raises the headroom and the band too.
        let shares = if is_idle { 2 + MOST_IDLE_SHARES } else { 2 };
        match step.min(spare / (HEADROOM_SHARE + shares) * HEADROOM_SHARE) {
            0 => Resize::Keep,
            bytes => Resize::Grow(bytes),
        }
    }

    /// The arena has taken some of what `Resize::Grow` allowed.
    pub(crate) fn note_growth(&mut self, time: Duration) {
        self.last_growth = Some(time);
        self.has_passed_up_room = false;
    }

    /// The arena has given memory to its own host, which needs a moment to fill it.
    pub(crate) fn pause_growth(&mut self, time: Duration) {
        self.paused_until = time + LEAST_CALM;
        self.has_passed_up_room = false;
    }

    fn note_shortage(&mut self, time: Duration) {
        match self.last_shortage {
            Some(last) if time - last > FORGET_AFTER => self.calm_needed = LEAST_CALM,
            Some(last) if self.last_growth > Some(last) => self.calm_needed = (2 * self.calm_needed).min(MOST_CALM),
            _ => {}
        }
        self.last_shortage = Some(time);
        self.has_passed_up_room = false;
    }

    fn is_calm(&self, time: Duration) -> bool {
        self.last_shortage.is_none_or(|shortage| time - shortage >= self.calm_needed)
    }

    fn may_grow(&self, time: Duration) -> bool {
        let step_is_due = self.last_growth.is_none_or(|growth| time - growth >= GROWTH_INTERVAL);
        self.is_calm(time) && step_is_due
    }
}
