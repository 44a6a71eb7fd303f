//! What this machine has, and how much of it is in use.

use std::time::Duration;

use serde::Serialize;
use sysinfo::System;

use crate::report::size;

#[derive(Serialize)]
pub(crate) struct Machine {
    pub os: Option<String>,
    pub cpu: Option<String>,
    pub cores: usize,
    pub cpu_features: Vec<&'static str>,
    pub total_memory_bytes: u64,
    pub available_memory_bytes: u64,
    /// What a control group or the commit limit still allows, if there is one.
    pub memory_limit_headroom_bytes: Option<u64>,
}

fn cpu_features() -> Vec<&'static str> {
    macro_rules! present {
        ($detect:path: $($name:tt),*) => { [$(($name, { use $detect as detect; detect!($name) })),*] };
    }
    #[cfg(target_arch = "x86_64")]
    let features =
        present!(std::arch::is_x86_feature_detected: "avx2", "fma", "f16c", "avx512bw", "avx512vnni", "avxvnni", "sha");
    #[cfg(target_arch = "aarch64")]
    let features = present!(std::arch::is_aarch64_feature_detected: "neon", "dotprod", "i8mm", "sve", "sha2");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let features: [(&str, bool); 0] = [];
    features.into_iter().filter_map(|(name, is_present)| is_present.then_some(name)).collect()
}

impl Machine {
    pub(crate) fn describe() -> Self {
        let mut system = System::new();
        system.refresh_memory();
        system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
        let allowed = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            os: System::long_os_version(),
            cpu: system.cpus().first().map(|cpu| cpu.brand().trim().to_owned()),
            cores: System::physical_core_count().unwrap_or(allowed).min(allowed),
            cpu_features: cpu_features(),
            total_memory_bytes: system.total_memory(),
            available_memory_bytes: expert_arena::internal::available_memory(),
            memory_limit_headroom_bytes: expert_arena::internal::memory_headroom()
                .filter(|&left| left < system.total_memory()),
        }
    }
}

/// How many cores' worth of work other programs are doing.
pub(crate) fn busy_cores() -> f64 {
    let mut system = System::new();
    system.refresh_cpu_usage();
    std::thread::sleep(Duration::from_millis(500));
    system.refresh_cpu_usage();
    system.cpus().iter().map(|cpu| f64::from(cpu.cpu_usage()) / 100.0).sum()
}

/// How much memory the process may lock: a size, or "unlimited". Known on Linux alone.
pub(crate) fn lockable_memory() -> Option<String> {
    let limits = std::fs::read_to_string("/proc/self/limits").ok()?;
    let limit = limits.lines().find_map(|line| line.strip_prefix("Max locked memory"))?.split_whitespace().next()?;
    Some(limit.parse().map_or(limit.to_owned(), size))
}
