//! Counters, traces and messages.

mod log;
mod prometheus;
pub mod replay;
mod stats;
mod trace;

pub use log::{Level, Log};
pub use stats::{
    DeviceStats, FrontStats, LayerMap, LayerStats, PrefetchStats, SourceStats, SsdStats, Stats, TierStats,
};
pub use trace::{StepRoutes, TraceWriter};
