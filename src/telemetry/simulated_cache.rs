//! The cache core with no memory behind it, for asking what a size or a policy would have missed.

use crate::cache::policy::PolicyKind;
use crate::cache::{Cache, Key, Keys, Lease, PoolShape, Routes};

pub(crate) struct SimulatedCache {
    keys: Keys,
    cache: Cache,
    batch: Vec<Key>,
    leases: Vec<Lease>,
}

impl SimulatedCache {
    pub(crate) fn new(keys: &Keys, shapes: &[PoolShape], policy: PolicyKind) -> Self {
        Self { keys: keys.clone(), cache: Cache::new(keys, shapes, policy), batch: Vec::new(), leases: Vec::new() }
    }

    /// Returns how many of the batch's experts were missing.
    pub(crate) fn serve(&mut self, routes: &Routes) -> u32 {
        self.cache.record(routes);
        self.batch.clear();
        self.batch.extend(routes.experts().iter().map(|&expert| self.keys.key(routes.layer(), expert)));
        // Hits are leased first, as in the arena, so that no miss evicts one.
        self.batch.sort_by_key(|&key| self.cache.slot_of(key).is_none());
        let mut misses = 0;
        for wave in self.batch.chunks(self.cache.capacity_for(routes.layer()) as usize) {
            for &key in wave {
                self.leases.push(self.cache.lease(key).expect("a wave fits"));
            }
            for lease in self.leases.drain(..) {
                let was_missing = self.cache.fill(lease);
                misses += u32::from(was_missing);
                self.cache.release(lease).expect("the lease was just taken");
            }
        }
        misses
    }

    /// The share of the experts that it lacks which its empty slots could hold.
    pub(crate) fn room_for_the_rest(&self) -> f64 {
        let empty = self.cache.capacity() - self.cache.residents();
        let lacking = self.keys.count() as u64 - self.cache.residents();
        empty as f64 / lacking.max(1) as f64
    }
}
