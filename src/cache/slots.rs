//! Which expert is in which slot, who holds it, and what is still to be read.

use std::ops::Range;

use super::extents::ExtentSet;
use super::keys::{Key, Keys};
use super::policy::{Policy, PolicyKind};
use super::routes::Routes;

pub(crate) type SlotId = u32;

/// The right to read a slot. While any lease is out, the slot keeps its expert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lease {
    slot: SlotId,
    generation: u32,
}

impl Lease {
    pub(crate) fn slot(self) -> SlotId {
        self.slot
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct StaleLease;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Slot {
    pub(crate) key: Option<Key>,
    pub(crate) leases: u32,
    pub(crate) ready: ExtentSet,
    pub(crate) reading: ExtentSet,
    /// Goes up when the last lease comes back, which makes every copy of that lease stale.
    generation: u32,
    /// Whether the slot is listed in `Cache::changed`.
    has_changed: bool,
    /// It is spare, being written back, lent or retired.
    is_set_aside: bool,
}

impl Slot {
    fn is_idle(&self) -> bool {
        self.leases == 0 && self.reading.is_empty()
    }

    /// Whether no one can touch its bytes without asking the cache first.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.is_idle() && !self.is_set_aside
    }
}

/// An evicted expert whose slot is kept out of use until `Cache::finish_write_back`.
#[derive(Debug)]
pub(crate) struct PendingWriteBack {
    key: Key,
    slot: SlotId,
}

impl PendingWriteBack {
    pub(crate) fn key(&self) -> Key {
        self.key
    }

    pub(crate) fn slot(&self) -> SlotId {
        self.slot
    }
}

/// A newcomer's lease, and the expert that it replaced.
pub(crate) struct Admission {
    pub(crate) lease: Lease,
    pub(crate) victim: Option<Key>,
}

/// A slot that has been taken out of service.
pub(crate) struct Retirement {
    pub(crate) slot: SlotId,
    /// The slot's expert is now listed there, so the owner must copy its bytes before anyone can lease it.
    pub(crate) moved_to: Option<SlotId>,
}

/// Slots of one size, with the layers that use them. Pools take consecutive slot numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PoolShape {
    pub(crate) layers: Vec<usize>,
    pub(crate) slots: u32,
}

struct Pool {
    ids: Range<SlotId>,
    free: Vec<SlotId>,
    /// Slots that stand in for those that are being written back.
    spares: Vec<SlotId>,
    /// Slots that are out of service, the lowest number last.
    retired: Vec<SlotId>,
    /// The slots that are not spare, lent or retired.
    capacity: u32,
    policy: Box<dyn Policy>,
}

impl Pool {
    fn set_capacity(&mut self, capacity: u32) {
        self.capacity = capacity;
        self.policy.resized(capacity);
    }
}

pub(crate) struct Cache {
    keys: Keys,
    slots: Vec<Slot>,
    slot_of: Vec<Option<SlotId>>,
    pools: Vec<Pool>,
    pool_of_layer: Vec<usize>,
    resident_in_layer: Vec<u32>,
    evictions: u64,
    changed: Vec<SlotId>,
}

impl Cache {
    pub(crate) fn new(keys: &Keys, shapes: &[PoolShape], policy: PolicyKind) -> Self {
        let mut pool_of_layer = vec![0; keys.layers()];
        let mut pools = Vec::new();
        let mut total = 0;
        for shape in shapes {
            for &layer in &shape.layers {
                pool_of_layer[layer] = pools.len();
            }
            let ids = total..total + shape.slots;
            pools.push(Pool {
                free: ids.clone().rev().collect(),
                spares: Vec::new(),
                retired: Vec::with_capacity(ids.len()),
                capacity: shape.slots,
                policy: policy.build(keys, shape.slots),
                ids,
            });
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
            changed: Vec::with_capacity(total as usize),
        }
    }

    /// Holds back so many of a pool's slots for `evict_for_write_back`. Call it while the cache is empty.
    pub(crate) fn keep_spares(&mut self, pool: usize, count: u32) {
        let pool = &mut self.pools[pool];
        pool.set_capacity(pool.capacity - count);
        pool.spares = pool.free.split_off(pool.capacity as usize);
        for &spare in &pool.spares {
            self.slots[spare as usize].is_set_aside = true;
        }
    }

