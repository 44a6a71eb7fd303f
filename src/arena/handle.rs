//! The arena as a host holds it: sizing it, starting it, and asking it for reports.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;

use super::config::Config;
use super::conversations::{Conversations, Need, Way};
use super::elastic::Resizer;
use super::model::Model;
use super::outlook::{LatestOutlook, Outlook};
use super::report::Report;
use super::threads::Threads;
use super::tiers::Tiers;
use super::{background, elastic, start_size};
use crate::cache::layout::Layout;
use crate::error::Result;
use crate::sizing::saved_state::SavedState;
use crate::sizing::{ArenaLimits, HostLimits, RamRequest};
use crate::telemetry::{Cost, DeviceReport, DraftStats, LayerMap, Log, Stats, TokenPlace, TraceWriter};
use crate::tier::device::TierBelow;
use crate::tier::ram::RamTier;
use crate::tier::ssd::SsdConfig;

struct Parts {
    /// First, so that they stop while the model still lends its log.
    _threads: Threads,
    tiers: Arc<Tiers>,
    model: Arc<Model>,
    config: Config,
    request: RamRequest,
    budget_bytes: u64,
    conversations: Conversations,
    trace: Option<Mutex<TraceWriter>>,
    device: DeviceReport,
    /// Time that hosts have spent in expert products, less stalls.
    compute_nanos: AtomicU64,
    /// In the latest pass.
    seconds_per_prompt_token: Mutex<Option<f64>>,
    drafts: Mutex<Option<DraftStats>>,
    /// Tells a reader of the counters that they have started again.
    run: String,
    outlook: Mutex<LatestOutlook>,
}

/// `GET /expert-cache`.
#[derive(Serialize)]
pub(crate) struct JsonReport<'a> {
    run: &'a str,
    #[serde(flatten)]
    stats: Stats,
    #[serde(skip_serializing_if = "Option::is_none")]
    outlook: Option<Outlook>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_answer: Option<Cost>,
}

/// A bounded cache of one model's experts in RAM. Clones share it.
#[derive(Clone)]
pub struct Arena(Arc<Parts>);

impl Arena {
    /// Takes its memory now, and reads no experts unless there is a warm profile.
    pub fn new(model: &Arc<Model>, config: &Config) -> Result<Self> {
        let ssds: Vec<SsdConfig> = config.ssd.iter().chain(&config.more_ssds).cloned().collect();
        Self::with_ssds(model, config, &ssds)
    }

    /// The SSD tier's directories are these, whatever `config` says.
    pub(crate) fn with_ssds(model: &Arc<Model>, config: &Config, ssds: &[SsdConfig]) -> Result<Self> {
        let request = config.ram_request(ArenaLimits::of(&model.layout));
        let mut gauge = start_size::open_gauge(config)?;
        let size = start_size::choose(config, request, &mut gauge, &model.log)?;
        let trace = config.trace.as_ref().map(|path| TraceWriter::open(path, model.log.clone())).transpose()?;
        model.source.close_idle_handles();
        let (tiers, writers) = Tiers::open(model, config, ssds, size)?;
        if config.is_elastic() {
            elastic::fill_to(&tiers.ram, size.start_bytes, &mut gauge);
        }
        let tiers = Arc::new(tiers);
        let resizer = Arc::new(Mutex::new(Resizer { gauge, given_to_host: 0 }));
        let arena = Self(Arc::new(Parts {
            _threads: background::start(&tiers, config, writers, &resizer)?,
            conversations: Conversations::new(tiers.clone(), resizer, config),
            tiers,
            model: model.clone(),
            config: config.clone(),
            request,
            budget_bytes: config.budget_bytes.unwrap_or(size.most_bytes),
            trace: trace.map(Mutex::new),
            device: DeviceReport::new(&model.layout.keys),
            compute_nanos: AtomicU64::new(0),
            seconds_per_prompt_token: Mutex::default(),
            drafts: Mutex::default(),
            run: format!("{:016x}", fastrand::u64(..)),
            outlook: Mutex::default(),
        }));
        arena.report().log_summary();
        Ok(arena)
    }

