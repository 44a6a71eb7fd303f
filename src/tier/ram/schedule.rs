//! What to read next and into which slot: demand first, then prefetch hints, then the warm profile.
//!
//! It takes no locks. Every queue has its full capacity from the start.

use std::collections::VecDeque;
use std::sync::Arc;

use super::offers::Offers;
use super::write_back_queue::WriteBackQueue;
use crate::cache::layout::{LayerLayout, Layout};
use crate::cache::{Cache, ExtentSet, Key, Lease, Routes, SlotId};
use crate::error::Error;
use crate::telemetry::{LayerStats, PrefetchStats};

/// Reads in flight beyond which a prefetch must wait, so that it never delays a demand read by much.
const PREFETCH_DEPTH: u32 = 6;
/// Hints may hold one slot in this many.
const HELD_SHARE: u32 = 3;

/// One read, and the sole right to write its extent of the slot. Only `Schedule::begin_read` makes one.
#[derive(Debug)]
pub(super) struct ReadJob {
    slot: SlotId,
    key: Key,
    extent: usize,
}

impl ReadJob {
    pub(super) fn slot(&self) -> SlotId {
        self.slot
    }

    pub(super) fn key(&self) -> Key {
        self.key
    }

    pub(super) fn extent(&self) -> usize {
        self.extent
    }
}

/// An expert that is expected soon. One that is not worth a read is still worth keeping.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PrefetchHint {
    pub key: Key,
    pub is_worth_reading: bool,
    /// Set by the tier: whether the expert would have been a hit anyway.
    pub was_hit: bool,
}

/// A lease that keeps a hinted expert until its layer is routed, or in a prompt's one pass, until its layer is done.
struct Hold {
    layer: usize,
    lease: Lease,
}

/// Why some of an expert's extents are not there.
#[derive(Clone)]
struct Fault {
    key: Key,
    extents: ExtentSet,
    error: Error,
}

#[derive(Clone, Default)]
struct SlotNotes {
    hold: Option<Lease>,
    is_prefetched: bool,
    /// Demand reads that no reader has taken yet.
    queued: ExtentSet,
    fault: Option<Fault>,
}

pub(super) struct Schedule {
    pub cache: Cache,
    pub offers: Offers,
    pub write_backs: Option<WriteBackQueue>,
    pub layer_stats: Vec<LayerStats>,
    pub prefetch_stats: PrefetchStats,
    /// What the last shrink could not get. A prompt could otherwise keep every slot leased from layer to layer.
    pub shrink_shortfall: u64,
    layout: Arc<Layout>,
    notes: Vec<SlotNotes>,
    in_flight: u32,
    demanded: VecDeque<ReadJob>,
    hinted: VecDeque<Key>,
    holds: Vec<Hold>,
    /// The layer that a prompt's micro-batches are going through together.
    pass_layer: Option<usize>,
    /// Hottest last.
    to_warm: Vec<Key>,
}

impl Schedule {
    pub(super) fn new(layout: Arc<Layout>, cache: Cache, offers: Offers, write_backs: Option<WriteBackQueue>) -> Self {
        let slots = cache.slots().len();
        let counters =
            |layer: &LayerLayout| LayerStats { layer: layer.block, experts: layer.experts, ..LayerStats::default() };
        Self {
            cache,
            offers,
            write_backs,
            layer_stats: layout.layers.iter().map(counters).collect(),
            prefetch_stats: PrefetchStats::default(),
            shrink_shortfall: 0,
            notes: vec![SlotNotes::default(); slots],
            in_flight: 0,
            demanded: VecDeque::with_capacity(slots * layout.most_extents()),
            hinted: VecDeque::with_capacity(slots),
            holds: Vec::with_capacity(slots),
            pass_layer: None,
            to_warm: Vec::new(),
            layout,
        }
    }

    pub(super) fn is_complete(&self, key: Key) -> bool {
        self.cache.has(key, self.layout.layer_of(key).all_extents())
    }

    fn is_prefetched(&self, key: Key) -> bool {
        self.cache.slot_of(key).is_some_and(|slot| self.notes[slot as usize].is_prefetched)
    }

    /// Whether the expert is complete without a read having been made for this use of it.
    fn is_hit(&self, key: Key) -> bool {
        self.is_complete(key) && !self.is_prefetched(key)
    }

