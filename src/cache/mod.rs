//! The cache core: which expert is in which slot, who holds it, and what is still to be read.
//!
//! Safe and pure. It has no I/O, threads or clock, so production, simulation and tests all drive the same code.

mod extents;
mod keys;
pub mod layout;
pub mod policy;
mod routes;
#[cfg(test)]
mod tests;

pub use extents::ExtentSet;
pub use keys::{Key, Keys};
pub use routes::{Routes, SCAN_TOKENS, Uses};

use policy::{Policy, PolicyKind};

pub type SlotId = u32;

/// The right to read a slot. While any lease is out, the slot keeps its expert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub slot: SlotId,
    pub generation: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub struct StaleLease;

#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    pub key: Option<Key>,
    /// Goes up when the last lease comes back, which makes every copy of that lease stale.
    pub generation: u32,
    pub leases: u32,
    pub ready: ExtentSet,
    pub reading: ExtentSet,
}

impl Slot {
    fn is_idle(&self) -> bool {
        self.leases == 0 && self.reading.is_empty()
    }
}

/// An evicted expert whose slot is left as it was, until `Cache::finish_parting`.
#[derive(Debug)]
pub struct Parting {
    pub key: Key,
    pub slot: SlotId,
}

/// Slots of one size, with the layers that use them. Pools take consecutive slot numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolShape {
    pub layers: Vec<usize>,
    pub slots: u32,
}

struct Pool {
    free: Vec<SlotId>,
    /// Slots that stand in for those of parting experts. They do not count among `slots`.
    spares: Vec<SlotId>,
    policy: Box<dyn Policy>,
    slots: u32,
}

pub struct Cache {
    keys: Keys,
    slots: Vec<Slot>,
    slot_of: Vec<Option<SlotId>>,
    pools: Vec<Pool>,
    pool_of_layer: Vec<usize>,
    resident_in_layer: Vec<u32>,
    evictions: u64,
}

impl Cache {
    pub fn new(keys: &Keys, shapes: &[PoolShape], policy: PolicyKind) -> Self {
        let mut pool_of_layer = vec![0; keys.layers()];
        let mut pools = Vec::new();
        let mut total = 0;
        for shape in shapes {
            for &layer in &shape.layers {
                pool_of_layer[layer] = pools.len();
            }
            let free = (total..total + shape.slots).rev().collect();
            pools.push(Pool { free, spares: Vec::new(), policy: policy.build(keys, shape.slots), slots: shape.slots });
            total += shape.slots;
        }
        Self {
            keys: keys.clone(),
            slots: vec![Slot::default(); total as usize],
            slot_of: vec![None; keys.count()],
            pools,
            pool_of_layer,
            resident_in_layer: vec![0; keys.layers()],
            evictions: 0,
        }
    }

    /// Holds back so many slots of each pool for `make_way`. Call it while the cache is empty.
    pub fn keep_spares(&mut self, counts: impl IntoIterator<Item = u32>) {
        for (pool, count) in self.pools.iter_mut().zip(counts) {
            pool.slots -= count;
            pool.spares = pool.free.split_off(pool.slots as usize);
        }
    }

    /// The experts that can be resident at once.
    pub fn capacity(&self) -> u64 {
        self.pools.iter().map(|pool| u64::from(pool.slots)).sum()
    }

    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    pub fn slot(&self, slot: SlotId) -> &Slot {
        &self.slots[slot as usize]
    }

    pub fn slot_of(&self, key: Key) -> Option<SlotId> {
        self.slot_of[key as usize]
    }

    /// Whether all of `extents` can be used now.
    pub fn has(&self, key: Key, extents: ExtentSet) -> bool {
        self.slot_of(key).is_some_and(|slot| self.slot(slot).ready.contains(extents))
    }

    pub fn evictions(&self) -> u64 {
        self.evictions
    }

    pub fn residents(&self) -> u64 {
        self.capacity() - self.pools.iter().map(|pool| pool.free.len() as u64).sum::<u64>()
    }

    pub fn resident_in(&self, layer: usize) -> u32 {
        self.resident_in_layer[layer]
    }

    /// Whether a miss in this layer can be served without an eviction.
    pub fn has_free_slot(&self, layer: usize) -> bool {
        !self.pools[self.pool_of_layer[layer]].free.is_empty()
    }

    /// The slots that this layer can use.
    pub fn slots_for(&self, layer: usize) -> u32 {
        self.pools[self.pool_of_layer[layer]].slots
    }

    /// Tells the policy what a batch routed to, resident or not.
    pub fn record(&mut self, routes: &Routes) {
        let layer = routes.layer();
        let policy = &mut self.pools[self.pool_of_layer[layer]].policy;
        policy.advance(layer, routes.tokens());
        for &expert in routes.experts() {
            policy.record(self.keys.key(layer, expert), routes.uses(expert));
        }
        policy.recorded();
    }

    /// Leases the expert's slot, giving it one first if need be. `None` when every slot is busy.
    pub fn lease(&mut self, key: Key) -> Option<Lease> {
        let id = match self.slot_of(key) {
            Some(id) if self.slot(id).is_idle() => {
                self.pool_of(key).policy.withdraw(key);
                id
            }
            Some(id) => id,
            None => self.assign(key)?,
        };
        let slot = &mut self.slots[id as usize];
        slot.leases += 1;
        Some(Lease { slot: id, generation: slot.generation })
    }

