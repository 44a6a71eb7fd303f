//! The tier's operations. Each takes the lock once, or for a copy, once on either side of it.

use std::sync::Arc;
use std::time::Duration;

use super::hit_index::HitIndex;
use super::lease::ExpertLease;
use super::loan::{self, Loan};
use super::memory::Memory;
use super::monitor::Monitor;
use super::offers::{OfferCounters, Offers};
use super::pieces::Pinner;
use super::pins::{self, Pinning};
use super::reader::{self, Reader};
use super::resize;
use super::schedule::{PrefetchHint, Schedule};
use super::wave::{self, Leases};
use super::write_back::WriteBacks;
use super::write_back_queue::{WriteBackConfig, WriteBackQueue};
use crate::cache::layout::Layout;
use crate::cache::policy::PolicyKind;
use crate::cache::{Cache, Key, Routes};
use crate::error::Result;
use crate::sizing::one_pass::{self, PassSize, PassVerdict};
use crate::sizing::pools::Pool;
use crate::telemetry::{Cost, KeySet, LayerStats, Log, PrefetchStats, TierStats};

/// How much of its pools a new tier takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RamSize {
    All,
    /// The least that works. `grow` takes more.
    Least,
}

pub(crate) struct RamConfig {
    pub size: RamSize,
    /// Whether to lock its memory, which then cannot be offered.
    pub wants_lock: bool,
    pub pools: Vec<Pool>,
    pub policy: PolicyKind,
    pub stall_timeout: Duration,
    pub write_back: Option<WriteBackConfig>,
}

/// Which of a batch's routes the eviction policy learns from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PolicySees {
    AllRoutes,
    /// Not those that the tier above serves, so that their copies here grow cold.
    WantedRoutes,
}

impl PolicySees {
    pub(crate) fn choose<'a>(self, routes: &'a Routes, wanted: &'a Routes) -> &'a Routes {
        match self {
            Self::AllRoutes => routes,
            Self::WantedRoutes => wanted,
        }
    }
}

pub(crate) struct RamCounters {
    /// Without its policy and budget.
    pub tier: TierStats,
    pub layers: Vec<LayerStats>,
    pub prefetch: PrefetchStats,
    pub stalled: Duration,
    pub skipped_write_backs: u64,
    /// By pool, with the spares.
    pub slots_in_service: Vec<u32>,
}

/// How the reads are going, for deciding what is worth prefetching.
pub(crate) struct ReadTimes {
    /// Wall time in which some thread has waited for a read, so far.
    pub stalled: Duration,
    pub seconds_per_read: f32,
}

/// Clones share the tier. Its memory goes with the last of them, and of the handles that they have given.
#[derive(Clone)]
pub(crate) struct RamTier(Arc<Monitor>);

impl RamTier {
    pub(crate) fn new(layout: Arc<Layout>, config: RamConfig) -> Result<Self> {
        let shapes: Vec<_> = config.pools.iter().map(|pool| pool.shape.clone()).collect();
        let mut cache = Cache::new(&layout.keys, &shapes, config.policy);
        let write_backs = config.write_back.map(|config| WriteBackQueue::new(config, &mut cache));
        let mut in_service = Vec::new();
        let mut first = 0;
        for (index, pool) in config.pools.iter().enumerate() {
            if config.size == RamSize::Least {
                cache.limit_capacity(index, pool.least_slots);
            }
            in_service.push(first..first + pool.shape.slots - cache.retired(index).len() as u32);
            first += pool.shape.slots;
        }
        let memory = Arc::new(Memory::reserve(&config.pools, config.wants_lock)?);
        let offers = Offers::new(memory.clone(), layout.clone(), &cache);
        let schedule = Schedule::new(layout.clone(), cache, offers, write_backs);
        let monitor = Monitor::new(layout, config.pools, memory, schedule, config.stall_timeout);
        for slots in in_service {
            monitor.memory.commit(slots)?;
        }
        Ok(Self(Arc::new(monitor)))
    }

    pub(crate) fn leases(&self) -> Leases {
        Leases::new(self.0.clone())
    }

    pub(crate) fn reader(&self) -> Reader {
        Reader(self.0.clone())
    }

    pub(crate) fn write_backs(&self) -> WriteBacks {
        WriteBacks(self.0.clone())
    }

    pub(crate) fn hit_index(&self) -> &HitIndex {
        &self.0.hits
    }

