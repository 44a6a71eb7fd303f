//! What to read next and into which slot: demand first, then forecasts, then the warm profile.
//!
//! Plain data with no locks of its own. Every queue has its full capacity from the start.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::arena::write_back::Outbox;
use crate::cache::layout::{LayerLayout, Layout};
use crate::cache::{Cache, ExtentSet, Key, Lease, Routes, SlotId};
use crate::error::Error;
use crate::telemetry::{LayerStats, PrefetchStats};

/// Reads in flight beyond which a guess must wait, so that it never delays a demand read by much.
const GUESS_DEPTH: u32 = 6;
/// Forecasts may hold one slot in this many.
const HELD_SHARE: u32 = 3;

/// One routed expert, lent out until its session moves on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct ExpertLease {
    pub(crate) layer: u32,
    pub(crate) expert: u32,
    pub(crate) slot: SlotId,
    pub(crate) generation: u32,
}

impl ExpertLease {
    pub fn expert(&self) -> u32 {
        self.expert
    }

    pub(crate) fn on_slot(&self) -> Lease {
        Lease { slot: self.slot, generation: self.generation }
    }
}

/// One read, and the sole right to write its room in the slot.
#[derive(Debug)]
pub struct Job {
    pub slot: SlotId,
    pub layer: usize,
    pub expert: u32,
    pub extent: usize,
    pub room: Range<usize>,
}

/// An expert that is expected soon. One that is not worth a read is still worth keeping.
#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub key: Key,
    pub read: bool,
}

#[derive(Clone, Default)]
struct SlotNotes {
    held: bool,
    prefetched: bool,
    fault: Option<Error>,
}

pub struct Schedule {
    pub cache: Cache,
    pub layers: Vec<LayerStats>,
    pub prefetch: PrefetchStats,
    /// Uses of each expert, for the warm profile.
    pub heat: Vec<f32>,
    pub in_flight: u32,
    pub outbox: Option<Outbox>,
    layout: Arc<Layout>,
    notes: Vec<SlotNotes>,
    demand: VecDeque<Job>,
    wishes: VecDeque<Key>,
    /// Leases that keep forecast experts until their layer is routed.
    holds: Vec<(usize, Lease)>,
    /// Hottest last.
    warm: Vec<Key>,
}

impl Schedule {
    pub fn new(layout: Arc<Layout>, cache: Cache) -> Self {
        let slots = cache.slots().len();
        let most_extents = layout.layers.iter().map(|layer| layer.extents.len()).max().unwrap_or(0);
        let counters =
            |layer: &LayerLayout| LayerStats { layer: layer.block, experts: layer.experts, ..LayerStats::default() };
        Self {
            cache,
            layers: layout.layers.iter().map(counters).collect(),
            prefetch: PrefetchStats::default(),
            heat: vec![0.0; layout.keys.count()],
            in_flight: 0,
            outbox: None,
            notes: vec![SlotNotes::default(); slots],
            demand: VecDeque::with_capacity(slots * most_extents),
            wishes: VecDeque::with_capacity(slots),
            holds: Vec::with_capacity(slots),
            warm: Vec::new(),
            layout,
        }
    }

    /// Whether the expert is whole without a read having been made for this use of it.
    pub fn is_hit(&self, key: Key) -> bool {
        let whole = self.layout.layers[self.layout.keys.layer(key)].all_extents();
        self.cache.has(key, whole) && self.cache.slot_of(key).is_some_and(|slot| !self.notes[slot as usize].prefetched)
    }