    /// Retires all but so many of a pool's slots, besides its spares. Call it while the cache is empty.
    pub(crate) fn limit_capacity(&mut self, pool: usize, capacity: u32) {
        let pool = &mut self.pools[pool];
        let surplus = pool.capacity - capacity;
        pool.retired.extend(pool.free.drain(..surplus as usize));
        pool.set_capacity(capacity);
        for &retired in &pool.retired {
            self.slots[retired as usize].is_set_aside = true;
        }
    }

    /// The experts that can be resident at once.
    pub(crate) fn capacity(&self) -> u64 {
        self.pools.iter().map(|pool| u64::from(pool.capacity)).sum()
    }

    pub(crate) fn pool_capacity(&self, pool: usize) -> u32 {
        self.pools[pool].capacity
    }

    pub(crate) fn pool_of_layer(&self, layer: usize) -> usize {
        self.pool_of_layer[layer]
    }

    /// The capacity of this layer's pool.
    pub(crate) fn capacity_for(&self, layer: usize) -> u32 {
        self.pool_capacity(self.pool_of_layer[layer])
    }

    pub(crate) fn slots(&self) -> &[Slot] {
        &self.slots
    }

    pub(crate) fn slot(&self, slot: SlotId) -> &Slot {
        &self.slots[slot as usize]
    }

    pub(crate) fn slot_of(&self, key: Key) -> Option<SlotId> {
        self.slot_of[key as usize]
    }

    pub(crate) fn resident_keys(&self) -> impl Iterator<Item = Key> {
        self.slots.iter().filter_map(|slot| slot.key)
    }

    /// Whether all of `extents` can be used now.
    pub(crate) fn has(&self, key: Key, extents: ExtentSet) -> bool {
        self.slot_of(key).is_some_and(|slot| self.slot(slot).ready.contains(extents))
    }

    pub(crate) fn evictions(&self) -> u64 {
        self.evictions
    }

    pub(crate) fn residents(&self) -> u64 {
        self.resident_in_layer.iter().copied().map(u64::from).sum()
    }

    pub(crate) fn resident_in(&self, layer: usize) -> u32 {
        self.resident_in_layer[layer]
    }

    /// Whether a miss in this layer can be served without an eviction.
    pub(crate) fn has_free_slot(&self, layer: usize) -> bool {
        !self.pools[self.pool_of_layer[layer]].free.is_empty()
    }

    /// A slot that has changed since it was last given here, for an owner that tells other threads.
    pub(crate) fn take_changed(&mut self) -> Option<SlotId> {
        let id = self.changed.pop()?;
        self.slots[id as usize].has_changed = false;
        Some(id)
    }

    /// Tells the policy what a batch routed to, resident or not.
    pub(crate) fn record(&mut self, routes: &Routes) {
        let layer = routes.layer();
        let policy = &mut self.pools[self.pool_of_layer[layer]].policy;
        policy.advance(layer, routes.tokens());
        for &expert in routes.experts() {
            policy.record(self.keys.key(layer, expert), routes.uses(expert));
        }
        policy.recorded();
    }

    /// Leases the expert's slot, giving it one first if need be. `None` when every slot is busy.
    pub(crate) fn lease(&mut self, key: Key) -> Option<Lease> {
        let id = match self.slot_of(key) {
            Some(id) if self.slot(id).is_idle() => {
                self.pool_of(key).policy.withdraw(key);
                id
            }
            Some(id) => id,
            None => self.assign(key)?,
        };
        let slot = self.change(id);
        slot.leases += 1;
        Some(Lease { slot: id, generation: slot.generation })
    }

    /// Leases a slot to a newcomer if there is a free one, or if the policy prefers it to the victim.
    pub(crate) fn admit(&mut self, key: Key) -> Option<Admission> {
        let pool = self.pool_of(key);
        let mut victim = None;
        if pool.free.is_empty() {
            let coldest = pool.policy.victim()?;
            if !pool.policy.admits(key, coldest) {
                return None;
            }
            self.evict(coldest);
            victim = Some(coldest);
        }
        let lease = self.lease(key)?;
        Some(Admission { lease, victim })
    }

    /// The policy's choice in this layer's pool. `None` when no expert there is idle.
    pub(crate) fn victim(&mut self, layer: usize) -> Option<Key> {
        self.pools[self.pool_of_layer[layer]].policy.victim()
    }

    /// Frees the slot of an expert that `victim` has just named.
    pub(crate) fn evict(&mut self, victim: Key) -> SlotId {
        self.evictions += 1;
        self.discard(victim).expect("a victim is resident and idle")
    }

