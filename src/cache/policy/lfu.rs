//! Least frequently used since it was loaded: SLFU that forgets an expert when it is evicted.

use super::interface::Policy;
use super::slfu::Slfu;
use crate::cache::keys::{Key, Keys};
use crate::cache::routes::Uses;

pub(super) struct Lfu(Slfu);

impl Lfu {
    pub(super) fn new(keys: &Keys, slots: u32) -> Self {
        Self(Slfu::new(keys, slots))
    }
}

impl Policy for Lfu {
    fn record(&mut self, key: Key, uses: Uses) {
        self.0.record(key, uses);
    }

    fn evicted(&mut self, key: Key) {
        self.0.forget(key);
    }

    fn offer(&mut self, key: Key) {
        self.0.offer(key);
    }

    fn withdraw(&mut self, key: Key) {
        self.0.withdraw(key);
    }

    fn victim(&mut self) -> Option<Key> {
        self.0.victim()
    }
}
