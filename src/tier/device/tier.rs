//! K and R: experts in device memory.
//!
//! A schema's slots are all alike. A miss is uploaded into a spare one and runs from there. If it is admitted after
//! compute, its slot simply becomes a K slot and the victim's becomes spare, so promotion copies nothing.

use std::collections::VecDeque;

use super::fences::{self, Generation, Lane};
use super::ring::Ring;
use super::{Device, Place, Plan, Schema, Span};
use crate::arena::{ExpertLease, Shared};
use crate::cache::{Cache, ExtentSet, Key, Lease, PoolShape};
use crate::error::{Error, Result};
use crate::telemetry::{DeviceStats, TierStats};
use crate::{Arena, PolicyKind, Session};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub policy: PolicyKind,
    /// Whether an expert's first use may bring it into K.
    pub admit_cold: bool,
    /// Whether K's victims move to L2, and experts leave L2 as they enter K.
    pub demote: bool,
    /// Whether L2 is pinned for devices that want it, so that uploads need not pass through P.
    pub pin_l2: bool,
}

/// One schema's slots, which are numbered as in its banks.
struct Banks {
    lane: usize,
    first_bank: u32,
    spare: VecDeque<u32>,
    last_reader: Vec<Generation>,
}

/// The layer whose compute the host has been told to queue.
#[derive(Default)]
struct Computing {
    layer: usize,
    hits: Vec<Lease>,
    /// Misses and the spare slots that they were given.
    staged: Vec<(Key, u32)>,
    /// The L2 slots that their uploads may still be reading.
    sources: Vec<ExpertLease>,
    /// Whether every upload was queued, with compute ordered after it.
    is_whole: bool,
}

pub struct Tier {
    options: Options,
    cache: Cache,
    /// The bank slot behind each of the core's K slots.
    bank_slot: Vec<u32>,
    schemas: Vec<Banks>,
    schema_of_layer: Vec<Option<usize>>,
    lanes: Vec<Lane>,
    ring: Ring,
    arena: Arena,
    computing: Computing,
    /// Victims on their way down, and the ring buffers that they are arriving in.
    demoting: VecDeque<(Key, usize)>,
    uses: Vec<u8>,
    stats: DeviceStats,
}

impl Tier {
    pub fn new(
        arena: &Arena,
        options: Options,
        plan: &Plan,
        schemas: &[Schema],
        devices: Vec<Box<dyn Device>>,
    ) -> Result<Self> {
        let layout = &arena.shared().model.layout;
        if options.demote && arena.shared().config.staging_only {
            return Err(Error::invalid("demotion moves experts into L2, so it needs an L2"));
        }
        let mut schema_of_layer = vec![None; layout.layers.len()];
        for (index, schema) in schemas.iter().enumerate() {
            let sizes = |layer: usize| Ok(layout.layer(layer as u32)?.part_sizes().collect::<Vec<_>>());
            for &layer in &schema.layers {
                let is_alike = sizes(layer)? == sizes(schema.layers[0])?
                    && layout.layers[layer].expert_bytes() == schema.expert_bytes;
                if !is_alike || schema.device >= devices.len() || schema_of_layer[layer].replace(index).is_some() {
                    return Err(Error::invalid(format!(
                        "layer {layer} does not fit schema {index}, or its device, or is in two"
                    )));
                }
            }
        }
        let shapes: Vec<_> = schemas
            .iter()
            .zip(&plan.k)
            .map(|(schema, &slots)| PoolShape { layers: schema.layers.clone(), slots })
            .collect();
        let cache = Cache::new(&layout.keys, &shapes, options.policy);
        let banks = |(schema, k): (&Schema, &u32)| Banks {
            lane: schema.device,
            first_bank: schema.first_bank,
            spare: (0..k + plan.r).collect(),
            last_reader: vec![0; (k + plan.r) as usize],
        };
        let mut lanes: Vec<Lane> = devices.into_iter().map(Lane::new).collect();
        for lane in lanes.iter_mut().filter(|lane| lane.uses_ring && options.pin_l2) {
            let Shared { memory, model, .. } = &**arena.shared();
            match lane.device.pin(Span::new(memory.start(), memory.bytes() as usize)) {
                Ok(()) => lane.uses_ring = false,
                Err(error) => model.log.warn(&format!("uploads will be slower, as L2 cannot be pinned: {error}")),
            }
        }
        let largest = schemas.iter().map(|schema| schema.expert_bytes as usize).max().unwrap_or(0);
        let most_experts = layout.most_experts();
        let tier = TierStats {
            policy: options.policy,
            budget_bytes: plan.budget_bytes,
            allocated_bytes: plan.bytes,
            slots: cache.slots().len() as u64,
            ..TierStats::default()
        };
        let mut tier = Self {
            arena: arena.clone(),
            options,
            bank_slot: vec![0; cache.slots().len()],
            schemas: schemas.iter().zip(&plan.k).map(banks).collect(),
            schema_of_layer,
            ring: Ring::new(plan.p, largest, &mut lanes)?,
            lanes,
            computing: Computing {
                hits: Vec::with_capacity(most_experts),
                staged: Vec::with_capacity(most_experts),
                sources: Vec::with_capacity(most_experts),
                ..Computing::default()
            },
            demoting: VecDeque::with_capacity(plan.p as usize),
            uses: vec![0; layout.keys.count()],
            stats: DeviceStats { tier, transient_slots: plan.r, ring_buffers: plan.p, ..DeviceStats::default() },
            cache,
        };
        tier.publish_stats();
        arena.shared().in_l1.lock().reserve(tier.bank_slot.len());
        arena.shared().model.log.info(&tier.stats.summary());
        Ok(tier)
    }