    /// Counts a layer's real routes, which end the hints for it. Those not `wanted` are served by the tier above.
    pub(super) fn route(&mut self, routes: &Routes, wanted: &Routes) {
        self.count(routes, wanted);
        self.drop_hints_through(routes.layer());
    }

    /// As `route`, but more micro-batches follow through this layer, so what is held for it and hinted beyond it stays.
    pub(super) fn route_in_pass(&mut self, routes: &Routes, wanted: &Routes) {
        self.count(routes, wanted);
        let layer = routes.layer();
        if self.pass_layer != Some(layer) {
            self.hinted.clear();
            self.release_holds(|held_for| held_for != layer);
            self.pass_layer = Some(layer);
        }
        // The next micro-batch finds these without a read of its own.
        for &expert in wanted.experts() {
            if let Some(slot) = self.cache.slot_of(self.layout.keys.key(layer, expert)) {
                self.notes[slot as usize].is_prefetched = false;
            }
        }
    }

    fn count(&mut self, routes: &Routes, wanted: &Routes) {
        let layer = routes.layer();
        self.layer_stats[layer].l1_hits += (routes.experts().len() - wanted.experts().len()) as u64;
        for &expert in wanted.experts() {
            let key = self.layout.keys.key(layer, expert);
            self.offers.take_back(&mut self.cache, key);
            if self.is_hit(key) {
                self.layer_stats[layer].hits += 1;
            } else {
                self.layer_stats[layer].misses += 1;
                self.prefetch_stats.used += u64::from(self.is_prefetched(key));
            }
        }
    }

    /// In a pass, keeps a wave's experts for the micro-batches that follow.
    pub(super) fn hold_wave(&mut self, leases: &[Lease]) {
        for &lease in leases {
            self.hold(self.key_of(lease));
        }
    }

    pub(super) fn drop_hints(&mut self) {
        self.drop_hints_through(usize::MAX);
    }

    /// Forgets every hint, and lets go of what was held for layers up to `last_layer`.
    fn drop_hints_through(&mut self, last_layer: usize) {
        self.hinted.clear();
        self.pass_layer = None;
        self.release_holds(|held_for| held_for <= last_layer);
    }

    fn release_holds(&mut self, is_done_with: impl Fn(usize) -> bool) {
        for hold in self.holds.extract_if(.., |hold| is_done_with(hold.layer)) {
            let notes = &mut self.notes[hold.lease.slot() as usize];
            notes.hold = None;
            notes.is_prefetched = false;
            self.cache.release(hold.lease).expect("a hold is released once");
        }
    }

    /// Moves experts from `pending` to `leases` until the slots run out: complete ones first, then those on their way.
    pub(super) fn lease_wave(&mut self, layer: usize, pending: &mut Vec<u32>, leases: &mut Vec<Lease>) {
        self.lease_where(layer, pending, leases, Self::is_complete);
        self.lease_where(layer, pending, leases, |schedule, key| schedule.cache.slot_of(key).is_some());
        self.lease_where(layer, pending, leases, |_, _| true);
        if !pending.is_empty() && !self.holds.is_empty() {
            self.drop_hints();
            self.lease_where(layer, pending, leases, |_, _| true);
        }
    }

    /// All of the layer's, less those that a shrink is waiting for, and never less than a token needs.
    fn leasable_slots(&self, layer: usize) -> u32 {
        let shape = &self.layout.layers[layer];
        let awaited = self.shrink_shortfall.div_ceil(shape.slot_bytes as u64);
        let left = u64::from(self.cache.capacity_for(layer)).saturating_sub(awaited);
        (left as u32).max(shape.top_k)
    }

    fn lease_where(
        &mut self,
        layer: usize,
        pending: &mut Vec<u32>,
        leases: &mut Vec<Lease>,
        is_chosen: impl Fn(&Self, Key) -> bool,
    ) {
        let most = self.leasable_slots(layer) as usize;
        let mut left = 0;
        for index in 0..pending.len() {
            let key = self.layout.keys.key(layer, pending[index]);
            let lease = if leases.len() < most && is_chosen(self, key) { self.lease(key) } else { None };
            if let Some(lease) = lease {
                leases.push(lease);
            } else {
                pending[left] = pending[index];
                left += 1;
            }
        }
        pending.truncate(left);
    }

