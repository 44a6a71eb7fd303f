//! What the flags have set.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::arena::Config;
use crate::cache::policy::PolicyKind;
use crate::cache_directory::profile_directory;
use crate::telemetry::Log;
use crate::tier::ssd::SsdConfig;
use crate::typed::Size;

/// A value of `--expert-cache-kernel`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum KernelChoice {
    #[default]
    Auto,
    Baseline,
    Hoisted,
    Vnni,
    Fast,
}

impl KernelChoice {
    pub(crate) const ALL: [Self; 5] = [Self::Auto, Self::Baseline, Self::Hoisted, Self::Vnni, Self::Fast];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Baseline => "baseline",
            Self::Hoisted => "hoisted",
            Self::Vnni => "vnni",
            Self::Fast => "fast",
        }
    }
}

/// Start from `Settings::new`, which takes the defaults from the table of flags.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub is_enabled: bool,
    pub listen: Option<SocketAddr>,
    /// The flags that were given, apart from those that only turn off what is off anyway.
    pub(super) given: Vec<&'static str>,

    pub(crate) l2_size: Size,
    pub(crate) has_l2: bool,
    pub(crate) elastic: bool,
    pub(crate) available: Size,
    pub(super) l2_policy: PolicyKind,
    pub(super) deferred_wait: bool,
    pub(super) prefetch: bool,
    pub(super) has_warm_profile: bool,
    pub(crate) stall_timeout: Duration,
    pub(super) trace: Option<PathBuf>,
    pub(crate) one_pass: bool,
    pub(crate) allows_holes: bool,
    pub(crate) has_memory_report: bool,
    pub(crate) has_route_stats: bool,

    pub(crate) kernel: KernelChoice,
    pub(crate) allows_varying: bool,
    pub(crate) has_kernel_switch: bool,

    pub(super) ssd_directories: Vec<PathBuf>,
    pub(super) ssd_size: Size,
    pub(super) is_ssd_inclusive: bool,
    pub(crate) park_timeout: Duration,

    pub(crate) prompts_directory: Option<PathBuf>,
    pub(crate) prompts_size: Size,
    pub(crate) prompts_max_age: Option<Duration>,

    pub(crate) l1_size: Option<Size>,
    pub(crate) resident_slots: Option<u32>,
    pub(crate) transient_slots: Option<u32>,
    pub(crate) ring_buffers: Option<u32>,
    pub(crate) l1_policy: PolicyKind,
    pub(crate) admits_cold: bool,
    pub(crate) demotes: bool,
    pub(crate) pins_l2: bool,
    pub(crate) prefills_on_device: bool,
    pub(crate) rolls_front: bool,
}

impl Settings {
    pub(crate) fn has_l1(&self) -> bool {
        self.resident_slots.is_some() || self.l1_size.is_some()
    }

    pub(crate) fn is_fast(&self) -> bool {
        self.is_enabled && self.kernel == KernelChoice::Fast
    }

    /// A user who states the memory available does not believe the system's figure.
    pub(crate) fn trusts_memory_gauge(&self) -> bool {
        self.available == Size::default()
    }

    pub(crate) fn prefetches(&self) -> bool {
        self.prefetch && self.deferred_wait
    }

    /// Whether the process may come to use these kernels, now or after a switch.
    pub(crate) fn can_reach(&self, choice: KernelChoice) -> bool {
        let can_switch = self.has_kernel_switch && self.kernel != KernelChoice::Fast && choice != KernelChoice::Fast;
        choice == self.kernel || can_switch
    }

    pub(crate) fn arena_config(&self, log: &Log) -> Config {
        let keeps_profile = self.has_l2 && self.has_warm_profile;
        Config {
            budget_bytes: self.l2_size.of_ram(),
            elastic: self.elastic,
            available_bytes: self.available.of_ram(),
            policy: self.l2_policy,
            staging_only: !self.has_l2,
            deferred_wait: self.deferred_wait,
            prefetch: self.prefetch,
            stall_timeout: self.stall_timeout,
            profile_directory: if keeps_profile { profile_directory(log) } else { None },
            trace: self.trace.clone(),
            park_timeout: Some(self.park_timeout),
            ..Config::default()
        }
    }

    pub(crate) fn ssds(&self) -> Vec<SsdConfig> {
        let budget_bytes = self.ssd_size.of_disks(&self.ssd_directories);
        let inclusive = self.is_ssd_inclusive;
        let ssd_in = |directory: &PathBuf| SsdConfig { directory: directory.clone(), budget_bytes, inclusive };
        self.ssd_directories.iter().map(ssd_in).collect()
    }
}
