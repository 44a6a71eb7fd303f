//! What the plug-in's flags have set.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::arena::Config;
use crate::cache_directory::profile_directory;
use crate::kernels::Mode;
use crate::tier::ssd::SsdConfig;
use crate::typed::Size;

/// Supervisors allow five seconds for a stop.
const PARK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Settings {
    pub is_enabled: bool,
    pub listen: Option<SocketAddr>,
    /// Warnings about values that were probably meant otherwise.
    pub doubts: Vec<String>,
    /// To be tried in this order. With none, the host computes every product.
    pub(super) kernels: &'static [Mode],
    pub(super) arena: Config,
    pub(super) has_warm_profile: bool,
    pub(super) ssd_directories: Vec<PathBuf>,
    /// All but the directory and its size.
    pub(super) ssd: SsdConfig,
    pub(super) ssd_size: Size,
    pub(super) allows_holes: bool,
    pub(super) has_memory_report: bool,
    pub(super) has_route_stats: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            is_enabled: true,
            listen: None,
            doubts: Vec::new(),
            kernels: &[Mode::Vnni, Mode::Hoisted],
            arena: Config { elastic: true, park_timeout: Some(PARK_TIMEOUT), ..Config::default() },
            has_warm_profile: true,
            ssd_directories: Vec::new(),
            ssd: SsdConfig::new(""),
            ssd_size: Size::default(),
            allows_holes: false,
            has_memory_report: false,
            has_route_stats: false,
        }
    }
}

impl Settings {
    pub(super) fn config(&self) -> Config {
        let budget_bytes = self.ssd_size.of_disks(&self.ssd_directories);
        let ssd_in = |directory: &PathBuf| SsdConfig { directory: directory.clone(), budget_bytes, ..self.ssd.clone() };
        let mut ssds = self.ssd_directories.iter().map(ssd_in);
        let mut config = self.arena.clone();
        config.ssd = ssds.next();
        config.more_ssds = ssds.collect();
        if self.has_warm_profile {
            config.profile_directory = profile_directory();
        }
        config
    }
}