    /// Counts a layer's real routes, which end the forecasts for it. Those not `wanted` are served by the tier above.
    pub fn route(&mut self, routes: &Routes, wanted: &Routes) {
        let layer = routes.layer();
        for &expert in routes.experts() {
            self.heat[self.layout.keys.key(layer, expert) as usize] += routes.uses(expert).weight() as f32;
        }
        self.layers[layer].l1_hits += (routes.experts().len() - wanted.experts().len()) as u64;
        for &expert in wanted.experts() {
            let key = self.layout.keys.key(layer, expert);
            if self.is_hit(key) {
                self.layers[layer].hits += 1;
            } else {
                self.layers[layer].misses += 1;
                self.prefetch.used +=
                    u64::from(self.cache.slot_of(key).is_some_and(|slot| self.notes[slot as usize].prefetched));
            }
        }
        self.drop_forecasts(layer);
    }

    /// Forgets every wish, and lets go of what was held for layers up to `through`.
    pub fn drop_forecasts(&mut self, through: usize) {
        self.wishes.clear();
        for (_, lease) in self.holds.extract_if(.., |(layer, _)| *layer <= through) {
            let notes = &mut self.notes[lease.slot as usize];
            (notes.held, notes.prefetched) = (false, false);
            self.cache.release(lease).expect("a hold is released once");
        }
    }

    /// Moves experts from `pending` to `leases` until the slots run out: whole ones first, then those on their way.
    pub fn lease(&mut self, layer: usize, pending: &mut Vec<u32>, leases: &mut Vec<ExpertLease>) {
        let whole = self.layout.layers[layer].all_extents();
        self.lease_where(layer, pending, leases, |cache, key| cache.has(key, whole));
        self.lease_where(layer, pending, leases, |cache, key| cache.slot_of(key).is_some());
        self.lease_where(layer, pending, leases, |_, _| true);
        if !pending.is_empty() && !self.holds.is_empty() {
            self.drop_forecasts(usize::MAX);
            self.lease_where(layer, pending, leases, |_, _| true);
        }
    }

    /// As the cache's own `lease`, but an expert that is evicted may go to the SSD tier.
    pub fn lease_slot(&mut self, key: Key) -> Option<Lease> {
        self.outbox.iter().for_each(|outbox| outbox.make_way(&mut self.cache, &self.layout, key));
        self.cache.lease(key)
    }

    fn lease_where(
        &mut self,
        layer: usize,
        pending: &mut Vec<u32>,
        leases: &mut Vec<ExpertLease>,
        chosen: impl Fn(&Cache, Key) -> bool,
    ) {
        pending.retain(|&expert| {
            let key = self.layout.keys.key(layer, expert);
            let lease = chosen(&self.cache, key).then(|| self.lease_slot(key)).flatten();
            leases.extend(lease.map(|Lease { slot, generation }| ExpertLease {
                layer: layer as u32,
                expert,
                slot,
                generation,
            }));
            lease.is_none()
        });
    }

    /// Queues the reads that `leases` lack for `extents`, and returns how many there are.
    pub fn demand(&mut self, leases: &[ExpertLease], extents: ExtentSet) -> usize {
        let before = self.demand.len();
        for lease in leases {
            let missing = self.cache.begin_reads(lease.on_slot(), extents).expect("a session's leases are live");
            for extent in missing.iter() {
                self.notes[lease.slot as usize].fault = None;
                self.demand.push_back(self.job(lease.slot, extent));
            }
        }
        self.demand.len() - before
    }

    /// Replaces the wishes, likeliest first. Returns whether any needs a read.
    pub fn wish(&mut self, wishes: &[Wish]) -> bool {
        self.wishes.clear();
        for &Wish { key, read } in wishes {
            if self.cache.slot_of(key).is_some() {
                self.hold(key);
            }
            let whole = self.layout.layers[self.layout.keys.layer(key)].all_extents();
            if read && !self.cache.has(key, whole) && self.wishes.len() < self.notes.len() {
                self.wishes.push_back(key);
            }
        }
        !self.wishes.is_empty()
    }

    pub fn warm(&mut self, hottest_last: Vec<Key>) {
        self.warm = hottest_last;
    }

    pub fn next_job(&mut self) -> Option<Job> {
        let job = self.demand.pop_front().or_else(|| self.next_wished()).or_else(|| self.next_warm())?;
        self.in_flight += 1;
        Some(job)
    }

