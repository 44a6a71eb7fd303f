//! Which experts a tier holds, for anyone to read without the tier's lock.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::cache::{Key, Keys};

/// It may be a moment out of date, so it guides choices and reports and never lends bytes.
pub(crate) struct KeySet(Vec<AtomicBool>);

impl KeySet {
    pub(crate) fn new(keys: &Keys) -> Self {
        Self((0..keys.count()).map(|_| AtomicBool::new(false)).collect())
    }

    pub(crate) fn contains(&self, key: Key) -> bool {
        self.0[key as usize].load(Relaxed)
    }

    pub(crate) fn insert(&self, key: Key) {
        self.0[key as usize].store(true, Relaxed);
    }

    /// Returns whether the key was a member.
    pub(crate) fn remove(&self, key: Key) -> bool {
        self.0[key as usize].swap(false, Relaxed)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Key> {
        (0..self.0.len() as Key).filter(|&key| self.contains(key))
    }
}