    /// The most that the host's own caches can take, with the arena at its smallest, now that they hold `held_bytes`.
    pub fn host_limits(&self, held_bytes: u64) -> HostLimits {
        self.0.conversations.limits(held_bytes)
    }

    /// Finds memory for the host at the cost of cold experts, and only then of its `held` states, which are oldest first.
    pub(crate) fn make_way(&self, need: Need, held: &[SavedState]) -> Way {
        self.0.conversations.make_way(need, held)
    }

    /// What the host's saved conversations now take.
    pub(crate) fn note_saved(&self, prompt_cache_bytes: u64, checkpoint_bytes: u64) {
        self.0.conversations.note_held(prompt_cache_bytes, checkpoint_bytes);
    }

    /// Writes the lines of the trace that sessions have held and that are to be kept, and forgets them all.
    pub fn settle_trace(&self, keep: impl ExactSizeIterator<Item = bool>) -> Result<()> {
        self.trace().map_or(Ok(()), |trace| trace.lock().settle(keep))
    }

    /// Every counter.
    pub fn stats(&self) -> Stats {
        self.report().stats()
    }

    /// Where each expert is, and how much it has been used.
    pub fn map(&self) -> Vec<LayerMap> {
        self.report().map()
    }

    pub(crate) fn json_report(&self) -> JsonReport<'_> {
        let Parts { run, outlook, tiers, config, conversations, .. } = &*self.0;
        let has_ram_tier = !config.staging_only;
        let stats = self.stats();
        let mut remarks = conversations.remarks();
        if let Some(warning) = stats.drafts.and_then(|drafts| drafts.warning()) {
            remarks += &format!(" {warning}");
        }
        let outlook = has_ram_tier.then(|| outlook.lock().get(tiers, config.policy).with_remarks(&remarks));
        // The total is taken under the lock, or an answer could begin after it.
        let last_answer = tiers.last_answer.lock().cost(tiers.total_cost());
        JsonReport { run, stats, outlook, last_answer }
    }

    pub(crate) fn stats_as_json(&self) -> String {
        serde_json::to_string(&self.json_report()).expect("the counters are plain data")
    }

    pub(crate) fn map_as_json(&self) -> String {
        serde_json::json!({"run": self.0.run, "layers": self.map()}).to_string()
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
            conversations: parts.conversations.stats(),
            drafts: *parts.drafts.lock(),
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

    pub(super) fn tiers(&self) -> &Tiers {
        &self.0.tiers
    }

    pub(super) fn trace(&self) -> Option<&Mutex<TraceWriter>> {
        self.0.trace.as_ref()
    }

    pub(super) fn add_compute_time(&self, time: Duration) {
        self.0.compute_nanos.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    /// So far, with the waits for them.
    pub(super) fn expert_time(&self) -> Duration {
        Duration::from_nanos(self.0.compute_nanos.load(Relaxed)) + self.ram().read_times().stalled
    }

    pub(crate) fn seconds_per_prompt_token(&self) -> Option<f64> {
        *self.0.seconds_per_prompt_token.lock()
    }

    pub(super) fn note_seconds_per_prompt_token(&self, seconds: f64) {
        *self.0.seconds_per_prompt_token.lock() = Some(seconds);
    }

    /// Of the first token that the present step has generated.
    pub(crate) fn note_place(&self, place: TokenPlace) {
        self.0.tiers.last_answer.lock().note_place(place);
    }

    pub(crate) fn note_draft(&self, time: Duration, plain_time: Duration) {
        self.0.drafts.lock().get_or_insert_default().add(time, plain_time);
    }
}

impl TierBelow for Arena {
    fn ram(&self) -> &RamTier {
        &self.0.tiers.ram
    }

    fn layout(&self) -> &Layout {
        &self.0.model.layout
    }

    fn log(&self) -> &Log {
        &self.0.model.log
    }

    fn device_report(&self) -> &DeviceReport {
        &self.0.device
    }

    fn has_l2(&self) -> bool {
        !self.0.config.staging_only
    }

    fn is_elastic(&self) -> bool {
        self.0.config.is_elastic()
    }
}
