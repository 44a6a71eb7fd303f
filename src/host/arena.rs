//! An arena's life: its memory and threads, from start to stop.

use std::fmt::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;

use super::budget::{self, Pool, Room};
use super::exchange::Exchange;
use super::memory::Memory;
use super::model::Model;
use super::profile::Profile;
use super::schedule::ExpertLease;
use crate::cache::Cache;
use crate::cache::policy::PolicyKind;
use crate::error::{Code, Error, Result};
use crate::telemetry::{DeviceStats, FrontStats, LayerStats, SourceStats, Stats, TierStats, TraceWriter};
use crate::{MIB, os};

/// Enough that a layer's misses reach the disk together.
const READERS: usize = 12;
const PROFILE_INTERVAL: Duration = Duration::from_secs(60);
/// How long stopping waits for threads. One stuck in a read is left behind, with the memory that it writes to.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The most memory that slots may take. `None` sizes the arena from the memory available.
    pub budget_bytes: Option<u64>,
    /// Memory that the host will need later and has not touched yet.
    pub reserved_bytes: u64,
    pub policy: PolicyKind,
    /// No L2: the arena is only as large as reads on their way to a device need, and the budget is ignored.
    pub staging_only: bool,
    /// Whether reads overlap compute. Without it, a wave returns only when it has been read, and nothing is prefetched.
    pub deferred_wait: bool,
    pub prefetch: bool,
    /// How long a read may bring nothing before those waiting for it fail.
    pub stall_timeout: Duration,
    /// Where warm profiles are kept, if anywhere.
    pub profile_directory: Option<PathBuf>,
    pub trace: Option<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            budget_bytes: None,
            reserved_bytes: 0,
            policy: PolicyKind::default(),
            staging_only: false,
            deferred_wait: true,
            prefetch: true,
            stall_timeout: Duration::from_secs(30),
            profile_directory: None,
            trace: None,
        }
    }
}

/// The counters of the tiers above, kept here so that one report has everything.
#[derive(Clone, Copy, Default)]
pub(crate) struct UpperStats {
    pub l1: Option<DeviceStats>,
    pub front: Option<FrontStats>,
}

/// What the arena's threads and sessions share.
pub(crate) struct Shared {
    pub model: Arc<Model>,
    pub config: Config,
    pub exchange: Exchange,
    pub trace: Option<Mutex<TraceWriter>>,
    pub upper: Mutex<UpperStats>,
    pub memory: Memory,
    pools: Vec<Pool>,
    budget: u64,
}

impl Shared {
    pub fn wait<'a>(&'a self, lease: &'a ExpertLease, part: u32) -> Result<&'a [u8]> {
        Ok(self.memory.part(self.exchange.wait(lease, part)?))
    }

    fn read_until_closed(&self) {
        os::prefer_quick_wakeups();
        let mut done = None;
        while let Some(mut job) = self.exchange.next_job(done.take()) {
            let (layer, expert, extent) = (job.layer, job.expert, job.extent);
            let room = self.memory.room(&mut job);
            let outcome = catch_unwind(AssertUnwindSafe(|| self.model.source.read(layer, expert, extent, room)));
            done = Some((job, outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))));
        }
    }

    fn keep_profile(&self, mut profile: Profile, stop: &Receiver<()>) {
        loop {
            let is_last = stop.recv_timeout(PROFILE_INTERVAL) != Err(RecvTimeoutError::Timeout);
            let heat = self.exchange.lock().schedule.heat.clone();
            profile.save(&self.model, &heat);
            if is_last {
                return;
            }
        }
    }
}

/// Stops the threads when the last handle goes. Both channels only ever signal by closing.
struct Running {
    shared: Arc<Shared>,
    stop: Option<Sender<()>>,
    stopped: Receiver<()>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shared.exchange.close();
        self.stop = None;
        let _ = self.stopped.recv_timeout(STOP_PATIENCE);
    }
}

/// A bounded cache of one model's experts in RAM. Clones share it.
#[derive(Clone)]
pub struct Arena(Arc<Running>);

impl Arena {
    pub fn new(model: &Arc<Model>, config: &Config) -> Result<Self> {
        let room = Room { available: os::available_memory(), reserved: config.reserved_bytes };
        let requested = if config.staging_only { Some(model.smallest_budget()) } else { config.budget_bytes };
        let budget = room.budget(&model.layout, requested)?;
        let pools = budget::divide(&model.layout, budget)?;
        let trace =
            config.trace.as_ref().map(|path| TraceWriter::open(path, model.log.clone())).transpose()?.map(Mutex::new);
        let memory = Memory::take(&pools)?;
        if requested.is_none() {
            model.log.info(&format!("sized from memory: {}", room.sum()));
        } else if memory.bytes() > room.comfortable() {
            model.log.warn(&format!("a budget of {} MiB leaves little memory: {}", budget / MIB, room.sum()));
        }
        let shapes: Vec<_> = pools.iter().map(|pool| pool.shape.clone()).collect();
        let exchange = Exchange::new(
            model.layout.clone(),
            Cache::new(&model.layout.keys, &shapes, config.policy),
            config.stall_timeout,
        );
        let arena = Self::start(Shared {
            model: model.clone(),
            config: config.clone(),
            exchange,
            trace,
            upper: Mutex::default(),
            memory,
            pools,
            budget,
        })?;
        model.log.info(arena.memory_report().lines().next().unwrap_or_default());
        Ok(arena)
    }

