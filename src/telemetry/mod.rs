//! Counters, traces and messages.

mod log;
mod prometheus;
mod stats;
mod trace;

pub use log::{Level, Log};
pub use stats::{DeviceStats, FrontStats, LayerStats, PrefetchStats, SourceStats, Stats, TierStats};
pub use trace::{StepRoutes, TraceWriter};
