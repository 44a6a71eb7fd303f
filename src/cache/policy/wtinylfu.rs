//! W-TinyLFU: a 10% LRU window before a segmented LRU that is 80% protected.
//!
//! An expert that leaves the window stays only if it is used more often than the main area's victim. There are few
//! enough experts to count exactly, so there is no sketch.

use super::heap::Heap;
use super::interface::Policy;
use crate::cache::keys::{Key, Keys};
use crate::cache::routes::Uses;

/// Counts halve after this many uses per slot.
const SAMPLE_PER_SLOT: u64 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Segment {
    Window,
    Probation,
    Protected,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    segment: Option<Segment>,
    last_use: u64,
    count: u32,
    counted_in_period: u64,
}

pub(super) struct WTinyLfu {
    clock: u64,
    /// Counts halve with each period.
    period: u64,
    uses_in_period: u64,
    uses_per_period: u64,
    entries: Vec<Entry>,
    idle: [Heap<u64>; 3],
    members: [u32; 3],
    window_slots: u32,
    protected_slots: u32,
}

impl WTinyLfu {
    pub(super) fn new(keys: &Keys, slots: u32) -> Self {
        let mut policy = Self {
            clock: 0,
            period: 0,
            uses_in_period: 0,
            uses_per_period: 0,
            entries: vec![Entry::default(); keys.count()],
            idle: std::array::from_fn(|_| Heap::new(keys, slots)),
            members: [0; 3],
            window_slots: 0,
            protected_slots: 0,
        };
        policy.resized(slots);
        policy
    }

    fn frequency(&self, key: Key) -> u32 {
        let entry = &self.entries[key as usize];
        entry.count >> (self.period - entry.counted_in_period).min(31)
    }

    fn oldest(&self, segment: Segment) -> Option<Key> {
        self.idle[segment as usize].least()
    }

    fn move_to(&mut self, key: Key, to: Option<Segment>) {
        let entry = &mut self.entries[key as usize];
        let mut was_idle = false;
        if let Some(from) = entry.segment {
            self.members[from as usize] -= 1;
            was_idle = self.idle[from as usize].remove(key);
        }
        entry.segment = to;
        if let Some(to) = to {
            self.members[to as usize] += 1;
            if was_idle {
                self.idle[to as usize].insert(key, entry.last_use);
            }
        }
    }

    fn spill_to_probation(&mut self, segment: Segment, slots: u32) {
        while self.members[segment as usize] > slots {
            let Some(key) = self.oldest(segment) else { break };
            self.move_to(key, Some(Segment::Probation));
        }
    }
}

impl Policy for WTinyLfu {
    fn resized(&mut self, slots: u32) {
        self.uses_per_period = SAMPLE_PER_SLOT * u64::from(slots.max(1));
        self.window_slots = slots.div_ceil(10);
        self.protected_slots = (slots - self.window_slots) * 4 / 5;
    }

    fn record(&mut self, key: Key, uses: Uses) {
        if uses.is_scan() {
            return;
        }
        self.clock += 1;
        self.uses_in_period += 1;
        if self.uses_in_period >= self.uses_per_period {
            self.period += 1;
            self.uses_in_period = 0;
        }
        let count = self.frequency(key) + uses.count;
        let entry = &mut self.entries[key as usize];
        entry.count = count;
        entry.counted_in_period = self.period;
        entry.last_use = self.clock;
        match entry.segment {
            Some(Segment::Probation) => {
                self.move_to(key, Some(Segment::Protected));
                self.spill_to_probation(Segment::Protected, self.protected_slots);
            }
            Some(segment) => self.idle[segment as usize].rerank(key, self.clock),
            None => {}
        }
    }

    fn loaded(&mut self, key: Key) {
        self.move_to(key, Some(Segment::Window));
        self.spill_to_probation(Segment::Window, self.window_slots);
    }

    fn evicted(&mut self, key: Key) {
        self.move_to(key, None);
    }

    fn offer(&mut self, key: Key) {
        let entry = self.entries[key as usize];
        self.idle[entry.segment.expect("a resident is in a segment") as usize].insert(key, entry.last_use);
    }

    fn withdraw(&mut self, key: Key) {
        self.idle[self.entries[key as usize].segment.expect("a resident is in a segment") as usize].remove(key);
    }

    fn victim(&mut self) -> Option<Key> {
        let main = self.oldest(Segment::Probation).or(self.oldest(Segment::Protected));
        let window_is_full = self.members[Segment::Window as usize] >= self.window_slots;
        match (self.oldest(Segment::Window), main) {
            (Some(candidate), Some(main)) if window_is_full && self.frequency(candidate) <= self.frequency(main) => {
                Some(candidate)
            }
            (candidate, main) => main.or(candidate),
        }
    }
}
