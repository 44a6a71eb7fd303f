//! Counters, traces and messages.

mod device_report;
mod draft_stats;
mod key_set;
mod last_answer;
mod log;
mod machine_stats;
mod prometheus;
mod replay;
mod route_history;
mod simulated_cache;
mod stats;
mod stopwatch;
mod trace;
mod usage;

pub(crate) use device_report::DeviceReport;
pub use draft_stats::DraftStats;
pub(crate) use key_set::KeySet;
pub(crate) use last_answer::{Cost, LastAnswer, StepKind, TokenPlace};
pub(crate) use log::LogScope;
pub use log::{Level, Log};
pub(crate) use machine_stats::MachineStats;
pub use replay::Trace;
pub(crate) use route_history::{Progress, Route, RouteHistory};
pub(crate) use simulated_cache::SimulatedCache;
pub use stats::{
    ConversationStats, DeviceStats, DirectoryStats, DiskStats, FrontStats, GatherStats, LayerMap, LayerStats,
    MemoryStats, PrefetchStats, SourceStats, SsdStats, Stats, TierStats,
};
pub(crate) use stopwatch::Stopwatch;
pub(crate) use trace::{StepRoutes, TraceWriter};
pub(crate) use usage::Usage;
