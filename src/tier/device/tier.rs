//! K and R: experts in device memory.
//!
//! A schema's slots are all alike. A miss is uploaded into a spare one and runs from there. If it is admitted after
//! compute, its slot simply becomes a K slot and the victim's becomes spare, so promotion copies nothing.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::below::{Batch, Routing, TierBelow};
use super::fences::{FailurePlace, FencedDevice, Generation};
use super::interface::{BankOffset, Device};
use super::ring::Ring;
use super::uploader::{Upload, Uploader};
use crate::cache::layout::{LayerLayout, Layout, MAX_PARTS};
use crate::cache::policy::PolicyKind;
use crate::cache::{Cache, Key, Lease, PoolShape};
use crate::error::{Error, Result};
use crate::sizing::device::{DevicePlan, Schema};
use crate::telemetry::{DeviceStats, TierStats};
use crate::tier::ram::{Leases, PolicySees, Wave};

/// The link is timed with so many uploads, or for so long.
const TIMED_UPLOADS: u32 = 64;
const TIMED_FOR: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub policy: PolicyKind,
    /// Whether an expert's first use may bring it into K.
    pub admit_cold: bool,
    /// Whether K's victims move to L2, and experts leave L2 as they enter K.
    pub demote: bool,
    /// Whether L2 is pinned for devices that want it, so that uploads need not pass through P.
    pub pin_l2: bool,
}

/// A slot's number in its schema's banks.
type BankSlot = u32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    ToDevice,
    FromDevice,
}

/// One schema's slots.
struct Banks {
    device: usize,
    first_bank: u32,
    spare: VecDeque<BankSlot>,
    last_reader: Vec<Generation>,
}

/// A miss, and the spare slot that it runs from.
#[derive(Clone, Copy)]
struct Staged {
    key: Key,
    slot: BankSlot,
}

/// A victim on its way down, and the ring buffer that it is arriving in.
struct Demotion {
    key: Key,
    buffer: usize,
}

/// The layer whose compute the host has been told to queue.
struct Computing {
    layer: usize,
    hits: Vec<Lease>,
    staged: Vec<Staged>,
    /// The L2 slots that uploads may still be reading.
    sources: Leases,
    /// Whether every upload was queued, with compute ordered after it.
    is_fully_uploaded: bool,
    /// Whether a copy that has not been waited for may be reading one of the session's slots.
    reads_wave: bool,
}

pub(crate) struct DeviceTier {
    /// First, as its devices finish their copies when dropped, which needs the leases to be there.
    uploader: Uploader,
    computing: Computing,
    below: Box<dyn TierBelow>,
    options: Options,
    cache: Cache,
    /// The bank slot behind each of the core's K slots.
    bank_slot: Vec<BankSlot>,
    schemas: Vec<Banks>,
    schema_of_layer: Vec<Option<usize>>,
    demoting: VecDeque<Demotion>,
    uses: Vec<u8>,
    /// For the next forecast. It is empty if there is to be none.
    input: Vec<f32>,
    input_width: usize,
    stats: DeviceStats,
}

fn schema_of_each_layer(layout: &Layout, schemas: &[Schema], devices: usize) -> Result<Vec<Option<usize>>> {
    let mut schema_of_layer = vec![None; layout.layers.len()];
    for (index, schema) in schemas.iter().enumerate() {
        for &layer in &schema.layers {
            let shape = layout.layer(layer as u32)?;
            let first = layout.layer(schema.layers[0] as u32)?;
            let is_alike = shape.part_sizes().eq(first.part_sizes()) && shape.expert_bytes() == schema.expert_bytes;
            if !is_alike || schema.device >= devices || schema_of_layer[layer].is_some() {
                let message = format!("layer {layer} does not fit schema {index}, or its device, or is in two");
                return Err(Error::invalid(message));
            }
            schema_of_layer[layer] = Some(index);
        }
    }
    Ok(schema_of_layer)
}