    /// As the cache's own `lease`, but an expert that is evicted may be written back.
    pub(super) fn lease(&mut self, key: Key) -> Option<Lease> {
        if let Some(write_backs) = &mut self.write_backs {
            write_backs.evict_for(key, &mut self.cache, &mut self.offers, &self.layout);
        }
        self.offers.lease(&mut self.cache, key)
    }

    pub(super) fn lease_if_complete(&mut self, key: Key) -> Option<Lease> {
        self.offers.take_back(&mut self.cache, key);
        if self.is_complete(key) { self.lease(key) } else { None }
    }

    pub(super) fn key_of(&self, lease: Lease) -> Key {
        self.cache.slot(lease.slot()).key.expect("a leased slot has an expert")
    }

    /// `None` if the extent is there, or on its way.
    pub(super) fn begin_read(&mut self, lease: Lease, extent: usize) -> Option<ReadJob> {
        let missing = self.cache.begin_reads(lease, ExtentSet::only(extent)).expect("the lease is live");
        if missing.is_empty() {
            return None;
        }
        Some(ReadJob { slot: lease.slot(), key: self.key_of(lease), extent })
    }

    /// Queues the reads that `leases` lack for `extents`.
    pub(super) fn demand(&mut self, leases: &[Lease], extents: ExtentSet) {
        for &lease in leases {
            for extent in extents.iter() {
                let Some(job) = self.begin_read(lease, extent) else { continue };
                let notes = &mut self.notes[job.slot as usize];
                notes.queued = notes.queued | ExtentSet::only(extent);
                self.demanded.push_back(job);
            }
        }
    }

    /// Replaces the hints, likeliest first.
    pub(super) fn hint(&mut self, hints: &mut [PrefetchHint]) {
        self.hinted.clear();
        for hint in hints {
            hint.was_hit = self.is_hit(hint.key);
            if self.cache.slot_of(hint.key).is_some() {
                self.hold(hint.key);
            }
            if hint.is_worth_reading && !self.is_complete(hint.key) && self.hinted.len() < self.notes.len() {
                self.hinted.push_back(hint.key);
            }
        }
    }

    pub(super) fn warm(&mut self, hottest_last: Vec<Key>) {
        self.to_warm = hottest_last;
    }

    /// Whether `start_read` may give one.
    pub(super) fn has_reads(&self) -> bool {
        let can_prefetch = !self.hinted.is_empty() && self.in_flight < PREFETCH_DEPTH;
        let can_warm = !self.to_warm.is_empty() && self.in_flight == 0;
        !self.demanded.is_empty() || can_prefetch || can_warm
    }

    pub(super) fn has_write_backs(&self) -> bool {
        self.write_backs.as_ref().is_some_and(|queue| !queue.is_empty())
    }

    pub(super) fn start_read(&mut self) -> Option<ReadJob> {
        let job = self.next_demanded().or_else(|| self.next_hinted()).or_else(|| self.next_to_warm())?;
        self.in_flight += 1;
        Some(job)
    }

    /// For a job that `start_read` gave.
    pub(super) fn fail_read(&mut self, job: ReadJob, error: Error) {
        self.in_flight -= 1;
        self.note_fault(&job, error);
        self.cache.abandon_read(job.slot, job.extent);
        // Reading ahead stops, or it would ask a broken source for the same bytes without end.
        self.hinted.clear();
        self.to_warm.clear();
    }

    /// For a job that `start_read` gave.
    pub(super) fn end_read(&mut self, job: ReadJob, signs_of_life: u32) {
        self.in_flight -= 1;
        self.offers.note_filled(job.slot, job.extent, signs_of_life);
        self.cache.finish_read(job.slot, job.extent);
        let is_complete = self.is_complete(job.key);
        if is_complete {
            self.notes[job.slot as usize].fault = None;
        }
        if is_complete && let Some(write_backs) = &mut self.write_backs {
            write_backs.arrived(job.key, &self.cache, &self.layout);
        }
    }

    /// For a job that its caller has filled from elsewhere.
    pub(super) fn end_install(&mut self, job: ReadJob, signs_of_life: u32) {
        self.offers.note_filled(job.slot, job.extent, signs_of_life);
        self.cache.finish_read(job.slot, job.extent);
    }