    /// Gives each routed expert a slot in its schema's banks, and orders the compute stream after any uploads.
    /// The host then queues the layer's compute, before its next call.
    pub fn place(
        &mut self,
        session: &mut Session,
        layer: u32,
        ids: &[i32],
        top_k: u32,
        slots: &mut [i32],
    ) -> Result<()> {
        let outcome =
            self.find_residents(session, layer, ids, top_k, slots).and_then(|()| self.upload_misses(session, slots));
        self.stats.upload_seconds += session.take_busy_time().as_secs_f64();
        session.release();
        self.publish_stats();
        outcome
    }

    /// For a batch that the host assembles itself: the slots of the routed experts that are in K, and -1 for the rest,
    /// which it takes from the session. K is only read.
    pub fn lend(
        &mut self,
        session: &mut Session,
        layer: u32,
        ids: &[i32],
        top_k: u32,
        slots: &mut [i32],
    ) -> Result<()> {
        self.find_residents(session, layer, ids, top_k, slots)?;
        let expert_bytes = self.arena.shared().model.layout.layers[layer as usize].expert_bytes();
        self.stats.bytes_uploaded += session.wanted().experts().len() as u64 * expert_bytes;
        self.publish_stats();
        Ok(())
    }

    /// The host has queued the whole pass. Nothing is left in flight.
    pub fn end_step(&mut self) -> Result<()> {
        let outcome = self.after_compute().and_then(|()| self.finish_demotions(0)).and_then(|()| {
            (0..self.ring.buffers())
                .try_for_each(|buffer| self.ring.settled(buffer, &mut self.lanes).map(drop))
                .map_err(self.at("fence"))
        });
        let mut held = self.arena.shared().in_l1.lock();
        held.clear();
        held.extend(self.cache.slots().iter().filter_map(|slot| slot.key));
        drop(held);
        self.publish_stats();
        outcome
    }

    fn banks(&mut self) -> &mut Banks {
        &mut self.schemas[self.schema_of_layer[self.computing.layer].unwrap_or(0)]
    }

    fn at(&mut self, stage: &'static str) -> impl FnOnce(Error) -> Error + use<> {
        let (lane, bank) = (self.banks().lane, self.banks().first_bank);
        fences::at(
            stage,
            self.arena.shared().model.layout.layers[self.computing.layer].block,
            bank,
            self.lanes[lane].generation(),
        )
    }

    fn find_residents(
        &mut self,
        session: &mut Session,
        layer: u32,
        ids: &[i32],
        top_k: u32,
        slots: &mut [i32],
    ) -> Result<()> {
        let model = self.arena.shared().model.clone();
        let experts = model.layout.layer(layer)?.experts as usize;
        let layer = layer as usize;
        if self.schema_of_layer[layer].is_none() || slots.len() != experts || !session.is_on(&self.arena) {
            return Err(Error::invalid(format!(
                "layer {layer} is not in the tier, or the slots or the session do not fit it"
            )));
        }
        self.finish_demotions(0)?;
        self.after_compute()?;
        let key_of = |expert| model.layout.keys.key(layer, expert);
        // With demotion L2 must know how hot K's experts are, for when they arrive. Without, it should forget them.
        session.route_past(layer as u32, ids, top_k, self.options.demote, |expert| {
            self.cache.slot_of(key_of(expert)).is_some()
        })?;
        self.cache.record(session.routes());
        (self.computing.layer, self.computing.is_whole) = (layer, false);
        let lane = self.banks().lane;
        let reader = self.lanes[lane].announce_reader();
        for &expert in session.routes().experts() {
            let key = key_of(expert);
            self.uses[key as usize] = self.uses[key as usize].saturating_add(1);
            slots[expert as usize] = -1;
            if let Some(lease) = self.cache.slot_of(key).and_then(|_| self.cache.lease(key)) {
                let slot = self.bank_slot[lease.slot as usize];
                self.banks().last_reader[slot as usize] = reader;
                self.computing.hits.push(lease);
                slots[expert as usize] = slot as i32;
            }
        }
        self.stats.tier.hits += self.computing.hits.len() as u64;
        self.stats.tier.misses += session.wanted().experts().len() as u64;
        Ok(())
    }