    pub fn has_more_jobs(&self) -> bool {
        !self.demand.is_empty() || (!self.wishes.is_empty() && self.in_flight < GUESS_DEPTH)
    }

    pub fn finish(&mut self, job: Job, fault: Option<Error>) {
        self.in_flight -= 1;
        self.cache.finish_read(job.slot, job.extent, fault.is_none());
        let key = self.layout.keys.key(job.layer, job.expert);
        if let Some(outbox) = &self.outbox
            && self.cache.has(key, self.layout.layers[job.layer].all_extents())
        {
            outbox.arrived(key);
        }
        if fault.is_some() {
            // Guessing stops, or it would ask a broken source for the same bytes without end.
            self.wishes.clear();
            self.warm.clear();
            self.notes[job.slot as usize].fault = fault;
        }
    }

    pub fn fault(&self, slot: SlotId) -> Option<&Error> {
        self.notes[slot as usize].fault.as_ref()
    }

    pub fn is_queued(&self, slot: SlotId, extent: usize) -> bool {
        self.demand.iter().any(|job| (job.slot, job.extent) == (slot, extent))
    }

    pub fn job(&self, slot: SlotId, extent: usize) -> Job {
        let key = self.cache.slot(slot).key.expect("a slot being read has an expert");
        let layer = self.layout.keys.layer(key);
        let place = &self.layout.layers[layer].extents[extent];
        Job {
            slot,
            layer,
            expert: self.layout.keys.expert(key),
            extent,
            room: place.slot_offset..place.slot_offset + place.room,
        }
    }

    fn hold(&mut self, key: Key) -> Option<Lease> {
        if let Some(slot) = self.cache.slot_of(key).filter(|&slot| self.notes[slot as usize].held) {
            return Some(Lease { slot, generation: self.cache.slot(slot).generation });
        }
        let layer = self.layout.keys.layer(key);
        if self.holds.len() as u32 >= self.cache.slots_for(layer) / HELD_SHARE {
            return None;
        }
        let lease = self.lease_slot(key)?;
        self.notes[lease.slot as usize].held = true;
        self.holds.push((layer, lease));
        Some(lease)
    }

    /// Begins the first read that the expert still lacks.
    fn begin_one(&mut self, key: Key, lease: Lease) -> Option<Job> {
        let mut extents = self.layout.layers[self.layout.keys.layer(key)].all_extents().iter();
        let extent = extents.find(|&extent| {
            self.cache.begin_reads(lease, ExtentSet::only(extent)).is_ok_and(|began| !began.is_empty())
        })?;
        Some(self.job(lease.slot, extent))
    }

    /// A wish takes its slot only now, so that one that is dropped in time evicts nothing.
    fn next_wished(&mut self) -> Option<Job> {
        while self.in_flight < GUESS_DEPTH {
            let key = *self.wishes.front()?;
            if let Some(job) = self.hold(key).and_then(|lease| self.begin_one(key, lease)) {
                self.prefetch.issued +=
                    u64::from(!std::mem::replace(&mut self.notes[job.slot as usize].prefetched, true));
                return Some(job);
            }
            self.wishes.pop_front();
        }
        None
    }

    /// Warming fills free slots only, and only while the source is otherwise idle.
    fn next_warm(&mut self) -> Option<Job> {
        while self.in_flight == 0 {
            let key = *self.warm.last()?;
            let is_new = self.cache.slot_of(key).is_none();
            if !is_new || self.cache.has_free_slot(self.layout.keys.layer(key)) {
                let lease = self.cache.lease(key)?;
                let job = self.begin_one(key, lease);
                self.cache.release(lease).expect("the lease was just taken");
                self.prefetch.warmed += u64::from(is_new);
                if job.is_some() {
                    return job;
                }
            }
            self.warm.pop();
        }
        None
    }
}
