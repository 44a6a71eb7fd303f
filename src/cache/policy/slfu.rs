//! Least frequently used over the whole run: counts outlive evictions. Recency breaks ties.

use super::heap::Heap;
use super::interface::Policy;
use crate::cache::keys::{Key, Keys};
use crate::cache::routes::Uses;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    uses: u64,
    last_use: u64,
}

pub(super) struct Slfu {
    clock: u64,
    ranks: Vec<Rank>,
    idle: Heap<Rank>,
}

impl Slfu {
    pub(super) fn new(keys: &Keys, slots: u32) -> Self {
        Self { clock: 0, ranks: vec![Rank::default(); keys.count()], idle: Heap::new(keys, slots) }
    }

    pub(super) fn forget(&mut self, key: Key) {
        self.ranks[key as usize] = Rank::default();
    }
}

impl Policy for Slfu {
    fn record(&mut self, key: Key, uses: Uses) {
        self.clock += 1;
        let rank = &mut self.ranks[key as usize];
        rank.uses += u64::from(uses.weight());
        if !uses.is_scan() {
            rank.last_use = self.clock;
        }
        self.idle.rerank(key, *rank);
    }

    fn offer(&mut self, key: Key) {
        self.idle.insert(key, self.ranks[key as usize]);
    }

    fn withdraw(&mut self, key: Key) {
        self.idle.remove(key);
    }

    fn victim(&mut self) -> Option<Key> {
        self.idle.least()
    }

    fn admits(&self, candidate: Key, victim: Key) -> bool {
        self.ranks[candidate as usize].uses > self.ranks[victim as usize].uses
    }
}