    fn note_fault(&mut self, job: &ReadJob, error: Error) {
        let noted = &mut self.notes[job.slot as usize].fault;
        let earlier =
            noted.as_ref().filter(|fault| fault.key == job.key).map_or(ExtentSet::NONE, |fault| fault.extents);
        *noted = Some(Fault { key: job.key, extents: earlier | ExtentSet::only(job.extent), error });
    }

    /// Why an extent that is neither ready nor being read is missing, if a read of it has failed.
    pub(super) fn fault(&self, slot: SlotId, extent: usize) -> Option<&Error> {
        let fault = self.notes[slot as usize].fault.as_ref()?;
        let applies = self.cache.slot(slot).key == Some(fault.key) && fault.extents.contains(ExtentSet::only(extent));
        applies.then_some(&fault.error)
    }

    pub(super) fn is_queued(&self, slot: SlotId, extent: usize) -> bool {
        self.notes[slot as usize].queued.contains(ExtentSet::only(extent))
    }

    fn can_hold_more(&self, layer: usize) -> bool {
        let slots = self.leasable_slots(layer);
        let Some(pass_layer) = self.pass_layer else {
            return (self.holds.len() as u32) < slots / HELD_SHARE;
        };
        // A pass's own layer comes first, and the next one gets what that leaves.
        let is_behind_pass_layer =
            layer != pass_layer && self.cache.pool_of_layer(layer) == self.cache.pool_of_layer(pass_layer);
        let spoken_for = if is_behind_pass_layer { self.layout.layers[pass_layer].experts } else { 0 };
        let held = self.holds.iter().filter(|hold| hold.layer == layer).count() as u32;
        held + spoken_for < slots
    }

    fn hold(&mut self, key: Key) -> Option<Lease> {
        let held = self.cache.slot_of(key).and_then(|slot| self.notes[slot as usize].hold);
        if held.is_some() {
            return held;
        }
        let layer = self.layout.keys.layer(key);
        if !self.can_hold_more(layer) {
            return None;
        }
        let lease = self.lease(key)?;
        self.notes[lease.slot() as usize].hold = Some(lease);
        self.holds.push(Hold { layer, lease });
        Some(lease)
    }

    fn begin_first_missing_read(&mut self, lease: Lease) -> Option<ReadJob> {
        let slot = self.cache.slot(lease.slot());
        let missing = self.layout.layer_of(self.key_of(lease)).all_extents() - slot.ready - slot.reading;
        let extent = missing.iter().next()?;
        self.begin_read(lease, extent)
    }

    fn next_demanded(&mut self) -> Option<ReadJob> {
        let job = self.demanded.pop_front()?;
        let notes = &mut self.notes[job.slot as usize];
        notes.queued = notes.queued - ExtentSet::only(job.extent);
        Some(job)
    }

    /// A hint takes its slot only now, so that one that is dropped in time evicts nothing.
    fn next_hinted(&mut self) -> Option<ReadJob> {
        while self.in_flight < PREFETCH_DEPTH {
            let key = *self.hinted.front()?;
            let job = self.hold(key).and_then(|lease| self.begin_first_missing_read(lease));
            let Some(job) = job else {
                self.hinted.pop_front();
                continue;
            };
            let notes = &mut self.notes[job.slot as usize];
            if !notes.is_prefetched {
                notes.is_prefetched = true;
                self.prefetch_stats.issued += 1;
            }
            return Some(job);
        }
        None
    }

    /// Warming fills free slots only, and only while the source is otherwise idle.
    fn next_to_warm(&mut self) -> Option<ReadJob> {
        while self.in_flight == 0 {
            let key = *self.to_warm.last()?;
            let is_new = self.cache.slot_of(key).is_none();
            if !is_new || self.cache.has_free_slot(self.layout.keys.layer(key)) {
                let lease =
                    self.offers.lease(&mut self.cache, key).expect("the expert has a slot, or there is a free one");
                let job = self.begin_first_missing_read(lease);
                self.cache.release(lease).expect("the lease was just taken");
                self.prefetch_stats.warmed += u64::from(is_new);
                if job.is_some() {
                    return job;
                }
            }
            self.to_warm.pop();
        }
        None
    }
}
