//! The arena as a host holds it: sizing it, starting it, and asking it for reports.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::config::Config;
use super::model::Model;
use super::report::Report;
use super::threads::{StopSignal, Threads, Woken};
use super::tiers::Tiers;
use super::write_back;
use crate::error::Result;
use crate::prefetch::WarmProfile;
use crate::sizing::{ArenaLimits, Budget, HostLimits, RamDivision, RamRequest, pools};
use crate::source::READERS;
use crate::telemetry::{DeviceReport, LayerMap, Stats, TraceWriter, Usage};
use crate::tier::ram::RamTier;
use crate::tier::ssd::SsdWriter;
use crate::{MIB, os};

const PROFILE_INTERVAL: Duration = Duration::from_secs(60);

struct Parts {
    /// First, so that they stop while the model still lends its log.
    _threads: Threads,
    tiers: Arc<Tiers>,
    model: Arc<Model>,
    config: Config,
    request: RamRequest,
    budget_bytes: u64,
    trace: Option<Mutex<TraceWriter>>,
    device: DeviceReport,
    /// Time that hosts have spent in expert products, less stalls.
    compute_nanos: AtomicU64,
}

/// A bounded cache of one model's experts in RAM. Clones share it.
#[derive(Clone)]
pub struct Arena(Arc<Parts>);

/// Before it refuses, it looks again in case the first look caught a dip.
fn divide_memory(request: RamRequest) -> RamDivision {
    let division = request.divide(os::available_memory());
    if division.arena_bytes().is_ok() { division } else { request.divide(os::settled_available_memory()) }
}

fn keep_profile(mut profile: WarmProfile, usage: &Usage, stop: &StopSignal) {
    loop {
        let woken = stop.sleep(PROFILE_INTERVAL);
        profile.save(usage);
        if woken == Woken::ToStop {
            return;
        }
    }
}

fn start_threads(tiers: &Arc<Tiers>, config: &Config, writer: Option<SsdWriter>) -> Result<Threads> {
    let threads = Threads::new(tiers.clone());
    if let Some(writer) = writer {
        threads.spawn("expert-writer", move |tiers, _| write_back::run(tiers, writer))?;
    }
    if let Some(directory) = &config.profile_directory {
        let profile = WarmProfile::new(directory, &tiers.source, &tiers.log);
        profile.apply(&tiers.ram, &tiers.usage)?;
        threads.spawn("expert-profile", move |tiers, stop| keep_profile(profile, &tiers.usage, stop))?;
    }
    for _ in 0..READERS {
        threads.spawn("expert-reader", |tiers, _| {
            os::prefer_quick_wakeups();
            tiers.serve_reads();
        })?;
    }
    Ok(threads)
}

impl Arena {
    /// Takes its memory now, and reads no experts unless there is a warm profile.
    pub fn new(model: &Arc<Model>, config: &Config) -> Result<Self> {
        let request = config.ram_request(ArenaLimits::of(&model.layout));
        let division = divide_memory(request);
        let bytes = division.arena_bytes()?;
        let budget_bytes = match request.budget {
            Budget::Fixed(budget) => budget,
            _ => bytes,
        };
        let trace = config.trace.as_ref().map(|path| TraceWriter::open(path, model.log.clone())).transpose()?;
        let (tiers, writer) = Tiers::open(model, config, pools::divide(&model.layout, bytes)?)?;
        let tiers = Arc::new(tiers);
        let arena = Self(Arc::new(Parts {
            _threads: start_threads(&tiers, config, writer)?,
            tiers,
            model: model.clone(),
            config: config.clone(),
            request,
            budget_bytes,
            trace: trace.map(Mutex::new),
            device: DeviceReport::new(&model.layout.keys),
            compute_nanos: AtomicU64::new(0),
        }));
        if request.budget == Budget::Automatic {
            model.log.info(&format!("sized from memory: {}", division.sum()));
        } else if bytes > division.comfortable() {
            model.log.warn(&format!("a budget of {} MiB leaves little memory: {}", budget_bytes / MIB, division.sum()));
        }
        arena.report().log_summary();
        Ok(arena)
    }

    /// What the host's own caches must be held to, now that they hold `held_bytes`.
    pub fn host_limits(&self, held_bytes: u64) -> HostLimits {
        let arena_bytes = self.ram().counters().tier.allocated_bytes;
        let shared = os::available_memory().saturating_add(arena_bytes).saturating_add(held_bytes);
        self.0.request.divide(shared).host_limits()
    }

    /// Every counter.
    pub fn stats(&self) -> Stats {
        self.report().stats()
    }

    /// Where each expert is, and how much it has been used.
    pub fn map(&self) -> Vec<LayerMap> {
        self.report().map()
    }

    /// Where the arena's memory goes, for a log. The first line is the summary.
    pub fn memory_report(&self) -> String {
        self.report().memory()
    }

    fn report(&self) -> Report<'_> {
        let parts = &*self.0;
        Report {
            tiers: &parts.tiers,
            device: &parts.device,
            config: &parts.config,
            limits: parts.request.limits,
            budget_bytes: parts.budget_bytes,
            computing: Duration::from_nanos(parts.compute_nanos.load(Relaxed)),
        }
    }

    pub(crate) fn model(&self) -> &Arc<Model> {
        &self.0.model
    }

    pub(crate) fn config(&self) -> &Config {
        &self.0.config
    }

    pub(crate) fn ram(&self) -> &RamTier {
        &self.0.tiers.ram
    }

    pub(crate) fn device_report(&self) -> &DeviceReport {
        &self.0.device
    }

    pub(super) fn tiers(&self) -> &Tiers {
        &self.0.tiers
    }

    pub(super) fn trace(&self) -> Option<&Mutex<TraceWriter>> {
        self.0.trace.as_ref()
    }

    pub(super) fn add_compute_time(&self, time: Duration) {
        self.0.compute_nanos.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