    fn upload_misses(&mut self, session: &mut Session, slots: &mut [i32]) -> Result<()> {
        let (model, layer) = (self.arena.shared().model.clone(), self.computing.layer);
        let parts = model.layout.layers[layer].part_sizes().len() as u32;
        let (mut remaining, lane) = (session.wanted().experts().len(), self.banks().lane);
        while self.banks().spare.len() < remaining {
            // More misses than R slots: K's coldest make way.
            let freed = self
                .cache
                .evict(layer)
                .ok_or_else(|| Error::invalid("the batch routes to more experts than K and R hold"))?;
            let slot = self.bank_slot[freed as usize];
            self.banks().spare.push_back(slot);
        }
        while remaining > 0 {
            let wave = session.wave((1 << parts) - 1)?;
            let queued = wave.leases().iter().enumerate().try_for_each(|(index, lease)| {
                let slot = self.banks().spare.pop_front().expect("there is a spare slot for each miss");
                self.computing.staged.push((model.layout.keys.key(layer, lease.expert()), slot));
                slots[lease.expert() as usize] = slot as i32;
                self.upload(slot, parts, |part| wave.wait(index, part))
            });
            remaining = wave.remaining();
            let mut outcome = queued;
            if outcome.is_ok() && remaining == 0 {
                outcome = self.lanes[lane].compute_after_copies().map_err(self.at("fence"));
                // The host can launch compute while the last copies run.
                let has_copy_stream = self.lanes[lane].device.wants_pinned() && !self.lanes[lane].uses_ring;
                if outcome.is_ok() && has_copy_stream && session.hand_over(&mut self.computing.sources) {
                    break;
                }
            }
            // The wave's leases end soon, even after a failure, and copies may be reading their slots.
            if !self.lanes[lane].uses_ring {
                self.lanes[lane].finish_copies().map_err(self.at("fence"))?;
            }
            outcome?;
        }
        self.computing.is_whole = true;
        Ok(())
    }

    /// After a failure the slots stay leased, for the next call to try again.
    fn release_sources(&mut self) -> Result<()> {
        if !self.computing.sources.is_empty() {
            let lane = self.banks().lane;
            self.lanes[lane].finish_fenced_copies().map_err(self.at("fence"))?;
            self.arena.shared().release(&mut self.computing.sources);
        }
        Ok(())
    }

