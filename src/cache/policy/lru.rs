//! Least recently used. A scan does not count as a use, so what it brings in leaves first.

use super::heap::Heap;
use super::interface::Policy;
use crate::cache::keys::{Key, Keys};
use crate::cache::routes::Uses;

pub(super) struct Lru {
    clock: u64,
    last_use: Vec<u64>,
    idle: Heap<u64>,
}

impl Lru {
    pub(super) fn new(keys: &Keys, slots: u32) -> Self {
        Self { clock: 0, last_use: vec![0; keys.count()], idle: Heap::new(keys, slots) }
    }
}

impl Policy for Lru {
    fn record(&mut self, key: Key, uses: Uses) {
        if !uses.is_scan() {
            self.clock += 1;
            self.last_use[key as usize] = self.clock;
            self.idle.rerank(key, self.clock);
        }
    }

    fn offer(&mut self, key: Key) {
        self.idle.insert(key, self.last_use[key as usize]);
    }

    fn withdraw(&mut self, key: Key) {
        self.idle.remove(key);
    }

    fn victim(&mut self) -> Option<Key> {
        self.idle.least()
    }
}