    /// Leases a slot to a newcomer if there is a free one, or if the policy prefers it to the victim, who is returned.
    pub fn admit(&mut self, key: Key) -> Option<(Lease, Option<Key>)> {
        let pool = self.pool_of(key);
        let mut evicted = None;
        if pool.free.is_empty() {
            let victim = pool.policy.victim().filter(|&victim| pool.policy.admits(key, victim))?;
            self.throw_out(victim);
            evicted = Some(victim);
        }
        Some((self.lease(key)?, evicted))
    }

    /// Frees the slot of the policy's victim in this layer's pool. `None` when no expert there is idle.
    pub fn evict(&mut self, layer: usize) -> Option<SlotId> {
        let victim = self.pools[self.pool_of_layer[layer]].policy.victim()?;
        self.throw_out(victim)
    }

    fn throw_out(&mut self, victim: Key) -> Option<SlotId> {
        self.evictions += 1;
        self.discard(victim)
    }

    /// Makes the eviction that leasing `key` would. If the victim `is_wanted`, given its ready extents, and there is a
    /// spare, its slot is set aside.
    pub fn make_way(&mut self, key: Key, is_wanted: impl FnOnce(Key, ExtentSet) -> bool) -> Option<Parting> {
        if self.slot_of(key).is_some() || self.has_free_slot(self.keys.layer(key)) {
            return None;
        }
        let victim = self.pool_of(key).policy.victim()?;
        let is_wanted = is_wanted(victim, self.slot(self.slot_of(victim)?).ready);
        let slot = self.throw_out(victim)?;
        let pool = self.pool_of(key);
        pool.free[0] = pool.spares.pop_if(|_| is_wanted)?;
        Some(Parting { key: victim, slot })
    }

    pub fn finish_parting(&mut self, parting: Parting) {
        self.pool_of(parting.key).spares.push(parting.slot);
    }

    /// Frees the expert's slot, if it has one and is idle.
    pub fn discard(&mut self, key: Key) -> Option<SlotId> {
        let id = self.slot_of(key).filter(|&id| self.slot(id).is_idle())?;
        self.pool_of(key).policy.withdraw(key);
        self.vacate(key);
        Some(id)
    }

    pub fn check(&self, lease: Lease) -> Result<&Slot, StaleLease> {
        let slot = self.slots.get(lease.slot as usize);
        slot.filter(|slot| slot.leases > 0 && slot.generation == lease.generation).ok_or(StaleLease)
    }

    pub fn release(&mut self, lease: Lease) -> Result<(), StaleLease> {
        self.check(lease)?;
        let slot = &mut self.slots[lease.slot as usize];
        slot.leases -= 1;
        if slot.leases == 0 {
            slot.generation = slot.generation.wrapping_add(1);
        }
        self.settle(lease.slot);
        Ok(())
    }

    /// Returns those of `extents` that the caller must now read. The rest are there, or someone else is reading them.
    pub fn begin_reads(&mut self, lease: Lease, extents: ExtentSet) -> Result<ExtentSet, StaleLease> {
        self.check(lease)?;
        let slot = &mut self.slots[lease.slot as usize];
        let missing = extents - slot.ready - slot.reading;
        slot.reading = slot.reading | missing;
        Ok(missing)
    }

    pub fn finish_read(&mut self, id: SlotId, extent: usize, succeeded: bool) {
        let (slot, extent) = (&mut self.slots[id as usize], ExtentSet::only(extent));
        assert!(slot.reading.contains(extent), "a read finished that had not begun");
        slot.reading = slot.reading - extent;
        if succeeded {
            slot.ready = slot.ready | extent;
        }
        self.settle(id);
    }

    fn pool_of(&mut self, key: Key) -> &mut Pool {
        &mut self.pools[self.pool_of_layer[self.keys.layer(key)]]
    }

    fn assign(&mut self, key: Key) -> Option<SlotId> {
        if self.pool_of(key).free.is_empty() {
            self.evict(self.keys.layer(key))?;
        }
        let pool = self.pool_of(key);
        let id = pool.free.pop()?;
        pool.policy.loaded(key);
        self.slots[id as usize].key = Some(key);
        self.slot_of[key as usize] = Some(id);
        self.resident_in_layer[self.keys.layer(key)] += 1;
        Some(id)
    }

    fn vacate(&mut self, key: Key) {
        let id = self.slot_of[key as usize].take().expect("only a resident is vacated");
        let slot = &mut self.slots[id as usize];
        assert!(slot.is_idle(), "a busy slot was chosen for reuse");
        (slot.key, slot.ready) = (None, ExtentSet::NONE);
        self.resident_in_layer[self.keys.layer(key)] -= 1;
        let pool = self.pool_of(key);
        pool.policy.evicted(key);
        pool.free.push(id);
    }

    /// Hands a slot that has just gone idle to the policy, or frees it if nothing was read into it.
    fn settle(&mut self, id: SlotId) {
        let slot = self.slots[id as usize];
        let Some(key) = slot.key.filter(|_| slot.is_idle()) else { return };
        if slot.ready.is_empty() {
            self.vacate(key);
        } else {
            self.pool_of(key).policy.offer(key);
        }
    }
}