    fn upload<'a>(&mut self, slot: u32, parts: u32, bytes_of: impl Fn(u32) -> Result<&'a [u8]>) -> Result<()> {
        let (lane, first_bank) = (self.banks().lane, self.banks().first_bank);
        let reader = self.lanes[lane].generation();
        let last_reader = std::mem::replace(&mut self.banks().last_reader[slot as usize], reader);
        self.lanes[lane].copy_after(last_reader).map_err(self.at("fence"))?;
        if !self.lanes[lane].uses_ring {
            return (0..parts).try_for_each(|part| {
                let bytes = bytes_of(part)?;
                self.stats.bytes_uploaded += bytes.len() as u64;
                let to = Place { bank: first_bank + part, offset: slot as usize * bytes.len() };
                self.lanes[lane].device.upload(Span::new(bytes.as_ptr(), bytes.len()), to).map_err(self.at("upload"))
            });
        }
        let (buffer, failed) = (self.next_buffer()?, self.at("fence"));
        let room = self.ring.settled(buffer, &mut self.lanes).map_err(failed)?;
        let mut offset = 0;
        for part in 0..parts {
            let bytes = bytes_of(part)?;
            room[offset..][..bytes.len()].copy_from_slice(bytes);
            offset += bytes.len();
        }
        self.stats.bytes_uploaded += offset as u64;
        self.copy(buffer, Place { bank: first_bank, offset: slot as usize }, true).map_err(self.at("upload"))
    }

    /// Queues the copies between a ring buffer and slot number `at.offset` of the banks from `at.bank` on.
    fn copy(&mut self, buffer: usize, at: Place, upwards: bool) -> Result<()> {
        let (lane, mut offset) = (self.banks().lane, 0);
        for (bank, bytes) in (at.bank..).zip(self.arena.shared().model.layout.layers[self.computing.layer].part_sizes())
        {
            let (span, place) =
                (self.ring.lend(buffer, lane, offset, bytes), Place { bank, offset: at.offset * bytes });
            let device = &mut self.lanes[lane].device;
            if upwards { device.upload(span, place) } else { device.download(place, span) }?;
            offset += bytes;
        }
        self.ring.fence(buffer, &mut self.lanes)
    }

    /// Demotions were given their buffers in turn, so only the oldest can be in the way.
    fn next_buffer(&mut self) -> Result<usize> {
        let buffer = self.ring.advance();
        if self.demoting.front().is_some_and(|&(_, oldest)| oldest == buffer) {
            self.finish_demotions(self.demoting.len() - 1)?;
        }
        Ok(buffer)
    }

    /// The last layer's compute has been queued: fence it, and decide which of its misses stay.
    fn after_compute(&mut self) -> Result<()> {
        self.release_sources()?;
        let mut outcome = self.lanes.iter_mut().try_for_each(Lane::fence_readers).map_err(self.at("fence"));
        for index in 0..self.computing.staged.len() {
            let (key, slot) = self.computing.staged[index];
            let may_enter =
                outcome.is_ok() && self.computing.is_whole && (self.options.admit_cold || self.uses[key as usize] > 1);
            let Some((lease, victim)) = may_enter.then(|| self.cache.admit(key)).flatten() else {
                self.banks().spare.push_back(slot);
                continue;
            };
            self.cache.begin_reads(lease, ExtentSet::only(0)).expect("the lease was just taken");
            self.cache.finish_read(lease.slot, 0, true);
            self.computing.hits.push(lease);
            self.stats.promotions += 1;
            let vacated = std::mem::replace(&mut self.bank_slot[lease.slot as usize], slot);
            if self.options.demote {
                self.arena.shared().discard(key);
            }
            if let Some(victim) = victim {
                self.banks().spare.push_back(vacated);
                outcome = if self.options.demote { self.begin_demotion(victim, vacated) } else { Ok(()) };
            }
        }
        self.computing.staged.clear();
        for lease in self.computing.hits.drain(..) {
            self.cache.release(lease).expect("the tier releases a lease once");
        }
        outcome
    }

    /// The copy stream runs in order, so a later upload into the slot cannot pass this download.
    fn begin_demotion(&mut self, victim: Key, slot: u32) -> Result<()> {
        self.stats.demotions += 1;
        if self.arena.shared().holds(victim) {
            return Ok(());
        }
        let (buffer, bank) = (self.next_buffer()?, self.banks().first_bank);
        self.ring
            .settled(buffer, &mut self.lanes)
            .map(drop)
            .and_then(|()| self.copy(buffer, Place { bank, offset: slot as usize }, false))
            .map_err(self.at("demotion"))?;
        self.demoting.push_back((victim, buffer));
        Ok(())
    }

    fn finish_demotions(&mut self, leave: usize) -> Result<()> {
        while self.demoting.len() > leave {
            let ((victim, buffer), failed) = (self.demoting.pop_front().expect("it is not empty"), self.at("demotion"));
            let arrived = self.ring.settled(buffer, &mut self.lanes).map_err(failed)?;
            let layout = &self.arena.shared().model.layout;
            self.stats.bytes_downloaded += layout.layers[layout.keys.layer(victim)].expert_bytes();
            // It can have been promoted again on its way down.
            if self.cache.slot_of(victim).is_none() {
                self.arena.shared().install(victim, arrived);
            }
        }
        Ok(())
    }

    fn publish_stats(&mut self) {
        self.stats.tier.evictions = self.cache.evictions();
        self.stats.tier.resident = self.cache.residents();
        self.stats.tier.leases = self.computing.hits.len() as u64;
        self.stats.fence_waits = self.lanes.iter().map(|lane| lane.fence_waits).sum();
        self.arena.shared().upper.lock().l1 = Some(self.stats);
    }

    #[cfg(all(test, not(feature = "loom")))]
    pub(super) fn holds(&self, key: Key) -> bool {
        self.cache.slot_of(key).is_some()
    }
}

impl Drop for Tier {
    fn drop(&mut self) {
        // The devices finish their copies as they go.
        self.lanes.clear();
        self.arena.shared().release(&mut self.computing.sources);
    }
}