    /// Counts a layer's routes, and ends the hints for it. Those not `wanted` are served by the tier above.
    /// The policy is told of `learnt`.
    pub(crate) fn route(&self, routes: &Routes, wanted: &Routes, learnt: &Routes) -> Result<()> {
        let mut state = self.0.lock()?;
        state.schedule.cache.record(learnt);
        state.schedule.route(routes, wanted);
        Ok(())
    }

    /// As `route`, for one of several micro-batches that go through a layer together. The policy is left to `learn`.
    pub(crate) fn route_in_pass(&self, routes: &Routes, wanted: &Routes) -> Result<()> {
        self.0.lock()?.schedule.route_in_pass(routes, wanted);
        Ok(())
    }

    pub(crate) fn learn(&self, routes: &Routes) -> Result<()> {
        self.0.lock()?.schedule.cache.record(routes);
        Ok(())
    }

    pub(crate) fn judge_pass(&self, size: PassSize) -> PassVerdict {
        let pools = self.0.inspect(|state| loan::room_in_pools(&self.0, &state.schedule.cache));
        one_pass::judge(size, &pools)
    }

    pub(crate) fn lend(&self, bytes: usize) -> Result<Loan> {
        Loan::take(&self.0, bytes)
    }

    /// As `Leases::wait`, for a caller that has only a copy of a lease, and so answers for how long it uses the bytes.
    pub(crate) fn wait_for_address(&self, lease: &ExpertLease, part: u32) -> Result<*const u8> {
        Ok(wave::wait_for_part(&self.0, lease, part)?.cast::<u8>().cast_const())
    }

    /// Replaces the hints, likeliest first.
    pub(crate) fn hint(&self, hints: &mut [PrefetchHint]) -> Result<()> {
        self.0.lock()?.schedule.hint(hints);
        Ok(())
    }

    pub(crate) fn drop_hints(&self) {
        if let Ok(mut state) = self.0.lock() {
            state.schedule.drop_hints();
        }
    }

    /// Teaches the policy an earlier run's routes, and loads experts into free slots while the source is idle.
    pub(crate) fn warm(&self, earlier: &[Routes], hottest_last: Vec<Key>) -> Result<()> {
        let mut state = self.0.lock()?;
        for routes in earlier {
            state.schedule.cache.record(routes);
        }
        state.schedule.warm(hottest_last);
        Ok(())
    }

    /// Fills whatever the tier lacks of an expert from `parts`, which holds them end to end.
    pub(crate) fn install(&self, key: Key, parts: &[u8]) -> Result<()> {
        reader::install(&self.0, key, parts)
    }

    /// Frees the expert's slot, unless someone is using it.
    pub(crate) fn discard(&self, key: Key) -> Result<()> {
        self.0.lock()?.schedule.cache.discard(key);
        Ok(())
    }

    /// Gives at least `bytes` back to the OS at the cost of the coldest experts, as far as idle slots and the smallest
    /// working size allow. Returns how much. Until the next resize, waves leave idle what it could not get.
    pub(crate) fn shrink(&self, bytes: u64) -> Result<u64> {
        resize::shrink(&self.0, bytes)
    }

    /// Takes up to `bytes` more, within the pools. Returns how much.
    pub(crate) fn grow(&self, bytes: u64) -> Result<u64> {
        resize::grow(&self.0, bytes)
    }

    /// Whether `grow` would take anything.
    pub(crate) fn can_grow(&self, bytes: u64) -> bool {
        self.0.inspect(|state| {
            let has_retired = |index: usize| !state.schedule.cache.retired(index).is_empty();
            self.0.pools.iter().enumerate().any(|(index, pool)| has_retired(index) && pool.bytes(1) <= bytes)
        })
    }

    /// Lets the kernel take so much of the tier's memory, in whole pages of this size, apart from the slots that are busy.
    /// An expert that has lost a page is a miss. A slot that is used is no longer on offer, until this is called again.
    pub(crate) fn offer(&self, share: f64, page_bytes: usize) -> Result<()> {
        resize::offer(&self.0, share, page_bytes)
    }

    /// The uploader has pinned `own_bytes` already, and at most `most_bytes` may be pinned in all.
    pub(crate) fn pinning(&self, pinners: Vec<Arc<dyn Pinner>>, own_bytes: u64, most_bytes: u64, log: Log) -> Pinning {
        Pinning::new(self.0.clone(), pinners, own_bytes, most_bytes, log)
    }

    /// Lets only the lowest `share` of the tier be pinned. Returns whether that has unpinned anything.
    pub(crate) fn limit_pins(&self, share: f64) -> bool {
        pins::limit(&self.0, share)
    }

    pub(crate) fn pinned_bytes(&self) -> u64 {
        self.0.pins.lock().pinned_bytes
    }

