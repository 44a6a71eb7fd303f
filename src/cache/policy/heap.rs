//! A min-heap of experts that can also change or drop any member, without allocating.

use crate::cache::keys::{Key, Keys};

const ABSENT: u32 = u32::MAX;

pub(super) struct Heap<R> {
    entries: Vec<(R, Key)>,
    position: Vec<u32>,
}

impl<R: Ord + Copy> Heap<R> {
    pub(super) fn new(keys: &Keys, capacity: u32) -> Self {
        Self { entries: Vec::with_capacity(capacity as usize), position: vec![ABSENT; keys.count()] }
    }

    pub(super) fn least(&self) -> Option<Key> {
        self.entries.first().map(|&(_, key)| key)
    }

    pub(super) fn insert(&mut self, key: Key, rank: R) {
        self.entries.push((rank, key));
        self.sift(self.entries.len() - 1);
    }

    /// Does nothing if the key is not a member.
    pub(super) fn rerank(&mut self, key: Key, rank: R) {
        let at = self.position[key as usize];
        if at != ABSENT {
            self.entries[at as usize].0 = rank;
            self.sift(at as usize);
        }
    }

    /// Returns whether the key was a member.
    pub(super) fn remove(&mut self, key: Key) -> bool {
        let at = self.position[key as usize];
        if at == ABSENT {
            return false;
        }
        self.position[key as usize] = ABSENT;
        self.entries.swap_remove(at as usize);
        if (at as usize) < self.entries.len() {
            self.sift(at as usize);
        }
        true
    }

    fn sift(&mut self, mut at: usize) {
        let entry = self.entries[at];
        while at > 0 && entry < self.entries[(at - 1) / 2] {
            self.place(at, self.entries[(at - 1) / 2]);
            at = (at - 1) / 2;
        }
        loop {
            let children = 2 * at + 1..self.entries.len().min(2 * at + 3);
            let least = children.min_by_key(|&child| self.entries[child]);
            let Some(child) = least.filter(|&child| self.entries[child] < entry) else { break };
            self.place(at, self.entries[child]);
            at = child;
        }
        self.place(at, entry);
    }

    fn place(&mut self, at: usize, entry: (R, Key)) {
        self.entries[at] = entry;
        self.position[entry.1 as usize] = at as u32;
    }
}
