//! Moves experts from RAM to the SSD tier, on a thread of its own. Decode never waits for it.
//!
//! An evicted expert's slot is set aside until it has been written, and a spare takes its place. With no spare left,
//! the expert is simply not written.

use std::sync::Arc;

use crossbeam::channel::{self, Receiver, Sender};

use super::handle::Shared;
use crate::arena::Model;
use crate::cache::layout::Layout;
use crate::cache::{Cache, ExtentSet, Key, Lease, Parting, SlotId};
use crate::error::{Code, Error, Result};
use crate::prefetch::warm_start::Profile;
use crate::sizing::ram::Pool;
use crate::telemetry::SsdStats;
use crate::tier::ssd::{Ssd, SsdConfig, Writer};

/// At most one slot in this many is a spare.
const SPARE_SHARE: u32 = 16;

pub enum Errand {
    Leaving(Parting),
    Arrived(Key),
}

/// Enough for two layers' evictions, where the pool can afford it.
pub fn spares_in(pool: &Pool) -> u32 {
    let slots = pool.shape.slots;
    let is_complete = slots == pool.experts;
    if is_complete { 0 } else { slots.div_ceil(SPARE_SHARE).min(2 * pool.least_slots).min(slots - pool.least_slots) }
}

/// The schedule's end of the queue.
pub struct Outbox {
    ssd: Arc<Ssd>,
    errands: Sender<Errand>,
    inclusive: bool,
}

impl Outbox {
    pub fn new(ssd: Arc<Ssd>, slots: usize, inclusive: bool) -> (Self, Receiver<Errand>) {
        let (errands, receiver) = channel::bounded(slots);
        (Self { ssd, errands, inclusive }, receiver)
    }

    /// Before `key` is leased: if that takes an eviction, sends the victim on its way.
    pub fn make_way(&self, cache: &mut Cache, layout: &Layout, key: Key) {
        let mut is_wanted = false;
        let parting = cache.make_way(key, |victim, ready: ExtentSet| {
            let is_whole = ready == layout.layers[layout.keys.layer(victim)].all_extents();
            is_wanted = !self.inclusive && is_whole && !self.ssd.has(victim);
            is_wanted
        });
        match parting.map(|parting| self.errands.try_send(Errand::Leaving(parting)).map_err(|full| full.into_inner())) {
            Some(Ok(())) => return,
            Some(Err(Errand::Leaving(parting))) => cache.finish_parting(parting),
            _ => {}
        }
        if is_wanted {
            self.ssd.count(|counters| counters.skipped += 1);
        }
    }

    /// The expert has just become whole in RAM.
    pub fn arrived(&self, key: Key) {
        if self.inclusive && !self.ssd.has(key) && self.errands.try_send(Errand::Arrived(key)).is_err() {
            self.ssd.count(|counters| counters.skipped += 1);
        }
    }
}

/// Proof that a slot holds a whole expert, and that no one will write to it.
pub enum Intact {
    SetAside(Parting),
    Leased(Key, Lease),
}

impl Intact {
    pub fn place(&self) -> (Key, SlotId) {
        match self {
            Self::SetAside(parting) => (parting.key, parting.slot),
            Self::Leased(key, lease) => (*key, lease.slot),
        }
    }
}

pub struct Spill<'a> {
    pub shared: &'a Shared,
    pub ssd: &'a Ssd,
    pub writer: Writer,
}

