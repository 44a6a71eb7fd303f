//! Counters, traces and messages.

mod log;
mod prometheus;
mod stats;
mod trace;

pub use log::{Level, Log};
pub use stats::{LayerStats, PrefetchStats, SourceStats, Stats, TierStats};
pub use trace::{StepRoutes, TraceWriter};