    pub(crate) fn offers(&self) -> OfferCounters {
        self.0.inspect(|state| state.schedule.offers.counters)
    }

    pub(crate) fn allocated_bytes(&self) -> u64 {
        self.0.inspect(|state| self.bytes_in_service(&state.schedule.cache))
    }

    fn bytes_in_service(&self, cache: &Cache) -> u64 {
        let retired = |(index, pool): (usize, &Pool)| pool.bytes(cache.retired(index).len() as u32);
        self.most_bytes() - self.0.pools.iter().enumerate().map(retired).sum::<u64>()
    }

    pub(crate) fn most_bytes(&self) -> u64 {
        self.0.memory.reserved_bytes() as u64
    }

    /// Ends the readers' and the writer's loops.
    pub(crate) fn close(&self) {
        if let Ok(mut state) = self.0.lock() {
            state.is_closed = true;
        }
    }

    pub(crate) fn is_complete(&self, key: Key) -> bool {
        self.0.inspect(|state| state.schedule.is_complete(key))
    }

    pub(crate) fn has_all_of(&self, layer: usize) -> bool {
        self.0.inspect(|state| state.schedule.cache.resident_in(layer)) == self.0.layout.layers[layer].experts
    }

    /// The slots that this layer can use.
    pub(crate) fn capacity_for(&self, layer: usize) -> u32 {
        self.0.inspect(|state| state.schedule.cache.capacity_for(layer))
    }

    pub(crate) fn read_times(&self) -> ReadTimes {
        self.0.inspect(|state| ReadTimes {
            stalled: state.stalled.elapsed(),
            seconds_per_read: state.read_pace.seconds(),
        })
    }

    /// So far, without the bytes read, which this tier does not count. Unlike `counters`, it does not allocate.
    pub(crate) fn cost(&self) -> Cost {
        self.0.inspect(|state| {
            let layers = &state.schedule.layer_stats;
            Cost {
                hits: layers.iter().map(|layer| layer.l1_hits + layer.hits).sum(),
                misses: layers.iter().map(|layer| layer.misses).sum(),
                bytes_read: 0,
                stall_seconds: state.stalled.elapsed().as_secs_f64(),
            }
        })
    }

    /// The experts that have slots.
    pub(crate) fn resident(&self) -> &KeySet {
        &self.0.resident
    }

    pub(crate) fn pools(&self) -> &[Pool] {
        &self.0.pools
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.0.memory.is_locked()
    }

    pub(crate) fn interleaved_nodes(&self) -> Option<usize> {
        self.0.memory.interleaved_nodes()
    }

    /// Each slot's address, and then the end.
    #[cfg(all(test, any(target_os = "linux", feature = "loom")))]
    pub(crate) fn slot_bounds(&self) -> Vec<usize> {
        self.0.memory.slot_bounds()
    }

    pub(crate) fn counters(&self) -> RamCounters {
        self.0.inspect(|state| {
            let schedule = &state.schedule;
            let cache = &schedule.cache;
            let mut layers = schedule.layer_stats.clone();
            for (index, layer) in layers.iter_mut().enumerate() {
                layer.resident = cache.resident_in(index);
            }
            let in_service = |(index, pool): (usize, &Pool)| pool.shape.slots - cache.retired(index).len() as u32;
            let slots_in_service: Vec<u32> = self.0.pools.iter().enumerate().map(in_service).collect();
            let tier = TierStats {
                allocated_bytes: self.bytes_in_service(cache),
                slots: cache.capacity(),
                resident: cache.residents(),
                leases: cache.slots().iter().map(|slot| u64::from(slot.leases)).sum(),
                hits: layers.iter().map(|layer| layer.hits).sum(),
                misses: layers.iter().map(|layer| layer.misses).sum(),
                evictions: cache.evictions(),
                ..TierStats::default()
            };
            RamCounters {
                tier,
                layers,
                prefetch: schedule.prefetch_stats,
                stalled: state.stalled.elapsed(),
                skipped_write_backs: schedule.write_backs.as_ref().map_or(0, WriteBackQueue::skipped),
                slots_in_service,
            }
        })
    }
}

#[cfg(all(test, not(feature = "loom")))]
impl RamTier {
    /// For tests of what must not need the lock, and of a panic under it.
    pub(crate) fn while_locked<T>(&self, work: impl FnOnce() -> T) -> T {
        let _state = self.0.lock().unwrap();
        work()
    }

    pub(crate) fn is_reading(&self) -> bool {
        self.0.inspect(|state| state.schedule.cache.slots().iter().any(|slot| !slot.reading.is_empty()))
    }
}