impl Spill<'_> {
    /// Runs errands until `stop` closes, and then parks what RAM holds.
    pub fn run(mut self, errands: &Receiver<Errand>, stop: &Receiver<()>) {
        loop {
            let errand = channel::select_biased! {
                recv(errands) -> errand => errand.ok(),
                recv(stop) -> _ => None,
            };
            match errand {
                Some(Errand::Leaving(parting)) => self.write(Intact::SetAside(parting), true),
                Some(Errand::Arrived(key)) => self.write_resident(key),
                None => break,
            }
        }
        let state = self.shared.exchange.lock();
        let mut unsaved: Vec<Key> =
            state.schedule.cache.slots().iter().filter_map(|slot| slot.key).filter(|&key| !self.ssd.has(key)).collect();
        unsaved.sort_by(|&a, &b| state.schedule.heat[b as usize].total_cmp(&state.schedule.heat[a as usize]));
        drop(state);
        if !unsaved.is_empty() {
            self.shared.model.log.info(&format!("parking up to {} experts in the SSD cache", unsaved.len()));
        }
        unsaved.into_iter().for_each(|key| self.write_resident(key));
    }

    fn write_resident(&mut self, key: Key) {
        let layout = &self.shared.model.layout;
        let mut state = self.shared.exchange.lock();
        let cache = &mut state.schedule.cache;
        let lease =
            cache.has(key, layout.layers[layout.keys.layer(key)].all_extents()).then(|| cache.lease(key)).flatten();
        drop(state);
        if let Some(lease) = lease {
            self.write(Intact::Leased(key, lease), false);
        }
    }

    /// The coldest entry makes way if it is colder. But if RAM's copies are `redundant`, the hottest of those goes first:
    /// it is the last that RAM will evict.
    fn write(&mut self, held: Intact, redundant: bool) {
        let (Shared { model, exchange, memory, .. }, ssd, (key, _)) = (self.shared, self.ssd, held.place());
        let victim = || {
            let schedule = &exchange.lock().schedule;
            let heat = |key: &Key| schedule.heat[*key as usize] as u64;
            let in_ram = schedule.cache.slots().iter().filter_map(|slot| slot.key);
            in_ram.filter(|&other| redundant && ssd.has(other)).max_by_key(heat).or_else(|| {
                let stored = (0..schedule.heat.len() as Key).filter(|&other| ssd.has(other));
                stored.min_by_key(heat).filter(|coldest| heat(coldest) < heat(&key))
            })
        };
        let bytes = model.layout.layers[model.layout.keys.layer(key)].slot_bytes;
        self.writer.store(&model.source, key, memory.intact(&held, bytes), victim);
        match held {
            Intact::SetAside(parting) => exchange.lock().schedule.cache.finish_parting(parting),
            Intact::Leased(_, lease) => exchange.release_one(lease),
        }
    }
}

impl Model {
    /// Copies experts to an SSD cache until all are there or it is full, the hottest first if there is a warm profile in
    /// `profile_directory`. `progress` hears how many are there.
    pub fn warm_ssd(
        &self,
        config: &SsdConfig,
        profile_directory: Option<&std::path::Path>,
        mut progress: impl FnMut(u64),
    ) -> Result<SsdStats> {
        let unwritable = || Error::new(Code::Io, format!("cannot write to {}", config.directory.display()));
        let (ssd, writer) = Ssd::open(config, &self.source, &self.log)?;
        let (mut writer, keys) = (writer.ok_or_else(unwritable)?, &self.layout.keys);
        let mut order: Vec<Key> = (0..keys.count() as Key).filter(|&key| !ssd.has(key)).collect();
        if let Some(shares) = profile_directory.and_then(|directory| Profile::new(directory, self).read(self).ok()) {
            order.sort_by_key(|&key| std::cmp::Reverse(shares[keys.layer(key)][keys.expert(key) as usize]));
        }
        let largest = self.layout.layers.iter().map(|layer| layer.slot_bytes).max().unwrap_or(0);
        let mut slot =
            memmap2::MmapMut::map_anon(largest).map_err(|error| Error::new(Code::OutOfMemory, error.to_string()))?;
        for (key, present) in order.iter().copied().zip((keys.count() - order.len()) as u64 + 1..) {
            let layer = &self.layout.layers[keys.layer(key)];
            for (index, extent) in layer.extents.iter().enumerate() {
                self.source.read(key, index, &mut slot[extent.slot_offset..][..extent.room])?;
            }
            if !writer.store(&self.source, key, &slot[..layer.slot_bytes], || None) {
                break;
            }
            progress(present);
        }
        Some(ssd.stats()).filter(|stats| stats.failed_writes == 0).ok_or_else(unwritable)
    }
}