    /// As `evict`, but a spare is freed in place of the victim's slot. With no spare left, it is only `evict`.
    pub(crate) fn evict_for_write_back(&mut self, victim: Key) -> Option<PendingWriteBack> {
        let slot = self.evict(victim);
        let pool = self.pool_of(victim);
        let spare = pool.spares.pop()?;
        assert_eq!(pool.free.pop(), Some(slot));
        pool.free.push(spare);
        self.slots[spare as usize].is_set_aside = false;
        self.slots[slot as usize].is_set_aside = true;
        Some(PendingWriteBack { key: victim, slot })
    }

    pub(crate) fn finish_write_back(&mut self, pending: PendingWriteBack) {
        self.pool_of(pending.key).spares.push(pending.slot);
    }

    /// Frees the expert's slot, if it has one and is idle.
    pub(crate) fn discard(&mut self, key: Key) -> Option<SlotId> {
        let id = self.slot_of(key)?;
        if !self.slot(id).is_idle() {
            return None;
        }
        self.pool_of(key).policy.withdraw(key);
        self.vacate(key);
        Some(id)
    }

    /// Takes one of a pool's slots out of service, at the cost of its coldest expert. `None` when every slot is busy.
    ///
    /// The slot is the highest that is not busy, so that what stays in service is one run of memory.
    pub(crate) fn retire(&mut self, pool: usize) -> Option<Retirement> {
        self.free_a_slot(pool)?;
        let Pool { ids, free, .. } = &self.pools[pool];
        let (position, highest_free) = free.iter().copied().enumerate().max_by_key(|&(_, id)| id)?;
        let holds_idle_expert = |&id: &SlotId| self.slot(id).key.is_some() && self.slot(id).is_idle();
        let higher_idle = (highest_free..ids.end).rev().find(holds_idle_expert);
        let retirement = match higher_idle {
            Some(slot) => {
                let target = self.pools[pool].free.pop()?;
                self.relocate(slot, target);
                Retirement { slot, moved_to: Some(target) }
            }
            None => Retirement { slot: self.pools[pool].free.remove(position), moved_to: None },
        };
        let pool = &mut self.pools[pool];
        let place = pool.retired.partition_point(|&id| id > retirement.slot);
        pool.retired.insert(place, retirement.slot);
        pool.set_capacity(pool.capacity - 1);
        self.slots[retirement.slot as usize].is_set_aside = true;
        Some(retirement)
    }

    /// The slots of a pool that are out of service. `reinstate` takes them from the end.
    pub(crate) fn retired(&self, pool: usize) -> &[SlotId] {
        &self.pools[pool].retired
    }

    /// The highest `share` of a pool's slots in service, which are the last to be filled and the first to be retired.
    pub(crate) fn highest_slots(&self, pool: usize, share: f64) -> Range<SlotId> {
        let Pool { ids, retired, .. } = &self.pools[pool];
        let count = ((ids.len() - retired.len()) as f64 * share).ceil() as u32;
        let retired_at_top = retired.iter().zip(ids.clone().rev()).take_while(|&(&retired, id)| retired == id).count();
        let end = ids.end - retired_at_top as u32;
        if share < 1.0 { end - count..end } else { ids.start..end }
    }

    /// Puts a pool's lowest retired slot back in service.
    pub(crate) fn reinstate(&mut self, pool: usize) -> SlotId {
        let pool = &mut self.pools[pool];
        let slot = pool.retired.pop().expect("a slot is retired");
        pool.free.push(slot);
        pool.set_capacity(pool.capacity + 1);
        self.change(slot).is_set_aside = false;
        slot
    }

    /// Takes a slot out of use until `take_back`, at the cost of the pool's coldest expert. `None` when all are busy.
    pub(crate) fn lend(&mut self, pool: usize) -> Option<SlotId> {
        self.free_a_slot(pool)?;
        let pool = &mut self.pools[pool];
        pool.set_capacity(pool.capacity - 1);
        let slot = pool.free.pop()?;
        self.slots[slot as usize].is_set_aside = true;
        Some(slot)
    }

    pub(crate) fn take_back(&mut self, slot: SlotId) {
        let pool = self.pools.iter_mut().find(|pool| pool.ids.contains(&slot)).expect("a slot is in a pool");
        pool.free.push(slot);
        pool.set_capacity(pool.capacity + 1);
        self.change(slot).is_set_aside = false;
    }

