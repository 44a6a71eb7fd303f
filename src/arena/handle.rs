//! An arena's life: its memory and threads, from start to stop.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;

use crate::arena::Model;
use crate::arena::write_back::{self as spill, Outbox, Spill};
use crate::cache::policy::PolicyKind;
use crate::cache::{Cache, Key};
use crate::error::{Code, Error, Result};
use crate::prefetch::warm_start::Profile;
use crate::sizing::ram::{self as budget, Pool, Room};
use crate::source::READERS;
use crate::telemetry::{DeviceStats, FrontStats, TraceWriter};
use crate::tier::ram::memory::Memory;
use crate::tier::ram::schedule::ExpertLease;
use crate::tier::ram::tier::Exchange;
use crate::tier::ssd::{Ssd, SsdConfig, Workspace, Writer};
use crate::{MIB, os};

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
    pub ssd: Option<SsdConfig>,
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
            ssd: None,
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
    /// The experts that a device held at the end of the last step.
    pub in_l1: Mutex<Vec<Key>>,
    pub memory: Memory,
    pub ssd: Option<Arc<Ssd>>,
    pub(super) pools: Vec<Pool>,
    pub(super) budget: u64,
}

impl Shared {
    pub fn wait<'a>(&'a self, lease: &'a ExpertLease, part: u32) -> Result<&'a [u8]> {
        Ok(self.memory.part(self.exchange.wait(lease, part)?))
    }

    pub fn release(&self, leases: &mut Vec<ExpertLease>) {
        self.exchange.release(&mut self.exchange.lock(), leases);
    }

    fn read_until_closed(&self) {
        os::prefer_quick_wakeups();
        let (mut done, mut workspace, source) = (None, Workspace::default(), &self.model.source);
        while let Some(mut job) = self.exchange.next_job(done.take()) {
            let (key, extent) = (self.model.layout.keys.key(job.layer, job.expert), job.extent);
            let room = self.memory.room(&mut job);
            let outcome = catch_unwind(AssertUnwindSafe(|| match &self.ssd {
                Some(ssd) if ssd.read(source, key, extent, room, &mut workspace) => Ok(()),
                _ => source.read(key, extent, room),
            }));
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
        // Parking experts on the SSD is waited for as long as it moves.
        let writes = || self.shared.ssd.as_ref().map(|ssd| ssd.stats().writes);
        let mut seen = writes();
        while self.stopped.recv_timeout(STOP_PATIENCE) == Err(RecvTimeoutError::Timeout)
            && std::mem::replace(&mut seen, writes()) != seen
        {}
    }
}

/// A bounded cache of one model's experts in RAM. Clones share it.
#[derive(Clone)]
pub struct Arena(Arc<Running>);

impl Arena {
    pub fn new(model: &Arc<Model>, config: &Config) -> Result<Self> {
        let requested = if config.staging_only { Some(model.smallest_budget()) } else { config.budget_bytes };
        let room_from = |available| Room { available, reserved: config.reserved_bytes };
        let mut room = room_from(os::available_memory());
        if room.budget(&model.layout, requested).is_err() {
            room = room_from(os::settled_available_memory());
        }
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
        let mut cache = Cache::new(&model.layout.keys, &shapes, config.policy);
        let mut config = config.clone();
        let has_no_spare = |pool: &Pool| pool.shape.slots < pool.experts && spill::spares_in(pool) == 0;
        if let Some(ssd) = config.ssd.as_mut().filter(|ssd| !ssd.inclusive && pools.iter().any(has_no_spare)) {
            model.log.warn("the SSD tier is inclusive, as RAM has no slot to spare for experts on their way out");
            ssd.inclusive = true;
        }
        let (ssd, writer) =
            config.ssd.as_ref().map(|ssd| Ssd::open(ssd, &model.source, &model.log)).transpose()?.unzip();
        let writer = writer.flatten();
        if writer.is_some() && config.ssd.as_ref().is_some_and(|ssd| !ssd.inclusive) {
            cache.keep_spares(pools.iter().map(spill::spares_in));
        }
        let exchange = Exchange::new(model.layout.clone(), cache, config.stall_timeout);
        let shared = Shared {
            model: model.clone(),
            config,
            exchange,
            trace,
            upper: Mutex::default(),
            in_l1: Mutex::default(),
            memory,
            ssd,
            pools,
            budget,
        };
        let arena = Self::start(shared, writer)?;
        model.log.info(arena.memory_report().lines().next().unwrap_or_default());
        arena.shared().ssd.iter().for_each(|ssd| model.log.info(&ssd.stats().summary()));
        Ok(arena)
    }

    fn start(shared: Shared, writer: Option<Writer>) -> Result<Self> {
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
        if let (Some(ssd), Some(writer)) = (shared.ssd.clone(), writer) {
            let schedule = &mut shared.exchange.lock().schedule;
            let is_inclusive = shared.config.ssd.as_ref().is_some_and(|ssd| ssd.inclusive);
            let (outbox, errands) = Outbox::new(ssd.clone(), schedule.cache.slots().len(), is_inclusive);
            schedule.outbox = Some(outbox);
            let stop = stop_signal.clone();
            spawn("expert-spill", Box::new(move |shared| Spill { shared, ssd: &ssd, writer }.run(&errands, &stop)))?;
        }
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
}