    fn start(shared: Shared) -> Result<Self> {
        let shared = Arc::new(shared);
        let ((stop, stop_signal), (alive, stopped)) = (channel::bounded(0), channel::bounded(0));
        let arena = Self(Arc::new(Running { shared: shared.clone(), stop: Some(stop), stopped }));
        let spawn = |name: &str, work: Box<dyn FnOnce(&Shared) + Send>| {
            let (shared, alive) = (shared.clone(), alive.clone());
            let thread = std::thread::Builder::new().name(name.to_owned()).spawn(move || {
                work(&shared);
                // In this order, so that the memory is back by the time the arena has stopped.
                drop(shared);
                drop(alive);
            });
            thread.map(drop).map_err(|error| Error::new(Code::OutOfMemory, format!("cannot start a thread: {error}")))
        };
        if let Some(directory) = &shared.config.profile_directory {
            let mut profile = Profile::new(directory, &shared.model);
            profile.apply(&shared.model, &mut shared.exchange.lock().schedule);
            spawn("expert-profile", Box::new(move |shared| shared.keep_profile(profile, &stop_signal)))?;
        }
        for _ in 0..READERS {
            spawn("expert-reader", Box::new(Shared::read_until_closed))?;
        }
        Ok(arena)
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    pub fn stats(&self) -> Stats {
        let Shared { model, config, exchange, memory, budget, .. } = &**self.shared();
        let state = exchange.lock();
        let cache = &state.schedule.cache;
        let with_residents =
            |(index, layer): (usize, &LayerStats)| LayerStats { resident: cache.resident_in(index), ..*layer };
        let layers: Vec<_> = state.schedule.layers.iter().enumerate().map(with_residents).collect();
        let UpperStats { l1, front } = *self.shared().upper.lock();
        Stats {
            l1,
            front,
            l2: TierStats {
                policy: config.policy,
                budget_bytes: if config.staging_only { 0 } else { *budget },
                allocated_bytes: memory.bytes(),
                slots: cache.slots().len() as u64,
                resident: cache.residents(),
                leases: cache.slots().iter().map(|slot| u64::from(slot.leases)).sum(),
                hits: layers.iter().map(|layer| layer.hits).sum(),
                misses: layers.iter().map(|layer| layer.misses).sum(),
                evictions: cache.evictions(),
            },
            source: SourceStats {
                expert_bytes: model.layout.expert_bytes(),
                direct: model.source.is_direct(),
                bytes_read: model.source.bytes_read(),
                reads: state.reads,
                failed_reads: state.failed_reads,
                busy_seconds: state.reading.elapsed().as_secs_f64(),
            },
            prefetch: state.schedule.prefetch,
            stall_seconds: state.stalled.elapsed().as_secs_f64(),
            layers,
        }
    }

    /// Where the arena's memory goes, for a log. The first line is the summary.
    pub fn memory_report(&self) -> String {
        let Shared { model, config, memory, pools, budget, .. } = &**self.shared();
        let slots: u32 = pools.iter().map(|pool| pool.shape.slots).sum();
        let mut text = format!(
            "L2 holds {slots} of {} experts in {} MiB (budget {} MiB, all experts {} MiB), policy {}, {} reads\n",
            model.layout.keys.count(),
            memory.bytes().div_ceil(MIB),
            budget / MIB,
            model.full_budget().div_ceil(MIB),
            config.policy,
            if model.source.is_direct() { "direct" } else { "buffered" },
        );
        if config.staging_only {
            text = format!("there is no L2: reads pass through {} MiB of RAM\n", memory.bytes().div_ceil(MIB));
        }
        if let Some(l1) = self.shared().upper.lock().l1 {
            let _ = writeln!(text, "{}", l1.summary());
        }
        for Pool { shape, slot_bytes, .. } in pools {
            let _ = writeln!(
                text,
                "L2 pool: {} slots of {} KiB, for {} layers",
                shape.slots,
                slot_bytes >> 10,
                shape.layers.len()
            );
        }
        let _ = writeln!(
            text,
            "L2 is {}locked in RAM; the smallest budget is {} MiB",
            if memory.is_locked() { "" } else { "not " },
            model.smallest_budget().div_ceil(MIB)
        );
        text
    }
}