impl DeviceTier {
    pub(crate) fn new(
        below: &(impl TierBelow + Clone + 'static),
        options: Options,
        plan: &DevicePlan,
        schemas: &[Schema],
        devices: Vec<Box<dyn Device>>,
    ) -> Result<Self> {
        if options.demote && !below.has_l2() {
            return Err(Error::invalid("demotion moves experts into L2, so it needs an L2"));
        }
        let layout = below.layout();
        let schema_of_layer = schema_of_each_layer(layout, schemas, devices.len())?;
        let mut shapes = Vec::new();
        let mut banks = Vec::new();
        for (schema, &resident_slots) in schemas.iter().zip(&plan.resident_slots) {
            let slots = resident_slots + plan.transient_slots;
            shapes.push(PoolShape { layers: schema.layers.clone(), slots: resident_slots });
            banks.push(Banks {
                device: schema.device,
                first_bank: schema.first_bank,
                spare: (0..slots).collect(),
                last_reader: vec![0; slots as usize],
            });
        }
        let cache = Cache::new(&layout.keys, &shapes, options.policy);
        let largest = schemas.iter().map(|schema| schema.expert_bytes as usize).max().unwrap_or(0);
        let stats = DeviceStats {
            tier: TierStats {
                policy: options.policy,
                budget_bytes: plan.budget_bytes,
                allocated_bytes: plan.bytes,
                slots: cache.capacity(),
                ..TierStats::default()
            },
            transient_slots: plan.transient_slots,
            ring_buffers: plan.ring_buffers,
            ..DeviceStats::default()
        };
        let uploader = Uploader::new(below, Ring::new(plan.ring_buffers, largest)?, devices, options.pin_l2);
        if let Some(pinning) = uploader.l2_pinning.as_ref().filter(|_| !below.is_elastic()) {
            pinning.pin_all();
        }
        let mut tier = Self {
            uploader,
            computing: Computing {
                layer: 0,
                hits: Vec::with_capacity(layout.most_experts()),
                staged: Vec::with_capacity(layout.most_experts()),
                sources: below.ram().leases(),
                is_fully_uploaded: false,
                reads_wave: false,
            },
            below: Box::new(below.clone()),
            options,
            bank_slot: vec![0; cache.slots().len()],
            cache,
            schemas: banks,
            schema_of_layer,
            demoting: VecDeque::with_capacity(plan.ring_buffers as usize),
            uses: vec![0; layout.keys.count()],
            input: Vec::new(),
            input_width: 0,
            stats,
        };
        tier.publish_stats();
        below.log().info(&tier.stats.summary());
        Ok(tier)
    }

    /// For the host's check at start: uploads an expert's parts, given end to end, into the schema's last slot, and
    /// orders compute after that. Returns the slot. The host must finish that compute before its next call.
    pub(crate) fn upload_trial(&mut self, schema: usize, parts: &[u8]) -> Result<BankSlot> {
        let layer = self.schema_of_layer.iter().position(|&owner| owner == Some(schema));
        let layer = layer.ok_or_else(|| Error::invalid(format!("schema {schema} has no layers")))?;
        let is_unused = self.stats.tier.hits + self.stats.tier.misses == 0;
        if !is_unused || parts.len() as u64 != self.below.layout().layers[layer].expert_bytes() {
            return Err(Error::invalid("a trial takes one expert's bytes, before the tier is used"));
        }
        self.computing.layer = layer;
        let place = self.failure_place();
        let slot = self.banks().last_reader.len() as BankSlot - 1;
        let buffer = self.next_buffer()?;
        self.time_link(buffer, slot).map_err(place.in_stage("upload"))?;
        let memory = self.uploader.settled(buffer).map_err(place.in_stage("fence"))?;
        memory[..parts.len()].copy_from_slice(parts);
        self.copy(buffer, slot, Direction::ToDevice).map_err(place.in_stage("upload"))?;
        self.device().compute_after_copies().map_err(place.in_stage("fence"))?;
        self.publish_stats();
        Ok(slot)
    }

    /// It uploads zeros, so that the trial cannot pass on them. The slowest device counts.
    fn time_link(&mut self, buffer: usize, slot: BankSlot) -> Result<()> {
        self.uploader.settled(buffer)?.fill(0);
        let started = Instant::now();
        let mut uploads = 0;
        while uploads < TIMED_UPLOADS && started.elapsed() < TIMED_FOR {
            self.copy(buffer, slot, Direction::ToDevice)?;
            self.uploader.settled(buffer)?;
            uploads += 1;
        }
        let rate = f64::from(uploads) * self.layer().expert_bytes() as f64 / started.elapsed().as_secs_f64();
        self.stats.link_bytes_per_second = Some(self.stats.link_bytes_per_second.map_or(rate, |other| other.min(rate)));
        Ok(())
    }

    /// Room for the rows that this layer's router saw, if they would be of use. The next `place` prefetches from them.
    pub(crate) fn room_for_input(
        &mut self,
        session: &impl Routing,
        layer: u32,
        tokens: usize,
        width: usize,
    ) -> &mut [f32] {
        self.input.clear();
        self.input_width = width;
        if session.would_forecast(layer as usize, tokens, width) {
            self.input.resize(tokens * width, 0.0);
        }
        &mut self.input
    }

    /// Gives each routed expert a slot in its schema's banks, and orders the compute stream after any uploads.
    /// The host then queues the layer's compute, before its next call.
    pub(crate) fn place(&mut self, session: &mut impl Routing, batch: Batch, slots: &mut [i32]) -> Result<()> {
        let outcome = self.find_residents(session, batch, slots).and_then(|()| self.upload_misses(session, slots));
        self.input.clear();
        self.stats.upload_seconds += session.take_busy_time().as_secs_f64();
        session.release();
        self.publish_stats();
        outcome
    }

    /// For a batch that the host assembles itself: the slots of the routed experts that are in K, and -1 for the rest,
    /// which it takes from the session. K is only read.
    pub(crate) fn lend(&mut self, session: &mut impl Routing, batch: Batch, slots: &mut [i32]) -> Result<()> {
        self.find_residents(session, batch, slots)?;
        self.stats.bytes_uploaded += session.wanted().experts().len() as u64 * self.layer().expert_bytes();
        self.publish_stats();
        Ok(())
    }

    /// As `lend`, for generated tokens. If the slots can hold all their experts, the misses go there, and may stay.
    pub(crate) fn lend_and_admit(&mut self, session: &mut impl Routing, batch: Batch, slots: &mut [i32]) -> Result<()> {
        let schema = self.schema_of_layer.get(batch.layer as usize).copied().flatten();
        let room = schema.map_or(0, |schema| self.schemas[schema].last_reader.len());
        if batch.ids.len().min(slots.len()) > room {
            return self.lend(session, batch, slots);
        }
        self.place(session, batch, slots)?;
        session.want_nothing();
        Ok(())
    }

    /// The host has queued the whole pass. Nothing is left in flight.
    pub(crate) fn end_step(&mut self) -> Result<()> {
        let outcome = self.settle();
        self.publish_stats();
        outcome
    }

    fn settle(&mut self) -> Result<()> {
        self.after_compute()?;
        self.finish_demotions()?;
        let place = self.failure_place();
        for buffer in 0..self.uploader.ring.buffers() {
            self.uploader.settled(buffer).map_err(place.in_stage("fence"))?;
        }
        Ok(())
    }

    /// The computing layer, and below, its banks and device.
    fn layer(&self) -> &LayerLayout {
        &self.below.layout().layers[self.computing.layer]
    }

    fn banks(&mut self) -> &mut Banks {
        &mut self.schemas[self.schema_of_layer[self.computing.layer].unwrap_or(0)]
    }

    fn device(&mut self) -> &mut FencedDevice {
        let index = self.banks().device;
        &mut self.uploader.devices[index]
    }

    fn failure_place(&mut self) -> FailurePlace {
        FailurePlace {
            block: self.layer().block,
            bank: self.banks().first_bank,
            generation: self.device().generation(),
        }
    }

    fn key(&self, expert: u32) -> Key {
        self.below.layout().keys.key(self.computing.layer, expert)
    }

    fn find_residents(&mut self, session: &mut impl Routing, batch: Batch, slots: &mut [i32]) -> Result<()> {
        let experts = self.below.layout().layer(batch.layer)?.experts as usize;
        let layer = batch.layer as usize;
        if self.schema_of_layer[layer].is_none() || slots.len() != experts || !session.is_on(self.below.ram()) {
            let message = format!("layer {layer} is not in the tier, or the slots or the session do not fit it");
            return Err(Error::invalid(message));
        }
        self.finish_demotions()?;
        self.after_compute()?;
        // With demotion L2 must know how hot K's experts are, for when they arrive. Without, it should forget them.
        let policy_sees = if self.options.demote { PolicySees::AllRoutes } else { PolicySees::WantedRoutes };
        let keys = &self.below.layout().keys;
        let is_resident = |expert| self.cache.slot_of(keys.key(layer, expert)).is_some();
        session.route_below(batch, policy_sees, is_resident)?;
        self.cache.record(session.routes());
        self.computing.layer = layer;
        self.computing.is_fully_uploaded = false;
        let reader = self.device().announce_reader();
        for &expert in session.routes().experts() {
            let key = self.key(expert);
            self.uses[key as usize] = self.uses[key as usize].saturating_add(1);
            slots[expert as usize] = -1;
            if self.cache.slot_of(key).is_some() {
                let lease = self.cache.lease(key).expect("a resident can be leased");
                let slot = self.bank_slot[lease.slot() as usize];
                self.banks().last_reader[slot as usize] = reader;
                self.computing.hits.push(lease);
                slots[expert as usize] = slot as i32;
            }
        }
        self.stats.tier.hits += self.computing.hits.len() as u64;
        self.stats.tier.misses += session.wanted().experts().len() as u64;
        Ok(())
    }

    /// With more misses than R slots, K's coldest experts give up theirs.
    fn free_spares(&mut self, count: usize) -> Result<()> {
        while self.banks().spare.len() < count {
            let victim = self.cache.victim(self.computing.layer);
            let victim = victim.ok_or_else(|| Error::invalid("the batch routes to more experts than K and R hold"))?;
            let freed = self.cache.evict(victim);
            self.below.device_report().resident.remove(victim);
            let slot = self.bank_slot[freed as usize];
            self.banks().spare.push_back(slot);
        }
        Ok(())
    }

    fn upload_misses(&mut self, session: &mut impl Routing, slots: &mut [i32]) -> Result<()> {
        let all_parts = (1 << self.layer().parts()) - 1;
        let place = self.failure_place();
        let has_copy_stream = self.device().inner.wants_pinned();
        let mut remaining = session.wanted().experts().len();
        self.free_spares(remaining)?;
        if !self.input.is_empty() {
            session.forecast_behind_reads(all_parts, self.input.chunks(self.input_width))?;
        }
        while remaining > 0 {
            let wave = session.next_wave(all_parts)?;
            remaining = wave.remaining();
            let mut outcome = self.upload_wave(&wave, slots);
            let reads_l2 = std::mem::take(&mut self.computing.reads_wave);
            if outcome.is_ok() && remaining == 0 {
                outcome = self.device().compute_after_copies().map_err(place.in_stage("fence"));
                // With the leases kept, the host can launch compute while the last copies run.
                if outcome.is_ok() && reads_l2 && has_copy_stream && session.can_spare_leases() {
                    session.hand_over(&mut self.computing.sources);
                    break;
                }
            }
            // The wave's leases end soon, even after a failure, and copies may be reading their slots.
            if reads_l2 {
                self.device().finish_copies().map_err(place.in_stage("fence"))?;
            }
            outcome?;
        }
        self.computing.is_fully_uploaded = true;
        Ok(())
    }

    fn upload_wave(&mut self, wave: &Wave, slots: &mut [i32]) -> Result<()> {
        let place = self.failure_place();
        for (index, lease) in wave.leases().iter().enumerate() {
            let slot = self.banks().spare.pop_front().expect("there is a spare slot for each miss");
            self.computing.staged.push(Staged { key: self.key(lease.expert()), slot });
            slots[lease.expert() as usize] = slot as i32;
            let last_reader = self.banks().last_reader[slot as usize];
            self.banks().last_reader[slot as usize] = place.generation;
            self.device().copy_after(last_reader).map_err(place.in_stage("fence"))?;
            self.upload(wave, index, slot)?;
        }
        Ok(())
    }

    fn upload(&mut self, wave: &Wave, index: usize, slot: BankSlot) -> Result<()> {
        let place = self.failure_place();
        let Banks { device, first_bank, .. } = *self.banks();
        let mut uploads = [Upload::default(); MAX_PARTS];
        let uploads = &mut uploads[..self.layer().parts() as usize];
        for (part, upload) in (0..).zip(&mut *uploads) {
            let from = wave.wait(index, part)?;
            *upload = Upload { from, to: BankOffset { bank: first_bank + part, offset: slot as usize * from.len() } };
        }
        self.stats.bytes_uploaded += self.layer().expert_bytes();
        let outcome = self.uploader.upload_from_l2(device, uploads);
        self.computing.reads_wave |= !matches!(outcome, Ok(false));
        if outcome.map_err(place.in_stage("upload"))? {
            return Ok(());
        }
        let buffer = self.next_buffer()?;
        self.uploader.upload_through(buffer, device, uploads).map_err(place.in_stage("upload"))
    }

    /// Queues the copies between a ring buffer and a slot of the computing layer's banks.
    fn copy(&mut self, buffer: usize, slot: BankSlot, direction: Direction) -> Result<()> {
        let Banks { device, first_bank, .. } = *self.banks();
        let layer = &self.below.layout().layers[self.computing.layer];
        let mut offset = 0;
        for (bank, bytes) in (first_bank..).zip(layer.part_sizes()) {
            let in_ring = self.uploader.ring.lend(buffer, device, offset, bytes);
            let in_bank = BankOffset { bank, offset: slot as usize * bytes };
            match direction {
                Direction::ToDevice => self.uploader.devices[device].inner.upload(in_ring, in_bank)?,
                Direction::FromDevice => self.uploader.devices[device].inner.download(in_bank, in_ring)?,
            }
            offset += bytes;
        }
        self.uploader.ring.fence(buffer, &mut self.uploader.devices)
    }

    /// Demotions were given their buffers in turn, so only the oldest can be in the way.
    fn next_buffer(&mut self) -> Result<usize> {
        let buffer = self.uploader.ring.advance();
        if self.demoting.front().is_some_and(|oldest| oldest.buffer == buffer) {
            self.finish_oldest_demotion()?;
        }
        Ok(buffer)
    }

    /// After a failure the slots stay leased, for the next call to try again.
    fn release_sources(&mut self) -> Result<()> {
        if !self.computing.sources.list().is_empty() {
            let place = self.failure_place();
            self.device().finish_fenced_copies().map_err(place.in_stage("fence"))?;
            self.computing.sources.release();
        }
        Ok(())
    }

    /// The last layer's compute has been queued: fence it, and decide which of its misses stay.
    fn after_compute(&mut self) -> Result<()> {
        self.release_sources()?;
        let place = self.failure_place();
        let mut outcome =
            self.uploader.devices.iter_mut().try_for_each(FencedDevice::fence_readers).map_err(place.in_stage("fence"));
        for index in 0..self.computing.staged.len() {
            let staged = self.computing.staged[index];
            let is_warm = self.options.admit_cold || self.uses[staged.key as usize] > 1;
            if outcome.is_ok() && self.computing.is_fully_uploaded && is_warm {
                outcome = self.offer_to_k(staged);
            } else {
                self.banks().spare.push_back(staged.slot);
            }
        }
        self.computing.staged.clear();
        for lease in self.computing.hits.drain(..) {
            self.cache.release(lease).expect("the tier releases a lease once");
        }
        outcome
    }

    fn offer_to_k(&mut self, staged: Staged) -> Result<()> {
        let Some(admission) = self.cache.admit(staged.key) else {
            self.banks().spare.push_back(staged.slot);
            return Ok(());
        };
        self.cache.fill(admission.lease);
        self.computing.hits.push(admission.lease);
        self.stats.promotions += 1;
        self.below.device_report().resident.insert(staged.key);
        let vacated = std::mem::replace(&mut self.bank_slot[admission.lease.slot() as usize], staged.slot);
        if let Some(victim) = admission.victim {
            self.banks().spare.push_back(vacated);
            self.below.device_report().resident.remove(victim);
        }
        if !self.options.demote {
            return Ok(());
        }
        self.below.ram().discard(staged.key)?;
        admission.victim.map_or(Ok(()), |victim| self.begin_demotion(victim, vacated))
    }

    /// The copy stream runs in order, so a later upload into the slot cannot pass this download.
    fn begin_demotion(&mut self, victim: Key, slot: BankSlot) -> Result<()> {
        self.stats.demotions += 1;
        if self.below.ram().is_complete(victim) {
            return Ok(());
        }
        let place = self.failure_place();
        let buffer = self.next_buffer()?;
        self.uploader.settled(buffer).map_err(place.in_stage("demotion"))?;
        self.copy(buffer, slot, Direction::FromDevice).map_err(place.in_stage("demotion"))?;
        self.demoting.push_back(Demotion { key: victim, buffer });
        Ok(())
    }

    fn finish_demotions(&mut self) -> Result<()> {
        while !self.demoting.is_empty() {
            self.finish_oldest_demotion()?;
        }
        Ok(())
    }

    fn finish_oldest_demotion(&mut self) -> Result<()> {
        let place = self.failure_place();
        let Demotion { key, buffer } = self.demoting.pop_front().expect("a demotion is under way");
        let arrived = self.uploader.settled(buffer).map_err(place.in_stage("demotion"))?;
        self.stats.bytes_downloaded += self.below.layout().layer_of(key).expert_bytes();
        // It can have been promoted again on its way down.
        if self.cache.slot_of(key).is_some() {
            return Ok(());
        }
        self.below.ram().install(key, arrived)
    }

    fn publish_stats(&mut self) {
        self.stats.tier.evictions = self.cache.evictions();
        self.stats.tier.resident = self.cache.residents();
        self.stats.tier.leases = self.computing.hits.len() as u64;
        self.stats.fence_waits = self.uploader.devices.iter().map(|device| device.fence_waits).sum();
        *self.below.device_report().l1.lock() = Some(self.stats);
    }
}

impl Drop for DeviceTier {
    fn drop(&mut self) {
        for key in self.cache.resident_keys() {
            self.below.device_report().resident.remove(key);
        }
    }
}
