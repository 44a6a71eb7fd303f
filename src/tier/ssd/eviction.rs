//! Which of a model's entries leaves a full SSD. It reads only what is published without a lock, so it cannot hold up
//! decode.

use crate::cache::Key;
use crate::telemetry::{KeySet, Usage};

/// What becomes of entries whose experts are in RAM too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RamCopies {
    /// They go first, as RAM will write them back when it evicts them.
    Redundant,
    /// They are like any other: the tier is inclusive, or RAM is about to go.
    Kept,
}

pub(crate) struct Eviction<'a> {
    pub usage: &'a Usage,
    pub in_ram: &'a KeySet,
    pub ram_copies: RamCopies,
    /// Whether another directory has a copy that would do as well.
    pub has_twin: &'a dyn Fn(Key) -> bool,
}

impl Eviction<'_> {
    /// `None` if every entry deserves its place more than the newcomer.
    pub(super) fn victim(&self, stored: &KeySet, newcomer: Key) -> Option<Key> {
        let heat = |&key: &Key| self.usage.heat(key);
        let twin = stored.iter().filter(|&key| (self.has_twin)(key)).min_by_key(heat);
        if twin.is_some() {
            return twin;
        }
        if self.ram_copies == RamCopies::Redundant {
            // The hottest is the last that RAM will evict.
            let redundant = stored.iter().filter(|&key| self.in_ram.contains(key)).max_by_key(heat);
            if redundant.is_some() {
                return redundant;
            }
        }
        stored.iter().min_by_key(heat).filter(|coldest| heat(coldest) < heat(&newcomer))
    }
}
