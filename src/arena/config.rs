//! What a host chooses for an arena.

use std::path::PathBuf;
use std::time::Duration;

use crate::cache::policy::PolicyKind;
use crate::sizing::{ArenaLimits, Budget, HostMemory, RamRequest};
use crate::tier::ssd::SsdConfig;

/// An arena's settings. Start from the default, and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The most memory that slots may take. `None` sizes the arena from the memory available.
    pub budget_bytes: Option<u64>,
    /// Whether the budget is only a ceiling: the arena then gives memory back when it is short, and regrows.
    pub elastic: bool,
    /// Whether an arena that is not elastic gives memory to its own host's saved conversations all the same.
    pub(crate) yields_to_host: bool,
    /// Whether to lock the arena in RAM where it is not to be offered.
    pub(crate) wants_lock: bool,
    /// What to take as the memory available now, where the OS reports too little.
    pub available_bytes: Option<u64>,
    /// Memory that the host will need later and has not touched yet, besides `host_memory`.
    pub reserved_bytes: u64,
    /// Other models that the host has mapped, such as a draft model. They must stay in the page cache.
    pub(crate) mapped_bytes: u64,
    /// What the host will need by purpose, for a host that will keep its own caches to `Arena::host_limits`.
    pub host_memory: HostMemory,
    /// What chooses the expert to evict.
    pub policy: PolicyKind,
    /// No L2: the arena is only as large as reads on their way to a device need, and the budget is ignored.
    pub staging_only: bool,
    /// Whether reads overlap compute. Without it, a wave returns only when it has been read, and nothing is prefetched.
    pub deferred_wait: bool,
    /// Whether `Session::forecast` reads ahead.
    pub prefetch: bool,
    /// How long a read may bring nothing before those waiting for it fail.
    pub stall_timeout: Duration,
    /// Where warm profiles are kept, if anywhere.
    pub profile_directory: Option<PathBuf>,
    /// The file that generated tokens' routes are appended to, if any.
    pub trace: Option<PathBuf>,
    /// The SSD tier, if there is to be one.
    pub ssd: Option<SsdConfig>,
    /// Its further directories, for other disks. All must be inclusive, or none.
    pub more_ssds: Vec<SsdConfig>,
    /// How long the last handle spends writing RAM's experts to the SSD tier, hottest first. `None` writes them all.
    pub park_timeout: Option<Duration>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            budget_bytes: None,
            elastic: false,
            yields_to_host: false,
            wants_lock: true,
            available_bytes: None,
            reserved_bytes: 0,
            mapped_bytes: 0,
            host_memory: HostMemory::default(),
            policy: PolicyKind::default(),
            staging_only: false,
            deferred_wait: true,
            prefetch: true,
            stall_timeout: Duration::from_secs(30),
            profile_directory: None,
            trace: None,
            ssd: None,
            more_ssds: Vec::new(),
            park_timeout: None,
        }
    }
}

impl Config {
    /// Staging has nothing to give back.
    pub(crate) fn is_elastic(&self) -> bool {
        self.elastic && !self.staging_only
    }

    pub(crate) fn can_shrink(&self) -> bool {
        (self.elastic || self.yields_to_host) && !self.staging_only
    }

    pub(super) fn ram_request(&self, limits: ArenaLimits) -> RamRequest {
        let budget = match self.budget_bytes {
            _ if self.staging_only => Budget::Fixed(limits.smallest),
            bytes if self.elastic => bytes.map_or(Budget::NO_CEILING, Budget::Ceiling),
            Some(bytes) => Budget::Fixed(bytes),
            None => Budget::Automatic,
        };
        let can_shrink = self.can_shrink();
        let companion_bytes = self.host_memory.companion_bytes.saturating_add(self.mapped_bytes);
        let host = HostMemory { companion_bytes, ..self.host_memory };
        RamRequest { limits, budget, host, reserved_bytes: self.reserved_bytes, can_shrink }
    }
}
