//! Counters, traces and messages.

mod device_report;
mod key_set;
mod log;
mod prometheus;
mod replay;
mod route_history;
mod simulated_cache;
mod stats;
mod stopwatch;
mod trace;
mod usage;

pub(crate) use device_report::DeviceReport;
pub(crate) use key_set::KeySet;
pub(crate) use log::LogScope;
pub use log::{Level, Log};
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