    pub(crate) fn release(&mut self, lease: Lease) -> Result<(), StaleLease> {
        self.check(lease)?;
        let slot = self.change(lease.slot);
        slot.leases -= 1;
        if slot.leases == 0 {
            slot.generation = slot.generation.wrapping_add(1);
        }
        self.settle(lease.slot);
        Ok(())
    }

    /// Returns those of `extents` that the caller must now read. The rest are there, or someone else is reading them.
    pub(crate) fn begin_reads(&mut self, lease: Lease, extents: ExtentSet) -> Result<ExtentSet, StaleLease> {
        self.check(lease)?;
        let slot = &mut self.slots[lease.slot as usize];
        let missing = extents - slot.ready - slot.reading;
        slot.reading = slot.reading | missing;
        Ok(missing)
    }

    pub(crate) fn finish_read(&mut self, id: SlotId, extent: usize) {
        let slot = self.change(id);
        slot.ready = slot.ready | ExtentSet::only(extent);
        self.abandon_read(id, extent);
    }

    /// Ends a read without making its extent ready.
    pub(crate) fn abandon_read(&mut self, id: SlotId, extent: usize) {
        let extent = ExtentSet::only(extent);
        let slot = self.change(id);
        assert!(slot.reading.contains(extent), "a read finished that had not begun");
        slot.reading = slot.reading - extent;
        self.settle(id);
    }

    /// For an owner that tracks no reads: a leased expert is there at once. Returns whether it was missing.
    pub(crate) fn fill(&mut self, lease: Lease) -> bool {
        let missing = self.begin_reads(lease, ExtentSet::only(0)).expect("the lease is live");
        if !missing.is_empty() {
            self.finish_read(lease.slot, 0);
        }
        !missing.is_empty()
    }

    fn check(&self, lease: Lease) -> Result<(), StaleLease> {
        let slot = self.slots.get(lease.slot as usize).ok_or(StaleLease)?;
        if slot.leases > 0 && slot.generation == lease.generation { Ok(()) } else { Err(StaleLease) }
    }

    fn change(&mut self, id: SlotId) -> &mut Slot {
        let slot = &mut self.slots[id as usize];
        if !slot.has_changed {
            slot.has_changed = true;
            self.changed.push(id);
        }
        slot
    }

    fn pool_of(&mut self, key: Key) -> &mut Pool {
        &mut self.pools[self.pool_of_layer[self.keys.layer(key)]]
    }

    /// Evicts, unless the pool has a free slot. `None` when every slot is busy.
    fn free_a_slot(&mut self, pool: usize) -> Option<()> {
        if self.pools[pool].free.is_empty() {
            let victim = self.pools[pool].policy.victim()?;
            self.evict(victim);
        }
        Some(())
    }

    fn assign(&mut self, key: Key) -> Option<SlotId> {
        let layer = self.keys.layer(key);
        self.free_a_slot(self.pool_of_layer[layer])?;
        let pool = self.pool_of(key);
        let id = pool.free.pop()?;
        pool.policy.loaded(key);
        self.change(id).key = Some(key);
        self.slot_of[key as usize] = Some(id);
        self.resident_in_layer[layer] += 1;
        Some(id)
    }

    fn clear(&mut self, id: SlotId) {
        let slot = self.change(id);
        assert!(slot.is_idle(), "a busy slot was chosen for reuse");
        slot.key = None;
        slot.ready = ExtentSet::NONE;
    }

    fn vacate(&mut self, key: Key) {
        let id = self.slot_of[key as usize].take().expect("only a resident is vacated");
        self.clear(id);
        self.resident_in_layer[self.keys.layer(key)] -= 1;
        let pool = self.pool_of(key);
        pool.policy.evicted(key);
        pool.free.push(id);
    }

    fn relocate(&mut self, from: SlotId, to: SlotId) {
        let Slot { key, ready, .. } = *self.slot(from);
        self.clear(from);
        let target = self.change(to);
        target.key = key;
        target.ready = ready;
        self.slot_of[key.expect("only a resident is moved") as usize] = Some(to);
    }

    /// Hands a slot that has just gone idle to the policy, or frees it if nothing was read into it.
    fn settle(&mut self, id: SlotId) {
        let slot = self.slots[id as usize];
        let Some(key) = slot.key else { return };
        if !slot.is_idle() {
            return;
        }
        if slot.ready.is_empty() {
            self.vacate(key);
        } else {
            self.pool_of(key).policy.offer(key);
        }
    }
}
